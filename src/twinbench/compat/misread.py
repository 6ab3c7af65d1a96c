"""Stored values that their own output does not give by today's rules, as 12.3 for `12.3k`.

A stored run is never changed. Its logs hold what was printed, so they are read again. That is done
only for samples without a `step`: the release that brought today's rules also began to store it.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import readings
from twinbench.model.suite import Benchmark
from twinbench.results.run import BootSamples, Run

# What a log has in place of a user's name, a host's name, a password or a secret.
_MASK = re.compile(r"<user>|<host>|<secret\b[^>\n]*>|\*\*\*@")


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
    for row, benchmark in run.benchmarks_by_row().items():
        if benchmark.read != "number" or row != benchmark.name:
            continue
        rounds = (by_round for (_, name), by_round in run.by_round().items() if name == row)
        cells = (
            t
            for by_round in rounds
            for in_round in by_round.values()
            for t in in_round.by_part.values()
        )
        forms: dict[str, tuple[str, float]] = {}
        for output, stored in (pair for in_round in cells for pair in _logged(run, row, in_round)):
            # Outputs that differ only in their digits are read alike.
            forms.setdefault(re.sub("[0-9]+| +", "", output), (output, stored))
        if first := next((m for pair in forms.values() if (m := _check(benchmark, *pair))), None):
            yield first


def _logged(run: Run, name: str, in_round: BootSamples) -> Iterator[tuple[str, float]]:
    """Each value that older rules read, with its output, if the log has one for each sample."""
    if all(sample.value is None or sample.resolution is not None for sample in in_round.samples):
        return
    try:
        log = files.read_text(run.log_path(in_round.boot.number), limits.RUN_SAMPLES_BYTES)
    except TwinbenchError:
        return
    step = rf"(?ms)^== {re.escape(name)}: run, exit status [^\n]*\n(.*?)(?=^== \S[^\n]*, exit |\Z)"
    if len(outputs := re.findall(step, log)) == len(in_round.samples):
        for output, sample in zip(outputs, in_round.samples, strict=True):
            if sample.value is not None and sample.resolution is None:
                yield output, sample.value


def _check(benchmark: Benchmark, logged: str, stored: float) -> Misread | None:
    # A log does not mark where the standard output ends and the standard error starts.
    lines = logged.splitlines(keepends=True)
    for output in itertools.chain([logged], lines, itertools.accumulate(lines)):
        with contextlib.suppress(BadValueError):
            if math.isclose(readings.number(output, benchmark.pattern, benchmark.unit), stored):
                return None
    unaltered = _unaltered_end(lines)
    try:
        found, right = readings.reading(unaltered, benchmark.pattern, benchmark.unit)
    except BadValueError as error:
        if unaltered != logged:  # the value may have stood in a line that was altered
            return None
        return Misread(benchmark.name, error.message, stored, math.nan)
    if math.isclose(right, stored):
        return None
    return Misread(benchmark.name, found.text, stored, right)


def _unaltered_end(lines: list[str]) -> str:
    """Returns the lines without a mask, after the last masked line that could have held a value.

    The last match counts, so a value in these lines is the one that the whole output gives.
    """
    kept: list[str] = []
    for line in lines:
        if not _MASK.search(line):
            kept.append(line)
        elif re.search("[0-9]|<secret", line):
            kept.clear()
    return "".join(kept)
