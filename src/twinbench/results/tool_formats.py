"""The JSON of benchmark libraries. The values of one process share its luck: they are one round.

Each format declares only the fields that are read, and its `samples` yields the same kind of value.
"""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct, field

from twinbench.core.errors import BadValueError
from twinbench.results.samples_file import FileSample, failed_if_zero, label, numbered

_PYPERF_UNITS = {"second": "s", "byte": "B", "integer": "count"}


def _benchmark(name: str, unit: str, facts: dict[str, str], full_name: str = "") -> FileSample:
    """What the samples of a benchmark have in common."""
    full_name = label(full_name or name)
    return FileSample("", 0, label(name), None, label(unit), full_name=full_name, facts=facts)


def _rounds(common: FileSample, processes: list[list[float]]) -> list[FileSample]:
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


class Pyperf(Struct):
    benchmarks: list[_PyperfBenchmark]
    metadata: _PyperfMetadata = field(default_factory=_PyperfMetadata)

    def samples(self) -> Iterator[FileSample]:
        for one in self.benchmarks:
            levels = *(run.metadata for run in one.runs[:1]), one.metadata, self.metadata
            name, unit, cpu = (
                next(filter(None, values), "")
                for values in zip(*map(msgspec.structs.astuple, levels), strict=True)
            )
            common = _benchmark(name, _PYPERF_UNITS.get(unit, unit or "s"), {"cpu": cpu})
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


class Google(Struct):
    """All repetitions run in one process."""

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
                sample = _benchmark(name, run.time_unit, facts)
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


class Pytest(Struct):
    """What pytest-benchmark calls rounds all run in one process."""

    machine_info: _PytestMachine
    benchmarks: list[_PytestBenchmark]

    def samples(self) -> Iterator[FileSample]:
        facts = {"cpu": self.machine_info.cpu.brand_raw, "architecture": self.machine_info.machine}
        for one in self.benchmarks:
            values = one.stats.data or ([] if one.stats.median is None else [one.stats.median])
            yield from _rounds(_benchmark(one.name, "s", facts, one.fullname), [values])


class _JmhMetric(Struct, rename="camel"):
    """The data is by fork, then by iteration. JMH writes a number that is none as "NaN"."""

    score_unit: str
    raw_data: list[list[float]] = []
    raw_data_histogram: list[list[list[tuple[float, float]]]] = []  # values, each with its count


class Jmh(Struct, rename="camel"):
    """One benchmark. The file is a list of them."""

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
        yield from _rounds(_benchmark(name, metric.score_unit, facts, f"{name} {self.mode}"), forks)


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


class DotNet(Struct, rename="pascal"):
    host_environment_info: _DotNetHost
    benchmarks: list[_DotNetBenchmark]

    def samples(self) -> Iterator[FileSample]:
        host = self.host_environment_info
        facts = {"cpu": host.processor_name or "", "architecture": host.architecture or ""}
        for one in self.benchmarks:
            # A job without a name gets random letters, which differ from run to run.
            with_job = re.sub(r"\bJob-[A-Z]{6}\b", "Job", one.display_info)
            common = _benchmark(one.full_name, "ns/op", facts, with_job)
            if not one.statistics:
                yield common._replace(error="BenchmarkDotNet has no result for it")
                continue
            launches: dict[int, list[float]] = {}
            for m in one.measurements:
                if (m.iteration_mode, m.iteration_stage) == ("Workload", "Result") and m.operations:
                    launches.setdefault(m.launch_index, []).append(m.nanoseconds / m.operations)
            found = _rounds(common, list(launches.values()) or [one.statistics.original_values])
            yield from failed_if_zero(found, "give the method more work")
