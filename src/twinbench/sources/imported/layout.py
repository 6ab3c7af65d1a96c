"""An OCI layout: a folder, or a tar of one such as `docker save` writes."""

import hashlib
import tarfile
from collections.abc import Iterator
from pathlib import Path

from twinbench.core import compression
from twinbench.core.errors import TwinbenchError, naming_archive, suggest
from twinbench.sources.imported import documents
from twinbench.sources.imported.documents import Descriptor, Manifest

_NAME = "org.opencontainers.image.ref.name"
_HOW_TO_MAKE = (
    "Make one with `docker save -o FILE IMAGE` (Docker 25 or newer), "
    "`podman save --format oci-dir` or `skopeo copy SOURCE oci:FOLDER:TAG`."
)


class Layout:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._members: dict[str, tarfile.TarInfo] = {}
        if not path.is_dir():
            try:
                with tarfile.open(path, "r:") as archive:
                    self._members = {m.name.removeprefix("./"): m for m in archive if m.isreg()}
            except tarfile.TarError:
                raise TwinbenchError(
                    f"{path} is neither a folder nor a whole, uncompressed tar",
                    "Decompress it. If it is a root file system, name it with `rootfs`.",
                ) from None

    def chunks(self, name: str) -> Iterator[bytes]:
        if member := self._members.get(name):
            path, offset, size = self._path, member.offset_data, member.size
        elif (path := self._path / name).is_file():
            offset, size = 0, path.stat().st_size
        else:
            raise TwinbenchError(
                f"{self._path} is not a whole OCI layout: it lacks {name}", _HOW_TO_MAKE
            )
        with path.open("rb") as file:
            file.seek(offset)
            yield from compression.stored(file, size)

    def blob(self, sha256: str) -> Iterator[bytes]:
        """Raises after the last chunk if the content does not have its hash."""
        digest = hashlib.sha256()
        for chunk in self.chunks(f"blobs/sha256/{sha256}"):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != sha256:
            raise TwinbenchError(
                f"blobs/sha256/{sha256} in {self._path} has the wrong hash", _HOW_TO_MAKE
            )

    def image(self, tag: str, digest: str, arch: str) -> tuple[bytes, Manifest]:
        def read(item: Descriptor) -> bytes:
            return self._whole(self.blob(item.sha256))

        start = self._whole(self.blob(digest)) if digest else read(self._tagged(tag, arch))
        return documents.image_for(arch, start, read, str(self._path))

    def _whole(self, chunks: Iterator[bytes]) -> bytes:
        with naming_archive(str(self._path), _HOW_TO_MAKE):
            return b"".join(compression.capped(chunks, documents.MOST_BYTES))

    def _tagged(self, tag: str, arch: str) -> Descriptor:
        index = documents.decode(self._whole(self.chunks("index.json")), Manifest, str(self._path))
        by_tag: dict[str, list[Descriptor]] = {}
        for item in index.manifests or ():
            name = (item.annotations or {}).get(_NAME, "")
            by_tag.setdefault(name.rpartition(":")[2], []).append(item)  # some give the whole name
        if not tag and len(by_tag) == 1:
            (tag,) = by_tag
        elif not tag and "latest" in by_tag:
            tag = "latest"
        if tag not in by_tag:
            cause = f"has no tag '{tag}'" if tag else "does not hold exactly one image"
            hint = f"Write the tag after a colon. {suggest(tag, filter(None, by_tag))}"
            raise TwinbenchError(f"{self._path} {cause}", hint.strip())
        return documents.choose(arch, by_tag[tag], str(self._path))
