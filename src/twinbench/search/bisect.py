"""`bisect`: finding where along ordered sides a row changed. This starts and resumes its runs."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.backends.base import Upgradable
from twinbench.building import bundles
from twinbench.core import privacy
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, UnusableReleaseError
from twinbench.measure import from_flags, lifetime
from twinbench.measure.builds import BuildError
from twinbench.measure.experiment import Draft
from twinbench.measure.sampler import Runner, Sampler, UnfinishedError, seconds_left, trial
from twinbench.measure.schedule import Batch, CostModel
from twinbench.measure.testbed import Testbed
from twinbench.model import jsonfile, search_plans
from twinbench.model.options import BenchOptions, Limits
from twinbench.model.search_plans import BackendRelease, BisectPlan
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.search import steps
from twinbench.search.steps import InterimAnalysis, SearchStep
from twinbench.stats import bisection, estimates, verdict
from twinbench.stats.bisection import Halves, Outcome, RowFinding, Span
from twinbench.stats.estimates import Estimate
from twinbench.store.workspace import Workspace
from twinbench.work.commits import MissingSubfolderError, Repository

# --------------------------------------------------------------------------------------------------
# The search of `bisect`: the ends, then halves, then the pair that is left. It boots nothing.
#
# Each halving measures the range's start, middle and end in turns, so it needs no number from an
# earlier step, when the machine may have been faster or slower. Halving only leads to a suspect.
# That
# pair is measured anew, and only this result can name a side.


# A half that is not searched still has a part in the change, if it has this much of the other's.
_PART = 1 / 3
# Once a change has divided twice, a part with less than this share of it counts as gradual.
_LEAST_SHARE = 0.3


# looks(places, open_rows, steps_left): as `Step.looks`, for the sides at these places.
InterimAnalyses = Callable[[tuple[int, ...], list[str], int], Iterator[InterimAnalysis]]


class NothingToCompareError(TwinbenchError):
    """Fewer than two of the sides can be measured."""


@dataclass
class _Trail:
    """A row that is still searched."""

    finding: RowFinding
    whole: float  # its change from end to end, in logs
    start: int
    end: int
    divisions: int = 0  # the steps in which both halves had a part in the change

    def give_up(self) -> None:
        usual: Outcome = "gradual" if self.divisions else "noise"
        self.finding.outcome = _fault(self.finding, self.start, self.end) or usual


def _fault(finding: RowFinding, start: int, end: int) -> Outcome | None:
    """What keeps a row from being measured at the two ends of a range, if anything does."""
    if finding.failed_on & {start, end}:
        return "failed"
    return "zero" if finding.has_zero else None


@dataclass
class Search:
    count: int  # of the sides
    rows: Sequence[str]
    threshold: float
    interim_analyses: InterimAnalyses
    is_usable: Callable[[int], bool]  # asked only of a side that would be measured next
    is_cautious: bool = True  # see `Plan.bisects_cautiously`

    def run(self) -> dict[str, RowFinding]:
        self._findings = {row: RowFinding() for row in self.rows}
        self._trails: dict[str, _Trail] = {}
        self._compare_ends()
        suspects = len(self._trails)
        while self._trails:
            steps: dict[tuple[int, ...], list[str]] = defaultdict(list)
            for row, trail in self._trails.items():
                steps[self._next_places(trail)].append(row)
            # The widest first, so that rows whose ways meet share their boots.
            places = max(steps, key=lambda one: one[-1] - one[0])
            left = sum(steps_for(one[-1] - one[0] + 1) - 1 for one in steps)
            if len(places) == 2:
                self._confirm(places, steps[places], left, verdict.ERROR_RATE / suspects)
            else:
                self._halve(places, steps[places], left, bisection.CERTAIN / suspects)
        return self._findings

    def _interim_analyses(
        self, places: tuple[int, ...], open_rows: list[str], left: int
    ) -> Iterator[InterimAnalysis]:
        """Yields only the usable looks, and notes in the findings what is wrong with the others."""
        rows = list(open_rows)
        for analysis in self.interim_analyses(places, open_rows, left):
            if analysis.failed_on is not None:
                self._findings[analysis.row].failed_on.add(places[analysis.failed_on])
            elif analysis.has_zero:
                self._findings[analysis.row].has_zero = True
            else:
                yield analysis
        for row in rows:
            self._findings[row].ran_out = row in open_rows

    def _compare_ends(self) -> None:
        first = next(filter(self.is_usable, range(self.count - 1)), self.count)
        last = next(filter(self.is_usable, range(self.count - 1, first, -1)), None)
        if last is None:
            raise NothingToCompareError("fewer than two of the sides can be measured")
        rows = list(self.rows)
        for analysis in self._interim_analyses((first, last), rows, steps_for(last - first + 1)):
            row = analysis.row
            finding, whole = self._findings[row], analysis.change()
            finding.whole = Span(first, last, whole)
            finding.levels = {first: Estimate(0.0, 0.0, 1), last: whole}
            p_value = verdict.ERROR_RATE / len(self.rows) * analysis.share
            said = bisection.judge(whole, self.threshold, p_value)
            if said == "real":
                finding.span = finding.whole
                self._trails[row] = _Trail(finding, whole.value, first, last)
            elif said == "same":
                finding.outcome = "same"
            if said != "unsure" or bisection.is_slight(whole, self.threshold):
                rows.remove(row)
        for finding in (self._findings[row] for row in rows):
            finding.outcome = _fault(finding, first, last) or "unsure"

    def _next_places(self, trail: _Trail) -> tuple[int, ...]:
        """The range with a usable side near its middle, or without one if none is left."""
        start, end = trail.start, trail.end
        between = set(range(start + 1, end)) - trail.finding.failed_on
        in_order = sorted(between, key=lambda place: (abs(2 * place - start - end), place))
        if self.is_cautious:
            # Broken commits come in stretches, so those 1, 2, 4, 8... away are tried first.
            in_order.sort(key=lambda place: (place - (start + end) // 2).bit_count() > 1)
        middle = next(filter(self.is_usable, in_order), None)
        return (start, end) if middle is None else (start, middle, end)

    def _halve(self, places: tuple[int, ...], rows: list[str], left: int, p_value: float) -> None:
        latest: dict[str, tuple[Halves, str]] = {}
        open_rows = list(rows)
        for analysis in self._interim_analyses(places, open_rows, left):
            row, halves = analysis.row, Halves.of(analysis.rounds)
            whole = self._trails[row].whole
            half_to_keep = halves.which_holds_change(whole, self.threshold)
            # In a few rounds one half can lead by luck, and a wrong turn is never taken back.
            half = {"earlier": halves.earlier, "later": halves.later}.get(half_to_keep)
            if self.is_cautious and half and not bisection.is_likely(half, whole):
                half_to_keep = "unsure"
            latest[row] = halves, half_to_keep
            if latest[row][1] != "unsure":
                open_rows.remove(row)
        for row in rows:
            trail = self._trails[row]
            if places[1] in trail.finding.failed_on:
                continue  # another side takes the middle's place
            if not (row in latest and self._narrow(trail, places, *latest[row], p_value)):
                self._trails.pop(row).give_up()

    def _narrow(
        self,
        trail: _Trail,
        places: tuple[int, ...],
        halves: Halves,
        half_to_keep: str,
        p_value: float,
    ) -> bool:
        """Takes in one halving. Returns whether the search goes on."""
        (start, middle, end), finding = places, trail.finding
        finding.levels[middle] = estimates.total([finding.levels[start], halves.earlier])
        # A half becomes the range to report only now, when fresh rounds show a change in it too.
        if not trail.divisions and bisection.is_likely(halves.whole, trail.whole):
            finding.span = Span(start, end, halves.whole)
        kept, dropped = Span(start, middle, halves.earlier), Span(middle, end, halves.later)
        if half_to_keep == "later":
            kept, dropped = dropped, kept
        both_changed = all(bisection.is_likely(s.change, trail.whole) for s in (kept, dropped))
        if both_changed and abs(dropped.change.value) > _PART * abs(kept.change.value):
            trail.divisions += 1
        is_gradual = trail.divisions > 1 and kept.change.value / trail.whole < _LEAST_SHARE
        if is_gradual or half_to_keep not in ("earlier", "later"):
            return False
        if bisection.judge(dropped.change, self.threshold, p_value) == "real":
            finding.others.append(dropped)
        trail.start, trail.end = kept.start, kept.end
        return True

    def _confirm(self, places: tuple[int, ...], rows: list[str], left: int, rate: float) -> None:
        trails = {row: self._trails.pop(row) for row in rows}
        for analysis in self._interim_analyses(places, rows, left):
            row, step, trail = analysis.row, analysis.change(), trails[analysis.row]
            said = bisection.judge(step, self.threshold, rate * analysis.share)
            if said == "real" and step.value * trail.whole > 0:
                trail.finding.outcome = "found"
                trail.finding.span = Span(trail.start, trail.end, step)
                del trails[row]
            if said != "unsure":
                rows.remove(row)
        for trail in trails.values():
            trail.give_up()


def steps_for(sides: int) -> int:
    """The most steps for one row: the ends, the halvings, and the pair that is left."""
    return math.ceil(math.log2(sides - 1)) + 2


# --------------------------------------------------------------------------------------------------
# Getting a side of `bisect` when the search first needs it, and trying whether it works.


_PROBE = Benchmark(name="trial", run="echo 1", read="number", samples=1)
_DOES_NOT_BUILD = "it does not build"


def forget_failed_builds(plan: BisectPlan) -> None:
    """Lets a resumed search try again the sides that did not build.

    A build can fail by a fault of the machine without showing it, and that may be mended by now.
    """
    skipped = plan.skipped.items()
    plan.skipped = {name: why for name, why in skipped if not why.startswith(_DOES_NOT_BUILD)}


class SideSupplier:
    def __init__(self, run: Run, plan: BisectPlan, options: BenchOptions, testbed: Testbed) -> None:
        """`choice` has the real name of the repository's folder."""
        self._run, self._plan, self._options, self.testbed = run, plan, options, testbed

    @functools.cached_property
    def _repository(self) -> Repository:
        return from_flags.repository(self._options, self.testbed.workspace, self._plan.subfolder)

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
        search_plans.save_bisect_plan(self._run.folder, plan)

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
            trial(testbed, lock, side, _PROBE)
        except TwinbenchError:
            trial(testbed, lock, self._plan.installed or self._run.plan.sides[0], _PROBE)
            try:
                trial(testbed, lock, side, _PROBE)
            except TwinbenchError as error:
                return f"it does not boot: {error.message}"
        return ""


# --------------------------------------------------------------------------------------------------
# `bisect`: finding where along ordered sides a row changed. This starts and resumes its runs.


Found = tuple[Run, BisectPlan, dict[str, RowFinding]]  # the findings are by row


class _RowsSkippedError(Exception):
    """A side could not run some benchmarks, and they have left the run's suite."""


def _draft(options: BenchOptions, workspace: Workspace) -> Draft:
    if options.releases and len(options.work) > 1:
        raise TwinbenchError(
            "the releases are the sides, so the folders of --work cannot be", "Give one folder."
        )
    if options.releases or options.commits or options.sides or len(options.work) > 1:
        draft = Draft(options, workspace)
        if options.releases or options.commits or len(draft.sides) > 1:
            return draft
    raise TwinbenchError(
        "`bisect` needs at least two sides",
        "Give them in order, the oldest first: in a file for --sides, as several folders of "
        "--work, or as a range such as --git v1.0..HEAD or --wsl 2.4.12..3.0.1.",
    )


def _releases(options: BenchOptions, workspace: Workspace) -> dict[str, BackendRelease]:
    kind = backends.named(options.backend)
    assert issubclass(kind, Upgradable)
    return {release.version: release for release in kind.releases(options.releases, workspace)}


def _plan_of_commits(
    options: BenchOptions, installed: Side | None, workspace: Workspace
) -> BisectPlan:
    repository = from_flags.repository(options, workspace)
    commits = {commit.short: commit for commit in repository.first_parents(options.commits)}
    return BisectPlan(
        sides=list(commits), commits=commits, installed=installed, subfolder=repository.subfolder
    )


def _describe(names: list[str], draft: Draft) -> str:
    return (
        f"search {len(names)} sides, from {names[0]} to {names[-1]}, for changes in "
        f"{len(draft.suite.by_row())} row(s); a row that changed takes up to "
        f"{steps_for(len(names))} steps"
    )


def start(options: BenchOptions, limits: Limits, results: Path, workspace: Workspace) -> Found:
    budget = limits.over(steps.USUAL_BUDGET)
    if workspace.is_dry:  # it downloads only the list of releases
        with workspace.throwaway(workspace.reporter) as spare:
            draft = _draft(options, spare)
            names = [side.name for side in draft.sides]
            if options.releases:
                names = list(_releases(options, spare))
            elif options.commits:
                names = _plan_of_commits(options, None, spare).sides
        listed = "" if options.commits else f". The sides: {', '.join(names)}"
        workspace.stop_dry_run(_describe(names, draft) + listed)
    lifetime.check_ready(results, workspace)
    draft = _draft(options, workspace)
    testbed = Testbed(workspace, draft.manifest)
    held = [testbed.resolve(side) for side in draft.sides]
    if options.releases:
        known = _releases(options, workspace)
        skipped = {name: release.problem for name, release in known.items() if release.problem}
        plan = BisectPlan(sides=list(known), releases=known, installed=held[0], skipped=skipped)
    elif options.commits:
        plan = _plan_of_commits(options, held[0], workspace)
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
        options=experiment.options,
    )
    suite, saved = (
        testbed.runnable(experiment.suite, held),
        {search_plans.BISECT_FILE: jsonfile.encode(plan)},
    )
    workspace.reporter.note(f"Plan: {_describe(plan.sides, draft)}.")
    with lifetime.begun(results, run_plan, experiment.lock, suite, testbed, held, saved) as run:
        return finish(run, plan, SideSupplier(run, plan, options, testbed))


def saved_plan(run: Run) -> BisectPlan:
    lifetime.require_kind(run, "bisect")
    plan = search_plans.load_bisect_plan(run.folder)
    known = {side.name for side in run.plan.sides}
    can_be_had = {*known, *plan.releases, *plan.commits} if plan.installed else known
    if not (set(plan.booted) <= known and set(plan.sides) <= can_be_had):
        raise TwinbenchError(
            f"{run.folder / search_plans.BISECT_FILE} names sides that the run does not have",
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
    for found in filter(None, map(recorded, bundles.runs_in(path, workspace))):
        return found
    raise TwinbenchError(
        f"{path} holds no finished `bisect` run",
        "Ask its author to finish it, and bundle it again.",
    )


def _held(run: Run, plan: BisectPlan) -> list[Side]:
    return [*filter(None, [plan.installed]), *run.plan.sides]


def go_on(run: Run, asked: BenchOptions, limits: Limits, workspace: Workspace) -> Found:
    plan, budget = saved_plan(run), steps.longer_budget(limits, run)
    if (asked, limits) == (BenchOptions(), Limits()) and (found := recorded(run)):
        workspace.stop_dry_run(f"give the report of {run.folder}, which is finished")
        return found
    with lifetime.resumed(run, _held(run, plan), asked, budget, workspace) as testbed:
        if seconds_left(run) > 0:
            forget_failed_builds(plan)
        return finish(run, plan, SideSupplier(run, plan, run.plan.options.amended(asked), testbed))


def finish(run: Run, plan: BisectPlan, supplier: SideSupplier | None) -> Found:
    with Sampler(run, supplier.testbed if supplier else None).working(_held(run, plan)) as sampler:
        while True:
            with contextlib.suppress(_RowsSkippedError):  # it starts over with the other rows
                return run, plan, _search(run, plan, sampler, supplier)


def _search(
    run: Run, plan: BisectPlan, sampler: Sampler, supplier: SideSupplier | None
) -> dict[str, RowFinding]:
    rows = list(run.suite.by_row())

    def is_usable(place: int) -> bool:
        name = plan.sides[place]
        if name not in (*plan.booted, *plan.skipped) and seconds_left(run) > 0:
            if supplier is None:
                raise UnfinishedError
            supplier.try_out(name)
        return name not in plan.skipped

    def interim_analyses(
        places: tuple[int, ...], open_rows: list[str], left: int
    ) -> Iterator[InterimAnalysis]:
        names = tuple(plan.sides[place] for place in places)

        def enter_step(batch: Batch) -> None:
            if not plan.steps or plan.steps[-1].sides != names:
                plan.steps.append(search_plans.PlannedStep(batch.round, names))
                search_plans.save_bisect_plan(run.folder, plan)

        costs = CostModel(run, names, lambda number: plan.sides_in(number) == names)
        yield from SearchStep(sampler, costs, left, enter_step).interim_analyses(open_rows)
        if list(run.suite.by_row()) != rows:
            raise _RowsSkippedError

    try:
        is_cautious = run.plan.bisects_cautiously
        return Search(
            len(plan.sides), rows, run.plan.threshold, interim_analyses, is_usable, is_cautious
        ).run()
    except NothingToCompareError as error:
        reasons = "".join(f"\n    {name}: {why}" for name, why in plan.skipped.items())
        hint = "Put right what is named above, or choose another range."
        raise TwinbenchError(error.message + reasons, hint) from None
