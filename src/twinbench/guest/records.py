"""Reads the records that a guest prints in one boot. Start at `RecordReader`.

A record is one line: `MARK KIND UPTIME FIELD... .`. MARK is the job's random word, and the last dot
shows that the line is whole. A field of free text is `=` followed by base64.

The records of the set-up, which `RecordReader.fingerprint` reads:

  hello      The first record: the wall clock, the boot's ID and the CPU counters.
  stop       The set-up failed: a reason, its subject and a log.
  program    A program that the guest compiled, for later boots.
  dash       The image's /bin/sh is dash.
  timer      The clock that is used, since there is no tb-timer.
  together   The sides could not be isolated, and why.
  go         One side's version of Go.
  facts      The last of the set-up: the files that make the fingerprint.

The records that follow, which `RecordReader.steps` reads:

  begin      The steps from here on belong to the task with this number.
  output     The counters of the step that has just run, and the end of its output.
  piece      A part of that step's attachment.
  step       That step's outcome and times. It comes after `output` and `piece`.
  pause      See `Pause`.
  delay      See `Delay`.
  repeat     See `Repeat`.
  digests    Hashes of the listings of the guest's files, before or after a benchmark.
  listening  A TCP benchmark is waiting for the host to connect.
  end        The last record, with the same fields as `hello`.
"""

import base64
import io
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from twinbench.core import compression, limits, privacy, process
from twinbench.core.errors import ArchiveError, BadValueError, TwinbenchError
from twinbench.guest import fingerprint, long_output, readings, remedies, steps
from twinbench.guest.access import LackingError
from twinbench.guest.channel import Channel, GuestLostError
from twinbench.guest.readings import Reading
from twinbench.guest.remedies import remedy_for_missing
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
from twinbench.guest.steps import StepRecord
from twinbench.model import shell, suite
from twinbench.model.run_data import ABSENT, UNKNOWN, Fingerprint, Usage
from twinbench.model.suite import PLACES, Benchmark, Place, touches_no_file

# These limit the wait for a record. A longer one finds a hung guest later, and a shorter one may
# give up on a slow machine. The first is above WSL's own limits, which are 30 s for the kernel and
# 60 s for the distro. The other two were chosen by judgement.
BOOT_SECONDS = 120.0
_SET_UP_SECONDS = 600.0  # between two records of the set-up, which may unpack and compile
GRACE_SECONDS = 60.0  # on top of a step's own time limit, which the guest enforces
# The fields of an empty `output` record, for a step that has sent none.
_NO_OUTPUT = [",", "=", "=", "="]
# The position of steal time among the CPU counters of /proc/stat. The counters after it are already
# included in earlier ones, so a total must leave them out.
_STEAL = 7

# A fingerprint has this field only if the boot times a benchmark without tb-timer.
_TIMER_FIELD = "timer"


class StepResult(NamedTuple):
    """The result of one step of a benchmark, such as `prepare` or `run`.

    It is a sample if it has `readings`. A step that fails before `run` becomes a failed sample.
    """

    benchmark: Benchmark
    log: str
    seconds: float
    readings: list[float | str]  # for each metric, its value or the reason why it has none
    position: int = 0  # among its side's samples
    last: bool = False  # of its side's samples
    side: int = 0  # an index into the job's `sides`
    errors: str = ""  # the end of its standard error
    # For each reading, in its unit: the resolution of the clock or the printed digits, or 0.
    resolutions: Sequence[float] = ()
    # For each reading: the line of the output that it was read from.
    lines: Sequence[str] = ()
    # Whether the step's time is a fixed cost, which does not grow with the number of samples.
    is_set_up: bool = False
    output: str = ""  # the end of its standard output
    # Empty if `output` is the whole output. Otherwise the raw bytes of its end.
    cut_output: bytes = b""
    # A hash of the whole standard output, if the job asks for one.
    digest: str = ""
    usage: Usage | None = None
    # A gzip file that the step sent. It is valid only until the next step is read.
    attachment: IO[bytes] | None = None
    name: str = "run"  # or that of another step, such as "prepare"
    # Why the step itself failed, or "". An output that cannot be read shows only in `readings`.
    cause: str = ""
    has_failed_pipeline: bool = False  # it exited with 0, but a trap has reported a failure
    # The time of the first run in a fresh copy of the work, if the benchmark has a row for that.
    first_run: Reading | None = None
    unmasked_output: str = ""  # `output` with its secrets, only for reading numbers

    @property
    def failure(self) -> str:
        """Why the first of the failed readings has no value, or "" if none has failed."""
        causes = (reading for reading in self.readings if isinstance(reading, str))
        return next((cause for cause in causes if cause != ABSENT), "")

    def attached(self) -> Iterator[bytes]:
        """Yields the attachment's decompressed bytes, or nothing if there is no attachment."""
        if self.attachment:
            size = self.attachment.seek(0, io.SEEK_END)
            self.attachment.seek(0)
            yield from compression.gzip_members(self.attachment, size)

    def whole_output(self) -> Iterator[bytes]:
        """Yields the whole standard output, with no masks for secrets.

        Raises BadValueError if the output was long and the guest did not attach all of it.
        """
        if not self.cut_output:
            yield self.unmasked_output.encode()
            return
        try:
            yield from long_output.checked_whole(self.attached(), self.cut_output)
        except ArchiveError as error:
            raise BadValueError(f"its output did not arrive whole: {error.message}") from None


class Pause(NamedTuple):
    """The guest is idle for 0.1 s, so the host can time its controls now."""

    began: float  # on the host's monotonic clock


class Delay(NamedTuple):
    """`prepare`, or the wait for `ready`, is still running after `script.PATIENCE` seconds."""

    benchmark: Benchmark
    step: str
    output: str


class Repeat(NamedTuple):
    """In a trial run: the next warm-up step repeats the benchmark, and may be cut short."""

    benchmark: Benchmark
    # Whether the earlier runs changed files in the copy of the work, or in Go's build cache.
    has_changed_work: bool


class _Clock(NamedTuple):
    """The host's and the guest's clocks at the first or the last record of a boot."""

    host: float
    uptime: float
    wall: float
    boot_id: str
    ticks: list[int]  # the first line of /proc/stat, up to the stolen time


class RecordReader:
    """Follows one boot. Call `fingerprint` first, and then iterate over `steps`.

    After that, `changed_boot`, `stolen` and `clock_problem` tell whether the boot was disturbed.
    """

    def __init__(self, channel: Channel, job: BootJob) -> None:
        self._channel = channel
        self._job = job
        self._toolbox = job.toolbox or Toolbox()
        self._clocks: list[_Clock] = []
        self.lost: GuestLostError | None = None
        # Where each benchmark in `checked_for_leftovers` left files, if it ran with no failure.
        self.leftovers: dict[str, set[Place]] = {}
        # `fingerprint` sets these if the guest could not make views (see views.sh). Such a boot
        # takes no samples. The reason is the last line of the guest's error.
        self.keeps_sides_apart = True
        self.why_not_apart = ""

    def _next_record(self, seconds: float) -> list[str]:
        """Returns the kind and the fields of the next record, and notes the clocks that it has."""
        (kind, uptime, *fields), arrived = self._channel.record(self._job.mark.encode(), seconds)
        self._arrived = arrived
        if kind in ("hello", "end"):
            wall, boot_id, *stat = fields
            ticks = [int(word) for word in stat if word.isdecimal()][: _STEAL + 1]
            self._clocks.append(_Clock(arrived, float(uptime), float(wall), boot_id, ticks))
        return [kind, *fields]

    def fingerprint(self) -> Fingerprint:
        """Waits for the guest's set-up, and returns the fingerprint of the job's first side.

        Raises TwinbenchError if the set-up fails. New programs and hashes go into the job's
        toolbox.
        """
        known, kind, timer = self._toolbox, "", {}
        self._next_record(BOOT_SECONDS)
        while kind != "facts":
            kind, *fields = self._next_record(_SET_UP_SECONDS)
            if kind == "stop":
                raise _set_up_error(fields[0], fields[1], steps.masked_text(fields[2]))
            if kind == "program":
                known.programs[fields[0]] = fields[1][1:]
            if kind == "dash":
                _refuse_bashisms(self._job)
            if kind == "timer":
                timer = {_TIMER_FIELD: fields[0]}
            if kind == "together":
                self.keeps_sides_apart = False
                errors = privacy.hide_names(steps.masked_text(fields[0]))
                self.why_not_apart = privacy.printable(process.last_lines(errors, 1).strip())
            if kind == "go" and self.keeps_sides_apart:
                version = " ".join(steps.unmasked_text(fields[1]).split()).removeprefix(
                    "go version "
                )
                key = known.go_key(self._job.sides[int(fields[0])])
                known.go_versions[key] = privacy.printable(version)[:4096] or UNKNOWN
        found = fingerprint.parse(steps.unmasked_text(fields[0]))
        for name in (*LIBC_FIELDS, *map(tool_field, self._job.hashed_tools())):
            if name in known.facts or name in found:
                found[name] = known.facts.setdefault(name, found.get(name, UNKNOWN))
        return found | timer | self.side_facts(0) | {"boot.id": self._clocks[0].boot_id}

    def side_facts(self, side: int) -> Fingerprint:
        """Returns the part of the fingerprint that may differ between the sides of one boot."""
        key = self._toolbox.go_key(self._job.sides[side])
        return {"go.version": self._toolbox.go_versions.get(key, UNKNOWN)}

    def steps(self) -> Iterator[StepResult | Pause | Delay | Repeat]:
        """Yields each step's result and each other event, as they arrive.

        If the guest dies or hangs, the current benchmark gets failed samples, `lost` is set, and
        the iteration ends.
        """
        if not self.keeps_sides_apart:
            return
        tasks = self._job.tasks()
        every = [_TaskProgress(task, self._job, self._start_seconds()) for task in tasks]
        progress = _TaskProgress(tasks[0]._replace(order=[]), self._job)
        printed = _NO_OUTPUT
        with tempfile.SpooledTemporaryFile(limits.MIB) as attachment:
            while not self.lost:
                item = progress.task.benchmark
                try:
                    kind, *fields = self._next_record(item.timeout + item.idle + GRACE_SECONDS)
                    if kind == "end":
                        return
                    if kind == "begin":
                        progress = every[int(fields[0])]
                    elif kind == "pause":
                        yield Pause(self._arrived)
                    elif kind == "delay":
                        yield Delay(item, fields[0], steps.masked_text(fields[1]))
                    elif kind == "repeat":
                        yield Repeat(item, fields[0] == "changed")
                    elif kind == "digests":
                        self._note_file_digests(progress, fields)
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
                    self.lost = GuestLostError("the guest sent a result that twinbench cannot read")
                except GuestLostError as error:
                    self.lost = error
        yield from progress.ended_by(self.lost)

    def _start_seconds(self) -> float:
        """Returns the seconds from a stopped VM to its first command, by the host's clock."""
        return self._job.access.start_seconds or self._clocks[0].host - self._channel.started_at

    def _note_file_digests(self, progress: "_TaskProgress", digests: list[str]) -> None:
        """Compares the digests from after a benchmark with those from before it."""
        progress.file_digests.append(digests)
        if len(progress.file_digests) == 2:
            pairs = zip(PLACES, *progress.file_digests, strict=True)
            changed = {place for place, before, after in pairs if before != after}
            # A benchmark that failed may leave more files when it succeeds.
            if not progress.has_failed:
                self.leftovers[progress.task.benchmark.name] = changed

    def cut_off_at(self, deadline: float) -> None:
        """Makes `steps` raise OutOfTimeError from this time on the monotonic clock."""
        self._channel.cut_off_at = deadline

    def changed_boot(self) -> bool:
        """Returns whether the kernel's boot ID changed between the first and the last record."""
        return len({clock.boot_id for clock in self._clocks}) > 1

    def stolen(self) -> float | None:
        """Returns the share of the guest's CPU time that the hypervisor withheld, if known."""
        first, last = self._clocks[0].ticks, self._clocks[-1].ticks
        if len(first) <= _STEAL or len(last) <= _STEAL or sum(last) <= sum(first):
            return None
        return max(last[_STEAL] - first[_STEAL], 0) / (sum(last) - sum(first))

    def clock_problem(self) -> str:
        """Returns a message if a guest's clock jumped or drifted from the host's, and otherwise "".

        A clock may differ by 1%, plus a fixed allowance for the delay of the records. Tighter
        limits would report a busy host as a bad clock. They were chosen by judgement.
        """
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


class _TaskProgress:
    """Turns the step records of one task into results, and counts each side's samples."""

    def __init__(self, task: Task, job: BootJob, start_seconds: float = 0) -> None:
        self.task = task
        self._job = job
        self._items = [task.benchmark.on(side) for side in job.sides]
        self._start_seconds = start_seconds
        self.has_failed = False
        self.file_digests: list[list[str]] = []
        self._wanted = Counter(task.order)
        self._taken: Counter[int] = Counter()
        self._unfinished = dict.fromkeys(task.order)
        self._logged: set[int] = set()
        self._lacking_first_run = set(task.order if task.benchmark.times_first_run else ())
        # By side: a failure before the samples that only the host can recognise, such as a missing
        # program in the output of `prepare`. The guest carries on, so the host must fail that
        # side's later samples.
        self._failed_set_up: dict[int, str] = {}

    def _heading(self, side: int) -> str:
        """Returns the benchmark's scripts for the log at a side's first step, and later ""."""
        if side in self._logged:
            return ""
        self._logged.add(side)
        return steps.commands_log(self._items[side])

    def step(self, record: StepRecord, attachment: IO[bytes] | None) -> StepResult:
        """Returns the result of a step. Raises ValueError if its side has no part in the task."""
        item, side = self.task.benchmark, record.side
        if side not in self._wanted:
            raise ValueError(side)
        if served := self.task.prerequisite_of:
            log = record.log(f"{item.name}, unmeasured, for the files that {served.name} may read")
            self.has_failed |= not record.has_passed
            log = self._heading(side) + log
            return StepResult(
                served, log, record.elapsed, [], side=side, is_set_up=True, name=EARLIER
            )
        cause, record = self._failure_cause(record)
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
            has_failed_pipeline=bool(cause and record.failed_stages)
            and not record.has_bad_status(item),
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

    def _failure_cause(self, record: StepRecord) -> tuple[str, StepRecord]:
        """Returns why a step failed, or "", and the record to report.

        For a failure known from the trial run, that record has the trial's standard error.
        """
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
        """Returns a reading for each of the benchmark's metrics."""
        item = step.benchmark
        if step.cause:
            return [Reading(record.with_full_disk(step.cause))] * len(item.metrics())
        if item.uses == suite.VM_START:
            return [Reading(self._start_seconds, time.get_clock_info("monotonic").resolution)]
        if item.has_harness:  # measure/harness.py reads these from the output or the attachment
            return [Reading("its results were not read")] * len(item.metrics())
        whole = step.whole_output if record.cut_output else None
        found = readings.read_metrics(
            item, record.unmasked_output, record.times, record.elapsed, whole
        )
        return [
            one._replace(value=record.with_full_disk(one.value))
            if isinstance(one.value, str)
            else one
            for one in found
        ]

    def _sample(self, step: StepResult, record: StepRecord) -> StepResult:
        """Returns a `run` step, or a failed step that ends the side's samples, as a sample."""
        side, found = step.side, self._readings(step, record)
        position = self._taken[side]
        self._taken[side] += 1
        is_known = (self._job.sides[side].name, step.benchmark.name) in self._job.known_failures
        is_stopped = is_known or record.name != "run" or record.status == 137
        last = is_stopped or position + 1 == self._wanted[side]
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
        """Returns a failed reading for the first-run row, if the side failed before it had one."""
        if not cause or side not in self._lacking_first_run:
            return None
        self._lacking_first_run.remove(side)
        return Reading(cause)

    def ended_by(self, lost: GuestLostError) -> Iterator[StepResult]:
        """Yields a last, failed sample for each side that the lost guest had not finished."""
        item, cause = self.task.benchmark, lost.message.partition("\n")[0]
        if self.task.prerequisite_of:
            item, cause = (
                self.task.prerequisite_of,
                f"{cause}, while {item.name} ran to leave its files",
            )
        for side in self._unfinished:
            failures: list[float | str] = [cause] * len(item.metrics())
            log = f"{self._heading(side)}{lost.message}\n"
            step = StepResult(item, log, 0, failures, self._taken[side], True, side, cause=cause)
            name = EARLIER if self.task.prerequisite_of else "run"
            yield step._replace(name=name, first_run=self._failed_first_run(side, cause))


def _add_piece(attachment: IO[bytes], encoded: str) -> None:
    attachment.write(base64.b64decode(encoded))
    if attachment.tell() > limits.WORK_BYTES:
        raise TwinbenchError(
            f"the files that the guest has made are over {limits.show(limits.WORK_BYTES)}, even "
            "compressed",
            "Let the build remove what the benchmark does not need, such as object files.",
        )


def _refuse_bashisms(job: BootJob) -> None:
    """Raises if a script uses something that works in bash and busybox's ash, but not in dash."""
    for item in (task.benchmark.on(side) for task in job.tasks() for side in job.sides):
        for step in STEPS:
            if found := shell.dash_difference(getattr(item, step)):
                text, remedy = found
                raise TwinbenchError(
                    f"{item.name} uses `{text}`, which this image's shell (dash) treats "
                    "differently from bash and Alpine's shell",
                    f"Use {remedy} instead, which works the same in every image.",
                )


def _set_up_error(reason: str, subject: str, log: str) -> TwinbenchError:
    """Returns the error for the fields of a `stop` record."""
    detail = f"\n{process.last_lines(log)}".rstrip()
    if reason == "missing" and remedies.NO_SPACE.search(log):
        return TwinbenchError(
            f"{steps.DISK_FULL}, so the guest cannot make its programs{detail}",
            "Free some disk space, or run `twinbench clean`.",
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
