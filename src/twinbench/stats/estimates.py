"""Estimates of the ratio of two sides. They work in logs, with one number for each round."""

import functools
import math
import statistics
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, TypeVar

# --------------------------------------------------------------------------------------------------
# Student's t distribution, so that scipy need not be installed.


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """The regularised function, by its continued fraction (DLMF 8.17.22)."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, 1 - x)
    log_front = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    log_front += a * math.log(x) + b * math.log1p(-x)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 1000):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / ((a + step - 1) * (a + step))
        lower = 1 / (1 + term * lower or 1e-300)
        upper = 1 + term / upper or 1e-300
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return math.exp(log_front) / (a * fraction)


def upper_tail(t: float, df: float) -> float:
    """The chance of a value above `t`, for `t` of zero or more."""
    return _incomplete_beta(df / 2, 0.5, df / (df + t * t)) / 2


@functools.lru_cache(maxsize=1024)
def quantile(p: float, df: float) -> float:
    """For `p` above one half. The tail is convex, so Newton's steps never overshoot."""
    scale = math.exp(math.lgamma((df + 1) / 2) - math.lgamma(df / 2)) / math.sqrt(df * math.pi)
    t = NormalDist().inv_cdf(p)
    for _ in range(100):
        density = scale * (1 + t * t / df) ** (-(df + 1) / 2)
        step = (upper_tail(t, df) - (1 - p)) / density
        t += step
        if step < 1e-11 * t:
            break
    return t


# --------------------------------------------------------------------------------------------------
# Estimates of the ratio of two sides. They work in logs, with one number for each round.


T = TypeVar("T")

_BOOT_EFFECT = 4  # times the variance


class Estimate(NamedTuple):
    """A mean of logs, or a sum of such means."""

    value: float
    variance: float
    df: float

    def __neg__(self) -> "Estimate":
        return self._replace(value=-self.value)

    @property
    def ratio(self) -> float:
        return math.exp(self.value)

    def reach(self) -> float:
        """Half the width of the 95% interval, in logs."""
        return min(quantile(0.975, self.df) * math.sqrt(self.variance), 500)

    def interval(self) -> tuple[float, float]:
        """Bounds the ratio with 95% confidence."""
        return math.exp(self.value - self.reach()), math.exp(self.value + self.reach())

    def no_finer_than(self, step: float) -> "Estimate":
        """With an interval that reaches at least one step of the clock, as a share of the value."""
        least = (math.log1p(step) / quantile(0.975, self.df)) ** 2 if step else 0.0
        return self._replace(variance=max(self.variance, least))

    def p_value(self) -> float:
        """The two-sided p-value for a true ratio of one."""
        if not self.variance:
            return 0.0 if self.value else 1.0
        return 2 * upper_tail(abs(self.value) / math.sqrt(self.variance), self.df)


def total(parts: Sequence[Estimate]) -> Estimate:
    """The sum of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    variance = sum(part.variance for part in parts)
    spread = sum(part.variance**2 / part.df for part in parts)
    df = variance**2 / spread if spread else sum(part.df for part in parts)
    return Estimate(sum(part.value for part in parts), variance, df)


def mean(numbers: Sequence[float]) -> Estimate:
    middle, df = statistics.fmean(numbers), max(len(numbers) - 1, 1)
    squares = math.fsum((number - middle) ** 2 for number in numbers) if len({*numbers}) > 1 else 0
    return Estimate(middle, squares / df / len(numbers), df)


def split(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Into blocks of neighbours, as even as can be."""
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]


def has_boot_effect(of_rounds: Estimate, of_blocks: Estimate) -> bool:
    """Whether rounds scatter so much more than their blocks imply that only they can count."""
    return of_rounds.variance > _BOOT_EFFECT * of_blocks.variance


def logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def unpaired(baseline: Sequence[float], side: Sequence[float]) -> Estimate:
    """The side over the baseline by Welch's method, from each round's median."""
    return total([mean(logs(side)), -mean(logs(baseline))])


def least_variance(rounds: Sequence[Sequence[float]]) -> float:
    """A floor for the variance of one side's mean, from the scatter within its rounds.

    A few rounds can agree by luck, more closely than their own samples allow.
    """
    return statistics.median(mean(logs(values)).variance for values in rounds) / len(rounds)


def paired(baseline: Sequence[Sequence[float]], side: Sequence[Sequence[float]]) -> Estimate:
    """The side over the baseline, from rounds in which they took turns.

    What slows the machine for a few seconds slows both samples of a turn, and leaves their ratio
    alone. The turns of one round may share its luck, so each round still gives only one number.
    """
    return trimmed_mean([ratio_of_turns(*pair) for pair in zip(baseline, side, strict=True)])


def ratio_of_turns(baseline: Sequence[float], side: Sequence[float]) -> float:
    if len(baseline) != len(side):  # a sample failed, so the turns no longer line up
        return math.log(statistics.median(side) / statistics.median(baseline))
    ratios = sorted(math.log(b / a) for a, b in zip(baseline, side, strict=True))
    cut = (len(ratios) + 1) // 4
    return statistics.fmean(ratios[cut : len(ratios) - cut])


def trimmed_mean(numbers: Sequence[float]) -> Estimate:
    """Tukey and McLaughlin's estimate, without up to a fifth of the numbers at each end.

    Few numbers cannot spare any, so trimming starts with the thirteenth.
    """
    ordered, count = sorted(numbers), len(numbers)
    cut = max(0, (count - 8) // 5)
    kept = ordered[cut : count - cut]
    clamped = mean([min(max(number, kept[0]), kept[-1]) for number in ordered])
    df = max(len(kept) - 1, 1)
    variance = clamped.variance * count * clamped.df / (len(kept) * df)
    return Estimate(statistics.fmean(kept), variance, df)


def beyond(values: Sequence[float]) -> tuple[float, float]:
    """A value below and one above all of these, for what a failed sample might have given.

    Medians and trimmed means hardly depend on how far out they are. A factor of two is enough to
    overturn "the same", and keeps one failure among many from swamping a plain mean.
    """
    return min(values) / 2, 2 * max(values) or 1.0


def covering(estimate: Estimate, others: Sequence[Estimate]) -> Estimate:
    """The estimate, with an interval so wide that it holds those of the others."""
    reach = max(abs(one.value - estimate.value) + one.reach() for one in (estimate, *others))
    return estimate._replace(variance=(reach / quantile(0.975, estimate.df)) ** 2)


def with_zeros(baseline: Sequence[float], side: Sequence[float], least_scale: float) -> Estimate:
    """Zero has no log, so this is the difference as a share of the larger side's mean."""
    scale = max(statistics.fmean(baseline), statistics.fmean(side), least_scale) or 1.0
    return total([mean([v / scale for v in side]), -mean([v / scale for v in baseline])])


def between_session_variance(sides: Sequence[Sequence[Sequence[float]]]) -> Estimate | None:
    """What the luck of whole sessions adds to an unpaired estimate's uncertainty.

    Each side is a list of sessions, each with its rounds' medians. The sides share one estimate
    of that luck. Returns None where no side has two sessions.
    """
    grouped = [[logs(session) for session in side] for side in sides]
    every = [session for side in grouped for session in side]
    df = len(every) - len(grouped)
    if not df:
        return None
    within = sum(mean(s).variance * len(s) * (len(s) - 1) for s in every)
    within /= max(sum(len(session) - 1 for session in every), 1)
    excess = weight = 0.0
    for side in grouped:
        seen = mean([statistics.fmean(session) for session in side]).variance * len(side)
        excess += (seen - within * statistics.fmean(1 / len(s) for s in side)) * (len(side) - 1)
        weight += sum(len(session) ** 2 for session in side) / sum(map(len, side)) ** 2
    return Estimate(0.0, max(excess / df, 0.0) * weight, df)


def has_far_out(rounds: Sequence[Sequence[float]]) -> bool:
    """Whether one round's median is so far from all the others that it misleads the mean.

    A single stray sample does not move its round's median, and many rounds dilute a stray round.
    """
    if len(rounds) < 3 or not all(map(all, rounds)):
        return False
    medians = sorted(logs([statistics.median(values) for values in rounds]))
    within = statistics.median(math.log(max(values) / min(values)) for values in rounds)
    for gap, others in (
        (medians[1] - medians[0], medians[1:]),
        (medians[-1] - medians[-2], medians[:-1]),
    ):
        scatter = max(others[-1] - others[0], within)
        if gap > max(math.log(3), 5 * scatter, len(rounds) * math.log(1.04)):
            return True
    return False
