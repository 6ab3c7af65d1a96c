"""Choosing the runs and rows to compare, from a results folder, named runs or sample files.

Each entry point returns `Results`. `only` holds the patterns of `--only`, and `baseline` names the
side that comes first. `force` accepts results that are not comparable, and records why they are not
in `Results.forced`.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from twinbench.compat import misread
from twinbench.core import command_line
from twinbench.core.errors import TwinbenchError
from twinbench.model import suite
from twinbench.results import comparable, hosts, importing, pooling
from twinbench.results import run as runs_on_disk
from twinbench.results.pooling import Results
from twinbench.results.run import Run, latest_start


def from_folder(
    folder: Path,
    only: Sequence[str] = (),
    *,
    latest: Run | Sequence[Run] = (),
    force: bool = False,
    baseline: str | None = None,
) -> Results:
    """Returns the results of the runs in a results folder that belong with the newest one.

    If a host's newest run has several sides, it is used alone. Otherwise that host's one-sided runs
    are used together. A run or row that is not comparable with the newer runs is left out, and
    `Results.left_out` says why.

    `latest` gives the runs to treat as the newest. Then only their hosts are considered.
    """
    given = [latest] if isinstance(latest, Run) else list(latest)
    usable, left_out, unusable = _load_all(folder, given)
    if not given and not usable:
        raise TwinbenchError(
            f"there are no runs to compare in {folder}"
            + "".join(f"\n    {name}: {why}" for name, why in left_out.items()),
            "Measure with `bench` first. Or say where the results are, with --run, --results or "
            "--samples.",
        )
    used = list(given) or [usable.pop()]
    representatives, newest_by_host = (
        comparable.representative_runs(used),
        {hosts.host_id(run): run for run in used},
    )
    for run in reversed(usable):  # where two runs disagree, the newer one stays
        mismatches = [
            mismatch for newer in representatives for mismatch in comparable.mismatches(run, newer)
        ]
        mismatches = [mismatch for mismatch in mismatches if not (force and mismatch.can_be_forced)]
        if hosts.host_id(run) in newest_by_host:
            reason = _why_unrelated(run, newest_by_host[hosts.host_id(run)])
        elif given:
            reason = "it is from another host; `compare` combines hosts"
        else:
            reason = _why_unrelated_on_other_host(run, used[0], force=force)
        if reason := reason or next((m.reason for m in mismatches if not m.rows), ""):
            left_out[run.plan.id] = reason
            continue
        edited = [row for mismatch in mismatches for row in mismatch.rows]
        if names := dict.fromkeys(run.benchmarks_by_row()[row].name for row in edited):
            left_out[f"{', '.join(names)} of {run.plan.id}"] = "defined differently there"
        wrong = [] if force else list(misread.misread_values(run))
        left_out |= {f"{one.row} of {run.plan.id}": one.cause for one in wrong}
        used.append(run.without([*edited, *(one.row for one in wrong)]))
        representatives = comparable.representative_runs([*representatives, used[-1]])
        newest_by_host.setdefault(hosts.host_id(run), run)
    used.sort(key=lambda run: run.plan.started)
    newer = [path.name for path in unusable if latest_start(path) >= used[-1].plan.started]
    results = from_runs(used, only, force=force, baseline=baseline)
    return dataclasses.replace(results, left_out=left_out, newer_unusable=[] if given else newer)


def from_runs(
    runs: Sequence[Run],
    only: Sequence[str] = (),
    *,
    force: bool = False,
    baseline: str | None = None,
) -> Results:
    """Returns the results of exactly these runs. Raises an error if they are not comparable."""
    if searches := [run for run in runs if run.plan.kind == "bisect"]:
        raise TwinbenchError(
            f"{searches[0].folder} is a `bisect` run, whose sides did not all take turns",
            command_line.suggestion(
                "For its report, run", "bisect", "--resume", searches[0].folder
            ),
        )
    rows = list(dict.fromkeys(row for run in runs for row in run.benchmarks_by_row()))
    unwanted = set(rows) - set(suite.matching(rows, only))
    runs = [run.without(unwanted) for run in runs]
    problems = [
        f"run {run.plan.id} is invalid: {run.plan.invalid}" for run in runs if run.plan.invalid
    ]
    problems += [
        f"in {wrong.row} of run {run.plan.id}, {wrong.cause}"
        for run in runs
        for wrong in misread.misread_values(run)
    ]
    for one, other in itertools.combinations_with_replacement(
        comparable.representative_runs(runs), 2
    ):
        for mismatch in comparable.mismatches(one, other):
            if not mismatch.can_be_forced:
                message = f"runs {one.plan.id} and {other.plan.id}: {mismatch.reason}"
                raise TwinbenchError(message, "Measure both the same way.")
            problems.append(mismatch.reason)
    problems = list(dict.fromkeys([*problems, *hosts.unlike_experiments(runs)]))
    if problems and not force:
        raise TwinbenchError(
            f"these results are not comparable: {'; '.join(problems)}",
            "Measure every side with the same lock and suite, or choose the benchmarks that match "
            "with --only. To compare them anyway, add --force; the report then begins with a "
            "warning.",
        )
    found = hosts.pool(runs, baseline)
    if not (found.sides or found.hosts):
        hint = command_line.suggestion("Go on with", "bench", "--resume", runs[-1].folder)
        raise TwinbenchError("no benchmark was finished in these runs", hint)
    return dataclasses.replace(found, forced=problems)


def from_samples(
    paths: Sequence[Path],
    only: Sequence[str] = (),
    *,
    force: bool = False,
    baseline: str | None = None,
) -> Results:
    """Returns the results in files of samples, which are CSV or the output of another tool."""
    read, left_out = importing.without_copies(importing.load(paths))
    sides, samples = importing.combine(read)
    wanted = set(suite.matching(list(dict.fromkeys(s.benchmark for s in samples)), only))
    samples = [sample for sample in samples if sample.benchmark in wanted]
    if (problems := importing.conflicting_facts(samples)) and not force:
        raise TwinbenchError(
            f"these results are not comparable: {'; '.join(problems)}",
            "Measure every side on the same machine, and save each in a file of its own. To "
            "compare them anyway, add --force; the report then begins with a warning.",
        )
    is_from_tool = not all(file.is_csv for file in read)
    few_process_rows = importing.rows_of_few_processes(samples) if is_from_tool else set()
    if few_process_rows and not force:
        left_out["repetitions as rounds"] = importing.ONE_PROCESS
    elif few_process_rows:
        samples = list(importing.as_rounds(samples, few_process_rows))
        problems.append(
            "repetitions in one process count as rounds, so the intervals are too narrow"
        )
    return dataclasses.replace(
        hosts.with_baseline(pooling.from_file_samples(sides, samples), baseline),
        forced=problems,
        left_out=left_out,
        not_interleaved=is_from_tool,
    )


def _load_all(folder: Path, loaded: Sequence[Run]) -> tuple[list[Run], dict[str, str], list[Path]]:
    """Loads the runs in a folder, except those in `loaded`.

    Returns the usable runs, oldest first; the reason why each other run is left out; and the
    folders of the runs that are damaged, invalid or empty.
    """
    unusable: list[Path] = []
    usable: list[Run] = []
    left_out: dict[str, str] = {}
    for path in sorted({*runs_on_disk.folders(folder)} - {run.folder for run in loaded}):
        try:
            run = runs_on_disk.load(path)
        except TwinbenchError as error:
            left_out[path.name] = f"{error.message}. {error.hint}"
            unusable.append(path)
            continue
        if run.plan.kind == "explain":
            left_out[path.name] = "it is an `explain` run"
        elif run.plan.kind == "bisect":
            left_out[path.name] = "it is a `bisect` run"
        elif run.plan.invalid or not run.has_results():
            left_out[path.name] = run.plan.invalid or "it finished no benchmark"
            unusable.append(path)
        elif not any(run.is_copy_of(other) for other in loaded):
            usable.append(run)
    oldest_first = sorted(runs_on_disk.without_duplicates(usable), key=lambda run: run.plan.started)
    return oldest_first, left_out, unusable


def _why_unrelated_on_other_host(run: Run, latest: Run, *, force: bool) -> str | None:
    """Returns why another host's newest run does not belong with the latest run, or None."""
    if len(latest.plan.sides) == 1:
        return _why_unrelated(run, latest)
    if {side.name for side in run.plan.sides} != {side.name for side in latest.plan.sides}:
        return "it is from another host, and has other sides than the latest run"
    return None if force else next(iter(hosts.unlike_experiments([latest, run])), None)


def _why_unrelated(run: Run, latest: Run) -> str | None:
    """Returns why a run cannot be a "before" for the latest run, or None if it can."""
    if len(latest.plan.sides) > 1:
        return "the latest run has several sides, so it stands alone"
    if len(run.plan.sides) > 1:
        return "it has several sides"
    if not run.benchmarks_by_row().keys() & latest.benchmarks_by_row().keys():
        return "it shares no benchmark with the latest run"
    return None
