"""A folder of the user's own work, as a run records it."""

from collections.abc import Iterable
from typing import Annotated, Protocol

import msgspec

from twinbench.model import values
from twinbench.model.lock import Sha256


class Work(msgspec.Struct, frozen=True):
    """`name` holds no path, since runs get shared."""

    name: str
    sha256: Sha256  # of the archive in the store
    # Of the names, contents, execute bits and links. Two folders are the same work if this is
    # equal: a new checkout has other file times, and so another archive.
    content: Sha256
    files: Annotated[int, msgspec.Meta(ge=0)]

    def __post_init__(self) -> None:
        values.label(self.name)


class _HasWork(Protocol):
    @property
    def work(self) -> Work | None: ...


def of(sides_and_benchmarks: Iterable[_HasWork]) -> list[Work]:
    """The archives that these need in the store, each once."""
    return list(
        {item.work.sha256: item.work for item in sides_and_benchmarks if item.work}.values()
    )


def used(side: _HasWork, benchmark: _HasWork) -> Work | None:
    """The folder in which a side runs a benchmark. None stands for an empty one."""
    return side.work or benchmark.work
