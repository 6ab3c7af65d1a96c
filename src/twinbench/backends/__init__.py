"""The ways to boot an image: `wsl`, `local` and `qemu`.

A backend takes a lock's image and a `BootJob` (a side and its benchmarks). It gives back a running
guest, from which the caller reads records. Read `base.py` first for the interface, and then
`local.py`, the simplest backend. `host.py` and `host_state.py` describe the host machine, whichever
backend runs on it.

Code outside this package finds a backend through `REGISTRY`, and never imports one directly.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from twinbench.core.errors import TwinbenchError, suggest

if TYPE_CHECKING:  # listing the commands imports this module, so it must stay light
    from twinbench.backends.base import Backend, Resident
    from twinbench.model.manifest import Manifest
    from twinbench.model.sides import SideRequest
    from twinbench.store.workspace import Workspace

REGISTRY = {
    "wsl": "twinbench.backends.wsl.backend:Wsl",
    "local": "twinbench.backends.local:Local",
    "qemu": "twinbench.backends.qemu.backend:Qemu",
}
HELP = f"One of {', '.join(REGISTRY)} (default: wsl on Windows, local on Linux)."


def named(name: str) -> "type[Backend]":
    """Imports and returns the backend class with this name."""
    if name not in REGISTRY:
        raise TwinbenchError(f"there is no backend '{name}'", suggest(name, REGISTRY))
    module, _, attribute = REGISTRY[name].partition(":")
    found: type[Backend] = getattr(importlib.import_module(module), attribute)
    return found


def every() -> "list[type[Backend]]":
    """Returns every backend class, including those that cannot run on this host."""
    return [named(name) for name in REGISTRY]


def residents() -> "list[type[Resident]]":
    """Returns the backend classes that change the user's own system while they run."""
    from twinbench.backends.base import Resident

    return [kind for kind in every() if issubclass(kind, Resident)]


def default_name() -> str:
    """Returns the backend to use when the user names none.

    Inside a WSL distro this is still wsl, which then explains that it must run on Windows.
    """
    from twinbench.backends import host

    return "wsl" if sys.platform == "win32" or host.is_inside_wsl() else "local"


def keep(version: str | None, workspace: "Workspace") -> str:
    """Saves a WSL version's kernel and installer, and returns the steps to go back to it."""
    from twinbench.backends.wsl import installer

    return installer.keep(version, workspace)


def preview(manifest: "Manifest", side: "SideRequest", workspace: "Workspace") -> str:
    """Returns the `.wslconfig` that a side would boot with, for the `wslconfig` command."""
    from twinbench.backends.wsl import config

    return config.preview(manifest, side, workspace)
