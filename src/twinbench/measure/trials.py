"""The trial run: each of a user's benchmarks runs once on each side, before anything is measured.

It has a boot of its own, so nothing that it does or leaves affects a sample. It finds out:

- whether a command fails inside a pipeline. Shell traps detect that. They would add to the time, so
  the samples run without them;
- whether the command is a harness, and if so which rows it has (see harness.py);
- whether the first run in a fresh copy does work that the repeats do not, as `make` does. That
  run then becomes a row of its own, since only the user knows which of the two is meant;
- which files a long warm-up leaves. Later boots get those files, and need not warm up again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from twinbench.core import compression, limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import readings, steps
from twinbench.guest.access import LackingError
from twinbench.guest.channel import GuestLostError
from twinbench.guest.records import Repeat, StepResult
from twinbench.guest.script import KEEP, WARMUP, KnownFailure
from twinbench.measure import builds, go_bench, harness
from twinbench.measure.boots import Booter
from twinbench.measure.failing import FailingSides
from twinbench.measure.schedule import Batch
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import VM_START, Benchmark, HarnessRow, may_write_anywhere
from twinbench.model.work import Work
from twinbench.results.withholding import is_far_slower


@dataclass
class _Findings:
    """What the trial run of one benchmark on one side has shown."""

    first_run: StepResult | None = None
    failure: KnownFailure | None = None
    rows: list[HarnessRow] = field(default_factory=list)
    repeat: Repeat | None = None  # set when the guest says that it now repeats the command
    repeats_do_less: bool = False  # the first run was far slower than a repeat
    warm_up: Work | None = None  # the archive of the files that the warm-up left


class Trials:
    """Does the trial runs, and keeps what they found for the measured boots.

    Only the rows are saved with the run. A resumed run does its trial runs again.
    """

    def __init__(self, booter: Booter) -> None:
        self._booter, self._run, self._workspace = booter, booter.run, booter.testbed.workspace
        self._found: dict[tuple[str, str], _Findings] = {}  # by the names of side and benchmark
        self._failing_sides = FailingSides(self._run, self._workspace.reporter)

    def try_out(self, sides: Sequence[Side], batch: Batch, deadline: float) -> None:
        """Does the trial runs that the batch's benchmarks still need on these sides.

        This may change the rows of the run's suite. Raises OutOfTimeError at the deadline.
        """
        go_bench.list_rows(self._booter, sides, deadline)
        for side in sides:
            while items := [item for item in self._untried(side) if item.name in batch.turns]:
                self._workspace.detail(f"Trial run on {side.name}.")
                self._try_in_one_boot(side, self._booter.group_by_boot(side, items)[0], deadline)
        self._add_rows()

    def review(self, sides: Sequence[Side]) -> bool:
        """Learns from a batch what the trial runs could not show. Returns whether to stop."""
        go_bench.note_vanished(self._booter)
        return self._failing_sides.review(sides)

    def _untried(self, side: Side) -> list[Benchmark]:
        """The benchmarks that still need a trial run on this side."""
        items = (b for b in self._run.suite.benchmarks if (side.name, b.name) not in self._found)
        return [item for item in items if _needs_trial(item.on(side), side)]

    def _try_in_one_boot(self, side: Side, items: Sequence[Benchmark], deadline: float) -> None:
        built = builds.find_built(self._run, self._workspace, [side])
        events = self._booter.run_trial(side, items, built, self.known_failures(), deadline)
        found = {item.name: _Findings() for item in items}
        lost_in = len(items) - 1
        try:
            for event in events:
                own = found[event.benchmark.name]
                if isinstance(event, Repeat):
                    own.repeat = event
                elif event.name == KEEP:
                    own.warm_up = None if event.cause else self._store_warm_up(event)
                else:
                    if event.name in ("run", WARMUP):
                        as_run = event._replace(benchmark=event.benchmark.on(side))
                        _learn_from_run(own, as_run, self._booter.checks.go_processors(side))
                    is_first = not own.first_run or own.failure
                    if is_first and (cause := own.failure.cause if own.failure else event.cause):
                        self._failing_sides.note_failed_trial(side, event, cause)
                    # In a trial run, a step is marked as the last only if the guest was lost in it.
                    if event.last:
                        lost_in = list(found).index(event.benchmark.name)
        except GuestLostError as lost:
            # A benchmark that lost the guest is not run again, so only this boot can show why.
            self._workspace.reporter.note(f"{lost.message}\n{lost.hint}")
        except LackingError:
            pass  # the measured boot will meet this too, and skip the benchmark
        # The benchmarks after the one that lost the guest stay untried, and so get another boot.
        self._found |= {(side.name, b.name): found[b.name] for b in items[: lost_in + 1]}

    def _store_warm_up(self, step: StepResult) -> Work:
        """Stores the files until the command ends. No other needs them, and they may be secret."""
        chunks = compression.capped(step.attached(), limits.WORK_BYTES)
        sha256, _ = self._workspace.store.add(chunks, temporary=True)
        return Work(f"what the warm-up of {step.benchmark.name[:100]} left", sha256, sha256, 0)

    def _add_rows(self) -> None:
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
        """The failures that will replace a benchmark's samples, by side and benchmark."""
        in_trials = {key: own.failure for key, own in self._found.items() if own.failure}
        return self._failing_sides.given_up | in_trials

    def warm_ups(
        self, sides: Sequence[Side], items: Sequence[Benchmark]
    ) -> Mapping[tuple[str, str], Work]:
        """Returns the archives that a boot can unpack in place of a warm-up, by side and benchmark.

        A real warm-up also fills caches in memory, so replacing it on only some sides is slightly
        unfair. If any side has no archive, another side uses its own only if its first run took at
        least twice as long, so that sides of a similar speed are treated alike.
        """
        found = {}
        for item in (item for item in items if not item.times_first_run):
            every = [own for (_, name), own in self._found.items() if name == item.name]
            real = [own.first_run.seconds for own in every if own.first_run and not own.warm_up]
            for side in sides:
                own = self._found.get((side.name, item.name), _Findings())
                if own.warm_up and own.first_run and own.first_run.seconds >= 2 * max(real or [0]):
                    found[side.name, item.name] = own.warm_up
        return found


def _needs_trial(item: Benchmark, side: Side) -> bool:
    """Whether a trial run could find anything out about the benchmark.

    It cannot for the built-in benchmarks that are no harness. Nor can it for one that prints its
    own number, has no warm-up, and has no pipeline in its text or in a script of its work. The rows
    of --go-bench have already run once, when they were listed.
    """
    if item.uses == VM_START or item.go_name or not (may_write_anywhere(item) or item.has_harness):
        return False
    may_have_pipelines = "|" in item.run or work.used(side, item)
    return bool(item.warmup or item.is_timed or item.has_harness or may_have_pipelines)


def _learn_from_run(found: _Findings, step: StepResult, processors: str) -> None:
    """Adds to `found` what one run of the command shows.

    A failed pipeline is recorded, because no sample could detect it. So is a hang or a crash, which
    would be slow to repeat. Any other failure is left to the samples: it may not come every time.
    """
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
    """Records a harness's rows, or a failure if a harness ran whose results cannot be read."""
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
