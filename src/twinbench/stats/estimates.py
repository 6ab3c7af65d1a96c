"""Estimates of the ratio of a side to the baseline, with Student's t intervals and p-values.

Ratios are handled as natural logarithms ("in logs"). A ratio then becomes a difference, so the
usual methods for means apply, and twice as fast is as far from zero as twice as slow.

Samples from one round share its conditions, so they are not independent. The estimators therefore
first reduce each round, or each block of samples, to one number.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")

# The variance ratio at which `has_boot_effect` is true. A lower one gives up the blocks' narrower
# interval more often; a higher one risks an interval that is too narrow. Four, which is twice the
# standard error, was chosen by judgement.
_BOOT_EFFECT_VARIANCE_RATIO = 4


class Estimate(NamedTuple):
    """An estimated quantity with its uncertainty. It is usually the log of a ratio.

    Its interval and p-value assume that the error, divided by the standard error, follows Student's
    t distribution.
    """

    value: float
    # The squared standard error of `value`, and not the variance of the samples.
    variance: float
    # The degrees of freedom, which need not be a whole number.
    df: float

    def __neg__(self) -> "Estimate":
        return self._replace(value=-self.value)

    @property
    def ratio(self) -> float:
        return math.exp(self.value)

    def margin_of_error(self) -> float:
        """Returns the margin of error: half the width of the 95% confidence interval, in logs.

        It is at most 500, so that `math.exp` does not overflow on the interval's ends.
        """
        return min(t_quantile(0.975, self.df) * math.sqrt(self.variance), 500)

    def interval(self) -> tuple[float, float]:
        """Returns the 95% confidence interval of the ratio itself, not of its log."""
        return math.exp(self.value - self.margin_of_error()), math.exp(
            self.value + self.margin_of_error()
        )

    def no_finer_than(self, resolution: float) -> "Estimate":
        """Returns this estimate with a margin of error of at least `resolution`.

        `resolution` is the smallest difference that the values can show, as a fraction of the
        value. Coarsely rounded samples can all be equal, which would look like perfect precision.
        """
        least = (math.log1p(resolution) / t_quantile(0.975, self.df)) ** 2 if resolution else 0.0
        return self._replace(variance=max(self.variance, least))

    def p_value(self) -> float:
        """Returns the two-sided p-value of the t-test that the true ratio is one."""
        if not self.variance:
            return 0.0 if self.value else 1.0
        return 2 * t_upper_tail(abs(self.value) / math.sqrt(self.variance), self.df)


def paired(baseline: Sequence[Sequence[float]], side: Sequence[Sequence[float]]) -> Estimate:
    """Returns the log ratio of the side to the baseline, from rounds in which they took turns.

    This is a paired t-test on a trimmed mean. Each argument has the positive samples of each round,
    in the order of the turns. Whatever slows the machine for a few seconds slows both samples of a
    turn, and cancels in their ratio. The turns of one round may share a random offset, so each
    round gives one number, and only the rounds are assumed to be independent.
    """
    return trimmed_mean([ratio_of_turns(*pair) for pair in zip(baseline, side, strict=True)])


def ratio_of_turns(baseline: Sequence[float], side: Sequence[float]) -> float:
    """Returns the interquartile mean of the turns' log ratios, the side over the baseline.

    About a quarter of the ratios is dropped at each end, so a stalled sample has no effect.
    """
    if len(baseline) != len(side):  # a sample failed, so the turns no longer line up
        return math.log(statistics.median(side) / statistics.median(baseline))
    ratios = sorted(math.log(b / a) for a, b in zip(baseline, side, strict=True))
    cut = (len(ratios) + 1) // 4
    return statistics.fmean(ratios[cut : len(ratios) - cut])


def has_boot_effect(of_rounds: Estimate, of_blocks: Estimate) -> bool:
    """Returns whether the blocks of a round are too alike to count as independent.

    The arguments estimate the same ratio, from one number for each round and from one for each
    block. Independent blocks would give both about the same variance. A much larger variance of the
    rounds means that each boot adds an offset to all of its samples.
    """
    return of_rounds.variance > _BOOT_EFFECT_VARIANCE_RATIO * of_blocks.variance


def unpaired(baseline: Sequence[float], side: Sequence[float]) -> Estimate:
    """Returns the log ratio of the side to the baseline, as in Welch's t-test.

    Each argument has one positive value for each round, usually its median. The rounds must be
    independent. The sides may differ in their variance and in their number of rounds.
    """
    return total([mean(logs(side)), -mean(logs(baseline))])


def variance_floor(rounds: Sequence[Sequence[float]]) -> float:
    """Returns a lower limit for the variance of one side's mean log, from each round's samples.

    The medians of a few rounds can happen to agree more closely than the scatter within the rounds
    allows. Without this limit, that would give a p-value that is far too small.
    """
    return statistics.median(mean(logs(values)).variance for values in rounds) / len(rounds)


def between_session_variance(sides: Sequence[Sequence[Sequence[float]]]) -> Estimate | None:
    """Returns the variance that differences between sessions add to an unpaired log ratio.

    Each side is a list of sessions, and each session a list of its rounds' medians. The model is a
    one-way random-effects ANOVA, fitted by the method of moments: each session adds a random offset
    to its rounds, with the same variance on every side.

    The result has the value zero, so that `total` can add it to an estimate. It is None if no side
    has two sessions.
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


def relative_difference(
    baseline: Sequence[float], side: Sequence[float], least_scale: float
) -> Estimate:
    """Returns the difference of the sides' means as a fraction, for values that may be zero.

    Zero has no log, so this stands in for `unpaired`. It is Welch's method on the values divided by
    the larger mean, or by `least_scale` if that is larger still. The divisor is taken as exact.
    """
    scale = max(statistics.fmean(baseline), statistics.fmean(side), least_scale) or 1.0
    return total([mean([v / scale for v in side]), -mean([v / scale for v in baseline])])


def extreme_values(values: Sequence[float]) -> tuple[float, float]:
    """Returns a value below all of these and one above, to stand in for failed samples.

    They serve a sensitivity analysis: a verdict must hold with either of them filled in. Medians
    and trimmed means hardly depend on how far out they are. A factor of two is enough to overturn
    the verdict "same", and keeps one failure among many from dominating a plain mean.
    """
    return min(values) / 2, 2 * max(values) or 1.0


def widened_to_cover(estimate: Estimate, others: Sequence[Estimate]) -> Estimate:
    """Returns the estimate with its interval widened to contain the intervals of the others."""
    reach = max(
        abs(one.value - estimate.value) + one.margin_of_error() for one in (estimate, *others)
    )
    return estimate._replace(variance=(reach / t_quantile(0.975, estimate.df)) ** 2)


def has_outlying_round(rounds: Sequence[Sequence[float]]) -> bool:
    """Returns whether one round's median is so far from all others that it distorts the mean.

    Its gap to the nearest round must exceed three limits: a factor of 3, five times the usual
    scatter, and the gap that moves the mean of all rounds by 4%, the default threshold. The limits
    were chosen by judgement, so that ordinary noise gives no warning. A single stray sample does
    not count, since it does not move its round's median.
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


def mean(numbers: Sequence[float]) -> Estimate:
    """Returns the mean of independent, roughly normal numbers, with its squared standard error.

    Equal numbers, or a single one, get a variance of exactly zero. `statistics.variance` is not
    used, because it refuses a single number and its exact arithmetic is slow.
    """
    middle, df = statistics.fmean(numbers), max(len(numbers) - 1, 1)
    squares = math.fsum((number - middle) ** 2 for number in numbers) if len({*numbers}) > 1 else 0
    return Estimate(middle, squares / df / len(numbers), df)


def trimmed_mean(numbers: Sequence[float]) -> Estimate:
    """Returns the trimmed mean of independent numbers, with Tukey and McLaughlin's variance.

    That variance comes from the winsorized numbers, in which each dropped number is replaced by the
    nearest one that is kept. Trimming protects against outliers, and costs degrees of freedom. So
    nothing is dropped from 12 numbers or fewer, and always less than a fifth at each end. Those
    limits were chosen by judgement.
    """
    ordered, count = sorted(numbers), len(numbers)
    cut = max(0, (count - 8) // 5)
    kept = ordered[cut : count - cut]
    winsorized = mean([min(max(number, kept[0]), kept[-1]) for number in ordered])
    df = max(len(kept) - 1, 1)
    variance = winsorized.variance * count * winsorized.df / (len(kept) * df)
    return Estimate(statistics.fmean(kept), variance, df)


def total(parts: Sequence[Estimate]) -> Estimate:
    """Returns the sum of estimates that are independent of each other.

    The degrees of freedom come from the Welch-Satterthwaite equation.
    """
    variance = sum(part.variance for part in parts)
    spread = sum(part.variance**2 / part.df for part in parts)
    df = variance**2 / spread if spread else sum(part.df for part in parts)
    return Estimate(sum(part.value for part in parts), variance, df)


def logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def split(items: Sequence[_Item], count: int) -> list[Sequence[_Item]]:
    """Splits the items, in order, into `count` blocks whose sizes differ by at most one."""
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]


@functools.lru_cache(maxsize=1024)
def t_quantile(p: float, df: float) -> float:
    """Returns the quantile of Student's t distribution, for a probability `p` above one half.

    The standard library has only the normal distribution, so this inverts `t_upper_tail` by
    Newton's method. It starts at the normal quantile, which is too low. The tail is convex, so no
    step overshoots.
    """
    scale = math.exp(math.lgamma((df + 1) / 2) - math.lgamma(df / 2)) / math.sqrt(df * math.pi)
    t = NormalDist().inv_cdf(p)
    for _ in range(100):
        density = scale * (1 + t * t / df) ** (-(df + 1) / 2)
        step = (t_upper_tail(t, df) - (1 - p)) / density
        t += step
        if step < 1e-11 * t:
            break
    return t


def t_upper_tail(t: float, df: float) -> float:
    """Returns the probability that Student's t exceeds `t`, which must not be negative."""
    return _incomplete_beta(df / 2, 0.5, df / (df + t * t)) / 2


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """Returns the regularised incomplete beta function, which the standard library lacks.

    It evaluates the continued fraction of DLMF 8.17.22 by the modified Lentz method.
    """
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
