"""The commits and the working tree of a git repository, as work. The repository is only read."""

import collections
import contextlib
import errno
import itertools
import os
import posixpath
import re
import stat
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from twinbench.core import files, limits, privacy, tar
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.tar import Kind
from twinbench.model.work import Commit, Work, check_subfolder, content_hash
from twinbench.store.workspace import Workspace
from twinbench.work import archive, copies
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
from twinbench.work.git import Git, decode, first_parents, host_name, resolve_commit, said

# --------------------------------------------------------------------------------------------------
# What is left out of a copy of a commit or a working tree.
#
# The ignore files are those in the checkout. So every commit has the same rules, and the user can
# leave a file out of a commit that is already made.


class Sieve:
    def __init__(self, top: Path, home: Home) -> None:
        self.left_out: dict[LeftOut, None] = {}  # a set that keeps its order
        self._start = os.path.join(top, "")
        self._home = os.path.realpath(home.root)
        self._ignore_files: dict[str, list[IgnoreFile]] = {}
        self._answers: dict[tuple[str, bool, bool], bool] = {}

    def path(self, name: str) -> str:
        return self._start + host_name(name)

    def takes(self, name: str, *, is_folder: bool = False, is_tracked: bool = True) -> bool:
        """Only among untracked files are caches and twinbench's own files looked for."""
        parts = name.split("/")
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        is_reached = all(self._takes(folder, True, is_tracked) for folder in above)
        return is_reached and self._takes(name, is_folder, is_tracked)

    def _takes(self, name: str, is_folder: bool, is_tracked: bool) -> bool:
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
        ignored = leaves_out(self._down_to(folder), path, is_folder=is_folder)
        if ignored is not None:
            return Reason.IGNORED if ignored else None
        if is_tracked:
            return Reason.TWINBENCH if last == IGNORE_FILE else None
        entry = entry_at(path, name)
        return usual_reason(entry, self._home) if entry else Reason.SPECIAL

    def _down_to(self, folder: str) -> list[IgnoreFile]:
        if folder not in self._ignore_files:
            above = self._down_to(posixpath.dirname(folder)) if folder else []
            path = Path(self.path(folder))
            own = [IgnoreFile(path)] if files.is_file(path / IGNORE_FILE) else []
            self._ignore_files[folder] = above + own
        return self._ignore_files[folder]


# --------------------------------------------------------------------------------------------------
# Which files a commit or a working tree has, with those of its submodules.


PROGRAM, LINK, _SUBMODULE = "100755", "120000", "160000"  # git's modes
_OUTSIDE_SPARSE_CHECKOUT = "S"


class Blob(NamedTuple):
    git: Git
    hash: str
    mode: str


class HostFile(NamedTuple):
    entry: FolderEntry
    has_execute_bit: bool
    line_ends: LineEnds


class _GitSettings(NamedTuple):
    converts_line_ends: bool
    has_execute_bits: bool
    has_links: bool


class TreeListing:
    """All names start from the top of the outermost repository, and so does a `prefix`."""

    def __init__(self, sieve: Sieve, origin: str) -> None:
        self.origin = origin
        self.sieve = sieve
        self.files: dict[str, Blob | HostFile] = {}
        self.absent_submodules: list[str] = []
        self.ignored_by_git: list[str] = []
        self._folders: dict[str, bool] = {}

    def add_commit(self, git: Git, commit: str, prefix: str = "") -> None:
        submodules, gitmodules = {}, ""
        for record in git.records("ls-tree", "-r", "-z", "--full-tree", commit):
            facts, _, inner = record.partition("\t")
            mode, _, hash = facts.split()
            self._check_name(prefix, inner)
            if inner == ".gitmodules":
                gitmodules = hash
            if not self.sieve.takes(prefix + inner, is_folder=mode == _SUBMODULE):
                continue
            if mode == _SUBMODULE:
                submodules[inner] = hash
                archive.check_count(len(submodules), self.origin)
            else:
                self._add(prefix + inner, Blob(git, hash, mode))
        self._add_recorded(git, submodules, gitmodules, prefix)

    def add_working_tree(self, git: Git, prefix: str = "") -> None:
        settings = _settings(git)
        submodules, gitmodules = {}, ""
        # In a merge, a file with a conflict is listed once for each side.
        listed = (r.split("\t", 2) for r in git.records("ls-files", "-z", "-t", "-s", "--eol"))
        for inner, (facts, ends) in {inner: rest for *rest, inner in listed}.items():
            tag, mode, hash, _ = facts.split()
            name = prefix + inner
            self._check_name(prefix, inner)
            if inner == ".gitmodules":
                gitmodules = hash
            if not self.sieve.takes(name, is_folder=mode == _SUBMODULE):
                continue
            entry = self._on_host(name)
            if entry and entry.kind is not Kind.FOLDER:
                self._add(name, _tracked(entry, mode, ends, settings))
            elif entry and (nested := _checkout_at(entry.path)):
                self.add_working_tree(nested, f"{name}/")
            elif mode == _SUBMODULE and (entry or tag == _OUTSIDE_SPARSE_CHECKOUT):
                submodules[inner] = hash
            elif not entry and tag == _OUTSIDE_SPARSE_CHECKOUT:
                self._add(name, Blob(git, hash, mode))
        self._add_recorded(git, submodules, gitmodules, prefix)
        self._add_untracked(git, prefix, settings)

    def _add_untracked(self, git: Git, prefix: str, settings: _GitSettings) -> None:
        others = "ls-files", "-z", "--others", "--exclude-standard"
        for inner in git.records(*others):
            name = prefix + inner.removesuffix("/")  # which marks another repository
            entry = self._on_host(name)
            is_folder = inner.endswith("/")
            if not entry or not self.sieve.takes(name, is_folder=is_folder, is_tracked=False):
                continue
            if entry.kind is not Kind.FOLDER:
                entry = copies.with_relative_link(entry, self.sieve.path(""))
                has_bit = settings.has_execute_bits and _has_execute_bit(entry)
                self._add(name, HostFile(entry, has_bit, LineEnds.LF_IN_SCRIPTS))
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
            for clone in _clones(self.sieve.path(name), kept_in, names.get(inner, inner)):
                if clone.attempt("cat-file", "-e", commit).returncode == 0:
                    self.add_commit(clone, commit, f"{name}/")
                    break
            else:
                self.absent_submodules.append(name)

    def _add(self, name: str, file: Blob | HostFile) -> None:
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
        """As for git, a file is gone if its folder has been replaced by a link."""
        path = self.sieve.path(name)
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


def _settings(git: Git) -> _GitSettings:
    found = git.settings()

    def is_on(key: str, default: str) -> bool:
        return found.get(key, default).lower() not in ("false", "no", "off", "0", "")

    has_execute_bits = os.name != "nt" and is_on("core.filemode", "true")
    return _GitSettings(
        is_on("core.autocrlf", "no"), has_execute_bits, is_on("core.symlinks", "yes")
    )


def _tracked(entry: FolderEntry, mode: str, ends: str, settings: _GitSettings) -> HostFile:
    """The index knows what the host's file system cannot hold."""
    if mode == LINK and entry.kind is Kind.FILE and not settings.has_links:
        target = files.read_capped(Path(entry.path), limits.PATH_BYTES)
        entry = entry._replace(kind=Kind.SYMLINK, link=decode(target))
    has_bit = _has_execute_bit(entry) if settings.has_execute_bits else mode == PROGRAM
    return HostFile(entry, has_bit, _line_ends(ends, settings))


def _has_execute_bit(entry: FolderEntry) -> bool:
    return bool(entry.status.st_mode & stat.S_IXUSR)


def _line_ends(ends: str, settings: _GitSettings) -> LineEnds:
    """`ends` is from `ls-files --eol`, such as "i/lf w/crlf attr/text=auto eol=crlf"."""
    in_index, on_host, attribute = ends.split()[:3]
    if in_index not in ("i/lf", "i/none") or on_host not in ("w/crlf", "w/mixed"):
        return LineEnds.KEPT
    by_default = attribute == "attr/" and settings.converts_line_ends
    return LineEnds.LF if by_default or "/text" in attribute else LineEnds.LF_IN_SCRIPTS


def _checkout_at(path: str) -> Git | None:
    """If its .git is no repository, git finds the one around it, whose top is further up."""
    if not os.path.lexists(files.long_path(os.path.join(path, ".git"))):
        return None
    git = Git(Path(path))
    found = git.attempt("rev-parse", "--is-inside-work-tree", "--show-cdup")
    return git if found.stdout.split() == [b"true"] else None


def _clones(checkout: str, kept_in: list[Path], name: str) -> Iterator[Git]:
    """Where a submodule's commits may be. Git keeps them by its name, which outlasts a move."""
    if git := _checkout_at(checkout):
        yield git
    for modules in dict.fromkeys(kept_in):
        folder = Path(os.path.normpath(modules / host_name(name)))
        if folder.is_relative_to(modules) and files.is_file(folder / "HEAD"):
            # Its settings may name a checkout that is gone, which git would try to enter.
            yield Git(folder, "--git-dir=.", "--work-tree=.")


# --------------------------------------------------------------------------------------------------
# Writing the files of a listing as one tar in the store.


_LFS_POINTER = b"version https://git-lfs."
_OLDEST = 0  # the time of every folder, and of every file that comes from git and not the host


class Packing:
    def __init__(self, listing: TreeListing) -> None:
        self._listing = listing
        self._files = dict(sorted(listing.files.items(), key=lambda item: tar.encode(item[0])))
        self._blobs = {name: file for name, file in self._files.items() if isinstance(file, Blob)}
        self._folders = archive.folders(self._files, listing.absent_submodules)
        on_host = {n: f.entry for n, f in self._files.items() if isinstance(f, HostFile)}
        self._sizes = {name: entry.status.st_size for name, entry in on_host.items()}
        self._archive = Archive([_OLDEST, *(e.status.st_mtime_ns for e in on_host.values())])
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
        with contextlib.closing(self._chunks()) as chunks:
            sha256, _ = workspace.store.add(chunks)
        copies.record_ignored(sha256, [], workspace.home)
        content = content_hash(self._archive.content.hexdigest(), subfolder)
        return Work(name, sha256, content, len(self._files), commit, subfolder)

    def notes(self, origin: str) -> list[str]:
        """What the user should know about the copy, once it is stored."""
        listing = self._listing
        notes = [
            privacy.printable(describe_left_out(listing.sieve.left_out, origin)),
            archive.describe_outward(self._links, origin),
            self._archive.describe_scripts(origin),
        ]
        if names := archive.some(listing.ignored_by_git):
            notes.append(f"Left out of {origin}, since git ignores them: {names}")
        if names := archive.some(listing.absent_submodules):
            notes.append(
                f"These submodules stay empty in {listing.origin}, since the commits that it "
                f"records for them are not here: {names}\n"
                "    `git submodule update --init --recursive` gets those of the checkout, and "
                "`git fetch` in a submodule gets others."
            )
        if names := archive.some(self._pointers):
            notes.append(
                f"In the commits of {origin}, these files are Git LFS pointers, and the data that "
                f"they stand for is not copied: {names}"
            )
        return list(filter(None, notes))

    def _batches(self) -> Iterator[tuple[Git, list[str], bytes]]:
        """Each stretch of blobs from one repository: their names, and the request for them."""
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
                raise TwinbenchError(message + said(done), git.remedy)
            sizes.update(zip(names, map(int, found), strict=True))
        return sizes

    def _chunks(self) -> Generator[bytes, None, None]:
        waiting = collections.deque(self._files.items())

        def host_files() -> Iterator[bytes]:
            """Those that come before the next blob."""
            while waiting:
                name, file = waiting.popleft()
                if isinstance(file, Blob):
                    return
                yield from self._host_file(name, file)

        for git, names, request in self._batches():
            with git.reading("cat-file", "--batch", "--buffer", stdin=request) as output:
                for name in names:
                    yield from host_files()
                    yield from self._blob(name, output)
        yield from host_files()
        for name in self._folders:
            yield self._archive.folder(Head(tar.encode(name), _OLDEST))
        yield tar.END

    def _host_file(self, name: str, file: HostFile) -> Iterator[bytes]:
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
        rest = archive.pieces(output, size)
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


# --------------------------------------------------------------------------------------------------
# The commits and the working tree of a git repository, as work. The repository is only read.


class MissingSubfolderError(TwinbenchError):
    """A commit or the working tree lacks the folder in which the commands are to run."""


class Repository:
    """The repository that holds a folder. Only the two `pack` calls write, and only to the home."""

    def __init__(self, folder: Path, workspace: Workspace, subfolder: str | None = None) -> None:
        """Commands run in `folder`, unless `subfolder` names another one from the top."""
        self.top, self._has_working_tree = _find(folder)
        self.subfolder = _path_from_top(folder) if subfolder is None else subfolder
        self._git = Git(self.top)
        self._name = copies.as_label(f"{copies.name_of(self.top)}/{self.subfolder}".rstrip("/"))
        self._workspace = workspace
        self._noted: set[str] = set()

    def commit(self, ref: str) -> Commit:
        return resolve_commit(self._git, ref)

    def first_parents(self, typed: str) -> list[Commit]:
        """For "A..B": A, and then B's line of first parents from there on, oldest first."""
        return first_parents(self._git, typed)

    def pack(self, commit: Commit) -> Work:
        listing = self._listing(f"the commit {commit.short}")
        with self._workspace.reporter.progress(f"Packing {commit.short}", None, ""):
            listing.add_commit(self._git, commit.hash)
            return self._store(listing, commit.short)

    def pack_working_tree(self) -> Work:
        """The tracked files as they are now, and the untracked ones that git does not ignore."""
        if not self._has_working_tree:
            raise TwinbenchError(
                f"{self.top} is a bare repository, which has no working tree",
                "Name a commit, such as HEAD, or name a checkout with --work.",
            )
        listing = self._listing(f"the working tree of {self.top}")
        with self._workspace.reporter.progress(f"Packing {self._name}", None, ""):
            listing.add_working_tree(self._git)
            return self._store(listing, "")

    def _listing(self, origin: str) -> TreeListing:
        return TreeListing(Sieve(self.top, self._workspace.home), origin)

    def _store(self, listing: TreeListing, commit: str) -> Work:
        packing = Packing(listing)
        if self.subfolder and not packing.has_folder(self.subfolder):
            raise MissingSubfolderError(
                f"{listing.origin} has no folder '{self.subfolder}' to run the commands in",
                "With --git, commands run in the folder that --work names, or else in the current "
                "one. Name a folder in which git tracks files, such as the repository's top: "
                f"{self.top}",
            )
        packed = packing.store(self._name, commit, self.subfolder, self._workspace)
        for note in packing.notes(str(self.top)):
            if note not in self._noted:  # a search packs many commits, of which the same is true
                self._noted.add(note)
                self._workspace.reporter.note(note)
        return packed


def _path_from_top(folder: Path) -> str:
    """Returns where `folder` lies in its working tree. It is empty for the top, or for no tree."""
    path = Git(folder).text("rev-parse", "--show-prefix").removesuffix("/")
    try:
        check_subfolder(path)
    except BadValueError as error:
        hint = "Rename it without control characters, in UTF-8, or name another folder with --work."
        raise TwinbenchError(error.message, hint) from None
    return path


def _find(folder: Path) -> tuple[Path, bool]:
    """The top folder, and whether it is a working tree."""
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
            f"git cannot use the repository of {folder.absolute()}:{said(done)}",
            "Do as git says, or mend the repository until `git status` works there.",
        )
    is_inside, is_bare = (word == b"true" for word in done.stdout.split())
    if is_inside:
        return git.path("--show-cdup"), True
    own = git.path("--git-dir")
    return (own.parent, True) if own.name == ".git" and not is_bare else (own, False)
