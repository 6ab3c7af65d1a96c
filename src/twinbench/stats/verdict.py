"""From estimates to verdicts, with one error rate for the whole report."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from twinbench.stats.estimates import Estimate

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
    chance: float  # of an estimate this far from "no change", if the sides are equal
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


def looks(first: int, last: int, *, are_short: bool) -> list[tuple[int, float]]:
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


def cutoff(chances: Sequence[float], error_rate: float) -> float:
    """The largest chance that counts as a discovery, by Benjamini and Hochberg's rule.

    Where that finds any, fewer rows are left that could be false claims, so the rule runs again
    at up to twice the rate (Benjamini, Krieger and Yekutieli, 2006).
    """
    rows = max(len(chances), 1)

    def discoveries(rate: float) -> int:
        ranked = enumerate(sorted(chances), 1)
        return max((rank for rank, chance in ranked if chance <= rate * rank / rows), default=0)

    rate = error_rate * rows / max(rows - discoveries(error_rate), rows / 2)
    return rate * max(discoveries(rate), 1) / rows


def judge(row: Evidence, threshold: float, largest_chance: float = ERROR_RATE) -> Verdict:
    low, high = row.bounds()
    edge = band(threshold)
    if (low > edge or high < -edge) and row.chance <= largest_chance:
        return "faster" if low > edge else "slower"
    return "same" if low >= -edge and high <= edge else "unsure"


def direction(row: Evidence, threshold: float, largest_chance: float) -> Direction | None:
    """Where that much is certain. It is held to the same test of chance as a claim."""
    low, high = row.bounds()
    edge = min(row.clearance, band(threshold))
    if row.chance > largest_chance or (low <= edge and high >= -edge):
        return None
    return "faster" if low > edge else "slower"
