"""Visiting the sides of `bisect`: getting one, trying whether it boots, and taking its turns."""

import time
from collections.abc import Mapping

import msgspec

from twinbench.backends.abilities import Upgradable
from twinbench.core import privacy
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, UnusableReleaseError
from twinbench.measure.boots import BootRecorder
from twinbench.measure.rounds import Rounds
from twinbench.measure.testbed import Testbed
from twinbench.model import bisect_plan, jsonfile
from twinbench.model.bisect_plan import BisectPlan, Step
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark, Selection
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run

_PROBE = Benchmark(name="trial", run="echo 1", read="number", samples=1)
_NOTE_SECONDS = 10


class RowsSkippedError(Exception):
    """A side could not run some benchmarks, and they have left the run's suite."""


class Visits:
    def __init__(self, run: Run, plan: BisectPlan, testbed: Testbed) -> None:
        self._run, self._plan, self._testbed = run, plan, testbed
        self._reporter = testbed.workspace.reporter
        self._rounds = Rounds(run, testbed)
        self._rounds.skip_what_cannot_run([plan.installed] if plan.installed else run.plan.sides)
        self._noted = time.monotonic()

    def _save(self) -> None:
        jsonfile.save(self._run.folder / bisect_plan.FILE, self._plan)

    def _sides(self) -> dict[str, Side]:
        return {side.name: side for side in self._run.plan.sides}

    def try_out(self, name: str) -> None:
        """Enters the side in the plan, either as one that boots or as one that is skipped."""
        try:
            side = self._sides().get(name) or self._fetch(name)
        except (NotOnMirrorError, UnusableReleaseError) as error:
            problem = error.message
        else:
            problem = self._boot_problem(side)
        if problem:
            self._plan.skipped[name] = privacy.hide_names(" ".join(problem.split()))
            self._reporter.note(f"Skipping {name}: {problem}")
        else:
            self._plan.booted.append(name)
        self._save()

    def _fetch(self, name: str) -> Side:
        installed, testbed = self._plan.installed, self._testbed
        assert installed, "only releases are missing from the run's own plan"
        backend = testbed.backend(installed.backend)
        assert isinstance(backend, Upgradable)
        kernel = backend.fetch_kernel(self._plan.releases[name])
        request = SideRequest(name=name, kernel=kernel)
        files = testbed.resolve(request, installed.backend, vm_current=False).boot_files()
        side = msgspec.structs.replace(installed, name=name, **files)
        sides = self._sides() | {name: side}
        self._run.update_plan(sides=tuple(sides[one] for one in self._plan.sides if one in sides))
        return side

    def _boot_problem(self, side: Side) -> str:
        """A side is blamed only if it fails twice, and another one boots in between."""
        try:
            self._boot(side)
        except TwinbenchError:
            self._boot(self._plan.installed or self._run.plan.sides[0])
            try:
                self._boot(side)
            except TwinbenchError as error:
                return f"it does not boot: {error.message}"
        return ""

    def _boot(self, side: Side) -> None:
        """By the same code as every round, into a run that is removed when the command ends."""
        plan = runs_on_disk.new_plan(sides=(side,), rounds=1, max_rounds=1)
        suite = Selection(name=_PROBE.name, quick=False, benchmarks=(_PROBE,))
        folder = self._testbed.workspace.home.scratch("trial")
        trial = runs_on_disk.create(folder, plan, self._run.lock, suite, {})
        with self._reporter.progress(f"Trying whether {side.name} boots", None, ""):
            BootRecorder(trial, self._testbed).boot([side], 1, [_PROBE], {_PROBE.name: [[0]]})

    def take(
        self, names: tuple[str, ...], turns: Mapping[str, int], number: int, deadline: float
    ) -> None:
        steps = self._plan.steps
        if not steps or steps[-1].sides != names:
            steps.append(Step(number, names))
            self._save()
            self._note(f"Step {len(steps)}: {', '.join(names)}; for {', '.join(turns)}")
        elif time.monotonic() - self._noted >= _NOTE_SECONDS:
            count = number - steps[-1].first_round + 1
            self._note(f"Step {len(steps)}, round {count}; still open: {', '.join(turns)}")
        sides, count = self._sides(), len(self._run.suite.benchmarks)
        self._rounds.take_turns([sides[name] for name in names], turns, number, deadline)
        if len(self._run.suite.benchmarks) < count:
            raise RowsSkippedError

    def _note(self, message: str) -> None:
        self._noted = time.monotonic()
        self._reporter.note(message)
