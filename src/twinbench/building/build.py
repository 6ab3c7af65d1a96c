"""From an environment to its image. With nothing to do, this imports and reads very little."""

from twinbench.building.environment import Environment
from twinbench.building.lock_check import refuse_if_inconsistent
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import file_mutex
from twinbench.image.cache import ImageCache
from twinbench.model.lock import EDITED_HINT, Lock
from twinbench.store.workspace import Workspace


def build(env: Environment, workspace: Workspace) -> Lock:
    """Locks if there is no lock, and makes sure that the image is in the cache."""
    locked = env.fresh_lock() or _first_lock(env, workspace)
    env.note_what_it_lacks(locked, workspace.reporter)
    if not ImageCache(workspace.home, workspace.reporter).has_composed(locked):
        env.store_inputs(locked, workspace)
        build_locked(locked, workspace)
    return locked


def _first_lock(env: Environment, workspace: Workspace) -> Lock:
    from twinbench.building import lock

    workspace.home.claim()
    # Two first builds at once must agree on one lock, even if the mirror moves between them.
    with file_mutex(workspace.home.root / "resolve.lock", wait=True):
        if locked := env.fresh_lock():
            return locked
        workspace.reporter.note(f"There is no {env.lock_path}: resolving afresh.")
        return lock.write(env, workspace)


def build_locked(locked: Lock, workspace: Workspace) -> Lock:
    """A lock that is new here is composed even if its image is stored, to show that it gives it."""
    from twinbench.building.compose import compose

    images = ImageCache(workspace.home, workspace.reporter)
    if images.has_composed(locked):
        return locked
    refuse_if_inconsistent(locked)
    image, tar, _ = compose(locked, workspace)
    if image != locked.image:
        raise TwinbenchError(
            f"the image came out as sha256:{image.sha256},\n"
            f"but the lock records sha256:{locked.image.sha256}\n"
            "Every download matched its hash, so the lock itself was edited.",
            EDITED_HINT,
        )
    images.keep(image, tar)
    images.note_composed(locked)
    return locked
