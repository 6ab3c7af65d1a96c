"""The one tar writer. Reading, hashing and writing overlap, in a few megabytes of memory."""

import contextlib
import hashlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from twinbench.core import limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.core.reporter import Advance
from twinbench.core.tar import Kind
from twinbench.image.entries import Entries, Node, from_bytes
from twinbench.model.lock import Image

_BUFFER = 2 * limits.MIB
_BUFFERS = 5
_UNSAVED = 256 * limits.MIB  # how far a disk may fall behind before its pages stay in memory


def write(
    nodes: Entries, out: Callable[[memoryview], object], advance: Advance = lambda amount: None
) -> Image:
    """Writes entries sorted by their names' bytes, and returns the tar's identity."""
    digest, size = hashlib.sha256(), 0
    jobs: deque[Future[object]] = deque()  # two for each buffer that is still in use
    with ThreadPoolExecutor(1) as hashing, ThreadPoolExecutor(1) as writing:
        for chunk in _chunks(nodes):
            jobs += writing.submit(out, chunk), hashing.submit(digest.update, chunk)
            size += len(chunk)
            advance(len(chunk))
            while len(jobs) > 2 * (_BUFFERS - 1):  # the oldest buffer is filled next
                jobs.popleft().result()
    for job in jobs:
        job.result()
    return Image(digest.hexdigest(), size)


def _in_byte_order(path: str) -> str:
    """A key that sorts as the path's bytes do, and that costs no memory for most paths."""
    return path if path.isascii() else tar.encode(path).decode("latin-1")


def _pieces(nodes: Entries) -> Iterator[bytes | Node]:
    first_names: dict[Node, str] = {}
    pad = b""
    for path in sorted(nodes, key=_in_byte_order):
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
    """Whole buffers, and then the rest.

    They are reused in turn, so the caller must have finished with one before it comes up again.
    """
    buffers = [memoryview(bytearray(_BUFFER)) for _ in range(_BUFFERS)]
    used = 0
    for piece in _pieces(nodes):
        if isinstance(piece, bytes):
            if used + len(piece) <= _BUFFER:
                buffers[0][used : used + len(piece)] = piece
                used += len(piece)
                continue
            piece = from_bytes(piece)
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


@contextlib.contextmanager
def to_disk(path: Path, about: int) -> Iterator[Callable[[memoryview], None]]:
    """Writes a file of `about` that many bytes.

    Linux is told to save each part at once and then to drop it from memory. Reusing a few pages
    costs far less than filling the page cache, and little is left to save during a benchmark.
    """

    def write_chunk(chunk: memoryview) -> None:
        file.write(chunk)
        if sys.platform == "linux":
            start = max(0, file.tell() - _UNSAVED)
            with contextlib.suppress(OSError):  # not every file system can
                os.posix_fadvise(file.fileno(), start, _UNSAVED, os.POSIX_FADV_DONTNEED)

    with path.open("wb") as file:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, about)
        yield write_chunk
        file.truncate()
