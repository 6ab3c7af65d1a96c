"""The measuring core: given rows on given sides, round by round."""

import statistics
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from twinbench.measure import order
from twinbench.measure.boots import BootRecorder
from twinbench.measure.dispatch import Dispatcher
from twinbench.measure.testbed import Testbed
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run

T = TypeVar("T")
Values = dict[tuple[str, str], dict[int, list[float]]]  # by side and row, then by round


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


class Rounds:
    def __init__(self, run: Run, testbed: Testbed) -> None:
        self._run = run
        self._reporter = testbed.workspace.reporter
        self._recorder = BootRecorder(run, testbed)
        self._dispatcher = Dispatcher(run, testbed, self._recorder)
        self._turns_taken: Counter[str] = Counter()

    def skip_what_cannot_run(self, sides: Sequence[Side]) -> None:
        """This may ask the user for consent. Measuring does it too, before its first boot."""
        self._dispatcher.skip_what_cannot_run(sides)

    def measure(
        self, sides: Sequence[Side], rows: Collection[str], rounds: Sequence[int]
    ) -> Values:
        """Returns the values of these rounds. A round that failed or was skipped has none.

        It boots only for what the run lacks, so calling it again resumes.
        """
        turns = [(number, side) for number in rounds for side in self._in_order(sides, number)]
        turns = [(number, side) for number, side in turns if self._lacking(side, number, rows)]
        took: dict[str, float] = {}
        for done, (number, side) in enumerate(turns, 1):
            started = time.monotonic()
            # A benchmark that takes its guest down fails; the rest go on in a new boot.
            while lacking := self._lacking(side, number, rows):
                self._dispatcher.boot([side], number, lacking)
            took[side.name] = time.monotonic() - started
            left = statistics.fmean(took.values()) * (len(turns) - done)
            outlook = f"; about {duration(left)} left" if done < len(turns) else ""
            self._reporter.note(
                f"Round {number}, {side.name}: {duration(took[side.name])}{outlook}"
            )
        cells, kept = self._run.cells(), self._run.suite.by_row()
        return {
            (side.name, row): {
                number: cells[side.name, row][number].values if row in kept else []
                for number in rounds
            }
            for side in sides
            for row in rows
        }

    def take_turns(
        self, sides: Sequence[Side], turns: Mapping[str, int], number: int, deadline: float
    ) -> None:
        """One round with the given number of samples of each benchmark on each side.

        Sides that differ only in their variables or their work share a boot, and alternate sample
        by sample. What has not ended by `deadline`, on the monotonic clock, is cut off.
        """
        groups: dict[bytes, list[Side]] = {}
        for side in sides:
            groups.setdefault(side.guest_settings(), []).append(side)
        benchmarks = [item for item in self._run.suite.benchmarks if item.name in turns]
        for group in self._in_order(list(groups.values()), number):
            if self._recorder.can_share(group, benchmarks):
                self._boot_for_turns(group, benchmarks, turns, number, deadline)
            if not self._recorder.can_share(group, benchmarks):  # that boot may have shown it
                for side in self._in_order(group, number):
                    self._boot_for_turns([side], benchmarks, turns, number, deadline)
        self._turns_taken.update(turns)

    def _in_order(self, items: Sequence[T], number: int) -> list[T]:
        return [items[index] for index in order.of(len(items), number - 1, self._run.plan.seed)]

    def _boot_for_turns(
        self,
        sides: Sequence[Side],
        benchmarks: Sequence[Benchmark],
        turns: Mapping[str, int],
        number: int,
        deadline: float,
    ) -> None:
        seed = self._run.plan.seed
        # Each benchmark goes on through its own blocks, so that single turns balance too.
        orders = {
            name: [
                order.of(len(sides), self._turns_taken[name] + turn, f"{seed} {name}")
                for turn in range(count)
            ]
            for name, count in turns.items()
        }
        if time.monotonic() < deadline:
            self._dispatcher.boot(sides, number, benchmarks, orders, deadline)

    def _lacking(self, side: Side, number: int, rows: Collection[str]) -> list[Benchmark]:
        """The benchmarks of those rows that the side has not finished in this round."""
        cells = self._run.cells()
        lacking = {row for row in rows if number not in cells.get((side.name, row), ())}
        if not lacking:
            return []
        return [b for b in self._run.suite.benchmarks if lacking & {m.name for m in b.metrics()}]
