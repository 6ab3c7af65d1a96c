"""`twinbench.bench` with `hosts`, or resuming a run that began so."""

from collections.abc import Mapping
from typing import Any

from twinbench.api import gate
from twinbench.api.outcomes import BenchRun, Comparison, ResultError
from twinbench.core.errors import TwinbenchError
from twinbench.measure.request import Request
from twinbench.model import flags
from twinbench.results import choosing
from twinbench.store.workspace import Workspace


def applies(given: Mapping[str, Any], workspace: Workspace) -> bool:
    if not given["resume"]:
        return given["hosts"] is not None
    from twinbench.fleet import roster

    if roster.find(given["resume"], workspace.home):
        return True
    if given["hosts"] is None:
        return False
    raise TwinbenchError(
        f"{given['resume']} is not a run that `bench --hosts` began on this machine",
        "Name any one of its runs, with the same TWINBENCH_HOME as then; or leave out --hosts.",
    )


def preview(given: Mapping[str, Any], workspace: Workspace) -> str:
    from twinbench.fleet import bench as fleet

    return fleet.preview(given, workspace)


def bench(given: Mapping[str, Any], workspace: Workspace) -> BenchRun:
    from twinbench.fleet import bench as fleet

    request = Request.from_flags(given)
    condition = flags.choice("fail-on", given["fail_on"], gate.CONDITIONS)
    runs, failure, authors_runs = fleet.measure(given, workspace)
    if failure and not runs:
        raise failure
    results = choosing.from_folder(runs[0].folder.parent, latest=runs)
    theirs = choosing.from_runs(authors_runs, force=True) if authors_runs else None
    plan = runs[0].plan
    comparison = Comparison.of(results, request.threshold or plan.threshold)
    done = BenchRun(
        runs[0].folder, comparison, tuple(run.folder for run in runs), runs[0], "", theirs
    )
    if failure:
        raise ResultError(failure.message, failure.hint, done)
    if condition:
        gate.check(condition, results, flags.prefixes(plan.flags.get("only")), done)
    return done
