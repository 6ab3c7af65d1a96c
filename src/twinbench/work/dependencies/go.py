"""The Go modules that a project's go.mod and go.sum name, as a module cache for the guest."""

import posixpath

from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.tar import Kind
from twinbench.guest.script import DEPENDENCIES
from twinbench.image.tree import Entries, Node, Spool
from twinbench.model.lock import GoModule
from twinbench.model.work import Dependency
from twinbench.sources.go import gomod, modules
from twinbench.store.mirrors import download_each
from twinbench.store.workspace import DOWNLOADS, Workspace
from twinbench.work import go_project
from twinbench.work.dependencies.project import DependencyError, Fetched, Image, TarFiles


class GoModules:
    """Fetches modules from the user's proxies, except those that the image holds."""

    def __init__(self, image: Image, workspace: Workspace) -> None:
        self._image, self._workspace = image, workspace
        self._in_image = [gomod.Sum(m.path, m.version, m.part, m.h1) for m in image.lock.go_modules]

    def fetch(self, project: TarFiles, subfolder: str) -> Fetched | None:
        def read(folder: str, name: str) -> str | None:
            path = posixpath.join(folder, name)
            return project.text(path) if project.has_file(path) else None

        found = go_project.project_around(subfolder or ".", read)
        if not found or not (self._image.lock.go or self._image.program("go")):
            return None
        try:
            needed = sorted(set(found.needed()))
        except TwinbenchError as error:
            raise DependencyError(error.message, error.hint) from None
        missing = sorted(set(needed) - set(self._in_image))
        if not missing:
            return None
        stored = self._download(missing)
        variables = {"GOMODCACHE": f"{DEPENDENCIES}/go"}
        return Fetched(
            [
                Dependency("go", one.path, one.version, one.h1)
                for one in needed
                if one.part == "zip"
            ],
            lambda spool: self._entries(stored, spool),
            (missing, self._in_image),
            variables | ({"GOWORK": "auto"} if found.workspace else {}),
        )

    def _download(self, sums: list[gomod.Sum]) -> list[GoModule]:
        proxy = modules.Proxy(self._workspace, self._image.lock, self._go_env)
        with self._workspace.reporter.progress(
            "Downloading Go modules", len(sums), "file"
        ) as advance:

            def fetch(item: gomod.Sum) -> GoModule:
                module = proxy.fetch(item)
                advance(1)
                return module

            try:
                return download_each(fetch, sums, 2 * DOWNLOADS)
            except NotOnMirrorError as error:
                raise DependencyError(error.message, error.hint) from None

    def _go_env(self) -> bytes:
        """Returns the default settings of a Go that came with the image's base or packages."""
        program, files = self._image.program("go"), self._image.files
        root = posixpath.dirname(posixpath.dirname(files.real_path(program or "")))
        return files.read(f"{root}/go.env")

    def _entries(self, stored: list[GoModule], spool: Spool) -> Entries:
        """Returns the module cache. Go has only one, so this one links to the image's modules."""
        own = {path for module in stored for path in modules.cache_paths(module)}
        entries = {
            f"go/{path}": Node(Kind.SYMLINK, 0o777, link=f"/{modules.CACHE}/{path}")
            for module in self._image.lock.go_modules
            for path in modules.cache_paths(module)
            if path not in own
        }
        for module in stored:
            path = self._workspace.store.path(module.input.sha256)
            entries |= modules.unpack(module, path, spool, "go")
        return entries
