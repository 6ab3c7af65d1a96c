"""Measuring one step of a search: a few sides take turns until the search can decide.

A search stores no position. It always starts from its beginning, and each step first uses the
rounds that the run already holds. So the same code resumes a search, and rebuilds the report of a
finished one without booting anything.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from twinbench.core import limits as hard_limits
from twinbench.core.errors import TwinbenchError
from twinbench.guest import remedies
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

# The default limits of a search. Its rounds are those of one step, and their limit is so high that
# time normally ends a step first.
USUAL_BUDGET = Budget(max_rounds=1000)
# The time for one benchmark in one step, unless the user gave `--time`. More time can follow
# smaller changes, but makes a noisy row slower to give up. Chosen by judgement.
_STEP_SECONDS = 600.0


class InterimAnalysis(NamedTuple):
    """The rounds that one row has in a step so far, for the search to decide on."""

    row: str
    rounds: Sequence[Round]  # only those in which every side has a value
    share: float  # the share of the error rate that this analysis may spend
    is_paired: bool  # whether the run's method analyses samples in pairs
    resolution: float = 0.0  # of the clock behind its values, as a share of them
    failed_on: int | None = None  # the index of a side on which its samples keep failing
    # Empty unless a sample failed. Then it has all rounds, with None for each failed sample.
    with_failures: Sequence[Sequence[Sequence[float | None]]] = ()

    @property
    def has_zero(self) -> bool:
        return not all(value for one in self.rounds for side in one for value in side)

    @property
    def is_usable(self) -> bool:
        return self.failed_on is None and not self.has_zero

    def never_working(self) -> set[int]:
        """Returns the indices of the sides on which every sample failed."""
        by_side = enumerate(zip(*self.with_failures, strict=True))
        return {at for at, rounds in by_side if all(v is None for one in rounds for v in one)}

    def change(self, start: int = 0, end: int = 1) -> Estimate:
        """Returns the log ratio between two of the step's sides, which are given by index.

        If samples failed, the interval is widened to hold whatever values they could have had.
        """
        found = self._change(self.rounds, start, end)
        if not self.with_failures:
            return found
        low, high = estimates.extreme_values(
            [v for one in self.rounds for side in one for v in side]
        )

        def filled(at_start: float, at_end: float) -> list[Round]:
            return [
                [[v or (at_start if at == start else at_end) for v in side] for at, side in sides]
                for sides in map(enumerate, self.with_failures)
            ]

        extremes = [self._change(filled(*pair), start, end) for pair in ((low, high), (high, low))]
        return estimates.widened_to_cover(found, extremes)

    def _change(self, rounds: Sequence[Round], start: int, end: int) -> Estimate:
        if self.is_paired:
            return bisection.change(rounds, start, end).no_finer_than(self.resolution)
        return estimates.unpaired(*([median(one[at]) for one in rounds] for at in (start, end)))


def rows_that_ran_out(open_rows: Iterable[str], latest: Mapping[str, InterimAnalysis]) -> list[str]:
    """Returns those rows that a step left open, and that a higher limit would give more rounds.

    `latest` has the step's last analysis of each row that has one.
    """
    return [
        row
        for row in open_rows
        if row not in latest
        or (latest[row].is_usable and len(latest[row].rounds) < hard_limits.ROUNDS)
    ]


def longer_budget(limits: Limits, run: Run) -> Budget:
    """Returns the budget of a resumed search, which may have a new `--max-rounds` or `--time`.

    A change of `--rounds` or `--threshold` is refused, because the earlier decisions depend on
    them.
    """
    saved = run.plan.budget
    lifetime.refuse_any(
        run.plan.id,
        rounds=limits.rounds not in (None, saved.rounds),
        threshold=limits.threshold not in (None, saved.threshold),
    )
    return limits.with_defaults(saved)


class SearchStep:
    """One step of a search, which measures the sides of its cost model."""

    def __init__(
        self, sampler: Sampler, costs: CostModel, steps_left: int, before: Callable[[Batch], None]
    ) -> None:
        """`steps_left` estimates the steps to come, including this one. They share the time.

        `before` is called before each batch is measured, so the caller can record the step in the
        run.
        """
        self._sampler, self._costs, self._run = sampler, costs, costs.run
        self._steps_left, self._before_batch = steps_left, before

    def interim_analyses(self, open_rows: list[str]) -> Iterator[InterimAnalysis]:
        """Yields each row as its rounds grow, until the caller removes it from `open_rows`.

        A row that fails, has a zero, or can get no more rounds is not yielded again.
        """
        seen = dict.fromkeys(open_rows, self._run.plan.budget.rounds - 1)
        self._sampler.progress.begin_step(self._steps_left)
        for count, share in judging.interim_analyses(self._run.plan):
            if not (rows := [row for row in open_rows if row in seen]):
                return
            self._sample(rows, count)
            for analysis in (self._analyse(row, count, share) for row in rows):
                if not analysis.is_usable or len(analysis.rounds) > seen[analysis.row]:
                    seen[analysis.row] = len(analysis.rounds)
                    yield analysis
                if not analysis.is_usable or len(analysis.rounds) < count:
                    del seen[analysis.row]

    def _sample(self, rows: Sequence[str], count: int) -> None:
        """Measures until each row has `count` rounds, keeps failing, or has used up its time."""
        run, costs, allowance = self._run, self._costs, _STEP_SECONDS
        if run.plan.budget.seconds:
            seconds = seconds_left(run) + seconds_spent(costs.boots())
            benchmarks = {item.name for row, item in run.suite.by_row().items() if row in rows}
            allowance = seconds / self._steps_left / max(len(benchmarks), 1)

        def is_wanted(row: str) -> bool:
            analysis, item = self._analyse(row, count, 0), run.suite.by_row().get(row)
            if item is None or analysis.failed_on is not None or len(analysis.rounds) >= count:
                return False
            lacks_first_rounds = len(analysis.rounds) < run.plan.budget.rounds
            return lacks_first_rounds or costs.spent(item) < allowance

        earlier = len(run.samples)

        def before(batch: Batch) -> None:
            """Stops the search at a full disk, which says nothing about the sides."""
            if any(sample.error.startswith(DISK_FULL) for sample in run.samples[earlier:]):
                raise TwinbenchError(f"{DISK_FULL}, so samples fail", remedies.FREE_SPACE)
            self._before_batch(batch)

        self._sampler.sample(costs, lambda: list(filter(is_wanted, rows)), before)

    def _analyse(self, row: str, count: int, share: float) -> InterimAnalysis:
        """Returns the analysis of the first `count` rounds in which every side has a value."""
        rounds: list[Round] = []
        failures: Counter[int] = Counter()
        with_failures: list[list[list[float | None]]] = []
        is_paired, resolution = self._run.plan.method.pairs_samples, 0.0
        for sides_samples in self._costs.rounds(row):
            if len(rounds) == count:
                break
            if any(s.error.startswith(DISK_FULL) for own in sides_samples for s in own.samples):
                continue  # a resumed search takes another round in its place
            values = [own.values for own in sides_samples]
            with_failures.append(
                [[sample.value for sample in own.samples] for own in sides_samples]
            )
            if all(values):
                rounds.append(values)
                samples = (sample for own in sides_samples for sample in own.samples)
                resolution = max(
                    resolution, *((s.resolution or 0) / s.value if s.value else 0 for s in samples)
                )
                continue
            failures[side := values.index([])] += 1
            if failures[side] >= max(MIN_ROUNDS, len(rounds)):
                return InterimAnalysis(
                    row, rounds, share, is_paired, resolution, side, with_failures
                )
        has_failures = any(None in side for one in with_failures for side in one)
        return InterimAnalysis(
            row, rounds, share, is_paired, resolution, None, with_failures if has_failures else ()
        )
