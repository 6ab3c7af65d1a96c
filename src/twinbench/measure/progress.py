"""One progress bar for a whole run. It shows the share of the run's time that has passed."""

import contextlib
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from twinbench.core.reporter import Advance, Reporter
from twinbench.measure.schedule import Visit, is_presumed_long
from twinbench.measure.tally import seconds_spent
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run

_WHOLE = 1000
_PRESUMED_SECONDS = 60  # for a sample of a long benchmark that has not run yet


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s".removesuffix(" 0 s")


class Progress:
    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self._bar = contextlib.ExitStack()
        self._advance: Advance | None = None
        self._shown = 0
        self._time_left = (run.plan.budget.seconds or 0) - seconds_spent(run.boots.values())
        self._samples_left: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(float)
        self._steps_done, self._share_of_steps = 0, 0.0

    def begin_step(self, steps_left: int) -> None:
        """A search has no list of rounds to go by."""
        self._share_of_steps = self._steps_done / (self._steps_done + steps_left)
        self._steps_done += 1

    def expect(self, visits: Sequence[Visit]) -> None:
        """Shows the bar, if it is not there yet. `visits` are all that are known to come."""
        if not self._advance:
            bar = self._reporter.progress("Measuring", _WHOLE, "thousandths")
            self._advance = self._bar.enter_context(bar)
            self._started = self._latest = time.monotonic()
        self._samples_left = Counter()
        for visit in visits:
            self._samples_left += {n: t * len(self._run.plan.sides) for n, t in visit.turns.items()}

    def count(self, item: Benchmark) -> None:
        """After each sample. Whatever came since the one before counts as its cost."""
        now = time.monotonic()
        self._seconds[item.name] += now - self._latest
        self._latest = now
        self._taken[item.name] += 1
        self._samples_left[item.name] -= 1
        reached = min(round(_WHOLE * self._share_done(now - self._started)), _WHOLE)
        if self._advance and reached != self._shown:
            self._advance(reached - self._shown)
            self._shown = reached

    def _share_done(self, elapsed: float) -> float:
        if not self._run.plan.has_full_rounds:
            return max(
                self._share_of_steps, elapsed / self._time_left if self._time_left > 0 else 0
            )
        each = {name: seconds / self._taken[name] for name, seconds in self._seconds.items()}
        usual, left = statistics.median(each.values()), 0.0
        for item in self._run.suite.benchmarks:
            presumed = item.idle + (_PRESUMED_SECONDS if is_presumed_long(item) else usual)
            left += max(self._samples_left[item.name], 0) * each.get(item.name, presumed)
        return elapsed / (elapsed + left) if left else 1.0

    def close(self) -> None:
        self._bar.close()
