"""The report of `bisect`.

`build_report` turns the search's findings into a `BisectionReport`, which is plain data and is also
the JSON. `report_parts` puts that into words, for twinbench.report.formats to render. Every ratio
is a later side's value over an earlier one's, with its 95% interval from `low` to `high`.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from twinbench import backends
from twinbench.model import FORMAT
from twinbench.model.search_plans import BisectPlan
from twinbench.model.suite import Metric
from twinbench.model.work import Commit
from twinbench.report import advice, checks, from_results, plots, sections, wording
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.parts import Heading, Part, Plot, Sentence, Table, View, only
from twinbench.report.warnings import ReportWarning
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.stats.bisection import Outcome, RowFinding, Span
from twinbench.stats.estimates import Estimate
from twinbench.work import mark

_METHOD = (
    "The ends, each halving and the last pair were each measured in rounds of their own, in which "
    "the sides took turns. A side is named only if its step is real in those last rounds. The "
    "plots chain the steps together, so their intervals are wider than a step's own. In a "
    "plot, the first changed side is an X or a triangle."
)
# The brief text gives this many reasons for skipped sides, and then only names the other sides.
_REASONS_IN_BRIEF = 3
# What the table says after a row's change, or in its place if the change is not known.
_OUTCOMES = {
    "gradual": "the change is gradual",
    "noise": "no step could be told from the noise",
    "failed": "its samples failed",
    "zero": "a value is zero, which has no ratio",
}


class ConfirmedChange(msgspec.Struct, frozen=True):
    """A change between two neighbouring tested sides, which fresh rounds confirmed."""

    benchmark: str
    last_unchanged: str
    first_changed: str
    ratio: float
    low: float
    high: float
    # Its fraction of the change from end to end, in logs.
    share: float
    # Sides between the two that could not be tested. The change may have come with any of them.
    untested: list[str]


class Range(msgspec.Struct, frozen=True):
    """A change from one side to a later one, which is not narrowed down any further."""

    benchmark: str
    start: str
    end: str
    ratio: float
    low: float
    high: float


class SideRatio(msgspec.Struct, frozen=True):
    """One side's estimated value, and its ratio to the first end of the search."""

    side: str
    value: float
    ratio: float
    low: float
    high: float


class BisectedRow(msgspec.Struct, frozen=True):
    """What the search found in one row."""

    benchmark: str
    unit: str
    higher_is_better: bool
    outcome: Outcome
    # The change from end to end, or None if the ends have too few rounds.
    ends: Range | None
    points: list[SideRatio]
    # Real changes in parts of the range that the search did not follow.
    other_changes: list[Range]
    failed_on: list[str]


class BisectionReport(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that `bisect` found."""

    format: int = FORMAT
    generator: str = mark.GENERATOR
    changes: list[ConfirmedChange]
    # For each row whose search named no side, the range that is left.
    ranges: list[Range]
    summary: str
    rows: list[BisectedRow]
    sides: list[str]
    prereleases: list[str]
    commits: dict[str, Commit]  # by side, where the sides are commits
    # The reason for each side that could not be tested.
    skipped: dict[str, str]
    threshold: float
    notes: list[str]
    next_steps: list[str]
    # The warnings, each as one text. `cautions` has the same ones as structured data.
    warnings: list[str]
    cautions: list[ReportWarning]
    commands: list[BenchmarkCommand]
    setup: dict[str, str]
    run: str
    # The command that prints this report again. It is not in the JSON.
    resume_command: str = ""


def build_report(run: Run, plan: BisectPlan, findings: Mapping[str, RowFinding]) -> BisectionReport:
    """Returns the report on a search. `findings` has what was found, by the row's name."""
    names, results = plan.sides, pooling.from_runs([run])
    metrics = [metric for item in run.suite.benchmarks for metric in item.rows()]
    rows = [_row(metric, findings[metric.name], names, results) for metric in metrics]
    changes, ranges = [], []
    for row, finding in findings.items():
        if finding.whole and (span := finding.span):
            if finding.outcome != "found":
                ranges.append(_range(row, span, names))
                continue
            pair, between = (names[span.start], names[span.end]), names[span.start + 1 : span.end]
            share = span.change.value / finding.whole.change.value
            changes.append(
                ConfirmedChange(row, *pair, *_ratio_and_interval(span.change), share, between)
            )
    warnings = list(checks.measurement_warnings(results, "The sides were"))
    return BisectionReport(
        summary=_summary(changes, ranges, rows, plan.commits),
        changes=changes,
        ranges=ranges,
        rows=rows,
        sides=names,
        prereleases=[name for name, release in plan.releases.items() if release.is_prerelease],
        commits=plan.commits,
        skipped=plan.skipped,
        threshold=run.plan.threshold,
        notes=[*_notes(run, plan), *from_results.skipped_notes([run])],
        next_steps=list(_next_steps(run, plan, findings)),
        warnings=list(map(str, warnings)),
        cautions=warnings,
        commands=from_results.commands(results),
        setup=from_results.setup_of_search(results) | _kernel_facts(run, plan),
        run=run.plan.id,
        resume_command=advice.resume_command(run),
    )


def report_parts(found: BisectionReport) -> Iterator[Part]:
    """Yields all the parts of the report, for every view."""
    yield from sections.opening(f"Bisection: {found.sides[0]} to {found.sides[-1]}", found.summary)
    lines = (line for row in found.rows for line in _table_lines(found, row))
    yield Table([["benchmark", "sides", "values", wording.CHANGE], *lines])
    suspects = (side for one in found.changes for side in (*one.untested, one.first_changed))
    if commits := [found.commits[side] for side in dict.fromkeys(suspects) if found.commits]:
        yield Table([["commit", "subject"], *([one.hash, one.subject] for one in commits)])
    timed = f"{len(found.commands)} benchmarks of the suite {found.setup['suite']}"
    if len(found.commands) == 1:
        first, *more = found.commands[0].run.strip().splitlines()
        timed = f"{first} ..." if more else first
    yield Sentence(f"Timed: {timed}", shown=View.BRIEF)
    yield from _skipped_parts(found)
    yield from map(Sentence, found.notes)
    yield from sections.warnings(found.cautions)
    yield from sections.next_steps(found.next_steps, found.resume_command)
    searched = {one.benchmark for one in found.changes} | {one.benchmark for one in found.ranges}
    for row in (row for row in found.rows if row.benchmark in searched):
        yield from only(View.DETAIL, Heading(row.benchmark), _plot(found, row))
    if searched:
        yield from only(View.DETAIL, Heading("Method"), Sentence(_METHOD, "soft"))
    yield from sections.setup(found.setup | {"run": found.run}, found.commands)


def _ratio_and_interval(estimate: Estimate) -> tuple[float, float, float]:
    return estimate.ratio, *estimate.interval()


def _range(row: str, span: Span, names: Sequence[str]) -> Range:
    return Range(row, names[span.start], names[span.end], *_ratio_and_interval(span.change))


def _row(
    metric: Metric, finding: RowFinding, names: Sequence[str], results: Results
) -> BisectedRow:
    points, row = [], metric.name
    if finding.whole:
        first = next(side for side in results.sides if side.name == names[finding.whole.start])
        typical = statistics.median(first.medians(row))
        points = [
            SideRatio(names[place], typical * math.exp(level.value), *_ratio_and_interval(level))
            for place, level in sorted(finding.levels.items())
        ]
    return BisectedRow(
        row,
        metric.unit,
        metric.higher_is_better,
        finding.outcome,
        _range(row, finding.whole, names) if finding.whole else None,
        points,
        [_range(row, span, names) for span in sorted(finding.others)],
        [names[place] for place in sorted(finding.failed_on)],
    )


def _summary(
    changes: Sequence[ConfirmedChange],
    ranges: Sequence[Range],
    rows: Sequence[BisectedRow],
    commits: Mapping[str, Commit],
) -> str:
    """Returns the opening sentences. Rows that changed at the same place share one."""
    by_place: dict[str, list[str]] = {}
    for change in changes:
        place = f"at {' or '.join([*change.untested, change.first_changed])}"
        if commits and change.untested:
            count, ends = len(change.untested) + 1, (change.last_unchanged, change.first_changed)
            place = f"in one of the {count} commits of {'..'.join(ends)}"
        elif commits:
            place += f' "{commits[change.first_changed].subject}"'
        by_place.setdefault(place, []).append(change.benchmark)
    gradual = {row.benchmark for row in rows if row.outcome == "gradual"}
    for left in ranges:
        how = "gradually" if left.benchmark in gradual else "somewhere"
        place = f"{how} between {left.start} and {left.end}"
        by_place.setdefault(place, []).append(left.benchmark)
    said = [f"{wording.listed(names)} changed {place}." for place, names in by_place.items()]
    if said:
        return " ".join(said)
    if all(row.outcome == "same" for row in rows):
        return "The ends are the same in every row, so there was nothing to search for."
    return "No row was shown to differ between the ends, so there was nothing to search for."


def _notes(run: Run, plan: BisectPlan) -> Iterator[str]:
    if plan.installed and plan.releases:
        kind = backends.named(plan.installed.backend).fields
        today = " / ".join(run.facts(kind.version)) or plan.installed.name
        yield (
            f"These are the releases' kernels under today's {kind.product}, {today}. Nothing was "
            f"installed, so a change in any other part of {kind.product}, such as its init or its "
            "networking, does not show here."
        )


def _kernel_facts(run: Run, plan: BisectPlan) -> dict[str, str]:
    """Returns each release's kernel, since that is what was measured and releases can share one."""
    return {
        f"kernel of {side.name}": side.kernel.release
        for side in run.plan.sides
        if plan.releases and side.kernel and side.kernel.release
    }


def _next_steps(run: Run, plan: BisectPlan, findings: Mapping[str, RowFinding]) -> Iterator[str]:
    still_open = {row: one for row, one in findings.items() if one.outcome in ("noise", "unsure")}
    if unsettled := [row for row, one in still_open.items() if one.ran_out]:
        lead = f"More rounds may settle {wording.listed(unsettled)}, best on a quiet machine"
        yield from advice.suggest_resuming(
            lead, run, *advice.longer_search_flags(run, len(plan.sides))
        )
    if lost := [row for row, one in still_open.items() if one.span and not one.ran_out]:
        yield (
            "Fresh rounds did not show the change that the search followed in "
            f"{wording.listed(lost)}. Start a new search, best on a quiet machine."
        )


def _skipped_parts(found: BisectionReport) -> Iterator[Part]:
    in_order = (side for side in found.sides if side in found.skipped)
    groups = list(wording.grouped(in_order, found.skipped.__getitem__).items())
    for number, (why, sides) in enumerate(groups):
        shown = View.ALWAYS if number < _REASONS_IN_BRIEF else View.DETAIL
        yield Sentence(f"Skipped {', '.join(sides)}: {wording.plain(why)}", shown=shown)
    if others := [side for _, sides in groups[_REASONS_IN_BRIEF:] for side in sides]:
        yield Sentence(f"Skipped for other reasons: {', '.join(others)}.", shown=View.BRIEF)


def _table_lines(found: BisectionReport, row: BisectedRow) -> Iterator[list[str]]:
    """Yields a row's lines of the main table.

    First comes the change that was found, followed by other real changes, or else the range that is
    left. The change from end to end comes last, unless it is one of those.
    """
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
            said = f"{row.outcome}: {wording.interval(step, row.higher_is_better, found.threshold)}"
        if outcome and not number:
            said += f"; {outcome}"
        yield ["" if number else name, f"{step.start} to {step.end}", values, said]


def _plot(found: BisectionReport, row: BisectedRow) -> Plot:
    """Returns the plot of one row, with each side against the first end."""
    scale, points = plots.scale(row.points, found.threshold), {p.side: p for p in row.points}
    named = {c.first_changed: c.ratio for c in found.changes if c.benchmark == row.benchmark}
    lines = []
    for side in found.sides:
        label = f"{side} (pre-release)" if side in found.prereleases else side
        why = "skipped" if side in found.skipped else "failed" if side in row.failed_on else ""
        if found.commits and not (why or side in points):  # omit the untested commits
            continue
        line = plots.PlotLine(label, [why, ""], None)
        if point := points.get(side):
            said = wording.change(point, row.higher_is_better, found.threshold)
            cells = [
                f"{wording.number(point.value)} {row.unit}",
                "" if point is row.points[0] else said,
            ]
            mark = wording.way(named[side], row.higher_is_better) if side in named else ""
            line = plots.PlotLine(label, cells, scale.places(point, row.higher_is_better), mark)
        lines.append(line)
    return Plot(scale, lines, ["side", "value", f"against {row.points[0].side}"], in_letters=True)
