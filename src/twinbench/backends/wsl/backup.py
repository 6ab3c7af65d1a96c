"""Replaces the user's `.wslconfig` during a run, and puts it back even after a crash.

The user's file is renamed and never rewritten, so its bytes, times and permissions survive. A
record lists the hashes of what twinbench wrote in its place. That is how a restore tells
twinbench's file from one that the user has edited since. The record and the mutex lie beside
`.wslconfig`, where any twinbench finds them, whatever its TWINBENCH_HOME.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from twinbench.core import files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import file_mutex
from twinbench.core.reporter import Reporter


def _location() -> Path:
    return Path(os.environ.get("TWINBENCH_WSLCONFIG") or os.path.expanduser("~/.wslconfig"))


class WslconfigBackup:
    """Call `write` inside a `held` block. The end of the block restores the user's file."""

    def __init__(self, reporter: Reporter) -> None:
        self.path = _location()
        self._reporter = reporter
        self._original = self._beside("original")
        self._record = self._beside("record")

    def _beside(self, what: str) -> Path:
        return self.path.with_name(f"{self.path.name}.twinbench-{what}")

    def is_pending(self) -> bool:
        """Returns whether the file has been replaced and not yet restored."""
        return os.path.exists(self._record)  # Path.exists raises if the folder is unreadable

    def check(self) -> str:
        """The check for `doctor`. Raises if a restore is pending, or left a copy to merge."""
        if self.is_pending():
            raise TwinbenchError(
                f"twinbench has replaced {self.path}, and has not yet put your own file back",
                "A run is still using it, or was killed. The first command after that run puts "
                "your file back.",
            )
        if copies := sorted(self.path.parent.glob(f"{self.path.name}.twinbench-yours-*")):
            raise TwinbenchError(
                f"it was edited during a run, so your earlier file was kept as {copies[0]}",
                f"Merge what you want into {self.path}, and delete the copy.",
            )
        return "twinbench has left no changes in it"

    @contextlib.contextmanager
    def _lock(self) -> Iterator[bool]:
        """Tries to take the mutex without waiting, and yields whether that worked."""
        path = self._beside("lock")
        with file_mutex(path, wait=False) as ours:
            try:
                yield ours
            finally:
                if ours:
                    with contextlib.suppress(OSError):  # on Windows, releasing it removes it
                        path.unlink()

    def recover(self) -> None:
        """Finishes the restore of a run that was killed. A live run is left alone."""
        if self.is_pending():
            with self._lock() as ours:
                if ours and self._restore():
                    self._reporter.note(
                        f"An interrupted run had replaced {self.path}; it is back as it was. "
                        "It takes effect after the next `wsl --shutdown`."
                    )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs from changing the file, and restores it when the block ends."""
        with self._lock() as ours:
            if not ours:
                raise TwinbenchError(
                    f"another twinbench run holds {self.path}", "Try again when it has finished."
                )
            self._restore()
            try:
                yield
            finally:
                with process.ignoring_ctrl_c():  # a second Ctrl-C must not cut this short
                    self._restore()

    def _written(self) -> list[str]:
        """Returns the hashes of all contents that twinbench has written to `.wslconfig`."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            return list(json.loads(self._record.read_bytes())["written"])
        return []

    def _is_ours_or_absent(self) -> bool:
        return not self.path.exists() or files.sha256_of(self.path) in self._written()

    def write(self, content: bytes) -> None:
        """Replaces `.wslconfig` with `content`. The first call moves the user's file aside.

        The record is saved before each change, so a restore works after a crash at any point.
        """
        first = not self.is_pending()
        if not first and not self._is_ours_or_absent():
            raise TwinbenchError(
                f"{self.path} was edited during the run", "Leave it alone until the run has ended."
            )
        if first and os.path.lexists(self._original):  # its record was deleted
            self._set_aside()
        written = sorted({*self._written(), hashlib.sha256(content).hexdigest()})
        if first:
            # The record lists no hash until the user's file has moved. That file might equal
            # `content`, and a restore would then remove it as twinbench's own.
            self._save_record([])
            if os.path.lexists(self.path):
                files.rename(self.path, self._original)
        self._save_record(written)
        files.write_atomically(self.path, content)

    def _save_record(self, written: list[str]) -> None:
        files.write_atomically(self._record, json.dumps({"format": 1, "written": written}).encode())

    def _restore(self) -> bool:
        """Puts the user's file back, unless they have edited ours. Returns whether it did."""
        if not self.is_pending():
            return False
        moved = os.path.lexists(self._original)
        restored = self._is_ours_or_absent()
        if restored:
            files.remove(self.path)
            self._save_record([])
            if moved:
                files.rename(self._original, self.path)
        elif moved:
            self._set_aside()
        elif self._written():
            self._reporter.note(
                f"{self.path} was edited after twinbench wrote it, so it stays as it is. You had "
                "none before; it may still hold twinbench's limits."
            )
        for stray in self.path.parent.glob(f".{self.path.name}*.partial"):
            files.remove(stray)
        files.remove(self._record)
        return restored

    def _set_aside(self) -> None:
        """Keeps the user's earlier file under a new name, and tells them where it is."""
        copy = self._beside(f"yours-{files.unique_name()}")
        files.rename(self._original, copy)
        self._reporter.note(
            f"{self.path} was edited after twinbench replaced it, so it stays as it is, and may "
            f"still hold twinbench's limits. Your earlier file is {copy}."
        )
