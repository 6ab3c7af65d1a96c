"""A host's twinbench as the controller sees it: verbs to run, and files to put and get."""

import atexit
import contextlib
import io
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar, cast

from twinbench import __version__
from twinbench.core import limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.fleet import protocol
from twinbench.fleet.hosts import Host, SshAddress
from twinbench.fleet.protocol import Greeting, Message, Note, Piece, Progress, Read, Verb, Write
from twinbench.model.masking import Secrets

# --------------------------------------------------------------------------------------------------
# The user's own `ssh`, running one command on a host. What `ssh HOST` reaches, this reaches.


SILENCE_SECONDS = 120.0
_TYPING_SECONDS = 600.0
_EXIT_SECONDS = 2.0
_LOOK_SECONDS = 0.2
_SSH_FAILED = 255  # any other exit status is the remote command's
# The user's settings for a terminal session would get in our way, as they would in scp's.
_FORCED = {
    "clearallforwardings": "yes",
    "controlmaster": "no",
    "forkafterauthentication": "no",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "sessiontype": "default",
    "stdinnull": "no",
}
# By what ssh says, which it never translates. A question to the user may cure these.
_REFUSALS = {
    "Host key verification failed": "Log in once with `ssh`, and check the host's key.",
    "Permission denied (": (
        "Put your public key in its ~/.ssh/authorized_keys, or for an administrator of Windows in "
        r"C:\ProgramData\ssh\administrators_authorized_keys. Without a terminal, a key with a "
        "passphrase must be in the SSH agent (`ssh-add`)."
    ),
}

_asking = threading.Semaphore(1)
# By default, sshd turns logins away at random while ten others are under way.
_through_a_proxy = threading.Semaphore(8)

Check = Callable[[], None]  # called all through a wait, and may raise to give up


class EndedError(TwinbenchError):
    """The remote command has ended. The message is the last that it printed beside its answers."""


class ConnectionLostError(TwinbenchError):
    """The message is the cause."""


class Link:
    """A running `ssh`, seen as lines in both directions. No method waits for ever."""

    def __init__(self, command: list[str], mark: bytes, *, may_ask: bool) -> None:
        """Only what follows `mark` is an answer: a login script may print anything before it."""
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP if may_ask else process.OWN_CONSOLE
        elif may_ask:
            command = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
        # Either way Ctrl-C reaches only us, since we need the connection to stop the host.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=not may_ask,
            creationflags=flags,
        )
        atexit.register(self._process.terminate)  # or its prompt would outlive us
        self._mark = mark
        self._stray = self._errors = b""
        self._is_closed = False
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._incoming: queue.Queue[bytes] = queue.Queue(4)
        Background(self._write)
        Background(self._read)
        self._error_reader = Background(self._read_errors)

    def _write(self) -> None:
        with contextlib.suppress(OSError), cast(IO[bytes], self._process.stdin) as stream:
            while line := self._outgoing.get():
                stream.write(line)
                stream.flush()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as stream:
            while line := stream.readline(limits.JSON_BYTES):
                if self._mark in line:
                    self._hand_over(line)
                else:
                    self._stray = (self._stray + line)[-limits.GUEST_LOG_BYTES :]
        self._hand_over(b"")

    def _hand_over(self, line: bytes) -> None:
        while not self._is_closed:
            with contextlib.suppress(queue.Full):
                return self._incoming.put(line, timeout=_LOOK_SECONDS)

    def _read_errors(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            while line := stream.readline(limits.GUEST_LOG_BYTES):
                self._errors = (self._errors + line)[-limits.GUEST_LOG_BYTES :]

    def _said(self) -> str:
        return process.last_lines((self._stray + b"\n" + self._errors).decode(errors="replace"), 8)

    def send(self, line: bytes) -> None:
        self._outgoing.put(line)

    def receive(self, check: Check = lambda: None, seconds: float | None = None) -> bytes:
        deadline = time.monotonic() + (seconds or SILENCE_SECONDS)
        while time.monotonic() < deadline:
            check()
            with contextlib.suppress(queue.Empty):
                if line := self._incoming.get(timeout=_LOOK_SECONDS):
                    return line
                self._hand_over(b"")  # for the next call
                raise self._why_it_ended()
        raise ConnectionLostError(f"it did not answer in time\n{self._said()}".rstrip())

    def _why_it_ended(self) -> TwinbenchError:
        self._error_reader.finished_within(_EXIT_SECONDS)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if 0 <= self._process.wait(_EXIT_SECONDS) < _SSH_FAILED:
                return EndedError(self._said())
        return ConnectionLostError(self._said().strip() or "ssh ended")

    def close(self, grace: float = _EXIT_SECONDS) -> None:
        """The end of its input ends the remote command, and so the connection."""
        self._is_closed = True
        self._outgoing.put(b"")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._process.terminate()  # unlike a kill, this lets it turn the terminal's echo back on
        self._process.wait()
        atexit.unregister(self._process.terminate)


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) or "SSH_ASKPASS" in os.environ


class Route:
    """The way to one host."""

    def __init__(self, address: SshAddress) -> None:
        if not (program := process.find("ssh")):
            raise TwinbenchError(
                "--hosts needs OpenSSH's ssh",
                "Install the package openssh-client, or Windows' optional feature OpenSSH Client.",
            )
        self._name = address.name
        self._ssh = [program, "-T", "-a", "-x"]  # no terminal there, and no forwarded agent or X11
        self._ssh += ["-l", address.user] if address.user else []
        self._ssh += ["-p", str(address.port)] if address.port else []
        hint = "Correct your SSH settings, in ~/.ssh/config."
        printed = process.run([*self._ssh, "-G", self._name], hint=hint, timeout=60)
        pairs = (line.partition(" ") for line in printed.splitlines())
        settings = {key: value for key, _, value in pairs}
        # An older ssh would refuse a key that it does not list.
        self._ssh += [f"-o{key}={value}" for key, value in _FORCED.items() if key in settings]
        if settings.get("connecttimeout", "none") == "none":
            self._ssh.append("-oConnectTimeout=30")
        self._has_proxy = bool(settings.keys() & {"proxyjump", "proxycommand"})

    def start(self, command: str, mark: bytes, check: Check) -> tuple[Link, bytes]:
        """Returns the running command, and its first answer.

        All hosts are tried at once, with no questions. Those that need a password or a new host key
        then get the terminal in turn. So does one behind a proxy, whose ssh cannot be told not to
        ask.
        """
        try:
            if not (self._has_proxy and _can_ask()):
                try:
                    with _through_a_proxy if self._has_proxy else contextlib.nullcontext():
                        return self._start(command, mark, check, may_ask=False)
                except ConnectionLostError as error:
                    if not (_can_ask() and _refusal(error)):
                        raise
            with _asking:
                return self._start(command, mark, check, may_ask=True)
        except ConnectionLostError as error:
            hint = _refusal(error) or "Check that it is on, and that `ssh` reaches it."
            raise TwinbenchError(f"cannot connect: {error.message}", hint) from None

    def _start(
        self, command: str, mark: bytes, check: Check, *, may_ask: bool
    ) -> tuple[Link, bytes]:
        check()
        quiet = [] if may_ask else ["-oBatchMode=yes"]
        link = Link([*self._ssh, *quiet, self._name, command], mark, may_ask=may_ask)
        try:
            return link, link.receive(check, _TYPING_SECONDS if may_ask else None)
        except BaseException:
            link.close(grace=0)
            raise


def _refusal(error: ConnectionLostError) -> str:
    """The remedy, if the host was reached and the login was refused."""
    return next((hint for words, hint in _REFUSALS.items() if words in error.message), "")


# --------------------------------------------------------------------------------------------------
# A host's twinbench as the controller sees it: verbs to run, and files to put and get.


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
def opened(host: Host, check: Check = lambda: None) -> Iterator["Remote"]:
    """One connection serves the whole block. `check` may raise to give up the login."""
    link, first_line = _start(Route(host.address), check)
    with contextlib.closing(link):
        yield Remote(link, _expect(Greeting, protocol.decode(first_line)))


def _start(route: Route, check: Check) -> tuple[Link, bytes]:
    said = []
    for command in COMMANDS:
        try:
            return route.start(command, protocol.START, check)
        except EndedError as error:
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
    def __init__(self, link: Link, greeting: Greeting) -> None:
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

    def _receive(self, check: Check = lambda: None) -> Message | None:
        try:
            return protocol.decode(self._link.receive(check))
        except EndedError as error:
            message = f"its twinbench ended before it had answered\n{error.message}"
            raise TwinbenchError(message.rstrip(), _INSTALL) from None
        except ConnectionLostError as error:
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

    def put(self, content: bytes | Path, job: str, name: str, check: Check = lambda: None) -> None:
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
