"""The data that a run stores: its plan, a record of each boot, each sample, and profiles.

The fields of these structs are the keys in the stored files, so renaming one changes the format.
`results/run.py` reads and writes the files.
"""

import re
from typing import Annotated, Literal

import msgspec

from twinbench.model import FORMAT
from twinbench.model.options import BenchOptions, Budget, Count
from twinbench.model.sides import BootFile, Side, argument_name

UNKNOWN = "unknown"  # the value of a fact that could not be read
ABSENT = "its harness gave no result of this name"  # the error of a sample that is `absent`
Fingerprint = dict[str, str]  # the facts about one boot, by names such as "kernel.release"


class Method(msgspec.Struct, frozen=True, kw_only=True):
    """How a run takes its samples.

    A new run has the defaults, unless it must compare with a stored run that lacked some of them.
    """

    # Sides share a boot where they can, and their samples are analysed in pairs.
    pairs_samples: bool = True
    # A round is divided among several boots, and a noisy row gets more samples. So each sample
    # counts as soon as it is saved, and not only when its benchmark has ended.
    divides_rounds: bool = True
    # The benchmarks of a boot take their samples in mixed order, and not one after another.
    mixes_benchmarks: bool = True
    # The guest of a one-sided run pauses between samples, while the host times its controls.
    times_controls: bool = True
    # A side with a boot of its own still writes to an overlay, where that keeps boots independent.
    isolates_lone_side: bool = True

    def gives_same_values_as(self, other: "Method") -> bool:
        """Whether samples by the two methods are comparable. Pairing affects only the analysis."""
        return msgspec.structs.replace(self, pairs_samples=other.pairs_samples) == other


class OldKernel(msgspec.Struct, frozen=True, kw_only=True):
    """The kernel from before an upgrade, which takes turns with a run's only side."""

    # Of the product that it came with, such as WSL's 2.6.3.0.
    version: Annotated[str, msgspec.Meta(pattern=r"^[0-9A-Za-z][0-9A-Za-z_.-]{0,39}\Z")]
    files: dict[str, BootFile] = {}  # by role; empty until they have been found
    is_due: bool = True  # it has turns left to take, so the run is unfinished
    problem: str = ""  # if set, the reason why it did not take all of its turns

    @property
    def name(self) -> str:
        return f"kernel of {self.version}"

    def in_place_of(self, installed: Side) -> Side:
        """Returns the side that is like `installed` in all but its name and its kernel."""
        kernel, modules = self.files.get("kernel"), self.files.get("modules")
        return msgspec.structs.replace(installed, name=self.name, kernel=kernel, modules=modules)


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What a run measures, and how. It is stored as `run.json`."""

    format: int = FORMAT
    id: str
    kind: Literal["bench", "explain", "bisect"] = "bench"
    started: float  # in seconds since 1970
    twinbench: str  # the version that started the run
    sides: tuple[Side, ...]
    budget: Budget = Budget()
    method: Method = Method()
    # An older release timed an image without gcc by busybox's `time` alone. A run that is
    # compared with such a baseline does too.
    times_in_hundredths: bool = False
    timed_with_traps: bool = False  # an older release watched pipelines inside the timed scripts
    # A bisection is replayed from its samples when it is read, and must decide as it did then.
    # Older releases chose a half by its lead alone, and tried the neighbours of a broken commit
    # one by one.
    bisects_cautiously: bool = True
    seed: int = 0  # for the random order of the sides
    # The options as the user typed them, but with no user name in the paths.
    options: BenchOptions = msgspec.field(default=BenchOptions(), name="choice")
    label: str = ""  # a one-sided run's new name, given when it was resumed
    host_label: str = ""  # what `--hosts` calls the machine
    ran_out: bool = False  # its time ended while a row was still open
    invalid: str = ""  # if set, the reason why none of the run can be trusted
    # Its side is the last of `sides` only while it takes turns, and is never stored there. So such
    # a run is a one-sided run to all that does not ask for the old kernel.
    old_kernel: OldKernel | None = None

    @property
    def own_sides(self) -> tuple[Side, ...]:
        """The sides that the user asked for, which do not include the old kernel."""
        return self.sides[:1] if self.old_kernel else self.sides

    @property
    def all_sides(self) -> tuple[Side, ...]:
        """The user's sides, and then the old kernel's if the run has one."""
        if not (self.old_kernel and self.old_kernel.files):
            return self.sides
        return self.sides[0], self.old_kernel.in_place_of(self.sides[0])

    @property
    def threshold(self) -> float:
        return self.budget.threshold

    @property
    def has_full_rounds(self) -> bool:
        """Whether each round takes all of a benchmark's samples.

        With `--time`, and in a search, rounds are short and take as many samples as suit the time.
        """
        return self.kind == "bench" and self.budget.seconds is None

    @property
    def stops_when_settled(self) -> bool:
        """Whether the run ends early once every row has a verdict.

        A one-sided run with short rounds never does. It spends all its time, because a few seconds
        would not show how the machine drifts.
        """
        is_lone = len(self.own_sides) == 1 and not self.has_full_rounds
        return self.budget.max_rounds > self.budget.rounds and not is_lone


class HostState(msgspec.Struct, frozen=True):
    """The host just before a boot."""

    load: Annotated[float, msgspec.Meta(ge=0)]  # processors that other programs kept busy
    processors: int
    control: Annotated[float, msgspec.Meta(ge=1e-9, le=1e9)]  # seconds that some fixed work took
    control_kind: str  # identifies that work; times compare only if this is equal

    @property
    def busy_load(self) -> float:
        """The load above which the host counts as busy, in processors.

        A lower limit would warn more often about load that does no harm. It was chosen by
        judgement.
        """
        return max(0.5, self.processors / 5)

    @property
    def is_busy(self) -> bool:
        return self.load > self.busy_load


class Rest(msgspec.Struct, frozen=True):
    """The state of the host during one pause of the guest between two samples."""

    load: float  # processors that other programs kept busy; rough, so use the mean of many
    # The seconds that each control took, by its name.
    controls: dict[str, Annotated[float, msgspec.Meta(ge=1e-12, le=1e9)]]


class Boot(msgspec.Struct, frozen=True, kw_only=True):
    """The record of one boot of one side. Sides that share a boot each have their own record."""

    format: int = FORMAT
    number: Count
    side: str
    round: Count
    part: int = 0  # which of the side's boots in that round this is
    started: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    fingerprint: Fingerprint
    # The fields that the release which made this record could not determine. They are ignored,
    # whether or not the fingerprint has them.
    unknown_facts: tuple[str, ...] = ()
    seconds: float = 0.0
    lead: float = 0.0  # the seconds that the run spent between the previous boot and this one
    trial_seconds: float = 0.0  # the part of `lead` that went into trial runs
    seconds_in_benchmarks: float = 0.0
    seconds_by_benchmark: dict[str, float] = {}  # this side's part of `seconds_in_benchmarks`
    set_up_by_benchmark: dict[str, float] = {}  # the part of that which no single sample caused
    host: HostState | None = None
    rests: tuple[Rest, ...] = ()
    left_no_files: tuple[str, ...] = ()  # the benchmarks that this boot saw leave no files behind
    stolen: float | None = None  # the share of the guest's processor time that others got
    clock_problem: str = ""  # in words, how the guest's clock differed from the host's
    notes: tuple[str, ...] = ()
    invalid: str = ""  # if set, the reason why its samples do not count


_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Amount = Annotated[int, msgspec.Meta(ge=0, le=10**18)]


class Usage(msgspec.Struct, frozen=True, array_like=True):
    """What the kernel counted for a sample's script, and for the processes that it waited for."""

    seconds: _Seconds  # from its start to its end
    user_seconds: _Seconds
    system_seconds: _Seconds
    minor_faults: _Amount
    major_faults: _Amount
    voluntary_switches: _Amount
    forced_switches: _Amount
    peak_memory: _Amount | None = None  # in bytes, of the largest process

    @property
    def processor_seconds(self) -> float:
        return self.user_seconds + self.system_seconds


class Sample(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One value of a row, or the cause of its failure. It is one line of `samples.jsonl`."""

    format: int
    boot: int
    side: str
    round: int
    benchmark: str  # the name of the row
    index: int  # counts the row's samples in this boot, from 0
    # None if the sample failed. Then `error` says why.
    value: Annotated[float, msgspec.Meta(ge=0, le=1e30)] | None
    unit: str
    error: str = ""
    absent: bool = False  # the harness ran well, but has no benchmark of this name
    # The smallest difference that its clock, or its last printed digit, can show.
    resolution: Annotated[float, msgspec.Meta(ge=0)] | None = msgspec.field(
        default=None, name="step"
    )
    rests: int = 0  # how many of `Boot.rests` came before this sample
    last: bool = False  # this boot took no more samples of the benchmark
    usage: Usage | None = None
    digest: str = ""  # a hash of its standard output, with --same-output


# The sysfs files that every fingerprint records, each with the name of its field.
SYSFS_FIELDS = {
    "/sys/module/page_reporting/parameters/page_reporting_order": "page_reporting_order",
    "/sys/kernel/mm/transparent_hugepage/enabled": "transparent_hugepage",
    "/sys/devices/system/clocksource/clocksource0/current_clocksource": "clocksource",
}


def sysfs_field(path: str) -> str:
    """Returns the name of the fingerprint field for a file under /sys or /proc/sys."""
    if path.startswith("/proc/sys/"):
        return f"sysctl.{path.removeprefix('/proc/sys/').replace('/', '.')}"
    return SYSFS_FIELDS.get(path, f"sysfs.{path}")


def argument_field(argument: str) -> str:
    """Returns the fingerprint field that would hold a kernel argument's effective value."""
    name = argument_name(argument)
    named = {"nr_cpus": "cpu.count"}
    named |= dict.fromkeys(("printk.devkmsg", "sysctl.kernel.printk_devkmsg"), "kernel.devkmsg")
    path = parameter_path(argument)
    return named.get(name) or (sysfs_field(path) if path else name)


def parameter_path(argument: str) -> str:
    """Returns the guest's file for a kernel argument `module.parameter` or `sysctl.name`, or ""."""
    if sysctl := re.match(r"sysctl[./]([\w./-]+)(=|$)", argument, re.ASCII):
        return f"/proc/sys/{sysctl[1].replace('.', '/')}"
    match = re.match(r"(\w+)\.(\w+)(=|$)", argument.replace("-", "_"), re.ASCII)
    return f"/sys/module/{match[1]}/parameters/{match[2]}" if match else ""


def effective_sysfs(text: str) -> str:
    """Returns the selected word of a text like `always [madvise] never`, or else the whole text."""
    return text.partition("[")[2].partition("]")[0] if "[" in text else text.strip()


KERNEL = "_[k]"  # ends the name of a kernel's frame, as flamegraph.pl expects

# How often the profiler saw each stack. A stack is written `program;outermost;...;innermost`.
Stacks = dict[str, Annotated[int, msgspec.Meta(ge=1, le=10**12)]]


class Profile(msgspec.Struct, kw_only=True):
    """Where one side's benchmarks spent their processor time."""

    format: int = FORMAT
    stacks: dict[str, Stacks] = {}  # by benchmark
    has_kernel: bool = True  # False if the kernel allowed only stacks in user space
    missing: dict[str, str] = {}  # the benchmarks that have no stacks, each with the reason
