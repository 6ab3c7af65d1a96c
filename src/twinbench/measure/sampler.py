"""The measuring loop, which takes rounds until the rows are settled or the budget is spent.

`bench`, `explain` and `bisect` all use it. They only say which sides to compare, and which rows are
still open. The loop asks `schedule.py` for the next batch, does the builds and trial runs that the
batch needs, and then gives its boots to `recording.py` in an order that is fair to every side.
"""

import contextlib
import math
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Advance, Reporter
from twinbench.guest.access import LackingError
from twinbench.guest.channel import OutOfTimeError
from twinbench.measure import builds, schedule
from twinbench.measure.boots import Booter
from twinbench.measure.recording import BootRecorder
from twinbench.measure.schedule import Batch, CostModel, OpenRows, is_presumed_long, seconds_spent
from twinbench.measure.skipping import Skipper
from twinbench.measure.testbed import Testbed
from twinbench.measure.trials import Trials
from twinbench.model.lock import Lock
from twinbench.model.run_data import Method
from twinbench.model.sides import Side
from twinbench.model.suite import VM_START, Benchmark, Selection
from twinbench.results import run as runs_on_disk
from twinbench.results.run import RoundSamples, Run

# These values were chosen by judgement, and not measured.

# A batch may run past the end of the run's time by this share of it, before it is cut off. More
# would save more batches that were nearly finished, but keep less closely to `--time`.
_GRACE = 0.05
# The loop gives up after this many batches in a row that added nothing to the run. More would
# outlast a longer fault of the machine, but take longer to report a permanent one.
_MOST_EMPTY_BATCHES = 3
# The progress bar assumes these seconds for a sample of a long benchmark that has not run yet.
# A wrong guess only makes the bar jump.
_PRESUMED_SECONDS = 60

_BAR_UNITS = 1000
_T = TypeVar("_T")


class UnfinishedError(Exception):
    """More rounds are needed, but the sampler was given no testbed to take them on."""


class Sampler:
    """Takes the rounds of one run. Call `sample` inside a `working` block.

    With no testbed it boots nothing, and `sample` raises UnfinishedError if it would have to. A
    search uses that to work out its result again from a saved run, on any machine.
    """

    def __init__(self, run: Run, testbed: Testbed | None = None) -> None:
        self._run, self._testbed = run, testbed
        self.progress = ProgressBar(run, testbed.workspace.reporter if testbed else Reporter())
        if testbed:
            self._booter, self._skipper = Booter(run, testbed), Skipper(run, testbed)
            self._trials = Trials(self._booter)
            self._recorder = BootRecorder(self._booter, self._trials, self.progress.count)
            self._runner = _BatchRunner(self._booter, self._recorder, self._skipper)

    @contextlib.contextmanager
    def working(self, sides: Sequence[Side]) -> Iterator["Sampler"]:
        """Skips the benchmarks that these sides cannot run, and closes the progress bar at the end.

        Skipping may ask the user for consent. It comes first so that it uses none of the run's
        time.
        """
        if self._testbed:
            self._skipper.check(sides)
        with contextlib.closing(self.progress):
            yield self

    def sample(
        self,
        costs: CostModel,
        open_rows: OpenRows,
        before: Callable[[Batch], None] = lambda _: None,
    ) -> None:
        """Takes batches on the sides of `costs`, until no row is open or no more time is left.

        `before` is called before each batch. Every decision follows from the saved run, so calling
        this on a run that was stopped resumes it, and on a finished run it returns at once.
        """
        run, empty, since = self._run, 0, time.monotonic()
        while batches := schedule.next_batches(costs, open_rows, seconds_left(run)):
            if not self._testbed:
                raise UnfinishedError
            if empty == _MOST_EMPTY_BATCHES:
                raise TwinbenchError(
                    f"{empty} rounds in a row did not count, since none was complete on all of "
                    f"{', '.join(costs.sides)}",
                    f"The logs are in {run.folder / 'boots'}",
                )
            batch, done = batches[0], self._amount_done(costs)
            before(batch)
            by_name, budget = {side.name: side for side in run.plan.sides}, run.plan.budget
            sides, paused = [by_name[name] for name in costs.sides], time.monotonic()
            for side in sides:
                builds.build(self._booter, side)
            since += time.monotonic() - paused  # a build uses none of the run's time
            self.progress.expect(batches)
            deadline = since + seconds_left(run) + _GRACE * (budget.seconds or 0)
            deadline = math.inf if budget.finishes_rounds else deadline
            suite, before_trials = run.suite, time.monotonic()
            self._skipper.check(sides)
            try:
                self._trials.try_out(sides, batch, deadline)
            except OutOfTimeError:
                return
            self._recorder.trial_seconds += time.monotonic() - before_trials
            if run.suite != suite:  # the rows have changed, so the batch must be planned again
                continue
            self._runner.run(sides, batch, since, deadline)
            turns, took = sum(batch.turns.values()), duration(time.monotonic() - since)
            self._testbed.workspace.detail(
                f"Round {batch.round}, {', '.join(costs.sides)}: {counted(turns, 'turn')} in {took}"
            )
            if self._trials.review(sides):
                return
            since = time.monotonic()
            empty = empty + 1 if self._amount_done(costs) == done else 0

    def _amount_done(self, costs: CostModel) -> object:
        """Returns a value that changes whenever a batch adds results or skips a benchmark."""
        if self._run.plan.has_full_rounds:
            return len(self._run.suite.benchmarks), sum(
                len(c.by_part) for own in self._run.by_round().values() for c in own.values()
            )
        return [costs.count(item) for item in self._run.suite.benchmarks]


class _BatchRunner:
    """Divides a batch into boots, and chooses the order of the sides in and between them."""

    def __init__(self, booter: Booter, recorder: BootRecorder, skipper: Skipper) -> None:
        self._run, self._booter = booter.run, booter
        self._recorder, self._skipper = recorder, skipper
        self._turns_taken: Counter[str] = Counter()  # by benchmark
        self._batches = len({(boot.round, boot.part) for boot in self._run.boots.values()})

    def run(
        self, sides: Sequence[Side], batch: Batch, since: float, deadline: float = math.inf
    ) -> None:
        """Takes the batch's turns on every side.

        Sides that differ only in their variables, work or command share a boot if the method
        allows it, and alternate sample by sample. The others boot one after another.

        The time from `since` is charged to this batch, and what has not ended by `deadline` is cut
        off. Both are on the monotonic clock.
        """
        self._skipper.check(sides)
        self._recorder.counted_until = since
        groups: dict[object, list[Side]] = {}
        for side in sides:
            key = side.guest_settings() if self._run.plan.method.pairs_samples else side.name
            groups.setdefault(key, []).append(side)
        for group in self._in_order(list(groups.values())):
            if self._booter.can_share(group):
                self._boot(group, batch, deadline)
            # Ask again, because the boot above may have shown that the guest has no views.
            if not self._booter.can_share(group):
                for side in self._in_order(group):
                    self._boot([side], batch, deadline)
        self._turns_taken.update(batch.turns)
        self._batches += 1

    def _in_order(self, items: Sequence[_T]) -> list[_T]:
        if self._is_baseline_first():
            return list(items)
        return [items[at] for at in side_order(len(items), self._batches, self._run.plan.seed)]

    def _is_baseline_first(self) -> bool:
        """Under --same-output the baseline must begin, since it gives the expected output."""
        return self._run.plan.options.same_output and not self._batches

    def _lacking(self, sides: Sequence[Side], batch: Batch) -> list[Benchmark]:
        """The batch's benchmarks that are not skipped, and that any of these sides still lacks."""
        by_round, none = self._run.by_round(), RoundSamples({})
        return [
            item
            for item in self._run.suite.benchmarks
            if item.name in batch.turns
            and any(
                batch.part
                not in by_round.get((side.name, metric.name), {}).get(batch.round, none).by_part
                for side in sides
                for metric in item.metrics()
            )
        ]

    def _boot(self, sides: Sequence[Side], batch: Batch, deadline: float) -> None:
        """Measures the batch on sides that can share a boot.

        A boot is repeated if the guest has no views, or lacks something that a benchmark uses. The
        next try then goes without the view, or without that benchmark.
        """
        for sharing, group in self._split_into_boots(sides, batch):
            while (
                time.monotonic() < deadline
                and self._booter.can_share(sharing)
                and (left := [item for item in self._lacking(sharing, batch) if item in group])
            ):
                turns = {item.name: self._turns(len(sharing), item, batch) for item in left}
                try:
                    if self._recorder.record(sharing, batch, left, turns, deadline):
                        break
                except LackingError as error:
                    self._skipper.skip_for(error, sharing[0])

    def _split_into_boots(
        self, sides: Sequence[Side], batch: Batch
    ) -> Iterator[tuple[Sequence[Side], list[Benchmark]]]:
        """Yields the sides and the benchmarks of each boot that the batch needs."""
        lacking = self._lacking(sides, batch)
        # A benchmark that times the VM's start needs a boot for each side, with nothing else in it.
        for item in (item for item in lacking if item.uses == VM_START):
            yield from (([side], [item]) for side in self._in_order(sides))
        others = (item for item in lacking if item.uses != VM_START)
        yield from ((sides, group) for group in self._booter.group_by_boot(sides[0], others))

    def _turns(self, sides: int, item: Benchmark, batch: Batch) -> list[list[int]]:
        """Returns the order of the sides in each of the benchmark's turns.

        The count of turns goes on from batch to batch. So the orders are balanced even for a
        benchmark that gets only one turn in each boot.
        """
        first, seed = self._turns_taken[item.name], f"{self._run.plan.seed} {item.name}"
        count = 1 if item.uses == VM_START else batch.turns[item.name]
        turns = [side_order(sides, first + turn, seed) for turn in range(count)]
        return [sorted(turns[0]), *turns[1:]] if self._is_baseline_first() else turns


def side_order(count: int, position: int, seed: object) -> list[int]:
    """Returns the order of `count` sides in the batch or turn at `position`, counted from zero.

    The orders form a random Latin square: in each block of `count` positions, every side has every
    place once. So a steady drift of the machine favours no side. And since each square is random,
    a periodic disturbance on the host cannot keep hitting the same side.
    """
    sides = list(range(count))
    block, place = divmod(position, count)
    # Only `random()` gives the same numbers in every version of Python.
    draw = random.Random(f"{seed} {block}").random
    shift = sorted(sides, key=lambda _: draw())[place]
    sides.sort(key=lambda _: draw())
    return sides[shift:] + sides[:shift]


def smoke_test(testbed: Testbed, locked: Lock, side: Side, probe: Benchmark) -> Run:
    """Boots the side once to see whether it works, and returns a temporary run with the result.

    `probe` is measured by the same code as any benchmark. The run is in the command's scratch
    folder. `doctor` and `bisect` use this.
    """
    suite = Selection(name="trial", quick=False, benchmarks=(probe,))
    method = Method(divides_rounds=False, times_controls=False, isolates_lone_side=False)
    plan = runs_on_disk.new_plan(sides=(side,), method=method)
    run = runs_on_disk.create(testbed.workspace.home.scratch("trial"), plan, locked, suite, {})
    booter = Booter(run, testbed)
    recorder = BootRecorder(booter, Trials(booter), on_sample=lambda _: None)
    runner = _BatchRunner(booter, recorder, Skipper(run, testbed))
    while not run.by_round():  # repeat a spoiled boot; the recorder raises after a few
        runner.run([side], Batch(1, {probe.name: probe.samples}), time.monotonic())
    return run


def seconds_left(run: Run) -> float:
    """The part of the run's time that is not spent yet. It is infinite if there is no limit."""
    total = run.plan.budget.seconds
    return total - seconds_spent(run.boots.values()) if total else math.inf


def duration(seconds: float) -> str:
    """Formats seconds for a message, such as "1.5 s" or "2 min 5 s"."""
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s".removesuffix(" 0 s")


class ProgressBar:
    """One progress bar for a whole run. It estimates the share of the run's time that is over.

    Nobody can tell ahead how long a search takes, so that shows its step and counts the samples.
    """

    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self._bar = contextlib.ExitStack()
        self._advance: Advance | None = None
        self._shown = 0
        self._spent_before = seconds_spent(run.boots.values())
        self._samples_left: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)
        self._step, self._steps = 0, 0  # only a search has steps

    def begin_step(self, steps_left: int) -> None:
        """Marks the start of a step of a search. `steps_left` includes this one."""
        self.close()
        self._step, self._steps = self._step + 1, self._step + steps_left

    def expect(self, batches: Sequence[Batch]) -> None:
        """Sets the batches that are known to remain. The first call makes the bar appear."""
        if not self._advance:
            bar = self._reporter.progress("Measuring", _BAR_UNITS, "thousandths")
            if self._step:
                title = f"Measuring step {self._step} of about {self._steps}"
                bar = self._reporter.progress(title, None, "samples")
            self._advance = self._bar.enter_context(bar)
            self._started = self._latest = time.monotonic()
        self._samples_left = Counter()
        for batch in batches:
            self._samples_left += {n: t * len(self._run.plan.sides) for n, t in batch.turns.items()}

    def count(self, item: Benchmark) -> None:
        """Moves the bar after a sample. All the time since the last one counts as its cost."""
        if self._advance and self._step:
            self._advance(1)
            return
        now = time.monotonic()
        self._seconds[item.name] += now - self._latest
        self._latest = now
        self._taken[item.name] += 1
        self._samples_left[item.name] -= 1
        reached = min(round(_BAR_UNITS * self._share_done(now - self._started)), _BAR_UNITS)
        if self._advance and reached != self._shown:
            self._advance(reached - self._shown)
            self._shown = reached

    def _share_done(self, elapsed: float) -> float:
        """With full rounds, this estimates the remaining samples' time from those taken so far.

        Otherwise it is the share of the time limit.
        """
        if not self._run.plan.has_full_rounds:
            allowed = (self._run.plan.budget.seconds or 0) - self._spent_before  # it may grow
            return elapsed / allowed if allowed > 0 else 0
        each = {name: seconds / self._taken[name] for name, seconds in self._seconds.items()}
        usual, left = statistics.median(each.values()), 0.0
        for item in self._run.suite.benchmarks:
            presumed = item.idle + (_PRESUMED_SECONDS if is_presumed_long(item) else usual)
            left += max(self._samples_left[item.name], 0) * each.get(item.name, presumed)
        return elapsed / (elapsed + left) if left else 1.0

    def close(self) -> None:
        self._bar.close()
        self._advance = None
