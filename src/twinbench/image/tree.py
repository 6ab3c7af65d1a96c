"""The image's file tree, merged in memory. Its rules are part of every composer."""

from collections.abc import Callable, Iterable, Mapping

from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.image.entries import Entries, Node

# Given a path and the two packages that both have it, names the one that keeps it, or neither.
Referee = Callable[[str, str, str], str | None]

_MAX_SYMLINKS = 40


class Tree:
    """No entry lies below a symlink: parents are resolved inside the image, as a chroot would."""

    def __init__(self) -> None:
        self.nodes: Entries = {"": Node(Kind.FOLDER, 0o755)}
        self.owners: dict[str, str] = {}
        self._implied: set[str] = set()

    def resolve(self, path: str) -> str:
        """`path` with every symlink followed, its last part's too. It need not exist."""
        node = self.nodes.get(path)
        if node and node.kind is not Kind.SYMLINK:
            return path
        done: list[str] = []
        todo = path.split("/")[::-1]
        followed = 0
        while todo:
            part = todo.pop()
            if part == "..":
                done = done[:-1]
            elif part not in ("", "."):
                node = self.nodes.get("/".join([*done, part]))
                if node is None or node.kind is not Kind.SYMLINK:
                    done.append(part)
                    continue
                followed += 1
                if followed > _MAX_SYMLINKS:
                    raise _conflict(f"/{path} leads into a loop of symlinks")
                if node.link.startswith("/"):
                    done = []
                todo += node.link.split("/")[::-1]
        return "/".join(done)

    def locate(self, path: str) -> str:
        """Where an entry named `path` goes: like `resolve`, but its last part is not followed."""
        parent, _, name = path.rpartition("/")
        real = self.resolve(parent)
        return path if real == parent else f"{real}/{name}".lstrip("/")

    def get(self, path: str) -> Node | None:
        return self.nodes.get(self.resolve(path))

    def read(self, path: str) -> bytes:
        node = self.get(path)
        return node.read() if node else b""

    def remove(self, paths: Iterable[str]) -> None:
        """Removes files, and those of the folders that are then empty."""
        doomed = {self.locate(path) for path in paths} & self.nodes.keys() - {""}
        needed = set()
        for path in self.nodes.keys() - doomed:
            while path and (path := path.rpartition("/")[0]) not in needed:
                needed.add(path)
        for path in doomed - needed:
            del self.nodes[path]
            self.owners.pop(path, None)

    def overlay(self, entries: Entries) -> None:
        """Adds entries that no package owns, in place of whatever is there."""
        self.install({"": entries}, lambda path, first, second: second)

    def install(self, packages: Mapping[str, Entries], referee: Referee) -> None:
        """Adds packages. The outcome does not depend on their order or that of their entries."""
        ordered = [(name, packages[name]) for name in sorted(packages)]
        links = [
            (path.count("/"), path, name, node)
            for name, entries in ordered
            for path, node in entries.items()
            if node.kind is Kind.SYMLINK
        ]
        for _, path, name, node in sorted(links, key=lambda link: link[:3]):
            self._add(path, node, name, referee)
        for name, entries in ordered:
            for path in sorted(entries):
                if entries[path].kind is not Kind.SYMLINK:
                    self._add(path, entries[path], name, referee)

    def _add(self, named: str, node: Node, owner: str, referee: Referee) -> None:
        path = self.resolve(named) if node.kind is Kind.FOLDER else self.locate(named)
        old = self.nodes.get(path)
        if old is None:
            self._make_parents(path)
        elif node.kind is Kind.FOLDER:
            if old.kind is not Kind.FOLDER:
                raise _conflict(f"/{path} is a file, but {owner or 'an input'} makes it a folder")
            if path not in self._implied:
                return  # the first to declare a folder sets its mode
            self._implied.discard(path)
        elif old.kind is Kind.FOLDER:
            self.remove([path])
            if path in self.nodes:
                raise _conflict(f"/{path} is a folder, but {owner or 'an input'} makes it a file")
        elif (rival := self.owners.get(path, owner)) != owner:
            winner = referee(path, rival, owner)
            if not winner and _same(old, node):
                winner = rival
            if winner is None:
                raise _conflict(f"both {rival} and {owner} hold /{path}")
            if winner == rival:
                return
        self.nodes[path] = node
        if owner and node.kind is not Kind.FOLDER:
            self.owners[path] = owner

    def _make_parents(self, path: str) -> None:
        parent = path.rpartition("/")[0]
        while parent not in self.nodes:
            self.nodes[parent] = Node(Kind.FOLDER, 0o755)
            self._implied.add(parent)
            parent = parent.rpartition("/")[0]
        if self.nodes[parent].kind is not Kind.FOLDER:
            raise _conflict(f"/{path} would lie below /{parent}, which is a file")


def _same(one: Node, other: Node) -> bool:
    if (one.kind, one.link, one.size) != (other.kind, other.link, other.size):
        return False
    return one.digest() == other.digest()


def _conflict(cause: str) -> TwinbenchError:
    return TwinbenchError(cause, "Take one of the inputs that clash out of the environment.")
