"""Why a row may get no verdict, however narrow its interval is.

Some faults make a row's numbers unfit to compare at all. Others leave a doubt about some samples.
For those, this file gives the other values that the samples could have had, and the verdict stands
only if it holds for all of them.
"""

import dataclasses
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from twinbench.guest import pipelines
from twinbench.model import units
from twinbench.model.run_data import Boot
from twinbench.model.suite import Benchmark, Metric, may_read, may_write_anywhere
from twinbench.results.pooling import Round, SideResults
from twinbench.results.run import Run
from twinbench.stats import estimates

# - traps: an older release timed its own checks of pipelines together with the script.
# - first-run: with no warm-up, the samples mix a slow first run with quick repeats.
# - edit: an earlier benchmark, whose files the row may read, differs between the runs.
# - guest-clock: a guest's clock ran at another speed than the host's.
# - direction: nobody has said whether higher or lower is better.
Reason = Literal["traps", "first-run", "edit", "guest-clock", "direction"]
Pair = tuple[SideResults, SideResults]  # the baseline and the side

# A first run is far slower than a repeat if it takes this many times as long, and also this much
# longer. The limit for elapsed time is above the delays of a busy machine. Processor time has no
# such delays, so its limit can be low enough for the smallest C program to count as a build.
_FAR_SLOWER, _MORE_SECONDS, _MORE_PROCESSOR_SECONDS = 2, 0.05, 0.015


class Withheld(NamedTuple):
    reason: Reason
    cause: str  # in words, to follow "no verdict: "


def is_far_slower(first: float, repeat: float, *, more_processor_seconds: float = 0) -> bool:
    """Whether a first run, in seconds, has done work that its repeat has not."""
    is_more = first - repeat > _MORE_SECONDS or more_processor_seconds > _MORE_PROCESSOR_SECONDS
    return first > _FAR_SLOWER * repeat and is_more


def unfit(pair: Pair, row: str) -> Withheld | None:
    """What makes a row's numbers unfit to compare, if anything does."""
    for side in pair:
        for run, item in _measured(side, row):
            script = item.on(side.settings).run if side.settings else item.run
            if run.plan.timed_with_traps and item.is_timed and pipelines.has_pipelines(script):
                cause = f"an older twinbench timed its own checks of the pipelines on '{side.name}'"
                return Withheld("traps", f"{cause}; measure it again")
        if _mixes_first_runs(side, row):
            return Withheld(
                "first-run",
                f"on '{side.name}' it was far slower in the first sample of each boot than in the "
                "repeats; measure it again with a warm-up, into a new --results folder",
            )
    if names := ", ".join(edited_before(pair, row)):
        cause = f"it may read the files of {names}, which differs between the runs"
        return Withheld("edit", f"{cause}; measure both sides with one suite")
    return None


def _measured(side: SideResults, row: str) -> Iterator[tuple[Run, Benchmark]]:
    """The runs that gave this side rounds of the row, each with its benchmark there."""
    for run_id in dict.fromkeys(run_id for run_id, _ in side.rounds.get(row, ())):
        if run_id in side.origins:
            run = side.origins[run_id][0]
            yield run, run.suite.by_row()[row]


def _mixes_first_runs(side: SideResults, row: str) -> bool:
    """With `before`, the user has said what to undo between the samples."""
    repeated = [
        in_boot.values
        for one in side.of(row)
        if (item := one.benchmark) and item.is_timed and row == item.metrics()[0].name
        if not (item.warmup or item.before) and may_write_anywhere(item)
        for in_boot in one.by_part.values()
        if len(in_boot.values) > 1
    ]
    return bool(repeated) and is_far_slower(
        statistics.median(values[0] for values in repeated),
        statistics.median(value for values in repeated for value in values[1:]),
    )


def edited_before(sides: Sequence[SideResults], row: str) -> list[str]:
    """The benchmarks that leave files before this row runs, and that its runs define differently.

    One that a run lacks counts too, unless that run chose its benchmarks with --only.
    """
    measured = {run.plan.id: (run, item) for side in sides for run, item in _measured(side, row)}
    if len(measured) < 2 or not any(may_read(item) for _, item in measured.values()):
        return []
    earlier = [(run, _before(run, item)) for run, item in measured.values()]
    leaving = (name for run, own in earlier for name in own if _may_leave_files(run, own[name]))

    def definitions(name: str) -> set[str | None]:
        return {
            own[name].definition() if name in own else None
            for run, own in earlier
            if name in own or not (run.plan.options.only or name in run.suite.skipped)
        }

    return [name for name in dict.fromkeys(leaving) if len(definitions(name)) > 1]


def _before(run: Run, item: Benchmark) -> dict[str, Benchmark]:
    every = run.suite.benchmarks
    return {one.name: one for one in every[: every.index(item)]}


def _may_leave_files(run: Run, item: Benchmark) -> bool:
    is_tidy = any(item.name in boot.left_no_files for boot in run.boots.values())
    return may_write_anywhere(item) and not is_tidy


def with_failures_filled_in(pair: Pair, row: str) -> list[Pair]:
    """The two sides as they would be if their failed samples had given extreme values, in the two
    ways that move the ratio most. It is empty if no sample failed."""
    if not any(side.errors(row) for side in pair):
        return []
    seen = [value for side in pair for one in side.of(row) for value in one.values]
    low, high = estimates.beyond(seen)

    def filled(side: SideResults, missing: float) -> SideResults:
        return _changed(side, row, lambda value, _: missing if value is None else value)

    return [(filled(pair[0], a), filled(pair[1], b)) for a, b in ((low, high), (high, low))]


def by_the_hosts_clock(pair: Pair, metric: Metric) -> list[Pair]:
    """The two sides as the host's clock would have timed them. It is empty if that is the same."""
    power = -1 if units.is_rate(metric.unit) else int(units.parse(metric.unit).kind == "time")
    boots = (boot for side in pair for boot in side.boots.values())
    if not power or all(_clock_speed(boot) == 1 for boot in boots):
        return []

    def corrected(value: float | None, boot: Boot | None) -> float | None:
        return value / _clock_speed(boot) ** power if value and boot else value

    return [(_changed(pair[0], metric.name, corrected), _changed(pair[1], metric.name, corrected))]


def _clock_speed(boot: Boot) -> float:
    """Of the guest's clock over the host's. A jump of the wall clock spoils only one sample, which
    does not move a verdict, so only the monotonic clock counts."""
    match = re.search(r"monotonic clock counted (\d+\.\d) s in (\d+\.\d) s", boot.clock_problem)
    return max(float(match[1]), 0.1) / max(float(match[2]), 0.1) if match else 1.0


def _changed(
    side: SideResults, row: str, change: Callable[[float | None, Boot | None], float | None]
) -> SideResults:
    """A copy of the side with only this row. `change` gives each sample's new value."""
    rounds = {}
    for key, one in side.rounds[row].items():
        by_part = {
            part: in_boot._replace(
                samples=[
                    msgspec.structs.replace(sample, value=change(sample.value, in_boot.boot))
                    for sample in in_boot.samples
                ]
            )
            for part, in_boot in one.by_part.items()
        }
        values = [sample.value for in_boot in by_part.values() for sample in in_boot.samples]
        if not by_part:  # its samples are from a file
            values = [change(value, None) for value in (*one.values, *[None] * len(one.errors))]
        rounds[key] = Round([v for v in values if v is not None], [], by_part, one.benchmark)
    return dataclasses.replace(side, rounds={row: rounds})
