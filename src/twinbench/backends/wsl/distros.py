"""twinbench's own distros: one for each image.

A distro is ours only if a folder under TWINBENCH_HOME claims its name and holds its disk. A name
alone proves nothing.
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
from twinbench.guest.script import archives_in
from twinbench.image.cache import ImageCache, image_entries
from twinbench.model.lock import ImageDigest
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

# --------------------------------------------------------------------------------------------------
# twinbench's own distros: one for each image.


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

    def ensure(self, image: ImageDigest) -> str:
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

    def _changed(self, name: str, image: ImageDigest) -> list[str]:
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


# --------------------------------------------------------------------------------------------------
# Archives of work, copied into a distro once and kept there until other work is measured.


_FOLDER = "/var/cache/twinbench-work"
_IN_FOLDER = f"PATH=/usr/bin:/bin; busybox mkdir -p {_FOLDER} && cd {_FOLDER} || exit 1"
# The guest sends each piece back, and only then gets the next one. So progress and a stall show,
# and the guest's pipe never fills, where WSL's init relies on its writes of 4 KiB being atomic.
_PIECE = 32 * limits.KIB
_SILENT_SECONDS = 120.0


class Archives:
    def __init__(self, wsl: Client, workspace: Workspace) -> None:
        self._client = wsl
        self._workspace = workspace
        self._checked: set[str] = set()  # the hashes of those that this command found sound

    def supply(self, distro: str, works: Sequence[Work]) -> str:
        """Puts them into the distro. Returns the start of a script that can then unpack them."""
        if not self._checked and works:
            others = " ".join(f"! -name {work.sha256}" for work in works)
            self._run(distro, f"busybox find . -type f {others} -exec busybox rm {{}} +")
        for work in works:
            if work.sha256 not in self._checked and not self._holds(distro, work):
                self._copy(distro, work)
            self._checked.add(work.sha256)
        return archives_in(_FOLDER)

    def _run(self, distro: str, script: str) -> bytes:
        return self._client.shell_output(distro, f"{_IN_FOLDER}; {script}", 1800)[0]

    def _holds(self, distro: str, work: Work) -> bool:
        """A shutdown comes next, so this also waits for the disk."""
        script = f"busybox sync -f .; busybox sha256sum {work.sha256} 2>/dev/null; exit 0"
        return self._run(distro, script).startswith(work.sha256.encode())

    def _copy(self, distro: str, work: Work) -> None:
        path = self._workspace.store.path(work.sha256)
        script = f"{_IN_FOLDER}; exec busybox tee {work.sha256}"
        command = self._client.command(distro, "/bin/sh", "-c", script)
        title, size = f"Copying {work.name} into WSL", path.stat().st_size
        with self._workspace.reporter.progress(title, size) as advance:
            said, hint = client.diagnose(*_Sender(command, advance).send(path))
        if not self._holds(distro, work):
            raise TwinbenchError(
                f"the folder '{work.name}' did not arrive whole in WSL\n{said}".rstrip(),
                f"Check that the disk that holds {self._workspace.home.root} has room. {hint}",
            )


class _Sender:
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
        """Returns what was printed beside the echo, on standard output and on standard error."""
        try:
            sending, before, silent = Background(lambda: self._pump(path)), 0, 0.0
            while not sending.finished_within(0.5):
                silent = silent + 0.5 if self._pieces == before else 0.0
                before = self._pieces
                if silent > _SILENT_SECONDS:
                    return b"", f"the guest took nothing for {_SILENT_SECONDS:g} s".encode()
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
            while piece := file.read(_PIECE):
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
