"""From the records of one task's steps to each side's samples and log."""

import io
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinbench.core import compression
from twinbench.guest import readings, steps
from twinbench.guest.channel import GuestLostError
from twinbench.guest.readings import Reading
from twinbench.guest.script import TRIAL, Task
from twinbench.guest.steps import StepRecord
from twinbench.model import uses
from twinbench.model.run_data import Usage
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark


class Step(NamedTuple):
    """A step of a benchmark that has ended. One with `readings` is a sample."""

    benchmark: Benchmark
    log: str
    seconds: float
    readings: list[float | str]
    position: int = 0  # among its side's samples
    last: bool = False  # of its side's samples
    side: int = 0  # an index into the job's `sides`
    errors: str = ""  # the end of its standard error
    # For each reading, in its unit: the step of the clock or of the printed digits, or 0 for none.
    resolutions: Sequence[float] = ()
    lines: Sequence[str] = ()  # of the output, from which the values were read
    is_set_up: bool = False  # it is done once in a boot, however many samples follow
    output: str = ""  # the end of its standard output
    digest: str = ""  # of all of that, if the job asks for it
    usage: Usage | None = None
    attachment: bytes = b""  # in gzip; see errands.py

    @property
    def failure(self) -> str:
        return next((reading for reading in self.readings if isinstance(reading, str)), "")

    def attached(self, limit: int) -> Iterator[bytes]:
        chunks = compression.gzip_members(io.BytesIO(self.attachment), len(self.attachment))
        return compression.capped(chunks, limit)


class TaskProgress:
    """How far each side has come with one task."""

    def __init__(self, task: Task, sides: Sequence[Side], start_seconds: float = 0) -> None:
        self.task = task
        self._items = [task.benchmark.on(side) for side in sides]
        self._start_seconds = start_seconds
        self.has_failed = False
        self.surveys: list[list[str]] = []
        self._wanted = Counter(task.order)
        self._taken: Counter[int] = Counter()
        self._unfinished = dict.fromkeys(task.order)
        self._logged: set[int] = set()
        self._failed_trials: dict[int, str] = {}  # by side

    def _heading(self, side: int) -> str:
        if side in self._logged:
            return ""
        self._logged.add(side)
        return steps.commands_log(self._items[side])

    def tried(self, sample: StepRecord, trial: StepRecord) -> list[Step]:
        """A sample, and the trial after it. A failure there fails the side's samples from now."""
        item = self._items[trial.side]
        self._failed_trials[trial.side] = trial.failure_in_trial(item)
        if self._failed_trials[trial.side]:
            sample = sample._replace(errors=trial.errors)
        log = trial.log(item.name)
        return [
            self.step(sample),
            Step(item, log, trial.elapsed, [], side=trial.side, is_set_up=True),
        ]

    def step(self, record: StepRecord) -> Step:
        item, side = self.task.benchmark, record.side
        if side not in self._wanted or record.name == TRIAL:
            raise ValueError(side)
        cause = record.failure(self._items[side])
        if record.name == "run":
            cause = cause or self._failed_trials.get(side, "")
        self.has_failed |= bool(cause)
        if served := self.task.serves:
            log = record.log(f"{item.name}, unmeasured, for the files that {served.name} may read")
            return Step(
                served, self._heading(side) + log, record.elapsed, [], side=side, is_set_up=True
            )
        log = self._heading(side) + record.log(item.name)
        if record.name == "cleanup" or (record.name != "run" and not cause):
            return Step(item, log, record.elapsed, [], side=side, is_set_up=record.name != "before")
        found = [Reading(cause)] * len(item.metrics())
        if not cause and item.uses == uses.VM_START:
            found = [Reading(self._start_seconds, time.get_clock_info("monotonic").resolution)]
        elif not cause:
            found = readings.in_full(item, record.output, record.times, record.elapsed)
        values = [record.with_full_disk(v) if isinstance(v, str) else v for v, *_ in found]
        position = self._taken[side]
        self._taken[side] += 1
        last = position + 1 == self._wanted[side] or record.name != "run" or record.status == 137
        if last:
            self._unfinished.pop(side, None)
        seconds = record.elapsed + item.idle
        step = Step(item, log, seconds, values, position, last, side, record.errors)
        resolutions = [one.resolution for one in found]
        step = step._replace(output=record.output, digest=record.digest, usage=record.usage)
        return step._replace(resolutions=resolutions, lines=[one.line for one in found])

    def ended_by(self, lost: GuestLostError) -> Iterator[Step]:
        """A last, failed sample for each side that has not had its last."""
        item, cause = self.task.benchmark, lost.message.partition("\n")[0]
        if self.task.serves:
            item, cause = self.task.serves, f"{cause}, while {item.name} ran to leave its files"
        for side in self._unfinished:
            failures: list[float | str] = [cause] * len(item.metrics())
            log = f"{self._heading(side)}{lost.message}\n"
            yield Step(
                item, log, 0, failures, self._taken[side], True, side, "", [0] * len(failures)
            )
