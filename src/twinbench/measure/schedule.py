"""Planning the next batch: which benchmarks it has, and how many turns each one gets.

A *turn* is one sample on each side, and a *batch* is one boot of each side. A machine's noise lasts
for seconds, so sides compare best when they alternate often. But booting gives no samples.

The rule: in a batch, each benchmark takes as many turns as fill its *slice* of the time. A slice is
short, but grows so that booting and set-up do not take most of the time. A *short round* is one
such batch of the rows that are still open; `explain`, `bisect` and `bench --time` take those. A
*full round* takes the `samples` that the suite gives each benchmark, or else four slices' worth.
If the sides cannot alternate within a boot, it is divided into four batches. Under a time limit,
the benchmarks that lack their first rounds come first, and then all get equal time.

Nothing here boots a guest or reads a clock. Every decision follows from the saved run, so a resumed
run decides as an unbroken one would. Start at `next_batches`.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.core import limits
from twinbench.model.run_data import Boot
from twinbench.model.suite import Benchmark, touches_no_file
from twinbench.results.run import RoundSamples, Run

# The values below were chosen by judgement, and none was measured by itself. What is measured is
# the schedule as a whole: `benchmarks.power` gives its rates of true and false findings on recorded
# noise. Run that after a change.

# A cost is the median of this many recent batches. More would be steadier, but would follow a
# change of the machine's speed later.
_RECENT_BATCHES = 5

# The shortest slice, for all sides together. Shorter slices give more rounds, and so earlier
# chances to stop. Longer ones lose less of the time between batches.
_SLICE_SECONDS = 0.3
# A short round aims at this many seconds of samples for each second of booting.
_WORK_PER_BOOT_SECOND = 2
# Under a time limit, slices shrink so that this many rounds can fit. Fewer rounds would waste less
# time on booting, but show less of how boots differ.
_ROUNDS_IN_A_LIMIT = 12
# Each batch of a full round gives one pair of boots. More pairs narrow the interval, but each costs
# a boot of every side.
_BATCHES_IN_A_ROUND = 4
# The most turns that fill a slice, since more turns in one boot say nothing of how boots differ.
# After a slow set-up, a benchmark may go on for as long as that took, up to the second number.
_MOST_TURNS, _MOST_TURNS_AFTER_SLOW_SET_UP = 20, 500
# While other rows want time too, a benchmark gets its first rounds only if they fit into this share
# of the time left. A greater share gives more long rows a verdict, and leaves the others less
# precise.
_LONG_ROWS_SHARE = 0.6

# Returns the names of the rows that still need more rounds.
OpenRows = Callable[[], Collection[str]]


class Batch(NamedTuple):
    """The plan for one boot of each side."""

    round: int
    turns: dict[str, int]  # by benchmark
    part: int = 0  # its position among the batches of its round


class Cost(NamedTuple):
    """The seconds that a benchmark needs in a batch, for all sides together."""

    turn: float  # for each turn
    set_up: float  # once, whatever the number of turns, such as for `prepare`

    def seconds_for(self, turns: int) -> float:
        return self.set_up + turns * self.turn


class CostModel:
    """What a run has measured on some of its sides so far, and how long that took.

    In a bisection, one side is compared with different sides in different rounds. `owns` then says
    whether the round with a given number belongs to this group of sides.
    """

    def __init__(
        self, run: Run, sides: Sequence[str], owns: Callable[[int], bool] = lambda number: True
    ) -> None:
        self.run, self.sides, self._owns = run, sides, owns

    def rounds(self, row: str) -> list[list[RoundSamples]]:
        """For each round that has the row on all of the sides, returns each side's samples."""
        by_side = [self.run.by_round().get((side, row), {}) for side in self.sides]
        numbers = filter(self._owns, sorted(set.intersection(*map(set, by_side))))
        return [[rounds[number] for rounds in by_side] for number in numbers]

    def count(self, item: Benchmark) -> int:
        """The number of rounds that have the benchmark on all of the sides."""
        return len(self.rounds(item.metrics()[0].name))

    def boots(self) -> list[Boot]:
        """The boots of these sides, in the rounds that belong to them."""
        every = self.run.boots.values()
        return [boot for boot in every if boot.side in self.sides and self._owns(boot.round)]

    def spent(self, item: Benchmark) -> float:
        """The seconds spent on the benchmark so far, with an equal share of its boots' overhead."""
        by_start: dict[float, list[Boot]] = {}
        for boot in self.boots():
            if item.name in boot.seconds_by_benchmark:
                by_start.setdefault(boot.started, []).append(boot)
        return sum(
            sum(boot.seconds_by_benchmark[item.name] for boot in boots)
            + _seconds_outside_benchmarks(boots) / len(boots[0].seconds_by_benchmark)
            for boots in by_start.values()
        )

    def _latest_boots(self) -> Iterator[Boot]:
        """The valid boots, newest first, but for any that was killed before it saved its times."""
        return (
            b for b in reversed(self.run.boots.values()) if b.seconds_by_benchmark and not b.invalid
        )

    def cost(self, item: Benchmark) -> Cost | None:
        """Estimates the benchmark's cost from recent boots. Returns None until it has run."""
        by_round, row = self.run.by_round(), item.metrics()[0].name

        def turn_and_set_up_seconds() -> Iterator[tuple[float, float]]:
            for boot in self._latest_boots():
                in_round = by_round.get((boot.side, row), {}).get(boot.round)
                if (
                    in_round
                    and (part := in_round.by_part.get(boot.part))
                    and part.boot.number == boot.number
                ):
                    set_up = boot.set_up_by_benchmark.get(item.name, 0)
                    whole = boot.seconds_by_benchmark.get(item.name, 0)
                    yield max(whole - set_up, 1e-6) / len(part.samples), set_up

        recent = list(
            itertools.islice(turn_and_set_up_seconds(), _RECENT_BATCHES * len(self.sides))
        )
        columns = zip(*recent, strict=True)
        return Cost(*(statistics.median(c) * len(self.sides) for c in columns)) if recent else None

    def overhead(self) -> float:
        """Estimates the seconds that a batch spends outside its benchmarks, mostly on booting."""
        batches = itertools.groupby(self._latest_boots(), key=lambda boot: (boot.round, boot.part))
        outside = [
            _seconds_outside_benchmarks(list(boots))
            for _, boots in itertools.islice(batches, _RECENT_BATCHES)
        ]
        return max(statistics.median(outside), 0.0) if outside else 0.0


def next_batches(costs: CostModel, open_rows: OpenRows, seconds_left: float) -> list[Batch]:
    """Returns the batch to take now, followed by the work that is known to come after it.

    Only the first is taken as it is; the rest serve the progress bar. The list is empty if no row
    needs more rounds, or if nothing fits into the time left.
    """
    if not costs.run.plan.has_full_rounds:
        return _short_round(costs, open_rows, seconds_left)
    rounds = _unfinished_rounds(costs) or _extra_round(costs, open_rows)
    if rounds and costs.run.plan.method.divides_rounds:
        return [*_next_part(costs, rounds[0]), *rounds[1:]]
    return rounds


def seconds_spent(boots: Iterable[Boot]) -> float:
    """The run's time that these boots used, with the time between them.

    Sides that share a boot each have a record of it, with the same start. It counts only once.
    """
    return sum({boot.started: boot.seconds + boot.lead for boot in boots}.values())


def is_presumed_long(item: Benchmark) -> bool:
    """Guesses from its definition alone whether a benchmark is long, such as a Go build.

    The signs are that its suite gives it few samples, and more than the default timeout.
    """
    usual = Benchmark(name="any", run="")
    return not item.may_take_more and item.samples <= usual.samples and item.timeout > usual.timeout


def interleave_benchmarks(
    benchmarks: Sequence[Benchmark],
    turns: Mapping[str, int],
    keeps_order: Callable[[Benchmark], bool],
) -> list[tuple[str, int]]:
    """Returns the order of the turns in a boot, as pairs of a benchmark's name and a count.

    A machine's speed changes from second to second, so samples that directly follow each other all
    meet the same speed. Each benchmark's turns are therefore spread evenly over the boot.

    `keeps_order` tells which benchmarks may affect others through files. Such a benchmark runs
    after all turns of the benchmarks before it, and before all turns of those after it. A benchmark
    that touches no file is spread over the whole boot.
    """
    # The groups get equal, consecutive parts of the boot. Only the members of a group are mixed.
    groups: list[list[Benchmark]] = []
    for item in (b for b in benchmarks if not touches_no_file(b)):
        if not groups or keeps_order(item) or keeps_order(groups[-1][-1]):
            groups.append([])
        groups[-1].append(item)
    group_of = {item.name: number for number, group in enumerate(groups) for item in group}
    placed = []  # for each turn: its moment in the boot from 0 to 1, and its benchmark's position
    for position, item in enumerate(benchmarks):
        count = turns[item.name]
        for turn in range(count):
            # What `prepare` starts is stopped when another benchmark begins. So the turns of such a
            # benchmark all get the same moment, and stay together.
            at = 0.5 if item.prepare or item.cleanup or item.uses else (turn + 0.5) / count
            if item.name in group_of:
                at = (group_of[item.name] + at) / len(groups)
            placed.append((at, position))
    in_order = (benchmarks[position].name for _, position in sorted(placed))
    return [(name, len(list(same))) for name, same in itertools.groupby(in_order)]


def _seconds_outside_benchmarks(boots: Sequence[Boot]) -> float:
    """Trial runs are left out: they are done once, so they say nothing of what a boot costs."""
    inside = sum(boot.trial_seconds + sum(boot.seconds_by_benchmark.values()) for boot in boots)
    return seconds_spent(boots) - inside


def _benchmarks_with_rows(costs: CostModel, rows: Collection[str]) -> list[Benchmark]:
    return [b for b in costs.run.suite.benchmarks if any(m.name in rows for m in b.rows())]


def _samples_for(costs: CostModel, item: Benchmark) -> int:
    """Returns the number of samples that the benchmark should take on each side in a full round.

    That is its own `samples`, or more if the suite leaves the number open and the samples are
    quick. In a run with one side, it gets more only if it is known to leave no files. Otherwise a
    faster system would leave more files than the one that it is later compared with.
    """
    run = costs.run
    if item.cold_starts:
        return item.samples
    if not (item.may_take_more and run.plan.method.divides_rounds and (cost := costs.cost(item))):
        return item.samples
    if len(run.plan.own_sides) == 1 and not run.leaves_no_files(item):
        return item.samples
    seconds = max(_BATCHES_IN_A_ROUND * _SLICE_SECONDS, cost.set_up)
    return max(item.samples, min(int(seconds / cost.turn), _MOST_TURNS))


def _has_cheap_set_up(costs: CostModel, item: Benchmark) -> bool:
    """Whether the benchmark's set-up, which every boot repeats, is cheap enough to repeat.

    It is if it takes at most one turn, or the shortest slice on each side.
    Until `prepare` has been timed once, it is assumed to be expensive.
    """
    cost = costs.cost(item)
    if cost is None:
        return not item.prepare
    return cost.set_up <= max(_SLICE_SECONDS * len(costs.sides), cost.turn)


def _unfinished_rounds(costs: CostModel) -> list[Batch]:
    """Returns the turns that are missing from full rounds, as one batch for each round.

    This covers the rounds that every row must get, and any later round that was begun.
    """
    run, budget = costs.run, costs.run.plan.budget
    latest = max((boot.round for boot in run.boots.values()), default=0)
    lacking: dict[int, dict[str, int]] = {}
    for item in run.suite.benchmarks:
        begun = {
            n
            for side in costs.sides
            for n in run.by_round().get((side, item.metrics()[0].name), ())
        }
        wanted = _samples_for(costs, item)
        for number in begun.union(range(1, budget.rounds + 1)):
            taken = run.turns_taken(item, number)
            # The first batch is planned before any cost is known. If it shows that over twice as
            # many samples are wanted, the round gets another batch.
            has_too_few = number == latest and taken < wanted / 2 and _has_cheap_set_up(costs, item)
            if number <= budget.max_rounds and (taken < item.samples or has_too_few):
                lacking.setdefault(number, {})[item.name] = wanted - int(taken)
    return [Batch(*pair) for pair in sorted(lacking.items())]


def _extra_round(costs: CostModel, open_rows: OpenRows) -> list[Batch]:
    """Returns one more full round for the open rows, if there are any and the budget allows it."""
    number = 1 + max(max(by_round) for by_round in costs.run.by_round().values())
    if number > costs.run.plan.budget.max_rounds:
        return []
    turns = {
        item.name: _samples_for(costs, item) for item in _benchmarks_with_rows(costs, open_rows())
    }
    return [Batch(number, turns)] if turns else []


def _next_part(costs: CostModel, lacking: Batch) -> list[Batch]:
    """Splits the turns that a full round lacks into its next batch and the remainder.

    A benchmark whose sides alternate inside one boot takes all of its turns at once. If its sides
    can only follow each other, its turns are divided among several batches, so that the sides still
    alternate often.
    """
    done = {boot.part for boot in costs.boots() if boot.round == lacking.round}
    batches_left = max(_BATCHES_IN_A_ROUND - len(done), 1)
    reboots = len({side.guest_settings() for side in costs.run.plan.sides}) > 1
    now = {}
    for item in (item for item in costs.run.suite.benchmarks if item.name in lacking.turns):
        turns = lacking.turns[item.name]
        follow_each_other = reboots or (len(costs.sides) > 1 and not item.can_alternate)
        may_divide = _has_cheap_set_up(costs, item) and not costs.run.needs_one_boot_a_round(item)
        if follow_each_other and may_divide:
            turns = math.ceil(turns / batches_left)
        now[item.name] = 1 if item.cold_starts else turns
    later = {name: turns - now[name] for name, turns in lacking.turns.items()}
    return [Batch(lacking.round, now, max(done, default=-1) + 1), Batch(lacking.round, later)]


def _slice_seconds(costs: CostModel, benchmarks: int) -> float:
    """Returns the seconds for each benchmark's samples in a short round."""
    work = max(_WORK_PER_BOOT_SECOND * costs.overhead(), _SLICE_SECONDS * benchmarks)
    if total := costs.run.plan.budget.seconds:
        # With a long time, rounds grow so that it runs out before the run's limit on rounds.
        work = min(max(work, 2 * total / limits.ROUNDS), total / _ROUNDS_IN_A_LIMIT)
    return work / benchmarks


def _short_round(costs: CostModel, open_rows: OpenRows, seconds_left: float) -> list[Batch]:
    """Plans the next short round as one batch, or returns no batch if nothing is open or fits.

    It is always a new round. One that was cut off is not completed, because samples from before and
    after a stop are too far apart in time to be paired.
    """
    plan, wanted = costs.run.plan, _benchmarks_with_rows(costs, open_rows())
    counts = {item.name: costs.count(item) for item in wanted}
    cost_of = {item.name: costs.cost(item) for item in wanted}
    # The first kind lacks the rounds that any verdict needs. The second has them, but is open.
    below_least_rounds = [item for item in wanted if counts[item.name] < plan.budget.rounds]
    have_least_rounds = [
        b for b in wanted if plan.budget.rounds <= counts[b.name] < plan.budget.max_rounds
    ]
    each, left = _slice_seconds(costs, max(len(wanted), 1)), seconds_left - costs.overhead()
    chosen: dict[str, int] = {}

    def add_if_it_fits(item: Benchmark, cost: Cost, rounds: int = 1) -> None:
        """Gives the benchmark its turns, but few enough that `rounds` such rounds fit the time."""
        nonlocal left
        # A slow set-up earns more turns, so that not most of the time is spent on it. But where the
        # first run is a row, the set-up is that run, and its time is not wasted.
        to_repay = 0 if item.times_first_run else cost.set_up
        turns = max(
            min(each / cost.turn, _MOST_TURNS),
            min(to_repay / cost.turn, _MOST_TURNS_AFTER_SLOW_SET_UP),
        )
        turns = max(int(min(turns, (left / rounds - cost.set_up) / cost.turn)), 1)
        if plan.kind != "bench" and not item.may_take_more:
            turns = min(turns, item.samples)
        if item.cold_starts:
            turns = 1
        if cost.seconds_for(turns) <= left:
            chosen[item.name] = turns
            left -= cost.seconds_for(turns)

    # Those that lack rounds come first, from the cheapest up. One that has never run gets a single
    # turn, which shows its cost. Under a time limit, a long one waits until no other is chosen.
    for item in sorted(
        below_least_rounds, key=lambda b: (is_presumed_long(b), cost_of[b.name] or Cost(0, 0))
    ):
        share = _LONG_ROWS_SHARE if chosen or have_least_rounds else 1.0
        needed = plan.budget.rounds - counts[item.name]
        if (cost := cost_of[item.name]) is None:
            if left > 0 and not (is_presumed_long(item) and chosen and plan.budget.seconds):
                chosen[item.name] = 1
        elif needed * cost.seconds_for(1) <= share * left:
            add_if_it_fits(item, cost, needed)
    # Then the other benchmarks get equal time. One whose single turn is longer than a slice is
    # left out until the others have used about as much time as it has.
    fitting = [
        (b, cost)
        for b in have_least_rounds
        if (cost := cost_of[b.name] or Cost(each, 0)).seconds_for(1) <= left
    ]
    has_expensive = any(cost.seconds_for(1) > each for _, cost in fitting)
    spent = {item.name: costs.spent(item) for item, _ in fitting if has_expensive}
    for item, cost in fitting:
        if cost.seconds_for(1) <= each or spent[item.name] <= min(spent.values()) + each:
            add_if_it_fits(item, cost)
    if plan.budget.finishes_rounds:
        chosen = dict.fromkeys((item.name for item in below_least_rounds), 1) | chosen
    number = 1 + max((boot.round for boot in costs.run.boots.values()), default=0)
    return [Batch(number, chosen)] if chosen else []
