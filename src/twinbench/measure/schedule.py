"""Which benchmarks come next, and for how many turns. A turn is one sample on each side.

A *full* round takes each benchmark's own number of samples. A *short* one takes what suits the
time, since a few turns in many boots settle a row soonest.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.model.run_data import Boot
from twinbench.model.suite import Benchmark, touches_no_file
from twinbench.results.run import RoundSamples, Run

# --------------------------------------------------------------------------------------------------
# What a run has measured on some sides so far, and what that cost.
#
# All of it follows from the saved run, so a resumed run decides as an unbroken one would.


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


class CostModel:
    def __init__(
        self, run: Run, sides: Sequence[str], owns: Callable[[int], bool] = lambda number: True
    ) -> None:
        """`owns` tells the numbers of its rounds, where a side also meets other sides."""
        self.run, self.sides, self._owns = run, sides, owns

    def rounds(self, row: str) -> list[list[RoundSamples]]:
        """Each side's cell, in each round that all of them have finished."""
        by_side = [self.run.by_round().get((side, row), {}) for side in self.sides]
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
        cells, row = self.run.by_round(), item.metrics()[0].name

        def recorded() -> Iterator[tuple[float, float]]:
            for boot in self._latest_boots():
                cell = cells.get((boot.side, row), {}).get(boot.round)
                if (
                    cell
                    and (take := cell.by_part.get(boot.part))
                    and take.boot.number == boot.number
                ):
                    set_up = boot.set_up_by_benchmark.get(item.name, 0)
                    whole = boot.seconds_by_benchmark.get(item.name, 0)
                    yield max(whole - set_up, 1e-6) / len(take.samples), set_up

        recent = list(itertools.islice(recorded(), _RECENT * len(self.sides)))
        columns = zip(*recent, strict=True)
        return Cost(*(statistics.median(c) * len(self.sides) for c in columns)) if recent else None

    def overhead(self) -> float:
        """The seconds that a visit spends outside its benchmarks."""
        batches = itertools.groupby(self._latest_boots(), key=lambda boot: (boot.round, boot.part))
        outside = [_outside(list(boots)) for _, boots in itertools.islice(batches, _RECENT)]
        return max(statistics.median(outside), 0.0) if outside else 0.0


def _outside(boots: Sequence[Boot]) -> float:
    return seconds_spent(boots) - sum(sum(boot.seconds_by_benchmark.values()) for boot in boots)


# --------------------------------------------------------------------------------------------------
# Which benchmarks come next, and for how many turns. A turn is one sample on each side.


# Sides that need a reboot get several boots in a full round: as many as keep booting cheap.
_FEWEST_BOOTS, _MOST_BOOTS = 4, 8
_WORK_PER_BOOT_SECOND_IN_FULL = 5
_CHEAP_SET_UP = 0.5  # seconds; a dearer `prepare` runs only once in a round
# A benchmark that leaves its number of samples open gets this long, and at most so many.
_OPEN_SECONDS, _MOST_OPEN_SAMPLES = 0.5, 20

# These keep short rounds from being so short that booting takes most of the time, or so many.
_LEAST_SLICE = 0.3  # seconds for one benchmark in one round
_WORK_PER_BOOT_SECOND = 2
_MOST_ROUNDS, _USUAL_ROUNDS, _FEWEST_ROUNDS = 400, 12, 4  # in a budget that is all spent
_MOST_TURNS, _MOST_TURNS_TO_REPAY = 25, 500
_LONG_ROWS_SHARE = 0.6  # of the time left, while other rows wait

OpenRows = Callable[[], Collection[str]]


class Batch(NamedTuple):
    """A boot of each side."""

    round: int
    turns: dict[str, int]  # by benchmark
    part: int = 0  # among the visits of its round


def is_presumed_long(item: Benchmark) -> bool:
    """Before it has run, only its definition can tell: a build is allowed an hour, and run once."""
    return item.samples == 1 and item.timeout > Benchmark(name="any", run="").timeout


def coming(costs: CostModel, open_rows: OpenRows, seconds_left: float) -> list[Batch]:
    """The next visit, and then what is known to follow. None come if nothing is open, or fits."""
    if not costs.run.plan.has_full_rounds:
        return _short_round(costs, open_rows, seconds_left)
    rounds = _unfinished_rounds(costs) or _extra_round(costs, open_rows)
    if rounds and costs.run.plan.method.divides_rounds:
        return [*_next_part(costs, rounds[0]), *rounds[1:]]
    return rounds


def _of_rows(costs: CostModel, rows: Collection[str]) -> list[Benchmark]:
    return [b for b in costs.run.suite.benchmarks if any(m.name in rows for m in b.rows())]


def _samples_for(costs: CostModel, item: Benchmark) -> int:
    """In a full round. What a lone side leaves in files must not depend on how fast it is."""
    run = costs.run
    if item.cold_starts:
        return item.samples
    if not (item.may_take_more and run.plan.method.divides_rounds and (cost := costs.cost(item))):
        return item.samples
    if len(costs.sides) == 1 and not any(item.name in b.left_no_files for b in run.boots.values()):
        return item.samples
    seconds = max(_OPEN_SECONDS * len(costs.sides), cost.set_up)
    return max(item.samples, min(int(seconds / cost.turn), _MOST_OPEN_SAMPLES))


def _unfinished_rounds(costs: CostModel) -> list[Batch]:
    """What the full rounds lack: those that every row gets, and later ones that were begun."""
    run, budget = costs.run, costs.run.plan.budget
    latest = max((boot.round for boot in run.boots.values()), default=0)
    lacking: dict[int, dict[str, int]] = {}
    for item in run.suite.benchmarks:
        begun = {
            n
            for side in costs.sides
            for n in run.by_round().get((side, item.metrics()[0].name), ())
        }
        wanted, cost = _samples_for(costs, item), costs.cost(item)
        for number in begun.union(range(1, budget.rounds + 1)):
            taken = run.turns_taken(item, number)
            # The first boot shows how short a sample is, and may be worth a second one.
            is_thin = (
                number == latest and cost and cost.set_up < _CHEAP_SET_UP and taken < wanted / 2
            )
            if number <= budget.max_rounds and (taken < item.samples or is_thin):
                lacking.setdefault(number, {})[item.name] = wanted - int(taken)
    return [Batch(*pair) for pair in sorted(lacking.items())]


def _extra_round(costs: CostModel, open_rows: OpenRows) -> list[Batch]:
    number = 1 + max(max(by_round) for by_round in costs.run.by_round().values())
    if number > costs.run.plan.budget.max_rounds:
        return []
    turns = {item.name: _samples_for(costs, item) for item in _of_rows(costs, open_rows())}
    return [Batch(number, turns)] if turns else []


def _next_part(costs: CostModel, lacking: Batch) -> list[Batch]:
    """What a round lacks, as its next visit and the rest."""
    done = {boot.part for boot in costs.boots() if boot.round == lacking.round}
    items = [item for item in costs.run.suite.benchmarks if item.name in lacking.turns]
    cost_of = {item.name: costs.cost(item) for item in costs.run.suite.benchmarks}
    work = sum(c.turn * b.samples for b in costs.run.suite.benchmarks if (c := cost_of[b.name]))
    affordable = int(work / _WORK_PER_BOOT_SECOND_IN_FULL / max(costs.overhead(), 1e-3))
    boots_left = max(min(max(affordable, _FEWEST_BOOTS), _MOST_BOOTS) - len(done), 1)
    reboots = len({side.guest_settings() for side in costs.run.plan.sides}) > 1
    now, later = {}, {}
    for item in items:
        turns, cost = lacking.turns[item.name], cost_of[item.name]
        # A `prepare` is set up anew for each boot, as a kernel is. At first it may be dear.
        is_cheap = cost.set_up < _CHEAP_SET_UP * len(costs.sides) if cost else not item.prepare
        is_divided = is_cheap and (reboots or (len(costs.sides) > 1 and not item.can_alternate))
        now[item.name] = math.ceil(turns / boots_left) if is_divided else turns
        if item.cold_starts:
            now[item.name] = 1
        later[item.name] = turns - now[item.name]
    return [Batch(lacking.round, now, max(done, default=-1) + 1), Batch(lacking.round, later)]


def _slice(costs: CostModel, benchmarks: int) -> float:
    """The seconds for each benchmark's samples in a short round."""
    to_repay_boots = _WORK_PER_BOOT_SECOND * costs.overhead()
    work = max(to_repay_boots, _LEAST_SLICE * benchmarks)
    if total := costs.run.plan.budget.seconds:
        most = min(to_repay_boots, total / _FEWEST_ROUNDS - costs.overhead())
        work = min(max(work, total / _MOST_ROUNDS), max(most, total / _USUAL_ROUNDS))
    return work / benchmarks


def _short_round(costs: CostModel, open_rows: OpenRows, seconds_left: float) -> list[Batch]:
    """A round that was cut off stays so: samples from before and after a stop are no pair."""
    plan, wanted = costs.run.plan, _of_rows(costs, open_rows())
    counts = {item.name: costs.count(item) for item in wanted}
    cost_of = {item.name: costs.cost(item) for item in wanted}
    young = [item for item in wanted if counts[item.name] < plan.budget.rounds]
    mature = [b for b in wanted if plan.budget.rounds <= counts[b.name] < plan.budget.max_rounds]
    each, left = _slice(costs, max(len(wanted), 1)), seconds_left - costs.overhead()
    chosen: dict[str, int] = {}

    def take(item: Benchmark, cost: Cost, rounds: int = 1) -> None:
        """`rounds` must still fit, with this one."""
        nonlocal left
        to_repay = 0 if item.times_first_run else cost.set_up  # that set-up is a sample itself
        turns = max(
            min(each / cost.turn, _MOST_TURNS), min(to_repay / cost.turn, _MOST_TURNS_TO_REPAY)
        )
        turns = max(int(min(turns, (left / rounds - cost.set_up) / cost.turn)), 1)
        if plan.kind != "bench" and not item.may_take_more:
            turns = min(turns, item.samples)
        if item.cold_starts:
            turns = 1
        if cost.of(turns) <= left:
            chosen[item.name] = turns
            left -= cost.of(turns)

    # First the rounds without which a row can have no verdict at all, the cheapest row first.
    for item in sorted(young, key=lambda b: (is_presumed_long(b), cost_of[b.name] or Cost(0, 0))):
        share = _LONG_ROWS_SHARE if chosen or mature else 1.0
        needed = plan.budget.rounds - counts[item.name]
        if (cost := cost_of[item.name]) is None:
            if left > 0 and not (is_presumed_long(item) and chosen and plan.budget.seconds):
                chosen[item.name] = 1
        elif needed * cost.of(1) <= share * left:
            take(item, cost, needed)
    # Then equal time for each open row. One that costs much sits out until the rest catch up.
    fitting = [
        (b, cost) for b in mature if (cost := cost_of[b.name] or Cost(each, 0)).of(1) <= left
    ]
    has_dear = any(cost.of(1) > each for _, cost in fitting)
    spent = {item.name: costs.spent(item) for item, _ in fitting if has_dear}
    for item, cost in fitting:
        if cost.of(1) <= each or spent[item.name] <= min(spent.values()) + each:
            take(item, cost)
    if plan.budget.finishes_rounds:
        chosen = dict.fromkeys((item.name for item in young), 1) | chosen
    number = 1 + max((boot.round for boot in costs.run.boots.values()), default=0)
    return [Batch(number, chosen)] if chosen else []


# --------------------------------------------------------------------------------------------------
# The order of the samples in a boot, so that each row sees as much of the boot as it can.
#
# A machine's speed changes from second to second. Samples in a row would all meet the same speed.


def stretches(
    benchmarks: Sequence[Benchmark],
    turns: Mapping[str, int],
    keeps_order: Callable[[Benchmark], bool],
) -> list[tuple[str, int]]:
    """Benchmarks' names, each with the number of turns that it takes in a row.

    One that `keeps_order` comes after all samples of the benchmarks before it, and before all of
    those after it, since they may meet in its files. One that touches no file goes anywhere.
    """
    groups: list[list[Benchmark]] = []
    for item in (b for b in benchmarks if not touches_no_file(b)):
        if not groups or keeps_order(item) or keeps_order(groups[-1][-1]):
            groups.append([])
        groups[-1].append(item)
    group_of = {item.name: number for number, group in enumerate(groups) for item in group}
    placed = []
    for position, item in enumerate(benchmarks):
        count = turns[item.name]
        for turn in range(count):
            # What `prepare` starts lasts only until another benchmark begins.
            at = 0.5 if item.prepare or item.cleanup or item.uses else (turn + 0.5) / count
            if item.name in group_of:
                at = (group_of[item.name] + at) / len(groups)
            placed.append((at, position))
    in_order = (benchmarks[position].name for _, position in sorted(placed))
    return [(name, len(list(same))) for name, same in itertools.groupby(in_order)]
