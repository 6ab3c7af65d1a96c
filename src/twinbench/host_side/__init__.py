"""What `twinbench --as-host VERB` does for a controller. `fleet/protocol.py` has the rules.

Each verb is one command that ends. Nothing listens, and nothing is installed as a service.
"""

import contextlib
import os
import re
import sys
from collections.abc import Sequence

from twinbench import __version__
from twinbench.core import errors
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.fleet import protocol
from twinbench.fleet.protocol import Ending, Findings, Greeting, Message, Note
from twinbench.host_side.job import Job


def say(message: Message) -> None:
    sys.stdout.buffer.write(protocol.encode(message))
    sys.stdout.buffer.flush()


def main(words: Sequence[str]) -> int:
    # Hosts may share a machine's id, as containers do. Each home that was chosen is its own host.
    if os.environ.get("TWINBENCH_HOME"):
        os.environ["TWINBENCH_HOME"] = str(Home().root)
        os.environ.setdefault("TWINBENCH_HOST_ID", os.environ["TWINBENCH_HOME"])
    with contextlib.suppress(BrokenPipeError):  # the controller has gone
        try:
            with errors.explaining_os_errors(), Home() as home:
                say(_answer(words, home))
            return 0
        except TwinbenchError as error:
            say(Ending(error=error.message, hint=error.hint))
    return 2


def _answer(words: Sequence[str], home: Home) -> Message:
    match words:
        case ["greet"]:
            return _greeting(home)
        case ["doctor", *backend]:
            return _findings(backend[0] if backend else None)
        case ["measure", run] if re.fullmatch(protocol.RUN_ID, run):
            return Job(home, run).start_and_follow(say)
        case ["work", run] if re.fullmatch(protocol.RUN_ID, run):
            from twinbench.host_side import worker

            return worker.work(Job(home, run))
        case ["forget", run] if re.fullmatch(protocol.RUN_ID, run):
            Job(home, run).remove()
            return Note()
    raise TwinbenchError(f"{protocol.FLAG} is for `bench --hosts` to use", "See `bench --help`.")


def _greeting(home: Home) -> Greeting:
    from twinbench.backends import host
    from twinbench.model.manifest import host_arch

    home.claim()
    jobs = os.path.realpath(Job.parent(home)).replace(os.sep, "/")
    # To SFTP, C:\Users is /C:/Users.
    jobs = jobs if jobs.startswith("/") else f"/{jobs}"
    return Greeting(__version__, host_arch(), host.facts(home)["host.id"], jobs)


def _findings(backend: str | None) -> Findings:
    from twinbench.api import session
    from twinbench.maintenance import doctor

    with session.opened(None, offline=True) as workspace:
        return Findings(list(doctor.examine(workspace, None, backend)))
