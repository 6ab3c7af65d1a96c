"""Debian's and Ubuntu's packages, without apt or dpkg. No maintainer script runs."""

from pathlib import Path

from twinbench.image.entries import Spool
from twinbench.image.tree import Tree
from twinbench.model.lock import Lock, Package, composer_for
from twinbench.model.manifest import Manifest
from twinbench.sources.debian import deb, install, system
from twinbench.sources.debian.included import always_included
from twinbench.sources.debian.resolver import Resolver
from twinbench.sources.distro import Resolution, Unpacked
from twinbench.store.workspace import Workspace


class Debian:
    def resolve(
        self, manifest: Manifest, arch: str, workspace: Workspace, old: Lock | None
    ) -> Resolution:
        base = manifest.base
        pins = old.packages if old and old.manifest.base == base else ()
        resolver = Resolver(
            system.fresh(base.distro, base.version, base.repositories), arch, workspace
        )
        included = always_included(composer_for(old), resolver.index, resolver.index.essential())
        packages = resolver.choose([*included, *manifest.packages], pins).packages
        return Resolution(
            None, {item.name: item.version for item in packages}, (), lambda: packages
        )

    def unpack(self, pinned: Package, path: Path, spool: Spool, /) -> Unpacked:
        return deb.unpack(path, spool)

    def install(self, tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
        install.install(tree, lock, packages)
