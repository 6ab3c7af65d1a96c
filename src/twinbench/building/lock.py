"""Writing a lock: pinning every input that a manifest needs, and recording the image's hash.

The pins of an existing lock are kept wherever they still fit, unless `update` is set.
"""

import msgspec

from twinbench.building import overlay, provenance
from twinbench.building.compose import compose
from twinbench.building.environment import Environment
from twinbench.building.lock_check import refuse_if_inconsistent
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError
from twinbench.image.cache import ImageCache
from twinbench.model import jsonfile
from twinbench.model.lock import File, GoModule, ImageDigest, Lock, composer_for
from twinbench.model.suite import MODULES
from twinbench.sources.catalog import DISTROS
from twinbench.sources.distro import Resolution
from twinbench.sources.go import gomod, toolchain
from twinbench.sources.go.modules import Proxy
from twinbench.sources.imported import resolver as imported
from twinbench.store.mirrors import download_each
from twinbench.store.workspace import DOWNLOADS, Workspace
from twinbench.work import go_project, image_files
from twinbench.work.go_project import Project


def write(env: Environment, workspace: Workspace, *, update: bool = False) -> Lock:
    """Brings the environment's lock file up to date, and returns the lock.

    A lock records its image's hash, so a new lock is composed here, and the image is cached.
    """
    old = _old_lock(env, update)
    _note_what_is_left_out(env, old, workspace)
    if old and not env.changes_since(old):
        locked = env.required_lock()
    else:
        draft = _draft_lock(env, workspace, old)
        image, tar, skipped = compose(draft, workspace)
        locked = msgspec.structs.replace(draft, image=image, skipped_scripts=skipped)
        images = ImageCache(workspace.home, workspace.reporter)
        images.keep(image, tar)
        images.note_composed(locked)
        # The old lock's pins were kept, so the new lock is trusted only if the old one was.
        if old is None or provenance.is_vouched_for(old, workspace.home):
            provenance.vouch_for(locked, workspace.home)
        if skipped:
            workspace.reporter.note(
                f"The install scripts of {counted(len(skipped), 'package')} were not run. The lock "
                "lists them under skipped_scripts."
            )
    if locked != old:
        jsonfile.save(env.lock_path, locked)
    env.note_what_it_lacks(locked, workspace.reporter)
    return locked


def preview(env: Environment, workspace: Workspace, *, update: bool) -> dict[str, str]:
    """Returns the version of each package that a lock would add to the base or replace in it.

    No lock is written, and downloads go to a temporary workspace.
    """
    old = _old_lock(env, update)
    _note_what_is_left_out(env, old, workspace)
    if old and not env.changes_since(old):
        return {package.name: package.version for package in old.packages}
    with workspace.throwaway(workspace.reporter) as spare:
        return _resolve(env, spare, old).versions


def _old_lock(env: Environment, update: bool) -> Lock | None:
    """Returns the saved lock whose pins should be kept, or None to resolve everything afresh."""
    if env.source is None:
        raise TwinbenchError(
            f"{env.lock_path} is a lock, and not a manifest",
            "Give --env the name or the YAML file of an environment.",
        )
    old = None if update else env.saved_lock()
    if old:
        refuse_if_inconsistent(old)
        if old.composer == 1 and env.manifest.base.is_imported:  # that needs composer 2
            return None
    return old if old and env.manifest.arch in (None, old.arch) else None


def _note_what_is_left_out(env: Environment, old: Lock | None, workspace: Workspace) -> None:
    kept = old if old and not env.changes_since(old) else None
    for note in image_files.left_out_notes(env.own_files(composer_for(old)), kept):
        workspace.reporter.note(note)


def _resolve(env: Environment, workspace: Workspace, old: Lock | None) -> Resolution:
    """Chooses the base and the packages."""
    manifest, arch = env.manifest, old.arch if old else env.arch
    if address := env.base_address():
        return imported.resolve(address, manifest, arch, workspace, old)
    if old and (old.manifest.base, old.manifest.packages) == (manifest.base, manifest.packages):
        return Resolution.from_lock(old)
    return DISTROS[manifest.base.distro].resolve(manifest, arch, workspace, old)


def _draft_lock(env: Environment, workspace: Workspace, old: Lock | None) -> Lock:
    """Returns a lock with every input pinned, and a placeholder for the image's hash."""
    manifest, arch = env.manifest, old.arch if old else env.arch
    workspace.home.claim()
    own = env.own_files(composer_for(old))
    files = (*_shipped_files(env, old), *image_files.pin_files(own, workspace.store))
    projects = [
        own.projects.get(m.name) or go_project.shipped_project(m, files) for m in manifest.modules
    ]
    builds = tuple(one.build([file.image_path for file in files]) for one in projects)
    sums = {item for one in projects for item in _needed_checksums(one, env)}

    chosen = _resolve(env, workspace, old)
    draft = Lock(
        composer=composer_for(old),
        image=ImageDigest("0" * 64, 0),
        arch=arch,
        manifest=manifest,
        base=chosen.base,
        imported_base=chosen.imported or msgspec.UNSET,
        packages=tuple(sorted(chosen.pin(), key=lambda package: package.name)),
        removed=chosen.removed,
        go=toolchain.pin(manifest.go, arch, workspace, old) if manifest.go else None,
        builds=builds,
        files=files,
    )
    return msgspec.structs.replace(
        draft, go_modules=_pin_go_modules(sorted(sums), draft, workspace, old)
    )


def _shipped_files(env: Environment, old: Lock | None) -> list[File]:
    """Returns twinbench's own files for the new lock.

    The copies in the old lock are preferred, so that a newer twinbench does not change the image.
    Only the workloads that the old lock lacks come from this release.
    """
    if old is None:
        return overlay.shipped_files(env.manifest)

    def workload(file: File) -> str:
        inside = file.path.startswith(f"{MODULES}/")
        return file.path.removeprefix(f"{MODULES}/").partition("/")[0] if inside else ""

    current = overlay.shipped_files(env.manifest)
    embedded = [f for f in old.files if not f.own and workload(f) in map(workload, current)]
    return embedded + [file for file in current if workload(file) not in map(workload, embedded)]


def _needed_checksums(one: Project, env: Environment) -> list[gomod.Sum]:
    """Returns the go.sum entries that a project needs. Refuses one that needs a newer Go."""
    wanted = one.language_version()
    if (go := env.manifest.go) and gomod.version_numbers(go.version) < wanted:
        raise TwinbenchError(
            f"{one.module.name} needs Go {'.'.join(map(str, wanted))}, not {go.version}",
            "Raise `go.version`: twinbench never lets Go switch toolchains.",
        )
    return one.needed()


def _pin_go_modules(
    sums: list[gomod.Sum], draft: Lock, workspace: Workspace, old: Lock | None
) -> tuple[GoModule, ...]:
    """Returns a pin for each go.sum entry, and downloads those that the old lock lacks."""
    if not sums:
        return ()
    pinned = {(m.path, m.version, m.part, m.h1): m for m in (old.go_modules if old else ())}
    proxy = Proxy(workspace, draft)
    with workspace.reporter.progress("Downloading Go modules", len(sums), "file") as advance:

        def pin(item: gomod.Sum) -> GoModule:
            module = pinned.get(item) or proxy.fetch(item)
            advance(1)
            return module

        return tuple(download_each(pin, sums, 2 * DOWNLOADS))
