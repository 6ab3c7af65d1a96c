"""Going on with a saved run, unless it would no longer be the same experiment."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.building import environment, share
from twinbench.core import assets
from twinbench.core.errors import TwinbenchError
from twinbench.measure import baseline, flag_sides, own_work, secret_values
from twinbench.measure.boot_checks import BootChecks
from twinbench.measure.testbed import Testbed
from twinbench.model import flags, suite_file, sweep, work
from twinbench.model import sides as sides_file
from twinbench.model.choice import Choice
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Suite, narrow
from twinbench.results import comparable, old_secrets
from twinbench.results.run import Run
from twinbench.sources.work import require_stored
from twinbench.store.workspace import Workspace


def refuse_any(run_id: str, **contradicts: object) -> None:
    """Each keyword is a flag, with whether it asks for something that the run cannot give."""
    if flag := next((flag for flag, holds in contradicts.items() if holds), None):
        raise TwinbenchError(
            f"--{flag.replace('_', '-')} contradicts how run {run_id} began",
            "Leave it out, or start a new run.",
        )


def check(run: Run, sides: Sequence[Side], asked: Choice | None, workspace: Workspace) -> Testbed:
    """Refuses if what is asked now, the user's files or the machine no longer fit the run."""
    if run.plan.invalid:
        raise TwinbenchError(
            f"run {run.plan.id} is invalid: {run.plan.invalid}", "Start a new run."
        )
    testbed = Testbed(workspace, run.lock.manifest)
    _refuse_contradictions(run, sides, asked or Choice(), testbed)
    run.check_no_links()
    checks = BootChecks(run, testbed)
    for side in (*sides, *run.plan.sides):
        testbed.resolve(side.as_request(run.lock.manifest.vm))
        checks.check_unchanged(side, testbed.system(side))
    if asked is not None:
        _check_users_files(run, sides, asked, testbed)
    every_side = [*sides, *run.plan.sides]
    benchmarks = run.suite.picked_from or run.suite.benchmarks
    secret_values.read_files_of([run.plan.choice], [*every_side, *benchmarks])
    testbed.admit(run.lock, every_side, benchmarks)
    if not workspace.is_dry:
        old_secrets.remove_from(run)
    return testbed


def _check_users_files(run: Run, sides: Sequence[Side], asked: Choice, testbed: Testbed) -> None:
    workspace = testbed.workspace
    if changed := _changed_subject(run, asked, testbed) or _changed_sides(run, asked, testbed):
        raise TwinbenchError(
            f"run {run.plan.id} cannot go on: {changed} changed since it began",
            "Undo that, or start a new run.",
        )
    works = work.of([*sides, *run.suite.benchmarks])
    require_stored(works, workspace)
    if names := ", ".join(dict.fromkeys(one.name for one in works)):
        workspace.reporter.note(f"The run goes on in its own copy of {names}, with no later edits.")


def _selects_the_same(run: Run, only: Sequence[str]) -> bool:
    """Whether --only repeats the run's own, or else selects every benchmark of the run."""
    if run.plan.choice.only:
        return set(only) == set(run.plan.choice.only)
    try:
        return narrow(run.suite.benchmarks, only) == run.suite.benchmarks
    except TwinbenchError:  # it names a benchmark that the run lacks
        return False


def _refuse_contradictions(
    run: Run, sides: Sequence[Side], asked: Choice, testbed: Testbed
) -> None:
    began, measured = run.plan.choice, {one.content for one in work.of(run.plan.sides)}
    refuse_any(
        run.plan.id,
        wsl=asked.releases not in ("", began.releases),
        only=asked.only and not _selects_the_same(run, asked.only),
        backend=asked.backend not in ("", began.backend)
        and any(side.backend != asked.backend for side in sides),
        vm=asked.vm_current and not all(side.vm_current for side in sides),
        quick=asked.quick and not run.suite.quick,
        label=asked.label and len(sides) > 1,
        command=asked.commands not in ((), began.commands),
        name=asked.names not in ((), began.names),
        build=asked.build not in ("", began.build),
        git=asked.git not in ((), began.git) or asked.commits not in ("", began.commits),
        vary=asked.vary not in ((), began.vary),
        same_output=asked.same_output and not began.same_output,
        before=asked.before not in ("", began.before),
        warmup=asked.warmup not in (None, began.warmup),
        read=asked.read not in ("", began.read),
        work=not (began.git or began.commits)
        and any(testbed.packer.pack(Path(name)).content not in measured for name in asked.work),
    )


def _environment_now(run: Run, asked: Choice) -> environment.Environment | None:
    began = run.plan.choice
    name = asked.env or assets.still_here(began.env, "env")
    used_default = run.plan.kind != "explain" and not (began.env or began.bundle)
    return environment.find(name or None) if (name or used_default) and not asked.bundle else None


def suite_now(run: Run, asked: Choice) -> Suite | None:
    """The run's suite as its file is today, or None if that file is not here."""
    began = run.plan.choice
    if name := asked.suite or assets.still_here(began.suite, "suite", "suites"):
        return suite_file.load(name)
    env = None if began.suite or began.commands else _environment_now(run, asked)
    return env.suite() if env else None


def _changed_subject(run: Run, asked: Choice, testbed: Testbed) -> str | None:
    """Returns what has changed in the image or the suite since the run began, or None."""
    now = run
    if asked.bundle:
        shared = share.receive(Path(asked.bundle), testbed.workspace)
        now = dataclasses.replace(run, lock=shared.lock)
    elif env := _environment_now(run, asked):
        locked = env.fresh_lock()
        if asked.env and not locked:
            return "the image"
        now = dataclasses.replace(run, lock=locked or run.lock)
    if suite := suite_now(run, asked):
        names = [item.name for item in run.suite.benchmarks]
        try:
            selection = suite.select(run.lock.builds, quick=run.suite.quick, only=names)
        except TwinbenchError:
            return "the suite"
        selection = baseline.with_lengths_of(own_work.with_build(selection, run.plan.choice), run)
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


def _changed_sides(run: Run, asked: Choice, testbed: Testbed) -> str | None:
    if not (name := asked.sides or assets.still_here(run.plan.choice.sides, "sides", "sides")):
        return None
    began, typed = run.plan.choice, sides_file.load(name, backends.REGISTRY)
    if began.vary or began.git:  # each typed side became several, in its order
        commits = [SideRequest(name="")] * max(len(began.git), 1)
        for variants in (commits, *(flags.convert("vary", v, sweep.variants) for v in began.vary)):
            typed = flag_sides.crossed(typed, variants or [])
    if len(typed) != len(run.plan.sides):
        return "the number of sides"
    for item, side in zip(typed, run.plan.sides, strict=True):
        # A `debian:` kernel moves with the mirror, so the run keeps the one that it stored.
        kernel = item.kernel or testbed.backend(side.backend).default_kernel
        if side.kernel and kernel.startswith("debian:"):
            item = msgspec.structs.replace(item, pinned={"kernel": side.kernel})
        if item.work:
            item = msgspec.structs.replace(item, work=testbed.packer.work_of(item, side.work))
        elif began.work or began.git or began.bundle:  # the side had its work from there
            item = msgspec.structs.replace(item, work=side.work)
        backend = item.backend or side.backend
        now = testbed.resolve(
            msgspec.structs.replace(item, backend=backend, vm_current=side.vm_current)
        )
        if other := [name for name in now.secrets if now.env[name] != side.env.get(name)]:
            return f"the value of {', '.join(other)}"
        if now.settings() != side.settings():
            return "a side's kernel or settings"
    return None
