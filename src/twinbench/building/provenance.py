"""Remembering which locks, benchmarks and sides were made on this machine, and so are trusted.

A lock cannot prove that its hashes are those that a distro published. Only the machine that took
them from the distro's signed index knows that. Likewise, a run cannot prove who wrote its commands.
So the home keeps an empty marker file for each trusted item, named by a hash of its content.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from twinbench.core.home import Home
from twinbench.model.lock import Lock
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.work import copies


def vouch_for(locked: Lock, home: Home) -> None:
    """Records that a lock is trusted on this machine."""
    _save_marker(locked.recipe(), home)


def is_vouched_for(locked: Lock, home: Home) -> bool:
    return _marker_path(locked.recipe(), home).exists()


def vouch_for_code(items: Iterable[Side | SideRequest | Benchmark], home: Home) -> None:
    """Records that the user wrote these sides and benchmarks, in a file or in flags."""
    for digest in code_in(items, home):
        _save_marker(digest, home)


def foreign_code(items: Iterable[Side | SideRequest | Benchmark], home: Home) -> set[str]:
    """Returns the digests from `code_in` that are not yet trusted on this machine."""
    return {digest for digest in code_in(items, home) if not _marker_path(digest, home).exists()}


def code_in(items: Iterable[Side | SideRequest | Benchmark], home: Home) -> set[str]:
    """Returns a digest for each part of the items that can run a program or read a secret.

    Each part has its own digest, because `explain` combines the parts of two sides in new ways.
    """
    parts = (part for item in items for part in _executable_parts(item, home))
    return {hashlib.sha256(msgspec.json.encode(part)).hexdigest() for part in parts}


def _marker_path(digest: str, home: Home) -> Path:
    return home.root / "resolved" / digest


def _save_marker(digest: str, home: Home) -> None:
    mark = _marker_path(digest, home)
    mark.parent.mkdir(exist_ok=True)
    mark.touch()


def _executable_parts(item: Side | SideRequest | Benchmark, home: Home) -> Iterator[object]:
    if isinstance(item, Benchmark):
        yield "scripts", item.scripts(), item.results_file, item.secrets
        yield from _risky_variables(item.sizes)
    else:
        yield from _risky_variables({k: v for k, v in item.env.items() if k not in item.secrets})
        yield from (("secret", name) for name in item.secrets)
        if item.command:
            yield "command", item.command
    # A copy of work has an origin only if it was made from a folder on this machine.
    if isinstance(item.work, Work) and not copies.origin_path(item.work.sha256, home).exists():
        yield "work", item.work.content
    fetched = item.work.dependencies if isinstance(item.work, Work) else None
    if fetched and not copies.origin_path(fetched.sha256, home).exists():
        yield "dependencies", fetched.sha256


def _risky_variables(variables: Mapping[str, str]) -> Iterator[object]:
    """Yields the variables whose value is more than one plain word.

    Such a value, in a variable like BASH_ENV or GOFLAGS, can start a program.
    """
    return (("variable", *pair) for pair in variables.items() if not re.fullmatch(r"\w*", pair[1]))
