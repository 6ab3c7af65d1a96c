"""The `bench` command: measure every row on every side, then go on with the rows still open.

A new run enters at `start`, and a resumed one at `resume_run`. Both lead to `finish`, which runs
the sampler. A row is *open* while more rounds could still settle its verdict.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from twinbench import backends
from twinbench.backends.base import Upgradable
from twinbench.compat import baseline
from twinbench.core import command_line
from twinbench.core import limits as bounds
from twinbench.core.english import counted, listed
from twinbench.core.errors import TwinbenchError
from twinbench.measure import from_flags, lifetime, old_kernel, profiling, schedule
from twinbench.measure.experiment import Draft, Experiment
from twinbench.measure.sampler import Sampler, duration
from twinbench.measure.schedule import CostModel
from twinbench.measure.testbed import Testbed, refuse_unhonoured
from twinbench.model import flags
from twinbench.model.options import MIN_ROUNDS, BenchOptions, Budget, Limits
from twinbench.model.run_data import OldKernel
from twinbench.model.sides import Side
from twinbench.model.suite import in_a_sentence
from twinbench.results import choosing, judging, pooling
from twinbench.results import run as runs_on_disk
from twinbench.results.judging import Judgement
from twinbench.results.pooling import SideResults
from twinbench.results.run import Run
from twinbench.stats import verdict
from twinbench.store.workspace import Workspace

# The default budget for daily work, such as comparing commits. More time would settle smaller
# differences, but someone is waiting for the answer. It is counted for each side, so that many
# sides get as many samples as two do. One minute for two sides was chosen by judgement.
_SECONDS_FOR_EACH_SIDE = 30
# A row gets no more rounds if the probability that they would settle it is no more than this. A
# lower value would settle a few more rows, and spend more time in vain. It was chosen by judgement.
_HOPELESS = 0.05


class Outcome(NamedTuple):
    """What `bench` gives to its caller, which then makes the report."""

    runs: Sequence[Run]  # one for each host that has finished
    failure: TwinbenchError | None  # names the rows that failed, and the hosts that did not finish
    way_back: str = ""  # how to undo an upgrade; set only if this run may come before one
    authors_runs: Sequence[Run] = ()  # the runs that came in a bundle, to show beside these


def start(options: BenchOptions, limits: Limits, results: Path, workspace: Workspace) -> Outcome:
    """Does a new run on this machine, from the user's options. It is saved under `results`."""
    if workspace.is_dry:
        workspace.stop_dry_run(preview(options, limits, workspace, results))
    lifetime.check_ready(results, workspace)
    draft = Draft(options, workspace)
    budget, testbed = new_budget(limits, draft), Testbed(workspace, draft.manifest)
    sides = [testbed.resolve(side) for side in draft.sides]
    experiment = draft.built()
    authors_sides = [side for run in draft.authors_runs for side in run.plan.sides]
    testbed.packer.use_image(experiment.lock, authors_sides)
    sides = [testbed.packer.with_dependencies(side) for side in sides]
    outcome = measure(experiment, sides, budget, results, testbed)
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
    """Creates a run of an experiment whose image is built, and takes its rounds.

    `sides` are the experiment's sides after `Testbed.resolve`. Under `--hosts`, each host enters
    here, with the `run_id` and `host_label` that the controller gave it.
    """
    new = _new_run(experiment, sides, budget, results, testbed, run_id, host_label)
    with lifetime.begun(results, new.plan, new.lock, new.suite, testbed) as run:
        _announce(run, testbed.workspace)
        return finish(run, testbed)


def _new_run(
    experiment: Experiment,
    sides: Sequence[Side],
    budget: Budget,
    results: Path,
    testbed: Testbed,
    run_id: str = "",
    host_label: str = "",
) -> Run:
    """Returns a run that is not yet saved, and tells the user how its baseline affects it."""
    suite = testbed.runnable(experiment.suite, sides, is_bundled=bool(experiment.options.bundle))
    plan = runs_on_disk.new_plan(
        run_id,
        sides=tuple(sides),
        budget=budget,
        method=experiment.method,
        options=experiment.options,
        host_label=host_label,
    )
    new = Run(results / plan.id, plan, experiment.lock, suite)
    if followed := baseline.follow_baseline(new, results, testbed.system(sides[0])["host.id"]):
        stored, like_baseline = followed
        if older_way := baseline.describe_older_method(new, like_baseline):
            testbed.workspace.reporter.note(
                f"Measuring in the same way as the baseline {stored.plan.id}, so that the two can "
                f"be compared. {older_way} To start a new baseline, name another folder with "
                "--results."
            )
        new = like_baseline
    if len(sides) == 1 and (old := old_kernel.for_baseline(new, testbed)):
        new = dataclasses.replace(new, plan=msgspec.structs.replace(new.plan, old_kernel=old))
    return new


def resume_run(
    run: Run, asked: BenchOptions | None, budget: Budget, workspace: Workspace
) -> Outcome:
    """Resumes a saved run, unless the options in `asked` or the user's files contradict it.

    `asked` is None on a host of `--hosts`, because those files are on the controller.
    """
    with lifetime.resumed(run, run.plan.sides, asked, budget, workspace) as testbed:
        if asked and asked.label:
            run.update_plan(label=asked.label)
        if asked and asked.profile:
            run.update_plan(options=run.plan.options.amended(BenchOptions(profile=asked.profile)))
        old_kernel.on_resume(run, is_wanted=not (asked and asked.no_old_kernel))
        return finish(run, testbed)


def finish(run: Run, testbed: Testbed) -> Outcome:
    """Takes the rounds that the run lacks, and then its profiles.

    Call it inside `lifetime.begun` or `lifetime.resumed`, which keep other runs off the machine.
    """
    plan, workspace = run.plan, testbed.workspace

    def take_rounds(before_batch: Callable[[], None]) -> None:
        sides = run.plan.sides
        costs, open_rows = CostModel(run, [side.name for side in sides]), _OpenRows(run)
        with Sampler(run, testbed).working(sides) as sampler:
            sampler.sample(costs, open_rows, lambda _: before_batch())
        if plan.stops_when_settled and plan.budget.seconds and run.by_round():
            run.update_plan(ran_out=bool(open_rows()))

    old_kernel.sample(run, testbed, take_rounds)
    if not run.has_results():
        raise TwinbenchError(
            "the time ran out before any benchmark had finished", "Give more --time."
        )
    with old_kernel.as_a_side(run):
        profiling.after_rounds(run, testbed)
    costs = CostModel(run, [side.name for side in plan.sides])
    short = [in_a_sentence(b.name) for b in run.suite.benchmarks if costs.count(b) < MIN_ROUNDS]
    if short and plan.budget.seconds and not sample_failure(run):
        total = flags.duration_text(2 * plan.budget.seconds)
        lead = (
            f"The time did not allow {MIN_ROUNDS} rounds of {listed(short)}. To go on for as long "
            "again"
        )
        workspace.reporter.note(
            command_line.suggestion(lead, "bench", "--resume", run.folder, "--time", total)
        )
    backend = testbed.backend(plan.sides[0].backend)
    if len(plan.sides) == 1 and isinstance(backend, Upgradable):
        return Outcome([run], sample_failure(run), backend.way_back())
    return Outcome([run], sample_failure(run))


def new_budget(limits: Limits, draft: Draft) -> Budget:
    """Returns the budget of a new run: the user's limits, and defaults for the rest.

    If the user gives no limit, daily work such as a comparison of commits runs until it is
    settled, and a bundle's run is repeated with its author's budget.
    """
    is_given = limits.rounds or limits.max_rounds or limits.seconds
    if draft.options.stops_early_by_default and len(draft.sides) > 1 and not is_given:
        seconds = _SECONDS_FOR_EACH_SIDE * len(draft.sides)
        return limits.with_defaults(
            Budget(max_rounds=bounds.ROUNDS, seconds=seconds, finishes_rounds=True)
        )
    if draft.authors_runs and not is_given:
        return limits.with_defaults(draft.authors_runs[-1].plan.budget)
    return limits.with_defaults(Budget(max_rounds=bounds.ROUNDS if limits.seconds else 1))


def longer_budget(limits: Limits, saved: Budget, run_id: str) -> Budget:
    """Returns the budget of a resumed run.

    A run that began with a time limit may get another time, and any other run more rounds. It
    cannot change between the two, because they take different kinds of round.
    """
    if limits.seconds and not saved.seconds:
        raise TwinbenchError(
            f"--time contradicts run {run_id}, which began with a number of rounds",
            "To make it longer, give --rounds or --max-rounds. Or start a new run.",
        )
    if saved.seconds and (limits.rounds or limits.max_rounds):
        flag = "--rounds" if limits.rounds else "--max-rounds"
        raise TwinbenchError(
            f"{flag} contradicts run {run_id}, which began with a time limit",
            "To make it longer, give --time with the new total. Or start a new run.",
        )
    return limits.with_defaults(saved)


def preview(
    options: BenchOptions, limits: Limits, workspace: Workspace, results: Path | None = None
) -> str:
    """Describes what a new run would do, for a dry run. This changes nothing.

    Give `results` only for a run on this machine, whose backend and baseline are known.
    """
    if options.bundle:
        return f"run the benchmarks of {options.bundle}"
    draft = Draft(options, workspace)
    budget = new_budget(limits, draft)
    sides = [side.name or "the installed system" for side in draft.sides]
    names = ", ".join(options.commands or [item.name for item in draft.suite.benchmarks])
    if copies := " and of ".join(from_flags.describe_folders(draft.sides, draft.suite, workspace)):
        names += f" in a copy of {copies}"
    for side in draft.sides if results else ():
        refuse_unhonoured(side, side.backend or backends.default_name())
    if results and (old := _old_kernel_in_preview(draft, budget, results, workspace)):
        sides.append(f"the {old.name}")
    return f"run {names} on {', '.join(sides)}, for {_length(budget)}"


def _old_kernel_in_preview(
    draft: Draft, budget: Budget, results: Path, workspace: Workspace
) -> OldKernel | None:
    """Plans the run in a temporary home, and returns the old kernel that would take turns in it."""
    if len(draft.sides) > 1 or not runs_on_disk.folders(results):
        return None
    [side], experiment = draft.sides, draft.if_locked()
    kind = backends.named(side.backend or backends.default_name())
    if side.kernel or not experiment or not issubclass(kind, Upgradable):
        return None
    # A dry run also works on a machine that cannot boot the guest.
    with workspace.throwaway(workspace.reporter) as spare, contextlib.suppress(TwinbenchError):
        testbed = Testbed(spare, draft.manifest)
        sides = [testbed.resolve(side)]
        return _new_run(experiment, sides, budget, results, testbed).plan.old_kernel
    return None


def sample_failure(run: Run) -> TwinbenchError | None:
    """Returns an error that names the rows with failed samples, or None if there are none.

    A row that a side's harness never reports is no failure, since that version may lack the
    benchmark. A row that it reports only sometimes is one. The old kernel's failures only get a
    warning in the report.
    """
    own = (s for s in run.samples if not run.is_of_old_kernel(s.side))
    present = {(s.side, s.benchmark) for s in own if not s.absent}
    failed = dict.fromkeys(
        s.benchmark for s in run.samples if s.value is None and (s.side, s.benchmark) in present
    )
    if not failed:
        return None
    hint = f"The logs are in {run.folder / 'boots'}"
    return TwinbenchError(f"samples failed in {listed(list(map(in_a_sentence, failed)))}", hint)


class _OpenRows:
    """Called after each round, this returns the names of the rows that need more rounds.

    Judging a row after every round would give it many chances of a false verdict. So a row is
    judged only at its interim analyses: fixed counts of rounds, which share the error rate between
    them. From one to the next, the row stays open.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._costs = CostModel(run, [side.name for side in run.plan.sides])
        self._compared: Sequence[Run] = ()
        self._interim_analyses = {count for count, _ in judging.interim_analyses(run.plan)}
        self._judged: dict[str, int] = {}  # each row's rounds when it was last judged
        self._open: set[str] = set()

    def __call__(self) -> set[str]:
        run, plan = self._run, self._run.plan
        counts = {row: len(self._costs.rounds(row)) for row in run.suite.by_row()}
        # A young row still lacks the rounds that every row gets.
        young = {row for row, count in counts.items() if count < plan.budget.rounds}
        wanted = set(filter(plan.options.includes, counts))
        if not plan.stops_when_settled:
            # No verdict ends such a run, so every row goes on unless all its samples have failed.
            by_round = run.by_round().items()
            working = {row for (_, row), own in by_round if any(c.values for c in own.values())}
            return young | (wanted & working)
        changed = {row for row in counts.keys() - young if counts[row] != self._judged.get(row)}
        due = {row for row in changed if counts[row] in self._interim_analyses}
        if due:
            self._open = self._unsettled()
            self._judged |= {row: counts[row] for row in due}
        return young | (wanted & (self._open | (changed - due)))

    def _unsettled(self) -> set[str]:
        """Judges the rows as a report would, and returns those that more rounds could settle."""
        run, plan = self._run, self._run.plan
        self._compared = self._compared or choosing.from_folder(run.folder.parent, latest=run).runs
        results = pooling.from_runs([run if r.plan.id == plan.id else r for r in self._compared])

        def is_measured(side: SideResults) -> bool:
            return plan.id in side.runs and (len(plan.sides) > 1 or not side.is_old_kernel)

        def can_be_settled(row: Judgement) -> bool:
            if row.withheld or (row.evidence and row.ratio and row.ratio.is_at_resolution):
                return False
            if any(row.metric.name not in side.rounds for side in (row.baseline, row.side)):
                return False  # only one side has this benchmark
            if is_measured(row.baseline) and is_measured(row.side):
                return True
            # One side is from an earlier run and gets no more rounds, which limits the precision.
            return (
                row.probability_of_settling(bounds.ROUNDS, plan.threshold, is_measured) > _HOPELESS
            )

        judged = judging.judge(results, plan.threshold)
        if plan.old_kernel and len(plan.sides) > 1:
            judged += [part for row in judged for part in (row.kernel, row.rest) if part]
        return {r.metric.name for r in judged if r.verdict in verdict.OPEN and can_be_settled(r)}


def _length(budget: Budget) -> str:
    """Words a budget, such as "3 rounds" or "up to 60 s"."""
    if budget.seconds:
        return f"up to {duration(budget.seconds)}"
    more = f", and up to {budget.max_rounds} while a result is unsure"
    return counted(budget.rounds, "round") + (more if budget.max_rounds > budget.rounds else "")


def _announce(run: Run, workspace: Workspace) -> None:
    """Tells the user the plan, and warns of rows for which no direction is known to be better."""
    plan, suite = run.plan, run.suite
    sizes = " at quick sizes" if suite.quick else ""
    workspace.detail(
        f"Plan: {counted(len(suite.by_row()), 'benchmark')} of '{suite.name}'{sizes} on "
        f"{', '.join(side.name for side in plan.sides)}, for {_length(plan.budget)}."
    )
    long = [item.name for item in suite.benchmarks if schedule.is_presumed_long(item)]
    if long and plan.budget.seconds:
        workspace.detail(
            f"The long benchmarks come last, and get the time that is left: {', '.join(long)}."
        )
    metrics = (metric for item in suite.benchmarks for metric in item.metrics())
    if unknown := [f"{m.name} ({m.unit})" for m in metrics if m.direction_assumed]:
        workspace.reporter.note(
            f"It is not known which way is better for {listed(unknown)}, so a change would get no "
            "verdict. Set `better: higher` or `better: lower` in the suite."
        )
