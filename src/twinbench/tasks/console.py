"""The terminal: progress and notes on standard error, results on standard output."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import hide_passwords, printable
from twinbench.core.reporter import Advance, Reporter


def silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Console(Reporter):
    def __init__(self, *, yes: bool) -> None:
        self._yes = yes
        self._lock = threading.Lock()
        self._write: Callable[..., None] = print

    def note(self, message: str) -> None:
        text = printable(hide_passwords(message))
        with self._lock:
            try:
                self._write(text, file=sys.stderr)
            except OSError:  # a closed terminal or pipe must not cut a clean-up short
                silence(sys.stderr)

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

        with tqdm(desc=title, total=total, unit=unit, unit_scale=unit == "B", leave=False) as bar:

            def advance(amount: int) -> None:
                with self._lock:
                    bar.update(amount)

            yield advance

    def confirm(self, question: str) -> None:
        if self._yes:
            self.note(f"{question} Yes, by --yes.")
            return
        if not (sys.stdin and sys.stdin.isatty()):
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

    def document(self, text: str, output: str | None) -> None:
        """For programs: always UTF-8, with LF."""
        if output:
            files.write_atomically(Path(output), text.encode())
            self.note(f"Wrote {output}")
        else:
            sys.stdout.flush()
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
