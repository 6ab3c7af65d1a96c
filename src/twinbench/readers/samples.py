"""The sample that every reader returns, and the helpers that readers share."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable

# The facts that must be equal on all sides for a comparison to be fair.
SHARED_FACTS = ("cpu", "goos", "goarch", "pkg", "architecture", "processors", "JMH mode")


class FileSample(NamedTuple):
    """One measured value, or one failure, as a file states it.

    Samples with the same `round` on one side are not independent: they may come from one process.
    """

    side: str  # empty where the file names no sides
    round: int
    benchmark: str
    value: float | None
    unit: str  # empty for a failure that concerns all of a benchmark's units
    higher_is_better: bool | None = None  # None unless the file says so
    error: str = ""  # why there is no value
    line: int = 1
    full_name: str = ""  # used instead of `benchmark` if a side has two of that name
    facts: Mapping[str, str] = {}  # what the file says of how it was measured
    is_exact: bool = False  # the file says that this measure never varies


def fail(origin: str, line: int, cause: str, hint: str) -> NoReturn:
    """Raises the error for a fault on one line of the file `origin`."""
    raise TwinbenchError(f"{origin}:{line}: {cause}", hint)


def label(text: str) -> str:
    """Returns a name from another tool as one printable line, shortened in the middle if it is
    long.
    """
    line = printable(" ".join(text.split())) or "unnamed"
    return line if len(line) <= 190 else f"{line[:94]}...{line[-93:]}"


def numbered(names: Iterable[str]) -> list[str]:
    """Makes names distinct: a repeated `x` becomes `x (2)`, then `x (3)`."""
    seen: dict[str, int] = {}
    distinct = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def failed_if_zero(samples: list[FileSample], advice: str) -> list[FileSample]:
    """Marks all samples of one benchmark as failed if any of its times is zero.

    Some tools subtract their own overhead, and report zero when nothing is left. Dropping only the
    zeros would drop the fastest runs, and make the benchmark look slower than it is.
    """
    if not (zeros := sum(sample.value == 0 for sample in samples)):
        return samples
    error = f"{zeros} of {len(samples)} times are 0, which is too short to measure; {advice}"
    return [sample._replace(value=None, error=error) for sample in samples]
