"""The copies of work in the store: what they hold, and what must not be published from them."""

import contextlib
import hashlib
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

import msgspec

from twinbench.core import files, limits, process, tar
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.tar import Kind
from twinbench.model import FORMAT, jsonfile
from twinbench.model.work import Work
from twinbench.sources import work_archive
from twinbench.sources.folder import secret_files
from twinbench.store.workspace import Workspace

# A repository's own settings could name a program for git to run as its file system monitor.
_GIT_IGNORED = (
    "git -c core.fsmonitor= -c core.longpaths=true "
    "ls-files -z --others --ignored --exclude-standard"
)

# The record of a copy may name every file in it.
_ORIGIN_BYTES = limits.WORK_ENTRIES * limits.PATH_BYTES


class Origin(msgspec.Struct, kw_only=True):
    """What only the host knew when it made a copy. It holds paths, so it stays in the home."""

    format: int = FORMAT
    ignored: list[str] | None = None  # by git; None if git could not say
    used_in: list[str] = []  # the current folder of each command that made the copy


def origin_path(sha256: str, home: Home) -> Path:
    return home.root / "works" / f"{sha256}.json"


def origin(sha256: str, home: Home) -> Origin:
    path = origin_path(sha256, home)
    return jsonfile.load(path, Origin, _ORIGIN_BYTES) if path.exists() else Origin()


def record(sha256: str, folder: str, names: Iterable[str], home: Home) -> None:
    record_ignored(sha256, _ask_git(folder, set(names)), home)


def record_ignored(sha256: str, ignored: list[str] | None, home: Home) -> None:
    """For a caller that already knows which of the copy's files git ignores."""
    used_in = sorted({*origin(sha256, home).used_in, _readable(os.getcwd())})
    path = origin_path(sha256, home)
    path.parent.mkdir(exist_ok=True)
    jsonfile.save(path, Origin(ignored=ignored, used_in=used_in), _ORIGIN_BYTES)


def _ask_git(top: str, names: set[str]) -> list[str] | None:
    """Git also knows the rules from outside the folder, and which files are tracked after all."""
    folders = {folder for name in names for folder in _folders_above(name)}
    ignored: set[str] = set()
    nested = (f for f in folders if os.path.lexists(files.long_path(Path(top, f, ".git"))))
    for folder in {"", *nested}:
        try:
            said = process.run(_GIT_IGNORED.split(), hint="", cwd=Path(top, folder))
        except TwinbenchError:  # there is no git, or no repository
            return None
        ignored.update(posixpath.join(folder, name) for name in said.split("\0") if name)
    # Git names an ignored repository as a folder, and does not look into it.
    return sorted(
        name
        for name in map(_readable, names)
        if name in ignored or any(f"{folder}/" in ignored for folder in _folders_above(name))
    )


def _readable(name: str) -> str:
    """JSON cannot hold a name that is not UTF-8."""
    return tar.encode(name).decode(errors="replace")


def _folders_above(name: str) -> list[str]:
    """From the top, whose name is empty, down to the file's own folder."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts))]


def contents(sha256: str, workspace: Workspace) -> dict[str, str]:
    """Each file and link of a copy, with the reason why it is private, or with ""."""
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
    ignored = origin(sha256, workspace.home).ignored
    for name in _ignored_by(rules, found) if ignored is None else ignored:
        found[name] = found.get(name) or "ignored by git"
    return found


def _ignored_by(rules: dict[str, str], names: Iterable[str]) -> list[str]:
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
    """The files and links that were added, removed or changed. None if a copy is not stored."""
    store = workspace.store
    if not (store.has(before.sha256) and store.has(after.sha256)):
        return None
    old, new = (_states(store.path(work.sha256)) for work in (before, after))
    return sorted(_readable(name) for name in old | new if old.get(name) != new.get(name))


def _states(path: Path) -> dict[str, tuple[int, str, bytes]]:
    """The mode, link and hash of everything in a copy but its folders."""
    found: dict[str, tuple[int, str, bytes]] = {}
    with path.open("rb") as file:
        for member in tar.scan(file, 0, path.stat().st_size):
            name, target = member.name.removeprefix("./"), member.link.removeprefix("./")
            if member.kind is Kind.HARD_LINK and target in found:
                found[name] = found[target]
            elif member.kind is not Kind.FOLDER:
                file.seek(member.offset)
                digest = hashlib.sha256()
                for piece in work_archive.pieces(file, member.size):
                    digest.update(piece)
                found[name] = member.mode, member.link, digest.digest()
    return found


def stored(home: Home) -> list[Path]:
    """A copy is known by the record of its origin, or by the time that its first file was given."""

    def is_copy(path: Path) -> bool:
        if origin_path(path.name, home).exists():
            return True
        with contextlib.suppress(ArchiveError, ValueError), path.open("rb") as file:
            for first in tar.scan(file, 0, path.stat().st_size):
                file.seek(first.offset - tar.BLOCK + 136)
                rank = int(file.read(11), 8) - tar.MTIME
                return first.name.startswith("./") and 0 < rank <= 2 * limits.WORK_ENTRIES
        return False

    return list(filter(is_copy, files.matching(home.store, r"[0-9a-f]{64}")))
