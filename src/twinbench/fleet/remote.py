"""A host's twinbench as the controller sees it: verbs to run, and files to put and get."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from twinbench import __version__
from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.fleet import protocol, ssh
from twinbench.fleet.hosts import Host
from twinbench.fleet.protocol import Greeting, Message, Note, Piece, Progress, Read, Verb, Write
from twinbench.model.masking import Secrets

M = TypeVar("M")

_PIECES_ON_THEIR_WAY = 8
# A command that comes over SSH often has a shorter PATH than a terminal has.
_PROGRAMS = ("twinbench", ".local/bin/twinbench", "python3 -m twinbench")
_WINDOWS_PROGRAMS = ("py -m twinbench", "python -m twinbench")
# Each line finds the first program that is there. Windows PowerShell 5 is the one shell with no
# `||`, and costs a second login. There, the programs after the first find their input ended.
COMMANDS = tuple(
    separator.join(f"{program} {protocol.FLAG} greet" for program in programs)
    for separator, programs in (
        (" || ", (*_PROGRAMS, *_WINDOWS_PROGRAMS)),
        ("; ", (*_PROGRAMS[:2], *_WINDOWS_PROGRAMS)),
    )
)
_INSTALL = (
    f"Install twinbench {__version__} there, from the same source as here: with `pipx install .` "
    "in a clone on Linux, or `py -m pip install .` on Windows."
)


@contextlib.contextmanager
def opened(host: Host, check: ssh.Check = lambda: None) -> Iterator["Remote"]:
    """One connection serves the whole block. `check` may raise to give up the login."""
    link, first_line = _start(ssh.Route(host.address), check)
    with contextlib.closing(link):
        yield Remote(link, _expect(Greeting, protocol.decode(first_line)))


def _start(route: ssh.Route, check: ssh.Check) -> tuple[ssh.Link, bytes]:
    said = []
    for command in COMMANDS:
        try:
            return route.start(command, protocol.START, check)
        except ssh.EndedError as error:
            said.append(error.message)
    message = f"twinbench is not installed there, or does not start\n{said[0]}"
    raise TwinbenchError(message.rstrip(), _INSTALL)


def _expect(kind: type[M], answer: Message | None) -> M:
    if isinstance(answer, kind):
        return answer
    if isinstance(answer, protocol.Ending) and answer.error:
        raise TwinbenchError(answer.error, answer.hint)
    raise TwinbenchError("its twinbench gave an answer that this one cannot read", _INSTALL)


class Remote:
    def __init__(self, link: ssh.Link, greeting: Greeting) -> None:
        self._link = link
        self.greeting = greeting
        if greeting.version != __version__:
            raise TwinbenchError(f"it has twinbench {greeting.version}", _INSTALL)

    def require_arch(self, arch: str) -> None:
        if self.greeting.arch != arch:
            raise TwinbenchError(
                f"the image is for {arch}, and this host is {self.greeting.arch}",
                "Give such hosts an experiment of their own, with `arch` in its manifest.",
            )

    def _receive(self, check: ssh.Check = lambda: None) -> Message | None:
        try:
            return protocol.decode(self._link.receive(check))
        except ssh.EndedError as error:
            message = f"its twinbench ended before it had answered\n{error.message}"
            raise TwinbenchError(message.rstrip(), _INSTALL) from None
        except ssh.ConnectionLostError as error:
            raise TwinbenchError(
                f"the connection was lost: {error.message}",
                "If it was measuring, it goes on alone and keeps its samples.",
            ) from None

    def _exchange(self, request: Message) -> Message | None:
        self._link.send(protocol.encode(request))
        return self._receive()

    def ask(self, kind: type[M], *words: str, hear: Callable[[str], None] = lambda _: None) -> M:
        """Runs a verb to its end. `hear` gets each note, and an empty one every few seconds.

        `hear` may put a file.
        """
        answer = self._exchange(Verb(list(words)))
        while isinstance(answer, Progress):
            for text in (*answer.notes, ""):
                hear(text)
            answer = self._exchange(Verb(["follow"]))
        return _expect(kind, answer)

    def confide(self, secrets: Secrets) -> None:
        _expect(Note, self._exchange(protocol.Confide(secrets)))

    def put(
        self, content: bytes | Path, job: str, name: str, check: ssh.Check = lambda: None
    ) -> None:
        """Into the job's folder, which the host makes. `check` may raise to give up."""
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            unanswered, is_last = 0, False
            while not is_last:
                offset, data = file.tell(), file.read(protocol.PIECE_BYTES)
                self._link.send(protocol.encode(Write(job, name, offset, data)))
                unanswered, is_last = unanswered + 1, len(data) < protocol.PIECE_BYTES
                while unanswered > (0 if is_last else _PIECES_ON_THEIR_WAY):
                    _expect(Note, self._receive(check))
                    unanswered -= 1

    def get(self, job: str, name: str, target: Path, limit: int) -> bool:
        """Returns whether the file was there."""
        with target.open("wb") as file:
            while file.tell() <= limit:
                data = _expect(Piece, self._exchange(Read(job, name, file.tell()))).data
                if not data:
                    return data is not None
                file.write(data)
        message = f"its {name} is over the limit of {limits.show(limit)}"
        raise TwinbenchError(message, "Measure fewer rounds.")
