"""The host's end of the SSH connection: `twinbench --as-host`.

It answers the controller's requests, which `protocol.py` describes, and ends when the connection
does. It opens no port and installs no service. The measuring itself is done by a separate process
(`worker.py`), which can outlive the connection.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence

import msgspec

from twinbench import __version__
from twinbench.core import errors
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.fleet import job, protocol
from twinbench.fleet.job import HostJob
from twinbench.fleet.protocol import Ending, Findings, Greeting, Message, Note, Read, Verb, Write
from twinbench.model import masking
from twinbench.model.masking import Secrets


def main(words: Sequence[str]) -> int:
    """Runs `--as-host` with these arguments, and returns the exit status.

    `greet` serves a controller. `work RUN` is the worker process that a job starts.
    """
    # Several hosts may have the same machine id, as containers do. So if TWINBENCH_HOME is set,
    # its path becomes part of the host's id.
    if os.environ.get("TWINBENCH_HOME"):
        os.environ["TWINBENCH_HOME"] = str(Home().root)
        os.environ.setdefault("TWINBENCH_HOST_ID", os.environ["TWINBENCH_HOME"])
    with contextlib.suppress(BrokenPipeError), _reporting_errors(), Home() as home:
        match words:
            case ["greet"]:
                _send(_greeting(home))
                _RequestServer(home).serve()
            case ["work", run] if re.fullmatch(protocol.RUN_ID, run):
                from twinbench.fleet import worker

                masking.adopt(msgspec.json.decode(sys.stdin.buffer.read(), type=Secrets))
                _send(worker.work(HostJob(home, run)))
            case _:
                message = f"{protocol.FLAG} is for `bench --hosts` to use"
                raise TwinbenchError(message, "See `bench --help`.")
        return 0
    return 2


def _send(message: Message) -> None:
    sys.stdout.buffer.write(protocol.encode(message))
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    """Sends an error in the block to the controller, instead of raising it."""
    try:
        with errors.explaining_os_errors():
            yield
    except TwinbenchError as error:
        _send(Ending(error=error.message, hint=error.hint))


class _RequestServer:
    """Answers each request on standard input with one message on standard output."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._secrets = Secrets()
        self._followed: Iterator[Message] = iter(())

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            with _reporting_errors():
                _send(self._answer(protocol.decode(line)))

    def _answer(self, request: Message | None) -> Message:
        match request:
            case protocol.Confide(secrets):
                self._secrets = secrets
                return Note()
            case Write(run, name, offset, data):
                HostJob(self._home, run).write(name, offset, data)
                return Note()
            case Read(run, name, offset):
                return HostJob(self._home, run).read(name, offset)
            case Verb(["doctor", *backend]):
                return _findings(backend[0] if backend else None)
            case Verb(["measure", run]) if re.fullmatch(protocol.RUN_ID, run):
                self._followed = HostJob(self._home, run).start_and_follow(self._secrets)
                return next(self._followed)
            case Verb(["follow"]) if answer := next(self._followed, None):
                return answer
            case Verb(["forget", run]) if re.fullmatch(protocol.RUN_ID, run):
                HostJob(self._home, run).remove()
                return Note()
        raise TwinbenchError(
            "its twinbench does not understand the request",
            "Install the same twinbench there as here.",
        )


def _greeting(home: Home) -> Greeting:
    from twinbench.backends import host
    from twinbench.model.manifest import host_arch

    home.claim()
    return Greeting(__version__, host_arch(), host.facts(home)["host.id"])


def _findings(backend: str | None) -> Findings:
    """Runs the checks of `doctor` on this host."""
    from twinbench.api import session
    from twinbench.maintenance import doctor

    with session.opened(None, offline=True) as workspace:
        found: list[tuple[str, str, str, bool]] = [*doctor.examine(workspace, None, backend)]
    if job.logout_kills_processes():
        found.append(doctor.Finding("logout", job.LOGOUT_WARNING, job.LOGOUT_REMEDY))
    return Findings(found)
