"""A job's folder on a host, and the process that works on it apart from the SSH session."""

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

# --------------------------------------------------------------------------------------------------
# Whether systemd will end a detached worker when its SSH session closes.


DANGER = "systemd ends this user's processes at logout, so a lost connection stops the measuring"
REMEDY = "Add the user to KillExcludeUsers in /etc/systemd/logind.conf there, and restart it."

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


def ends_processes() -> bool:
    """By logind's own rule. Lingering does not save a process that is in the session's scope."""
    if "XDG_SESSION_ID" not in os.environ or not (busctl := process.find("busctl")):
        return False
    settings = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    done = process.attempt([busctl, "get-property", *_LOGIND, *settings], timeout=60)
    match [shlex.split(line) for line in done.stdout.decode(errors="replace").splitlines()]:
        case [["b", kills], ["as", _, *only], ["as", _, *spared]]:
            user = getpass.getuser()
            return user not in (spared or ["root"]) and (user in only if only else kills == "true")
    return False


# --------------------------------------------------------------------------------------------------
# A job's folder on a host, and the process that works on it apart from the SSH session.


_LOOK_SECONDS = 2.0  # each look wakes the machine that is being measured


class HostJob:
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
        """Waits for a worker that an earlier connection left at work."""
        with file_mutex(self.folder / "lock", wait=True):
            yield

    def remove(self) -> None:
        """The folder stays if a killed worker left a run that was never packed for collecting."""
        with self.held():
            if (self.results / self.run).exists() and not self.measured.exists():
                return
            (self.folder / protocol.ORDER).unlink()
        files.remove_tree(self.folder)

    def start_and_follow(self, secrets: Secrets) -> Iterator[Progress | Ending]:
        """Passes on the notes of whichever worker has the job, until our own worker has ended."""
        if ends_processes():
            yield Progress([f"Warning: {DANGER}. {REMEDY}"])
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
            with contextlib.suppress(OSError), started.stdin:  # if it has died, `_ending` says so
                started.stdin.write(msgspec.json.encode(secrets))
            worker = Background(started.wait)
            has_ended, pending = False, b""
            while not has_ended:
                has_ended = worker.finished_within(_LOOK_SECONDS)
                *lines, pending = (pending + notes.read()).split(b"\n")
                messages = map(protocol.decode, lines)
                yield Progress([note.text for note in messages if isinstance(note, Note)])
            output.seek(0)
            printed = output.read()
        yield _ending(printed, worker.result())


def _ending(printed: bytes, status: int) -> Ending:
    for line in printed.splitlines():
        if isinstance(ending := protocol.decode(line), Ending):
            return ending
    _recover()
    said = process.last_lines(printed.decode(errors="replace"))
    return Ending(
        error=f"its twinbench died with status {status}\n{said}".rstrip(),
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
    """The process outlives the session, so it always gets to restore the machine.

    Windows' sshd puts a session's processes in a job object, and all are killed when that closes.
    It lets a process break away if that is asked for.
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
