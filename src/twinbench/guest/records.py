"""Following one boot's records, from its first word to its end marker."""

import base64
import io
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from twinbench.core import compression, limits, privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.guest import fingerprint, missing, readings, steps
from twinbench.guest.access import LackingError
from twinbench.guest.channel import Channel, GuestLostError
from twinbench.guest.readings import Reading
from twinbench.guest.script import TRIAL, Job, Task
from twinbench.guest.steps import StepRecord
from twinbench.guest.toolbox import LIBC_FIELDS, Toolbox, tool_field
from twinbench.model import uses
from twinbench.model.run_data import UNKNOWN, Fingerprint, Usage
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark

BOOT_SECONDS = 120.0  # above WSL's own limits for a boot
SET_UP_SECONDS = 600.0
GRACE_SECONDS = 60.0
_NO_OUTPUT = [",", "=", "=", "="]
_STEAL = 7  # its place in /proc/stat; the numbers after it are counted in earlier ones too

TIMER_FIELD = "timer"  # in the fingerprint of a boot that has timed rows and no tb-timer

# Where a benchmark can leave files: in Go's caches, or anywhere else.
Place = Literal["own", "go-cache"]
PLACES: tuple[Place, ...] = ("own", "go-cache")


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


class Pause(NamedTuple):
    """The guest rests for a tenth of a second."""

    began: float  # on the host's monotonic clock


class Delay(NamedTuple):
    """`prepare`, or the wait for `ready`, has not ended yet."""

    benchmark: Benchmark
    step: str
    output: str


class _Clock(NamedTuple):
    host: float
    uptime: float
    wall: float
    boot_id: str
    ticks: list[int]  # the first line of /proc/stat, up to the stolen time


class _Progress:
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


class RecordReader:
    def __init__(self, channel: Channel, job: Job) -> None:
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
            if kind == "timer":
                timer = {TIMER_FIELD: fields[0]}
            if kind == "together":
                self.keeps_sides_apart = False
                said = privacy.hide_names(steps.unpacked(fields[0]))
                self.why_not_apart = privacy.printable(process.last_lines(said, 1).strip())
            if kind == "go" and self.keeps_sides_apart:
                version = " ".join(steps.unpacked(fields[1]).split()).removeprefix("go version ")
                key = known.go_key(self._job.sides[int(fields[0])])
                known.go_versions[key] = privacy.printable(version)[:4096] or UNKNOWN
        found = fingerprint.parse(steps.unpacked(fields[0]))
        for name in (*LIBC_FIELDS, *map(tool_field, self._job.hashed_tools())):
            if name in known.facts or name in found:
                found[name] = known.facts.setdefault(name, found.get(name, UNKNOWN))
        return found | timer | self.side_facts(0) | {"boot.id": self._clocks[0].boot_id}

    def side_facts(self, side: int) -> Fingerprint:
        """The part of the fingerprint that may differ between the sides that share the boot."""
        key = self._toolbox.go_key(self._job.sides[side])
        return {"go.version": self._toolbox.go_versions.get(key, UNKNOWN)}

    def steps(self) -> Iterator[Step | Pause | Delay]:
        """If the guest is lost in a benchmark, that one fails, and the steps end there."""
        if not self.keeps_sides_apart:
            return
        tasks = self._job.tasks()
        every = [_Progress(task, self._job.sides, self._start_seconds()) for task in tasks]
        progress = _Progress(tasks[0]._replace(order=[]), ())
        printed, attachment = _NO_OUTPUT, bytearray()
        held: list[StepRecord] | None = None  # a sample waits here for its trial
        while not self.lost:
            item = progress.task.benchmark
            try:
                kind, *fields = self._next(item.timeout + item.idle + GRACE_SECONDS)
                if kind == "end":
                    return
                if kind == "begin":
                    progress = every[int(fields[0])]
                    continue
                if kind == "rest":
                    yield Pause(self._arrived)
                    continue
                if kind == "delay":
                    yield Delay(item, fields[0], steps.unpacked(fields[1]))
                    continue
                if kind == "survey":
                    self._take_survey(progress, fields)
                    continue
                if kind == "listening" and self._job.access.tcp_peer:
                    self._job.access.tcp_peer.guest_is_listening()
                    continue
                if kind == "output":
                    printed = fields
                    continue
                if kind == "piece" and len(attachment) < limits.WORK_BYTES:
                    attachment += base64.b64decode(fields[0])
                    continue
                if kind == "trial":
                    held = []
                    continue
                record, printed = StepRecord.parse(fields, printed), _NO_OUTPUT
                if held is None:
                    ended = [progress.step(record)._replace(attachment=bytes(attachment))]
                    attachment.clear()
                elif held:
                    ended, held = progress.tried(held[0], record), None
                else:
                    ended, held = [], [record]
            except (ValueError, TypeError, IndexError):  # a benchmark wrote to our channel
                self.lost = GuestLostError("the guest sent a record that makes no sense")
            except GuestLostError as error:
                self.lost = error
            else:
                yield from ended
        yield from progress.ended_by(self.lost)

    def _start_seconds(self) -> float:
        """From a stopped VM to its first command, by the host's clock."""
        return self._job.access.start_seconds or self._clocks[0].host - self._channel.started_at

    def _take_survey(self, progress: _Progress, digests: list[str]) -> None:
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
        f"{missing.remedy(tools)} Or choose other benchmarks with --only or --suite.",
    )
