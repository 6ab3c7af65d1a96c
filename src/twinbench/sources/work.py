"""Packing a folder of work into one tar in the store. The folder itself is only ever read."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from twinbench.core import files, limits, privacy, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.sources import stored_work, work_archive
from twinbench.sources.folder import walk
from twinbench.sources.folder.walk import Entry
from twinbench.sources.work_archive import Archive, Head, LineEnds
from twinbench.store.workspace import Workspace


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
            members = _with_folders_last(real, entries)
            archive = Archive(entry.status.st_mtime_ns for entry in members)
            with reporter.progress(f"Packing {name_of(folder)}", None, ""):
                sha256, _ = store.add(_chunks(archive, members))
            taken = (entry.name for entry in entries if entry.kind is not Kind.FOLDER)
            stored_work.record(sha256, real, taken, self._workspace.home)
            if note := archive.describe_scripts(str(folder)):
                reporter.note(note)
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
    if not files.is_folder(folder):
        state = "is not a folder" if folder.exists() else "does not exist"
        raise TwinbenchError(
            f"the work {folder} {state}",
            "Name the folder in which the command is to run. A path in a sides or suite file "
            "starts from that file's folder.",
        )
    entries, left_out = walk.walk(folder, most=limits.WORK_ENTRIES)
    work_archive.check_count(len(entries), str(folder))
    sizes = {entry.name: entry.status.st_size for entry in entries if entry.kind is Kind.FILE}
    work_archive.check_sizes(sizes, str(folder))
    if note := walk.describe(left_out, str(folder)):
        workspace.reporter.note(privacy.printable(note))
    top = os.path.realpath(folder)
    entries = [with_relative_link(entry, top) for entry in entries]
    links = {entry.name: entry.link for entry in entries if entry.link}
    if note := work_archive.describe_outward(links, str(folder)):
        workspace.reporter.note(note)
    return entries


def count_files(entries: Iterable[Entry]) -> int:
    return sum(entry.kind is not Kind.FOLDER for entry in entries)


def with_relative_link(entry: Entry, top: str) -> Entry:
    """An absolute link into the folder must lead into the copy."""
    if os.path.isabs(entry.link):
        parent, name = os.path.split(entry.link)
        target = os.path.normpath(os.path.join(os.path.realpath(parent), name))
        if Path(target).is_relative_to(top):
            link = os.path.relpath(target, os.path.dirname(entry.path))
            return entry._replace(link=link.replace(os.sep, "/"))
    return entry


def _with_folders_last(top: str, entries: list[Entry]) -> list[Entry]:
    members = [entry for entry in entries if entry.kind is not Kind.FOLDER]
    empty = [entry.name for entry in entries if entry.kind is Kind.FOLDER]
    for name in work_archive.folders((entry.name for entry in members), empty):
        path = os.path.join(top, name)
        members.append(Entry(name, Kind.FOLDER, path, os.stat(files.long_path(path))))
    return members


def _chunks(archive: Archive, members: list[Entry]) -> Iterator[bytes]:
    for entry in members:
        head = Head(os.fsencode(entry.name), entry.status.st_mtime_ns, partial(_mode, entry))
        if entry.kind is Kind.FILE:
            yield from archive.host_file(head, entry.path, LineEnds.LF_IN_SCRIPTS)
        elif entry.kind is Kind.SYMLINK:
            yield archive.link(head, os.fsencode(entry.link))
        else:
            yield archive.folder(head)
    yield tar.END


def _mode(entry: Entry, start: bytes) -> int:
    has_bit = os.name != "nt" and bool(entry.status.st_mode & stat.S_IXUSR)
    return work_archive.file_mode(has_bit, start)
