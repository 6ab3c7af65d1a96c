"""Programs that time themselves, such as `go test -bench`. The field calls them harnesses.

A harness repeats its work until a fixed time is filled, so the time of its process says nothing.
Its own results are the rows instead. They come from Go's benchmark lines in its output, or from a
file that it writes. The readers of `compare --samples` parse both.

A trial run calls `results` to learn a benchmark's rows. Each measured sample then goes through
`with_results`.
"""

import contextlib
import re
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from twinbench.core import limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import long_output, readings
from twinbench.guest.records import StepResult
from twinbench.model import masking, quantity
from twinbench.model.run_data import ABSENT
from twinbench.model.suite import COMMAND, Benchmark, HarnessRow
from twinbench.readers import go_benchmarks, json_files
from twinbench.readers.samples import FileSample, label
from twinbench.results import importing

# A long output is filtered to the lines with one of these words. Go's reader needs no others.
_GO_WORDS = (b"Benchmark", b"ns/op", b"FAIL", b"Unit ", b"pkg: ", b"goarch: ")
# Matches a command that runs Go's benchmarks for a fixed time. With a count, as in
# `-benchtime 100x`, the amount of work is fixed instead, and so the process may be timed.
_GO_BENCH_COMMAND = re.compile(r"\bgo test\b(?!.*-benchtime[= ]\d+x).* -(test\.)?bench[= ]")


def _advice_to_write_file(flags: str) -> str:
    return (
        f"Add `{flags}` to its arguments, and give `--read results.json` (in a suite, "
        "`read: {file: results.json}`)"
    )


def _advice_to_use_pattern(pattern: str, unit: str) -> str:
    return f'In a suite, run one of its benchmarks with `pattern: "{pattern}"` and `unit: {unit}`'


# The harnesses whose output is recognised, but not read. By name: a regular expression that finds
# the harness in an output, and advice to the user on how to get its results read.
_OTHERS = {
    "pytest-benchmark": (
        r"Name \(time in \w+\) +\w|-+ benchmark\b.*: \d+ tests -+|OPS: Operations Per Second",
        _advice_to_write_file("--benchmark-json results.json"),
    ),
    "pyperf": (r"Mean \+- std dev: ", _advice_to_write_file("--output results.json")),
    "Google Benchmark": (
        r'Time +CPU +Iterations|Run on \(\d+ X .* CPU ?s?\)|"cpu_time": ',
        _advice_to_write_file("--benchmark_out=results.json"),
    ),
    "JMH": (r"# JMH version|Mode +Cnt +Score", _advice_to_write_file("-rf json -rff results.json")),
    "hyperfine": (r"Time \(mean ± σ\):", _advice_to_write_file("--export-json results.json")),
    "BenchmarkDotNet": (
        r"BenchmarkDotNet[ =]v\d",
        "Add `--exporters fulljson` to its arguments, and give the file that it writes as `--read`",
    ),
    "criterion": (
        r"time: +\[[\d.]+ \S?s [\d.]+ \S?s [\d.]+ \S?s\]",
        _advice_to_use_pattern("time: [{_} {}", "ns"),
    ),
    "`cargo bench`": (
        r"\.\.\. bench: +[\d,.]+ ns/iter",
        _advice_to_use_pattern("bench: {}", "ns/iter"),
    ),
    "Python's timeit": (
        r"\d+ loops?, best of \d+: ",
        _advice_to_use_pattern("best of {_}: {}", "ns"),
    ),
}
_SIGNS = {name: re.compile(sign) for name, (sign, _) in _OTHERS.items()}


class Result(NamedTuple):
    """What one run of a harness reported for one row."""

    row: HarnessRow
    value: float | str  # the median of what the process gave, or the reason why there is none


def results(step: StepResult, processors: str) -> dict[str, Result]:
    """Returns the results that one run of a harness reported, by row. A plain command has none.

    `processors` is the side's GOMAXPROCS, which Go adds to each name. Raises BadValueError or
    TwinbenchError if there are results that cannot be read.
    """
    item = step.benchmark
    if item.go_name:
        return _own_go_results(step)
    if item.results_file:
        text = _written_file(step).decode(errors="surrogateescape")
    elif not (text := _go_text(step)):
        return {}
    sides, samples = _masked_samples(item, text)
    names = {sample.benchmark: _row_name(sample.benchmark, sample.unit) for sample in samples}
    # Remove Go's suffix, such as `-8`, so that names match between sides whose GOMAXPROCS differ.
    suffix = re.compile(rf"-{re.escape(processors)}(?= |$)")
    if all(map(suffix.search, names.values())):
        names = {key: suffix.sub("", name, count=1) for key, name in names.items()}
    rows: dict[HarnessRow, list[float | str]] = {}
    for sample in samples:
        name = names[sample.benchmark]
        if len(sides) > 1:  # the file compares several things, such as hyperfine's commands
            name = f"{sample.side} {name}".removesuffix(" time")
        name = label(name if item.name == COMMAND else f"{item.name}/{name}")
        row = HarnessRow(name, sample.unit, sample.higher_is_better)
        rows.setdefault(row, []).append(sample.error if sample.value is None else sample.value)
    return {row.name: Result(row, _median(values)) for row, values in rows.items()}


def go_results(step: StepResult) -> dict[str, dict[str, Result]]:
    """Returns what a Go test binary printed, by Go's name and by unit. A failure has no units.

    MB/s is left out, because it only restates the time.
    """
    # The guest sends only the end of a failed step's output.
    text = step.unmasked_output if step.cause else _go_text(step)
    found: dict[str, dict[str, Result]] = {}
    if go_benchmarks.has_results(text) or "ns/op" in text or "--- FAIL: Benchmark" in text:
        for one in go_benchmarks.parse(text, "its output"):
            name = one.benchmark if one.benchmark == "Benchmark" else f"Benchmark{one.benchmark}"
            by_unit = found.setdefault(name, {})
            if one.unit not in ("", "MB/s"):
                row = HarnessRow(one.benchmark, one.unit, one.higher_is_better)
                by_unit[one.unit] = Result(row, one.error if one.value is None else one.value)
    return found


def go_row_name(benchmark: str, unit: str) -> str:
    """Returns the name of the row for one unit of a Go benchmark."""
    return label(_row_name(f"{benchmark} {unit}", unit))


def _own_go_results(step: StepResult) -> dict[str, Result]:
    """Returns the results of the one Go benchmark that a row of --go-bench runs, by row."""
    item = step.benchmark
    return {
        go_row_name(item.name, unit): result
        for name, by_unit in go_results(step).items()
        if re.fullmatch(rf"{re.escape(item.go_name)}(-[0-9]+)?", name)
        for unit, result in by_unit.items()
    }


def _masked_samples(item: Benchmark, text: str) -> tuple[list[str], list[FileSample]]:
    """Parses the text like `_samples`, with each secret in a name or an error replaced by its mask.

    The text is parsed both as it is and masked. The masked result is used only if its values are
    the same, since a secret might also match the digits of a value.
    """
    found, masked = masking.read_twice(lambda text: _samples(item, text), text)
    is_alike = masked and [one.value for one in masked[1]] == [one.value for one in found[1]]
    sides, samples = masked if masked and is_alike else found
    hide = masking.hidden  # a compressed file shows its secrets only after parsing
    return sides, [
        one._replace(side=hide(one.side), benchmark=hide(one.benchmark), error=hide(one.error))
        for one in samples
    ]


def _samples(item: Benchmark, text: str) -> tuple[list[str], list[FileSample]]:
    """Returns the names of the sides that the text compares, and its samples."""
    if item.results_file:
        data = text.encode(errors="surrogateescape")
        return importing.combine(importing.parse_bytes(data, Path(item.results_file)))
    output = Path("its output")
    samples = go_benchmarks.parse(text, str(output))
    return importing.combine([importing.SamplesFile(output, str(output), samples)])


def _row_name(name: str, unit: str) -> str:
    """Drops ` ns/op`, so that a time's row has one name with or without `-benchmem`."""
    return name.removesuffix(" ns/op") if unit == "ns/op" else name


def _median(values: list[float | str]) -> float | str:
    """Makes one sample of a process's values, as they are not independent. Any error wins."""
    errors = [value for value in values if isinstance(value, str)]
    return errors[0] if errors else statistics.median(map(float, values))


def _written_file(step: StepResult) -> bytes:
    """Returns the results file that the benchmark wrote. Raises if it is empty or too large."""
    name, data = step.benchmark.results_file, bytearray()
    for chunk in step.attached():
        data += chunk
        if len(data) > limits.SAMPLES_BYTES:
            limit = limits.show(limits.SAMPLES_BYTES)
            raise BadValueError(f"it wrote over {limit} to {name}", "Let it save fewer values.")
    if not data:
        raise BadValueError(
            f"it wrote nothing to {name}",
            "Let the command write that file, relative to the folder in which it starts.",
        )
    return bytes(data)


def _go_text(step: StepResult) -> str:
    """Go's benchmark lines in the output, or "" if it has none."""
    chunks = step.whole_output() if step.benchmark.harness_rows else _start_and_end(step)
    text = long_output.lines_with(chunks, _GO_WORDS, limits.SAMPLES_BYTES)
    if events := re.findall(r'(?m)^\{.*"Action":.*\}$', text):  # from `go test -json`
        text = json_files.go_text("\n".join(events), "its output")
    has_results = go_benchmarks.has_results(text)
    return text if has_results or ("ns/op" in text and go_benchmarks.has_heading(text)) else ""


def _start_and_end(step: StepResult) -> Iterator[bytes]:
    """Yields the whole output if the guest sent it, and otherwise its start and its end.

    The guest limits the output of a command that is not yet known to be a harness.
    """
    with contextlib.suppress(BadValueError):
        yield from step.whole_output()
        return
    yield b"\n" + step.unmasked_output.encode()


def unread_harness(step: StepResult) -> str:
    """Returns a cause of failure if a timed command ran one of `_OTHERS`, and otherwise no text."""
    text = readings.visible(f"{step.output}\n{step.errors}")
    for name, sign in _SIGNS.items():
        if sign.search(text):
            return _says_nothing(name, _OTHERS[name][1])
    return ""


def hidden_go_benchmarks(item: Benchmark) -> str:
    """Like `unread_harness`, for a command that printed no results but names `go test -bench`."""
    if not _GO_BENCH_COMMAND.search(item.run):
        return ""
    remedy = "Let its results reach standard output, and check that -bench matches a benchmark"
    return _says_nothing("`go test -bench`", remedy)


def _says_nothing(harness: str, remedy: str) -> str:
    return (
        f"it runs {harness}, which repeats its work for a fixed time, so timing the whole command "
        f"says nothing. {remedy}"
    )


def with_results(step: StepResult, processors: str) -> tuple[StepResult, list[str]]:
    """Returns the step with its harness's results as its readings, and any results left over.

    A result is left over, and only its name is returned, if the trial run found no row for it. If a
    harness ran in a command that twinbench timed, the step becomes a failure.
    """
    item = step.benchmark
    if step.cause and item.go_name:  # Go explains a failure on standard output
        return step._replace(errors=_go_failure(step)), []
    if step.cause or not step.readings or not (item.has_harness or item.is_timed):
        return step, []
    try:
        if item.is_timed:
            if "ns/op" in step.output and go_benchmarks.has_results(step.output):
                raise BadValueError("it printed Go's benchmark lines, but its trial run had none")
            if cause := unread_harness(step):
                raise BadValueError(cause)
            return step, []
        # A side may lack the one Go benchmark that was asked for. Its rows are then absent.
        if not (found := results(step, processors)) and not item.go_name:
            raise BadValueError("it printed no benchmark results")
        if not item.harness_rows:
            raise BadValueError(
                "it wrote no results in its trial run, so twinbench does not know what it measures"
            )
        values = [_value(row, found) for row in item.harness_rows]
    except (BadValueError, TwinbenchError) as error:
        return step._replace(readings=[readings.as_cause(error)] * len(step.readings)), []
    known = {row.name for row in item.harness_rows}
    # The kernel's counters (`usage`) cover the whole process, so they belong to no single row.
    return step._replace(readings=values, usage=None), [name for name in found if name not in known]


def _go_failure(step: StepResult) -> str:
    """Returns the few lines that say why a Go test binary failed, without its stack traces."""
    return step.errors.partition("\ngoroutine ")[0] or step.output.removesuffix("FAIL\n")


def _value(row: HarnessRow, found: Mapping[str, Result]) -> float | str:
    """Returns the row's value, or the reason why it has none.

    The value is converted to the row's unit, since one side may print `ms` and another `us`.
    """
    if row.name not in found:
        return ABSENT
    printed_as, value = found[row.name]
    if isinstance(value, str) or printed_as.unit == row.unit:
        return value
    try:
        return value * quantity.value(quantity.whole(f"1 {printed_as.unit}"), row.unit)
    except BadValueError:
        return f"it is in '{printed_as.unit}' here, and in '{row.unit}' elsewhere"
