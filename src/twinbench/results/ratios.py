"""Estimating the ratio of a side to the baseline in one row.

`estimate_ratio` uses the best estimate that the way of measuring allows:

- Sides that took turns are compared in pairs of samples, which cancels most noise. If each needed
  its own boots, they are compared state by state (see stats/states.py).
- Sides from separate runs ("before and after") are compared state by state too, and adjusted by the
  controls, which show how the machine's own speed changed.
- Any other sides are compared by the medians of their rounds.

All ratios are natural logarithms. docs/verdicts.md explains the statistics.
"""

import functools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinbench.model.run_data import Method
from twinbench.model.suite import Metric
from twinbench.results.drift import have_same_controls, is_before_and_after
from twinbench.results.pooling import Round, SideResults
from twinbench.results.run import BootSamples
from twinbench.stats import controls, estimates, states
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
# Sides that took turns in separate boots are compared state by state if they have this many pairs
# of boots, and this many samples each. Fewer cannot show the states. Chosen by judgement.
_LEAST_BOOTS_FOR_STATES, _LEAST_SAMPLES_FOR_STATES = 9, 48
# For the jackknife, consecutive turns are joined into at most this many groups. More groups give
# more degrees of freedom, and each costs one more estimate. Chosen by judgement.
_MOST_JACKKNIFE_GROUPS = 16
# Between separate runs, a row that fills this much memory gets a further error. The sizes come from
# four real runs of the standard suite on equal sides. A warm copy was steady in each, and differed
# by up to 8% between them, with where its pages lay. First touch differed by up to a factor of 2.7,
# with how many free pages the host's own kernel had returned.
_MUCH_MEMORY = 2**30
_PLACEMENT_ERROR, _INHERITED_PAGES_ERROR = 0.028, 0.35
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
    of_means: Estimate | None = None  # the log ratio of the means; see `Evidence`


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
    # Separate runs show a direction only with a verdict, unless the controls adjust them.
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
    if took_turns and not has_zero and (both := _paired_ratio(baseline, side, metric, methods)):
        paired, of_means = both
        estimate, parts = paired.no_finer_than(resolution), [(VarianceTerm(paired, count), sides)]
        found = LogRatio(estimate, estimate, estimate, clearance, parts, True, of_means=of_means)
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


class _Block(NamedTuple):
    """Samples of two sides that were taken at about the same time."""

    baseline: Sequence[float]
    side: Sequence[float]
    has_alternated: bool  # sample by sample, and not one side after the other

    def log_ratio(self) -> float:
        return estimates.ratio_of_turns(self.baseline, self.side)


def _paired_ratio(
    baseline: SideResults, side: SideResults, metric: Metric, methods: set[Method]
) -> tuple[Estimate, Estimate] | None:
    """Returns the estimate for sides that took turns, and the log ratio of their means.

    It returns None if they share no usable round. Each block of turns counts as one observation. If
    whole rounds scatter far more than their blocks imply, the blocks are not independent, and each
    round counts as one instead.
    """
    before, after = baseline.rounds[metric.name], side.rounds[metric.name]
    by_round = [list(_blocks(before[key], after[key], methods)) for key in before if key in after]
    if not (blocks := [block for own in by_round for block in own]):
        return None
    ratios = [[block.log_ratio() for block in own] for own in by_round if own]
    of_blocks = estimates.trimmed_mean([ratio for own in ratios for ratio in own])
    of_rounds = estimates.trimmed_mean([statistics.fmean(own) for own in ratios])
    estimate = of_rounds if estimates.has_boot_effect(of_rounds, of_blocks) else of_blocks

    groups = estimates.split(blocks, min(len(blocks), _MOST_JACKKNIFE_GROUPS))
    old = [_costs([v for block in group for v in block.baseline], metric) for group in groups]
    new = [_costs([v for block in group for v in block.side], metric) for group in groups]
    if (
        len(blocks) >= _LEAST_BOOTS_FOR_STATES
        and min(sum(map(len, old)), sum(map(len, new))) >= _LEAST_SAMPLES_FOR_STATES
        and not any(block.has_alternated for block in blocks)
    ):
        # Two boots can meet different states, which is most of the noise in their ratio. But if the
        # ratios contradict the shift, a side has changed how often each state occurs. In turns that
        # cannot be the machine's doing, so the ratios stand.
        logs = ([*map(estimates.logs, own)] for own in (old, new))
        shift = _of_values(states.paired_shift(*logs), metric)
        if abs(shift.value - estimate.value) <= estimate.margin_of_error():
            estimate = shift
    return estimate, _of_values(states.ratio_of_means(old, new), metric)


def _blocks(before: Round, after: Round, methods: set[Method]) -> Iterator[_Block]:
    """Yields the blocks of one round, in order.

    A pair of separate boots is one block. A boot in which the sides alternated is cut into several.
    """
    is_mixed = all(method.mixes_benchmarks for method in methods)
    for part in sorted(before.by_part.keys() & after.by_part.keys()):
        one, other = before.by_part[part], after.by_part[part]
        if not (one.values and other.values):
            continue
        can_alternate = bool(before.benchmark and before.benchmark.can_alternate)
        has_alternated = can_alternate and one.boot.started == other.boot.started
        count = min(len(one.samples), len(other.samples))  # a stop may have cut the last turn
        turns = [[s.value for s in in_boot.samples[:count] if s.value] for in_boot in (one, other)]
        if has_alternated and {*map(len, turns)} == {count} and is_mixed:
            # A benchmark idles to undo what the last sample left, and that may not be complete. Two
            # turns in a row have opposite orders, so in a block of both that effect cancels.
            most = max(count // 2, 1) if before.benchmark and before.benchmark.idle else count
            old, new = (estimates.split(own, min(most, _BLOCKS_IN_A_BOOT)) for own in turns)
            yield from (_Block(*pair, has_alternated) for pair in zip(old, new, strict=True))
        else:
            yield _Block(one.values, other.values, has_alternated)


def _adjusted_ratio(
    baseline: SideResults, side: SideResults, metric: Metric, resolution: float
) -> LogRatio:
    """Returns the ratio of sides from separate runs: state by state, and without the drift."""
    sides = baseline, side
    boots = [_boots_in_order(one, metric.name) for one in sides]
    costs = [_costs([v for boot in own for v in boot.values], metric) for own in boots]
    before, after = map(estimates.logs, costs)
    shift, changes = states.shift(before, after), _changes_of_controls(baseline, side)
    load_change = side.share_of_load - baseline.share_of_load
    is_serial, error = side.is_serial(metric.name), _error_from_memory(side, metric.name)
    cost = controls.adjusted(shift, changes, load_change, is_serial=is_serial, further_error=error)
    by_session = [one.medians_by_session(metric.name) for one in sides]
    if between_sessions := estimates.between_session_variance(by_session):
        cost = estimates.total([cost, between_sessions])
    estimate = _of_values(cost.no_finer_than(resolution), metric)
    # More rounds reduce the variance of the shift, of which each side is taken to cause half. They
    # do not reduce the allowance for drift.
    allowance = estimate._replace(variance=estimate.variance - shift.variance)
    half = Estimate(0.0, shift.variance / 2, estimate.df)
    parts: list[tuple[VarianceTerm, Sequence[SideResults]]] = [(VarianceTerm(allowance, 1), ())]
    parts += [(VarianceTerm(half, len(one.rounds_of(metric.name))), [one]) for one in sides]
    raw = estimates.total([estimates.trimmed_mean(after), -estimates.trimmed_mean(before)])
    return LogRatio(
        *(estimate, estimate, estimate, _CLEAR_APART, parts),
        raw=_of_values(raw, metric).value if changes else None,
        of_means=_of_values(states.ratio_of_means_apart(*costs), metric),
    )


def _error_from_memory(side: SideResults, row: str) -> float:
    """Returns the standard error that the state of the memory adds, which no control shows.

    A benchmark that idles before it fills much memory depends on which free pages were returned to
    the hypervisor. A fresh VM always begins in the same state, but a guest on the host's own kernel
    inherits that from whatever ran before.
    """
    usages = (s.usage for in_boot in _boots_in_order(side, row) for s in in_boot.samples)
    if not any(usage and (usage.peak_memory or 0) >= _MUCH_MEMORY for usage in usages):
        return 0.0
    idles = any(one.benchmark and one.benchmark.idle for one in side.rounds_of(row))
    return _INHERITED_PAGES_ERROR if idles and side.fields.uses_host_kernel else _PLACEMENT_ERROR


def _boots_in_order(side: SideResults, row: str) -> list[BootSamples]:
    found = (in_boot for one in side.rounds_of(row) for in_boot in one.by_part.values())
    return sorted(found, key=lambda in_boot: in_boot.boot.started)


def _changes_of_controls(baseline: SideResults, side: SideResults) -> dict[str, Estimate]:
    """Returns the shift of each control between two sides, or nothing if they do not compare."""
    before, after = baseline.control_times, side.control_times
    names = before.keys() & after.keys() if have_same_controls(baseline, side) else set()
    if baseline.facts("host.os") != side.facts("host.os"):
        # The threaded controls depend on the host's kernel, which may be what is compared.
        names -= {*controls.THREADED}
    return {name: _shift_of_times(before[name], after[name]) for name in sorted(names)}


@functools.lru_cache(maxsize=64)  # every row of a report asks for the same shifts
def _shift_of_times(before: tuple[float, ...], after: tuple[float, ...]) -> Estimate:
    return states.shift(estimates.logs(before), estimates.logs(after))


def _costs(values: Sequence[float], metric: Metric) -> list[float]:
    """Returns the values so that lower is better: a rate becomes the time for one operation."""
    return [1 / value if metric.higher_is_better else value for value in values]


def _of_values(of_costs: Estimate, metric: Metric) -> Estimate:
    """Turns a log ratio of costs into that of the row's own values."""
    return -of_costs if metric.higher_is_better else of_costs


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
