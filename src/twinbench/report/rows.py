"""A report's row, from its judgement."""

import math
from collections.abc import Sequence
from typing import Any

from twinbench.model.budget import MIN_ROUNDS
from twinbench.report.comparison import Doubt, Row
from twinbench.results.judging import Judgement
from twinbench.stats import outlook, verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Evidence


def of(judged: Judgement, threshold: float, *, advise: bool = True) -> Row:
    estimate, evidence = judged.estimate, judged.evidence
    low, high = estimate.interval() if estimate and (evidence or judged.withheld) else (None, None)
    more, advice, raw = None, "", judged.ratio.raw if judged.ratio else None
    if judged.failed_on:
        advice = f"on {judged.failed_on.name}"
    elif judged.withheld:
        advice = judged.withheld.cause
    elif judged.values is None:
        having = [s.name for s in (judged.baseline, judged.side) if s.of(judged.metric.name)]
        advice = f"only '{having[0]}' has it" if having else "neither side has it"
    elif judged.verdict == "too-few-rounds":
        advice = f"needs {MIN_ROUNDS} on each side"
    elif judged.verdict == "unsure" and advise:
        more, advice = _advice(judged, threshold)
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
        advice=advice,
        baseline_value=judged.values[0] if judged.values else None,
        side_value=judged.values[1] if judged.values else None,
        may_be_slower=not evidence or evidence.bounds()[0] < -verdict.band(threshold),
        paired=judged.is_paired,
        direction_assumed=judged.metric.direction_assumed,
        unsure_because=_doubt(judged, threshold),
        **counts([judged]),
    )


def counts(judged: Sequence[Judgement]) -> dict[str, Any]:
    """The fields that count one row's samples, on one host or on several."""
    before = [one for row in judged for one in row.baseline.of(row.metric.name)]
    after = [one for row in judged for one in row.side.of(row.metric.name)]
    return {
        "baseline_failures": sum(len(one.errors) for one in before),
        "baseline_samples": sum(len(one.errors) + len(one.values) for one in before),
        "side_failures": sum(len(one.errors) for one in after),
        "side_samples": sum(len(one.errors) + len(one.values) for one in after),
    }


def _advice(judged: Judgement, threshold: float) -> tuple[int | None, str]:
    """For an unsure row: the rounds that would settle it four times in five, and that in words."""
    if judged.is_machine_suspect:
        return None, "a change in the machine itself could explain this"
    if judged.ratio and judged.ratio.is_at_clock_step:
        return None, "only finer values can settle it"

    def is_enough(more: int) -> bool:
        return judged.chance_to_settle(more, threshold, lambda s: not s.fixed) >= outlook.ADVISABLE

    if more := next(filter(is_enough, outlook.STEPS), None):
        return more, f"{more} more {'round is' if more == 1 else 'rounds are'} likely to settle it"
    if not is_enough(100_000):
        return None, "new rounds may never settle it"
    return None, f"over {outlook.STEPS[-1]} more rounds may be needed"


def _doubt(judged: Judgement, threshold: float) -> Doubt | None:
    if judged.withheld:
        return judged.withheld.reason
    if judged.verdict != "unsure" or judged.evidence is None:
        return None
    if judged.is_machine_suspect:
        return "machine"
    if judged.ratio and judged.ratio.is_at_clock_step:
        return "clock"
    return doubt_about(judged.evidence, threshold, judged.estimate)


def doubt_about(evidence: Evidence, threshold: float, shown: Estimate | None = None) -> Doubt:
    """Why a row is unsure. `shown` is the estimate in the report, if it is not the one judged."""
    alone = evidence._replace(chance=0.0, drift=0.0)
    if verdict.judge(alone, threshold) in verdict.REAL:
        return "chance"
    as_shown = alone._replace(estimate=shown or alone.estimate)
    return "noise" if verdict.judge(as_shown, threshold) == "unsure" else "drift"
