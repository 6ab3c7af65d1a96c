"""The commands that a report suggests: to repeat a run, to resume it, or to settle its rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core import command_line, limits
from twinbench.core.home import Home
from twinbench.model.options import MIN_ROUNDS
from twinbench.report import wording
from twinbench.report.comparison import Row, SplitByKernel
from twinbench.report.warnings import ReportWarning
from twinbench.results import drift
from twinbench.results.pooling import Results, SideResults
from twinbench.results.run import Run
from twinbench.stats import verdict

# The kinds of warning whose remedy is to measure the sides that they name again.
_TO_MEASURE_AGAIN = (
    *("no_host_record", "busy_host", "one_sitting"),
    *("on_battery", "wrong_clock", "backend_remark"),
)


def shared_command(run: Run) -> str:
    """Returns the command that measured a run, without the paths of this user's installation."""
    return command_line.join([command_line.NAME, *_arguments(run)])


def repeat_command(run: Run) -> str:
    """Returns the command for another run like this one, in the same folder of results."""
    return command_line.command(*_arguments(run), *results_flag(run))


def compare_command(run: Run) -> str:
    """Returns the command that compares the runs in this run's folder of results."""
    return command_line.command("compare", *results_flag(run))


def resume_command(run: Run, *flags: str) -> str:
    """Returns the command that resumes a run, or "" for one from a bundle, which cannot go on."""
    if _is_from_bundle(run):
        return ""
    return command_line.command(run.plan.kind, "--resume", run.folder, *flags)


def suggest_resuming(lead: str, run: Run, *flags: str) -> Iterator[str]:
    """Yields the advice to resume a run with these flags, unless it is from a bundle."""
    if not _is_from_bundle(run):
        yield command_line.suggestion(lead, run.plan.kind, "--resume", run.folder, *flags)


def doubling_flag(run: Run) -> tuple[str, str]:
    """Returns the flag, and its value, that makes a resumed run twice as long."""
    budget = run.plan.budget
    if budget.seconds:
        return "--time", f"{2 * budget.seconds:.12g}s"
    return "--rounds", str(max(2 * budget.rounds, MIN_ROUNDS))


def longer_search_flags(run: Run, sides: int) -> list[str]:
    """Returns the flags that raise the limits of a search along this many sides."""
    budget, flags = run.plan.budget, []
    if budget.max_rounds < limits.ROUNDS:
        flags += ["--max-rounds", str(limits.ROUNDS)]
    if budget.seconds or not flags:
        # The steps share --time, so this lets each take as long as the whole search has taken.
        spent = sum(boot.seconds + boot.lead for boot in run.boots.values())
        steps = sides.bit_length() + 2  # one for each halving of the range, and two more
        flags += ["--time", f"{math.ceil(steps * max(budget.seconds or spent, 1))}s"]
    return flags


def with_possible_remedies(
    warnings: Iterable[ReportWarning], sides: Sequence[SideResults]
) -> list[ReportWarning]:
    """Returns the warnings, with no remedy that needs a version which an upgrade replaced."""
    replaced = {side.name for side in sides if any(_is_upgrade(side, other) for other in sides)}

    def remedy(warning: ReportWarning) -> str:
        named = {side.name for side in sides if f"'{side.name}'" in warning.fact}
        if warning.kind in _TO_MEASURE_AGAIN and named and named <= replaced:
            return "That version is no longer installed, so it cannot be measured again."
        if warning.kind == "measured_apart" and replaced:
            return "To find the cause, let the old kernel take turns, or run `explain`."
        return warning.remedy

    return [msgspec.structs.replace(one, remedy=remedy(one)) for one in warnings]


def next_steps(
    results: Results, rows: Sequence[Row], splits: Sequence[SplitByKernel]
) -> Iterator[str]:
    """Yields advice on how to get more from these results, the most useful first.

    Each piece of advice comes once, however many rows it applies to.
    """
    baseline, *others = results.sides
    for run in results.runs:
        if run.damaged_lines:
            yield from suggest_resuming("To take the samples that were lost", run)
    yield from _old_kernel_steps(results, rows, splits)
    if coarse := sorted({row.benchmark for row in rows if row.unsure_because == "clock"}):
        names = wording.row_names(coarse)
        yield f"For a clear answer on {names}, make a sample longer, or print more digits."
    rows = [row for row in rows if row.unsure_because != "clock"]
    rows = [row for row in rows if not (row.is_withheld or row.is_on_one_side)]
    # Only a side that was measured in the same run as the baseline gains from resuming that run,
    # and only while its system is still installed.
    interleaved = {side.name for side in others if side.runs & baseline.runs and not side.fixed}
    if any(row.verdict in verdict.OPEN and row.side in interleaved for row in rows):
        yield from _suggest_more_turns("For a clearer answer", results.runs[-1])
    is_counted = any(r.side in interleaved and (r.counters or r.same_counters) for r in rows)
    if is_counted and baseline.facts("tool.perf") and not baseline.profiles:
        yield from suggest_resuming("To see which functions changed", results.runs[-1], "--profile")
    for side in others:
        if not drift.drift_between(baseline, side).machine_changed:
            own = (row for row in rows if row.side == side.name and not row.paired)
            unsure = [row for row in own if row.verdict == "unsure"]
            if unsure and side.name not in interleaved:
                yield _more_rounds_step(baseline, side, unsure, names_side=len(others) > 1)


def _more_rounds_step(
    baseline: SideResults, side: SideResults, rows: Sequence[Row], *, names_side: bool
) -> str:
    """Returns how to settle unsure rows of a side that did not take turns with the baseline."""
    where = f" on '{side.name}'" if names_side else ""
    is_upgrade = _is_upgrade(baseline, side) or _is_upgrade(side, baseline)
    counts = {row.benchmark: row.more_rounds for row in rows if row.more_rounds}
    if not counts:
        remedy = "Sides that take turns in one run of `bench` can be compared more exactly."
        if is_upgrade:
            remedy = "The earlier version cannot be measured again, which limits the precision."
        names = wording.row_names((row.benchmark for row in rows), 3)
        most = verdict.ADVISED_ROUNDS[-1]
        return f"Even {most} more rounds may give no clear answer for {names}{where}. {remedy}"
    rounds = max(counts.values())
    lead = f"{wording.counted(rounds, 'more round')} would probably give a clear answer for "
    lead += wording.row_names(counts, 3) + where
    measurable = [one for one in (baseline, side) if not one.fixed]
    run = max(
        (r for one in measurable for r, _ in one.origins.values()), key=_started, default=None
    )
    if run is None or _is_from_bundle(run):
        return f"{lead}."
    if measurable[1:]:
        lead += ". Both sides need them. For the one that was measured last"
    return command_line.suggestion(
        lead, *_what_to_measure(run), "--rounds", rounds, *results_flag(run)
    )


def _started(run: Run) -> float:
    return run.plan.started


def _old_kernel_steps(
    results: Results, rows: Sequence[Row], splits: Sequence[SplitByKernel]
) -> Iterator[str]:
    """Yields advice on how to learn the kernel's part of an upgrade, or to learn it better."""
    if not results.runs:
        return
    baseline, latest = results.sides[0], results.runs[-1]
    old, side = latest.plan.old_kernel, max(results.sides, key=lambda s: latest.plan.id in s.runs)
    parts = [
        row for split in splits if latest.plan.id in split.old_kernel.runs for row in split.kernel
    ]
    open_parts = [row for row in parts if row.verdict in verdict.OPEN and not row.is_withheld]
    was_left_out = latest.plan.options.no_old_kernel and _is_upgrade(baseline, side)
    if old and not old.files:
        lead = f"To learn the kernel's part of each change, run 'keep --version {old.version}', and"
        yield from suggest_resuming(lead, latest)
    elif old and (old.problem or old.is_due):
        yield from suggest_resuming("To finish the turns of the old kernel", latest)
    elif any(row.unsure_because != "clock" for row in open_parts):
        yield from _suggest_more_turns("For a clearer answer on the kernel's part", latest)
    elif was_left_out and not splits and any(row.verdict == "unsure" for row in rows):
        words = (word for word in _arguments(latest) if word != "--no-old-kernel")
        lead = "To learn the kernel's part of each change, let the old kernel take turns"
        yield command_line.suggestion(lead, *words, *results_flag(latest))


def _suggest_more_turns(purpose: str, run: Run) -> Iterator[str]:
    """Yields the advice to resume a run for four times as long, with the rows that are open."""
    if spent := run.plan.budget.seconds:
        duration = f"{4 * spent / 60:.12g}m" if 4 * spent % 60 == 0 else f"{4 * spent:.12g}s"
        yield from suggest_resuming(
            f"{purpose}, continue this run for longer", run, "--time", duration
        )
    else:
        rounds = min(4 * max(run.plan.budget.max_rounds, MIN_ROUNDS), limits.ROUNDS)
        lead = f"{purpose}, continue this run with more rounds"
        yield from suggest_resuming(lead, run, "--max-rounds", str(rounds))


def _is_upgrade(before: SideResults, after: SideResults) -> bool:
    """Whether `before` is of a version that the version of `after` has replaced on its host."""
    field = before.fields.version
    is_same_host = before.facts("host.id") == after.facts("host.id")
    is_replaced = before.fixed and not after.fixed
    return is_same_host and is_replaced and before.facts(field) != after.facts(field)


def _arguments(run: Run) -> list[str]:
    """Returns the words after the program's name in the command that measured a run."""
    words, budget = _what_to_measure(run), run.plan.budget
    if budget.finishes_rounds:  # only a default budget has this, so it needs no flag
        return words
    if budget.seconds:
        return [*words, "--time", f"{budget.seconds:.12g}s"]
    words += ["--rounds", str(budget.rounds)]
    if budget.max_rounds > budget.rounds:
        words += ["--max-rounds", str(budget.max_rounds)]
    return words


def _what_to_measure(run: Run) -> list[str]:
    """Returns those words without the ones that say for how long."""
    # A run that repeats a bundle's quick run is quick, although nobody gave it --quick.
    options = msgspec.structs.replace(run.plan.options, quick=run.suite.quick)
    return ["bench", *options.as_arguments()]


def results_flag(run: Run) -> list[str]:
    """Returns the flag that puts a new run into the same folder of results, if one is needed."""
    results = run.folder.parent
    return [] if results == Path("results") else ["--results", str(results)]


def _is_from_bundle(run: Run) -> bool:
    """A bundle's runs are unpacked into a scratch folder, which is removed after the command."""
    return run.folder.is_relative_to(Home().scratches)
