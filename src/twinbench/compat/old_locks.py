"""Comparing the user's files with a lock that an earlier release wrote.

The rules for which files go into an image have changed between releases. The first release left
some files out by their names, and could not hold links or empty folders. Earlier releases also took
in files that are now left out, such as caches and secrets. A change in these rules must never count
as the user's edit, because that would make a good lock stale.
"""

import dataclasses
import posixpath
from collections.abc import Iterator

from twinbench.core.tar import Kind
from twinbench.model.lock import File, Lock
from twinbench.work.folder import Reason, listed_names
from twinbench.work.image_files import Item, Survey, fits_composer


def as_when_locked(survey: Survey, locked: Lock) -> Survey:
    """Returns `survey` as the release that wrote the lock would have made it.

    Files that this release would add, but that one skipped, are removed. Files that the lock holds,
    but this release would leave out, are put back. Any difference that remains is the user's edit.
    """
    skipped = _skipped_items(survey, locked)
    items = {target: item for target, item in survey.items.items() if target not in skipped}
    for file in locked.files:
        if file.own and file.image_path not in items and (item := _now_left_out(survey, file)):
            items[file.image_path] = item
    return dataclasses.replace(survey, items=items)


def outdated_lock_notes(survey: Survey, locked: Lock) -> Iterator[str]:
    """Yields notes on the files that `lock --update` would add to this lock, or remove from it."""
    names = [_name_with_kind(item) for item in _skipped_items(survey, locked).values()]
    names += [f"the use of {posixpath.normpath(name)}" for name in survey.unused_workspaces]
    if names:
        yield (
            f"This lock is from an older twinbench, whose image lacks: {listed_names(names)}\n"
            "`twinbench lock --update` adds them. Results from the new image cannot be compared "
            "with those from this one."
        )
    if secrets := [item.name for item in _locked_secrets(survey, locked)]:
        yield (
            f"This lock holds secrets, so do not share it: {listed_names(secrets)}\n`twinbench "
            "lock --update` leaves them out. Results from the new image cannot be compared with "
            "those from this one."
        )


def _skipped_items(survey: Survey, locked: Lock) -> dict[str, Item]:
    """Returns the files that the lock lacks only because it is of composer 1, by image path."""
    if locked.composer > 1:
        return {}
    held = {file.image_path for file in locked.files if file.own}
    return {
        target: item
        for target, item in survey.items.items()
        if target not in held and _first_release_skipped(item)
    }


def _first_release_skipped(item: Item) -> bool:
    """The first release wrote composer 1, and left these names out whatever the files held."""
    parts = item.inner.split("/")
    by_name = {".git", ".hg", ".venv", "__pycache__", ".DS_Store", "Thumbs.db"} & set(parts)
    beside_manifest = item.place.source == "." and (
        parts[0] in ("results", "envs")
        or (len(parts) == 1 and item.inner.endswith((".yaml", ".yml", ".bundle")))
    )
    is_lock_name = item.inner.endswith(".lock.json")
    return bool(by_name or beside_manifest or is_lock_name or not fits_composer(item, 1))


def _now_left_out(survey: Survey, file: File) -> Item | None:
    """Returns the host's copy of a locked file that today's built-in rules leave out.

    Returns None if the file is gone, or if an ignore file leaves it out: both are the user's edits.
    """
    for place, left_out in reversed(survey.left_out.items()):
        inner = file.image_path.removeprefix(place.target.rstrip("/") + "/")
        for name, reason in left_out:
            if reason is not Reason.IGNORED and f"{inner}/".startswith(name.rstrip("/") + "/"):
                item = survey.file(place, inner)
                return item if survey.holds_file(item.path) else None
    return None


def _locked_secrets(survey: Survey, locked: Lock) -> list[Item]:
    """Returns the files that this lock holds, and that a new lock would leave out as secrets."""
    held = {file.image_path for file in locked.files if file.own} - survey.items.keys()
    secrets = (
        survey.file(place, name)
        for place, left_out in survey.left_out.items()
        for name, reason in left_out
        if reason is Reason.SECRET
    )
    return [item for item in secrets if item.target in held]


def _name_with_kind(item: Item) -> str:
    kinds = {Kind.SYMLINK: " (a link)", Kind.FOLDER: " (an empty folder)"}
    return item.name + kinds.get(item.kind, "")
