"""What `bisect` found, as plain data. `BisectionReport` is also the JSON, field for field.

Every ratio is a later side's value over an earlier one's, with its 95% interval from `low` to
`high`. `bisect_report.py` builds this data, and `bisect_parts.py` presents it.
"""

import math

import msgspec

from twinbench.model import FORMAT
from twinbench.model.work import Commit
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.warnings import ReportWarning
from twinbench.stats.bisection import Outcome
from twinbench.work import mark

# The reason for skipping a side whose build failed. The build's last lines of output follow it.
NO_BUILD = "it does not build"


class ConfirmedChange(msgspec.Struct, frozen=True):
    """A change between two neighbouring tested sides, which fresh rounds confirmed."""

    benchmark: str
    last_unchanged: str
    first_changed: str
    ratio: float
    low: float
    high: float
    # Its fraction of the change from end to end, in logs. None with --all, whose ends may be equal.
    share: float | None
    # Sides between the two that could not be tested. The change may have come with any of them.
    untested: list[str]

    @property
    def start(self) -> str:
        """The earlier side, under the name that a `Range` has for it."""
        return self.last_unchanged

    @property
    def end(self) -> str:
        return self.first_changed

    def may_be_all_of(self, whole: "Range") -> bool:
        """Returns whether this step alone could account for the change over a wider range."""
        overlaps = max(self.low, whole.low) <= min(self.high, whole.high)
        return overlaps or math.isclose(self.ratio, whole.ratio)


class Range(msgspec.Struct, frozen=True):
    """A change from one side to a later one, which is not narrowed down any further."""

    benchmark: str
    start: str
    end: str
    ratio: float
    low: float
    high: float


class SideRatio(msgspec.Struct, frozen=True):
    """One side's estimated value, and its ratio to the first end of the search."""

    side: str
    value: float
    ratio: float
    low: float
    high: float


class BisectedRow(msgspec.Struct, frozen=True):
    """What the search found in one row."""

    benchmark: str
    unit: str
    higher_is_better: bool
    outcome: Outcome
    # The change from end to end, or None if the ends have too few rounds.
    ends: Range | None
    points: list[SideRatio]
    # Real changes in parts of the range that the search did not follow.
    other_changes: list[Range]
    failed_on: list[str]
    direction_assumed: bool  # `higher_is_better` is only a guess
    # With --all: the pairs of sides between which a change was neither shown nor ruled out.
    unsettled: list[tuple[str, str]]
    # The most sides in a row that were not measured. A change that lasts no longer can be missed.
    longest_gap: int


class BisectionReport(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that `bisect` found."""

    format: int = FORMAT
    generator: str = mark.GENERATOR
    all: bool  # whether it searched for every change, and not only for the first of each row
    changes: list[ConfirmedChange]  # with `all`, in the order of the sides
    # The real changes for which the search named no side.
    ranges: list[Range]
    summary: str
    rows: list[BisectedRow]
    sides: list[str]
    prereleases: list[str]
    commits: dict[str, Commit]  # by side, where the sides are commits
    tags: dict[str, list[str]]  # of the commits that have any
    dates: dict[str, str]  # of the commits or releases, where they are known
    # The reason for each side that could not be tested.
    skipped: dict[str, str]
    threshold: float
    notes: list[str]
    next_steps: list[str]
    # The warnings, each as one text. `cautions` has the same ones as structured data.
    warnings: list[str]
    cautions: list[ReportWarning]
    commands: list[BenchmarkCommand]
    setup: dict[str, str]
    run: str
    # The command that prints this report again. It is not in the JSON.
    resume_command: str = ""

    @property
    def side_noun(self) -> str:
        return "commit" if self.commits else "side"

    def measured_ends(self) -> tuple[str, str]:
        """Returns the first and the last side that were not skipped."""
        usable = [side for side in self.sides if side not in self.skipped]
        return usable[0], usable[-1]

    def with_tag(self, side: str) -> str:
        """Returns a side's name, followed by its first tag in brackets if it has one."""
        return f"{side} ({tags[0]})" if (tags := self.tags.get(side)) else side

    def label(self, side: str) -> str:
        """Returns a side's name for a plot, which also says whether it is a pre-release."""
        return f"{side} (pre-release)" if side in self.prereleases else self.with_tag(side)

    def subject(self, side: str) -> str:
        """Returns the subject of a commit, or "" if the sides are not commits."""
        return self.commits[side].subject if self.commits else ""

    def described(self, sides: list[str]) -> list[list[str]]:
        """Returns a table of what is known of these sides, with no empty column."""
        columns = {
            self.side_noun: sides,
            "tag": [", ".join(self.tags.get(side, ())) for side in sides],
            "date": [self.dates.get(side, "") for side in sides],
            "subject": list(map(self.subject, sides)),
        }
        filled = ([name, *cells] for name, cells in columns.items() if any(cells))
        return [list(line) for line in zip(*filled, strict=True)]

    def changes_of(self, row: BisectedRow) -> list[ConfirmedChange]:
        return [change for change in self.changes if change.benchmark == row.benchmark]

    def ranges_of(self, row: BisectedRow) -> list[Range]:
        """Returns a row's real changes for which no side is named."""
        left = [one for one in self.ranges if one.benchmark == row.benchmark]
        return left + row.other_changes if row.outcome == "found" else left

    def has_changed(self, row: BisectedRow) -> bool:
        return bool(self.changes_of(row) or self.ranges_of(row))

    def is_gradual(self, row: BisectedRow, left: Range) -> bool:
        """Returns whether a range is known to hold no single step that is beyond the threshold."""
        if not self.all:
            return row.outcome == "gradual"
        start, end = map(self.sides.index, (left.start, left.end))
        unsettled = (map(self.sides.index, pair) for pair in row.unsettled)
        return not any(first < end and last > start for first, last in unsettled)

    def why_unmeasured(self, row: BisectedRow, side: str) -> str:
        """Returns "skipped" or "failed" if a row could not be measured on a side, or else ""."""
        return "skipped" if side in self.skipped else "failed" if side in row.failed_on else ""
