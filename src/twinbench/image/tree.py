"""The image's file tree, and the entries that are merged into it.

Every source turns an archive into `Entries`: a `Node` for each path. The nodes are in memory, and
their content stays in the temporary files of a `Spool`. `Tree` merges the entries of all sources.
Its rules decide an image's bytes, so they must never change.
"""

import hashlib
import io
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.tar import Kind

_UNSAFE = re.compile(r"[\x00-\x1f]|^/|(?:^|/)\.\.(?:/|$)")

# Given a path and the two packages that both have it, returns the one that keeps it, or None.
_ConflictResolver = Callable[[str, str, str], str | None]

# Linux also gives up on a path after this many symlinks.
_MAX_SYMLINKS = 40


@dataclass(slots=True, eq=False)
class Node:
    """A file, folder or symlink. Hard links are several paths with the same node.

    A file's content is the `size` bytes at `offset` in `file`.
    """

    kind: Kind
    mode: int
    uid: int = 0
    gid: int = 0
    link: str = ""
    size: int = 0
    file: IO[bytes] | None = None
    offset: int = 0

    def read(self, limit: int = limits.CONTROL_BYTES) -> bytes:
        """Returns the whole content. Raises an error if it is larger than `limit`."""
        if self.size > limit:
            raise ArchiveError(f"a control file is larger than the limit of {limits.show(limit)}")
        return b"".join(self.chunks())

    def part(self, start: int, size: int) -> bytes:
        """Returns `size` bytes of the content from `start`, or fewer if it ends sooner."""
        if self.file is None or start >= self.size:
            return b""
        self.file.seek(self.offset + start)
        return b"".join(compression.stored(self.file, min(size, self.size - start)))

    def digest(self, algorithm: str = "sha256") -> str:
        digest = hashlib.new(algorithm)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def chunks(self) -> Iterator[bytes]:
        if self.file:
            self.file.seek(self.offset)
            yield from compression.stored(self.file, self.size)


Entries = dict[str, Node]


def from_bytes(content: bytes, mode: int = 0o644) -> Node:
    return Node(Kind.FILE, mode, size=len(content), file=io.BytesIO(content))


def clean_path(name: str) -> str:
    """Returns an archive's name as a path in the tree, with no `./` and no last `/`.

    The root is the empty string. A name that could leave the root is refused.
    """
    if _UNSAFE.search(name):
        raise ArchiveError(f"the entry {name!r} leaves the image's root or has a control character")
    if len(name) > limits.PATH_BYTES:
        raise ArchiveError(f"an entry's name is longer than {limits.PATH_BYTES} bytes")
    path = name.removeprefix("./").rstrip("/")
    if "//" in path or "./" in path or path.endswith(".") or path.startswith("/"):
        path = "/".join(part for part in path.split("/") if part not in ("", "."))
    return path


def members(file: IO[bytes], start: int, end: int) -> Iterator[tuple[str, Node, tar.Member]]:
    """Yields the path, the node and the header of each entry of the tar in a part of `file`.

    Device nodes are left out, because every backend mounts its own /dev.
    """
    files: Entries = {}
    for member in tar.scan(file, start, end):
        path = clean_path(member.name)
        if member.kind is Kind.HARD_LINK:
            node = files.get(clean_path(member.link))
            if node is None:
                raise ArchiveError(f"the hard link {path!r} has no earlier file as its target")
        else:
            node = Node(member.kind, member.mode, member.uid, member.gid)
        if member.kind is Kind.FILE:
            node.file, node.offset, node.size = file, member.offset, member.size
        elif member.kind is Kind.SYMLINK:
            if not 0 < len(member.link) <= limits.PATH_BYTES:
                raise ArchiveError(f"the symlink {path!r} has no usable target")
            node.link, node.mode = member.link, 0o777
        if path and member.kind is not Kind.DEVICE:
            if node.kind is not Kind.FOLDER:
                files[path] = node
            yield path, node, member


class Spool:
    """Temporary storage for decompressed archives, so that their content need not stay in memory.

    Each thread appends to its own file. The system deletes the files even if the process is killed.
    Nodes can be read only inside the `with` block.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[threading.Thread, IO[bytes]] = {}
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in list(self._files.values()):
            file.close()

    def append(self, chunks: Iterable[bytes]) -> tuple[IO[bytes], int, int]:
        """Saves bytes, and returns the file that holds them, their start and their end."""
        thread = threading.current_thread()
        if thread not in self._files:
            self._files[thread] = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        file = self._files[thread]
        start = file.seek(0, 2)
        for chunk in chunks:
            view = memoryview(chunk)
            while view:
                view = view[file.write(view) :]
        return file, start, file.tell()

    def members(self, chunks: Iterable[bytes], size: int) -> Iterator[tuple[str, Node, tar.Member]]:
        """Saves a tar, and yields its entries. `size` is its compressed size, which limits
        expansion.
        """
        limited = compression.capped(chunks, compression.expansion_limit(size))
        for member in members(*self.append(limited)):
            self._count += 1
            if self._count > limits.ENTRIES:
                raise ArchiveError(f"the image would have more than {limits.ENTRIES:,} entries")
            yield member

    def entries(self, chunks: Iterable[bytes], size: int) -> Entries:
        return {path: node for path, node, _ in self.members(chunks, size)}

    def gzipped(self, path: Path) -> Entries:
        """The entries of a .tar.gz file."""
        size = path.stat().st_size
        with path.open("rb") as file:
            return self.entries(compression.gzip_members(file, size), size)

    def file(self, chunks: Iterable[bytes], mode: int = 0o644) -> Node:
        """Saves the content of one file, and returns its node."""
        file, start, end = self.append(chunks)
        return Node(Kind.FILE, mode, size=end - start, file=file, offset=start)


class Tree:
    """The entries of an image by their paths, which have no leading `/`.

    No entry lies below a symlink: parent folders are resolved inside the image, as in a chroot.
    """

    def __init__(self) -> None:
        self.nodes: Entries = {"": Node(Kind.FOLDER, 0o755)}
        self.owners: dict[str, str] = {}  # the package that each file belongs to
        self._implied: set[str] = set()  # folders that exist only as some entry's parent

    def resolve(self, path: str) -> str:
        """Returns `path` with every symlink followed, even in its last part. It need not exist."""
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
        """Returns where an entry named `path` goes. Unlike `resolve`, this keeps the last part."""
        parent, _, name = path.rpartition("/")
        real = self.resolve(parent)
        return path if real == parent else f"{real}/{name}".lstrip("/")

    def get(self, path: str) -> Node | None:
        """Returns the node that a path leads to through any symlinks, or None."""
        return self.nodes.get(self.resolve(path))

    def read(self, path: str) -> bytes:
        """Returns the content of a small file, or no bytes if it is absent."""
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

    def install(self, packages: Mapping[str, Entries], resolve_conflict: _ConflictResolver) -> None:
        """Adds the entries of several packages, given by the packages' names.

        The result does not depend on the order of the packages or of their entries. Symlinks are
        added first, so that a file goes to the same place whichever package brings the link above
        it.
        """
        ordered = [(name, packages[name]) for name in sorted(packages)]
        links = [
            (path.count("/"), path, name, node)
            for name, entries in ordered
            for path, node in entries.items()
            if node.kind is Kind.SYMLINK
        ]
        for _, path, name, node in sorted(links, key=lambda link: link[:3]):
            self._add(path, node, name, resolve_conflict)
        for name, entries in ordered:
            for path in sorted(entries):
                if entries[path].kind is not Kind.SYMLINK:
                    self._add(path, entries[path], name, resolve_conflict)

    def _add(self, named: str, node: Node, owner: str, resolve_conflict: _ConflictResolver) -> None:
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
            winner = resolve_conflict(path, rival, owner)
            if not winner and _has_same_content(old, node):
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


def _has_same_content(one: Node, other: Node) -> bool:
    if (one.kind, one.link, one.size) != (other.kind, other.link, other.size):
        return False
    return one.digest() == other.digest()


def _conflict(cause: str) -> TwinbenchError:
    return TwinbenchError(cause, "Take one of the inputs that clash out of the environment.")
