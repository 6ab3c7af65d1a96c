"""Builds a `ComparisonReport` from the results of one host.

results/judging.py decides the verdicts. This file copies them into the report's plain data, and
adds the advice, the warnings and the description of the setup. The reports on several hosts and on
searches reuse its public functions.
"""

import dataclasses
import datetime
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from twinbench.model import vm, work
from twinbench.model.options import MIN_ROUNDS
from twinbench.model.run_data import UNKNOWN, Boot
from twinbench.report import advice, causes, checks, conclusion, wording
from twinbench.report.comparison import (
    BenchmarkCommand,
    ComparisonReport,
    Difference,
    Doubt,
    Measurement,
    PartOfChange,
    Row,
    SideSummary,
    SplitByKernel,
    shared_facts,
)
from twinbench.results import differences, judging, withholding
from twinbench.results.judging import Judgement
from twinbench.results.pooling import Results, SideResults
from twinbench.results.run import Run
from twinbench.stats import verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Evidence

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def comparison(
    results: Results, threshold: float, without_advice: Sequence[Judgement] | None = None
) -> ComparisonReport:
    """Returns the report on some results. `threshold` is a percentage.

    Working out the advice on more rounds and the stacks is slow. A caller that needs neither passes
    the judgements of the rows as `without_advice`.
    """
    sides, runs = results.sides, results.runs
    unequal = [*_differences(sides), *_edited_benchmarks(results)]
    advise = without_advice is None
    judgements = judging.judge(results, threshold) if without_advice is None else without_advice
    judged = [build_row(row, threshold, advise=advise) for row in judgements]
    judged, stacks, unprofiled = causes.find_causes(judgements, judged, threshold)
    splits = list(_splits(results, judgements, threshold, advise=advise))
    old_kernels = [s.old_kernel for side in sides[1:] if (s := judging.split(sides[0], side))]
    warnings = advice.with_possible_remedies(checks.comparison_warnings(results), sides)
    of_old_kernels = checks.measurement_warnings(dataclasses.replace(results, sides=old_kernels))
    warnings += (one for one in of_old_kernels if one.kind in ("failed_samples", "wrong_clock"))
    found = ComparisonReport(
        forced=results.forced,
        machine_changes=list(checks.machine_changes(sides)),
        threshold=threshold,
        setup=setup(sides, runs),
        sides=[_side_summary(side) for side in sides],
        comparisons=judged,
        measurements=list(_measurements(results, judged, threshold)),
        splits=splits,
        differences=[item for item in unequal if not item.effective],
        same_values=[item for item in unequal if item.effective],
        warnings=list(map(str, warnings)),
        cautions=warnings,
        notes=[
            *_old_kernel_notes(runs),
            *_kernel_comparison_notes(sides),
            *_same_commit_notes(sides),
            *unprofiled,
            *skipped_notes(runs),
        ],
        runs_used=[run.plan.id for run in runs],
        runs_left_out=results.left_out,
        reproduce=list(dict.fromkeys(advice.shared_command(run) for run in runs)),
        commands=commands(results),
        next_steps=list(advice.next_steps(results, judged, splits)),
        stacks=list(causes.all_stacks([*sides, *old_kernels], results.metrics, stacks))
        if advise
        else [],
    )
    summary = conclusion.of_comparison(found, commit_titles(sides))
    return msgspec.structs.replace(found, summary=summary)


def commit_titles(sides: Sequence[SideResults]) -> dict[str, str]:
    """Returns the tag or the subject of each side that is a commit, by the side's name."""
    return {s.name: s.settings.work.title for s in sides if s.settings and s.settings.work}


def build_row(judged: Judgement, threshold: float, *, advise: bool = True) -> Row:
    """Returns the report's row for a judgement.

    With `advise`, an unsure row also says how many more rounds are likely to settle it.
    """
    estimate, evidence = judged.estimate, judged.evidence
    low, high = estimate.interval() if estimate and (evidence or judged.withheld) else (None, None)
    more, note, raw = None, "", judged.ratio.raw if judged.ratio else None
    if judged.failed_on:
        note = f"on {judged.failed_on.name}"
    elif judged.withheld:
        note = judged.withheld.cause
    elif judged.values is None:
        having = [s.name for s in (judged.baseline, judged.side) if s.rounds_of(judged.metric.name)]
        note = f"only '{having[0]}' has it" if having else "neither side has it"
    elif judged.verdict == "too-few-rounds":
        note = f"needs {MIN_ROUNDS} on each side"
    elif judged.verdict == "unsure" and advise:
        more, note = _advice(judged, threshold)
    return Row(
        benchmark=judged.metric.name,
        baseline=judged.baseline.name,
        side=judged.side.name,
        ratio=estimate.ratio if estimate else None,
        low=low,
        high=high,
        verdict=judged.verdict,
        direction=judged.direction,
        raw_ratio=None if raw is None else math.exp(raw),
        unit=judged.metric.unit,
        higher_is_better=judged.metric.higher_is_better,
        more_rounds=more,
        advice=note,
        baseline_value=judged.values[0] if judged.values else None,
        side_value=judged.values[1] if judged.values else None,
        may_be_slower=not evidence or evidence.may_be_slower(threshold),
        paired=judged.is_paired,
        direction_assumed=judged.metric.direction_assumed,
        unsure_because=_unsure_because(judged, threshold),
        kernel=as_part(build_row(judged.kernel, threshold, advise=False))
        if judged.kernel
        else None,
        rest=as_part(build_row(judged.rest, threshold, advise=False)) if judged.rest else None,
        **sample_counts([judged]),
    )


def as_part(row: Row) -> PartOfChange:
    return PartOfChange(row.ratio, row.low, row.high, row.verdict, row.direction)


def sample_counts(judged: Sequence[Judgement]) -> dict[str, Any]:
    """Returns the fields of a `Row` that count samples, summed over one judgement for each host."""
    before = [one for row in judged for one in row.baseline.rounds_of(row.metric.name)]
    after = [one for row in judged for one in row.side.rounds_of(row.metric.name)]
    return {
        "baseline_failures": sum(len(one.errors) for one in before),
        "baseline_samples": sum(len(one.errors) + len(one.values) for one in before),
        "side_failures": sum(len(one.errors) for one in after),
        "side_samples": sum(len(one.errors) + len(one.values) for one in after),
    }


def why_unsure(evidence: Evidence, threshold: float, shown: Estimate | None = None) -> Doubt:
    """Returns why a row is unsure, by judging it again with fewer tests.

    `shown` is the estimate that the report shows, if that is narrower than the one that was judged.
    """
    if verdict.judge(evidence._replace(of_means=None), threshold) == "same":
        return "means"
    alone = evidence._replace(p_value=0.0, drift=0.0, of_means=None)
    if verdict.judge(alone, threshold) in verdict.REAL:
        return "chance"
    as_shown = alone._replace(estimate=shown or alone.estimate)
    return "noise" if verdict.judge(as_shown, threshold) == "unsure" else "drift"


def commands(results: Results) -> list[BenchmarkCommand]:
    """Returns what each benchmark ran. It has several entries if sides or forced runs differ."""
    names = {metric.name for metric in results.metrics}
    found: list[BenchmarkCommand] = []
    for run in results.runs:
        for row, item in run.benchmarks_by_row().items():
            unmeasured = item.prepare, item.before, item.build, item.ready
            for text in dict.fromkeys(item.on(side).run for side in run.plan.sides):
                one = BenchmarkCommand(item.name, text, item.sizes, *unmeasured)
                if row in names and one not in found:
                    found.append(one)
    return found


def setup(sides: Sequence[SideResults], runs: Sequence[Run]) -> dict[str, str]:
    """Returns the facts of a report's section "Setup", by their labels.

    Where sides or runs differ in a fact, its values are joined by slashes.
    """
    benchmarks = [item for run in runs for item in run.benchmarks_by_row().values()]
    listed = {
        "date": [_date_range([boot for side in sides for boot in side.boots.values()])],
        "environment": (f"{run.lock.manifest.name} ({run.lock.arch})" for run in runs),
        "image": (f"sha256:{run.lock.image.sha256}" for run in runs),
        "libc": (side.fact_text("libc") for side in sides if side.boots),
        "go": (version for side in sides for version in side.facts("go.version")),
        "suite": (
            f"{r.suite.name}, at quick sizes" if r.suite.quick else r.suite.name for r in runs
        ),
        "work": (
            f"{one.name} ({wording.counted(one.files, 'file')}, {one.content[:12]})"
            for one in work.needed_by(
                [*(side.settings for side in sides if side.settings), *benchmarks]
            )
        ),
        "project built": (item.project for item in benchmarks if item.project),
        "host": (f"{s.fact_text('host.cpu')}; {s.fact_text('host.os')}" for s in sides if s.boots),
        "twinbench": (run.plan.twinbench for run in runs),
    }
    joined = {name: " / ".join(dict.fromkeys(values)) for name, values in listed.items()}
    return {name: text for name, text in joined.items() if text}


def setup_of_search(results: Results) -> dict[str, str]:
    """Returns `setup` with what all sides' systems share, since a search describes no side."""
    found = setup(results.sides, results.runs)
    shared = shared_facts([_side_summary(side) for side in results.sides])
    return found | {"system": "; ".join(shared)} if shared else found


def skipped_notes(runs: Sequence[Run]) -> Iterator[str]:
    """Yields a sentence for each reason why benchmarks of the suite were skipped."""
    reasons = {name: why for run in runs for name, why in run.suite.skipped.items()}
    for why, names in wording.grouped(reasons, reasons.__getitem__).items():
        yield f"Skipped {', '.join(names)}: {wording.plain(why).rstrip('.')}."


def _splits(
    results: Results, judgements: Sequence[Judgement], threshold: float, *, advise: bool
) -> Iterator[SplitByKernel]:
    """Yields the parts of the changes of each side with which an old kernel took turns."""
    baseline, *others = results.sides
    for side in others:
        if not (split := judging.split(baseline, side)):
            continue
        own = [row for row in judgements if row.side is side]
        kernel = [build_row(row.kernel, threshold, advise=advise) for row in own if row.kernel]
        old_alone = dataclasses.replace(results, sides=[split.old_kernel], runs=())
        yield SplitByKernel(
            baseline=baseline.name,
            side=side.name,
            product=side.fields.product,
            baseline_kernel=baseline.fact_text("kernel.release"),
            side_kernel=side.fact_text("kernel.release"),
            is_reversed=split.kernel[1] is split.old_kernel,
            old_kernel=_side_summary(split.old_kernel),
            measurements=list(_measurements(old_alone, kernel, threshold)),
            kernel=kernel,
            rest=[build_row(row.rest, threshold, advise=advise) for row in own if row.rest],
        )


def _old_kernel_notes(runs: Sequence[Run]) -> Iterator[str]:
    """Yields a sentence if the latest run's old kernel did not take all of its turns."""
    for run in runs[-1:]:
        if (old := run.plan.old_kernel) and old.problem:
            has_run = any(run.is_of_old_kernel(side) for side, _ in run.by_round())
            state = "stopped taking turns" if has_run else "took no turns"
            yield f"The {old.name} {state}: {wording.plain(old.problem)}."


def _advice(judged: Judgement, threshold: float) -> tuple[int | None, str]:
    """Returns how many more rounds are likely to settle an unsure row, and the advice in words.

    The number is None if none of the numbers that can be advised is enough.
    """
    if judged.is_machine_suspect:
        return None, "a change in the machine itself could explain this"
    if judged.ratio and judged.ratio.is_at_resolution:
        return None, "only finer values can settle it"
    if judged.evidence and why_unsure(judged.evidence, threshold) == "means":
        return None, "some samples are far slower than others, and how often is not settled"

    def is_enough(more: int) -> bool:
        return (
            judged.probability_of_settling(more, threshold, lambda s: not s.fixed)
            >= verdict.ADVICE_PROBABILITY
        )

    if more := next(filter(is_enough, verdict.ADVISED_ROUNDS), None):
        return more, f"{more} more {'round is' if more == 1 else 'rounds are'} likely to settle it"
    if not is_enough(100_000):
        return None, "new rounds may never settle it"
    return None, f"over {verdict.ADVISED_ROUNDS[-1]} more rounds may be needed"


def _unsure_because(judged: Judgement, threshold: float) -> Doubt | None:
    """Returns why a row is unsure, or None if it is not."""
    if judged.withheld:
        return judged.withheld.reason
    if judged.verdict != "unsure" or judged.evidence is None:
        return None
    if judged.is_machine_suspect:
        return "machine"
    if judged.ratio and judged.ratio.is_at_resolution:
        return "clock"
    return why_unsure(judged.evidence, threshold, judged.estimate)


def _differences(sides: Sequence[SideResults]) -> Iterator[Difference]:
    """Yields what differed between the sides, but not a setting that took effect on none."""
    versions = {side.fields.version for side in sides}
    not_enforced = {side.name: [f"vm.{key}" for key in checks.not_enforced(side)] for side in sides}
    for item in differences.list_differences(sides):
        absent = UNKNOWN if item.kind == "fact" else wording.NOT_SET
        values = {s.name: " / ".join(v) or absent for s, v in zip(sides, item.values, strict=True)}
        values |= {
            name: wording.NOT_ENFORCED for name in not_enforced if item.name in not_enforced[name]
        }
        if item.kind == "setting" and {*values.values()} <= {wording.NOT_ENFORCED, wording.NOT_SET}:
            continue
        yield Difference(
            f"kernel argument {item.name}" if item.kind == "argument" else item.name,
            values,
            " / ".join(item.effective),
            "version" if item.name in versions else item.kind,
        )


def _edited_benchmarks(results: Results) -> Iterator[Difference]:
    """Yields a difference for each edited benchmark that leaves files which a row may read.

    The value for each side is a short hash of that benchmark's definition.
    """
    edited = (withholding.edited_before(results.sides, metric.name) for metric in results.metrics)
    for name in dict.fromkeys(name for names in edited for name in names):
        values = {}
        for side in results.sides:
            items = (item for run, _ in side.origins.values() for item in run.suite.benchmarks)
            hashes = dict.fromkeys(item.definition()[:12] for item in items if item.name == name)
            values[side.name] = " / ".join(hashes) or wording.NOT_SET
        yield Difference(f"benchmark {name}", values, kind="setting")


def _measurements(
    results: Results, judged: Sequence[Row], threshold: float
) -> Iterator[Measurement]:
    """Yields each row's values on each side, with the same typical values as in `judged`."""
    shown = {(row.benchmark, row.side): row.side_value for row in judged}
    # The baseline has one typical value for all sides. Against a side with a zero it is an
    # arithmetic mean, which does not fit the ratios. So the rows with a ratio come last, and win.
    for row in sorted(judged, key=lambda row: (row.ratio is not None, row.side_value is not None)):
        shown[row.benchmark, row.baseline] = row.baseline_value
    lone_runs = {run.plan.id for run in results.runs if len(run.plan.sides) == 1}
    alone = [side for side in results.sides if side.runs & lone_runs]
    for metric in results.metrics:
        for side in results.sides:
            rounds = [one.values for one in side.rounds_of(metric.name)]
            values, medians = [v for one in rounds for v in one], side.medians(metric.name)
            typical = shown.get((metric.name, side.name))
            if typical is None and medians:
                mean = statistics.geometric_mean if all(medians) else statistics.fmean
                typical = mean(medians)
            yield Measurement(
                metric.name,
                side.name,
                metric.unit,
                metric.higher_is_better,
                statistics.median(medians) if medians else None,
                min(values, default=None),
                max(values, default=None),
                len(side.errors(metric.name)),
                rounds,
                typical,
                metric.direction_assumed,
                judging.smallest_detectable(results, side, metric, threshold)
                if side in alone
                else None,
            )


def _side_summary(side: SideResults) -> SideSummary:
    parts = ["samples from a file"]
    if settings := side.settings:
        kind = side.fields
        words = [word for (f, value), (word, _) in kind.remarks.items() if value in side.facts(f)]
        parts = [f"{settings.backend} backend" + "".join(f" ({word})" for word in words)]
        parts += [f"{kind.product} {version}" for version in side.facts(kind.version)]
        parts.append(f"kernel {side.fact_text('kernel.release')}")
        if settings.work and settings.work.commit:
            title = settings.work.title and f" ({settings.work.title})"
            parts.append(f"commit {settings.work.commit}{title}")
        processors, memory = map(side.fact_text, ("cpu.count", "memory.total"))
        own = f"the user's own settings: {processors} CPUs, {memory}"
        not_enforced = checks.not_enforced(side)
        enforced = {key: value for key, value in settings.vm.items() if key not in not_enforced}
        parts.append(own if settings.vm_current else vm.describe(enforced))
    rounds = max(map(len, side.rounds.values()))
    description, date = "; ".join(filter(None, parts)), _date_range(list(side.boots.values()))
    return SideSummary(side.name, rounds, description, side.fixed, sorted(side.runs), date)


def _date_range(boots: Sequence[Boot]) -> str:
    """Returns when the first and the last of the boots started, in UTC."""
    if not boots:
        return ""
    starts = [_EPOCH + datetime.timedelta(seconds=boot.started) for boot in boots]
    first, last = (f"{start:%Y-%m-%d %H:%M}" for start in (min(starts), max(starts)))
    if first == last:
        return f"{first} UTC"
    return f"{first} to {last.removeprefix(first[:11])} UTC"


def _kernel_comparison_notes(sides: Sequence[SideResults]) -> list[str]:
    """Returns a note if the sides ran different kernels under one version of a product like WSL."""
    versioned = [side for side in sides if side.facts(side.fields.version)]
    versions = {(s.fields.product, s.fact_text(s.fields.version)) for s in versioned}
    if len(versions) != 1 or len({s.settings.kernel for s in versioned if s.settings}) == 1:
        return []
    product, version = versions.pop()
    return [
        f"This is a kernel comparison, not one of {product} versions: every side ran under the "
        f"init of {product} {version}."
    ]


def _same_commit_notes(sides: Sequence[SideResults]) -> Iterator[str]:
    """Yields a note that names the commit, if all sides have the same files.

    If their files differ, the sides are named after the commits.
    """
    works = [side.settings.work for side in sides if side.settings and side.settings.work]
    commits = list(dict.fromkeys(f"commit {one.commit}" for one in works if one.commit))
    if commits and len({one.content for one in works}) == 1:
        said = wording.listed(commits, 3)
        yield (
            f"Every side has the same files, those of {said}."
            if sides[1:]
            else f"Side {sides[0].name} is {said}."
        )
