"""Running the `twinbench` command: in this process for speed, or in one that can be killed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from twinbench.tasks.program import main

COMMAND = [sys.executable, "-m", "twinbench"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def last(self):
        return self.out.splitlines()[-1]

    @property
    def words(self):
        """The output, however it was wrapped."""
        return " ".join(self.out.split())

    def json(self):
        return json.loads(self.out)


class Cli:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments, status=0):
        self._capture.readouterr()
        handlers = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM)}
        code = 0
        try:
            with mock.patch.object(sys, "argv", ["twinbench", *map(str, arguments)]):
                main()
        except SystemExit as stop:
            code = stop.code or 0
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        out, err = (data.decode().replace("\r\n", "\n") for data in self._capture.readouterr())
        assert status is None or code == status, f"exit {code}\n{out}\n{err}"
        return Result(code, out, err)

    def refuses(self, *arguments):
        """Returns the message, which must come with a remedy."""
        message = self(*arguments, status=2).err.rpartition("error: ")[2]
        assert len(message.strip().splitlines()) >= 2, message
        return message


def spawn(*arguments, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes | options)


def run(*arguments, status=0, command=COMMAND, stdin=b"", **options):
    done = subprocess.run(
        [*command, *map(str, arguments)], input=stdin, capture_output=True, **options
    )
    result = Result(
        done.returncode, *(data.decode(errors="replace") for data in (done.stdout, done.stderr))
    )
    assert done.returncode == status, result
    assert "Traceback" not in result.err
    return result


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def processes_with(word):
    """The ids of live processes whose command line holds `word`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (
                word.encode() in (folder / "cmdline").read_bytes()
                and int(folder.name) != os.getpid()
            ):
                found.append(int(folder.name))
        except OSError:
            continue
    return found


def files_under(*folders):
    """For checking that a command changed nothing."""
    return {
        p: p.is_file() and p.read_bytes() for folder in folders for p in Path(folder).rglob("*")
    }
