"""What the lock and the composer need from a distro."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from twinbench.image.tree import Entries, Spool, Tree
from twinbench.model.lock import ImportedBase, Input, Lock, Package
from twinbench.model.manifest import Manifest
from twinbench.store.workspace import Workspace


class Resolution(NamedTuple):
    base: Input | None
    versions: dict[str, str]  # of each package to add or replace
    removed: tuple[str, ...]
    pin: Callable[[], list[Package]]  # downloads them, if the index gives no SHA-256
    imported: ImportedBase | None = None

    @classmethod
    def from_lock(cls, lock: Lock) -> "Resolution":
        """The choices that a lock has made."""
        versions = {package.name: package.version for package in lock.packages}
        return cls(lock.base, versions, lock.removed, lambda: list(lock.packages), lock.imported)


class Unpacked(NamedTuple):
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
