"""Copying a git commit, or the working tree, into the store as work.

`Repository` is the entry point. For each copy, `_TreeListing` lists the files with those of the
submodules, `_PathFilter` decides which are left out, and `_TreePacker` writes the tar, with a
`.git` folder from `git_folder.py`. The repository is only read: nothing is checked out.
"""

import collections
import contextlib
import errno
import hashlib
import itertools
import os
import posixpath
import re
import stat
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from twinbench.core import files, limits, privacy, tar
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.tar import Kind
from twinbench.model.work import Commit, Work, check_subfolder, content_hash
from twinbench.store.workspace import Workspace
from twinbench.work import archive, copies, git_folder
from twinbench.work.archive import Archive, Head, LineEnds, file_mode
from twinbench.work.folder import (
    DEEPEST,
    IGNORE_FILE,
    FolderEntry,
    IgnoreFile,
    LeftOut,
    Reason,
    describe_left_out,
    entry_at,
    leaves_out,
    usual_reason,
)
from twinbench.work.git import (
    LINK,
    PROGRAM,
    SUBMODULE,
    Git,
    IndexEntry,
    decode,
    error_lines,
    first_parents,
    host_name,
    resolve_commit,
)
from twinbench.work.git_folder import Checkout, FileStatus

# The tag that `git ls-files -t` gives to a file that is not checked out.
_OUTSIDE_SPARSE_CHECKOUT = "S"

_LFS_POINTER = b"version https://git-lfs."
_OLDEST = 0  # the time of every folder, and of every file that comes from git and not the host
# The time of the files in `.git`. Git trusts its index only for files that are older than it.
_NEWEST = 2**80


class MissingSubfolderError(TwinbenchError):
    """A commit or the working tree lacks the folder in which the commands are to run."""


class _PathFilter:
    """Decides which paths are left out of a copy of a commit or a working tree.

    The ignore files are read from the checkout, and not from the commit. So every commit has the
    same rules, and the user can leave a file out of a commit that is already made.
    """

    def __init__(self, top: Path, home: Home) -> None:
        self.left_out: dict[LeftOut, None] = {}  # a set that keeps its order
        self._start = os.path.join(top, "")
        self._home = os.path.realpath(home.root)
        self._ignore_files: dict[str, list[IgnoreFile]] = {}
        self._answers: dict[tuple[str, bool, bool], bool] = {}

    def path(self, name: str) -> str:
        """Returns the host's path for a name that is relative to the top of the repository."""
        return self._start + host_name(name)

    def includes(self, name: str, *, is_folder: bool = False, is_tracked: bool = True) -> bool:
        """Returns whether a path goes into the copy. If not, the reason is recorded in `left_out`.

        The rules for caches and twinbench's own output apply only to untracked files.
        """
        parts = name.split("/")
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        is_reached = all(self._includes(folder, True, is_tracked) for folder in above)
        return is_reached and self._includes(name, is_folder, is_tracked)

    def _includes(self, name: str, is_folder: bool, is_tracked: bool) -> bool:
        key = name, is_folder, is_tracked
        if key not in self._answers:
            reason = self._reason(*key)
            self._answers[key] = reason is None
            if reason:
                self.left_out[LeftOut(f"{name}/" if is_folder else name, reason)] = None
        return self._answers[key]

    def _reason(self, name: str, is_folder: bool, is_tracked: bool) -> Reason | None:
        folder, last = posixpath.split(name)
        path = self.path(name)
        ignored = leaves_out(self._ignore_files_for(folder), path, is_folder=is_folder)
        if ignored is not None:
            return Reason.IGNORED if ignored else None
        if is_tracked:
            return Reason.TWINBENCH if last == IGNORE_FILE else None
        entry = entry_at(path, name)
        return usual_reason(entry, self._home) if entry else Reason.SPECIAL

    def _ignore_files_for(self, folder: str) -> list[IgnoreFile]:
        if folder not in self._ignore_files:
            above = self._ignore_files_for(posixpath.dirname(folder)) if folder else []
            path = Path(self.path(folder))
            own = [IgnoreFile(path)] if files.is_file(path / IGNORE_FILE) else []
            self._ignore_files[folder] = above + own
        return self._ignore_files[folder]


class _Blob(NamedTuple):
    """A file whose content is read from git's object database."""

    git: Git
    hash: str
    mode: str


class _HostFile(NamedTuple):
    """A file whose content is read from the working tree."""

    entry: FolderEntry
    has_execute_bit: bool
    line_ends: LineEnds


class _GitSettings(NamedTuple):
    converts_line_ends: bool
    has_execute_bits: bool
    has_links: bool


class _TreeListing:
    """The files of a commit or a working tree, with those of its submodules.

    All names are relative to the top of the outermost repository. A `prefix` is the path of a
    submodule with a last `/`, or empty. `origin` describes the tree in messages.
    """

    def __init__(self, path_filter: _PathFilter, origin: str) -> None:
        self.origin = origin
        self.path_filter = path_filter
        self.files: dict[str, _Blob | _HostFile] = {}
        self.checkouts: list[Checkout] = []
        self.absent_submodules: list[str] = []
        self.ignored_by_git: list[str] = []
        self._folders: dict[str, bool] = {}

    def add_commit(self, git: Git, commit: str, prefix: str = "") -> None:
        submodules, gitmodules = {}, ""
        index: dict[str, IndexEntry] = {}
        self.checkouts.append(Checkout(git, commit, prefix, index))
        for record in git.records("ls-tree", "-r", "-z", "--full-tree", commit):
            facts, _, inner = record.partition("\t")
            mode, _, hash = facts.split()
            self._check_name(prefix, inner)
            index[inner] = IndexEntry(mode, hash)
            if inner == ".gitmodules":
                gitmodules = hash
            if not self.path_filter.includes(prefix + inner, is_folder=mode == SUBMODULE):
                continue
            if mode == SUBMODULE:
                submodules[inner] = hash
                archive.check_count(len(submodules), self.origin)
            else:
                self._add(prefix + inner, _Blob(git, hash, mode))
        self._add_recorded(git, submodules, gitmodules, prefix)

    def add_working_tree(self, git: Git, prefix: str = "") -> None:
        """Adds the tracked files as they are on disk, and the untracked ones that are not
        ignored.
        """
        settings = _read_settings(git)
        submodules, gitmodules = {}, ""
        index: dict[str, IndexEntry] = {}
        # A new repository has no commit yet, and so no version.
        if head := git.attempt("rev-parse", "--verify", "--quiet", "HEAD").stdout.strip():
            self.checkouts.append(Checkout(git, head.decode(), prefix, index))
        # In a merge, a file with a conflict is listed several times. The dict keeps one.
        listed = (r.split("\t", 2) for r in git.records("ls-files", "-z", "-t", "-s", "--eol"))
        for inner, (facts, ends) in {inner: rest for *rest, inner in listed}.items():
            tag, mode, hash, _ = facts.split()
            name = prefix + inner
            self._check_name(prefix, inner)
            index[inner] = IndexEntry(mode, hash)
            if inner == ".gitmodules":
                gitmodules = hash
            if not self.path_filter.includes(name, is_folder=mode == SUBMODULE):
                continue
            entry = self._on_host(name)
            if entry and entry.kind is not Kind.FOLDER:
                self._add(name, _tracked_file(entry, mode, ends, settings))
            elif entry and (nested := _checkout_at(entry.path)):
                self.add_working_tree(nested, f"{name}/")
            elif mode == SUBMODULE and (entry or tag == _OUTSIDE_SPARSE_CHECKOUT):
                submodules[inner] = hash
            elif not entry and tag == _OUTSIDE_SPARSE_CHECKOUT:
                self._add(name, _Blob(git, hash, mode))
        self._add_recorded(git, submodules, gitmodules, prefix)
        self._add_untracked(git, prefix, settings)

    def _add_untracked(self, git: Git, prefix: str, settings: _GitSettings) -> None:
        others = "ls-files", "-z", "--others", "--exclude-standard"
        for inner in git.records(*others):
            name = prefix + inner.removesuffix("/")  # a last `/` marks a nested repository
            entry = self._on_host(name)
            is_folder = inner.endswith("/")
            if not entry or not self.path_filter.includes(
                name, is_folder=is_folder, is_tracked=False
            ):
                continue
            if entry.kind is not Kind.FOLDER:
                entry = copies.with_relative_link(entry, self.path_filter.path(""))
                has_bit = settings.has_execute_bits and _has_execute_bit(entry)
                self._add(name, _HostFile(entry, has_bit, LineEnds.LF_IN_SCRIPTS))
            elif nested := _checkout_at(entry.path):
                self.add_working_tree(nested, f"{name}/")
        ignored = git.records(*others, "--ignored", "--directory")
        self.ignored_by_git += [prefix + inner for inner in ignored]

    def _add_recorded(
        self, git: Git, submodules: dict[str, str], gitmodules: str, prefix: str
    ) -> None:
        """Adds each submodule at the commit that is recorded for its path."""
        if not submodules:
            return
        settings = git.settings("--no-includes", "--blob", gitmodules) if gitmodules else {}
        names = {
            path: key.removeprefix("submodule.").removesuffix(".path")
            for key, path in settings.items()
            if key.startswith("submodule.") and key.endswith(".path")
        }
        kept_in = [git.path(option) / "modules" for option in ("--git-dir", "--git-common-dir")]
        for inner, commit in submodules.items():
            name = prefix + inner
            for clone in _clones(self.path_filter.path(name), kept_in, names.get(inner, inner)):
                if clone.attempt("cat-file", "-e", commit).returncode == 0:
                    self.add_commit(clone, commit, f"{name}/")
                    break
            else:
                self.absent_submodules.append(name)

    def _add(self, name: str, file: _Blob | _HostFile) -> None:
        self.files[name] = file
        archive.check_count(len(self.files), self.origin)

    def _check_name(self, prefix: str, inner: str) -> None:
        name = prefix + inner
        is_long = len(tar.encode(name)) > limits.PATH_BYTES or name.count("/") > DEEPEST
        if is_long or not {"", ".", "..", ".git"}.isdisjoint(inner.split("/")):
            raise self.cannot_hold(name)

    def cannot_hold(self, name: str) -> TwinbenchError:
        return TwinbenchError(
            f"{self.origin} has a path that no checkout can hold: {privacy.printable(name[:200])}",
            "Check the repository with `git fsck`, or choose another commit.",
        )

    def _on_host(self, name: str) -> FolderEntry | None:
        """Returns the working tree's entry for a name, or None if it is not there.

        As in git, a file counts as deleted if its folder has been replaced by a link.
        """
        path = self.path_filter.path(name)
        try:
            folder = posixpath.dirname(name)
            if folder and not self._is_folder(folder):
                return None
            return entry_at(path, name)
        except OSError as error:
            # Windows answers EINVAL to a name that it cannot hold.
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
                return None
            message = f"cannot read {path}: {error.strerror}"
            raise TwinbenchError(message, archive.LEAVE_OUT) from None

    def _is_folder(self, name: str) -> bool:
        if name not in self._folders:
            entry = self._on_host(name)
            self._folders[name] = entry is not None and entry.kind is Kind.FOLDER
        return self._folders[name]


class Repository:
    """The git repository that holds a folder. Packing writes only to twinbench's home."""

    def __init__(self, folder: Path, workspace: Workspace, subfolder: str | None = None) -> None:
        """Benchmarks will run in `folder`, unless `subfolder` gives another path from the top."""
        self.top, self._has_working_tree = _find_top(folder)
        self.subfolder = _path_from_top(folder) if subfolder is None else subfolder
        self._git = Git(self.top)
        self._name = copies.as_label(f"{copies.name_of(self.top)}/{self.subfolder}".rstrip("/"))
        self._workspace = workspace

    def commit(self, ref: str) -> Commit:
        """Returns the commit that a branch, tag or hash names."""
        return resolve_commit(self._git, ref)

    def first_parents(self, typed: str) -> list[Commit]:
        """For the range `A..B`, returns A and then B's first-parent history, oldest first."""
        return first_parents(self._git, typed)

    def pack(self, commit: Commit) -> Work:
        """Copies the files of a commit into the store."""
        listing = self._listing(f"the commit {commit.short}")
        with self._workspace.reporter.progress(f"Packing {commit.short}", None, ""):
            listing.add_commit(self._git, commit.hash)
            return self._store(listing, commit.short)

    def pack_working_tree(self) -> Work:
        """Copies the tracked files as they are now, and the untracked ones that are not ignored."""
        if not self._has_working_tree:
            raise TwinbenchError(
                f"{self.top} is a bare repository, which has no working tree",
                "Name a commit, such as HEAD, or name a checkout with --work.",
            )
        listing = self._listing(f"the working tree of {self.top}")
        with self._workspace.reporter.progress(f"Packing {self._name}", None, ""):
            listing.add_working_tree(self._git)
            return self._store(listing, "")

    def _listing(self, origin: str) -> _TreeListing:
        return _TreeListing(_PathFilter(self.top, self._workspace.home), origin)

    def _store(self, listing: _TreeListing, commit: str) -> Work:
        packer = _TreePacker(listing)
        if self.subfolder and not packer.has_folder(self.subfolder):
            raise MissingSubfolderError(
                f"{listing.origin} has no folder '{self.subfolder}' to run the commands in",
                "With --git, commands run in the folder that --work names, or else in the current "
                "one. Name a folder in which git tracks files, such as the repository's top: "
                f"{self.top}",
            )
        packed = packer.store(self._name, commit, self.subfolder, self._workspace)
        for note in packer.notes(str(self.top)):
            self._workspace.note_once(note)  # `bisect` packs many commits
        return packed


def _path_from_top(folder: Path) -> str:
    """Returns where `folder` lies in its working tree. It is empty for the top, or for no tree."""
    path = Git(folder).text("rev-parse", "--show-prefix").removesuffix("/")
    try:
        check_subfolder(path)
    except BadValueError as error:
        hint = "Give it a UTF-8 name with no control characters, or name another one with --work."
        raise TwinbenchError(error.message, hint) from None
    return path


def _find_top(folder: Path) -> tuple[Path, bool]:
    """Returns the top folder of the repository, and whether it has a working tree."""
    elsewhere = "Run this in a repository, or name one with --work."
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise TwinbenchError(f"{folder} {state}", elsewhere)
    git = Git(folder)
    done = git.attempt("rev-parse", "--is-inside-work-tree", "--is-bare-repository")
    if b"not a git repository (or any" in done.stderr:
        raise TwinbenchError(f"{folder.absolute()} is not in a git repository", elsewhere)
    if done.returncode:
        raise TwinbenchError(
            f"git cannot use the repository of {folder.absolute()}:{error_lines(done)}",
            "Do as git says, or repair the repository until `git status` works there.",
        )
    is_inside, is_bare = (word == b"true" for word in done.stdout.split())
    if is_inside:
        return git.path("--show-cdup"), True
    own = git.path("--git-dir")
    return (own.parent, True) if own.name == ".git" and not is_bare else (own, False)


def _read_settings(git: Git) -> _GitSettings:
    found = git.settings()

    def is_on(key: str, default: str) -> bool:
        return found.get(key, default).lower() not in ("false", "no", "off", "0", "")

    has_execute_bits = os.name != "nt" and is_on("core.filemode", "true")
    return _GitSettings(
        is_on("core.autocrlf", "no"), has_execute_bits, is_on("core.symlinks", "yes")
    )


def _tracked_file(entry: FolderEntry, mode: str, ends: str, settings: _GitSettings) -> _HostFile:
    """Describes a tracked file. `mode` and `ends` are from git's index.

    Where the host's file system has no links or no execute bits, the index supplies them.
    """
    if mode == LINK and entry.kind is Kind.FILE and not settings.has_links:
        target = files.read_capped(Path(entry.path), limits.PATH_BYTES)
        entry = entry._replace(kind=Kind.SYMLINK, link=decode(target))
    has_bit = _has_execute_bit(entry) if settings.has_execute_bits else mode == PROGRAM
    return _HostFile(entry, has_bit, _line_ends(ends, settings))


def _has_execute_bit(entry: FolderEntry) -> bool:
    return bool(entry.status.st_mode & stat.S_IXUSR)


def _line_ends(ends: str, settings: _GitSettings) -> LineEnds:
    """Returns how to undo the CR LF line ends that git gave a file when it checked it out.

    `ends` is from `ls-files --eol`, such as `i/lf w/crlf attr/text=auto eol=crlf`.
    """
    in_index, on_host, attribute = ends.split()[:3]
    if in_index not in ("i/lf", "i/none") or on_host not in ("w/crlf", "w/mixed"):
        return LineEnds.KEPT
    by_default = attribute == "attr/" and settings.converts_line_ends
    return LineEnds.LF if by_default or "/text" in attribute else LineEnds.LF_IN_SCRIPTS


def _checkout_at(path: str) -> Git | None:
    """Returns the repository whose working tree starts exactly at `path`, or None.

    A `.git` entry is not proof: if it is no valid repository, git finds the one around it instead.
    """
    if not os.path.lexists(files.long_path(os.path.join(path, ".git"))):
        return None
    git = Git(Path(path))
    found = git.attempt("rev-parse", "--is-inside-work-tree", "--show-cdup")
    return git if found.stdout.split() == [b"true"] else None


def _clones(checkout: str, kept_in: list[Path], name: str) -> Iterator[Git]:
    """Yields the repositories that may hold a submodule's commits.

    The first is its checkout. The others are in the `modules` folders `kept_in`, where git keeps a
    submodule under its name even after its path has changed.
    """
    if git := _checkout_at(checkout):
        yield git
    for modules in dict.fromkeys(kept_in):
        folder = Path(os.path.normpath(modules / host_name(name)))
        if folder.is_relative_to(modules) and files.is_file(folder / "HEAD"):
            # Its settings may name a checkout that is gone, which git would try to enter.
            yield Git(folder, "--git-dir=.", "--work-tree=.")


class _IndexedArchive(Archive):
    """An archive that remembers what git's index must say about its files."""

    def __init__(self, times: Iterable[int], algorithms: dict[bytes, str]) -> None:
        """Git's hash is computed for the files in `algorithms`, each with its hash function."""
        super().__init__(times)
        self._algorithms = algorithms
        self.statuses: dict[bytes, FileStatus] = {}
        self.hashes: dict[bytes, str] = {}

    def file(self, head: Head, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
        self.statuses[head.name] = FileStatus(self._times[head.time], size)
        return super().file(head, size, self._hashed(head.name, size, content))

    def link(self, head: Head, target: bytes) -> bytes:
        return super().link(head, b"".join(self._hashed(head.name, len(target), [target])))

    def _hashed(self, name: bytes, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
        if name not in self._algorithms:
            yield from content
            return
        digest = hashlib.new(self._algorithms[name], b"blob %d\0" % size, usedforsecurity=False)
        for piece in content:
            digest.update(piece)
            yield piece
        self.hashes[name] = digest.hexdigest()


class _TreePacker:
    """Writes the files of a listing as one tar in the store."""

    def __init__(self, listing: _TreeListing) -> None:
        self._listing = listing
        self._files = dict(sorted(listing.files.items(), key=lambda item: tar.encode(item[0])))
        self._blobs = {name: file for name, file in self._files.items() if isinstance(file, _Blob)}
        self._folders = archive.parent_folders(self._files, listing.absent_submodules)
        on_host = {n: f.entry for n, f in self._files.items() if isinstance(f, _HostFile)}
        self._sizes = {name: entry.status.st_size for name, entry in on_host.items()}
        self._times = [_OLDEST, *(entry.status.st_mtime_ns for entry in on_host.values()), _NEWEST]
        tracked = ((c.prefix + name, c.algorithm) for c in listing.checkouts for name in c.tracked)
        algorithms = {tar.encode(name): one for name, one in tracked if name in on_host}
        self._archive = _IndexedArchive(self._times, algorithms)
        self._links: dict[str, str] = {}
        self._pointers: list[str] = []

    def has_folder(self, name: str) -> bool:
        return name in self._folders

    def store(self, name: str, commit: str, subfolder: str, workspace: Workspace) -> Work:
        for folder in self._folders:
            if folder in self._files:  # unpacking would write through a link
                raise self._listing.cannot_hold(folder)
        self._sizes |= self._blob_sizes()
        archive.check_sizes(self._sizes, self._listing.origin)
        with contextlib.closing(self._chunks(workspace.home)) as chunks:
            sha256, _ = workspace.store.add(chunks)
        copies.record_ignored(sha256, [], workspace.home)
        content = content_hash(self._archive.content.hexdigest(), subfolder)
        return Work(name, sha256, content, len(self._files), commit, subfolder)

    def notes(self, origin: str) -> list[str]:
        """Returns what the user should know about the copy. Call it after `store`."""
        listing = self._listing
        notes = [
            privacy.printable(describe_left_out(listing.path_filter.left_out, origin)),
            archive.describe_outward(self._links, origin),
            self._archive.describe_scripts(origin),
        ]
        if names := archive.short_list(listing.ignored_by_git):
            notes.append(f"Left out of {origin}, since git ignores them: {names}")
        if names := archive.short_list(listing.absent_submodules):
            notes.append(
                f"These submodules stay empty in {listing.origin}, because this clone lacks their "
                f"commits: {names}\n"
                "    Run `git submodule update --init --recursive`. For a commit that is not "
                "checked out, also run `git fetch` in each submodule."
            )
        if names := archive.short_list(self._pointers):
            notes.append(
                f"In the commits of {origin}, these files are Git LFS pointers, and the data that "
                f"they stand for is not copied: {names}"
            )
        return list(filter(None, notes))

    def _batches(self) -> Iterator[tuple[Git, list[str], bytes]]:
        """Groups consecutive blobs of one repository, so that one `git cat-file` reads each group.

        Yields the repository, the files' names, and the input for that command.
        """
        for git, group in itertools.groupby(self._blobs, lambda name: self._blobs[name].git):
            names = list(group)
            yield git, names, "".join(f"{self._blobs[name].hash}\n" for name in names).encode()

    def _blob_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for git, names, request in self._batches():
            done = git.attempt("cat-file", "--batch-check", "--buffer", stdin=request)
            found = re.findall(rb" blob (\d+)\n", done.stdout)
            if len(found) != len(names):
                message = f"the repository lacks files of {self._listing.origin}"
                raise TwinbenchError(message + error_lines(done), git.remedy)
            sizes.update(zip(names, map(int, found), strict=True))
        return sizes

    def _chunks(self, home: Home) -> Generator[bytes, None, None]:
        waiting = collections.deque(self._files.items())

        def host_files() -> Iterator[bytes]:
            """Yields the members for the host's files that come before the next blob."""
            while waiting:
                name, file = waiting.popleft()
                if isinstance(file, _Blob):
                    return
                yield from self._host_file(name, file)

        for git, names, request in self._batches():
            with git.reading("cat-file", "--batch", "--buffer", stdin=request) as output:
                for name in names:
                    yield from host_files()
                    yield from self._blob(name, output)
        yield from host_files()
        own_files: dict[str, bytes] = {}
        for checkout in self._listing.checkouts:
            own_files |= git_folder.files_of(checkout, self._unchanged(checkout), home)
        # These go through an archive of their own, so that they do not count as content. The same
        # files are then the same work, whatever their history.
        uncounted = Archive(self._times)
        for name, content in own_files.items():
            yield from uncounted.file(Head(tar.encode(name), _NEWEST), len(content), [content])
        empty = [*self._folders, *map(git_folder.empty_folder, self._listing.checkouts)]
        for name in archive.parent_folders(own_files, empty):
            yield uncounted.folder(Head(tar.encode(name), _OLDEST))
        yield tar.END

    def _unchanged(self, checkout: Checkout) -> dict[str, FileStatus | None]:
        """Returns the paths of a checkout that the user has not edited, for `git_folder.files_of`.

        Git is not to look at a file that was left out, nor at a link, whose time is not kept.
        """
        found: dict[str, FileStatus | None] = {}
        for inner, entry in checkout.tracked.items():
            name = checkout.prefix + inner
            encoded = tar.encode(name)
            if not self._listing.path_filter.includes(name, is_folder=entry.mode == SUBMODULE):
                found[inner] = None
            elif name in self._blobs or self._archive.hashes.get(encoded) == entry.hash:
                found[inner] = self._archive.statuses.get(encoded)
        return found

    def _host_file(self, name: str, file: _HostFile) -> Iterator[bytes]:
        entry = file.entry
        mode = partial(file_mode, file.has_execute_bit)
        head = Head(tar.encode(name), entry.status.st_mtime_ns, mode)
        if entry.kind is Kind.SYMLINK:
            yield self._link(name, head, tar.encode(entry.link))
        else:
            yield from self._archive.host_file(head, entry.path, file.line_ends)

    def _blob(self, name: str, output: IO[bytes]) -> Iterator[bytes]:
        blob, size = self._blobs[name], self._sizes[name]
        if output.readline() != f"{blob.hash} blob {size}\n".encode():
            raise EOFError
        head = Head(tar.encode(name), _OLDEST, partial(file_mode, blob.mode == PROGRAM))
        rest = archive.read_chunks(output, size)
        start = next(rest, b"")
        if start.startswith(_LFS_POINTER) and size < limits.KIB:
            self._pointers.append(name)
        if blob.mode == LINK:
            yield self._link(name, head, start)
        else:
            yield from self._archive.file(head, size, itertools.chain([start], rest))
        output.read(1)  # a newline

    def _link(self, name: str, head: Head, target: bytes) -> bytes:
        if not 0 < len(target) <= limits.PATH_BYTES or b"\0" in target:
            raise self._listing.cannot_hold(name)
        self._links[name] = decode(target)
        return self._archive.link(head, target)
