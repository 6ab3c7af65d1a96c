"""Going on with a saved run, unless it would no longer be the same experiment."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath

import msgspec

from twinbench import backends
from twinbench.building import build, environment, share
from twinbench.core import assets, files
from twinbench.core.errors import TwinbenchError
from twinbench.measure.boots import BootRecorder
from twinbench.measure.request import Request
from twinbench.measure.testbed import Testbed
from twinbench.model import sides as sides_file
from twinbench.model import suite_file, work
from twinbench.model.sides import Side
from twinbench.model.suite import Suite, narrow
from twinbench.results import comparable
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.sources.work import require_stored
from twinbench.store.workspace import Workspace

_SUBFOLDERS = {"env": "", "suite": "suites", "sides": "sides"}


@contextlib.contextmanager
def resumable(run: Run, workspace: Workspace) -> Iterator[None]:
    """Says how to go on after a stop. A run that was refused before its first boot is removed."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, TwinbenchError) and run.is_new and not (run.boots or run.plan.invalid):
            files.remove_tree(run.folder)
        elif not run.plan.invalid:
            command = f"{run.plan.kind} --resume {run.folder}"
            workspace.reporter.note(f"What was measured is saved. Go on with: {command}")
        raise
    workspace.reporter.note(f"Saved in {run.folder}")


def check(run: Run, sides: Sequence[Side], request: Request, workspace: Workspace) -> Testbed:
    """Refuses if the flags, the user's files or the machine no longer fit the run."""
    if run.plan.invalid:
        raise TwinbenchError(
            f"run {run.plan.id} is invalid: {run.plan.invalid}", "Start a new run."
        )
    testbed = Testbed(workspace, run.lock.manifest)
    if flag := _contradiction(run, sides, request) or _other_work(run, request, testbed):
        raise TwinbenchError(
            f"--{flag} contradicts how run {run.plan.id} began", "Leave it out, or start a new run."
        )
    run.check_no_links()
    recorder = BootRecorder(run, testbed)
    for side in (*sides, *run.plan.sides):
        testbed.repeat(side, side.name, side.backend)
        recorder.check_unchanged(side, testbed.system(side))
    if not request.reads_files:
        return testbed
    if changed := _changed_subject(run, request, testbed) or _changed_sides(run, request, testbed):
        raise TwinbenchError(
            f"run {run.plan.id} cannot go on: {changed} changed since it began",
            "Undo that, or start a new run.",
        )
    works = work.of([*sides, *run.suite.benchmarks])
    require_stored(works, workspace)
    if names := ", ".join(dict.fromkeys(one.name for one in works)):
        workspace.reporter.note(f"The run goes on in its own copy of {names}, with no later edits.")
    return testbed


def reopen(run: Run, sides: Sequence[Side], request: Request, workspace: Workspace) -> Testbed:
    """Readies the machine for more rounds of a saved run."""
    workspace.home.claim()
    testbed = check(run, sides, request, workspace)
    runs_on_disk.check_writable(run.folder)
    if request.reads_files and (suite := _suite_now(run, request)):
        run.update_suite(run.suite.with_directions_of(suite))
    build.build_locked(run.lock, workspace)
    return testbed


def _selects_the_same(run: Run, only: Sequence[str]) -> bool:
    """Whether --only repeats the run's own, or else selects every benchmark of the run."""
    if "only" in run.plan.flags:
        return set(only) == set(run.plan.flags["only"].split(","))
    try:
        return narrow(run.suite.benchmarks, only) == run.suite.benchmarks
    except TwinbenchError:  # it names a benchmark that the run lacks
        return False


def _contradiction(run: Run, sides: Sequence[Side], request: Request) -> str | None:
    """Returns a flag that asks for something other than what the run measures, or None."""
    plan, is_fixed = run.plan, run.plan.kind != "bench"
    contradicts = {
        "only": request.only and not _selects_the_same(run, request.only),
        "backend": request.backend not in (None, plan.flags.get("backend"))
        and any(side.backend != request.backend for side in sides),
        "vm": request.vm_current and not all(side.vm_current for side in sides),
        "quick": request.quick and not run.suite.quick,
        "label": request.label and (is_fixed or len(sides) > 1),
        "time": request.time and not plan.time,
        "rounds": (plan.time and request.rounds)
        or (is_fixed and request.rounds not in (None, plan.rounds)),
        "max-rounds": (plan.time or is_fixed) and request.max_rounds,
        "threshold": is_fixed and request.threshold not in (None, plan.threshold),
    }
    return next((flag for flag, holds in contradicts.items() if holds), None)


def _other_work(run: Run, request: Request, testbed: Testbed) -> str | None:
    """Returns --command, --before or --work if it is not what the run measures, or None."""
    if flag := request.own.contradiction(run):
        return flag
    measured = {one.content for one in work.of(run.plan.sides)}
    is_same = all(testbed.packer.pack(folder).content in measured for folder in request.own.folders)
    return None if is_same else "work"


def _named(run: Run, flag: str, given: str | None) -> str | None:
    """The file that a flag names now, or else the one that it named when the run began."""
    recorded = run.plan.flags.get(flag, "")
    # We record no absolute path, and one in a stranger's run could name a host to contact.
    if not given and recorded and not PureWindowsPath(recorded).anchor:
        with contextlib.suppress(TwinbenchError):
            if assets.find(recorded, flag, _SUBFOLDERS[flag]).is_file():
                return recorded
    return given


def _environment_now(run: Run, request: Request) -> environment.Environment | None:
    name = _named(run, "env", request.env)
    used_default = run.plan.kind != "explain" and not {"env", "bundle"} & run.plan.flags.keys()
    return environment.find(name) if (name or used_default) and not request.bundle else None


def _suite_now(run: Run, request: Request) -> Suite | None:
    """The run's suite as its file is today, or None if that file is not here."""
    if name := _named(run, "suite", request.suite):
        return suite_file.load(name)
    env = None if {"suite", "command"} & run.plan.flags.keys() else _environment_now(run, request)
    return env.suite() if env else None


def _changed_subject(run: Run, request: Request, testbed: Testbed) -> str | None:
    """Returns what has changed in the image or the suite since the run began, or None."""
    now = run
    if request.bundle:
        now = dataclasses.replace(run, lock=share.receive(request.bundle, testbed.workspace).lock)
    elif env := _environment_now(run, request):
        locked = env.fresh_lock()
        if request.env and not locked:
            return "the image"
        now = dataclasses.replace(run, lock=locked or run.lock)
    if suite := _suite_now(run, request):
        names = [item.name for item in run.suite.benchmarks]
        try:
            selection = suite.select(run.lock.builds, quick=run.suite.quick, only=names)
        except TwinbenchError:
            return "the suite"
        copies = {item.name: item.work for item in run.suite.benchmarks}
        packed = tuple(
            testbed.packer.benchmark(item, run.plan.sides, copies[item.name])
            for item in selection.benchmarks
            if item.name in copies
        )
        now = dataclasses.replace(now, suite=msgspec.structs.replace(selection, benchmarks=packed))
    for mismatch in comparable.mismatches(run, now):
        return (
            f"the suite ({', '.join(mismatch.rows)})" if mismatch.rows else f"the {mismatch.kind}"
        )
    return None


def _changed_sides(run: Run, request: Request, testbed: Testbed) -> str | None:
    if not (name := _named(run, "sides", request.sides)):
        return None
    typed = sides_file.load(name, backends.REGISTRY)
    if len(typed) != len(run.plan.sides):
        return "the number of sides"
    for item, side in zip(typed, run.plan.sides, strict=True):
        # A `debian:` kernel moves with the mirror, so the run keeps the one that it stored.
        kernel = item.kernel or testbed.backend(side.backend).default_kernel
        if side.kernel and kernel.startswith("debian:"):
            item = msgspec.structs.replace(item, pinned={"kernel": side.kernel})
        if item.work:
            item = msgspec.structs.replace(item, work=testbed.packer.work_of(item, side.work))
        elif {"work", "bundle"} & run.plan.flags.keys():  # the side had its work from there
            item = msgspec.structs.replace(item, work=side.work)
        now = testbed.resolve(item, side.backend, vm_current=side.vm_current)
        if now.settings() != side.settings():
            return "a side's kernel or settings"
    return None
