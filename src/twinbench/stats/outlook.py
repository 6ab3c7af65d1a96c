"""What more rounds are likely to bring."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from twinbench.stats import estimates, student, verdict
from twinbench.stats.estimates import Estimate

LIKELY = 0.8
# Advice aims higher, to be right that often. A row gets a number of rounds more readily when its
# scatter has looked small by luck.
ADVISABLE = 0.9
# Advice comes in these steps, since a few rounds cannot tell 40 from 45.
STEPS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200)

_NORMAL = NormalDist()
_SCATTER_POINTS = [_NORMAL.inv_cdf((2 * point + 1) / 14) for point in range(7)]


class Part(NamedTuple):
    """One of the independent terms of an estimate."""

    estimate: Estimate
    rounds: int
    can_grow: bool = False

    def after(self, more: int) -> Estimate:
        if not self.can_grow:
            return self.estimate
        value, variance, df = self.estimate
        return Estimate(value, variance * self.rounds / (self.rounds + more), df + more)


def chance_to_settle(
    parts: Sequence[Part], more: int, threshold: float, largest_chance: float, drift: float = 0.0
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
    left, edge = then.variance / now.variance, verdict.band(threshold)
    t_interval = student.quantile(0.975, then.df)
    t_claim = student.quantile(1 - max(largest_chance, 1e-12) / 2, then.df)

    def settles(centre: float, spread: float, scatter: float) -> float:
        error = scatter * math.sqrt(then.variance)
        inner = max(edge - t_interval * error - drift, 0.0)
        outer = max(edge + t_interval * error + drift, t_claim * error)
        below = NormalDist(centre, scatter * math.sqrt(spread)).cdf
        return below(inner) - below(-inner) + below(-outer) + 1 - below(outer)

    moved = now.variance - then.variance
    cases = [(now.value, moved)]
    if now.chance() > 0.03:  # equal sides could have given this
        cases.append((now.value * left, moved * left))
    return min(fmean(settles(*case, s) for s in _scatters(now.df)) for case in cases)


def _scatters(df: float) -> list[float]:
    """Equally likely ratios of the true scatter to the one seen (Wilson and Hilferty, 1931)."""
    spread = 2 / (9 * df)
    return [max(1 - spread + z * math.sqrt(spread), 0.1) ** -1.5 for z in _SCATTER_POINTS]


def smallest_detectable(noise: Estimate, threshold: float, rows: int = 1) -> float:
    """The factor that would be called real four times in five, in a comparison as noisy as this."""
    error, likely = math.sqrt(noise.variance), student.quantile(LIKELY, noise.df)
    beyond_band = verdict.band(threshold) + noise.reach()
    beyond_chance = student.quantile(1 - verdict.ERROR_RATE / rows / 2, noise.df) * error
    return math.exp(min(max(beyond_band, beyond_chance) + likely * error, 500))
