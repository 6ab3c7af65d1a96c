"""Puts the report of `bisect` into tables, plots and sentences, for `report.formats` to render."""

import math
import textwrap
from collections.abc import Iterator

from twinbench.report import plots, quantities, sections, wording
from twinbench.report.parts import Heading, Part, Plot, Sentence, Table, View, only
from twinbench.search import shared_parts, timelines
from twinbench.search.bisect_data import (
    NO_BUILD,
    BisectedRow,
    BisectionReport,
    ConfirmedChange,
    Range,
)
from twinbench.search.shared_parts import SHORT, TableEntry

_METHOD = (
    "The search compared the two ends, and then halved the range until two neighbours were left. "
    "In each step the sides took turns. A side is named only if new rounds confirmed its change. "
    "The plots join the steps together, so their intervals are wider than those in the table. The "
    "first changed side is marked with an X or a triangle."
)
_METHOD_OF_ALL = (
    "Evenly spaced sides took turns, a few at a time. Each stretch that seemed to hold a change "
    "was halved until two neighbours were left. A side is named only if new rounds confirmed its "
    "change."
)
# A short view names this many skipped sides. It cuts a reason or a command to about two lines.
_MOST_SKIPPED, _LONGEST_TEXT = 5, 140
# Why the search of a row ended without a result.
_FAULTS = {"failed": "its samples failed", "zero": "a value is zero, which has no ratio"}


def report_parts(found: BisectionReport) -> Iterator[Part]:
    """Yields all the parts of the report, for every view."""
    first, last = map(found.with_tag, (found.sides[0], found.sides[-1]))
    title = f"{'History' if found.all else 'Bisection'}: {first} to {last}"
    yield from sections.opening(title, found.summary)
    if found.all:
        yield from timelines.report_parts(found)
        yield Heading("Changes", shown=View.PAGE)
    yield from _tables(found)
    yield Sentence(" ".join(_what_was_measured(found)))
    yield from shared_parts.machine(found.setup)
    if found.skipped:
        yield Sentence(_skipped_in_short(found), shown=SHORT)
        count = wording.counted(len(found.skipped), found.side_noun)
        yield Sentence(f"{count} could not be measured; see Skipped below.", shown=View.MORE_ADVICE)
    yield from map(Sentence, found.notes)
    yield from sections.warnings(found.cautions)
    yield from sections.next_steps(found.next_steps, found.resume_command)
    changed = list(filter(found.has_changed, found.rows))
    # With --all the page has the timelines instead, and a post has no room for so many sides.
    view = View.VERBOSE if found.all else View.DETAIL
    for row in changed:
        yield from only(
            view, Heading(f"The values of {wording.row_name(row.benchmark)}"), _plot(found, row)
        )
    if found.skipped:
        yield Heading("Skipped", shown=View.DETAIL)
        for why, sides in wording.grouped(_skipped(found), found.skipped.__getitem__).items():
            yield Sentence(f"Skipped {', '.join(sides)}: {wording.plain(why)}", shown=View.DETAIL)
    if changed:
        method = Sentence(_METHOD_OF_ALL if found.all else _METHOD, "soft")
        yield from only(View.DETAIL, Heading("Method"), method)
    # Each commit is work of its own, so that entry would only list the commits again.
    facts = {key: text for key, text in found.setup.items() if key != "work" or not found.commits}
    yield from sections.setup(facts | {"run": found.run}, found.commands)


def _tables(found: BisectionReport) -> Iterator[Part]:
    """Yields the table of changes, and one that describes the sides that are named in it.

    Markdown has room for wide lines but not for many, so it gets the subjects in the first table.
    """
    heading = ["where", "before", "after", wording.CHANGE]
    entries = [entry for row in found.rows for entry in _entries(found, row)]
    suspects = (side for one in found.changes for side in (*one.untested, one.first_changed))
    named = [side for side in dict.fromkeys(suspects) if found.commits or side in found.dates]
    in_markdown = View.POST | View.FOLDED if named and found.commits else View(0)
    narrow = [one._replace(lines=[line[:-1] for line in one.lines]) for one in entries]
    yield from shared_parts.main_table(heading, narrow, ~in_markdown)
    yield from shared_parts.main_table([*heading, "subject"], entries, in_markdown)
    if named:
        yield Heading(f"{found.side_noun.title()}s", shown=View.PAGE)
        yield Table(found.described(named), shown=View.DETAIL)
        changed = {change.first_changed for change in found.changes}
        if len(named) - len(changed) > _MOST_SKIPPED:
            named = [side for side in named if side in changed]
        yield Table(found.described(named), shown=View.BRIEF)


def _entries(found: BisectionReport, row: BisectedRow) -> Iterator[TableEntry]:
    """Yields a row's lines of the main table: what happened in order, and then the whole range.

    The last cell of a line is the subject of the commit that it names, if any.
    """
    fault = _FAULTS.get(row.outcome, "")
    entries = {(one.start, one.end): _entry(found, row, one) for one in found.changes_of(row)}
    for start, end in row.unsettled:
        entries[start, end] = _entry_without_values(row, f"{start} to {end}", fault or "unsure")
    for left in found.ranges_of(row):
        remark = "gradual" if found.is_gradual(row, left) else fault or "not narrowed down"
        entries[left.start, left.end] = _entry(found, row, left, remark)
    yield from (entries[pair] for pair in sorted(entries, key=lambda p: found.sides.index(p[0])))
    if not row.ends:
        if not entries:
            yield _entry_without_values(row, "-", fault or "too few rounds")
        return
    whole, steps = row.ends, found.changes_of(row)
    is_one_step = len(entries) == len(steps) == 1 and steps[0].may_be_all_of(whole)
    if (whole.start, whole.end) not in entries and not is_one_step:
        [[sides, *cells]] = _entry(found, row, whole).lines
        # Old commits may lack a row, which then has a shorter range than the search.
        is_whole = (whole.start, whole.end) == found.measured_ends()
        yield TableEntry(row.benchmark, [["in all" if is_whole else sides, *cells]], 0)


def _entry(
    found: BisectionReport, row: BisectedRow, one: ConfirmedChange | Range, remark: str = ""
) -> TableEntry:
    values = ["-", "-"]
    if before := next((point.value for point in row.points if point.side == one.start), None):
        values = [quantities.quantity(value, row.unit) for value in (before, before * one.ratio)]
    said = wording.change(one, row, found.threshold)
    if row.outcome in ("same", "unsure"):
        said = f"{row.outcome}: {wording.interval(one, row, found.threshold)}"
    said += f"; {remark}" * bool(remark)
    where, subject = f"{one.start} to {one.end}", ""
    if isinstance(one, ConfirmedChange):
        where, subject = where if one.untested else f"at {one.end}", found.subject(one.end)
    cells = [where, *values, said, subject]
    return TableEntry(row.benchmark, [cells], abs(math.log(one.ratio)))


def _entry_without_values(row: BisectedRow, sides: str, why: str) -> TableEntry:
    return TableEntry(row.benchmark, [[sides, "-", "-", why, ""]], 0)


def _what_was_measured(found: BisectionReport) -> Iterator[str]:
    """Yields sentences on the sides, on what a search with --all can miss, and on the command."""
    noun, rows = found.side_noun, [row for row in found.rows if row.points]
    measured = len({point.side for row in rows for point in row.points})
    count = "all" if measured == len(found.sides) else f"{measured or 'none'} of the"
    first, last = map(found.with_tag, (found.sides[0], found.sides[-1]))
    yield f"Measured {count} {wording.counted(len(found.sides), noun)} from {first} to {last}."
    if found.all and rows:
        if gap := min(row.longest_gap for row in rows):
            yield f"A change that is undone within {wording.counted(gap, noun)} can be missed."
        if worse := [row for row in rows if row.longest_gap > gap]:
            most = wording.counted(max(row.longest_gap for row in worse), noun)
            names = wording.row_names((row.benchmark for row in worse), 3)
            yield f"In {names}, a change that is undone within {most} can be missed."
    if len(found.commands) == 1:
        line, *more = found.commands[0].run.strip().splitlines()
        yield f"The command: {wording.shortened(line, _LONGEST_TEXT)}{' ...' * bool(more)}"
    elif found.commands:
        yield f"The suite: {found.setup['suite']}."


def _skipped(found: BisectionReport) -> list[str]:
    return [side for side in found.sides if side in found.skipped]


def _skipped_in_short(found: BisectionReport) -> str:
    """Returns the first few skipped sides, and the reason for the first of them."""
    sides = _skipped(found)
    # The start of a compiler's output seldom says what is wrong.
    reasons = [
        NO_BUILD if why.startswith(NO_BUILD) else why
        for why in map(found.skipped.__getitem__, sides)
    ]
    why = textwrap.shorten(wording.plain(reasons[0]), _LONGEST_TEXT, placeholder=" ...")
    listed = wording.listed(sides, _MOST_SKIPPED)
    if set(reasons) == {NO_BUILD}:
        return f"Skipped {listed}, which did not build."
    whose = f". The reason for {sides[0]}" if len(set(reasons)) > 1 else ""
    return f"Skipped {listed}{whose}: {why}"


def _plot(found: BisectionReport, row: BisectedRow) -> Plot:
    """Returns the plot of one row, with each side against the first end."""
    scale, points = plots.scale(row.points, found.threshold), {p.side: p for p in row.points}
    named = {change.first_changed: change.ratio for change in found.changes_of(row)}
    is_higher_right = row.higher_is_better or row.direction_assumed
    lines = []
    for side in found.sides:
        why = found.why_unmeasured(row, side)
        if found.commits and not (why or side in points):  # omit the untested commits
            continue
        line = plots.PlotLine(found.label(side), [why, ""], None)
        if point := points.get(side):
            # The interval is drawn. In words too, it would not fit a line of text.
            said = (
                "no clear change"
                if point.low <= 1 <= point.high
                else wording.factor(point.ratio, row)
            )
            cells = [
                quantities.quantity(point.value, row.unit),
                "" if point is row.points[0] else said,
            ]
            mark = plots.mark(named[side], is_higher_right) if side in named else ""
            line = plots.PlotLine(line.label, cells, scale.places(point, is_higher_right), mark)
        lines.append(line)
    heading = [found.side_noun, "value", f"against {row.points[0].side}"]
    lower, higher = wording.way(0.5, row), wording.way(2, row)
    ends = (lower, higher) if is_higher_right else (higher, lower)
    return Plot(scale, lines, heading, in_letters=True, ends=ends)
