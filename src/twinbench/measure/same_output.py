"""`--same-output`: failing each sample that prints something else than the baseline's first."""

import itertools

from twinbench.core import privacy
from twinbench.guest.task_progress import Step
from twinbench.results.run import Run


class SameOutput:
    def __init__(self, run: Run) -> None:
        self._baseline = run.plan.sides[0].name if run.plan.sides else ""
        self._digests = {
            sample.benchmark: sample.digest
            for sample in reversed(run.samples)
            if sample.side == self._baseline and sample.digest and not sample.error
        }
        self._texts: dict[str, str | None] = {}

    def checked(self, step: Step, side: str) -> Step:
        """A benchmark that prints its own measurement never prints the same, so it is let be."""
        if step.failure or not (step.digest and step.benchmark.is_timed):
            return step
        row = step.benchmark.metrics()[0].name
        if side == self._baseline and self._digests.setdefault(row, step.digest) == step.digest:
            self._texts[row] = None if step.cut_output else step.output
        if self._digests.get(row, step.digest) == step.digest:
            return step
        other = (
            "its own first sample's" if side == self._baseline else f"that of '{self._baseline}'"
        )
        expected = None if step.cut_output else self._texts.get(row)
        cause = f"its output differs from {other}{_first_difference(expected, step.output)}"
        return step._replace(readings=[cause] * len(step.readings))


def _first_difference(expected: str | None, found: str) -> str:
    """`expected` is None if either output is so long that only its end is at hand."""
    if expected is None:
        return ""
    pairs = itertools.zip_longest(expected.splitlines(), found.splitlines(), fillvalue="")
    for number, (one, other) in enumerate(pairs, 1):
        if one != other and max(len(one), len(other)) <= 100:
            return privacy.printable(f": line {number} is '{other}' in place of '{one}'")
    return ""
