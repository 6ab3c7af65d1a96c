"""twinbench's own distros: one for each image.

A distro is ours only if a folder under TWINBENCH_HOME claims its name and holds its disk. A name
alone proves nothing.
"""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from twinbench.backends.wsl.client import Client
from twinbench.core import files, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import file_mutex
from twinbench.image.cache import ImageCache, image_entries
from twinbench.model.lock import Image
from twinbench.store.workspace import Workspace

_CHECKED = ("bin", "sbin", "lib", "lib64", "usr", "opt", "work")
_CLOSED = ("usr/local/go/", "opt/twinbench/")  # where even an added file changes the work
_WSL_S_OWN = re.compile(r"usr/bin/perf$|(usr/)?lib/(modules|wsl|linux-tools)/|usr/src/")


class Claim(NamedTuple):
    name: str
    folder: Path

    @property
    def has_disk(self) -> bool:
        return (self.folder / "disk" / "ext4.vhdx").exists()

    @property
    def is_ready(self) -> bool:
        return (self.folder / "ready").exists()

    @property
    def description(self) -> str:
        return f"the distro {self.name}"

    def is_of(self, images: Collection[str]) -> bool:
        return any(self.name.startswith(_stem(sha256)) for sha256 in images)


def _stem(sha256: str) -> str:
    return f"twinbench-{sha256[:12]}"


def claims(workspace: Workspace) -> list[Claim]:
    """Without the folders that hold another distro's disk. This does not ask WSL."""
    folders = sorted(workspace.home.distros.glob("twinbench-*.*"))
    found = (Claim(folder.stem, folder) for folder in folders)
    return [c for c in found if not (c.has_disk and (c.folder / "released").exists())]


class Distros:
    def __init__(self, client: Client, workspace: Workspace) -> None:
        self._client = client
        self._workspace = workspace
        self._images = ImageCache(workspace.home, workspace.reporter)

    def ours(self) -> list[Claim]:
        """Those that are registered. Claims that came to nothing are tidied away."""
        registered = {name.lower() for name in self._client.distros()}
        found = []
        for claim in claims(self._workspace):
            if claim.has_disk and claim.name in registered:
                found.append(claim)
            elif claim.has_disk and claim.is_ready:
                # Unregistering deletes the disk, so the user has adopted this one by another name.
                (claim.folder / "released").touch()
            else:
                with contextlib.suppress(OSError):
                    files.remove_tree(claim.folder)
        return found

    def ensure(self, image: Image) -> str:
        """The name of the image's distro, imported now unless it is there and sound."""
        self._workspace.home.claim()
        stem = _stem(image.sha256)
        with file_mutex(self._workspace.home.root / "distros.lock", wait=True):
            for claim in self.ours():
                if claim.name.startswith(stem):
                    if claim.is_ready:
                        return claim.name
                    self._workspace.reporter.note(
                        f"The import of {claim.name} was cut short; redoing it."
                    )
                    self.remove(claim)
            return self._import(stem, image)

    def _import(self, stem: str, image: Image) -> str:
        taken = {name.lower() for name in self._client.distros()}
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        name = next(name for name in names if name not in taken)
        folder = self._workspace.home.distros / f"{name}.{files.unique_name()}"
        with self._workspace.reporter.progress(f"Importing {name}", None, ""):
            archive = self._images.checked(image)
            folder.mkdir(parents=True)  # wsl.exe creates only the last part of a path
            try:
                self._client.import_tar(name, folder / "disk", archive)
            except TwinbenchError as error:
                if "ERROR_FILE_EXISTS" in error.message:
                    (folder / "released").touch()
                raise
            self._client.shell_output(name, "PATH=/usr/bin:/bin; busybox true")
        files.write_atomically(folder / "ready", image.sha256.encode())
        if self._client.default_distro() == name:
            self._workspace.reporter.note(
                f"{name} became your default distro, since there was none. "
                "`wsl --set-default NAME` chooses another."
            )
        return name

    def remove(self, claim: Claim) -> None:
        self._client.unregister(claim.name)
        with contextlib.suppress(OSError):  # WSL may hold the disk a while; `ours` tries again
            (claim.folder / "ready").unlink(missing_ok=True)
            files.remove_tree(claim.folder)

    def verified(self, name: str, image: Image) -> str:
        """Imports again if the distro's programs and libraries are no longer the image's."""
        with self._workspace.reporter.progress("Checking the distro against the image", None, ""):
            changed = self._changed(name, image)
        if not changed:
            return name
        self._workspace.reporter.note(
            f"{name} differs from the image (/{changed[0]}); importing again."
        )
        for claim in self.ours():
            if claim.name == name:
                self.remove(claim)
        name = self.ensure(image)
        if changed := self._changed(name, image):
            raise TwinbenchError(
                f"even when freshly imported, {name} differs from the image: /{changed[0]}",
                "This WSL changes the toolchain, so results would not compare. Please report it.",
            )
        return name

    def _changed(self, name: str, image: Image) -> list[str]:
        folders = " ".join(_CHECKED)
        script = f"busybox find {folders} -xdev -type f -exec busybox sha256sum {{}} + 2>/dev/null"
        try:
            listing, _ = self._client.shell_output(
                name, f"PATH=/usr/bin:/bin; {script}; exit 0", 1800
            )
        except TwinbenchError as error:
            if "execvpe" not in error.message:
                raise
            return ["bin/sh"]
        found = {line[66:]: line[:64].decode("latin-1") for line in listing.split(b"\n") if line}
        with image_entries(self._images.checked(image)) as entries:
            changed = [
                path
                for path, node in entries.items()
                if node.kind is tar.Kind.FILE
                and path.partition("/")[0] in _CHECKED
                and found.pop(tar.encode(path), None) != node.digest()
                and not _WSL_S_OWN.match(path)
            ]
        added = (path.decode(errors="replace") for path in found)
        return changed + [p for p in added if p.startswith(_CLOSED) and "/gomod/cache/" not in p]
