"""Profiling each side in a boot of its own, after the measured rounds. None of it is a sample."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core import command_line, compression, limits, privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.guest import readings, unmeasured
from twinbench.guest.channel import OutOfTimeError
from twinbench.guest.records import StepResult
from twinbench.guest.script import tool_field
from twinbench.measure.boots import BootRecorder
from twinbench.measure.schedule import CostModel, seconds_spent
from twinbench.measure.testbed import Testbed
from twinbench.model import suite
from twinbench.model.run_data import Profile
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results.run import INTERRUPTED, Run, load_profile, save_profile

# A profile that nobody asked for gets this share of the run's time. No boot would fit in a tenth
# of a very short run.
_SHARE, _LEAST_SECONDS = 0.1, 2.0
_PLANNED = 0.7  # of that; the rest is for estimates that fall short
_MOST_SAMPLES, _LEAST_SAMPLES = 4000, 1000  # of a row; the fewer are enough for a slow guest
_MOST_REPEATS, _MOST_RECORDS = 500, 3
_PERF_STARTS = 1200  # starting perf and resolving symbols take about as long as so many samples
_NO_TIME = "it did not fit in a tenth of the run's time"


class _Row(NamedTuple):
    benchmark: Benchmark
    seconds: float  # for a sample, with all that comes before it
    busy: float  # the processor's, in a sample
    set_up: float


def after_rounds(run: Run, testbed: Testbed) -> None:
    """A lone side is profiled unasked, since it may never boot again."""
    asked, sides = run.plan.options.profile, run.plan.sides
    has_perf = bool(run.facts(tool_field("perf")))
    if asked == "no" or not (asked or (len(sides) == 1 and has_perf)):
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
            _Profiler(run, testbed, side, profile).fill(math.inf if asked else allowed)
        save_profile(run, side.name, profile)
        for reason in dict.fromkeys(profile.missing.values()):
            names = ", ".join(name for name, why in profile.missing.items() if why == reason)
            command = command_line.command("bench", "--resume", run.folder, "--profile")
            remedy = f" To add it: {command}" if reason == _NO_TIME else ""
            reporter.note(f"There is no profile of {names} on {side.name}: {reason}.{remedy}")


class _Profiler:
    def __init__(self, run: Run, testbed: Testbed, side: Side, profile: Profile) -> None:
        self._run, self._side, self._profile = run, side, profile
        self._backend, self._recorder = testbed.backend(side.backend), BootRecorder(run, testbed)
        self._costs = CostModel(run, [side.name])
        self._hertz = self._backend.profile_hertz()
        self._start_seconds = _PERF_STARTS / self._hertz

    def fill(self, seconds: float) -> None:
        """Adds the benchmarks that the profile lacks, as far as the time allows."""
        deadline, rows = time.monotonic() + seconds, list(self._rows())
        self._profile.missing = {row.benchmark.name: _NO_TIME for row in rows}
        boots: dict[str, list[Benchmark]] = {}
        for item in self._planned(rows, _PLANNED * seconds - self._costs.overhead()):
            is_apart = item.uses in self._backend.boots_apart
            boots.setdefault(item.uses if is_apart else "", []).append(item)
        for items in boots.values():
            try:
                self._recorder.build(self._side)
                for step in self._recorder.run_unmeasured(self._side, items, deadline):
                    self._take(step)
            except OutOfTimeError:
                return
            except TwinbenchError as error:
                lacking = self._profile.missing.keys() & {item.name for item in items}
                self._profile.missing |= dict.fromkeys(lacking, self._shareable(error.message))

    def _rows(self) -> Iterator[_Row]:
        """Those that worked on this side, and have no profile yet."""
        for item in self._run.suite.benchmarks:
            cells = self._run.by_round().get((self._side.name, item.metrics()[0].name), {})
            samples = [s for cell in cells.values() for s in cell.samples if s.value is not None]
            is_wanted = item.name not in self._profile.stacks and item.uses != suite.VM_START
            if is_wanted and samples and (cost := self._costs.cost(item)):
                used = [s.usage.processor_seconds for s in samples if s.usage]
                busy = statistics.fmean(used) if used else cost.turn
                yield _Row(item, cost.turn, max(busy, 1e-4), cost.set_up)

    def _planned(self, rows: list[_Row], seconds: float) -> Iterator[Benchmark]:
        """Each row that fits runs once, the shortest first. They share the rest for repeats."""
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
            yield unmeasured.profiling(item.on(self._side), hertz, repeats)

    def _take(self, step: StepResult) -> None:
        name, profile = step.benchmark.name, self._profile
        if step.failure and name not in profile.stacks:
            said = process.last_lines(readings.visible(step.errors), 3)
            cause = f"{step.failure} under perf" + (f" ({said.strip()})" if said else "")
            profile.missing[name] = self._shareable(cause)
        elif step.attachment:
            stacks = b"".join(compression.capped(step.attached(), limits.PROFILE_BYTES))
            counts, has_kernel = unmeasured.stacks_in(stacks)
            profile.stacks[name] = dict(counts + Counter(profile.stacks.get(name)))
            profile.has_kernel = has_kernel
            profile.missing.pop(name, None)

    def _shareable(self, text: str) -> str:
        hidden = privacy.hide_names(text)
        return " ".join(privacy.printable(hidden).split())[:500].rstrip(".")
