"""Where the shipped `envs/`, `rootfs/`, `csrc/` and `gobench/` folders are."""

import contextlib
from pathlib import Path, PureWindowsPath

from twinbench.core.errors import TwinbenchError, suggest

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries them inside the package; a checkout has them at its top.
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent


def is_path(name: str) -> bool:
    """Returns whether the user gave a file's path, and not a name such as `standard`."""
    return name.lower().endswith((".yaml", ".yml", ".json")) or bool({"/", "\\"} & set(name))


def find(name: str, what: str, subfolder: str = "") -> Path:
    """Returns the YAML file that a path or a name means. `what` is its kind, for the error.

    A name is looked for in `./envs/` first, and then among the built-in files.
    """
    if is_path(name):
        return Path(name)
    folders = [Path("envs", subfolder), ROOT / "envs" / subfolder]
    for folder in folders:
        for suffix in (".yaml", ".yml"):
            if (folder / (name + suffix)).is_file():
                return folder / (name + suffix)
    known = sorted({path.stem for folder in folders for path in folder.glob("*.y*ml")})
    raise TwinbenchError(
        f"there is no {what} named '{name}', either built in or in the folder {folders[0]}",
        suggest(name, known),
    )


def name_if_exists(recorded: str, what: str, subfolder: str = "") -> str:
    """Returns the name that a run recorded for one of its files, or "" if that is gone now."""
    # twinbench never records an absolute path. One in a stranger's run could be a network path,
    # and Windows would contact that server just to check for the file.
    with contextlib.suppress(TwinbenchError):
        if recorded and not PureWindowsPath(recorded).anchor:
            return recorded if find(recorded, what, subfolder).is_file() else ""
    return ""
