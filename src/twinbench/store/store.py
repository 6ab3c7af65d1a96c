"""Files addressed by their SHA-256."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from twinbench.core import compression, files
from twinbench.core.home import Home, file_mutex
from twinbench.core.privacy import hide_passwords

# --------------------------------------------------------------------------------------------------
# Files addressed by their SHA-256.


class Store:
    """Entries appear by rename, whole or not at all, so two processes need no lock."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.receipts = home.root / "receipts"
        self._sound: set[str] = set()

    def path(self, sha256: str) -> Path:
        own, other = self._home.store / sha256, self._home.reads_from
        return other.store / sha256 if other and not own.exists() else own

    def has(self, sha256: str) -> bool:
        """Reads the entry: a damaged one counts as missing, and the next `add` replaces it."""
        if sha256 not in self._sound:
            try:
                if files.sha256_of(self.path(sha256)) != sha256:
                    return False
            except FileNotFoundError:
                return False
            self._sound.add(sha256)
        return True

    def adopt(self, partial: Path, sha256: str) -> None:
        """Takes over a scratch file whose hash the caller has just computed."""
        self._home.store.mkdir(exist_ok=True)
        try:
            files.replace(partial, self._home.store / sha256)
        except PermissionError:  # Windows: another process stored it first and has it open
            if not self.has(sha256):
                raise
        self._sound.add(sha256)

    def share(self, path: Path, sha256: str) -> bool:
        """Stores a scratch file that another program still needs, if it has this hash."""
        if files.sha256_of(path) != sha256:
            return False
        twin = self._home.scratch("input")
        try:
            os.link(path, twin)
        except OSError:  # a file system without hard links
            shutil.copyfile(path, twin)
        self.adopt(twin, sha256)
        return True

    def remember(self, checksum: str, sha256: str) -> None:
        """Notes that an entry passed a publisher's `checksum`, where that is not its SHA-256."""
        receipt = self._receipt(checksum)
        receipt.parent.mkdir(exist_ok=True)
        receipt.write_text(sha256, "ascii")  # one that a kill cuts short counts as absent

    def recall(self, checksum: str) -> tuple[str, int] | None:
        """The hash and size of the entry that passed `checksum`, if it is still there and sound."""
        with contextlib.suppress(FileNotFoundError):
            sha256 = self._receipt(checksum).read_text("latin-1")
            if re.fullmatch(r"[0-9a-f]{64}", sha256) and self.has(sha256):
                return sha256, self.path(sha256).stat().st_size
        return None

    def _receipt(self, checksum: str) -> Path:
        return self.receipts / hashlib.sha256(checksum.encode()).hexdigest()

    def add(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Stores content, and returns its hash and size."""
        partial = self._home.scratch("input")
        digest = hashlib.sha256()
        with partial.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            size = file.tell()
        self.adopt(partial, digest.hexdigest())
        return digest.hexdigest(), size

    def add_file(self, path: Path) -> str:
        sha256 = files.sha256_of(path)
        if self.has(sha256):
            return sha256
        with open(files.long_path(path), "rb") as file:
            return self.add(compression.stored(file, os.fstat(file.fileno()).st_size))[0]


# --------------------------------------------------------------------------------------------------
# The file that a download grows in. After a failure or a kill, the next command resumes it.


class PartialDownload:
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
def growing(url: str, target: Path, home: Home | None) -> Iterator[PartialDownload]:
    """The file is at `target` when the block has ended well. With no `home`, nothing is kept."""
    with _claimed(url, home) as path:
        if path is None:
            with target.open("wb") as file:
                yield PartialDownload(file)
            return
        label = path.with_suffix(".version")
        try:
            with path.open("ab") as file:
                yield PartialDownload(file, label)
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
