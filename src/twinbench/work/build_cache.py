"""The builds that are kept between runs.

What a build left is an archive in the store. A `KeptBuild` in the home finds it by a key, which is
a hash of everything that the build depends on (see measure/builds.py).
"""

import contextlib
from pathlib import Path

import msgspec

from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.model import FORMAT, jsonfile
from twinbench.model.lock import Sha256
from twinbench.store.workspace import Workspace
from twinbench.work import copies


class KeptBuild(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    archive: Sha256
    runs: set[str]  # the ids of the runs that used it. `clean --unused` keeps it while one exists


def find(key: str, workspace: Workspace) -> str | None:
    """Returns the hash of the build's archive, or None if it is absent or damaged."""
    kept = _load(_folder(workspace.home) / f"{key}.json")
    return kept.archive if kept and workspace.store.has(kept.archive) else None


def keep(key: str, archive: str, run_id: str, home: Home) -> None:
    """Records that this run uses the stored archive, which is the build for the key."""
    # With an origin, `clean --unused` finds the archive even after its record is lost.
    copies.record_ignored(archive, None, home)
    path = _folder(home) / f"{key}.json"
    earlier = _load(path)
    path.parent.mkdir(exist_ok=True)
    jsonfile.save(
        path, KeptBuild(archive=archive, runs={run_id, *(earlier.runs if earlier else ())})
    )


def records(home: Home) -> dict[Path, KeptBuild | None]:
    """Returns every record by its path. A damaged one is None."""
    return {path: _load(path) for path in files.matching(_folder(home), r"[0-9a-f]{64}\.json")}


def _folder(home: Home) -> Path:
    return home.root / "builds"


def _load(path: Path) -> KeptBuild | None:
    with contextlib.suppress(FileNotFoundError, TwinbenchError):
        return jsonfile.load(path, KeptBuild)
    return None
