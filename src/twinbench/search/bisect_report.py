"""Turns the findings of `bisect` into its report's data, with the conclusion and the next step."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from twinbench import backends
from twinbench.core import command_line
from twinbench.model.options import THRESHOLD
from twinbench.model.search_plans import BisectPlan
from twinbench.model.suite import COMMAND, Metric
from twinbench.report import advice, checks, conclusion, from_results, wording
from twinbench.report.wording import shortened
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.search import shared_parts
from twinbench.search.bisect_data import (
    BisectedRow,
    BisectionReport,
    ConfirmedChange,
    Range,
    SideRatio,
)
from twinbench.stats.bisection import RowFinding, Span
from twinbench.stats.estimates import Estimate

# The rows that changed at one place, each with its change. The largest change comes first.
_RowChanges = list[tuple[BisectedRow, ConfirmedChange | Range]]


def build_report(run: Run, plan: BisectPlan, findings: Mapping[str, RowFinding]) -> BisectionReport:
    """Returns the report on a search. `findings` has what was found, by the row's name."""
    names, results = plan.sides, pooling.from_runs([run])
    metrics = [metric for item in run.suite.benchmarks for metric in item.rows()]
    rows = [_row(metric, findings[metric.name], names, results) for metric in metrics]
    changes: list[ConfirmedChange] = []
    ranges: list[Range] = []
    for row, finding in findings.items():
        changes += (_change(row, step, names, None) for step in finding.steps)
        ranges += (_range(row, drift, names) for drift in finding.drifts)
        if finding.whole and (span := finding.span):
            if finding.outcome == "found":
                share = span.change.value / finding.whole.change.value
                changes.append(_change(row, span, names, share))
            else:
                ranges.append(_range(row, span, names))
    if run.plan.options.all_changes:
        changes.sort(key=lambda change: names.index(change.first_changed))
    warnings = list(checks.measurement_warnings(results, "The sides were"))
    found = BisectionReport(
        all=run.plan.options.all_changes,
        summary="",
        changes=changes,
        ranges=ranges,
        rows=rows,
        sides=names,
        prereleases=[name for name, release in plan.releases.items() if release.is_prerelease],
        commits=plan.commits,
        tags=plan.tags,
        dates=plan.dates | {name: one.date for name, one in plan.releases.items() if one.date},
        skipped=plan.skipped,
        threshold=run.plan.threshold,
        notes=[*_notes(run, plan), *from_results.skipped_notes([run])],
        next_steps=[],
        warnings=list(map(str, warnings)),
        cautions=warnings,
        commands=from_results.commands(results),
        setup=from_results.setup_of_search(results) | _kernel_facts(run, plan),
        run=run.plan.id,
        resume_command=advice.resume_command(run),
    )
    ran_out = [row for row, finding in findings.items() if finding.ran_out]
    return msgspec.structs.replace(
        found,
        summary=_summary(found, ran_out),
        next_steps=list(_next_steps(run, plan, found, ran_out)),
    )


def _change(row: str, span: Span, names: Sequence[str], share: float | None) -> ConfirmedChange:
    pair, between = (names[span.start], names[span.end]), names[span.start + 1 : span.end]
    return ConfirmedChange(row, *pair, *_ratio_and_interval(span.change), share, list(between))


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
        metric.direction_assumed,
        [(names[start], names[end]) for start, end in finding.unsettled],
        max(b - a - 1 for a, b in itertools.pairwise([-1, *sorted(finding.levels), len(names)])),
    )


def _summary(found: BisectionReport, ran_out: Sequence[str]) -> str:
    """Returns the conclusion. It names the largest changes in order, and counts the others."""
    every: _RowChanges = []
    for row in found.rows:
        every += ((row, change) for change in found.changes_of(row))
        every += ((row, left) for left in found.ranges_of(row))
    every.sort(key=lambda pair: -abs(math.log(pair[1].ratio)))
    by_place = wording.grouped(every, lambda pair: (pair[1].start, pair[1].end, _how(found, *pair)))
    # A named side is what the user asked for, so the conclusion prefers it to any range.
    places = sorted(by_place.values(), key=lambda one: isinstance(one[0][1], Range))
    unanswered = [
        row.benchmark
        for row in found.rows
        if not found.has_changed(row)
        and (row.benchmark in ran_out or row.outcome in ("failed", "zero"))
    ]

    def sentences(most: int, longest: int) -> Iterator[str]:
        named = sorted(
            places[:most],
            key=lambda one: (isinstance(one[0][1], Range), found.sides.index(one[0][1].end)),
        )
        yield from _change_sentences(found, named, longest, names_all=not places[most:])
        if not named:
            yield _no_change(found, bool(ran_out), longest)
        if len(every) == 1:
            yield from _whole_change_sentence(*every[0])
        if others := sum(map(len, places[most:])):
            yield f"The table has {wording.counted(others, 'more change')}."
        if 0 < len(unanswered) < len(found.rows):
            yield f"There is no answer for {shared_parts.row_count(unanswered, longest)}."

    return conclusion.first_that_fits(list(sentences(*detail)) for detail in shared_parts.DETAILS)


def _change_sentences(
    found: BisectionReport, places: Sequence[_RowChanges], longest: int, *, names_all: bool
) -> Iterator[str]:
    """Yields a sentence on the largest change at each place, and one on any other rows there.

    A second row is named only with `names_all`, since a larger change may be left out otherwise.
    """
    last_named = None
    for (row, change), *others in places:
        name = "The command" if row.benchmark == COMMAND else shortened(row.benchmark, longest)
        verb = "It also changed" if row is last_named else f"{name} changed"
        yield f"{verb} {_where(found, row, change, longest)}: {wording.factor(change.ratio, row)}."
        last_named = None if others else row
        if len(others) == 1 and names_all:
            [(other, its_change)] = others
            factor = wording.factor(its_change.ratio, other)
            yield f"So did {shortened(other.benchmark, longest)}: {factor}."
        elif others:
            yield f"{shared_parts.another(len(others))} changed there too."


def _whole_change_sentence(row: BisectedRow, change: ConfirmedChange | Range) -> Iterator[str]:
    """Yields the change from end to end, if the only step found does not account for it."""
    whole = row.ends
    if not whole or whole.low <= 1 <= whole.high or isinstance(change, Range):
        return
    if not change.may_be_all_of(whole):
        yield f"Over the whole range, it is {wording.factor(whole.ratio, row)}."


def _how(found: BisectionReport, row: BisectedRow, change: ConfirmedChange | Range) -> str:
    """Returns the word that says why a range names no side. A confirmed change has none."""
    if isinstance(change, ConfirmedChange):
        return ""
    return "gradually" if found.is_gradual(row, change) else "somewhere"


def _where(
    found: BisectionReport, row: BisectedRow, change: ConfirmedChange | Range, longest: int
) -> str:
    """Returns the place of a change in words, such as "at v11"."""
    if isinstance(change, Range):
        return f"{_how(found, row, change)} {_between(found, change.start, change.end, longest)}"
    side = _side_text(found, change.end, longest)
    if not change.untested:
        return f"at {side}"
    if found.commits or change.untested[1:]:
        return f"in one of the {len(change.untested) + 1} {found.side_noun}s up to {side}"
    return f"at {shortened(change.untested[0], longest)} or {side}"


def _side_text(found: BisectionReport, side: str, longest: int) -> str:
    """Returns a side's name, with the subject and the tag of a commit."""
    said = shortened(side, longest)
    if subject := found.subject(side):
        said += f' "{shortened(subject, longest)}"'
    return f"{said} ({shortened(tags[0], longest)})" if (tags := found.tags.get(side)) else said


def _between(found: BisectionReport, start: str, end: str, longest: int) -> str:
    """Returns a range in words. A tag is enough to name one of its ends."""
    ends = (
        shortened(found.tags[side][0], longest)
        if side in found.tags
        else _side_text(found, side, longest)
        for side in (start, end)
    )
    return "between {} and {}".format(*ends)


def _no_change(found: BisectionReport, ran_out: bool, longest: int) -> str:
    """Returns the conclusion of a search that has found no change."""
    between = _between(found, *found.measured_ends(), longest)
    outcomes = {row.outcome for row in found.rows}
    if outcomes <= {"zero", "failed"}:
        why = "samples failed" if "failed" in outcomes else "a value is zero, which has no ratio"
        return f"Nothing could be compared {between}, because {why}."
    if ran_out:
        return f"It is not clear yet whether anything changed {between}."
    if found.all:
        unsure = ", but parts of that range are unsure" * any(row.unsettled for row in found.rows)
        return f"No change was found {between}{unsure}."
    said = f"No clear difference was found {between}"
    if outcomes == {"same"}:
        said = f"The difference {between} is within {found.threshold:g}%"
    return f"{said}, so there is no change to search for."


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


def _next_steps(
    run: Run, plan: BisectPlan, found: BisectionReport, ran_out: Sequence[str]
) -> Iterator[str]:
    """Yields the one most useful thing to do next, if there is any, with its command."""
    if not advice.resume_command(run):  # a bundle's reader lacks the files that a command names
        return
    # Without --all: the outcomes of the rows that have a change for which no side is named.
    with_ranges = {row.outcome for row in found.rows if found.ranges_of(row) and not found.all}
    is_unchanged = all(row.outcome in ("same", "unsure") for row in found.rows)
    if ran_out:
        lead = "The search ran out of time or rounds. To continue it"
        flags = advice.longer_search_flags(run, len(plan.sides))
        yield from advice.suggest_resuming(lead, run, *flags)
    elif "noise" in with_ranges:  # a stored search always decides as it did, so it cannot go on
        lead = "Noise hid the step from this search. Close other programs, and start a new one"
        yield command_line.suggestion(lead, *_search_again(run, plan))
    elif with_ranges & {"found", "gradual"}:
        lead = "The change has more than one step. To search for all of them"
        yield command_line.suggestion(lead, *_search_again(run, plan), "--all")
    elif found.changes and plan.commits:
        largest = max(found.changes, key=lambda change: abs(math.log(change.ratio)))
        lead = f"To see why, compare {largest.end} with {largest.start}"
        options = msgspec.structs.replace(run.plan.options, git=(largest.start, largest.end))
        yield command_line.suggestion(lead, "bench", *options.as_arguments(), *_kept_flags(run))
    elif is_unchanged and len(plan.sides) > 2 and not found.all:
        lead = "To look for a change that was undone before the end"
        yield command_line.suggestion(lead, *_search_again(run, plan), "--all")


def _search_again(run: Run, plan: BisectPlan) -> list[str]:
    """Returns the words of a new search of the same sides, even if a branch has moved since."""
    words = ["bisect", *run.plan.options.as_arguments()]
    if plan.commits or plan.releases:
        words += "--git" if plan.commits else "--wsl", f"{plan.sides[0]}..{plan.sides[-1]}"
    return [*words, *_kept_flags(run)]


def _kept_flags(run: Run) -> list[str]:
    """Returns the flags that give a new run the same threshold and folder of results."""
    threshold = run.plan.threshold
    words = [] if threshold == THRESHOLD else ["--threshold", f"{threshold:g}"]
    return [*words, *advice.results_flag(run)]
