"""Comparing two series of samples state by state.

Many rows jump between a few sharp states. A pipe is fast while both of its processes share a cache,
and slow while they do not. A median or a mean then mostly shows how often each state occurred,
which varies by chance. So this module estimates the *shift*: how far one series must be moved to
lie best on the other. Each state is then compared with itself.

How well two series lie on each other is their *overlap*: the Bhattacharyya coefficient of their
kernel densities, which is 1 for equal densities and 0 for disjoint ones. Maximising it is minimum
Hellinger distance estimation (Beran, 1977). For a row with one state, it agrees with the mean.

A shift cannot see a change in how often each state occurs, and `ratio_of_means` can. All series are
in the order of time. They hold logs, except where a function says otherwise.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate

# The constants were chosen on the `stream-*` and `unseen-*` recordings in benchmarks/recordings.
# benchmarks/power.py checks them on other recordings.

# The kernel's bandwidth is this share of the usual step from one sample to the next, which is the
# noise within a state. A wider kernel gives a steadier density, and merges nearby states.
_BANDWIDTH_IN_STEPS = 0.7
# States that are closer than this count as one. A lower value costs time and gains no precision.
_LEAST_BANDWIDTH = 0.01
# With n samples, the bandwidth is at least this many standard deviations divided by n. A few
# samples cannot show states, and a narrow kernel would ignore those that lie apart from the rest.
_SAMPLES_FOR_STATES = 4
# A peak of the overlap at "no change" is taken seriously if it is at least this share of the
# highest peak. A lower share gives fewer false claims, and misses more of the real changes that are
# about as large as the gap between two states. With this one, it is enough that one sample in nine
# was in the other side's state.
_PLAUSIBLE_OVERLAP = 0.3
# A series is cut into this many blocks to see how far it wanders. Fewer would show slower drift,
# and leave fewer degrees of freedom.
_BLOCKS = 9
# In a mean, a sample counts as at most this many times the median. A higher limit notices rarer
# slow states, but lets a single stall keep a row open for longer. Chosen by judgement.
_MOST_COST = 3

# A normal kernel on a grid whose step is its standard deviation.
_KERNEL = {offset: math.exp(-offset * offset / 2) for offset in range(-4, 5)}
# The overlap is interpolated at these places in each step of that grid.
_PLACES = [(place - 4.5) / 10 for place in range(10)]


def shift(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Returns the shift from one series to another that was measured at another time.

    Each possible shift gets a weight, its overlap raised to a power that grows with the number of
    independent samples. The result is the mean and the variance of the shifts by those weights. So
    the interval takes in a second shift that fits nearly as well.

    If one series was mostly in a fast state and the other in a slow one, the best shift may lay
    those two on each other. So if the states also match with no shift, the interval includes zero.
    """
    bandwidth = _bandwidth(before, after)
    overlaps = _overlaps(before, after, bandwidth)
    counts = [_independent_samples(series) for series in (before, after)]
    count = max(statistics.harmonic_mean(counts) - 1, 1)  # Bessel's correction
    steps, variance = _weighted_shift(overlaps, count)
    # The kernel has widened each state by its bandwidth, which adds this variance but no error.
    variance = max(variance - 2 / count, 0.0) * bandwidth**2
    between_medians = statistics.median(after) - statistics.median(before)
    means = (
        estimates.mean(series)._replace(df=max(own - 1, 1))
        for series, own in zip((before, after), counts, strict=True)
    )
    df = estimates.total([*means]).df  # Welch's, since one series may be far noisier than the other
    found = Estimate(between_medians + steps * bandwidth, variance, df)
    if _has_peak_near(overlaps, round(-between_medians / bandwidth)):
        return estimates.widened_to_cover(found, [Estimate(0.0, 0.0, found.df)])
    return found


def paired_shift(before: Sequence[Sequence[float]], after: Sequence[Sequence[float]]) -> Estimate:
    """Returns the shift between sides that took turns. Each has its samples by group of turns.

    The variance is the jackknife's: the shift is estimated again without each group in turn. Both
    sides lose the same stretch of time, so the noise that they shared cancels.
    """
    pooled = [[*itertools.chain(*groups)] for groups in (before, after)]
    bandwidth, count = _bandwidth(*pooled), min(map(_independent_samples, pooled))

    def without(left_out: int | None) -> float:
        one, other = (
            [value for at, group in enumerate(groups) if at != left_out for value in group]
            for groups in (before, after)
        )
        steps, _ = _weighted_shift(_overlaps(one, other, bandwidth), count)
        return statistics.median(other) - statistics.median(one) + steps * bandwidth

    spread = estimates.mean([without(at) for at in range(len(before))])
    return Estimate(without(None), spread.variance * spread.df**2, spread.df)


def ratio_of_means(before: Sequence[Sequence[float]], after: Sequence[Sequence[float]]) -> Estimate:
    """Returns the log ratio of the mean costs of sides that took turns, by group of turns.

    The arguments hold costs, and not their logs.
    """
    one, other = _relative_means(before), _relative_means(after)
    differences = [b - a for a, b in zip(one[1], other[1], strict=True)]
    return estimates.mean(differences)._replace(value=other[0] - one[0])


def ratio_of_means_apart(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """Like `ratio_of_means`, for two series of costs that were measured at different times."""
    sides = (_relative_means(_blocks(series)) for series in (before, after))
    one, other = (estimates.mean(shares)._replace(value=level) for level, shares in sides)
    return estimates.total([other, -one])


def _relative_means(groups: Sequence[Sequence[float]]) -> tuple[float, list[float]]:
    """Returns the log of the mean cost, and each group's mean as a multiple of that mean."""
    most = _MOST_COST * statistics.median(itertools.chain(*groups))
    means = [statistics.fmean(min(cost, most) for cost in group) for group in groups]
    whole = statistics.fmean(means)
    return math.log(whole), [mean / whole for mean in means]


def _blocks(series: Sequence[float]) -> list[Sequence[float]]:
    return estimates.split(series, min(_BLOCKS, len(series)))


def _bandwidth(*both: Sequence[float]) -> float:
    steps = [abs(b - a) for series in both for a, b in itertools.pairwise(series)]
    for_few = (_SAMPLES_FOR_STATES * math.sqrt(estimates.mean(s).variance / len(s)) for s in both)
    return max(_LEAST_BANDWIDTH, _BANDWIDTH_IN_STEPS * statistics.median(steps), *for_few)


def _independent_samples(series: Sequence[float]) -> float:
    """Returns the effective sample size, by the method of batch means.

    It is below the number of samples if neighbours are alike. Ranks stand in for the values, so
    that a stalled sample has no effect.
    """
    ordered = sorted(series)
    rank = {value: at for at, value in enumerate(ordered)}
    ranks = [rank[value] for value in series]
    of_blocks = estimates.mean([statistics.fmean(block) for block in _blocks(ranks)]).variance
    of_samples = estimates.mean(ranks).variance
    return len(series) * (of_samples / of_blocks if of_blocks > of_samples else 1)


def _overlaps(before: Sequence[float], after: Sequence[float], step: float) -> dict[int, float]:
    """Returns the overlap at each shift, in grid steps from the difference of the medians."""
    found: dict[int, float] = defaultdict(float)
    others = _root_density(after, step).items()
    for place, height in _root_density(before, step).items():
        for other_place, other_height in others:
            found[other_place - place] += height * other_height
    return found


def _has_peak_near(overlaps: Mapping[int, float], place: int) -> bool:
    """Whether the overlap has a plausible local maximum within one step of this place."""
    least = _PLAUSIBLE_OVERLAP * max(overlaps.values())
    return any(
        overlaps.get(at, 0) >= max(least, overlaps.get(at - 1, 0), overlaps.get(at + 1, 0))
        for at in (place - 1, place, place + 1)
    )


def _root_density(series: Sequence[float], step: float) -> dict[int, float]:
    """Returns the square root of the kernel density, on a grid around the median."""
    middle = statistics.median(series)
    counts: dict[int, float] = defaultdict(float)
    for value in series:  # each value is shared between the two nearest points of the grid
        place, fraction = divmod((value - middle) / step, 1)
        counts[int(place)] += 1 - fraction
        counts[int(place) + 1] += fraction
    density: dict[int, float] = defaultdict(float)
    for point, count in counts.items():
        for offset, weight in _KERNEL.items():
            density[point + offset] += count * weight
    total = sum(density.values())
    return {point: math.sqrt(height / total) for point, height in density.items()}


def _weighted_shift(overlaps: Mapping[int, float], samples: float) -> tuple[float, float]:
    """Returns the mean and the variance of the shift, in steps, for this many samples a side.

    The power of `2 * samples` makes the variance that of a difference of means, if both series are
    normal.
    """
    best = max(overlaps.values())
    weights = [(at, (overlap / best) ** (2 * samples)) for at, overlap in _interpolated(overlaps)]
    total = sum(weight for _, weight in weights)
    mean = sum(at * weight for at, weight in weights) / total
    return mean, sum((at - mean) ** 2 * weight for at, weight in weights) / total


def _interpolated(overlaps: Mapping[int, float]) -> Iterator[tuple[float, float]]:
    """Yields shifts and their overlaps on a finer grid, by a parabola through each three points."""
    for at, here in overlaps.items():
        below, above = overlaps.get(at - 1, 0.0), overlaps.get(at + 1, 0.0)
        slope, curvature = (above - below) / 2, (above + below) / 2 - here
        for place in _PLACES:
            yield at + place, max(here + slope * place + curvature * place**2, 0.0)
