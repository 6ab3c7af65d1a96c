"""The one measuring loop: it takes rounds until the rows are settled or the budget is spent.

`bench`, `explain` and `bisect` only say which sides meet, and which rows are still open.
"""

import contextlib
import math
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Advance, Reporter
from twinbench.guest.access import LackingError
from twinbench.guest.channel import OutOfTimeError
from twinbench.measure import schedule
from twinbench.measure.boots import BootRecorder
from twinbench.measure.schedule import Batch, CostModel, OpenRows, is_presumed_long, seconds_spent
from twinbench.measure.skipping import Skipper
from twinbench.measure.testbed import Testbed
from twinbench.model.lock import Lock
from twinbench.model.run_data import Method
from twinbench.model.sides import Side
from twinbench.model.suite import VM_START, Benchmark, Selection
from twinbench.results import run as runs_on_disk
from twinbench.results.run import RoundSamples, Run

# --------------------------------------------------------------------------------------------------
# Which side goes first.


def side_order(count: int, position: int, seed: object) -> list[int]:
    """The order of `count` sides in a round or turn. `position` counts those from zero.

    In each block of `count` of them, every side has every place once, so a steady drift favours
    none. Within that the order is random, so nothing that recurs on the host can keep step with
    it.
    """
    sides = list(range(count))
    block, place = divmod(position, count)
    # Only `random()` gives the same numbers in every version of Python.
    draw = random.Random(f"{seed} {block}").random
    shift = sorted(sides, key=lambda _: draw())[place]
    sides.sort(key=lambda _: draw())
    return sides[shift:] + sides[:shift]


# --------------------------------------------------------------------------------------------------
# The one runner: it boots the sides of a visit, in a fair order, and saves their samples.


T = TypeVar("T")


class Runner:
    def __init__(
        self, run: Run, testbed: Testbed, on_sample: Callable[[Benchmark], None] = lambda _: None
    ) -> None:
        self._run, self._testbed = run, testbed
        self._recorder = BootRecorder(run, testbed, on_sample)
        self._skipper = Skipper(run, testbed)
        self._turns_taken: Counter[str] = Counter()
        self._batches = len({(boot.round, boot.part) for boot in run.boots.values()})

    def skip_what_cannot_run(self, sides: Sequence[Side]) -> None:
        """This may ask the user for consent."""
        self._skipper.check(sides)

    def build(self, sides: Sequence[Side]) -> None:
        for side in sides:
            self._recorder.build(side)

    def try_out(self, sides: Sequence[Side], batch: Batch, deadline: float) -> None:
        self._skipper.check(sides)
        self._recorder.try_out(sides, batch, deadline)

    def batch(
        self, sides: Sequence[Side], batch: Batch, since: float, deadline: float = math.inf
    ) -> None:
        """The time from `since` counts as the visit's, and what has not ended by `deadline` is cut
        off. Both are on the monotonic clock.

        Sides that differ only in their variables or their work share a boot where the method lets
        them, and alternate sample by sample.
        """
        self._skipper.check(sides)
        self._recorder.count_time_from(since)
        groups: dict[object, list[Side]] = {}
        for side in sides:
            key = side.guest_settings() if self._run.plan.method.pairs_samples else side.name
            groups.setdefault(key, []).append(side)
        for group in self._in_order(list(groups.values())):
            if self._recorder.can_share(group):
                self._boot(group, batch, deadline)
            if not self._recorder.can_share(group):  # that boot may have shown it
                for side in self._in_order(group):
                    self._boot([side], batch, deadline)
        self._turns_taken.update(batch.turns)
        self._batches += 1

    def _in_order(self, items: Sequence[T]) -> list[T]:
        if self._is_baseline_first():
            return list(items)
        return [items[at] for at in side_order(len(items), self._batches, self._run.plan.seed)]

    def _is_baseline_first(self) -> bool:
        """Its output is what the others' is held against."""
        return self._run.plan.options.same_output and not self._batches

    def _lacking(self, sides: Sequence[Side], batch: Batch) -> list[Benchmark]:
        """The visit's benchmarks that these sides have not finished, and that can run."""
        cells, none = self._run.by_round(), RoundSamples({})
        return [
            item
            for item in self._run.suite.benchmarks
            if item.name in batch.turns
            and any(
                batch.part
                not in cells.get((side.name, metric.name), {}).get(batch.round, none).by_part
                for side in sides
                for metric in item.metrics()
            )
        ]

    def _boot(self, sides: Sequence[Side], batch: Batch, deadline: float) -> None:
        """In as many boots as the benchmarks need."""
        for sharing, part in self._parts(sides, batch):
            while (
                time.monotonic() < deadline
                and self._recorder.can_share(sharing)
                and (left := [item for item in self._lacking(sharing, batch) if item in part])
            ):
                turns = {item.name: self._turns(len(sharing), item, batch) for item in left}
                try:
                    if self._recorder.boot(sharing, batch, left, turns, deadline):
                        break
                except LackingError as error:
                    self._skipper.skip_for(error, sharing[0])

    def _parts(
        self, sides: Sequence[Side], batch: Batch
    ) -> Iterator[tuple[Sequence[Side], list[Benchmark]]]:
        apart = self._testbed.backend(sides[0].backend).boots_apart
        groups: dict[str, list[Benchmark]] = {}
        for item in self._lacking(sides, batch):
            if item.uses == VM_START:  # nothing else in its boot may bear on a start
                yield from (([side], [item]) for side in self._in_order(sides))
            else:
                groups.setdefault(item.uses if item.uses in apart else "", []).append(item)
        yield from ((sides, group) for group in groups.values())

    def _turns(self, sides: int, item: Benchmark, batch: Batch) -> list[list[int]]:
        """Each benchmark goes on through its own blocks of orders, so single turns balance too."""
        first, seed = self._turns_taken[item.name], f"{self._run.plan.seed} {item.name}"
        count = 1 if item.uses == VM_START else batch.turns[item.name]
        turns = [side_order(sides, first + turn, seed) for turn in range(count)]
        return [sorted(turns[0]), *turns[1:]] if self._is_baseline_first() else turns


def trial(testbed: Testbed, locked: Lock, side: Side, probe: Benchmark) -> Run:
    """One boot by the same code as every other, into a run that ends with the command."""
    suite = Selection(name="trial", quick=False, benchmarks=(probe,))
    method = Method(divides_rounds=False, times_controls=False, isolates_lone_side=False)
    plan = runs_on_disk.new_plan(sides=(side,), method=method)
    run = runs_on_disk.create(testbed.workspace.home.scratch("trial"), plan, locked, suite, {})
    runner = Runner(run, testbed)
    while not run.by_round():  # a spoiled boot is taken again, until the runner gives up
        runner.batch([side], Batch(1, {probe.name: probe.samples}), time.monotonic())
    return run


# --------------------------------------------------------------------------------------------------
# One progress bar for a whole run. It shows the share of the run's time that has passed.


_WHOLE = 1000
_PRESUMED_SECONDS = 60  # for a sample of a long benchmark that has not run yet


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s".removesuffix(" 0 s")


class ProgressBar:
    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self._bar = contextlib.ExitStack()
        self._advance: Advance | None = None
        self._shown = 0
        self._time_left = (run.plan.budget.seconds or 0) - seconds_spent(run.boots.values())
        self._samples_left: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)
        self._steps_done, self._share_of_steps = 0, 0.0

    def begin_step(self, steps_left: int) -> None:
        """A search has no list of rounds to go by."""
        self._share_of_steps = self._steps_done / (self._steps_done + steps_left)
        self._steps_done += 1

    def expect(self, batches: Sequence[Batch]) -> None:
        """Shows the bar, if it is not there yet. `visits` are all that are known to come."""
        if not self._advance:
            bar = self._reporter.progress("Measuring", _WHOLE, "thousandths")
            self._advance = self._bar.enter_context(bar)
            self._started = self._latest = time.monotonic()
        self._samples_left = Counter()
        for batch in batches:
            self._samples_left += {n: t * len(self._run.plan.sides) for n, t in batch.turns.items()}

    def count(self, item: Benchmark) -> None:
        """After each sample. Whatever came since the one before counts as its cost."""
        now = time.monotonic()
        self._seconds[item.name] += now - self._latest
        self._latest = now
        self._taken[item.name] += 1
        self._samples_left[item.name] -= 1
        reached = min(round(_WHOLE * self._share_done(now - self._started)), _WHOLE)
        if self._advance and reached != self._shown:
            self._advance(reached - self._shown)
            self._shown = reached

    def _share_done(self, elapsed: float) -> float:
        if not self._run.plan.has_full_rounds:
            return max(
                self._share_of_steps, elapsed / self._time_left if self._time_left > 0 else 0
            )
        each = {name: seconds / self._taken[name] for name, seconds in self._seconds.items()}
        usual, left = statistics.median(each.values()), 0.0
        for item in self._run.suite.benchmarks:
            presumed = item.idle + (_PRESUMED_SECONDS if is_presumed_long(item) else usual)
            left += max(self._samples_left[item.name], 0) * each.get(item.name, presumed)
        return elapsed / (elapsed + left) if left else 1.0

    def close(self) -> None:
        self._bar.close()


# --------------------------------------------------------------------------------------------------
# The one measuring loop: it takes rounds until the rows are settled or the budget is spent.


_GRACE = 0.05  # of the run's time, for a round that runs a little over
_MOST_EMPTY_BATCHES = 3


class UnfinishedError(Exception):
    """More rounds are needed, and there is no machine to take them."""


def seconds_left(run: Run) -> float:
    total = run.plan.budget.seconds
    return total - seconds_spent(run.boots.values()) if total else math.inf


class Sampler:
    def __init__(self, run: Run, testbed: Testbed | None = None) -> None:
        """With no testbed, it only finds out whether the saved run is finished."""
        self._run, self._testbed = run, testbed
        self.progress = ProgressBar(run, testbed.workspace.reporter if testbed else Reporter())
        self._runner = Runner(run, testbed, self.progress.count) if testbed else None

    @contextlib.contextmanager
    def working(self, sides: Sequence[Side]) -> Iterator["Sampler"]:
        """Any question about these sides comes first, so that it uses none of the time."""
        if self._runner:
            self._runner.skip_what_cannot_run(sides)
        with contextlib.closing(self.progress):
            yield self

    def sample(
        self,
        costs: CostModel,
        open_rows: OpenRows,
        before: Callable[[Batch], None] = lambda _: None,
    ) -> None:
        """Returns at once if the run already holds enough, so calling it again resumes."""
        run, empty, since = self._run, 0, time.monotonic()
        while batches := schedule.coming(costs, open_rows, seconds_left(run)):
            if not (self._runner and self._testbed):
                raise UnfinishedError
            if empty == _MOST_EMPTY_BATCHES:
                raise TwinbenchError(
                    f"{empty} rounds in a row did not count on all of {', '.join(costs.sides)}",
                    f"The logs are in {run.folder / 'boots'}",
                )
            batch, state = batches[0], self._state(costs)
            before(batch)
            by_name, budget = {side.name: side for side in run.plan.sides}, run.plan.budget
            sides, paused = [by_name[name] for name in costs.sides], time.monotonic()
            self._runner.build(sides)
            since += time.monotonic() - paused  # a build uses none of the run's time
            self.progress.expect(batches)
            deadline = since + seconds_left(run) + _GRACE * (budget.seconds or 0)
            deadline = math.inf if budget.finishes_rounds else deadline
            suite = run.suite
            try:
                self._runner.try_out(sides, batch, deadline)
            except OutOfTimeError:
                return
            if run.suite != suite:  # there are other rows now, so the visit must be planned again
                continue
            self._runner.batch(sides, batch, since, deadline)
            turns, took = sum(batch.turns.values()), duration(time.monotonic() - since)
            self._testbed.workspace.detail(
                f"Round {batch.round}, {', '.join(costs.sides)}: {turns} turn(s) in {took}"
            )
            since = time.monotonic()
            empty = empty + 1 if self._state(costs) == state else 0

    def _state(self, costs: CostModel) -> object:
        """It changes when a visit brings the run forward, or shows what cannot run."""
        if self._run.plan.has_full_rounds:
            return len(self._run.suite.benchmarks), sum(
                len(c.by_part) for own in self._run.by_round().values() for c in own.values()
            )
        return [costs.count(item) for item in self._run.suite.benchmarks]
