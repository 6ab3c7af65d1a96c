"""The one measuring loop: it takes rounds until the rows are settled or the budget is spent.

`bench`, `explain` and `bisect` only say which sides meet, and which rows are still open.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence

from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.guest.channel import OutOfTimeError
from twinbench.measure import schedule
from twinbench.measure.progress import Progress, duration
from twinbench.measure.runner import Runner
from twinbench.measure.schedule import OpenRows, Visit
from twinbench.measure.tally import Tally, seconds_spent
from twinbench.measure.testbed import Testbed
from twinbench.model.sides import Side
from twinbench.results.run import Run

_GRACE = 0.05  # of the run's time, for a round that runs a little over
_MOST_EMPTY_VISITS = 3


class UnfinishedError(Exception):
    """More rounds are needed, and there is no machine to take them."""


def seconds_left(run: Run) -> float:
    total = run.plan.budget.seconds
    return total - seconds_spent(run.boots.values()) if total else math.inf


class Sampler:
    def __init__(self, run: Run, testbed: Testbed | None = None) -> None:
        """With no testbed, it only finds out whether the saved run is finished."""
        self._run, self._testbed = run, testbed
        self.progress = Progress(run, testbed.workspace.reporter if testbed else Reporter())
        self._runner = Runner(run, testbed, self.progress.count) if testbed else None

    @contextlib.contextmanager
    def working(self, sides: Sequence[Side]) -> Iterator["Sampler"]:
        """Any question about these sides comes first, so that it uses none of the time."""
        if self._runner:
            self._runner.skip_what_cannot_run(sides)
        with contextlib.closing(self.progress):
            yield self

    def sample(
        self, tally: Tally, open_rows: OpenRows, before: Callable[[Visit], None] = lambda _: None
    ) -> None:
        """Returns at once if the run already holds enough, so calling it again resumes."""
        run, empty, since = self._run, 0, time.monotonic()
        while visits := schedule.coming(tally, open_rows, seconds_left(run)):
            if not (self._runner and self._testbed):
                raise UnfinishedError
            if empty == _MOST_EMPTY_VISITS:
                raise TwinbenchError(
                    f"{empty} rounds in a row did not count on all of {', '.join(tally.sides)}",
                    f"The logs are in {run.folder / 'boots'}",
                )
            visit, state = visits[0], self._state(tally)
            before(visit)
            by_name, budget = {side.name: side for side in run.plan.sides}, run.plan.budget
            sides, paused = [by_name[name] for name in tally.sides], time.monotonic()
            self._runner.build(sides)
            since += time.monotonic() - paused  # a build uses none of the run's time
            self.progress.expect(visits)
            deadline = since + seconds_left(run) + _GRACE * (budget.seconds or 0)
            deadline = math.inf if budget.finishes_rounds else deadline
            suite = run.suite
            try:
                self._runner.try_out(sides, visit, deadline)
            except OutOfTimeError:
                return
            if run.suite != suite:  # there are other rows now, so the visit must be planned again
                continue
            self._runner.visit(sides, visit, since, deadline)
            turns, took = sum(visit.turns.values()), duration(time.monotonic() - since)
            self._testbed.workspace.detail(
                f"Round {visit.round}, {', '.join(tally.sides)}: {turns} turn(s) in {took}"
            )
            since = time.monotonic()
            empty = empty + 1 if self._state(tally) == state else 0

    def _state(self, tally: Tally) -> object:
        """It changes when a visit brings the run forward, or shows what cannot run."""
        if self._run.plan.has_full_rounds:
            return len(self._run.suite.benchmarks), sum(
                len(c.takes) for own in self._run.cells().values() for c in own.values()
            )
        return [tally.count(item) for item in self._run.suite.benchmarks]
