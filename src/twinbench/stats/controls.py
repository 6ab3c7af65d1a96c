"""The ratio of two sides that were measured at different times, with the machine's drift taken out.

Controls are fixed work that is timed between the samples. A row's slope on each control is fitted
within the sides, and what the controls' change then explains is removed, as with control variates.
What they leave unexplained within a side may last for all of another side, so it does not average
out: it sets the width of the interval. All numbers here are logs of costs, where lower is better.

The constants were chosen on `stream-idle` and `stream-in-use` in benchmarks/recordings.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate

_MOST_BLOCKS = 24  # of a side; each is the median of some samples in a row
_LEAST_BLOCK = 3  # samples, if that leaves three blocks
# Before the data speak, a row is taken to slow as much as the controls for one processor do. Noise
# in the controls makes fitted slopes too flat, so this belief is firm for their sum.
_SUM_DOUBT, _SLOPE_DOUBT = 0.25, 0.5
_BLOCKS_PER_DRAW = 2  # neighbouring blocks drift together
# A side's mean drifts by this share of its blocks' scatter. Where a row has several processes,
# wide scatter comes from jumps between states, such as all on one core or not. One state can last
# for a whole side, so that scatter counts more.
_DRIFT_SHARE, _JUMPINESS = 0.6, 6
_UNEXPLAINED_SHARE = 0.25  # of the controls' change, which a row may follow more or less closely
_FLOOR, _FLOOR_WITHOUT_CONTROLS = 0.01, 0.03  # drift that is too slow to show within a side
_DF = 30  # for the parts that rest on the recordings, and not on this run


class Observation(NamedTuple):
    """A sample, or a block of them."""

    cost: float
    controls: Mapping[str, float]
    session: int = 0


class Adjusted(NamedTuple):
    estimate: Estimate  # of the side's cost over the baseline's
    raw: float  # the same, as it was measured
    reducible: tuple[float, float]  # the variance that more rounds of each side would wear down


def compare(
    baseline: Sequence[Observation],
    side: Sequence[Observation],
    usual_slopes: Mapping[str, float],
    *,
    is_serial: bool,
) -> Adjusted:
    """Every point has the controls in `usual_slopes`. Each side needs at least two points."""
    sides = [_blocks(points, usual_slopes) for points in (baseline, side)]
    before, after = (_centre(blocks, usual_slopes) for blocks in sides)
    moved = {name: after.controls[name] - before.controls[name] for name in usual_slopes}
    slopes, slope_variance = _fit(sides, usual_slopes, moved)

    def residual(point: Observation) -> float:
        return point.cost - sum(slope * point.controls[name] for name, slope in slopes.items())

    left = [[residual(block) for block in blocks] for blocks in sides]
    scatters = [_scatter(residuals) for residuals in left]
    scatter = max(scatters)
    drift = (_DRIFT_SHARE * scatter * (1 if is_serial else 1 + _JUMPINESS * scatter)) ** 2
    drift = max(drift, sum(estimates.mean(residuals).variance for residuals in left))
    followed = sum(max(abs(slopes[n]), usual_slopes[n]) * moved[n] ** 2 for n in moved)
    floor = _FLOOR if moved else _FLOOR_WITHOUT_CONTROLS
    rest = slope_variance + _UNEXPLAINED_SHARE**2 * followed + floor**2
    df = min(sum(map(len, left)) - 2, _DF)
    whole = estimates.total(
        [Estimate(fmean(left[1]) - fmean(left[0]), drift, df), Estimate(0, rest, _DF)]
    )
    by_session = [
        [
            [math.exp(residual(p)) for p in same]
            for _, same in itertools.groupby(points, lambda p: p.session)
        ]
        for points in (baseline, side)
    ]
    if between_sessions := estimates.between_session_variance(by_session):
        whole = estimates.total([whole, between_sessions])
    # Longer blocks lose the scatter from sample to sample, and none of the drift.
    noisier = scatters.index(scatter)
    points = (baseline, side)[noisier]
    jitter = _jitter([residual(point) for point in points]) * len(left[noisier]) / len(points)
    reducible = drift * min(jitter / scatter**2, 1) if scatter else 0.0
    return Adjusted(
        whole, after.cost - before.cost, (0.0, reducible) if noisier else (reducible, 0.0)
    )


def _blocks(points: Sequence[Observation], names: Mapping[str, float]) -> list[Observation]:
    count = min(max(len(points) // _LEAST_BLOCK, 3), len(points), _MOST_BLOCKS)
    return [
        Observation(
            statistics.median(point.cost for point in block),
            {name: statistics.median(point.controls[name] for point in block) for name in names},
        )
        for block in estimates.split(points, count)
    ]


def _centre(blocks: Sequence[Observation], names: Mapping[str, float]) -> Observation:
    controls = {name: fmean(block.controls[name] for block in blocks) for name in names}
    return Observation(fmean(block.cost for block in blocks), controls)


def _scatter(numbers: Sequence[float]) -> float:
    """A standard deviation from the range, so that one visit to another state counts in full."""
    usual_range = 2 * NormalDist().inv_cdf((len(numbers) - 0.375) / (len(numbers) + 0.25))
    return (max(numbers) - min(numbers)) / usual_range


def _jitter(numbers: Sequence[float]) -> float:
    """The variance from one number to the next."""
    return fmean((b - a) ** 2 for a, b in itertools.pairwise(numbers)) / 2


def _fit(
    sides: Sequence[Sequence[Observation]], usual: Mapping[str, float], moved: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """The slopes by Bayesian least squares, and the variance of the adjustment that they give."""
    names, rows = list(usual), []
    for blocks in sides:
        centre = _centre(blocks, usual)
        for block in blocks:
            rows.append(
                ([block.controls[n] - centre.controls[n] for n in names], block.cost - centre.cost)
            )
    places, slopes = range(len(names)), list(usual.values())
    belief = [[_SUM_DOUBT**-2 + (i == j) * _SLOPE_DOUBT**-2 for j in places] for i in places]
    # The weight of the data depends on how well the slopes fit them, so the two are found in turn.
    errors = min(
        [y for _, y in rows], [y - _dot(x, slopes) for x, y in rows], key=lambda e: _dot(e, e)
    )
    for _ in range(3):
        noise = (
            max(_dot(errors, errors) / max(len(rows) - 2, 1), _FLOOR**2 / 100) * _BLOCKS_PER_DRAW
        )
        precision = [
            [belief[i][j] + sum(x[i] * x[j] for x, _ in rows) / noise for j in places]
            for i in places
        ]
        pull = [
            _dot(belief[i], [*usual.values()]) + sum(x[i] * y for x, y in rows) / noise
            for i in places
        ]
        slopes = _solve(precision, pull)
        errors = [y - _dot(x, slopes) for x, y in rows]
    change = [moved[name] for name in names]
    return dict(zip(names, slopes, strict=True)), _dot(change, _solve(precision, change))


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return math.fsum(a * b for a, b in zip(one, other, strict=True))


def _solve(matrix: Sequence[Sequence[float]], right: Sequence[float]) -> list[float]:
    """Gauss and Jordan's elimination. The matrix is positive definite, so it needs no pivoting."""
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for at in range(len(rows)):
        lead = [value / rows[at][at] for value in rows[at]]
        rows = [[a - row[at] * b for a, b in zip(row, lead, strict=True)] for row in rows]
        rows[at] = lead
    return [row[-1] for row in rows]
