"""Which functions' time for the same work changed in a row.

A profile is one boot's, and the machine may have been faster or slower then. So it gives only each
function's share. The time that is shared out is that of the measured samples.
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

# --------------------------------------------------------------------------------------------------
# Which of the kernel's counters moved in a row. No verdict depends on them.


# The least difference in a sample that is worth naming.
_LEAST = {
    "user_seconds": 0.001,
    "system_seconds": 0.001,
    "minor_faults": 20,
    "major_faults": 2,
    "voluntary_switches": 10,
    "forced_switches": 10,
    "peak_memory": 1 << 19,
}
NAMES = tuple(_LEAST)
_BLOCKS_IN_A_BOOT = 4

Blocks = Mapping[tuple[object, int, int], float]  # by round, by its part, and by place in that


class CounterShift(NamedTuple):
    """Of a sample's mean. With a zero, `estimate` is a share of the other mean and no ratio."""

    baseline: float
    side: float
    estimate: Estimate


class Counters(NamedTuple):
    moved: dict[str, CounterShift]
    same: list[str]


def judge_counters(
    baseline: SideResults, side: SideResults, row: str, threshold: float, rate: float, drift: float
) -> Counters:
    """`rate` is the chance of naming any falsely. `drift` is the machine's own, in logs of time."""
    found = Counters({}, [])
    for name, least in _LEAST.items():
        if not (moved := counter_change(baseline, side, row, name, drift)):
            continue
        evidence = verdict.Evidence(moved.estimate, True, moved.estimate.p_value())
        said = verdict.judge(evidence, threshold, rate / len(NAMES))
        if said in verdict.REAL and abs(moved.side - moved.baseline) >= least:
            found.moved[name] = moved
        elif said == "same" and moved.baseline >= least:
            found.same.append(name)
    return found


def counter_change(
    baseline: SideResults, side: SideResults, row: str, name: str, drift: float
) -> CounterShift | None:
    """`name` is a field of `Usage`. None if a side has too few records of it."""
    before, after = (dict(_blocks(one, row, name)) for one in (baseline, side))
    if min(len(before), len(after)) < 3:
        return None
    means = [statistics.fmean(own.values()) for own in (before, after)]
    # Means, and no logs of blocks: the kernel counts time in ticks, so a short sample may get none.
    scales = means if all(means) else [max(means) or 1.0] * 2
    before, after = ({k: v / s for k, v in own.items()} for own, s in zip((before, after), scales))  # noqa: B905
    noise = [_noise(before), _noise(after)]
    if len(turns := before.keys() & after.keys()) > 0.8 * max(len(before), len(after)):
        noise = [_noise({key: after[key] - before[key] for key in turns})]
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


def _noise(blocks: Blocks) -> Estimate:
    by_round: dict[object, list[float]] = {}
    for (key, _, _), amount in blocks.items():
        by_round.setdefault(key, []).append(amount)
    of_blocks = estimates.mean(list(blocks.values()))
    of_rounds = estimates.mean(list(map(statistics.fmean, by_round.values())))
    if estimates.has_boot_effect(of_rounds, of_blocks):
        return of_rounds
    return of_blocks._replace(variance=max(of_blocks.variance, of_rounds.variance))


# --------------------------------------------------------------------------------------------------
# Which functions' time for the same work changed in a row.


_MOST_NAMED = 5
_LEAST_SHARE = 0.05  # of the change
_BOOT_EFFECT = 0.1  # how much a function's time varies between boots, against that of the others
_LEAST_FOLLOWING = 0.05  # of a row's change; a sample's time that changed by less stood still


class Spent(NamedTuple):
    """One side's processor time for a row's work."""

    seconds: float
    stacks: Counter[str]
    has_kernel: bool

    def by_stack(self) -> dict[str, float]:
        total = self.stacks.total()
        return {stack: self.seconds * count / total for stack, count in self.stacks.items()}

    def samples_by_function(self) -> Counter[str]:
        """Those in the function itself, and not in what it calls."""
        found: Counter[str] = Counter()
        for stack, count in self.stacks.items():
            found[stack.rpartition(";")[2]] += count
        return found

    def frames(self) -> set[str]:
        return {frame for stack in self.stacks for frame in stack.split(";")}


class Function(NamedTuple):
    name: str
    is_in_kernel: bool
    share: float  # of the change; below zero if it went the other way
    baseline: float
    side: float
    only_on: str  # the side's name, if the other side's profile has it nowhere


def spent(side: SideResults, row: str) -> Spent | None:
    """None without a profile, or without counters."""
    rounds = side.of(row)
    name = rounds[0].benchmark.name if rounds and rounds[0].benchmark else ""
    own = [profile for profile in side.profiles if profile.stacks.get(name)]
    samples = (s for one in rounds for in_boot in one.by_part.values() for s in in_boot.samples)
    if not (own and (used := [s.usage for s in samples if s.usage and not s.error])):
        return None
    has_kernel = own[-1].has_kernel
    stacks = sum((Counter(p.stacks[name]) for p in own if p.has_kernel == has_kernel), Counter())
    seconds = (one.processor_seconds if has_kernel else one.user_seconds for one in used)
    return Spent(statistics.fmean(seconds), stacks, has_kernel)


class FunctionDifference(NamedTuple):
    baseline: Spent
    side: Spent  # for the baseline's amount of work, at the baseline's speed of the machine
    functions: list[Function]
    unexplained: float | None  # None if the samples' time did not follow the row


def difference(row: Judgement, rate: float) -> FunctionDifference | None:
    """`rate` is the chance of naming any falsely. None unless both sides have a like profile."""
    name, sides = row.metric.name, (row.baseline, row.side)
    before, after = (spent(side, name) for side in sides)
    if not (before and after and before.has_kernel == after.has_kernel):
        return None
    fields = (
        "seconds",
        "processor_seconds",
        "processor_seconds" if after.has_kernel else "user_seconds",
    )
    length, busy, sampled = (counter_change(*sides, name, field, row.drift) for field in fields)
    if not (length and busy and sampled):
        return None
    before = before._replace(seconds=sampled.baseline)
    is_fixed_time = _runs_for_a_fixed_time(row, length, before, after, rate)
    more_work = math.exp(-row.cost - row.drift) if is_fixed_time else 1.0
    after = after._replace(seconds=sampled.side / more_work)
    # Threads can add more processor time than the clock shows, and waiting adds none.
    way = math.copysign(1, row.cost)
    change = way * max(way * (one.side / more_work - one.baseline) for one in (length, busy))
    if change * way <= _LEAST_FOLLOWING * abs(row.cost) * length.baseline:
        return FunctionDifference(before, after, [], None)
    moved = _moved(before, after, sampled.estimate.reach() / 1.96, rate)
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
    row: Judgement, length: CounterShift, before: Spent, after: Spent, rate: float
) -> bool:
    """Whether the faster side did more work in a sample of the same length.

    The length also stands still if only a sliver of the sample is timed. But then the functions'
    shares stand still too, so they must have shifted by more than a sliver could explain.
    """
    least = _LEAST_FOLLOWING * abs(row.cost)
    is_speed = units.is_rate(row.metric.unit) or units.parse(row.metric.unit).each
    if not is_speed or abs(length.estimate.value + row.drift) >= least:
        return False
    shares = _moved(before._replace(seconds=1), after._replace(seconds=1), 0, rate)
    return any(abs(new - old) > least for _, old, new in shares)


def _moved(
    before: Spent, after: Spent, error: float, rate: float
) -> Iterator[tuple[str, float, float]]:
    """Each function that noise cannot explain, with its seconds on both sides. `error` is the
    standard error of the ratio of their totals."""
    counts = before.samples_by_function(), after.samples_by_function()
    names = sorted(counts[0].keys() | counts[1].keys())
    edge = statistics.NormalDist().inv_cdf(1 - rate / len(names) / 2)
    for name in names:
        seconds, variance = [], 0.0
        pooled = (counts[0][name] + counts[1][name] + 1) / (sum(map(Counter.total, counts)) + 2)
        for side, own in zip((before, after), counts, strict=True):
            share = own[name] / own.total()
            # A side with few samples of a function may only have missed it.
            spread = max(share * (1 - share), pooled * (1 - pooled) * (own[name] < 10))
            variance += side.seconds**2 * (
                spread / own.total() + (_BOOT_EFFECT * share * (1 - share)) ** 2
            )
            seconds.append(side.seconds * share)
        variance += (error * min(seconds)) ** 2
        if abs(seconds[1] - seconds[0]) > edge * math.sqrt(variance):
            yield name, seconds[0], seconds[1]
