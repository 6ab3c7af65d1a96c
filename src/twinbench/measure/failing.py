"""Giving up on a benchmark on a side, if its first samples there all fail in the same way.

More samples would only repeat that failure. Failures from before a `--resume` do not count, so that
tries the side again, on a machine that may have been repaired by then.
"""

from collections import defaultdict
from collections.abc import Sequence

from twinbench.core import privacy
from twinbench.core.english import listed
from twinbench.core.reporter import Reporter
from twinbench.guest import readings, remedies
from twinbench.guest.records import StepResult
from twinbench.guest.script import KnownFailure
from twinbench.guest.steps import DISK_FULL
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import in_a_sentence
from twinbench.results.run import Run

# A side is given up after this many equal failures and no success. Fewer would stop sooner, but
# more often give up on a command that fails only now and then. A trial run that failed in the same
# way is enough with one sample, since that was in another boot. Chosen by judgement.
_FAILURES = 3


class FailingSides:
    """Knows which benchmarks are given up on which sides. Call `review` after each batch."""

    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self._reviewed = 0  # how many of the run's samples have been counted
        self._first_new = len(run.samples)
        # The keys of all four are the names of a side and a benchmark.
        self.given_up: dict[tuple[str, str], KnownFailure] = {}
        self._in_trial: dict[tuple[str, str], str] = {}
        self._causes: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._working: set[tuple[str, str]] = set()
        self._advised: set[tuple[str, str]] = set()  # pairs of benchmark and remedy

    def note_failed_trial(self, side: Side, step: StepResult, cause: str) -> None:
        """Remembers why a trial run failed, and tells the user the likely remedy at once."""
        name, errors = step.benchmark.name, readings.visible(step.errors)
        self._in_trial[side.name, name] = cause
        has_work = bool(work.used(side, step.benchmark))
        remedy = remedies.remedy_for_failed_command(cause, errors, has_work=has_work)
        if remedy and (name, remedy) not in self._advised:
            self._advised.add((name, remedy))
            self._reporter.note(
                privacy.printable(
                    f"The trial run of {in_a_sentence(name)} on '{side.name}' failed. {remedy}"
                )
            )

    def review(self, sides: Sequence[Side]) -> bool:
        """Gives up where the new samples call for it. Returns whether the whole run should stop.

        `bench` stops when no benchmark has enough sides left for a result. A search goes on,
        because it has other sides to try.
        """
        run, by_row = self._run, self._run.suite.by_row()
        for number, sample in enumerate(run.samples[self._reviewed :], self._reviewed):
            if not (item := by_row.get(sample.benchmark)):
                continue  # it has been skipped since
            if sample.value is not None or sample.absent:
                self._working.add((sample.side, item.name))
            elif number >= self._first_new and sample.benchmark == item.metrics()[0].name:
                self._causes[sample.side, item.name].append(sample.error)
        self._reviewed = len(run.samples)
        for key, causes in self._causes.items():
            cause = causes[0]
            is_repeated = len(causes) >= _FAILURES or self._in_trial.get(key) == cause
            is_certain = is_repeated and len({*causes}) == 1 and not cause.startswith(DISK_FULL)
            if is_certain and key not in self._working:
                self.given_up[key] = KnownFailure(cause, "")
        needed = min(len(sides), 2)
        if run.plan.kind != "bench" or any(
            sum((side.name, item.name) not in self.given_up for side in sides) >= needed
            for item in run.suite.benchmarks
        ):
            return False
        names = listed(list(dict.fromkeys(f"'{side}'" for side, _ in self.given_up)))
        self._reporter.note(f"Stopping early, since the same failure keeps coming back on {names}.")
        return True
