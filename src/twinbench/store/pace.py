"""How long twinbench waits for a mirror: without end while data flows, and briefly otherwise."""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import TypeVar

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import for_each

T = TypeVar("T")
R = TypeVar("R")
Note = Callable[[str], object]

PAUSES = (0.3, 1.0, 2.0, 4.0)  # seconds before each new try, while no try gets any further
_BUSY_FACTOR = 8  # a server that throttles, as the snapshot services do, needs longer pauses
_LONGEST_PAUSE = 20.0
POLL_SECONDS = 0.1
# A download that needs this long for its next `_STEP_BYTES` is reported, or given up on.
NOTICE_SECONDS = 10.0
GIVE_UP_SECONDS = 90.0
_STEP_BYTES = 16 * limits.KIB
_GRACE_SECONDS = 5.0


def pause(failures: int, is_busy: bool, asked_for: float) -> float:
    """The seconds to wait after this many tries in a row got no further."""
    usual = PAUSES[failures - 1] * (_BUSY_FACTOR if is_busy else 1) if failures else 0
    return min(max(usual, asked_for), _LONGEST_PAUSE)


class Watch:
    """Follows one download through all of its tries."""

    def __init__(self, name: str, note: Note) -> None:
        self._name = name
        self._note = note
        self._step_began = monotonic()
        self._received_before = 0
        self._reported = False

    def excuse_delay(self) -> None:
        """The mirror is not to blame for the time until now."""
        self._step_began = monotonic()

    def check(self, received: int) -> None:
        """Call this often, with the number of bytes that have arrived in all."""
        if received - self._received_before >= _STEP_BYTES:
            self._step_began, self._received_before = monotonic(), received
        waited = monotonic() - self._step_began
        lately = f"{received - self._received_before} bytes in {waited:.0f} s"
        if waited >= NOTICE_SECONDS and not self._reported:
            self._reported = True
            self._note(
                f"The download of {self._name} is slow or has stalled ({lately}). "
                f"Still trying; it is given up after {GIVE_UP_SECONDS:.0f} s like this."
            )
        if waited >= GIVE_UP_SECONDS:
            raise TwinbenchError(f"cannot download {self._name}: the mirror has stalled ({lately})")


def download_each(download: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """`for_each`, but after a failure the downloads under way get a moment to reach the store."""
    return for_each(download, items, workers, _GRACE_SECONDS)
