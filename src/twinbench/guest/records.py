"""Following one boot's records, from its first word to its end marker."""

import base64
import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from twinbench.core import limits, privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.guest import fingerprint, missing, steps
from twinbench.guest.access import LackingError
from twinbench.guest.channel import Channel, GuestLostError
from twinbench.guest.script import STEPS, Job
from twinbench.guest.steps import StepRecord
from twinbench.guest.task_progress import Step, TaskProgress
from twinbench.guest.toolbox import LIBC_FIELDS, Toolbox, tool_field
from twinbench.model import shell_text
from twinbench.model.file_use import PLACES, Place
from twinbench.model.run_data import UNKNOWN, Fingerprint
from twinbench.model.suite import Benchmark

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

    def steps(self) -> Iterator[Step | Pause | Delay | Repeat]:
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


def _refuse_what_dash_takes_differently(job: Job) -> None:
    for item in (task.benchmark.on(side) for task in job.tasks() for side in job.sides):
        for step in STEPS:
            if found := shell_text.dash_difference(getattr(item, step)):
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
        f"{missing.remedy(tools)} Or choose other benchmarks with --only or --suite.",
    )
