"""Beginning a run, or going on with one, with the machine held for it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from twinbench.backends.abilities import Resident
from twinbench.building import build
from twinbench.core import command_line, files
from twinbench.core.errors import TwinbenchError
from twinbench.measure import resume
from twinbench.measure.testbed import Testbed
from twinbench.model.budget import Budget
from twinbench.model.choice import Choice
from twinbench.model.lock import Lock
from twinbench.model.run_data import Plan
from twinbench.model.sides import Side
from twinbench.model.suite import Selection
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


def require_kind(run: Run, kind: str) -> None:
    if run.plan.kind != kind:
        hint = command_line.suggestion("Resume it with", run.plan.kind, "--resume", run.folder)
        raise TwinbenchError(f"{run.folder} is a `{run.plan.kind}` run", hint)


def check_ready(results: Path, workspace: Workspace) -> None:
    runs_on_disk.check_writable(results)
    workspace.home.claim()


@contextlib.contextmanager
def begun(
    results: Path,
    plan: Plan,
    locked: Lock,
    suite: Selection,
    testbed: Testbed,
    held: Sequence[Side] = (),
    more_files: Mapping[str, bytes] | None = None,
) -> Iterator[Run]:
    """`held` stands for the sides, where they join the plan only later."""
    with testbed.holding(locked, held or plan.sides):
        records = {
            f"side-{number}.{backend.record_suffix}": text.encode()
            for number, side in enumerate(plan.sides, 1)
            if isinstance(backend := testbed.backend(side.backend), Resident)
            and (text := backend.record(side))
        }
        run = runs_on_disk.create(results, plan, locked, suite, records | dict(more_files or {}))
        with _resumable(run, testbed.workspace, is_new=True):
            yield run


@contextlib.contextmanager
def resumed(
    run: Run, held: Sequence[Side], asked: Choice | None, budget: Budget, workspace: Workspace
) -> Iterator[Testbed]:
    """Refuses if it would no longer be the same experiment."""
    if workspace.is_dry:
        with workspace.throwaway(workspace.reporter) as spare:
            resume.check(run, held, asked, spare)
        workspace.stop_dry_run(f"finish {run.folder}")
    workspace.home.claim()
    testbed = resume.check(run, held, asked, workspace)
    runs_on_disk.check_writable(run.folder)
    if asked and (suite := resume.suite_now(run, asked)):
        run.update_suite(run.suite.with_directions_of(suite))
    build.build_locked(run.lock, workspace)
    with testbed.holding(run.lock, held):
        run.update_plan(budget=budget, ran_out=False)
        with _resumable(run, workspace, is_new=False):
            yield testbed


@contextlib.contextmanager
def _resumable(run: Run, workspace: Workspace, *, is_new: bool) -> Iterator[None]:
    """Says how to go on after a stop. A run that was refused before its first boot is removed."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, TwinbenchError) and is_new and not (run.boots or run.plan.invalid):
            files.remove_tree(run.folder)
        elif not run.plan.invalid:
            command = command_line.command(run.plan.kind, "--resume", run.folder)
            workspace.reporter.note(f"What was measured is saved. Go on with: {command}")
        raise
    workspace.reporter.note(f"Saved in {run.folder}")
