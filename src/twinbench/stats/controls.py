"""The ratio of two sides that were measured at different times, corrected for the machine's drift.

Controls are fixed work that the host times between the samples. A row is regressed on the controls
within each side, and the part of the difference between the sides that the controls predict is
subtracted. This is regression adjustment, also known as control variates.

Drift that the controls miss may last for the whole of a side, so more samples do not average it
out. The interval is therefore set by how far the residuals wander, and not just by their number.
That part is an empirical rule and no textbook method.

All numbers here are logs of costs, so lower is better. The constants were chosen on `stream-idle`
and `stream-in-use` in benchmarks/recordings. benchmarks/power.py checks them on other recordings.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate

# A side's samples are cut into at most this many blocks, and each is replaced by its median. More
# blocks give the regression more points; longer blocks have less noise from single samples.
_MOST_BLOCKS = 24
# The fewest samples in a block, unless that would leave fewer than three blocks.
_LEAST_BLOCK = 3
# The prior's standard deviations around the usual slopes: for the slopes' sum, and for each slope.
# Larger ones let the data count for more. Noise in the controls biases fitted slopes towards zero
# (regression dilution), so the prior is tighter for the sum.
_PRIOR_SD_OF_SUM, _PRIOR_SD_OF_SLOPE = 0.25, 0.5
# Neighbouring blocks drift together, so the regression counts this many as one independent point. A
# higher value keeps the slopes nearer to the prior.
_VARIANCE_INFLATION = 2
# The standard error that drift causes, as a fraction of the standard deviation of the residuals.
# Raising this, or any of the allowances below, gives fewer false claims and finds fewer real
# changes.
_DRIFT_SHARE = 0.6
# For a row with several processes, that standard error is multiplied by 1 + this * the standard
# deviation. Such a row jumps between states, such as all processes on one core or not, and one
# state can last for a whole side.
_MULTIPROCESS_PENALTY = 6
# A row may follow the controls more or less closely between the sides than within them. So this
# fraction of the controls' change is added as a standard error.
_UNEXPLAINED_SHARE = 0.25
# A standard error that is always added, for drift that is too slow to show within a side.
_FLOOR, _FLOOR_WITHOUT_CONTROLS = 0.01, 0.03
# The degrees of freedom of the allowances that rest on the recordings and not on this run. It also
# limits those of the residuals.
_DF = 30


class Observation(NamedTuple):
    """One sample, or the median of a block of samples, with the controls that go with it."""

    cost: float
    controls: Mapping[str, float]
    session: int = 0


class Adjusted(NamedTuple):
    """The log ratio of the side's cost to the baseline's."""

    # With the drift taken out.
    estimate: Estimate
    # As it was measured.
    raw: float
    # The parts of the estimate's variance that more rounds would reduce: the baseline's, and the
    # side's.
    reducible: tuple[float, float]


def compare(
    baseline: Sequence[Observation],
    side: Sequence[Observation],
    usual_slopes: Mapping[str, float],
    *,
    is_serial: bool,
) -> Adjusted:
    """Returns the log ratio of the side's cost to the baseline's, adjusted by the controls.

    Each side needs at least two observations, in the order of time. `usual_slopes` names the
    controls that every observation has, each with the prior mean of its slope; it may be empty.
    `is_serial` says that the row runs one process at a time.

    The method assumes that the log cost is linear in the controls' logs, with the same slopes on
    both sides, and that the difference between the sides does not itself change the controls.
    """
    sides = [_blocks(points, usual_slopes) for points in (baseline, side)]
    before, after = (_centre(blocks, usual_slopes) for blocks in sides)
    moved = {name: after.controls[name] - before.controls[name] for name in usual_slopes}
    slopes, slope_variance = _fit_slopes(sides, usual_slopes, moved)

    def residual(point: Observation) -> float:
        return point.cost - sum(slope * point.controls[name] for name, slope in slopes.items())

    left = [[residual(block) for block in blocks] for blocks in sides]
    scatters = [_deviation_from_range(residuals) for residuals in left]
    scatter = max(scatters)
    drift = (
        _DRIFT_SHARE * scatter * (1 if is_serial else 1 + _MULTIPROCESS_PENALTY * scatter)
    ) ** 2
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
    # More rounds make longer blocks. That reduces the noise of single samples, but not the drift.
    noisier = scatters.index(scatter)
    points = (baseline, side)[noisier]
    jitter = (
        _successive_variance([residual(point) for point in points])
        * len(left[noisier])
        / len(points)
    )
    reducible = drift * min(jitter / scatter**2, 1) if scatter else 0.0
    return Adjusted(
        whole, after.cost - before.cost, (0.0, reducible) if noisier else (reducible, 0.0)
    )


def _blocks(points: Sequence[Observation], names: Mapping[str, float]) -> list[Observation]:
    """Returns the medians of blocks of consecutive observations."""
    count = min(max(len(points) // _LEAST_BLOCK, 3), len(points), _MOST_BLOCKS)
    return [
        Observation(
            statistics.median(point.cost for point in block),
            {name: statistics.median(point.controls[name] for point in block) for name in names},
        )
        for block in estimates.split(points, count)
    ]


def _centre(blocks: Sequence[Observation], names: Mapping[str, float]) -> Observation:
    """Returns the mean cost and the mean of each control."""
    controls = {name: fmean(block.controls[name] for block in blocks) for name in names}
    return Observation(fmean(block.cost for block in blocks), controls)


def _deviation_from_range(numbers: Sequence[float]) -> float:
    """Estimates a standard deviation from the range, so that one brief extreme counts in full.

    The expected range of that many normal numbers comes from Blom's approximation.
    """
    expected_range = 2 * NormalDist().inv_cdf((len(numbers) - 0.375) / (len(numbers) + 0.25))
    return (max(numbers) - min(numbers)) / expected_range


def _successive_variance(numbers: Sequence[float]) -> float:
    """Estimates a variance from successive differences (von Neumann), which ignores slow drift."""
    return fmean((b - a) ** 2 for a, b in itertools.pairwise(numbers)) / 2


def _fit_slopes(
    sides: Sequence[Sequence[Observation]], usual: Mapping[str, float], moved: Mapping[str, float]
) -> tuple[dict[str, float], float]:
    """Returns the slope on each control, and the variance of the adjustment that they give.

    This is Bayesian linear regression with a normal prior around the `usual` slopes. Each side is
    centred on its own mean, so the difference between the sides cannot affect the slopes. `moved`
    is the change in each control from the baseline to the side.
    """
    names, rows = list(usual), []
    for blocks in sides:
        centre = _centre(blocks, usual)
        for block in blocks:
            rows.append(
                ([block.controls[n] - centre.controls[n] for n in names], block.cost - centre.cost)
            )
    places, slopes = range(len(names)), list(usual.values())
    prior_precision = [
        [_PRIOR_SD_OF_SUM**-2 + (i == j) * _PRIOR_SD_OF_SLOPE**-2 for j in places] for i in places
    ]
    # The slopes depend on the noise variance, which is estimated from their residuals. So the two
    # are computed in turn, starting from zero slopes or the usual ones, whichever fit better.
    errors = min(
        [y for _, y in rows], [y - _dot(x, slopes) for x, y in rows], key=lambda e: _dot(e, e)
    )
    for _ in range(3):
        noise = (
            max(_dot(errors, errors) / max(len(rows) - 2, 1), _FLOOR**2 / 100) * _VARIANCE_INFLATION
        )
        precision = [
            [prior_precision[i][j] + sum(x[i] * x[j] for x, _ in rows) / noise for j in places]
            for i in places
        ]
        right_side = [
            _dot(prior_precision[i], [*usual.values()]) + sum(x[i] * y for x, y in rows) / noise
            for i in places
        ]
        slopes = _solve(precision, right_side)
        errors = [y - _dot(x, slopes) for x, y in rows]
    change = [moved[name] for name in names]
    return dict(zip(names, slopes, strict=True)), _dot(change, _solve(precision, change))


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    """Returns the dot product. `math.sumprod` needs Python 3.12, and twinbench supports 3.11."""
    return math.fsum(a * b for a, b in zip(one, other, strict=True))


def _solve(matrix: Sequence[Sequence[float]], right: Sequence[float]) -> list[float]:
    """Returns the x for which `matrix` times x is `right`, by Gauss-Jordan elimination.

    The matrix must be positive definite, so that no pivoting is needed. It has one row for each
    control, which is at most four. The standard library has no solver,
    `statistics.linear_regression` takes only one predictor and no prior, and numpy is too large a
    dependency for this.
    """
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for at in range(len(rows)):
        lead = [value / rows[at][at] for value in rows[at]]
        rows = [[a - row[at] * b for a, b in zip(row, lead, strict=True)] for row in rows]
        rows[at] = lead
    return [row[-1] for row in rows]
