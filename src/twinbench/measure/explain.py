"""`explain`: finding the setting behind a difference, by switching settings and measuring again.

Settings are switched one on top of another, so their effects multiply up to the whole. The search
only raises suspicions. Each suspect is then measured anew, and only that result is reported: a
first result that was picked for being large is too large on average.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.building import build
from twinbench.core.errors import TwinbenchError
from twinbench.measure import lifetime, secret_values, steps, switches
from twinbench.measure.sampler import Sampler, UnfinishedError
from twinbench.measure.steps import Look, Step
from twinbench.measure.tally import Tally
from twinbench.measure.testbed import Testbed
from twinbench.model import explain_plan, jsonfile
from twinbench.model.budget import Budget, Limits
from twinbench.model.choice import Choice
from twinbench.model.explain_plan import Change, ExplainPlan
from twinbench.results import choosing, judging
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.stats import bisection, verdict
from twinbench.stats.estimates import Estimate
from twinbench.store.workspace import Workspace

ONE_BY_ONE = 4  # settings; up to here, bisecting saves no boots

Effects = dict[tuple[int, str], Estimate]  # by the setting's index and the row
Found = tuple[ExplainPlan, Effects, Run | None]  # there is no run if nothing could be switched
# looks(title, counts, open_rows, steps_left): as `Step.looks`, with this many settings switched.
Looks = Callable[[str, Sequence[int], list[str], int], Iterator[Look]]


def search(count: int, wholes: dict[str, float], threshold: float, looks: Looks) -> Effects:
    """The real effect of each setting. `wholes` are the rows' changes, in logs."""
    edge = verdict.band(threshold)

    def is_suspect(row: str, effect: Estimate) -> bool:
        return abs(effect.value) >= min(max(edge, abs(wholes[row]) / 4), edge + effect.reach())

    def narrow(low: int, high: int, rows: list[str]) -> dict[int, list[str]]:
        """The rows for which each setting in this range is a suspect."""
        if high - low == 1:
            return {low: rows}
        cuts = range(low, high + 1) if high - low <= ONE_BY_ONE else (low, (low + high) // 2, high)
        first_looks, waiting = [], list(rows)
        steps_left = 2 + int(math.log2(high - low))
        for look in looks(f"search {low + 1}-{high}", cuts, waiting, steps_left):
            waiting.remove(look.row)
            first_looks += [look] if look.is_usable else []
        found: dict[int, list[str]] = {}
        for at, (one, other) in enumerate(itertools.pairwise(cuts)):
            if suspects := [s.row for s in first_looks if is_suspect(s.row, s.change(at, at + 1))]:
                found |= narrow(one, other, suspects)
        return found

    suspects = narrow(0, count, list(wholes)) if count else {}
    # The suspects divide the error rate among them, and so do the looks at each.
    rate = verdict.ERROR_RATE / max(sum(map(len, suspects.values())), 1)
    effects: Effects = {}
    for done, (index, rows) in enumerate(suspects.items()):
        for look in looks(f"confirm {index + 1}", (index, index + 1), rows, len(suspects) - done):
            if look.is_usable:
                effect = look.change()
                said = bisection.judge(effect, threshold, rate * look.share)
                if said == "real":
                    effects[index, look.row] = effect
                if said != "unsure" or bisection.is_slight(effect, threshold):
                    rows.remove(look.row)
    return effects


def _plan(runs: list[Run], choice: Choice, budget: Budget, testbed: Testbed) -> ExplainPlan:
    results = choosing.from_runs(runs, choice.only)
    if results.hosts:
        raise TwinbenchError(
            f"these runs are from {len(results.hosts)} hosts, and `explain` measures on one",
            "Run it on one of those hosts, and name only that host's runs.",
        )
    if len(results.sides) != 2:
        raise TwinbenchError(
            f"`explain` needs exactly two sides, and these runs have {len(results.sides)}",
            "Name one two-sided run, or a before run and an after run with --run twice.",
        )
    baseline, side = results.sides
    real = [row for row in judging.judge(results, budget.threshold) if row.verdict in verdict.REAL]
    changes = [
        Change(row.metric.name, row.metric.higher_is_better, row.estimate)
        for row in real
        if row.estimate
    ]
    if zeros := [row.metric.name for row in real if not row.estimate]:
        note = f"Left out, since a zero has no ratio to divide among causes: {', '.join(zeros)}"
        testbed.workspace.reporter.note(note)
    if not changes:
        raise TwinbenchError(
            "no benchmark shows a real difference between these sides, so there is none to explain",
            "If rows are unsure, settle them first. The report of those runs gives the command.",
        )
    plan = switches.plan(baseline, side, changes, testbed)
    testbed.workspace.reporter.note(_describe(plan))
    if plan.settings:
        testbed.kernels.supply(plan.target)
    return msgspec.structs.replace(plan, choices=tuple(run.plan.choice for run in runs))


def _describe(plan: ExplainPlan) -> str:
    how = "one by one" if len(plan.settings) <= ONE_BY_ONE else "by halves"
    lines = [
        f"Plan: explain {', '.join(change.benchmark for change in plan.changes)}.",
        f"Starting from '{plan.side if plan.backwards else plan.baseline}', switch {how}: "
        f"{', '.join(setting.name for setting in plan.settings) or 'nothing'}.",
    ]
    return "\n".join([*lines, *(f"Cannot be switched: {item}" for item in plan.not_switched)])


def start(
    runs: list[Run], choice: Choice, limits: Limits, results: Path, workspace: Workspace
) -> Found:
    locked, budget = runs[-1].lock, limits.over(steps.USUAL_BUDGET)
    if workspace.is_dry:
        with workspace.throwaway(workspace.reporter) as spare:
            _plan(runs, choice, budget, Testbed(spare, locked.manifest))
        names = ", ".join(run.plan.id for run in runs)
        workspace.stop_dry_run(f"switch the settings that differ in {names}")
    lifetime.check_ready(results, workspace)
    testbed = Testbed(workspace, locked.manifest)
    plan = _plan(runs, choice, budget, testbed)
    if not plan.settings:
        return plan, {}, None
    build.build_locked(locked, workspace)
    by_row = {row: item for run in runs for row, item in run.suite.by_row().items()}
    benchmarks = {by_row[c.benchmark].name for c in plan.changes}
    whole = tuple({item.name: item for item in by_row.values()}.values())
    picked = tuple(item for item in whole if item.name in benchmarks)
    suite = msgspec.structs.replace(runs[-1].suite, benchmarks=picked, picked_from=whole)
    run_plan = runs_on_disk.new_plan(kind="explain", sides=(), budget=budget, choice=choice)
    held, saved = [plan.start, plan.target], {explain_plan.FILE: jsonfile.encode(plan)}
    secret_values.read_files_of(plan.choices, [*held, *whole])
    testbed.admit(locked, held, whole)
    with lifetime.begun(results, run_plan, locked, suite, testbed, held, saved) as run:
        return finish(run, plan, testbed)


def go_on(run: Run, asked: Choice, limits: Limits, workspace: Workspace) -> Found:
    plan, budget = _saved_plan(run), steps.longer_budget(limits, run)
    secret_values.read_files_of(plan.choices, [plan.start, plan.target, *run.suite.picked_from])
    with lifetime.resumed(run, [plan.start, plan.target], asked, budget, workspace) as testbed:
        return finish(run, plan, testbed)


def _saved_plan(run: Run) -> ExplainPlan:
    lifetime.require_kind(run, "explain")
    return jsonfile.load(run.folder / explain_plan.FILE, ExplainPlan)


def recorded(run: Run) -> Found | None:
    """What a run found, from its samples alone. Returns None if it is unfinished."""
    try:
        return finish(run, _saved_plan(run), None)
    except UnfinishedError:
        return None


def finish(run: Run, plan: ExplainPlan, testbed: Testbed | None) -> Found:
    def looks(title: str, counts: Sequence[int], rows: list[str], left: int) -> Iterator[Look]:
        sides = [plan.with_first(count, f"{title}: {count} switched") for count in counts]

        def enter_sides(_: object) -> None:
            if new := [side for side in sides if side not in run.plan.sides]:
                run.update_plan(sides=(*run.plan.sides, *new))

        tally = Tally(run, [side.name for side in sides])
        return Step(sampler, tally, left, enter_sides).looks(rows)

    wholes = {change.benchmark: change.whole[0] for change in plan.changes}
    with Sampler(run, testbed).working([plan.start, plan.target]) as sampler:
        return plan, search(len(plan.settings), wholes, run.plan.threshold, looks), run
