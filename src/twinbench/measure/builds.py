"""The `build` step of a benchmark. It runs once for each side's copy of the work.

A build has a boot of its own, and is not measured. The folder that it leaves comes back as an
archive and goes into the store. The side's later boots unpack that in place of the unbuilt work.
"""

import hashlib
from collections.abc import Sequence

import msgspec

from twinbench.core import compression, limits, privacy, process
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.home import Home
from twinbench.guest import readings, unmeasured
from twinbench.guest.records import StepResult
from twinbench.guest.remedies import remedy_for_machine_fault, remedy_for_missing_in
from twinbench.guest.script import Built
from twinbench.measure.boots import Booter
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work import copies

_TRY_BY_HAND = (
    "A build has only the image's programs, and no network. To try it by hand, open a `shell` "
    "with the same --work or --git."
)


class BuildError(TwinbenchError):
    """The user's own script failed, and nothing shows that the machine was at fault."""


def build(booter: Booter, side: Side) -> None:
    """Builds each folder of the side's work, unless this run has built it already."""
    run, workspace = booter.run, booter.testbed.workspace
    for used, items in _benchmarks_by_work(run, side).items():
        key = _store_key(run, side, used)
        if workspace.store.recall(key):
            continue
        with workspace.reporter.progress(f"Building {side.name}", None, ""):
            built, archives = find_built(run, workspace, [side]), []
            for step in booter.run_unmeasured(side, unmeasured.build_steps(items), built):
                _check_passed(step, side, workspace.home)
                if step.attachment:
                    archives.append(_store_archive(step, side, workspace))
        copies.record_ignored(archives[-1], None, workspace.home)  # so that `clean` finds it
        workspace.store.remember(key, archives[-1])


def find_built(run: Run, workspace: Workspace, sides: Sequence[Side]) -> Built:
    """Returns the archives that `build` has stored for these sides in this run."""
    return {
        (side.name, used): Work(used.name if used else "work", found[0], found[0], 0)
        for side in sides
        for used in _benchmarks_by_work(run, side)
        if (found := workspace.store.recall(_store_key(run, side, used)))
    }


def _benchmarks_by_work(run: Run, side: Side) -> dict[Work | None, list[Benchmark]]:
    """The benchmarks that have a `build`, by the folder of work that they use on this side."""
    found: dict[Work | None, list[Benchmark]] = {}
    for item in run.suite.picked_from or run.suite.benchmarks:
        if item.build:
            found.setdefault(work.used(side, item), []).append(item)
    return found


def _store_key(run: Run, side: Side, used: Work | None) -> str:
    """The key under which the store remembers a build.

    It leaves out the side's command, so sides that differ only in that share one build.
    """
    settings = hashlib.sha256(msgspec.structs.replace(side, command="").settings())
    return f"build {run.plan.id} {run.plan.started} {settings.hexdigest()} {used and used.sha256}"


def _store_archive(step: StepResult, side: Side, workspace: Workspace) -> str:
    """Stores the archive that the step has sent, and returns its hash."""
    with naming_archive(f"what {side.name} built", "Let the build remove what it can."):
        chunks = compression.capped(step.attached(), 2 * limits.WORK_BYTES)
        return workspace.store.add(chunks)[0]


def _check_passed(step: StepResult, side: Side, home: Home) -> None:
    """Raises if the step failed: a BuildError, unless the machine seems to be at fault."""
    if not step.failure:
        return
    errors = readings.visible(step.errors)
    output = process.last_lines(errors or readings.visible(step.output), 10)
    message = (
        f"the build of {side.name} failed: {step.failure}\n{privacy.printable(output)}".rstrip()
    )
    if remedy := remedy_for_machine_fault(step.failure, output, home):
        raise TwinbenchError(message, remedy)
    raise BuildError(message, remedy_for_missing_in(errors) or _TRY_BY_HAND)
