"""Letting the kernel from before an upgrade take turns with the new one.

A baseline from before an upgrade differs from a new run by the upgrade, and also by the machine's
drift. But the old kernel was kept, and can still boot. So a run that has such a baseline boots it
in turns with the installed kernel, which shows the kernel's part of each change without any drift.

`for_baseline` decides that for a new run, and `sample` does it. The user did not ask for
the old kernel, so it must never cost them their run: whatever goes wrong with it only ends its
turns, and the installed system then takes what it still lacks alone.
"""

import contextlib
import dataclasses
import functools
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from twinbench.backends.base import Resident, Upgradable
from twinbench.core import errors, privacy
from twinbench.core.errors import TwinbenchError
from twinbench.guest import steps
from twinbench.measure.sampler import duration
from twinbench.measure.schedule import CostModel, seconds_spent
from twinbench.measure.testbed import Testbed
from twinbench.model.run_data import Boot, Fingerprint, OldKernel
from twinbench.model.suite import may_write_anywhere
from twinbench.results import choosing
from twinbench.results.pooling import SideResults
from twinbench.results.run import Run

# The estimate of a run's time assumes this many boots of each kernel in a round, which is what
# the schedule usually takes. A wrong value only makes the estimate worse.
_PRESUMED_BOOTS = 4

# Takes the rounds that a run lacks on its present sides, and calls its argument before each batch.
TakeRounds = Callable[[Callable[[], None]], None]


def for_baseline(new: Run, testbed: Testbed) -> OldKernel | None:
    """Returns the old kernel for a one-sided run that is about to begin, or None if it needs none.

    It is that of the baseline with which the report will compare the run, if that is from another
    version. This also tells the user how long the turns will take.
    """
    [side] = new.plan.sides
    backend = testbed.backend(side.backend)
    # An upgrade does not change the kernel of a side that names its own.
    if new.plan.options.no_old_kernel or not isinstance(backend, Upgradable) or side.kernel:
        return None
    system, field = testbed.system(side), backend.fields.version
    before = _baseline(new, system)
    if not (before and before.settings and before.settings.backend == side.backend):
        return None
    if before.settings.kernel or before.facts(field) in ((), (system[field],)):
        return None
    old, product = OldKernel(version=before.facts(field)[0]), backend.fields.product
    note = testbed.workspace.reporter.note
    if side.vm_current or before.settings.vm_current:
        note(
            f"The {old.name} is not measured, since with --vm current twinbench cannot switch "
            "kernels."
        )
        return None
    with contextlib.suppress(TwinbenchError, OSError):  # `sample` says what is wrong
        old = _with_files(old, new, testbed)
        note(
            f"The baseline is from {product} {old.version}. Its kernel takes turns with the new "
            "one, to show how much of each change is due to the kernel. "
            f"{_time_needed(new, before)} --no-old-kernel leaves it out."
        )
    return old


def sample(run: Run, testbed: Testbed, take_rounds: TakeRounds) -> None:
    """Takes a run's rounds: in turns with its old kernel if it has one, and then without it.

    After turns in which all went well, no round is left to take. An error only ends the turns. If
    it was not the old kernel's fault, it comes again without that kernel, and then stops the run.
    """
    problem = ""
    if run.plan.old_kernel and run.plan.old_kernel.is_due:
        try:
            with errors.explaining_os_errors():
                run.update_plan(old_kernel=_with_files(run.plan.old_kernel, run, testbed))
                with _keeping_benchmarks(run), as_a_side(run):
                    take_rounds(functools.partial(_refuse_after_hang, run, len(run.samples)))
        except TwinbenchError as error:
            if run.plan.invalid:
                raise
            problem = _shareable(error.message, run, testbed)
            testbed.workspace.reporter.note(
                f"The run goes on without the old kernel: {error.message}\n{error.hint}".rstrip()
            )
    take_rounds(lambda: None)
    if run.plan.old_kernel and run.plan.old_kernel.is_due:
        _update(run, is_due=False, problem=problem)


def on_resume(run: Run, *, is_wanted: bool) -> None:
    """Lets a resumed run's old kernel take the turns that it lacks, even after a problem."""
    if not (old := run.plan.old_kernel):
        return
    if is_wanted:
        _update(run, is_due=True, problem="")
    elif old.is_due:
        _update(run, is_due=False, problem="--no-old-kernel was given")


@contextlib.contextmanager
def as_a_side(run: Run) -> Iterator[None]:
    """Adds the old kernel to the run's sides for this block, unless that has had a problem."""
    if run.plan.old_kernel and not run.plan.old_kernel.problem:
        run.plan = msgspec.structs.replace(run.plan, sides=run.plan.all_sides)
    try:
        yield
    finally:
        run.plan = msgspec.structs.replace(run.plan, sides=run.plan.own_sides)


def _update(run: Run, **changes: object) -> None:
    assert run.plan.old_kernel
    run.update_plan(old_kernel=msgspec.structs.replace(run.plan.old_kernel, **changes))


def _baseline(new: Run, system: Fingerprint) -> SideResults | None:
    """Returns the side with which the report will compare a run that has no samples yet."""
    # The choice depends on the run's host, which only a boot records.
    name = new.plan.sides[0].name
    boot = Boot(number=1, side=name, round=1, started=new.plan.started, fingerprint=system)
    try:
        found = choosing.from_folder(
            new.folder.parent, latest=dataclasses.replace(new, boots={1: boot})
        )
    except TwinbenchError:  # no earlier run compares with it
        return None
    return next((side for side in found.sides if not side.is_old_kernel), None)


def _with_files(old: OldKernel, run: Run, testbed: Testbed) -> OldKernel:
    """Returns the old kernel with its files in the store. Raises if they are missing or damaged.

    They always come from what this machine has kept, since a resumed run may be a stranger's.
    """
    backend = testbed.backend(run.plan.sides[0].backend)
    if not isinstance(backend, Upgradable):
        raise TwinbenchError(f"the {run.plan.sides[0].backend} backend keeps no kernels")
    files = testbed.kernels.pin(backend.version_kernel.format(old.version), Path(), "")
    if any(files.get(role) != file for role, file in old.files.items()):
        raise TwinbenchError("the kept kernel is not the one that the run began with")
    return msgspec.structs.replace(old, files=files)


def _shareable(message: str, run: Run, testbed: Testbed) -> str:
    """Returns an error as a line to save with the run. It may name the user's distros."""
    if isinstance(backend := testbed.backend(run.plan.sides[0].backend), Resident):
        for name in sorted(backend.private_names(), key=len, reverse=True):
            message = re.sub(rf"\b{re.escape(name)}\b", "<name>", message)
    return privacy.shareable_line(message)


@contextlib.contextmanager
def _keeping_benchmarks(run: Run) -> Iterator[None]:
    """Puts back the benchmarks that the block skipped only because the old kernel lacks something.

    A benchmark that one side cannot run is skipped on all, but the comparison with the
    baseline needs it.
    """
    before, old = run.suite.benchmarks, run.plan.all_sides[-1]
    try:
        yield
    finally:
        suite, blame = run.suite, f"on side '{old.name}'"
        skipped = {name: why for name, why in suite.skipped.items() if not why.startswith(blame)}
        now = {item.name: item for item in suite.benchmarks}
        kept = tuple(now.get(item.name, item) for item in before if item.name not in skipped)
        if skipped != suite.skipped:
            run.update_suite(msgspec.structs.replace(suite, benchmarks=kept, skipped=skipped))


def _refuse_after_hang(run: Run, earlier_samples: int) -> None:
    """Raises if a benchmark has hung or crashed the guest under the old kernel alone.

    That would probably happen again in each boot, and take a whole timeout each time.
    """
    installed, old = run.plan.sides
    hung = [one for one in run.samples[earlier_samples:] if steps.is_hang_or_crash(one.error)]
    on_both = {one.benchmark for one in hung if one.side == installed.name}
    for one in hung:
        if one.side == old.name and one.benchmark not in on_both:
            hint = f"Its output is in {run.log_path(one.boot)}"
            raise TwinbenchError(f"{one.benchmark} failed on that kernel: {one.error}", hint)


def _time_needed(new: Run, before: SideResults) -> str:
    """Returns a sentence on how long the run will take, from the times of the baseline's run."""
    budget = new.plan.budget
    if budget.seconds:
        return f"The two kernels share the {duration(budget.seconds)}."
    run, name = list(before.origins.values())[-1]
    costs, boots = CostModel(run, [name]), [b for b in run.boots.values() if b.side == name]
    known = [(item, cost) for item in new.suite.benchmarks if (cost := costs.cost(item))]
    if known:
        booting = costs.overhead()
        work = sum(cost.seconds_for(item.samples) for item, cost in known)
    else:  # an older release saved only the times of whole boots
        whole = seconds_spent(boots) / len({boot.round for boot in boots})
        work = min(statistics.fmean(boot.seconds_in_benchmarks for boot in boots), whole)
        booting = whole - work
    is_divided = new.plan.method.divides_rounds and not all(
        map(may_write_anywhere, new.suite.benchmarks)
    )
    alone = budget.rounds * (work + booting)
    both = 2 * budget.rounds * (work + booting * (_PRESUMED_BOOTS if is_divided else 1))
    more = (
        ", and longer if some results are still unsure" if budget.max_rounds > budget.rounds else ""
    )
    return f"That takes about {_rough(both)} instead of {_rough(alone)}{more}."


def _rough(seconds: float) -> str:
    return f"{round(seconds / 60)} min" if seconds >= 90 else f"{max(round(seconds), 1)} s"
