"""Following one boot's records, from its first word to its end marker."""

import base64
import io
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from twinbench.core import compression, limits, privacy, process
from twinbench.core.errors import ArchiveError, BadValueError, TwinbenchError
from twinbench.guest import fingerprint, long_output, readings, steps
from twinbench.guest.access import LackingError
from twinbench.guest.channel import Channel, GuestLostError
from twinbench.guest.readings import Reading
from twinbench.guest.script import (
    EARLIER,
    LIBC_FIELDS,
    STEPS,
    WARMUP,
    BootJob,
    Task,
    Toolbox,
    tool_field,
)
from twinbench.guest.steps import StepRecord, remedy_for_missing
from twinbench.model import shell, suite
from twinbench.model.run_data import ABSENT, UNKNOWN, Fingerprint, Usage
from twinbench.model.suite import PLACES, Benchmark, Place, touches_no_file

# --------------------------------------------------------------------------------------------------
# From the records of one task's steps to each side's samples and log.


class StepResult(NamedTuple):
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

    def __init__(self, task: Task, job: BootJob, start_seconds: float = 0) -> None:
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

    def step(self, record: StepRecord, attachment: IO[bytes] | None) -> StepResult:
        item, side = self.task.benchmark, record.side
        if side not in self._wanted:
            raise ValueError(side)
        if served := self.task.serves:
            log = record.log(f"{item.name}, unmeasured, for the files that {served.name} may read")
            self.has_failed |= not record.has_passed
            log = self._heading(side) + log
            return StepResult(
                served, log, record.elapsed, [], side=side, is_set_up=True, name=EARLIER
            )
        cause, record = self._cause(record)
        self.has_failed |= bool(cause)
        step = StepResult(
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
        is_users_work = self._job.purpose != "unmeasured" and not touches_no_file(item)
        return record.failure(item, files, is_users_work=is_users_work), record

    def _readings(self, step: StepResult, record: StepRecord) -> list[Reading]:
        item = step.benchmark
        if step.cause:
            return [Reading(record.with_full_disk(step.cause))] * len(item.metrics())
        if item.uses == suite.VM_START:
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

    def _sample(self, step: StepResult, record: StepRecord) -> StepResult:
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

    def ended_by(self, lost: GuestLostError) -> Iterator[StepResult]:
        """A last, failed sample for each side that has not had its last."""
        item, cause = self.task.benchmark, lost.message.partition("\n")[0]
        if self.task.serves:
            item, cause = self.task.serves, f"{cause}, while {item.name} ran to leave its files"
        for side in self._unfinished:
            failures: list[float | str] = [cause] * len(item.metrics())
            log = f"{self._heading(side)}{lost.message}\n"
            step = StepResult(item, log, 0, failures, self._taken[side], True, side, cause=cause)
            name = EARLIER if self.task.serves else "run"
            yield step._replace(name=name, first_run=self._failed_first_run(side, cause))


# --------------------------------------------------------------------------------------------------
# Following one boot's records, from its first word to its end marker.


BOOT_SECONDS = 120.0  # above WSL's own limits for a boot
SET_UP_SECONDS = 600.0
GRACE_SECONDS = 60.0
_NO_OUTPUT = [",", "=", "=", "="]
_STEAL = 7  # its place in /proc/stat; the numbers after it are counted in earlier ones too

TIMER_FIELD = "timer"  # in the fingerprint of a boot that has timed rows and no tb-timer


class Pause(NamedTuple):
    """The guest rests for a tenth of a second."""

    began: float  # on the host's monotonic clock


class Delay(NamedTuple):
    """`prepare`, or the wait for `ready`, has not ended yet."""

    benchmark: Benchmark
    step: str
    output: str


class Repeat(NamedTuple):
    """In a trial: the next warm-up step repeats the benchmark, and may be cut short."""

    benchmark: Benchmark
    has_changed_work: bool  # in the runs before it


class _Clock(NamedTuple):
    host: float
    uptime: float
    wall: float
    boot_id: str
    ticks: list[int]  # the first line of /proc/stat, up to the stolen time


class RecordReader:
    def __init__(self, channel: Channel, job: BootJob) -> None:
        self._channel = channel
        self._job = job
        self._toolbox = job.toolbox or Toolbox()
        self._clocks: list[_Clock] = []
        self.lost: GuestLostError | None = None
        self.leftovers: dict[str, set[Place]] = {}  # of the job's `surveyed` benchmarks, so far
        # Valid after `fingerprint`. If it is false, the boot has ended and takes no sample.
        self.keeps_sides_apart = True
        self.why_not_apart = ""  # what the guest's programs said

    def _next(self, seconds: float) -> list[str]:
        (kind, uptime, *fields), arrived = self._channel.record(self._job.mark.encode(), seconds)
        self._arrived = arrived
        if kind in ("hello", "end"):
            wall, boot_id, *stat = fields
            ticks = [int(word) for word in stat if word.isdecimal()][: _STEAL + 1]
            self._clocks.append(_Clock(arrived, float(uptime), float(wall), boot_id, ticks))
        return [kind, *fields]

    def fingerprint(self) -> Fingerprint:
        """That of the job's first side."""
        known, kind, timer = self._toolbox, "", {}
        self._next(BOOT_SECONDS)
        while kind != "facts":
            kind, *fields = self._next(SET_UP_SECONDS)
            if kind == "stop":
                raise _refusal(fields[0], fields[1], steps.unpacked(fields[2]))
            if kind == "program":
                known.programs[fields[0]] = fields[1][1:]
            if kind == "dash":
                _refuse_what_dash_takes_differently(self._job)
            if kind == "timer":
                timer = {TIMER_FIELD: fields[0]}
            if kind == "together":
                self.keeps_sides_apart = False
                said = privacy.hide_names(steps.unpacked(fields[0]))
                self.why_not_apart = privacy.printable(process.last_lines(said, 1).strip())
            if kind == "go" and self.keeps_sides_apart:
                version = " ".join(steps.unmasked(fields[1]).split()).removeprefix("go version ")
                key = known.go_key(self._job.sides[int(fields[0])])
                known.go_versions[key] = privacy.printable(version)[:4096] or UNKNOWN
        found = fingerprint.parse(steps.unmasked(fields[0]))
        for name in (*LIBC_FIELDS, *map(tool_field, self._job.hashed_tools())):
            if name in known.facts or name in found:
                found[name] = known.facts.setdefault(name, found.get(name, UNKNOWN))
        return found | timer | self.side_facts(0) | {"boot.id": self._clocks[0].boot_id}

    def side_facts(self, side: int) -> Fingerprint:
        """The part of the fingerprint that may differ between the sides that share the boot."""
        key = self._toolbox.go_key(self._job.sides[side])
        return {"go.version": self._toolbox.go_versions.get(key, UNKNOWN)}

    def steps(self) -> Iterator[StepResult | Pause | Delay | Repeat]:
        """If the guest is lost in a benchmark, that one fails, and the steps end there."""
        if not self.keeps_sides_apart:
            return
        tasks = self._job.tasks()
        every = [TaskProgress(task, self._job, self._start_seconds()) for task in tasks]
        progress = TaskProgress(tasks[0]._replace(order=[]), self._job)
        printed = _NO_OUTPUT
        with tempfile.SpooledTemporaryFile(limits.MIB) as attachment:
            while not self.lost:
                item = progress.task.benchmark
                try:
                    kind, *fields = self._next(item.timeout + item.idle + GRACE_SECONDS)
                    if kind == "end":
                        return
                    if kind == "begin":
                        progress = every[int(fields[0])]
                    elif kind == "rest":
                        yield Pause(self._arrived)
                    elif kind == "delay":
                        yield Delay(item, fields[0], steps.unpacked(fields[1]))
                    elif kind == "repeat":
                        yield Repeat(item, fields[0] == "changed")
                    elif kind == "survey":
                        self._take_survey(progress, fields)
                    elif kind == "listening" and self._job.access.tcp_peer:
                        self._job.access.tcp_peer.guest_is_listening()
                    elif kind == "output":
                        printed = fields
                    elif kind == "piece":
                        _add_piece(attachment, fields[0])
                    else:
                        record, printed = StepRecord.parse(fields, printed), _NO_OUTPUT
                        yield progress.step(record, attachment if attachment.tell() else None)
                        attachment.seek(0)
                        attachment.truncate()
                except (ValueError, TypeError, IndexError):  # a benchmark wrote to our channel
                    self.lost = GuestLostError("the guest sent a record that makes no sense")
                except GuestLostError as error:
                    self.lost = error
        yield from progress.ended_by(self.lost)

    def _start_seconds(self) -> float:
        """From a stopped VM to its first command, by the host's clock."""
        return self._job.access.start_seconds or self._clocks[0].host - self._channel.started_at

    def _take_survey(self, progress: TaskProgress, digests: list[str]) -> None:
        """There is one before the benchmark, and one after it."""
        progress.surveys.append(digests)
        if len(progress.surveys) == 2:
            pairs = zip(PLACES, *progress.surveys, strict=True)
            changed = {place for place, before, after in pairs if before != after}
            if not progress.has_failed:  # else it may leave more next time
                self.leftovers[progress.task.benchmark.name] = changed

    def cut_off_at(self, deadline: float) -> None:
        """From this time on the monotonic clock, `steps` raises OutOfTimeError."""
        self._channel.cut_off_at = deadline

    def changed_boot(self) -> bool:
        return len({clock.boot_id for clock in self._clocks}) > 1

    def stolen(self) -> float | None:
        """The share of the guest's processor time that its hypervisor gave to others."""
        first, last = self._clocks[0].ticks, self._clocks[-1].ticks
        if len(first) <= _STEAL or len(last) <= _STEAL or sum(last) <= sum(first):
            return None
        return max(last[_STEAL] - first[_STEAL], 0) / (sum(last) - sum(first))

    def clock_problem(self) -> str:
        """Says so if a guest clock ran at another speed than the host's, or jumped."""
        first, last = self._clocks[0], self._clocks[-1]
        host = last.host - first.host
        for name, guest, slack in (
            ("monotonic", last.uptime - first.uptime, 0.5),
            ("wall", last.wall - first.wall, 1.5),  # read in whole seconds
        ):
            if abs(guest - host) > slack + 0.01 * host:
                return (
                    f"the guest's {name} clock counted {guest:.1f} s in {host:.1f} s of the host's"
                )
        return ""


def _add_piece(attachment: IO[bytes], encoded: str) -> None:
    attachment.write(base64.b64decode(encoded))
    if attachment.tell() > limits.WORK_BYTES:
        raise TwinbenchError(
            f"what the guest is to keep is over {limits.show(limits.WORK_BYTES)}, even compressed",
            "Let the build remove what the benchmark does not need, such as object files.",
        )


def _refuse_what_dash_takes_differently(job: BootJob) -> None:
    for item in (task.benchmark.on(side) for task in job.tasks() for side in job.sides):
        for step in STEPS:
            if found := shell.dash_difference(getattr(item, step)):
                text, remedy = found
                raise TwinbenchError(
                    f"{item.name} uses `{text}`, which this image's shell (dash) takes differently "
                    "than bash or Alpine's shell",
                    f"Use {remedy} instead, which works the same in every image.",
                )


def _refusal(reason: str, subject: str, log: str) -> TwinbenchError:
    detail = f"\n{process.last_lines(log)}".rstrip()
    if reason == "missing" and steps.NO_SPACE.search(log):
        return TwinbenchError(
            f"{steps.DISK_FULL}, so the guest cannot make its programs{detail}",
            "Free some disk space, or run `clean`.",
        )
    if reason == "lacks":
        return LackingError(subject, log)
    if reason == "work":
        return TwinbenchError(
            f"the guest cannot unpack its copy of the work{detail}",
            "Free some disk space, or leave files out with .twinbenchignore. A name can have at "
            "most 255 bytes.",
        )
    if reason == "sysfs":
        return TwinbenchError(
            f"the guest cannot set {subject}{detail}",
            "Check that this kernel has that file, and that it takes this value.",
        )
    tools = subject.strip(",").split(",")
    named = [
        f"{tool} (needs gcc and the C headers)" if tool.startswith("tb-") else tool
        for tool in tools
    ]
    return TwinbenchError(
        f"the image lacks what the suite needs: {', '.join(named)}{detail}",
        f"{remedy_for_missing(tools)} Or choose other benchmarks with --only or --suite.",
    )
