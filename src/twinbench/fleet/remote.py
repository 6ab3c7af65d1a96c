"""A host's twinbench as the controller sees it: commands to run, and files to put and get."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import fabric
import paramiko

from twinbench import __version__
from twinbench.core import limits, process
from twinbench.core.errors import TwinbenchError
from twinbench.fleet import protocol, ssh
from twinbench.fleet.hosts import Host
from twinbench.fleet.protocol import Greeting, Note

M = TypeVar("M")

SILENCE_SECONDS = 120.0
# A command that comes over SSH often has a shorter PATH than a terminal has.
_PROGRAMS = ("twinbench", ".local/bin/twinbench", "python3 -m twinbench", "py -m twinbench")
_INSTALL = (
    f"Install twinbench {__version__} there, from the same source as here: with `pipx install .` "
    "in a clone on Linux, or `py -m pip install .` on Windows."
)


class ConnectionLostError(TwinbenchError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the connection was lost: {cause}",
            "If it was measuring, it goes on alone and keeps its samples.",
        )


class _NoAnswerError(TwinbenchError):
    """The command ended, and had not given its answer."""


@contextlib.contextmanager
def opened(host: Host) -> Iterator["Remote"]:
    with ssh.connected(host.address) as connection:
        yield Remote(connection)


class Remote:
    def __init__(self, connection: fabric.Connection) -> None:
        self._connection = connection
        self._sftp: paramiko.SFTPClient | None = None
        self.greeting = self._find_twinbench()
        if self.greeting.version != __version__:
            raise TwinbenchError(f"it has twinbench {self.greeting.version}", _INSTALL)

    def _find_twinbench(self) -> Greeting:
        said = []
        for program in _PROGRAMS:
            self._program = program
            try:
                return self.ask(Greeting, "greet")
            except _NoAnswerError as error:
                said.append(error.message)
        if any(f"comes before {protocol.FLAG}" in text for text in said):
            raise TwinbenchError("its twinbench is too old for --hosts", _INSTALL)
        raise TwinbenchError(f"twinbench is not installed there, or {said[0]}", _INSTALL)

    def require_arch(self, arch: str) -> None:
        if self.greeting.arch != arch:
            raise TwinbenchError(
                f"the image is for {arch}, and this host is {self.greeting.arch}",
                "Give such hosts an experiment of their own, with `arch` in its manifest.",
            )

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except ssh.FAILURES as error:
            raise ConnectionLostError(ssh.cause(error)) from None

    def ask(self, kind: type[M], *words: str, hear: Callable[[str], None] = lambda _: None) -> M:
        """Runs a verb to its end. `hear` gets each note, and an empty one in every quiet second."""
        answer, other = None, b""
        for line in self._lines(" ".join([self._program, protocol.FLAG, *words])):
            message = protocol.decode(line)
            hear(message.text if isinstance(message, Note) else "")
            if isinstance(message, kind):
                answer = message
            elif isinstance(message, protocol.Ending) and message.error:
                raise TwinbenchError(message.error, message.hint)
            elif message is None:
                other = (other + line)[-limits.GUEST_LOG_BYTES :]
        if answer is None:
            said = process.last_lines(other.decode(errors="replace"), 5)
            raise _NoAnswerError(
                f"`{self._program}` gave no answer{':' if said else ''}\n{said}".rstrip(),
                "Run `doctor --hosts`.",
            )
        return answer

    def _lines(self, command: str) -> Iterator[bytes]:
        """Fabric's `run` would wait for ever on a host that has lost power, so this does not."""
        with self._guarded():
            if not self._connection.is_connected:  # Fabric would log in again
                raise EOFError
            channel = self._connection.create_session()
            channel.set_combine_stderr(True)
            channel.settimeout(1)
            channel.exec_command(command)
            channel.shutdown_write()
            pending, heard = b"", time.monotonic()
            while True:
                try:
                    chunk = channel.recv(limits.GUEST_LINE_BYTES)
                except TimeoutError:
                    if time.monotonic() - heard > SILENCE_SECONDS:
                        raise
                    yield b""
                    continue
                if not chunk:
                    break
                heard = time.monotonic()
                *whole, pending = (pending[-limits.JSON_BYTES :] + chunk).split(b"\n")
                yield from (line + b"\n" for line in whole)
            yield pending
            # A session that was cut off has no exit status.
            if not channel.status_event.wait(SILENCE_SECONDS) or channel.exit_status == -1:
                raise EOFError
            channel.close()

    def sftp(self) -> paramiko.SFTPClient:
        if self._sftp is None:
            try:
                self._sftp = self._connection.sftp()
            except ssh.FAILURES as error:
                raise TwinbenchError(
                    f"its SSH server offers no SFTP: {ssh.cause(error)}",
                    "Turn on `Subsystem sftp` in its sshd_config, and let no login script print.",
                ) from None
            if channel := self._sftp.get_channel():
                channel.settimeout(SILENCE_SECONDS)
        return self._sftp

    @contextlib.contextmanager
    def _transferring(self, path: str) -> Iterator[paramiko.SFTPClient]:
        sftp = self.sftp()
        try:
            yield sftp
        except ssh.FAILURES as error:
            is_refusal = isinstance(error, OSError) and not isinstance(error, TimeoutError)
            if is_refusal and self._connection.is_connected:
                raise TwinbenchError(
                    f"cannot copy {path}: {ssh.cause(error)}",
                    "Check the free space on both machines, and that SFTP may use that folder.",
                ) from None
            raise ConnectionLostError(ssh.cause(error)) from None

    def put(
        self, content: bytes | Path, job: str, name: str, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` is called all along, and may raise to give up."""
        path = f"{self.greeting.jobs}/{job}/{name}"
        with (
            io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file,
            self._transferring(path) as sftp,
        ):
            sftp.putfo(file, path, callback=lambda *_: check())

    def get(self, job: str, name: str, target: Path, limit: int) -> bool:
        """Returns whether the file was there."""
        path = f"{self.greeting.jobs}/{job}/{name}"

        def check_size(size: int, stated: int) -> None:
            if max(size, stated) > limit:
                raise TwinbenchError(
                    f"{path} is over the limit of {limits.show(limit)}", "Measure fewer rounds."
                )

        with target.open("wb") as file, self._transferring(path) as sftp:
            try:
                check_size(0, sftp.stat(path).st_size or 0)
            except FileNotFoundError:
                return False
            sftp.getfo(path, file, check_size, max_concurrent_prefetch_requests=64)
        return True

    def make_job(self, job: str) -> None:
        """Makes its folder and the one above, unless they are there."""
        for path in (self.greeting.jobs, f"{self.greeting.jobs}/{job}"):
            with self._transferring(path) as sftp:
                try:
                    sftp.stat(path)
                except FileNotFoundError:
                    sftp.mkdir(path)
