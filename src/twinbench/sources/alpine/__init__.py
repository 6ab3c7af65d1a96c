"""Choosing and installing Alpine's packages, without running apk.

A manifest's package names go in, and pinned packages come out. Later, those become files and an apk
database in the image's tree.

Read `Alpine` below first. `index.py` reads the signed package index, `solver.py` chooses from it,
and `database.py` unpacks and installs the packages.
"""

from collections.abc import Sequence
from pathlib import Path

from twinbench.core import limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, naming_archive
from twinbench.core.reporter import Advance
from twinbench.image.tree import Spool, Tree
from twinbench.model.lock import Input, Lock, Package
from twinbench.model.manifest import Manifest
from twinbench.sources import release
from twinbench.sources.alpine import database, index, solver
from twinbench.sources.alpine.index import AlpinePackage
from twinbench.sources.distro import Resolution, Unpacked
from twinbench.store.mirrors import download_each
from twinbench.store.workspace import DOWNLOADS, Workspace


class Alpine:
    """The `Distro` for Alpine. Its base is the official minirootfs archive."""

    def resolve(
        self, manifest: Manifest, arch: str, workspace: Workspace, old: Lock | None
    ) -> Resolution:
        path = base_path(manifest.base.version, arch)
        branch = path.partition("/")[0]
        asked = release.Release(manifest.base.version, arch)
        archive = release.WantedRelease("alpine", path, asked, manifest.base.sha256.get(arch))
        base = release.pin(archive, old.base if old else None, _identify, workspace)
        tree = Tree()
        with Spool(workspace.home.claim()) as spool:
            with naming_archive(base.name):
                tree.overlay(spool.gzipped(workspace.store.path(base.sha256)))
            folders = [f"{branch}/{name}/{arch}" for name in manifest.base.repositories]
            pinned = old.packages if old else ()
            found = resolve_on(tree, folders, manifest.packages, workspace, pinned)
        return found._replace(base=base)

    def unpack(self, pinned: Package, path: Path, spool: Spool, /) -> Unpacked:
        return database.unpack(path, index.parse_one(pinned.record), spool)

    def install(self, tree: Tree, lock: Lock, packages: dict[str, Unpacked]) -> None:
        database.install(tree, lock, packages)


def base_path(version: str, arch: str) -> str:
    """Returns the path of a release's minirootfs archive on a mirror."""
    branch = version.rpartition(".")[0]
    return f"v{branch}/releases/{arch}/alpine-minirootfs-{version}-{arch}.tar.gz"


def resolve_on(
    tree: Tree,
    folders: Sequence[str],
    requests: Sequence[str],
    workspace: Workspace,
    pinned: Sequence[Package],
) -> Resolution:
    """Chooses packages to add to the base in `tree`.

    `folders` are the repositories on the mirror. Their indexes must be signed by a key in the base.
    Each of `pinned` is kept if it still fits.
    """
    keys, installed, world = _read_base(tree)
    offered: dict[AlpinePackage, str] = {}
    for folder in folders:
        name = f"{folder}/APKINDEX.tar.gz"
        data = workspace.mirrors.read("alpine", name, limits.INDEX_BYTES)
        offered |= dict.fromkeys(index.read_signed(data, keys, name), folder)
    pins = {
        record: pin
        for pin in pinned
        if pin.input.path.rpartition("/")[0] in folders
        for record in index.parse(pin.record)
    }
    wanted = database.world_with(world, requests)
    chosen = solver.solve(wanted, installed, list(offered), list(pins))
    added = [record for record in chosen if record not in installed]

    def pin() -> list[Package]:
        fresh = sorted((r for r in added if r not in pins), key=lambda r: -r.size)
        total = sum(record.size for record in fresh)
        with workspace.reporter.progress("Downloading", total) as advance:

            def fetch(record: AlpinePackage) -> Package:
                return _download_and_pin(record, offered[record], workspace, advance)

            fetched = download_each(fetch, fresh, DOWNLOADS)
        return fetched + [pins[record] for record in added if record in pins]

    gone = {record.name for record in installed} - {record.name for record in chosen}
    versions = {record.name: record.version for record in added}
    return Resolution(None, versions, tuple(sorted(gone)), pin)


def _download_and_pin(
    record: AlpinePackage, folder: str, workspace: Workspace, advance: Advance
) -> Package:
    """Returns a package's pin. Alpine's index gives no SHA-256, so the file must be downloaded."""
    path = f"{folder}/{record.name}-{record.version}.apk"
    checksum = f"{path} {record.identity} {record.size}"
    if stored := workspace.store.recall(checksum):
        sha256, size = stored
        advance(size)
    else:
        try:
            partial = workspace.mirrors.get("alpine", path, advance=advance)
        except NotOnMirrorError as error:
            error.hint = f"The mirror may be in the middle of an update: try again. {error.hint}"
            raise
        database.verify(partial, record)
        size = partial.stat().st_size
        sha256 = workspace.accept(partial, "alpine", path, None)
        workspace.store.remember(checksum, sha256)
    return Package(record.name, record.version, Input("alpine", path, sha256, size), record.text)


def _identify(path: Path, workspace: Workspace) -> release.Release:
    names = ("etc/alpine-release", "etc/apk/arch")
    found = release.read_small_files(path, names, workspace)
    return release.Release(*(release.first_line(found.get(name, b"")) for name in names))


def _read_base(tree: Tree) -> tuple[dict[str, bytes], list[AlpinePackage], list[str]]:
    """Returns the base's trusted keys, its installed packages, and its world.

    The world is apk's list of the packages that were asked for by name.
    """
    folder = tree.resolve("etc/apk/keys") + "/"
    keys = {p.removeprefix(folder): tree.read(p) for p in tree.nodes if p.startswith(folder)}
    if not keys or not tree.get(database.INSTALLED):
        raise TwinbenchError(
            "the base has no signing keys or no package database",
            "It needs /etc/apk/keys and /lib/apk/db/installed, as Alpine's minirootfs has them.",
        )
    installed = index.parse(database.text(tree, database.INSTALLED), installed=True)
    return keys, installed, database.text(tree, database.WORLD).split()
