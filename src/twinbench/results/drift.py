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
_FREE_PROCESSOR = 0.75


class Drift(NamedTuple):
    """Each pair is the baseline's figure and the side's. It is there only if it really changed."""

    load: tuple[float, float] | None = None  # processors that other programs kept busy
    stolen: tuple[float, float] | None = None  # the share of the guest's processor time
    control: tuple[float, float] | None = None  # seconds for the fixed work before each boot
    gain: float = 0.0  # in logs, what the control could explain: above zero if it became faster
    has_free_processor: bool = False  # on both sides

    @property
    def allowance(self) -> float:
        """In logs: how much of a difference this could explain."""
        if self.load:  # waiting for a processor can make a row a hundred times slower, or faster
            return math.inf
        stolen = abs(self.stolen[1] - self.stolen[0]) if self.stolen else 0.0
        return abs(self.gain) + _SENSITIVITY * stolen

    def against(self, is_faster: bool) -> float:
        """The allowance for one claim. A machine that sped up explains no slowdown."""
        return self.allowance if is_faster == (self.gain > 0) else self.allowance - abs(self.gain)

    def for_serial_row(self) -> "Drift":
        """Controls between the samples show what other programs do to a row of one process, as
        long as it never waits for a processor."""
        return self._replace(load=None) if self.has_free_processor else self

    @property
    def machine_changed(self) -> bool:
        return bool(self.load or self.stolen or self.control)


def is_before_and_after(baseline: SideResults, side: SideResults) -> bool:
    return bool(baseline.boots and side.boots and not baseline.runs & side.runs)


def has_same_controls(*sides: SideResults) -> bool:
    kinds = {boot.host.control_kind for side in sides for boot in side.boots.values() if boot.host}
    return len(kinds) == 1 and len({side.facts("host.id") for side in sides}) == 1


def load(side: SideResults) -> float:
    """The processors that other programs kept busy. The side has a record of the host."""
    if rests := [rest.load for boot in side.boots.values() for rest in boot.rests]:
        return max(statistics.fmean(rests), 0.0)
    return statistics.median(boot.host.load for boot in side.boots.values() if boot.host)


def between(baseline: SideResults, side: SideResults) -> Drift:
    sides = baseline, side
    before, after = ([boot.host for boot in s.boots.values() if boot.host] for s in sides)
    same_host = baseline.facts("host.id") == side.facts("host.id")
    if not (is_before_and_after(baseline, side) and same_host and before and after):
        return Drift()
    found = Drift()
    # Controls between the samples are taken out of each row instead.
    have_rests = all(any(boot.rests for boot in s.boots.values()) for s in sides)
    if has_same_controls(*sides) and not have_rests:
        times = [state.control for state in before], [state.control for state in after]
        control = statistics.geometric_mean(times[0]), statistics.geometric_mean(times[1])
        found = Drift(gain=math.log(control[0] / control[1]))
        is_sure = min(map(len, times)) > 1 and estimates.unpaired(*times).chance() < 0.05
        if abs(found.gain) > (_CONTROL_CHANGE if is_sure else _CONTROL_JUMP):
            found = Drift(control=control, gain=_SENSITIVITY * found.gain)
    shares = [[b.stolen for b in s.boots.values() if b.stolen is not None] for s in sides]
    if all(shares):
        stolen = statistics.median(shares[0]), statistics.median(shares[1])
        if abs(stolen[1] - stolen[0]) > _STOLEN_CHANGE:
            found = found._replace(stolen=stolen)
    loads = load(baseline), load(side)
    if abs(loads[1] - loads[0]) > after[0].busy_load:
        is_free = after[0].processors - max(loads) >= _FREE_PROCESSOR
        found = found._replace(load=loads, has_free_processor=is_free)
    return found
