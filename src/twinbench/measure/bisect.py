"""`bisect`: finding where along ordered sides a row changed. This starts and resumes its runs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from twinbench import backends
from twinbench.backends.abilities import Upgradable
from twinbench.building import results_bundle
from twinbench.core.errors import TwinbenchError
from twinbench.measure import bisect_search, bisect_sides, flag_sides, lifetime, steps
from twinbench.measure.bisect_search import NothingToCompareError, Search
from twinbench.measure.bisect_sides import SideSupplier
from twinbench.measure.experiment import Draft
from twinbench.measure.sampler import Sampler, UnfinishedError, seconds_left
from twinbench.measure.schedule import Visit
from twinbench.measure.steps import Look, Step
from twinbench.measure.tally import Tally
from twinbench.measure.testbed import Testbed
from twinbench.model import bisect_plan, jsonfile
from twinbench.model.bisect_plan import BisectPlan, Release
from twinbench.model.budget import Limits
from twinbench.model.choice import Choice
from twinbench.model.sides import Side
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.stats.bisection import Finding
from twinbench.store.workspace import Workspace

Found = tuple[Run, BisectPlan, dict[str, Finding]]  # the findings are by row


class _RowsSkippedError(Exception):
    """A side could not run some benchmarks, and they have left the run's suite."""


def _draft(choice: Choice, workspace: Workspace) -> Draft:
    if choice.releases and len(choice.work) > 1:
        raise TwinbenchError(
            "the releases are the sides, so the folders of --work cannot be", "Give one folder."
        )
    if choice.releases or choice.commits or choice.sides or len(choice.work) > 1:
        draft = Draft(choice, workspace)
        if choice.releases or choice.commits or len(draft.sides) > 1:
            return draft
    raise TwinbenchError(
        "`bisect` needs at least two sides",
        "Give them in order, the oldest first: in a file for --sides, as several folders of "
        "--work, or as a range such as --git v1.0..HEAD or --wsl 2.4.12..3.0.1.",
    )


def _releases(choice: Choice, workspace: Workspace) -> dict[str, Release]:
    kind = backends.named(choice.backend)
    assert issubclass(kind, Upgradable)
    return {release.version: release for release in kind.releases(choice.releases, workspace)}


def _plan_of_commits(choice: Choice, installed: Side | None, workspace: Workspace) -> BisectPlan:
    repository = flag_sides.repository(choice, workspace)
    commits = {commit.short: commit for commit in repository.first_parents(choice.commits)}
    return BisectPlan(
        sides=list(commits), commits=commits, installed=installed, subfolder=repository.subfolder
    )


def _describe(names: list[str], draft: Draft) -> str:
    return (
        f"search {len(names)} sides, from {names[0]} to {names[-1]}, for changes in "
        f"{len(draft.suite.by_row())} row(s); a row that changed takes up to "
        f"{bisect_search.steps_for(len(names))} steps"
    )


def start(choice: Choice, limits: Limits, results: Path, workspace: Workspace) -> Found:
    budget = limits.over(steps.USUAL_BUDGET)
    if workspace.is_dry:  # it downloads only the list of releases
        with workspace.throwaway(workspace.reporter) as spare:
            draft = _draft(choice, spare)
            names = [side.name for side in draft.sides]
            if choice.releases:
                names = list(_releases(choice, spare))
            elif choice.commits:
                names = _plan_of_commits(choice, None, spare).sides
        listed = "" if choice.commits else f". The sides: {', '.join(names)}"
        workspace.stop_dry_run(_describe(names, draft) + listed)
    lifetime.check_ready(results, workspace)
    draft = _draft(choice, workspace)
    testbed = Testbed(workspace, draft.manifest)
    held = [testbed.resolve(side) for side in draft.sides]
    if choice.releases:
        known = _releases(choice, workspace)
        skipped = {name: release.problem for name, release in known.items() if release.problem}
        plan = BisectPlan(sides=list(known), releases=known, installed=held[0], skipped=skipped)
    elif choice.commits:
        plan = _plan_of_commits(choice, held[0], workspace)
    else:
        names = [side.name for side in held]
        # The user chose these two, so a fault in one is an error and no reason to skip it.
        plan = BisectPlan(sides=names, booted=[names[0], names[-1]])
    experiment = draft.built()
    run_plan = runs_on_disk.new_plan(
        kind="bisect",
        sides=() if plan.installed else tuple(held),
        budget=budget,
        method=experiment.method,
        choice=experiment.choice,
    )
    suite, saved = (
        testbed.runnable(experiment.suite, held),
        {bisect_plan.FILE: jsonfile.encode(plan)},
    )
    workspace.reporter.note(f"Plan: {_describe(plan.sides, draft)}.")
    with lifetime.begun(results, run_plan, experiment.lock, suite, testbed, held, saved) as run:
        return finish(run, plan, SideSupplier(run, plan, choice, testbed))


def saved_plan(run: Run) -> BisectPlan:
    lifetime.require_kind(run, "bisect")
    plan = bisect_plan.load(run.folder)
    known = {side.name for side in run.plan.sides}
    can_be_had = {*known, *plan.releases, *plan.commits} if plan.installed else known
    if not (set(plan.booted) <= known and set(plan.sides) <= can_be_had):
        raise TwinbenchError(
            f"{run.folder / bisect_plan.FILE} names sides that the run does not have",
            "Get an unedited copy of the run, or start a new one.",
        )
    return plan


def recorded(run: Run) -> Found | None:
    """What a finished run found. This needs no backend, so it works on any machine."""
    try:
        return None if run.plan.invalid else finish(run, saved_plan(run), None)
    except UnfinishedError:
        return None


def in_bundle(path: Path, workspace: Workspace) -> Found:
    for found in filter(None, map(recorded, results_bundle.runs_in(path, workspace))):
        return found
    raise TwinbenchError(
        f"{path} holds no finished `bisect` run",
        "Ask its author to finish it, and bundle it again.",
    )


def _held(run: Run, plan: BisectPlan) -> list[Side]:
    return [*filter(None, [plan.installed]), *run.plan.sides]


def go_on(run: Run, asked: Choice, limits: Limits, workspace: Workspace) -> Found:
    plan, budget = saved_plan(run), steps.longer_budget(limits, run)
    if (asked, limits) == (Choice(), Limits()) and (found := recorded(run)):
        workspace.stop_dry_run(f"give the report of {run.folder}, which is finished")
        return found
    with lifetime.resumed(run, _held(run, plan), asked, budget, workspace) as testbed:
        if seconds_left(run) > 0:
            bisect_sides.forget_failed_builds(plan)
        return finish(run, plan, SideSupplier(run, plan, run.plan.choice.amended(asked), testbed))


def finish(run: Run, plan: BisectPlan, supplier: SideSupplier | None) -> Found:
    with Sampler(run, supplier.testbed if supplier else None).working(_held(run, plan)) as sampler:
        while True:
            with contextlib.suppress(_RowsSkippedError):  # it starts over with the other rows
                return run, plan, _search(run, plan, sampler, supplier)


def _search(
    run: Run, plan: BisectPlan, sampler: Sampler, supplier: SideSupplier | None
) -> dict[str, Finding]:
    rows = list(run.suite.by_row())

    def is_usable(place: int) -> bool:
        name = plan.sides[place]
        if name not in (*plan.booted, *plan.skipped) and seconds_left(run) > 0:
            if supplier is None:
                raise UnfinishedError
            supplier.try_out(name)
        return name not in plan.skipped

    def looks(places: tuple[int, ...], open_rows: list[str], left: int) -> Iterator[Look]:
        names = tuple(plan.sides[place] for place in places)

        def enter_step(visit: Visit) -> None:
            if not plan.steps or plan.steps[-1].sides != names:
                plan.steps.append(bisect_plan.Step(visit.round, names))
                bisect_plan.save(run.folder, plan)

        tally = Tally(run, names, lambda number: plan.sides_in(number) == names)
        yield from Step(sampler, tally, left, enter_step).looks(open_rows)
        if list(run.suite.by_row()) != rows:
            raise _RowsSkippedError

    try:
        is_older = run.plan.method != "spread"
        return Search(len(plan.sides), rows, run.plan.threshold, looks, is_usable, is_older).run()
    except NothingToCompareError as error:
        reasons = "".join(f"\n    {name}: {why}" for name, why in plan.skipped.items())
        hint = "Put right what is named above, or choose another range."
        raise TwinbenchError(error.message + reasons, hint) from None
