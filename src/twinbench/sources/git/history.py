"""From the refs and ranges that a user types to commits. No tree is read here."""

import difflib
import re

from twinbench.core import limits, privacy, tar
from twinbench.core.errors import TwinbenchError
from twinbench.model.work import Commit
from twinbench.sources.git.program import Git, said

_LONGEST_SUBJECT = 200
_DEEPEN = "Run `git fetch --unshallow` there. With actions/checkout, set `fetch-depth: 0`."


def commit(git: Git, ref: str) -> Commit:
    if ".." in ref:
        raise TwinbenchError(
            f"{_quoted(ref)} is a range, and one commit is needed here",
            "Give each end its own --git. A range is for `bisect`.",
        )
    if not ref or re.search(r"[\0\r\n]", ref):
        raise TwinbenchError(f"{_quoted(ref)} is not a ref", "Name a branch, a tag or a hash.")
    # On standard input, a ref is never taken for an option or a pattern.
    done = git.attempt("cat-file", "--batch-check", stdin=tar.encode(ref) + b"\n")
    if done.stdout.endswith(b" ambiguous\n") or b"is ambiguous" in done.stderr:
        raise TwinbenchError(
            f"{_quoted(ref)} has several meanings in {git.folder}{said(done)}",
            "Write heads/NAME for a branch, tags/NAME for a tag, or more digits of a hash.",
        )
    found = re.fullmatch(rb"([0-9a-f]+) (\w+) \d+\n", done.stdout)
    if not found:
        raise _unknown(git, ref, said(done))
    if commits := _log(git, "--max-count=1", found[1].decode()):
        return commits[0]
    raise TwinbenchError(
        f"{_quoted(ref)} names a file or a folder, and not a commit",
        "Name a branch, a tag or a commit's hash.",
    )


def first_parents(git: Git, typed: str) -> list[Commit]:
    """If A lies on a branch that was merged, the commit after it is the merge that brought it."""
    start, dots, end = typed.partition("..")
    if not dots or "..." in typed or ".." in end:
        raise TwinbenchError(
            f"{_quoted(typed)} is not a range of the form A..B",
            "Write the older commit, two dots and the newer one, such as v1.0..HEAD.",
        )
    start, end = start or "HEAD", end or "HEAD"
    first, last = commit(git, start), commit(git, end)
    if first == last:
        raise TwinbenchError(
            f"both ends of {_quoted(typed)} are the commit {first.short}",
            "Start the range at an older commit, such as HEAD~10..HEAD.",
        )
    between = last.hash, f"^{first.hash}"
    descendants = set(git.text("rev-list", "--ancestry-path", *between, "--").split())
    if last.hash not in descendants:
        raise _no_path(git, (start, first), (end, last))
    line = _log(git, "--first-parent", "--reverse", *between)
    if git.attempt("cat-file", "-e", f"{line[0].hash}~").returncode and _is_shallow(git):
        raise TwinbenchError(f"{git.folder} is a shallow clone that lacks the range", _DEEPEN)
    commits = [first, *(one for one in line if one.hash in descendants)]
    if len(commits) > limits.COMMITS:
        shorter = _quoted(f"{commits[-limits.COMMITS].short}..{end}")
        raise TwinbenchError(
            f"{_quoted(typed)} has {len(commits):,} commits, and the limit is {limits.COMMITS:,}",
            f"Search it in parts, such as {shorter}.",
        )
    return commits


def _log(git: Git, *arguments: str) -> list[Commit]:
    """Unlike `git log`, rev-list obeys no setting that adds output or checks signatures."""
    printed = git.text("rev-list", "--encoding=UTF-8", "--format= %H %h %s", *arguments, "--")
    rows = (line.split(" ", 3)[1:] for line in printed.split("\n") if line.startswith(" "))
    return [Commit(hash, short, _one_line(subject)) for hash, short, subject in rows]


def _one_line(subject: str) -> str:
    line = privacy.printable(" ".join(subject.split()))
    return line if len(line) <= _LONGEST_SUBJECT else f"{line[: _LONGEST_SUBJECT - 3]}..."


def _quoted(typed: str) -> str:
    return f"'{_one_line(typed)}'"


def _is_shallow(git: Git) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"


def _unknown(git: Git, ref: str, cause: str) -> TwinbenchError:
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
    if _is_shallow(git):
        others = " A branch that the clone lacks needs `git fetch origin NAME:NAME` too."
        remedy = _DEEPEN if is_known else _DEEPEN + others
        return TwinbenchError(f"{message}, and is a shallow clone{cause}", remedy)
    remedy = "`git log --oneline --all` lists the commits, and `git fetch` gets new ones."
    if not is_known and (near := difflib.get_close_matches(name, known, n=1)):
        remedy = f"Did you mean {_quoted(near[0])}? {remedy}"
    return TwinbenchError(message + cause, remedy)


def _no_path(git: Git, start: tuple[str, Commit], end: tuple[str, Commit]) -> TwinbenchError:
    """Each end comes with what was typed for it."""
    (older, first), (newer, last) = start, end
    base = git.attempt("merge-base", first.hash, last.hash).stdout.decode().strip()
    if base == last.hash:
        return TwinbenchError(
            f"{_quoted(older)} comes after {_quoted(newer)}",
            f"Put the older commit first: {_quoted(f'{newer}..{older}')}.",
        )
    if base:
        fork = commit(git, base).short
        return TwinbenchError(
            f"{_quoted(newer)} does not descend from {_quoted(older)}",
            f"Start where their branches part: {_quoted(f'{fork}..{newer}')}.",
        )
    if _is_shallow(git):
        return TwinbenchError(f"{git.folder} is a shallow clone that lacks the range", _DEEPEN)
    return TwinbenchError(
        f"{_quoted(older)} and {_quoted(newer)} have no history in common",
        "Name two commits of one branch, or compare these two with `bench`.",
    )
