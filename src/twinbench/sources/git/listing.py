"""Which files a commit or a working tree has, with those of its submodules."""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits, privacy, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.sources import work, work_archive
from twinbench.sources.folder import walk
from twinbench.sources.folder.walk import Entry
from twinbench.sources.git.program import Git, decode, host_name
from twinbench.sources.git.sieve import Sieve
from twinbench.sources.work_archive import LineEnds

PROGRAM, LINK, _SUBMODULE = "100755", "120000", "160000"  # git's modes
_OUTSIDE_SPARSE_CHECKOUT = "S"


class Blob(NamedTuple):
    git: Git
    hash: str
    mode: str


class HostFile(NamedTuple):
    entry: Entry
    has_execute_bit: bool
    line_ends: LineEnds


class _Settings(NamedTuple):
    converts_line_ends: bool
    has_execute_bits: bool
    has_links: bool


class Listing:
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
                work_archive.check_count(len(submodules), self.origin)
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

    def _add_untracked(self, git: Git, prefix: str, settings: _Settings) -> None:
        others = "ls-files", "-z", "--others", "--exclude-standard"
        for inner in git.records(*others):
            name = prefix + inner.removesuffix("/")  # which marks another repository
            entry = self._on_host(name)
            is_folder = inner.endswith("/")
            if not entry or not self.sieve.takes(name, is_folder=is_folder, is_tracked=False):
                continue
            if entry.kind is not Kind.FOLDER:
                entry = work.with_relative_link(entry, self.sieve.path(""))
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
        work_archive.check_count(len(self.files), self.origin)

    def _check_name(self, prefix: str, inner: str) -> None:
        name = prefix + inner
        is_long = len(tar.encode(name)) > limits.PATH_BYTES or name.count("/") > walk.DEEPEST
        if is_long or not {"", ".", "..", ".git"}.isdisjoint(inner.split("/")):
            raise self.cannot_hold(name)

    def cannot_hold(self, name: str) -> TwinbenchError:
        return TwinbenchError(
            f"{self.origin} has a path that no checkout can hold: {privacy.printable(name[:200])}",
            "Check the repository with `git fsck`, or choose another commit.",
        )

    def _on_host(self, name: str) -> Entry | None:
        """As for git, a file is gone if its folder has been replaced by a link."""
        path = self.sieve.path(name)
        try:
            folder = posixpath.dirname(name)
            if folder and not self._is_folder(folder):
                return None
            return walk.entry_at(path, name)
        except OSError as error:
            # Windows answers EINVAL to a name that it cannot hold.
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
                return None
            message = f"cannot read {path}: {error.strerror}"
            raise TwinbenchError(message, work_archive.LEAVE_OUT) from None

    def _is_folder(self, name: str) -> bool:
        if name not in self._folders:
            entry = self._on_host(name)
            self._folders[name] = entry is not None and entry.kind is Kind.FOLDER
        return self._folders[name]


def _settings(git: Git) -> _Settings:
    found = git.settings()

    def is_on(key: str, default: str) -> bool:
        return found.get(key, default).lower() not in ("false", "no", "off", "0", "")

    has_execute_bits = os.name != "nt" and is_on("core.filemode", "true")
    return _Settings(is_on("core.autocrlf", "no"), has_execute_bits, is_on("core.symlinks", "yes"))


def _tracked(entry: Entry, mode: str, ends: str, settings: _Settings) -> HostFile:
    """The index knows what the host's file system cannot hold."""
    if mode == LINK and entry.kind is Kind.FILE and not settings.has_links:
        target = files.read_capped(Path(entry.path), limits.PATH_BYTES)
        entry = entry._replace(kind=Kind.SYMLINK, link=decode(target))
    has_bit = _has_execute_bit(entry) if settings.has_execute_bits else mode == PROGRAM
    return HostFile(entry, has_bit, _line_ends(ends, settings))


def _has_execute_bit(entry: Entry) -> bool:
    return bool(entry.status.st_mode & stat.S_IXUSR)


def _line_ends(ends: str, settings: _Settings) -> LineEnds:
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
