"""Sending benchmarks to boots by what they use, and skipping those that cannot run."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from twinbench.core.errors import TwinbenchError
from twinbench.guest.access import LackingError
from twinbench.measure import consent, order
from twinbench.measure.boots import BootRecorder
from twinbench.measure.testbed import Testbed
from twinbench.model import uses
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run

Turns = Mapping[str, Sequence[Sequence[int]]]


class Dispatcher:
    """A benchmark that one side cannot run leaves the run's suite, and so is skipped on all."""

    def __init__(self, run: Run, testbed: Testbed, recorder: BootRecorder) -> None:
        self._run = run
        self._testbed = testbed
        self._recorder = recorder
        self._has_asked = False

    def skip_what_cannot_run(self, sides: Sequence[Side]) -> None:
        self._skip_unsupported(sides)
        self._ask_once()

    def boot(
        self,
        sides: Sequence[Side],
        number: int,
        benchmarks: Sequence[Benchmark],
        turns: Turns | None = None,
        deadline: float = math.inf,
    ) -> None:
        """Like `BootRecorder.boot`, in as many boots as the benchmarks need."""
        self.skip_what_cannot_run([*self._run.plan.sides, *sides])
        for sharing, part, own_turns in self._parts(sides, number, benchmarks, turns or {}):
            while (part := self._remaining(part)) and time.monotonic() < deadline:
                try:
                    self._recorder.boot(sharing, number, part, own_turns, deadline)
                    break
                except LackingError as error:
                    if not self._using(error.use):
                        raise
                    self._skip_on(sharing[0], error.use, error.reason)

    def _parts(
        self, sides: Sequence[Side], number: int, benchmarks: Sequence[Benchmark], turns: Turns
    ) -> Iterator[tuple[Sequence[Side], list[Benchmark], Turns]]:
        apart = self._testbed.backend(sides[0].backend).boots_apart
        groups: dict[str, list[Benchmark]] = {}
        for item in benchmarks:
            if item.uses != uses.VM_START:
                groups.setdefault(item.uses if item.uses in apart else "", []).append(item)
                continue
            # A start is one sample of one side, and nothing else in its boot may bear on it.
            for index in order.of(len(sides), number - 1, self._run.plan.seed):
                yield [sides[index]], [item], {item.name: [[0]]} if turns else {}
        for group in groups.values():
            yield sides, group, turns

    def _remaining(self, benchmarks: Sequence[Benchmark]) -> list[Benchmark]:
        kept = {item.name for item in self._run.suite.benchmarks}
        return [item for item in benchmarks if item.name in kept]

    def _using(self, *used: str) -> list[Benchmark]:
        every = (*self._run.suite.benchmarks, *self._run.suite.picked_from)
        return list({item.name: item for item in every if item.uses in used}.values())

    def _skip_unsupported(self, sides: Sequence[Side]) -> None:
        for use in uses.ALL:
            for side in sides if self._using(use) else ():
                if reason := self._testbed.backend(side.backend).lacks(use, side):
                    self._skip_on(side, use, reason)
                    break

    def _ask_once(self) -> None:
        wanting = self._using(*uses.NEED_CONSENT)
        if wanting and not self._has_asked and (foreign := consent.foreign_part(self._run)):
            gifts = dict.fromkeys(uses.NEED_CONSENT[item.uses] for item in wanting)
            try:
                self._testbed.workspace.confirm(
                    f"{foreign}, and its guest would get {' and '.join(gifts)}. Allow that?"
                )
            except TwinbenchError:
                if self._run.samples:  # an earlier command has begun it with these benchmarks
                    raise
                reason = f"{foreign}, so access to the host needs your consent; --yes gives it"
                self._skip(wanting, reason[0].lower() + reason[1:])
        self._has_asked = True

    def _skip_on(self, side: Side, use: str, reason: str) -> None:
        items, cells = self._using(use), self._run.cells()
        if any((side.name, item.metrics()[0].name) in cells for item in items):
            raise TwinbenchError(
                f"on side '{side.name}', {reason}", "It worked earlier in this run, so try again."
            )
        is_alone = len(self._run.plan.sides) == 1
        self._skip(items, reason if is_alone else f"on side '{side.name}', {reason}")

    def _skip(self, items: Sequence[Benchmark], reason: str) -> None:
        suite, names = self._run.suite, [item.name for item in items]
        kept = tuple(item for item in suite.benchmarks if item.name not in names)
        if not kept:
            every = dict.fromkeys([*suite.skipped.values(), reason])
            raise TwinbenchError(
                f"no benchmark is left to run: {'; '.join(every)}",
                "Choose other benchmarks, or another backend.",
            )
        self._run.update_suite(
            msgspec.structs.replace(
                suite,
                benchmarks=kept,
                picked_from=tuple(item for item in suite.picked_from if item.name not in names),
                skipped=suite.skipped | dict.fromkeys(names, reason),
            )
        )
        self._testbed.workspace.reporter.note(f"Skipping {', '.join(names)}: {reason}.")
