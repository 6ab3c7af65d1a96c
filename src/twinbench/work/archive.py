"""The tar, the `content` hash and the limits of a copy of work, wherever its files come from."""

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

LEAVE_OUT = f"Name what the command does not need in {IGNORE_FILE}, to leave it out."
_MOST_NAMED = 5


class Head(NamedTuple):
    name: bytes
    time: int
    mode: Callable[[bytes], int] = mode_of  # of a file, from the start of its content


class LineEnds(enum.Enum):
    KEPT = enum.auto()
    LF_IN_SCRIPTS = enum.auto()
    LF = enum.auto()


class Archive:
    """Gives the bytes of each member. Add files and links by their names' bytes, then `folders`.

    File times keep only their order, which is all that `make` looks at. Real times would not do: a
    tar holds whole seconds, and a guest's clock may be behind the host's. The times here are all
    in the past, and later than those of the image's own files.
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
        """A note for the user, or an empty string."""
        names = some(self._scripts)
        return names and f"In the copy of {origin}, these scripts get LF line ends: {names}"

    def _read(
        self, head: Head, file: IO[bytes], size: int, line_ends: LineEnds
    ) -> tuple[int, Iterable[bytes]]:
        if line_ends is LineEnds.LF:
            shorter = sum(map(len, _with_lf(pieces(file, size))))
            file.seek(0)
            return shorter, _with_lf(pieces(file, size))
        if line_ends is LineEnds.KEPT or size > limits.MIB:
            return size, pieces(file, size)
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
    """Windows keeps no execute bits. So that a folder is the same work on any host, a script or a
    program gets one everywhere."""
    return 0o755 if has_execute_bit else mode_of(start)


def pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    """The next `size` bytes. Raises EOFError if there are fewer."""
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


def folders(names: Iterable[str], empty: Iterable[str]) -> list[str]:
    """The deepest come first, since unpacking anything changes the time of its folder."""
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
            f"file is {some([largest])} ({limits.show(sizes[largest])})",
            LEAVE_OUT,
        )


def describe_outward(links: Mapping[str, str], origin: str) -> str:
    """A note for the user, or an empty string. `links` holds each link's target."""

    def leads_outside(name: str) -> bool:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), links[name]))
        return target.partition("/")[0] in ("", "..")

    if names := some(list(filter(leads_outside, links))):
        return f"These links lead out of {origin}, and what they lead to is not copied: {names}"
    return ""


def some(names: Sequence[str]) -> str:
    return privacy.printable(listed_names(names, _MOST_NAMED))
