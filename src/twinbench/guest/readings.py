"""From a sample's output to numbers. A doubtful output is a failure, never a number."""

import re

from twinbench.core.errors import BadValueError
from twinbench.guest import printed
from twinbench.model import quantity, units
from twinbench.model.suite import Benchmark, Metric

# perf's units of memory are binary.
_PERF_UNITS = {"GB": 1.0, "MB": 2.0**-10, "KB": 2.0**-20, "bytes": 2.0**-30}


def read(benchmark: Benchmark, output: str, times: str, elapsed: float) -> list[float | str]:
    """For each of the benchmark's rows, its value or the reason that there is none.

    `elapsed` is how long the command ran by the guest's monotonic clock.
    """
    try:
        values = _values(benchmark, output, times, elapsed)
    except BadValueError as error:
        cause = ". ".join(filter(None, (error.message, error.hint))).removesuffix(".")
        return [cause] * len(benchmark.metrics())
    return [_checked(*pair) for pair in zip(benchmark.metrics(), values, strict=True)]


def _checked(metric: Metric, value: float) -> float | str:
    is_true_zero = value == 0 and units.can_be_zero(metric.unit, metric.name)
    if is_true_zero or quantity.SMALLEST <= value <= quantity.LARGEST:
        return value
    return f"it gave {value:g}, which is no measurement; give the benchmark more work"


def _last(pattern: str, text: str, what: str) -> tuple[float, re.Match[str]]:
    """The number in the last match of a line that perf or the timer prints."""
    matches = list(re.finditer(pattern, text, re.ASCII))
    if not matches:
        raise BadValueError(f"it printed no {what}")
    found = quantity.whole(matches[-1][1])
    if not re.fullmatch(r"[0-9.]+", found.text):
        raise BadValueError(f"its {what}, {found.text[:40]!r}, is not a plain number")
    return quantity.value(found, ""), matches[-1]


def _values(benchmark: Benchmark, output: str, times: str, elapsed: float) -> list[float]:
    if benchmark.is_timed:
        names = ("real", "user", "sys")[: len(benchmark.metrics())]
        return [_last(rf"{name} (\S+)", times, f"{name} time")[0] for name in names]
    if benchmark.read == "number":
        return [printed.number(output, benchmark.pattern, benchmark.unit)]
    output = printed.visible(output)
    if benchmark.read == "perf-rate":
        rate, match = _last(r"(?<!\S)(\S+?)d? (GB|MB|KB|bytes)/sec", output, "rate")
        return [rate * _PERF_UNITS[match[2]]]
    total, _ = _last(r"Total time: (\S+) \[sec\]", output, "total time")
    if total > elapsed * 1.05 + 0.1:  # perf uses the wall clock, which can jump in a WSL guest
        raise BadValueError(f"perf counted {total:g} s in a command that ran for {elapsed:.2f} s")
    if benchmark.read == "perf-seconds" or total == 0:
        return [total]
    each, _ = _last(r"(?<!\S)(\S+) usecs/op", output, "time for each operation")
    return [1e6 / each if each else 0.0]
