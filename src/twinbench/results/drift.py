"""Whether the machine itself changed between two sides that were not interleaved."""

import math
import statistics
from typing import NamedTuple

from twinbench.results.pooling import SideResults
from twinbench.stats import estimates

_CONTROL_CHANGE = math.log(1.05)  # a smaller one is not worth a warning
_CONTROL_JUMP = math.log(1.5)  # a larger one needs no statistics
_STOLEN_CHANGE = 0.05
# A neighbour may slow only one of the two halves of the control, and all of a row.
_SENSITIVITY = 2


class Drift(NamedTuple):
    """Each pair is the baseline's figure and the side's. It is there only if it really changed."""

    load: tuple[float, float] | None = None  # processors that other programs kept busy
    stolen: tuple[float, float] | None = None  # the share of the guest's processor time
    control: tuple[float, float] | None = None  # seconds for the fixed work
    allowance: float = 0.0  # in logs: how much of a difference this could explain
    # The part of that which has a direction: above zero if the control became faster.
    gain: float = 0.0

    def against(self, is_faster: bool) -> float:
        """The allowance for one claim. A machine that sped up explains no slowdown."""
        return self.allowance if is_faster == (self.gain > 0) else self.allowance - abs(self.gain)

    @property
    def machine_changed(self) -> bool:
        return bool(self.load or self.stolen or self.control)


def is_before_and_after(baseline: SideResults, side: SideResults) -> bool:
    return bool(baseline.boots and side.boots and not baseline.runs & side.runs)


def between(baseline: SideResults, side: SideResults) -> Drift:
    sides = baseline, side
    before, after = ([boot.host for boot in s.boots.values() if boot.host] for s in sides)
    same_host = baseline.facts("host.id") == side.facts("host.id")
    if not (is_before_and_after(baseline, side) and same_host and before and after):
        return Drift()
    found = Drift()
    if len({state.control_kind for state in (*before, *after)}) == 1:
        times = [state.control for state in before], [state.control for state in after]
        control = statistics.geometric_mean(times[0]), statistics.geometric_mean(times[1])
        gain = math.log(control[0] / control[1])
        is_sure = min(map(len, times)) > 1 and estimates.unpaired(*times).chance() < 0.05
        if abs(gain) > (_CONTROL_CHANGE if is_sure else _CONTROL_JUMP):
            found, gain = Drift(control=control), _SENSITIVITY * gain
        found = found._replace(allowance=abs(gain), gain=gain)
    shares = [[b.stolen for b in s.boots.values() if b.stolen is not None] for s in sides]
    if all(shares):
        stolen = statistics.median(shares[0]), statistics.median(shares[1])
        if (change := abs(stolen[1] - stolen[0])) > _STOLEN_CHANGE:
            found = found._replace(stolen=stolen, allowance=found.allowance + _SENSITIVITY * change)
    load = statistics.median(s.load for s in before), statistics.median(s.load for s in after)
    if abs(load[1] - load[0]) > after[0].busy_load:
        # Waiting for a processor can make a row a hundred times slower, or even faster.
        found = found._replace(load=load, allowance=math.inf)
    return found
