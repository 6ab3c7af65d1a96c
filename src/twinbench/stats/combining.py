"""One ratio from the ratios of several hosts, and whether the hosts disagree."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median

from twinbench.stats.estimates import Estimate

_NORMAL = NormalDist()
# No host's ratio counts as known better than to 0.01%, so none can take all the weight.
_LEAST_VARIANCE = 1e-8
_BORROWED_DF = 2  # what the usual scatter of the other hosts is worth, in degrees of freedom


def random_effects(values: Sequence[float], variances: Sequence[float]) -> Estimate:
    """The mean over all hosts like these, where each host has a true value of its own.

    The spread between hosts is Paule and Mandel's. The interval is Hartung and Knapp's, with
    their safeguard against becoming narrower than the plain one (Röver, Knapp and Friede, 2015).
    With this spread, that comes to the plain variance and one degree of freedom less than hosts.
    """
    df = len(values) - 1

    def fit(between: float) -> tuple[Estimate, float]:
        weights = [1 / (variance + between) for variance in variances]
        middle = fmean(values, weights)
        misfit = sum(w * (value - middle) ** 2 for w, value in zip(weights, values, strict=True))
        return Estimate(middle, 1 / sum(weights), df), misfit

    low, high = 0.0, (max(values) - min(values)) ** 2
    for _ in range(60):  # the misfit falls as the spread grows
        half = (low + high) / 2
        low, high = (half, high) if fit(half)[1] > df else (low, half)
    return fit(low)[0]


def _variance(host: Estimate) -> float:
    """The model takes each variance as known. This one gives the host's own, wider, interval."""
    return (host.reach() / _NORMAL.inv_cdf(0.975)) ** 2


def _moderated(hosts: Sequence[Estimate]) -> list[Estimate]:
    """Among many hosts, one has rounds that agree by luck, and it would outweigh all others.

    So a small variance is moved towards the usual one, the more so the fewer rounds it is from.
    """
    variances = [max(host.variance, _LEAST_VARIANCE) for host in hosts]
    usual = median(variances)
    return [
        host._replace(
            variance=own * max(usual / own, 1) ** (_BORROWED_DF / (host.df + _BORROWED_DF))
        )
        for host, own in zip(hosts, variances, strict=True)
    ]


def combined(hosts: Sequence[Estimate]) -> Estimate:
    hosts = _moderated(hosts)
    return random_effects([host.value for host in hosts], [_variance(host) for host in hosts])


def agreement_p_value(hosts: Sequence[Estimate], drifts: Sequence[float]) -> float:
    """The chance of ratios this far apart, if all hosts have the same true ratio.

    Cochran's test sees many small differences, and a test of the furthest host sees one large one.
    Each distance is turned from Student's t into a normal score, since a host has few rounds.
    `drifts` says how much of each distance the machine's own change could have made.
    """
    hosts = _moderated(hosts)
    middle = fmean([host.value for host in hosts], [1 / _variance(host) for host in hosts])
    p_values = [
        host._replace(value=max(abs(host.value - middle) - drift, 0.0)).p_value()
        for host, drift in zip(hosts, drifts, strict=True)
    ]
    squares = sum(_NORMAL.inv_cdf(max(p_value / 2, 1e-300)) ** 2 for p_value in p_values)
    return min(2 * chi_squared_tail(squares, len(hosts) - 1), 2 * len(hosts) * min(p_values), 1.0)


def chi_squared_tail(value: float, df: int) -> float:
    """The chance of a larger value, by the finite series for whole degrees of freedom."""
    if value <= 0:
        return 1.0
    half, is_odd = value / 2, df % 2 == 1
    powers = (step + (0.5 if is_odd else 0.0) for step in range(df // 2))
    series = sum(math.exp(p * math.log(half) - half - math.lgamma(p + 1)) for p in powers)
    return series + (math.erfc(math.sqrt(half)) if is_odd else 0.0)


def dividing_value(hosts: Sequence[Estimate]) -> float:
    """The highest value of the lower group, for the two groups that differ most from each other."""
    ordered = sorted(_moderated(hosts))
    values, weights = [host.value for host in ordered], [1 / _variance(host) for host in ordered]

    def separation(cut: int) -> float:
        gap = fmean(values[cut:], weights[cut:]) - fmean(values[:cut], weights[:cut])
        return gap**2 * sum(weights[:cut]) * sum(weights[cut:])

    cuts = [cut for cut in range(1, len(values)) if values[cut - 1] < values[cut]]
    return values[max(cuts, key=separation) - 1]
