"""From the records of one task's steps to each side's samples and log."""

import io
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from twinbench.core import compression
from twinbench.core.errors import ArchiveError, BadValueError
from twinbench.guest import long_output, readings, steps
from twinbench.guest.channel import GuestLostError
from twinbench.guest.readings import Reading
from twinbench.guest.script import EARLIER, WARMUP, Job, Task
from twinbench.guest.steps import StepRecord
from twinbench.model import uses
from twinbench.model.file_use import touches_no_file
from twinbench.model.run_data import ABSENT, Usage
from twinbench.model.suite import Benchmark


class Step(NamedTuple):
    """A step of a benchmark that has ended. One with `readings` is a sample."""

    benchmark: Benchmark
    log: str
    seconds: float
    readings: list[float | str]  # for each metric, its value or the reason why it has none
    position: int = 0  # among its side's samples
    last: bool = False  # of its side's samples
    side: int = 0  # an index into the job's `sides`
    errors: str = ""  # the end of its standard error
    # For each reading, in its unit: the step of the clock or of the printed digits, or 0 for none.
    resolutions: Sequence[float] = ()
    lines: Sequence[str] = ()  # of the output, from which the values were read
    is_set_up: bool = False  # it is done once in a boot, however many samples follow
    output: str = ""  # the end of its standard output
    cut_output: bytes = b""  # empty if that is all of it; else its last bytes
    digest: str = ""  # of all of that, if the job asks for it
    usage: Usage | None = None
    attachment: IO[bytes] | None = None  # in gzip; it is gone once the next step is read
    name: str = "run"  # or that of another step, such as "prepare"
    cause: str = ""  # why the step itself failed, before any reading of its output
    has_failed_pipeline: bool = False  # it exited with 0, but a trap has reported a failure
    first_run: Reading | None = None  # for the row of the first run in a fresh copy
    unmasked_output: str = ""  # `output` with its secrets, only for reading numbers

    @property
    def failure(self) -> str:
        causes = (reading for reading in self.readings if isinstance(reading, str))
        return next((cause for cause in causes if cause != ABSENT), "")

    def attached(self) -> Iterator[bytes]:
        """The attachment's content. It is empty if there is none."""
        if self.attachment:
            size = self.attachment.seek(0, io.SEEK_END)
            self.attachment.seek(0)
            yield from compression.gzip_members(self.attachment, size)

    def whole_output(self) -> Iterator[bytes]:
        """All of its standard output, unmasked. Raises BadValueError unless the job kept it."""
        if not self.cut_output:
            yield self.unmasked_output.encode()
            return
        try:
            yield from long_output.checked_whole(self.attached(), self.cut_output)
        except ArchiveError as error:
            raise BadValueError(f"its output did not arrive whole: {error.message}") from None


class TaskProgress:
    """How far each side has come with one task."""

    def __init__(self, task: Task, job: Job, start_seconds: float = 0) -> None:
        self.task = task
        self._job = job
        self._items = [task.benchmark.on(side) for side in job.sides]
        self._start_seconds = start_seconds
        self.has_failed = False
        self.surveys: list[list[str]] = []
        self._wanted = Counter(task.order)
        self._taken: Counter[int] = Counter()
        self._unfinished = dict.fromkeys(task.order)
        self._logged: set[int] = set()
        self._lacking_first_run = set(task.order if task.benchmark.times_first_run else ())
        # By side: a failure of `prepare` or `before` that only the host can see. The guest goes
        # on, so the side's later samples must be failed here.
        self._failed_set_up: dict[int, str] = {}

    def _heading(self, side: int) -> str:
        if side in self._logged:
            return ""
        self._logged.add(side)
        return steps.commands_log(self._items[side])

    def step(self, record: StepRecord, attachment: IO[bytes] | None) -> Step:
        item, side = self.task.benchmark, record.side
        if side not in self._wanted:
            raise ValueError(side)
        if served := self.task.serves:
            log = record.log(f"{item.name}, unmeasured, for the files that {served.name} may read")
            self.has_failed |= not record.has_passed
            log = self._heading(side) + log
            return Step(served, log, record.elapsed, [], side=side, is_set_up=True, name=EARLIER)
        cause, record = self._cause(record)
        self.has_failed |= bool(cause)
        step = Step(
            item,
            self._heading(side) + record.log(item.name),
            record.elapsed,
            [],
            side=side,
            errors=record.errors,
            is_set_up=record.name not in ("before", "run"),
            output=record.output,
            unmasked_output=record.unmasked_output,
            cut_output=record.cut_output,
            usage=record.usage,
            attachment=attachment,
            name=record.name,
            cause=cause,
            has_failed_pipeline=bool(cause and record.failed_stages and not record.status),
        )
        if self._job.purpose == "trial" or record.name == "cleanup":
            return step
        if record.name == "run" or not record.has_passed:
            return self._sample(step, record)
        if cause:
            self._failed_set_up.setdefault(side, cause)
        if record.name == WARMUP and side in self._lacking_first_run:
            self._lacking_first_run.remove(side)
            return step._replace(first_run=self._readings(step, record)[0])
        return step

    def _cause(self, record: StepRecord) -> tuple[str, StepRecord]:
        """Why a step failed, or "". The record comes back with the errors that go with that."""
        item, side = self._items[record.side], self._job.sides[record.side]
        if record.name in ("run", WARMUP):
            if known := self._job.known_failures.get((side.name, item.name)):
                return known.cause, record._replace(errors=known.errors)
            if record.side in self._failed_set_up:
                return self._failed_set_up[record.side], record
        files = self._job.script_files(side, item)
        is_users_work = self._job.purpose != "errand" and not touches_no_file(item)
        return record.failure(item, files, is_users_work=is_users_work), record

    def _readings(self, step: Step, record: StepRecord) -> list[Reading]:
        item = step.benchmark
        if step.cause:
            return [Reading(record.with_full_disk(step.cause))] * len(item.metrics())
        if item.uses == uses.VM_START:
            return [Reading(self._start_seconds, time.get_clock_info("monotonic").resolution)]
        if item.has_harness:  # measure/harness.py reads these from the output or the attachment
            return [Reading("its results were not read")] * len(item.metrics())
        whole = step.whole_output if record.cut_output else None
        found = readings.in_full(item, record.unmasked_output, record.times, record.elapsed, whole)
        return [
            one._replace(value=record.with_full_disk(one.value))
            if isinstance(one.value, str)
            else one
            for one in found
        ]

    def _sample(self, step: Step, record: StepRecord) -> Step:
        """For a run of the benchmark, or for a failed step after which the side takes no more."""
        side, found = step.side, self._readings(step, record)
        position = self._taken[side]
        self._taken[side] += 1
        last = position + 1 == self._wanted[side] or record.name != "run" or record.status == 137
        if last:
            self._unfinished.pop(side, None)
        return step._replace(
            seconds=record.elapsed + step.benchmark.idle,
            readings=[one.value for one in found],
            resolutions=[one.resolution for one in found],
            lines=[one.line for one in found],
            position=position,
            last=last,
            is_set_up=False,
            digest=record.digest,
            first_run=self._failed_first_run(side, step.cause),
        )

    def _failed_first_run(self, side: int, cause: str) -> Reading | None:
        if not cause or side not in self._lacking_first_run:
            return None
        self._lacking_first_run.remove(side)
        return Reading(cause)

    def ended_by(self, lost: GuestLostError) -> Iterator[Step]:
        """A last, failed sample for each side that has not had its last."""
        item, cause = self.task.benchmark, lost.message.partition("\n")[0]
        if self.task.serves:
            item, cause = self.task.serves, f"{cause}, while {item.name} ran to leave its files"
        for side in self._unfinished:
            failures: list[float | str] = [cause] * len(item.metrics())
            log = f"{self._heading(side)}{lost.message}\n"
            step = Step(item, log, 0, failures, self._taken[side], True, side, cause=cause)
            name = EARLIER if self.task.serves else "run"
            yield step._replace(name=name, first_run=self._failed_first_run(side, cause))
