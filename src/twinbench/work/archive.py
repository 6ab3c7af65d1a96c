"""Writing the tar of a copy of work, and checking its limits.

Copies of folders (`copies.py`) and of commits (`commits.py`) share this code, so that the same
files give the same content hash from either source.
"""

import enum
import hashlib
import itertools
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from twinbench.core import files, limits, privacy, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.work.file_content import mode_of
from twinbench.work.folder import IGNORE_FILE, listed_names

LEAVE_OUT = f"To leave out files that the command does not need, list them in {IGNORE_FILE}."
# How many files a note names. More would hide other output. Chosen by judgement, not measured.
_MOST_NAMED = 5


class Head(NamedTuple):
    """The name, modification time and mode of one member of the tar."""

    name: bytes
    time: int
    mode: Callable[[bytes], int] = mode_of  # gives a file's mode from its first bytes


class LineEnds(enum.Enum):
    """Whether CR LF is kept, changed to LF only in a script, or changed to LF in any file."""

    KEPT = enum.auto()
    LF_IN_SCRIPTS = enum.auto()
    LF = enum.auto()


class Archive:
    """Produces the bytes of each member of the tar, and hashes the content as it goes.

    Add files and links sorted by the bytes of their names, and then the folders in the order of
    `parent_folders`. `times` must hold the modification time of every member.

    The tar keeps only the order of those times, which is all that `make` looks at. Real times would
    not work: a tar holds whole seconds, and a guest's clock may be behind the host's. The times
    that are written are all in the past, and later than those of the image's own files.
    """

    def __init__(self, times: Iterable[int]) -> None:
        self._times = {time: tar.MTIME + rank for rank, time in enumerate(sorted(set(times)), 1)}
        self._scripts: list[str] = []
        self.content = hashlib.sha256()  # as in Git, folders themselves do not count

    def folder(self, head: Head) -> bytes:
        return self._header(head, Kind.FOLDER)

    def link(self, head: Head, target: bytes) -> bytes:
        return self._header(head, Kind.SYMLINK, link=target)

    def file(self, head: Head, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
        rest = iter(content)
        start = next(rest, b"")
        yield self._header(head, Kind.FILE, head.mode(start), size)
        for piece in itertools.chain([start], rest):
            self.content.update(piece)
            yield piece
        yield bytes(tar.padding(size))

    def host_file(self, head: Head, path: str, line_ends: LineEnds) -> Iterator[bytes]:
        """Yields the member for a file on the host. Raises an error if it changes while it is
        read.
        """
        try:
            with open(files.long_path(path), "rb") as file:
                # The size in a folder's listing can be out of date on Windows.
                before = os.fstat(file.fileno())
                yield from self.file(head, *self._read(head, file, before.st_size, line_ends))
                after = os.fstat(file.fileno())
                is_steady = before.st_mtime_ns == after.st_mtime_ns
                is_whole = before.st_size == file.tell() == after.st_size
        except OSError as error:
            raise TwinbenchError(f"cannot read {path}: {error.strerror}", LEAVE_OUT) from None
        except EOFError:
            is_steady = is_whole = False
        if not (is_steady and is_whole):
            raise TwinbenchError(
                f"{path} changed while it was being copied",
                f"Stop whatever writes to it, or name it in {IGNORE_FILE} to leave it out.",
            )

    def describe_scripts(self, origin: str) -> str:
        """Returns a note on the scripts whose line ends were changed, or an empty string."""
        names = short_list(self._scripts)
        return names and f"In the copy of {origin}, CR LF becomes LF in these scripts: {names}"

    def _read(
        self, head: Head, file: IO[bytes], size: int, line_ends: LineEnds
    ) -> tuple[int, Iterable[bytes]]:
        """Returns the size and the content of a file after its line ends are converted."""
        if line_ends is LineEnds.LF:
            shorter = sum(map(len, _with_lf(read_chunks(file, size))))
            file.seek(0)
            return shorter, _with_lf(read_chunks(file, size))
        if line_ends is LineEnds.KEPT or size > limits.MIB:
            return size, read_chunks(file, size)
        whole = file.read(size)
        if _is_script_from_windows(head.name, whole):
            whole = whole.replace(b"\r\n", b"\n")
            self._scripts.append(os.fsdecode(head.name))
        return len(whole), [whole]

    def _header(
        self, head: Head, kind: Kind, mode: int = 0o755, size: int = 0, link: bytes = b""
    ) -> bytes:
        if kind is not Kind.FOLDER:
            self.content.update(b"%s\0%s\0%o\0%d\0" % (head.name, link, mode, size))
        # Latin-1 carries a name's bytes through unchanged.
        info = tarfile.TarInfo("./" + head.name.decode("latin-1"))
        info.type, info.linkname = kind.value, link.decode("latin-1")
        info.mode, info.size, info.mtime = mode, size, self._times[head.time]
        return info.tobuf(tarfile.GNU_FORMAT, "latin-1")


def file_mode(has_execute_bit: bool, start: bytes) -> int:
    """Returns the mode of a file in a copy. `start` is the beginning of its content.

    Windows keeps no execute bits. Every script and program gets one on every host, so that a folder
    gives the same work everywhere.
    """
    return 0o755 if has_execute_bit else mode_of(start)


def read_chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yields the next `size` bytes of a file. Raises EOFError if there are fewer."""
    while size:
        piece = file.read(min(size, limits.MIB))
        if not piece:
            raise EOFError
        size -= len(piece)
        yield piece


def _with_lf(content: Iterable[bytes]) -> Iterator[bytes]:
    held = b""  # a CR, whose LF may start the next piece
    for piece in content:
        text = held + piece
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(b"\r").replace(b"\r\n", b"\n")
    yield held


def _is_script_from_windows(name: bytes, content: bytes) -> bool:
    """Git for Windows checks scripts out with CR LF, and Linux cannot run those."""
    is_script = content.startswith(b"#!") or name.endswith(b".sh")
    return is_script and content.partition(b"\n")[0].endswith(b"\r") and b"\0" not in content


def parent_folders(names: Iterable[str], empty: Iterable[str]) -> list[str]:
    """Returns the folders `empty`, and every folder that holds one of them or one of `names`.

    A folder comes after the folders inside it, because unpacking an entry changes the time of its
    parent.
    """
    found: set[str] = set()
    for name in {*map(posixpath.dirname, names), *empty}:
        while name and name not in found:
            found.add(name)
            name = posixpath.dirname(name)
    return sorted(found, reverse=True)


def check_count(count: int, origin: str) -> None:
    if count > limits.WORK_ENTRIES:
        message = f"{origin} holds more than the limit of {limits.WORK_ENTRIES:,} files"
        raise TwinbenchError(message, LEAVE_OUT)


def check_sizes(sizes: Mapping[str, int], origin: str) -> None:
    if sum(sizes.values()) > limits.WORK_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise TwinbenchError(
            f"{origin} holds more than the limit of {limits.show(limits.WORK_BYTES)}; its largest "
            f"file is {short_list([largest])} ({limits.show(sizes[largest])})",
            LEAVE_OUT,
        )


def describe_outward(links: Mapping[str, str], origin: str) -> str:
    """Returns a note on the links that lead out of the copy, or an empty string.

    `links` maps the name of each link to its target.
    """

    def leads_outside(name: str) -> bool:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), links[name]))
        return target.partition("/")[0] in ("", "..")

    if names := short_list(list(filter(leads_outside, links))):
        return f"These links point outside {origin}, and their targets are not copied: {names}"
    return ""


def short_list(names: Sequence[str]) -> str:
    """Returns the first few names as printable text for a message."""
    return privacy.printable(listed_names(names, _MOST_NAMED))
