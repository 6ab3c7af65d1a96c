"""The rosters, jobs and copies of work that the home keeps for runs which are gone."""

import functools
import itertools
from pathlib import Path

import msgspec

from twinbench.core import files, limits
from twinbench.fleet.protocol import RUN_ID
from twinbench.maintenance import named
from twinbench.maintenance.named import Named
from twinbench.sources import stored_work
from twinbench.store.workspace import Workspace


class _Member(msgspec.Struct):
    run: str


class _Roster(msgspec.Struct):
    """Only what the rosters of every version have."""

    results: str
    members: list[_Member]


def find(in_use: Named, workspace: Workspace) -> dict[str, list[Path]]:
    """Returns the paths of each, under its description for the user."""
    root, runs = workspace.home.root, set(in_use.runs)
    unused: dict[str, list[Path]] = {}
    kept: list[Path] = []  # files that may name a copy of work
    for path in files.matching(root / "rosters", rf"{RUN_ID}\.json"):
        if own_runs := _runs_if_needed(path, in_use):
            runs |= own_runs
            kept.append(path)
        else:
            both = path, path.with_suffix(".lock")
            unused[f"the roster {path.stem}"] = list(filter(Path.exists, both))
    for job in files.matching(root / "jobs", RUN_ID):
        # A controller removes the job when it has collected the samples.
        has_samples = any(p.stat().st_size for p in job.glob(f"results/{job.name}/samples.jsonl"))
        if has_samples:
            workspace.reporter.note(f"Kept, since its samples may not have been collected: {job}")
        if has_samples or job.name in runs:
            kept += [*job.glob("*.json"), *job.glob("results/*/*.json")]
        else:
            unused[f"the job {job.name}"] = [job]
    texts = (path.read_text("latin-1") for path in kept)
    return unused | _work(in_use.hashes.union(*map(named.hashes_in, texts)), workspace)


def _runs_if_needed(path: Path, in_use: Named) -> set[str]:
    """A roster is needed while one of its runs is where it was written, or was moved to here."""
    try:
        roster = msgspec.json.decode(files.read_capped(path, limits.JSON_BYTES), type=_Roster)
    except msgspec.MsgspecError:
        return {path.stem}
    runs = {member.run for member in roster.members}
    is_needed = runs & in_use.runs or any(Path(roster.results, run).exists() for run in runs)
    return runs if is_needed else set()


def _work(hashes: set[str], workspace: Workspace) -> dict[str, list[Path]]:
    """Unlike an image, a copy cannot be made again. So the runs where it was made count too."""

    @functools.cache
    def named_below(folder: str) -> set[str]:
        return named.below(Path(folder), workspace).hashes if Path(folder).is_dir() else set()

    unused = {}
    for path in stored_work.stored(workspace.home):
        elsewhere = map(named_below, stored_work.origin(path.name, workspace.home).used_in)
        if not any(path.name in found for found in itertools.chain([hashes], elsewhere)):
            both = path, stored_work.origin_path(path.name, workspace.home)
            unused[f"the copy of work sha256:{path.name}"] = list(filter(Path.exists, both))
    return unused
