"""Finding why a row changed: which kernel counters moved, and which functions took the time.

Counters are recorded with every sample. Functions come from a profile, which is taken in a boot of
its own, when the machine may have been faster or slower. So a profile gives only each function's
share, and the time that is shared out is that of the measured samples.

No verdict depends on anything here. docs/causes.md describes the output.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from twinbench.model import units
from twinbench.model.run_data import KERNEL
from twinbench.results.judging import Judgement
from twinbench.results.pooling import SideResults
from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate

# All constants in this file were chosen by judgement. `benchmarks.causes` measures how often they
# let a report on equal sides name a cause.
# For each field of `Usage`, the smallest difference per sample that is worth naming. Lower values
# would name differences that are real but too small to matter.
_LEAST_DIFFERENCE = {
    "user_seconds": 0.001,
    "system_seconds": 0.001,
    "minor_faults": 20,
    "major_faults": 2,
    "voluntary_switches": 10,
    "forced_switches": 10,
    "peak_memory": 1 << 19,
}
# A boot's samples are averaged in at most this many blocks. More blocks give more degrees of
# freedom, but are less independent.
_BLOCKS_IN_A_BOOT = 4

# The mean of a counter in each block: by round, part of the round, and position in that boot.
_Blocks = Mapping[tuple[object, int, int], float]

# A report names at most this many functions, each with at least this share of the change. A longer
# list would be more complete, and harder to read.
_MOST_NAMED = 5
_LEAST_SHARE = 0.05
# The assumed relative variation of a function's time between boots, which one profile cannot show.
# A higher value names fewer functions, both falsely and rightly.
_BOOT_EFFECT = 0.1
# If the time of a sample changed by less than this share of the row's change, it counts as
# unchanged. A lower value would divide a change of almost nothing among the functions.
_LEAST_TIME_CHANGE = 0.05


class CounterShift(NamedTuple):
    """A counter's mean per sample on both sides, and the log of their ratio.

    If one mean is zero there is no ratio, and `estimate` is the difference as a share of the other.
    """

    baseline: float
    side: float
    estimate: Estimate


class Counters(NamedTuple):
    """The counters of a row that really changed, and those that are shown to be the same."""

    moved: dict[str, CounterShift]
    same: list[str]


def judge_counters(
    baseline: SideResults,
    side: SideResults,
    row: str,
    threshold: float,
    error_rate: float,
    drift: float,
) -> Counters:
    """Returns which of a row's counters changed, and which stayed the same.

    `error_rate` is the accepted probability of naming any counter falsely. `drift` is the log ratio
    by which the machine itself became slower. It is taken out of the times.
    """
    found = Counters({}, [])
    significance_level = error_rate / len(_LEAST_DIFFERENCE)
    for name, least in _LEAST_DIFFERENCE.items():
        if not (moved := _counter_shift(baseline, side, row, name, drift)):
            continue
        evidence = verdict.Evidence(moved.estimate, True, moved.estimate.p_value())
        outcome = verdict.judge(evidence, threshold, significance_level)
        if outcome in verdict.REAL and abs(moved.side - moved.baseline) >= least:
            found.moved[name] = moved
        elif outcome == "same" and moved.baseline >= least:
            found.same.append(name)
    return found


def _counter_shift(
    baseline: SideResults, side: SideResults, row: str, name: str, drift: float
) -> CounterShift | None:
    """Returns the change in the field `name` of `Usage`, or None if a side has too few records."""
    before, after = (dict(_blocks(one, row, name)) for one in (baseline, side))
    if min(len(before), len(after)) < 3:
        return None
    means = [statistics.fmean(own.values()) for own in (before, after)]
    # The kernel counts time in ticks, so a short block may be zero, which has no log. Blocks are
    # divided by their side's mean instead, which gives nearly the same variance.
    scales = means if all(means) else [max(means) or 1.0] * 2
    before, after = ({k: v / s for k, v in own.items()} for own, s in zip((before, after), scales))  # noqa: B905
    noise = [_mean_of_blocks(before), _mean_of_blocks(after)]
    # If most blocks have a partner on the other side, their differences cancel the shared noise.
    if len(turns := before.keys() & after.keys()) > 0.8 * max(len(before), len(after)):
        noise = [_mean_of_blocks({key: after[key] - before[key] for key in turns})]
    if name.endswith("seconds"):
        means[1] *= math.exp(-drift)
    value = math.log(means[1] / means[0]) if all(means) else (means[1] - means[0]) / scales[0]
    return CounterShift(means[0], means[1], estimates.total(noise)._replace(value=value))


def _blocks(
    side: SideResults, row: str, name: str
) -> Iterator[tuple[tuple[object, int, int], float]]:
    for key, one in side.rounds.get(row, {}).items():
        for part, in_boot in one.by_part.items():
            known = (getattr(s.usage, name) for s in in_boot.samples if s.usage and not s.error)
            amounts = [amount for amount in known if amount is not None]
            blocks = estimates.split(amounts, min(len(amounts), _BLOCKS_IN_A_BOOT))
            yield from (((key, part, at), statistics.fmean(b)) for at, b in enumerate(blocks))


def _mean_of_blocks(blocks: _Blocks) -> Estimate:
    """Returns the mean, with the larger of the variances that blocks and whole rounds give."""
    by_round: dict[object, list[float]] = {}
    for (key, _, _), amount in blocks.items():
        by_round.setdefault(key, []).append(amount)
    of_blocks = estimates.mean(list(blocks.values()))
    of_rounds = estimates.mean(list(map(statistics.fmean, by_round.values())))
    if estimates.has_boot_effect(of_rounds, of_blocks):
        return of_rounds
    return of_blocks._replace(variance=max(of_blocks.variance, of_rounds.variance))


class TimeSpent(NamedTuple):
    """One side's processor time for one sample of a row, and the profile that divides it up."""

    seconds: float
    stacks: Counter[str]  # how often the profiler saw each stack
    has_kernel: bool  # whether the time and the stacks include the kernel

    def by_stack(self) -> dict[str, float]:
        """Returns the seconds that were spent in each stack."""
        total = self.stacks.total()
        return {stack: self.seconds * count / total for stack, count in self.stacks.items()}

    def samples_by_function(self) -> Counter[str]:
        """Counts the profiler's samples in each function itself, without those in its callees."""
        found: Counter[str] = Counter()
        for stack, count in self.stacks.items():
            found[stack.rpartition(";")[2]] += count
        return found

    def frames(self) -> set[str]:
        return {frame for stack in self.stacks for frame in stack.split(";")}


class Function(NamedTuple):
    """A function whose own time changed. `baseline` and `side` are its seconds per sample."""

    name: str
    is_in_kernel: bool
    share: float  # its share of the row's change; below zero if it went the other way
    baseline: float
    side: float
    only_on: str  # the name of a side, if only that side's profile has the function


class FunctionDifference(NamedTuple):
    """How the change of a row divides among functions."""

    baseline: TimeSpent
    side: TimeSpent  # scaled to the baseline's amount of work and speed of the machine
    functions: list[Function]
    # The share of the change that no listed function has. It is None if the time of the samples did
    # not change with the row, so that there is nothing to divide.
    unexplained: float | None


def time_spent(side: SideResults, row: str) -> TimeSpent | None:
    """Returns where a side spent its time in a row. None if it has no profile or no counters."""
    rounds = side.rounds_of(row)
    name = rounds[0].benchmark.name if rounds and rounds[0].benchmark else ""
    own = [profile for profile in side.profiles if profile.stacks.get(name)]
    samples = (s for one in rounds for in_boot in one.by_part.values() for s in in_boot.samples)
    if not (own and (used := [s.usage for s in samples if s.usage and not s.error])):
        return None
    has_kernel = own[-1].has_kernel
    stacks = sum((Counter(p.stacks[name]) for p in own if p.has_kernel == has_kernel), Counter())
    seconds = (one.processor_seconds if has_kernel else one.user_seconds for one in used)
    return TimeSpent(statistics.fmean(seconds), stacks, has_kernel)


def function_difference(row: Judgement, error_rate: float) -> FunctionDifference | None:
    """Returns the functions whose time for the same work changed in a row.

    `error_rate` is the accepted probability of naming any function falsely. The result is None
    unless both sides have counters and a profile, and both profiles include the kernel or neither
    does.
    """
    name, sides = row.metric.name, (row.baseline, row.side)
    before, after = (time_spent(side, name) for side in sides)
    if not (before and after and before.has_kernel == after.has_kernel):
        return None
    fields = (
        "seconds",
        "processor_seconds",
        "processor_seconds" if after.has_kernel else "user_seconds",
    )
    length, busy, sampled = (_counter_shift(*sides, name, field, row.drift) for field in fields)
    if not (length and busy and sampled):
        return None
    before = before._replace(seconds=sampled.baseline)
    is_fixed_time = _runs_for_a_fixed_time(row, length, before, after, error_rate)
    more_work = math.exp(-row.cost - row.drift) if is_fixed_time else 1.0
    after = after._replace(seconds=sampled.side / more_work)
    # The change to divide is that of the elapsed time or of the processor time, whichever is
    # larger. Threads can add more processor time than elapsed time, and waiting adds none.
    sign = math.copysign(1, row.cost)
    change = sign * max(sign * (one.side / more_work - one.baseline) for one in (length, busy))
    if change * sign <= _LEAST_TIME_CHANGE * abs(row.cost) * length.baseline:
        return FunctionDifference(before, after, [], None)
    moved = _changed_functions(before, after, sampled.estimate.margin_of_error() / 1.96, error_rate)
    largest = sorted(moved, key=lambda one: -abs(one[2] - one[1]))[:_MOST_NAMED]
    frames = before.frames(), after.frames()
    found = [
        Function(
            frame.removesuffix(KERNEL),
            frame.endswith(KERNEL),
            (new - old) / change,
            old,
            new,
            next((sides[1 - at].name for at in (0, 1) if frame not in frames[at]), ""),
        )
        for frame, old, new in largest
        if abs((new - old) / change) >= _LEAST_SHARE
    ]
    found.sort(key=lambda one: -one.share)
    return FunctionDifference(before, after, found, 1 - sum(one.share for one in found))


def _runs_for_a_fixed_time(
    row: Judgement, length: CounterShift, before: TimeSpent, after: TimeSpent, error_rate: float
) -> bool:
    """Whether the benchmark runs for a fixed time, so that a faster side does more work.

    The sign of that is a rate that changed while the length of a sample did not. But the same
    happens if the benchmark times only a small part of each sample. In that case the functions'
    shares hardly move, so this also requires that some share has moved.
    """
    least = _LEAST_TIME_CHANGE * abs(row.cost)
    is_speed = units.is_rate(row.metric.unit) or units.parse(row.metric.unit).each
    if not is_speed or abs(length.estimate.value + row.drift) >= least:
        return False
    shares = _changed_functions(
        before._replace(seconds=1), after._replace(seconds=1), 0, error_rate
    )
    return any(abs(new - old) > least for _, old, new in shares)


def _changed_functions(
    before: TimeSpent, after: TimeSpent, error: float, error_rate: float
) -> Iterator[tuple[str, float, float]]:
    """Yields each function whose time changed beyond noise, with its seconds on both sides.

    `error` is the standard error of the ratio of the sides' total times. The functions divide
    `error_rate` equally (Bonferroni's correction).
    """
    counts = before.samples_by_function(), after.samples_by_function()
    names = sorted(counts[0].keys() | counts[1].keys())
    critical_z = statistics.NormalDist().inv_cdf(1 - error_rate / len(names) / 2)
    for name in names:
        seconds, variance = [], 0.0
        pooled = (counts[0][name] + counts[1][name] + 1) / (sum(map(Counter.total, counts)) + 2)
        for side, own in zip((before, after), counts, strict=True):
            share = own[name] / own.total()
            # A few samples understate the variance, so then the share over both sides sets a floor.
            spread = max(share * (1 - share), pooled * (1 - pooled) * (own[name] < 10))
            variance += side.seconds**2 * (
                spread / own.total() + (_BOOT_EFFECT * share * (1 - share)) ** 2
            )
            seconds.append(side.seconds * share)
        variance += (error * min(seconds)) ** 2
        if abs(seconds[1] - seconds[0]) > critical_z * math.sqrt(variance):
            yield name, seconds[0], seconds[1]
