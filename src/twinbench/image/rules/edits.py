"""Small changes to the tree, by absolute path. None of them replaces a file of a package."""

import posixpath
import re
from collections.abc import Iterator

from twinbench.core import limits, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.image.tree import Node, Tree, from_bytes

# The largest file that is read as text. It bounds memory, yet must fit dpkg's list of the files of
# a large package. Chosen by judgement, not measured.
_LARGEST_TEXT = 32 * limits.MIB
# A path that is relative, partly unknown, or in a folder that a guest's kernel fills.
_UNUSABLE = re.compile(r"^(?!/)|[\x00-\x1f]|^/+(dev|proc|sys)(/|$)")


def text_of(tree: Tree, path: str) -> str:
    node = tree.get(path)
    return node.read(_LARGEST_TEXT).decode("utf-8", "surrogateescape") if node else ""


def lines_of(tree: Tree, path: str) -> list[str]:
    text = text_of(tree, path).removesuffix("\n")
    return text.split("\n") if text else []


def write(tree: Tree, path: str, text: str) -> None:
    """Writes a text file. If the file was there already, it keeps its owner and mode."""
    node = from_bytes(tar.encode(text))
    if old := tree.get(path):
        node.mode, node.uid, node.gid = old.mode, old.uid, old.gid
    tree.overlay({tree.resolve(path) if old else path: node})


def symlink(target: str) -> Node:
    return Node(Kind.SYMLINK, 0o777, link=target)


def below(tree: Tree, folder: str) -> list[str]:
    """Returns every path below a folder, at any depth, in sorted order."""
    prefix = f"{tree.resolve(folder)}/"
    return sorted(path for path in tree.nodes if path.startswith(prefix))


def place(tree: Tree, path: str) -> str | None:
    """Returns the tree's path for an absolute path from a script, or None if that is not usable."""
    if _UNUSABLE.search(path) or len(path) > limits.PATH_BYTES // 2:
        return None
    try:
        found = tree.locate(posixpath.normpath(path).lstrip("/"))
        tree.resolve(found)
    except TwinbenchError:  # a loop of symlinks
        return None
    return None if _UNUSABLE.search(f"/{found}") else found


def find(tree: Tree, path: str) -> Node | None:
    """Returns the node that an absolute path leads to, or None."""
    found = place(tree, path)
    return None if found is None else tree.get(found)


def add(tree: Tree, path: str, node: Node) -> bool:
    """Adds an entry if its place is free, and returns whether it did."""
    found = place(tree, path)
    if found is None or found in tree.nodes:
        return False
    parent = next(tree.nodes[folder] for folder in _parents(found) if folder in tree.nodes)
    if parent.kind is Kind.FOLDER:
        tree.overlay({found: node})
    return parent.kind is Kind.FOLDER


def _parents(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path
