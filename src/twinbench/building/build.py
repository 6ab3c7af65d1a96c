"""Making sure that an environment has a lock, and that its image is in the cache.

Usually both exist already. That case must be fast, so the resolver and the composer are imported
only when they are needed.
"""

from twinbench.building.environment import Environment
from twinbench.building.lock_check import refuse_if_inconsistent
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import file_mutex
from twinbench.image.cache import ImageCache
from twinbench.model.lock import EDITED_HINT, Lock
from twinbench.store.workspace import Workspace


def build(env: Environment, workspace: Workspace) -> Lock:
    """Returns the environment's lock, and first writes it or builds its image if that is
    missing.
    """
    locked = env.fresh_lock() or _first_lock(env, workspace)
    env.note_what_it_lacks(locked, workspace.reporter)
    if not ImageCache(workspace.home, workspace.reporter).has_composed(locked):
        env.store_inputs(locked, workspace)
        build_locked(locked, workspace)
    return locked


def build_locked(locked: Lock, workspace: Workspace) -> Lock:
    """Makes sure that a lock's image is in the cache, and returns the lock.

    A lock that is new on this machine is composed even if an image with its hash is cached. That
    proves that its inputs really give that image.
    """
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


def _first_lock(env: Environment, workspace: Workspace) -> Lock:
    from twinbench.building import lock

    workspace.home.claim()
    # Two first builds at once must agree on one lock, even if the mirror moves between them.
    with file_mutex(workspace.home.root / "resolve.lock", wait=True):
        if locked := env.fresh_lock():
            return locked
        workspace.reporter.note(
            f"There is no {env.lock_path} yet. Choosing the versions to pin in it."
        )
        return lock.write(env, workspace)
