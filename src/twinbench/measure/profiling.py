"""Profiling each side with perf, after the measured rounds.

Profiling slows a benchmark down, so it has boots of its own and adds no samples to the run. The
result is a count of call stacks for each benchmark, from which a report can say which functions
changed. In this file, a *stack sample* is one stack that perf records.
"""

import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core import command_line, compression, limits, privacy, process
from twinbench.core.english import listed
from twinbench.core.errors import TwinbenchError
from twinbench.guest import readings, unmeasured
from twinbench.guest.channel import OutOfTimeError
from twinbench.guest.records import StepResult
from twinbench.guest.script import tool_field
from twinbench.measure import builds
from twinbench.measure.boots import Booter
from twinbench.measure.schedule import CostModel, seconds_spent
from twinbench.measure.testbed import Testbed
from twinbench.model import suite
from twinbench.model.run_data import Profile
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, in_a_sentence
from twinbench.results.run import INTERRUPTED, Run, load_profile, save_profile

# These values trade the precision of a profile against its time. They were chosen by judgement.

# A profile that the user did not ask for gets this share of the run's time. It gets at least
# `_LEAST_SECONDS`, since no boot would fit into a tenth of a very short run.
_SHARE, _LEAST_SECONDS = 0.1, 2.0
# Only this share of the allowed time is planned. The rest is for estimates that are too low.
_PLANNED_SHARE = 0.7
# A benchmark is repeated until it gives about one second of stack samples, but a number within
# these limits. A slow guest samples at a low rate, and so stops at the lower one.
_MOST_SAMPLES, _LEAST_SAMPLES = 4000, 1000
# The most repeats of a benchmark. One with `before` or `idle` needs a new `perf record` for each
# repeat, which is slow, so it gets only `_MOST_RECORDS`.
_MOST_REPEATS, _MOST_RECORDS = 500, 3
# An estimate of the time to start perf and resolve symbols. It is given as a number of stack
# samples, so that it grows on a slow guest.
_PERF_STARTS = 1200

_NO_TIME = "it would have added more than a tenth to the run's time"


class _Row(NamedTuple):
    """A benchmark to profile, with the costs that its measured rounds showed."""

    benchmark: Benchmark
    seconds: float  # for one run, with its `before` and `idle`
    busy: float  # the processor seconds of one run
    set_up: float  # the seconds that it needs once in a boot


def after_rounds(run: Run, testbed: Testbed) -> None:
    """Profiles the run's sides, if that is wanted, and saves the profiles with the run.

    A run with one side is profiled by default, within a time limit. It may be the "before" of an
    upgrade, and then its system can never be booted again. If an old kernel took turns with that
    side, the two share the time.
    """
    asked, sides = run.plan.options.profile, run.plan.sides
    has_perf = bool(run.facts(tool_field("perf")))
    if asked == "no" or not (asked or (len(run.plan.own_sides) == 1 and has_perf)):
        return
    reporter = testbed.workspace.reporter
    if not has_perf:
        reporter.note("There is no profile, since the image lacks perf. Add it to `packages`.")
        return
    allowed = max(_SHARE * seconds_spent(run.boots.values()), _LEAST_SECONDS)
    wanted: list[tuple[Side, Profile]] = []
    for side in sides:
        profile = load_profile(run, side.name)
        if asked or set(profile.missing.values()) <= {INTERRUPTED}:
            # Saved before the first boot, so that a run which is stopped here counts as unfinished.
            lacking = (b.name for b in run.suite.benchmarks if b.name not in profile.stacks)
            profile.missing = dict.fromkeys(lacking, INTERRUPTED)
            save_profile(run, side.name, profile)
            wanted.append((side, profile))
    for side, profile in wanted:
        with reporter.progress(f"Profiling {side.name}", None, ""):
            _Profiler(run, testbed, side, profile).fill(math.inf if asked else allowed / len(sides))
        save_profile(run, side.name, profile)
        for reason in dict.fromkeys(profile.missing.values()):
            missing = (name for name, why in profile.missing.items() if why == reason)
            names = listed(list(map(in_a_sentence, missing)))
            text = f"There is no profile of {names} on '{side.name}': {reason}."
            if reason == _NO_TIME:
                resume = "bench", "--resume", run.folder, "--profile"
                text = command_line.suggestion(f"{text} To add it", *resume)
            reporter.note(text)


class _Profiler:
    """Fills in the profile of one side."""

    def __init__(self, run: Run, testbed: Testbed, side: Side, profile: Profile) -> None:
        self._run, self._side, self._profile = run, side, profile
        self._booter = Booter(run, testbed)
        self._costs = CostModel(run, [side.name])
        self._hertz = testbed.backend(side.backend).profile_hertz()
        self._start_seconds = _PERF_STARTS / self._hertz

    def fill(self, seconds: float) -> None:
        """Adds the benchmarks that the profile lacks, as far as the time allows."""
        deadline, rows = time.monotonic() + seconds, list(self._rows())
        self._profile.missing = {row.benchmark.name: _NO_TIME for row in rows}
        planned = self._planned(rows, _PLANNED_SHARE * seconds - self._costs.overhead())
        for items in self._booter.group_by_boot(self._side, planned):
            try:
                builds.build(self._booter, self._side)
                built = builds.find_built(self._run, self._booter.testbed.workspace, [self._side])
                for step in self._booter.run_unmeasured(self._side, items, built, deadline):
                    self._add_step(step)
            except OutOfTimeError:
                return
            except TwinbenchError as error:
                lacking = self._profile.missing.keys() & {item.name for item in items}
                self._profile.missing |= dict.fromkeys(
                    lacking, privacy.shareable_line(error.message)
                )

    def _rows(self) -> Iterator[_Row]:
        """Yields the benchmarks that worked on this side, and have no profile yet."""
        for item in self._run.suite.benchmarks:
            rounds = self._run.by_round().get((self._side.name, item.metrics()[0].name), {})
            samples = [s for one in rounds.values() for s in one.samples if s.value is not None]
            is_wanted = item.name not in self._profile.stacks and item.uses != suite.VM_START
            if is_wanted and samples and (cost := self._costs.cost(item)):
                used = [s.usage.processor_seconds for s in samples if s.usage]
                busy = statistics.fmean(used) if used else cost.turn
                yield _Row(item, cost.turn, max(busy, 1e-4), cost.set_up)

    def _planned(self, rows: list[_Row], seconds: float) -> Iterator[Benchmark]:
        """Yields the benchmarks that fit into `seconds`, each rewritten to run under perf.

        Time for one run is given to the shortest benchmarks first. Those that fit share the rest of
        the time equally, for repeats. A long benchmark is sampled at a lower rate, which limits the
        size of its profile.
        """
        fitting: list[_Row] = []
        for row in sorted(rows, key=lambda row: row.set_up + row.seconds):
            if (once := row.set_up + row.seconds + self._start_seconds) <= seconds:
                fitting.append(row)
                seconds -= once
        wanted = min(max(self._hertz, _LEAST_SAMPLES), _MOST_SAMPLES) / self._hertz
        for row in filter(fitting.__contains__, rows):
            item, each, most = row.benchmark, row.seconds, _MOST_REPEATS
            if item.before or item.idle:
                each, most = each + self._start_seconds, _MOST_RECORDS
            spare = min(seconds / len(fitting), 4 * wanted)
            repeats = min(math.ceil(wanted / row.busy), 1 + int(spare / each), most)
            hertz = min(math.ceil(_MOST_SAMPLES / (repeats * row.busy)), self._hertz)
            yield unmeasured.under_perf(item.on(self._side), hertz, repeats)

    def _add_step(self, step: StepResult) -> None:
        """Adds the step's stacks to the profile, or else the reason why it has none."""
        name, profile = step.benchmark.name, self._profile
        if step.failure and name not in profile.stacks:
            errors = process.last_lines(readings.visible(step.errors), 3)
            cause = f"{step.failure} under perf" + (f" ({errors.strip()})" if errors else "")
            profile.missing[name] = privacy.shareable_line(cause)
        elif step.attachment:
            stacks = b"".join(compression.capped(step.attached(), limits.PROFILE_BYTES))
            counts, has_kernel = unmeasured.stacks_in(stacks)
            profile.stacks[name] = dict(counts + Counter(profile.stacks.get(name)))
            profile.has_kernel = has_kernel
            profile.missing.pop(name, None)
