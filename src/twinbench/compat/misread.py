"""Finding stored values that an older release measured or read wrongly.

A stored run is never changed, so its faults are found whenever it is compared. There are two:

- A number was misread, such as 12.3 for `12.3k`. The logs hold what was printed, so
`misread_values` reads them again by today's rules. It does that only for samples without a
resolution, because the release that brought those rules also began to store the resolution. - A
script was timed together with the traps that watched its pipelines.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.core import files, limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import pipelines, readings
from twinbench.model.suite import Benchmark
from twinbench.results.run import BootSamples, Run

# What a log has in place of a user's name, a host's name, a password or a secret.
_MASK = re.compile(r"<user>|<host>|<secret\b[^>\n]*>|\*\*\*@")


class Misread(NamedTuple):
    """A stored value that differs from what its logged output gives today."""

    row: str
    text: str  # the number as it was printed, or the error if today's rules refuse the output
    stored: float
    right: float  # the value by today's rules, or NaN if they refuse the output

    @property
    def cause(self) -> str:
        if math.isnan(self.right):
            return f"an older twinbench stored {self.stored:g}, although {self.text}"
        values = f"as {self.stored:g} instead of {self.right:g}"
        return f"an older twinbench stored {self.text!r} {values}"


def misread_values(run: Run) -> Iterator[Misread]:
    """Yields the first misread value of each row that has one."""
    for row, benchmark in run.benchmarks_by_row().items():
        if benchmark.read != "number" or row != benchmark.name:
            continue
        rounds = (by_round for (_, name), by_round in run.by_round().items() if name == row)
        boots = (
            in_boot
            for by_round in rounds
            for in_round in by_round.values()
            for in_boot in in_round.by_part.values()
        )
        forms: dict[str, tuple[str, float]] = {}
        for output, stored in (
            pair for in_boot in boots for pair in _logged_outputs(run, row, in_boot)
        ):
            # Outputs that differ only in their digits are read alike.
            forms.setdefault(re.sub("[0-9]+| +", "", output), (output, stored))
        if first := next(
            (m for pair in forms.values() if (m := _misreading(benchmark, *pair))), None
        ):
            yield first


def timed_with_traps(run: Run, benchmark: Benchmark, script: str, side: str) -> str | None:
    """Returns why a benchmark's times are unfit, if they include traps. Otherwise returns None.

    `script` is what the benchmark ran on the named side. Only a script with pipelines got traps.
    """
    if run.plan.timed_with_traps and benchmark.is_timed and pipelines.has_pipelines(script):
        cause = f"an older twinbench timed its own checks of the pipelines on '{side}'"
        return f"{cause}; measure it again"
    return None


def _logged_outputs(run: Run, name: str, in_boot: BootSamples) -> Iterator[tuple[str, float]]:
    """Yields the logged output and the stored value of each sample that older rules read.

    It yields nothing unless the log has exactly one output for each sample.
    """
    if all(sample.value is None or sample.resolution is not None for sample in in_boot.samples):
        return
    try:
        log = files.read_text(run.log_path(in_boot.boot.number), limits.RUN_SAMPLES_BYTES)
    except TwinbenchError:
        return
    pattern = (
        rf"(?ms)^== {re.escape(name)}: run, exit status [^\n]*\n(.*?)(?=^== \S[^\n]*, exit |\Z)"
    )
    if len(outputs := re.findall(pattern, log)) == len(in_boot.samples):
        for output, sample in zip(outputs, in_boot.samples, strict=True):
            if sample.value is not None and sample.resolution is None:
                yield output, sample.value


def _misreading(benchmark: Benchmark, logged: str, stored: float) -> Misread | None:
    """Returns how a stored value differs from its output. None if it is right, or may be right."""
    # A log does not mark where the standard output ends and the standard error starts. So the
    # value is accepted if the whole text, any one line, or any first lines give it.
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
