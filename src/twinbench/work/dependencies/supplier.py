"""Gives each copy of work the dependencies that its own files ask for."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

import msgspec

from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.image import cache
from twinbench.image.tree import Entries, Spool, from_bytes
from twinbench.model.lock import Lock
from twinbench.model.work import Dependencies, Work
from twinbench.store.workspace import Workspace
from twinbench.work.archive import short_list
from twinbench.work.dependencies.go import GoModules
from twinbench.work.dependencies.project import DependencyError, Fetched, Image, TarFiles
from twinbench.work.dependencies.python import PythonPackages
from twinbench.work.dependencies.rust import Crates

# Raise this when the same packages give other files, so that tars made before are not used again.
_LAYOUT = 1


class DependencySupplier:
    """Fetches the dependencies of all the work of one run.

    One instance serves all sides, so that they agree on the versions that their files leave open.
    """

    def __init__(self, lock: Lock, workspace: Workspace, earlier: Iterable[Work] = ()) -> None:
        """`earlier` is the work of a run that is resumed or repeated. Its versions are kept."""
        self._workspace = workspace
        self._recorded = {one.content: one.dependencies for one in earlier if one.dependencies}
        self._supplied: dict[str, Dependencies | None] = {}
        known = [package for one in self._recorded.values() for package in one.packages]
        image = Image(lock, workspace)
        self._languages = (
            GoModules(image, workspace),
            Crates(image, workspace),
            PythonPackages(image, workspace, known),
        )

    def supply(self, work: Work, on_made: Callable[[str], None]) -> Work:
        """Returns the work with its dependencies, which are then in the store.

        `on_made` gets the hash of their tar if it was made here, and did not come in a bundle.
        """
        recorded = work.dependencies or self._recorded.get(work.content)
        if recorded and self._workspace.store.has(recorded.sha256):
            self._supplied.setdefault(work.content, recorded)
        elif not self._workspace.store.has(work.sha256):
            return work  # the run reports the missing copy
        if work.content not in self._supplied:
            made = self._supplied[work.content] = self._fetch(work)
            if made:
                on_made(made.sha256)
            self._note_changes(work, recorded)
        return msgspec.structs.replace(work, dependencies=self._supplied[work.content])

    def _fetch(self, work: Work) -> Dependencies | None:
        try:
            project = TarFiles(self._workspace.store.path(work.sha256))
            found = (language.fetch(project, work.subfolder) for language in self._languages)
            parts = [part for part in found if part]
            packages = tuple(package for part in parts for package in part.packages)
            return Dependencies(self._pack(parts), packages) if parts else None
        except TwinbenchError as error:
            kind = DependencyError if isinstance(error, DependencyError) else TwinbenchError
            message = f"cannot get the dependencies of {_describe(work)}: {error.message}"
            raise kind(message, error.hint) from None

    def _pack(self, parts: Sequence[Fetched]) -> str:
        """Stores the tar for the guest, unless it is there already, and returns its hash."""
        home, store = self._workspace.home, self._workspace.store
        inputs = msgspec.json.encode([(p.packages, p.details, p.variables) for p in parts])
        key = f"dependencies {_LAYOUT} {hashlib.sha256(inputs).hexdigest()}"
        if stored := store.recall(key):
            return stored[0]
        words = [f'"{name}={value}"' for part in parts for name, value in part.variables.items()]
        entries: Entries = {"variables": from_bytes(f"{' '.join(words)}\n".encode())}
        partial = home.scratch("dependencies")
        with (
            self._workspace.reporter.progress("Packing dependencies", None, ""),
            naming_archive("a dependency", "Choose another version of it."),
            Spool(home.claim()) as spool,
            partial.open("wb") as file,
        ):
            for part in parts:
                entries |= part.entries(spool)
            sha256 = cache.write(entries, file.write).sha256
        store.adopt(partial, sha256)
        store.remember(key, sha256)
        return sha256

    def _note_changes(self, work: Work, recorded: Dependencies | None) -> None:
        """Tells the user if what was fetched again is not what an earlier run has recorded."""
        now = self._supplied[work.content]
        changed = set(recorded.packages) ^ set(now.packages if now else ()) if recorded else ()
        if names := short_list(sorted({package.name for package in changed})):
            self._workspace.reporter.note(
                f"These dependencies of {_describe(work)} differ from those of the original run: "
                f"{names}. To get the original ones, use a bundle that was made with --with-work."
            )


def _describe(work: Work) -> str:
    return f"commit {work.commit}" if work.commit else f"'{work.name}'"
