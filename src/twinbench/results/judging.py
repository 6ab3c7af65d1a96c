"""A verdict for each row of each side, against the baseline."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from twinbench.model.budget import MIN_ROUNDS
from twinbench.model.run_data import Plan
from twinbench.model.suite import Metric
from twinbench.results import drift as drifts
from twinbench.results.drift import Drift
from twinbench.results.pooling import Results, SideResults
from twinbench.stats import estimates, outlook, verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.outlook import Part
from twinbench.stats.verdict import Evidence, Verdict

# Processor time is counted in ticks of up to 0.01 s. Near zero, a difference is judged as a share
# of this many seconds, so that one tick is within the default threshold.
_NEAR_ZERO_SECONDS = 0.3
_BATCHES = 5


class Judgement(NamedTuple):
    baseline: SideResults
    side: SideResults
    metric: Metric
    verdict: Verdict
    estimate: Estimate | None = None  # of the ratio; None if a side has no value, or a zero
    values: tuple[float, float] | None = None  # the baseline's and the side's, in that ratio
    failed_on: SideResults | None = None
    evidence: Evidence | None = None  # None unless both sides have enough rounds
    is_paired: bool = False
    is_withheld: bool = False  # it would be settled, but the machine's own change could explain it
    largest_chance: float = 0.0  # that a claim may have in this report

    def chance_to_settle(
        self, more: int, threshold: float, can_grow: Callable[[SideResults], bool]
    ) -> float:
        """The chance that this open row is settled by `more` rounds of the sides that can grow."""
        sides = self.baseline, self.side
        medians = [side.medians(self.metric.name) for side in sides]
        if self.evidence is None:
            lacking = (s for s, m in zip(sides, medians, strict=True) if len(m) < MIN_ROUNDS)
            return float(any(map(can_grow, sides)) and all(map(can_grow, lacking)))
        whole, count = self.evidence.estimate, min(map(len, medians))
        if self.is_paired or not self.estimate:
            parts = [Part(whole, count, all(map(can_grow, sides)))]
        else:
            means = [estimates.mean(estimates.logs(one)) for one in medians]
            parts = [
                Part(mean, len(one), can_grow(side))
                for mean, one, side in zip((-means[0], means[1]), medians, sides, strict=True)
            ]
            # More rounds do not average out the luck of whole sittings.
            rest = whole.variance - means[0].variance - means[1].variance
            parts.append(Part(Estimate(0.0, max(rest, 0.0), whole.df), 1, False))
        limit, drift = self.largest_chance, self.evidence.drift
        return outlook.chance_to_settle(parts, more, threshold, limit, drift)


def looks(plan: Plan) -> list[tuple[int, float]]:
    """When a run looks whether a row is settled, and the share of the error rate each time."""
    first = max(plan.budget.rounds, MIN_ROUNDS)
    last = max(plan.budget.max_rounds, first)
    return verdict.looks(first, last, are_short=not plan.has_full_rounds)


def judge(results: Results, threshold: float) -> list[Judgement]:
    """The sides divide the report's error rate among them, and so do each side's rows."""
    baseline, *others = results.sides
    judged = []
    for side in others:
        plans = [run.plan for run in results.runs if run.plan.id in baseline.runs | side.runs]
        pair = _Pair(baseline, side, plans, drifts.between(baseline, side))
        rows = [pair.row(metric) for metric in results.metrics]
        chances = [row.evidence.chance for row in rows if row.evidence]
        largest = verdict.cutoff(chances, verdict.ERROR_RATE / len(others))
        judged += [pair.decided(row, threshold, largest) for row in rows]
    return judged


class _Pair(NamedTuple):
    baseline: SideResults
    side: SideResults
    plans: Sequence[Plan]
    drift: Drift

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
        count, turns = min(len(before), len(after)), self._turns(name)
        if not all((*before, *after)):
            row = row._replace(values=(statistics.fmean(before), statistics.fmean(after)))
            least = _NEAR_ZERO_SECONDS if metric.unit == "s" else 0.0
            judged = tested = estimates.with_zeros(before, after, least)
        else:
            if turns:
                count = len(turns[0])
                shown = judged = tested = estimates.paired(*turns)
            else:
                shown, judged, tested = self._unpaired(name, estimates.unpaired(before, after))
            typical = statistics.geometric_mean(before)
            values = typical, typical * shown.ratio
            row = row._replace(estimate=shown, values=values, is_paired=bool(turns))
        if count < MIN_ROUNDS:
            return row
        # A number that never varies, such as a count, does not depend on the machine's speed.
        drift = self.drift.allowance if len({*before}) + len({*after}) > 2 else 0.0
        chance = tested.chance() / self._share(name)
        return row._replace(evidence=Evidence(judged, metric.higher_is_better, chance, drift))

    def decided(self, row: Judgement, threshold: float, largest_chance: float) -> Judgement:
        if row.evidence is None:
            return row
        evidence = row.evidence
        steady = verdict.judge(evidence._replace(drift=0.0), threshold, largest_chance)
        if steady == "same" and not self.drift.machine_changed:
            evidence = evidence._replace(drift=0.0)
        elif steady in verdict.REAL and evidence.drift:
            evidence = evidence._replace(drift=self.drift.against(steady == "faster"))
        said, row = (
            verdict.judge(evidence, threshold, largest_chance),
            row._replace(evidence=evidence),
        )
        limit = largest_chance * self._share(row.metric.name)
        return row._replace(verdict=said, is_withheld=said != steady, largest_chance=limit)

    def _turns(self, row: str) -> tuple[list[list[float]], list[list[float]]] | None:
        """Both sides' values in the rounds where they took turns, if they only ever did that."""
        if self.baseline.runs != self.side.runs or any(p.method == "whole" for p in self.plans):
            return None
        before, after = self.baseline.rounds[row], self.side.rounds[row]
        shared = [
            key for key in before if key in after and before[key].values and after[key].values
        ]
        found = [before[key].values for key in shared], [after[key].values for key in shared]
        is_usable = self.plans and shared and all(map(all, itertools.chain(*found)))
        return found if is_usable else None

    def _unpaired(self, row: str, plain: Estimate) -> tuple[Estimate, Estimate, Estimate]:
        """The estimates to show, to hold against the band, and to hold against chance."""
        sides = self.baseline, self.side
        rounds = [[one.values for one in side.of(row) if one.values] for side in sides]
        floor = sum(estimates.least_variance(one) for one in rounds if all(map(all, one)))
        tested = plain._replace(variance=max(plain.variance, floor))
        if not drifts.is_before_and_after(*sides):
            return plain, plain, tested
        luck = estimates.between_sittings([side.medians_by_sitting(row) for side in sides])
        wide = estimates.total([plain, luck]) if luck else plain
        # Rounds that follow each other drift together, so many of them count as a few batches.
        batched = estimates.unpaired(*(list(_batches(side.medians(row))) for side in sides))
        judged = max(wide, batched._replace(value=plain.value), key=Estimate.reach)
        return wide, judged, tested

    def _share(self, row: str) -> float:
        """The share of the error rate that is left where runs stopped as soon as it was settled."""
        adaptive = {plan.id: plan for plan in self.plans if plan.stops_when_settled}
        if not adaptive:
            return 1.0
        sides = self.baseline, self.side
        count = max(sum(run in adaptive for run, _ in side.rounds[row]) for side in sides)
        schedule = max(map(looks, adaptive.values()), key=len)
        return next((share for at, share in schedule if at >= count), schedule[-1][1])


def _batches(medians: Sequence[float]) -> Iterator[float]:
    size = math.ceil(len(medians) / _BATCHES) if len(medians) >= 2 * _BATCHES else 1
    for start in range(0, len(medians), size):
        yield statistics.geometric_mean(medians[start : start + size])
