"""What `bisect` found."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from twinbench import backends
from twinbench.model import FORMAT
from twinbench.model.bisect_plan import BisectPlan
from twinbench.model.suite import Metric
from twinbench.model.work import Commit
from twinbench.report import advice, checks, from_results, wording
from twinbench.report.cautions import Caution
from twinbench.report.comparison import Command
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.sources.folder import mark
from twinbench.stats.bisection import Finding, Outcome, Span
from twinbench.stats.estimates import Estimate


class Change(msgspec.Struct, frozen=True):
    """A step that fresh rounds confirmed. Its ratio is the later side over the earlier one."""

    benchmark: str
    last_unchanged: str
    first_changed: str
    ratio: float
    low: float
    high: float
    share: float  # of the change from end to end, in logs
    untested: list[str]  # between the two; the change may have come with any of them


class Range(msgspec.Struct, frozen=True):
    """A change from one side to a later one, which is not narrowed down any further."""

    benchmark: str
    start: str
    end: str
    ratio: float
    low: float
    high: float


class Point(msgspec.Struct, frozen=True):
    """A side over the first one that was measured."""

    side: str
    value: float
    ratio: float
    low: float
    high: float


class Row(msgspec.Struct, frozen=True):
    benchmark: str
    unit: str
    higher_is_better: bool
    outcome: Outcome
    ends: Range | None  # None if they have too few rounds
    points: list[Point]
    other_changes: list[Range]
    failed_on: list[str]


class Bisection(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    generator: str = mark.GENERATOR
    changes: list[Change]
    ranges: list[Range]  # what is left of each search that named no side
    summary: str
    rows: list[Row]
    sides: list[str]
    prereleases: list[str]
    commits: dict[str, Commit]  # by side, where the sides are commits
    skipped: dict[str, str]
    threshold: float
    notes: list[str]
    next_steps: list[str]
    warnings: list[str]
    cautions: list[Caution]
    commands: list[Command]
    setup: dict[str, str]
    run: str
    resume_command: str = ""  # gives this report again; not in the JSON


def of(run: Run, plan: BisectPlan, findings: Mapping[str, Finding]) -> Bisection:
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
            changes.append(Change(row, *pair, *_numbers(span.change), share, between))
    cautions = list(checks.of_measuring(results, "The sides were"))
    return Bisection(
        summary=_summary(changes, ranges, rows, plan.commits),
        changes=changes,
        ranges=ranges,
        rows=rows,
        sides=names,
        prereleases=[name for name, release in plan.releases.items() if release.is_prerelease],
        commits=plan.commits,
        skipped=plan.skipped,
        threshold=run.plan.threshold,
        notes=[*_notes(run, plan), *from_results.skipped([run])],
        next_steps=list(_next_steps(run, plan, findings)),
        warnings=list(map(str, cautions)),
        cautions=cautions,
        commands=from_results.commands(results),
        setup=from_results.setup_of_search(results) | _kernels(run, plan),
        run=run.plan.id,
        resume_command=advice.resume_command(run),
    )


def _numbers(estimate: Estimate) -> tuple[float, float, float]:
    return estimate.ratio, *estimate.interval()


def _range(row: str, span: Span, names: Sequence[str]) -> Range:
    return Range(row, names[span.start], names[span.end], *_numbers(span.change))


def _row(metric: Metric, finding: Finding, names: Sequence[str], results: Results) -> Row:
    points, row = [], metric.name
    if finding.whole:
        first = next(side for side in results.sides if side.name == names[finding.whole.start])
        typical = statistics.median(first.medians(row))
        points = [
            Point(names[place], typical * math.exp(level.value), *_numbers(level))
            for place, level in sorted(finding.levels.items())
        ]
    return Row(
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
    changes: Sequence[Change],
    ranges: Sequence[Range],
    rows: Sequence[Row],
    commits: Mapping[str, Commit],
) -> str:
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


def _kernels(run: Run, plan: BisectPlan) -> dict[str, str]:
    """Several releases often have one kernel, and it is the kernel that was measured."""
    return {
        f"kernel of {side.name}": side.kernel.release
        for side in run.plan.sides
        if plan.releases and side.kernel and side.kernel.release
    }


def _next_steps(run: Run, plan: BisectPlan, findings: Mapping[str, Finding]) -> Iterator[str]:
    still_open = {row: one for row, one in findings.items() if one.outcome in ("noise", "unsure")}
    if unsettled := [row for row, one in still_open.items() if one.ran_out]:
        lead = f"More rounds may settle {wording.listed(unsettled)}, best on a quiet machine"
        yield from advice.resuming(lead, run, *advice.longer_search(run, len(plan.sides)))
    if lost := [row for row, one in still_open.items() if one.span and not one.ran_out]:
        yield (
            "Fresh rounds did not show the change that the search followed in "
            f"{wording.listed(lost)}. Start a new search, best on a quiet machine."
        )
