"""`twinbench.bench`, `twinbench.compare` and `twinbench.explain`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from twinbench import report
from twinbench.api import gate, on_hosts, session
from twinbench.api.outcomes import EXPLAIN_FORMATS, BenchRun, Comparison, Explanation, ResultError
from twinbench.api.session import Name, Names
from twinbench.building import results_bundle
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.measure import bench as benching
from twinbench.measure import explain as explaining
from twinbench.measure.request import Request
from twinbench.model import flags
from twinbench.model.run_data import MIN_ROUNDS, THRESHOLD
from twinbench.results import choosing
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


def bench(
    *,
    rounds: int | None = None,
    env: Name | None = None,
    sides: Name | None = None,
    suite: Name | None = None,
    command: str | None = None,
    before: str | None = None,
    work: Names = None,
    quick: bool = False,
    only: str | Iterable[str] | None = None,
    backend: str | None = None,
    label: str | None = None,
    results: Name = "results",
    resume: Name | None = None,
    max_rounds: int | None = None,
    time: float | str | None = None,
    threshold: float | None = None,
    fail_on: str | None = None,
    bundle: Name | None = None,
    vm: str | None = None,
    hosts: Names = None,
    offline: bool = False,
    mirror: Names = None,
    yes: bool = False,
    reporter: Reporter | None = None,
) -> BenchRun:
    """Measures each side and saves the run. Raises ResultError if any sample failed."""
    given = dict(locals())
    with session.opened(given) as workspace:
        if on_hosts.applies(given, workspace):
            return on_hosts.bench(given, workspace)
        request = Request.from_flags(given)
        condition = flags.choice("fail-on", fail_on, gate.CONDITIONS)
        if resume:
            [saved] = runs_on_disk.load_named([resume], request.results)
            if (kind := saved.plan.kind) != "bench":
                raise TwinbenchError(f"{resume} is a run of `{kind}`", f"Resume it with `{kind}`.")
            outcome = benching.go_on(saved, request, workspace)
        else:
            outcome = benching.start(request, workspace)
    run = outcome.run
    comparison = Comparison.of(outcome.results, run.plan.threshold)
    done = BenchRun(
        run.folder, comparison, (run.folder,), run, outcome.way_back, outcome.authors_results
    )
    if failure := benching.sample_failure(run):
        raise ResultError(failure.message, failure.hint, done)
    if condition:
        gate.check(condition, outcome.results, flags.prefixes(run.plan.flags.get("only")), done)
    return done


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
    reporter: Reporter | None = None,
) -> Comparison:
    """Says which differences between sides are real. The first side is the baseline."""
    given = dict(locals())
    given["bundles"] = given.pop("bundle")  # for other calls, `bundle` is one file to build from
    with session.opened(given) as workspace:
        return compare_with(given, workspace)


def compare_with(
    given: Mapping[str, Any], workspace: Workspace, *, dry: bool = False
) -> Comparison:
    names, output, force = flags.repeated(given["runs"]), given["output"], given["force"]
    paths = [Path(name) for name in flags.repeated(given["samples"])]
    bundles = [Path(name) for name in flags.repeated(given.get("bundles"))]
    baseline = flags.convert("baseline", given["baseline"], str)
    flags.exclusive(run=names, samples=paths)
    flags.exclusive(bundle=bundles, samples=paths)
    form = flags.choice("format", given["format"], report.FORMATS) or report.format_for(output)
    condition = flags.choice("fail-on", given["fail_on"], gate.CONDITIONS)
    request = Request.from_flags(given)
    session.check_output(output, [*paths, *bundles], workspace)
    if paths:
        chosen = choosing.from_samples(paths, request.only, baseline=baseline)
    elif names or bundles:
        named = runs_on_disk.load_named(names, request.results)
        named += [run for path in bundles for run in results_bundle.runs_in(path, workspace)]
        named = runs_on_disk.once_each(named)
        chosen = choosing.from_runs(named, request.only, force=force, baseline=baseline)
    else:
        chosen = choosing.from_folder(request.results, request.only, force=force, baseline=baseline)
    found = Comparison.of(chosen, request.threshold or THRESHOLD)
    if output and not dry:
        session.write(found.render(form), output, workspace)
    if condition:
        gate.check(condition, chosen, request.only, found)
    return found


def explain(
    *,
    runs: Names = None,
    only: str | Iterable[str] | None = None,
    format: str = "text",
    output: Name | None = None,
    rounds: int | None = None,
    threshold: float | None = None,
    results: Name = "results",
    resume: Name | None = None,
    mirror: Names = None,
    yes: bool = False,
    reporter: Reporter | None = None,
) -> Explanation:
    """Finds which of the settings that differ between two sides causes a difference."""
    given = dict(locals())
    with session.opened(given) as workspace:
        return explain_with(given, workspace)


def explain_with(given: Mapping[str, Any], workspace: Workspace) -> Explanation:
    named, request, resuming = _to_explain(given, workspace)
    if resuming:
        found = Explanation.of(*explaining.go_on(named[0], request, workspace))
    else:
        found = Explanation.of(*explaining.start(named, request, workspace))
    if given.get("output"):
        session.write(found.render(given["format"]), given["output"], workspace)
    return found


def preview_explain(given: Mapping[str, Any], workspace: Workspace) -> str:
    named, request, resuming = _to_explain(given, workspace)
    return explaining.preview(named, request, workspace, resuming=resuming)


def _to_explain(given: Mapping[str, Any], workspace: Workspace) -> tuple[list[Run], Request, bool]:
    """The runs named, the checked flags, and whether this resumes an `explain` run."""
    flags.choice("format", given.get("format"), EXPLAIN_FORMATS)
    request = Request.from_flags(given, MIN_ROUNDS)
    session.check_output(given.get("output"), (), workspace)
    names = flags.required("run", flags.repeated(given["resume"] or given["runs"]))
    named = runs_on_disk.load_named(names, request.results)
    return named, request, bool(given["resume"]) or named[0].plan.kind == "explain"
