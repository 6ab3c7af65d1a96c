"""What a run has measured on some sides so far, and what that cost.

All of it follows from the saved run, so a resumed run decides as an unbroken one would.
"""

import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from twinbench.model.run_data import Boot
from twinbench.model.suite import Benchmark
from twinbench.results.run import Cell, Run

_RECENT = 5  # visits to judge a cost by


class Cost(NamedTuple):
    """A benchmark's seconds in a visit, for all sides together."""

    turn: float
    set_up: float  # whatever the number of turns, such as for `prepare`

    def of(self, turns: int) -> float:
        return self.set_up + turns * self.turn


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
        return (
            b for b in reversed(self.run.boots.values()) if b.seconds_by_benchmark and not b.invalid
        )

    def cost(self, item: Benchmark) -> Cost | None:
        """None until the benchmark has run."""
        cells, row = self.run.cells(), item.metrics()[0].name

        def recorded() -> Iterator[tuple[float, float]]:
            for boot in self._latest_boots():
                cell = cells.get((boot.side, row), {}).get(boot.round)
                if cell and (take := cell.takes.get(boot.part)) and take.boot.number == boot.number:
                    set_up = boot.set_up_by_benchmark.get(item.name, 0)
                    whole = boot.seconds_by_benchmark.get(item.name, 0)
                    yield max(whole - set_up, 1e-6) / len(take.samples), set_up

        recent = list(itertools.islice(recorded(), _RECENT * len(self.sides)))
        columns = zip(*recent, strict=True)
        return Cost(*(statistics.median(c) * len(self.sides) for c in columns)) if recent else None

    def overhead(self) -> float:
        """The seconds that a visit spends outside its benchmarks."""
        visits = itertools.groupby(self._latest_boots(), key=lambda boot: (boot.round, boot.part))
        outside = [_outside(list(boots)) for _, boots in itertools.islice(visits, _RECENT)]
        return max(statistics.median(outside), 0.0) if outside else 0.0


def _outside(boots: Sequence[Boot]) -> float:
    return seconds_spent(boots) - sum(sum(boot.seconds_by_benchmark.values()) for boot in boots)
