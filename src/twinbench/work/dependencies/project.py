"""What the code for each language is given, and what it returns."""

import contextlib
import functools
import os
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from twinbench.core import files, limits, privacy, process, tar
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.core.tar import Kind
from twinbench.image.cache import ImageCache
from twinbench.image.tree import Entries, Node, Spool, Tree
from twinbench.model.lock import Lock
from twinbench.model.work import Dependency
from twinbench.store.workspace import Workspace

# This only bounds the wait for a download that hangs, so it is generous. Chosen by judgement.
_SECONDS_TO_FETCH = 3600
_CORRECT_IT = "Correct that file, or generate it again."


class DependencyError(TwinbenchError):
    """What one version of a project asks for cannot be had. Other versions may still work."""


class Fetched(NamedTuple):
    """One language's part of the dependencies, with its archives already in the store."""

    packages: Sequence[Dependency]
    # Returns the files for the guest, by their paths in its folder of dependencies.
    entries: Callable[[Spool], Entries]
    # Together with `packages`, this decides those files. It must be fit for JSON.
    details: object
    # The variables with which the guest's tools find them. The guest's shell expands the values.
    variables: Mapping[str, str] = {}


class TarFiles:
    """Reads the files of a copy of work or of an image. Links are followed within the tar."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tree = Tree()
        with path.open("rb") as file:
            for one in tar.scan(file, 0, path.stat().st_size):
                name = one.name.removeprefix("./").rstrip("/")
                node = Node(one.kind, one.mode, link=one.link, size=one.size, offset=one.offset)
                if one.kind is Kind.HARD_LINK:
                    node = self._tree.nodes.get(one.link.removeprefix("./"), node)
                self._tree.nodes[name] = node

    def matching(self, pattern: str) -> list[str]:
        """Returns the paths that the regular expression matches as a whole."""
        return sorted(filter(re.compile(pattern).fullmatch, self._tree.nodes))

    def real_path(self, path: str) -> str:
        return self._tree.resolve(path)

    def has_file(self, path: str) -> bool:
        node = self._tree.get(path)
        return bool(node and node.kind is Kind.FILE)

    def has_folder(self, path: str) -> bool:
        node = self._tree.get(path)
        return bool(node and node.kind is Kind.FOLDER)

    def read(self, path: str, limit: int = limits.JSON_BYTES) -> bytes:
        """Returns a file's content, or no bytes if it is absent."""
        node = self._tree.get(path)
        if not node:
            return b""
        if node.size > limit:
            message = f"{path} is larger than the limit of {limits.show(limit)}"
            raise DependencyError(message, "Check that it is the right file.")
        with self._path.open("rb") as file:
            file.seek(node.offset)
            return file.read(node.size)

    def text(self, path: str) -> str:
        return files.decode_text(self.read(path), path)

    def toml(self, path: str) -> dict[str, Any]:
        """Returns a TOML file's table, which is empty if the file is absent."""
        try:
            return tomllib.loads(self.text(path))
        except tomllib.TOMLDecodeError as error:
            raise DependencyError(f"{path} is not TOML: {error}", _CORRECT_IT) from None


class Image:
    """The image in which the work will run. Its tar is read only if a question needs that."""

    def __init__(self, lock: Lock, workspace: Workspace) -> None:
        self.lock = lock
        self._path = ImageCache(workspace.home, workspace.reporter).path(lock.image)

    @functools.cached_property
    def files(self) -> TarFiles:
        return TarFiles(self._path)

    def program(self, name: str) -> str | None:
        """Returns the path of a program in any `bin` folder. One in /usr/local is preferred."""
        found = filter(self.files.has_file, self.files.matching(rf"(.*/)?bin/{re.escape(name)}"))
        return min(found, key=lambda path: (not path.startswith("usr/local/"), path), default=None)

    def package_versions(self, pattern: str) -> list[str]:
        """Returns the versions of the distro's packages whose names match the pattern."""
        installed = dict(self.lock.imported.installed) if self.lock.imported else {}
        installed |= {package.name: package.version for package in self.lock.packages}
        return [version for name, version in installed.items() if re.fullmatch(pattern, name)]


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns every fault that the block finds in this file into a DependencyError that names it."""
    try:
        yield
    except TwinbenchError as error:
        named = error.message if error.message.startswith(path) else f"{path}: {error.message}"
        raise DependencyError(named, error.hint) from None
    except KeyError as error:
        raise DependencyError(f"{path} lacks an entry {error}", _CORRECT_IT) from None
    except BadValueError as error:
        raise DependencyError(f"{path}: {error.message}", _CORRECT_IT) from None
    except (AttributeError, IndexError, StopIteration, TypeError, ValueError) as error:
        raise DependencyError(f"{path} has an invalid entry: {error!r}", _CORRECT_IT) from None


def folders_up(folder: str) -> Iterator[str]:
    """Yields a folder of the copy, and then each one above it. The top is the empty name."""
    yield folder
    while folder:
        folder = posixpath.dirname(folder)
        yield folder


def run_tool(
    command: process.Command, cwd: Path, variables: Mapping[str, str] = {}
) -> tuple[str, str]:
    """Runs a package manager. Returns its output, and the end of its errors if it failed."""
    env = {**os.environ, "NO_COLOR": "1", **variables}
    done = process.attempt(command, timeout=_SECONDS_TO_FETCH, env=env, cwd=cwd)
    errors = without_logins(done.stderr.decode(errors="replace"))
    failure = process.last_lines(errors, 10) or f"    exit status {done.returncode}"
    return done.stdout.decode(errors="replace"), failure if done.returncode else ""


def without_logins(text: str) -> str:
    """Returns the text without the logins and the queries of its URLs. A query may hold a token."""
    return privacy.printable(re.sub(r"(://[^\s?]*)\?\S+", r"\1", privacy.hide_passwords(text)))
