"""Laying a base's layers on one another, as the OCI image specification says.

These rules are part of composer 2.
"""

from collections import defaultdict
from collections.abc import Sequence

from twinbench.core import limits
from twinbench.core.errors import ArchiveError
from twinbench.core.tar import Kind
from twinbench.image.entries import Node
from twinbench.image.tree import Tree
from twinbench.sources.imported.layers import Entry, Layer

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


def stack(tree: Tree, layers: Sequence[Layer], *, whiteouts: bool) -> None:
    """Fills an empty tree. In a plain root file system, `.wh.NAME` is a file like any other."""
    stacker = _Stacker(tree)
    for layer in layers:
        stacker.begin_layer()
        for entry in layer.entries:
            if whiteouts and entry.path.rpartition("/")[2].startswith(_WHITEOUT):
                stacker.white_out(entry.path)
            else:
                stacker.add(entry)
        if len(tree.nodes) > limits.ENTRIES:
            raise ArchiveError(f"the image would have more than {limits.ENTRIES:,} entries")


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


class _Stacker:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._children: dict[str, set[str]] = defaultdict(set)
        self._from_this_layer: set[str] = set()  # with the folders above them
        self._devices: set[str] = set()

    def begin_layer(self) -> None:
        self._from_this_layer = {""}

    def white_out(self, marker: str) -> None:
        """A whiteout hides only what lower layers hold, wherever it comes in its own layer."""
        folder, _, name = self._tree.locate(marker).rpartition("/")
        if name == _OPAQUE:
            hidden = list(self._children[folder])
        else:
            hidden = [f"{folder}/{name.removeprefix(_WHITEOUT)}".lstrip("/")]
        for path in hidden:
            if path:
                self._remove(path, spared=self._from_this_layer)

    def add(self, entry: Entry) -> None:
        path, node = self._tree.locate(entry.path), entry.node
        if entry.hard_link:
            target = self._tree.locate(entry.hard_link)
            node = self._tree.nodes.get(target)
            if (node is None and target not in self._devices) or _is_folder(node):
                raise ArchiveError(f"the hard link {path!r} has no earlier file as its target")
        if not (_is_folder(node) and _is_folder(self._tree.nodes.get(path))):
            self._remove(path, spared=set())
        if node is None:
            self._devices.add(path)
            return
        self._tree.nodes[path] = node
        while path not in self._from_this_layer:
            self._from_this_layer.add(path)
            parent = _parent(path)
            self._children[parent].add(path)
            if not _is_folder(self._tree.nodes.get(parent)):
                self._tree.nodes[parent] = Node(Kind.FOLDER, 0o755)
            path = parent

    def _remove(self, top: str, spared: set[str]) -> None:
        pending = [top]
        while pending:
            path = pending.pop()
            pending += self._children.get(path, ())
            if path not in spared and path in self._tree.nodes:
                del self._tree.nodes[path]
                self._children[_parent(path)].discard(path)
                self._from_this_layer.discard(path)


def _is_folder(node: Node | None) -> bool:
    return node is not None and node.kind is Kind.FOLDER
