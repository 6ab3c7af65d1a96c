"""The user's files as a lock holds them."""

import re
import urllib.parse

from twinbench.core import files, limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.model.lock import File, Input
from twinbench.sources.folder import ignore_file
from twinbench.sources.own.survey import Item, Survey, too_many_files
from twinbench.store.store import Store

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
            f"Rename it, or name it in {ignore_file.NAME} to leave it out.",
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
