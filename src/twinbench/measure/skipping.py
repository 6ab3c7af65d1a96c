"""Skipping the benchmarks that cannot run, or that the user does not allow."""

from collections.abc import Sequence

import msgspec

from twinbench.core.errors import TwinbenchError
from twinbench.guest.access import LackingError
from twinbench.measure import consent
from twinbench.measure.testbed import Testbed
from twinbench.model.sides import Side
from twinbench.model.suite import NEED_CONSENT, USES, Benchmark
from twinbench.results.run import Run


class Skipper:
    """Removes benchmarks from a run's suite, and records the reason for the report.

    A benchmark's `uses` names something that it needs from the backend, such as a shared folder. If
    one side cannot have that, the benchmark is skipped on all, since there is nothing to compare.
    """

    def __init__(self, run: Run, testbed: Testbed) -> None:
        self._run = run
        self._testbed = testbed
        self._has_asked = False

    def check(self, sides: Sequence[Side]) -> None:
        """Skips what is known before a boot not to run. The first call may ask for consent."""
        self._skip_unsupported([*self._run.plan.sides, *sides])
        if not self._has_asked:
            self._ask_to_reach_host(sides)
            self._has_asked = True

    def skip_for(self, error: LackingError, side: Side) -> None:
        """Skips the benchmarks that use something which a boot has just found to be lacking."""
        if not self._using(error.use):
            raise error
        self._skip_on(side, error.use, error.reason)

    def _using(self, *used: str) -> list[Benchmark]:
        every = (*self._run.suite.benchmarks, *self._run.suite.picked_from)
        return list({item.name: item for item in every if item.uses in used}.values())

    def _skip_unsupported(self, sides: Sequence[Side]) -> None:
        for use in USES:
            for side in sides if self._using(use) else ():
                if reason := self._testbed.backend(side.backend).lacks(use, side):
                    self._skip_on(side, use, reason)
                    break

    def _ask_to_reach_host(self, sides: Sequence[Side]) -> None:
        if not (wanting := self._using(*NEED_CONSENT)):
            return
        used = list(dict.fromkeys(item.uses for item in wanting))
        try:
            consent.to_reach_host(self._run, sides, used, self._testbed.workspace)
        except TwinbenchError:
            # A resumed run began with these benchmarks, so it must not go on without them.
            if self._run.samples:
                raise
            foreign = consent.why_not_built_in(self._run)
            reason = f"{foreign}, so access to the host needs your consent; --yes gives it"
            self._skip(wanting, reason[0].lower() + reason[1:])

    def _skip_on(self, side: Side, use: str, reason: str) -> None:
        """Skips the benchmarks with this `uses`. Raises if they ran on this side before."""
        items, by_round = self._using(use), self._run.by_round()
        if any((side.name, item.metrics()[0].name) in by_round for item in items):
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
