"""The `build` step: done once for each side's copy of the work, and kept for its later boots."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import msgspec

from twinbench.core import compression, limits, privacy, process
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.core.home import Home
from twinbench.guest import readings, unmeasured
from twinbench.guest.records import StepResult
from twinbench.guest.script import Built
from twinbench.guest.steps import remedy_for_machine_fault, remedy_for_missing_in
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work import copies

UnmeasuredRunner = Callable[[Side, Sequence[Benchmark]], Iterator[StepResult]]
_TRY_BY_HAND = (
    "A build has only the image's programs, and no network. To try it by hand, open a `shell` "
    "with the same --work or --git."
)


class BuildError(TwinbenchError):
    """The user's own script failed, and nothing shows that the machine was at fault."""


class Builds:
    def __init__(self, run: Run, workspace: Workspace) -> None:
        self._run, self._workspace = run, workspace

    def kept(self, sides: Sequence[Side]) -> Built:
        return {
            (side.name, used): Work(used.name if used else "work", found[0], found[0], 0)
            for side in sides
            for used in self._by_work(side)
            if (found := self._workspace.store.recall(self._receipt(side, used)))
        }

    def make(self, side: Side, run_unmeasured: UnmeasuredRunner) -> None:
        """Builds what is not kept. Sides that differ only in their command share one build."""
        for used, items in self._by_work(side).items():
            store, reporter = self._workspace.store, self._workspace.reporter
            if store.recall(self._receipt(side, used)):
                continue
            with reporter.progress(f"Building {side.name}", None, ""):
                built = run_unmeasured(side, unmeasured.building(items))
                steps = (_passed(step, side, self._workspace.home) for step in built)
                *_, sha256 = [self._stored(step, side) for step in steps if step.attachment]
            copies.record_ignored(sha256, None, self._workspace.home)
            store.remember(self._receipt(side, used), sha256)

    def _stored(self, step: StepResult, side: Side) -> str:
        with naming_archive(f"what {side.name} built", "Let the build remove what it can."):
            chunks = compression.capped(step.attached(), 2 * limits.WORK_BYTES)
            return self._workspace.store.add(chunks)[0]

    def _by_work(self, side: Side) -> dict[Work | None, list[Benchmark]]:
        found: dict[Work | None, list[Benchmark]] = {}
        for item in self._run.suite.picked_from or self._run.suite.benchmarks:
            if item.build:
                found.setdefault(work.used(side, item), []).append(item)
        return found

    def _receipt(self, side: Side, used: Work | None) -> str:
        settings = hashlib.sha256(msgspec.structs.replace(side, command="").settings())
        plan = self._run.plan
        return f"build {plan.id} {plan.started} {settings.hexdigest()} {used and used.sha256}"


def _passed(step: StepResult, side: Side, home: Home) -> StepResult:
    if not step.failure:
        return step
    errors = readings.visible(step.errors)
    said = process.last_lines(errors or readings.visible(step.output), 10)
    message = f"the build of {side.name} failed: {step.failure}\n{privacy.printable(said)}".rstrip()
    if remedy := remedy_for_machine_fault(step.failure, said, home):
        raise TwinbenchError(message, remedy)
    raise BuildError(message, remedy_for_missing_in(errors) or _TRY_BY_HAND)
