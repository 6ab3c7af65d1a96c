"""The interface that each distro implements, for writing a lock and for composing its image."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from twinbench.image.tree import Entries, Spool, Tree
from twinbench.model.lock import ImportedBase, Input, Lock, Package
from twinbench.model.manifest import Manifest
from twinbench.store.workspace import Workspace


class Resolution(NamedTuple):
    """The base and the packages that were chosen for a manifest."""

    base: Input | None
    versions: dict[str, str]  # the version of each package to add or replace
    removed: tuple[str, ...]  # the base's packages that must go
    # Returns the packages' pins. It downloads the packages if the index gives no SHA-256, so it is
    # called only when a lock is written.
    pin: Callable[[], list[Package]]
    imported: ImportedBase | None = None

    @classmethod
    def from_lock(cls, lock: Lock) -> "Resolution":
        """Returns the choices that an existing lock has made."""
        versions = {package.name: package.version for package in lock.packages}
        return cls(lock.base, versions, lock.removed, lambda: list(lock.packages), lock.imported)


class Unpacked(NamedTuple):
    """One package after it is read: its files, and its metadata and scripts in `control`."""

    entries: Entries
    control: dict[str, bytes]
    skipped_scripts: tuple[str, ...]
    details: Any = None  # for the distro's own use


class Distro(Protocol):
    def resolve(
        self, manifest: Manifest, arch: str, workspace: Workspace, old: Lock | None
    ) -> Resolution:
        """Chooses packages, keeping each pin of `old` that still fits."""

    def unpack(self, package: Package, path: Path, spool: Spool, /) -> Unpacked:
        """Checks and reads one package. Several threads call this at once."""

    def install(self, tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
        """Adds the packages to a tree that holds the base."""
