"""Where the shipped `envs/`, `rootfs/`, `csrc/` and `gobench/` folders are."""

import contextlib
from pathlib import Path, PureWindowsPath

from twinbench.core.errors import TwinbenchError, suggest

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries them inside the package; a checkout has them at its top.
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent


def is_path(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml", ".json")) or bool({"/", "\\"} & set(name))


def find(name: str, what: str, subfolder: str = "") -> Path:
    """The file meant by a path, or by a name: under `./envs/`, else among the built-in ones."""
    if is_path(name):
        return Path(name)
    folders = [Path("envs", subfolder), ROOT / "envs" / subfolder]
    for folder in folders:
        for suffix in (".yaml", ".yml"):
            if (folder / (name + suffix)).is_file():
                return folder / (name + suffix)
    known = sorted({path.stem for folder in folders for path in folder.glob("*.y*ml")})
    raise TwinbenchError(
        f"there is no {what} named '{name}' in {folders[0]} or among the built-in ones",
        suggest(name, known),
    )


def still_here(recorded: str, what: str, subfolder: str = "") -> str:
    """The name of a file that a run began with, or "" if there is no such file now."""
    # We record no absolute path, and one in a stranger's run could name a host to contact.
    with contextlib.suppress(TwinbenchError):
        if recorded and not PureWindowsPath(recorded).anchor:
            return recorded if find(recorded, what, subfolder).is_file() else ""
    return ""
