"""Whether the machine itself changed between two sides that were measured in separate runs.

`Drift` describes a change that no estimate takes out, and `judging.py` widens the intervals by it.
"""

import math
import statistics
from typing import NamedTuple

from twinbench.compat import boot_controls
from twinbench.results.pooling import SideResults

# The limits for `Drift`. Stricter ones give fewer false claims on a machine that changed, and fewer
# verdicts. All three were chosen by judgement.
# A smaller change in the share of time that was stolen from the guest is ignored.
_STOLEN_CHANGE = 0.05
# A row may move this many times as much as the stolen time or a boot's control. That control is the
# mean of two kinds of work, and another program may slow only the kind that the row does.
_SENSITIVITY = 2
# With this much of a processor idle, a row of one process is assumed not to wait for one.
_FREE_PROCESSOR = 0.75


def is_before_and_after(baseline: SideResults, side: SideResults) -> bool:
    """Whether twinbench measured the two sides in separate runs, so that they took no turns."""
    return bool(baseline.boots and side.boots and not baseline.runs & side.runs)


def have_same_controls(*sides: SideResults) -> bool:
    """Whether the sides timed the same fixed work on the same host, so that the times compare."""
    kinds = {boot.host.control_kind for side in sides for boot in side.boots.values() if boot.host}
    return len(kinds) == 1 and len({side.facts("host.id") for side in sides}) == 1


class Drift(NamedTuple):
    """How the machine itself changed between the runs of two sides.

    Each pair holds the baseline's figure and the side's. It is None unless the figure really
    changed.
    """

    load: tuple[float, float] | None = None  # processors that other programs kept busy
    stolen: tuple[float, float] | None = None  # the share of the guest's time that others got
    control: tuple[float, float] | None = None  # seconds for the fixed work before each boot
    # The log ratio that the change of that control could explain. It is above zero if the machine
    # became faster.
    gain: float = 0.0
    has_free_processor: bool = False  # on both sides

    @property
    def allowance(self) -> float:
        """The largest log ratio that the change of the machine could explain."""
        if self.load:  # waiting for a processor can make a row a hundred times slower, or faster
            return math.inf
        stolen = abs(self.stolen[1] - self.stolen[0]) if self.stolen else 0.0
        return abs(self.gain) + _SENSITIVITY * stolen

    def against(self, is_faster: bool) -> float:
        """Returns the allowance against a claim that the side is faster, or that it is slower.

        A machine that became faster cannot explain a slower side, and the reverse.
        """
        return self.allowance if is_faster == (self.gain > 0) else self.allowance - abs(self.gain)

    def for_serial_row(self) -> "Drift":
        """Returns the drift for a row of one process that was adjusted by the controls.

        The controls already show what other programs do to such a row, as long as it never waits
        for a processor. So a change of load does not count if a processor was free.
        """
        return self._replace(load=None) if self.has_free_processor else self

    @property
    def machine_changed(self) -> bool:
        return bool(self.load or self.stolen or self.control)


def drift_between(baseline: SideResults, side: SideResults) -> Drift:
    """Returns how the machine changed between two sides from separate runs on one host.

    For any other two sides, it returns a `Drift` with no change.
    """
    sides = baseline, side
    before, after = ([boot.host for boot in s.boots.values() if boot.host] for s in sides)
    same_host = baseline.facts("host.id") == side.facts("host.id")
    if not (is_before_and_after(baseline, side) and same_host and before and after):
        return Drift()
    found = Drift()
    # If both sides timed controls between samples, `_adjusted_ratio` uses those instead.
    have_rests = all(any(boot.rests for boot in s.boots.values()) for s in sides)
    if have_same_controls(*sides) and not have_rests:
        control, gain = boot_controls.change(before, after, _SENSITIVITY)
        found = Drift(control=control, gain=gain)
    shares = [[b.stolen for b in s.boots.values() if b.stolen is not None] for s in sides]
    if all(shares):
        stolen = statistics.median(shares[0]), statistics.median(shares[1])
        if abs(stolen[1] - stolen[0]) > _STOLEN_CHANGE:
            found = found._replace(stolen=stolen)
    loads = baseline.background_load, side.background_load
    if abs(loads[1] - loads[0]) > after[0].busy_load:
        is_free = after[0].processors - max(loads) >= _FREE_PROCESSOR
        found = found._replace(load=loads, has_free_processor=is_free)
    return found
