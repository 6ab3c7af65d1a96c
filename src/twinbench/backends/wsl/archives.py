"""Archives of work, copied into a distro once and kept there until other work is measured."""

import contextlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, cast

from twinbench.backends.wsl import client
from twinbench.backends.wsl.client import Client
from twinbench.core import limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.core.reporter import Advance
from twinbench.guest.work_copies import archives_in
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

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
