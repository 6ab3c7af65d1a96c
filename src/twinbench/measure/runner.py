"""The one runner: it boots the sides of a visit, in a fair order, and saves their samples."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from twinbench.guest.access import LackingError
from twinbench.measure import order
from twinbench.measure.boots import BootRecorder
from twinbench.measure.schedule import Visit
from twinbench.measure.skipping import Skipper
from twinbench.measure.testbed import Testbed
from twinbench.model import uses
from twinbench.model.lock import Lock
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Selection
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Cell, Run

T = TypeVar("T")


class Runner:
    def __init__(
        self, run: Run, testbed: Testbed, on_sample: Callable[[Benchmark], None] = lambda _: None
    ) -> None:
        self._run, self._testbed = run, testbed
        self._recorder = BootRecorder(run, testbed, on_sample)
        self._skipper = Skipper(run, testbed)
        self._turns_taken: Counter[str] = Counter()
        self._visits = len({(boot.round, boot.part) for boot in run.boots.values()})

    def skip_what_cannot_run(self, sides: Sequence[Side]) -> None:
        """This may ask the user for consent."""
        self._skipper.check(sides)

    def build(self, sides: Sequence[Side]) -> None:
        for side in sides:
            self._recorder.build(side)

    def try_out(self, sides: Sequence[Side], visit: Visit, deadline: float) -> None:
        self._skipper.check(sides)
        self._recorder.try_out(sides, visit, deadline)

    def visit(
        self, sides: Sequence[Side], visit: Visit, since: float, deadline: float = math.inf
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
            key = side.name if self._run.plan.method == "whole" else side.guest_settings()
            groups.setdefault(key, []).append(side)
        for group in self._in_order(list(groups.values()), visit):
            if self._recorder.can_share(group):
                self._boot(group, visit, deadline)
            if not self._recorder.can_share(group):  # that boot may have shown it
                for side in self._in_order(group, visit):
                    self._boot([side], visit, deadline)
        self._turns_taken.update(visit.turns)
        self._visits += 1

    def _in_order(self, items: Sequence[T], visit: Visit) -> list[T]:
        if self._is_baseline_first():
            return list(items)
        position = visit.round - 1 if self._run.plan.method == "whole" else self._visits
        return [items[at] for at in order.of(len(items), position, self._run.plan.seed)]

    def _is_baseline_first(self) -> bool:
        """Its output is what the others' is held against."""
        return self._run.plan.choice.same_output and not self._visits

    def _lacking(self, sides: Sequence[Side], visit: Visit) -> list[Benchmark]:
        """The visit's benchmarks that these sides have not finished, and that can run."""
        cells, none = self._run.cells(), Cell({})
        return [
            item
            for item in self._run.suite.benchmarks
            if item.name in visit.turns
            and any(
                visit.part
                not in cells.get((side.name, metric.name), {}).get(visit.round, none).takes
                for side in sides
                for metric in item.metrics()
            )
        ]

    def _boot(self, sides: Sequence[Side], visit: Visit, deadline: float) -> None:
        """In as many boots as the benchmarks need."""
        for sharing, part in self._parts(sides, visit):
            while (
                time.monotonic() < deadline
                and self._recorder.can_share(sharing)
                and (left := [item for item in self._lacking(sharing, visit) if item in part])
            ):
                turns = {item.name: self._turns(len(sharing), item, visit) for item in left}
                try:
                    if self._recorder.boot(sharing, visit, left, turns, deadline):
                        break
                except LackingError as error:
                    self._skipper.skip_for(error, sharing[0])

    def _parts(
        self, sides: Sequence[Side], visit: Visit
    ) -> Iterator[tuple[Sequence[Side], list[Benchmark]]]:
        apart = self._testbed.backend(sides[0].backend).boots_apart
        groups: dict[str, list[Benchmark]] = {}
        for item in self._lacking(sides, visit):
            if item.uses == uses.VM_START:  # nothing else in its boot may bear on a start
                yield from (([side], [item]) for side in self._in_order(sides, visit))
            else:
                groups.setdefault(item.uses if item.uses in apart else "", []).append(item)
        yield from ((sides, group) for group in groups.values())

    def _turns(self, sides: int, item: Benchmark, visit: Visit) -> list[list[int]]:
        """Each benchmark goes on through its own blocks of orders, so single turns balance too."""
        first, seed = self._turns_taken[item.name], f"{self._run.plan.seed} {item.name}"
        count = 1 if item.uses == uses.VM_START else visit.turns[item.name]
        turns = [order.of(sides, first + turn, seed) for turn in range(count)]
        return [sorted(turns[0]), *turns[1:]] if self._is_baseline_first() else turns


def trial(testbed: Testbed, locked: Lock, side: Side, probe: Benchmark) -> Run:
    """One boot by the same code as every other, into a run that ends with the command."""
    suite = Selection(name="trial", quick=False, benchmarks=(probe,))
    plan = runs_on_disk.new_plan(sides=(side,), method="whole")
    run = runs_on_disk.create(testbed.workspace.home.scratch("trial"), plan, locked, suite, {})
    runner = Runner(run, testbed)
    while not run.cells():  # a spoiled boot is taken again, until the runner gives up
        runner.visit([side], Visit(1, {probe.name: 1}), time.monotonic())
    return run
