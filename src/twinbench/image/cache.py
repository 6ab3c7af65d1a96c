"""Writing an image's tar, and keeping finished images under TWINBENCH_HOME.

`write` is the only writer of images. It reads, hashes and writes in parallel, through a few reused
buffers.
"""

import contextlib
import gzip
import hashlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, cast

from twinbench.core import compression, files, limits, tar
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.reporter import Advance, Reporter
from twinbench.core.tar import Kind
from twinbench.image import tree
from twinbench.image.tree import Entries, Node, from_bytes
from twinbench.model.lock import ImageDigest, Lock

# The size and the number of the writer's buffers. More of them let reading run further ahead of
# hashing and writing, but use more memory. Chosen by judgement, not measured.
_BUFFER = 2 * limits.MIB
_BUFFERS = 5
# How far back from the end of the file Linux is asked to drop pages from memory. It can drop only
# those that are already on disk, so a slow disk needs a long distance. Chosen by judgement, not
# measured.
_UNFLUSHED_BYTES = 256 * limits.MIB


class ImageCache:
    """The finished images in the home, each named by its hash.

    Hashing an image for every command would be slow. So a stamp file records its size and time, and
    the image counts as intact while they match. Code that reads the whole image checks its hash
    too.
    """

    def __init__(self, home: Home, reporter: Reporter) -> None:
        self._home = home
        self._reporter = reporter

    def path(self, image: ImageDigest) -> Path:
        return self._home.images / f"{image.sha256}.tar"

    def has(self, image: ImageDigest) -> bool:
        path = self.path(image)
        try:
            return path.with_suffix(".stamp").read_bytes() == _stamp(path)
        except OSError:
            return False

    def has_composed(self, lock: Lock) -> bool:
        """Returns whether the image is cached, and composing this same lock has given it here."""
        return self.has(lock.image) and self._proof(lock).exists()

    def note_composed(self, lock: Lock) -> None:
        self._proof(lock).touch()

    def _proof(self, lock: Lock) -> Path:
        return self._home.images / f"{lock.image.sha256}-{lock.recipe()[:32]}.stamp"

    def write(self, nodes: Entries) -> tuple[ImageDigest, Path]:
        """Writes a tar to a scratch file, for `keep` to put in the cache."""
        partial = self._home.scratch("image")
        total = sum(node.size + 768 for node in set(nodes.values()))  # with a header and padding
        with (
            _disk_writer(partial, total) as out,
            self._reporter.progress("Writing the image", total) as advance,
        ):
            return write(nodes, out, advance), partial

    def keep(self, image: ImageDigest, partial: Path) -> None:
        """Moves a scratch file from `write` into the cache."""
        if self.has(image):  # another build was quicker, and someone may be reading its file
            partial.unlink()
            return
        path = self.path(image)
        path.parent.mkdir(exist_ok=True)
        stamp = _stamp(partial)
        files.replace(partial, path)
        path.with_suffix(".stamp").write_bytes(stamp)

    def discard(self, image: ImageDigest) -> None:
        """Makes the image count as absent, so that the next build replaces it."""
        self.path(image).with_suffix(".stamp").unlink(missing_ok=True)

    def checked(self, image: ImageDigest) -> Path:
        """Returns the image's path after checking its hash. A damaged image is discarded."""
        self._require(image, files.sha256_of(self.path(image)))
        return self.path(image)

    def export(self, image: ImageDigest, target: Path) -> None:
        """Copies the tar out, as gzip if the name ends in `.wsl`, `.gz` or `.tgz`."""
        digest = hashlib.sha256()
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(self.path(image).open("rb"))
            out: IO[bytes] | gzip.GzipFile = stack.enter_context(self._home.output(target))
            if target.suffix.lower() in (".wsl", ".gz", ".tgz"):
                out = stack.enter_context(gzip.GzipFile("", "wb", 4, out, mtime=0))
            advance = stack.enter_context(
                self._reporter.progress("Exporting the image", image.size)
            )
            with contextlib.suppress(ArchiveError):  # a short file fails the check below
                for chunk in compression.stored(source, image.size):
                    digest.update(chunk)
                    out.write(chunk)
                    advance(len(chunk))
            self._require(image, digest.hexdigest())

    def _require(self, image: ImageDigest, found: str) -> None:
        if found != image.sha256:
            self.discard(image)
            raise TwinbenchError(
                f"the stored image {self.path(image)} is damaged",
                "Run the command again: the image will be rebuilt from the stored inputs.",
            )


@contextlib.contextmanager
def image_entries(path: Path) -> Iterator[Entries]:
    """An image's entries, with their content readable inside the `with` block."""
    with path.open("rb") as file:
        yield {name: node for name, node, _ in tree.members(file, 0, path.stat().st_size)}


def write(
    nodes: Entries, out: Callable[[memoryview], object], advance: Advance = lambda amount: None
) -> ImageDigest:
    """Passes the image's tar to `out` in chunks, and returns its hash and size.

    The entries are sorted by the bytes of their names. `out` must not keep a chunk after it
    returns.
    """
    digest, size = hashlib.sha256(), 0
    jobs: deque[Future[object]] = deque()  # two for each buffer that is still in use
    with ThreadPoolExecutor(1) as hashing, ThreadPoolExecutor(1) as writing:
        for chunk in _filled_buffers(nodes):
            jobs += writing.submit(out, chunk), hashing.submit(digest.update, chunk)
            size += len(chunk)
            advance(len(chunk))
            while len(jobs) > 2 * (_BUFFERS - 1):  # the oldest buffer is filled next
                jobs.popleft().result()
    for job in jobs:
        job.result()
    return ImageDigest(digest.hexdigest(), size)


def _stamp(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def _in_byte_order(path: str) -> str:
    """A key that sorts as the path's bytes do, and that costs no memory for most paths."""
    return path if path.isascii() else tar.encode(path).decode("latin-1")


def _headers_and_nodes(nodes: Entries) -> Iterator[bytes | Node]:
    """Yields the tar in order: headers and padding as bytes, and file contents as nodes."""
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


def _filled_buffers(nodes: Entries) -> Iterator[memoryview]:
    """Yields the tar in full buffers, and then the rest.

    The buffers are reused in turn, so the caller must finish with one before its next turn.
    """
    buffers = [memoryview(bytearray(_BUFFER)) for _ in range(_BUFFERS)]
    used = 0
    for piece in _headers_and_nodes(nodes):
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
def _disk_writer(path: Path, about: int) -> Iterator[Callable[[memoryview], None]]:
    """Gives a function that appends to a new file. `about` is an estimate of its final size.

    Linux is told to save each part at once and then to drop it from memory. Reusing a few pages
    costs far less than filling the page cache, and little is left to save during a benchmark.
    """

    def write_chunk(chunk: memoryview) -> None:
        file.write(chunk)
        if sys.platform == "linux":
            start = max(0, file.tell() - _UNFLUSHED_BYTES)
            with contextlib.suppress(OSError):  # not every file system can
                os.posix_fadvise(file.fileno(), start, _UNFLUSHED_BYTES, os.POSIX_FADV_DONTNEED)

    with path.open("wb") as file:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, about)
        yield write_chunk
        file.truncate()
