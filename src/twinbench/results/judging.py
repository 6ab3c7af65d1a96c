"""Giving a verdict for each row of each side, against the baseline.

`judge` works in two passes, because the rows of a report share one error rate. The first pass finds
each row's ratio and p-value. Those p-values set the significance level, and the second pass gives
the verdicts at that level.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from twinbench.model.options import MIN_ROUNDS
from twinbench.model.run_data import Plan
from twinbench.model.suite import Metric
from twinbench.results import drift, ratios, withholding
from twinbench.results.drift import Drift
from twinbench.results.pooling import Results, SideResults
from twinbench.results.ratios import LogRatio
from twinbench.results.withholding import Withheld
from twinbench.stats import verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Direction, Evidence, Verdict

# The share of the error rate for the analysis when `--time` runs out. The clock chooses that
# moment, and the data do not, so it can have more than an interim analysis. A larger share finds
# more differences, and more false ones. Chosen by judgement; `benchmarks.verdicts` measures the
# error rate that results.
_FINAL_ANALYSIS_SHARE = 0.5


class Judgement(NamedTuple):
    """The verdict for one row of one side against the baseline, and what it is based on."""

    baseline: SideResults
    side: SideResults
    metric: Metric
    verdict: Verdict
    direction: Direction | None = None
    ratio: LogRatio | None = None  # None if a side has no value
    values: tuple[float, float] | None = None  # the baseline's and the side's, not adjusted
    failed_on: SideResults | None = None  # the side to blame, if the verdict is "failed"
    evidence: Evidence | None = None  # None unless both sides have enough rounds
    is_machine_suspect: bool = False  # it would be settled, but the machine itself has changed
    withheld: Withheld | None = None  # why no number of rounds can give it a verdict
    significance_level: float = 0.0  # the largest p-value that allows a claim in this row
    # The two parts of the change, if an old kernel took turns in this row. See `Split`.
    kernel: "Judgement | None" = None
    rest: "Judgement | None" = None

    @property
    def estimate(self) -> Estimate | None:
        """The log ratio to report. It is None if a side has no value, or has a zero."""
        return self.ratio.shown if self.ratio else None

    @property
    def cost(self) -> float:
        """The change in logs, above zero if the side is slower."""
        value = self.ratio.judged.value if self.ratio else 0.0
        return -value if self.metric.higher_is_better else value

    @property
    def drift(self) -> float:
        """The log ratio that was taken out of `cost`, because the machine had become slower."""
        if self.ratio is None or self.ratio.raw is None:
            return 0.0
        return (-self.ratio.raw if self.metric.higher_is_better else self.ratio.raw) - self.cost

    @property
    def is_paired(self) -> bool:
        return bool(self.ratio and self.ratio.is_paired)

    def probability_of_settling(
        self, more: int, threshold: float, can_grow: Callable[[SideResults], bool]
    ) -> float:
        """Returns the probability that `more` further rounds settle this open row.

        `can_grow` says whether a side can still be measured.
        """
        sides = self.baseline, self.side
        if self.evidence is None or self.ratio is None:
            lacking = (s for s in sides if len(s.medians(self.metric.name)) < MIN_ROUNDS)
            return float(any(map(can_grow, sides)) and all(map(can_grow, lacking)))
        parts = [
            part._replace(can_grow=bool(needed) and all(map(can_grow, needed)))
            for part, needed in self.ratio.parts
        ]
        limit, drift = self.significance_level, self.evidence.drift
        return verdict.probability_of_settling(parts, more, threshold, limit, drift)


def judge(results: Results, threshold: float) -> list[Judgement]:
    """Returns a judgement for each row of each side but the baseline. `threshold` is in percent.

    The sides divide the report's error rate equally. If an old kernel splits a side's changes, the
    whole and its two parts divide that side's share equally again. The rows of each then share
    what is left by the Benjamini-Hochberg procedure.
    """
    baseline, *others = results.sides
    judged = []
    for side in others:
        parts = split(baseline, side)
        pairs = [(baseline, side), *((parts.kernel, parts.rest) if parts else ())]
        error_rate = verdict.ERROR_RATE / len(others) / len(pairs)
        rows, *by_part = (_judge_pair(results, pair, threshold, error_rate) for pair in pairs)
        if parts:
            rows = [
                row._replace(kernel=kernel, rest=rest)
                if row.metric.name in parts.old_kernel.rounds
                else row
                for row, kernel, rest in zip(rows, *by_part, strict=True)
            ]
        judged += rows
    return judged


class Split(NamedTuple):
    """The two comparisons into which an old kernel divides that of two versions."""

    old_kernel: SideResults  # the older version's kernel, under the newer version
    kernel: withholding.Pair  # that and the newer version's own kernel, in turns
    rest: withholding.Pair  # that and the older version as it was measured before the upgrade


def split(baseline: SideResults, side: SideResults) -> Split | None:
    """Returns the split of a comparison, if one side's kernel took turns with the other side.

    Both pairs are in the order of the comparison, whose baseline may be the newer version.
    """
    if old := _old_kernel_of(baseline, side):
        return Split(old, (old, side.in_turns_with(old)), (baseline, old))
    if old := _old_kernel_of(side, baseline):
        return Split(old, (baseline.in_turns_with(old), old), (old, side))
    return None


def _old_kernel_of(before: SideResults, after: SideResults) -> SideResults | None:
    """Returns the rounds that the kernel of `before` took in turns with `after`, if any."""
    if not after.old_kernels:
        return None
    old = after.old_kernels.get(before.fact_text(before.fields.version))
    fields = "host.id", "kernel.release"
    return old if old and all(old.facts(name) == before.facts(name) for name in fields) else None


def _judge_pair(
    results: Results, sides: withholding.Pair, threshold: float, error_rate: float
) -> list[Judgement]:
    baseline, side = sides
    plans = [run.plan for run in results.runs if run.plan.id in baseline.runs | side.runs]
    pair = _SidePair(
        baseline, side, plans, drift.drift_between(baseline, side), results.not_interleaved
    )
    rows = [pair.estimate_row(metric) for metric in results.metrics]
    p_values = [row.evidence.p_value for row in rows if row.evidence]
    significance_level = verdict.benjamini_hochberg_level(p_values, error_rate)
    return [pair.final_judgement(row, threshold, significance_level) for row in rows]


def interim_analyses(plan: Plan) -> list[tuple[int, float]]:
    """Returns the round counts at which a run checks whether a row is settled.

    Each count comes with the share of the error rate that its check may spend.
    """
    first = max(plan.budget.rounds, MIN_ROUNDS)
    last = max(plan.budget.max_rounds, first)
    return verdict.interim_analyses(first, last, are_short=not plan.has_full_rounds)


def smallest_detectable(
    results: Results, side: SideResults, metric: Metric, threshold: float
) -> float | None:
    """Returns the smallest factor that a later, equally noisy side would show four times in five.

    It is None if the row has too few rounds, or has a zero.
    """
    methods = {run.plan.method for run in results.runs if run.plan.id in side.runs}
    noise = ratios.estimate_against_itself(side, metric, methods)
    if noise is None or len(side.medians(metric.name)) < MIN_ROUNDS:
        return None
    return verdict.smallest_detectable(noise, threshold, len(results.metrics))


class _SidePair(NamedTuple):
    """The baseline and one other side, with what is needed to judge their rows."""

    baseline: SideResults
    side: SideResults
    plans: Sequence[Plan]  # of the runs that measured either side
    drift: Drift
    not_interleaved: bool  # another tool measured one side after the other

    def estimate_row(self, metric: Metric) -> Judgement:
        """Returns a row's ratio and evidence. This is the first pass.

        A row that gets evidence keeps the verdict "too-few-rounds" as a placeholder until the
        second pass. For any other row, the verdict is final.
        """
        name, sides = metric.name, (self.baseline, self.side)
        row = Judgement(*sides, metric, "too-few-rounds")
        before, after = (side.medians(name) for side in sides)
        for side, medians in zip(sides, (before, after), strict=True):
            if len(medians) < min(MIN_ROUNDS, len(side.rounds_of(name))):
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
        if withheld := withholding.why_unfit(sides, name):
            return row._replace(verdict="unsure", values=values, withheld=withheld)
        row = row._replace(ratio=ratio, values=values)
        if min(len(before), len(after)) < MIN_ROUNDS:
            return row
        evidence = Evidence(
            ratio.judged,
            metric.higher_is_better,
            ratio.tested.p_value() / self._error_rate_share(name),
            clearance=math.inf if self.not_interleaved else ratio.clearance,
            of_means=ratio.of_means,
        )
        return row._replace(evidence=evidence)

    def final_judgement(
        self, row: Judgement, threshold: float, significance_level: float
    ) -> Judgement:
        """Returns the row with its verdict. This is the second pass.

        The row is judged again with other values for its doubtful samples: those that failed, and
        those from a guest with a wrong clock. A verdict or direction stands only if it is the same
        each time.
        """
        row = self._with_verdict(row, threshold, significance_level)
        if row.verdict not in (*verdict.REAL, "same") and not row.direction:
            return row
        sides, metric = (self.baseline, self.side), row.metric

        def outcomes(pairs: Sequence[withholding.Pair]) -> list[Judgement]:
            others = (self._replace(baseline=baseline, side=side) for baseline, side in pairs)
            return [
                one._with_verdict(one.estimate_row(metric), threshold, significance_level)
                for one in others
            ]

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

    def _with_verdict(
        self, row: Judgement, threshold: float, significance_level: float
    ) -> Judgement:
        """Returns the row with the verdict from its evidence, after allowing for drift."""
        if row.evidence is None or row.ratio is None:
            return row
        evidence, name = row.evidence, row.metric.name
        if_no_drift = verdict.judge(evidence, threshold, significance_level)
        if ratios.varies((self.baseline, self.side), name):
            is_adjusted_serial = row.ratio.raw is not None and self.side.is_serial(name)
            drift = self.drift.for_serial_row() if is_adjusted_serial else self.drift
            if if_no_drift in verdict.REAL:
                evidence = evidence._replace(drift=drift.against(if_no_drift == "faster"))
            elif if_no_drift != "same" or drift.machine_changed:
                evidence = evidence._replace(drift=drift.allowance)
        if row.ratio.raw is not None and not _raw_ratio_agrees(
            row.evidence, row.ratio.raw, threshold
        ):
            removed = abs(row.ratio.raw - evidence.estimate.value)
            evidence = evidence._replace(drift=evidence.drift + removed)
        outcome = verdict.judge(evidence, threshold, significance_level)
        return row._replace(
            verdict=outcome,
            direction=verdict.direction(evidence, threshold, significance_level),
            evidence=evidence,
            is_machine_suspect=outcome != if_no_drift,
            significance_level=significance_level * self._error_rate_share(name),
        )

    def _error_rate_share(self, row: str) -> float:
        """Returns the share of the error rate that this analysis of a row may spend.

        A run that stops as soon as a row is settled tests it many times, and each test could give a
        false claim. So each gets only a share. With a fixed number of rounds, the share is 1.
        """
        adaptive = {plan.id: plan for plan in self.plans if plan.stops_when_settled}
        if not adaptive:
            return 1.0
        sides = self.baseline, self.side
        count = max(sum(run in adaptive for run, _ in side.rounds[row]) for side in sides)
        schedule = max(map(interim_analyses, adaptive.values()), key=len)
        share = next((share for at, share in schedule if at >= count), schedule[-1][1])
        return (
            max(share, _FINAL_ANALYSIS_SHARE)
            if all(p.ran_out for p in adaptive.values())
            else share
        )


def _raw_ratio_agrees(adjusted: Evidence, raw: float, threshold: float) -> bool:
    """Whether the ratio as it was measured supports the verdict from the adjusted ratio.

    A side may itself have moved the controls, as a power plan does, and then the adjustment is
    wrong. So for "same" the raw ratio must also be within the threshold. For any other verdict it
    must point the same way as the adjusted ratio.
    """
    if verdict.judge(adjusted._replace(of_means=None), threshold) == "same":
        return abs(raw) <= verdict.band(threshold)
    return raw * math.copysign(1, adjusted.estimate.value) > adjusted.clearance


def _without_verdict(row: Judgement, withheld: Withheld) -> Judgement:
    return row._replace(verdict="unsure", direction=None, evidence=None, withheld=withheld)
