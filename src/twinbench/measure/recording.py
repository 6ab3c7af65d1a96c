"""One measured boot: giving the guest its job, and saving the boot and its samples with the run.

Each sample is saved as soon as it arrives, so a run that is stopped loses almost nothing.
"""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from twinbench.backends import host_state
from twinbench.backends.base import Guest
from twinbench.core import privacy, process
from twinbench.core.english import listed
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.channel import OutOfTimeError
from twinbench.guest.readings import visible
from twinbench.guest.records import Delay, Pause, Repeat, StepResult
from twinbench.guest.remedies import is_home_full, remedy_for_missing_in
from twinbench.guest.script import BootJob
from twinbench.guest.steps import DISK_FULL
from twinbench.measure import builds, harness, schedule
from twinbench.measure.boots import QUOTED_LINES, Booter, restart_error
from twinbench.measure.schedule import Batch
from twinbench.measure.trials import Trials
from twinbench.model import FORMAT, flags, values
from twinbench.model.run_data import ABSENT, Boot, HostState, Rest, Sample
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Metric, in_a_sentence, may_write_anywhere
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace

# These values were all chosen by judgement, and not measured.

# A backend calls a boot *spoiled* if something outside disturbed it, and the boot is then repeated.
# More tries would outlast a longer disturbance, but take longer to report a permanent one.
_MOST_SPOILED_IN_A_ROW = 3
# The guest pauses for 0.1 s while the host times its controls. If the host learns of the pause more
# than this many seconds late, it skips them, because they would overlap the next sample.
_LATEST_CONTROL_START = 0.03
# Waiting for a busy host gives quieter samples, but uses the run's time. These limit the wait
# before one boot (TWINBENCH_CALM_SECONDS overrides that), and the share of the run that all waits
# may use.
_WAIT_SECONDS = 5.0
_MOST_WAITING_SHARE = 0.05
# Interleaved sides reuse a probe of the host for this long. Their boots can be so short that a
# probe before each would use much of the time.
_PROBE_REUSE_SECONDS = 5.0
# If a suite prints more numbers than this, the user is shown only how the first was read. More
# lines would show more wrong patterns, but bury the other notes.
_MOST_READINGS_SHOWN = 3

# By a benchmark's name: its turns. Each turn is an order of the indexes of the boot's sides.
Turns = Mapping[str, Sequence[Sequence[int]]]


@dataclass
class _BootTimes:
    """Where a boot's time went. The schedule estimates the cost of later batches from this."""

    seconds: list[dict[str, float]]  # for each side, by benchmark, on the host's clock
    set_up: list[dict[str, float]]  # the part of `seconds` that is spent only once in a boot
    busy: float = 0.0  # the seconds inside all steps, on the guest's clock
    rests: list[Rest] = field(default_factory=list)

    def add(self, step: StepResult, seconds: float) -> None:
        name = step.benchmark.name
        self.busy += step.seconds
        for table in (self.seconds, self.set_up) if step.is_set_up else (self.seconds,):
            table[step.side][name] = round(table[step.side].get(name, 0) + seconds, 6)


class BootRecorder:
    """Does the measured boots of a run. `on_sample` is told of each sample, to show progress."""

    def __init__(
        self, booter: Booter, trials: Trials, on_sample: Callable[[Benchmark], None]
    ) -> None:
        run, workspace = booter.run, booter.testbed.workspace
        self._run, self._booter, self._trials, self._on_sample = run, booter, trials, on_sample
        self._reporter = workspace.reporter
        self._host = _HostWatch(workspace.reporter, run.plan.budget.seconds or 0)
        self._failures = _FailureNotes(run, workspace)
        self._same_output = _SameOutput(run)
        self._rows_noted = {row for _, row in run.by_round()}  # they need no note to the user
        self._readings = _ReadingNotes(run, workspace)
        self._spoiled_in_a_row = 0
        # The saved boots account for the run's time up to this moment, on the monotonic clock.
        # The next boot records the time since then as its `lead`.
        self.counted_until = time.monotonic()
        self.trial_seconds = 0.0  # the part of that time that went into trial runs

    def record(
        self,
        sides: Sequence[Side],
        batch: Batch,
        benchmarks: Sequence[Benchmark],
        turns: Turns,
        deadline: float,
    ) -> bool:
        """Measures the benchmarks in one boot that the sides share. Each side gets a `Boot` record.

        Returns False, with nothing measured, if the guest cannot make the views that the job needs.
        The caller must then boot again. Raises if the boot gave no sample, not even a failed one,
        unless the deadline has passed or the boot was spoiled and may be repeated.
        """
        run, booter, side = self._run, self._booter, sides[0]
        job = self._job(sides, benchmarks, turns)
        system = booter.check_ready(job)
        host = self._host.before_boot(interleaved=len(run.plan.sides) > 1)
        started, clock, earlier = time.time(), time.monotonic(), len(run.samples)
        with contextlib.ExitStack() as afterwards, booter.boot(job, system) as (guest, facts):
            records = guest.records
            if not records.keeps_sides_apart:
                booter.stop_using_views(guest, side)
                return False
            boots = []
            for index, one in enumerate(sides):
                boots.append(
                    Boot(
                        number=run.next_boot(),
                        side=one.name,
                        round=batch.round,
                        part=batch.part,
                        started=started,
                        lead=round(clock - self.counted_until, 3),
                        trial_seconds=round(self.trial_seconds, 3),
                        fingerprint=facts | records.side_facts(index),
                        host=host,
                        notes=guest.notes,
                    )
                )
                run.save_boot(boots[-1])
                self.trial_seconds = 0.0  # sides that share the boot must not count it again
            # A backend may call the boot spoiled while it stops the guest. So this check runs after
            # that, and also after Ctrl-C.
            afterwards.callback(self._discard_if_spoiled, guest, boots)
            records.cut_off_at(deadline)
            boot_times = self._read_steps(guest, sides, boots)
            booter.leftovers.learn(sides, records.leftovers)
        run.sync()
        self._count_spoiled(guest)
        self.counted_until = time.monotonic()
        self._save_ending(guest, boots, self.counted_until - clock, boot_times)
        if guest.spoiled:
            return True
        booter.checks.require_unchanged_system(side)
        if records.changed_boot():
            raise restart_error(guest)
        has_any = any(s.last or run.plan.method.divides_rounds for s in run.samples[earlier:])
        if not has_any and time.monotonic() < deadline:
            hint = f"Its output is in {run.log_path(boots[0].number)}"
            raise records.lost or TwinbenchError("the guest finished no benchmark", hint)
        if records.lost:
            self._reporter.note(f"{records.lost.message}\n{records.lost.hint}")
        return True

    def _job(self, sides: Sequence[Side], benchmarks: Sequence[Benchmark], turns: Turns) -> BootJob:
        plan, leftovers, stretches = self._run.plan, self._booter.leftovers, []
        if plan.method.mixes_benchmarks:
            counts = {name: len(orders) for name, orders in turns.items()}
            stretches = schedule.interleave_benchmarks(
                benchmarks, counts, lambda b: leftovers.keeps_order(sides, benchmarks, b)
            )
        built = builds.find_built(self._run, self._booter.testbed.workspace, sides)
        return dataclasses.replace(
            self._booter.new_job(sides, benchmarks, built),
            turns=turns,
            repeats_earlier_once=not plan.has_full_rounds,
            stretches=stretches,
            pauses_for_controls=plan.method.times_controls
            and plan.kind == "bench"
            and len(plan.own_sides) == 1,
            times_in_hundredths=plan.times_in_hundredths,
            warm_ups=self._trials.warm_ups(sides, benchmarks),
            known_failures=self._trials.known_failures(),
            digests_output=plan.options.same_output,
            checked_for_leftovers=leftovers.to_survey(sides),
        )

    def _read_steps(self, guest: Guest, sides: Sequence[Side], boots: Sequence[Boot]) -> _BootTimes:
        """Saves each sample as it arrives, and times the controls while the guest pauses."""
        processors = [self._booter.checks.go_processors(side) for side in sides]
        boot_times = _BootTimes([{} for _ in boots], [{} for _ in boots])
        previous = time.monotonic()
        with contextlib.suppress(OutOfTimeError):
            for step in guest.records.steps():
                if guest.spoiled:
                    break
                if isinstance(step, Pause):
                    if time.monotonic() - step.began < _LATEST_CONTROL_START:
                        boot_times.rests.append(host_state.time_controls())
                    continue
                if isinstance(step, Delay):
                    self._booter.note_delay(step)
                    continue
                assert not isinstance(step, Repeat), "only a trial run has those"
                now = time.monotonic()
                boot_times.add(step, now - previous)
                previous = now
                boot = boots[step.side]
                step, without_row = harness.with_results(step, processors[step.side])
                self._note_results_without_row(without_row, boot.side)
                checked = self._same_output.checked(step, boot.side)
                self._save(checked, boot, len(boot_times.rests))
        return boot_times

    def _note_results_without_row(self, without_row: Sequence[str], side: str) -> None:
        if names := [name for name in without_row if name not in self._rows_noted]:
            self._rows_noted.update(names)
            self._reporter.note(
                f"Not compared, since the trial run did not give these results: {listed(names)} on "
                f"'{side}'."
            )

    def _save(self, step: StepResult, boot: Boot, rests: int) -> None:
        """Saves a step's log and its samples. `rests` counts the boot's pauses before it."""
        self._run.log(boot.number, privacy.hide_names(step.log))
        if first := step.first_run:
            alone = step._replace(position=0, last=True)
            metric = step.benchmark.first_run_metric()
            self._run.add([_sample(alone, boot, rests, metric, first.value, first.resolution)])
        if step.readings:
            self._run.add(_samples(step, boot, rests))
            self._on_sample(step.benchmark)
            self._readings.note(step)
        self._failures.note(step, boot.side, self._run.log_path(boot.number))

    def _count_spoiled(self, guest: Guest) -> None:
        """Raises when so many boots in a row were spoiled that another try is pointless."""
        self._spoiled_in_a_row = self._spoiled_in_a_row + 1 if guest.spoiled else 0
        if guest.spoiled and self._spoiled_in_a_row >= _MOST_SPOILED_IN_A_ROW:
            message = f"{self._spoiled_in_a_row} boots in a row did not count"
            raise TwinbenchError(f"{message}: {guest.spoiled.message}", guest.spoiled.hint)

    def _save_ending(
        self, guest: Guest, boots: Sequence[Boot], seconds: float, boot_times: _BootTimes
    ) -> None:
        """Saves each side's `Boot` record again, with what is known only after the boot."""
        records = guest.records
        restart = "the boot id changed during the round" if records.changed_boot() else ""
        for side, boot in enumerate(boots):
            ended = msgspec.structs.replace(
                boot,
                seconds=round(seconds, 3),
                seconds_in_benchmarks=round(boot_times.busy, 3),
                seconds_by_benchmark=boot_times.seconds[side],
                set_up_by_benchmark=boot_times.set_up[side],
                rests=tuple(boot_times.rests),
                left_no_files=tuple(name for name, left in records.leftovers.items() if not left),
                stolen=records.stolen() if guest.counts_stolen_time else None,
                clock_problem=records.clock_problem(),
                invalid=self._run.boots[boot.number].invalid or restart,
            )
            self._run.save_boot(ended)

    def _discard_if_spoiled(self, guest: Guest, boots: Sequence[Boot]) -> None:
        if not (spoiled := guest.spoiled):
            return
        for boot in boots:
            self._run.save_boot(msgspec.structs.replace(boot, invalid=spoiled.message))
            self._reporter.note(
                f"Round {boot.round} of '{boot.side}' does not count: {spoiled.message}."
            )
        self._reporter.note(spoiled.hint)


def _samples(step: StepResult, boot: Boot, rests: int) -> list[Sample]:
    """Returns one sample for each row that the step gives a value for."""
    metrics = step.benchmark.metrics()
    resolutions = step.resolutions or [0.0] * len(metrics)
    readings = zip(metrics, step.readings, resolutions, strict=True)
    return [_sample(step, boot, rests, *reading) for reading in readings]


def _sample(
    step: StepResult,
    boot: Boot,
    rests: int,
    metric: Metric,
    reading: float | str,
    resolution: float,
) -> Sample:
    """`reading` is the value, or a text that says why there is none."""
    return Sample(
        format=FORMAT,
        boot=boot.number,
        side=boot.side,
        round=boot.round,
        benchmark=metric.name,
        index=step.position,
        value=None if isinstance(reading, str) else reading,
        unit=metric.unit,
        error=reading if isinstance(reading, str) else "",
        absent=reading == ABSENT,
        resolution=resolution,
        rests=rests,
        last=step.last,
        usage=step.usage,
        digest=step.digest,
    )


class _HostWatch:
    """Probes the host's load before each boot, and waits briefly if the host is busy."""

    def __init__(self, reporter: Reporter, budget: float) -> None:
        """`budget` is the run's time in seconds, or 0 if it has no limit."""
        self._reporter = reporter
        chosen = flags.variable("TWINBENCH_CALM_SECONDS", lambda text: values.number(text, 0, 3600))
        self._patience = _WAIT_SECONDS if chosen is None else chosen
        if budget:
            self._patience = min(self._patience, _MOST_WAITING_SHARE * budget)
        self._latest: tuple[float, HostState] | None = None
        self._may_wait_at = 0.0

    def before_boot(self, *, interleaved: bool) -> HostState:
        """Returns the state of the host, to be saved with the boot.

        Interleaved sides meet the same load, so a recent probe is good enough for them.
        """
        if (
            interleaved
            and self._latest
            and time.monotonic() - self._latest[0] < _PROBE_REUSE_SECONDS
        ):
            return self._latest[1]
        state = host_state.probe()
        if state.is_busy and self._patience and time.monotonic() >= self._may_wait_at:
            state = self._wait()
        self._latest = time.monotonic(), state
        return state

    def _wait(self) -> HostState:
        started, state = time.monotonic(), host_state.probe()
        if state.is_busy:  # a second probe agrees, so it was not a brief spike
            self._reporter.note(
                f"Other programs keep {state.load:.1f} of {state.processors} processors busy, "
                f"which would disturb the measurement. Waiting up to {self._patience:g} s."
            )
        while state.is_busy and time.monotonic() - started < self._patience:
            time.sleep(0.25)
            state = host_state.probe()
        if state.is_busy:
            self._reporter.note("The host is still busy. Going on anyway, and recording its load.")
            self._patience = 0  # waiting did not help, so do not wait again in this command
        # Put off the next wait until this one is only the allowed share of the time.
        self._may_wait_at = time.monotonic() + (time.monotonic() - started) / _MOST_WAITING_SHARE
        return state


class _ReadingNotes:
    """Shows each row's first value with its line of output, so that a wrong pattern is seen."""

    def __init__(self, run: Run, workspace: Workspace) -> None:
        self._workspace = workspace
        self._seen = {row for _, row in run.by_round()}
        own = (item for item in run.suite.benchmarks if may_write_anywhere(item))
        self._count = sum(part.read == "number" for item in own for part in item.parts())
        self._has_shown_one = False

    def note(self, step: StepResult) -> None:
        for item, value, line in zip(
            step.benchmark.parts(), step.readings, step.lines, strict=False
        ):
            if item.read != "number" or item.name in self._seen or isinstance(value, str):
                continue
            self._seen.add(item.name)
            is_brief = self._count > _MOST_READINGS_SHOWN and not self._workspace.verbose
            is_bare_number = not line.strip("0123456789. ")  # which cannot be misread
            if is_bare_number or (is_brief and self._has_shown_one):
                continue
            self._has_shown_one = True
            text = f"{item.name}: read {value:.12g} {item.unit} from: {line}"
            if is_brief:
                text = f"Reading {self._count} numbers (--verbose shows each), such as {text}"
            self._workspace.reporter.note(text)


class _FailureNotes:
    """Tells the user about failed samples, without repeating itself."""

    def __init__(self, run: Run, workspace: Workspace) -> None:
        self._run, self._workspace = run, workspace
        self._named: set[tuple[str, str]] = set()  # pairs of side and benchmark
        self._shown: set[tuple[str, str, str]] = set()  # each a benchmark, a cause and its errors

    def note(self, step: StepResult, side: str, log: Path) -> None:
        """Shows a benchmark's first failure on a side, unless another side had the same one.

        The report will count them all.
        """
        name, cause = step.benchmark.name, step.failure
        if not cause or (side, name) in self._named:
            return
        self._named.add((side, name))
        errors = privacy.printable(process.last_lines(visible(step.errors), QUOTED_LINES))
        if (name, cause, errors) in self._shown:
            return
        self._shown.add((name, cause, errors))
        subject = in_a_sentence(name)
        if self._run.plan.sides[1:]:
            subject = f"On '{side}', {subject}"
        lines = [f"{subject} failed: {cause}. See {log}", *filter(None, [errors])]
        home = self._workspace.home.root
        if is_home_full(self._workspace.home):
            lines.append(
                f"The disk that holds {home} is full. Free some space, or run `twinbench clean`."
            )
        elif cause.startswith(DISK_FULL):
            lines.append("Free some disk space, or let the benchmarks remove their files.")
        elif remedy := remedy_for_missing_in(visible(step.errors)):
            lines.append(privacy.printable(remedy))
        self._workspace.reporter.note("\n".join(lines))


class _SameOutput:
    """Implements `--same-output`: every sample must print what the baseline's first one printed.

    Outputs are compared by their hashes, which are saved, so the check goes on after `--resume`.
    The baseline's text is kept only in memory, to show the first line that differs.
    """

    def __init__(self, run: Run) -> None:
        self._baseline = run.plan.sides[0].name if run.plan.sides else ""
        self._digests = {
            sample.benchmark: sample.digest
            for sample in reversed(run.samples)
            if sample.side == self._baseline and sample.digest and not sample.error
        }
        self._texts: dict[str, str | None] = {}

    def checked(self, step: StepResult, side: str) -> StepResult:
        """Returns the step, turned into a failure if its output differs.

        A benchmark that prints its own measurement is not checked, since that always differs.
        """
        if step.failure or not (step.digest and step.benchmark.is_timed):
            return step
        row = step.benchmark.metrics()[0].name
        if side == self._baseline and self._digests.setdefault(row, step.digest) == step.digest:
            self._texts[row] = None if step.cut_output else step.output
        if self._digests.get(row, step.digest) == step.digest:
            return step
        other = (
            "its own first sample's" if side == self._baseline else f"that of '{self._baseline}'"
        )
        expected = None if step.cut_output else self._texts.get(row)
        cause = f"its output differs from {other}{_first_difference(expected, step.output)}"
        return step._replace(readings=[cause] * len(step.readings))


def _first_difference(expected: str | None, found: str) -> str:
    """Describes the first short line that differs, as the end of a sentence, or returns "".

    `expected` is None if the whole of both outputs is not available.
    """
    if expected is None:
        return ""
    pairs = itertools.zip_longest(expected.splitlines(), found.splitlines(), fillvalue="")
    for number, (one, other) in enumerate(pairs, 1):
        if one != other and max(len(one), len(other)) <= 100:
            return privacy.printable(f": line {number} is '{other}' in place of '{one}'")
    return ""
