"""The ways to boot an image. Nothing outside this package names one of them."""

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
    if name not in REGISTRY:
        raise TwinbenchError(f"there is no backend '{name}'", suggest(name, REGISTRY))
    module, _, attribute = REGISTRY[name].partition(":")
    found: type[Backend] = getattr(importlib.import_module(module), attribute)
    return found


def every() -> "list[type[Backend]]":
    return [named(name) for name in REGISTRY]


def residents() -> "list[type[Resident]]":
    from twinbench.backends.base import Resident

    return [kind for kind in every() if issubclass(kind, Resident)]


def default_name() -> str:
    """Inside a WSL distro this is still wsl, which then explains that it must run on Windows."""
    from twinbench.backends import host

    return "wsl" if sys.platform == "win32" or host.is_inside_wsl() else "local"


def keep(version: str | None, workspace: "Workspace") -> str:
    """For the `keep` command."""
    from twinbench.backends.wsl import installer

    return installer.keep(version, workspace)


def preview(manifest: "Manifest", side: "SideRequest", workspace: "Workspace") -> str:
    """For the `wslconfig` command."""
    from twinbench.backends.wsl import config

    return config.preview(manifest, side, workspace)
