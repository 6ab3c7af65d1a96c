"""The terminal: progress and notes on standard error, results on standard output."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import hide_passwords, printable
from twinbench.core.reporter import Advance, Reporter

_TIME_LEFT = {
    "bar_format": "{desc}: {percentage:3.0f}%|{bar}| {remaining} left",
    "smoothing": 0,  # the time left follows from the share that is done
    "miniters": 0,  # and that share may fall, when an estimate was too hopeful
}


def _silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def guarding_streams() -> Iterator[None]:
    """A closed stream acts like the null device, and a broken one causes no error at exit."""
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


class Console(Reporter):
    def __init__(self, *, is_dry: bool = False) -> None:
        self.is_dry = is_dry
        self._lock = threading.Lock()
        self._write: Callable[..., None] = print

    def note(self, message: str) -> None:
        text = printable(hide_passwords(message))
        with self._lock:
            try:
                self._write(text, file=sys.stderr)
            except OSError:  # a closed terminal or pipe must not cut a clean-up short
                _silence(sys.stderr)

    @contextlib.contextmanager
    def progress(self, title: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
        """A bar on a terminal; one line in a log. With no `unit` there is nothing to count."""
        title = printable(title)
        if not (unit and sys.stderr.isatty()):
            self.note(f"{title}...")
            yield lambda amount: None
            return
        from tqdm import tqdm

        self._write = tqdm.write  # which keeps notes clear of the bars

        style: dict[str, Any] = {"unit": unit, "unit_scale": True} if unit == "B" else _TIME_LEFT
        with tqdm(desc=title, total=total, leave=False, **style) as bar:

            def advance(amount: int) -> None:
                with self._lock:
                    bar.update(amount)

            yield advance

    def confirm(self, question: str) -> None:
        if not sys.stdin.isatty():
            super().confirm(question)
        print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if not answer:  # Windows calls NUL a terminal
            super().confirm(question)
        if answer.strip().lower() not in ("y", "yes"):
            raise TwinbenchError("stopped, as you asked", "Run it again when you are ready.")

    @property
    def encoding(self) -> str:
        return sys.stdout.encoding or "utf-8"

    def result(self, text: str) -> None:
        """For people: whatever the pipe's code page cannot carry is escaped."""
        safe = printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)
        print(safe.removesuffix("\n"), flush=True)

    def document(self, text: str) -> None:
        """For programs: always UTF-8, with LF."""
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
