"""The one tar writer. Reading, hashing and writing overlap, in a few megabytes of memory."""

import hashlib
import mmap
import queue
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

from twinbench.core import limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.core.parallel import Background
from twinbench.core.reporter import Advance
from twinbench.core.tar import Kind
from twinbench.image.entries import Entries, Node, from_bytes
from twinbench.model.lock import Image

_BUFFER = 2 * limits.MIB
_WAITING = 3


class _Consumer:
    """A thread that takes chunks in order, with at most _WAITING of them in its queue."""

    def __init__(self, take: Callable[[memoryview], object]) -> None:
        self._queue: queue.Queue[memoryview | None] = queue.Queue(_WAITING)
        self._failure: Exception | None = None
        self._thread = Background(lambda: self._drain(take))

    def _drain(self, take: Callable[[memoryview], object]) -> None:
        while (chunk := self._queue.get()) is not None:
            try:
                take(chunk)
            except Exception as error:  # it goes on draining, or `put` could wait for ever
                self._failure = error

    def put(self, chunk: memoryview) -> None:
        if self._failure:
            raise self._failure
        self._queue.put(chunk)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        self._queue.put(None)
        self._thread.result()
        if self._failure and not raised:
            raise self._failure


def write(
    nodes: Entries, out: Callable[[memoryview], object], advance: Advance = lambda amount: None
) -> Image:
    """Writes entries sorted by their names' bytes, and returns the tar's identity."""
    digest, size = hashlib.sha256(), 0
    with _Consumer(digest.update) as hashing, _Consumer(out) as writing:
        for chunk in _chunks(nodes):
            writing.put(chunk)
            hashing.put(chunk)
            size += len(chunk)
            advance(len(chunk))
    return Image(digest.hexdigest(), size)


def _pieces(nodes: Entries) -> Iterator[Node]:
    first_names: dict[Node, str] = {}
    pad = b""
    for path in sorted(nodes, key=tar.encode):
        node = nodes[path]
        kind, size, link = node.kind, node.size, node.link
        if kind is Kind.FOLDER:
            path = f"{path or '.'}/"
        elif kind is Kind.FILE and (first := first_names.setdefault(node, path)) != path:
            kind, size, link = Kind.HARD_LINK, 0, first
        yield from_bytes(pad + tar.header(path, kind, size, node.mode, (node.uid, node.gid), link))
        pad = bytes(tar.padding(size))
        if size:
            yield node
    yield from_bytes(pad + tar.END)


def _chunks(nodes: Entries) -> Iterator[memoryview]:
    """Whole, page-aligned buffers, and then the rest.

    They are reused: one is being filled, one is being hashed or written, and the others wait.
    """
    buffers = [memoryview(mmap.mmap(-1, _BUFFER)) for _ in range(_WAITING + 2)]
    used = 0
    for piece in _pieces(nodes):
        source, left = cast(Any, piece.file), piece.size
        source.seek(piece.offset)
        while left:
            if used == _BUFFER:
                yield buffers[0]
                buffers, used = [*buffers[1:], buffers[0]], 0
            count = source.readinto(buffers[0][used : used + left])
            if not count:
                raise ArchiveError("a scratch file was cut short", "Run the command again.")
            used += count
            left -= count
    yield buffers[0][:used]
