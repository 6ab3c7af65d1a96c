"""A job on a host: the folder for one run, and the worker process that measures it.

The worker is detached from the SSH session, so a lost connection does not stop it. It reports only
through files in the folder, where a later connection can find them.
"""

import contextlib
import getpass
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import msgspec

from twinbench.core import files, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home, file_mutex
from twinbench.core.parallel import Background
from twinbench.core.reporter import Reporter
from twinbench.fleet import protocol
from twinbench.fleet.protocol import Ending, Note, Piece, Progress
from twinbench.model.masking import Secrets

LOGOUT_WARNING = (
    "systemd ends this user's processes at logout, so a lost connection stops the measuring"
)
LOGOUT_REMEDY = (
    "Add the user to KillExcludeUsers in /etc/systemd/logind.conf there, and restart it."
)

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")

# How often the worker's notes are read and sent to the controller. A shorter time shows progress
# sooner, but each poll wakes the machine that is being measured. Chosen by judgement.
_POLL_SECONDS = 2.0


class HostJob:
    """The folder of one job, in the host's TWINBENCH_HOME."""

    def __init__(self, home: Home, run: str) -> None:
        self.run = run
        self.folder = home.root / "jobs" / run
        self.results = self.folder / "results"
        self.notes = self.folder / "notes"
        self.measured = self.folder / protocol.MEASURED_RUN
        self.stop = self.folder / protocol.STOP

    def write(self, name: str, offset: int, data: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)

    def read(self, name: str, offset: int) -> Piece:
        with contextlib.suppress(FileNotFoundError), (self.folder / name).open("rb") as file:
            file.seek(offset)
            return Piece(file.read(protocol.PIECE_BYTES))
        return Piece(None)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Holds the job's mutex. It first waits for any worker that an earlier connection left."""
        with file_mutex(self.folder / "lock", wait=True):
            yield

    def remove(self) -> None:
        """Removes the job's folder, unless a killed worker left a run there that was not packed."""
        with self.held():
            if (self.results / self.run).exists() and not self.measured.exists():
                return
            (self.folder / protocol.ORDER).unlink()
        files.remove_tree(self.folder)

    def start_and_follow(self, secrets: Secrets) -> Iterator[Progress | Ending]:
        """Starts a worker, yields its progress every few seconds, and finally yields its ending.

        If an earlier worker still has the job, the new one waits for it. The progress then shows
        the notes of the earlier one.
        """
        if logout_kills_processes():
            yield Progress([f"Warning: {LOGOUT_WARNING}. {LOGOUT_REMEDY}"])
        files.remove(self.stop)
        self.notes.touch()
        with (
            self.notes.open("rb") as notes,
            tempfile.TemporaryFile(dir=self.folder) as output,
        ):
            notes.seek(0, os.SEEK_END)
            command = [sys.executable, "-P", "-m", "twinbench", protocol.FLAG, "work", self.run]
            started = start_detached(command, output, self.folder)
            assert started.stdin
            # Secrets go through a pipe, so that no file and no command line holds them.
            with contextlib.suppress(OSError), started.stdin:  # a dead worker is reported below
                started.stdin.write(msgspec.json.encode(secrets))
            worker = Background(started.wait)
            has_ended, pending = False, b""
            while not has_ended:
                has_ended = worker.finished_within(_POLL_SECONDS)
                *lines, pending = (pending + notes.read()).split(b"\n")
                messages = map(protocol.decode, lines)
                yield Progress([note.text for note in messages if isinstance(note, Note)])
            output.seek(0)
            printed = output.read()
        yield _parse_ending(printed, worker.result())


def _parse_ending(printed: bytes, status: int) -> Ending:
    """Returns the `Ending` that the worker printed.

    If there is none, the worker has died. Its changes to the host are then undone here.
    """
    for line in printed.splitlines():
        if isinstance(ending := protocol.decode(line), Ending):
            return ending
    _recover()
    last_lines = process.last_lines(printed.decode(errors="replace"))
    return Ending(
        error=f"its twinbench died with status {status}\n{last_lines}".rstrip(),
        hint="What it measured is kept there.",
    )


def _recover() -> None:
    """Puts back what a killed worker had changed, such as `.wslconfig`."""
    from twinbench import backends

    for kind in backends.residents():
        kind.recover(Reporter())


def start_detached(
    command: Sequence[str], output: IO[bytes], folder: Path
) -> subprocess.Popen[bytes]:
    """Starts a process that outlives the SSH session, so that it can always restore the host.

    Windows' sshd puts a session's processes in a job object, and all of them are killed when that
    closes. But it lets a process break away, if that is asked for at the start.
    """
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_BREAKAWAY_FROM_JOB | process.OWN_CONSOLE
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            start_new_session=True,
            creationflags=flags,
        )
    except PermissionError:
        raise TwinbenchError(
            "its SSH server lets no process outlive the session, so a lost connection could leave "
            ".wslconfig changed",
            "Use the OpenSSH Server of a current Windows.",
        ) from None


def logout_kills_processes() -> bool:
    """Returns whether systemd will kill a detached worker when its SSH session closes.

    This applies logind's own rule to logind's settings. `loginctl enable-linger` does not help,
    because the worker is in the session's scope.
    """
    if "XDG_SESSION_ID" not in os.environ or not (busctl := process.find("busctl")):
        return False
    settings = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    done = process.attempt([busctl, "get-property", *_LOGIND, *settings], timeout=60)
    match [shlex.split(line) for line in done.stdout.decode(errors="replace").splitlines()]:
        case [["b", kills], ["as", _, *only], ["as", _, *spared]]:
            user = getpass.getuser()
            return user not in (spared or ["root"]) and (user in only if only else kills == "true")
    return False
