"""From estimates to verdicts, with one error rate for the whole report."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate

# --------------------------------------------------------------------------------------------------
# From estimates to verdicts, with one error rate for the whole report.


Verdict = Literal["faster", "slower", "same", "unsure", "too-few-rounds", "failed"]
Direction = Literal["faster", "slower"]
REAL = ("faster", "slower")
OPEN = ("unsure", "too-few-rounds")

# The chance that a report on equal sides claims any difference. The manual promises 3%; the rest
# is a margin for real noise, which does not follow Student's t exactly.
ERROR_RATE = 0.02
_LOOK_GROWTH = 1.3


class Evidence(NamedTuple):
    """What is known of one row."""

    estimate: Estimate
    higher_is_better: bool
    p_value: float  # of an estimate this far from "no change", if the sides are equal
    drift: float = 0.0  # in logs: how much of a difference the machine itself could have made
    clearance: float = 0.0  # in logs: how far from no change its interval must be for a direction

    def bounds(self) -> tuple[float, float]:
        """The 95% interval in logs, widened by the drift. Above zero is faster."""
        gain = self.estimate.value if self.higher_is_better else -self.estimate.value
        reach = self.estimate.reach() + self.drift
        return gain - reach, gain + reach


def band(threshold: float) -> float:
    """How far "no change" reaches, in logs. `threshold` is a percentage."""
    return math.log1p(threshold / 100)


def interim_analyses(first: int, last: int, *, are_short: bool) -> list[tuple[int, float]]:
    """After how many rounds to look, each with the share of the error rate that it may spend.

    Each look gives noise a new chance, so the looks divide the error rate among them: round n has
    a share in proportion to 1/(n(n+1)). Long rounds are each worth a look. With short ones the
    looks grow apart, and each gets the shares of the rounds since the one before; those do not
    depend on `last`, so raising it later keeps their sum below one.
    """
    whole = 1 / first - (0 if are_short else 1 / (last + 1))
    found, before, count = [], first - 1, first
    while before < last:
        found.append((min(count, last), (1 / (before + 1) - 1 / (count + 1)) / whole))
        before, count = count, math.ceil(count * _LOOK_GROWTH) if are_short else count + 1
    return found


def cutoff(p_values: Sequence[float], error_rate: float) -> float:
    """The largest chance that counts as a discovery, by Benjamini and Hochberg's rule.

    Where that finds any, fewer rows are left that could be false claims, so the rule runs again
    at up to twice the rate (Benjamini, Krieger and Yekutieli, 2006).
    """
    rows = max(len(p_values), 1)

    def discoveries(rate: float) -> int:
        ranked = enumerate(sorted(p_values), 1)
        return max((rank for rank, p_value in ranked if p_value <= rate * rank / rows), default=0)

    rate = error_rate * rows / max(rows - discoveries(error_rate), rows / 2)
    return rate * max(discoveries(rate), 1) / rows


def judge(row: Evidence, threshold: float, largest_p_value: float = ERROR_RATE) -> Verdict:
    low, high = row.bounds()
    edge = band(threshold)
    if (low > edge or high < -edge) and row.p_value <= largest_p_value:
        return "faster" if low > edge else "slower"
    return "same" if low >= -edge and high <= edge else "unsure"


def direction(row: Evidence, threshold: float, largest_p_value: float) -> Direction | None:
    """Where that much is certain. It is held to the same test of chance as a claim."""
    low, high = row.bounds()
    edge = min(row.clearance, band(threshold))
    if row.p_value > largest_p_value or (low <= edge and high >= -edge):
        return None
    return "faster" if low > edge else "slower"


# --------------------------------------------------------------------------------------------------
# What more rounds are likely to bring.


LIKELY = 0.8
# Advice aims higher, to be right that often. A row gets a number of rounds more readily when its
# scatter has looked small by luck.
ADVISABLE = 0.9
# Advice comes in these steps, since a few rounds cannot tell 40 from 45.
STEPS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200)

_NORMAL = NormalDist()
_SCATTER_POINTS = [_NORMAL.inv_cdf((2 * point + 1) / 14) for point in range(7)]


class VarianceTerm(NamedTuple):
    """One of the independent terms of an estimate."""

    estimate: Estimate
    rounds: int
    can_grow: bool = False

    def after(self, more: int) -> Estimate:
        if not self.can_grow:
            return self.estimate
        value, variance, df = self.estimate
        return Estimate(value, variance * self.rounds / (self.rounds + more), df + more)


def probability_of_settling(
    parts: Sequence[VarianceTerm],
    more: int,
    threshold: float,
    largest_p_value: float,
    drift: float = 0.0,
) -> float:
    """The chance that an open row is settled after `more` further rounds.

    Two things are not known. The true scatter may be larger or smaller than it has looked, so
    the chance is averaged over that. The true ratio may be anywhere near the estimate, or exactly
    one, which is common and is slow to show; the worse of those two cases counts.
    """
    now = estimates.total([part.estimate for part in parts])
    then = estimates.total([part.after(more) for part in parts])
    if then.variance >= now.variance:
        return 0.0
    left, edge = then.variance / now.variance, band(threshold)
    t_interval = estimates.quantile(0.975, then.df)
    t_claim = estimates.quantile(1 - max(largest_p_value, 1e-12) / 2, then.df)

    def settles(centre: float, spread: float, scatter: float) -> float:
        error = scatter * math.sqrt(then.variance)
        inner = max(edge - t_interval * error - drift, 0.0)
        outer = max(edge + t_interval * error + drift, t_claim * error)
        below = NormalDist(centre, scatter * math.sqrt(spread)).cdf
        return below(inner) - below(-inner) + below(-outer) + 1 - below(outer)

    moved = now.variance - then.variance
    cases = [(now.value, moved)]
    if now.p_value() > 0.03:  # equal sides could have given this
        cases.append((now.value * left, moved * left))
    return min(fmean(settles(*case, s) for s in _scatters(now.df)) for case in cases)


def _scatters(df: float) -> list[float]:
    """Equally likely ratios of the true scatter to the one seen (Wilson and Hilferty, 1931)."""
    spread = 2 / (9 * df)
    return [max(1 - spread + z * math.sqrt(spread), 0.1) ** -1.5 for z in _SCATTER_POINTS]


def smallest_detectable(noise: Estimate, threshold: float, rows: int = 1) -> float:
    """The factor that would be called real four times in five, in a comparison as noisy as this."""
    error, likely = math.sqrt(noise.variance), estimates.quantile(LIKELY, noise.df)
    beyond_band = band(threshold) + noise.reach()
    beyond_chance = estimates.quantile(1 - ERROR_RATE / rows / 2, noise.df) * error
    return math.exp(min(max(beyond_band, beyond_chance) + likely * error, 500))
