"""Looking at the host before each boot, and waiting briefly if it is busy."""

import time

from twinbench.backends import host_state
from twinbench.core.reporter import Reporter
from twinbench.model import flags, values
from twinbench.model.run_data import HostState

_WAIT_SECONDS = 5.0
_FRESH_SECONDS = 5.0
_MOST_WAITING = 0.05  # of a run's time


class HostWatch:
    def __init__(self, reporter: Reporter, budget: float) -> None:
        """`budget` is the run's time in seconds, or 0 if it has no limit."""
        self._reporter = reporter
        chosen = flags.variable("TWINBENCH_CALM_SECONDS", lambda text: values.number(text, 0, 3600))
        self._patience = _WAIT_SECONDS if chosen is None else chosen
        if budget:
            self._patience = min(self._patience, _MOST_WAITING * budget)
        self._latest: tuple[float, HostState] | None = None
        self._may_wait_at = 0.0

    def before_boot(self, *, interleaved: bool) -> HostState:
        """Interleaved sides need no control, so their short boots may share one look."""
        if interleaved and self._latest and time.monotonic() - self._latest[0] < _FRESH_SECONDS:
            return self._latest[1]
        state = host_state.probe()
        if state.is_busy and self._patience and time.monotonic() >= self._may_wait_at:
            state = self._wait()
        self._latest = time.monotonic(), state
        return state

    def _wait(self) -> HostState:
        started, state = time.monotonic(), host_state.probe()
        if state.is_busy:  # and not just for a moment
            self._reporter.note(
                f"Other programs keep {state.load:.1f} of {state.processors} processors busy, "
                f"which would disturb the measurement. Waiting up to {self._patience:g} s."
            )
        while state.is_busy and time.monotonic() - started < self._patience:
            time.sleep(0.25)
            state = host_state.probe()
        if state.is_busy:
            self._reporter.note("The host is still busy. Going on, and recording its load.")
            self._patience = 0  # waiting has not helped, so it would not next time
        self._may_wait_at = time.monotonic() + (time.monotonic() - started) / _MOST_WAITING
        return state
