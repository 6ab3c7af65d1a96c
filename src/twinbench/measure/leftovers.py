"""Which benchmarks leave files behind, and so must run before the ones that may read those files.

A benchmark may read what an earlier one in the suite left. So a boot that measures only part of the
suite first repeats the earlier benchmarks, unmeasured, unless they are known to leave nothing. To
know that, the guest *surveys* a benchmark: it lists its files before and after it. The answer is
kept only in memory, so a resumed run surveys again.
"""

from collections.abc import Mapping, Sequence

from twinbench.guest import steps
from twinbench.model.sides import Side
from twinbench.model.suite import PLACES, Benchmark, Place, may_read, touches_no_file
from twinbench.results.run import Run


def _key(side: Side, benchmark: str) -> tuple[object, ...]:
    """Sides share a survey only if their variables, work and command are equal.

    Any of those may change which files a script writes.
    """
    return frozenset(side.env.items()), side.work, side.command, benchmark


class Leftovers:
    """The places in which each benchmark leaves files, as far as the run's boots have shown."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._places: dict[tuple[object, ...], set[Place]] = {}

    def _suite(self) -> Sequence[Benchmark]:
        return self._run.suite.picked_from or self._run.suite.benchmarks

    def _known(self, side: Side, item: Benchmark) -> set[Place] | None:
        """Where the benchmark leaves files, or None if that is not known yet."""
        if touches_no_file(item):
            return set()
        return self._places.get(_key(side, item.name))

    def _may_leave(self, side: Side, item: Benchmark) -> set[Place]:
        """Where to assume that the benchmark leaves files: everywhere, until it is surveyed.

        One whose last sample hung or crashed counts as leaving none, so that it is not repeated.
        It might stop the later benchmarks from running at all.
        """
        rounds = self._run.by_round().get((side.name, item.metrics()[0].name), {})
        if rounds and steps.is_hang_or_crash(rounds[max(rounds)].samples[-1].error):
            return set()
        known = self._known(side, item)
        return set(PLACES) if known is None else known

    def earlier(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark]
    ) -> dict[str, list[Benchmark]]:
        """Returns, by the name of each of `benchmarks`, the others to repeat just before it."""
        measured = {item.name for item in benchmarks}
        found: dict[str, list[Benchmark]] = {}
        wanted: set[Place] = set()  # what the benchmarks after this point may read
        waiting: list[Benchmark] = []
        for item in reversed(self._suite()):
            if item.name in measured:
                waiting = found[item.name] = []
            elif any(self._may_leave(side, item) & wanted for side in sides):
                waiting.insert(0, item)
            else:
                continue
            wanted |= may_read(item)
        return {name: items for name, items in found.items() if items}

    def keeps_order(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark], item: Benchmark
    ) -> bool:
        """Whether `item` must keep its place in the boot, because others could notice its run."""
        has_earlier = item.name in self.earlier(sides, benchmarks)
        leaves_files = any(self._known(side, item) != set() for side in sides)
        return has_earlier or leaves_files or not item.can_alternate

    def to_survey(self, sides: Sequence[Side]) -> set[str]:
        """Returns the names of the benchmarks that the next boot of these sides should survey.

        Nothing comes after the suite's last benchmark. It is surveyed only if leaving no files
        would let it mix its samples with the others', take more samples, or take shorter turns with
        an old kernel.
        """
        plan, (*items, last) = self._run.plan, self._suite()
        might_mix = last.can_alternate and not all(map(touches_no_file, items))
        is_lone = plan.has_full_rounds and len(plan.own_sides) == 1
        might_grow = is_lone and (last.may_take_more or plan.old_kernel)
        if (might_mix and plan.method.mixes_benchmarks) or (
            might_grow and plan.method.divides_rounds
        ):
            items.append(last)
        return {item.name for item in items if any(self._known(s, item) is None for s in sides)}

    def learn(self, sides: Sequence[Side], surveyed: Mapping[str, set[Place]]) -> None:
        """Records what a boot's surveys have found, by the benchmarks' names."""
        for name, places in surveyed.items():
            self._places |= {_key(side, name): places for side in sides}
