"""Finding what a manifest's `files` and `modules` name on this host. No content is read yet."""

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
    down_to,
    listed_names,
    walk,
)
from twinbench.work.go_project import Project

# --------------------------------------------------------------------------------------------------
# Finding what a manifest's `files` and `modules` name on this host. No content is read yet.


class Item(NamedTuple):
    """A file, link or empty folder on the host."""

    place: OwnFiles  # the line of the manifest that brings it in
    inner: str  # below the place's source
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
        return posixpath.normpath(posixpath.join(self.place.target, self.inner))

    @property
    def mode(self) -> int:
        return self.content.summary.mode if self.place.mode is None else self.place.mode


@dataclass
class Survey:
    folder: Path  # the manifest's
    composer: int
    items: dict[str, Item] = field(default_factory=dict)  # by their paths in the image
    left_out: dict[OwnFiles, list[LeftOut]] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)  # by the module's name
    unused_workspaces: list[str] = field(default_factory=list)  # composer 1 reads no go.work

    def file(self, place: OwnFiles, inner: str = "") -> Item:
        path = self.folder / place.source / inner
        return Item(place, inner, Kind.FILE, path, Content(path))

    def holds_file(self, path: Path) -> bool:
        """Whether `path` leads to a plain file that lies in the manifest's folder or below it."""
        return files.is_file(path) and _is_below(path, self.folder)


def survey(manifest: Manifest, folder: Path, composer: int) -> Survey:
    found = Survey(folder, composer)
    places = list(manifest.files)
    for module in (module for module in manifest.modules if module.path):
        _require_inside(folder / module.path, folder)
        one = go_project.own(module, folder)
        if composer == 1 and one.workspace:
            found.unused_workspaces.append(posixpath.join(one.workspace, "go.work"))
            one = dataclasses.replace(one, workspace=None)
        found.projects[module.name] = one
        places += [OwnFiles(source, target) for source, target in one.places().items()]
    for place in places:
        _add(found, place)
    return found


def _add(found: Survey, place: OwnFiles) -> None:
    """A path that the manifest itself names is always taken. If it is a link, it is followed."""
    top = found.folder / place.source
    _require_inside(top, found.folder)
    if not files.is_folder(top):
        if place.target == "/":
            raise TwinbenchError(f"{top} is not a folder", "Remove the '/.' from its end.")
        found.items[place.target] = found.file(place)
        return
    listing = walk(top, root=found.folder, most=limits.ENTRIES)
    if len(listing.entries) > limits.ENTRIES:
        raise too_many_files()
    found.left_out[place] = listing.left_out
    for entry in listing.entries:
        path = Path(entry.path)
        item = Item(place, entry.name, Kind.FILE, path, Content(path))
        # Composer 1 has no links. It takes a copy of the file that one leads to.
        if not (found.composer == 1 and entry.link and found.holds_file(item.path)):
            item = item._replace(kind=entry.kind, link=entry.link)
        if item.kind is Kind.FILE and _is_unwanted_secret(item, found.folder):
            listing.left_out.append(LeftOut(entry.name, Reason.SECRET))
        elif item.target != "/" and not (item.kind is Kind.FOLDER and item.target in found.items):
            found.items[item.target] = item


def _is_unwanted_secret(item: Item, root: Path) -> bool:
    """People commit their locks, so a secret goes in only if they named it or its login folder."""
    part = secret_files.secret_part(item.name, own_output.head(str(item.path)))
    levels_up = item.name.count("/") - part.count("/")
    if not part or levels_up > item.inner.count("/"):  # the manifest names its folder
        return False
    rules = down_to(item.path, Path(os.path.realpath(root)))
    return not any(
        rule.asks_for(str(path), is_folder=path != item.path)
        for path in (item.path, *item.path.parents[:levels_up])
        for rule in rules
        if path.is_relative_to(rule.folder) and path != rule.folder
    )


def too_many_files() -> TwinbenchError:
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


# --------------------------------------------------------------------------------------------------
# The user's files as a lock holds them.


# A byte that is not part of a UTF-8 character stands as one of these in Python's file names.
_RAW_BYTE = re.compile(r"[\udc80-\udcff]")
_CONTROL = re.compile(r"[\x00-\x1f]")


def fits_composer(item: Item, composer: int) -> bool:
    """Composer 1 holds only plain files with names in UTF-8."""
    return composer > 1 or (item.kind is Kind.FILE and not _RAW_BYTE.search(item.target))


def pin(found: Survey, store: Store) -> list[File]:
    """Small text goes into the lock itself, and every other file into the store."""
    items = [found.items[target] for target in sorted(found.items)]
    items = [item for item in items if fits_composer(item, found.composer)]
    if len(items) > limits.OWN_FILES:
        raise too_many_files()
    pinned, room = [], limits.EMBEDDED_TOTAL_BYTES
    for item in items:
        file = _file(item, min(room, limits.EMBEDDED_FILE_BYTES))
        if file.input:
            item.content.add_to(store, file.input.sha256)
        room -= len((file.text or "").encode())
        pinned.append(file)
    return pinned


def _file(item: Item, room: int) -> File:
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
    escaped = urllib.parse.quote(tar.encode(name))
    return escaped.replace(".", "%2E") if dots else escaped


# --------------------------------------------------------------------------------------------------
# Holding the user's files against a lock. A change in twinbench's rules is never an edit.


def edited(found: Survey, locked: Lock) -> list[str]:
    """The paths in the image of what was changed, added or removed since the lock was written."""
    changed = [
        file.image_path
        for file, item in _origins(found, locked).items()
        if not _is_unchanged(file, item)
    ]
    added = [item.target for item in _absent(found, locked) if not _was_skipped(item, locked)]
    return sorted(changed + added)


def skipped(found: Survey, locked: Lock) -> list[Item]:
    """What a new lock would hold, and this lock of composer 1 lacks without being stale."""
    return [item for item in _absent(found, locked) if _was_skipped(item, locked)]


def unwanted_secrets(found: Survey, locked: Lock) -> list[Item]:
    """What this lock holds, and a new one would leave out as a secret."""
    held = {file.image_path for file in locked.files if file.own} - found.items.keys()
    secrets = (
        found.file(place, name)
        for place, left_out in found.left_out.items()
        for name, reason in left_out
        if reason is Reason.SECRET
    )
    return [item for item in secrets if item.target in held]


def store_inputs(found: Survey, locked: Lock, store: Store) -> None:
    for file, item in _origins(found, locked).items():
        if file.input and item and _is_unchanged(file, item):
            item.content.add_to(store, file.input.sha256)


def _origins(found: Survey, locked: Lock) -> dict[File, Item | None]:
    own = (file for file in locked.files if file.own)
    return {file: found.items.get(file.image_path) or _now_left_out(found, file) for file in own}


def _now_left_out(found: Survey, file: File) -> Item | None:
    """A file that was locked before twinbench knew it for a cache, or for one of its own."""
    for place, left_out in reversed(found.left_out.items()):
        inner = file.image_path.removeprefix(place.target.rstrip("/") + "/")
        for name, reason in left_out:
            if reason is not Reason.IGNORED and f"{inner}/".startswith(name.rstrip("/") + "/"):
                item = found.file(place, inner)
                return item if found.holds_file(item.path) else None
    return None


def _is_unchanged(file: File, item: Item | None) -> bool:
    if file.folder:  # git keeps no empty folder, so a fresh clone lacks it
        return item is None or item.kind is Kind.FOLDER
    if item is None or item.kind is Kind.FOLDER or item.link != file.link_target:
        return False
    return bool(item.link) or (
        item.mode == file.mode and item.content.has_hash(file.content_hash())
    )


def _absent(found: Survey, locked: Lock) -> list[Item]:
    held = {file.image_path for file in locked.files if file.own}
    return [item for target, item in found.items.items() if target not in held]


def _was_skipped(item: Item, locked: Lock) -> bool:
    """The first release wrote composer 1, and left these names out whatever they held."""
    if locked.composer > 1:
        return False
    parts = item.inner.split("/")
    by_name = {".git", ".hg", ".venv", "__pycache__", ".DS_Store", "Thumbs.db"} & set(parts)
    beside_manifest = item.place.source == "." and (
        parts[0] in ("results", "envs")
        or (len(parts) == 1 and item.inner.endswith((".yaml", ".yml", ".bundle")))
    )
    is_lock_name = item.inner.endswith(".lock.json")
    return bool(by_name or beside_manifest or is_lock_name or not fits_composer(item, 1))


# --------------------------------------------------------------------------------------------------
# What the user is told about files that do not arrive in the image as they are on the host.


def about_folders(found: Survey, kept: Lock | None) -> Iterator[str]:
    """`kept` is a lock that stays as it is, with whatever it holds."""
    held = {file.image_path for file in kept.files} if kept else set()
    left_out = {
        item._replace(name=posixpath.join(place.source, item.name).removeprefix("./")): None
        for place, items in found.left_out.items()
        for item in items
        if posixpath.join(place.target, item.name) not in held
    }
    if left_out:
        yield describe_left_out(left_out, "the image")
    if found.composer > 1 and (outward := _outward_links(found)):
        listed = listed_names([f"{item.name} -> {item.link}" for item in outward])
        yield f"These links leave your files, so the image must hold their targets: {listed}"


def about_lock(found: Survey, locked: Lock) -> Iterator[str]:
    names = [_shown(item) for item in skipped(found, locked)]
    names += [f"the use of {posixpath.normpath(name)}" for name in found.unused_workspaces]
    if names:
        yield (
            f"This lock keeps composer 1, and its image lacks: {listed_names(names)}\n"
            "`lock --update` takes them in. Its results will not compare with this image's."
        )
    if secrets := [item.name for item in unwanted_secrets(found, locked)]:
        yield (
            f"This lock holds secrets, so do not share it: {listed_names(secrets)}\n"
            "`lock --update` leaves them out. Its results will not compare with this image's."
        )


def _shown(item: Item) -> str:
    kinds = {Kind.SYMLINK: " (a link)", Kind.FOLDER: " (an empty folder)"}
    return item.name + kinds.get(item.kind, "")


def _outward_links(found: Survey) -> Sequence[Item]:
    links = {target: item for target, item in found.items.items() if item.link}
    if not links:
        return []
    known = {*found.items, *(str(p) for path in found.items for p in PurePosixPath(path).parents)}
    outward = []
    for target, item in links.items():
        end = posixpath.normpath(posixpath.join(posixpath.dirname(target), item.link))
        if end not in known and not any(str(p) in links for p in PurePosixPath(end).parents):
            outward.append(item)
    return outward
