"""Whether a run may give its guests a shared folder or a connection without asking."""

import contextlib

from twinbench.building import provenance
from twinbench.core import assets
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.model import manifest, suite_file
from twinbench.model.lock import Lock
from twinbench.model.manifest import Manifest
from twinbench.results.run import Run
from twinbench.sources import overlay


def foreign_part(run: Run) -> str:
    """Returns what in this run may be a stranger's, or "" if only twinbench's own code runs.

    Names count for nothing here, since anyone can call a suite `everyday`.
    """
    if run.plan.choice.bundle:
        return "The image comes from a bundle"
    if run.plan.choice.env.lower().endswith(".json"):
        return "The image comes from a lock alone"
    if not _holds_only_published_files(run.lock):
        return "The image holds files from neither its distro nor twinbench"
    if not provenance.is_vouched_for(run.lock, Home()):
        return "The lock is not known to have been made on this machine"
    shipped = map(manifest.load, (assets.ROOT / "envs").glob("*.yaml"))
    if _own_hashes(run.lock.manifest).difference(*map(_own_hashes, shipped)):
        return "The manifest chooses an archive by a hash of its own"
    if any(side.work for side in run.plan.sides):
        return "A side brings a folder of work"
    if any(side.command for side in run.plan.sides):
        return "A side brings a command"
    built_in = suite_file.load(str(assets.ROOT / "envs" / "suites" / "everyday.yaml"))
    known = (*built_in.standard, *built_in.quick)
    if any(item not in known for item in (*run.suite.benchmarks, *run.suite.picked_from)):
        return "The suite is not the built-in `everyday`"
    return ""


def _own_hashes(read: Manifest) -> set[str]:
    """An archive that is stored under such a hash is used without asking its publisher."""
    return {*read.base.sha256.values(), *(read.go.sha256.values() if read.go else ())}


def _holds_only_published_files(locked: Lock) -> bool:
    with contextlib.suppress(TwinbenchError):
        return not locked.imported and set(locked.files) <= set(overlay.shipped(locked.manifest))
    return False
