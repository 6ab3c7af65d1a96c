"""The interface that every backend implements.

A backend is a subclass of `Backend`. A caller uses it in this order: `system`, `install`, and then
any number of `boot` calls inside one `session` block. A backend that can do more also inherits from
`Upgradable` or `Resident`.
"""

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
from twinbench.model import suite, vm
from twinbench.model.lock import Lock
from twinbench.model.run_data import Fingerprint
from twinbench.model.search_plans import BackendRelease
from twinbench.model.sides import BootFile, Side
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace


@dataclass
class Guest:
    """A guest that is running: the reader of its output, and what the backend knows about it."""

    records: RecordReader
    facts: Fingerprint = field(default_factory=dict)  # what only the backend knows of this boot
    expected: Fingerprint = field(default_factory=dict)  # what the guest's own facts must show
    notes: tuple[str, ...] = ()
    # Whether the guest can tell for how long the hypervisor kept it from running ("steal time").
    # Hyper-V never tells a guest, so there a steal time of 0 means "unknown".
    counts_stolen_time: bool = True
    # Why this boot's samples must not count, if anything disturbed it. The backend may set this
    # until its `boot` block has ended. The error's message is saved with the run, so only its hint
    # may hold private names, such as those of the user's distros.
    spoiled: TwinbenchError | None = None
    # The advice to give if the guest restarts in the middle of a boot.
    restart_hint: str = "Quit whatever else manages the guest."


@dataclass(frozen=True)
class Fields:
    """What a backend's own fingerprint fields mean.

    Reports use this to read the backend's runs, also on a host where the backend cannot work.
    """

    product: str = ""  # the software that runs the guest, if users upgrade it: "WSL"
    version: str = ""  # the field that holds that product's version
    of_host: tuple[str, ...] = ()  # the fields that belong to the host, so no side can set them
    public: tuple[str, ...] = ()  # fields about a boot that are safe to show in a public report
    uses_host_kernel: bool = False  # `kernel.release` is the host's, and a boot does not restart it
    # Results that differ in one of these fields are never compared. Each maps to the reason.
    never_mixed: Mapping[str, str] = field(default_factory=dict)
    # Maps a field and its value to a word for the side's description, and a warning (or "").
    remarks: Mapping[tuple[str, str], tuple[str, str]] = field(default_factory=dict)

    def identity(self) -> tuple[str, ...]:
        """Returns the fields that identify a system. Rounds pool only if all of them are equal."""
        return tuple(filter(None, ("host.id", self.version, "kernel.release", *self.never_mixed)))


class Backend(abc.ABC):
    """One way to boot an image.

    The class attributes describe the backend, and can be read on any host. An instance drives the
    backend on this host.
    """

    enforces: ClassVar[frozenset[str]]  # the keys under `vm` that this backend can apply
    honours: ClassVar[frozenset[str]]  # the other keys of a side that it can apply
    mismatch_hint = ""  # advice for when a guest does not have the settings that were asked for
    # The kernel for a side that names none. With one, a run can be repeated on any host.
    default_kernel = ""
    # The values of a benchmark's `uses` that change the whole guest on this backend. Such a
    # benchmark gets a boot of its own, so that it does not affect the others.
    boots_apart: ClassVar[frozenset[str]] = frozenset()
    keeps_disk = False  # whether a later boot finds the files that this one leaves
    # A warm-up that takes at least this many seconds is not repeated in each boot: the files that
    # it left are put back instead. A lower value saves time. But a fresh VM starts with an empty
    # page cache, which only a real run fills, so the benchmark must be long enough to hide a second
    # or so of reading from the disk. The value was chosen by judgement.
    least_seconds_to_keep_warm_up = 10.0
    # What a guest can do to this machine, in a sentence for the user. Empty if it is isolated.
    danger = ""
    fields = Fields()

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @abc.abstractmethod
    def system(self, kernel: BootFile | None = None) -> Fingerprint:
        """Returns the facts about the software that is installed now, such as its version.

        Raises, with a remedy, if this backend cannot work on this host. Some facts can be learnt
        only by booting a kernel, and are left out until a stored `kernel` is given.
        """

    @abc.abstractmethod
    def install(self, lock: Lock) -> None:
        """Makes the lock's image bootable. Calling it again does no harm."""

    def has_installed(self, lock: Lock) -> bool:
        """Whether an earlier command has imported the image into the user's system."""
        return False

    @abc.abstractmethod
    def boot(self, job: BootJob) -> contextlib.AbstractContextManager[Guest]:
        """Starts a fresh guest that runs the job's script, and stops it when the block ends.

        The backend must make the job's `archives` of work readable in the guest.
        """

    @abc.abstractmethod
    def shell(self, side: Side, script: str, works: Sequence[Work] = ()) -> None:
        """Runs `script` in a guest, on the user's terminal. The guest can read the `works`."""

    def vm_defaults(self) -> vm.Settings:
        """Returns the `vm` settings that a new side gets on this backend, unless it has its own."""
        return {}

    def check_folders(self, results: Path | None) -> None:  # noqa: B027 (most have no such check)
        """Raises if the place of the results, or of twinbench's own files, would disturb a run."""

    @contextlib.contextmanager
    def session(self, sides: list[Side]) -> Iterator[None]:
        """Prepares the host for booting these sides, and undoes that when the block ends."""
        yield

    def processors(self, side: Side) -> int:
        """Returns how many processors the side's guest will have."""
        return int(side.vm.get("processors", host.processors()))

    def profile_hertz(self) -> int:
        """Returns the highest sampling frequency for a profile.

        A higher one gives more detail, and disturbs the program more. The value was chosen by
        judgement. It is prime, so that sampling never stays in step with a periodic timer.
        """
        return 3989

    def lacks(self, use: str, side: Side) -> str:
        """Returns why this side cannot run a benchmark with this `uses`, or "" if it can."""
        return "" if use == suite.CONTAINERS else f"the {side.backend} backend has no `{use}`"

    @classmethod
    def checks(cls) -> dict[str, Callable[[], str]]:
        """Returns this backend's checks for `doctor`, by subject.

        Each check returns what it found, or raises with a remedy.
        """
        return {}

    @classmethod
    def rebuildable(cls, workspace: Workspace) -> list[Path]:
        """Returns the files that this backend can make again, and that `clean` may remove.

        The name of a file that was made from an image must start with the image's hash. That is how
        `clean` tells which files belong to an unused image.
        """
        return []


class Upgradable(abc.ABC):
    """A backend that runs on a product which users upgrade, such as WSL.

    The kernels of the product's older releases can be booted again, so `explain` and `bisect` can
    compare releases.
    """

    version_kernel: ClassVar[str]  # a side's `kernel` for a version, with {} for the version
    update_hint: ClassVar[str]  # advice for when the version changes during a run

    @abc.abstractmethod
    def way_back(self) -> str:
        """Returns a message that says whether the installed version is saved for a downgrade."""

    @classmethod
    @abc.abstractmethod
    def releases(cls, typed: str, workspace: Workspace) -> list[BackendRelease]:
        """The product's releases in a range such as `2.4.12..3.0.1`, oldest first."""

    @abc.abstractmethod
    def fetch_kernel(self, release: BackendRelease) -> str:
        """Downloads a release's kernel, and returns the value of `kernel` that boots it."""


class Resident(abc.ABC):
    """A backend that shares a system with the user, as WSL does.

    It replaces the user's settings file during a run, and imports images into their system. So it
    must be able to undo both.
    """

    record_suffix: ClassVar[str]  # the suffix of the file in which a run saves a side's `record`

    @abc.abstractmethod
    def record(self, side: Side) -> str:
        """Returns the text of the side's settings file, or "" if it boots with the user's own."""

    @abc.abstractmethod
    def private_names(self) -> set[str]:
        """Returns the private names that messages may have held so far, such as distros' names."""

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
        """Returns the folders that `uninstall` would remove, by description. Changes nothing."""

    @classmethod
    @abc.abstractmethod
    def uninstall(cls, workspace: Workspace, kept: Collection[str] = ()) -> list[str]:
        """Removes the imported images whose hashes are not in `kept`, and describes each."""

    @classmethod
    @abc.abstractmethod
    def irreplaceable(cls, workspace: Workspace) -> dict[str, list[Path]]:
        """Returns the files that only `clean --all` removes, grouped by description."""
