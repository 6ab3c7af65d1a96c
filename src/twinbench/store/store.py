"""The store: a folder of files, each named by its SHA-256.

Downloads that are on their way there are kept too, so that a later command can resume them.
"""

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


class Store:
    """Adds and finds files by their hash.

    A file appears by a rename, whole or not at all, so several processes need no mutex.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self.receipts = home.root / "receipts"
        self._sound: set[str] = set()  # the hashes whose files this command has already checked
        self.temporary: dict[str, Path] = {}  # by hash: the files that go when this command ends

    def path(self, sha256: str) -> Path:
        """Returns where the file with this hash is, or would be. It is not checked."""
        if sha256 in self.temporary:
            return self.temporary[sha256]
        own, other = self._home.store / sha256, self._home.reads_from
        return other.store / sha256 if other and not own.exists() else own

    def has(self, sha256: str) -> bool:
        """Returns whether the file is there, and really has this hash.

        The first call reads the whole file. A damaged one counts as missing, so it gets replaced.
        """
        if sha256 not in self._sound:
            try:
                if files.sha256_of(self.path(sha256)) != sha256:
                    return False
            except FileNotFoundError:
                return False
            self._sound.add(sha256)
        return True

    def adopt(self, partial: Path, sha256: str) -> None:
        """Moves a scratch file into the store. The caller must have just computed its hash."""
        self._home.store.mkdir(exist_ok=True)
        try:
            files.replace(partial, self._home.store / sha256)
        except PermissionError:  # Windows: another process stored it first and has it open
            if not self.has(sha256):
                raise
        self.temporary.pop(sha256, None)
        self._sound.add(sha256)

    def share(self, path: Path, sha256: str) -> bool:
        """Stores a scratch file and leaves it in place too. Returns False if its hash is wrong."""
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
        """Records that a stored file matches a publisher's `checksum` of another kind.

        With this receipt, `recall` can find the file when only that checksum is known.
        """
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

    def add(self, chunks: Iterable[bytes], *, temporary: bool = False) -> tuple[str, int]:
        """Stores content, and returns its hash and size.

        Temporary content stays in this command's scratch folder, and is removed with it.
        """
        partial = self._home.scratch("input")
        digest = hashlib.sha256()
        with partial.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            size = file.tell()
        if temporary:
            self.temporary[digest.hexdigest()] = partial
        else:
            self.adopt(partial, digest.hexdigest())
        return digest.hexdigest(), size

    def add_file(self, path: Path) -> str:
        """Stores a copy of a file, and returns its hash."""
        sha256 = files.sha256_of(path)
        if self.has(sha256):
            return sha256
        with open(files.long_path(path), "rb") as file:
            return self.add(compression.stored(file, os.fstat(file.fileno()).st_size))[0]


class PartialDownload:
    """The open file that a download appends to.

    `version` is the server's name for the content, such as its ETag, and is saved in the file
    `label`. Without a version, the download starts from zero.
    """

    def __init__(self, file: IO[bytes], label: Path | None = None) -> None:
        self.file = file
        self._label = label
        self.version = label.read_text("latin-1") if label and label.exists() else ""
        if not self.version:  # nothing could show that the server's file is still the same
            self.start_anew("")

    def start_anew(self, version: str) -> None:
        """Empties the file, to receive the content that has this version."""
        self.file.seek(0)
        self.file.truncate()
        self.version = version
        if self._label and version:
            self._label.write_text(version, "latin-1")
        elif self._label:
            self._label.unlink(missing_ok=True)


def partial_downloads(home: Home) -> list[Path]:
    """Returns the files of unfinished downloads, for `clean`."""
    return files.matching(home.root / "unfinished", r"[0-9a-f]{64}(\.version|\.lock)?")


@contextlib.contextmanager
def resumable_download(url: str, target: Path, home: Home | None) -> Iterator[PartialDownload]:
    """Yields the file for downloading `url`, and moves it to `target` if the block succeeds.

    After a failure or a kill, the file stays in `home` for the next command to resume. With no
    `home`, it is written straight to `target`.
    """
    with _partial_path(url, home) as path:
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
def _partial_path(url: str, home: Home | None) -> Iterator[Path | None]:
    """Yields the path for the URL's partial file, or None with no home or if it is in use."""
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
