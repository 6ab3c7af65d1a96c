"""`bench`: a fixed number of rounds, and then more for the rows that are still open."""

from typing import NamedTuple

from twinbench.backends.abilities import Resident, Upgradable
from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.measure import budget, own_work, resume, settling
from twinbench.measure.request import Request
from twinbench.measure.rounds import Rounds, duration
from twinbench.measure.testbed import Testbed
from twinbench.model.run_data import MIN_ROUNDS, THRESHOLD, Plan
from twinbench.model.suite import Selection
from twinbench.results import choosing
from twinbench.results import run as runs_on_disk
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


class Outcome(NamedTuple):
    run: Run
    results: Results  # of this run, and of the earlier ones that compare with it
    way_back: str  # empty unless this run may be the "before" of an upgrade
    authors_results: Results | None = None  # from a bundle


def sample_failure(run: Run) -> TwinbenchError | None:
    """Names the rows in which samples failed, if there are any."""
    failed = dict.fromkeys(sample.benchmark for sample in run.samples if sample.value is None)
    if not failed:
        return None
    hint = f"The logs are in {run.folder / 'boots'}"
    return TwinbenchError(f"samples failed in {', '.join(failed)}", hint)


def round_counts(request: Request, plan: Plan | None) -> tuple[int, int]:
    """The rounds that every row gets, and the most that an open row gets."""
    if request.time:
        return MIN_ROUNDS, limits.ROUNDS
    rounds = request.rounds or (plan.rounds if plan else MIN_ROUNDS)
    if request.max_rounds is not None and request.max_rounds < rounds:
        raise TwinbenchError(
            f"--max-rounds {request.max_rounds} is less than the {rounds} rounds asked for",
            "Raise it, or leave it out.",
        )
    return rounds, request.max_rounds or max(rounds, plan.max_rounds if plan else 0)


def preview(request: Request, run: Run | None, workspace: Workspace) -> str:
    """What a run would do. This changes nothing."""
    rounds, _ = round_counts(request, run.plan if run else None)
    if run:
        with workspace.throwaway(workspace.reporter) as spare:
            resume.check(run, run.plan.sides, request, spare)
        return f"finish {run.folder}"
    if request.bundle:
        return f"run the benchmarks of {request.bundle}"
    selection = request.selection(request.subject(workspace), None)
    requests = request.side_requests()
    sides = [side.name or "the installed system" for side in requests]
    names = request.own.command or ", ".join(item.name for item in selection.benchmarks)
    if copies := " and of ".join(own_work.preview(requests, selection, workspace)):
        names += f" in a copy of {copies}"
    length = f"up to {duration(request.time)}" if request.time else f"{rounds} round(s)"
    return f"run {names} on {', '.join(sides)}, for {length}"


def start(request: Request, workspace: Workspace, run_id: str = "") -> Outcome:
    rounds, max_rounds = round_counts(request, None)
    runs_on_disk.check_writable(request.results)
    workspace.home.claim()
    subject = request.subject(workspace)
    request.selection(subject, None)  # to refuse a wrong --only before the long work
    theirs = choosing.from_runs(subject.authors_runs, force=True) if subject.authors_runs else None
    testbed = Testbed(workspace, subject.manifest)
    sides = request.resolved_sides(testbed, subject.authors_runs)
    locked = subject.build()
    selection = testbed.runnable(request.selection(subject, locked), sides)
    plan = runs_on_disk.new_plan(
        run_id,
        sides=tuple(sides),
        rounds=rounds,
        max_rounds=max_rounds,
        time=request.time or 0.0,
        threshold=request.threshold or THRESHOLD,
        flags=request.recorded_flags(),
    )
    workspace.reporter.note(_describe(plan, selection))
    with testbed.holding(locked, sides):
        records = {
            f"side-{number}.{backend.record_suffix}": text.encode()
            for number, side in enumerate(sides, 1)
            if isinstance(backend := testbed.backend(side.backend), Resident)
            and (text := backend.record(side))
        }
        run = runs_on_disk.create(request.results, plan, locked, selection, records)
        return finish(run, testbed)._replace(authors_results=theirs)


def go_on(run: Run, request: Request, workspace: Workspace) -> Outcome:
    rounds, max_rounds = round_counts(request, run.plan)
    testbed = resume.reopen(run, run.plan.sides, request, workspace)
    with testbed.holding(run.lock, run.plan.sides):
        threshold, label = request.threshold or run.plan.threshold, request.label or run.plan.label
        limit = request.time or run.plan.time
        run.update_plan(
            rounds=rounds, max_rounds=max_rounds, time=limit, threshold=threshold, label=label
        )
        return finish(run, testbed)


def _describe(plan: Plan, selection: Selection) -> str:
    sizes = " at quick sizes" if selection.quick else ""
    text = (
        f"Plan: {len(selection.by_row())} benchmark(s) of '{selection.name}'{sizes} on "
        f"{', '.join(side.name for side in plan.sides)}; "
    )
    if plan.time:
        text += f"short turns for up to {duration(plan.time)}, while any row is open."
        if long := [item.name for item in selection.benchmarks if budget.is_presumed_long(item)]:
            text += f" Long rows come last, and get what the time allows: {', '.join(long)}."
        return text
    text += f"{plan.rounds} round(s)"
    if not any(item.uses for item in selection.benchmarks):  # some of those boot by themselves
        text += f", {plan.rounds * len(plan.sides)} boot(s)"
    if plan.max_rounds > plan.rounds:
        text += f", then up to round {plan.max_rounds} for what is unsettled"
    lines = [f"{text}."]
    for metric in (m for item in selection.benchmarks for m in item.metrics()):
        if metric.direction_assumed:
            lines.append(
                f"{metric.name}: assuming that {'higher' if metric.higher_is_better else 'lower'} "
                f"is better for '{metric.unit}'. Set `better: higher` or `better: lower` in the "
                "suite."
            )
    return "\n".join(lines)


def finish(run: Run, testbed: Testbed) -> Outcome:
    plan, rounds, reporter = run.plan, Rounds(run, testbed), testbed.workspace.reporter
    with resume.resumable(run, testbed.workspace):
        if plan.time:
            rounds.skip_what_cannot_run(plan.sides)  # a question must not use up the time
            settling.within_time(run, rounds, reporter)
        else:
            rounds.measure(plan.sides, run.suite.by_row(), range(1, plan.rounds + 1))
            if plan.max_rounds > plan.rounds:
                settling.up_to_max_rounds(run, rounds, reporter)
    for note in own_work.notes_on_reuse(run):
        reporter.note(note)
    backend = testbed.backend(plan.sides[0].backend)
    way_back = (
        backend.way_back() if len(plan.sides) == 1 and isinstance(backend, Upgradable) else ""
    )
    return Outcome(run, choosing.from_folder(run.folder.parent, latest=run), way_back)
