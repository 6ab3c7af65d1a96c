"""Getting a side of `bisect` when the search first needs it, and trying whether it boots."""

import msgspec

from twinbench.backends.abilities import Upgradable
from twinbench.core import privacy
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, UnusableReleaseError
from twinbench.measure import runner
from twinbench.measure.testbed import Testbed
from twinbench.model import bisect_plan, jsonfile
from twinbench.model.bisect_plan import BisectPlan
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run

_PROBE = Benchmark(name="trial", run="echo 1", read="number", samples=1)


def try_out(name: str, run: Run, plan: BisectPlan, testbed: Testbed) -> None:
    """Enters the side in the plan, either as one that boots or as one that is skipped."""
    sides = {side.name: side for side in run.plan.sides}
    try:
        if name not in sides:
            sides[name] = _fetched(name, plan, testbed)
            run.update_plan(sides=tuple(sides[one] for one in plan.sides if one in sides))
    except (NotOnMirrorError, UnusableReleaseError) as error:
        problem = error.message
    else:
        problem = _boot_problem(sides[name], plan.installed or run.plan.sides[0], run, testbed)
    if problem:
        plan.skipped[name] = privacy.hide_names(" ".join(problem.split()))
        testbed.workspace.reporter.note(f"Skipping {name}: {problem}")
    else:
        plan.booted.append(name)
    jsonfile.save(run.folder / bisect_plan.FILE, plan)


def _fetched(name: str, plan: BisectPlan, testbed: Testbed) -> Side:
    assert plan.installed, "only releases are missing from the run's own plan"
    backend = testbed.backend(plan.installed.backend)
    assert isinstance(backend, Upgradable)
    kernel = backend.fetch_kernel(plan.releases[name])
    request = SideRequest(name=name, kernel=kernel, backend=plan.installed.backend)
    return msgspec.structs.replace(
        plan.installed, name=name, **testbed.resolve(request).boot_files()
    )


def _boot_problem(side: Side, sound: Side, run: Run, testbed: Testbed) -> str:
    """A side is blamed only if it fails twice, and a sound one boots in between."""
    testbed.workspace.detail(f"Trying whether {side.name} boots.")
    try:
        runner.trial(testbed, run.lock, side, _PROBE)
    except TwinbenchError:
        runner.trial(testbed, run.lock, sound, _PROBE)
        try:
            runner.trial(testbed, run.lock, side, _PROBE)
        except TwinbenchError as error:
            return f"it does not boot: {error.message}"
    return ""
