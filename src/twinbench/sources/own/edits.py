"""Holding the user's files against a lock. A change in twinbench's rules is never an edit."""

from twinbench.core.tar import Kind
from twinbench.model.lock import File, Lock
from twinbench.sources.folder.walk import Reason
from twinbench.sources.own.pins import fits_composer
from twinbench.sources.own.survey import Item, Survey
from twinbench.store.store import Store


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
