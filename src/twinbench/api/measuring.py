"""`twinbench.bench`, `twinbench.explain` and `twinbench.bisect`."""

from collections.abc import Iterable
from pathlib import Path

from twinbench import report
from twinbench.api import listing, outcomes, session
from twinbench.api.options import Keywords, Name, Names, Texts
from twinbench.api.outcomes import (
    BenchRun,
    Bisection,
    Comparison,
    Explanation,
    ResultError,
)
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.fleet import controller, roster
from twinbench.fleet import hosts as host_lists
from twinbench.measure import bench as benching
from twinbench.measure import consent, lifetime
from twinbench.model import flags
from twinbench.results import choosing
from twinbench.results import run as runs_on_disk
from twinbench.search import explain as explaining
from twinbench.search.bisect import in_bundle, resume_run, start


def bench(
    *,
    rounds: int | None = None,
    env: Name | None = None,
    sides: Name | None = None,
    suite: Name | None = None,
    command: Texts = None,
    name: Texts = None,
    build: str | None = None,
    before: str | None = None,
    warmup: int | None = None,
    read: Name | None = None,
    go_bench: Texts = None,
    ignore_failure: bool = False,
    work: Names = None,
    quick: bool = False,
    only: str | Iterable[str] | None = None,
    backend: str | None = None,
    label: str | None = None,
    results: Name = "results",
    resume: Name | bool | None = None,
    max_rounds: int | None = None,
    time: float | str | None = None,
    threshold: float | None = None,
    fail_on: str | None = None,
    bundle: Name | None = None,
    vm: str | None = None,
    git: Texts = None,
    wsl: Texts = None,
    no_old_kernel: bool = False,
    vary: Texts = None,
    same_output: bool = False,
    profile: bool | None = None,
    no_profile: bool = False,
    hosts: Names = None,
    offline: bool = False,
    mirror: Names = None,
    yes: bool = False,
    verbose: bool = False,
    reporter: Reporter | None = None,
) -> BenchRun:
    """Measures each side and saves the run. Raises ResultError if any sample failed.

    The keywords are the flags of the `bench` command, which `model/options.py` declares.
    """
    given = Keywords("bench", locals())
    options, limits = given.options(), given.limits()
    condition, folder = given["fail_on"], given["results"]
    named_hosts = [] if hosts is None else host_lists.parse(given["hosts"])
    saved = run_to_resume(resume, folder, "bench")
    is_offline = offline or bool(options.bundle)
    with session.opened(
        reporter, mirror, offline=is_offline, yes=yes, verbose=verbose
    ) as workspace:
        consent.to_use_suite_file(options, workspace)
        if saved and (begun := roster.find(saved, workspace.home)):
            outcome = controller.resume_run(begun, named_hosts, options, limits, workspace)
        elif saved and named_hosts:
            raise TwinbenchError(
                f"{saved} is not a run that `bench --hosts` began on this machine",
                "Leave out --hosts. If it is such a run, use the same TWINBENCH_HOME as when it "
                "began.",
            )
        elif saved:
            [run] = runs_on_disk.load_named([saved], folder)
            lifetime.require_kind(run, "bench")
            budget = benching.longer_budget(limits, run.plan.budget, run.plan.id)
            outcome = benching.resume_run(run, options, budget, workspace)
        elif named_hosts:
            outcome = controller.start(named_hosts, options, limits, folder, workspace)
        else:
            outcome = benching.start(options, limits, folder, workspace)
        if outcome.failure and not outcome.runs:
            raise outcome.failure
        run, folders = outcome.runs[0], tuple(run.folder for run in outcome.runs)
        compared = choosing.from_folder(run.folder.parent, latest=outcome.runs)
        authors_results = (
            choosing.from_runs(outcome.authors_runs, force=True) if outcome.authors_runs else None
        )
        comparison = Comparison.from_results(
            compared, limits.threshold or run.plan.threshold, workspace
        )
    done = BenchRun(run.folder, comparison, folders, run, outcome.way_back, authors_results)
    if outcome.failure:
        raise ResultError(outcome.failure.message, outcome.failure.hint, done)
    if condition:
        outcomes.check(condition, compared, run.plan.options.only, done)
    return done


def explain(
    *,
    runs: Names = None,
    only: str | Iterable[str] | None = None,
    format: str | None = None,
    output: Name | None = None,
    rounds: int | None = None,
    time: float | str | None = None,
    threshold: float | None = None,
    results: Name = "results",
    resume: Name | bool | None = None,
    mirror: Names = None,
    yes: bool = False,
    verbose: bool = False,
    reporter: Reporter | None = None,
) -> Explanation:
    """Finds which of the settings that differ between two sides causes a difference."""
    given = Keywords("explain", locals())
    options, limits = given.options(), given.limits()
    folder, target = given["results"], given["output"]
    form = given.output_format(report.PAGE_FORMATS)
    saved, names = run_to_resume(resume, folder, "explain"), given["run"]
    with session.opened(reporter, mirror, yes=yes, verbose=verbose) as workspace:
        session.check_output(target, (), workspace)
        named = runs_on_disk.load_named([saved] if saved else flags.required("run", names), folder)
        if saved or named[0].plan.kind == "explain":
            explanation = Explanation.from_effects(
                *explaining.resume_run(named[0], options, limits, workspace)
            )
        else:
            explanation = Explanation.from_effects(
                *explaining.start(named, options, limits, folder, workspace)
            )
        session.write(explanation.render(form, verbose=verbose), target, workspace)
    return explanation


def bisect(
    *,
    sides: Name | None = None,
    wsl: str | None = None,
    git: str | None = None,
    all: bool = False,
    env: Name | None = None,
    suite: Name | None = None,
    command: Texts = None,
    name: Texts = None,
    build: str | None = None,
    before: str | None = None,
    warmup: int | None = None,
    read: Name | None = None,
    go_bench: Texts = None,
    ignore_failure: bool = False,
    work: Names = None,
    quick: bool = False,
    only: str | Iterable[str] | None = None,
    backend: str | None = None,
    rounds: int | None = None,
    max_rounds: int | None = None,
    time: float | str | None = None,
    threshold: float | None = None,
    format: str | None = None,
    output: Name | None = None,
    results: Name = "results",
    resume: Name | bool | None = None,
    offline: bool = False,
    mirror: Names = None,
    yes: bool = False,
    verbose: bool = False,
    reporter: Reporter | None = None,
) -> Bisection:
    """Finds where along ordered sides, or along a range of releases, each row changed."""
    given = Keywords("bisect", locals())
    options, limits = given.options(), given.limits()
    folder, target = given["results"], given["output"]
    form = given.output_format(report.PAGE_FORMATS)
    saved = run_to_resume(resume, folder, "bisect")
    with session.opened(reporter, mirror, offline=offline, yes=yes, verbose=verbose) as workspace:
        session.check_output(target, filter(None, [options.sides]), workspace)
        consent.to_use_suite_file(options, workspace)
        if saved and Path(saved).is_file():
            run, plan, findings = in_bundle(Path(saved), workspace)
        elif saved:
            [run] = runs_on_disk.load_named([saved], folder)
            run, plan, findings = resume_run(run, options, limits, workspace)
        else:
            run, plan, findings = start(options, limits, folder, workspace)
        bisection = Bisection.from_findings(run, plan, findings)
        if not bisection.ranges and {row.outcome for row in bisection.rows} <= {"failed"}:
            message = "\n".join(
                ["every benchmark failed at one or both ends of the range", *bisection.warnings]
            )
            raise TwinbenchError(message, f"The logs are in {run.folder / 'boots'}")
        session.write(bisection.render(form, verbose=verbose), target, workspace)
    return bisection


def run_to_resume(given: object, results: Path, kind: str | None) -> str:
    """Returns the run that `resume` names, or an empty string if it was not given.

    True, which a bare --resume gives, means the latest unfinished run of this kind. If `kind` is
    None, a run of any kind will do.
    """
    if given is not True:
        return flags.parse_name("resume", None if given is False else given)
    runs = [run for run in listing.runs_in(results).runs if kind in (None, run.kind)]
    if unfinished := [run.folder for run in runs if run.state == "unfinished"]:
        return unfinished[-1]
    raise TwinbenchError(
        f"there is no unfinished run in {results}",
        "To give a finished run more rounds or time, write its name after --resume. `twinbench "
        "list` shows the names.",
    )
