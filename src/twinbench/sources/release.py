"""Pinning a release archive, such as Alpine's base or Go's toolchain.

The store finds a file by its hash alone. A `sha256` that stayed in the manifest when the version
changed would find the old release, so each archive is asked which release it holds.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from twinbench.core import compression, limits
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.image.tree import Spool
from twinbench.model.lock import Input
from twinbench.store.mirrors import other_sources_hint
from twinbench.store.workspace import Workspace, WrongHashError

# How much of an archive is decompressed to find its release. Official archives name it well before
# this point, and reading all of one would be slow.
_START_BYTES = 48 * limits.MIB
_KEYS = {"alpine": "`base.sha256`", "go": "`go.sha256`"}


class Release(NamedTuple):
    """The version and architecture of an archive. A field is empty if the archive does not say."""

    version: str
    arch: str

    def __str__(self) -> str:
        return " for ".join(field for field in self if field)


class WantedRelease(NamedTuple):
    """The archive that a manifest asks for. `archive` names its mirror, and `path` is on that
    mirror.
    """

    archive: Literal["alpine", "go"]
    path: str
    release: Release
    sha256: str | None  # as the manifest states it


def pin(
    wanted: WantedRelease,
    locked: Input | None,
    identify: Callable[[Path, Workspace], Release],
    workspace: Workspace,
) -> Input:
    """Stores a release archive, checks that it is the wanted release, and returns its pin.

    The expected hash is the manifest's, or else that of the old pin `locked`, or else the one that
    the publisher states. `identify` reads the release from the archive.
    """
    archive, path, release, stated = wanted
    name = path.rpartition("/")[2]
    if stated:
        sha256 = stated
        remedy = (
            f"If you changed the version or `arch`, the manifest's {_KEYS[archive]} is stale: "
            f"replace it with the hash in the publisher's {name}.sha256, or remove it."
        )
    elif locked and locked.path == path:
        sha256 = locked.sha256
        remedy = "That hash is from the lock: `twinbench lock --update` replaces it."
    else:
        sha256 = workspace.published_hash(archive, path)
        remedy = other_sources_hint(archive)

    if not workspace.store.has(sha256):
        with workspace.reporter.progress(f"Downloading {name}", None) as advance:
            partial = workspace.mirrors.get(archive, path, advance=advance)
        try:
            workspace.accept(partial, archive, path, sha256)
        except WrongHashError as error:
            if stated:
                error.hint = f"{remedy} Otherwise the mirror is at fault. {error.hint}"
            raise
    stored = workspace.store.path(sha256)
    found = identify(stored, workspace)
    if any(field not in ("", asked) for field, asked in zip(found, release, strict=True)):
        raise TwinbenchError(
            f"{name} was asked for, but the archive with sha256 {sha256} holds {found}", remedy
        )
    return Input(archive, path, sha256, stored.stat().st_size)


def read_small_files(path: Path, names: tuple[str, ...], workspace: Workspace) -> dict[str, bytes]:
    """Returns the first bytes of each of the named files that lies near the start of a .tar.gz."""

    def start(chunks: Iterator[bytes]) -> Iterator[bytes]:
        taken = 0
        while taken < _START_BYTES and (chunk := next(chunks, None)) is not None:
            taken += len(chunk)
            yield chunk

    found = {}
    size = path.stat().st_size
    # The start alone ends like a damaged archive. Real damage is reported when all is unpacked.
    with (
        contextlib.suppress(ArchiveError),
        Spool(workspace.home.claim()) as spool,
        path.open("rb") as file,
    ):
        for name, node, _ in spool.members(start(compression.expand(file, size, "gz")), size):
            if name in names and node.size:
                found[name] = next(node.chunks())
    return found


def first_line(content: bytes) -> str:
    return content[:100].partition(b"\n")[0].decode(errors="replace").strip()
