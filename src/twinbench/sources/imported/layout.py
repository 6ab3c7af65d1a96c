"""An OCI layout: a folder, or a tar of one such as `docker save` writes."""

import hashlib
import tarfile
from collections.abc import Iterator
from pathlib import Path

from twinbench.core import compression
from twinbench.core.errors import TwinbenchError, naming_archive, suggest
from twinbench.core.privacy import printable
from twinbench.sources.imported import documents
from twinbench.sources.imported.documents import Descriptor, Manifest

# Docker writes the whole name under the first, and only the tag under the second.
_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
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
        if digest:
            return self._follow(digest, arch)
        images = self._images(tag)
        if len({frozenset(item.digest for item in listed) for listed in images.values()}) > 1:
            names = "".join(
                f"\n    {printable(name)}  {listed[0].digest}" for name, listed in images.items()
            )
            raise TwinbenchError(
                f"{self._path} holds several images:{names}",
                "Write :TAG or @sha256:DIGEST after the path, or save only one of them.",
            )
        return self._for_platform(next(iter(images.values())), arch)

    def offers(self, sha256: str, tag: str, digest: str, arch: str) -> bool:
        """Whether the address can still mean this manifest. A lock has settled which one it is."""
        if digest:
            found = iter([self._follow(digest, arch)])
        else:
            images = self._images(tag)
            latest = [listed for listed in images.values() if "latest" in _tags(listed)]
            found = (self._for_platform(listed, arch) for listed in latest or images.values())
        return any(hashlib.sha256(data).hexdigest() == sha256 for data, _ in found)

    def _images(self, tag: str) -> dict[str, list[Descriptor]]:
        """The entries under each name, which are one for each platform. No `tag` means any."""
        index = documents.decode(self._whole(self.chunks("index.json")), Manifest, str(self._path))
        images: dict[str, list[Descriptor]] = {}
        for number, item in enumerate(index.manifests or (), 1):
            if not item.is_attestation:
                unnamed = "(no name)" if item.platform else f"(no name, entry {number})"
                names = filter(None, map((item.annotations or {}).get, _NAMES))
                images.setdefault(next(names, unnamed), []).append(item)
        if not images:
            raise TwinbenchError(f"{self._path} holds no image", _HOW_TO_MAKE)
        tags = {name: _tags(listed) for name, listed in images.items()}
        if tagged := {name: images[name] for name in images if not tag or tag in tags[name]}:
            return tagged
        known = sorted(set().union(*tags.values()))
        hint = suggest(tag, known) or "Its images have no tags, so write none."
        raise TwinbenchError(f"{self._path} has no tag '{tag}'", hint)

    def _for_platform(self, listed: list[Descriptor], arch: str) -> tuple[bytes, Manifest]:
        chosen = documents.choose(arch, listed, str(self._path), self._is_there)
        return self._follow(chosen.sha256, arch)

    def _follow(self, sha256: str, arch: str) -> tuple[bytes, Manifest]:
        start = self._whole(self.blob(sha256))
        return documents.image_for(arch, start, self._read, str(self._path), self._is_there)

    def _is_there(self, item: Descriptor) -> bool:
        """`docker save` keeps the whole index, but the files of only the platforms that it has."""
        if not self._has_blob(item):
            return False
        config = documents.decode(self._read(item), Manifest, str(self._path)).config
        return config is None or self._has_blob(config)

    def _has_blob(self, item: Descriptor) -> bool:
        name = f"blobs/sha256/{item.sha256}"
        return name in self._members or (self._path / name).is_file()

    def _read(self, item: Descriptor) -> bytes:
        return self._whole(self.blob(item.sha256))

    def _whole(self, chunks: Iterator[bytes]) -> bytes:
        with naming_archive(str(self._path), _HOW_TO_MAKE):
            return b"".join(compression.capped(chunks, documents.MOST_BYTES))


def _tags(listed: list[Descriptor]) -> set[str]:
    names = ((item.annotations or {}).get(key) for item in listed for key in _NAMES)
    return {name.rpartition(":")[2] for name in names if name}
