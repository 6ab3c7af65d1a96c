"""What a run has measured on some sides so far, and what that cost.

All of it follows from the saved run, so a resumed run decides as an unbroken one would.
"""

import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from twinbench.model.run_data import Boot
from twinbench.model.suite import Benchmark
from twinbench.results.run import Cell, Run

_RECENT = 5  # rounds to judge a cost by


def seconds_spent(boots: Iterable[Boot]) -> float:
    """Sides that share a boot each have a record of it."""
    return sum({boot.started: boot.seconds + boot.lead for boot in boots}.values())


class Tally:
    def __init__(
        self, run: Run, sides: Sequence[str], owns: Callable[[int], bool] = lambda number: True
    ) -> None:
        """`owns` tells the numbers of its rounds, where a side also meets other sides."""
        self.run, self.sides, self._owns = run, sides, owns

    def rounds(self, row: str) -> list[list[Cell]]:
        """Each side's cell, in each round that all of them have finished."""
        by_side = [self.run.cells().get((side, row), {}) for side in self.sides]
        numbers = filter(self._owns, sorted(set.intersection(*map(set, by_side))))
        return [[cells[number] for cells in by_side] for number in numbers]

    def count(self, item: Benchmark) -> int:
        return len(self.rounds(item.metrics()[0].name))

    def boots(self) -> list[Boot]:
        every = self.run.boots.values()
        return [boot for boot in every if boot.side in self.sides and self._owns(boot.round)]

    def spent(self, item: Benchmark) -> float:
        """The benchmarks of a boot share equally what it spends outside them."""
        by_start: dict[float, list[Boot]] = {}
        for boot in self.boots():
            if item.name in boot.seconds_by_benchmark:
                by_start.setdefault(boot.started, []).append(boot)
        return sum(
            sum(boot.seconds_by_benchmark[item.name] for boot in boots)
            + _outside(boots) / len(boots[0].seconds_by_benchmark)
            for boots in by_start.values()
        )

    def _latest_boots(self) -> Iterator[Boot]:
        """A boot that was killed has recorded no cost."""
        return (b for b in reversed(self.run.boots.values()) if b.seconds and not b.invalid)

    def turn_seconds(self, item: Benchmark) -> float | None:
        """For one sample on each side. None until the benchmark has run."""
        cells, row = self.run.cells(), item.metrics()[0].name
        costs = (
            boot.seconds_by_benchmark[item.name] / len(cell.samples)
            for boot in self._latest_boots()
            if boot.seconds_by_benchmark.get(item.name)
            and (cell := cells.get((boot.side, row), {}).get(boot.round))
        )
        recent = list(itertools.islice(costs, _RECENT * len(self.sides)))
        return statistics.fmean(recent) * len(self.sides) if recent else None

    def overhead(self) -> float:
        """The seconds that a round spends outside its benchmarks."""
        by_round = itertools.groupby(self._latest_boots(), key=lambda boot: boot.round)
        outside = [_outside(list(boots)) for _, boots in itertools.islice(by_round, _RECENT)]
        return max(statistics.median(outside), 0.0) if outside else 0.0


def _outside(boots: Sequence[Boot]) -> float:
    return seconds_spent(boots) - sum(sum(boot.seconds_by_benchmark.values()) for boot in boots)
