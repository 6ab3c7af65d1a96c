"""The steps of a search. In each, a few sides take turns until the search has seen enough.

A search always starts from its beginning, and finds in the saved run what it has measured already.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError
from twinbench.guest import steps
from twinbench.guest.steps import DISK_FULL
from twinbench.measure import lifetime
from twinbench.measure.sampler import Sampler, seconds_left
from twinbench.measure.schedule import Batch, CostModel, seconds_spent
from twinbench.model.options import MIN_ROUNDS, Budget, Limits
from twinbench.results import judging
from twinbench.results.run import Run
from twinbench.stats import bisection, estimates
from twinbench.stats.bisection import Round
from twinbench.stats.estimates import Estimate

USUAL_BUDGET = Budget(max_rounds=1000)  # its rounds are those of one step
STEP_SECONDS = 600.0  # for one benchmark in one step, unless the run has a time of its own


class InterimAnalysis(NamedTuple):
    """A row's rounds in one step so far."""

    row: str
    rounds: Sequence[Round]
    share: float  # of the error rate
    is_paired: bool
    resolution: float = 0.0  # of the clock behind its values, as a share of them
    failed_on: int | None = None  # the index of a side on which its samples keep failing
    # Where any sample failed: the same rounds, and those that failed wholly, with None for each.
    with_failures: Sequence[Sequence[Sequence[float | None]]] = ()

    @property
    def has_zero(self) -> bool:
        return not all(value for one in self.rounds for side in one for value in side)

    @property
    def is_usable(self) -> bool:
        return self.failed_on is None and not self.has_zero

    def change(self, start: int = 0, end: int = 1) -> Estimate:
        """From one of the step's sides to another, whatever their failed samples were."""
        found = self._change(self.rounds, start, end)
        if not self.with_failures:
            return found
        low, high = estimates.beyond([v for one in self.rounds for side in one for v in side])

        def filled(at_start: float, at_end: float) -> list[Round]:
            return [
                [[v or (at_start if at == start else at_end) for v in side] for at, side in sides]
                for sides in map(enumerate, self.with_failures)
            ]

        extremes = [self._change(filled(*pair), start, end) for pair in ((low, high), (high, low))]
        return estimates.covering(found, extremes)

    def _change(self, rounds: Sequence[Round], start: int, end: int) -> Estimate:
        if self.is_paired:
            return bisection.change(rounds, start, end).no_finer_than(self.resolution)
        return estimates.unpaired(*([median(one[at]) for one in rounds] for at in (start, end)))


def longer_budget(limits: Limits, run: Run) -> Budget:
    """A search may be given more rounds or time. Its earlier decisions rest on the rest."""
    saved = run.plan.budget
    lifetime.refuse_any(
        run.plan.id,
        rounds=limits.rounds not in (None, saved.rounds),
        threshold=limits.threshold not in (None, saved.threshold),
    )
    return limits.over(saved)


class SearchStep:
    def __init__(
        self, sampler: Sampler, costs: CostModel, steps_left: int, before: Callable[[Batch], None]
    ) -> None:
        """`steps_left` is about how many are left, with this one. They share the time."""
        self._sampler, self._costs, self._run = sampler, costs, costs.run
        self._steps_left, self._before = steps_left, before

    def interim_analyses(self, open_rows: list[str]) -> Iterator[InterimAnalysis]:
        """Yields each row as its rounds grow, until the caller removes it from `open_rows`.

        A row that fails, has a zero, or can get no more rounds, is not yielded again.
        """
        seen = dict.fromkeys(open_rows, self._run.plan.budget.rounds - 1)
        self._sampler.progress.begin_step(self._steps_left)
        for count, share in judging.interim_analyses(self._run.plan):
            if not (rows := [row for row in open_rows if row in seen]):
                return
            self._sample(rows, count)
            for analysis in (self._look(row, count, share) for row in rows):
                if not analysis.is_usable or len(analysis.rounds) > seen[analysis.row]:
                    seen[analysis.row] = len(analysis.rounds)
                    yield analysis
                if not analysis.is_usable or len(analysis.rounds) < count:
                    del seen[analysis.row]

    def _sample(self, rows: Sequence[str], count: int) -> None:
        run, costs, allowance = self._run, self._costs, STEP_SECONDS
        if run.plan.budget.seconds:
            seconds = seconds_left(run) + seconds_spent(costs.boots())
            benchmarks = {item.name for row, item in run.suite.by_row().items() if row in rows}
            allowance = seconds / self._steps_left / max(len(benchmarks), 1)

        def is_wanted(row: str) -> bool:
            analysis, item = self._look(row, count, 0), run.suite.by_row().get(row)
            if item is None or analysis.failed_on is not None or len(analysis.rounds) >= count:
                return False
            is_young = len(analysis.rounds) < run.plan.budget.rounds
            return is_young or costs.spent(item) < allowance

        earlier = len(run.samples)

        def before(batch: Batch) -> None:
            """Stops the search at a full disk, which says nothing about the sides."""
            if any(sample.error.startswith(DISK_FULL) for sample in run.samples[earlier:]):
                raise TwinbenchError(f"{DISK_FULL}, so samples fail", steps.FREE_SPACE)
            self._before(batch)

        self._sampler.sample(costs, lambda: list(filter(is_wanted, rows)), before)

    def _look(self, row: str, count: int, share: float) -> InterimAnalysis:
        """The first `count` rounds in which the row worked on every side."""
        rounds: list[Round] = []
        failures: Counter[int] = Counter()
        every: list[list[list[float | None]]] = []
        is_paired, step = self._run.plan.method.pairs_samples, 0.0
        for cells in self._costs.rounds(row):
            if len(rounds) == count:
                break
            if any(s.error.startswith(DISK_FULL) for cell in cells for s in cell.samples):
                continue  # a resumed search takes another round in its place
            values = [cell.values for cell in cells]
            every.append([[sample.value for sample in cell.samples] for cell in cells])
            if all(values):
                rounds.append(values)
                samples = (sample for cell in cells for sample in cell.samples)
                step = max(
                    step, *((s.resolution or 0) / s.value if s.value else 0 for s in samples)
                )
                continue
            failures[side := values.index([])] += 1
            if failures[side] >= max(MIN_ROUNDS, len(rounds)):
                return InterimAnalysis(row, rounds, share, is_paired, step, side)
        has_failures = any(None in side for one in every for side in one)
        return InterimAnalysis(
            row, rounds, share, is_paired, step, None, every if has_failures else ()
        )
