"""What to type next."""

import shlex
from collections.abc import Iterator, Sequence

from twinbench.model.budget import MIN_ROUNDS
from twinbench.report import wording
from twinbench.report.comparison import Row
from twinbench.results import drift
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.stats import outlook, verdict

_TEXT_FLAGS = ("env", "bundle", "sides", "suite", "backend", "label")


def command(run: Run) -> str:
    """For another run like this one."""
    choice, budget = run.plan.choice, run.plan.budget
    named = {flag: [getattr(choice, flag)] for flag in _TEXT_FLAGS}
    named |= {"only": [",".join(choice.only)], "vm": ["current" if choice.vm_current else ""]}
    named |= {"work": list(choice.work), "git": list(choice.git), "vary": list(choice.vary)}
    named |= {"build": [choice.build], "command": list(choice.commands)}
    named |= {"name": list(choice.names), "before": [choice.before]}
    named |= {
        "read": [choice.read],
        "warmup": ["" if choice.warmup is None else str(choice.warmup)],
    }
    words = ["twinbench", "bench"]
    for flag, values in named.items():
        words += [word for value in filter(None, values) for word in (f"--{flag}", value)]
    if run.suite.quick:
        words.append("--quick")
    words += {"yes": ["--profile"], "no": ["--no-profile"]}.get(choice.profile, [])
    words += ["--same-output"] * choice.same_output
    if budget.finishes_rounds:  # only the default does
        return shlex.join(words)
    if budget.seconds:
        return shlex.join([*words, "--time", f"{budget.seconds:.12g}s"])
    words += ["--rounds", str(budget.rounds)]
    if budget.max_rounds > budget.rounds:
        words += ["--max-rounds", str(budget.max_rounds)]
    return shlex.join(words)


def longer(run: Run) -> str:
    """The flag that makes a resumed run twice as long."""
    budget = run.plan.budget
    if budget.seconds:
        return f"--time {2 * budget.seconds:.12g}s"
    return f"--rounds {max(2 * budget.rounds, MIN_ROUNDS)}"


def next_steps(results: Results, rows: Sequence[Row]) -> Iterator[str]:
    """Each piece of advice comes once, however many rows it is for. The best comes first."""
    baseline, *others = results.sides
    if coarse := sorted({row.benchmark for row in rows if row.unsure_because == "clock"}):
        yield f"To settle {wording.listed(coarse)}, make a sample longer, or print more digits."
    rows = [row for row in rows if row.unsure_because != "clock"]
    rows = [row for row in rows if not (row.is_withheld or row.is_on_one_side)]
    interleaved = {side.name for side in others if side.runs & baseline.runs}
    if any(row.verdict in verdict.OPEN and row.side in interleaved for row in rows):
        if spent := max(run.plan.budget.seconds or 0 for run in results.runs):
            longer = f"{4 * spent / 60:.12g}m" if 4 * spent % 60 == 0 else f"{4 * spent:.12g}s"
            yield f"To settle the open rows, allow four times as long: bench --time {longer}."
        else:
            latest = results.runs[-1].plan
            yield (
                f"To settle the open rows, go on with them alone: bench --resume {latest.id} "
                f"--max-rounds {4 * max(latest.budget.max_rounds, MIN_ROUNDS)}"
            )
    is_counted = any(r.side in interleaved and (r.counters or r.same_counters) for r in rows)
    if is_counted and baseline.facts("tool.perf") and not baseline.profiles:
        run = results.runs[-1].plan.id
        yield f"To see which functions changed: bench --resume {run} --profile"
    for side in others:
        if drift.between(baseline, side).machine_changed:
            continue
        own = (row for row in rows if row.side == side.name and not row.paired)
        unsure = [row for row in own if row.verdict == "unsure"]
        where = f" of {side.name}" if len(others) > 1 else ""
        if counts := [
            f"{row.more_rounds} for {row.benchmark}" for row in unsure if row.more_rounds
        ]:
            yield (
                f"This many more rounds would settle a row{where}, four times in five: "
                f"{wording.listed(counts, 12)}."
            )
        slow = [row.benchmark for row in unsure if not row.more_rounds]
        if slow and side.name not in interleaved:
            yield (
                f"Even {outlook.STEPS[-1]} more rounds may not settle {wording.listed(slow)}"
                f"{where}. Measure the sides together with bench --sides, if you can."
            )
