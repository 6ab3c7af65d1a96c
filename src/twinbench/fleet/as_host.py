"""What `twinbench --as-host` does for a controller. `fleet/protocol.py` has the rules.

It ends with the SSH session. Nothing listens, and nothing is installed as a service.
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


def say(message: Message) -> None:
    sys.stdout.buffer.write(protocol.encode(message))
    sys.stdout.buffer.flush()


def main(words: Sequence[str]) -> int:
    # Hosts may share a machine's id, as containers do. Each home that was chosen is its own host.
    if os.environ.get("TWINBENCH_HOME"):
        os.environ["TWINBENCH_HOME"] = str(Home().root)
        os.environ.setdefault("TWINBENCH_HOST_ID", os.environ["TWINBENCH_HOME"])
    with contextlib.suppress(BrokenPipeError), _reporting_errors(), Home() as home:
        match words:
            case ["greet"]:
                say(_greeting(home))
                _Verbs(home).serve()
            case ["work", run] if re.fullmatch(protocol.RUN_ID, run):
                from twinbench.fleet import worker

                masking.adopt(msgspec.json.decode(sys.stdin.buffer.read(), type=Secrets))
                say(worker.work(HostJob(home, run)))
            case _:
                message = f"{protocol.FLAG} is for `bench --hosts` to use"
                raise TwinbenchError(message, "See `bench --help`.")
        return 0
    return 2


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        with errors.explaining_os_errors():
            yield
    except TwinbenchError as error:
        say(Ending(error=error.message, hint=error.hint))


class _Verbs:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._secrets = Secrets()
        self._followed: Iterator[Message] = iter(())

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            with _reporting_errors():
                say(self._answer(protocol.decode(line)))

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
    from twinbench.api import session
    from twinbench.maintenance import doctor

    with session.opened(None, offline=True) as workspace:
        found: list[tuple[str, str, str, bool]] = [*doctor.examine(workspace, None, backend)]
    if job.ends_processes():
        found.append(doctor.Finding("logout", job.DANGER, job.REMEDY))
    return Findings(found)
