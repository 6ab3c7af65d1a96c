"""A file's bytes and mode as an image gets them, the same from a Windows or a Linux checkout."""

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.store.store import Store
from twinbench.work import folder

# Files with these suffixes, and scripts, get LF line ends, because source code means the same with
# either kind. Any other file may be data, so its bytes are kept.
_SOURCE = (".go", ".mod", ".sum", ".work", ".c", ".h", ".s", ".sh")
# About the largest source file whose line ends are converted. The conversion holds the whole file
# in memory. Chosen by judgement, not measured. A change could change the hashes in locks.
_LARGEST_TEXT = 16 * limits.MIB


class _ContentSummary(NamedTuple):
    sha256: str
    size: int
    mode: int
    is_text: bool


class Content:
    """The content of one file on the host, read when it is first needed.

    Only a summary is kept, so that thousands of these take little memory.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    @functools.cached_property
    def summary(self) -> _ContentSummary:
        data, is_whole = self._read()
        if is_whole:
            sha256 = hashlib.sha256(data).hexdigest()
            return _ContentSummary(sha256, len(data), mode_of(data), as_text(data) is not None)
        size = os.path.getsize(files.long_path(self._path))
        if size > limits.DOWNLOAD_BYTES:
            raise TwinbenchError(
                f"{self._path} is over the limit of {limits.show(limits.DOWNLOAD_BYTES)}",
                f"Split it, or name it in {folder.IGNORE_FILE} to leave it out.",
            )
        return _ContentSummary(files.sha256_of(self._path), size, mode_of(data), is_text=False)

    def text(self) -> str:
        return self._read()[0].decode()

    def has_hash(self, sha256: str) -> bool:
        """Returns whether the file has this hash, with converted or with original line ends.

        Both count, because the first release locked some source files without converting them.
        """
        return sha256 == self.summary.sha256 or sha256 == files.sha256_of(self._path)

    def add_to(self, store: Store, sha256: str) -> None:
        """Copies the file into the store, in the form that has the hash `sha256`."""
        if store.has(sha256):
            return
        data, is_whole = self._read()
        if is_whole and hashlib.sha256(data).hexdigest() == sha256:
            store.add([data])
        elif store.add_file(self._path) != sha256:
            raise TwinbenchError(
                f"{self._path} changed while it was being read",
                f"Stop what writes to it, or name it in {folder.IGNORE_FILE} to leave it out.",
            )

    def _read(self) -> tuple[bytes, bool]:
        """Returns the start of the file, and whether that is all of it. Source gets LF line
        ends.
        """
        with open(files.long_path(self._path), "rb") as file:
            data = file.read(limits.EMBEDDED_FILE_BYTES + 1)
            is_source = self._path.suffix in _SOURCE or data.startswith(b"#!")
            if is_source and len(data) > limits.EMBEDDED_FILE_BYTES:
                data += file.read(_LARGEST_TEXT)
            is_whole = not file.read(1)
        if is_whole and is_source and as_text(data) is not None:
            data = data.replace(b"\r\n", b"\n")
        return data, is_whole


def as_text(data: bytes) -> str | None:
    """Returns the data as text, or None if it has a NUL byte or is not UTF-8."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def mode_of(start: bytes) -> int:
    """Returns the mode for a file that begins with `start`: scripts and programs are executable.

    The content decides, because Windows keeps no modes.
    """
    return 0o755 if start.startswith((b"#!", b"\x7fELF")) else 0o644
