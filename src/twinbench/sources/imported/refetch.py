"""Getting a locked base again, and learning from it where its packages come from.

A lock names no mirror, so the stored base is read again when a package is missing.
"""

from twinbench.core.errors import TwinbenchError
from twinbench.model.base import Address
from twinbench.model.lock import Lock
from twinbench.sources.alpine import database
from twinbench.sources.debian import system
from twinbench.sources.debian.apt_config import AptConfig
from twinbench.sources.imported import contents, origins
from twinbench.store.workspace import Workspace


def store_base(lock: Lock, typed: Address | None, workspace: Workspace) -> None:
    """Stores what is missing of an imported base. `typed` is None if there is only the lock."""
    if base := lock.imported:
        parts = [item for item in (*base.layers, base.manifest, base.config) if item]
        parts = [item for item in parts if typed or item.archive != "own"]
        if not all(workspace.store.has(item.sha256) for item in parts):
            workspace.home.claim()
            origins.store(origins.origin_of(lock.manifest.base, typed, workspace), parts, workspace)


def prefer_own_alpine_mirror(lock: Lock, workspace: Workspace) -> None:
    """Makes the workspace use the Alpine mirror that an imported base names, unless one is set."""
    if lock.imported and lock.distro == "alpine":
        with contents.opened(lock.imported, workspace) as (tree, _):
            database.base_repositories(tree, lock.manifest.base.repositories, lock.arch, workspace)


def own_apt_config(lock: Lock, workspace: Workspace) -> AptConfig | None:
    """Returns the apt configuration of an imported Debian or Ubuntu base, or None."""
    if not (lock.imported and lock.distro in ("debian", "ubuntu")):
        return None
    with contents.opened(lock.imported, workspace) as (tree, _):
        try:
            return system.system_of_base(tree, lock.distro).apt
        except TwinbenchError:  # it names no release, so its busybox came from Debian's
            return None
