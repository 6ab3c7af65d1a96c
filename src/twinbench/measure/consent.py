"""Whether a run may give its guests a shared folder or a connection without asking."""

import contextlib

from twinbench.core import assets
from twinbench.core.errors import TwinbenchError
from twinbench.model import suite_file
from twinbench.model.lock import Lock
from twinbench.results.run import Run
from twinbench.sources import overlay


def foreign_part(run: Run) -> str:
    """Returns what in this run may be a stranger's, or "" if only twinbench's own code runs.

    Names count for nothing here, since anyone can call a suite `everyday`.
    """
    if "bundle" in run.plan.flags:
        return "The image comes from a bundle"
    if run.plan.flags.get("env", "").lower().endswith(".json"):
        return "The image comes from a lock alone"
    if not _holds_only_published_files(run.lock):
        return "The image holds files from neither its distro nor twinbench"
    if any(side.work for side in run.plan.sides):
        return "A side brings a folder of work"
    built_in = suite_file.load(str(assets.ROOT / "envs" / "suites" / "everyday.yaml"))
    known = (*built_in.standard, *built_in.quick)
    if any(item not in known for item in (*run.suite.benchmarks, *run.suite.picked_from)):
        return "The suite is not the built-in `everyday`"
    return ""


def _holds_only_published_files(locked: Lock) -> bool:
    with contextlib.suppress(TwinbenchError):
        return not locked.imported and set(locked.files) <= set(overlay.shipped(locked.manifest))
    return False
