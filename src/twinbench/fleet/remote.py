"""The controller's connection to the twinbench on a host, through the user's own `ssh`.

`opened` logs in and yields a `Remote`, which sends requests and files. Below that, `Route` works
out how to call `ssh` for a host, and `_SshProcess` is the running `ssh`. Because the system's `ssh`
is used, this reaches any host that `ssh HOST` reaches.
"""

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

M = TypeVar("M")

# The four times below were chosen by judgement. A host that sends nothing for this long counts as
# lost. A measuring host answers every few seconds, so this allows for a very busy one.
SILENCE_SECONDS = 120.0
_PASSWORD_SECONDS = 600.0  # how long the user may take to answer a question from ssh
_EXIT_SECONDS = 2.0  # how long ssh may take to exit by itself
_POLL_SECONDS = 0.2  # how soon a waiting thread notices that it should give up
_SSH_FAILED = 255  # any other exit status is the remote command's
# These override the user's settings for interactive logins, which would break the exchange of
# messages. scp overrides such settings too.
_FORCED_OPTIONS = {
    "clearallforwardings": "yes",
    "controlmaster": "no",
    "forkafterauthentication": "no",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "sessiontype": "default",
    "stdinnull": "no",
}
# The hint for each message with which ssh refuses a login. ssh never translates these. Letting ssh
# ask the user a question may get past them.
_REFUSALS = {
    "Host key verification failed": "Log in once with `ssh`, and check the host's key.",
    "Permission denied (": (
        "Put your public key in its ~/.ssh/authorized_keys, or for an administrator of Windows in "
        r"C:\ProgramData\ssh\administrators_authorized_keys. Without a terminal, a key with a "
        "passphrase must be in the SSH agent (`ssh-add`)."
    ),
}

_terminal_prompt = threading.Semaphore(1)  # only one ssh at a time may ask on the terminal
# By default, sshd turns logins away at random while ten others are under way (MaxStartups). All
# hosts may share one proxy, so the logins through proxies are kept below that number.
_proxy_logins = threading.Semaphore(8)

# A function that is called again and again during a wait. It raises to end the wait.
_CancelCheck = Callable[[], None]

# How many pieces of a file may be sent before the first is confirmed. More would hide a longer
# network delay, and hold more memory for each host. The value was chosen by judgement.
_PIECES_IN_FLIGHT = 8
# The ways to start twinbench on a host. A command that comes over SSH often has a shorter PATH than
# a terminal has, so the plain name is not enough.
_PROGRAMS = ("twinbench", ".local/bin/twinbench", "python3 -m twinbench")
_WINDOWS_PROGRAMS = ("py -m twinbench", "python -m twinbench")
# The command lines to try, each in its own login. Each runs the first of the programs that exists.
# The first line uses `||`, which every shell has but Windows PowerShell 5. The second uses `;`, so
# the later programs start too, but they find their input closed and exit.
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
def opened(host: Host, check: _CancelCheck = lambda: None) -> Iterator["Remote"]:
    """Logs in to a host, and yields the connection. `check` may raise to cancel the login."""
    ssh, first_line = _start_twinbench(Route(host.address), check)
    with contextlib.closing(ssh):
        yield Remote(ssh, _expect(Greeting, protocol.decode(first_line)))


class Remote:
    """The twinbench on one host. Creating this raises if its version differs from ours."""

    def __init__(self, ssh: "_SshProcess", greeting: Greeting) -> None:
        self._ssh = ssh
        self.greeting = greeting
        if greeting.version != __version__:
            raise TwinbenchError(f"it has twinbench {greeting.version}", _INSTALL)

    def require_arch(self, arch: str) -> None:
        if self.greeting.arch != arch:
            raise TwinbenchError(
                f"the image is for {arch}, and this host is {self.greeting.arch}",
                "Give such hosts an experiment of their own, with `arch` in its manifest.",
            )

    def _receive(self, check: _CancelCheck = lambda: None) -> Message | None:
        try:
            return protocol.decode(self._ssh.receive(check))
        except _CommandEndedError as error:
            message = f"its twinbench ended before it had answered\n{error.message}"
            raise TwinbenchError(message.rstrip(), _INSTALL) from None
        except _ConnectionLostError as error:
            raise TwinbenchError(
                f"the connection was lost: {error.message}",
                "If it was measuring, it goes on alone and keeps its samples.",
            ) from None

    def _exchange(self, request: Message) -> Message | None:
        self._ssh.send(protocol.encode(request))
        return self._receive()

    def ask(self, kind: type[M], *words: str, on_note: Callable[[str], None] = lambda _: None) -> M:
        """Sends a `Verb`, waits until it has ended, and returns its answer of the type `kind`.

        `on_note` is called with each note of the host, and with "" every few seconds. No request is
        pending during that call, so it may use `put`.
        """
        answer = self._exchange(Verb(list(words)))
        while isinstance(answer, Progress):
            for text in (*answer.notes, ""):
                on_note(text)
            answer = self._exchange(Verb(["follow"]))
        return _expect(kind, answer)

    def confide(self, secrets: Secrets) -> None:
        """Gives the host the secrets that its job will need."""
        _expect(Note, self._exchange(protocol.Confide(secrets)))

    def put(
        self, content: bytes | Path, job: str, name: str, check: _CancelCheck = lambda: None
    ) -> None:
        """Writes a file into the job's folder on the host. `check` may raise to cancel."""
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            unanswered, is_last = 0, False
            while not is_last:
                offset, data = file.tell(), file.read(protocol.PIECE_BYTES)
                self._ssh.send(protocol.encode(Write(job, name, offset, data)))
                unanswered, is_last = unanswered + 1, len(data) < protocol.PIECE_BYTES
                while unanswered > (0 if is_last else _PIECES_IN_FLIGHT):
                    _expect(Note, self._receive(check))
                    unanswered -= 1

    def get(self, job: str, name: str, target: Path, limit: int) -> bool:
        """Copies a file of at most `limit` bytes from the job's folder. False if it is absent."""
        with target.open("wb") as file:
            while file.tell() <= limit:
                data = _expect(Piece, self._exchange(Read(job, name, file.tell()))).data
                if not data:
                    return data is not None
                file.write(data)
        message = f"its {name} is over the limit of {limits.show(limit)}"
        raise TwinbenchError(message, "Measure fewer rounds.")


def _expect(kind: type[M], answer: Message | None) -> M:
    """Returns the answer if it has the type `kind`, and otherwise raises the host's error."""
    if isinstance(answer, kind):
        return answer
    if isinstance(answer, protocol.Ending) and answer.error:
        raise TwinbenchError(answer.error, answer.hint)
    raise TwinbenchError("its twinbench gave an answer that this one cannot read", _INSTALL)


def _start_twinbench(route: "Route", check: _CancelCheck) -> tuple["_SshProcess", bytes]:
    """Tries each of `COMMANDS`. Returns the ssh of the one that answered, and its first line."""
    outputs = []
    for command in COMMANDS:
        try:
            return route.start(command, protocol.START, check)
        except _CommandEndedError as error:
            outputs.append(error.message)
    message = f"twinbench is not installed there, or does not start\n{outputs[0]}"
    raise TwinbenchError(message.rstrip(), _INSTALL)


class _CommandEndedError(TwinbenchError):
    """The remote command has ended. The message is the end of its output, without answers."""


class _ConnectionLostError(TwinbenchError):
    """ssh failed, or the host stopped answering. The message is the cause."""


class _SshProcess:
    """A running `ssh`, to which lines are sent and from which lines are received.

    A thread serves each of its three streams, so that no method can block for ever.
    """

    def __init__(self, command: list[str], mark: bytes, *, may_ask: bool) -> None:
        """Starts ssh. With `may_ask`, it can ask the user for a password on the terminal.

        Only a line that holds `mark` is an answer, since a login script may print anything.
        """
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP if may_ask else process.OWN_CONSOLE
        elif may_ask:
            command = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
        # In every case, Ctrl-C must not end ssh: the connection is needed to stop the host.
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
                    self._enqueue(line)
                else:
                    self._stray = (self._stray + line)[-limits.GUEST_LOG_BYTES :]
        self._enqueue(b"")

    def _enqueue(self, line: bytes) -> None:
        """Queues a line for `receive`, and waits if the queue is full. b"" marks the end."""
        while not self._is_closed:
            with contextlib.suppress(queue.Full):
                return self._incoming.put(line, timeout=_POLL_SECONDS)

    def _read_errors(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            while line := stream.readline(limits.GUEST_LOG_BYTES):
                self._errors = (self._errors + line)[-limits.GUEST_LOG_BYTES :]

    def _last_output(self) -> str:
        return process.last_lines((self._stray + b"\n" + self._errors).decode(errors="replace"), 8)

    def send(self, line: bytes) -> None:
        self._outgoing.put(line)

    def receive(self, check: _CancelCheck = lambda: None, seconds: float | None = None) -> bytes:
        """Returns the next answer. Raises if ssh ends, or if none comes within `seconds`."""
        deadline = time.monotonic() + (seconds or SILENCE_SECONDS)
        while time.monotonic() < deadline:
            check()
            with contextlib.suppress(queue.Empty):
                if line := self._incoming.get(timeout=_POLL_SECONDS):
                    return line
                self._enqueue(b"")  # for the next call
                raise self._why_it_ended()
        raise _ConnectionLostError(f"it did not answer in time\n{self._last_output()}".rstrip())

    def _why_it_ended(self) -> TwinbenchError:
        self._error_reader.finished_within(_EXIT_SECONDS)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if 0 <= self._process.wait(_EXIT_SECONDS) < _SSH_FAILED:
                return _CommandEndedError(self._last_output())
        return _ConnectionLostError(self._last_output().strip() or "ssh ended")

    def close(self, grace: float = _EXIT_SECONDS) -> None:
        """Closes ssh's input, which ends the remote command. Stops ssh after `grace` seconds."""
        self._is_closed = True
        self._outgoing.put(b"")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._process.terminate()  # unlike a kill, this lets it turn the terminal's echo back on
        self._process.wait()
        atexit.unregister(self._process.terminate)


class Route:
    """How to call `ssh` for one host, given the user's SSH settings for it."""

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
        # An older ssh refuses an option that it does not know, so pass only those that -G listed.
        self._ssh += [
            f"-o{key}={value}" for key, value in _FORCED_OPTIONS.items() if key in settings
        ]
        if settings.get("connecttimeout", "none") == "none":
            self._ssh.append("-oConnectTimeout=30")
        self._has_proxy = bool(settings.keys() & {"proxyjump", "proxycommand"})

    def start(self, command: str, mark: bytes, check: _CancelCheck) -> tuple[_SshProcess, bytes]:
        """Runs `command` on the host, and returns the running ssh and its first answer.

        The first try allows no questions, so that all hosts can log in at once. A host that needs a
        password, or whose key is new, is then tried again, with the terminal to itself. A host
        behind a proxy goes straight to that second try if the user can be asked, because the
        proxy's own ssh cannot be told not to ask.
        """
        try:
            if not (self._has_proxy and _can_ask()):
                try:
                    with _proxy_logins if self._has_proxy else contextlib.nullcontext():
                        return self._start(command, mark, check, may_ask=False)
                except _ConnectionLostError as error:
                    if not (_can_ask() and _login_remedy(error)):
                        raise
            with _terminal_prompt:
                return self._start(command, mark, check, may_ask=True)
        except _ConnectionLostError as error:
            hint = _login_remedy(error) or "Check that it is on, and that `ssh` reaches it."
            raise TwinbenchError(f"cannot connect: {error.message}", hint) from None

    def _start(
        self, command: str, mark: bytes, check: _CancelCheck, *, may_ask: bool
    ) -> tuple[_SshProcess, bytes]:
        check()
        quiet = [] if may_ask else ["-oBatchMode=yes"]
        ssh = _SshProcess([*self._ssh, *quiet, self._name, command], mark, may_ask=may_ask)
        try:
            return ssh, ssh.receive(check, _PASSWORD_SECONDS if may_ask else None)
        except BaseException:
            ssh.close(grace=0)
            raise


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) or "SSH_ASKPASS" in os.environ


def _login_remedy(error: _ConnectionLostError) -> str:
    """Returns the remedy if the host was reached and the login was refused, and otherwise ""."""
    return next((hint for words, hint in _REFUSALS.items() if words in error.message), "")
