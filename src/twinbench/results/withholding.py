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

from twinbench.compat import misread
from twinbench.model import units
from twinbench.model.run_data import Boot
from twinbench.model.suite import Benchmark, Metric, may_read, may_write_anywhere
from twinbench.results.pooling import Round, SideResults
from twinbench.results.run import Run
from twinbench.stats import estimates

# The reasons, as the JSON report names them:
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
# Lower limits would catch more first runs, and mistake more noise for one. Chosen by judgement.
_FAR_SLOWER, _MORE_SECONDS, _MORE_PROCESSOR_SECONDS = 2, 0.05, 0.015


class Withheld(NamedTuple):
    """Why a row has no verdict: a key for programs, and a cause for people."""

    reason: Reason
    cause: str  # in words, to follow "no verdict: "


def why_unfit(pair: Pair, row: str) -> Withheld | None:
    """Returns why a row's numbers cannot be compared at all, or None if they can."""
    for side in pair:
        for run, item in _runs_of_row(side, row):
            on_side = item.on(side.settings) if side.settings else item
            if cause := misread.timed_with_traps(run, item, on_side.run, side.name):
                return Withheld("traps", cause)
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


def edited_before(sides: Sequence[SideResults], row: str) -> list[str]:
    """Returns the earlier benchmarks that could have left this row different files in each run.

    Such a benchmark runs before the row, may leave files, and is defined differently in the runs. A
    benchmark that one run lacks counts too, unless that run skipped it or used `--only`.
    """
    measured = {run.plan.id: (run, item) for side in sides for run, item in _runs_of_row(side, row)}
    if len(measured) < 2 or not any(may_read(item) for _, item in measured.values()):
        return []
    earlier = [(run, _earlier_benchmarks(run, item)) for run, item in measured.values()]
    leaving = (name for run, own in earlier for name in own if _may_leave_files(run, own[name]))

    def definitions(name: str) -> set[str | None]:
        return {
            own[name].definition() if name in own else None
            for run, own in earlier
            if name in own or not (run.plan.options.only or name in run.suite.skipped)
        }

    return [name for name in dict.fromkeys(leaving) if len(definitions(name)) > 1]


def is_far_slower(first: float, repeat: float, *, more_processor_seconds: float = 0) -> bool:
    """Whether a first run took so much longer than its repeat that it must have done more work.

    Both times are in seconds. `more_processor_seconds` is the extra processor time of the first.
    """
    is_more = first - repeat > _MORE_SECONDS or more_processor_seconds > _MORE_PROCESSOR_SECONDS
    return first > _FAR_SLOWER * repeat and is_more


def with_failures_filled_in(pair: Pair, row: str) -> list[Pair]:
    """Returns two copies of the pair, in which the failed samples have extreme values.

    One copy has the lowest ratio that the failures could hide, and the other has the highest. The
    list is empty if no sample failed.
    """
    if not any(side.errors(row) for side in pair):
        return []
    seen = [value for side in pair for one in side.rounds_of(row) for value in one.values]
    low, high = estimates.extreme_values(seen)

    def filled(side: SideResults, missing: float) -> SideResults:
        return _with_changed_values(side, row, lambda value, _: missing if value is None else value)

    return [(filled(pair[0], a), filled(pair[1], b)) for a, b in ((low, high), (high, low))]


def by_the_hosts_clock(pair: Pair, metric: Metric) -> list[Pair]:
    """Returns one copy of the pair, with the values that the host's clock would have given.

    The list is empty if the clocks agreed, or if the row is neither a time nor a rate.
    """
    power = -1 if units.is_rate(metric.unit) else int(units.parse(metric.unit).kind == "time")
    boots = (boot for side in pair for boot in side.boots.values())
    if not power or all(_clock_speed(boot) == 1 for boot in boots):
        return []

    def corrected(value: float | None, boot: Boot | None) -> float | None:
        return value / _clock_speed(boot) ** power if value and boot else value

    return [
        (
            _with_changed_values(pair[0], metric.name, corrected),
            _with_changed_values(pair[1], metric.name, corrected),
        )
    ]


def _runs_of_row(side: SideResults, row: str) -> Iterator[tuple[Run, Benchmark]]:
    """Yields the runs that gave this side rounds of the row, each with the row's benchmark."""
    for run_id in dict.fromkeys(run_id for run_id, _ in side.rounds.get(row, ())):
        if run_id in side.origins:
            run = side.origins[run_id][0]
            yield run, run.suite.by_row()[row]


def _mixes_first_runs(side: SideResults, row: str) -> bool:
    """Whether the first sample of each boot is far slower than the others, as a cold build is.

    Only timed benchmarks that may write files are checked. One with a warm-up is exempt. So is one
    with `before`, because there the user has said what to undo between samples.
    """
    repeated = [
        in_boot.values
        for one in side.rounds_of(row)
        if (item := one.benchmark) and item.is_timed and row == item.metrics()[0].name
        if not (item.warmup or item.before) and may_write_anywhere(item)
        for in_boot in one.by_part.values()
        if len(in_boot.values) > 1
    ]
    return bool(repeated) and is_far_slower(
        statistics.median(values[0] for values in repeated),
        statistics.median(value for values in repeated for value in values[1:]),
    )


def _earlier_benchmarks(run: Run, item: Benchmark) -> dict[str, Benchmark]:
    every = run.suite.benchmarks
    return {one.name: one for one in every[: every.index(item)]}


def _may_leave_files(run: Run, item: Benchmark) -> bool:
    is_tidy = any(item.name in boot.left_no_files for boot in run.boots.values())
    return may_write_anywhere(item) and not is_tidy


def _clock_speed(boot: Boot) -> float:
    """Returns the speed of the guest's clock over the host's, as read from `Boot.clock_problem`.

    Only the monotonic clock counts. A jump of the wall clock spoils only one sample, and that does
    not move a verdict.
    """
    match = re.search(r"monotonic clock counted (\d+\.\d) s in (\d+\.\d) s", boot.clock_problem)
    return max(float(match[1]), 0.1) / max(float(match[2]), 0.1) if match else 1.0


def _with_changed_values(
    side: SideResults, row: str, change: Callable[[float | None, Boot | None], float | None]
) -> SideResults:
    """Returns a copy of the side with only this row. `change` gives each sample's new value."""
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
