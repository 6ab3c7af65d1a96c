"""What a backend is. `abilities.py` has what only some backends can do."""

import abc
import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from twinbench.backends import host
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.records import RecordReader
from twinbench.guest.script import BootJob
from twinbench.model import suite
from twinbench.model.lock import Lock
from twinbench.model.run_data import Fingerprint
from twinbench.model.search_plans import BackendRelease
from twinbench.model.sides import BootFile, Side
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace

# --------------------------------------------------------------------------------------------------
# What a backend is. `abilities.py` has what only some backends can do.


@dataclass
class Guest:
    records: RecordReader
    facts: Fingerprint = field(default_factory=dict)  # what only the backend knows of this boot
    expected: Fingerprint = field(default_factory=dict)  # what the guest's own facts must show
    notes: tuple[str, ...] = ()
    # False under Hyper-V, which never tells a guest. Its 0 then means "unknown".
    counts_stolen_time: bool = True
    # Why this boot must not count. The backend may set it until its `boot` block has ended.
    # The message is saved with the run, so only the hint may name things of the user's.
    spoiled: TwinbenchError | None = None
    restart_hint: str = "Quit whatever else manages the guest."  # if it restarts in mid-boot


@dataclass(frozen=True)
class Fields:
    """What a backend's own fingerprint fields mean, for reading its runs on any host."""

    product: str = ""  # what it runs on, if users upgrade that
    version: str = ""  # the field that holds that product's version
    of_host: tuple[str, ...] = ()  # those that no side can set
    public: tuple[str, ...] = ()  # those that describe a boot, and are fit for a public report
    # Those whose values are never compared with each other, each with the reason.
    never_mixed: Mapping[str, str] = field(default_factory=dict)
    # By a field and its value: a word for the side's description, and a warning or "".
    remarks: Mapping[tuple[str, str], tuple[str, str]] = field(default_factory=dict)

    def identity(self) -> tuple[str, ...]:
        """A change in any of these makes a side another system: its rounds do not pool."""
        return tuple(filter(None, ("host.id", self.version, "kernel.release", *self.never_mixed)))


class Backend(abc.ABC):
    """The class describes the backend, on any host. An instance drives it on this host."""

    enforces: ClassVar[frozenset[str]]  # the `vm` keys
    honours: ClassVar[frozenset[str]]  # a side's other keys
    mismatch_hint = ""  # for a boot that lacks the settings asked for
    default_kernel = ""  # a backend that brings its own kernel can repeat a run on any host
    # Values of `uses` that change the whole guest here, so their benchmarks get a boot apart.
    boots_apart: ClassVar[frozenset[str]] = frozenset()
    keeps_disk = False  # whether a later boot finds the files that this one leaves
    # A warm-up of this many seconds is not repeated in each boot: the files that it left are put
    # back instead. A fresh VM also starts with an empty page cache, which only a real run fills.
    # So there the warm-up must be long enough to hide a second or so of reading from the disk.
    keeps_warm_up_from = 10.0
    # What a guest can do to this machine, in a sentence for the user. Empty if it is isolated.
    danger = ""
    fields = Fields()

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @abc.abstractmethod
    def system(self, kernel: BootFile | None = None) -> Fingerprint:
        """What is installed right now. Raises, with a remedy, where this backend cannot work.

        Some of it can be learnt only by booting a stored `kernel`.
        """

    @abc.abstractmethod
    def install(self, lock: Lock) -> None:
        """Makes the image bootable. Harmless to repeat."""

    def has_installed(self, lock: Lock) -> bool:
        """Whether an earlier command has imported the image into the user's system."""
        return False

    @abc.abstractmethod
    def boot(self, job: BootJob) -> contextlib.AbstractContextManager[Guest]:
        """A fresh guest that does the job, and is gone afterwards.

        It must be shown the job's `archives`.
        """

    @abc.abstractmethod
    def shell(self, side: Side, script: str, works: Sequence[Work] = ()) -> None:
        """Runs `script` in a guest that is shown these archives, on the user's terminal."""

    @contextlib.contextmanager
    def session(self, sides: list[Side]) -> Iterator[None]:
        """Holds the machine for a run of the installed image, and gives it back as it was."""
        yield

    def processors(self, side: Side) -> int:
        """How many the side's guest will have."""
        return int(side.vm.get("processors", host.processors()))

    def profile_hertz(self) -> int:
        """The most samples a second for a profile. It is prime, so that no timer keeps step."""
        return 3989

    def lacks(self, use: str, side: Side) -> str:
        """Why this side cannot run a benchmark with this `uses`, or "" if `boot` provides it."""
        return "" if use == suite.CONTAINERS else f"the {side.backend} backend has no `{use}`"

    @classmethod
    def checks(cls) -> dict[str, Callable[[], str]]:
        """For `doctor`, by subject. Each returns what it found, or raises with a remedy."""
        return {}

    @classmethod
    def rebuildable(cls, workspace: Workspace) -> list[Path]:
        """What `clean` removes. The name of whatever is made from an image starts with its hash."""
        return []


# --------------------------------------------------------------------------------------------------
# What only some backends can do. Such a backend inherits from these classes too.


class Upgradable(abc.ABC):
    """It runs on a product that users upgrade, and whose older kernels can be booted again."""

    version_kernel: ClassVar[str]  # how a side names the kernel of a version, which is {}
    update_hint: ClassVar[str]  # for a version that changed in mid-run

    @abc.abstractmethod
    def way_back(self) -> str:
        """What to tell a user who has a baseline and is about to upgrade."""

    @classmethod
    @abc.abstractmethod
    def releases(cls, typed: str, workspace: Workspace) -> list[BackendRelease]:
        """The product's releases in a range such as `2.4.12..3.0.1`, oldest first."""

    @abc.abstractmethod
    def fetch_kernel(self, release: BackendRelease) -> str:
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
