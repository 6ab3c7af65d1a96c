"""Listing the files, links and empty folders that twinbench uses from a folder of the user's.

`walk` leaves out version control, caches and twinbench's own output. The user can change that in
`.twinbenchignore` files, which have the syntax of `.gitignore`. Nothing here writes to the folder.
"""

import enum
import os
import re
import stat
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.core.tar import Kind
from twinbench.work import own_output

IGNORE_FILE = ".twinbenchignore"

_VERSION_CONTROL = {".git", ".hg", ".svn"}
_CACHE_FOLDERS = {".venv", "__pycache__", ".tox", ".nox", ".vs"}
_CACHE_FILES = {".DS_Store", "Thumbs.db"}
# The first line of a CACHEDIR.TAG file, by which many tools mark their cache folders.
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"
# The deepest nesting of folders that is accepted. The walk is recursive, so this must stay well
# below Python's recursion limit. Chosen by judgement, not measured.
DEEPEST = 200
# How many names a note shows for each reason. More would hide other output. Chosen by judgement,
# not measured.
_MOST_LISTED = 20


class Reason(enum.Enum):
    """Why a path is left out. The value is the wording that the user sees."""

    VERSION_CONTROL = "version control"
    CACHE = "caches"
    TWINBENCH = "twinbench's own files"
    SECRET = "secrets"
    IGNORED = f"by {IGNORE_FILE}"
    SPECIAL = "sockets, pipes and devices"


class FolderEntry(NamedTuple):
    """One file, link or empty folder that `walk` found."""

    name: str  # relative to the walked folder, with `/`; empty for that folder itself
    kind: Kind  # FILE, SYMLINK, or FOLDER for a folder that has no listed entries
    path: str  # on this host
    status: os.stat_result  # of the entry itself, never of a link's target
    link: str = ""


class LeftOut(NamedTuple):
    name: str  # the name of a folder ends with `/`
    reason: Reason


class FolderListing(NamedTuple):
    entries: list[FolderEntry]  # in the order of their names' bytes
    left_out: list[LeftOut]


def walk(top: Path, *, root: Path | None = None, most: int = sys.maxsize) -> FolderListing:
    """Lists the folder `top` and everything below it, without following links.

    If `root` is given, the ignore files between it and `top` apply too. The walk stops early once
    it has more than `most` entries, so that the caller can refuse a huge folder quickly.
    """
    top = Path(os.path.realpath(top))
    above = ignore_files_above(top, Path(os.path.realpath(root))) if root else []
    walker = _Walker(most)
    walker.add_folder(str(top), "", _children(str(top)), above)
    walker.entries.sort(key=lambda entry: tar.encode(entry.name))
    return FolderListing(walker.entries, walker.left_out)


def describe_left_out(left_out: Iterable[LeftOut], origin: str) -> str:
    """Returns a note on what was left out of `origin`, or an empty string if nothing was."""
    names: dict[Reason, list[str]] = {}
    for item in left_out:
        names.setdefault(item.reason, []).append(item.name)
    if not names:
        return ""
    lines = [f"Left out of {origin} (to include one, add a line like !NAME to {IGNORE_FILE}):"]
    lines += [f"    {reason.value}: {listed_names(found)}" for reason, found in names.items()]
    return "\n".join(lines)


def listed_names(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    """Joins the first `most` names with commas, and says how many more there are."""
    rest = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + rest


def entry_at(path: str, name: str) -> FolderEntry | None:
    """Returns the entry at one path, or None for a socket, a pipe or a device."""
    status = os.lstat(files.long_path(path))
    kind = _kind(status)
    link = _link(path, name) if kind is Kind.SYMLINK else ""
    return FolderEntry(name, kind, path, status, link) if kind else None


def usual_reason(entry: FolderEntry, home: str) -> Reason | None:
    """Returns why `walk` would leave an entry out if no ignore file named it, or None.

    `home` is the real path of twinbench's home folder.
    """
    if reason := _reason_by_name(os.path.basename(entry.path), entry.kind):
        return reason
    names = set(_children(entry.path)) if entry.kind is Kind.FOLDER else set()
    return _reason_by_content(entry.path, entry.status, names, home)


class IgnoreFile:
    """The patterns of the `.twinbenchignore` file in one folder."""

    def __init__(self, folder: Path) -> None:
        import pathspec  # slow to import, and most folders have no such file

        self.folder = folder
        path = folder / IGNORE_FILE
        self._start = len(str(path)) - len(IGNORE_FILE)
        self._patterns = pathspec.GitIgnoreSpec([])
        for number, line in enumerate(files.read_text(path, limits.YAML_BYTES).splitlines(), 1):
            pattern = re.sub(r"^\s*(!?)(\.(?=/))?", r"\1", line)
            try:
                # Such a backslash is meant as Windows' separator, and not as an escape.
                if re.match(r"(?!#).*\\([\w.*]|$)", pattern):
                    raise ValueError
                self._patterns += pathspec.GitIgnoreSpec.from_lines([pattern])
            except (ValueError, re.error):
                raise TwinbenchError(
                    f"{path}:{number}: '{line.strip()}' is not a pattern",
                    "Write it as for .gitignore, with '/' between folders, such as data/*.tmp.",
                ) from None

    def leaves_out(self, path: str, *, is_folder: bool) -> bool | None:
        """Returns True if a pattern leaves `path` out, False if a `!` line takes it in, or else
        None.

        `path` is a path on the host, below this file's folder.
        """
        inner = path[self._start :] + ("/" if is_folder else "")
        return self._patterns.check_file(inner).include

    def asks_for(self, path: str, *, is_folder: bool) -> bool:
        """Returns whether a `!` line names this path in particular.

        A general line such as `!*` does not count. To tell the two apart, a made-up name in the
        same folder is tested as well.
        """
        inner, end = path[self._start :], "/" if is_folder else ""
        beside = os.path.join(os.path.dirname(inner), "\0")
        own, other = (self._patterns.check_file(name + end) for name in (inner, beside))
        return own.include is False and own.index != other.index


def ignore_files_above(folder: Path, root: Path) -> list[IgnoreFile]:
    """Returns the ignore files in the folders from `root` down to the parent of `folder`."""
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(root)]
    return [IgnoreFile(parent) for parent in above if files.is_file(parent / IGNORE_FILE)]


def leaves_out(ignore_files: Sequence[IgnoreFile], path: str, *, is_folder: bool) -> bool | None:
    """Returns the answer of the deepest ignore file that has a matching pattern, or None."""
    for one in reversed(ignore_files):
        if (answer := one.leaves_out(path, is_folder=is_folder)) is not None:
            return answer
    return None


class _Walker:
    """Collects the entries of one `walk`, and the paths that it leaves out."""

    def __init__(self, most: int) -> None:
        self.entries: list[FolderEntry] = []
        self.left_out: list[LeftOut] = []
        self._most = most
        self._home = os.path.realpath(Home().root)

    def add_folder(
        self,
        path: str,
        name: str,
        children: dict[str, os.DirEntry[str]],
        ignore_files: Sequence[IgnoreFile],
    ) -> None:
        if name.count("/") >= DEEPEST:
            raise TwinbenchError(
                f"{path} lies more than {DEEPEST} folders deep",
                f"Name it in {IGNORE_FILE} to leave it out.",
            )
        if IGNORE_FILE in children:
            ignore_files = [*ignore_files, IgnoreFile(Path(path))]
        entries_before, left_out_before = len(self.entries), len(self.left_out)
        for child in children.values():
            if len(self.entries) > self._most:
                return
            last = _as_utf8(child.name)
            inner = f"{name}/{last}" if name else last
            self._add_child(child, os.path.join(path, child.name), inner, ignore_files)
        if len(self.entries) > entries_before:
            return
        reasons = {item.reason for item in self.left_out[left_out_before:]}
        # A folder with only our output, such as results/, is left out whole. Otherwise the first
        # run would change the listing by adding an empty folder.
        if name and Reason.TWINBENCH in reasons:
            self.left_out[left_out_before:] = [LeftOut(f"{name}/", Reason.TWINBENCH)]
        else:
            self.entries.append(
                FolderEntry(name, Kind.FOLDER, path, os.stat(files.long_path(path)))
            )

    def _add_child(
        self, child: os.DirEntry[str], path: str, name: str, ignore_files: Sequence[IgnoreFile]
    ) -> None:
        """Adds one entry of a folder, or records why it is left out.

        `path` is `child.path` without the long-path prefix that it may have on Windows.
        """
        status = child.stat(follow_symlinks=False)
        kind = _kind(status)
        is_folder = kind is Kind.FOLDER
        ignored = leaves_out(ignore_files, path, is_folder=is_folder)
        reason = Reason.IGNORED if ignored else Reason.SPECIAL if kind is None else None
        if reason is None and ignored is None:
            reason = _reason_by_name(child.name, kind)
        children = _children(path) if is_folder and reason is None else {}
        if reason is None and ignored is None:
            reason = _reason_by_content(path, status, set(children), self._home)
        if reason:
            self.left_out.append(LeftOut(f"{name}/" if is_folder else name, reason))
        elif is_folder:
            self.add_folder(path, name, children, ignore_files)
        elif kind is Kind.SYMLINK:
            self.entries.append(FolderEntry(name, kind, path, status, _link(path, name)))
        else:
            self.entries.append(FolderEntry(name, Kind.FILE, path, status))


def _reason_by_content(
    path: str, status: os.stat_result, names: set[str], home: str
) -> Reason | None:
    """Recognises twinbench's own files, and caches. For a folder, `names` is what it holds."""
    kind = _kind(status)
    if kind is Kind.FILE:
        is_ours = own_output.is_twinbench_file(path, os.path.basename(path), status.st_size)
        return Reason.TWINBENCH if is_ours else None
    if kind is not Kind.FOLDER:
        return None
    if path == home or own_output.is_run(path, names):
        return Reason.TWINBENCH
    tag = os.path.join(path, "CACHEDIR.TAG")
    is_tagged = "CACHEDIR.TAG" in names and own_output.head(tag).startswith(_CACHE_TAG)
    is_virtual_environment = "pyvenv.cfg" in names and names & {"bin", "Scripts"}
    return Reason.CACHE if is_tagged or is_virtual_environment else None


def _children(folder: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(files.long_path(folder)) as found:
            return {child.name: child for child in sorted(found, key=lambda child: child.name)}
    except OSError as error:
        raise TwinbenchError(
            f"cannot list {folder}: {error.strerror}",
            f"Make it readable, or name it in {IGNORE_FILE} to leave it out.",
        ) from None


def _kind(status: os.stat_result) -> Kind | None:
    # Windows' junctions and WSL's own links are reparse points that stand for another name.
    if stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) & 0x20000000:
        return Kind.SYMLINK
    if stat.S_ISDIR(status.st_mode):
        return Kind.FOLDER
    return Kind.FILE if stat.S_ISREG(status.st_mode) else None


def _reason_by_name(name: str, kind: Kind | None) -> Reason | None:
    if name in _VERSION_CONTROL:
        return Reason.VERSION_CONTROL
    if name in (_CACHE_FILES if kind is Kind.FILE else _CACHE_FOLDERS):
        return Reason.CACHE
    return Reason.TWINBENCH if name == IGNORE_FILE else None


def _link(path: str, name: str) -> str:
    """Returns a link's target as Linux would write it.

    A Windows target with a drive letter means nothing in the guest. It is made relative, or refused
    if it lies outside the walked folder.
    """
    hint = f"Replace it with a copy or a relative link, or name it in {IGNORE_FILE}."
    try:
        target = os.readlink(files.long_path(path))
    except ValueError:
        raise TwinbenchError(f"{path} is a kind of link that Windows cannot read", hint) from None
    if os.path.splitdrive(target)[0]:
        real = os.path.realpath(target.removeprefix("\\\\?\\"))
        if not Path(real).is_relative_to(Path(path).parents[name.count("/")]):
            raise TwinbenchError(f"{path} is a link to {real}, which the guest cannot reach", hint)
        target = os.path.relpath(real, os.path.dirname(path))
    return _as_utf8(target.replace(os.sep, "/"))


def _as_utf8(name: str) -> str:
    """Decodes a name's bytes as UTF-8, so that the result does not depend on the host's locale."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "surrogateescape")
