"""Running git so that it only reads: it writes nothing, fetches nothing and starts no program."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from twinbench.core import limits, privacy, process, tar
from twinbench.core.errors import TwinbenchError

_OPTIONS = [
    "--no-pager",
    *("-c", "core.fsmonitor="),
    *("-c", "core.abbrev=auto"),
    *("-c", "core.disambiguate=committish"),
    *("-c", "core.longpaths=true"),
]
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # for a git that is too old to know the line above
    "LC_ALL": "C",  # some of its messages are looked for
}
# A hook or an alias inherits these, and they describe the repository that ran it.
_INHERITED = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}
_SECONDS = 900


class Git:
    """The repository that git finds from `folder`. Only plumbing commands are safe to run."""

    def __init__(self, folder: Path, *options: str) -> None:
        program = process.find("git")
        if not program:
            raise TwinbenchError(
                "git is not installed, or is not on the PATH",
                "Install it (on Windows: winget install Git.Git), and open a new terminal.",
            )
        self.folder = folder
        self._command = [os.path.abspath(program), *_OPTIONS, *options]
        self._env = {k: v for k, v in os.environ.items() if k not in _INHERITED} | _VARIABLES
        self.remedy = (
            f"twinbench never fetches. If {folder} is a partial clone, run `git fetch --refetch "
            "--no-filter` in it, or clone without --filter. If not, check it with `git fsck`."
        )

    def attempt(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = [*self._command, *arguments]
        return process.attempt(
            command, timeout=_SECONDS, env=self._env, stdin=stdin, cwd=self.folder
        )

    def reading(
        self, *arguments: str, stdin: bytes = b""
    ) -> contextlib.AbstractContextManager[IO[bytes]]:
        command = [*self._command, *arguments]
        return process.reading(
            command, hint=self.remedy, env=self._env, stdin=stdin, cwd=self.folder
        )

    def text(self, *arguments: str, stdin: bytes = b"") -> str:
        with self.reading(*arguments, stdin=stdin) as output:
            printed = output.read()
        return decode(printed).removesuffix("\n")

    def records(self, *arguments: str) -> Iterator[str]:
        """The output of a command that was given -z."""
        with self.reading(*arguments) as output:
            rest = b""
            while piece := output.read(64 * limits.KIB):
                *whole, rest = (rest + piece).split(b"\0")
                yield from map(decode, whole)

    def settings(self, *source: str) -> dict[str, str]:
        """None are found in a file that git cannot parse. A key with no value is true."""
        listed = decode(self.attempt("config", "-z", "--list", *source).stdout).split("\0")
        parts = (setting.partition("\n") for setting in listed)
        return {key: value if has_value else "true" for key, has_value, value in parts}

    def path(self, option: str) -> Path:
        """The folder that an option of `git rev-parse` names."""
        return Path(os.path.realpath(self.folder / host_name(self.text("rev-parse", option))))


def decode(printed: bytes) -> str:
    return printed.decode("utf-8", "surrogateescape")


def host_name(name: str) -> str:
    """A name from git as the host's file system knows it, whatever the locale is."""
    return name.replace("/", "\\") if os.name == "nt" else os.fsdecode(tar.encode(name))


def said(done: subprocess.CompletedProcess[bytes]) -> str:
    """What git complained of, as lines to put after a message."""
    lines = process.last_lines(done.stderr.decode(errors="replace"))
    return lines and privacy.printable(f"\n{lines}")
