"""Builds a differential flame graph from two sides' profiles. flames.html.j2 draws it.

A profile can have many thousands of stacks, and the page must stay small. So only the frames that
are widest or changed most are kept.
"""

import heapq
import html
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from twinbench.report import quantities, wording
from twinbench.report.layout import flat
from twinbench.report.parts import Flames, Part, Sentence, View
from twinbench.report.plots import Frame

# The limits below trade detail for a small, readable page, and were chosen by judgement. This one
# is for the HTML of all frames, and keeps a whole graph under 60 kB.
_MOST_BYTES = 54_000
# About how much HTML one frame needs beside its texts.
_MARKUP_BYTES = 170
# The greatest height of a graph, in frames.
_MOST_ROWS = 40
# A frame that is narrower than this fraction of the graph is left out.
_NARROWEST = 0.002
# A frame is coloured if its two times differ by this fraction of the larger one.
_LEAST_CHANGE = 0.05
# The most characters of a name that are drawn in a frame, and that are shown in its details.
_LONGEST_LABEL = 60
_LONGEST_NAME = 240
# When a long chain of calls is folded into one frame, this many at its end stay separate.
_KEPT_CALLS = 3

_LEGEND = "▲ striped: more time on {1} than on {0}. ▼ solid: less. Width: both times together."
_HELP = (
    "Tap or click a frame, or Tab to the graph and use the arrow keys, to read its times. Callers "
    "are above, and narrow or very deep frames are left out. A colour marks a change of "
    f"{_LEAST_CHANGE:.0%} or more, which in a narrow frame may be chance."
)


class _Stack(NamedTuple):
    """One folded stack, with its seconds on the baseline (`before`) and on the side (`after`)."""

    text: str  # every name ends in a semicolon
    depth: int
    before: float
    after: float


class _Call(NamedTuple):
    """A node of the call tree: all the stacks that start with the same functions.

    Its callees are worked out only on demand, since most of the tree is never drawn.
    """

    name: str
    before: float
    after: float
    stacks: list[_Stack]
    # The index in each stack's text at which the callee's name starts.
    start: int = 0
    depth: int = 0

    @property
    def width(self) -> float:
        """The sum of both sides' times, so a function that vanished is as wide as a new one."""
        return self.before + self.after

    def callees(self, narrowest: float) -> list["_Call"]:
        """Returns the calls that this one makes and that are wide enough, the widest first."""
        deeper = (stack for stack in self.stacks if stack.depth > self.depth)
        named = wording.grouped(deeper, lambda s: s.text[self.start : s.text.find(";", self.start)])
        calls = (
            _Call(name, *_total_times(own), own, self.start + len(name) + 1, self.depth + 1)
            for name, own in named.items()
        )
        wide = (call for call in calls if call.width >= narrowest)
        return sorted(wide, key=lambda call: (-call.width, call.name))


def graph(baseline: Mapping[str, float], side: Mapping[str, float], names: tuple[str, str]) -> Part:
    """Returns the flame graph of a side against the baseline, or a sentence if both are empty.

    Each mapping has seconds of processor time by folded stack, for the same amount of work. `names`
    are those of the baseline and the side.
    """
    stacks = [
        _Stack(f"{key};", key.count(";") + 1, baseline.get(key, 0), side.get(key, 0))
        for key in {**baseline, **side}
    ]
    whole = _Call("all", *_total_times(stacks), stacks)
    if not whole.width:
        return Sentence("Neither side has a stack to draw.", "soft", shown=View.PAGE)
    names = _shortened(names[0]), _shortened(names[1])
    root, rows = _frame_tree(whole, names)
    title = f"Flame graph of {names[1]} against {names[0]}"
    zoom = "Zoom into the chosen frame"
    return Flames(root, rows, title, _LEGEND.format(*names), zoom, _HELP, shown=View.PAGE)


def _total_times(stacks: list[_Stack]) -> tuple[float, float]:
    return math.fsum(s.before for s in stacks), math.fsum(s.after for s in stacks)


def _frame_tree(whole: _Call, names: tuple[str, str]) -> tuple[Frame, int]:
    """Returns the root frame and the height of the graph.

    It adds frames by priority, which is width plus change, until `_MOST_BYTES` is reached.
    """
    narrowest, order = whole.width * _NARROWEST, itertools.count()
    root = _frame(whole, whole, names)
    room, rows = _MOST_BYTES - _bytes_in_page(root), 1
    waiting: list[tuple[float, int, int, _Call, Frame, Frame]] = []

    def offer_callees(caller: _Call, above: Frame, row: int) -> None:
        for call in _callees_to_draw(caller, narrowest, _MOST_ROWS - row):
            worth = call.width + abs(call.after - call.before)
            frame = _frame(call, caller, names)
            heapq.heappush(waiting, (-worth, next(order), row + 1, call, frame, above))

    offer_callees(whole, root, 1)
    while waiting:
        _, _, row, call, frame, above = heapq.heappop(waiting)
        room -= _bytes_in_page(frame)
        if room < 0:
            break
        above.callees.append(frame)
        rows = max(rows, row)
        offer_callees(call, frame, row)
    return root, rows


def _callees_to_draw(caller: _Call, narrowest: float, rows_left: int) -> list[_Call]:
    """Returns the calls to draw below `caller`.

    If the stacks are too deep for the rows that are left, a chain of calls that spend no time
    themselves is folded into one frame. That leaves rows for the leaves, where the time is spent.
    """
    callees = caller.callees(narrowest) if rows_left else []
    if len(callees) != 1 or max(s.depth for s in caller.stacks) - caller.depth <= rows_left:
        return callees
    chain = callees[:]
    while (more := chain[-1].callees(narrowest)) and chain[-1].width - more[0].width < narrowest:
        chain.append(more[0])
    folded = chain[:-_KEPT_CALLS]
    if len(folded) < 2:
        return callees
    name, first = f"({len(folded)} nested calls)", folded[0]
    return [folded[-1]._replace(name=name, before=first.before, after=first.after)]


def _frame(call: _Call, caller: _Call, names: tuple[str, str]) -> Frame:
    """Returns the frame for a call. In a folded stack, "_[k]" marks a function of the kernel."""
    name = call.name.removesuffix("_[k]")
    shown = _shortened(name) or "(no name)"
    place = " (kernel)" if name != call.name else ""
    change = (call.after - call.before) / max(call.before, call.after)
    way = "" if abs(change) < _LEAST_CHANGE else "slower" if change > 0 else "faster"
    sign = {"slower": " ▲", "faster": " ▼", "": ""}[way]
    before, after = (quantities.quantity(seconds, "s") for seconds in (call.before, call.after))
    times = f"{before} on {names[0]}, {after} on {names[1]}"
    # The end of a name says most, so a narrow frame cuts its start. See also flames.html.j2.
    label = shown if len(shown) <= _LONGEST_LABEL else f"…{shown[1 - _LONGEST_LABEL :]}"
    return Frame(
        "kernel: " * bool(place) + label + sign,
        f"{shown}{place}: {times} ({_change_text(call)})",
        math.floor(10_000 * call.width / caller.width) / 100,
        way,
        round(abs(change), 1),
        [],
    )


def _change_text(call: _Call) -> str:
    if not (call.before and call.after):
        return "gone" if call.before else "new"
    return f"{call.after / call.before - 1:+,.0%}"


def _shortened(name: str) -> str:
    return flat(wording.shortened(name, _LONGEST_NAME))


def _bytes_in_page(frame: Frame) -> int:
    escaped = html.escape(frame.label + frame.text).encode("ascii", "xmlcharrefreplace")
    return _MARKUP_BYTES + len(escaped)
