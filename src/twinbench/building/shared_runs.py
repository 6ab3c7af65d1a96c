"""A run's files as a bundle holds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from twinbench.core.reporter import Reporter
from twinbench.model import jsonfile
from twinbench.results import old_secrets, profiles
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run


def members(runs: Sequence[Run]) -> dict[str, bytes | Path]:
    """The files of these runs, by their names in a bundle."""
    found: dict[str, bytes | Path] = {}
    for number, run in enumerate(runs, 1):
        run.check_no_links()
        paths = {path.relative_to(run.folder).as_posix(): path for path in run.folder.rglob("*")}
        masked = old_secrets.masked_files(run)
        for name in sorted(filter(runs_on_disk.is_run_file, paths)):
            found[f"runs/{number}/{name}"] = masked.get(name, paths[name])
    return found


def without_profiles(
    files: Mapping[str, bytes | Path], reporter: Reporter
) -> dict[str, bytes | Path]:
    """For a bundle that lacks the user's own files, whose functions a profile would name."""
    kept = {name: file for name, file in files.items() if not profiles.is_profile(name)}
    if len(kept) < len(files):
        reporter.note("The profiles stay out, since they may name functions in your own files.")
    return kept


def without_files(runs: Sequence[Run]) -> dict[str, bytes]:
    """A lock for each run that names its image and packages, and none of the user's files."""
    return {
        f"runs/{number}/lock.json": jsonfile.encode(msgspec.structs.replace(run.lock, files=()))
        for number, run in enumerate(runs, 1)
    }
