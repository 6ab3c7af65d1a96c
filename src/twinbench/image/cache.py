"""Finished images under TWINBENCH_HOME."""

import contextlib
import gzip
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from twinbench.core import compression, files
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.image import entries, writer
from twinbench.image.entries import Entries
from twinbench.model.lock import Image, Lock


class ImageCache:
    """Hashing an image for every command would be slow, so a stamp records its size and time.

    Code that reads the whole image checks its hash as well.
    """

    def __init__(self, home: Home, reporter: Reporter) -> None:
        self._home = home
        self._reporter = reporter

    def path(self, image: Image) -> Path:
        return self._home.images / f"{image.sha256}.tar"

    def has(self, image: Image) -> bool:
        path = self.path(image)
        try:
            return path.with_suffix(".stamp").read_bytes() == _stamp(path)
        except OSError:
            return False

    def has_composed(self, lock: Lock) -> bool:
        """Whether the image is here, and this very lock was seen to give it."""
        return self.has(lock.image) and self._proof(lock).exists()

    def note_composed(self, lock: Lock) -> None:
        self._proof(lock).touch()

    def _proof(self, lock: Lock) -> Path:
        return self._home.images / f"{lock.image.sha256}-{lock.recipe()[:32]}.stamp"

    def write(self, nodes: Entries) -> tuple[Image, Path]:
        """Writes a tar to a scratch file, for `keep` to put in the cache."""
        partial = self._home.scratch("image")
        total = sum(node.size + 768 for node in set(nodes.values()))  # near enough
        with (
            writer.to_disk(partial, total) as out,
            self._reporter.progress("Writing", total) as advance,
        ):
            return writer.write(nodes, out, advance), partial

    def keep(self, image: Image, partial: Path) -> None:
        if self.has(image):  # another build was quicker, and someone may be reading its file
            partial.unlink()
            return
        path = self.path(image)
        path.parent.mkdir(exist_ok=True)
        stamp = _stamp(partial)
        files.replace(partial, path)
        path.with_suffix(".stamp").write_bytes(stamp)

    def discard(self, image: Image) -> None:
        self.path(image).with_suffix(".stamp").unlink(missing_ok=True)

    def checked(self, image: Image) -> Path:
        self._require(image, files.sha256_of(self.path(image)))
        return self.path(image)

    def export(self, image: Image, target: Path) -> None:
        """Copies the tar out, as gzip if the name ends in `.wsl`, `.gz` or `.tgz`."""
        digest = hashlib.sha256()
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(self.path(image).open("rb"))
            out: IO[bytes] | gzip.GzipFile = stack.enter_context(self._home.output(target))
            if target.suffix.lower() in (".wsl", ".gz", ".tgz"):
                out = stack.enter_context(gzip.GzipFile("", "wb", 4, out, mtime=0))
            advance = stack.enter_context(self._reporter.progress("Exporting", image.size))
            with contextlib.suppress(ArchiveError):  # a short file fails the check below
                for chunk in compression.stored(source, image.size):
                    digest.update(chunk)
                    out.write(chunk)
                    advance(len(chunk))
            self._require(image, digest.hexdigest())

    def _require(self, image: Image, found: str) -> None:
        if found != image.sha256:
            self.discard(image)
            raise TwinbenchError(
                f"the stored image {self.path(image)} is damaged",
                "Run the command again: the image will be rebuilt from the stored inputs.",
            )


def _stamp(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


@contextlib.contextmanager
def image_entries(path: Path) -> Iterator[Entries]:
    """An image's entries, with their content readable inside the `with` block."""
    with path.open("rb") as file:
        yield {name: node for name, node, _ in entries.members(file, 0, path.stat().st_size)}
