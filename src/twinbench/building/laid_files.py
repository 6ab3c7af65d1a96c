"""A lock's `files` as entries of the image."""

from collections.abc import Mapping
from pathlib import Path

from twinbench.core import compression
from twinbench.core.tar import Kind
from twinbench.image.entries import Node, Spool, clean_path, from_bytes
from twinbench.image.tree import Tree
from twinbench.model.lock import File, Lock


def read(file: File, path: Path, spool: Spool) -> Node:
    """Reads a file that is an input. Several threads call this at once."""
    with path.open("rb") as stream:
        return spool.file(compression.stored(stream, path.stat().st_size), file.mode)


def lay(tree: Tree, lock: Lock, stored: Mapping[File, Node]) -> None:
    """`stored` holds what `read` gave. The user's files win over those that twinbench ships."""
    for own in (False, True):
        tree.overlay(
            {
                clean_path(file.image_path.removeprefix("/")): stored.get(file) or _node(file)
                for file in lock.files
                if file.own == own
            }
        )


def _node(file: File) -> Node:
    if file.link:
        return Node(Kind.SYMLINK, 0o777, link=file.link_target)
    if file.folder:
        return Node(Kind.FOLDER, file.mode)
    return from_bytes((file.text or "").encode(), file.mode)
