"""What `compare` found. Its JSON is this value, field for field."""

from typing import Literal, Protocol, get_args

import msgspec

from twinbench.model import FORMAT
from twinbench.report.warnings import ReportWarning, WarningKind
from twinbench.results import withholding
from twinbench.stats.verdict import Direction, Verdict
from twinbench.work import mark

# Why a row is unsure:
# - noise: its interval crosses an edge of the band.
# - chance: its interval is beyond the band, but it does not stand out among all rows and looks.
# - drift: its interval would settle it, but its rounds or sessions drifted together.
# - machine: it would be settled, but the machine itself changed between the sides.
# - hosts: the hosts disagree, so it depends on the machine.
# - clock: its values have too few digits.
# The other reasons leave it with no verdict at all; results/withholding.py describes them.
Doubt = Literal["noise", "chance", "clock", "drift", "machine", "hosts", withholding.Reason]


class RatioWithInterval(Protocol):
    """One value over another, with its 95% interval."""

    @property
    def ratio(self) -> float | None: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


class Difference(msgspec.Struct, frozen=True):
    field: str
    values: dict[str, str]  # by side
    effective: str = ""  # for a kernel argument that changes nothing: the value on every side
    kind: Literal["setting", "version", "argument", "fact"] = "fact"


class Measurement(msgspec.Struct, frozen=True):
    """One benchmark on one side. `median` is that of the rounds' medians."""

    benchmark: str
    side: str
    unit: str
    higher_is_better: bool
    median: float | None
    min: float | None
    max: float | None
    failures: int
    rounds: list[list[float]]
    typical: float | None = None  # what reports show; two sides' values give their row's ratio
    direction_assumed: bool = False
    # Of a side that was measured alone: the factor that it would show, against a side like itself.
    detectable: float | None = None


class CounterChange(msgspec.Struct, frozen=True):
    """`baseline` and `side` are the means for a sample. If one is zero, there is no ratio."""

    name: str
    ratio: float | None
    low: float | None
    high: float | None
    baseline: float
    side: float


class FunctionChange(msgspec.Struct, frozen=True):
    name: str
    is_in_kernel: bool
    share: float  # of the row's change; below zero if it went the other way
    baseline: float  # seconds in the function itself, for the same work
    side: float
    only_on: str  # the side's name, if the other side's profile has it nowhere


class Stacks(msgspec.Struct, frozen=True):
    """A row's profile on one side."""

    side: str
    benchmark: str
    has_kernel: bool
    seconds: dict[str, float]  # by folded stack, for the same work


class Row(msgspec.Struct, frozen=True, kw_only=True):
    benchmark: str
    baseline: str
    side: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict
    direction: Direction | None = None  # where that is certain, even if the size is not
    raw_ratio: float | None = None  # as measured, where `ratio` has the machine's drift taken out
    unit: str
    higher_is_better: bool
    more_rounds: int | None = None
    advice: str = ""
    # Typical values, whose ratio is `ratio`. Where a value is zero there is no ratio.
    baseline_value: float | None = None
    side_value: float | None = None
    may_be_slower: bool = True  # a slowdown beyond the threshold is not ruled out
    paired: bool = False  # the ratio is from samples taken in turns
    direction_assumed: bool = False
    unsure_because: Doubt | None = None
    baseline_samples: int = 0  # with those that failed
    baseline_failures: int = 0
    side_samples: int = 0
    side_failures: int = 0
    hosts_counted: int = 0  # in a combined ratio
    hosts_disagree: bool = False  # then the ratio is a mean that may hold for none of them
    # The rest is only for a row with a `direction`.
    counters: list[CounterChange] = []  # those that really moved
    same_counters: list[str] = []  # those that are known to be within the threshold
    is_profiled: bool = False  # alike on both sides
    functions: list[FunctionChange] = []  # the largest share first
    unexplained: float | None = None  # the share of the change that no listed function has

    @property
    def is_withheld(self) -> bool:
        """Whether it has no verdict for a reason that more rounds would not remove."""
        return self.unsure_because in get_args(withholding.Reason)

    @property
    def is_on_one_side(self) -> bool:
        return not (self.baseline_samples and self.side_samples)


class MachineChange(msgspec.Struct, frozen=True):
    """Each pair is the baseline's figure and the side's, or None if it did not change."""

    baseline: str
    side: str
    load: tuple[float, float] | None  # processors that other programs kept busy
    stolen: tuple[float, float] | None  # the share of the guest's processor time
    control: tuple[float, float] | None  # seconds for some fixed work on the host
    warning: str


class BenchmarkCommand(msgspec.Struct, frozen=True):
    """What one benchmark ran. `sizes` are variables of its scripts."""

    benchmark: str
    run: str
    sizes: dict[str, str]
    prepare: str
    before: str
    build: str = ""
    ready: str = ""


class SideSummary(msgspec.Struct, frozen=True):
    name: str
    rounds: int
    description: str
    fixed: bool
    runs: list[str]
    date: str = ""  # of its boots, in UTC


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
    hosts: list[str]
    ratio: float | None  # the geometric mean of theirs; None if a value is zero
    facts: dict[str, list[str]]  # those that separate it from the other group


class Disagreement(msgspec.Struct, frozen=True):
    benchmark: str
    baseline: str
    side: str
    higher_is_better: bool
    groups: list[HostGroup]  # the hosts where the side does better, and then the rest


class ComparisonReport(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    generator: str = mark.GENERATOR
    forced: list[str] = []  # what --force let through
    machine_changes: list[MachineChange] = []
    summary: str = ""
    threshold: float
    setup: dict[str, str]
    sides: list[SideSummary]
    comparisons: list[Row]
    measurements: list[Measurement]
    differences: list[Difference] = []
    same_values: list[Difference] = []
    warnings: list[str]  # `cautions`, each as one text
    cautions: list[ReportWarning]
    notes: list[str]
    runs_used: list[str]
    runs_left_out: dict[str, str] = {}
    reproduce: list[str]
    commands: list[BenchmarkCommand] = []
    next_steps: list[str] = []  # for the rows that are still open
    stacks: list[Stacks] = []  # not in the JSON; `--format folded` has them
    # Only where the runs are from several hosts. Then `comparisons` holds the combined ratios.
    hosts: list[HostComparison] = []
    disagreements: list[Disagreement] = []

    def all_warnings(self) -> list[ReportWarning]:
        forced = [WarningKind.FORCED(reasons="; ".join(self.forced))] if self.forced else []
        return [*forced, *self.cautions]
