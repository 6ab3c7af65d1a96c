"""The dates and tags of commits, by which a report places them in a project's history."""

import re
from collections.abc import Iterable
from pathlib import Path

from twinbench.core import privacy
from twinbench.model.work import Commit
from twinbench.work.git import Git


def dates(repository: Path, commits: Iterable[Commit]) -> dict[str, str]:
    """Returns the day on which each commit was committed, such as 2025-03-01, by its short hash.

    A commit whose date git cannot read is left out.
    """
    shorts = {commit.hash: commit.short for commit in commits}
    arguments = "rev-list", "--no-walk=unsorted", "--date=short", "--format=%H %cd", "--stdin"
    printed = Git(repository).text(*arguments, stdin="".join(f"{h}\n" for h in shorts).encode())
    found = re.findall(r"(?m)^([0-9a-f]+) (\d{4}-\d\d-\d\d)$", printed)
    return {shorts[hash]: day for hash, day in found}


def tags(repository: Path, commits: Iterable[Commit]) -> dict[str, list[str]]:
    """Returns the names of the tags of each commit that has any, by its short hash."""
    shorts = {commit.hash: commit.short for commit in commits}
    # An annotated tag is an object of its own, and `*objectname` is what it points to.
    form = "--format=%(objectname) %(*objectname) %(refname:strip=2)"
    found: dict[str, list[str]] = {}
    for line in filter(None, Git(repository).text("for-each-ref", form, "refs/tags").split("\n")):
        own, target, name = line.split(" ", 2)
        if short := shorts.get(target or own):
            found.setdefault(short, []).append(privacy.printable(name))
    return found
