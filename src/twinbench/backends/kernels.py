"""Turns the `kernel` and `initrd` that a side names into files in the store.

A kernel may be a path, a `.deb` file, `debian:PACKAGE`, or `kept:VERSION` for a saved WSL version.
`bench --wsl` names `release:VERSION`, which is downloaded and kept first if need be.
To pin a file is to store it and record its hash.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from twinbench.backends.wsl import kept
from twinbench.core import files, limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, naming_archive
from twinbench.image.tree import Spool
from twinbench.model.manifest import host_arch
from twinbench.model.sides import BootFile, Side
from twinbench.sources.debian import deb, system
from twinbench.sources.debian.download import Downloader
from twinbench.sources.debian.resolver import Resolver
from twinbench.store.workspace import Workspace

RELEASE = "release:"


def release_of(path: Path) -> str:
    """Returns what `uname -r` will print under this kernel, or "" if that cannot be read.

    It comes from a bzImage's header, or from the banner in an uncompressed kernel.
    """
    with path.open("rb") as file:
        data = file.read(64 * limits.MIB)
    if data[0x202:0x206] == b"HdrS":
        start = 0x200 + int.from_bytes(data[0x20E:0x210], "little")
        match = re.match(rb"(\d[!-~]+)", data[start : start + 100])
    else:
        match = re.search(rb"Linux version (\d[!-~]{1,100})", data)
    return match[1].decode() if match else ""


def release_names(versions: Iterable[str]) -> list[str]:
    """Returns each of these WSL versions once, as its release is named: `2.6.3` for `v2.6.3.0`."""
    return list(dict.fromkeys(kept.full_version(one).removesuffix(".0") for one in versions))


class Kernels:
    """Finds boot files and puts them into the store."""

    def __init__(self, workspace: Workspace, arch: str, debian_release: str) -> None:
        self._workspace = workspace
        self._arch = arch
        self._release = debian_release
        self._resolver: Resolver | None = None
        self._pinned: dict[str, BootFile] = {}

    def pin(self, name: str, folder: Path, installed: str) -> dict[str, BootFile]:
        """Stores the kernel `name`, and returns it under "kernel", with any disk under "modules".

        A relative path starts from `folder`. `installed` is the installed WSL version, which is
        needed to resolve `kept:previous`.
        """
        if name.startswith(RELEASE):
            name = f"kept:{self._fetch_release(name.removeprefix(RELEASE), installed)}"
        if name.startswith("kept:"):
            saved = kept.find(self._workspace.home, name.removeprefix("kept:"), installed)
            label = f"kept:{saved.version}"
            pinned = {"kernel": self._stored(saved.checked("kernel"), label, saved.kernel_release)}
            if kept.MODULES in saved.sha256:
                pinned["modules"] = self._stored(saved.checked(kept.MODULES), label)
            return pinned
        if name.startswith("debian:"):
            if name not in self._pinned:
                self._pinned[name] = self._from_debian(name.removeprefix("debian:"))
            return {"kernel": self._pinned[name]}
        path = _existing(name, folder)
        is_package = path.suffix == ".deb"
        return {"kernel": self._from_deb(path, path.name) if is_package else self._stored(path)}

    def pin_file(self, name: str, folder: Path) -> BootFile:
        """Stores a plain file, such as an initrd. A relative path starts from `folder`."""
        return self._stored(_existing(name, folder))

    def _fetch_release(self, version: str, installed: str) -> str:
        """Keeps the kernel of a WSL release, and returns that release's full version."""
        from twinbench.backends.wsl import installer, releases  # they import this module

        if kept.full_version(version) == installed:
            raise TwinbenchError(
                f"WSL {version} is installed, so its kernel is measured anyway",
                "Name only other releases with --wsl, such as the one before your upgrade.",
            )
        if self._arch != host_arch():
            raise TwinbenchError(
                f"this {host_arch()} machine cannot get WSL's kernel for {self._arch}",
                "Run the command on one of the hosts.",
            )
        release = releases.named(version, self._workspace)
        try:
            return installer.keep_for_search(release, self._workspace).version
        except NotOnMirrorError as error:
            error.hint = f"Check that {version} is a release of WSL. {error.hint}"
            raise

    def _stored(self, path: Path, name: str = "", release: str = "") -> BootFile:
        sha256 = self._workspace.store.add_file(path)
        return BootFile(name or path.name, sha256, release_of(path) or release)

    def _from_debian(self, name: str) -> BootFile:
        """Downloads a kernel package. A metapackage is followed to the package that it needs."""
        if not re.fullmatch(r"linux-image-[a-z0-9.+-]+", name):
            hint = "Write it like debian:linux-image-cloud-amd64."
            raise TwinbenchError(f"'{name}' is not a Debian kernel package", hint)
        if self._resolver is None:
            debian = system.empty_system("debian", self._release)
            self._resolver = Resolver(debian, self._arch, self._workspace)
        package = self._resolver.newest(name)
        depends = deb.relation_names(deb.stanzas(package.record)[0].get("Depends", ""))
        if real := [item for item in depends if item.startswith("linux-image-")]:
            package = self._resolver.newest(real[0])
        if not self._workspace.store.has(package.input.sha256):
            title = f"Downloading {package.name}"
            with self._workspace.reporter.progress(title, package.input.size) as advance:
                Downloader(self._workspace, self._arch).fetch([package], advance)
        return self._from_deb(self._workspace.store.path(package.input.sha256), package.input.name)

    def _from_deb(self, path: Path, name: str) -> BootFile:
        with Spool(self._workspace.home.claim()) as spool, naming_archive(name):
            entries = deb.unpack(path, spool).entries
            found = [node for at, node in entries.items() if "/vmlinuz" in at and node.size]
            if not found:
                raise TwinbenchError(
                    f"{name} holds no kernel", "Use the versioned linux-image package."
                )
            sha256, _ = self._workspace.store.add(found[0].chunks())
        package = self._workspace.store.add_file(path)
        return BootFile(name, sha256, release_of(self._workspace.store.path(sha256)), package)

    def supply(self, side: Side) -> None:
        """Makes sure that the store has the boot files of a side that a run recorded.

        A missing file is looked for among the kept WSL versions and in the current folder. The run
        may come from a stranger, so a file is accepted by its hash and never by its name.
        """
        store = self._workspace.store
        for role, file in side.boot_files().items():
            if store.has(file.sha256):
                continue
            candidates = [
                path for saved in kept.every(self._workspace.home) for path in saved.paths()
            ]
            if files.is_plain_relative(file.name) and "/" not in file.name:
                candidates.append(Path(file.name))
            for path in filter(Path.is_file, candidates):
                if path.suffix == ".deb":
                    self._from_deb(path, path.name)
                elif files.sha256_of(path) == file.sha256:
                    store.add_file(path)
            if not store.has(file.sha256):
                version = file.name.removeprefix("kept:")
                raise TwinbenchError(
                    f"side '{side.name}' needs the {role} {file.name} (sha256:{file.sha256})",
                    f"Run `twinbench keep --version {version}`."
                    if version != file.name
                    else "Put that file in the current folder, or choose other sides with --sides.",
                )


def _existing(name: str, folder: Path) -> Path:
    path = folder / Path(name).expanduser()
    if not path.is_file():
        raise TwinbenchError(
            f"there is no file {path}",
            "Give a path from the sides file's folder, kept:VERSION, or debian:PACKAGE.",
        )
    return path
