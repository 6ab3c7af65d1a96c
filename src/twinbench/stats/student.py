"""Student's t distribution, so that scipy need not be installed."""

import functools
import math
from statistics import NormalDist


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
