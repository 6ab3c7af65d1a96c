"""Which benchmarks come next, and for how many turns. A turn is one sample on each side.

A *full* round takes each benchmark's own number of samples. A *short* one takes what suits the
time, since a few turns in many boots settle a row soonest.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from twinbench.measure.tally import Cost, Tally
from twinbench.model.suite import Benchmark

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


class Visit(NamedTuple):
    """A boot of each side."""

    round: int
    turns: dict[str, int]  # by benchmark
    part: int = 0  # among the visits of its round


def is_presumed_long(item: Benchmark) -> bool:
    """Before it has run, only its definition can tell: a build is allowed an hour, and run once."""
    return item.samples == 1 and item.timeout > Benchmark(name="any", run="").timeout


def coming(tally: Tally, open_rows: OpenRows, seconds_left: float) -> list[Visit]:
    """The next visit, and then what is known to follow. None come if nothing is open, or fits."""
    if not tally.run.plan.has_full_rounds:
        return _short_round(tally, open_rows, seconds_left)
    rounds = _unfinished_rounds(tally) or _extra_round(tally, open_rows)
    if rounds and tally.run.plan.method == "spread":
        return [*_next_part(tally, rounds[0]), *rounds[1:]]
    return rounds


def _of_rows(tally: Tally, rows: Collection[str]) -> list[Benchmark]:
    return [b for b in tally.run.suite.benchmarks if any(m.name in rows for m in b.rows())]


def _samples_for(tally: Tally, item: Benchmark) -> int:
    """In a full round. What a lone side leaves in files must not depend on how fast it is."""
    run = tally.run
    if item.cold_starts:
        return item.samples
    if not (item.may_take_more and run.plan.method == "spread" and (cost := tally.cost(item))):
        return item.samples
    if len(tally.sides) == 1 and not any(item.name in b.left_no_files for b in run.boots.values()):
        return item.samples
    seconds = max(_OPEN_SECONDS * len(tally.sides), cost.set_up)
    return max(item.samples, min(int(seconds / cost.turn), _MOST_OPEN_SAMPLES))


def _unfinished_rounds(tally: Tally) -> list[Visit]:
    """What the full rounds lack: those that every row gets, and later ones that were begun."""
    run, budget = tally.run, tally.run.plan.budget
    latest = max((boot.round for boot in run.boots.values()), default=0)
    lacking: dict[int, dict[str, int]] = {}
    for item in run.suite.benchmarks:
        begun = {
            n for side in tally.sides for n in run.cells().get((side, item.metrics()[0].name), ())
        }
        wanted, cost = _samples_for(tally, item), tally.cost(item)
        for number in begun.union(range(1, budget.rounds + 1)):
            taken = run.turns_taken(item, number)
            # The first boot shows how short a sample is, and may be worth a second one.
            is_thin = (
                number == latest and cost and cost.set_up < _CHEAP_SET_UP and taken < wanted / 2
            )
            if number <= budget.max_rounds and (taken < item.samples or is_thin):
                lacking.setdefault(number, {})[item.name] = wanted - int(taken)
    return [Visit(*pair) for pair in sorted(lacking.items())]


def _extra_round(tally: Tally, open_rows: OpenRows) -> list[Visit]:
    number = 1 + max(max(by_round) for by_round in tally.run.cells().values())
    if number > tally.run.plan.budget.max_rounds:
        return []
    turns = {item.name: _samples_for(tally, item) for item in _of_rows(tally, open_rows())}
    return [Visit(number, turns)] if turns else []


def _next_part(tally: Tally, lacking: Visit) -> list[Visit]:
    """What a round lacks, as its next visit and the rest."""
    done = {boot.part for boot in tally.boots() if boot.round == lacking.round}
    items = [item for item in tally.run.suite.benchmarks if item.name in lacking.turns]
    costs = {item.name: tally.cost(item) for item in tally.run.suite.benchmarks}
    work = sum(c.turn * b.samples for b in tally.run.suite.benchmarks if (c := costs[b.name]))
    affordable = int(work / _WORK_PER_BOOT_SECOND_IN_FULL / max(tally.overhead(), 1e-3))
    boots_left = max(min(max(affordable, _FEWEST_BOOTS), _MOST_BOOTS) - len(done), 1)
    reboots = len({side.guest_settings() for side in tally.run.plan.sides}) > 1
    now, later = {}, {}
    for item in items:
        turns, cost = lacking.turns[item.name], costs[item.name]
        # A `prepare` is set up anew for each boot, as a kernel is. At first it may be dear.
        is_cheap = cost.set_up < _CHEAP_SET_UP * len(tally.sides) if cost else not item.prepare
        is_divided = is_cheap and (reboots or (len(tally.sides) > 1 and not item.can_alternate))
        now[item.name] = math.ceil(turns / boots_left) if is_divided else turns
        if item.cold_starts:
            now[item.name] = 1
        later[item.name] = turns - now[item.name]
    return [Visit(lacking.round, now, max(done, default=-1) + 1), Visit(lacking.round, later)]


def _slice(tally: Tally, benchmarks: int) -> float:
    """The seconds for each benchmark's samples in a short round."""
    to_repay_boots = _WORK_PER_BOOT_SECOND * tally.overhead()
    work = max(to_repay_boots, _LEAST_SLICE * benchmarks)
    if total := tally.run.plan.budget.seconds:
        most = min(to_repay_boots, total / _FEWEST_ROUNDS - tally.overhead())
        work = min(max(work, total / _MOST_ROUNDS), max(most, total / _USUAL_ROUNDS))
    return work / benchmarks


def _short_round(tally: Tally, open_rows: OpenRows, seconds_left: float) -> list[Visit]:
    """A round that was cut off stays so: samples from before and after a stop are no pair."""
    plan, wanted = tally.run.plan, _of_rows(tally, open_rows())
    counts = {item.name: tally.count(item) for item in wanted}
    costs = {item.name: tally.cost(item) for item in wanted}
    young = [item for item in wanted if counts[item.name] < plan.budget.rounds]
    mature = [b for b in wanted if plan.budget.rounds <= counts[b.name] < plan.budget.max_rounds]
    each, left = _slice(tally, max(len(wanted), 1)), seconds_left - tally.overhead()
    chosen: dict[str, int] = {}

    def take(item: Benchmark, cost: Cost, rounds: int = 1) -> None:
        """`rounds` must still fit, with this one."""
        nonlocal left
        to_repay = 0 if item.times_first_run else cost.set_up  # that set-up is a sample itself
        turns = max(
            min(each / cost.turn, _MOST_TURNS), min(to_repay / cost.turn, _MOST_TURNS_TO_REPAY)
        )
        turns = max(int(min(turns, (left / rounds - cost.set_up) / cost.turn)), 1)
        if plan.method == "whole" or (plan.kind != "bench" and not item.may_take_more):
            turns = item.samples if plan.method == "whole" else min(turns, item.samples)
        if item.cold_starts:
            turns = 1
        if cost.of(turns) <= left:
            chosen[item.name] = turns
            left -= cost.of(turns)

    # First the rounds without which a row can have no verdict at all, the cheapest row first.
    for item in sorted(young, key=lambda b: (is_presumed_long(b), costs[b.name] or Cost(0, 0))):
        share = _LONG_ROWS_SHARE if chosen or mature else 1.0
        needed = plan.budget.rounds - counts[item.name]
        if (cost := costs[item.name]) is None:
            if left > 0 and not (is_presumed_long(item) and chosen and plan.budget.seconds):
                chosen[item.name] = item.samples if plan.method == "whole" else 1
        elif needed * cost.of(1) <= share * left:
            take(item, cost, needed)
    # Then equal time for each open row. One that costs much sits out until the rest catch up.
    fitting = [(b, cost) for b in mature if (cost := costs[b.name] or Cost(each, 0)).of(1) <= left]
    has_dear = any(cost.of(1) > each for _, cost in fitting)
    spent = {item.name: tally.spent(item) for item, _ in fitting if has_dear}
    for item, cost in fitting:
        if cost.of(1) <= each or spent[item.name] <= min(spent.values()) + each:
            take(item, cost)
    if plan.budget.finishes_rounds:
        chosen = dict.fromkeys((item.name for item in young), 1) | chosen
    number = 1 + max((boot.round for boot in tally.run.boots.values()), default=0)
    return [Visit(number, chosen)] if chosen else []
