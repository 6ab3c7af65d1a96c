"""The WSL versions that are saved ("kept") under TWINBENCH_HOME.

Each has a folder with its kernel, its modules disk and its installer, or some of those. A side
boots such a kernel with `kernel: kept:VERSION`.
"""

import re
import shutil
from pathlib import Path

import msgspec

from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.model import FORMAT, jsonfile

MODULES = "modules.vhd"
VERSION = r"v?\d{1,5}(\.\d{1,5}){2,3}"
_MODULE_DISKS = (MODULES, "artifacts.vhd")  # renamed with kernel 6.18.40.1


class KeptVersion(msgspec.Struct, kw_only=True):
    """The content of a version's `kept.json`."""

    format: int = FORMAT
    version: str
    kernel_release: str = ""
    sha256: dict[str, str] = {}  # by file name
    only_visited: bool = False  # fetched only for a comparison; the user neither ran nor kept it


class Kept:
    """The folder of one version. It need not exist yet."""

    def __init__(self, home: Home, version: str) -> None:
        self.folder = home.kept / version
        path = self.folder / "kept.json"
        self._record = (
            jsonfile.load(path, KeptVersion) if path.exists() else KeptVersion(version=version)
        )
        self.version = version
        self.sha256 = self._record.sha256

    @property
    def kernel_release(self) -> str:
        return self._record.kernel_release

    @property
    def only_visited(self) -> bool:
        return self._record.only_visited

    def mark(self, *, only_visited: bool) -> None:
        """Records whether it was fetched only for a comparison. `kept:previous` skips such ones.

        If the version has no files yet, the mark is saved with its first file.
        """
        if only_visited != self.only_visited:
            self._record.only_visited = only_visited
            if self.sha256:
                jsonfile.save(self.folder / "kept.json", self._record)

    def has(self, name: str) -> bool:
        return name in self.sha256 and (self.folder / name).is_file()

    def is_sound(self, name: str) -> bool:
        """Returns whether the file is there, and still has its recorded hash."""
        return self.has(name) and files.sha256_of(self.folder / name) == self.sha256[name]

    def has_sound_tools(self) -> bool:
        """Returns whether the kernel is sound, and the modules disk too if there is one."""
        tools = [name for name in ("kernel", MODULES) if name in self.sha256]
        return "kernel" in tools and all(map(self.is_sound, tools))

    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.sha256]

    def installer(self) -> Path | None:
        return next(
            (path for path in self.paths() if path.suffix == ".msi" and path.exists()), None
        )

    def checked(self, name: str) -> Path:
        """Returns the path of a file, or raises if it is missing or damaged."""
        if not self.is_sound(name):
            raise TwinbenchError(
                f"{self.folder / name} is missing or damaged",
                f"Run `twinbench keep --version {self.version}` to get it again.",
            )
        return self.folder / name

    def add(self, name: str, source: Path) -> None:
        with source.open("rb") as file, files.replacing(self.folder / name) as copy:
            shutil.copyfileobj(file, copy)
        self.sha256[name] = files.sha256_of(self.folder / name)
        jsonfile.save(self.folder / "kept.json", self._record)

    def add_tools(self, tools: Path, kernel_release: str = "") -> None:
        """Saves the kernel and modules disk from the `tools` folder of a WSL installation."""
        if not (tools / "kernel").is_file():
            raise TwinbenchError(
                f"there is no kernel in {tools}", "Set TWINBENCH_WSL_DIR to WSL's install folder."
            )
        self._record.kernel_release = kernel_release
        for disk in _MODULE_DISKS:
            if (tools / disk).is_file():
                self.add(MODULES, tools / disk)
        self.add("kernel", tools / "kernel")  # last, so that a kept kernel has its modules


def full_version(text: str) -> str:
    """Returns a version with all four numbers: `2.6.3.0` for `v2.6.3`."""
    if not re.fullmatch(VERSION, text, re.ASCII):
        raise TwinbenchError(f"'{text}' is not a WSL version", "Write it like 2.6.3 or 2.6.3.0.")
    return ".".join([*text.removeprefix("v").split("."), "0"][:4])


def every(home: Home) -> list[Kept]:
    """Returns all kept versions, oldest first."""
    versions = [path.parent.name for path in home.kept.glob("*/kept.json")]
    versions.sort(key=lambda version: [int(part) for part in re.findall(r"\d+", version)])
    return [Kept(home, version) for version in versions]


def find(home: Home, name: str, installed: str) -> Kept:
    """Returns the version that `kept:NAME` means, or raises if its kernel is not kept.

    `previous` means the newest one other than `installed`, of those that the user ran or kept.
    """
    usable = {saved.version: saved for saved in every(home) if saved.has("kernel")}
    others = [v for v, saved in usable.items() if v != installed and not saved.only_visited]
    version = (others or [""])[-1] if name == "previous" else full_version(name)
    if version not in usable:
        raise TwinbenchError(
            f"WSL {version} is not kept"
            if version
            else "no WSL version but the installed one is kept",
            f"Run `twinbench keep --version {version or 'VERSION'}`. Kept so far: "
            f"{', '.join(usable) or 'none'}.",
        )
    return usable[version]
