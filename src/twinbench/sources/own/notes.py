"""What the user is told about files that do not arrive in the image as they are on the host."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from twinbench.core.tar import Kind
from twinbench.model.lock import Lock
from twinbench.sources.folder import walk
from twinbench.sources.own import edits
from twinbench.sources.own.survey import Item, Survey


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
        yield walk.describe(left_out, "the image")
    if found.composer > 1 and (outward := _outward_links(found)):
        listed = walk.listed([f"{item.name} -> {item.link}" for item in outward])
        yield f"These links leave your files, so the image must hold their targets: {listed}"


def about_lock(found: Survey, locked: Lock) -> Iterator[str]:
    names = [_shown(item) for item in edits.skipped(found, locked)]
    names += [f"the use of {posixpath.normpath(name)}" for name in found.unused_workspaces]
    if names:
        yield (
            f"This lock keeps composer 1, and its image lacks: {walk.listed(names)}\n"
            "`lock --update` takes them in. Its results will not compare with this image's."
        )
    if secrets := [item.name for item in edits.unwanted_secrets(found, locked)]:
        yield (
            f"This lock holds secrets, so do not share it: {walk.listed(secrets)}\n"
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
