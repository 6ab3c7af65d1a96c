"""A bisection as parts."""

from collections.abc import Iterator

from twinbench.report import plots, sections, wording
from twinbench.report.bisection import Bisection, Range, Row
from twinbench.report.parts import Heading, Part, Plot, Sentence, Table, View, only

_METHOD = (
    "The ends, each halving and the last pair were each measured in rounds of their own, in which "
    "the sides took turns. A side is named only if its step is real in those last rounds. The "
    "plots chain the steps together, so their intervals are wider than a step's own. In a "
    "plot, the first changed side is an X or a triangle."
)
_REASONS_IN_BRIEF = 3
_OUTCOMES = {  # what follows a row's change, or stands for one that is not known
    "gradual": "the change is gradual",
    "noise": "no step could be told from the noise",
    "failed": "its samples failed",
    "zero": "a value is zero, which has no ratio",
}


def of(found: Bisection) -> Iterator[Part]:
    yield from sections.opening(f"Bisection: {found.sides[0]} to {found.sides[-1]}", found.summary)
    lines = (line for row in found.rows for line in _lines(found, row))
    yield Table([["benchmark", "sides", "values", wording.CHANGE], *lines])
    suspects = (side for one in found.changes for side in (*one.untested, one.first_changed))
    if commits := [found.commits[side] for side in dict.fromkeys(suspects) if found.commits]:
        yield Table([["commit", "subject"], *([one.hash, one.subject] for one in commits)])
    timed = f"{len(found.commands)} benchmarks of the suite {found.setup['suite']}"
    if len(found.commands) == 1:
        first, *more = found.commands[0].run.strip().splitlines()
        timed = f"{first} ..." if more else first
    yield Sentence(f"Timed: {timed}", shown=View.BRIEF)
    yield from _skipped(found)
    yield from map(Sentence, found.notes)
    yield from sections.warnings(found.cautions)
    yield from sections.next_steps(found.next_steps, found.resume_command)
    searched = {one.benchmark for one in found.changes} | {one.benchmark for one in found.ranges}
    for row in (row for row in found.rows if row.benchmark in searched):
        yield from only(View.DETAIL, Heading(row.benchmark), _plot(found, row))
    if searched:
        yield from only(View.DETAIL, Heading("Method"), Sentence(_METHOD, "soft"))
    yield from sections.setup(found.setup | {"run": found.run}, found.commands)


def _skipped(found: Bisection) -> Iterator[Part]:
    in_order = (side for side in found.sides if side in found.skipped)
    groups = list(wording.grouped(in_order, found.skipped.__getitem__).items())
    for number, (why, sides) in enumerate(groups):
        shown = View.ALWAYS if number < _REASONS_IN_BRIEF else View.DETAIL
        yield Sentence(f"Skipped {', '.join(sides)}: {wording.plain(why)}", shown=shown)
    if others := [side for _, sides in groups[_REASONS_IN_BRIEF:] for side in sides]:
        yield Sentence(f"Skipped for other reasons: {', '.join(others)}.", shown=View.BRIEF)


def _lines(found: Bisection, row: Row) -> Iterator[list[str]]:
    """The step that was found or the range that is left; then other changes, and the ends."""
    name, outcome = row.benchmark, _OUTCOMES.get(row.outcome, "")
    steps = [
        Range(name, c.last_unchanged, c.first_changed, c.ratio, c.low, c.high)
        for c in found.changes
        if c.benchmark == name
    ]
    steps += row.other_changes if steps else (r for r in found.ranges if r.benchmark == name)
    if row.ends and (row.ends.start, row.ends.end) not in [(s.start, s.end) for s in steps]:
        steps.append(row.ends)
    if not steps:
        yield [name, "-", "-", outcome or "too few rounds"]
    typical = {point.side: point.value for point in row.points}
    for number, step in enumerate(steps):
        before = typical.get(step.start)
        values = wording.values(before, before and before * step.ratio, row.unit)
        said = wording.change(step, row.higher_is_better, found.threshold)
        if row.outcome in ("same", "unsure"):
            said = f"{row.outcome}: {wording.known(step, row.higher_is_better, found.threshold)}"
        if outcome and not number:
            said += f"; {outcome}"
        yield ["" if number else name, f"{step.start} to {step.end}", values, said]


def _plot(found: Bisection, row: Row) -> Plot:
    scale, points = plots.scale(row.points, found.threshold), {p.side: p for p in row.points}
    named = {c.first_changed: c.ratio for c in found.changes if c.benchmark == row.benchmark}
    lines = []
    for side in found.sides:
        label = f"{side} (pre-release)" if side in found.prereleases else side
        why = "skipped" if side in found.skipped else "failed" if side in row.failed_on else ""
        if found.commits and not (why or side in points):  # there may be thousands
            continue
        line = plots.Line(label, [why, ""], None)
        if point := points.get(side):
            said = wording.change(point, row.higher_is_better, found.threshold)
            cells = [
                f"{wording.number(point.value)} {row.unit}",
                "" if point is row.points[0] else said,
            ]
            mark = wording.way(named[side], row.higher_is_better) if side in named else ""
            line = plots.Line(label, cells, scale.places(point, row.higher_is_better), mark)
        lines.append(line)
    return Plot(scale, lines, ["side", "value", f"against {row.points[0].side}"], in_letters=True)
