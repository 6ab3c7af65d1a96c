"""The machine's drift between two runs, where the older one timed no controls between samples.

Such a run has only one control, which the host timed before each boot. That is too coarse to take
out of a row. It can only show that the machine's speed changed, and so hold back a verdict.
"""

import math
import statistics
from collections.abc import Sequence

from twinbench.model.run_data import HostState
from twinbench.stats import estimates

# Both were chosen by judgement. Lower values would hold back more verdicts on a steady machine.
_LEAST_CHANGE = math.log(1.05)  # a smaller one is ignored, even if it is significant
_EVIDENT_CHANGE = math.log(1.5)  # a larger one counts without a test


def change(
    before: Sequence[HostState], after: Sequence[HostState], sensitivity: float
) -> tuple[tuple[float, float] | None, float]:
    """Returns the control's two mean times if they really differ, and the speed-up in logs that
    the control could explain. A real change may move a row `sensitivity` times as much."""
    times = [state.control for state in before], [state.control for state in after]
    means = statistics.geometric_mean(times[0]), statistics.geometric_mean(times[1])
    gain = math.log(means[0] / means[1])
    is_significant = min(map(len, times)) > 1 and estimates.unpaired(*times).p_value() < 0.05
    if abs(gain) > (_LEAST_CHANGE if is_significant else _EVIDENT_CHANGE):
        return means, sensitivity * gain
    return None, gain
