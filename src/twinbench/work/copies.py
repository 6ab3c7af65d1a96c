"""Copies of the user's folders in the store: making them, and looking into them later.

A copy is one tar, named by its hash. `WorkPacker` makes it, and only ever reads the folder. The
home also keeps a `CopyOrigin` for each copy that was made on this machine. `commits.py` makes
copies of commits in the same form.
"""

import contextlib
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from twinbench.core import files, limits, privacy, process, tar
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.tar import Kind
from twinbench.model import FORMAT, jsonfile
from twinbench.model.lock import Lock
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace
from twinbench.work import git_folder, secret_files
from twinbench.work.archive import (
    Archive,
    Head,
    LineEnds,
    check_count,
    check_sizes,
    describe_outward,
    file_mode,
    parent_folders,
    read_chunks,
)
from twinbench.work.folder import FolderEntry, describe_left_out, walk

if TYPE_CHECKING:
    from twinbench.work.dependencies.supplier import DependencySupplier

# Lists the untracked files that git ignores. The file system monitor is turned off, because a
# repository's own settings could name any program for git to run as the monitor.
_GIT_IGNORED = (
    "git -c core.fsmonitor= -c core.longpaths=true "
    "ls-files -z --others --ignored --exclude-standard"
)

# The largest valid size of a saved `CopyOrigin`, which may name every file of the copy.
_ORIGIN_BYTES = limits.WORK_ENTRIES * limits.PATH_BYTES


class WorkPacker:
    """Packs folders into the store.

    It reads each folder only once, so all sides and benchmarks that name a folder get the same
    copy. Once `use_image` has been called, the work of sides and benchmarks gets its dependencies.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._packed: dict[str, Work] = {}
        self._supplier: DependencySupplier | None = None

    def use_image(self, lock: Lock, earlier: Iterable[Side | Benchmark] = ()) -> None:
        """Sets the image for which dependencies are fetched. It must have been built.

        `earlier` are from a run that is resumed or repeated, whose dependencies are to be kept.
        """
        from twinbench.work.dependencies.supplier import DependencySupplier  # slow to import

        works = [item.work for item in earlier if item.work]
        self._supplier = DependencySupplier(lock, self._workspace, works)

    def with_dependencies(self, side: Side) -> Side:
        """Returns the side with the dependencies of its work."""
        return msgspec.structs.replace(side, work=self._supplied(side.work))

    def _supplied(self, work: Work | None) -> Work | None:
        if not (work and self._supplier):
            return work
        home = self._workspace.home
        return self._supplier.supply(work, lambda sha256: record_ignored(sha256, [], home))

    def pack(self, folder: Path, earlier: Work | None = None) -> Work:
        """Copies a folder into the store, and returns the `Work` that identifies the copy.

        `earlier` is the copy that an existing run has used. If it has this folder's name and is
        still stored, it is returned instead, and the folder is not read.
        """
        store, reporter = self._workspace.store, self._workspace.reporter
        if earlier and earlier.name == name_of(folder) and store.has(earlier.sha256):
            return earlier
        real = os.path.realpath(folder)
        if real not in self._packed:
            entries = list_folder(folder, self._workspace)
            members = _with_folders_last(real, entries)
            archive = Archive(entry.status.st_mtime_ns for entry in members)
            with reporter.progress(f"Packing {name_of(folder)}", None, ""):
                sha256, _ = store.add(_tar_chunks(archive, members))
            names = {entry.name for entry in entries if entry.kind is not Kind.FOLDER}
            record_ignored(sha256, _ignored_by_git(real, names), self._workspace.home)
            if note := archive.describe_scripts(str(folder)):
                reporter.note(note)
            count = count_files(entries)
            self._packed[real] = Work(name_of(folder), sha256, archive.content.hexdigest(), count)
        return self._packed[real]

    def work_of(self, side: SideRequest, earlier: Work | None = None) -> Work | None:
        """Returns a side's work, and packs it first if the side names a folder."""
        work = self.pack(side.work, earlier) if isinstance(side.work, Path) else side.work
        return self._supplied(work)

    def benchmark(
        self, item: Benchmark, sides: Sequence[Side | SideRequest] = (), earlier: Work | None = None
    ) -> Benchmark:
        """Returns the benchmark as a run records it, with a packed copy in place of its folder.

        If every side has work of its own, the benchmark's folder is not needed, and is not packed.
        """
        if sides and all(side.work for side in sides):
            return msgspec.structs.replace(item, work=None, work_folder=None)
        work = self.pack(item.work_folder, earlier) if item.work_folder else item.work
        return msgspec.structs.replace(item, work=self._supplied(work), work_folder=None)


def require_stored(works: Iterable[Work], workspace: Workspace) -> None:
    """Raises an error if the store lacks one of the copies."""
    for work in works:
        if not workspace.store.has(work.sha256):
            raise TwinbenchError(
                f"the run's copy of the folder '{work.name}' is not in {workspace.home.store}",
                "Use the TWINBENCH_HOME that the run was made with, or start a new run. "
                "If the folder has not changed, you can also give it to `bench` as --work.",
            )


def name_of(folder: Path) -> str:
    """Returns the name that reports show for a folder: the last part of its path."""
    return as_label(os.path.basename(os.path.abspath(folder)))


def as_label(text: str) -> str:
    """Returns the text as one printable line, cut to a length that a name may have."""
    return " ".join(privacy.printable(text).split())[:180].strip() or "work"


def list_folder(folder: Path, workspace: Workspace) -> list[FolderEntry]:
    """Returns the entries that a copy of the folder would hold.

    It refuses a folder that is too large, and tells the user what is left out.
    """
    if not files.is_folder(folder):
        state = "is not a folder" if folder.exists() else "does not exist"
        raise TwinbenchError(
            f"{folder} {state}",
            "Name the folder in which the command is to run. A path in a sides or suite file "
            "starts from that file's folder.",
        )
    entries, left_out = walk(folder, most=limits.WORK_ENTRIES)
    check_count(len(entries), str(folder))
    sizes = {entry.name: entry.status.st_size for entry in entries if entry.kind is Kind.FILE}
    check_sizes(sizes, str(folder))
    if note := describe_left_out(left_out, str(folder)):
        workspace.reporter.note(privacy.printable(note))
    top = os.path.realpath(folder)
    entries = [with_relative_link(entry, top) for entry in entries]
    links = {entry.name: entry.link for entry in entries if entry.link}
    if note := describe_outward(links, str(folder)):
        workspace.reporter.note(note)
    return entries


def count_files(entries: Iterable[FolderEntry]) -> int:
    return sum(entry.kind is not Kind.FOLDER for entry in entries)


def with_relative_link(entry: FolderEntry, top: str) -> FolderEntry:
    """Makes an absolute link relative if it leads into `top`, so that it works in the copy."""
    if os.path.isabs(entry.link):
        parent, name = os.path.split(entry.link)
        target = os.path.normpath(os.path.join(os.path.realpath(parent), name))
        if Path(target).is_relative_to(top):
            link = os.path.relpath(target, os.path.dirname(entry.path))
            return entry._replace(link=link.replace(os.sep, "/"))
    return entry


def _with_folders_last(top: str, entries: list[FolderEntry]) -> list[FolderEntry]:
    """Returns the members of the tar in order: files and links, and then every folder."""
    members = [entry for entry in entries if entry.kind is not Kind.FOLDER]
    empty = [entry.name for entry in entries if entry.kind is Kind.FOLDER]
    for name in parent_folders((entry.name for entry in members), empty):
        path = os.path.join(top, name)
        members.append(FolderEntry(name, Kind.FOLDER, path, os.stat(files.long_path(path))))
    return members


def _tar_chunks(archive: Archive, members: list[FolderEntry]) -> Iterator[bytes]:
    for entry in members:
        head = Head(os.fsencode(entry.name), entry.status.st_mtime_ns, partial(_mode, entry))
        if entry.kind is Kind.FILE:
            yield from archive.host_file(head, entry.path, LineEnds.LF_IN_SCRIPTS)
        elif entry.kind is Kind.SYMLINK:
            yield archive.link(head, os.fsencode(entry.link))
        else:
            yield archive.folder(head)
    yield tar.END


def _mode(entry: FolderEntry, start: bytes) -> int:
    has_bit = os.name != "nt" and bool(entry.status.st_mode & stat.S_IXUSR)
    return file_mode(has_bit, start)


class CopyOrigin(msgspec.Struct, kw_only=True):
    """Facts about a copy that are known only on the machine that made it.

    They include the user's paths, so they are saved in the home, and never in a run or a bundle.
    """

    format: int = FORMAT
    ignored: list[str] | None = None  # the copy's files that git ignores; None if git cannot say
    used_in: list[str] = []  # the current folder of each command that made the copy


def origin_path(sha256: str, home: Home) -> Path:
    return home.root / "works" / f"{sha256}.json"


def load_origin(sha256: str, home: Home) -> CopyOrigin:
    """Returns the saved origin of a copy, or an empty one if the copy was not made here."""
    path = origin_path(sha256, home)
    return jsonfile.load(path, CopyOrigin, _ORIGIN_BYTES) if path.exists() else CopyOrigin()


def record_ignored(sha256: str, ignored: list[str] | None, home: Home) -> None:
    """Saves the origin of a copy: which of its files git ignores, and the current folder."""
    used_in = sorted({*load_origin(sha256, home).used_in, _valid_utf8(os.getcwd())})
    path = origin_path(sha256, home)
    path.parent.mkdir(exist_ok=True)
    jsonfile.save(path, CopyOrigin(ignored=ignored, used_in=used_in), _ORIGIN_BYTES)


def _ignored_by_git(top: str, names: set[str]) -> list[str] | None:
    """Returns those of `names` that git ignores in the folder `top`, or None if git cannot say.

    Asking git is more exact than reading `.gitignore` files. Git also knows the rules from outside
    the folder, and the files that are tracked although a pattern matches them.
    """
    folders = {folder for name in names for folder in _folders_above(name)}
    ignored: set[str] = set()
    nested = (f for f in folders if os.path.lexists(files.long_path(Path(top, f, ".git"))))
    for folder in {"", *nested}:
        try:
            output = process.run(_GIT_IGNORED.split(), hint="", cwd=Path(top, folder))
        except TwinbenchError:  # there is no git, or no repository
            return None
        ignored.update(posixpath.join(folder, name) for name in output.split("\0") if name)
    # Git names an ignored repository as a folder, and does not look into it.
    return sorted(
        name
        for name in map(_valid_utf8, names)
        if name in ignored or any(f"{folder}/" in ignored for folder in _folders_above(name))
    )


def _valid_utf8(name: str) -> str:
    """Replaces the bytes of a name that are not valid UTF-8, because JSON cannot hold them."""
    return tar.encode(name).decode(errors="replace")


def _folders_above(name: str) -> list[str]:
    """Returns the folders that hold a path. For `a/b/c`, they are the empty name, `a` and `a/b`."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def privacy_reasons(sha256: str, workspace: Workspace) -> dict[str, str]:
    """Maps each file and link of a copy to the reason why it must not be published.

    The reason is empty for a file that may be published.
    """
    found: dict[str, str] = {}
    rules: dict[str, str] = {}  # the text of each .gitignore, by its folder
    path = workspace.store.path(sha256)
    with path.open("rb") as file:
        for member in tar.scan(file, 0, path.stat().st_size):
            name = member.name.removeprefix("./")
            if member.kind is Kind.FOLDER:
                continue
            file.seek(member.offset)
            folder, last = posixpath.split(name)
            most = limits.YAML_BYTES if last == ".gitignore" else secret_files.HEAD_BYTES
            head = file.read(min(member.size, most))
            is_secret = member.kind is Kind.FILE and secret_files.secret_part(name, head)
            found[name] = "secrets" if is_secret else ""
            if last == ".gitignore":
                rules[folder] = head.decode("utf-8-sig", "replace")
    ignored = load_origin(sha256, workspace.home).ignored
    own = (name for name in found if not git_folder.is_inside(name))
    for name in _ignored_by_patterns(rules, own) if ignored is None else ignored:
        found[name] = found.get(name) or "ignored by git"
    return found


def _ignored_by_patterns(rules: dict[str, str], names: Iterable[str]) -> list[str]:
    """Returns the names that are ignored. `rules` holds the text of each folder's `.gitignore`."""
    import pathspec  # slow to import

    specs = {folder: pathspec.GitIgnoreSpec([]) for folder in rules}
    for folder, text in rules.items():
        for line in text.splitlines():
            with contextlib.suppress(ValueError):  # git, too, passes over a bad pattern
                specs[folder] += pathspec.GitIgnoreSpec.from_lines([line])

    def is_ignored(name: str) -> bool:
        deepest_first = (folder for folder in reversed(_folders_above(name)) if folder in specs)
        answers = (specs[f].check_file(name[len(f) :].lstrip("/")).include for f in deepest_first)
        return next((answer for answer in answers if answer is not None), False)

    return list(filter(is_ignored, names))


def changed_files(before: Work, after: Work, workspace: Workspace) -> list[str] | None:
    """Returns the files and links that differ between two copies, or None if one is not stored."""
    store = workspace.store
    if not (store.has(before.sha256) and store.has(after.sha256)):
        return None
    old, new = (_file_states(store.path(work.sha256)) for work in (before, after))
    own = (name for name in old | new if not git_folder.is_inside(name))
    return sorted(_valid_utf8(name) for name in own if old.get(name) != new.get(name))


def _file_states(path: Path) -> dict[str, tuple[int, str, bytes]]:
    """Maps each file and link of a copy to its mode, its link target and its content's hash."""
    found: dict[str, tuple[int, str, bytes]] = {}
    with path.open("rb") as file:
        for member in tar.scan(file, 0, path.stat().st_size):
            name, target = member.name.removeprefix("./"), member.link.removeprefix("./")
            if member.kind is Kind.HARD_LINK and target in found:
                found[name] = found[target]
            elif member.kind is not Kind.FOLDER:
                file.seek(member.offset)
                digest = hashlib.sha256()
                for piece in read_chunks(file, member.size):
                    digest.update(piece)
                found[name] = member.mode, member.link, digest.digest()
    return found


def stored_copies(home: Home) -> list[Path]:
    """Returns the paths of the copies of work among the files in the store.

    A copy that was made here has a saved origin. Any other copy, such as one from a bundle, is
    recognised by the special time that `Archive` gives to its first member.
    """

    def is_copy(path: Path) -> bool:
        if origin_path(path.name, home).exists():
            return True
        with contextlib.suppress(ArchiveError, ValueError), path.open("rb") as file:
            for first in tar.scan(file, 0, path.stat().st_size):
                file.seek(first.offset - tar.BLOCK + 136)  # the header's mtime field
                rank = int(file.read(11), 8) - tar.MTIME
                return first.name.startswith("./") and 0 < rank <= 2 * limits.WORK_ENTRIES
        return False

    return list(filter(is_copy, files.matching(home.store, r"[0-9a-f]{64}")))
