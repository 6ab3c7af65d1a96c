"""What only some backends can do. Such a backend inherits from these classes too."""

import abc
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar

from twinbench.core.reporter import Reporter
from twinbench.model.bisect_plan import Release
from twinbench.model.sides import Side
from twinbench.store.workspace import Workspace


class Upgradable(abc.ABC):
    """It runs on a product that users upgrade, and whose older kernels can be booted again."""

    version_kernel: ClassVar[str]  # how a side names the kernel of a version, which is {}
    update_hint: ClassVar[str]  # for a version that changed in mid-run

    @abc.abstractmethod
    def way_back(self) -> str:
        """What to tell a user who has a baseline and is about to upgrade."""

    @classmethod
    @abc.abstractmethod
    def releases(cls, typed: str, workspace: Workspace) -> list[Release]:
        """The product's releases in a range such as `2.4.12..3.0.1`, oldest first."""

    @abc.abstractmethod
    def fetch_kernel(self, release: Release) -> str:
        """Gets the kernel of one of `releases`, and returns how a side names it."""


class Resident(abc.ABC):
    """It shares a system with the user: it swaps their settings file, and imports images there."""

    record_suffix: ClassVar[str]  # of the file in which a run keeps each side's `record`

    @abc.abstractmethod
    def record(self, side: Side) -> str:
        """The settings file that this side boots with, or "" if that is the user's own."""

    @abc.abstractmethod
    def private_names(self) -> set[str]:
        """The names of the user's own things that this backend's messages may have held so far."""

    @classmethod
    @abc.abstractmethod
    def recover(cls, reporter: Reporter) -> None:
        """Undoes what a killed run left changed on the host. Every command starts with this."""

    @classmethod
    @abc.abstractmethod
    def imports_on_build(cls, reporter: Reporter) -> bool:
        """Whether `build-env` installs the image without being asked, where this is the default."""

    @classmethod
    @abc.abstractmethod
    def imported(cls, workspace: Workspace, kept: Collection[str]) -> dict[str, Path]:
        """The folder of each thing that `uninstall` would remove. This changes nothing."""

    @classmethod
    @abc.abstractmethod
    def uninstall(cls, workspace: Workspace, kept: Collection[str] = ()) -> list[str]:
        """Removes the imported images but those with the `kept` hashes. Returns what it removed."""

    @classmethod
    @abc.abstractmethod
    def irreplaceable(cls, workspace: Workspace) -> dict[str, list[Path]]:
        """What only `clean --all` removes, by what to call it."""
