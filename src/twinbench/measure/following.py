"""Following a boot as it goes: saving each sample, and timing the controls while it rests."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from twinbench.backends import host_controls
from twinbench.backends.base import Guest
from twinbench.core import privacy
from twinbench.guest.channel import OutOfTimeError
from twinbench.guest.records import Delay, Pause, Repeat
from twinbench.guest.task_progress import Step
from twinbench.measure import harness
from twinbench.measure.failures import FailureNotes
from twinbench.measure.same_output import SameOutput
from twinbench.model import FORMAT
from twinbench.model.run_data import ABSENT, Boot, Rest, Sample
from twinbench.model.suite import Benchmark, Metric
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace

_LATEST_START = 0.03  # seconds into a rest; later, the controls would run into the next sample


@dataclass
class Course:
    """What a boot's time went into. The lists of tables have one for each side."""

    seconds: list[dict[str, float]]  # by benchmark
    set_up: list[dict[str, float]]  # the part of that which is done once in a boot
    busy: float = 0.0  # in the steps themselves, by the guest's clock
    rests: list[Rest] = field(default_factory=list)

    def count(self, step: Step, seconds: float) -> None:
        name = step.benchmark.name
        self.busy += step.seconds
        for table in (self.seconds, self.set_up) if step.is_set_up else (self.seconds,):
            table[step.side][name] = round(table[step.side].get(name, 0) + seconds, 6)


class Follower:
    def __init__(
        self, run: Run, workspace: Workspace, on_sample: Callable[[Benchmark], None]
    ) -> None:
        self._run, self._reporter, self._on_sample = run, workspace.reporter, on_sample
        self._failures = FailureNotes(workspace)
        self._same_output = SameOutput(run)
        self._shown = {row for _, row in run.cells()}

    def follow(self, guest: Guest, boots: Sequence[Boot], processors: Sequence[str]) -> Course:
        """For each side of the guest's job, `boots` has a record and `processors` GOMAXPROCS."""
        course, previous = Course([{} for _ in boots], [{} for _ in boots]), time.monotonic()
        with contextlib.suppress(OutOfTimeError):
            for step in guest.records.steps():
                if guest.spoiled:
                    break
                if isinstance(step, Pause):
                    if time.monotonic() - step.began < _LATEST_START:
                        course.rests.append(host_controls.timed())
                    continue
                if isinstance(step, Delay):
                    self.tell_of_delay(step)
                    continue
                assert not isinstance(step, Repeat), "only a trial has those"
                now = time.monotonic()
                course.count(step, now - previous)
                previous = now
                boot = boots[step.side]
                step, without_row = harness.with_results(step, processors[step.side])
                self._tell_of_results(without_row, boot.side)
                checked = self._same_output.checked(step, boot.side)
                self._save(checked, boot, len(course.rests))
        return course

    def tell_of_delay(self, delay: Delay) -> None:
        self._failures.take_delay(delay)

    def _tell_of_results(self, without_row: Sequence[str], side: str) -> None:
        if names := [name for name in without_row if name not in self._shown]:
            self._shown.update(names)
            self._reporter.note(
                f"Not compared, since the run began without them: {', '.join(names)} on {side}."
            )

    def _save(self, step: Step, boot: Boot, rests: int) -> None:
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

    def _show_first_reading(self, step: Step) -> None:
        """So that the user sees at once if a pattern takes the wrong number."""
        for item, value, line in zip(
            step.benchmark.parts(), step.readings, step.lines, strict=False
        ):
            if item.read != "number" or item.name in self._shown or isinstance(value, str):
                continue
            self._shown.add(item.name)
            if line.strip("0123456789. "):  # a bare number cannot be misread
                self._reporter.note(f"{item.name}: read {value:.12g} {item.unit} from: {line}")


def _samples(step: Step, boot: Boot, rests: int) -> list[Sample]:
    metrics = step.benchmark.metrics()
    steps = step.resolutions or [0.0] * len(metrics)
    readings = zip(metrics, step.readings, steps, strict=True)
    return [_sample(step, boot, rests, *reading) for reading in readings]


def _sample(
    step: Step, boot: Boot, rests: int, metric: Metric, reading: float | str, resolution: float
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
        step=resolution,
        rests=rests,
        last=step.last,
        usage=step.usage,
        digest=step.digest,
    )
