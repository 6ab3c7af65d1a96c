"""Run the Windows Python that .ci/windows-python installs, under Wine."""

import os
import shutil
from pathlib import Path

VARIABLE = "TWINBENCH_TEST_WINE"
# Debian's Wine has no preloader. So a heap at a random address sometimes covers a page that Wine
# needs, and about one start in 4,000 fails. Child processes inherit this setting.
WINE = ("setarch", "--addr-no-randomize", "wine")


def _folder():
    return Path(os.environ[VARIABLE]).absolute()


def available() -> str | None:
    """Return the reason why Windows Python cannot run here, or None if it can."""
    if not os.environ.get(VARIABLE):
        return f"{VARIABLE} is not set; run .ci/windows-python DIR and set it to DIR"
    if not shutil.which("wine"):
        return "wine is not installed"
    if not (prefix() / ".created").exists():
        return f"{_folder()} is incomplete; run .ci/windows-python on it"
    return None


def prefix() -> Path:
    return _folder() / "prefix"


def windows_path(path) -> str:
    return "Z:" + os.path.abspath(path).replace("/", "\\")


def command(*args) -> list[str]:
    return [*WINE, str(_folder() / "python" / "python.exe"), *map(str, args)]


def environment(**extra) -> dict:
    """Return this process's environment, less its Python's settings, plus Wine's and `extra`."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PYTHON") and name not in ("VIRTUAL_ENV", "DISPLAY")
    }
    return {
        **inherited,
        "WINEPREFIX": str(prefix()),
        "WINEDEBUG": "-all",
        # Keeps Wine from offering to download Mono and Gecko.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
        # conda-forge keeps the DLLs behind ssl and lzma here.
        "WINEPATH": windows_path(_folder() / "python" / "Library" / "bin"),
        # Wine decodes file names by the locale.
        "LC_ALL": "C.UTF-8",
        **{name: str(value) for name, value in extra.items()},
    }
