"""Joining the rounds of several runs into sides. `Results` is what every comparison reads.

Rounds belong to one side if they have the same side name, the same settings and the same system. So
one side can grow over many runs, and an upgrade of the system starts a new side.

An old kernel that took turns after an upgrade is no side of the comparison. It is pooled in the
same way, and then belongs to the side with which it took turns.
"""

import dataclasses
import functools
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from twinbench import backends
from twinbench.backends.base import Fields
from twinbench.core.errors import TwinbenchError
from twinbench.model import units
from twinbench.model.run_data import UNKNOWN, Boot, Profile
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Metric
from twinbench.readers.samples import FileSample
from twinbench.results.run import BootSamples, RoundSamples, Run, load_profile

# A longer pause between two boots starts a new session. A machine's speed drifts from hour to hour.
# With a shorter gap, sessions would be too alike to show that. Chosen by judgement.
_SESSION_GAP_SECONDS = 3600

RoundKey = tuple[str, int]  # a run's id, and the round's number in that run


@dataclass
class Round:
    """One round of one row on one side. A round from a file of samples has no boots."""

    values: list[float]
    errors: list[str]  # the cause of each sample that failed
    by_part: Mapping[int, BootSamples] = field(default_factory=dict)  # by `Boot.part`
    benchmark: Benchmark | None = None

    @property
    def resolution(self) -> float:
        """The smallest difference that all of its samples can show, or 0 if that is not known."""
        return max(
            (s.resolution or 0 for in_boot in self.by_part.values() for s in in_boot.samples),
            default=0,
        )


@dataclass(eq=False)
class SideResults:
    """Everything known of one side. Samples from a file have no settings and no boots."""

    name: str
    settings: Side | None = None
    rounds: dict[str, dict[RoundKey, Round]] = field(default_factory=dict)  # by row
    boots: dict[tuple[str, int], Boot] = field(default_factory=dict)  # by run and number
    fixed: bool = False  # its system is no longer installed, so it can get no more rounds
    # By run id: each run that measured this side, and the name that the side has in that run.
    origins: dict[str, tuple[Run, str]] = field(default_factory=dict)
    # The kernels from before an upgrade that took turns with this side, by their version.
    old_kernels: dict[str, "SideResults"] = field(default_factory=dict)
    is_old_kernel: bool = False

    def in_turns_with(self, other: "SideResults") -> "SideResults":
        """Returns a copy of this side with only the rounds that `other` has too."""
        return dataclasses.replace(
            self,
            rounds={
                row: {key: one for key, one in own.items() if key in other.rounds[row]}
                for row, own in self.rounds.items()
                if row in other.rounds
            },
            boots={key: boot for key, boot in self.boots.items() if key[0] in other.runs},
            origins={run: origin for run, origin in self.origins.items() if run in other.runs},
        )

    @functools.cached_property
    def profiles(self) -> list[Profile]:
        found = (load_profile(run, name) for run, name in self.origins.values())
        return [profile for profile in found if profile.stacks or profile.missing]

    @property
    def fields(self) -> Fields:
        """The fingerprint fields that have a special meaning for this side's backend."""
        return backends.named(self.settings.backend).fields if self.settings else Fields()

    @functools.cached_property
    def runs(self) -> set[str]:
        """The ids of the runs that measured this side."""
        return {run for run, _ in self.boots}

    def rounds_of(self, row: str) -> list[Round]:
        """Returns the rounds of a row. The list is empty if this side lacks the row."""
        return list(self.rounds.get(row, {}).values())

    def is_serial(self, row: str) -> bool:
        """Whether the row's benchmark is declared `serial`, in every round."""
        return all(one.benchmark and one.benchmark.serial for one in self.rounds_of(row))

    def medians(self, row: str) -> list[float]:
        """Returns the median of each of the row's rounds that has a value."""
        return [statistics.median(one.values) for one in self.rounds_of(row) if one.values]

    @functools.cached_property
    def sessions(self) -> dict[tuple[str, int], int]:
        """The session number of each boot. A restart of the host or a long pause starts
        the next.
        """
        keys = sorted(self.boots, key=lambda key: self.boots[key].started)
        found = dict.fromkeys(keys[:1], 1)
        for one, other in itertools.pairwise(keys):
            earlier, later = self.boots[one], self.boots[other]
            host_booted = later.fingerprint.get("host.booted", "")
            restarted = host_booted.isdecimal() and float(host_booted) > earlier.started
            is_new = (
                restarted
                or later.started - earlier.started - earlier.seconds > _SESSION_GAP_SECONDS
            )
            found[other] = found[one] + 1 if is_new else found[one]
        return found

    @functools.cached_property
    def background_load(self) -> float:
        """How many processors other programs kept busy. A boot must have a record of the host."""
        if rests := [rest.load for boot in self.boots.values() for rest in boot.rests]:
            return max(statistics.fmean(rests), 0.0)
        return statistics.median(boot.host.load for boot in self.boots.values() if boot.host)

    @functools.cached_property
    def share_of_load(self) -> float:
        """The share of the host's processors that other programs used, or 0 if not recorded."""
        host = next((boot.host for boot in self.boots.values() if boot.host), None)
        return self.background_load / host.processors if host else 0.0

    @functools.cached_property
    def control_times(self) -> dict[str, tuple[float, ...]]:
        """The timings of each control, in order. A control with fewer than two is left out."""
        found: dict[str, list[float]] = defaultdict(list)
        for boot in sorted(self.boots.values(), key=lambda boot: boot.started):
            for rest in boot.rests:
                for name, seconds in rest.controls.items():
                    found[name].append(seconds)
        return {name: tuple(times) for name, times in found.items() if len(times) > 1}

    def medians_by_session(self, row: str) -> list[list[float]]:
        found: dict[int, list[float]] = defaultdict(list)
        for (run, _), one in self.rounds[row].items():
            if one.values:
                first_boot = min(in_boot.boot.number for in_boot in one.by_part.values())
                found[self.sessions[run, first_boot]].append(statistics.median(one.values))
        return list(found.values())

    def errors(self, row: str) -> list[str]:
        return [error for one in self.rounds_of(row) for error in one.errors]

    def facts(self, name: str) -> tuple[str, ...]:
        """Returns each known value that a fingerprint field had, in the order of the boots."""
        seen = (boot.fingerprint.get(name, UNKNOWN) for boot in self.boots.values())
        return tuple(value for value in dict.fromkeys(seen) if value != UNKNOWN)

    def fact_text(self, name: str) -> str:
        """Returns the values of a fingerprint field as text for people. Code should use `facts`."""
        return " / ".join(self.facts(name)) or UNKNOWN


@dataclass(frozen=True)
class Results:
    """The sides and rows of one comparison. The first side is the baseline."""

    sides: list[SideResults]
    metrics: list[Metric]
    runs: Sequence[Run] = ()
    forced: list[str] = field(default_factory=list)  # the problems that --force overrode
    left_out: dict[str, str] = field(default_factory=dict)  # unused runs and rows, and why
    newer_unusable: Sequence[str] = ()  # unusable runs that are newer than all the runs used
    not_interleaved: bool = False  # another tool measured one side after the other
    hosts: Sequence["HostResults"] = ()  # for runs from several hosts; then `sides` is empty


@dataclass(eq=False)
class HostResults:
    """One of several machines, with its own sides."""

    id: str
    name: str  # for reports: its processor, and its label if it has one
    short_name: str  # for the command line: its label, or the start of its id
    processor: str
    results: Results
    side_names: list[str]  # the names by which its sides are matched with those of other hosts


def from_runs(runs: Sequence[Run]) -> Results:
    """Pools runs into sides, in the order first seen. It does not check that they compare."""
    sides: dict[object, SideResults] = {}
    metrics = _metrics(runs)
    for run in runs:
        for side in run.plan.own_sides:
            name, settings = run.plan.label or side.name, side.settings()
            fields = backends.named(side.backend).fields.identity()
            for row, item, in_round in _rounds_of(run, side):
                system = [in_round.boot.fingerprint.get(field, UNKNOWN) for field in fields]
                pooled = sides.setdefault((name, settings, *system), SideResults(name, side))
                _add_round(pooled, run, row, item, in_round)
    found = list(sides.values())
    _mark_fixed(found)
    for pooled in found:
        _add_old_kernels(pooled)
    if len(found) == 1:  # with no baseline, the kernels' turns are still a comparison
        found[:0] = (old for old in found[0].old_kernels.values() if old.runs == found[0].runs)
    _make_names_distinct(found)
    measured = [m for name, m in metrics.items() if any(name in side.rounds for side in found)]
    return Results(found, measured, runs)


def from_file_samples(names: Sequence[str], samples: Sequence[FileSample]) -> Results:
    """Returns the results for the named sides, from the samples of `importing.combine`."""
    sides = {name: SideResults(name) for name in names}
    metrics: dict[str, Metric] = {}
    for sample in samples:
        row, stated = sample.benchmark, sample.higher_is_better
        if row not in metrics:
            direction = units.direction(sample.unit) if stated is None else units.Direction(stated)
            metrics[row] = Metric(row, sample.unit, *direction)
        by_round = sides[sample.side].rounds.setdefault(row, {})
        one = by_round.setdefault(("", sample.round), Round([], []))
        if sample.value is None:
            one.errors.append(sample.error)
        else:
            one.values.append(sample.value)
    return Results(list(sides.values()), list(metrics.values()))


def is_edit(before: Side, after: Side) -> bool:
    """Whether two sides ran in the same folder of work, but with different content."""
    one, other = before.work, after.work
    return bool(one and other and one.name == other.name and one.content != other.content)


def _rounds_of(run: Run, side: Side) -> Iterator[tuple[str, Benchmark, RoundSamples]]:
    """Yields each round that a side has in a run, after its row and that row's benchmark."""
    for row, item in run.benchmarks_by_row().items():
        rounds = run.by_round().get((side.name, row), {})
        # If all samples are absent, only other sides have this benchmark.
        if not all(sample.absent for one in rounds.values() for sample in one.samples):
            yield from ((row, item, one) for _, one in sorted(rounds.items()))


def _add_round(side: SideResults, run: Run, row: str, item: Benchmark, found: RoundSamples) -> None:
    side.origins[run.plan.id] = run, found.boot.side
    errors = [sample.error for sample in found.samples if sample.value is None]
    side.rounds.setdefault(row, {})[run.plan.id, found.boot.round] = Round(
        found.values, errors, found.by_part, item
    )
    side.boots |= {(run.plan.id, one.boot.number): one.boot for one in found.by_part.values()}


def _add_old_kernels(side: SideResults) -> None:
    """Pools the rounds of the old kernels that took turns with a side."""
    for run, _ in side.origins.values():
        if not (old := run.plan.old_kernel):
            continue
        settings = old.in_place_of(run.plan.sides[0])
        empty = SideResults(old.name, settings, fixed=side.fixed, is_old_kernel=True)
        for row, item, in_round in _rounds_of(run, settings):
            _add_round(side.old_kernels.setdefault(old.version, empty), run, row, item, in_round)


def _metrics(runs: Sequence[Run]) -> dict[str, Metric]:
    """Returns the metric of each row. A direction that one run states holds for the others too."""
    metrics: dict[str, Metric] = {}
    stated: dict[str, Metric] = {}
    for run in runs:
        for row, item in run.benchmarks_by_row().items():
            [metric] = [metric for metric in item.rows() if metric.name == row]
            if metrics.setdefault(row, metric).unit != metric.unit or (
                item.stated_direction is not None
                and stated.setdefault(row, metric).higher_is_better != metric.higher_is_better
            ):
                message = f"{row} has another unit or direction in one of the runs"
                raise TwinbenchError(message, "Leave it out with --only.")
    return metrics | stated


def _mark_fixed(sides: list[SideResults]) -> None:
    """Marks the sides whose system differs from the newest boot's, which is the installed one."""
    by_age = sorted(sides, key=lambda side: max(boot.started for boot in side.boots.values()))
    for side in sides:
        newest = by_age[-1]
        fields = ["host.id", side.fields.version, newest.fields.version]
        if not any(item.settings and item.settings.kernel for item in (side, newest)):
            fields.append("kernel.release")
        side.fixed = any(side.facts(name) != newest.facts(name) for name in fields)


def _make_names_distinct(sides: list[SideResults]) -> None:
    taken: set[str] = set()
    firsts = {side.name: side.settings for side in reversed(sides)}
    for side in sides:
        if (first := firsts[side.name]) and side.settings and is_edit(first, side.settings):
            side.name += ", edited"
        names = (side.name, *(f"{side.name} ({number})" for number in range(2, len(sides) + 2)))
        side.name = next(name for name in names if name not in taken)
        taken.add(side.name)
