"""What a run records: its plan, each boot, and each sample."""

import re
from typing import Annotated, Literal

import msgspec

from twinbench.model import FORMAT
from twinbench.model.options import BenchOptions, Budget, Count
from twinbench.model.sides import Side, argument_name

# --------------------------------------------------------------------------------------------------
# What a run records: its plan, each boot, and each sample.


UNKNOWN = "unknown"
ABSENT = "its harness gave no result of this name"  # the error of a sample that is `absent`
Fingerprint = dict[str, str]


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
        """Pairing changes only how the samples are analysed."""
        return msgspec.structs.replace(self, pairs_samples=other.pairs_samples) == other


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    kind: Literal["bench", "explain", "bisect"] = "bench"
    started: float
    twinbench: str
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
    seed: int = 0  # of the order of the sides
    # As the user typed them, but with no user name in the paths.
    options: BenchOptions = msgspec.field(default=BenchOptions(), name="choice")
    label: str = ""  # a one-sided run's new name, given when it was resumed
    host_label: str = ""  # what `--hosts` calls the machine
    ran_out: bool = False  # its time ended while a row was still open
    invalid: str = ""  # why none of it can be trusted

    @property
    def threshold(self) -> float:
        return self.budget.threshold

    @property
    def has_full_rounds(self) -> bool:
        """Otherwise its rounds are short, and take as many samples as suit the time."""
        return self.kind == "bench" and self.budget.seconds is None

    @property
    def stops_when_settled(self) -> bool:
        """A lone side spends all its time: a few seconds would not show how the machine drifts."""
        is_lone = len(self.sides) == 1 and not self.has_full_rounds
        return self.budget.max_rounds > self.budget.rounds and not is_lone


class HostState(msgspec.Struct, frozen=True):
    """The host just before a boot."""

    load: Annotated[float, msgspec.Meta(ge=0)]  # processors that other programs kept busy
    processors: int
    control: Annotated[float, msgspec.Meta(ge=1e-9, le=1e9)]  # seconds that some fixed work took
    control_kind: str  # two such times compare only if this is equal

    @property
    def busy_load(self) -> float:
        """More load than this disturbs a measurement."""
        return max(0.5, self.processors / 5)

    @property
    def is_busy(self) -> bool:
        return self.load > self.busy_load


class Rest(msgspec.Struct, frozen=True):
    """The host, while the guest paused between two samples."""

    load: float  # processors that other programs kept busy; only a mean of many is exact
    controls: dict[str, Annotated[float, msgspec.Meta(ge=1e-12, le=1e9)]]  # seconds for each


class Boot(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    number: Count
    side: str
    round: Count
    part: int = 0  # which of the side's boots in that round
    started: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    fingerprint: Fingerprint
    unknown_facts: tuple[str, ...] = ()  # whatever the fingerprint says, or lacks, of these fields
    seconds: float = 0.0
    lead: float = 0.0  # the seconds that the run spent since the boot before this one
    seconds_in_benchmarks: float = 0.0
    seconds_by_benchmark: dict[str, float] = {}  # this side's part of the above
    set_up_by_benchmark: dict[str, float] = {}  # the part of that which is not for any one sample
    host: HostState | None = None
    rests: tuple[Rest, ...] = ()
    left_no_files: tuple[str, ...] = ()  # the benchmarks of which this boot found that out
    stolen: float | None = None  # the share of the guest's processor time that others got
    clock_problem: str = ""
    notes: tuple[str, ...] = ()
    invalid: str = ""  # why its samples do not count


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
    format: int
    boot: int
    side: str
    round: int
    benchmark: str
    index: int
    value: Annotated[float, msgspec.Meta(ge=0, le=1e30)] | None
    unit: str
    error: str = ""
    absent: bool = False  # the harness ran well, but has no benchmark of this name
    # The smallest difference that its clock, or its last printed digit, can show.
    resolution: Annotated[float, msgspec.Meta(ge=0)] | None = msgspec.field(
        default=None, name="step"
    )
    rests: int = 0  # those of its boot before it
    last: bool = False  # this boot took no more samples of the benchmark
    usage: Usage | None = None
    digest: str = ""  # of its standard output, under --same-output


# The sysfs files that every fingerprint records.
SYSFS_FIELDS = {
    "/sys/module/page_reporting/parameters/page_reporting_order": "page_reporting_order",
    "/sys/kernel/mm/transparent_hugepage/enabled": "transparent_hugepage",
    "/sys/devices/system/clocksource/clocksource0/current_clocksource": "clocksource",
}


def sysfs_field(path: str) -> str:
    if path.startswith("/proc/sys/"):
        return f"sysctl.{path.removeprefix('/proc/sys/').replace('/', '.')}"
    return SYSFS_FIELDS.get(path, f"sysfs.{path}")


def argument_field(argument: str) -> str:
    """The fingerprint field that holds a kernel argument's effective value, if one does."""
    name = argument_name(argument)
    named = {"nr_cpus": "cpu.count"}
    named |= dict.fromkeys(("printk.devkmsg", "sysctl.kernel.printk_devkmsg"), "kernel.devkmsg")
    path = parameter_path(argument)
    return named.get(name) or (sysfs_field(path) if path else name)


def parameter_path(argument: str) -> str:
    """Where the guest shows an argument of the form `module.parameter` or `sysctl.name`."""
    if sysctl := re.match(r"sysctl[./]([\w./-]+)(=|$)", argument, re.ASCII):
        return f"/proc/sys/{sysctl[1].replace('.', '/')}"
    match = re.match(r"(\w+)\.(\w+)(=|$)", argument.replace("-", "_"), re.ASCII)
    return f"/sys/module/{match[1]}/parameters/{match[2]}" if match else ""


def effective_sysfs(text: str) -> str:
    """The chosen word of a file like `always [madvise] never`; other text as it is."""
    return text.partition("[")[2].partition("]")[0] if "[" in text else text.strip()


# --------------------------------------------------------------------------------------------------
# Where one side's benchmarks spent their processor time.


KERNEL = "_[k]"  # ends the name of a kernel's frame, as flamegraph.pl expects

# Samples by folded stack: `program;outermost;...;innermost`.
Stacks = dict[str, Annotated[int, msgspec.Meta(ge=1, le=10**12)]]


class Profile(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    stacks: dict[str, Stacks] = {}  # by benchmark
    has_kernel: bool = True  # or else it allowed only the programs' own stacks
    missing: dict[str, str] = {}  # the other benchmarks, each with the reason
