"""Running host programs: argument lists and bytes, never a shell string."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import Background
from twinbench.core.privacy import hide_passwords

Command = Sequence[str | Path]

# Popen's `creationflags` for a hidden console of the child's own. A Windows program can change any
# console that it shares, even if all its streams are pipes: wsl.exe turns Ctrl-C off.
OWN_CONSOLE = 0
if sys.platform == "win32":
    OWN_CONSOLE = subprocess.CREATE_NO_WINDOW


def find(program: str) -> str | None:
    """Returns a program's path, or None. It also looks in sbin, which a user's PATH may lack."""
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")


def find_on_path(program: str) -> str | None:
    """Returns the path of one of the user's programs, or None.

    Unlike `find` on Windows, this never looks in the current folder, which may hold a stranger's
    project.
    """
    program += ".exe" if os.name == "nt" else ""
    paths = (os.path.join(folder, program) for folder in os.get_exec_path())
    return next(filter(None, map(shutil.which, filter(os.path.isabs, paths))), None)


def require(program: str, package: str) -> str:
    """Returns a program's path, or raises with the advice to install `package`."""
    if found := find(program):
        return found
    raise TwinbenchError(f"{program} is not installed", f"Install Debian's '{package}' package.")


def tethered(command: Command) -> list[str | Path]:
    """Returns the command, wrapped so that Linux kills it when the thread that started it dies.

    On other systems, or without `setpriv`, the command is returned unchanged.
    """
    setpriv = find("setpriv") if os.name == "posix" else None
    return [setpriv, "--pdeathsig", "KILL", *command] if setpriv else list(command)


def attempt(
    command: Command,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Runs a command to its end, and returns its status and output even if it failed."""
    name = Path(command[0]).name
    try:
        child = start(command, env, cwd)
        try:
            # On Windows, Ctrl-C cannot interrupt the thread that is in `communicate`.
            printed = Background(lambda: child.communicate(stdin, timeout)).result()
        finally:
            child.kill()
            child.wait()
        return subprocess.CompletedProcess(command, child.returncode, *printed)
    except subprocess.TimeoutExpired:
        raise TwinbenchError(
            f"{name} did not finish within {timeout:g} s",
            "Try again; `twinbench doctor` checks the host.",
        ) from None


def start(
    command: Command, env: Mapping[str, str] | None, cwd: Path | None, *, hears_ctrl_c: bool = True
) -> subprocess.Popen[bytes]:
    """Starts a command with pipes for all three of its streams."""
    try:
        return subprocess.Popen(
            tethered(command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            start_new_session=not hears_ctrl_c,
            creationflags=OWN_CONSOLE,
        )
    except OSError as error:
        raise TwinbenchError(
            f"cannot start {Path(command[0]).name}: {error.strerror}",
            "`twinbench doctor` says what the host lacks.",
        ) from None


def run(
    command: Command,
    *,
    hint: str,
    timeout: float = 900,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    cwd: Path | None = None,
) -> str:
    """Returns a command's output. If it fails, raises with the last lines that it printed."""
    done = attempt(command, timeout=timeout, env=env, stdin=stdin, cwd=cwd)
    if done.returncode:
        raise _failure(command, done.returncode, done.stdout + done.stderr, hint)
    return done.stdout.decode(errors="replace")


@contextlib.contextmanager
def reading(
    command: Command,
    *,
    hint: str,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    cwd: Path | None = None,
) -> Iterator[IO[bytes]]:
    """Yields a command's output as it comes. Raises as `run` does, once the block is over.

    The block raises EOFError if the output ends too soon.
    """
    child = start(command, env, cwd)
    source, output, errors = child.stdin, child.stdout, child.stderr
    assert source and output and errors

    def feed() -> None:
        with contextlib.suppress(OSError), source:  # the exit status says why it stopped reading
            source.write(stdin)

    def listen() -> bytes:
        with errors:
            return errors.read()

    Background(feed)
    printed_errors, is_whole = Background(listen), False
    try:
        with output, contextlib.suppress(EOFError):
            yield output
            output.read()
            is_whole = True
        if child.wait() or not is_whole:
            raise _failure(command, child.returncode, printed_errors.result(), hint)
    finally:
        child.kill()
        child.wait()


def _failure(command: Command, status: int, printed: bytes, hint: str) -> TwinbenchError:
    ending = last_lines(printed.decode(errors="replace"))
    message = f"{Path(command[0]).name} exited with status {status}:\n{ending}"
    return TwinbenchError(hide_passwords(message), hint)


@contextlib.contextmanager
def handling(signals: Sequence[int], handler: Callable[..., object]) -> Iterator[None]:
    """Calls `handler` for these signals during the block.

    Only the main thread can handle signals, so in any other thread this does nothing.
    """
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signals:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def ignoring_ctrl_c() -> contextlib.AbstractContextManager[None]:
    """Ignores Ctrl-C during the block.

    It uses a handler that does nothing, because child processes would inherit SIG_IGN.
    """
    return handling([signal.SIGINT], lambda *_: None)


def stopping_cleanly() -> contextlib.AbstractContextManager[None]:
    """Makes signals such as SIGTERM act like Ctrl-C during the block, so that clean-ups run."""
    known = [
        number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")
    ]
    deadly = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    return handling(deadly, signal.default_int_handler)


def last_lines(text: str, count: int = 15) -> str:
    """Returns the last lines that are not blank, shortened and indented for an error message."""
    lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()]
    return "\n".join(f"    {line}" for line in lines[-count:])
