"""`explain`: finding the setting behind a difference, by switching settings and measuring again.

It starts from the side that this machine runs now, and switches settings toward the other side.
Each is switched on top of those before it, so their effects multiply up to the whole difference.

The search only finds suspects. Each suspect is then measured again, and only that result is
reported, because a first result that was picked for being large is too large on average.

`start` and `resume_run` are the entry points. `_plan` finds what can be switched, and `search`
makes the decisions.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.backends.base import Upgradable
from twinbench.building import build
from twinbench.core.errors import TwinbenchError
from twinbench.measure import lifetime, secret_values
from twinbench.measure.sampler import Sampler, UnfinishedError
from twinbench.measure.schedule import CostModel
from twinbench.measure.testbed import Testbed
from twinbench.model import jsonfile, run_data, search_plans, sides, vm
from twinbench.model.options import BenchOptions, Budget, Limits
from twinbench.model.search_plans import ChangeToExplain, ExplainPlan, Setting
from twinbench.model.sides import Side, argument_name
from twinbench.report import wording
from twinbench.results import choosing, comparable, differences, judging
from twinbench.results import run as runs_on_disk
from twinbench.results.pooling import SideResults
from twinbench.results.run import Run
from twinbench.search import steps
from twinbench.search.steps import InterimAnalysis, SearchStep
from twinbench.stats import bisection, verdict
from twinbench.stats.estimates import Estimate
from twinbench.store.workspace import Workspace

# Facts about the host that no setting can switch. If they differ, the report lists them.
_HOST_FIELDS = (
    "host.id",
    "host.os",
    "host.cpu",
    "host.power",
    "host.power_plan",
    "host.power_mode",
    "host.battery_saver",
    "cpu.microcode",
)

# A range of up to this many settings is measured in one step, with a side for each. Halving so
# short a range would save no boots.
_ONE_BY_ONE = 4

Effects = dict[tuple[int, str], Estimate]  # by the setting's index and the row
# There is no run if nothing could be switched. The last says whether more time could settle more.
Found = tuple[ExplainPlan, Effects, Run | None, bool]
# Measures one step, as `SearchStep.interim_analyses` does. The arguments are its title, the number
# of settings that each side has switched, the open rows, and the number of steps left.
_InterimAnalyses = Callable[[str, Sequence[int], list[str], int], Iterator[InterimAnalysis]]


def start(
    runs: list[Run], options: BenchOptions, limits: Limits, results: Path, workspace: Workspace
) -> Found:
    """Starts a search for the settings behind the differences in these runs, and runs it."""
    locked, budget = runs[-1].lock, limits.with_defaults(steps.USUAL_BUDGET)
    if workspace.is_dry:
        with workspace.throwaway(workspace.reporter) as spare:
            _plan(runs, options, budget, Testbed(spare, locked.manifest))
        names = ", ".join(run.plan.id for run in runs)
        workspace.stop_dry_run(f"switch the settings that differ in {names}")
    lifetime.check_ready(results, workspace)
    testbed = Testbed(workspace, locked.manifest)
    plan = _plan(runs, options, budget, testbed)
    if not plan.settings:
        return plan, {}, None, False
    build.build_locked(locked, workspace)
    by_row = {row: item for run in runs for row, item in run.suite.by_row().items()}
    benchmarks = {by_row[c.benchmark].name for c in plan.changes}
    whole = tuple({item.name: item for item in by_row.values()}.values())
    picked = tuple(item for item in whole if item.name in benchmarks)
    suite = msgspec.structs.replace(runs[-1].suite, benchmarks=picked, picked_from=whole)
    run_plan = runs_on_disk.new_plan(kind="explain", sides=(), budget=budget, options=options)
    held, saved = [plan.start, plan.target], {search_plans.EXPLAIN_FILE: jsonfile.encode(plan)}
    secret_values.read_files_of(plan.choices, [*held, *whole])
    testbed.admit(locked, held, whole)
    with lifetime.begun(results, run_plan, locked, suite, testbed, held, saved) as run:
        return finish(run, plan, testbed)


def resume_run(run: Run, asked: BenchOptions, limits: Limits, workspace: Workspace) -> Found:
    """Resumes a search."""
    plan, budget = _saved_plan(run), steps.longer_budget(limits, run)
    secret_values.read_files_of(plan.choices, [plan.start, plan.target, *run.suite.picked_from])
    with lifetime.resumed(run, [plan.start, plan.target], asked, budget, workspace) as testbed:
        return finish(run, plan, testbed)


def replay(run: Run) -> Found | None:
    """Returns what a run found, from its stored samples alone, or None if it is unfinished."""
    try:
        return finish(run, _saved_plan(run), None)
    except UnfinishedError:
        return None


def finish(run: Run, plan: ExplainPlan, testbed: Testbed | None) -> Found:
    """Runs the search to its end, from the samples that the run already has.

    Without a `testbed` it measures nothing, and raises `UnfinishedError` if it would need to.
    """
    ran_out: list[str] = []

    def interim_analyses(
        title: str, counts: Sequence[int], rows: list[str], left: int
    ) -> Iterator[InterimAnalysis]:
        sides = [plan.with_first(count, f"{title}: {count} switched") for count in counts]

        def enter_sides(_: object) -> None:
            if new := [side for side in sides if side not in run.plan.sides]:
                run.update_plan(sides=(*run.plan.sides, *new))

        costs = CostModel(run, [side.name for side in sides])
        latest: dict[str, InterimAnalysis] = {}
        for analysis in SearchStep(sampler, costs, left, enter_sides).interim_analyses(rows):
            latest[analysis.row] = analysis
            yield analysis
        ran_out.extend(steps.rows_that_ran_out(rows, latest))

    total_changes = {change.benchmark: change.whole[0] for change in plan.changes}
    with Sampler(run, testbed).working([plan.start, plan.target]) as sampler:
        effects = search(len(plan.settings), total_changes, run.plan.threshold, interim_analyses)
    return plan, effects, run, bool(ran_out)


def search(
    count: int,
    total_changes: dict[str, float],
    threshold: float,
    interim_analyses: _InterimAnalyses,
) -> Effects:
    """Returns the confirmed effect of each setting on each row.

    `count` is the number of settings, and `total_changes` has each row's whole change as a log
    ratio.
    """
    band = verdict.band(threshold)

    def is_suspect(row: str, effect: Estimate) -> bool:
        """Whether an effect is worth measuring again.

        It must be beyond the threshold. It must also be a quarter of the row's whole change, or
        have its whole interval beyond the threshold. The quarter was chosen by judgement: a lower
        share would confirm more settings, at the cost of more boots.
        """
        return abs(effect.value) >= min(
            max(band, abs(total_changes[row]) / 4), band + effect.margin_of_error()
        )

    def narrow(low: int, high: int, rows: list[str]) -> dict[int, list[str]]:
        """Returns the rows for which each setting in this range is a suspect."""
        if high - low == 1:
            return {low: rows}
        cuts = range(low, high + 1) if high - low <= _ONE_BY_ONE else (low, (low + high) // 2, high)
        first_analyses, waiting = [], list(rows)
        steps_left = 2 + int(math.log2(high - low))
        for analysis in interim_analyses(f"search {low + 1}-{high}", cuts, waiting, steps_left):
            waiting.remove(analysis.row)
            first_analyses += [analysis] if analysis.is_usable else []
        found: dict[int, list[str]] = {}
        for at, (one, other) in enumerate(itertools.pairwise(cuts)):
            if suspects := [
                s.row for s in first_analyses if is_suspect(s.row, s.change(at, at + 1))
            ]:
                found |= narrow(one, other, suspects)
        return found

    suspects = narrow(0, count, list(total_changes)) if count else {}
    # The suspects divide the error rate among them, and so do the interim analyses of each.
    error_rate = verdict.ERROR_RATE / max(sum(map(len, suspects.values())), 1)
    effects: Effects = {}
    for done, (index, rows) in enumerate(suspects.items()):
        for analysis in interim_analyses(
            f"confirm {index + 1}", (index, index + 1), rows, len(suspects) - done
        ):
            if analysis.is_usable:
                effect = analysis.change()
                outcome = bisection.judge(effect, threshold, error_rate * analysis.share)
                if outcome == "real":
                    effects[index, analysis.row] = effect
                if outcome != "unsure" or bisection.is_slight(effect, threshold):
                    rows.remove(analysis.row)
    return effects


def _saved_plan(run: Run) -> ExplainPlan:
    lifetime.require_kind(run, "explain")
    return jsonfile.load(run.folder / search_plans.EXPLAIN_FILE, ExplainPlan)


def _plan(runs: list[Run], options: BenchOptions, budget: Budget, testbed: Testbed) -> ExplainPlan:
    """Judges the runs, and plans how to explain the rows that really changed."""
    results = choosing.from_runs(runs, options.only)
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
        ChangeToExplain(row.metric.name, row.metric.higher_is_better, row.estimate)
        for row in real
        if row.estimate
    ]
    if zeros := [row.metric.name for row in real if not row.estimate]:
        note = f"Leaving out {wording.row_names(zeros)}: a value is zero, which has no ratio."
        testbed.workspace.reporter.note(note)
    if not changes:
        raise TwinbenchError(
            "no benchmark shows a real difference between these sides, so there is none to explain",
            "If rows are unsure, settle them first. The report of those runs gives the command.",
        )
    plan = _plan_switches(baseline, side, changes, testbed)
    if plan.settings:
        testbed.workspace.reporter.note(_describe(plan))
        testbed.kernels.supply(plan.target)
    return msgspec.structs.replace(plan, choices=tuple(run.plan.options for run in runs))


def _describe(plan: ExplainPlan) -> str:
    """Returns the plan in words, for the user to read before the search begins."""
    rows = wording.row_names((change.benchmark for change in plan.changes), 3)
    return (
        f"Plan: start from '{plan.side if plan.backwards else plan.baseline}', and measure {rows} "
        f"while switching these: {wording.listed([setting.name for setting in plan.settings], 8)}."
    )


def _plan_switches(
    baseline: SideResults, side: SideResults, changes: list[ChangeToExplain], testbed: Testbed
) -> ExplainPlan:
    """Returns the plan: which side to start from, what to switch, and what cannot be switched."""
    start = next(
        (measured for measured in (baseline, side) if _is_installed(measured, testbed)), None
    )
    if start is None:
        raise TwinbenchError(
            "neither side is what this machine runs now",
            "Run `explain` where one of them was measured, before changing that system again.",
        )
    other = side if start is baseline else baseline
    assert start.settings and other.settings
    fields = dict.fromkeys((*baseline.fields.of_host, *side.fields.of_host, *_HOST_FIELDS))
    not_switched = [
        f"{field} ({baseline.fact_text(field)} to {side.fact_text(field)})"
        for field in fields
        if differences.fact_differs(field, [baseline, side])
    ]
    target = _closest_settings(start, other, testbed, not_switched)
    backwards = start is side
    named = list(
        _differing_settings(start.settings, target, start.settings if backwards else target)
    )
    return ExplainPlan(
        baseline=baseline.name,
        side=side.name,
        changes=changes,
        start=start.settings,
        target=target,
        backwards=backwards,
        settings=named,
        not_switched=not_switched,
    )


def _is_installed(measured: SideResults, testbed: Testbed) -> bool:
    """Whether this machine now runs the system on which a side was measured."""
    assert measured.settings
    try:
        testbed.kernels.supply(measured.settings)
        now = testbed.system(measured.settings)
    except TwinbenchError:
        if measured.fixed:
            return False
        raise
    boots = measured.boots.values()
    return not any(comparable.changed_field(measured.settings, b.fingerprint, now) for b in boots)


def _closest_settings(
    start: SideResults, other: SideResults, testbed: Testbed, not_switched: list[str]
) -> Side:
    """Returns the settings that bring the installed side as close as possible to the other one.

    Each difference that cannot be switched is appended to `not_switched`.
    """
    here, there = start.settings, other.settings
    assert here and there
    backend = testbed.backend(here.backend)
    if here.backend != there.backend or here.vm_current != there.vm_current:
        not_switched.append("the backend or --vm current, and with it the kernel and VM settings")
        return msgspec.structs.replace(here, env=there.env, work=there.work, command=there.command)
    not_switched += [
        f"vm.{key}, which twinbench set for only one of the runs"
        for key in sorted(here.vm_defaults.keys() ^ there.vm_defaults.keys())
        if key not in here.vm | there.vm
    ]
    loose = {key for key in here.vm | there.vm if key not in backend.enforces}
    settings = {key: value for key, value in there.vm.items() if key not in loose}
    settings |= {key: value for key, value in here.vm.items() if key in loose}
    target = msgspec.structs.replace(there, vm=settings, vm_defaults=here.vm_defaults)
    if _is_installed(other, testbed):
        return target
    if not there.kernel and start.facts("kernel.release") != other.facts("kernel.release"):
        target = _with_other_kernel(target, start, other, testbed, not_switched)
    sysfs = {
        path: other.facts(field)[-1]
        for path, field in run_data.SYSFS_FIELDS.items()
        if start.facts(field) and other.facts(field) and start.facts(field) != other.facts(field)
    }
    if "sysfs" in backend.honours:
        target = msgspec.structs.replace(target, sysfs=sysfs | target.sysfs)
    else:
        not_switched += sysfs
    may_boot = "kernel_args" in backend.honours and not here.vm_current
    return _with_system_arguments(target, start, other, may_boot, not_switched)


def _with_other_kernel(
    target: Side, start: SideResults, other: SideResults, testbed: Testbed, not_switched: list[str]
) -> Side:
    """Returns the target with the kernel of the other side's release, if that can be had."""
    versions, why = other.facts(other.fields.version), ""
    backend = testbed.backend(target.backend)
    if versions and isinstance(backend, Upgradable) and not target.vm_current:
        try:
            name = backend.version_kernel.format(versions[0])
            return msgspec.structs.replace(target, **testbed.kernels.pin(name, Path(), ""))
        except TwinbenchError as error:
            why = f": {error.message}. {error.hint}"
    not_switched.append(f"the kernel {other.fact_text('kernel.release')}{why}")
    return target


def _with_system_arguments(
    target: Side, start: SideResults, other: SideResults, may_boot: bool, not_switched: list[str]
) -> Side:
    """Returns the target with the kernel arguments that the other side's system added itself.

    Such an argument can be overridden by a later one, but never removed. So only one of the form
    `name=value` can be switched.
    """
    assert start.settings
    typed = {argument_name(word) for word in (*start.settings.kernel_args, *target.kernel_args)}
    added = []
    for item in differences.list_differences([start, other]):
        field = run_data.argument_field(item.name)
        is_covered = item.name in typed or field in ("cpu.count", *run_data.SYSFS_FIELDS.values())
        if item.kind != "argument" or item.effective or is_covered:
            continue
        wanted = item.values[1]
        if (
            may_boot
            and len(wanted) == 1
            and "=" in wanted[0]
            and sides.is_kernel_argument(wanted[0])
        ):
            added.append(wanted[0])
        else:
            not_switched.append(f"the system's own kernel argument {item.name}")
    return msgspec.structs.replace(target, kernel_args=(*target.kernel_args, *added))


def _differing_settings(start: Side, target: Side, shown: Side) -> Iterator[Setting]:
    """Yields the settings in which `start` and `target` differ, with the kernel first.

    Each is named by its value in `shown`, which is the side that is not the baseline.
    """
    hashes = [{role: f.sha256 for role, f in s.boot_files().items()} for s in (start, target)]
    if hashes[0] != hashes[1]:
        yield Setting("kernel", "kernel")
    tables = [differences.arguments(side.kernel_args) for side in (start, target, shown)]
    for key in tables[1] | tables[0]:
        if tables[0].get(key) != tables[1].get(key):
            words = tables[2].get(key) or ("without", *(tables[0].get(key) or tables[1][key]))
            yield Setting(" ".join(words), "kernel_args", key)
    if len({side.work.content if side.work else None for side in (start, target)}) > 1:
        yield Setting(f"work={shown.work.name if shown.work else '(default)'}", "work")
    if start.command != target.command:
        yield Setting("the command", "command")
    for kind in ("sysfs", "sysctl", "vm", "env"):
        one, other, named = (getattr(side, kind) for side in (start, target, shown))
        for key in other | one:
            if one.get(key) != other.get(key):
                label = key if kind == "sysfs" else f"{kind}.{key}"
                value = vm.show(named[key]) if key in named else "(default)"
                yield Setting(f"{label}={value}", kind, key)
