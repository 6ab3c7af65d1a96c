"""The four places that a base can come from: a file, a URL, an OCI layout and a registry.

`origin_of` returns an `Origin` for one of them. It can pin the base for a new lock, and fetch a
pinned input again.
"""

import hashlib
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from twinbench.core import compression, files, limits
from twinbench.core.errors import TwinbenchError, naming_archive, suggest
from twinbench.core.privacy import printable
from twinbench.core.reporter import Advance
from twinbench.model.base import Address, Base
from twinbench.model.lock import Archive, ImportedBase, Input, Lock
from twinbench.sources.imported import documents
from twinbench.sources.imported.documents import Descriptor, OciManifest
from twinbench.store.mirrors import download_each
from twinbench.store.workspace import DOWNLOADS, Workspace

_STATED_HASH = "If you meant to change the base, replace or remove the manifest's `base.sha256`."
_LOCKED_HASH = (
    "Use the author's bundle, or run `twinbench lock --update` to take the base as it is now."
)

# Docker writes the whole name under the first, and only the tag under the second.
_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_HOW_TO_MAKE = (
    "Make one with `docker save -o FILE IMAGE` (Docker 25 or newer), "
    "`podman save --format oci-dir` or `skopeo copy SOURCE oci:FOLDER:TAG`."
)


class Origin(Protocol):
    """A place that a base comes from."""

    def pin(self, arch: str) -> ImportedBase:
        """Returns the pins of the base as it is now. The inputs need not be stored yet."""

    def fetch(self, item: Input, advance: Advance) -> None:
        """Stores one pinned input. Raises an error if its content has another hash."""


def origin_of(base: Base, typed: Address | None, workspace: Workspace) -> Origin:
    """Returns the origin of a base. `typed` is its address in the manifest's file.

    If there is only a lock, `typed` is None, and no file on the host is read.
    """
    if base.distro == "rootfs":
        if typed and typed.path:
            return _FileOrigin(base, typed, typed.path, workspace)
        return _UrlOrigin(base, typed or base.address(), workspace)
    if typed and (path := typed.layout):
        return _LayoutOrigin(typed, path, workspace)
    return _RegistryOrigin(typed or base.address(), workspace)


def has_changed(typed: Address, lock: Lock) -> bool:
    """Whether a base on this machine is no longer the locked one. A deleted one has not changed."""
    base = lock.imported
    path = typed.layout if base and base.manifest else typed.path
    if not (base and path and path.exists()):
        return False
    if base.manifest:
        return not _OciLayout(path).offers(base.manifest.sha256, typed.tag, typed.digest, lock.arch)
    found = path.stat().st_size, files.sha256_of(path)
    return [found] != [(layer.size, layer.sha256) for layer in base.layers]


def store(origin: Origin, items: list[Input], workspace: Workspace) -> None:
    """Fetches those of the inputs that the store lacks."""
    missing = list({i.sha256: i for i in items if not workspace.store.has(i.sha256)}.values())
    if missing:
        total = sum(item.size for item in missing)
        with workspace.reporter.progress("Getting the base", total) as advance:
            download_each(lambda item: origin.fetch(item, advance), missing, DOWNLOADS)


def _input(archive: Archive, path: str, sha256: str, size: int) -> Input:
    if size > limits.DOWNLOAD_BYTES:
        raise TwinbenchError(
            f"{path} is larger than the limit of {limits.show(limits.DOWNLOAD_BYTES)}",
            "Compress it, as `wsl --export NAME FILE --format tar.gz` does, or make it smaller.",
        )
    return Input(archive, path, sha256, size)


def _plain_name(address: Address) -> str:
    name = re.sub(r"[:\\/]", "_", address.file_name)
    return name if files.is_plain_relative(name) else "base"


def _check_hash(name: str, expected: str | None, found: str, hint: str) -> None:
    if expected not in (None, found):
        raise TwinbenchError(
            f"{name} has the wrong hash\n    expected {expected}\n    found    {found}", hint
        )


class _FileOrigin:
    def __init__(self, base: Base, address: Address, path: Path, workspace: Workspace) -> None:
        self._base, self._address, self._path, self._workspace = base, address, path, workspace

    def _require(self) -> None:
        if self._path.is_dir():
            raise TwinbenchError(
                f"the base {self._path} is a folder",
                "Pack it with `tar -C FOLDER -cf FILE .`. For an OCI layout, write `oci` instead.",
            )
        if not self._path.exists():
            raise TwinbenchError(
                f"the base {self._path} does not exist",
                "A relative path starts at the manifest's folder. "
                "Put a Windows path in single quotes.",
            )

    def pin(self, arch: str) -> ImportedBase:
        self._require()
        found, size = files.sha256_of(self._path), self._path.stat().st_size
        _check_hash(str(self._path), self._base.sha256.get(arch), found, _STATED_HASH)
        return ImportedBase(layers=(_input("own", _plain_name(self._address), found, size),))

    def fetch(self, item: Input, advance: Advance) -> None:
        self._require()
        found = self._workspace.store.add_file(self._path)
        _check_hash(str(self._path), item.sha256, found, _LOCKED_HASH)
        advance(item.size)


class _UrlOrigin:
    def __init__(self, base: Base, address: Address, workspace: Workspace) -> None:
        self._base, self._address, self._workspace = base, address, workspace
        self._name = _plain_name(address)

    def pin(self, arch: str) -> ImportedBase:
        sha256 = self._base.sha256.get(arch)
        if not (sha256 and self._workspace.store.has(sha256)):
            with self._workspace.reporter.progress(self._name, None) as advance:
                sha256 = self._download(sha256, advance, _STATED_HASH)
        size = self._workspace.store.path(sha256).stat().st_size
        return ImportedBase(layers=(_input("rootfs", self._name, sha256, size),))

    def fetch(self, item: Input, advance: Advance) -> None:
        self._download(item.sha256, advance, _LOCKED_HASH)

    def _download(self, expected: str | None, advance: Advance, hint: str) -> str:
        mirrors = self._workspace.mirrors
        if mirrors.location("rootfs") or not self._address.url:
            partial = mirrors.get("rootfs", self._name, advance=advance)
        else:
            partial = mirrors.get_url(
                "rootfs", self._address.url, limit=limits.DOWNLOAD_BYTES, advance=advance
            )
        found = files.sha256_of(partial)
        _check_hash(self._address.shareable, expected, found, hint)
        self._workspace.store.adopt(partial, found)
        return found


def _pinned_image(
    archive: Archive, data: bytes, manifest: OciManifest, origin: str
) -> ImportedBase:
    def blob(item: Descriptor) -> Input:
        return _input(archive, f"blobs/{item.sha256}", item.sha256, item.size)

    if not manifest.config or not manifest.layers:
        raise TwinbenchError(
            f"{origin} is not a container image with layers",
            "If it has Docker's old schema 1, push it again with a newer tool.",
        )
    for layer in manifest.layers:
        if not re.search(r"(\.tar([.+](gzip|zstd))?|^)$", layer.media_type):
            raise TwinbenchError(
                printable(f"{origin} has a layer of the type {layer.media_type}"),
                "Name a container image whose layers are tars, plain or with gzip or zstd.",
            )
    sha256 = hashlib.sha256(data).hexdigest()
    return ImportedBase(
        layers=tuple(map(blob, manifest.layers)),
        manifest=Input(archive, f"manifests/{sha256}", sha256, len(data)),
        config=blob(manifest.config),
    )


class _OciLayout:
    """An OCI image layout: a folder, or a tar of one such as `docker save` writes."""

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
        """Yields a blob in chunks. Raises an error after the last one if its hash is wrong."""
        digest = hashlib.sha256()
        for chunk in self.chunks(f"blobs/sha256/{sha256}"):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != sha256:
            raise TwinbenchError(
                f"blobs/sha256/{sha256} in {self._path} has the wrong hash", _HOW_TO_MAKE
            )

    def image(self, tag: str, digest: str, arch: str) -> tuple[bytes, OciManifest]:
        """Returns the manifest of the image that a tag or a digest selects, as bytes and parsed."""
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
        """Returns whether the tag or digest still leads to the manifest with the hash `sha256`.

        Unlike `image`, this allows several images, because the lock has already chosen one.
        """
        if digest:
            found = iter([self._follow(digest, arch)])
        else:
            images = self._images(tag)
            latest = [listed for listed in images.values() if "latest" in _tags(listed)]
            found = (self._for_platform(listed, arch) for listed in latest or images.values())
        return any(hashlib.sha256(data).hexdigest() == sha256 for data, _ in found)

    def _images(self, tag: str) -> dict[str, list[Descriptor]]:
        """Maps each image's name to its entries, one for each platform. An empty `tag` selects
        all.
        """
        index = documents.decode(
            self._whole(self.chunks("index.json")), OciManifest, str(self._path)
        )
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

    def _for_platform(self, listed: list[Descriptor], arch: str) -> tuple[bytes, OciManifest]:
        chosen = documents.choose(arch, listed, str(self._path), self._is_there)
        return self._follow(chosen.sha256, arch)

    def _follow(self, sha256: str, arch: str) -> tuple[bytes, OciManifest]:
        start = self._whole(self.blob(sha256))
        return documents.image_for(arch, start, self._read, str(self._path), self._is_there)

    def _is_there(self, item: Descriptor) -> bool:
        """Returns whether the layout holds an entry's files.

        `docker save` keeps the whole index, but only the files of the platforms that were pulled.
        """
        if not self._has_blob(item):
            return False
        config = documents.decode(self._read(item), OciManifest, str(self._path)).config
        return config is None or self._has_blob(config)

    def _has_blob(self, item: Descriptor) -> bool:
        name = f"blobs/sha256/{item.sha256}"
        return name in self._members or (self._path / name).is_file()

    def _read(self, item: Descriptor) -> bytes:
        return self._whole(self.blob(item.sha256))

    def _whole(self, chunks: Iterator[bytes]) -> bytes:
        with naming_archive(str(self._path), _HOW_TO_MAKE):
            return b"".join(compression.capped(chunks, documents.MOST_BYTES))


class _LayoutOrigin:
    def __init__(self, address: Address, path: Path, workspace: Workspace) -> None:
        self._address, self._path, self._workspace = address, path, workspace

    def _layout(self) -> _OciLayout:
        if not self._path.exists():
            raise TwinbenchError(
                f"the base {self._path} does not exist, and is not the name of an image",
                "Name an OCI layout, or write an image like registry.example/team/app:1.2.",
            )
        return _OciLayout(self._path)

    def pin(self, arch: str) -> ImportedBase:
        found = self._layout().image(self._address.tag, self._address.digest, arch)
        return _pinned_image("own", *found, str(self._path))

    def fetch(self, item: Input, advance: Advance) -> None:
        self._workspace.store.add(self._layout().blob(item.sha256))
        advance(item.size)


class _RegistryOrigin:
    def __init__(self, address: Address, workspace: Workspace) -> None:
        from twinbench.sources.imported.registry import Registry  # requests is slow to import

        if not address.reference:
            raise TwinbenchError(
                f"{address.shareable} is a layout of the author's, and the lock has only its hash",
                "Build from the manifest beside it, or from the author's bundle.",
            )
        self._address, self._workspace = address, workspace
        self._registry = Registry(address.reference, address.login, workspace)

    def pin(self, arch: str) -> ImportedBase:
        name, digest = self._address.shareable, self._address.digest
        top = self._manifest(digest or None, self._address.tag or "latest")
        found = documents.image_for(arch, top, lambda item: self._manifest(item.sha256), name)
        return _pinned_image("oci", *found, name)

    def _manifest(self, sha256: str | None, tag: str = "") -> bytes:
        if not (sha256 and self._workspace.store.has(sha256)):
            version = f"sha256:{sha256}" if sha256 else tag
            partial = self._registry.get(f"manifests/{version}", documents.MOST_BYTES)
            sha256 = self._accept(partial, sha256)
        return files.read_capped(self._workspace.store.path(sha256), documents.MOST_BYTES)

    def fetch(self, item: Input, advance: Advance) -> None:
        if item.archive == "own":  # a local image's name must not be sent to a registry
            raise TwinbenchError(
                f"the base {self._address.shareable} was locked as a layout, which is gone",
                "Put it back, or run `twinbench lock --update` to take the image of that name "
                "instead.",
            )
        if item.path.startswith("manifests/"):
            advance(len(self._manifest(item.sha256)))
        else:
            partial = self._registry.get(f"blobs/sha256:{item.sha256}", item.size, advance)
            self._accept(partial, item.sha256)

    def _accept(self, partial: Path, expected: str | None) -> str:
        found = files.sha256_of(partial)
        hint = "The registry or a proxy is at fault. Try again, or use --mirror oci=URL."
        _check_hash(f"a part of {self._address.shareable}", expected, found, hint)
        self._workspace.store.adopt(partial, found)
        return found


def _tags(listed: list[Descriptor]) -> set[str]:
    names = ((item.annotations or {}).get(key) for item in listed for key in _NAMES)
    return {name.rpartition(":")[2] for name in names if name}
