"""The host's connection to a running guest: a process whose output is read line by line.

A guest may hang or print without end, so every wait has a time limit and every buffer a size.
"""

import contextlib
import math
import queue
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Self, cast

from twinbench.core import limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.model import masking

# How much of the guest's other output is kept for an error message. Chosen by judgement.
_TAIL = 16 * limits.KIB

# Returns the cause of a lost guest and a remedy. It gets the output that was not a record, and the
# standard error.
Diagnose = Callable[[bytes, bytes], tuple[str, str]]


class Channel:
    """Starts the process that runs a guest, and reads the records that it prints.

    The process is killed when the `with` block ends. If the block raised nothing, the process first
    gets `grace` seconds to exit by itself.
    """

    def __init__(
        self,
        command: process.Command,
        diagnose: Diagnose,
        *,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        grace: float = 0,
    ) -> None:
        self.started_at = time.monotonic()
        # Ctrl-C must reach only us: a guest that died of it would look like a failed benchmark.
        self._process = process.start(command, env, cwd, hears_ctrl_c=False)
        # From this time on the monotonic clock, `record` raises OutOfTimeError.
        self.cut_off_at = math.inf
        self._diagnose = diagnose
        self._grace = grace
        self._lines: queue.Queue[tuple[bytes, float]] = queue.Queue(64)
        self._closed = False
        self._stray = self._errors = b""
        Background(lambda: self._feed(stdin))
        self._readers = [Background(self._read_lines), Background(self._read_errors)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0 if error else self._grace)
        finally:
            self._closed = True
            self._process.kill()
            self._process.wait()

    def _feed(self, data: bytes) -> None:
        with contextlib.suppress(OSError), cast(IO[bytes], self._process.stdin) as stream:
            stream.write(data)

    def _read_lines(self) -> None:
        with cast(IO[bytes], self._process.stdout) as stream:
            line = b"\n"
            while line and not self._closed:
                line = stream.readline(limits.GUEST_LINE_BYTES)
                arrived = time.monotonic()
                while not self._closed:
                    with contextlib.suppress(queue.Full):
                        self._lines.put((line, arrived), timeout=0.5)
                        break

    def _read_errors(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            while chunk := stream.readline(_TAIL):
                self._errors = (self._errors + chunk)[-_TAIL:]

    def record(self, mark: bytes, seconds: float) -> tuple[list[str], float]:
        """Waits for the next record. Returns its words after `mark`, and the time when it arrived.

        Raises GuestLostError if the guest ends, or sends no record for this many seconds.
        """
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if time.monotonic() > self.cut_off_at:
                raise OutOfTimeError
            try:
                line, arrived = self._lines.get(timeout=0.5)
            except queue.Empty:
                continue
            if not line:
                self._readers[1].finished_within(2)
                raise self._lost("the guest stopped before its script had ended")
            if line.startswith(mark) and line.rstrip().endswith(b" ."):
                return line.decode("ascii", "replace").split()[1:-1], arrived
            # Blank lines are dropped, since the runner prints one before each record. But wsl.exe
            # writes its messages in UTF-16, where this byte is half of a line ending.
            if line != b"\n" or self._stray.endswith(b"\r\0"):
                self._stray = (self._stray + line)[-_TAIL:]
        raise self._lost(f"the guest said nothing for {seconds:g} s")

    def _lost(self, what: str) -> "GuestLostError":
        cause, hint = self._diagnose(self._stray, self._errors)
        return GuestLostError(f"{what}\n{masking.hidden(cause)}".rstrip(), hint)


class GuestLostError(TwinbenchError):
    """The guest died or hung."""


class OutOfTimeError(Exception):
    """The run has reached its time limit. The guest is not at fault."""
