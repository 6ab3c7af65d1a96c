"""Estimating the ratio of a side to the baseline in one row.

`estimate_ratio` uses the best estimate that the way of measuring allows:

- Sides that took turns are compared in pairs of samples, which cancels most noise.
- Sides from separate runs ("before and after") are adjusted by the controls, which show how the
  machine's own speed changed.
- Any other sides are compared by the medians of their rounds.

All ratios are natural logarithms. docs/verdicts.md explains the statistics.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinbench.model.run_data import Method
from twinbench.model.suite import Metric
from twinbench.results.drift import (
    have_same_controls,
    is_before_and_after,
)
from twinbench.results.pooling import Round, SideResults
from twinbench.stats import controls, estimates
from twinbench.stats.controls import Observation
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import VarianceTerm

# Processor time is counted in ticks of up to 0.01 s. Near zero, a difference is judged as a share
# of this many seconds, so that one tick is within the default threshold.
_NEAR_ZERO_SECONDS = 0.3
# Consecutive rounds drift together, so a long series counts as at most this many groups (the method
# of batch means). Fewer groups allow for slower drift, and widen the interval. Chosen by judgement.
_MOST_GROUPS = 5
# The turns of a shared boot are split into at most this many blocks, and each block gives one
# ratio. More blocks give more degrees of freedom, but are less independent. Chosen by judgement.
_BLOCKS_IN_A_BOOT = 8
# The prior for how strongly a row follows each control, before its own slopes are fitted. It
# amounts to dividing by the geometric mean of the two controls that use one processor. The values
# were chosen by judgement: a division of this kind reduced the drift of most rows of one process in
# the `stream-*` recordings in benchmarks/recordings.
_USUAL_SLOPES = {"copy": 0.5, "compute": 0.5, "pair": 0.0, "wake": 0.0}
# These controls use threads, so their times depend on the host's kernel as well as its speed.
_HOST_KERNEL_CONTROLS = {"pair", "wake"}
# How far from "no change" an interval must be to show a direction, for sides that took turns and
# for sides from separate runs. Each boot adds a small random offset to its samples, and lower
# values would report that as a direction more often. Chosen by judgement; `benchmarks.power`
# measures the rate of false directions that results.
_CLEAR_IN_TURNS, _CLEAR_APART = 0.005, 0.02


class LogRatio(NamedTuple):
    """The log of the side's value over the baseline's, with three intervals for three uses.

    The three differ only for sides that are compared by the medians of their rounds.
    """

    shown: Estimate | None  # for the report; None if a value is zero, which has no ratio
    judged: Estimate  # for the comparison with the threshold
    tested: Estimate  # for the p-value
    clearance: float  # how far from "no change" the interval must be to show a direction
    # The independent terms of `judged`, each with the sides whose further rounds would narrow it.
    parts: Sequence[tuple[VarianceTerm, Sequence[SideResults]]]
    is_paired: bool = False
    raw: float | None = None  # the log ratio before the controls adjusted it, if they did
    # Whether the interval is as narrow as the clock allows, so that more rounds would not help.
    is_at_resolution: bool = False


def estimate_ratio(
    baseline: SideResults,
    side: SideResults,
    metric: Metric,
    methods: set[Method],
    *,
    one_after_the_other: bool = False,
) -> LogRatio:
    """Returns the ratio of a side to the baseline in one row. Both must have a value there.

    `methods` are the methods of the sides' runs. `one_after_the_other` says that another tool took
    all rounds of one side before those of the other.
    """
    row, sides = metric.name, (baseline, side)
    before, after = medians = [one.medians(row) for one in sides]
    count, is_apart = min(map(len, medians)), is_before_and_after(*sides)
    clearance = math.inf if is_apart else _CLEAR_IN_TURNS
    if not all((*before, *after)):
        least = _NEAR_ZERO_SECONDS if metric.unit == "s" else 0.0
        estimate = estimates.relative_difference(before, after, least)
        return LogRatio(
            None, estimate, estimate, clearance, [(VarianceTerm(estimate, count), sides)]
        )
    rounds = [one.rounds_of(row) for one in sides]
    resolution = max(
        one.resolution / statistics.median(one.values)
        for own in rounds
        for one in own
        if one.values
    )
    has_zero = not all(value for own in rounds for one in own for value in one.values)
    took_turns = (
        methods and all(method.pairs_samples for method in methods) and baseline.runs == side.runs
    )
    if took_turns and not has_zero and (paired := _paired_estimate(baseline, side, row, methods)):
        estimate = paired.no_finer_than(resolution)
        found = LogRatio(
            estimate, estimate, estimate, clearance, [(VarianceTerm(paired, count), sides)], True
        )
    elif (
        is_apart
        and _all_time_controls(methods)
        and not has_zero
        and count > 1
        and varies(sides, row)
    ):
        found = _adjusted_ratio(baseline, side, metric, resolution)
    else:
        found = _unpaired_ratio(baseline, side, row, resolution, one_after_the_other)
        found = found._replace(clearance=clearance)
    is_at_resolution = resolution > 0 and math.isclose(
        found.judged.margin_of_error(), math.log1p(resolution)
    )
    return found._replace(is_at_resolution=is_at_resolution)


def estimate_against_itself(
    side: SideResults, metric: Metric, methods: set[Method]
) -> Estimate | None:
    """Returns the estimate that a comparison with an equally noisy later side would have.

    It shows how small a change this side could detect. It is None if the row has a zero, or fewer
    than two rounds.
    """
    rounds = [one.values for one in side.rounds_of(metric.name) if one.values]
    if len(rounds) < 2 or not all(map(all, rounds)):
        return None
    resolution = max(one.resolution for one in side.rounds_of(metric.name)) / statistics.median(
        side.medians(metric.name)
    )
    if _all_time_controls(methods) and varies([side], metric.name):
        return _adjusted_ratio(side, side, metric, resolution).judged
    return _unpaired_ratio(side, side, metric.name, resolution).judged


def varies(sides: Sequence[SideResults], row: str) -> bool:
    """Whether a row's value ever changes within a side.

    A value that never does, such as a count, does not depend on the machine's speed.
    """
    return any(len({v for one in side.rounds_of(row) for v in one.values}) > 1 for side in sides)


def _paired_estimate(
    baseline: SideResults, side: SideResults, row: str, methods: set[Method]
) -> Estimate | None:
    """Returns the estimate for sides that took turns, or None if they share no usable round.

    Each block of turns counts as one observation. If whole rounds scatter far more than their
    blocks imply, the blocks are not independent, and each round counts as one instead.
    """
    before, after = baseline.rounds[row], side.rounds[row]
    by_round = [
        list(_block_ratios(before[key], after[key], methods)) for key in before if key in after
    ]
    by_round = [blocks for blocks in by_round if blocks]
    if not by_round:
        return None
    of_blocks = estimates.trimmed_mean([ratio for blocks in by_round for ratio in blocks])
    of_rounds = estimates.trimmed_mean([statistics.fmean(blocks) for blocks in by_round])
    return of_rounds if estimates.has_boot_effect(of_rounds, of_blocks) else of_blocks


def _block_ratios(before: Round, after: Round, methods: set[Method]) -> Iterator[float]:
    """Yields the log ratios of one round.

    A pair of separate boots gives one. A boot in which the sides alternated gives one for each
    block of turns.
    """
    is_mixed = all(method.mixes_benchmarks for method in methods)
    for part in before.by_part.keys() & after.by_part.keys():
        one, other = before.by_part[part], after.by_part[part]
        if not (one.values and other.values):
            continue
        can_alternate = before.benchmark and before.benchmark.can_alternate
        has_alternated = can_alternate and one.boot.started == other.boot.started
        count = min(len(one.samples), len(other.samples))  # a stop may have cut the last turn
        turns = [[s.value for s in in_boot.samples[:count] if s.value] for in_boot in (one, other)]
        if has_alternated and {*map(len, turns)} == {count} and is_mixed:
            blocks = (estimates.split(own, min(count, _BLOCKS_IN_A_BOOT)) for own in turns)
            yield from map(estimates.ratio_of_turns, *blocks)
        else:
            yield estimates.ratio_of_turns(one.values, other.values)


def _adjusted_ratio(
    baseline: SideResults, side: SideResults, metric: Metric, resolution: float
) -> LogRatio:
    """Returns the ratio of sides from separate runs, without the drift that the controls
    explain.
    """
    sides = baseline, side
    observations = [_observations(one, metric) for one in sides]
    # A boot that was killed has saved no controls. If most samples have controls, the others are
    # left out. Otherwise all samples are used, and no controls.
    with_controls = [
        [observation for observation in own if observation.controls] for own in observations
    ]
    names: set[str] = set()
    if have_same_controls(*sides) and all(
        2 * len(kept) > len(every) > 2
        for kept, every in zip(with_controls, observations, strict=True)
    ):
        observations, names = (
            with_controls,
            set(_USUAL_SLOPES).intersection(*(own[0].controls for own in with_controls)),
        )
    if baseline.facts("host.os") != side.facts("host.os"):  # that kernel may be what is compared
        names -= _HOST_KERNEL_CONTROLS
    usual = {name: slope for name, slope in _USUAL_SLOPES.items() if name in names}
    found = controls.compare(
        observations[0], observations[1], usual, is_serial=side.is_serial(metric.name)
    )
    cost = found.estimate.no_finer_than(resolution)
    estimate, raw = (-cost, -found.raw) if metric.higher_is_better else (cost, found.raw)
    parts: list[tuple[VarianceTerm, Sequence[SideResults]]] = [
        (VarianceTerm(estimate._replace(variance=estimate.variance - sum(found.reducible)), 1), ())
    ]
    for one, variance in zip(sides, found.reducible, strict=True):
        parts.append(
            (
                VarianceTerm(Estimate(0, variance, estimate.df), len(one.rounds_of(metric.name))),
                [one],
            )
        )
    return LogRatio(estimate, estimate, estimate, _CLEAR_APART, parts, raw=raw if names else None)


def _observations(side: SideResults, metric: Metric) -> list[Observation]:
    """Returns a side's samples in time order, as logs of cost, each with its controls."""
    sign = -1 if metric.higher_is_better else 1
    boots = [
        (run, in_boot)
        for (run, _), one in side.rounds[metric.name].items()
        for in_boot in one.by_part.values()
    ]
    return [
        Observation(
            sign * math.log(sample.value),
            in_boot.controls(sample),
            side.sessions[run, in_boot.boot.number],
        )
        for run, in_boot in sorted(boots, key=lambda pair: pair[1].boot.started)
        for sample in in_boot.samples
        if sample.value
    ]


def _all_time_controls(methods: set[Method]) -> bool:
    return bool(methods) and all(method.times_controls for method in methods)


def _unpaired_ratio(
    baseline: SideResults, side: SideResults, row: str, resolution: float, is_in_order: bool = False
) -> LogRatio:
    """Returns the ratio by Welch's method, from the median of each round.

    `is_in_order` says that all rounds of one side came before those of the other.
    """
    sides = baseline, side
    medians = [one.medians(row) for one in sides]
    plain = shown = judged = estimates.unpaired(*medians)
    rounds = [[one.values for one in side.rounds_of(row) if one.values] for side in sides]
    floor = sum(estimates.variance_floor(one) for one in rounds if all(map(all, one)))
    tested = plain._replace(variance=max(plain.variance, floor))
    if is_apart := is_before_and_after(*sides):
        between_sessions = estimates.between_session_variance(
            [one.medians_by_session(row) for one in sides]
        )
        shown = estimates.total([plain, between_sessions]) if between_sessions else plain
    if is_apart or is_in_order:
        # Rounds that follow each other drift together, so many of them count as a few groups.
        grouped = estimates.unpaired(*(list(_group_means(own)) for own in medians))
        judged = max(shown, grouped._replace(value=plain.value), key=Estimate.margin_of_error)
    shown, judged, tested = (one.no_finer_than(resolution) for one in (shown, judged, tested))
    before, after = (estimates.mean(estimates.logs(own)) for own in medians)
    # More rounds do not reduce the variance between sessions or between groups.
    irreducible = Estimate(0.0, max(judged.variance - plain.variance, 0.0), judged.df)
    parts = [
        (VarianceTerm(-before, len(medians[0])), [baseline]),
        (VarianceTerm(after, len(medians[1])), [side]),
    ]
    return LogRatio(shown, judged, tested, 0.0, [*parts, (VarianceTerm(irreducible, 1), [])])


def _group_means(medians: Sequence[float]) -> Iterator[float]:
    """Yields the mean of each group of consecutive rounds. A short series is not grouped."""
    size = math.ceil(len(medians) / _MOST_GROUPS) if len(medians) >= 2 * _MOST_GROUPS else 1
    for start in range(0, len(medians), size):
        yield statistics.geometric_mean(medians[start : start + size])
