"""The one tar writer. Reading, hashing and writing overlap, in a few megabytes of memory."""

import hashlib
import queue
from collections.abc import Iterator
from typing import IO, Any, cast

from twinbench.core import limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.core.parallel import Background
from twinbench.core.reporter import Advance
from twinbench.core.tar import Kind
from twinbench.image.entries import Entries, Node
from twinbench.model.lock import Image

_BUFFER = 2 * limits.MIB
_WAITING = 3


def write(nodes: Entries, out: IO[bytes], advance: Advance = lambda amount: None) -> Image:
    """Writes entries sorted by their names' bytes, and returns the tar's identity."""
    digest = hashlib.sha256()
    to_hash: queue.Queue[memoryview | None] = queue.Queue(_WAITING)

    def hash_all() -> None:
        while (chunk := to_hash.get()) is not None:
            digest.update(chunk)

    hasher = Background(hash_all)
    size = 0
    try:
        for chunk in _chunks(nodes):
            to_hash.put(chunk)
            out.write(chunk)
            size += len(chunk)
            advance(len(chunk))
    finally:
        to_hash.put(None)
    hasher.result()
    return Image(digest.hexdigest(), size)


def _pieces(nodes: Entries) -> Iterator[bytes | Node]:
    first_names: dict[Node, str] = {}
    pad = b""
    for path in sorted(nodes, key=tar.encode):
        node = nodes[path]
        kind, size, link = node.kind, node.size, node.link
        if kind is Kind.FOLDER:
            path = f"{path or '.'}/"
        elif kind is Kind.FILE and (first := first_names.setdefault(node, path)) != path:
            kind, size, link = Kind.HARD_LINK, 0, first
        yield pad + tar.header(path, kind, size, node.mode, (node.uid, node.gid), link)
        pad = bytes(tar.padding(size))
        if size:
            yield node
    yield pad + tar.END


def _chunks(nodes: Entries) -> Iterator[memoryview]:
    """Buffers are reused: one is being filled, one is being hashed, and the rest wait."""
    buffers = [memoryview(bytearray(_BUFFER)) for _ in range(_WAITING + 2)]
    used = 0
    for piece in _pieces(nodes):
        if isinstance(piece, bytes):
            if used + len(piece) > _BUFFER:
                yield buffers[0][:used]
                buffers, used = [*buffers[1:], buffers[0]], 0
            buffers[0][used : used + len(piece)] = piece
            used += len(piece)
            continue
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
