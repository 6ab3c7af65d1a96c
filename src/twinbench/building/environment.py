"""What `--env` names: a manifest with the lock beside it, or a lock alone."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from twinbench.compat import old_locks
from twinbench.core import assets, command_line
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.model import base, lock, manifest, suite_file
from twinbench.model.base import Address
from twinbench.model.lock import COMPOSER, Lock
from twinbench.model.manifest import Manifest
from twinbench.model.suite import Suite
from twinbench.store.workspace import Workspace
from twinbench.work import image_files
from twinbench.work.image_files import Survey, survey_files

DEFAULT = "alpine"


@dataclass(frozen=True)
class Environment:
    """A manifest, and the path of its lock, which need not exist yet."""

    manifest: Manifest
    lock_path: Path
    source: Path | None  # the manifest's file; None where only a lock was named
    built_in: bool = False
    _surveys: dict[int, Survey] = field(default_factory=dict, compare=False)
    _base_changes: dict[tuple[object, ...], bool] = field(default_factory=dict, compare=False)

    @property
    def folder(self) -> Path:
        return (self.source or self.lock_path).parent

    @property
    def arch(self) -> str:
        return self.manifest.arch or manifest.host_arch()

    def own_files(self, composer: int) -> Survey:
        """Returns the user's files that the manifest names. They are listed and hashed only once.

        If only a lock was named, the result is empty: a lock may be a stranger's, so it must never
        make twinbench read files on the host.
        """
        if self.source is None:
            return Survey(self.folder, composer)
        if composer not in self._surveys:
            self._surveys[composer] = survey_files(self.manifest, self.folder, composer)
        return self._surveys[composer]

    def note_what_it_lacks(self, locked: Lock, reporter: Reporter) -> None:
        """Tells the user how a lock from an earlier release differs from a new one."""
        for note in old_locks.outdated_lock_notes(self.own_files(locked.composer), locked):
            reporter.note(note)

    def base_address(self) -> Address | None:
        """Returns the address of an imported base as the manifest's file has it, or None."""
        if self.source and self.manifest.base.is_imported:
            return base.typed_address(self.source)
        return None

    def store_inputs(self, locked: Lock, workspace: Workspace) -> None:
        """Stores the inputs that the lock alone cannot find: the user's files and an imported
        base.
        """
        image_files.store_inputs(self._files_to_compare(locked), locked, workspace.store)
        if address := self.base_address():
            from twinbench.sources.imported import refetch

            refetch.store_base(locked, address, workspace)

    def inputs(self) -> list[Path]:
        """Returns the paths of the user's files that a command reads for this environment."""
        named = [self.source, self.lock_path, self.folder / self.manifest.suite]
        if address := self.base_address():
            named.append(address.path)
        locked = self.saved_lock()
        own = self.own_files(locked.composer if locked else COMPOSER).items.values()
        return [*filter(None, named), *(item.path for item in own)]

    def saved_lock(self) -> Lock | None:
        return lock.load(self.lock_path) if self.lock_path.exists() else None

    def changes_since(self, locked: Lock) -> list[str]:
        """Returns the edits that make a lock stale. A change to a built-in manifest never does."""
        if self.source is None or self.built_in:
            return []
        before, now = locked.manifest.image_keys(), self.manifest.image_keys()
        changes = [f"`{key}`" for key in now if now[key] != before[key]]
        if self.manifest.arch not in (None, locked.arch):
            changes.append("`arch`")
        if not changes and self._has_base_changed(locked):
            changes.append(f"the base {self.manifest.base.version}")
        return changes + image_files.edited_paths(self._files_to_compare(locked), locked)

    def _files_to_compare(self, locked: Lock) -> Survey:
        return old_locks.as_when_locked(self.own_files(locked.composer), locked)

    def _has_base_changed(self, locked: Lock) -> bool:
        """Returns whether an imported base on this machine differs from the locked one.

        A base can be gigabytes, so the answer is remembered for each lock.
        """
        if not locked.imported:
            return False
        from twinbench.sources.imported import origins

        key = locked.arch, *locked.imported.inputs()
        if key not in self._base_changes:
            address = self.base_address()
            self._base_changes[key] = bool(address and origins.has_changed(address, locked))
        return self._base_changes[key]

    def fresh_lock(self) -> Lock | None:
        """Returns the saved lock, or None if there is none. Raises an error if it is stale.

        The result has the current `vm` and `suite` of the user's manifest, since they do not change
        the image. The lock of a built-in environment is returned as it was saved.
        """
        locked = self.saved_lock()
        if locked is None or self.built_in:
            return locked
        if changes := self.changes_since(locked):
            raise TwinbenchError(
                f"{self.lock_path} is stale: {', '.join(changes[:8])} changed since it was written",
                command_line.suggestion(
                    "A new lock keeps the old versions where it can. But its image differs, so new "
                    "results cannot be compared with earlier ones. To write it",
                    *("lock", "--env", self.source),
                ),
            )
        return msgspec.structs.replace(locked, manifest=self.manifest)

    def in_force(self) -> Manifest:
        """Returns the manifest that applies: that of `fresh_lock`, if there is a lock."""
        locked = self.fresh_lock()
        return locked.manifest if locked else self.manifest

    def suite(self) -> Suite:
        return suite_file.load(self.in_force().suite, self.folder)

    def required_lock(self) -> Lock:
        if locked := self.fresh_lock():
            return locked
        raise TwinbenchError(
            f"there is no {self.lock_path} yet", "Run `twinbench build-env` first."
        )


def find(name: str | None) -> Environment:
    """Returns the environment that `--env` names: a built-in name, a manifest or a lock."""
    path = assets.find(name or DEFAULT, "environment")
    if path.suffix.lower() == ".json":
        return Environment(lock.load(path).manifest, path, None)
    built_in = not assets.is_path(name or DEFAULT) and path.is_absolute()
    lock_path = (Path("envs") if built_in else path.parent) / f"{path.stem}.lock.json"
    return Environment(manifest.load(path), lock_path, path, built_in)
