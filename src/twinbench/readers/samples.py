"""What every reader of a file of samples yields."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable

# Two sides that differ in one of these facts are not like for like.
SHARED_FACTS = ("cpu", "goos", "goarch", "pkg", "architecture", "processors", "JMH mode")


class FileSample(NamedTuple):
    side: str  # empty where the file names no sides
    round: int
    benchmark: str
    value: float | None
    unit: str  # empty for a failure that concerns all of a benchmark's units
    higher_is_better: bool | None = None  # None unless the file says so
    error: str = ""  # why there is no value
    line: int = 1
    full_name: str = ""  # for where a side has two benchmarks of one name
    facts: Mapping[str, str] = {}  # what the file says of how it was measured
    is_exact: bool = False  # the file says that this measure never varies


def fail(origin: str, line: int, cause: str, hint: str) -> NoReturn:
    raise TwinbenchError(f"{origin}:{line}: {cause}", hint)


def label(text: str) -> str:
    """Another tool's name for something, on one line of a usable length."""
    line = printable(" ".join(text.split())) or "unnamed"
    return line if len(line) <= 190 else f"{line[:94]}...{line[-93:]}"


def numbered(names: Iterable[str]) -> list[str]:
    """The same names, with a number after each that came before."""
    seen: dict[str, int] = {}
    distinct = []
    for name in names:
        seen[name] = seen.get(name, 0) + 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def failed_if_zero(samples: list[FileSample], advice: str) -> list[FileSample]:
    """For the times of one benchmark, from a tool that subtracts its own cost and stops at zero.

    The zeros are the fastest runs, so the others alone would make the benchmark look slow.
    """
    if not (zeros := sum(sample.value == 0 for sample in samples)):
        return samples
    error = f"{zeros} of {len(samples)} times are 0, which is too short to measure; {advice}"
    return [sample._replace(value=None, error=error) for sample in samples]
