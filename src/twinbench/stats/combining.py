"""A meta-analysis over hosts: one ratio from all of theirs, and a test of whether they differ.

Each host contributes an independent estimate of the same log ratio. Their samples are never pooled,
because a change can really be larger on one machine than on another.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median

from twinbench.stats.estimates import Estimate

_NORMAL = NormalDist()
# Hosts are weighted by the inverse of their variance, which can be zero. So no ratio counts as
# known better than to 0.01%. That is far below any usual threshold, and was chosen by judgement.
_LEAST_VARIANCE = 1e-8
# The weight of the hosts' median variance in `_moderated`, in degrees of freedom. More weight
# guards better against a host that only seems precise, and makes less use of one that is. Chosen by
# judgement.
_PRIOR_DF = 2


def combined(hosts: Sequence[Estimate]) -> Estimate:
    """Returns the mean log ratio for hosts like these, by a random-effects model.

    It needs at least two hosts, and treats them as a random sample of all such machines.
    """
    hosts = _moderated(hosts)
    return random_effects(
        [host.value for host in hosts], [_effective_variance(host) for host in hosts]
    )


def agreement_p_value(hosts: Sequence[Estimate], drifts: Sequence[float]) -> float:
    """Returns the p-value for the hypothesis that all hosts have the same true ratio.

    Two tests of heterogeneity are joined by Bonferroni's correction. Cochran's Q test finds many
    small differences, and a test of the most distant host finds a single large one. A host has few
    rounds, so its distance from the weighted mean is first converted from Student's t to a normal
    score.

    `drifts` has, for each host, how much of that distance a change in the machine could explain.
    """
    hosts = _moderated(hosts)
    middle = fmean(
        [host.value for host in hosts], [1 / _effective_variance(host) for host in hosts]
    )
    p_values = [
        host._replace(value=max(abs(host.value - middle) - drift, 0.0)).p_value()
        for host, drift in zip(hosts, drifts, strict=True)
    ]
    squares = sum(_NORMAL.inv_cdf(max(p_value / 2, 1e-300)) ** 2 for p_value in p_values)
    return min(2 * chi_squared_tail(squares, len(hosts) - 1), 2 * len(hosts) * min(p_values), 1.0)


def dividing_value(hosts: Sequence[Estimate]) -> float:
    """Returns the highest log ratio of the lower group, when the hosts are split into two.

    The split maximises the weighted variance between the groups, as in Otsu's method. The hosts
    must have at least two different values.
    """
    ordered = sorted(_moderated(hosts))
    values, weights = (
        [host.value for host in ordered],
        [1 / _effective_variance(host) for host in ordered],
    )

    def separation(cut: int) -> float:
        gap = fmean(values[cut:], weights[cut:]) - fmean(values[:cut], weights[:cut])
        return gap**2 * sum(weights[:cut]) * sum(weights[cut:])

    cuts = [cut for cut in range(1, len(values)) if values[cut - 1] < values[cut]]
    return values[max(cuts, key=separation) - 1]


def random_effects(values: Sequence[float], variances: Sequence[float]) -> Estimate:
    """Returns the mean of a random-effects model, in which each host has its own true value.

    The true values are assumed to be normally distributed, and `variances` to be known exactly. The
    variance between hosts is the Paule-Mandel estimate: the one at which the generalised Q
    statistic equals its degrees of freedom, or else zero.

    The interval is Hartung and Knapp's, modified so that it is never narrower than the plain one
    (Röver, Knapp and Friede, 2015). With Paule and Mandel's estimate, that is simply the plain
    variance, with one degree of freedom fewer than there are hosts.
    """
    df = len(values) - 1

    def fit(between: float) -> tuple[Estimate, float]:
        weights = [1 / (variance + between) for variance in variances]
        middle = fmean(values, weights)
        q_statistic = sum(
            w * (value - middle) ** 2 for w, value in zip(weights, values, strict=True)
        )
        return Estimate(middle, 1 / sum(weights), df), q_statistic

    low, high = 0.0, (max(values) - min(values)) ** 2
    for _ in range(60):  # Bisection: Q falls as the variance between hosts grows.
        half = (low + high) / 2
        low, high = (half, high) if fit(half)[1] > df else (low, half)
    return fit(low)[0]


def _effective_variance(host: Estimate) -> float:
    """Returns the variance whose normal 95% interval is as wide as the host's t interval.

    The model takes each variance as known. This allows for its being estimated from few rounds.
    """
    return (host.margin_of_error() / _NORMAL.inv_cdf(0.975)) ** 2


def _moderated(hosts: Sequence[Estimate]) -> list[Estimate]:
    """Returns the estimates with each small variance raised towards the hosts' median variance.

    Among many hosts, one will happen to have rounds that agree closely, and it would outweigh all
    others. The fewer degrees of freedom a variance has, the further it is raised. None is lowered.
    """
    variances = [max(host.variance, _LEAST_VARIANCE) for host in hosts]
    usual = median(variances)
    return [
        host._replace(variance=own * max(usual / own, 1) ** (_PRIOR_DF / (host.df + _PRIOR_DF)))
        for host, own in zip(hosts, variances, strict=True)
    ]


def chi_squared_tail(value: float, df: int) -> float:
    """Returns the probability that a chi-squared variable exceeds `value`.

    The standard library lacks this distribution. For whole degrees of freedom it is a finite sum.
    """
    if value <= 0:
        return 1.0
    half, is_odd = value / 2, df % 2 == 1
    powers = (step + (0.5 if is_odd else 0.0) for step in range(df // 2))
    series = sum(math.exp(p * math.log(half) - half - math.lgamma(p + 1)) for p in powers)
    return series + (math.erfc(math.sqrt(half)) if is_odd else 0.0)
