"""The terminal: progress and notes go to standard error, and results to standard output."""

import contextlib
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import hide_passwords, printable
from twinbench.core.reporter import Advance, Reporter
from twinbench.report import layout
from twinbench.work import mark

# tqdm's options for a bar that shows the time left instead of a number of bytes.
_TIME_LEFT = {
    "bar_format": "{desc}: {percentage:3.0f}%|{bar}| {remaining} left",
    "smoothing": 0,  # estimate from the whole run's speed, and not from the recent speed
    "miniters": 0,  # also redraw when the bar moves back, after an estimate that was too low
}
# The same for work of unknown length, which is only counted.
_COUNT = {"bar_format": "{desc}: {n} {unit} in {elapsed}", "miniters": 0}
# The same for work that has nothing to count.
_TITLE_ALONE = {"bar_format": "{desc}..."}


class Console(Reporter):
    """The terminal. Progress and notes go to standard error, and results to standard output."""

    def __init__(self, *, is_dry: bool = False) -> None:
        self.is_dry = is_dry
        self._lock = threading.Lock()
        self._write: Callable[..., None] = print

    def note(self, message: str) -> None:
        text = printable(hide_passwords(message))
        if sys.stderr.isatty():  # which would break a long line in the middle of a word
            text = _wrapped(text, shutil.get_terminal_size().columns)
        with self._lock:
            try:
                self._write(text, file=sys.stderr)
            except OSError:  # a closed terminal or pipe must not cut a clean-up short
                _silence(sys.stderr)

    @contextlib.contextmanager
    def progress(self, title: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
        """Shows a line on a terminal, and erases it at the end. A log gets only the title.

        The line has a bar if there is a `total`, and only the title if `unit` is empty.
        """
        title = printable(title)
        if not sys.stderr.isatty():
            self.note(f"{title}...")
            yield lambda amount: None
            return
        from tqdm import tqdm

        self._write = tqdm.write  # unlike print, this does not write over a bar

        style: dict[str, Any] = _COUNT if total is None else _TIME_LEFT
        style = {"unit_scale": True} if unit == "B" else style if unit else _TITLE_ALONE
        with tqdm(desc=title, total=total, unit=unit, leave=False, **style) as bar:

            def advance(amount: int) -> None:
                with self._lock:
                    bar.update(amount)

            yield advance

    def confirm(self, question: str) -> None:
        """Returns only if the user agrees. The base class refuses if nobody can be asked."""
        if not sys.stdin.isatty():
            super().confirm(question)
        print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if not answer:  # the input has ended; on Windows, isatty() is true even for NUL
            super().confirm(question)
        if answer.strip().lower() not in ("y", "yes"):
            raise TwinbenchError("stopped, as you asked", "Run it again when you are ready.")

    @property
    def encoding(self) -> str:
        return sys.stdout.encoding or "utf-8"

    def result(self, text: str) -> None:
        """Prints text for people. Letters that the output's encoding lacks are escaped."""
        text = mark.unsigned(text) if sys.stdout.isatty() else text
        safe = printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)
        print(safe.removesuffix("\n"), flush=True)

    def document(self, text: str) -> None:
        """Prints text for programs: always as UTF-8 with LF line ends, even on Windows."""
        text = mark.unsigned(text) if sys.stdout.isatty() else text
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


def _wrapped(text: str, columns: int) -> str:
    """Breaks long lines between words, but never a command, which is indented or in backticks."""
    lines: list[str] = []
    for line in text.split("\n"):
        joined = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), line)
        lines += [line] if line.startswith(" ") else layout.wrap(joined, columns)
    return "\n".join(lines).replace("\0", " ")


@contextlib.contextmanager
def guarding_streams() -> Iterator[None]:
    """Keeps closed or broken standard streams from causing a traceback.

    A stream that was closed at the start is replaced by the null device. So is standard output if
    it cannot be flushed at the end, because Python would try again at exit and print an error.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            _silence(sys.stdout)


def _silence(stream: TextIO) -> None:
    """Sends all further output of a stream to the null device."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
