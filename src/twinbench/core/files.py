"""Reading, writing and removing files so that a crash leaves nothing half done."""

import codecs
import contextlib
import glob
import hashlib
import ntpath
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError

# How long to wait for a file that another program has open. A longer time would outlast slower
# virus scans, and delay the error if the file stays open. The value was chosen by judgement.
_IN_USE_SECONDS = 5.0
# Windows' codes for: access denied, sharing violation, lock violation, folder not empty.
_IN_USE = (5, 32, 33, 145)
_SHORT_PATH = 247  # the most characters that every call of Windows takes without a prefix


def long_path(path: str | Path) -> str:
    """Returns the form of a user's path to give to the system, however long the path is.

    Unless the machine has LongPathsEnabled, Windows answers that a file with a long path does not
    exist. The prefix lifts that limit. Messages and comparisons use the path without it.
    """
    return with_windows_prefix(str(path)) if os.name == "nt" else str(path)


def with_windows_prefix(path: str) -> str:
    """Returns the path with Windows' prefix for long paths, if it is long enough to need it."""
    whole = ntpath.abspath(path)
    if len(whole) <= _SHORT_PATH or whole.startswith(("\\\\?\\", "\\\\.\\")):
        return path
    return rf"\\?\UNC{whole[1:]}" if whole.startswith("\\\\") else rf"\\?\{whole}"


def is_file(path: str | Path) -> bool:
    return os.path.isfile(long_path(path))


def is_folder(path: str | Path) -> bool:
    return os.path.isdir(long_path(path))


@contextlib.contextmanager
def _reading(path: Path, limit: int) -> Iterator[IO[bytes]]:
    try:
        with open(long_path(path), "rb") as file:
            _check_size(path, os.fstat(file.fileno()).st_size, limit)
            yield file
    except OSError as error:
        raise TwinbenchError(f"cannot read {path}: {error.strerror}", "Check the path.") from None


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise TwinbenchError(
            f"{path} is larger than the limit of {limits.show(limit)} for this kind of file",
            "Check that it is the file you meant.",
        )


def read_capped(path: Path, limit: int) -> bytes:
    """Returns a file's bytes, or raises if there are more than `limit`."""
    data = bytearray()
    with _reading(path, limit) as file:
        # Reading in pieces needs no more memory than the file's size, however high the limit is.
        while len(data) <= limit and (piece := file.read(limits.MIB)):
            data += piece
    _check_size(path, len(data), limit)  # a pipe has no size to go by
    return bytes(data)


def lines(path: Path, limit: int) -> Iterator[bytes]:
    """Yields the lines that are not blank, without holding the whole file in memory."""
    size = 0
    with _reading(path, limit) as file:
        while chunk := file.read(limits.MIB) + file.readline(limits.MIB):
            _check_size(path, size := size + len(chunk), limit)
            yield from re.findall(rb"\S[^\r\n]*", chunk)


def decode_text(data: bytes, origin: object) -> str:
    """Decodes UTF-8 or UTF-16, with or without a BOM. `origin` names the data in an error."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TwinbenchError(
            f"{origin}:{line}: this is not UTF-8 or UTF-16 text",
            "Save the file as UTF-8 (in Excel: 'CSV UTF-8').",
        ) from None


def read_text(path: Path, limit: int) -> str:
    return decode_text(read_capped(path, limit), path)


def sha256_of(path: Path) -> str:
    with open(long_path(path), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unique_name() -> str:
    """Returns 12 random hexadecimal digits."""
    return os.urandom(6).hex()


def matching(folder: Path, pattern: str) -> list[Path]:
    """Returns the entries of a folder whose whole names match a regular expression, sorted."""
    return sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name))


def real_path(path: Path) -> str:
    """Returns the path to give to another program. The file or its folder must exist already.

    Windows redirects what the Microsoft Store's Python writes under AppData, and other programs see
    only the place that it was redirected to.
    """
    return os.path.realpath(path)


def _retry_while_in_use(change: Callable[[], object]) -> None:
    """Calls `change`, and tries again for a while if Windows says that the file is in use.

    On Windows an open file cannot be renamed or removed, and virus scanners open new files.
    """
    deadline = time.monotonic() + _IN_USE_SECONDS
    while True:
        try:
            change()
            return
        except OSError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def rename(source: Path, target: Path) -> None:
    """Renames a file or folder. Nothing may exist at `target`: use `replace` for that."""
    _retry_while_in_use(lambda: source.rename(target))


def replace(source: Path, target: Path) -> None:
    _retry_while_in_use(lambda: source.replace(target))


def remove(path: Path) -> None:
    """Removes a file, if it exists."""
    _retry_while_in_use(lambda: path.unlink(missing_ok=True))


def partial_of(path: Path, tag: str) -> Path:
    """Returns the temporary name under which `replacing` writes `path`."""
    return path.with_name(f".{path.name}.{tag}.partial")


def output(path: Path, tag: str = "") -> contextlib.AbstractContextManager[IO[bytes]]:
    """Opens a file that the user named as an output, like `replacing`.

    But a link is followed and not replaced, and a pipe or a device is written to directly.
    """
    if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
        return path.open("ab")
    return replacing(Path(os.path.realpath(path)) if path.is_symlink() else path, tag)


@contextlib.contextmanager
def replacing(path: Path, tag: str = "") -> Iterator[IO[bytes]]:
    """Yields a temporary file, which replaces `path` once it is whole and on the disk.

    If the block fails, `path` is unchanged. `tag` is a part of the temporary file's name.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path)
        partial = partial_of(path, tag or unique_name())
        file = partial.open("xb")
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace(partial, path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        remove(partial)


def _remove_abandoned(path: Path) -> None:
    """Removes the temporary files that killed commands left for `path`.

    One that has not changed for ten minutes is assumed to have no writer any more.
    """
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 12}.partial"):
        with contextlib.suppress(OSError):
            if time.time() - partial.stat().st_mtime > 600:
                partial.unlink()


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def remove_tree(path: Path) -> None:
    """Like `shutil.rmtree`, but also for read-only folders and overlayfs's work folder."""
    try:
        _remove_own_tree(path)
    except PermissionError:
        from twinbench.core import user_ids

        if not user_ids.remove_tree(path):  # a guest's accounts may own some of it
            raise


def _remove_own_tree(path: Path) -> None:
    pending, folders = [path], []
    while pending:
        item = pending.pop()
        try:
            if stat.S_ISDIR(item.lstat().st_mode):
                item.chmod(0o700)
                folders.append(item)
                pending.extend(item.iterdir())
            else:
                remove(item)
        except FileNotFoundError:
            continue
    for folder in reversed(folders):
        with contextlib.suppress(FileNotFoundError):
            _retry_while_in_use(folder.rmdir)


def is_plain_relative(path: str) -> bool:
    """Whether `path` stays below whatever folder it is joined to, on Windows too."""
    has_unsafe_character = re.search(r"[\\:\x00-\x1f\x7f-\x9f\ud800-\udfff]", path)
    return not has_unsafe_character and all(part.strip(". ") for part in path.split("/"))
