"""A Go module to build, with the folders that its `replace` lines or its go.work bring in.

Paths here start from the manifest's folder, and have `/`. In the image the folders keep their
places relative to each other, so that no file of the user's has to be rewritten.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from twinbench.core import files, limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model.lock import File
from twinbench.model.manifest import Module, go_package
from twinbench.model.suite import MODULES
from twinbench.sources.go import gomod
from twinbench.work.folder import IGNORE_FILE, ignore_files_above, leaves_out

# Given a folder and a file's name, returns the file's text, or None if it is absent.
_Read = Callable[[str, str], str | None]


@dataclass(frozen=True)
class Project:
    """One entry of a manifest's `modules`, and the folders that are needed to build it."""

    module: Module
    folder: str
    read: _Read
    workspace: str | None = None  # the folder of the go.work that applies

    @property
    def members(self) -> list[str]:
        """The folders of what Go calls the main modules."""
        if self.workspace is None:
            return [self.folder]
        return [self._inside(self.workspace, "go.work", used) for used in _uses(self._go_work)]

    @property
    def _go_work(self) -> str:
        return "" if self.workspace is None else self.read(self.workspace, "go.work") or ""

    @property
    def _is_vendored(self) -> bool:
        return self.read(self.workspace or self.folder, "vendor/modules.txt") is not None

    def _go_mods(self) -> dict[str, str]:
        found = {member: self.read(member, "go.mod") or "" for member in self.members}
        for member in (member for member in found if self.read(member, "go.mod") is None):
            hint = "Correct go.work." if self.workspace else "Name the folder that holds it."
            raise TwinbenchError(f"{member} has no go.mod", hint)
        return found

    def _inside(self, folder: str, name: str, relative: str) -> str:
        """Resolves the path `relative`, which the file `name` in `folder` refers to.

        Raises an error if it leads out of the manifest's folder.
        """
        path = _joined(folder, relative)
        if re.match(r"/|\.\.(/|$)", path) or re.search(r"\\|^\w:", relative):
            remedy = "run `go mod vendor`"
            if self.workspace:
                remedy = f"name go.work in {IGNORE_FILE} to build without it"
            raise TwinbenchError(
                f"{_joined(folder, name)} needs {relative}, which is not a relative path with '/' "
                "inside the manifest's folder",
                f"Move the manifest up to a folder that holds both, or {remedy}.",
            )
        return path

    def _replacing_folders(self) -> Iterator[str]:
        """Yields the local folders that `replace` lines name. A vendored module needs none."""
        texts = {(member, "go.mod"): text for member, text in self._go_mods().items()}
        if self.workspace:
            texts[self.workspace, "go.work"] = self._go_work
        for (folder, name), text in texts.items():
            for _, stand_in in gomod.replacements(text):
                if len(stand_in) == 1 and not self._is_vendored:
                    yield self._inside(folder, name, stand_in[0])

    def _sources(self) -> list[str]:
        """Returns the files and folders that a build reads, except those inside another of them."""
        wanted = {*self.members, *self._replacing_folders()}
        if self.workspace:
            names = [name for name in ("go.work", "go.work.sum") if self.read(self.workspace, name)]
            names += ["vendor"] if self._is_vendored else []
            wanted |= {_joined(self.workspace, name) for name in names}
        return sorted(path for path in wanted if not any(_holds(o, path) for o in wanted - {path}))

    def _top(self) -> str:
        return posixpath.commonpath([self.folder, *self._sources()]) or "."

    def places(self) -> dict[str, str]:
        """Maps each file or folder that the build needs to its path in the image."""
        top, root = self._top(), f"{MODULES}/{self.module.name}"
        return {source: _joined(root, _relative(source, top)) for source in self._sources()}

    def build(self, image_paths: Collection[str]) -> Module:
        """Returns the module as a lock records it, with its package and its folder filled in.

        `image_paths` are the paths of the lock's files.
        """
        top = self._top()
        inner = _relative(self.folder, top)
        start = _joined(f"{MODULES}/{self.module.name}", inner) + "/"
        has_source = any(path.startswith(start) and path.endswith(".go") for path in image_paths)
        return msgspec.structs.replace(
            self.module,
            package=self.module.package or self._usual_package(has_source=has_source),
            inner=msgspec.UNSET if inner == "." else inner,
            workspace=_relative(self.workspace, top) if self.workspace else msgspec.UNSET,
        )

    def _usual_package(self, *, has_source: bool) -> str:
        """Returns the package pattern to build when the manifest names none."""
        if self.folder in self.members:
            tools = gomod.directives(self._go_mods()[self.folder], "tool")
            return tools[0][0] if tools and tools[0] and not has_source else "./..."
        below = [member for member in self.members if _holds(self.folder, member)]
        try:
            return " ".join(go_package(f"./{_relative(path, self.folder)}/...") for path in below)
        except BadValueError as error:
            hint = "Give the module a `package`, by its import path."
            raise TwinbenchError(f"{self.module.name}: {error.message}", hint) from None

    def language_version(self) -> tuple[int, ...]:
        """Returns the highest Go version that the go.work or a go.mod asks for."""
        texts = filter(None, [self._go_work, *self._go_mods().values()])
        return max(map(gomod.language_version, texts))

    def needed(self) -> list[gomod.Sum]:
        """Returns the checksums of the dependencies that must be downloaded for an offline
        build.
        """
        if self._is_vendored:
            return []
        go_mods = self._go_mods()
        if self.workspace is None:
            go_sum = self.read(self.folder, "go.sum") or ""
            return gomod.needed(go_mods[self.folder], go_sum, self.folder)
        sums = []
        for folder, name in [(self.workspace, "go.work.sum"), *((m, "go.sum") for m in go_mods)]:
            sums += gomod.checksums(self.read(folder, name) or "", _joined(folder, name))
        return gomod.needed_by_workspace(self._go_work, go_mods, sums)


def shipped_project(module: Module, embedded: Sequence[File]) -> Project:
    """Returns the project for a module that twinbench ships, whose files are among `embedded`."""
    texts = {file.path: file.text for file in embedded}
    return Project(
        module, module.name, lambda folder, name: texts.get(f"{MODULES}/{folder}/{name}")
    )


def users_project(module: Module, root: Path) -> Project:
    """Returns the project for a module of the user's. `root` is the manifest's folder.

    As in Go, only the nearest go.work is considered. It applies if it uses this module, or if the
    named folder has no go.mod but holds modules that it uses.
    """

    def read(folder: str, name: str) -> str | None:
        path = root / folder / name
        return files.read_text(path, limits.JSON_BYTES) if files.is_file(path) else None

    for folder in (Path(module.path), *Path(module.path).parents):
        path = root.resolve() / folder / "go.work"
        rules = ignore_files_above(path, root.resolve())
        if files.is_file(path) and not leaves_out(rules, str(path), is_folder=False):
            return _project(module, read, folder.as_posix())
    return Project(module, module.path, read)


def project_around(folder: str, read: _Read) -> Project | None:
    """Returns the project that a `go` command finds from `folder` in a copy of work, or None."""
    above = [path.as_posix() for path in (PurePosixPath(folder), *PurePosixPath(folder).parents)]
    with_go_mod, with_go_work = (
        next((path for path in above if read(path, name) is not None), None)
        for name in ("go.mod", "go.work")
    )
    module = Module(name="work", path=with_go_mod or with_go_work or folder)
    found = _project(module, read, with_go_work)
    return found if with_go_mod or found.workspace else None


def _project(module: Module, read: _Read, nearest: str | None) -> Project:
    """Returns a module's project. `nearest` is the folder of the go.work that may apply to it."""
    go_work = read(nearest, "go.work") if nearest else None
    members = [_joined(nearest or ".", used) for used in _uses(go_work or "")]
    has_no_module = read(module.path, "go.mod") is None
    holds_members = any(_holds(module.path, member) for member in members)
    applies = module.path in members or (has_no_module and holds_members)
    return Project(module, module.path, read, nearest if applies else None)


def _uses(go_work: str) -> list[str]:
    return [words[0] for words in gomod.directives(go_work, "use") if words]


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def _holds(folder: str, path: str) -> bool:
    return folder == "." or f"{path}/".startswith(f"{folder}/")


def _relative(path: str, folder: str) -> str:
    """Returns `path` relative to `folder`, which must hold it."""
    return path if folder == "." else path[len(folder) + 1 :] or "."
