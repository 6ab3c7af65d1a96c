"""Describes the runs in a folder, for the `list` command and for a bare `--resume`."""

import datetime
from pathlib import Path

from twinbench.core import command_line
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError, explaining_os_errors
from twinbench.report import from_results
from twinbench.report.run_list import Listed, RunList, State
from twinbench.results import judging, pooling
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run, first_gap, has_interrupted_profile, latest_start
from twinbench.search import bisect_report, explain_report

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def runs_in(results: Path) -> RunList:
    """Returns an entry for each run, the oldest first. A damaged run is listed as damaged."""
    if results.is_file():
        raise TwinbenchError(f"{results} is not a folder", "Name the folder that holds the runs.")
    oldest_first = sorted(runs_on_disk.folders(results), key=latest_start)
    return RunList(runs=list(map(_entry, oldest_first)))


def _entry(folder: Path) -> Listed:
    try:
        with explaining_os_errors():
            run = runs_on_disk.load(folder)
            sides, state, conclusion = _findings(run)
    except TwinbenchError as error:
        return _damaged_entry(folder, error)
    if run.damaged_lines:
        state = "damaged"
        conclusion = (
            f"{counted(run.damaged_lines, 'line')} of its samples cannot be read. {conclusion}"
        )
    return Listed(
        id=folder.name,
        folder=str(folder),
        date=_date(run.plan.started),
        kind=run.plan.kind,
        sides=sides,
        rounds=max(map(len, run.by_round().values()), default=0),
        state=state,
        conclusion=conclusion,
    )


def _findings(run: Run) -> tuple[list[str], State, str]:
    """Returns the names of a run's sides, its state, and its conclusion in words."""
    sides = [run.plan.label or side.name for side in run.plan.sides]
    resume = command_line.suggestion("To finish it", run.plan.kind, "--resume", run.folder)
    if run.plan.invalid:
        return sides, "invalid", f"It does not count: {run.plan.invalid}"
    if run.plan.kind == "explain":
        from twinbench.search import explain

        if (outcome := explain.replay(run)) is None:
            return [], "unfinished", resume
        found = explain_report.build_report(*outcome)
        return [found.baseline, found.side], "finished", found.summary
    if run.plan.kind == "bisect":
        from twinbench.search import bisect

        sides = bisect.saved_plan(run).sides
        if (searched := bisect.replay(run)) is None:
            return sides, "unfinished", resume
        return sides, "finished", bisect_report.build_report(*searched).summary
    if not run.has_results():
        return sides, "unfinished", f"No benchmark was finished. {resume}"
    results, threshold = pooling.from_runs([run]), run.plan.threshold
    # Passing the judged rows skips the slow estimate of how many more rounds would settle them.
    comparison = from_results.comparison(results, threshold, judging.judge(results, threshold))
    if first_gap(run, ("",)) or has_interrupted_profile(run):
        return sides, "unfinished", f"{comparison.summary} {resume}"
    return sides, "finished", comparison.summary


def _damaged_entry(folder: Path, error: TwinbenchError) -> Listed:
    """Returns the entry of a run that cannot be loaded, with what its plan still tells."""
    try:
        plan = runs_on_disk.load_plan(folder)
    except TwinbenchError:
        plan = None
    return Listed(
        id=folder.name,
        folder=str(folder),
        date=_date(latest_start(folder)),
        kind=plan.kind if plan else None,
        sides=[plan.label or side.name for side in plan.sides] if plan else [],
        rounds=None,
        state="damaged",
        conclusion=f"{error.message}. {error.hint}",
    )


def _date(seconds: float) -> str:
    """Formats a Unix time. It is clamped first, because a damaged run may hold any number."""
    moment = _EPOCH + datetime.timedelta(seconds=min(max(seconds, 0), 1e11))
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
