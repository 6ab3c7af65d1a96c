"""One row's ratio between two sides, by the best estimate that their way of measuring allows."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinbench.compat import boot_controls
from twinbench.model.run_data import Method
from twinbench.model.suite import Metric
from twinbench.results.pooling import Round, SideResults
from twinbench.stats import controls, estimates
from twinbench.stats.controls import Observation
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import VarianceTerm

# --------------------------------------------------------------------------------------------------
# Whether the machine itself changed between two sides that were not interleaved.


_STOLEN_CHANGE = 0.05
# A neighbour may slow only one of the two halves of the control, and all of a row.
_SENSITIVITY = 2
_FREE_PROCESSOR = 0.75


class Drift(NamedTuple):
    """Each pair is the baseline's figure and the side's. It is there only if it really changed."""

    load: tuple[float, float] | None = None  # processors that other programs kept busy
    stolen: tuple[float, float] | None = None  # the share of the guest's processor time
    control: tuple[float, float] | None = None  # seconds for the fixed work before each boot
    gain: float = 0.0  # in logs, what the control could explain: above zero if it became faster
    has_free_processor: bool = False  # on both sides

    @property
    def allowance(self) -> float:
        """In logs: how much of a difference this could explain."""
        if self.load:  # waiting for a processor can make a row a hundred times slower, or faster
            return math.inf
        stolen = abs(self.stolen[1] - self.stolen[0]) if self.stolen else 0.0
        return abs(self.gain) + _SENSITIVITY * stolen

    def against(self, is_faster: bool) -> float:
        """The allowance for one claim. A machine that sped up explains no slowdown."""
        return self.allowance if is_faster == (self.gain > 0) else self.allowance - abs(self.gain)

    def for_serial_row(self) -> "Drift":
        """Controls between the samples show what other programs do to a row of one process, as
        long as it never waits for a processor."""
        return self._replace(load=None) if self.has_free_processor else self

    @property
    def machine_changed(self) -> bool:
        return bool(self.load or self.stolen or self.control)


def is_before_and_after(baseline: SideResults, side: SideResults) -> bool:
    return bool(baseline.boots and side.boots and not baseline.runs & side.runs)


def has_same_controls(*sides: SideResults) -> bool:
    kinds = {boot.host.control_kind for side in sides for boot in side.boots.values() if boot.host}
    return len(kinds) == 1 and len({side.facts("host.id") for side in sides}) == 1


def load(side: SideResults) -> float:
    """The processors that other programs kept busy. The side has a record of the host."""
    if rests := [rest.load for boot in side.boots.values() for rest in boot.rests]:
        return max(statistics.fmean(rests), 0.0)
    return statistics.median(boot.host.load for boot in side.boots.values() if boot.host)


def between(baseline: SideResults, side: SideResults) -> Drift:
    sides = baseline, side
    before, after = ([boot.host for boot in s.boots.values() if boot.host] for s in sides)
    same_host = baseline.facts("host.id") == side.facts("host.id")
    if not (is_before_and_after(baseline, side) and same_host and before and after):
        return Drift()
    found = Drift()
    # Controls between the samples are taken out of each row instead.
    have_rests = all(any(boot.rests for boot in s.boots.values()) for s in sides)
    if has_same_controls(*sides) and not have_rests:
        control, gain = boot_controls.change(before, after, _SENSITIVITY)
        found = Drift(control=control, gain=gain)
    shares = [[b.stolen for b in s.boots.values() if b.stolen is not None] for s in sides]
    if all(shares):
        stolen = statistics.median(shares[0]), statistics.median(shares[1])
        if abs(stolen[1] - stolen[0]) > _STOLEN_CHANGE:
            found = found._replace(stolen=stolen)
    loads = load(baseline), load(side)
    if abs(loads[1] - loads[0]) > after[0].busy_load:
        is_free = after[0].processors - max(loads) >= _FREE_PROCESSOR
        found = found._replace(load=loads, has_free_processor=is_free)
    return found


# --------------------------------------------------------------------------------------------------
# One row's ratio between two sides, by the best estimate that their way of measuring allows.


# Processor time is counted in ticks of up to 0.01 s. Near zero, a difference is judged as a share
# of this many seconds, so that one tick is within the default threshold.
_NEAR_ZERO_SECONDS = 0.3
_BATCHES = 5
_BLOCKS_IN_A_BOOT = 8
_USUAL_SLOPES = {"copy": 0.5, "compute": 0.5, "pair": 0.0, "wake": 0.0}
_OF_THE_HOSTS_KERNEL = {"pair", "wake"}
# How far from no change an interval must be to show a direction. Set-up has its own small luck.
_CLEAR_IN_TURNS, _CLEAR_APART = 0.005, 0.02


class LogRatio(NamedTuple):
    """The side over the baseline, in logs."""

    shown: Estimate | None  # None if a value is zero
    judged: Estimate  # held against the band
    tested: Estimate  # held against chance
    clearance: float
    # The independent terms of `judged`, each with the sides whose further rounds would narrow it.
    parts: Sequence[tuple[VarianceTerm, Sequence[SideResults]]]
    is_paired: bool = False
    raw: float | None = None  # as it was measured, where the machine's drift was taken out
    is_at_resolution: bool = False  # so that no number of rounds would narrow it


def estimate_ratio(
    baseline: SideResults,
    side: SideResults,
    metric: Metric,
    methods: set[Method],
    *,
    one_after_the_other: bool = False,
) -> LogRatio:
    """Both sides have a value. `methods` are those of their runs. Another tool takes all of a
    side's rounds `one_after_the_other`."""
    row, sides = metric.name, (baseline, side)
    before, after = medians = [one.medians(row) for one in sides]
    count, is_apart = min(map(len, medians)), is_before_and_after(*sides)
    clearance = math.inf if is_apart else _CLEAR_IN_TURNS
    if not all((*before, *after)):
        least = _NEAR_ZERO_SECONDS if metric.unit == "s" else 0.0
        whole = estimates.with_zeros(before, after, least)
        return LogRatio(None, whole, whole, clearance, [(VarianceTerm(whole, count), sides)])
    rounds = [one.of(row) for one in sides]
    step = max(
        one.resolution / statistics.median(one.values)
        for own in rounds
        for one in own
        if one.values
    )
    has_zero = not all(value for own in rounds for one in own for value in one.values)
    took_turns = (
        methods and all(method.pairs_samples for method in methods) and baseline.runs == side.runs
    )
    if took_turns and not has_zero and (paired := _paired(baseline, side, row, methods)):
        whole = paired.no_finer_than(step)
        found = LogRatio(
            whole, whole, whole, clearance, [(VarianceTerm(paired, count), sides)], True
        )
    elif is_apart and _have_controls(methods) and not has_zero and count > 1 and varies(sides, row):
        found = _adjusted(baseline, side, metric, step)
    else:
        found = _unpaired(baseline, side, row, step, one_after_the_other)
        found = found._replace(clearance=clearance)
    is_at_step = step > 0 and math.isclose(found.judged.reach(), math.log1p(step))
    return found._replace(is_at_resolution=is_at_step)


def _have_controls(methods: set[Method]) -> bool:
    return bool(methods) and all(method.times_controls for method in methods)


def varies(sides: Sequence[SideResults], row: str) -> bool:
    """A number that never does, such as a count, does not depend on the machine's speed."""
    return any(len({v for one in side.of(row) for v in one.values}) > 1 for side in sides)


def _paired(
    baseline: SideResults, side: SideResults, row: str, methods: set[Method]
) -> Estimate | None:
    before, after = baseline.rounds[row], side.rounds[row]
    by_round = [list(_blocks(before[key], after[key], methods)) for key in before if key in after]
    by_round = [blocks for blocks in by_round if blocks]
    if not by_round:
        return None
    of_blocks = estimates.trimmed_mean([ratio for blocks in by_round for ratio in blocks])
    of_rounds = estimates.trimmed_mean([statistics.fmean(blocks) for blocks in by_round])
    return of_rounds if estimates.has_boot_effect(of_rounds, of_blocks) else of_blocks


def _blocks(before: Round, after: Round, methods: set[Method]) -> Iterator[float]:
    """A round's ratios: one for each pair of boots, or several where sides alternated in one."""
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


def _points(side: SideResults, metric: Metric) -> list[Observation]:
    sign = -1 if metric.higher_is_better else 1
    by_part = [
        (run, t) for (run, _), one in side.rounds[metric.name].items() for t in one.by_part.values()
    ]
    return [
        Observation(
            sign * math.log(sample.value),
            in_boot.controls(sample),
            side.sessions[run, in_boot.boot.number],
        )
        for run, in_boot in sorted(by_part, key=lambda pair: pair[1].boot.started)
        for sample in in_boot.samples
        if sample.value
    ]


def _adjusted(baseline: SideResults, side: SideResults, metric: Metric, step: float) -> LogRatio:
    sides = baseline, side
    points = [_points(one, metric) for one in sides]
    # The boot that a kill ended has no controls. A few such samples are better left out.
    timed = [[point for point in own if point.controls] for own in points]
    names: set[str] = set()
    if has_same_controls(*sides) and all(
        2 * len(t) > len(p) > 2 for t, p in zip(timed, points, strict=True)
    ):
        points, names = timed, set(_USUAL_SLOPES).intersection(*(own[0].controls for own in timed))
    if baseline.facts("host.os") != side.facts("host.os"):  # that kernel may be what is compared
        names -= _OF_THE_HOSTS_KERNEL
    usual = {name: slope for name, slope in _USUAL_SLOPES.items() if name in names}
    found = controls.compare(points[0], points[1], usual, is_serial=side.is_serial(metric.name))
    cost = found.estimate.no_finer_than(step)
    whole, raw = (-cost, -found.raw) if metric.higher_is_better else (cost, found.raw)
    parts: list[tuple[VarianceTerm, Sequence[SideResults]]] = [
        (VarianceTerm(whole._replace(variance=whole.variance - sum(found.reducible)), 1), ())
    ]
    for one, variance in zip(sides, found.reducible, strict=True):
        parts.append(
            (VarianceTerm(Estimate(0, variance, whole.df), len(one.of(metric.name))), [one])
        )
    return LogRatio(whole, whole, whole, _CLEAR_APART, parts, raw=raw if names else None)


def _unpaired(
    baseline: SideResults, side: SideResults, row: str, step: float, is_in_order: bool = False
) -> LogRatio:
    """From each round's median."""
    sides = baseline, side
    medians = [one.medians(row) for one in sides]
    plain = shown = judged = estimates.unpaired(*medians)
    rounds = [[one.values for one in side.of(row) if one.values] for side in sides]
    floor = sum(estimates.least_variance(one) for one in rounds if all(map(all, one)))
    tested = plain._replace(variance=max(plain.variance, floor))
    if is_apart := is_before_and_after(*sides):
        between_sessions = estimates.between_session_variance(
            [one.medians_by_session(row) for one in sides]
        )
        shown = estimates.total([plain, between_sessions]) if between_sessions else plain
    if is_apart or is_in_order:
        # Rounds that follow each other drift together, so many of them count as a few batches.
        batched = estimates.unpaired(*(list(_batches(own)) for own in medians))
        judged = max(shown, batched._replace(value=plain.value), key=Estimate.reach)
    shown, judged, tested = (one.no_finer_than(step) for one in (shown, judged, tested))
    before, after = (estimates.mean(estimates.logs(own)) for own in medians)
    # More rounds do not average out the luck of whole sessions.
    rest = Estimate(0.0, max(judged.variance - plain.variance, 0.0), judged.df)
    parts = [
        (VarianceTerm(-before, len(medians[0])), [baseline]),
        (VarianceTerm(after, len(medians[1])), [side]),
    ]
    return LogRatio(shown, judged, tested, 0.0, [*parts, (VarianceTerm(rest, 1), [])])


def _batches(medians: Sequence[float]) -> Iterator[float]:
    size = math.ceil(len(medians) / _BATCHES) if len(medians) >= 2 * _BATCHES else 1
    for start in range(0, len(medians), size):
        yield statistics.geometric_mean(medians[start : start + size])


def against_itself(side: SideResults, metric: Metric, methods: set[Method]) -> Estimate | None:
    """What a comparison with a later side just like this one would have. None for a zero."""
    rounds = [one.values for one in side.of(metric.name) if one.values]
    if len(rounds) < 2 or not all(map(all, rounds)):
        return None
    step = max(one.resolution for one in side.of(metric.name)) / statistics.median(
        side.medians(metric.name)
    )
    if _have_controls(methods) and varies([side], metric.name):
        return _adjusted(side, side, metric, step).judged
    return _unpaired(side, side, metric.name, step).judged
