"""Choosing and installing Debian's and Ubuntu's packages, without running dpkg or any script.

A manifest's package names go in, and pinned packages come out. Later, those become files and a dpkg
database in the image's tree.

Read `Debian` below first, and then `resolver.py`. To make a lock, `release.py` fetches and checks
the indexes, and `solver.py` chooses from them. To build one, `download.py` fetches the packages,
and `install.py` adds them to the tree. The host's apt may be used, but only to download.
"""

from pathlib import Path

from twinbench.core.errors import TwinbenchError
from twinbench.image.tree import Spool, Tree
from twinbench.model.lock import Lock, Package, composer_for
from twinbench.model.manifest import Manifest
from twinbench.sources.debian import deb, install, system
from twinbench.sources.debian.install import BUSYBOXES, always_included
from twinbench.sources.debian.resolver import Resolver
from twinbench.sources.distro import Resolution, Unpacked
from twinbench.store.workspace import Workspace


class Debian:
    """The `Distro` for Debian and Ubuntu. There is no base archive: packages supply every file."""

    def resolve(
        self, manifest: Manifest, arch: str, workspace: Workspace, old: Lock | None
    ) -> Resolution:
        base = manifest.base
        pins = old.packages if old and old.manifest.base == base else ()
        resolver = Resolver(
            system.empty_system(base.distro, base.version, base.repositories), arch, workspace
        )
        index, failures = resolver.index, []
        pinned = {pin.name for pin in pins}
        # The requests may conflict with one busybox package, so try each, a pinned one first.
        for busybox in sorted(BUSYBOXES, key=lambda name: name not in pinned):
            included = always_included(composer_for(old), busybox, index, index.essential())
            try:
                packages = resolver.choose([*included, *manifest.packages], pins).packages
                break
            except TwinbenchError as error:
                failures.append(error)
        else:
            raise failures[0]
        return Resolution(
            None, {item.name: item.version for item in packages}, (), lambda: packages
        )

    def unpack(self, pinned: Package, path: Path, spool: Spool, /) -> Unpacked:
        return deb.unpack(path, spool)

    def install(self, tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
        install.install(tree, lock, packages)
