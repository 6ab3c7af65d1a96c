"""A folder or a commit of the user's own work, as a run records it."""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, Literal, Protocol

import msgspec

from twinbench.core import limits, privacy
from twinbench.core.errors import BadValueError
from twinbench.model import values
from twinbench.model.lock import Sha256


class Commit(msgspec.Struct, frozen=True):
    hash: str  # SHA-1 or SHA-256, in full
    short: str  # the start of it, which was unambiguous in its repository
    subject: str  # empty if the commit has no message

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", self.hash):
            raise BadValueError(f"{self.hash[:70]!r} is not the hash of a commit")
        if len(self.short) < 4 or not self.hash.startswith(self.short):
            raise BadValueError(f"{self.short[:70]!r} is not short for {self.hash}")
        if self.subject and values.label(self.subject) != self.subject:
            raise BadValueError(f"{self.subject[:60]!r} is not one line")


class Dependency(msgspec.Struct, frozen=True):
    """One Go module, crate or wheel."""

    language: Literal["go", "rust", "python"]
    name: str
    version: str
    checksum: str  # `h1:` as in go.sum, `sha256:` of the crate or wheel, or `git:` and a commit

    def __post_init__(self) -> None:
        if not all(
            re.fullmatch(r"[!-~]{1,300}", s) for s in (self.name, self.version, self.checksum)
        ):
            raise BadValueError(f"{self.name[:60]!r} {self.version[:60]!r} is not a dependency")


class Dependencies(msgspec.Struct, frozen=True, cache_hash=True):
    """What was fetched for a copy of work; see work/dependencies."""

    sha256: Sha256  # of the archive in the store, which the guest unpacks beside the work
    packages: tuple[Dependency, ...]


class Work(msgspec.Struct, frozen=True, omit_defaults=True):
    """A snapshot of the user's files in the store. `name` has no host path, as runs get shared."""

    name: str
    sha256: Sha256  # of the archive in the store
    # A hash of the names, contents, execute bits and links, and of `subfolder`. Compare this to see
    # if two folders are the same work. `sha256` also depends on file times, which a checkout
    # changes.
    content: Sha256
    files: Annotated[int, msgspec.Meta(ge=0)]
    # The short hash of the commit that this is a copy of. A folder or a working tree has none.
    commit: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{0,64}\Z")] = ""
    # The folder of the copy in which commands run, with `/` between its parts. Empty for the top.
    subfolder: str = ""
    dependencies: Dependencies | None = None
    title: str = ""  # for reports: the commit's tag, or else its subject in quotes

    def __post_init__(self) -> None:
        values.label(self.name)
        if self.title:
            values.label(self.title)
        check_subfolder(self.subfolder)

    @property
    def packages(self) -> tuple[Dependency, ...]:
        return self.dependencies.packages if self.dependencies else ()

    @property
    def dependency_archive(self) -> "Work | None":
        """The archive of the dependencies, in the form in which a backend takes any archive."""
        if not self.dependencies:
            return None
        sha256 = self.dependencies.sha256
        return Work(f"dependencies of {self.name[:150]}".strip(), sha256, sha256, 0)


def check_subfolder(path: str) -> None:
    """Raises BadValueError unless `path` is empty, or is printable and stays inside the copy."""
    is_inside = {"", ".", ".."}.isdisjoint(path.split("/"))
    is_printable = privacy.printable(path) == path and not re.search(r"[\t\n]", path)
    if path and not (is_inside and is_printable and len(path) <= limits.PATH_BYTES):
        raise BadValueError(f"{path[:100]!r} cannot be the folder in which commands run")


def content_hash(files_hash: str, subfolder: str) -> str:
    """Returns `Work.content` for files with this hash, when commands run in `subfolder`."""
    if not subfolder:
        return files_hash
    return hashlib.sha256(f"{files_hash}/{subfolder}".encode()).hexdigest()


class _HasWork(Protocol):
    @property
    def work(self) -> Work | None: ...


def needed_by(sides_and_benchmarks: Iterable[_HasWork]) -> list[Work]:
    """Returns the copies of work that these sides and benchmarks run in, each once."""
    return list(
        {item.work.sha256: item.work for item in sides_and_benchmarks if item.work}.values()
    )


def archives_of(sides_and_benchmarks: Iterable[_HasWork]) -> list[Work]:
    """Returns the archives of their work and of its dependencies, each once."""
    works = [item.work for item in sides_and_benchmarks if item.work]
    every = [*works, *(one.dependency_archive for one in works)]
    return list({one.sha256: one for one in every if one}.values())


def used(side: _HasWork, benchmark: _HasWork) -> Work | None:
    """Returns the work in which a side runs a benchmark, or None for an empty folder."""
    return side.work or benchmark.work
