"""From a sample's output to numbers. A doubtful output is a failure, never a number."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

from twinbench.core import privacy
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import long_output, patterns, printed
from twinbench.model import masking, quantity, units
from twinbench.model.quantity import Quantity
from twinbench.model.suite import Benchmark, Metric

# perf's units of memory are binary.
_PERF_UNITS = {"GB": 1.0, "MB": 2.0**-10, "KB": 2.0**-20, "bytes": 2.0**-30}
# The kernel divides a process's time into user and system time by ticks, of at most this length.
_TICK = 0.01
_MICROSECOND = 1e-6
_STOPWATCH_SECONDS = 0.1  # more than the stopwatch needs to start and to end


class Reading(NamedTuple):
    value: float | str  # or the reason that there is none
    resolution: float = 0  # the step of the clock or of the printed digits, in the same unit
    line: str = ""  # of the output


WholeOutput = Callable[[], Iterator[bytes]]


def read(benchmark: Benchmark, output: str, times: str, elapsed: float) -> list[float | str]:
    return [reading.value for reading in in_full(benchmark, output, times, elapsed)]


def in_full(
    benchmark: Benchmark, output: str, times: str, elapsed: float, whole: WholeOutput | None = None
) -> list[Reading]:
    """One for each of the benchmark's metrics.

    `elapsed` is how long the command ran by the guest's monotonic clock. `whole` gives all of the
    standard output, where `output` is only its end.
    """
    if benchmark.reported:
        return [in_full(part, output, times, elapsed, whole)[0] for part in benchmark.parts()]
    try:
        if benchmark.is_timed:
            found = _times(times, len(benchmark.metrics()))
        elif benchmark.read == "number":
            found = [_last_number(benchmark, output, whole)]
        else:
            how, text = benchmark.read, printed.visible(output)
            found = [_masked(lambda text: _from_perf(how, text, elapsed), text)]
    except BadValueError as error:
        return [Reading(as_cause(error))] * len(benchmark.metrics())
    return [_checked(*pair) for pair in zip(benchmark.metrics(), found, strict=True)]


def _masked(read: Callable[[str], Reading], output: str) -> Reading:
    """The number as it was printed, and its line with a mask for each secret."""
    found, masked = masking.read_twice(read, output)
    return found._replace(line=masked.line if masked and masked.value == found.value else "")


def as_cause(error: BadValueError | TwinbenchError) -> str:
    """An error and its remedy, as the cause of a failed sample."""
    return ". ".join(filter(None, (error.message, error.hint))).removesuffix(".")


def _checked(metric: Metric, reading: Reading) -> Reading:
    value = float(reading.value)
    is_true_zero = value == 0 and units.can_be_zero(metric.unit, metric.name)
    if is_true_zero or quantity.SMALLEST <= value <= quantity.LARGEST:
        return reading
    cause = f"it gave {value:g}, which is no measurement; give the benchmark more work"
    return Reading(cause, line=reading.line)


def _line(text: str, position: int) -> str:
    """Of a long line, the part around the position."""
    left, right = text[:position].rpartition("\n")[2], text[position:].partition("\n")[0]
    return privacy.printable((left[-100:] + right[:100]).expandtabs(1).strip())


def _last(pattern: str, text: str, what: str) -> tuple[float, float, re.Match[str]]:
    """The number in the last match of a line that perf or the timer prints, and its step."""
    matches = list(re.finditer(pattern, text, re.ASCII))
    if not matches:
        raise BadValueError(f"it printed no {what}")
    found = quantity.whole(matches[-1][1])
    if not re.fullmatch(r"[0-9.]+", found.text):
        raise BadValueError(f"its {what}, {found.text[:40]!r}, is not a plain number")
    step = 10.0 ** -len(found.text.partition(".")[2])
    return quantity.value(found, ""), step, matches[-1]


def _times(times: str, rows: int) -> list[Reading]:
    real, step, _ = _last(r"real (\S+)", times, "real time")
    if stopwatch := re.search(r"nanoseconds (\d+)", times):
        fine = int(stopwatch[1]) / 1e9
        # The stopwatch may read the wall clock, which can jump. `real` is coarse, but cannot.
        if real - _STOPWATCH_SECONDS <= fine <= real + step:
            real, step = fine, _MICROSECOND
    used = [_last(rf"{name} (\S+)", times, f"{name} time") for name in ("user", "sys")[: rows - 1]]
    return [Reading(real, step), *(Reading(seconds, _TICK) for seconds, *_ in used)]


def _last_number(benchmark: Benchmark, end: str, whole: WholeOutput | None) -> Reading:
    """The last match counts, so the rest of the output is searched only if its end has none."""
    read_number = functools.partial(_number, benchmark)
    try:
        return _masked(read_number, end)
    except patterns.NoMatchError:
        word = patterns.fixed_word(benchmark.pattern)
        every = long_output.windows(whole()) if whole else ()
        for window in long_output.last_first(text for text in every if word in text):
            with contextlib.suppress(patterns.NoMatchError):
                return _masked(read_number, window)
        raise


def _number(benchmark: Benchmark, output: str) -> Reading:
    found, value = printed.reading(output, benchmark.pattern, benchmark.unit)
    line = _line(printed.visible(output), found.start)
    return Reading(value, _printed_step(found, value, benchmark.unit), line)


def _printed_step(found: Quantity, value: float, unit: str) -> float:
    """What the last digit is worth in `unit`. No clock stands behind a count or a size."""
    if found.duration:
        zeros = re.sub("[0-9]", "0", found.duration)
        return quantity.value(found._replace(duration="1".join(zeros.rsplit("0", 1))), unit)
    number = Decimal(re.sub("[^0-9.eE+-]", "", found.numeral))
    digit = Decimal(1).scaleb(int(number.as_tuple().exponent))
    parsed = units.parse(unit)
    if parsed.kind != "time" and not parsed.period and (parsed.kind == "data" or digit >= 1):
        return 0
    if number:
        return value * float(digit / number)
    return quantity.value(found._replace(numeral=f"{digit:f}"), unit, is_vouched=True)


def _from_perf(how: str, output: str, elapsed: float) -> Reading:
    if how == "perf-rate":
        rate, step, match = _last(r"(?<!\S)(\S+?)d? (GB|MB|KB|bytes)/sec", output, "rate")
        size = _PERF_UNITS[match[2]]
        return Reading(rate * size, step * size, _line(output, match.start()))
    total, step, match = _last(r"Total time: (\S+) \[sec\]", output, "total time")
    if total > elapsed * 1.05 + 0.1:  # perf uses the wall clock, which can jump in a WSL guest
        raise BadValueError(f"perf counted {total:g} s in a command that ran for {elapsed:.2f} s")
    if how == "perf-seconds" or total == 0:
        return Reading(total, step, _line(output, match.start()))
    each, step, match = _last(r"(?<!\S)(\S+) usecs/op", output, "time for each operation")
    if not each:
        return Reading(0.0)
    return Reading(1e6 / each, 1e6 / each * step / each, _line(output, match.start()))
