"""`twinbench.compare`."""

from collections.abc import Iterable
from pathlib import Path

from twinbench import report
from twinbench.api import outcomes, session
from twinbench.api.options import Keywords, Name, Names
from twinbench.api.outcomes import Comparison
from twinbench.building.bundles import runs_in
from twinbench.core import command_line
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.model import flags
from twinbench.model.options import THRESHOLD
from twinbench.results import choosing
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


def compare(
    *,
    runs: Names = None,
    samples: Names = None,
    results: Name = "results",
    only: str | Iterable[str] | None = None,
    format: str | None = None,
    output: Name | None = None,
    threshold: float | None = None,
    fail_on: str | None = None,
    force: bool = False,
    baseline: str | None = None,
    bundle: Names = None,
    verbose: bool = False,
    reporter: Reporter | None = None,
) -> Comparison:
    """Says which differences between sides are real. The first side is the baseline."""
    given = Keywords("compare", locals())
    names, folder = given["run"], given["results"]
    paths = [Path(name) for name in given["samples"]]
    bundles = [Path(name) for name in given["bundle"]]
    flags.exclusive(run=names, samples=paths)
    flags.exclusive(bundle=bundles, samples=paths)
    rows, first, target = given["only"], given["baseline"], given["output"]
    form = given.output_format(report.FORMATS)
    condition, percent = given["fail_on"], given["threshold"] or THRESHOLD
    with session.opened(reporter) as workspace:
        session.check_output(target, [*paths, *bundles], workspace)
        if paths:
            chosen = choosing.from_samples(paths, rows, force=force, baseline=first)
        elif names or bundles:
            named = runs_on_disk.load_named(names, folder)
            named += [run for path in bundles for run in _bench_runs_in(path, workspace)]
            named = runs_on_disk.without_duplicates(named)
            chosen = choosing.from_runs(named, rows, force=force, baseline=first)
        else:
            chosen = choosing.from_folder(folder, rows, force=force, baseline=first)
        comparison = Comparison.from_results(chosen, percent, workspace)
        if target:
            session.write(comparison.render(form, verbose=verbose), target, workspace)
    if condition:
        outcomes.check(condition, chosen, rows, comparison)
    return comparison


def _bench_runs_in(bundle: Path, workspace: Workspace) -> list[Run]:
    """Returns the runs in a bundle. Refuses a `bisect` run, which has a report of its own."""
    runs = runs_in(bundle, workspace)
    if any(run.plan.kind == "bisect" for run in runs):
        hint = command_line.suggestion("For its report, run", "bisect", "--resume", bundle)
        raise TwinbenchError(f"{bundle} holds a `bisect` run", hint)
    return runs
