"""Begins a run or resumes a saved one, and holds the machine while it is measured.

`begun` and `resumed` are the entry points. Most of this file checks that a resumed run is still the
same experiment, because its old and new samples will be judged together.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.backends.base import Resident
from twinbench.building import build, bundles, environment
from twinbench.compat import baseline, old_secrets
from twinbench.core import assets, command_line, files
from twinbench.core.errors import TwinbenchError
from twinbench.measure import from_flags, secret_values
from twinbench.measure.boots import BootChecks
from twinbench.measure.testbed import Testbed
from twinbench.model import flags, suite_file, work
from twinbench.model import sides as sides_file
from twinbench.model.lock import Lock
from twinbench.model.options import BenchOptions, Budget
from twinbench.model.run_data import Plan
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Selection, Suite, narrow
from twinbench.results import comparable
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work.copies import require_stored

# What a run that has stopped early says before the command that resumes it.
SAVED_SO_FAR = "What was measured is saved. Go on with"


@contextlib.contextmanager
def begun(
    results: Path,
    plan: Plan,
    locked: Lock,
    suite: Selection,
    testbed: Testbed,
    sides_to_hold: Sequence[Side] = (),
    more_files: Mapping[str, bytes] | None = None,
) -> Iterator[Run]:
    """Creates a run's folder and yields the run, with the machine held for its sides.

    A search adds sides to its plan as it goes. It passes `sides_to_hold`, so that the right
    backends are made ready although the plan has no sides yet. `more_files` are saved in the run's
    folder.
    """
    with testbed.holding(locked, sides_to_hold or plan.sides, results):
        records = {
            f"side-{number}.{backend.record_suffix}": text.encode()
            for number, side in enumerate(plan.sides, 1)
            if isinstance(backend := testbed.backend(side.backend), Resident)
            and (text := backend.record(side))
        }
        run = runs_on_disk.create(results, plan, locked, suite, records | dict(more_files or {}))
        with _reporting_the_end(run, testbed.workspace, is_new=True):
            yield run


@contextlib.contextmanager
def resumed(
    run: Run,
    sides_to_hold: Sequence[Side],
    asked: BenchOptions | None,
    budget: Budget,
    workspace: Workspace,
) -> Iterator[Testbed]:
    """Gives a saved run this budget, and yields the testbed with the machine held for the sides.

    Refuses if the run would no longer be the same experiment. `asked` holds the flags that were
    given now. If it is None, the user's files are not compared with the run.
    """
    if workspace.is_dry:
        with workspace.throwaway(workspace.reporter) as spare:
            _check_resumable(run, sides_to_hold, asked, spare)
        workspace.stop_dry_run(f"finish {run.folder}")
    workspace.home.claim()
    testbed = _check_resumable(run, sides_to_hold, asked, workspace)
    runs_on_disk.check_writable(run.folder)
    if asked and (suite := _suite_now(run, asked)):
        run.update_suite(run.suite.with_directions_of(suite))
    build.build_locked(run.lock, workspace)
    with testbed.holding(run.lock, sides_to_hold, run.folder):
        run.update_plan(budget=budget, ran_out=False)
        with _reporting_the_end(run, workspace, is_new=False):
            yield testbed


def require_kind(run: Run, kind: str) -> None:
    """Refuses a run that another command began, and says how to resume it."""
    if run.plan.kind != kind:
        hint = command_line.suggestion("Resume it with", run.plan.kind, "--resume", run.folder)
        raise TwinbenchError(f"{run.folder} is a `{run.plan.kind}` run", hint)


def check_ready(results: Path, workspace: Workspace) -> None:
    """Refuses before any long work if the results or the home folder cannot be written."""
    runs_on_disk.check_writable(results)
    workspace.home.claim()


def refuse_any(run_id: str, **contradicts: object) -> None:
    """Refuses the first flag whose keyword is true, as one that contradicts the resumed run."""
    if flag := next((flag for flag, holds in contradicts.items() if holds), None):
        raise TwinbenchError(
            f"{flags.dashed(flag)} contradicts the flags with which run {run_id} began",
            "Leave it out, or start a new run.",
        )


@contextlib.contextmanager
def _reporting_the_end(run: Run, workspace: Workspace, *, is_new: bool) -> Iterator[None]:
    """Tells the user where the run is saved, or after an error or Ctrl-C how to resume it.

    A new run that was refused before its first boot holds nothing, and is removed.
    """
    try:
        yield
    except BaseException as error:
        if isinstance(error, TwinbenchError) and is_new and not (run.boots or run.plan.invalid):
            files.remove_tree(run.folder)
        elif not run.plan.invalid:
            resume = run.plan.kind, "--resume", run.folder
            workspace.reporter.note(command_line.suggestion(SAVED_SO_FAR, *resume))
        raise
    workspace.reporter.note(f"Saved in {run.folder}")


def _check_resumable(
    run: Run, sides: Sequence[Side], asked: BenchOptions | None, workspace: Workspace
) -> Testbed:
    """Returns the testbed on which a run can go on.

    Refuses if the flags, the user's files or the machine no longer fit the run.
    """
    if run.plan.invalid:
        raise TwinbenchError(
            f"run {run.plan.id} is invalid: {run.plan.invalid}", "Start a new run."
        )
    testbed = Testbed(workspace, run.lock.manifest)
    _refuse_contradictions(run, sides, asked or BenchOptions(), testbed)
    run.check_no_links()
    checks = BootChecks(run, testbed)
    for side in (*sides, *run.plan.sides):
        testbed.resolve(side.as_request(run.lock.manifest.vm))
        checks.check_unchanged(side, testbed.system(side))
    if asked is not None:
        _check_users_files(run, sides, asked, testbed)
    every_side = [*sides, *run.plan.sides]
    benchmarks = run.suite.picked_from or run.suite.benchmarks
    secret_values.read_files_of([run.plan.options], [*every_side, *benchmarks])
    testbed.admit(run.lock, every_side, benchmarks)
    if not workspace.is_dry:
        old_secrets.remove_from(run)
    return testbed


def _refuse_contradictions(
    run: Run, sides: Sequence[Side], asked: BenchOptions, testbed: Testbed
) -> None:
    """Refuses a flag that asks for something else than the run measures."""
    began, measured = run.plan.options, {one.content for one in work.needed_by(run.plan.sides)}
    refuse_any(run.plan.id, **dict.fromkeys(asked.flags_contradicting(began), True))
    # These flags need not repeat what was typed at first, but must fit the run's sides and suite.
    refuse_any(
        run.plan.id,
        only=asked.only and not _selects_the_same(run, asked.only),
        backend=asked.backend not in ("", began.backend)
        and any(side.backend != asked.backend for side in sides),
        vm=asked.vm_current and not all(side.vm_current for side in sides),
        quick=asked.quick and not run.suite.quick,
        label=asked.label and len(sides) > 1,
        work=not (began.git or began.commits)
        and any(testbed.packer.pack(Path(name)).content not in measured for name in asked.work),
    )


def _selects_the_same(run: Run, only: Sequence[str]) -> bool:
    """Whether --only repeats the run's own, or else selects every benchmark of the run."""
    if run.plan.options.only:
        return set(only) == set(run.plan.options.only)
    try:
        return narrow(run.suite.benchmarks, only) == run.suite.benchmarks
    except TwinbenchError:  # it names a benchmark that the run lacks
        return False


def _check_users_files(
    run: Run, sides: Sequence[Side], asked: BenchOptions, testbed: Testbed
) -> None:
    """Refuses if the image, suite or sides that the user's files describe have changed."""
    workspace = testbed.workspace
    if changed := _changed_image_or_suite(run, asked, testbed) or _changed_sides(
        run, asked, testbed
    ):
        raise TwinbenchError(
            f"run {run.plan.id} cannot go on: {changed} changed since it began",
            "Undo that, or start a new run.",
        )
    works = work.needed_by([*sides, *run.suite.benchmarks])
    require_stored(works, workspace)
    if names := ", ".join(dict.fromkeys(one.name for one in works)):
        workspace.reporter.note(
            f"The run goes on with {names} as it was when the run began. Later edits are not "
            "measured."
        )


def _changed_image_or_suite(run: Run, asked: BenchOptions, testbed: Testbed) -> str | None:
    """Returns what has changed in the image or the suite since the run began, or None."""
    now = run
    if asked.bundle:
        shared = bundles.receive(Path(asked.bundle), testbed.workspace)
        now = dataclasses.replace(run, lock=shared.lock)
    elif env := _environment_now(run, asked):
        locked = env.fresh_lock()
        if asked.env and not locked:
            return "the image"
        now = dataclasses.replace(run, lock=locked or run.lock)
    if suite := _suite_now(run, asked):
        names = [item.name for item in run.suite.benchmarks]
        try:
            selection = suite.select(run.lock.builds, quick=run.suite.quick, only=names)
        except TwinbenchError:
            return "the suite"
        selection = baseline.as_measured_in(from_flags.with_build(selection, run.plan.options), run)
        copies = {item.name: item.work for item in run.suite.benchmarks}
        packed = tuple(
            testbed.packer.benchmark(item, run.plan.sides, copies[item.name])
            for item in selection.benchmarks
            if item.name in copies
        )
        began = {item.name: item.definition() for item in run.suite.benchmarks}
        if edited := [item.name for item in packed if item.definition() != began[item.name]]:
            return f"the suite ({', '.join(edited)})"
        now = dataclasses.replace(now, suite=msgspec.structs.replace(selection, benchmarks=packed))
    for mismatch in comparable.mismatches(run, now):
        return (
            f"the suite ({', '.join(mismatch.rows)})" if mismatch.rows else f"the {mismatch.kind}"
        )
    return None


def _changed_sides(run: Run, asked: BenchOptions, testbed: Testbed) -> str | None:
    """Returns what has changed in the sides file since the run began, or None."""
    if not (name := asked.sides or assets.name_if_exists(run.plan.options.sides, "sides", "sides")):
        return None
    began, typed = run.plan.options, sides_file.load(name, backends.REGISTRY)
    if began.vary or began.git:
        # These flags made several sides of each one in the file. Do so again, in the same order.
        commits = [SideRequest(name="")] * max(len(began.git), 1)
        for variants in (
            commits,
            *(flags.convert("vary", v, from_flags.sweep_sides) for v in began.vary),
        ):
            typed = from_flags.crossed(typed, variants or [])
    if len(typed) != len(run.plan.sides):
        return "the number of sides"
    for item, side in zip(typed, run.plan.sides, strict=True):
        # The mirror may have a newer `debian:` kernel by now. The run keeps the one it stored.
        kernel = item.kernel or testbed.backend(side.backend).default_kernel
        if side.kernel and kernel.startswith("debian:"):
            item = msgspec.structs.replace(item, pinned={"kernel": side.kernel})
        if item.work:
            item = msgspec.structs.replace(item, work=testbed.packer.work_of(item, side.work))
        elif began.work or began.git or began.bundle:  # the work came from a flag, not the file
            item = msgspec.structs.replace(item, work=side.work)
        backend = item.backend or side.backend
        now = testbed.resolve(
            msgspec.structs.replace(item, backend=backend, vm_current=side.vm_current)
        )
        now = msgspec.structs.replace(now, vm_defaults=side.vm_defaults)
        if other := [name for name in now.secrets if now.env[name] != side.env.get(name)]:
            return f"the value of {', '.join(other)}"
        if now.settings() != side.settings():
            return "a side's kernel or settings"
    return None


def _suite_now(run: Run, asked: BenchOptions) -> Suite | None:
    """Returns the run's suite as its file is today, or None if that file is not here."""
    began = run.plan.options
    if name := asked.suite or assets.name_if_exists(began.suite, "suite", "suites"):
        return suite_file.load(name)
    has_own_suite = began.suite or began.commands or began.go_bench
    env = None if has_own_suite else _environment_now(run, asked)
    return env.suite() if env else None


def _environment_now(run: Run, asked: BenchOptions) -> environment.Environment | None:
    """Returns the environment that is named now or that the run began with, if it is here."""
    began = run.plan.options
    name = asked.env or assets.name_if_exists(began.env, "env")
    used_default = run.plan.kind != "explain" and not (began.env or began.bundle)
    return environment.find(name or None) if (name or used_default) and not asked.bundle else None
