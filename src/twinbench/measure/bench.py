"""`bench`: all rows on all sides, and then those that are still open."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from twinbench.backends.abilities import Upgradable
from twinbench.core import command_line
from twinbench.core import limits as bounds
from twinbench.core.errors import TwinbenchError
from twinbench.measure import baseline, lifetime, own_work, profiling, resume, schedule
from twinbench.measure.experiment import Draft, Experiment
from twinbench.measure.open_rows import OpenRows
from twinbench.measure.progress import duration
from twinbench.measure.sampler import Sampler
from twinbench.measure.tally import Tally
from twinbench.measure.testbed import Testbed
from twinbench.model.budget import MIN_ROUNDS, Budget, Limits
from twinbench.model.choice import Choice
from twinbench.model.sides import Side
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace

_UNTIL_SETTLED = Budget(max_rounds=bounds.ROUNDS, seconds=60, finishes_rounds=True)


class Outcome(NamedTuple):
    runs: Sequence[Run]  # one for each host that has finished
    failure: TwinbenchError | None  # names the rows that failed, and the hosts that did not finish
    way_back: str = ""  # empty unless this may be the "before" of an upgrade
    authors_runs: Sequence[Run] = ()  # from a bundle


def sample_failure(run: Run) -> TwinbenchError | None:
    """A row that a side's harness never has is no failure. One that comes and goes is."""
    present = {(s.side, s.benchmark) for s in run.samples if not s.absent}
    failed = dict.fromkeys(
        s.benchmark for s in run.samples if s.value is None and (s.side, s.benchmark) in present
    )
    if not failed:
        return None
    hint = f"The logs are in {run.folder / 'boots'}"
    return TwinbenchError(f"samples failed in {', '.join(failed)}", hint)


def new_budget(limits: Limits, draft: Draft) -> Budget:
    """A bundle's run is repeated with its author's budget, unless the user gives another."""
    is_given = limits.rounds or limits.max_rounds or limits.seconds
    if draft.choice.is_for_daily_work and len(draft.sides) > 1 and not is_given:
        return limits.over(_UNTIL_SETTLED)
    if draft.authors_runs and not is_given:
        return limits.over(draft.authors_runs[-1].plan.budget)
    return limits.over(Budget(max_rounds=bounds.ROUNDS if limits.seconds else 1))


def longer_budget(limits: Limits, saved: Budget, run_id: str) -> Budget:
    """A run may be given more rounds or more time, whichever it began with."""
    resume.refuse_any(
        run_id,
        time=limits.seconds and not saved.seconds,
        rounds=limits.rounds and saved.seconds,
        max_rounds=limits.max_rounds and saved.seconds,
    )
    return limits.over(saved)


def preview(choice: Choice, limits: Limits, workspace: Workspace) -> str:
    """What a new run would do. This changes nothing."""
    if choice.bundle:
        return f"run the benchmarks of {choice.bundle}"
    draft = Draft(choice, workspace)
    budget = new_budget(limits, draft)
    sides = [side.name or "the installed system" for side in draft.sides]
    names = ", ".join(choice.commands or [item.name for item in draft.suite.benchmarks])
    if copies := " and of ".join(own_work.preview(draft.sides, draft.suite, workspace)):
        names += f" in a copy of {copies}"
    return f"run {names} on {', '.join(sides)}, for {_length(budget)}"


def start(choice: Choice, limits: Limits, results: Path, workspace: Workspace) -> Outcome:
    if workspace.is_dry:
        workspace.stop_dry_run(preview(choice, limits, workspace))
    lifetime.check_ready(results, workspace)
    draft = Draft(choice, workspace)
    budget, testbed = new_budget(limits, draft), Testbed(workspace, draft.manifest)
    sides = [testbed.resolve(side) for side in draft.sides]
    outcome = measure(draft.built(), sides, budget, results, testbed)
    return outcome._replace(authors_runs=draft.authors_runs)


def measure(
    experiment: Experiment,
    sides: Sequence[Side],
    budget: Budget,
    results: Path,
    testbed: Testbed,
    run_id: str = "",
    host_label: str = "",
) -> Outcome:
    """`sides` are the experiment's, as this machine has resolved them."""
    suite = testbed.runnable(experiment.suite, sides, is_bundled=bool(experiment.choice.bundle))
    plan = runs_on_disk.new_plan(
        run_id,
        sides=tuple(sides),
        budget=budget,
        method=experiment.method,
        choice=experiment.choice,
        host_label=host_label,
    )
    new = Run(results / plan.id, plan, experiment.lock, suite)
    if followed := baseline.followed(new, results, testbed.system(sides[0])["host.id"]):
        stored, like_it = followed
        if older_way := baseline.older_way(new, like_it):
            testbed.workspace.reporter.note(
                f"Measuring as the baseline {stored.plan.id} was measured, so that the two "
                f"compare. {older_way} To start a new baseline, name another folder with --results."
            )
        new = like_it
    with lifetime.begun(results, new.plan, new.lock, new.suite, testbed) as run:
        _announce(run, testbed.workspace)
        return finish(run, testbed)


def go_on(run: Run, asked: Choice | None, budget: Budget, workspace: Workspace) -> Outcome:
    """`asked` is None on a host, where the user's files are the controller's."""
    with lifetime.resumed(run, run.plan.sides, asked, budget, workspace) as testbed:
        if asked and asked.label:
            run.update_plan(label=asked.label)
        if asked and asked.profile:
            run.update_plan(choice=run.plan.choice.amended(Choice(profile=asked.profile)))
        return finish(run, testbed)


def finish(run: Run, testbed: Testbed) -> Outcome:
    plan, workspace = run.plan, testbed.workspace
    tally, open_rows = Tally(run, [side.name for side in plan.sides]), OpenRows(run)
    with Sampler(run, testbed).working(plan.sides) as sampler:
        sampler.sample(tally, open_rows)
    if plan.stops_when_settled and plan.budget.seconds and run.cells():
        run.update_plan(ran_out=bool(open_rows()))
    if not run.cells():
        raise TwinbenchError(
            "the time was over before any benchmark had ended", "Give more --time."
        )
    profiling.after_rounds(run, testbed)
    short = [b.name for b in run.suite.benchmarks if tally.count(b) < MIN_ROUNDS]
    if short and plan.budget.seconds:
        longer = "bench", "--resume", run.folder, "--time", f"{2 * plan.budget.seconds:.12g}s"
        workspace.reporter.note(
            f"The time did not allow {MIN_ROUNDS} rounds of: {', '.join(short)}. For more, raise "
            f"the total: {command_line.command(*longer)}"
        )
    backend = testbed.backend(plan.sides[0].backend)
    if len(plan.sides) == 1 and isinstance(backend, Upgradable):
        return Outcome([run], sample_failure(run), backend.way_back())
    return Outcome([run], sample_failure(run))


def _length(budget: Budget) -> str:
    if budget.seconds:
        return f"up to {duration(budget.seconds)}"
    more = f", and up to {budget.max_rounds} for what is open"
    return f"{budget.rounds} round(s){more if budget.max_rounds > budget.rounds else ''}"


def _announce(run: Run, workspace: Workspace) -> None:
    plan, suite = run.plan, run.suite
    sizes = " at quick sizes" if suite.quick else ""
    workspace.detail(
        f"Plan: {len(suite.by_row())} benchmark(s) of '{suite.name}'{sizes} on "
        f"{', '.join(side.name for side in plan.sides)}, for {_length(plan.budget)}."
    )
    long = [item.name for item in suite.benchmarks if schedule.is_presumed_long(item)]
    if long and plan.budget.seconds:
        workspace.detail(f"Long rows come last, and get what the time allows: {', '.join(long)}.")
    for metric in (m for item in suite.benchmarks for m in item.metrics() if m.direction_assumed):
        workspace.reporter.note(
            f"{metric.name}: it is not known which way is better for '{metric.unit}', so a change "
            "would get no verdict. Set `better: higher` or `better: lower` in the suite."
        )
