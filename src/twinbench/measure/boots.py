"""One boot: its job, and saving its samples as they come."""

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from twinbench.backends import host_state
from twinbench.backends.base import Backend, Guest, Upgradable
from twinbench.core import privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest import fingerprint
from twinbench.guest.channel import OutOfTimeError
from twinbench.guest.readings import visible
from twinbench.guest.records import Delay, Pause, Repeat, StepResult
from twinbench.guest.script import PATIENCE, SCRATCH, BootJob
from twinbench.guest.steps import DISK_FULL, is_home_full, remedy_for_missing_in
from twinbench.measure import harness, schedule, trials
from twinbench.measure.builds import Builds
from twinbench.measure.leftovers import Leftovers
from twinbench.measure.schedule import Batch
from twinbench.measure.testbed import Testbed
from twinbench.measure.trials import Trials
from twinbench.model import FORMAT, flags, run_data, values, work
from twinbench.model.run_data import ABSENT, Boot, Fingerprint, HostState, Rest, Sample
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Metric, may_write_anywhere
from twinbench.results import comparable
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work.copies import require_stored

# --------------------------------------------------------------------------------------------------
# Telling the user about failed samples, without saying the same thing again and again.


_LINES = 5
_DELAYS = {
    "prepare": (
        "`prepare` is still running",
        "Start a server with `&` at the end of its line. A build belongs in `build`.",
    ),
    "ready": ("`ready` has not succeeded yet", "Check that it asks where the server listens."),
}


class FailureNotes:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._named: set[tuple[str, str]] = set()  # by side and benchmark
        self._quoted: set[tuple[str, str]] = set()  # by benchmark and standard error
        self._delayed: set[str] = set()

    def take(self, step: StepResult, side: str, log: Path) -> None:
        """Notes a benchmark's first failure on each side. The report counts them all."""
        name, cause = step.benchmark.name, step.failure
        if not cause or (side, name) in self._named:
            return
        self._named.add((side, name))
        lines = [f"{name} failed: {cause}. See {log}"]
        errors = privacy.printable(process.last_lines(visible(step.errors), _LINES))
        if errors and (name, errors) not in self._quoted:
            self._quoted.add((name, errors))
            lines.append(errors)
        home = self._workspace.home.root
        if is_home_full(self._workspace.home):
            lines.append(f"The disk that holds {home} is full. Free some space, or run `clean`.")
        elif cause.startswith(DISK_FULL):
            lines.append("Free some disk space, or let the benchmarks remove their files.")
        elif remedy := remedy_for_missing_in(visible(step.errors)):
            lines.append(privacy.printable(remedy))
        self._workspace.reporter.note("\n".join(lines))

    def take_delay(self, delay: Delay) -> None:
        """Once for each benchmark. Our own Go builds read their sources, which may take a while."""
        item = delay.benchmark
        if item.name in self._delayed or not may_write_anywhere(item):
            return
        self._delayed.add(item.name)
        said = privacy.printable(process.last_lines(visible(delay.output), _LINES))
        state, advice = _DELAYS["ready" if delay.step == "ready" else "prepare"]
        self._workspace.reporter.note(
            f"{item.name}: after {PATIENCE} s, {state}. It has up to {item.timeout} s. "
            + (f"Its last output:\n{said}" if said else "It has printed nothing.")
            + f"\n{advice}"
        )


# --------------------------------------------------------------------------------------------------
# `--same-output`: failing each sample that prints something else than the baseline's first.


class SameOutput:
    def __init__(self, run: Run) -> None:
        self._baseline = run.plan.sides[0].name if run.plan.sides else ""
        self._digests = {
            sample.benchmark: sample.digest
            for sample in reversed(run.samples)
            if sample.side == self._baseline and sample.digest and not sample.error
        }
        self._texts: dict[str, str | None] = {}

    def checked(self, step: StepResult, side: str) -> StepResult:
        """A benchmark that prints its own measurement never prints the same, so it is let be."""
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
    """`expected` is None if either output is so long that only its end is at hand."""
    if expected is None:
        return ""
    pairs = itertools.zip_longest(expected.splitlines(), found.splitlines(), fillvalue="")
    for number, (one, other) in enumerate(pairs, 1):
        if one != other and max(len(one), len(other)) <= 100:
            return privacy.printable(f": line {number} is '{other}' in place of '{one}'")
    return ""


# --------------------------------------------------------------------------------------------------
# Following a boot as it goes: saving each sample, and timing the controls while it rests.


_LATEST_START = 0.03  # seconds into a rest; later, the controls would run into the next sample


@dataclass
class BootTimes:
    """What a boot's time went into. The lists of tables have one for each side."""

    seconds: list[dict[str, float]]  # by benchmark
    set_up: list[dict[str, float]]  # the part of that which is done once in a boot
    busy: float = 0.0  # in the steps themselves, by the guest's clock
    rests: list[Rest] = field(default_factory=list)

    def count(self, step: StepResult, seconds: float) -> None:
        name = step.benchmark.name
        self.busy += step.seconds
        for table in (self.seconds, self.set_up) if step.is_set_up else (self.seconds,):
            table[step.side][name] = round(table[step.side].get(name, 0) + seconds, 6)


class SampleRecorder:
    def __init__(
        self, run: Run, workspace: Workspace, on_sample: Callable[[Benchmark], None]
    ) -> None:
        self._run, self._reporter, self._on_sample = run, workspace.reporter, on_sample
        self._failures = FailureNotes(workspace)
        self._same_output = SameOutput(run)
        self._shown = {row for _, row in run.by_round()}

    def follow(self, guest: Guest, boots: Sequence[Boot], processors: Sequence[str]) -> BootTimes:
        """For each side of the guest's job, `boots` has a record and `processors` GOMAXPROCS."""
        boot_times, previous = BootTimes([{} for _ in boots], [{} for _ in boots]), time.monotonic()
        with contextlib.suppress(OutOfTimeError):
            for step in guest.records.steps():
                if guest.spoiled:
                    break
                if isinstance(step, Pause):
                    if time.monotonic() - step.began < _LATEST_START:
                        boot_times.rests.append(host_state.timed())
                    continue
                if isinstance(step, Delay):
                    self.tell_of_delay(step)
                    continue
                assert not isinstance(step, Repeat), "only a trial has those"
                now = time.monotonic()
                boot_times.count(step, now - previous)
                previous = now
                boot = boots[step.side]
                step, without_row = harness.with_results(step, processors[step.side])
                self._tell_of_results(without_row, boot.side)
                checked = self._same_output.checked(step, boot.side)
                self._save(checked, boot, len(boot_times.rests))
        return boot_times

    def tell_of_delay(self, delay: Delay) -> None:
        self._failures.take_delay(delay)

    def _tell_of_results(self, without_row: Sequence[str], side: str) -> None:
        if names := [name for name in without_row if name not in self._shown]:
            self._shown.update(names)
            self._reporter.note(
                f"Not compared, since the run began without them: {', '.join(names)} on {side}."
            )

    def _save(self, step: StepResult, boot: Boot, rests: int) -> None:
        self._run.log(boot.number, privacy.hide_names(step.log))
        if first := step.first_run:
            alone = step._replace(position=0, last=True)
            metric = step.benchmark.first_run_metric()
            self._run.add([_sample(alone, boot, rests, metric, first.value, first.resolution)])
        if step.readings:
            self._run.add(_samples(step, boot, rests))
            self._on_sample(step.benchmark)
            self._show_first_reading(step)
        self._failures.take(step, boot.side, self._run.log_path(boot.number))

    def _show_first_reading(self, step: StepResult) -> None:
        """So that the user sees at once if a pattern takes the wrong number."""
        for item, value, line in zip(
            step.benchmark.parts(), step.readings, step.lines, strict=False
        ):
            if item.read != "number" or item.name in self._shown or isinstance(value, str):
                continue
            self._shown.add(item.name)
            if line.strip("0123456789. "):  # a bare number cannot be misread
                self._reporter.note(f"{item.name}: read {value:.12g} {item.unit} from: {line}")


def _samples(step: StepResult, boot: Boot, rests: int) -> list[Sample]:
    metrics = step.benchmark.metrics()
    steps = step.resolutions or [0.0] * len(metrics)
    readings = zip(metrics, step.readings, steps, strict=True)
    return [_sample(step, boot, rests, *reading) for reading in readings]


def _sample(
    step: StepResult,
    boot: Boot,
    rests: int,
    metric: Metric,
    reading: float | str,
    resolution: float,
) -> Sample:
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


# --------------------------------------------------------------------------------------------------
# Whether a boot is the side asked for, and the same system as that side's earlier boots.


class BootChecks:
    def __init__(self, run: Run, testbed: Testbed) -> None:
        self._run, self._testbed = run, testbed
        self._systems: dict[str, Fingerprint] = {}  # as this command first saw each backend
        self._seen: dict[str, Fingerprint] = defaultdict(dict)  # in each side's boots so far
        for boot in reversed(run.boots.values()):
            if not boot.invalid:
                self._seen[boot.side] |= boot.fingerprint

    def check_unchanged(self, side: Side, now: Fingerprint) -> None:
        """A side's rounds must all be of one system and one set of tools."""
        before = self._seen[side.name]
        if field := comparable.changed_field(side, before, now):
            raise TwinbenchError(
                f"run {self._run.plan.id} cannot go on: {field} was {before[field]} and is now "
                f"{now[field]}",
                "Start a new run; `compare` sets the two side by side.",
            )
        before |= now

    def go_processors(self, side: Side) -> str:
        """The value of GOMAXPROCS on a side that has booted."""
        return side.env.get("GOMAXPROCS") or self._seen[side.name].get("cpu.count", "")

    def steady_system(self, side: Side) -> Fingerprint:
        """What is installed now. If that changed under our feet, the run is marked invalid."""
        now = self._testbed.system(side)
        first = self._systems.setdefault(side.backend, now)
        if field := comparable.changed_field(side, first, now):
            reason = f"{field} changed from {first[field]} to {now[field]} in mid-run"
            self._run.update_plan(invalid=reason)
            backend = self._testbed.backend(side.backend)
            hint = backend.update_hint if isinstance(backend, Upgradable) else "Start a new run."
            raise TwinbenchError(f"{reason}, so the run is marked invalid", hint)
        return now

    def checked_fingerprint(
        self, guest: Guest, sides: Sequence[Side], system: Fingerprint, facts: Fingerprint
    ) -> Fingerprint:
        """Raises unless the guest is what these sides ask for, and like their earlier boots."""
        side = sides[0]
        backend = self._testbed.backend(side.backend)
        if loose := [key for key in side.vm if key not in backend.enforces]:
            system = system | {"vm.not_enforced": ", ".join(loose)}
        found = system | facts | guest.facts
        _check_expected(guest, found, backend)
        # `explain` copies the system's own arguments, which an older kernel may not know.
        hint, is_typed = backend.mismatch_hint, self._run.plan.kind != "explain"
        fingerprint.read_back(side, found, backend.enforces, hint, require_shown=is_typed)
        for one in sides:
            self.check_unchanged(one, found)
        return found


def _check_expected(guest: Guest, found: Fingerprint, backend: Backend) -> None:
    if guest.expected.get("boot.id", found["boot.id"]) != found["boot.id"]:
        raise restarted(guest)
    release = guest.expected.get("kernel.release")
    if release and not fingerprint.is_release(found["kernel.release"], release):
        message = f"the guest runs kernel {found['kernel.release']}, not the installed {release}"
        raise TwinbenchError(message, backend.mismatch_hint)


def restarted(guest: Guest) -> TwinbenchError:
    message = "the boot id changed: something restarted the VM in mid-round, so it does not count"
    return TwinbenchError(message, guest.restart_hint)


# --------------------------------------------------------------------------------------------------
# Looking at the host before each boot, and waiting briefly if it is busy.


_WAIT_SECONDS = 5.0
_FRESH_SECONDS = 5.0
_MOST_WAITING = 0.05  # of a run's time


class HostWatch:
    def __init__(self, reporter: Reporter, budget: float) -> None:
        """`budget` is the run's time in seconds, or 0 if it has no limit."""
        self._reporter = reporter
        chosen = flags.variable("TWINBENCH_CALM_SECONDS", lambda text: values.number(text, 0, 3600))
        self._patience = _WAIT_SECONDS if chosen is None else chosen
        if budget:
            self._patience = min(self._patience, _MOST_WAITING * budget)
        self._latest: tuple[float, HostState] | None = None
        self._may_wait_at = 0.0

    def before_boot(self, *, interleaved: bool) -> HostState:
        """Interleaved sides need no control, so their short boots may share one look."""
        if interleaved and self._latest and time.monotonic() - self._latest[0] < _FRESH_SECONDS:
            return self._latest[1]
        state = host_state.probe()
        if state.is_busy and self._patience and time.monotonic() >= self._may_wait_at:
            state = self._wait()
        self._latest = time.monotonic(), state
        return state

    def _wait(self) -> HostState:
        started, state = time.monotonic(), host_state.probe()
        if state.is_busy:  # and not just for a moment
            self._reporter.note(
                f"Other programs keep {state.load:.1f} of {state.processors} processors busy, "
                f"which would disturb the measurement. Waiting up to {self._patience:g} s."
            )
        while state.is_busy and time.monotonic() - started < self._patience:
            time.sleep(0.25)
            state = host_state.probe()
        if state.is_busy:
            self._reporter.note("The host is still busy. Going on, and recording its load.")
            self._patience = 0  # waiting has not helped, so it would not next time
        self._may_wait_at = time.monotonic() + (time.monotonic() - started) / _MOST_WAITING
        return state


# --------------------------------------------------------------------------------------------------
# One boot: its job, and saving its samples as they come.


_MOST_SPOILED_IN_A_ROW = 3


class BootRecorder:
    def __init__(
        self, run: Run, testbed: Testbed, on_sample: Callable[[Benchmark], None] = lambda _: None
    ) -> None:
        self._run = run
        self._keeps_sides_apart = True
        self._counted_until = time.monotonic()
        self._testbed = testbed
        self._reporter = testbed.workspace.reporter
        self._checks = BootChecks(run, testbed)
        self._spoiled_in_a_row = 0
        self._watch = HostWatch(self._reporter, run.plan.budget.seconds or 0)
        self._leftovers = Leftovers(run)
        self._builds = Builds(run, testbed.workspace)
        self._scripts: dict[tuple[str, str], Mapping[str, str]] = {}
        self._trials = Trials(run, testbed.workspace)
        self._sample_recorder = SampleRecorder(run, testbed.workspace, on_sample)

    def count_time_from(self, since: float) -> None:
        self._counted_until = since

    def can_share(self, sides: Sequence[Side]) -> bool:
        """False once a boot has shown that its guest cannot keep sides' files apart."""
        return len(sides) == 1 or self._keeps_sides_apart

    def boot(
        self,
        sides: Sequence[Side],
        batch: Batch,
        benchmarks: Sequence[Benchmark],
        turns: Mapping[str, Sequence[Sequence[int]]],
        deadline: float,
    ) -> bool:
        """Boots the first side, which the others share. Each of them gets a record of the boot.

        Returns False, with nothing measured, if the guest turns out to have no views.
        Raises unless a benchmark ends, well or badly, the deadline passes, or a spoiled boot may
        be repeated.
        """
        run, side = self._run, sides[0]
        backend = self._testbed.backend(side.backend)
        system = self._checks.steady_system(side)
        job = self._job(sides, benchmarks, turns)
        require_stored(job.archives(), self._testbed.workspace)
        host = self._watch.before_boot(interleaved=len(run.plan.sides) > 1)
        started, clock, earlier = time.time(), time.monotonic(), len(run.samples)
        with contextlib.ExitStack() as afterwards, backend.boot(job) as guest:
            records = guest.records
            facts = records.fingerprint()
            self._checks.steady_system(side)
            found = self._checks.checked_fingerprint(guest, sides, system, facts)
            if not records.keeps_sides_apart:
                self._keeps_sides_apart = False
                self._tell_of_no_views(backend, records.why_not_apart)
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
                        lead=round(clock - self._counted_until, 3),
                        fingerprint=found | records.side_facts(index),
                        host=host,
                        notes=guest.notes,
                    )
                )
                run.save_boot(boots[-1])
            afterwards.callback(self._discard_if_spoiled, guest, boots)  # after Ctrl-C too
            records.cut_off_at(deadline)
            boot_times = self._sample_recorder.follow(
                guest, boots, list(map(self._checks.go_processors, sides))
            )
            self._leftovers.learn(sides, records.leftovers)
        run.sync()
        self._count_spoiled(guest)
        self._counted_until = time.monotonic()
        self._save_ending(guest, boots, self._counted_until - clock, boot_times)
        if guest.spoiled:
            return True
        self._checks.steady_system(side)
        if records.changed_boot():
            raise restarted(guest)
        has_any = any(s.last or run.plan.method.divides_rounds for s in run.samples[earlier:])
        if not has_any and time.monotonic() < deadline:
            hint = f"Its output is in {run.log_path(boots[0].number)}"
            raise records.lost or TwinbenchError("the guest finished no benchmark", hint)
        if records.lost:
            self._reporter.note(f"{records.lost.message}\n{records.lost.hint}")
        return True

    def build(self, side: Side) -> None:
        self._builds.make(side, self.run_unmeasured)

    def try_out(self, sides: Sequence[Side], batch: Batch, deadline: float) -> None:
        """Gives the visit's benchmarks their trial runs, which may give them other rows.

        Raises OutOfTimeError at the deadline.
        """
        for side in sides:
            apart = self._testbed.backend(side.backend).boots_apart
            while items := [b for b in self._trials.untried(side) if b.name in batch.turns]:
                kinds = [item.uses if item.uses in apart else "" for item in items]
                items = [item for item, kind in zip(items, kinds, strict=True) if kind == kinds[0]]
                self._testbed.workspace.detail(f"Trial run on {side.name}.")
                events = self._unrecorded(side, items, deadline, "trial")
                self._trials.learn(side, items, events, self._checks.go_processors)
        self._trials.add_rows()

    def run_unmeasured(
        self, side: Side, benchmarks: Sequence[Benchmark], deadline: float = math.inf
    ) -> Iterator[StepResult]:
        """The steps of a boot that does unmeasured work, such as a build."""
        events = self._unrecorded(side, benchmarks, deadline, "unmeasured")
        return (event for event in events if isinstance(event, StepResult))

    def _unrecorded(
        self,
        side: Side,
        benchmarks: Sequence[Benchmark],
        deadline: float,
        purpose: Literal["unmeasured", "trial"],
    ) -> Iterator[StepResult | Repeat]:
        """What happens in a boot of which nothing is recorded. It is checked like any other."""
        backend, system = self._testbed.backend(side.backend), self._checks.steady_system(side)
        is_trial = purpose == "trial"
        job = BootJob(
            side if is_trial else msgspec.structs.replace(side, command=""),
            benchmarks,
            self._watched(),
            # Only in a view can a trial see every file that a warm-up changes.
            lone_view=self._keeps_sides_apart if is_trial else self._needs_lone_view(side),
            earlier=self._leftovers.earlier([side], benchmarks),
            repeats_earlier_once=True,
            built=self._builds.kept([side]),
            purpose=purpose,
            known_failures=self._trials.known_failures(),
            keeps_warm_up_from=backend.keeps_warm_up_from,
            script_files=self._script_files,
        )
        require_stored(job.archives(), self._testbed.workspace)
        with backend.boot(job) as guest:
            self._checks.checked_fingerprint(guest, [side], system, guest.records.fingerprint())
            guest.records.cut_off_at(deadline)
            for event in guest.records.steps():
                if isinstance(event, Delay):
                    self._sample_recorder.tell_of_delay(event)
                elif isinstance(event, StepResult | Repeat):
                    yield event
        if not guest.records.keeps_sides_apart:
            self._keeps_sides_apart = False
            self._tell_of_no_views(backend, guest.records.why_not_apart)
            yield from self._unrecorded(side, benchmarks, deadline, purpose)
        elif guest.records.lost:
            raise guest.records.lost

    def _script_files(self, side: Side, item: Benchmark) -> Mapping[str, str]:
        text = "\n".join([item.on(side).run, item.prepare, item.before])
        if (key := (side.name, f"{item.name} {text}")) not in self._scripts:
            used, store = work.used(side, item), self._testbed.workspace.store
            used = self._builds.kept([side]).get((side.name, used), used)
            self._scripts[key] = {}
            if used and store.has(used.sha256):
                self._scripts[key] = trials.scripts_named_in(text, store.path(used.sha256))
        return self._scripts[key]

    def _watched(self) -> set[str]:
        every = self._run.plan.sides
        watched = {path for side in every for path in side.kernel_files()}
        watched |= {run_data.parameter_path(word) for side in every for word in side.kernel_args}
        return watched - {""}

    def _tell_of_no_views(self, backend: Backend, cause: str) -> None:
        said = f"The guest cannot keep sides' files apart ({cause}). Each gets boots of its own"
        if backend.keeps_disk:
            self._reporter.note(f"{said}, but what they leave outside {SCRATCH} stays on its disk.")
        else:
            self._testbed.workspace.detail(f"{said}.")

    def _needs_lone_view(self, side: Side) -> bool:
        """So that its files reach no later boot, or that it is measured like sides that share one.

        Otherwise a side is left on the plain disk, which is what its user has every day.
        """
        plan = self._run.plan
        if not (plan.method.isolates_lone_side and self._keeps_sides_apart):
            return False
        others_share = len({one.guest_settings() for one in plan.sides}) < len(plan.sides)
        may_leak = any(map(may_write_anywhere, self._run.suite.benchmarks))
        return others_share or (may_leak and self._testbed.backend(side.backend).keeps_disk)

    def _job(
        self,
        sides: Sequence[Side],
        benchmarks: Sequence[Benchmark],
        turns: Mapping[str, Sequence[Sequence[int]]],
    ) -> BootJob:
        plan, stretches = self._run.plan, []
        if plan.method.mixes_benchmarks:
            counts = {name: len(orders) for name, orders in turns.items()}
            stretches = schedule.stretches(
                benchmarks, counts, lambda b: self._leftovers.keeps_order(sides, benchmarks, b)
            )
        return BootJob(
            sides[0],
            benchmarks,
            self._watched(),
            partners=sides[1:],
            lone_view=self._needs_lone_view(sides[0]),
            turns=turns,
            repeats_earlier_once=not plan.has_full_rounds,
            stretches=stretches,
            has_rests=plan.method.times_controls and plan.kind == "bench" and len(plan.sides) == 1,
            times_in_hundredths=plan.times_in_hundredths,
            warm_ups=self._trials.warm_ups(sides, benchmarks),
            known_failures=self._trials.known_failures(),
            script_files=self._script_files,
            built=self._builds.kept(sides),
            digests_output=plan.options.same_output,
            earlier=self._leftovers.earlier(sides, benchmarks),
            surveyed=self._leftovers.to_survey(sides),
        )

    def _count_spoiled(self, guest: Guest) -> None:
        self._spoiled_in_a_row = self._spoiled_in_a_row + 1 if guest.spoiled else 0
        if guest.spoiled and self._spoiled_in_a_row >= _MOST_SPOILED_IN_A_ROW:
            message = f"{self._spoiled_in_a_row} boots in a row did not count"
            raise TwinbenchError(f"{message}: {guest.spoiled.message}", guest.spoiled.hint)

    def _save_ending(
        self, guest: Guest, boots: Sequence[Boot], seconds: float, boot_times: BootTimes
    ) -> None:
        records = guest.records
        restart = "the boot id changed in mid-round" if records.changed_boot() else ""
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
                f"Round {boot.round}, {boot.side} does not count: {spoiled.message}."
            )
        self._reporter.note(spoiled.hint)
