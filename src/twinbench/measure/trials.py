"""The trial run: each of a user's benchmarks runs once on each side, before anything is measured.

It has a boot of its own, so nothing that it does or leaves is timed. It finds out:

- whether a command fails inside a pipeline, by traps that no sample may have;
- whether the command is a harness, and then which rows it has (see harness.py);
- whether the first run in a fresh copy does work that the repeats do not, as `make` does. That
  run then becomes a row of its own, since only the user knows which of the two is meant;
- what a long warm-up leaves in files. Later boots get those files, and need not warm up again.
"""

import contextlib
import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError, BadValueError, TwinbenchError
from twinbench.core.files import is_plain_relative
from twinbench.guest import readings, steps
from twinbench.guest.access import LackingError
from twinbench.guest.channel import GuestLostError
from twinbench.guest.records import Repeat, StepResult
from twinbench.guest.script import KEEP, WARMUP, KnownFailure
from twinbench.measure import harness
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import VM_START, Benchmark, HarnessRow, may_write_anywhere
from twinbench.model.work import Work
from twinbench.results.run import Run
from twinbench.results.withholding import is_far_slower
from twinbench.store.workspace import Workspace
from twinbench.work import copies

# --------------------------------------------------------------------------------------------------
# The trial run: each of a user's benchmarks runs once on each side, before anything is measured.


@dataclass
class _Findings:
    """Of one benchmark on one side."""

    first_run: StepResult | None = None
    failure: KnownFailure | None = None
    rows: list[HarnessRow] = field(default_factory=list)
    repeat: Repeat | None = None  # once the guest has announced one
    repeats_do_less: bool = False
    warm_up: Work | None = None


class Trials:
    def __init__(self, run: Run, workspace: Workspace) -> None:
        self._run, self._workspace = run, workspace
        self._found: dict[tuple[str, str], _Findings] = {}  # by the names of side and benchmark

    def untried(self, side: Side) -> list[Benchmark]:
        """The benchmarks that still need a trial run on this side."""
        items = (b for b in self._run.suite.benchmarks if (side.name, b.name) not in self._found)
        return [item for item in items if _needs_trial(item.on(side), side)]

    def learn(
        self,
        side: Side,
        items: Sequence[Benchmark],
        events: Iterator[StepResult | Repeat],
        processors: Callable[[Side], str],
    ) -> None:
        """Follows a trial boot. `processors` gives the side's GOMAXPROCS once it has booted."""
        found = {item.name: _Findings() for item in items}
        lost_in = len(items) - 1
        # The measured boots will meet these faults too, and report them.
        with contextlib.suppress(GuestLostError, LackingError):
            for event in events:
                own = found[event.benchmark.name]
                if isinstance(event, Repeat):
                    own.repeat = event
                elif event.name == KEEP:
                    own.warm_up = None if event.cause else self._stored(event)
                else:
                    if event.name in ("run", WARMUP):
                        as_run = event._replace(benchmark=event.benchmark.on(side))
                        _take_run(own, as_run, processors(side))
                    if event.last:  # only the loss of its guest ends a trial with a last sample
                        lost_in = list(found).index(event.benchmark.name)
        # Those that the guest did not reach get another boot.
        self._found |= {(side.name, b.name): found[b.name] for b in items[: lost_in + 1]}

    def _stored(self, step: StepResult) -> Work:
        sha256, _ = self._workspace.store.add(
            compression.capped(step.attached(), limits.WORK_BYTES)
        )
        copies.record_ignored(sha256, None, self._workspace.home)  # so that `clean` finds it
        return Work(f"what the warm-up of {step.benchmark.name[:100]} left", sha256, sha256, 0)

    def add_rows(self) -> None:
        """Gives the run's benchmarks the rows that the trials have found.

        A benchmark that has samples keeps its rows, so that every round has the same ones.
        """
        measured = {row for _, row in self._run.by_round()}

        def with_rows(item: Benchmark) -> Benchmark:
            if item.metrics()[0].name in measured:
                return item
            every = [own for (_, name), own in self._found.items() if name == item.name]
            rows = {row.name: row for row in item.harness_rows}
            for row in (row for own in every for row in own.rows):
                rows.setdefault(row.name, row)
            has_two_times = item.times_first_run or any(own.repeats_do_less for own in every)
            return msgspec.structs.replace(
                item, harness_rows=tuple(rows.values()), times_first_run=has_two_times and not rows
            )

        suite = self._run.suite
        benchmarks = tuple(map(with_rows, suite.benchmarks))
        names = [metric.name for item in benchmarks for metric in item.rows()]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise TwinbenchError(f"two benchmarks give a row named {twice}", "Rename one of them.")
        self._run.update_suite(msgspec.structs.replace(suite, benchmarks=benchmarks))

    def known_failures(self) -> dict[tuple[str, str], KnownFailure]:
        return {key: own.failure for key, own in self._found.items() if own.failure}

    def warm_ups(
        self, sides: Sequence[Side], items: Sequence[Benchmark]
    ) -> Mapping[tuple[str, str], Work]:
        """The archives that can stand for a warm-up in a boot of these sides."""
        found = {}
        for item in (item for item in items if not item.times_first_run):
            every = [own for (_, name), own in self._found.items() if name == item.name]
            # Real runs may warm more than files do. So sides of a similar speed are treated alike.
            real = [own.first_run.seconds for own in every if own.first_run and not own.warm_up]
            for side in sides:
                own = self._found.get((side.name, item.name), _Findings())
                if own.warm_up and own.first_run and own.first_run.seconds >= 2 * max(real or [0]):
                    found[side.name, item.name] = own.warm_up
        return found


def _needs_trial(item: Benchmark, side: Side) -> bool:
    """twinbench's own short benchmarks need none, and nor does one that prints its own number,
    has no warm-up and can have no pipeline."""
    if item.uses == VM_START or not (may_write_anywhere(item) or item.has_harness):
        return False
    may_have_pipelines = "|" in item.run or work.used(side, item)
    return bool(item.warmup or item.is_timed or item.has_harness or may_have_pipelines)


def _take_run(found: _Findings, step: StepResult, processors: str) -> None:
    """A failure that the samples would show too is left to them: it may not come every time."""
    item = step.benchmark
    is_hang = steps.is_hang_or_crash(step.cause) and not found.repeat
    if step.has_failed_pipeline or is_hang:
        found.failure = KnownFailure(step.cause, step.errors)
    elif step.cause:
        return
    elif step.name == "run":
        found.first_run = step
        if item.is_timed or item.has_harness:
            _find_rows(found, step, processors)
    elif found.repeat and found.repeat.has_changed_work and found.first_run:
        found.repeats_do_less = bool(item.is_timed and item.warmup) and _is_far_slower(
            found.first_run, step
        )


def _find_rows(found: _Findings, step: StepResult, processors: str) -> None:
    try:
        found.rows = [result.row for result in harness.results(step, processors).values()]
    except (BadValueError, TwinbenchError) as error:
        found.failure = KnownFailure(readings.as_cause(error), step.errors)
        return
    if not found.rows and (
        cause := harness.unread_harness(step) or harness.hidden_go_benchmarks(step.benchmark)
    ):
        found.failure = KnownFailure(cause, "")


def _is_far_slower(first: StepResult, repeat: StepResult) -> bool:
    seconds = (step.usage.seconds if step.usage else step.seconds for step in (first, repeat))
    busy, later = (step.usage.processor_seconds if step.usage else 0 for step in (first, repeat))
    return is_far_slower(*seconds, more_processor_seconds=busy - later)


# --------------------------------------------------------------------------------------------------
# The shell scripts in a copy of the work that a benchmark runs, so that they can be checked.


_MOST_FILES = 20  # each may be sent to the guest a second time, with traps
_SHELL_LINE = re.compile(r"#!\s*\S*/(env\s+)?(ba|da|a)?sh\b")


def scripts_named_in(text: str, archive: Path) -> dict[str, str]:
    """The scripts that `text` names, and those that they name in turn, by path.

    The text may change folders, so a file counts wherever its path ends as the name does.
    """
    found: dict[str, str] = {}
    waiting = [text]
    while waiting and len(found) < _MOST_FILES:
        for word in dict.fromkeys(re.findall(r"[\w./+-]+", waiting.pop(0))):
            ending = "/" + posixpath.normpath(word).lstrip("./")
            for member in _candidates(archive).get(posixpath.basename(word), ()):
                path = member.name.removeprefix("./")
                is_new = f"/{path}".endswith(ending) and path not in found
                if is_new and (script := _shell_script(member, archive)):
                    found[path] = script
                    waiting.append(script)
    return found


@functools.lru_cache(maxsize=limits.SIDES)
def _candidates(archive: Path) -> dict[str, list[tar.Member]]:
    """The small files that could be scripts, by their last name."""
    found: dict[str, list[tar.Member]] = {}
    # A build may leave entries that no image could hold. The scripts before them still count.
    with contextlib.suppress(ArchiveError), archive.open("rb") as file:
        for member in tar.scan(file, 0, archive.stat().st_size):
            is_small = member.kind is tar.Kind.FILE and member.size <= limits.SCRIPT_BYTES
            may_run = member.mode & 0o111 or member.name.endswith(".sh")
            if is_small and may_run and is_plain_relative(member.name.removeprefix("./")):
                found.setdefault(posixpath.basename(member.name), []).append(member)
    return found


def _shell_script(member: tar.Member, archive: Path) -> str:
    """Its text, or "" if it is no shell script that can be written back as it is."""
    with archive.open("rb") as file:
        file.seek(member.offset)
        text = file.read(member.size).decode(errors="replace")
    is_script = _SHELL_LINE.match(text) or (member.name.endswith(".sh") and text[:2] != "#!")
    return text if is_script and not re.search("[\0\ufffd]", text) else ""
