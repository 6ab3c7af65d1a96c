"""A differential flame graph of two sides' stacks."""

import heapq
import html
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from twinbench.report import wording
from twinbench.report.formats import flat
from twinbench.report.parts import Flames, Part, Sentence, View
from twinbench.report.plots import Frame

_MOST_BYTES = 54_000  # of the frames, in the page
_MARKUP_BYTES = 160  # of one frame
_MOST_ROWS = 40
_NARROWEST = 0.002  # of the graph's width
_LEAST_CHANGE = 0.05  # of a frame's time, for it to have a colour
_LONGEST_LABEL = 60
_LONGEST_NAME = 240
_KEPT_CALLS = 3  # at the end of a chain that is folded

_LEGEND = "▲ striped: more time on {1} than on {0}. ▼ solid: less. Width: both times together."
_HELP = (
    "Tap or click a frame, or Tab to the graph and use the arrow keys, to read its times. Callers "
    "are above, and narrow or very deep frames are left out. A colour marks a change of "
    f"{_LEAST_CHANGE:.0%} or more, which in a narrow frame may be chance."
)


class _Stack(NamedTuple):
    text: str  # every name ends in a semicolon
    depth: int
    before: float
    after: float


class _Call(NamedTuple):
    """The stacks that begin alike. They are split only as far as they are drawn."""

    name: str
    before: float
    after: float
    stacks: list[_Stack]
    start: int = 0  # of the callee's name, in each of them
    depth: int = 0

    @property
    def width(self) -> float:
        """The sum gives a function that vanished as much room as one that appeared."""
        return self.before + self.after

    def callees(self, narrowest: float) -> list["_Call"]:
        """The widest first."""
        deeper = (stack for stack in self.stacks if stack.depth > self.depth)
        named = wording.grouped(deeper, lambda s: s.text[self.start : s.text.find(";", self.start)])
        calls = (
            _Call(name, *_times(own), own, self.start + len(name) + 1, self.depth + 1)
            for name, own in named.items()
        )
        wide = (call for call in calls if call.width >= narrowest)
        return sorted(wide, key=lambda call: (-call.width, call.name))


def graph(baseline: Mapping[str, float], side: Mapping[str, float], names: tuple[str, str]) -> Part:
    """Keys are folded stacks, and values are seconds of processor time for the same work."""
    stacks = [
        _Stack(f"{key};", key.count(";") + 1, baseline.get(key, 0), side.get(key, 0))
        for key in {**baseline, **side}
    ]
    whole = _Call("all", *_times(stacks), stacks)
    if not whole.width:
        return Sentence("Neither side has a stack to draw.", "soft", shown=View.PAGE)
    names = _shortened(names[0], _LONGEST_NAME), _shortened(names[1], _LONGEST_NAME)
    root, rows = _tree(whole, names)
    title = f"Flame graph of {names[1]} against {names[0]}"
    zoom = "Zoom into the chosen frame"
    return Flames(root, rows, title, _LEGEND.format(*names), zoom, _HELP, shown=View.PAGE)


def _times(stacks: list[_Stack]) -> tuple[float, float]:
    return math.fsum(s.before for s in stacks), math.fsum(s.after for s in stacks)


def _tree(whole: _Call, names: tuple[str, str]) -> tuple[Frame, int]:
    """The root and the number of rows. Wide and changed frames are taken until the room is used."""
    narrowest, order = whole.width * _NARROWEST, itertools.count()
    root = _frame(whole, whole, names)
    room, rows = _MOST_BYTES - _bytes(root), 1
    waiting: list[tuple[float, int, int, _Call, Frame, Frame]] = []

    def offer_callees(caller: _Call, above: Frame, row: int) -> None:
        for call in _below(caller, narrowest, _MOST_ROWS - row):
            worth = call.width + abs(call.after - call.before)
            frame = _frame(call, caller, names)
            heapq.heappush(waiting, (-worth, next(order), row + 1, call, frame, above))

    offer_callees(whole, root, 1)
    while waiting:
        _, _, row, call, frame, above = heapq.heappop(waiting)
        room -= _bytes(frame)
        if room < 0:
            break
        above.callees.append(frame)
        rows = max(rows, row)
        offer_callees(call, frame, row)
    return root, rows


def _below(caller: _Call, narrowest: float, rows_left: int) -> list[_Call]:
    """Where stacks are too deep, calls that only pass their time on become one frame.

    That leaves rows for the leaves, where the time is spent.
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
    name = call.name.removesuffix("_[k]")
    shown = _shortened(name, _LONGEST_NAME) or "(no name)"
    place = " (kernel)" if name != call.name else ""
    change = (call.after - call.before) / max(call.before, call.after)
    way = "" if abs(change) < _LEAST_CHANGE else "slower" if change > 0 else "faster"
    sign = {"slower": "▲ ", "faster": "▼ ", "": ""}[way]
    times = f"{_time(call.before)} on {names[0]}, {_time(call.after)} on {names[1]}"
    return Frame(
        sign + _shortened(shown, _LONGEST_LABEL) + place,
        f"{shown}{place}: {times} ({_change(call)})",
        math.floor(10_000 * call.width / caller.width) / 100,
        way,
        round(abs(change), 1),
        [],
    )


def _change(call: _Call) -> str:
    if not (call.before and call.after):
        return "gone" if call.before else "new"
    return f"{call.after / call.before - 1:+,.0%}"


def _time(seconds: float) -> str:
    for size, unit in (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"):
        if seconds >= size:
            return f"{wording.number(seconds / size)} {unit}"
    return f"{wording.number(seconds)} s"


def _shortened(text: str, most: int) -> str:
    """Both ends are kept, since a C++ name has its class at one and its method at the other."""
    tail = most // 3
    return flat(text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}")


def _bytes(frame: Frame) -> int:
    escaped = html.escape(frame.label + frame.text).encode("ascii", "xmlcharrefreplace")
    return _MARKUP_BYTES + len(escaped)
