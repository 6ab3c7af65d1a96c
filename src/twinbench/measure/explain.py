"""Finding the setting behind a difference, by switching settings and measuring again.

Settings are switched one on top of another, so their effects multiply up to the whole. The search
only raises suspicions. Each suspect is then measured anew, and only that result is reported: a
first result that was picked for being large is too large on average.
"""

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from twinbench.building import build
from twinbench.core.errors import TwinbenchError
from twinbench.measure import resume, switches
from twinbench.measure.request import Request
from twinbench.measure.rounds import Rounds, Values
from twinbench.measure.testbed import Testbed
from twinbench.model import explain_plan, jsonfile
from twinbench.model.explain_plan import Change, ExplainPlan
from twinbench.model.run_data import MIN_ROUNDS, THRESHOLD
from twinbench.model.sides import Side
from twinbench.results import choosing, judging
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Evidence
from twinbench.store.workspace import Workspace

ONE_BY_ONE = 4  # settings; up to here, bisecting saves no boots
MOST_ROUNDS = 8

# measure(step, counts, rows, rounds): for each count of switched settings, each row's medians.
Measure = Callable[[str, Sequence[int], Sequence[str], int], dict[int, dict[str, list[float]]]]


class Outcome(NamedTuple):
    plan: ExplainPlan
    effects: dict[tuple[int, str], Estimate]  # by the setting's index and the row
    run: Run | None  # None where nothing could be switched


def search(
    count: int, wholes: dict[str, float], threshold: float, rounds: int, measure: Measure
) -> dict[tuple[int, str], Estimate]:
    """The real effect of each setting, by its index and the row. `wholes` are the log changes."""

    def is_suspect(row: str, without: list[float], with_them: list[float]) -> bool:
        if not (without and with_them and all((*without, *with_them))):
            return False
        effect, edge = estimates.unpaired(without, with_them), verdict.band(threshold)
        return abs(effect.value) >= min(max(edge, abs(wholes[row]) / 4), edge + effect.reach())

    def narrow(low: int, high: int, rows: list[str]) -> dict[int, list[str]]:
        """The rows for which each setting in this range is a suspect."""
        if high - low == 1:
            return {low: rows}
        cuts = range(low, high + 1) if high - low <= ONE_BY_ONE else (low, (low + high) // 2, high)
        medians = measure(f"search {low + 1}-{high}", cuts, rows, rounds)
        found: dict[int, list[str]] = {}
        for one, other in itertools.pairwise(cuts):
            if suspects := [r for r in rows if is_suspect(r, medians[one][r], medians[other][r])]:
                found |= narrow(one, other, suspects)
        return found

    suspects = narrow(0, count, list(wholes)) if count else {}
    tests, last = sum(map(len, suspects.values())), max(rounds, MOST_ROUNDS)
    effects: dict[tuple[int, str], Estimate] = {}
    for index, rows in suspects.items():
        for taken in range(rounds, last + 1):
            medians = measure(f"confirm {index + 1}", (index, index + 1), rows, taken)
            # The suspects divide the error rate among them, and so do the looks at each.
            largest_chance = verdict.ERROR_RATE / tests * verdict.share_of_look(taken, rounds, last)
            for row in list(rows):
                without, with_it = medians[index][row], medians[index + 1][row]
                if min(len(without), len(with_it)) < MIN_ROUNDS or not all((*without, *with_it)):
                    continue
                effect = estimates.unpaired(without, with_it)
                said = verdict.judge(
                    Evidence(effect, True, effect.chance()), threshold, largest_chance
                )
                if said in verdict.REAL:
                    effects[index, row] = effect
                if said != "unsure":
                    rows.remove(row)
            if not rows:
                break
    return effects


def _plan(runs: list[Run], request: Request, testbed: Testbed) -> ExplainPlan:
    results = choosing.from_runs(runs, request.only)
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
    judged = judging.judge(results, request.threshold or THRESHOLD)
    changes = [
        Change(m.name, m.higher_is_better, baseline.medians(m.name), side.medians(m.name))
        for m in (row.metric for row in judged if row.verdict in verdict.REAL and row.estimate)
    ]
    if zeros := [r.metric.name for r in judged if r.verdict in verdict.REAL and not r.estimate]:
        note = f"Left out, since a zero has no ratio to divide among causes: {', '.join(zeros)}"
        testbed.workspace.reporter.note(note)
    if not changes:
        raise TwinbenchError(
            "no benchmark shows a real difference between these sides, so there is none to explain",
            "If rows are unsure, settle them first: `bench --resume RUN --max-rounds 10`.",
        )
    plan = switches.plan(baseline, side, changes, testbed)
    testbed.workspace.reporter.note(_describe(plan, request.rounds or MIN_ROUNDS))
    if plan.settings:
        testbed.kernels.supply(plan.target)
    return plan


def _describe(plan: ExplainPlan, rounds: int) -> str:
    count = len(plan.settings)
    how, variants = ("one by one", count + 1) if count <= ONE_BY_ONE else ("by halves", 3)
    lines = [
        f"Plan: explain {', '.join(change.benchmark for change in plan.changes)}.",
        f"Starting from '{plan.side if plan.backwards else plan.baseline}', switch {how}: "
        f"{', '.join(setting.name for setting in plan.settings) or 'nothing'}.",
    ]
    if count:
        boots = rounds * variants
        lines.append(f"The first step takes {boots} boots; each suspect is then measured anew.")
    return "\n".join([*lines, *(f"Cannot be switched: {item}" for item in plan.not_switched)])


def _saved_plan(run: Run) -> ExplainPlan:
    if run.plan.kind != "explain":
        kind = run.plan.kind
        raise TwinbenchError(f"{run.folder} is a `{kind}` run", f"Use `{kind} --resume` for it.")
    return jsonfile.load(run.folder / explain_plan.FILE, ExplainPlan)


def preview(runs: list[Run], request: Request, workspace: Workspace, *, resuming: bool) -> str:
    """Refuses what `start` and `go_on` refuse, and changes nothing."""
    with workspace.throwaway(workspace.reporter) as spare:
        if resuming:
            plan = _saved_plan(runs[0])
            resume.check(runs[0], [plan.start, plan.target], request, spare)
        else:
            _plan(runs, request, Testbed(spare, runs[-1].lock.manifest))
    return f"switch the settings that differ in {', '.join(run.plan.id for run in runs)}"


def start(runs: list[Run], request: Request, workspace: Workspace) -> Outcome:
    runs_on_disk.check_writable(request.results)
    workspace.home.claim()
    locked, rounds = runs[-1].lock, request.rounds or MIN_ROUNDS
    testbed = Testbed(workspace, locked.manifest)
    plan = _plan(runs, request, testbed)
    if not plan.settings:
        return Outcome(plan, {}, None)
    build.build_locked(locked, workspace)
    by_row = {row: item for run in runs for row, item in run.suite.by_row().items()}
    benchmarks = {by_row[c.benchmark].name for c in plan.changes}
    whole = tuple({item.name: item for item in by_row.values()}.values())
    picked = tuple(item for item in whole if item.name in benchmarks)
    selection = msgspec.structs.replace(runs[-1].suite, benchmarks=picked, picked_from=whole)
    run_plan = runs_on_disk.new_plan(
        kind="explain",
        sides=(),
        rounds=rounds,
        max_rounds=rounds,
        threshold=request.threshold or THRESHOLD,
        flags=request.recorded_flags(),
    )
    with testbed.holding(locked, [plan.start, plan.target]):
        saved = {explain_plan.FILE: jsonfile.encode(plan)}
        run = runs_on_disk.create(request.results, run_plan, locked, selection, saved)
        return _finish(run, plan, testbed)


def go_on(run: Run, request: Request, workspace: Workspace) -> Outcome:
    """The search starts over, and finds on disk what it has measured already."""
    plan = _saved_plan(run)
    testbed = resume.reopen(run, [plan.start, plan.target], request, workspace)
    with testbed.holding(run.lock, [plan.start, plan.target]):
        return _finish(run, plan, testbed)


def recorded(run: Run) -> Outcome | None:
    """What a run found, from its samples alone. Returns None if it is unfinished."""

    def saved(sides: Sequence[Side], rows: Sequence[str], rounds: Sequence[int]) -> Values:
        cells = run.cells()
        keys = [(side.name, row) for side in sides for row in rows]
        return {key: {number: cells[key][number].values for number in rounds} for key in keys}

    try:
        return _searched(run, _saved_plan(run), saved)
    except KeyError:
        return None


def _finish(run: Run, plan: ExplainPlan, testbed: Testbed) -> Outcome:
    rounds = Rounds(run, testbed)

    def take(sides: Sequence[Side], rows: Sequence[str], numbers: Sequence[int]) -> Values:
        by_name = {side.name: side for side in (*run.plan.sides, *sides)}
        run.update_plan(sides=tuple(by_name.values()))
        return rounds.measure(sides, rows, numbers)

    with resume.resumable(run, testbed.workspace):
        return _searched(run, plan, take)


def _searched(
    run: Run,
    plan: ExplainPlan,
    take: Callable[[Sequence[Side], Sequence[str], Sequence[int]], Values],
) -> Outcome:
    def measure(
        step: str, counts: Sequence[int], rows: Sequence[str], taken: int
    ) -> dict[int, dict[str, list[float]]]:
        sides = {count: plan.with_first(count, f"{step}: {count} switched") for count in counts}
        values = take(list(sides.values()), rows, range(1, taken + 1))
        return {
            count: {
                row: [statistics.median(one) for one in values[side.name, row].values() if one]
                for row in rows
            }
            for count, side in sides.items()
        }

    wholes = {c.benchmark: estimates.unpaired(c.baseline, c.side).value for c in plan.changes}
    found = search(len(plan.settings), wholes, run.plan.threshold, run.plan.rounds, measure)
    return Outcome(plan, found, run)
