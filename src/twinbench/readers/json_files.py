"""Reading the JSON that other benchmark tools write.

`parse` finds out which tool wrote a file. Each format is a struct that declares only the fields
that we read, and has a `samples` method. The values from one process share that process's random
offset, so they count as one round.

hyperfine is different. Each of its runs is a new process, and so a round. Its commands may be sides
or rows, which can only be decided once all files are read.

To add a tool, write its struct here, and add it to `_TOOLS`. Name it in `_KNOWN_TOOLS_HINT` too.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Protocol, TypeVar

import msgspec
from msgspec import Struct, field

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.readers.samples import FileSample, failed_if_zero, label, numbered

_PYPERF_UNITS = {"second": "s", "byte": "B", "integer": "count"}

# What to tell a user who gave us some other output of hyperfine.
HYPERFINE_HINT = "Run hyperfine with --export-json FILE, and compare that file."

# A side and a row. An empty side means that the whole file is one side.
_SideAndRow = tuple[str, str]

_T = TypeVar("_T")

_KNOWN_TOOLS_HINT = (
    "Give the JSON of hyperfine, pyperf, pytest-benchmark, Google Benchmark, JMH, BenchmarkDotNet "
    "or `go test -bench`, or put the samples in a CSV."
)


class _HyperfineResult(msgspec.Struct):
    """The runs of one command in hyperfine's JSON."""

    command: str
    times: list[float | None] = []
    exit_codes: list[int | None] | None = None
    parameters: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not self.times or len(self.exit_codes or self.times) != len(self.times):
            raise BadValueError(f"'{label(self.command)}' lacks the time of each run")

    def setting(self, names: set[str]) -> str:
        """Returns the values of the parameters in `names`, as text such as `n=10 size=4`."""
        return " ".join(f"{k}={v}" for k, v in sorted(self.parameters.items()) if k in names)

    def template(self) -> str:
        """Returns the command as it was typed, before hyperfine put the parameters in."""
        names = {value: name for name, value in self.parameters.items() if value}
        values = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        return re.sub(rf"(?<!\w)(?:{values})(?!\w)", lambda m: f"{{{names[m[0]]}}}", self.command)

    def samples(self, side: str, row: str, first: int) -> list[FileSample]:
        """Returns one sample for each run. The rounds are numbered from `first`."""
        found = []
        codes = self.exit_codes or [0] * len(self.times)
        for number, (time, code) in enumerate(zip(self.times, codes, strict=True), first):
            if code != 0:
                error = "it was killed" if code is None else f"it exited with status {code}"
            else:
                error = "its time is not a number" if time is None else ""
            found.append(FileSample(side, number, row, None if error else time, "s", error=error))
        return failed_if_zero(found, "give hyperfine -N, so that it subtracts no shell")


class HyperfineExport(msgspec.Struct):
    """hyperfine's JSON, before its commands are assigned to sides and rows."""

    results: list[_HyperfineResult]


def parse(text: str, origin: str) -> Iterator[list[FileSample] | HyperfineExport]:
    """Yields the samples of each JSON document in a text. `origin` names the file in errors.

    For hyperfine it yields the export instead, because its sides and rows depend on the other
    files.
    """
    for document in _documents(text, origin):
        keys = document if isinstance(document, dict) else {}
        found: list[FileSample] | HyperfineExport
        try:
            if isinstance(document, list):
                tool, hint = "JMH", _KNOWN_TOOLS_HINT
                found = [s for b in _convert(document, list[_JmhBenchmark]) for s in b.samples()]
            elif "results" in keys:
                tool, hint = "hyperfine", HYPERFINE_HINT
                export = _convert(document, HyperfineExport)
                found = export if export.results else []
            elif key := next((key for key in _TOOLS if key in keys), None):
                shape, tool, flag = _TOOLS[key]
                hint = f"Run {tool} to its end with {flag}, or put the samples in a CSV."
                found = list(_convert(document, shape).samples())
            else:
                raise TwinbenchError(
                    f"{origin}: this JSON is not from a tool that twinbench knows",
                    _KNOWN_TOOLS_HINT,
                )
        except BadValueError as error:
            cause = f"this cannot be read as the JSON of {tool}: {error.message}"
            raise TwinbenchError(f"{origin}: {cause}", hint) from None
        if not found:
            raise TwinbenchError(f"{origin}: this JSON holds no samples", hint)
        yield found


def hyperfine_samples(
    exports: Sequence[HyperfineExport], *, can_be_sides: bool
) -> Iterator[list[FileSample]]:
    """Yields the samples of each of hyperfine's files.

    If `can_be_sides` is set, and the files have a command or a parameter setting in common, each
    file is a side and those are the rows. Otherwise the commands within each file are the sides.
    """
    files = [export.results for export in exports]
    for results, places in zip(files, _assign_sides_and_rows(files, can_be_sides), strict=True):
        found: list[FileSample] = []
        for result, (side, row) in zip(results, places, strict=True):
            found += result.samples(side, row, len(found))
        yield found


def go_text(text: str, origin: str) -> str:
    """Returns the plain output inside the events of `go test -json`, grouped by package."""
    outputs: dict[str, list[str]] = {}
    for document in _documents(text, origin):
        try:
            event = _convert(document, _GoEvent)
        except BadValueError as error:
            cause = f"this is not an event of `go test -json`: {error.message}"
            raise TwinbenchError(f"{origin}: {cause}", "Export it again.") from None
        outputs.setdefault(event.package, []).append(event.output)
    return "".join(part for parts in outputs.values() for part in parts)


def _documents(text: str, origin: str) -> Iterator[Any]:
    """Yields each JSON document in a text. There are several if a tool appended its runs.

    This uses Python's own decoder, because Google Benchmark writes NaN, which is not valid JSON.
    """
    decoder, start, end = json.JSONDecoder(), re.compile(r"[^\s\ufeff]"), 0
    while found := start.search(text, end):
        try:
            document, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            cause = f"the file is damaged or cut off ({error})"
            raise TwinbenchError(f"{origin}: {cause}", "Export it again.") from None
        yield document


def _convert(document: Any, shape: type[_T]) -> _T:
    try:
        return msgspec.convert(document, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadValueError(str(error)) from None


def _blank_sample(name: str, unit: str, facts: dict[str, str], full_name: str = "") -> FileSample:
    """Returns a sample with no value yet, and the fields that all samples of a benchmark share."""
    full_name = label(full_name or name)
    return FileSample("", 0, label(name), None, label(unit), full_name=full_name, facts=facts)


def _rounds(common: FileSample, processes: list[list[float]]) -> list[FileSample]:
    """Returns a copy of `common` for each value. The values of one process get the same round."""
    if not any(processes):
        raise BadValueError(f"'{common.benchmark}' has no values")
    return [
        common._replace(round=number, value=value)
        for number, values in enumerate(processes)
        for value in values
    ]


class _PyperfMetadata(Struct):
    name: str = ""
    unit: str = ""
    cpu_model_name: str = ""


class _PyperfProcess(Struct):
    values: list[float] = []  # none in a run that only calibrates
    metadata: _PyperfMetadata = field(default_factory=_PyperfMetadata)


class _PyperfBenchmark(Struct):
    runs: list[_PyperfProcess]
    metadata: _PyperfMetadata = field(default_factory=_PyperfMetadata)


class _PyperfFile(Struct):
    """pyperf's JSON. Each of its runs is one process."""

    benchmarks: list[_PyperfBenchmark]
    metadata: _PyperfMetadata = field(default_factory=_PyperfMetadata)

    def samples(self) -> Iterator[FileSample]:
        for one in self.benchmarks:
            levels = *(run.metadata for run in one.runs[:1]), one.metadata, self.metadata
            name, unit, cpu = (
                next(filter(None, values), "")
                for values in zip(*map(msgspec.structs.astuple, levels), strict=True)
            )
            common = _blank_sample(name, _PYPERF_UNITS.get(unit, unit or "s"), {"cpu": cpu})
            yield from _rounds(common, [run.values for run in one.runs])


class _GoogleContext(Struct):
    num_cpus: int | None = None


class _GoogleRun(Struct):
    name: str
    run_name: str = ""  # the name without the `_median` of an aggregate
    family_index: int = 0
    aggregate_name: str = ""
    real_time: float | None = None
    time_unit: str = "ns"
    error_message: str | None = None
    skip_message: str | None = None


class _GoogleFile(Struct):
    """Google Benchmark's JSON. All repetitions run in one process, so they are one round."""

    context: _GoogleContext
    benchmarks: list[_GoogleRun]

    def samples(self) -> Iterator[FileSample]:
        facts = {"processors": str(self.context.num_cpus or "")}
        groups: dict[tuple[str, int], list[_GoogleRun]] = {}
        for run in self.benchmarks:
            if run.aggregate_name in ("", "median"):
                groups.setdefault((run.run_name or run.name, run.family_index), []).append(run)
        for name, runs in zip(numbered(name for name, _ in groups), groups.values(), strict=True):
            for run in [run for run in runs if not run.aggregate_name] or runs:
                sample = _blank_sample(name, run.time_unit, facts)
                if run.error_message is run.skip_message is None and run.real_time is not None:
                    yield sample._replace(value=run.real_time)
                else:
                    error = label(run.error_message or run.skip_message or "it gave no time")
                    yield sample._replace(error=error)


class _PytestCpu(Struct):
    brand_raw: str = ""


class _PytestMachine(Struct):
    machine: str = ""
    cpu: _PytestCpu = field(default_factory=_PytestCpu)


class _PytestStats(Struct):
    data: list[float] = []  # --benchmark-save leaves it out
    median: float | None = None


class _PytestBenchmark(Struct):
    name: str
    stats: _PytestStats
    fullname: str = ""


class _PytestFile(Struct):
    """pytest-benchmark's JSON. What it calls rounds all run in one process, so they are one
    round.
    """

    machine_info: _PytestMachine
    benchmarks: list[_PytestBenchmark]

    def samples(self) -> Iterator[FileSample]:
        facts = {"cpu": self.machine_info.cpu.brand_raw, "architecture": self.machine_info.machine}
        for one in self.benchmarks:
            values = one.stats.data or ([] if one.stats.median is None else [one.stats.median])
            yield from _rounds(_blank_sample(one.name, "s", facts, one.fullname), [values])


class _JmhMetric(Struct, rename="camel"):
    """JMH's values, by fork and then by iteration. JMH writes NaN as a string."""

    score_unit: str
    raw_data: list[list[float]] = []
    raw_data_histogram: list[list[list[tuple[float, float]]]] = []  # values, each with its count


class _JmhBenchmark(Struct, rename="camel"):
    """One benchmark in JMH's JSON, which is a list of these. Each fork is one round."""

    benchmark: str
    mode: str
    primary_metric: _JmhMetric
    params: dict[str, str] = {}

    def samples(self) -> Iterator[FileSample]:
        metric = self.primary_metric
        name = " ".join([self.benchmark, *(f"{k}={v}" for k, v in sorted(self.params.items()))])
        forks = metric.raw_data or [
            [
                sum(value * count for value, count in iteration) / total
                for iteration in fork
                if (total := sum(count for _, count in iteration))
            ]
            for fork in metric.raw_data_histogram
        ]
        facts = {"JMH mode": self.mode}
        yield from _rounds(
            _blank_sample(name, metric.score_unit, facts, f"{name} {self.mode}"), forks
        )


class _DotNetHost(Struct, rename="pascal"):
    processor_name: str | None = None
    architecture: str | None = None


class _DotNetStatistics(Struct, rename="pascal"):
    original_values: list[float] = []  # of all launches, without saying which


class _DotNetMeasurement(Struct, rename="pascal"):
    iteration_mode: Literal["Workload", "Overhead", "Unknown"]
    operations: float
    nanoseconds: float
    iteration_stage: str = ""
    launch_index: int = 1


class _DotNetBenchmark(Struct, rename="pascal"):
    full_name: str
    display_info: str = ""  # names the job too
    statistics: _DotNetStatistics | None = None  # None if it failed
    measurements: list[_DotNetMeasurement] = []  # the brief export has none


class _DotNetFile(Struct, rename="pascal"):
    """BenchmarkDotNet's JSON. Each launch is one round, if the file tells the launches apart."""

    host_environment_info: _DotNetHost
    benchmarks: list[_DotNetBenchmark]

    def samples(self) -> Iterator[FileSample]:
        host = self.host_environment_info
        facts = {"cpu": host.processor_name or "", "architecture": host.architecture or ""}
        for one in self.benchmarks:
            # A job without a name gets random letters, which differ from run to run.
            with_job = re.sub(r"\bJob-[A-Z]{6}\b", "Job", one.display_info)
            common = _blank_sample(one.full_name, "ns/op", facts, with_job)
            if not one.statistics:
                yield common._replace(error="BenchmarkDotNet has no result for it")
                continue
            launches: dict[int, list[float]] = {}
            for m in one.measurements:
                if (m.iteration_mode, m.iteration_stage) == ("Workload", "Result") and m.operations:
                    launches.setdefault(m.launch_index, []).append(m.nanoseconds / m.operations)
            found = _rounds(common, list(launches.values()) or [one.statistics.original_values])
            yield from failed_if_zero(found, "give the method more work")


def _assign_sides_and_rows(
    files: list[list[_HyperfineResult]], can_be_sides: bool
) -> list[list[_SideAndRow]]:
    """Returns the side and the row of each result of each file."""
    varied = {
        name
        for results in files
        for result in results
        for name, value in result.parameters.items()
        if results[0].parameters.get(name) != value
    }
    settings = [[label(r.setting(varied) or "time") for r in results] for results in files]
    commands = _command_names(files, varied)
    if can_be_sides:
        if len(files) > 1 and set.intersection(*map(set, commands)):
            return [[("", command) for command in one] for one in commands]
        is_one_each = all(len(set(one)) == len(one) for one in settings)
        if is_one_each and set.intersection(*map(set, settings)):
            return [[("", setting) for setting in one] for one in settings]
    return [_assign_within_file(*one) for one in zip(files, settings, commands, strict=True)]


def _command_names(files: list[list[_HyperfineResult]], varied: set[str]) -> list[list[str]]:
    """Returns a distinct name for each result of each file.

    If one command ran with several settings of the parameters, the setting is added to its name.
    """
    settings: dict[tuple[int, str], set[str]] = {}
    for number, results in enumerate(files):
        for result in results:
            settings.setdefault((number, result.command), set()).add(result.setting(varied))
    vague = {command for (_, command), found in settings.items() if len(found) > 1}
    return [
        numbered(
            label(f"{r.command} {r.setting(varied)}" if r.command in vague else r.command)
            for r in results
        )
        for results in files
    ]


def _assign_within_file(
    results: list[_HyperfineResult], settings: list[str], commands: list[str]
) -> list[_SideAndRow]:
    """Makes the commands of one file its sides.

    If several commands ran with each setting of the parameters, the settings become the rows.
    Otherwise there is one row, named `time`.
    """
    groups: dict[str, list[_HyperfineResult]] = {}
    positions = []
    for result, setting in zip(results, settings, strict=True):
        group = groups.setdefault(setting, [])
        positions.append(len(group))
        group.append(result)
    sizes = {len(group) for group in groups.values()}
    if len(groups) == 1 or len(sizes) > 1 or sizes == {1}:
        return [(command, "time") for command in commands]
    # A parameter's value may also appear in the fixed part of a command, where `template` replaces
    # it wrongly. So the template with the fewest placeholders is used.
    sides = numbered(
        label(min((result.template() for result in same), key=lambda text: text.count("{")))
        for same in zip(*groups.values(), strict=True)
    )
    return [(sides[at], setting) for at, setting in zip(positions, settings, strict=True)]


class _ToolFile(Protocol):
    def samples(self) -> Iterator[FileSample]: ...


# A file belongs to the first tool here whose key it has at its top level. Each value holds the
# file's struct, the tool's name, and the flag that makes the tool write such a file.
_TOOLS: dict[str, tuple[type[_ToolFile], str, str]] = {
    "context": (_GoogleFile, "Google Benchmark", "--benchmark_out=FILE"),
    "machine_info": (_PytestFile, "pytest-benchmark", "--benchmark-json FILE"),
    "HostEnvironmentInfo": (_DotNetFile, "BenchmarkDotNet", "--exporters fulljson"),
    "benchmarks": (_PyperfFile, "pyperf", "--output FILE.json"),
}


class _GoEvent(msgspec.Struct, rename="pascal"):
    action: str
    package: str = ""
    output: str = ""
