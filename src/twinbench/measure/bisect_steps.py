"""The rounds of each step of `bisect`: those that the run holds, and more while time allows."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from twinbench.core.errors import TwinbenchError
from twinbench.measure import budget
from twinbench.measure.bisect_search import Taken
from twinbench.model.bisect_plan import BisectPlan
from twinbench.model.run_data import MIN_ROUNDS, Boot
from twinbench.results.run import Run

STEP_SECONDS = 600.0  # for one benchmark in one step, unless the run has a time of its own
_MOST_TURNS = 5
_MOST_EMPTY_ROUNDS = 3
_GRACE = 0.05  # of the run's time, for a round that runs a little over

Names = tuple[str, ...]  # the sides of a step
# take(sides, turns, number, deadline): one more round, as `Rounds.take_turns` takes it.
Take = Callable[[Names, Mapping[str, int], int, float], None]
# Each side's values in a round, or else the name of a side whose samples all failed.
_Record = list[list[float]] | str


class Steps:
    """All that this knows follows from the saved run, so a search that starts over resumes."""

    def __init__(self, run: Run, plan: BisectPlan, take: Take) -> None:
        self._run, self._plan, self._take = run, plan, take
        self._benchmarks = run.suite.by_row()
        self._records: dict[tuple[Names, str], list[_Record]] = defaultdict(list)  # by row too
        self._seconds: dict[Names, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._last_round = max((step.first_round - 1 for step in plan.steps), default=0)
        self._read(run.boots.values())

    def seconds_left(self, apart_from: Names = ()) -> float:
        spent = (sum(one.values()) for names, one in self._seconds.items() if names != apart_from)
        return (self._run.plan.time or math.inf) - sum(spent)

    def measure(
        self, places: tuple[int, ...], rows: Sequence[str], count: int, steps_left: int
    ) -> dict[str, Taken]:
        names, empty_rounds = tuple(self._plan.sides[place] for place in places), 0
        allowance = STEP_SECONDS
        if self._run.plan.time:
            benchmarks = {self._benchmarks[row].name for row in rows}
            allowance = self.seconds_left(names) / steps_left / len(benchmarks)
        while True:
            taken = {row: self._taken(names, row, count) for row in rows}
            turns = {}
            for row, (rounds, failed_on) in taken.items():
                item = self._benchmarks[row]
                has_time = self._seconds[names][item.name] < allowance
                wanted = count if has_time else self._run.plan.rounds
                if failed_on is None and len(rounds) < wanted:
                    turns[item.name] = min(item.samples, _MOST_TURNS)
            if not turns or self.seconds_left() <= 0:
                return taken
            if empty_rounds == _MOST_EMPTY_ROUNDS:
                raise TwinbenchError(
                    f"{empty_rounds} rounds in a row did not count on all of {', '.join(names)}",
                    f"The logs are in {self._run.folder / 'boots'}",
                )
            empty_rounds = 0 if self._take_round(names, turns) else empty_rounds + 1

    def _take_round(self, names: Names, turns: Mapping[str, int]) -> int:
        earlier = len(self._run.boots)
        deadline = time.monotonic() + self.seconds_left() + _GRACE * self._run.plan.time
        self._last_round += 1
        self._take(names, turns, self._last_round, deadline)
        return self._read(list(self._run.boots.values())[earlier:])

    def _taken(self, names: Names, row: str, count: int) -> Taken:
        rounds: list[list[list[float]]] = []
        failures: Counter[str] = Counter()
        for record in self._records[names, row]:
            if len(rounds) == count:
                break
            if not isinstance(record, str):
                rounds.append(record)
                continue
            failures[record] += 1
            if failures[record] >= max(MIN_ROUNDS, len(rounds)):
                return Taken(rounds, self._plan.sides.index(record))
        return Taken(rounds)

    def _read(self, boots: Iterable[Boot]) -> int:
        """Takes in the rounds of these boots. Returns how many records that gave."""
        by_round: dict[int, list[Boot]] = defaultdict(list)
        for boot in boots:
            by_round[boot.round].append(boot)
        added = 0
        for number, its_boots in sorted(by_round.items()):
            self._last_round = max(self._last_round, number)
            begun = [step.sides for step in self._plan.steps if step.first_round <= number]
            names = begun[-1] if begun else ()
            self._count_seconds(names, its_boots)
            for row in self._benchmarks:
                if record := self._record(names, row, number):
                    self._records[names, row].append(record)
                    added += 1
        return added

    def _record(self, names: Names, row: str, number: int) -> _Record | None:
        """None if the round was cut off: samples from before and after a stop are no pair."""
        cells = self._run.cells()
        found = {name: cell for name in names if (cell := cells.get((name, row), {}).get(number))}
        values = {name: cell.values for name, cell in found.items()}
        if failed := [name for name in values if not values[name]]:
            return failed[0]
        return list(values.values()) if len(values) == len(names) else None

    def _count_seconds(self, names: Names, boots: Sequence[Boot]) -> None:
        """The benchmarks of a round share equally what it spends outside them."""
        own: dict[str, float] = defaultdict(float)
        for boot in boots:
            for name, seconds in boot.seconds_by_benchmark.items():
                own[name] += seconds
        outside = budget.seconds_spent(boots) - sum(own.values())
        for name, seconds in (own or {"": 0.0}).items():
            self._seconds[names][name] += seconds + outside / max(len(own), 1)
