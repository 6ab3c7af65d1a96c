"""Which locks, benchmarks and sides were made on this machine.

Nothing in a lock shows that its hashes are those that a distro published. That is known only
where they were taken from the distro's signed index. Likewise, nothing in a run shows who wrote
its commands. So the home keeps a mark for each, named by a hash of its content.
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


def _mark(digest: str, home: Home) -> Path:
    return home.root / "resolved" / digest


def _save_mark(digest: str, home: Home) -> None:
    mark = _mark(digest, home)
    mark.parent.mkdir(exist_ok=True)
    mark.touch()


def vouch_for(locked: Lock, home: Home) -> None:
    _save_mark(locked.recipe(), home)


def is_vouched_for(locked: Lock, home: Home) -> bool:
    return _mark(locked.recipe(), home).exists()


def vouch_for_code(items: Iterable[Side | SideRequest | Benchmark], home: Home) -> None:
    """Records that the user has written these, in a file or in flags."""
    for digest in code_in(items, home):
        _save_mark(digest, home)


def foreign_code(items: Iterable[Side | SideRequest | Benchmark], home: Home) -> set[str]:
    """The digests of the parts of these that nobody has vouched for."""
    return {digest for digest in code_in(items, home) if not _mark(digest, home).exists()}


def code_in(items: Iterable[Side | SideRequest | Benchmark], home: Home) -> set[str]:
    """A digest for each part of these that can make a guest run something, or read a secret.

    The parts count one by one, because `explain` puts those of two sides together in new ways.
    """
    parts = (part for item in items for part in _parts(item, home))
    return {hashlib.sha256(msgspec.json.encode(part)).hexdigest() for part in parts}


def _parts(item: Side | SideRequest | Benchmark, home: Home) -> Iterator[object]:
    if isinstance(item, Benchmark):
        yield "scripts", item.scripts(), item.results_file, item.secrets
        yield from _variables(item.sizes)
    else:
        yield from _variables({k: v for k, v in item.env.items() if k not in item.secrets})
        yield from (("secret", name) for name in item.secrets)
        if item.command:
            yield "command", item.command
    # A copy of work has an origin only if it was made from a folder on this machine.
    if isinstance(item.work, Work) and not copies.origin_path(item.work.sha256, home).exists():
        yield "work", item.work.content


def _variables(variables: Mapping[str, str]) -> Iterator[object]:
    """A variable such as BASH_ENV or GOFLAGS can start a program, but a plain word cannot."""
    return (("variable", *pair) for pair in variables.items() if not re.fullmatch(r"\w*", pair[1]))
