"""Locking an imported base, and the packages that go on top of it.

This also refuses a base that cannot work, and tells the user which parts of it are not used.
"""

from collections.abc import Sequence

import msgspec

from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable
from twinbench.core.reporter import Reporter
from twinbench.image.tree import Tree
from twinbench.model.base import Address
from twinbench.model.lock import Lock, Package
from twinbench.model.manifest import Manifest
from twinbench.sources import alpine
from twinbench.sources.alpine import database
from twinbench.sources.debian import system
from twinbench.sources.debian.resolver import Resolver
from twinbench.sources.distro import Resolution
from twinbench.sources.imported import contents, documents, guest_needs, origins, refetch
from twinbench.sources.imported.contents import Layer
from twinbench.sources.imported.documents import Config
from twinbench.store.workspace import Workspace

_STATIC_BUSYBOX = "busybox-static"

# How many names a message shows.
_EXAMPLES = 3


def resolve(
    typed: Address, manifest: Manifest, arch: str, workspace: Workspace, old: Lock | None
) -> Resolution:
    """Pins the base at the address `typed`, and chooses the manifest's packages for it.

    The old lock's base is kept even if its tag or URL now leads to another one. It is replaced only
    if the manifest names another base, or if it is a file on this machine that has changed.
    """
    before = old.imported if old and old.manifest.base == manifest.base else None
    is_kept = bool(old and before and not origins.has_changed(typed, old))
    if old and is_kept and _asks_for_same_packages(old.manifest, manifest):
        refetch.store_base(old, typed, workspace)
        return Resolution.from_lock(old)
    origin = origins.origin_of(manifest.base, typed, workspace)
    base = before if before and is_kept else origin.pin(arch)
    config = None
    if base.manifest and base.config:  # the platform is checked before any layer is downloaded
        origins.store(origin, [base.manifest, base.config], workspace)
        data = files.read_capped(workspace.store.path(base.config.sha256), documents.MOST_BYTES)
        config = documents.decode(data, Config, typed.shareable)
        if not config.fits(arch):
            raise documents.wrong_platform(typed.shareable, str(config), arch)
    origins.store(origin, list(base.layers), workspace)

    with contents.opened(base, workspace) as (tree, layers):
        if not config:
            _check_rootfs(tree, typed.file_name, arch)
        _note_unused_settings(tree, config, workspace.reporter)
        base = msgspec.structs.replace(
            base,
            distro=contents.distro(tree),
            installed=contents.installed(tree),
            left_out=_report_left_out(layers, workspace.reporter),
        )
        chooser = _PackageChooser(tree, base.distro, manifest, arch, workspace)
        found = chooser.packages(old.packages if old and before else ())
        busybox = None
        if chooser.lacks_busybox(found):
            busybox = (before.busybox if before else None) or chooser.static_busybox()
    return found._replace(imported=msgspec.structs.replace(base, busybox=busybox))


def _asks_for_same_packages(old: Manifest, new: Manifest) -> bool:
    """Returns whether two manifests add the same to their base, so that no index need be read."""
    before, now = ((item.packages, guest_needs.is_busybox_supplied(item)) for item in (old, new))
    return before == now


class _PackageChooser:
    """Chooses the packages that go on top of an imported base, from the base's own distro."""

    def __init__(
        self, tree: Tree, distro: str, manifest: Manifest, arch: str, workspace: Workspace
    ) -> None:
        self._tree, self._distro, self._manifest = tree, distro, manifest
        self._arch, self._workspace = arch, workspace
        self._resolver: Resolver | None = None

    def _own_archive(self) -> Resolver:
        if self._resolver is None:
            own = system.system_of_base(self._tree, self._distro, self._manifest.base.repositories)
            self._resolver = Resolver(own, self._arch, self._workspace)
        return self._resolver

    def packages(self, pins: Sequence[Package]) -> Resolution:
        requests, chosen = self._manifest.packages, self._manifest.base.repositories
        if not requests:
            return Resolution(None, {}, (), list)
        if not self._distro:
            name = contents.os_release(self._tree).get("ID", "unnamed")
            raise TwinbenchError(
                "`packages` needs a base that is Alpine, Debian or Ubuntu and has its package "
                f"database; this one is {name!r}, or has none",
                "Install them when you make the base, and remove `packages`.",
            )
        if self._distro == "alpine":
            folders = database.base_repositories(self._tree, chosen, self._arch, self._workspace)
            return alpine.resolve_on(self._tree, folders, requests, self._workspace, pins)
        added, removed = self._own_archive().choose(requests, pins)
        return Resolution(None, {item.name: item.version for item in added}, removed, lambda: added)

    def lacks_busybox(self, packages: Resolution) -> bool:
        return not (
            contents.has_file(self._tree, *guest_needs.BUSYBOX)
            or {"busybox", _STATIC_BUSYBOX} & packages.versions.keys()
            or guest_needs.is_busybox_supplied(self._manifest)
        )

    def static_busybox(self) -> Package | None:
        """Returns the pin for a static busybox, from the base's own archive or else from Debian 12.

        Returns None when offline.
        """
        note, by_hand = (
            self._workspace.reporter.note,
            "`files: [{from: busybox, to: /bin/busybox}]`",
        )
        if self._workspace.mirrors.offline:
            note(
                "The base has no busybox, and --offline forbids fetching one, so the image cannot "
                "run a suite. Run `twinbench lock --update` online, or add a static one with "
                f"{by_hand}."
            )
            return None
        note(f"The base has no busybox, which runs the suite: taking it from {_STATIC_BUSYBOX}.")
        if self._distro in ("debian", "ubuntu"):
            try:
                return self._own_archive().newest(_STATIC_BUSYBOX)
            except TwinbenchError as error:
                note(f"The base's own archive gave none ({error.message}); trying Debian 12's.")
        try:
            debian = Resolver(
                system.empty_system("debian", "bookworm"), self._arch, self._workspace
            )
            return debian.newest(_STATIC_BUSYBOX)
        except TwinbenchError as error:
            error.hint += f" Or put busybox into the base, or add a static one with {by_hand}."
            raise


def _check_rootfs(tree: Tree, name: str, arch: str) -> None:
    """Raises an error if the tree is not a root file system for the architecture."""
    top = sorted(path for path in tree.nodes if path and "/" not in path)
    if not {"etc", "usr", "bin"} & {*top}:
        if {"oci-layout", "manifest.json"} & {*top}:
            raise TwinbenchError(
                f"{name} is a saved container image, and not a root file system",
                "Write `oci` in place of `rootfs`, or make the file with `docker export`.",
            )
        raise TwinbenchError(
            printable(
                f"{name} has no etc, usr or bin at its top, but: {_first_few(top) or 'nothing'}"
            ),
            "Pack the root's contents, and not its folder: `tar -C FOLDER -cf FILE .`.",
        )
    if (found := contents.architecture(tree)) not in ("", arch):
        raise documents.wrong_platform(name, found, arch)


def _report_left_out(layers: Sequence[Layer], reporter: Reporter) -> dict[str, int]:
    """Tells the user what the base has that no image can hold, and returns a count of each kind."""
    paths: dict[str, dict[str, None]] = {}
    for layer in layers:
        for kind, found in layer.left_out.items():
            paths.setdefault(kind, {}).update(dict.fromkeys(found))
    for kind, named in paths.items():
        if named:
            examples = _first_few(
                [ascii(path) if not path.isprintable() else f"/{path}" for path in named]
            )
            reporter.note(f"Left out of the base: {kind} ({len(named)}): {examples}.")
    return {kind: len(named) for kind, named in paths.items() if named}


def _note_unused_settings(tree: Tree, config: Config | None, reporter: Reporter) -> None:
    if contents.has_file(tree, "etc/wsl.conf"):
        reporter.note(
            "The base's /etc/wsl.conf is replaced by twinbench's: benchmarks run as root, with no "
            "systemd and no Windows drives."
        )
    if settings := config.config if config else None:
        stated = {
            "USER": settings.user,
            "WORKDIR": (settings.working_dir or "").strip("/"),
            "ENTRYPOINT": settings.entrypoint,
        }
        unused = [key for key, value in stated.items() if value]
        unused += [f"${n}" for n in guest_needs.variables(settings) if n in guest_needs.OWN_FOLDERS]
        if unused:
            reporter.note(
                f"The image's {', '.join(unused)} will not apply: benchmarks run as root, in "
                "folders that are emptied for each round."
            )


def _first_few(names: Sequence[str]) -> str:
    first = ", ".join(names[:_EXAMPLES])
    return f"{first} and others" if len(names) > _EXAMPLES else first
