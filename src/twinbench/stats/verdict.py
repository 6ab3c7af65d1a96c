"""The rule that turns an estimate into a verdict, and the power of that rule.

A difference is real if it passes two tests. Its 95% confidence interval must lie wholly outside the
band of changes that are too small to matter. And its p-value must be at most a significance level
that is corrected for multiple comparisons: over rows by Benjamini and Hochberg's procedure, and
over time by `interim_analyses`. docs/verdicts.md describes this for users.

`probability_of_settling` and `smallest_detectable` predict what the rule will say of data that have
not been measured yet.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate

Verdict = Literal["faster", "slower", "same", "unsure", "too-few-rounds", "failed"]
Direction = Literal["faster", "slower"]
# The verdicts that claim a difference.
REAL = ("faster", "slower")
# The verdicts that more rounds could settle.
OPEN = ("unsure", "too-few-rounds")

# The family-wise error rate: the probability that a report on equal sides claims any difference. A
# lower rate needs more rounds to find a real change. The manual promises 3%; the rest is a margin
# for real noise, which does not follow Student's t exactly. benchmarks/verdicts.py measures the
# rate that results.
ERROR_RATE = 0.02
# With short rounds, each interim analysis comes after this many times the rounds of the one before.
# Closer analyses can stop sooner, but each gets less of the error rate. Chosen by judgement.
_ANALYSIS_SPACING = 1.3

# The probability with which the change from `smallest_detectable` is found. 80% is the convention.
_POWER = 0.8
# A number of further rounds is advised if `probability_of_settling` reaches this. The advice should
# be right four times in five, but a row is more likely to get advice when its scatter has happened
# to look small, so the aim is higher. benchmarks/verdicts.py counts how often it is right.
ADVICE_PROBABILITY = 0.9
# The numbers of further rounds that can be advised. They are coarse, because the data of a few
# rounds cannot tell whether 40 or 45 more are needed.
ADVISED_ROUNDS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200)

_NORMAL = NormalDist()
# The middles of seven equally likely slices of the normal distribution. More slices would be more
# exact and slower; seven was chosen by judgement.
_NORMAL_QUANTILES = [_NORMAL.inv_cdf((2 * point + 1) / 14) for point in range(7)]


class Evidence(NamedTuple):
    """All that is needed to judge one row."""

    estimate: Estimate
    higher_is_better: bool
    # For the hypothesis that the sides are equal. After interim analyses, the caller divides it by
    # the analysis's share of the error rate, so it can exceed one.
    p_value: float
    # How much of a difference a change in the machine itself could explain, in logs.
    drift: float = 0.0
    # How far from zero the interval must stay for the row to have a direction, in logs.
    clearance: float = 0.0
    # The log ratio of the means. `estimate` is of typical samples, so it misses a change in
    # how often a slow state occurs. The means show that, but are noisier.
    of_means: Estimate | None = None

    def bounds(self) -> tuple[float, float]:
        """Returns the 95% interval in logs, widened by the drift. Above zero means faster."""
        gain = self.estimate.value if self.higher_is_better else -self.estimate.value
        reach = self.estimate.margin_of_error() + self.drift
        return gain - reach, gain + reach

    def doubts_of_means(self, threshold: float) -> set[Direction]:
        """Returns the ways in which the means may differ by too much for the verdict "same".

        That is if their ratio is outside the band, or if its 99% interval reaches twice as far. So
        a change of twice the threshold is called "same" at most once in 200 times.
        """
        if self.of_means is None:
            return set()
        value, variance, df = self.of_means if self.higher_is_better else -self.of_means
        edge, reach = band(threshold), estimates.t_quantile(0.995, df) * math.sqrt(variance)
        gains: dict[Direction, float] = {"faster": value, "slower": -value}
        return {way for way, gain in gains.items() if gain > edge or gain + reach > 2 * edge}

    def may_be_slower(self, threshold: float) -> bool:
        """Whether a slowdown beyond the threshold has not been ruled out."""
        low, _ = self.bounds()
        return low < -band(threshold) or "slower" in self.doubts_of_means(threshold)


class VarianceTerm(NamedTuple):
    """One of the independent terms whose sum is an estimate, such as one side's mean."""

    estimate: Estimate
    # The number of rounds that it was estimated from.
    rounds: int
    # Whether further rounds would add data to this term, and so reduce its variance.
    can_grow: bool = False

    def after(self, more: int) -> Estimate:
        """Returns the estimate that is expected after `more` further rounds."""
        if not self.can_grow:
            return self.estimate
        value, variance, df = self.estimate
        return Estimate(value, variance * self.rounds / (self.rounds + more), df + more)


def judge(row: Evidence, threshold: float, significance_level: float = ERROR_RATE) -> Verdict:
    """Returns "faster", "slower", "same" or "unsure".

    A difference needs an interval wholly outside the band, and a significant p-value. "same" is an
    equivalence test: the interval must lie wholly inside the band, and the means must agree.
    """
    low, high = row.bounds()
    edge = band(threshold)
    if (low > edge or high < -edge) and row.p_value <= significance_level:
        return "faster" if low > edge else "slower"
    is_same = low >= -edge and high <= edge and not row.doubts_of_means(threshold)
    return "same" if is_same else "unsure"


def direction(row: Evidence, threshold: float, significance_level: float) -> Direction | None:
    """Returns which way the row changed, however little, or None if that is not certain.

    The p-value must be as significant as for a verdict. The interval need only be further from zero
    than the row's clearance, or than the edge of the band if that is nearer.
    """
    low, high = row.bounds()
    edge = min(row.clearance, band(threshold))
    if row.p_value > significance_level or (low <= edge and high >= -edge):
        return None
    return "faster" if low > edge else "slower"


def band(threshold: float) -> float:
    """Returns half the width of the equivalence band, in logs. `threshold` is a percentage.

    A change inside the band is too small to matter.
    """
    return math.log1p(threshold / 100)


def benjamini_hochberg_level(p_values: Sequence[float], error_rate: float) -> float:
    """Returns the significance level for rows with these p-values, by Benjamini and Hochberg.

    The procedure keeps the false discovery rate to `error_rate`, if the rows are independent or
    positively correlated. On equal sides, that is the probability of any claim at all.

    If it finds differences, fewer rows are left that could be false claims. So it runs again at a
    higher rate, as in the two-stage procedure of Benjamini, Krieger and Yekutieli (2006), but here
    at no more than twice the rate.
    """
    rows = max(len(p_values), 1)

    def discoveries(rate: float) -> int:
        ranked = enumerate(sorted(p_values), 1)
        return max((rank for rank, p_value in ranked if p_value <= rate * rank / rows), default=0)

    rate = error_rate * rows / max(rows - discoveries(error_rate), rows / 2)
    return rate * max(discoveries(rate), 1) / rows


def interim_analyses(first: int, last: int, *, are_short: bool) -> list[tuple[int, float]]:
    """Returns the schedule of a sequential test, as pairs of (rounds, share of the error rate).

    A run may stop at any interim analysis from round `first` to round `last`. Each one could make a
    false claim, so they divide the error rate among them (alpha spending, with Bonferroni's bound).
    Round n has a share in proportion to 1/(n(n+1)).

    Long rounds are each followed by an analysis, and the shares add up to one. If the rounds
    `are_short`, the analyses grow further apart, and each gets the shares of the rounds since the
    one before. Those shares are not scaled to `last`, so their sum stays below one if a resumed run
    raises it.
    """
    whole = 1 / first - (0 if are_short else 1 / (last + 1))
    found, before, count = [], first - 1, first
    while before < last:
        found.append((min(count, last), (1 / (before + 1) - 1 / (count + 1)) / whole))
        before, count = count, math.ceil(count * _ANALYSIS_SPACING) if are_short else count + 1
    return found


def probability_of_settling(
    parts: Sequence[VarianceTerm],
    more: int,
    threshold: float,
    significance_level: float,
    drift: float = 0.0,
) -> float:
    """Returns the probability that an open row has a verdict after `more` further rounds.

    This is a predictive power, in a normal approximation. `parts` are the terms of the row's
    estimate, and `drift` is as in `Evidence`.

    Two things are unknown. The true standard deviation may differ from the observed one, so the
    result is averaged over its likely values. The true ratio may be anywhere near the estimate, or
    it may be exactly one, which is common and takes long to show. The worse of those two cases
    counts.
    """
    now = estimates.total([part.estimate for part in parts])
    then = estimates.total([part.after(more) for part in parts])
    if then.variance >= now.variance:
        return 0.0
    left, edge = then.variance / now.variance, band(threshold)
    t_interval = estimates.t_quantile(0.975, then.df)
    t_claim = estimates.t_quantile(1 - max(significance_level, 1e-12) / 2, then.df)

    def probability(centre: float, spread: float, scatter: float) -> float:
        error = scatter * math.sqrt(then.variance)
        inner = max(edge - t_interval * error - drift, 0.0)
        outer = max(edge + t_interval * error + drift, t_claim * error)
        below = NormalDist(centre, scatter * math.sqrt(spread)).cdf
        return below(inner) - below(-inner) + below(-outer) + 1 - below(outer)

    # Each case is the mean and the variance of the estimate that the row will end with.
    moved = now.variance - then.variance
    cases = [(now.value, moved)]
    if now.p_value() > 0.03:  # Equal sides could have given this estimate.
        cases.append((now.value * left, moved * left))
    return min(fmean(probability(*case, s) for s in _deviation_ratios(now.df)) for case in cases)


def _deviation_ratios(df: float) -> list[float]:
    """Returns equally likely ratios of the true standard deviation to the observed one.

    It uses Wilson and Hilferty's (1931) approximation of the chi-squared distribution.
    """
    spread = 2 / (9 * df)
    return [max(1 - spread + z * math.sqrt(spread), 0.1) ** -1.5 for z in _NORMAL_QUANTILES]


def smallest_detectable(noise: Estimate, threshold: float, rows: int = 1) -> float:
    """Returns the minimum detectable effect: the factor that is called real four times in five.

    The comparison is assumed to have the variance and degrees of freedom of `noise`. Only one of
    its `rows` is assumed to change, so that row gets Bonferroni's share of the error rate.
    """
    error, likely = math.sqrt(noise.variance), estimates.t_quantile(_POWER, noise.df)
    beyond_band = band(threshold) + noise.margin_of_error()
    significant = estimates.t_quantile(1 - ERROR_RATE / rows / 2, noise.df) * error
    return math.exp(min(max(beyond_band, significant) + likely * error, 500))
