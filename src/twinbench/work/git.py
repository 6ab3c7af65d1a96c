"""Running git safely, and turning the refs and ranges that a user types into commits.

Git is run so that it only reads: it writes nothing, fetches nothing, and starts no program that a
repository's settings name. The files of a commit are read in `commits.py`.
"""

import contextlib
import difflib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from twinbench.core import command_line, limits, privacy, process, tar
from twinbench.core.errors import TwinbenchError
from twinbench.model.work import Commit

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
    "GIT_ALLOW_PROTOCOL": "none",  # an older git does not know GIT_NO_LAZY_FETCH
    "LC_ALL": "C",  # we match some of git's messages, so they must be in English
}
# These variables are removed. When twinbench runs from a git hook or alias, they describe the
# repository that started it, which need not be the one that we read.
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
# The time limit of one call of `Git.attempt`. A shorter one would end a hung git sooner, but could
# stop a slow command in a large repository. Chosen by judgement, not measured.
_SECONDS = 900

# A commit's subject is cut to this many characters, to keep reports readable. Chosen by judgement,
# not measured.
_LONGEST_SUBJECT = 200
_DEEPEN = "Run `git fetch --unshallow` there. With actions/checkout, set `fetch-depth: 0`."

# Git's modes for an executable file, a symbolic link and a submodule.
PROGRAM, LINK, SUBMODULE = "100755", "120000", "160000"


class IndexEntry(NamedTuple):
    """What git records for one path, in its index or in a commit."""

    mode: str
    hash: str


class Git:
    """Runs git in the repository that holds `folder`.

    Use only plumbing commands, because the others may start programs that the repository names.
    """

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
        """Runs a command to its end and returns the result, even if its exit status is not zero."""
        command = [*self._command, *arguments]
        return process.attempt(
            command, timeout=_SECONDS, env=self._env, stdin=stdin, cwd=self.folder
        )

    def reading(
        self, *arguments: str, stdin: bytes = b""
    ) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Runs a command, and gives its output as a stream inside a `with` block."""
        command = [*self._command, *arguments]
        return process.reading(
            command, hint=self.remedy, env=self._env, stdin=stdin, cwd=self.folder
        )

    def text(self, *arguments: str, stdin: bytes = b"") -> str:
        """Returns a command's output, without the last newline."""
        with self.reading(*arguments, stdin=stdin) as output:
            printed = output.read()
        return decode(printed).removesuffix("\n")

    def records(self, *arguments: str) -> Iterator[str]:
        """Yields the NUL-separated records of a command that was given `-z`."""
        with self.reading(*arguments) as output:
            rest = b""
            while piece := output.read(64 * limits.KIB):
                *whole, rest = (rest + piece).split(b"\0")
                yield from map(decode, whole)

    def settings(self, *source: str) -> dict[str, str]:
        """Returns git's configuration. `source` holds options that select it, such as `--blob`.

        The result is empty if git cannot parse the file. A key without a value gets the value
        `true`.
        """
        listed = decode(self.attempt("config", "-z", "--list", *source).stdout).split("\0")
        parts = (setting.partition("\n") for setting in listed)
        return {key: value if has_value else "true" for key, has_value, value in parts}

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def path(self, option: str) -> Path:
        """Returns the real path of the folder that an option of `git rev-parse` prints."""
        return Path(os.path.realpath(self.folder / host_name(self.text("rev-parse", option))))


def resolve_commit(git: Git, ref: str) -> Commit:
    """Returns the commit that a branch, tag or hash names."""
    if ".." in ref:
        search = command_line.join(["bisect", "--all", "--git", _one_line(ref)])
        raise TwinbenchError(
            f"{_quoted(ref)} is a range, and one commit is needed here",
            f"To find every change in it, use `{search}` and keep your other flags. To compare "
            "only its ends, give each its own --git.",
        )
    if not ref or re.search(r"[\0\r\n]", ref):
        raise TwinbenchError(f"{_quoted(ref)} is not a ref", "Name a branch, a tag or a hash.")
    # On standard input, a ref is never taken for an option or a pattern.
    done = git.attempt("cat-file", "--batch-check", stdin=tar.encode(ref) + b"\n")
    if done.stdout.endswith(b" ambiguous\n") or b"is ambiguous" in done.stderr:
        raise TwinbenchError(
            f"{_quoted(ref)} is ambiguous in {git.folder}{error_lines(done)}",
            "Write heads/NAME for a branch, tags/NAME for a tag, or more digits of a hash.",
        )
    found = re.fullmatch(rb"([0-9a-f]+) (\w+) \d+\n", done.stdout)
    if not found:
        raise _unknown_ref_error(git, ref, error_lines(done))
    if commits := _log(git, "--max-count=1", found[1].decode()):
        return commits[0]
    raise TwinbenchError(
        f"{_quoted(ref)} names a file or a folder, and not a commit",
        "Name a branch, a tag or a commit's hash.",
    )


def first_parents(git: Git, typed: str) -> list[Commit]:
    """For the range `A..B`, returns A and then B's first-parent history after it, oldest first.

    If A lies on a branch that was merged, the next commit is the merge that brought A in.
    """
    start, dots, end = typed.partition("..")
    if not dots or "..." in typed or ".." in end:
        raise TwinbenchError(
            f"{_quoted(typed)} is not a range of the form A..B",
            "Write the older commit, two dots and the newer one, such as v1.0..HEAD.",
        )
    start, end = start or "HEAD", end or "HEAD"
    first, last = resolve_commit(git, start), resolve_commit(git, end)
    if first == last:
        raise TwinbenchError(
            f"both ends of {_quoted(typed)} are the commit {first.short}",
            "Start the range at an older commit, such as HEAD~10..HEAD.",
        )
    between = last.hash, f"^{first.hash}"
    descendants = set(git.text("rev-list", "--ancestry-path", *between, "--").split())
    if last.hash not in descendants:
        raise _no_ancestry_error(git, (start, first), (end, last))
    line = _log(git, "--first-parent", "--reverse", *between)
    if git.attempt("cat-file", "-e", f"{line[0].hash}~").returncode and git.is_shallow():
        raise TwinbenchError(f"{git.folder} is a shallow clone that lacks the range", _DEEPEN)
    commits = [first, *(one for one in line if one.hash in descendants)]
    if len(commits) > limits.COMMITS:
        shorter = _quoted(f"{commits[-limits.COMMITS].short}..{end}")
        raise TwinbenchError(
            f"{_quoted(typed)} has {len(commits):,} commits, and the limit is {limits.COMMITS:,}",
            f"Search it in parts, such as {shorter}.",
        )
    return commits


def decode(printed: bytes) -> str:
    return printed.decode("utf-8", "surrogateescape")


def host_name(name: str) -> str:
    """Converts a path from git to the form that the host's file system uses, in any locale."""
    return name.replace("/", "\\") if os.name == "nt" else os.fsdecode(tar.encode(name))


def error_lines(done: subprocess.CompletedProcess[bytes]) -> str:
    """Returns git's last lines of error output, after a newline, to append to a message."""
    lines = process.last_lines(done.stderr.decode(errors="replace"))
    return lines and privacy.printable(f"\n{lines}")


def _log(git: Git, *arguments: str) -> list[Commit]:
    """Returns the commits that `git rev-list` selects.

    `git log` is avoided, because settings can make it print more or run a program to check
    signatures.
    """
    printed = git.text("rev-list", "--encoding=UTF-8", "--format= %H %h %s", *arguments, "--")
    rows = (line.split(" ", 3)[1:] for line in printed.split("\n") if line.startswith(" "))
    return [Commit(hash, short, _one_line(subject)) for hash, short, subject in rows]


def _one_line(subject: str) -> str:
    line = privacy.printable(" ".join(subject.split()))
    return line if len(line) <= _LONGEST_SUBJECT else f"{line[: _LONGEST_SUBJECT - 3]}..."


def _quoted(typed: str) -> str:
    return f"'{_one_line(typed)}'"


def _unknown_ref_error(git: Git, ref: str, cause: str) -> TwinbenchError:
    """Returns the error for a ref that git does not know, with the most likely remedy."""
    refs = git.text("for-each-ref", "--format=%(refname)").split("\n")
    if not any(refs) and git.attempt("cat-file", "-e", "HEAD").returncode:
        return TwinbenchError(f"{git.folder} has no commits yet", "Make one with `git commit`.")
    message = f"{git.folder} has no commit {_quoted(ref)}"
    name = re.split(r"[~^]|@\{", ref)[0]
    known = {full.split("/", 2)[-1]: full for full in refs}
    is_known = name in known or name in ("", "HEAD", "@")
    for short, full in known.items():
        if not is_known and full.startswith("refs/remotes/") and short.partition("/")[2] == name:
            remedy = f"Only a remote has that branch. Write {_quoted(short + ref[len(name) :])}."
            return TwinbenchError(message, remedy)
    if git.is_shallow():
        others = " A branch that the clone lacks needs `git fetch origin NAME:NAME` too."
        remedy = _DEEPEN if is_known else _DEEPEN + others
        return TwinbenchError(f"{message}, and is a shallow clone{cause}", remedy)
    remedy = "`git log --oneline --all` lists the commits, and `git fetch` gets new ones."
    if not is_known and (near := difflib.get_close_matches(name, known, n=1)):
        remedy = f"Did you mean {_quoted(near[0])}? {remedy}"
    return TwinbenchError(message + cause, remedy)


def _no_ancestry_error(
    git: Git, start: tuple[str, Commit], end: tuple[str, Commit]
) -> TwinbenchError:
    """Returns the error for a range whose end does not descend from its start.

    `start` and `end` each hold the text that the user typed, and the commit that it names.
    """
    (older, first), (newer, last) = start, end
    base = git.attempt("merge-base", first.hash, last.hash).stdout.decode().strip()
    if base == last.hash:
        return TwinbenchError(
            f"{_quoted(older)} comes after {_quoted(newer)}",
            f"Put the older commit first: {_quoted(f'{newer}..{older}')}.",
        )
    if base:
        fork = resolve_commit(git, base).short
        return TwinbenchError(
            f"{_quoted(newer)} does not descend from {_quoted(older)}",
            f"Start at their common ancestor: {_quoted(f'{fork}..{newer}')}.",
        )
    if git.is_shallow():
        return TwinbenchError(f"{git.folder} is a shallow clone that lacks the range", _DEEPEN)
    return TwinbenchError(
        f"{_quoted(older)} and {_quoted(newer)} have no history in common",
        "Name two commits of one branch, or compare these two with `bench`.",
    )
