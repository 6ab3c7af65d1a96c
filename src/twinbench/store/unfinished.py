"""The file that a download grows in. After a failure or a kill, the next command resumes it."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from twinbench.core import files
from twinbench.core.home import Home, file_mutex
from twinbench.core.privacy import hide_passwords


class Part:
    """`version` is the server's name for the content, such as its ETag. It may be empty."""

    def __init__(self, file: IO[bytes], label: Path | None = None) -> None:
        self.file = file
        self._label = label
        self.version = label.read_text("latin-1") if label and label.exists() else ""
        if not self.version:  # nothing could show that the server's file is still the same
            self.start_anew("")

    def start_anew(self, version: str) -> None:
        self.file.seek(0)
        self.file.truncate()
        self.version = version
        if self._label and version:
            self._label.write_text(version, "latin-1")
        elif self._label:
            self._label.unlink(missing_ok=True)


def kept(home: Home) -> list[Path]:
    return files.matching(home.root / "unfinished", r"[0-9a-f]{64}(\.version|\.lock)?")


@contextlib.contextmanager
def growing(url: str, target: Path, home: Home | None) -> Iterator[Part]:
    """The file is at `target` when the block has ended well. With no `home`, nothing is kept."""
    with _claimed(url, home) as path:
        if path is None:
            with target.open("wb") as file:
                yield Part(file)
            return
        label = path.with_suffix(".version")
        try:
            with path.open("ab") as file:
                yield Part(file, label)
            files.replace(path, target)
        finally:
            if not (label.exists() and path.exists() and path.stat().st_size):
                label.unlink(missing_ok=True)
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def _claimed(url: str, home: Home | None) -> Iterator[Path | None]:
    """Yields nothing if another download has that address's file."""
    if home is None:
        yield None
        return
    path = home.root / "unfinished" / hashlib.sha256(hide_passwords(url).encode()).hexdigest()
    path.parent.mkdir(exist_ok=True)
    mutex = path.with_suffix(".lock")
    with file_mutex(mutex, wait=False) as ours:
        try:
            yield path if ours else None
        finally:
            if ours:
                with contextlib.suppress(OSError):  # on Windows, releasing it removes it
                    mutex.unlink()
