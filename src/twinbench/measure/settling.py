"""Going on with the rows that are still open: `--max-rounds` and `--time`."""

import time
from collections.abc import Sequence

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.measure import budget
from twinbench.measure.rounds import Rounds, duration
from twinbench.model import flags
from twinbench.model.run_data import MIN_ROUNDS
from twinbench.results import choosing, judging, pooling
from twinbench.results.judging import Judgement
from twinbench.results.pooling import SideResults
from twinbench.results.run import Run
from twinbench.stats import verdict

_HOPELESS = 0.05  # a chance that is not worth more rounds
_GRACE = 0.05  # of the budget, for a round that runs a little over
_NOTE_SECONDS = 10


def _compared_with(run: Run) -> Sequence[Run]:
    return choosing.from_folder(run.folder.parent, latest=run).runs


def _open_rows(run: Run, compared: Sequence[Run]) -> set[str]:
    """The rows that were asked for, are not settled, and could be by more rounds of this run."""
    plan = run.plan
    prefixes = tuple(flags.prefixes(plan.flags.get("only"))) or ("",)
    wanted = {row for row in run.suite.by_row() if row.startswith(prefixes)}
    if not plan.stops_when_settled:
        cells = run.cells().items()
        return wanted & {row for (_, row), own in cells if any(c.values for c in own.values())}
    results = pooling.from_runs([run if other.plan.id == plan.id else other for other in compared])

    def is_measured(side: SideResults) -> bool:
        return plan.id in side.runs

    def can_be_settled(row: Judgement) -> bool:
        if is_measured(row.baseline) and is_measured(row.side):
            return True
        return row.chance_to_settle(limits.ROUNDS, plan.threshold, is_measured) > _HOPELESS

    return {
        row.metric.name
        for row in judging.judge(results, plan.threshold)
        if row.verdict in verdict.OPEN and row.metric.name in wanted and can_be_settled(row)
    }


def up_to_max_rounds(run: Run, rounds: Rounds, reporter: Reporter) -> None:
    plan, compared = run.plan, _compared_with(run)
    last = max(boot.round for boot in run.boots.values())
    for number in range(max(last, plan.rounds + 1), plan.max_rounds + 1):
        # A round that was cut off is finished on every side, whatever is settled by now.
        begun = {row for (_, row), by_round in run.cells().items() if number in by_round}
        rows = begun | _open_rows(run, compared)
        if not rows:
            reporter.note(f"More than {number - 1} rounds would settle nothing more.")
            return
        reporter.note(f"Round {number} is for: {', '.join(sorted(rows))}")
        rounds.measure(plan.sides, rows, [number])


def within_time(run: Run, rounds: Rounds, reporter: Reporter) -> None:
    """A round that was cut off stays so: samples from before and after a stop are no pair."""
    plan, rows = run.plan, run.suite.by_row()
    started = time.monotonic() - budget.seconds_spent(run.boots.values())
    number = max((boot.round for boot in run.boots.values()), default=0)
    compared: Sequence[Run] = ()
    noted, shown, reported = time.monotonic(), 0, set[str]()
    with reporter.progress("Measuring", round(plan.time), "s") as advance:
        while True:
            compared = compared or (_compared_with(run) if run.cells() else ())
            still_open = _open_rows(run, compared) if compared else set(rows)
            spent = time.monotonic() - started
            advance(min(round(spent), round(plan.time)) - shown)
            shown = min(round(spent), round(plan.time))
            _mention_long_rows(run, plan.time - spent, reported, reporter)
            if time.monotonic() - noted >= _NOTE_SECONDS:
                noted = time.monotonic()
                progress = f"{duration(spent)} of {duration(plan.time)}, {number} round(s)"
                reporter.note(f"{progress}: {len(still_open)} of {len(rows)} row(s) still open")
            turns = budget.next_round(run, still_open, plan.time - spent)
            if not turns or number >= plan.max_rounds:
                break
            number += 1
            rounds.take_turns(plan.sides, turns, number, started + plan.time * (1 + _GRACE))
    if not run.cells():
        raise TwinbenchError(
            "the time was over before any benchmark had ended", "Give more --time, or add --quick."
        )
    short = [b.name for b in run.suite.benchmarks if budget.cost(run, b).rounds < MIN_ROUNDS]
    if short:
        reporter.note(f"The time did not allow {MIN_ROUNDS} rounds of: {', '.join(short)}")
    if short or still_open:
        reporter.note(
            f"Stopped after {duration(spent)} and {number} round(s). For more, raise the total: "
            f"bench --resume {run.folder} --time {2 * plan.time:g}s"
        )
    else:
        reporter.note(f"Nothing is left to settle after {duration(spent)} and {number} round(s).")


def _mention_long_rows(run: Run, left: float, reported: set[str], reporter: Reporter) -> None:
    """Says what the budget means for a long benchmark, as soon as its cost is known."""
    for item in run.suite.benchmarks:
        if item.name not in reported and (turn := budget.cost(run, item).turn):
            reported.add(item.name)
            if turn > run.plan.time / 30:
                reporter.note(
                    f"{item.name} takes {duration(turn)} a round, so the time left allows at most "
                    f"{max(int(left / turn), 0)} more. A verdict needs {MIN_ROUNDS} in all."
                )
