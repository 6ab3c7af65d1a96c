"""Getting a side of `bisect` when the search first needs it, and trying whether it works."""

import functools

import msgspec

from twinbench.backends.abilities import Upgradable
from twinbench.core import privacy
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, UnusableReleaseError
from twinbench.measure import flag_sides, runner
from twinbench.measure.builds import BuildError
from twinbench.measure.runner import Runner
from twinbench.measure.testbed import Testbed
from twinbench.model import bisect_plan
from twinbench.model.bisect_plan import BisectPlan
from twinbench.model.choice import Choice
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run
from twinbench.sources.commits import MissingSubfolderError, Repository

_PROBE = Benchmark(name="trial", run="echo 1", read="number", samples=1)
_DOES_NOT_BUILD = "it does not build"


def forget_failed_builds(plan: BisectPlan) -> None:
    """Lets a resumed search try again the sides that did not build.

    A build can fail by a fault of the machine without showing it, and that may be mended by now.
    """
    skipped = plan.skipped.items()
    plan.skipped = {name: why for name, why in skipped if not why.startswith(_DOES_NOT_BUILD)}


class SideSupplier:
    def __init__(self, run: Run, plan: BisectPlan, choice: Choice, testbed: Testbed) -> None:
        """`choice` has the real name of the repository's folder."""
        self._run, self._plan, self._choice, self.testbed = run, plan, choice, testbed

    @functools.cached_property
    def _repository(self) -> Repository:
        return flag_sides.repository(self._choice, self.testbed.workspace, self._plan.subfolder)

    def try_out(self, name: str) -> None:
        """Enters the side in the plan, either as one that works or as one that is skipped."""
        plan = self._plan
        try:
            side = self._side(name)
            problem = "" if plan.commits else self._boot_problem(side)
            if not problem:
                self._build(side)
        except (NotOnMirrorError, UnusableReleaseError) as error:
            problem = error.message
        except (BuildError, MissingSubfolderError) as error:
            if not plan.booted:  # if neither end works, the fault is not in one commit
                self._build(self._side(plan.sides[-1]))
            problem = error.message.replace(f"the build of {name} failed", _DOES_NOT_BUILD)
        if problem:
            plan.skipped[name] = privacy.hide_names(" ".join(problem.split()))[:400]
            self.testbed.workspace.reporter.note(f"Skipping {name}: {problem}")
        else:
            plan.booted.append(name)
        bisect_plan.save(self._run.folder, plan)

    def _build(self, side: Side) -> None:
        Runner(self._run, self.testbed).build([side])

    def _side(self, name: str) -> Side:
        sides = {side.name: side for side in self._run.plan.sides}
        if name not in sides:
            sides[name] = self._fetched(name)
            in_order = (sides[one] for one in self._plan.sides if one in sides)
            self._run.update_plan(sides=tuple(in_order))
        return sides[name]

    def _fetched(self, name: str) -> Side:
        plan, testbed = self._plan, self.testbed
        assert plan.installed, "only releases and commits are missing from the run's own plan"
        if plan.commits:
            work = self._repository.pack(plan.commits[name])
            return msgspec.structs.replace(plan.installed, name=name, work=work)
        backend = testbed.backend(plan.installed.backend)
        assert isinstance(backend, Upgradable)
        kernel = backend.fetch_kernel(plan.releases[name])
        request = SideRequest(name=name, kernel=kernel, backend=plan.installed.backend)
        return msgspec.structs.replace(
            plan.installed, name=name, **testbed.resolve(request).boot_files()
        )

    def _boot_problem(self, side: Side) -> str:
        """A side is blamed only if it fails twice, and a sound one boots in between."""
        testbed, lock = self.testbed, self._run.lock
        testbed.workspace.detail(f"Trying whether {side.name} boots.")
        try:
            runner.trial(testbed, lock, side, _PROBE)
        except TwinbenchError:
            runner.trial(testbed, lock, self._plan.installed or self._run.plan.sides[0], _PROBE)
            try:
                runner.trial(testbed, lock, side, _PROBE)
            except TwinbenchError as error:
                return f"it does not boot: {error.message}"
        return ""
