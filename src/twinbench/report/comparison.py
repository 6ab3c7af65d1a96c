"""The data of a comparison's report, as `compare` and `bench` return it.

The JSON report is `ComparisonReport`, field for field, so the fields' names are public and are
documented in docs/commands.md. Every ratio is the side's value over the baseline's, whichever way
is better, and `low` and `high` are the ends of its 95% confidence interval.
"""

from typing import Literal, Protocol, get_args

import msgspec

from twinbench.model import FORMAT
from twinbench.report.warnings import ReportWarning, WarningKind
from twinbench.results import withholding
from twinbench.stats.verdict import Direction, Verdict
from twinbench.work import mark

# Why a row is unsure:
# - noise: its interval crosses an edge of the band.
# - chance: its interval is beyond the band, but its p-value is not significant once it is
#   corrected for the number of rows and interim analyses.
# - drift: its interval would settle it, but its rounds or sessions drifted together.
# - machine: it would be settled, but the machine itself changed between the sides.
# - hosts: the hosts disagree, so it depends on the machine.
# - clock: its values have too few digits.
# - means: typical samples are the same, but the means may differ by more than the threshold.
# The other reasons leave it with no verdict at all; results/withholding.py describes them.
Doubt = Literal[
    "noise", "chance", "clock", "drift", "means", "machine", "hosts", withholding.Reason
]


class RatioWithInterval(Protocol):
    """One value over another, with its 95% interval."""

    @property
    def ratio(self) -> float | None: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


class Difference(msgspec.Struct, frozen=True):
    """A setting or a recorded fact that was not the same on all sides."""

    field: str
    # Each side's value as text, by the side's name.
    values: dict[str, str]
    # Only for a kernel argument that differs but changes nothing: the value that was in effect on
    # every side.
    effective: str = ""
    kind: Literal["setting", "version", "argument", "fact"] = "fact"


class Measurement(msgspec.Struct, frozen=True):
    """The values of one row on one side. `median` is the median of the rounds' medians."""

    benchmark: str
    side: str
    unit: str
    higher_is_better: bool
    median: float | None
    min: float | None
    max: float | None
    failures: int
    # The samples of each round, without those that failed.
    rounds: list[list[float]]
    # The value that reports show. Unlike medians, two sides' typical values give the row's measured
    # ratio.
    typical: float | None = None
    direction_assumed: bool = False
    # Only for a side that was measured alone: the smallest factor that a later comparison is likely
    # to detect, if the other side is as noisy as this one.
    detectable: float | None = None


class CounterChange(msgspec.Struct, frozen=True):
    """A counter of resource use, such as page faults, that differs between two sides.

    `baseline` and `side` are the means for one sample. If either is zero, there is no ratio.
    """

    name: str
    ratio: float | None
    low: float | None
    high: float | None
    baseline: float
    side: float


class FunctionChange(msgspec.Struct, frozen=True):
    """A function whose processor time differs between two sides' profiles."""

    name: str
    is_in_kernel: bool
    # Its fraction of the row's change, which is negative if it changed the other way.
    share: float
    # Seconds in the function itself, without its callees, for the same work on both sides.
    baseline: float
    side: float
    # A side's name, if the function is only in that side's profile.
    only_on: str


class Stacks(msgspec.Struct, frozen=True):
    """A row's profile on one side."""

    side: str
    benchmark: str
    has_kernel: bool
    # Processor time by folded stack ("program;caller;callee"), for the same work on each side.
    seconds: dict[str, float]
    is_in_own_vm: bool = False  # the backend booted a virtual machine for it


class PartOfChange(msgspec.Struct, frozen=True):
    """One of the two parts of a row's change after an upgrade. Its fields are as in `Row`."""

    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    direction: Direction | None


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One row of one side against the baseline: the ratio, the verdict and their reasons."""

    benchmark: str
    baseline: str
    side: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict
    # Which way it changed. That can be certain even if the size, and so the verdict, is not.
    direction: Direction | None = None
    # The ratio as it was measured. It is set only if `ratio` was corrected for drift.
    raw_ratio: float | None = None
    unit: str
    higher_is_better: bool
    # For an unsure row, the number of further rounds that is likely to settle it.
    more_rounds: int | None = None
    # In words, why the row has no verdict or what would give it one.
    advice: str = ""
    # The typical values as they were measured. On one host, their ratio is `raw_ratio` if that is
    # set, and otherwise `ratio`. If a value is zero, there is no ratio.
    baseline_value: float | None = None
    side_value: float | None = None
    may_be_slower: bool = True  # a slowdown beyond the threshold is not ruled out
    paired: bool = False  # the ratio is from samples taken in turns
    direction_assumed: bool = False
    unsure_because: Doubt | None = None
    baseline_samples: int = 0  # including those that failed
    baseline_failures: int = 0
    side_samples: int = 0
    side_failures: int = 0
    hosts_counted: int = 0  # how many hosts a combined ratio rests on
    hosts_disagree: bool = False  # then the ratio is a mean that may hold for none of them
    # After an upgrade, if the old kernel took turns in this row: the new kernel against the old,
    # and the old kernel now against before. Their ratios multiply to about `ratio`.
    kernel: PartOfChange | None = None
    rest: PartOfChange | None = None
    # The remaining fields say why the row changed, and are set only if it has a `direction`. If
    # `kernel` has one, they explain that part, and this names the two sides that took turns.
    causes_between: tuple[str, str] | None = None
    counters: list[CounterChange] = []  # those that really moved
    same_counters: list[str] = []  # those that are known to be within the threshold
    is_profiled: bool = False  # both sides have profiles that can be compared
    functions: list[FunctionChange] = []  # the largest share first
    unexplained: float | None = None  # the share of the change that no listed function has

    @property
    def is_withheld(self) -> bool:
        """Whether it has no verdict for a reason that more rounds would not remove."""
        return self.unsure_because in get_args(withholding.Reason)

    @property
    def is_on_one_side(self) -> bool:
        """Whether at least one of the two sides has no samples of this row."""
        return not (self.baseline_samples and self.side_samples)


class MachineChange(msgspec.Struct, frozen=True):
    """How the machine itself changed between two sides that were measured at different times.

    Each pair has the baseline's figure and the side's. It is None if that figure did not change.
    """

    baseline: str
    side: str
    load: tuple[float, float] | None  # processors that other programs kept busy
    stolen: tuple[float, float] | None  # the stolen share of the guest's processor time
    control: tuple[float, float] | None  # seconds for some fixed work on the host
    warning: str


class BenchmarkCommand(msgspec.Struct, frozen=True):
    """The scripts of one benchmark. Only `run` is measured, and `sizes` are their variables."""

    benchmark: str
    run: str
    sizes: dict[str, str]
    prepare: str
    before: str
    build: str = ""
    ready: str = ""


class SideSummary(msgspec.Struct, frozen=True):
    """What a report says about one side as a whole."""

    name: str
    rounds: int
    description: str
    # Whether the side is no longer installed, so that it can have no more rounds.
    fixed: bool
    runs: list[str]
    # When its first and last boots started, in UTC.
    date: str = ""


class SplitByKernel(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known of the parts `kernel` and `rest` of one side's rows."""

    baseline: str
    side: str
    product: str  # what was upgraded, such as "WSL"
    # The kernels' releases, as `uname -r` prints them.
    baseline_kernel: str
    side_kernel: str
    is_reversed: bool  # the baseline is the version that was measured later
    # The earlier version's kernel under the later version, and its values.
    old_kernel: SideSummary
    measurements: list[Measurement]
    kernel: list[Row]
    rest: list[Row]


class HostComparison(msgspec.Struct, frozen=True, kw_only=True):
    """What one of several hosts found by itself."""

    host: str
    id: str
    processor: str
    sides: list[SideSummary]
    combined_as: list[str]  # each side's name in the combined rows
    comparisons: list[Row]
    measurements: list[Measurement]
    differences: list[Difference]


class HostGroup(msgspec.Struct, frozen=True):
    """One of the two groups into which the hosts fall when they disagree."""

    hosts: list[str]
    # The geometric mean of the hosts' ratios, or None if a value is zero.
    ratio: float | None
    # The recorded facts that separate this group from the other, each with its values here.
    facts: dict[str, list[str]]


class Disagreement(msgspec.Struct, frozen=True):
    """A row whose ratio really differs from host to host."""

    benchmark: str
    baseline: str
    side: str
    higher_is_better: bool
    groups: list[HostGroup]  # the hosts where the side does better, and then the rest


class ComparisonReport(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that a comparison found. The first of `sides` is the baseline."""

    format: int = FORMAT
    generator: str = mark.GENERATOR
    # The reasons why the runs are not comparable, which --force overrode.
    forced: list[str] = []
    machine_changes: list[MachineChange] = []
    summary: str = ""
    threshold: float
    setup: dict[str, str]
    sides: list[SideSummary]
    comparisons: list[Row]
    measurements: list[Measurement]
    splits: list[SplitByKernel] = []  # one for each side with which an old kernel took turns
    differences: list[Difference] = []
    # Kernel arguments that differ between the sides, but have the same value in effect.
    same_values: list[Difference] = []
    # The warnings, each as one text. `cautions` has the same ones as structured data.
    warnings: list[str]
    cautions: list[ReportWarning]
    notes: list[str]
    runs_used: list[str]
    # The reason for each run, or part of a run, that was not used.
    runs_left_out: dict[str, str] = {}
    # The commands that measured the runs, in a form that can be shared.
    reproduce: list[str]
    commands: list[BenchmarkCommand] = []
    next_steps: list[str] = []  # for the rows that are still open
    stacks: list[Stacks] = []  # not in the JSON; `--format folded` has them
    # Only where the runs are from several hosts. Then `comparisons` holds the combined ratios.
    hosts: list[HostComparison] = []
    disagreements: list[Disagreement] = []

    def all_warnings(self) -> list[ReportWarning]:
        """Returns the warnings, preceded by an alert if the comparison was forced."""
        forced = [WarningKind.FORCED(reasons="; ".join(self.forced))] if self.forced else []
        return [*forced, *self.cautions]


def shared_facts(sides: list[SideSummary]) -> list[str]:
    """Returns the parts of the sides' descriptions that all of them have."""
    first, *others = [side.description.split("; ") for side in sides] or [[]]
    return [fact for fact in first if all(fact in other for other in others)]
