"""From an environment to its image. With nothing to do, this imports and reads very little."""

from pathlib import Path

from twinbench.core.errors import TwinbenchError
from twinbench.core.home import locked as file_lock
from twinbench.image.shelf import Shelf
from twinbench.model.lock import File, Lock
from twinbench.store.depot import Depot
from twinbench.workflows.environment import Environment


def build(env: Environment, depot: Depot) -> Lock:
    """Locks if there is no lock, and makes sure that the image is on the shelf."""
    locked = env.fresh_lock() or _first_lock(env, depot)
    if not Shelf(depot.home, depot.reporter).has(locked.image):
        store_own_files(env.own_files(), depot)
        build_locked(locked, depot)
    return locked


def _first_lock(env: Environment, depot: Depot) -> Lock:
    from twinbench.workflows import lock

    depot.home.claim()
    # Two first builds at once must agree on one lock, even if the mirror moves between them.
    with file_lock(depot.home.root / "resolve.lock", wait=True):
        if locked := env.fresh_lock():
            return locked
        depot.reporter.note(f"There is no {env.lock_path}: resolving afresh.")
        return lock.write(env, depot)


def store_own_files(own: dict[File, Path], depot: Depot) -> None:
    for file, path in own.items():
        if file.input:
            depot.store.add_file(path)


def build_locked(locked: Lock, depot: Depot) -> Lock:
    from twinbench.workflows.compose import compose

    shelf = Shelf(depot.home, depot.reporter)
    if shelf.has(locked.image):
        return locked
    image, tar, _ = compose(locked, depot)
    if image != locked.image:
        raise TwinbenchError(
            f"the image came out as sha256:{image.sha256},\n"
            f"but the lock records sha256:{locked.image.sha256}\n"
            f"Every download matched its hash, so {_suspect(locked)} was edited.",
            "Get an unedited copy of the lock, or write a new one with `lock --update`.",
        )
    shelf.keep(image, tar)
    return locked


def _suspect(locked: Lock) -> str:
    edited = [file.path for file in locked.files if not file.is_intact()]
    return f"the lock's copy of {', '.join(edited)}" if edited else "the lock itself"
