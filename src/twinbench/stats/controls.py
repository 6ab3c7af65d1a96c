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
import statistics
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
# A row that fills this much memory also depends on where its pages lie, which no control shows, and
# which can stay the same for a whole run. It gets this further standard error. In two real runs on
# equal sides, copies of 1 GiB were steady within each run, and differed by 8% between them.
_MUCH_MEMORY, _PLACEMENT_ERROR = 2**30, 0.028
# The degrees of freedom of these allowances, which rest on the recordings and not on this run.
_DF = 30


def adjusted(
    shift: Estimate,
    changes: Mapping[str, float],
    load_change: float,
    *,
    is_serial: bool,
    peak_memory: int,
) -> Estimate:
    """Returns a row's shift between two sides without the drift, and with an allowance for it.

    `changes` has the shift of each control between the same sides, and may be empty. `load_change`
    is the change in the share of the processors that other programs used. `is_serial` says that the
    row runs one process at a time, and `peak_memory` is in bytes. The method assumes that the
    difference between the sides does not itself change the controls.
    """
    single = [change for name, change in changes.items() if name not in THREADED]
    drift = statistics.fmean(single) if single else 0.0
    errors = [_FLOOR_WITHOUT_CONTROLS]
    if single:
        disagreement = max(single) - min(single)
        errors = [_FLOOR, _SLOPE_DEVIATION * drift, _DISAGREEMENT_SHARE * disagreement]
    if peak_memory >= _MUCH_MEMORY:
        errors.append(_PLACEMENT_ERROR)
    if not is_serial:
        threaded = (changes.get(name, 0.0) for name in THREADED)
        errors += [_THREADED_SHARE * change for change in (*threaded, load_change)]
    own = Estimate(shift.value, _VARIANCE_INFLATION * shift.variance, min(shift.df, _DF))
    return estimates.total([own, Estimate(-_SLOPE * drift, math.hypot(*errors) ** 2, _DF)])
