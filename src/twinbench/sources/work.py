"""Packing a folder of work into one tar in the store. The folder itself is only ever read."""

import hashlib
import os
import posixpath
import stat
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import msgspec

from twinbench.core import limits, privacy, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.sources import stored_work
from twinbench.sources.folder import ignore_file, walk
from twinbench.sources.folder.content import mode_of
from twinbench.sources.folder.walk import Entry
from twinbench.store.workspace import Workspace

_LEAVE_OUT = f"Name what the command does not need in {ignore_file.NAME}, to leave it out."
_MOST_NAMED = 5


class WorkPacker:
    """Reads each folder once, so that all who name it get the same copy."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._packed: dict[str, Work] = {}

    def pack(self, folder: Path, earlier: Work | None = None) -> Work:
        """`earlier` is a run's copy of the folder. It stays in use for as long as it is stored."""
        store, reporter = self._workspace.store, self._workspace.reporter
        if earlier and earlier.name == name_of(folder) and store.has(earlier.sha256):
            return earlier
        real = os.path.realpath(folder)
        if real not in self._packed:
            entries = listed(folder, self._workspace)
            archive = _Archive(real, entries)
            with reporter.progress(f"Packing {name_of(folder)}", None, ""):
                sha256, _ = store.add(archive.chunks())
            taken = (entry.name for entry in entries if entry.kind is not Kind.FOLDER)
            stored_work.record(sha256, real, taken, self._workspace.home)
            if archive.converted:
                names = _some(archive.converted)
                reporter.note(f"In the copy of {folder}, these scripts get LF line ends: {names}")
            count = count_files(entries)
            self._packed[real] = Work(name_of(folder), sha256, archive.content.hexdigest(), count)
        return self._packed[real]

    def work_of(self, side: SideRequest, earlier: Work | None = None) -> Work | None:
        return self.pack(side.work, earlier) if isinstance(side.work, Path) else side.work

    def benchmark(
        self, item: Benchmark, sides: Sequence[Side | SideRequest] = (), earlier: Work | None = None
    ) -> Benchmark:
        """The benchmark as a run records it. Where every side has work, it needs none."""
        if sides and all(side.work for side in sides):
            return msgspec.structs.replace(item, work=None, work_folder=None)
        work = self.pack(item.work_folder, earlier) if item.work_folder else item.work
        return msgspec.structs.replace(item, work=work, work_folder=None)


def require_stored(works: Iterable[Work], workspace: Workspace) -> None:
    for work in works:
        if not workspace.store.has(work.sha256):
            raise TwinbenchError(
                f"the run's copy of the folder '{work.name}' is not in {workspace.home.store}",
                "Use the TWINBENCH_HOME that the run was made with, or start a new run. "
                "`bench` also takes the unchanged folder as --work.",
            )


def name_of(folder: Path) -> str:
    return as_label(os.path.basename(os.path.abspath(folder)))


def as_label(text: str) -> str:
    return " ".join(privacy.printable(text).split())[:180].strip() or "work"


def listed(folder: Path, workspace: Workspace) -> list[Entry]:
    """What a copy of the folder holds. Refuses one that is too large, and notes what it lacks."""
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise TwinbenchError(
            f"the work {folder} {state}",
            "Name the folder in which the command is to run. A path in a sides or suite file "
            "starts from that file's folder.",
        )
    entries, left_out = walk.walk(folder, most=limits.WORK_ENTRIES)
    if len(entries) > limits.WORK_ENTRIES:
        message = f"{folder} holds more than the limit of {limits.WORK_ENTRIES:,} files"
        raise TwinbenchError(message, _LEAVE_OUT)
    if sum(e.status.st_size for e in entries if e.kind is Kind.FILE) > limits.WORK_BYTES:
        largest = max(entries, key=lambda entry: entry.status.st_size)
        raise TwinbenchError(
            f"{folder} holds more than the limit of {limits.show(limits.WORK_BYTES)}; its largest "
            f"file is {_some([largest.name])} ({limits.show(largest.status.st_size)})",
            _LEAVE_OUT,
        )
    if note := walk.describe(left_out, str(folder)):
        workspace.reporter.note(privacy.printable(note))
    top = os.path.realpath(folder)
    entries = [_with_relative_link(entry, top) for entry in entries]
    if outward := [entry.name for entry in entries if _leads_outside(entry)]:
        workspace.reporter.note(
            f"These links lead out of {folder}, and what they lead to is not copied: "
            f"{_some(outward)}"
        )
    return entries


def count_files(entries: Iterable[Entry]) -> int:
    return sum(entry.kind is not Kind.FOLDER for entry in entries)


def _with_relative_link(entry: Entry, top: str) -> Entry:
    """An absolute link into the folder must lead into the copy."""
    if os.path.isabs(entry.link):
        parent, name = os.path.split(entry.link)
        target = os.path.normpath(os.path.join(os.path.realpath(parent), name))
        if Path(target).is_relative_to(top):
            link = os.path.relpath(target, os.path.dirname(entry.path))
            return entry._replace(link=link.replace(os.sep, "/"))
    return entry


def _leads_outside(entry: Entry) -> bool:
    if not entry.link:
        return False
    target = posixpath.normpath(posixpath.join(posixpath.dirname(entry.name), entry.link))
    return target.partition("/")[0] in ("", "..")


def _some(names: list[str]) -> str:
    return privacy.printable(walk.listed(names, _MOST_NAMED))


class _Archive:
    """File times keep only their order, which is all that `make` looks at.

    Real times would not do: a tar holds whole seconds, and a guest's clock may be behind the
    host's. The times here are all in the past, and later than those of the image's own files.
    """

    def __init__(self, top: str, entries: list[Entry]) -> None:
        self._entries = [entry for entry in entries if entry.kind is not Kind.FOLDER]
        folders = {entry.name for entry in entries if entry.kind is Kind.FOLDER}
        for name in {posixpath.dirname(entry.name) for entry in entries}:
            while name and name not in folders:
                folders.add(name)
                name = posixpath.dirname(name)
        # Folders come last, since unpacking a file changes the time of its folder.
        for name in sorted(folders - {""}, reverse=True):
            path = os.path.join(top, name)
            self._entries.append(Entry(name, Kind.FOLDER, path, os.stat(path)))
        times = sorted({entry.status.st_mtime_ns for entry in self._entries})
        self._times = {time: tar.MTIME + rank for rank, time in enumerate(times, 1)}
        self.content = hashlib.sha256()  # as in Git, folders themselves do not count
        self.converted: list[str] = []

    def chunks(self) -> Iterator[bytes]:
        for entry in self._entries:
            if entry.kind is Kind.FILE:
                yield from self._file(entry)
            else:
                yield self._header(entry, 0o755, 0)
        yield tar.END

    def _header(self, entry: Entry, mode: int, size: int) -> bytes:
        name, link = os.fsencode(entry.name), os.fsencode(entry.link)
        if entry.kind is not Kind.FOLDER:
            self.content.update(b"%s\0%s\0%o\0%d\0" % (name, link, mode, size))
        # Latin-1 carries a name's bytes through unchanged.
        info = tarfile.TarInfo("./" + name.decode("latin-1"))
        info.type, info.linkname = entry.kind.value, link.decode("latin-1")
        info.mode, info.size, info.mtime = mode, size, self._times[entry.status.st_mtime_ns]
        return info.tobuf(tarfile.GNU_FORMAT, "latin-1")

    def _file(self, entry: Entry) -> Iterator[bytes]:
        try:
            with open(entry.path, "rb") as file:
                # The size in a folder's listing can be out of date on Windows.
                before = os.fstat(file.fileno())
                yield from self._content(entry, file, before.st_size)
                after = os.fstat(file.fileno())
                is_steady = before.st_mtime_ns == after.st_mtime_ns
                is_whole = before.st_size == file.tell() == after.st_size
        except OSError as error:
            message = f"cannot read {entry.path}: {error.strerror}"
            raise TwinbenchError(message, _LEAVE_OUT) from None
        if not (is_steady and is_whole):
            raise TwinbenchError(
                f"{entry.path} changed while it was being copied",
                f"Stop whatever writes to it, or name it in {ignore_file.NAME} to leave it out.",
            )

    def _content(self, entry: Entry, file: IO[bytes], size: int) -> Iterator[bytes]:
        piece = file.read(min(size, limits.MIB))
        left = size - len(piece)
        if not left and _is_script_from_windows(entry.name, piece):
            piece = piece.replace(b"\r\n", b"\n")
            size = len(piece)
            self.converted.append(entry.name)
        yield self._header(entry, _mode(entry, piece), size)
        while piece:
            self.content.update(piece)
            yield piece
            piece = file.read(min(left, limits.MIB))
            left -= len(piece)
        yield bytes(tar.padding(size))


def _is_script_from_windows(name: str, content: bytes) -> bool:
    """Git for Windows checks scripts out with CR LF, and Linux cannot run those."""
    is_script = content.startswith(b"#!") or name.endswith(".sh")
    return is_script and content.partition(b"\n")[0].endswith(b"\r") and b"\0" not in content


def _mode(entry: Entry, start: bytes) -> int:
    """Windows keeps no execute bits. So that a folder is the same work on any host, a script or a
    program gets one everywhere."""
    has_bit = os.name != "nt" and entry.status.st_mode & stat.S_IXUSR
    return 0o755 if has_bit else mode_of(start)
