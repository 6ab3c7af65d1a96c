"""Manages twinbench's own WSL distros, one for each image, and copies work into them.

Removing a distro deletes its disk, so twinbench must be sure that a distro is its own. The name is
no proof, since the user could choose the same one. A distro is ours only if a folder under
TWINBENCH_HOME has its name and holds its disk. Such a folder is a `Claim`.
"""

import contextlib
import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, NamedTuple, cast

from twinbench.backends.wsl import client
from twinbench.backends.wsl.client import Client
from twinbench.core import files, limits, process, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import file_mutex
from twinbench.core.parallel import Background
from twinbench.core.reporter import Advance
from twinbench.guest.script import SCRATCH, archives_in
from twinbench.image.cache import ImageCache, image_entries
from twinbench.model import masking
from twinbench.model.lock import ImageDigest
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

# A distro keeps its disk between boots, so these folders are compared with the image before a run.
_CHECKED_FOLDERS = ("bin", "sbin", "lib", "lib64", "usr", "opt", "work")
# In these folders, even an added file would change what the benchmarks do.
_NO_ADDED_FILES = ("usr/local/go/", "opt/twinbench/")
# WSL itself replaces these paths or mounts over them, so they are not compared.
_CHANGED_BY_WSL = re.compile(r"usr/bin/perf$|(usr/)?lib/(modules|wsl|linux-tools)/|usr/src/")

_ARCHIVES = "/var/cache/twinbench-work"
_ENTER_ARCHIVES = f"PATH=/usr/bin:/bin; busybox mkdir -p {_ARCHIVES} && cd {_ARCHIVES} || exit 1"
# An archive is sent in pieces of this size. The guest echoes each piece before it gets the next, so
# progress and stalls can be seen. It also keeps the guest's pipe from filling, where WSL's init
# relies on its writes of 4 KiB being atomic. Larger pieces would need fewer round trips, but a
# piece must fit into that pipe, which by default holds 64 KiB.
_PIECE_BYTES = 32 * limits.KIB
# A copy that makes no progress for this long has failed. The value was chosen by judgement.
_SILENT_SECONDS = 120.0


class Claim(NamedTuple):
    """A folder under TWINBENCH_HOME that was made for the disk of the distro `name`.

    The marker file `ready` says that the import finished. The marker `released` says that the disk
    belongs to a distro which is not ours, and must never be removed.
    """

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
        """Returns whether the distro was imported from one of the images with these hashes."""
        return any(self.name.startswith(_distro_name(sha256)) for sha256 in images)


def claims(workspace: Workspace) -> list[Claim]:
    """Returns the claims on disk, except those released to another distro. WSL is not asked."""
    folders = sorted(workspace.home.distros.glob("twinbench-*.*"))
    found = (Claim(folder.stem, folder) for folder in folders)
    return [c for c in found if not (c.has_disk and (c.folder / "released").exists())]


class Distros:
    """Imports, checks and removes twinbench's distros."""

    def __init__(self, client: Client, workspace: Workspace) -> None:
        self._client = client
        self._workspace = workspace
        self._images = ImageCache(workspace.home, workspace.reporter)

    def ours(self) -> list[Claim]:
        """Returns the claims whose distros WSL lists, and removes the folders of failed imports."""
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

    def ensure(self, image: ImageDigest) -> str:
        """Returns the name of the image's distro, and imports it first if necessary."""
        self._workspace.home.claim()
        stem = _distro_name(image.sha256)
        with file_mutex(self._workspace.home.root / "distros.lock", wait=True):
            for claim in self.ours():
                if claim.name.startswith(stem):
                    if claim.is_ready:
                        return claim.name
                    self._workspace.reporter.note(
                        f"The import of {claim.name} was interrupted, so it is imported again."
                    )
                    self.remove(claim)
            return self._import(stem, image)

    def _import(self, stem: str, image: ImageDigest) -> str:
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

    def verified(self, name: str, image: ImageDigest) -> str:
        """Returns the name of a distro whose programs and libraries equal the image's.

        That is `name`, unless its files have changed. Then the image is imported again.
        """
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

    def _changed(self, name: str, image: ImageDigest) -> list[str]:
        """Returns the paths of the files in which the distro differs from the image."""
        folders = " ".join(_CHECKED_FOLDERS)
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
                and path.partition("/")[0] in _CHECKED_FOLDERS
                and found.pop(tar.encode(path), None) != node.digest()
                and not _CHANGED_BY_WSL.match(path)
            ]
        added = (path.decode(errors="replace") for path in found)
        return changed + [
            p for p in added if p.startswith(_NO_ADDED_FILES) and "/gomod/cache/" not in p
        ]


def _distro_name(sha256: str) -> str:
    return f"twinbench-{sha256[:12]}"


class Archives:
    """Copies archives of work into a distro, where they stay until other work is measured."""

    def __init__(self, wsl: Client, workspace: Workspace) -> None:
        self._client = wsl
        self._workspace = workspace
        self._checked: set[str] = set()  # the hashes of those that this command found sound

    def supply(self, distro: str, works: Sequence[Work]) -> str:
        """Copies the archives that the distro lacks. Returns shell code that says where they are.

        The first call with any archives also removes those that earlier commands left.
        """
        if not self._checked and works:
            others = " ".join(f"! -name {work.sha256}" for work in works)
            self._run(distro, f"busybox find . -type f {others} -exec busybox rm {{}} +")
        for work in works:
            if work.sha256 not in self._checked and not self._holds(distro, work):
                self._copy(distro, work)
            self._checked.add(work.sha256)
        return archives_in(_ARCHIVES)

    def remove_secrets(self, distro: str) -> None:
        """If this command had a secret, removes what its builds and its last boot left in a distro.

        Unlike the disks of the other backends, a distro's outlasts the command.
        """
        if not masking.has_secrets():
            return
        names = " ".join(self._checked & self._workspace.store.temporary.keys())
        self._checked -= self._workspace.store.temporary.keys()
        try:
            self._run(distro, f"busybox rm -rf {names} {SCRATCH}/*; busybox sync")
        except TwinbenchError as error:
            self._workspace.reporter.note(
                f"Files with a secret may be left in {distro}: {error.message}. `twinbench clean` "
                "removes it."
            )

    def _run(self, distro: str, script: str) -> bytes:
        return self._client.shell_output(distro, f"{_ENTER_ARCHIVES}; {script}", 1800)[0]

    def _holds(self, distro: str, work: Work) -> bool:
        """Returns whether the distro has a sound copy of the archive.

        It also flushes the copy to the disk, because the VM is shut down next.
        """
        script = f"busybox sync -f .; busybox sha256sum {work.sha256} 2>/dev/null; exit 0"
        return self._run(distro, script).startswith(work.sha256.encode())

    def _copy(self, distro: str, work: Work) -> None:
        path = self._workspace.store.path(work.sha256)
        script = f"{_ENTER_ARCHIVES}; exec busybox tee {work.sha256}"
        command = self._client.command(distro, "/bin/sh", "-c", script)
        title, size = f"Copying {work.name} into WSL", path.stat().st_size
        with self._workspace.reporter.progress(title, size) as advance:
            cause, hint = client.diagnose(*_Sender(command, advance).send(path))
        if not self._holds(distro, work):
            raise TwinbenchError(
                f"the folder '{work.name}' did not arrive whole in WSL\n{cause}".rstrip(),
                f"Check that the disk that holds {self._workspace.home.root} has room. {hint}",
            )


class _Sender:
    """Feeds a file to a command in the guest that echoes its input, one piece at a time."""

    def __init__(self, command: Sequence[str], advance: Advance) -> None:
        self._advance = advance
        self._pieces = 0
        self._child = subprocess.Popen(
            process.tethered(command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=client.environment(),
            creationflags=process.OWN_CONSOLE,
        )

    def send(self, path: Path) -> tuple[bytes, bytes]:
        """Sends the file. Returns the command's stdout without the echo, and its stderr."""
        try:
            sending, before, silent = Background(lambda: self._pump(path)), 0, 0.0
            while not sending.finished_within(0.5):
                silent = silent + 0.5 if self._pieces == before else 0.0
                before = self._pieces
                if silent > _SILENT_SECONDS:
                    return b"", f"the guest accepted no data for {_SILENT_SECONDS:g} s".encode()
            return sending.result()
        finally:
            self._child.kill()
            self._child.wait()

    def _pump(self, path: Path) -> tuple[bytes, bytes]:
        into, out = cast(IO[bytes], self._child.stdin), cast(IO[bytes], self._child.stdout)
        errors = Background(cast(IO[bytes], self._child.stderr).read)
        stray = b""
        # Where wsl.exe has ended early, writing fails, and its output says why.
        with path.open("rb") as file, contextlib.suppress(OSError), into:
            while piece := file.read(_PIECE_BYTES):
                into.write(piece)
                into.flush()
                echo = out.read(len(piece))
                if echo != piece:
                    stray = echo
                    break
                self._pieces += 1
                self._advance(len(piece))
        printed = stray + out.read(), errors.result()
        self._child.wait()
        return printed
