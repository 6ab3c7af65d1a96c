"""`bisect`: finding where along ordered sides, such as commits or releases, a row changed.

The search compares the two ends, halves the range until one pair is left, and then measures that
pair again. Only this last result can name a side: the halvings just lead to a suspect. Each halving
measures the start, middle and end of its range in turns. So it needs no number from an earlier
step, when the machine may have been faster or slower.

`start` and `resume_run` are the entry points. `_FirstChangeSearch` makes the decisions and boots
nothing; with `--all`, `history.py` makes them. `SideSupplier` fetches or builds a side when the
search first needs it. A side's "place" is its index in the order of all sides.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.backends.base import Upgradable
from twinbench.building import bundles
from twinbench.core import privacy
from twinbench.core.errors import NotOnMirrorError, TwinbenchError, UnusableReleaseError
from twinbench.measure import builds, from_flags, lifetime
from twinbench.measure.boots import Booter
from twinbench.measure.builds import BuildError
from twinbench.measure.experiment import Draft
from twinbench.measure.sampler import Sampler, UnfinishedError, seconds_left, smoke_test
from twinbench.measure.schedule import Batch, CostModel
from twinbench.measure.testbed import Testbed
from twinbench.model import jsonfile, search_plans
from twinbench.model.options import BenchOptions, Limits
from twinbench.model.search_plans import BackendRelease, BisectPlan
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.report import wording
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.search import history, steps
from twinbench.search.bisect_data import NO_BUILD
from twinbench.search.ordered import NothingToCompareError, OrderedSearch, halvings
from twinbench.search.steps import InterimAnalysis, SearchStep
from twinbench.stats import bisection, estimates, verdict
from twinbench.stats.bisection import Halves, Outcome, RowFinding, Span
from twinbench.stats.estimates import Estimate
from twinbench.store.workspace import Workspace
from twinbench.work import timeline
from twinbench.work.commits import MissingSubfolderError, Repository
from twinbench.work.dependencies.project import DependencyError

# These two decide when a change is called gradual. A lower first value or a higher second one ends
# a hopeless search sooner, but may give up on a real step. Both were chosen by judgement.
# A change counts as divided if the dropped half has more than this share of the kept half's change.
_LEAST_DROPPED_RATIO = 1 / 3
# A change that has divided twice is gradual if the kept half has less than this share of the whole.
_LEAST_SHARE = 0.3

# The smallest benchmark that shows whether a side boots.
_PROBE = Benchmark(name="trial", run="echo 1", read="number", samples=1)
# An error gives this many reasons for skipped sides. Every commit of a range can have its own.
_MOST_REASONS = 3

Found = tuple[Run, BisectPlan, dict[str, RowFinding]]  # the last has each row's finding


class _RowsChangedError(Exception):
    """The run's rows have changed: a harness named its own, or a side could not run some."""


class SideSupplier:
    """Gets a side when the search first needs it, and checks that it builds and boots."""

    def __init__(self, run: Run, plan: BisectPlan, options: BenchOptions, testbed: Testbed) -> None:
        """`options` must have the real path of the repository, which a stored plan may hide."""
        self._run, self._plan, self._options, self.testbed = run, plan, options, testbed

    @functools.cached_property
    def _repository(self) -> Repository:
        return from_flags.open_repository(
            self._options, self.testbed.workspace, self._plan.subfolder
        )

    def try_out(self, name: str) -> None:
        """Gets a side and tries it. The plan then lists it either as booted or as skipped."""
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
            problem = error.message
            if isinstance(error, BuildError):
                problem = f"{NO_BUILD}: {error.cause}"
                plan.failed_builds.append(name)
        if problem:
            plan.skipped[name] = privacy.hide_names(" ".join(problem.split()))[:400]
            # Broken commits come in stretches, and a compiler's output for each would fill the
            # screen. The report has all of the reasons.
            said = f"{NO_BUILD}." if name in plan.failed_builds[1:] else problem
            self.testbed.workspace.reporter.note(f"Skipping {name}: {said}")
        else:
            plan.booted.append(name)
        search_plans.save_bisect_plan(self._run.folder, plan)

    def _build(self, side: Side) -> None:
        builds.build(Booter(self._run, self.testbed), side)

    def _side(self, name: str) -> Side:
        """Returns the named side. If the run lacks it, it is fetched and added to the
        run's plan.
        """
        sides = {side.name: side for side in self._run.plan.sides}
        if name not in sides:
            sides[name] = self._fetch_side(name)
            in_order = (sides[one] for one in self._plan.sides if one in sides)
            self._run.update_plan(sides=tuple(in_order))
        return sides[name]

    def _fetch_side(self, name: str) -> Side:
        plan, testbed = self._plan, self.testbed
        assert plan.installed, "only releases and commits are missing from the run's own plan"
        if plan.commits:
            work = self._repository.pack(plan.commits[name])
            side = msgspec.structs.replace(plan.installed, name=name, work=work)
            try:
                return testbed.packer.with_dependencies(side)
            except DependencyError as error:
                raise BuildError(side, error.message, error.hint) from None
        backend = testbed.backend(plan.installed.backend)
        assert isinstance(backend, Upgradable)
        kernel = backend.fetch_kernel(plan.releases[name])
        request = SideRequest(name=name, kernel=kernel, backend=plan.installed.backend)
        return msgspec.structs.replace(
            plan.installed, name=name, **testbed.resolve(request).boot_files()
        )

    def _boot_problem(self, side: Side) -> str:
        """Returns why a side does not boot, or "" if it does.

        A side is blamed only if it fails twice, and a side that is known to work boots in between.
        """
        testbed, lock = self.testbed, self._run.lock
        testbed.workspace.detail(f"Trying whether {side.name} boots.")
        try:
            smoke_test(testbed, lock, side, _PROBE)
        except TwinbenchError:
            smoke_test(testbed, lock, self._plan.installed or self._run.plan.sides[0], _PROBE)
            try:
                smoke_test(testbed, lock, side, _PROBE)
            except TwinbenchError as error:
                return f"it does not boot: {error.message}"
        return ""


def start(options: BenchOptions, limits: Limits, results: Path, workspace: Workspace) -> Found:
    """Starts a new search, and runs it until it ends or its budget is spent."""
    budget = limits.with_defaults(steps.USUAL_BUDGET)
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
    testbed.packer.use_image(experiment.lock)
    held = [testbed.packer.with_dependencies(side) for side in held]
    if options.releases:
        plan.installed = held[0]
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


def resume_run(run: Run, asked: BenchOptions, limits: Limits, workspace: Workspace) -> Found:
    """Resumes a search. A finished one is only reported, unless options or limits are given."""
    plan, budget = saved_plan(run), steps.longer_budget(limits, run)
    if (asked, limits) == (BenchOptions(), Limits()) and (found := replay(run)):
        workspace.stop_dry_run(f"give the report of {run.folder}, which is finished")
        return found
    with lifetime.resumed(run, _sides_in_use(run, plan), asked, budget, workspace) as testbed:
        testbed.packer.use_image(run.lock, run.plan.sides)
        if seconds_left(run) > 0:
            # A build can fail by a fault of the machine without showing it, which may be mended.
            while plan.failed_builds:
                plan.skipped.pop(plan.failed_builds.pop(), None)
        return finish(run, plan, SideSupplier(run, plan, run.plan.options.amended(asked), testbed))


def replay(run: Run) -> Found | None:
    """Returns what a finished run found, or None if the run is unfinished or invalid.

    It replays the search on the stored samples. That needs no backend, so it works on any machine.
    """
    try:
        return None if run.plan.invalid else finish(run, saved_plan(run), None)
    except UnfinishedError:
        return None


def in_bundle(path: Path, workspace: Workspace) -> Found:
    """Returns what the first finished `bisect` run in a bundle found."""
    for found in filter(None, map(replay, bundles.runs_in(path, workspace))):
        return found
    raise TwinbenchError(
        f"{path} holds no finished `bisect` run",
        "Ask its author to finish it, and bundle it again.",
    )


def saved_plan(run: Run) -> BisectPlan:
    """Loads the plan of a run's search, and checks that the run can supply its sides."""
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


def finish(run: Run, plan: BisectPlan, supplier: SideSupplier | None) -> Found:
    """Runs the search to its end, from the samples that the run already has.

    Without a `supplier` it measures nothing, and raises `UnfinishedError` if it would need to.
    """
    with Sampler(run, supplier.testbed if supplier else None).working(
        _sides_in_use(run, plan)
    ) as sampler:
        while True:
            with contextlib.suppress(_RowsChangedError):  # it starts over with the new rows
                return run, plan, _run_search(_SidesOfRun(run, plan, sampler, supplier))


@dataclass
class _SidesOfRun:
    """The `OrderedSides` of a real search, whose rounds come from the run or else the sampler."""

    run: Run
    plan: BisectPlan
    sampler: Sampler
    supplier: SideSupplier | None

    def is_usable(self, place: int) -> bool:
        plan, name = self.plan, self.plan.sides[place]
        if name not in plan.skipped and name not in plan.booted and seconds_left(self.run) > 0:
            if self.supplier is None:
                raise UnfinishedError
            self.supplier.try_out(name)
        return name not in plan.skipped

    def interim_analyses(
        self, places: tuple[int, ...], open_rows: list[str], steps_left: int, is_retest: bool
    ) -> Iterator[InterimAnalysis]:
        run, plan = self.run, self.plan
        names, rows = tuple(plan.sides[place] for place in places), list(run.suite.by_row())
        is_own_round = functools.partial(plan.is_round_of, names, is_retest)

        def enter_step(batch: Batch) -> None:
            if not (plan.steps and is_own_round(plan.steps[-1].first_round)):
                plan.steps.append(search_plans.PlannedStep(batch.round, names, is_retest))
                search_plans.save_bisect_plan(run.folder, plan)

        costs = CostModel(run, names, functools.cache(is_own_round))
        step = SearchStep(self.sampler, costs, steps_left, enter_step)
        yield from step.interim_analyses(open_rows)
        if list(run.suite.by_row()) != rows:
            raise _RowsChangedError


def _run_search(sides: _SidesOfRun) -> dict[str, RowFinding]:
    """Runs the search that the user asked for once, over the rows that the run has now."""
    run, plan = sides.run, sides.plan
    given = sides, len(plan.sides), list(run.suite.by_row()), run.plan.threshold
    try:
        if run.plan.options.all_changes:
            return history.HistorySearch(*given).run()
        return _FirstChangeSearch(*given, run.plan.bisects_cautiously).run()
    except NothingToCompareError as error:
        by_reason = wording.grouped(plan.skipped, plan.skipped.__getitem__).items()
        reasons = [f"{wording.listed(names)}: {why}" for why, names in by_reason]
        if more := reasons[_MOST_REASONS:]:
            reasons[_MOST_REASONS:] = [f"and {wording.counted(len(more), 'more reason')}"]
        hint = "Fix what is named above, or choose another range."
        raise TwinbenchError("\n    ".join([error.message, *reasons]), hint) from None


def _draft(options: BenchOptions, workspace: Workspace) -> Draft:
    """Returns the experiment that the options describe. Refuses one with fewer than two sides."""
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
    repository = from_flags.open_repository(options, workspace)
    commits = {commit.short: commit for commit in repository.first_parents(options.commits)}
    return BisectPlan(
        sides=list(commits),
        commits=commits,
        dates=timeline.dates(repository.top, commits.values()),
        tags=timeline.tags(repository.top, commits.values()),
        installed=installed,
        subfolder=repository.subfolder,
    )


def _describe(names: list[str], draft: Draft) -> str:
    """Returns the plan of a search in words, for the user to read before it begins."""
    options = draft.options
    noun = "commit" if options.commits else "release" if options.releases else "side"
    what = f"search {len(names)} {noun}s, from {names[0]} to {names[-1]}"
    if not options.all_changes:
        return f"{what}, in about {_most_steps(0, len(names) - 1)} steps"
    surveyed = len(range(0, len(names) - 1, history.survey_spacing(len(names)))) + 1
    return f"{what}, for every change" + f", starting with {surveyed} of them" * (
        surveyed < len(names)
    )


def _sides_in_use(run: Run, plan: BisectPlan) -> list[Side]:
    return [*filter(None, [plan.installed]), *run.plan.sides]


@dataclass
class _OpenRow:
    """A row that is still being searched, with the range of places that holds its change."""

    finding: RowFinding
    whole: float  # its change from end to end, in logs
    start: int
    end: int
    divisions: int = 0  # the steps in which both halves had a part in the change

    def give_up(self) -> None:
        """Records why the search of this row ends without naming a side."""
        usual: Outcome = "gradual" if self.divisions else "noise"
        self.finding.outcome = _fault(self.finding, self.start, self.end) or usual


@dataclass
class _FirstChangeSearch(OrderedSearch):
    """The decisions of a search for the first change of each row."""

    is_cautious: bool = True  # see `Plan.bisects_cautiously`

    def run(self) -> dict[str, RowFinding]:
        self._searched: dict[str, _OpenRow] = {}
        self._compare_ends()
        suspects = len(self._searched)
        while self._searched:
            steps: dict[tuple[int, ...], list[str]] = defaultdict(list)
            for row, open_row in self._searched.items():
                ends = open_row.start, open_row.end
                steps[self._with_middle(row, *ends, doubles=self.is_cautious)].append(row)
            # The widest range goes first. Its rows may narrow to a range where other rows wait, and
            # then they all share their boots.
            places = max(steps, key=lambda one: one[-1] - one[0])
            steps_left = sum(halvings(one[0], one[-1]) + 1 for one in steps)
            if len(places) == 2:
                self._confirm(places, steps[places], steps_left, verdict.ERROR_RATE / suspects)
            else:
                self._halve(places, steps[places], steps_left, bisection.STRICT_LEVEL / suspects)
        return self._findings

    def _compare_ends(self) -> None:
        """Compares the first and last usable sides, and opens the rows that really changed."""
        first, last = self._usable_ends()
        rows = list(self.rows)
        for analysis in self._interim_analyses((first, last), rows, _most_steps(first, last)):
            row = analysis.row
            finding, whole = self._findings[row], analysis.change()
            finding.whole = Span(first, last, whole)
            finding.levels = {first: Estimate(0.0, 0.0, 1), last: whole}
            significance_level = verdict.ERROR_RATE / len(self.rows) * analysis.share
            outcome = bisection.judge(whole, self.threshold, significance_level)
            if outcome == "real":
                finding.span = finding.whole
                self._searched[row] = _OpenRow(finding, whole.value, first, last)
            elif outcome == "same":
                finding.outcome = "same"
            if outcome != "unsure" or bisection.is_slight(whole, self.threshold):
                rows.remove(row)
        for finding in (self._findings[row] for row in rows):
            finding.outcome = _fault(finding, first, last) or "unsure"

    def _halve(
        self, places: tuple[int, ...], rows: list[str], steps_left: int, significance_level: float
    ) -> None:
        """Measures three sides, and narrows the range of each row to the half with its change."""
        latest: dict[str, tuple[Halves, str]] = {}
        open_rows = list(rows)
        for analysis in self._interim_analyses(places, open_rows, steps_left):
            row, halves = analysis.row, Halves.from_rounds(analysis.rounds)
            whole = self._searched[row].whole
            half_to_keep = halves.which_holds_change(whole, self.threshold)
            # After a few rounds, noise can make one half look larger. A wrong choice is never
            # undone, so the half must also show a change of its own.
            half = {"earlier": halves.earlier, "later": halves.later}.get(half_to_keep)
            if self.is_cautious and half and not bisection.is_likely(half, whole):
                half_to_keep = "unsure"
            latest[row] = halves, half_to_keep
            if latest[row][1] != "unsure":
                open_rows.remove(row)
        for row in rows:
            open_row = self._searched[row]
            if places[1] in open_row.finding.failed_on:
                continue  # another side takes the middle's place
            if not (
                row in latest and self._narrow(open_row, places, *latest[row], significance_level)
            ):
                self._searched.pop(row).give_up()

    def _narrow(
        self,
        open_row: _OpenRow,
        places: tuple[int, ...],
        halves: Halves,
        half_to_keep: str,
        significance_level: float,
    ) -> bool:
        """Records the result of one halving. Returns whether the row's search goes on."""
        (start, middle, end), finding = places, open_row.finding
        finding.levels[middle] = estimates.total([finding.levels[start], halves.earlier])
        # The half that the previous step chose becomes the range to report only now, when new
        # rounds have confirmed a change in it.
        if not open_row.divisions and bisection.is_likely(halves.whole, open_row.whole):
            finding.span = Span(start, end, halves.whole)
        kept, dropped = Span(start, middle, halves.earlier), Span(middle, end, halves.later)
        if half_to_keep == "later":
            kept, dropped = dropped, kept
        both_changed = all(bisection.is_likely(s.change, open_row.whole) for s in (kept, dropped))
        if both_changed and abs(dropped.change.value) > _LEAST_DROPPED_RATIO * abs(
            kept.change.value
        ):
            open_row.divisions += 1
        is_gradual = open_row.divisions > 1 and kept.change.value / open_row.whole < _LEAST_SHARE
        if is_gradual or half_to_keep not in ("earlier", "later"):
            return False
        if bisection.judge(dropped.change, self.threshold, significance_level) == "real":
            finding.others.append(dropped)
        open_row.start, open_row.end = kept.start, kept.end
        return True

    def _confirm(
        self, places: tuple[int, ...], rows: list[str], steps_left: int, error_rate: float
    ) -> None:
        """Measures the remaining pair with new rounds, and names it if its change is real."""
        searched = {row: self._searched.pop(row) for row in rows}
        for analysis in self._interim_analyses(places, rows, steps_left):
            row, change, open_row = analysis.row, analysis.change(), searched[analysis.row]
            outcome = bisection.judge(change, self.threshold, error_rate * analysis.share)
            if outcome == "real" and change.value * open_row.whole > 0:
                open_row.finding.outcome = "found"
                open_row.finding.span = Span(open_row.start, open_row.end, change)
                del searched[row]
            if outcome != "unsure":
                rows.remove(row)
        for open_row in searched.values():
            open_row.give_up()


def _fault(finding: RowFinding, start: int, end: int) -> Outcome | None:
    """Returns the outcome for a row that cannot be measured at the ends of a range, or None."""
    if finding.failed_on & {start, end}:
        return "failed"
    return "zero" if finding.has_zero else None


def _most_steps(first: int, last: int) -> int:
    """Returns the most steps that one row takes: the ends, the halvings, and the last pair."""
    return halvings(first, last) + 2
