"""A verdict for each row of each side, against the baseline."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from twinbench.model.options import MIN_ROUNDS
from twinbench.model.run_data import Plan
from twinbench.model.suite import Metric
from twinbench.results import ratios, withholding
from twinbench.results.pooling import Results, SideResults
from twinbench.results.ratios import Drift, LogRatio
from twinbench.results.withholding import Withheld
from twinbench.stats import verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Direction, Evidence, Verdict

# The look at the end of the time is not chosen for what it shows, so it has a share of its own.
_LAST_LOOK = 0.5


class Judgement(NamedTuple):
    baseline: SideResults
    side: SideResults
    metric: Metric
    verdict: Verdict
    direction: Direction | None = None
    ratio: LogRatio | None = None  # None if a side has no value
    values: tuple[float, float] | None = (
        None  # the baseline's and the side's, as they were measured
    )
    failed_on: SideResults | None = None
    evidence: Evidence | None = None  # None unless both sides have enough rounds
    is_machine_suspect: bool = False  # it would be settled, but the machine itself has changed
    withheld: Withheld | None = None  # why no number of rounds can give it a verdict
    largest_p_value: float = 0.0  # that a claim may have in this report

    @property
    def estimate(self) -> Estimate | None:
        """None if a side has no value, or a zero."""
        return self.ratio.shown if self.ratio else None

    @property
    def cost(self) -> float:
        """The change in logs, above zero if the side is slower."""
        value = self.ratio.judged.value if self.ratio else 0.0
        return -value if self.metric.higher_is_better else value

    @property
    def drift(self) -> float:
        """What was taken out of `cost`, because the machine itself had become that much slower."""
        if self.ratio is None or self.ratio.raw is None:
            return 0.0
        return (-self.ratio.raw if self.metric.higher_is_better else self.ratio.raw) - self.cost

    @property
    def is_paired(self) -> bool:
        return bool(self.ratio and self.ratio.is_paired)

    def probability_of_settling(
        self, more: int, threshold: float, can_grow: Callable[[SideResults], bool]
    ) -> float:
        """The chance that this open row is settled by `more` rounds of the sides that can grow."""
        sides = self.baseline, self.side
        if self.evidence is None or self.ratio is None:
            lacking = (s for s in sides if len(s.medians(self.metric.name)) < MIN_ROUNDS)
            return float(any(map(can_grow, sides)) and all(map(can_grow, lacking)))
        parts = [
            part._replace(can_grow=bool(needed) and all(map(can_grow, needed)))
            for part, needed in self.ratio.parts
        ]
        limit, drift = self.largest_p_value, self.evidence.drift
        return verdict.probability_of_settling(parts, more, threshold, limit, drift)


def interim_analyses(plan: Plan) -> list[tuple[int, float]]:
    """When a run looks whether a row is settled, and the share of the error rate each time."""
    first = max(plan.budget.rounds, MIN_ROUNDS)
    last = max(plan.budget.max_rounds, first)
    return verdict.interim_analyses(first, last, are_short=not plan.has_full_rounds)


def judge(results: Results, threshold: float) -> list[Judgement]:
    """The sides divide the report's error rate among them, and so do each side's rows."""
    baseline, *others = results.sides
    judged = []
    for side in others:
        plans = [run.plan for run in results.runs if run.plan.id in baseline.runs | side.runs]
        pair = _Pair(baseline, side, plans, ratios.between(baseline, side), results.not_interleaved)
        rows = [pair.row(metric) for metric in results.metrics]
        p_values = [row.evidence.p_value for row in rows if row.evidence]
        largest = verdict.cutoff(p_values, verdict.ERROR_RATE / len(others))
        judged += [pair.final(row, threshold, largest) for row in rows]
    return judged


def smallest_detectable(
    results: Results, side: SideResults, metric: Metric, threshold: float
) -> float | None:
    """The factor that would be called real four times in five, against a side just like this."""
    methods = {run.plan.method for run in results.runs if run.plan.id in side.runs}
    noise = ratios.against_itself(side, metric, methods)
    if noise is None or len(side.medians(metric.name)) < MIN_ROUNDS:
        return None
    return verdict.smallest_detectable(noise, threshold, len(results.metrics))


def _is_borne_out(adjusted: Evidence, raw: float, said: Verdict, threshold: float) -> bool:
    """A side could itself have moved the controls, as a power plan does. So what was measured must
    be in the band too for `same`, and must go the same way for anything else."""
    if said == "same":
        return abs(raw) <= verdict.band(threshold)
    return raw * math.copysign(1, adjusted.estimate.value) > adjusted.clearance


def _without_verdict(row: Judgement, withheld: Withheld) -> Judgement:
    return row._replace(verdict="unsure", direction=None, evidence=None, withheld=withheld)


class _Pair(NamedTuple):
    baseline: SideResults
    side: SideResults
    plans: Sequence[Plan]
    drift: Drift
    not_interleaved: bool  # by another tool

    def row(self, metric: Metric) -> Judgement:
        """Everything but the verdict of a row with enough rounds, which depends on the others."""
        name, sides = metric.name, (self.baseline, self.side)
        row = Judgement(*sides, metric, "too-few-rounds")
        before, after = (side.medians(name) for side in sides)
        for side, medians in zip(sides, (before, after), strict=True):
            if len(medians) < min(MIN_ROUNDS, len(side.of(name))):
                return row._replace(verdict="failed", failed_on=side)
        if not (before and after):
            return row
        methods = {plan.method for plan in self.plans}
        ratio = ratios.estimate_ratio(
            *sides, metric, methods, one_after_the_other=self.not_interleaved
        )
        values = statistics.fmean(before), statistics.fmean(after)
        if ratio.shown:
            typical = statistics.geometric_mean(before)
            values = (
                typical,
                typical * math.exp(ratio.shown.value if ratio.raw is None else ratio.raw),
            )
        if withheld := withholding.unfit(sides, name):
            return row._replace(verdict="unsure", values=values, withheld=withheld)
        row = row._replace(ratio=ratio, values=values)
        if min(len(before), len(after)) < MIN_ROUNDS:
            return row
        evidence = Evidence(
            ratio.judged,
            metric.higher_is_better,
            ratio.tested.p_value() / self._share(name),
            clearance=math.inf if self.not_interleaved else ratio.clearance,
        )
        return row._replace(evidence=evidence)

    def final(self, row: Judgement, threshold: float, largest_p_value: float) -> Judgement:
        """The row's verdict, if it holds whatever its doubtful samples were."""
        row = self._decided(row, threshold, largest_p_value)
        if row.verdict not in (*verdict.REAL, "same") and not row.direction:
            return row
        sides, metric = (self.baseline, self.side), row.metric

        def outcomes(pairs: Sequence[withholding.Pair]) -> list[Judgement]:
            others = (self._replace(baseline=baseline, side=side) for baseline, side in pairs)
            return [one._decided(one.row(metric), threshold, largest_p_value) for one in others]

        if_not_failed = outcomes(withholding.with_failures_filled_in(sides, metric.name))
        by_host_clock = outcomes(withholding.by_the_hosts_clock(sides, metric))
        if any(one.direction != row.direction for one in (*if_not_failed, *by_host_clock)):
            row = row._replace(direction=None)
        if row.verdict != "unsure" and any(one.verdict != row.verdict for one in if_not_failed):
            failing = max(sides, key=lambda side: len(side.errors(metric.name)))
            return Judgement(*sides, metric, "failed", failed_on=failing)
        if row.verdict != "unsure" and any(one.verdict != row.verdict for one in by_host_clock):
            cause = "the guest's clock was wrong by enough to change it; measure again"
            return _without_verdict(row, Withheld("guest-clock", cause))
        if metric.direction_assumed and row.verdict in verdict.REAL:
            cause = f"it changed, but which way is better for '{metric.unit}' is not known"
            return _without_verdict(row, Withheld("direction", cause))
        return row._replace(direction=None) if metric.direction_assumed else row

    def _decided(self, row: Judgement, threshold: float, largest_p_value: float) -> Judgement:
        if row.evidence is None or row.ratio is None:
            return row
        evidence, name = row.evidence, row.metric.name
        steady = verdict.judge(evidence, threshold, largest_p_value)
        if ratios.varies((self.baseline, self.side), name):
            is_covered = row.ratio.raw is not None and self.side.is_serial(name)
            drift = self.drift.for_serial_row() if is_covered else self.drift
            if steady in verdict.REAL:
                evidence = evidence._replace(drift=drift.against(steady == "faster"))
            elif steady != "same" or drift.machine_changed:
                evidence = evidence._replace(drift=drift.allowance)
        if row.ratio.raw is not None and not _is_borne_out(
            evidence, row.ratio.raw, steady, threshold
        ):
            removed = abs(row.ratio.raw - evidence.estimate.value)
            evidence = evidence._replace(drift=evidence.drift + removed)
        said = verdict.judge(evidence, threshold, largest_p_value)
        return row._replace(
            verdict=said,
            direction=verdict.direction(evidence, threshold, largest_p_value),
            evidence=evidence,
            is_machine_suspect=said != steady,
            largest_p_value=largest_p_value * self._share(name),
        )

    def _share(self, row: str) -> float:
        """The share of the error rate that is left where runs stopped as soon as it was settled."""
        adaptive = {plan.id: plan for plan in self.plans if plan.stops_when_settled}
        if not adaptive:
            return 1.0
        sides = self.baseline, self.side
        count = max(sum(run in adaptive for run, _ in side.rounds[row]) for side in sides)
        schedule = max(map(interim_analyses, adaptive.values()), key=len)
        share = next((share for at, share in schedule if at >= count), schedule[-1][1])
        return max(share, _LAST_LOOK) if all(p.ran_out for p in adaptive.values()) else share
