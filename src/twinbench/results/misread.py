"""Stored values that their own output does not give by today's rules, as 12.3 for `12.3k`.

A stored run is never changed. Its logs hold what was printed, so they are read again.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench import __version__
from twinbench.core import files, limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import printed
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run, Take


class Misread(NamedTuple):
    row: str
    text: str  # as it was printed; or, where that is now refused, the cause
    stored: float
    right: float  # NaN where the output is now refused

    @property
    def cause(self) -> str:
        if math.isnan(self.right):
            return f"an older twinbench stored {self.stored:g}, although {self.text}"
        values = f"as {self.stored:g} instead of {self.right:g}"
        return f"an older twinbench stored {self.text!r} {values}"


def in_run(run: Run) -> Iterator[Misread]:
    """The first such value of each row."""
    if run.plan.twinbench == __version__:
        return
    for row, benchmark in run.benchmarks_by_row().items():
        if benchmark.read != "number" or row != benchmark.name:
            continue
        rounds = (by_round for (_, name), by_round in run.cells().items() if name == row)
        cells = (
            t for by_round in rounds for cell in by_round.values() for t in cell.takes.values()
        )
        forms: dict[str, tuple[str, float]] = {}
        for output, stored in (pair for cell in cells for pair in _logged(run, row, cell)):
            # Outputs that differ only in their digits are read alike.
            forms.setdefault(re.sub("[0-9]+| +", "", output), (output, stored))
        if first := next((m for pair in forms.values() if (m := _check(benchmark, *pair))), None):
            yield first


def _logged(run: Run, name: str, cell: Take) -> Iterator[tuple[str, float]]:
    """Each value with its output, if the log has one output for each sample."""
    try:
        log = files.read_text(run.log_path(cell.boot.number), limits.SAMPLES_BYTES)
    except TwinbenchError:
        return
    step = rf"(?ms)^== {re.escape(name)}: run, exit status [^\n]*\n(.*?)(?=^== \S[^\n]*, exit |\Z)"
    if len(outputs := re.findall(step, log)) == len(cell.samples):
        for output, sample in zip(outputs, cell.samples, strict=True):
            if sample.value is not None:
                yield output, sample.value


def _check(benchmark: Benchmark, logged: str, stored: float) -> Misread | None:
    # A log does not mark where the standard output ends and the standard error starts.
    lines = logged.splitlines(keepends=True)
    for output in itertools.chain([logged], lines, itertools.accumulate(lines)):
        with contextlib.suppress(BadValueError):
            if math.isclose(printed.number(output, benchmark.pattern, benchmark.unit), stored):
                return None
    try:
        found, right = printed.reading(logged, benchmark.pattern, benchmark.unit)
    except BadValueError as error:
        return Misread(benchmark.name, error.message, stored, math.nan)
    return Misread(benchmark.name, found.text, stored, right)
