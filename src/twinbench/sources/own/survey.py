"""Finding what a manifest's `files` and `modules` name on this host. No content is read yet."""

import dataclasses
import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.model.manifest import Manifest, OwnFiles
from twinbench.sources.folder import ignore_file, recognise, secret_files, walk
from twinbench.sources.folder.content import Content
from twinbench.sources.folder.walk import LeftOut, Reason
from twinbench.sources.go import project
from twinbench.sources.go.project import Project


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
        one = project.own(module, folder)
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
    listing = walk.walk(top, root=found.folder, most=limits.ENTRIES)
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
    part = secret_files.secret_part(item.name, recognise.head(str(item.path)))
    levels_up = item.name.count("/") - part.count("/")
    if not part or levels_up > item.inner.count("/"):  # the manifest names its folder
        return False
    rules = ignore_file.down_to(item.path, Path(os.path.realpath(root)))
    return not any(
        rule.asks_for(str(path), is_folder=path != item.path)
        for path in (item.path, *item.path.parents[:levels_up])
        for rule in rules
        if path.is_relative_to(rule.folder) and path != rule.folder
    )


def too_many_files() -> TwinbenchError:
    return TwinbenchError(
        f"the manifest names more than {limits.OWN_FILES:,} files",
        f"Leave some out with {ignore_file.NAME}, or pack them into an archive and unpack it in a "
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
