"""`bisect`: finding where along ordered sides a row changed. This starts and resumes its runs."""

import contextlib
import dataclasses
from typing import NamedTuple

from twinbench import backends
from twinbench.backends.abilities import Upgradable
from twinbench.core.errors import TwinbenchError
from twinbench.measure import bisect_search, resume
from twinbench.measure.bisect_search import NothingToCompareError, Search
from twinbench.measure.bisect_steps import Steps
from twinbench.measure.bisect_visits import RowsSkippedError, Visits
from twinbench.measure.request import Request
from twinbench.measure.rounds import duration
from twinbench.measure.testbed import Testbed
from twinbench.model import bisect_plan, jsonfile
from twinbench.model.bisect_plan import BisectPlan, Release
from twinbench.model.run_data import MIN_ROUNDS, THRESHOLD
from twinbench.model.sides import Side
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.stats.bisection import Finding
from twinbench.store.workspace import Workspace

MOST_ROUNDS = 200  # in one step


class Releases(NamedTuple):
    """A range of the releases of a backend's product. Its flag has the backend's name."""

    backend: str
    typed: str

    def listed(self, workspace: Workspace) -> dict[str, Release]:
        kind = backends.named(self.backend)
        assert issubclass(kind, Upgradable)
        return {release.version: release for release in kind.releases(self.typed, workspace)}


class Outcome(NamedTuple):
    run: Run
    plan: BisectPlan
    findings: dict[str, Finding]  # by row


class _UnfinishedError(Exception):
    """The search needs more than the saved run holds."""


def _check_max_rounds(request: Request, rounds: int) -> None:
    if request.max_rounds is not None and request.max_rounds < rounds:
        raise TwinbenchError(
            f"--max-rounds {request.max_rounds} is less than the {rounds} rounds that a step needs",
            "Raise it, or leave it out.",
        )


def _check_new(request: Request, releases: Releases | None) -> None:
    _check_max_rounds(request, request.rounds or MIN_ROUNDS)
    count = len(request.side_requests())
    if releases and count > 1:
        raise TwinbenchError(
            "the releases are the sides, so the folders of --work cannot be", "Give one folder."
        )
    if not releases and count < 2:
        raise TwinbenchError(
            "`bisect` needs at least two sides",
            "Give them in order, the oldest first: in a file for --sides, as several folders of "
            "--work, or as a range such as --wsl 2.4.12..3.0.1.",
        )


def _describe(names: list[str], rows: int) -> str:
    return (
        f"search {len(names)} sides, from {names[0]} to {names[-1]}, for changes in {rows} row(s); "
        f"a row that changed takes up to {bisect_search.steps_for(len(names))} steps"
    )


def preview(request: Request, releases: Releases | None, workspace: Workspace) -> str:
    """What `start` would do. This changes nothing, and downloads only the list of releases."""
    _check_new(request, releases)
    with workspace.throwaway(workspace.reporter) as spare:
        selection = request.selection(request.subject(spare), None)
        names = (
            list(releases.listed(spare)) if releases else [s.name for s in request.side_requests()]
        )
    return f"{_describe(names, len(selection.by_row()))}. The sides: {', '.join(names)}"


def start(request: Request, releases: Releases | None, workspace: Workspace) -> Outcome:
    _check_new(request, releases)
    rounds = request.rounds or MIN_ROUNDS
    runs_on_disk.check_writable(request.results)
    workspace.home.claim()
    subject = request.subject(workspace)
    request.selection(subject, None)  # to refuse a wrong --only before the long work
    testbed = Testbed(workspace, subject.manifest)
    flags, sides = request.recorded_flags(), list[Side]()
    if releases:
        [typed] = request.side_requests()
        installed = testbed.resolve(typed, releases.backend, vm_current=False)
        listed = releases.listed(workspace)
        skipped = {name: release.problem for name, release in listed.items() if release.problem}
        plan = BisectPlan(sides=list(listed), releases=listed, installed=installed, skipped=skipped)
        flags[releases.backend] = releases.typed
    else:
        sides = request.resolved_sides(testbed, [])
        names = [side.name for side in sides]
        # The user chose these two, so a fault in one is an error and no reason to skip it.
        plan = BisectPlan(sides=names, booted=[names[0], names[-1]])
    locked = subject.build()
    held = [plan.installed] if plan.installed else sides
    selection = testbed.runnable(request.selection(subject, locked), held)
    run_plan = runs_on_disk.new_plan(
        kind="bisect",
        sides=tuple(sides),
        rounds=rounds,
        max_rounds=request.max_rounds or max(rounds, MOST_ROUNDS),
        time=request.time or 0.0,
        threshold=request.threshold or THRESHOLD,
        flags=flags,
    )
    limit = f", within {duration(request.time)}" if request.time else ""
    workspace.reporter.note(f"Plan: {_describe(plan.sides, len(selection.by_row()))}{limit}.")
    with testbed.holding(locked, held):
        saved = {bisect_plan.FILE: jsonfile.encode(plan)}
        run = runs_on_disk.create(request.results, run_plan, locked, selection, saved)
        return finish(run, plan, testbed)


def saved_plan(run: Run) -> BisectPlan:
    if run.plan.kind != "bisect":
        raise TwinbenchError(
            f"{run.folder} is not a `bisect` run", f"Use `{run.plan.kind} --resume` for it."
        )
    plan = jsonfile.load(run.folder / bisect_plan.FILE, BisectPlan)
    known = {side.name for side in run.plan.sides}
    can_be_had = known | plan.releases.keys() if plan.installed else known
    if not (set(plan.booted) <= known and set(plan.sides) <= can_be_had):
        raise TwinbenchError(
            f"{run.folder / bisect_plan.FILE} names sides that the run does not have",
            "Get an unedited copy of the run, or start a new one.",
        )
    return plan


def saved_outcome(run: Run) -> Outcome | None:
    """What a finished run found. This needs no backend, so it works on any machine."""
    try:
        return None if run.plan.invalid else _search(run, saved_plan(run), None)
    except _UnfinishedError:
        return None


def _to_check(run: Run, request: Request, releases: Releases | None) -> Request:
    """A search may go on with higher limits. `resume` holds all other flags against the run."""
    _check_max_rounds(request, run.plan.rounds)
    if releases and run.plan.flags.get(releases.backend) != releases.typed:
        raise TwinbenchError(
            f"--{releases.backend} contradicts how run {run.plan.id} began",
            "Leave it out, or start a new run.",
        )
    return dataclasses.replace(request, time=None, max_rounds=None)


def _held(run: Run, plan: BisectPlan) -> list[Side]:
    return [*filter(None, [plan.installed]), *run.plan.sides]


def preview_going_on(
    run: Run, request: Request, releases: Releases | None, workspace: Workspace
) -> str:
    plan, checked = saved_plan(run), _to_check(run, request, releases)
    if request == Request(results=request.results) and saved_outcome(run):
        return f"give the report of {run.folder}, which is finished"
    with workspace.throwaway(workspace.reporter) as spare:
        resume.check(run, _held(run, plan), checked, spare)
    return f"finish {run.folder}"


def go_on(run: Run, request: Request, releases: Releases | None, workspace: Workspace) -> Outcome:
    """The search starts over, and finds on disk what it has measured already."""
    plan, checked = saved_plan(run), _to_check(run, request, releases)
    if request == Request(results=request.results) and (outcome := saved_outcome(run)):
        return outcome
    testbed = resume.reopen(run, _held(run, plan), checked, workspace)
    with testbed.holding(run.lock, _held(run, plan)):
        most = request.max_rounds or run.plan.max_rounds
        run.update_plan(max_rounds=most, time=request.time or run.plan.time)
        return finish(run, plan, testbed)


def finish(run: Run, plan: BisectPlan, testbed: Testbed) -> Outcome:
    with resume.resumable(run, testbed.workspace):
        visits = Visits(run, plan, testbed)
        while True:
            with contextlib.suppress(RowsSkippedError):  # it starts over with the other rows
                return _search(run, plan, visits)


def _search(run: Run, plan: BisectPlan, visits: Visits | None) -> Outcome:
    def machine() -> Visits:
        if visits is None:
            raise _UnfinishedError
        return visits

    def is_usable(place: int) -> bool:
        name = plan.sides[place]
        if name not in (*plan.booted, *plan.skipped) and steps.seconds_left() > 0:
            machine().try_out(name)
        return name not in plan.skipped

    steps = Steps(run, plan, lambda *round_to_take: machine().take(*round_to_take))
    search = Search(
        count=len(plan.sides),
        rows=list(run.suite.by_row()),
        threshold=run.plan.threshold,
        rounds=run.plan.rounds,
        max_rounds=run.plan.max_rounds,
        measure=steps.measure,
        is_usable=is_usable,
    )
    try:
        return Outcome(run, plan, search.run())
    except NothingToCompareError as error:
        reasons = "".join(f"\n    {name}: {why}" for name, why in plan.skipped.items())
        hint = "Put right what is named above, or choose another range."
        raise TwinbenchError(error.message + reasons, hint) from None
