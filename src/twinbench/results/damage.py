"""Finding what a run should hold and does not."""

import contextlib
import time
from pathlib import Path

from twinbench.core.errors import TwinbenchError
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run


def first_gap(run: Run, prefixes: tuple[str, ...]) -> str | None:
    """Describes a missing or incomplete round of a row with one of these prefixes, if any is."""
    rows = [row for row in run.benchmarks_by_row() if row.startswith(prefixes)]
    rounds = run.plan.budget.rounds
    for side in run.plan.sides:
        for row in rows:
            cells = run.cells().get((side.name, row), {})
            if run.plan.has_full_rounds:
                item = run.suite.by_row()[row]
                is_short = any(run.turns_taken(item, n + 1) < item.samples for n in range(rounds))
            else:  # a row gets whichever short rounds suit it
                is_short = len(cells) < rounds
            if is_short:
                return f"{row} lacks a round on '{side.name}'"
            if any(
                len(t.samples) <= t.samples[-1].index
                for c in cells.values()
                for t in c.takes.values()
            ):
                return f"{row} lacks a sample on '{side.name}'"
    return None


def latest_start(folder: Path) -> float:
    """The latest that a run which cannot be read may have started, by whatever is left of it."""
    with contextlib.suppress(TwinbenchError):
        return runs_on_disk.load_plan(folder).started
    with contextlib.suppress(ValueError, OverflowError):
        return time.mktime(time.strptime(folder.name[:15], runs_on_disk.ID_TIME)) + 1
    return folder.stat().st_mtime
