"""Which benchmarks come next, and for how many turns. A turn is one sample on each side.

A *full* round takes each benchmark's own number of samples. A *short* one takes what suits the
time: a round gives one number for each row, so a few turns in many rounds settle a row soonest.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from twinbench.measure.tally import Tally
from twinbench.model.suite import Benchmark

# These keep short rounds from being so short that booting takes most of the time, or so many.
_LEAST_SLICE = 0.3  # seconds for one benchmark in one round
_WORK_PER_BOOT_SECOND = 2
_MOST_ROUNDS, _FEWEST_ROUNDS = 400, 12  # in a budget that is all spent
_MOST_TURNS = 25
_LONG_ROWS_SHARE = 0.6  # of the time left, while other rows wait

OpenRows = Callable[[], Collection[str]]


class Visit(NamedTuple):
    """A boot of each side."""

    round: int
    turns: dict[str, int]  # by benchmark


def is_presumed_long(item: Benchmark) -> bool:
    """Before it has run, only its definition can tell: a build is allowed an hour, and run once."""
    return item.samples == 1 and item.timeout > Benchmark(name="any", run="").timeout


def _of_rows(tally: Tally, rows: Collection[str]) -> list[Benchmark]:
    return [b for b in tally.run.suite.benchmarks if any(m.name in rows for m in b.metrics())]


def coming(tally: Tally, open_rows: OpenRows, seconds_left: float) -> list[Visit]:
    """The visits that are certain to come, in order. None do if nothing is open, or fits."""
    if tally.run.plan.has_full_rounds:
        return _unfinished_rounds(tally) or _extra_round(tally, open_rows)
    return _short_round(tally, open_rows, seconds_left)


def _unfinished_rounds(tally: Tally) -> list[Visit]:
    """What the full rounds lack: those that every row gets, and later ones that were begun."""
    run, budget = tally.run, tally.run.plan.budget
    lacking: dict[int, dict[str, int]] = {}
    for item in run.suite.benchmarks:
        had = [{*run.cells().get((s, m.name), ())} for s in tally.sides for m in item.metrics()]
        for number in set(range(1, budget.rounds + 1)).union(*had) - set.intersection(*had):
            lacking.setdefault(number, {})[item.name] = item.samples
    return [Visit(*pair) for pair in sorted(lacking.items()) if pair[0] <= budget.max_rounds]


def _extra_round(tally: Tally, open_rows: OpenRows) -> list[Visit]:
    number = 1 + max(max(by_round) for by_round in tally.run.cells().values())
    if number > tally.run.plan.budget.max_rounds:
        return []
    turns = {item.name: item.samples for item in _of_rows(tally, open_rows())}
    return [Visit(number, turns)] if turns else []


def _short_round(tally: Tally, open_rows: OpenRows, seconds_left: float) -> list[Visit]:
    """A round that was cut off stays so: samples from before and after a stop are no pair."""
    plan, wanted = tally.run.plan, _of_rows(tally, open_rows())
    counts = {item.name: tally.count(item) for item in wanted}
    costs = {item.name: tally.turn_seconds(item) for item in wanted}
    young = [item for item in wanted if counts[item.name] < plan.budget.rounds]
    mature = [b for b in wanted if plan.budget.rounds <= counts[b.name] < plan.budget.max_rounds]
    overhead, count = tally.overhead(), max(len(wanted), 1)
    work = max(_WORK_PER_BOOT_SECOND * overhead, _LEAST_SLICE * count)
    if total := plan.budget.seconds:
        work = min(max(work, total / _MOST_ROUNDS), total / _FEWEST_ROUNDS)
    each, left, chosen = work / count, seconds_left - overhead, dict[str, int]()

    def take(item: Benchmark, turn: float) -> None:
        nonlocal left
        most = _MOST_TURNS if plan.kind == "bench" else item.samples
        turns = max(1, min(int(min(each, left) / turn), most))
        if plan.method == "whole":
            turns = item.samples
        if turns * turn <= left:
            chosen[item.name] = turns
            left -= turns * turn

    # First the rounds without which a row can have no verdict at all, the cheapest row first.
    for item in sorted(young, key=lambda b: (is_presumed_long(b), costs[b.name] or 0)):
        share = _LONG_ROWS_SHARE if chosen or mature else 1.0
        if (turn := costs[item.name]) is None:
            if left > 0 and not (is_presumed_long(item) and chosen and total):
                chosen[item.name] = item.samples if plan.method == "whole" else 1
        elif (plan.budget.rounds - counts[item.name]) * turn <= share * left:
            take(item, turn)
    # Then equal time for each open row. One whose turn is long sits out until the rest catch up.
    fitting = [(item, turn) for item in mature if (turn := costs[item.name] or each) <= left]
    spent = {item.name: tally.spent(item) for item, _ in fitting}
    least = min(spent.values(), default=math.inf)
    for item, turn in fitting:
        if turn <= each or spent[item.name] <= least + each:
            take(item, turn)
    number = 1 + max((boot.round for boot in tally.run.boots.values()), default=0)
    return [Visit(number, chosen)] if chosen else []
