"""The user's files that go into an image: those that a manifest's `files` and `modules` name.

`survey_files` lists them on this host. `pin_files` turns the list into the entries of a new lock,
and `edited_paths` compares it with an existing lock. For a lock that an earlier release may have
written, pass the survey through `compat.old_locks.as_when_locked` before you compare.
"""

import dataclasses
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from twinbench.core import files, limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.model.lock import File, Input, Lock
from twinbench.model.manifest import Manifest, OwnFiles
from twinbench.store.store import Store
from twinbench.work import go_project, own_output, secret_files
from twinbench.work.file_content import Content
from twinbench.work.folder import (
    IGNORE_FILE,
    LeftOut,
    Reason,
    describe_left_out,
    ignore_files_above,
    listed_names,
    walk,
)
from twinbench.work.go_project import Project

# In Python's file names, each byte that is not valid UTF-8 becomes one of these surrogates.
_RAW_BYTE = re.compile(r"[\udc80-\udcff]")
_CONTROL = re.compile(r"[\x00-\x1f]")


class Item(NamedTuple):
    """A file, link or empty folder on the host that goes into the image."""

    place: OwnFiles  # the entry of the manifest that names it, or a folder above it
    inner: str  # its path below `place.source`; empty if the manifest names the file itself
    kind: Kind
    path: Path
    content: Content
    link: str = ""

    @property
    def name(self) -> str:
        """Its path from the manifest's folder."""
        return posixpath.normpath(posixpath.join(self.place.source, self.inner))

    @property
    def target(self) -> str:
        """Its absolute path in the image."""
        return posixpath.normpath(posixpath.join(self.place.target, self.inner))

    @property
    def mode(self) -> int:
        return self.content.summary.mode if self.place.mode is None else self.place.mode


@dataclass
class Survey:
    """What a manifest's `files` and `modules` name on this host, and what was left out."""

    folder: Path  # the folder that holds the manifest
    composer: int  # the number of the composer whose rules apply
    items: dict[str, Item] = field(default_factory=dict)  # by their paths in the image
    left_out: dict[OwnFiles, list[LeftOut]] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)  # by the module's name
    unused_workspaces: list[str] = field(default_factory=list)  # composer 1 reads no go.work

    def file(self, place: OwnFiles, inner: str = "") -> Item:
        """Returns an item for the plain file at the path `inner` below the source of `place`."""
        path = self.folder / place.source / inner
        return Item(place, inner, Kind.FILE, path, Content(path))

    def holds_file(self, path: Path) -> bool:
        """Whether `path` leads to a plain file that lies in the manifest's folder or below it."""
        return files.is_file(path) and _is_below(path, self.folder)


def survey_files(manifest: Manifest, folder: Path, composer: int) -> Survey:
    """Lists the files that a manifest in `folder` names. They are hashed later, when needed."""
    survey = Survey(folder, composer)
    places = list(manifest.files)
    for module in (module for module in manifest.modules if module.path):
        _require_inside(folder / module.path, folder)
        one = go_project.users_project(module, folder)
        if composer == 1 and one.workspace:
            survey.unused_workspaces.append(posixpath.join(one.workspace, "go.work"))
            one = dataclasses.replace(one, workspace=None)
        survey.projects[module.name] = one
        places += [OwnFiles(source, target) for source, target in one.places().items()]
    for place in places:
        _add_place(survey, place)
    return survey


def pin_files(survey: Survey, store: Store) -> list[File]:
    """Returns the lock's entries for the surveyed files.

    Small text files are embedded in the lock. Every other file is copied into the store, and the
    lock holds its hash.
    """
    items = [survey.items[target] for target in sorted(survey.items)]
    items = [item for item in items if fits_composer(item, survey.composer)]
    if len(items) > limits.OWN_FILES:
        raise _too_many_files_error()
    pinned, room = [], limits.EMBEDDED_TOTAL_BYTES
    for item in items:
        file = _lock_entry(item, min(room, limits.EMBEDDED_FILE_BYTES))
        if file.input:
            item.content.add_to(store, file.input.sha256)
        room -= len((file.text or "").encode())
        pinned.append(file)
    return pinned


def edited_paths(survey: Survey, locked: Lock) -> list[str]:
    """Returns the image paths of the files that were changed, added or removed since the lock."""
    held = {file.image_path for file in locked.files if file.own}
    changed = [
        file.image_path
        for file in locked.files
        if file.own and not _is_unchanged(file, survey.items.get(file.image_path))
    ]
    added = [item.target for target, item in survey.items.items() if target not in held]
    return sorted(changed + added)


def store_inputs(survey: Survey, locked: Lock, store: Store) -> None:
    """Copies into the store each file that the lock pins by hash, if the host has it unchanged."""
    for file in locked.files:
        item = survey.items.get(file.image_path)
        if file.own and file.input and item and _is_unchanged(file, item):
            item.content.add_to(store, file.input.sha256)


def left_out_notes(survey: Survey, kept: Lock | None) -> Iterator[str]:
    """Yields notes on the files that were left out, and on links that lead out of the user's files.

    `kept` is the existing lock, if it stays in use. The files that it holds are not reported as
    left out.
    """
    held = {file.image_path for file in kept.files} if kept else set()
    left_out = {
        item._replace(name=posixpath.join(place.source, item.name).removeprefix("./")): None
        for place, items in survey.left_out.items()
        for item in items
        if posixpath.join(place.target, item.name) not in held
    }
    if left_out:
        yield describe_left_out(left_out, "the image")
    if survey.composer > 1 and (outward := _outward_links(survey)):
        listed = listed_names([f"{item.name} -> {item.link}" for item in outward])
        yield f"These links point outside your files, so the image needs their targets: {listed}"


def fits_composer(item: Item, composer: int) -> bool:
    """Returns whether a composer can hold the item. Composer 1 needs plain files with UTF-8
    names.
    """
    return composer > 1 or (item.kind is Kind.FILE and not _RAW_BYTE.search(item.target))


def _add_place(survey: Survey, place: OwnFiles) -> None:
    """Adds the file, or the contents of the folder, that one entry of the manifest names.

    No rule leaves out the named path itself. If that path is a link, it is followed.
    """
    top = survey.folder / place.source
    _require_inside(top, survey.folder)
    if not files.is_folder(top):
        if place.target == "/":
            raise TwinbenchError(f"{top} is not a folder", "Remove the '/.' from its end.")
        survey.items[place.target] = survey.file(place)
        return
    listing = walk(top, root=survey.folder, most=limits.ENTRIES)
    if len(listing.entries) > limits.ENTRIES:
        raise _too_many_files_error()
    survey.left_out[place] = listing.left_out
    for entry in listing.entries:
        path = Path(entry.path)
        item = Item(place, entry.name, Kind.FILE, path, Content(path))
        # Composer 1 has no links. It takes a copy of the file that one leads to.
        if not (survey.composer == 1 and entry.link and survey.holds_file(item.path)):
            item = item._replace(kind=entry.kind, link=entry.link)
        if item.kind is Kind.FILE and _is_unwanted_secret(item, survey.folder):
            listing.left_out.append(LeftOut(entry.name, Reason.SECRET))
        elif item.target != "/" and not (item.kind is Kind.FOLDER and item.target in survey.items):
            survey.items[item.target] = item


def _is_unwanted_secret(item: Item, root: Path) -> bool:
    """Returns whether a file is a secret that the user did not ask for by name.

    People commit their locks, so a secret must not get into one by accident. It goes in only if the
    manifest or a `!` line of an ignore file names the file, or its folder of logins (such as
    `.ssh`).
    """
    part = secret_files.secret_part(item.name, own_output.head(str(item.path)))
    levels_up = item.name.count("/") - part.count("/")
    if not part or levels_up > item.inner.count("/"):  # the manifest names its folder
        return False
    rules = ignore_files_above(item.path, Path(os.path.realpath(root)))
    return not any(
        rule.asks_for(str(path), is_folder=path != item.path)
        for path in (item.path, *item.path.parents[:levels_up])
        for rule in rules
        if path.is_relative_to(rule.folder) and path != rule.folder
    )


def _too_many_files_error() -> TwinbenchError:
    return TwinbenchError(
        f"the manifest names more than {limits.OWN_FILES:,} files",
        f"Leave some out with {IGNORE_FILE}, or pack them into an archive and unpack it in a "
        "`prepare` step.",
    )


def _require_inside(path: Path, folder: Path) -> None:
    if not os.path.exists(files.long_path(path)):
        raise TwinbenchError(
            f"{path} does not exist, but the manifest or one of its Go modules names it",
            "Paths in a manifest start from its folder.",
        )
    if not _is_below(path, folder) or not (files.is_file(path) or files.is_folder(path)):
        raise TwinbenchError(
            f"{path} is not a plain file in the manifest's folder or below it",
            "Copy the file there instead of linking to it.",
        )


def _is_below(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _lock_entry(item: Item, room: int) -> File:
    """Returns the lock's entry for one item. Text of at most `room` bytes is embedded in it."""
    if _CONTROL.search(item.target + item.link):
        raise TwinbenchError(
            f"{item.name!r} has a control character in its name",
            f"Rename it, or name it in {IGNORE_FILE} to leave it out.",
        )
    path, link = item.target, item.link
    if escaped := bool(_RAW_BYTE.search(path + link)):
        path, link = _escape(path), _escape(link)
    if item.kind is Kind.SYMLINK:
        return File(path, 0o777, own=True, link=link, escaped=escaped)
    if item.kind is Kind.FOLDER:
        return File(path, 0o755, own=True, folder=True, escaped=escaped)
    summary = item.content.summary
    if summary.is_text and summary.size <= room:
        return File(path, item.mode, item.content.text(), summary.sha256, own=True, escaped=escaped)
    # An input of the user's is never looked up by its path, which only names it in messages.
    name = item.name if files.is_plain_relative(item.name) else _escape(item.name, dots=True)
    stored = Input("own", name, summary.sha256, summary.size)
    return File(path, item.mode, input=stored, own=True, escaped=escaped)


def _escape(name: str, *, dots: bool = False) -> str:
    """Percent-encodes a name, so that JSON can hold it. With `dots`, dots are encoded too."""
    escaped = urllib.parse.quote(tar.encode(name))
    return escaped.replace(".", "%2E") if dots else escaped


def _is_unchanged(file: File, item: Item | None) -> bool:
    if file.folder:  # git keeps no empty folder, so a fresh clone lacks it
        return item is None or item.kind is Kind.FOLDER
    if item is None or item.kind is Kind.FOLDER or item.link != file.link_target:
        return False
    return bool(item.link) or (
        item.mode == file.mode and item.content.has_hash(file.content_hash())
    )


def _outward_links(survey: Survey) -> Sequence[Item]:
    """Returns the links whose targets are not among the user's own files in the image."""
    links = {target: item for target, item in survey.items.items() if item.link}
    if not links:
        return []
    known = {*survey.items, *(str(p) for path in survey.items for p in PurePosixPath(path).parents)}
    outward = []
    for target, item in links.items():
        end = posixpath.normpath(posixpath.join(posixpath.dirname(target), item.link))
        if end not in known and not any(str(p) in links for p in PurePosixPath(end).parents):
            outward.append(item)
    return outward
