"""What a backend is. Only `system`, `install`, `boot` and `shell` have no default."""

import abc
import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from twinbench.backends import host, host_state
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.records import RecordReader
from twinbench.guest.script import Job
from twinbench.image.entries import Entries
from twinbench.model import uses
from twinbench.model.bisect_plan import Release
from twinbench.model.lock import Image, Lock
from twinbench.model.run_data import Fingerprint, HostState
from twinbench.model.sides import BootFile, Side
from twinbench.model.work import Work
from twinbench.store.workspace import Workspace


@dataclass
class Guest:
    records: RecordReader
    facts: Fingerprint = field(default_factory=dict)  # what only the backend knows of this boot
    expected: Fingerprint = field(default_factory=dict)  # what the guest's own facts must show
    notes: tuple[str, ...] = ()
    # Why this boot must not count. The backend may set it until its `boot` block has ended.
    # The message is saved with the run, so only the hint may name things of the user's.
    spoiled: TwinbenchError | None = None


class Backend(abc.ABC):
    """The class describes the backend, on any host. An instance drives it on this host."""

    enforces: ClassVar[frozenset[str]]  # the `vm` keys
    honours: ClassVar[frozenset[str]]  # a side's other keys
    default_kernel = ""
    is_portable = False  # a run repeats on this backend everywhere, not on the host's default one
    # Values of `uses` that change the whole guest here, so their benchmarks get a boot apart.
    boots_apart: ClassVar[frozenset[str]] = frozenset()
    record_suffix = ""  # of the file in which a run keeps each side's `record`

    # Where the backend runs on a product that users upgrade: its name, the fingerprint field
    # that holds its version, and how a side names the kernel of a version.
    product = ""
    version_field = ""
    version_kernel = ""
    # Fingerprint fields of its own that no side can set.
    host_fields: ClassVar[tuple[str, ...]] = ()
    # Fingerprint fields of its own that describe a boot, and are fit for a public report.
    guest_fields: ClassVar[tuple[str, ...]] = ()
    # Fields whose values are never compared with each other, each with the reason.
    never_mixed: ClassVar[Mapping[str, str]] = {}
    # By a field and its value: a word for the side's description, and a warning or "".
    remarks: ClassVar[Mapping[tuple[str, str], tuple[str, str]]] = {}

    mismatch_hint = ""  # for a boot that lacks the settings asked for
    restart_hint = "Quit whatever else manages the guest."
    update_hint = "Start a new run."  # for a system that changed in mid-run

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @classmethod
    def identity_fields(cls) -> tuple[str, ...]:
        """A change in any of these makes a side another system: its rounds do not pool."""
        return tuple(
            filter(None, ("host.id", cls.version_field, "kernel.release", *cls.never_mixed))
        )

    def host_facts(self) -> Fingerprint:
        return host.facts(self._workspace.home)

    def host_state(self) -> HostState:
        return host_state.probe()

    @abc.abstractmethod
    def system(self, kernel: BootFile | None = None) -> Fingerprint:
        """What is installed right now. Raises, with a remedy, where this backend cannot work.

        Some of it can be learnt only by booting a stored `kernel`.
        """

    @abc.abstractmethod
    def install(self, lock: Lock) -> None:
        """Makes the image bootable. Harmless to repeat."""

    @abc.abstractmethod
    def boot(self, job: Job) -> contextlib.AbstractContextManager[Guest]:
        """A fresh guest that does the job, and is gone afterwards.

        It must be shown the archives of the job's `work_copies`.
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

    def lacks(self, use: str, side: Side) -> str:
        """Why this side cannot run a benchmark with this `uses`, or "" if `boot` provides it."""
        return "" if use == uses.CONTAINERS else f"the {side.backend} backend has no `{use}`"

    def record(self, side: Side) -> str:
        """The text that a run should keep about this side's settings, if any."""
        return ""

    def private_names(self) -> set[str]:
        """The names of the user's own things that this backend's messages may have held so far."""
        return set()

    def way_back(self) -> str:
        """What to tell a user who has a baseline and is about to upgrade the product."""
        return ""

    @classmethod
    def releases(cls, typed: str, workspace: Workspace) -> list[Release]:
        """For `bisect`: the product's releases in a range such as `2.4.12..3.0.1`, oldest first."""
        raise TwinbenchError("this backend has no list of releases", "Use --sides.")

    def fetch_kernel(self, release: Release) -> str:
        """Gets the kernel of one of `releases`, and returns how a side names it."""
        raise TwinbenchError("this backend cannot fetch a release's kernel", "Use --sides.")

    @classmethod
    def imports_on_build(cls, reporter: Reporter) -> bool:
        """Whether `build-env` installs the image without being asked, where this is the default."""
        return False

    @classmethod  # noqa: B027
    def recover(cls, reporter: Reporter) -> None:
        """Undoes what a killed run left changed on the host. Every command starts with this."""

    @classmethod
    def checks(cls) -> dict[str, Callable[[], str]]:
        """For `doctor`, by subject. Each returns what it found, or raises with a remedy."""
        return {}

    @classmethod
    def alterations(cls, image: Image, entries: Entries, workspace: Workspace) -> list[str]:
        """For `verify`: lines that say how the installed copy differs from the image's entries."""
        return []

    @classmethod
    def rebuildable(cls, workspace: Workspace) -> list[Path]:
        """What `clean` removes. The name of whatever is made from an image starts with its hash."""
        return []

    @classmethod
    def irreplaceable(cls, workspace: Workspace) -> dict[str, list[Path]]:
        """What only `clean --all` removes, by what to call it."""
        return {}

    @classmethod
    def imported(cls, workspace: Workspace, kept: Collection[str]) -> dict[str, Path]:
        """The folder of each thing that `uninstall` would remove. This changes nothing."""
        return {}

    @classmethod
    def uninstall(cls, workspace: Workspace, kept: Collection[str] = ()) -> list[str]:
        """Undoes each `install` that removing files does not undo. Returns what was removed.

        `kept` holds the hashes of the images that stay.
        """
        return []
