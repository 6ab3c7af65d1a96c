"""The `build` step of a benchmark. It runs once for each side's copy of the work.

A build has a boot of its own, and is not measured. The folder that it leaves comes back as an
archive and goes into the store. The side's later boots unpack that in place of the unbuilt work.

A run remembers its own builds, so that it never changes to another one. Other runs find them in
work/build_cache.py, by `_cache_key`. A build that had a secret may have copied it into any file, so
its archive lasts only as long as the command.
"""

import hashlib
import re
from collections.abc import Sequence

import msgspec

from twinbench import __version__
from twinbench.core import compression, limits, privacy, process
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.home import Home
from twinbench.guest import readings, unmeasured
from twinbench.guest.records import StepResult
from twinbench.guest.remedies import remedy_for_machine_fault, remedy_for_missing_in
from twinbench.guest.script import Built
from twinbench.measure import toolchain_check
from twinbench.measure.boots import Booter
from twinbench.measure.toolchain_check import Shortfall
from twinbench.model import masking, work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work import build_cache

_TRY_BY_HAND = (
    "A build has only the image's programs, and no network. To try it by hand, open a `shell` "
    "with the same --work or --git."
)
_NO_REPOSITORY = (
    "The copy of a folder has no .git. With --git . or a commit it has one, for version stamps."
)


class BuildError(TwinbenchError):
    """The user's own script failed, and nothing shows that the machine was at fault."""

    def __init__(self, side: Side, cause: str, hint: str) -> None:
        super().__init__(f"the build of {side.name} failed: {cause}", hint)
        self.cause = cause


def build(booter: Booter, side: Side) -> None:
    """Builds each folder of the side's work, unless this run or an earlier one has built it.

    It first tells the user if the image lacks a toolchain that the work asks for.
    """
    run, workspace = booter.run, booter.testbed.workspace
    lacking = _check_toolchains(booter, side)
    for used, items in _benchmarks_by_work(run, side).items():
        run_key = _run_key(run, side, used)
        if workspace.store.recall(run_key):
            continue
        steps = unmeasured.build_steps(items)
        if masking.masks_in(side.env, steps) or any(step.secrets for step in steps):
            archive = _run_steps(booter, side, steps, lacking, temporary=True)
            workspace.note_once("A build that is given a secret is not kept for later runs.")
        else:
            key = _cache_key(booter, side, used, steps)
            if kept := build_cache.find(key, workspace):
                # A search can use dozens of them, and says so only once.
                whose = "s of earlier runs" if run.plan.kind == "bisect" else f" of {side.name}"
                workspace.note_once(f"Using the kept build{whose}.")
            archive = kept or _run_steps(booter, side, steps, lacking, temporary=False)
            build_cache.keep(key, archive, run.plan.id, workspace.home)
        workspace.store.remember(run_key, archive)


def find_built(run: Run, workspace: Workspace, sides: Sequence[Side]) -> Built:
    """Returns the archives that `build` has stored for these sides in this run."""
    return {
        (side.name, used): Work(used.name if used else "work", found[0], found[0], 0)
        for side in sides
        for used in _benchmarks_by_work(run, side)
        if (found := workspace.store.recall(_run_key(run, side, used)))
    }


def _benchmarks_by_work(run: Run, side: Side) -> dict[Work | None, list[Benchmark]]:
    """The benchmarks that have a `build`, by the folder of work that they use on this side."""
    found: dict[Work | None, list[Benchmark]] = {}
    for item in run.suite.picked_from or run.suite.benchmarks:
        if item.build:
            found.setdefault(work.used(side, item), []).append(item)
    return found


def _run_key(run: Run, side: Side, used: Work | None) -> str:
    """The key under which the store remembers a build of this run.

    It leaves out the side's command, so sides that differ only in that share one build.
    """
    settings = hashlib.sha256(msgspec.structs.replace(side, command="").settings())
    return f"build {run.plan.id} {run.plan.started} {settings.hexdigest()} {used and used.sha256}"


def _cache_key(booter: Booter, side: Side, used: Work | None, steps: Sequence[Benchmark]) -> str:
    """Returns a hash of everything that can change a build.

    The side, the work and the steps go in whole, except for the fields that are known to make no
    difference. So a field that is added to one of them counts. The work's archive holds its git
    stamps, and the order of its files' times.
    """
    replace, backend = msgspec.structs.replace, booter.testbed.backend(side.backend)
    system = booter.testbed.system(side)
    parts = (
        __version__,  # for the variables and folders that twinbench gives a guest
        booter.run.lock.image.sha256,
        # A build may look at the machine, as `-march=native` and `make -j$(nproc)` do.
        [system.get(field) for field in (*backend.fields.identity(), "host.cpu")],
        backend.processors(side),
        replace(side, name="side", command="", work=None),
        replace(used, name="work", title="") if used else None,
        [replace(step, timeout=1, needs=(), work=None) for step in steps],
    )
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def _check_toolchains(booter: Booter, side: Side) -> list[Shortfall]:
    """Shows and returns what the image lacks for the side. Raises if that is certain to fail it."""
    lacking = list(toolchain_check.shortfalls(booter, side))
    if fatal := next((one for one in lacking if one.is_fatal), None):
        # A search that is under way skips the side. At its start, a better image is the remedy.
        if booter.run.samples:
            raise BuildError(side, fatal.message, fatal.remedy)
        raise TwinbenchError(f"on side '{side.name}', {fatal.message}", fatal.remedy)
    for one in lacking:
        booter.testbed.workspace.note_once(
            f"{one.message}. A command that needs it may fail.\n{one.remedy}"
        )
    return lacking


def _run_steps(
    booter: Booter,
    side: Side,
    steps: Sequence[Benchmark],
    lacking: Sequence[Shortfall],
    *,
    temporary: bool,
) -> str:
    """Runs a build in a boot of its own, stores the folder that it left, and returns that hash."""
    workspace, archives = booter.testbed.workspace, []
    with workspace.reporter.progress(f"Building {side.name}", None, ""):
        for step in booter.run_unmeasured(side, steps, find_built(booter.run, workspace, [side])):
            _check_passed(step, side, lacking, workspace.home)
            if step.attachment:
                with naming_archive(f"what {side.name} built", "Let the build remove what it can."):
                    chunks = compression.capped(step.attached(), 2 * limits.WORK_BYTES)
                    archives.append(workspace.store.add(chunks, temporary=temporary)[0])
    return archives[-1]


def _check_passed(step: StepResult, side: Side, lacking: Sequence[Shortfall], home: Home) -> None:
    """Raises if the step failed: a BuildError, unless the machine seems to be at fault."""
    if not step.failure:
        return
    errors = readings.visible(step.errors)
    output = process.last_lines(errors or readings.visible(step.output), 10)
    cause = f"{step.failure}\n{privacy.printable(output)}".rstrip()
    error = BuildError(side, cause, _remedy(step.benchmark.run, errors, lacking))
    if remedy := remedy_for_machine_fault(step.failure, output, home):
        raise TwinbenchError(error.message, remedy)
    raise error


def _remedy(script: str, errors: str, lacking: Sequence[Shortfall]) -> str:
    """Returns the likeliest remedy for a build script that failed with this standard error."""
    for one in lacking:
        if re.search(rf"\b{one.program}\b", f"{script}\n{errors}"):
            return f"{one.message}. {one.remedy}"
    usual = _NO_REPOSITORY if "not a git repository" in errors else _TRY_BY_HAND
    return remedy_for_missing_in(errors) or usual
