"""The ratio of two sides that were measured at different times, corrected for the machine's drift.

Controls are fixed work that the host times between the samples. If they took longer on one side,
the machine itself was slower then, and a share of their change is subtracted from the row's. How
closely a row follows the controls is not known: a system call follows them fully, and a wait for a
disk not at all. So the more they changed, the wider the interval.

All numbers here are logs of costs, so lower is better. The constants were chosen on the `stream-*`
and `unseen-*` recordings in benchmarks/recordings. benchmarks/power.py checks them on others. A
larger allowance gives fewer false claims, and finds fewer real changes.
"""

import math
from collections.abc import Mapping

from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate

# The controls that use two threads. They show how the host places work on its processors.
THREADED = ("pair", "wake")

# The share of the single-threaded controls' change that a row is assumed to follow, and the
# standard deviation of that share. The interval then covers any share from none to all. A slope
# that was fitted for each row found no more changes on the recordings, and made more false claims.
_SLOPE, _SLOPE_DEVIATION = 0.6, 0.33
# A row may follow copying and not computing, or the reverse. So this share of the difference
# between their changes is a standard error.
_DISAGREEMENT_SHARE = 0.25
# For a row with several processes, this share of the change in each threaded control, and in the
# host's load, is a standard error. Such a row can move either way with them, so nothing is
# subtracted.
_THREADED_SHARE = 0.5
# Some drift is too slow to show within a side, so the row's own variance is multiplied by this.
_VARIANCE_INFLATION = 1.5
# A standard error that is always added, for slow drift that not even the controls show.
_FLOOR, _FLOOR_WITHOUT_CONTROLS = 0.01, 0.03
# The degrees of freedom of these allowances, which rest on the recordings and not on this run.
_DF = 30


def adjusted(
    shift: Estimate,
    changes: Mapping[str, Estimate],
    load_change: float,
    *,
    is_serial: bool,
    further_error: float,
) -> Estimate:
    """Returns a row's shift between two sides without the drift, and with an allowance for it.

    `changes` has the shift of each control between the same sides, and may be empty. `load_change`
    is the change in the share of the processors that other programs used. `is_serial` says that the
    row runs one process at a time. `further_error` is the standard error of any other drift that
    the row is known to have. The method assumes that the difference between the sides does not
    itself change the controls.
    """
    drift, errors = 0.0, [further_error, _FLOOR_WITHOUT_CONTROLS]
    if {"compute", "copy"} <= changes.keys():
        compute, copy = changes["compute"], changes["copy"]
        # In real runs, copying changed by 10% while no row did. A row that is steadier than that
        # control cannot be following it fully, so less of that change counts.
        followed = (
            math.sqrt(shift.variance / copy.variance) if shift.variance < copy.variance else 1
        )
        disagreement = followed * (copy.value - compute.value)
        drift = compute.value + disagreement / 2
        errors = [further_error, _FLOOR, _SLOPE_DEVIATION * drift]
        errors.append(_DISAGREEMENT_SHARE * disagreement)
    if not is_serial:
        threaded = (changes[name].value for name in THREADED if name in changes)
        errors += [_THREADED_SHARE * change for change in (*threaded, load_change)]
    own = Estimate(shift.value, _VARIANCE_INFLATION * shift.variance, min(shift.df, _DF))
    return estimates.total([own, Estimate(-_SLOPE * drift, math.hypot(*errors) ** 2, _DF)])
