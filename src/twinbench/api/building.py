"""`twinbench.build`.

A build that has nothing to do must be quick, so what only some builds need is imported where it is
used.
"""

from dataclasses import dataclass
from pathlib import Path

from twinbench import backends
from twinbench.api import session
from twinbench.api.options import Keywords, Name, Names
from twinbench.backends.base import Resident
from twinbench.building import build as builder
from twinbench.building import environment
from twinbench.core.reporter import Reporter
from twinbench.image.cache import ImageCache
from twinbench.model import flags
from twinbench.model.lock import Lock
from twinbench.model.manifest import host_arch


@dataclass(frozen=True)
class Image:
    """An image that has been built."""

    sha256: str  # 64 hexadecimal digits
    path: Path  # the tar under TWINBENCH_HOME, for reading only


def build(
    *,
    env: Name | None = None,
    output: Name | None = None,
    offline: bool = False,
    bundle: Name | None = None,
    mirror: Names = None,
    backend: str | None = None,
    yes: bool = False,
    reporter: Reporter | None = None,
) -> Image:
    """Builds an environment's image, like `build-env`. It locks first if there is no lock."""
    given = Keywords("build-env", locals())
    env, bundle, output = (str(given[name]) for name in ("env", "bundle", "output"))
    flags.exclusive(env=env, bundle=bundle)
    backend = given.backend()
    with session.opened(reporter, mirror, offline=offline or bool(bundle), yes=yes) as workspace:
        if bundle:
            from twinbench.building import bundles

            session.check_output(output, [bundle], workspace)
            workspace.stop_dry_run(f"build {bundle}")
            locked = builder.build_locked(bundles.receive(Path(bundle), workspace).lock, workspace)
        else:
            found = environment.find(env or None)
            session.check_output(output, found.inputs() if output else (), workspace)
            workspace.stop_dry_run(f"build {found.manifest.name}")
            locked = builder.build(found, workspace)
        images = ImageCache(workspace.home, workspace.reporter)
        if output:
            images.export(locked.image, Path(output))
        if backend := backend or _importing_backend(locked, workspace.reporter):
            from twinbench.measure.testbed import Testbed

            Testbed(workspace, locked.manifest).install(locked, backend, is_bundled=bool(bundle))
        return Image(locked.image.sha256, images.path(locked.image))


def _importing_backend(locked: Lock, reporter: Reporter) -> str | None:
    """Returns the default backend if a build should import the image into it, or else None.

    An image for another architecture cannot be imported. That is no error, because the image is
    still useful for a bundle or for --output.
    """
    name = backends.default_name()
    kind = backends.named(name)
    if not (issubclass(kind, Resident) and kind.imports_on_build(reporter)):
        return None
    if locked.arch != host_arch():
        reporter.note(f"The image was not imported, because it is for {locked.arch}.")
        return None
    return name
