"""Reading files of samples: which tool wrote each, and what its sides are."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from twinbench.core import compression, files, limits
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.privacy import printable
from twinbench.model import units
from twinbench.results import go_benchmarks, hyperfine, sample_rows, samples_csv, tool_json
from twinbench.results.samples_file import FileSample

# What a summary looks like, whose it is, and what to use instead.
_SUMMARIES = [
    (r"command\W+mean\W+stddev|Command[ |]+Mean \[|Time \(.*mean.*±", "hyperfine", hyperfine.HINT),
    (r"Mean \+- std dev", "pyperf", "Run pyperf with --output FILE.json, and compare that file."),
    (r"Time +CPU +Iterations", "Google Benchmark", "Run it with --benchmark_out=FILE.json."),
    (r"Name \(time in \w+\) +Min", "pytest-benchmark", "Run it with --benchmark-json FILE.json."),
    (r'# JMH version|Mode +Cnt +Score|"Mode","Threads"', "JMH", "Run it with -rf json."),
    (r"BenchmarkDotNet[ =]v|Method[,;]Job[,;]", "BenchmarkDotNet", "Add --exporters fulljson."),
    (
        r"vs base|old time/op|(sec|B|allocs)/op *(│|,CI)",
        "benchstat",
        "Compare the files that `go test -bench . -count 10` wrote.",
    ),
    (
        r"benchmark,baseline,side,ratio",
        "twinbench",
        "Name the run with --run, or export it with --format benchstat.",
    ),
]

# Two files with equal values are one run if two runs are less likely than this to be so alike.
_COPY_PROBABILITY = 0.001
_LEAST_NOISE = Decimal("0.001")  # the share by which times vary even on the quietest machine


class SamplesFile(NamedTuple):
    """What one run of a tool wrote."""

    path: Path  # as the user named it, which may be a folder of such files
    origin: str
    content: list[FileSample] | hyperfine.Export
    is_csv: bool = False


def load(paths: Sequence[Path]) -> list[SamplesFile]:
    named = [(path, file) for path in paths for file in _files_in(path)]
    if len({file.resolve() for _, file in named}) < len(named):
        raise TwinbenchError("--samples names one file twice", "Name each file once.")
    is_alone = len(paths) == 1
    return [
        found._replace(path=path)
        for path, file in named
        for found in parse_bytes(files.read_capped(file, limits.SAMPLES_BYTES), file, is_alone)
    ]


def _files_in(path: Path) -> list[Path]:
    """Tools put summaries beside their JSON, so where a folder has JSON, only that is read."""
    if not path.is_dir():
        return [path]
    every = [file for file in files.matching(path, r"[^.].*") if files.is_file(file)]
    if not every:
        raise TwinbenchError(f"{path}: the folder holds no files", "Name the one that does.")
    return [file for file in every if file.name.lower().endswith((".json", ".json.gz"))] or every


def parse_bytes(data: bytes, path: Path, is_alone: bool = False) -> list[SamplesFile]:
    """A file that `is_alone` must name its sides itself."""
    if data.startswith(compression.GZIP_MAGIC):  # as pyperf writes it for a name that ends in .gz
        try:
            chunks = compression.gzip_members(io.BytesIO(data), len(data))
            data = b"".join(compression.capped(chunks, limits.SAMPLES_BYTES))
        except ArchiveError as error:
            raise TwinbenchError(f"{path}: {error}", "Export it again.") from None
    return parse(files.decode_text(data, path), path, is_alone=is_alone)


def parse(text: str, path: Path, *, is_alone: bool = True) -> list[SamplesFile]:
    origin = str(path)
    if not text.strip():
        raise TwinbenchError(f"{origin}: the file is empty", "Check the command that wrote it.")
    if re.match(r'\s*\{[^\n]*"Action":', text[:1000]):
        text = tool_json.go_text(text, origin)
    elif re.match(r'\s*((\[\s*)?\{\s*["}]|\[\s*\]\s*$)', text):
        return [SamplesFile(path, origin, found) for found in tool_json.parse(text, origin)]
    else:
        try:
            samples = samples_csv.parse(text, origin, needs_sides=is_alone)
            return [SamplesFile(path, origin, samples, is_csv=True)]
        except samples_csv.NoHeaderError:
            if not go_benchmarks.has_results(text):
                _refuse_a_summary(text, origin)
                if not go_benchmarks.has_heading(text):
                    raise
    return [SamplesFile(path, origin, go_benchmarks.parse(text, origin))]


def _refuse_a_summary(text: str, origin: str) -> None:
    for pattern, tool, hint in _SUMMARIES:
        if re.search(pattern, text[:4000]):
            cause = f"this is a summary by {tool}, without the samples that a verdict needs"
            raise TwinbenchError(f"{origin}: {cause}", hint) from None
    if re.search(r'"(results|[bB]enchmarks|jmhVersion|machine_info)" *:', text[:4000]):
        raise TwinbenchError(f"{origin}:1: other text stands before the JSON", "Remove it.")


def without_copies(read: Sequence[SamplesFile]) -> tuple[list[SamplesFile], dict[str, str]]:
    """Returns the files with each run of a tool once, and why each other file is left out.

    A tool may write one run to several files, as BenchmarkDotNet's exporters do. Of those, the one
    that tells the most rounds apart is kept.
    """
    found = list(_samples(read, can_be_sides=len({file.path for file in read}) > 1))
    most_rounds_first = sorted(range(len(read)), key=lambda at: -len({s.round for s in found[at]}))
    originals: dict[object, int] = {}
    copies: dict[int, int] = {}
    for at in most_rounds_first:
        values = _values_by_row(found[at], str(read[at].path))
        if _probability_of_repeating(values) < _COPY_PROBABILITY:
            original = originals.setdefault(frozenset(values.items()), at)
            if original != at:
                copies[at] = original

    def name(at: int) -> str:
        path = Path(read[at].origin)
        return printable(f"{path.parent.name}/{path.name}".lstrip("/"))

    reasons = {name(at): f"it repeats the results of {name(first)}" for at, first in copies.items()}
    return [file for at, file in enumerate(read) if at not in copies], reasons


_Values = dict[tuple[str, str, str], tuple[Decimal, ...]]  # sorted, by side, benchmark and unit


def _values_by_row(samples: Sequence[FileSample], default_side: str) -> _Values:
    """Values are rounded, since two exports of one run may differ in a float's last bits."""
    rows: dict[tuple[str, str, str], list[Decimal]] = {}
    for sample in samples:
        if sample.value is not None and math.isfinite(sample.value):
            key = sample.side or default_side, sample.benchmark, sample.unit
            rows.setdefault(key, []).append(Decimal(f"{sample.value:.10g}").normalize())
    return {key: tuple(sorted(values)) for key, values in rows.items()}


def _probability_of_repeating(values: _Values) -> float:
    """Estimates how likely another run is to give exactly these values.

    Counts and sizes can be the same in every run, so only times and rates are evidence. Each of
    those is taken to fall anywhere in its row's range, in steps of the last printed digit.
    """
    probability = 1.0
    for (_, _, unit), row in values.items():
        parsed = units.parse(unit)
        if parsed.kind == "time" or parsed.period:
            digit = Decimal(10) ** min(int(value.as_tuple().exponent) for value in row)
            spread = max(row[-1] - row[0], _LEAST_NOISE * row[-1])
            possible = 1 + float(spread / digit)
            probability *= math.prod((n + 1) / possible for n in range(len(set(row))))
    return probability


def combine(read: Sequence[SamplesFile]) -> tuple[list[str], list[FileSample]]:
    """The sides, and all samples, each with its side, its row and a round of its own file."""
    paths = list(dict.fromkeys(file.path for file in read))
    names = dict(zip(paths, _names(paths), strict=True))
    located: list[sample_rows.Located] = []
    taken: set[tuple[str, str, int]] = set()
    for file, found in zip(read, _samples(read, can_be_sides=len(paths) > 1), strict=True):
        samples = [sample._replace(side=sample.side or names[file.path]) for sample in found]
        unused = max((number for _, _, number in taken), default=0) + 1
        if not file.is_csv:
            # Rounds with one number on two sides count as a pair, which these are not.
            numbers: dict[tuple[str, int], int] = {}
            for sample in samples:
                numbers.setdefault((sample.side, sample.round), unused + len(numbers))
            samples = [sample._replace(round=numbers[sample[:2]]) for sample in samples]
        elif any((s.side, s.benchmark, s.round) in taken for s in samples):
            samples = [sample._replace(round=unused + sample.round) for sample in samples]
        taken |= {(sample.side, sample.benchmark, sample.round) for sample in samples}
        located += [(file.origin, sample) for sample in samples]
    sides = list(dict.fromkeys(sample.side for _, sample in located))
    if len(sides) > limits.SIDES:
        raise TwinbenchError(f"there are over {limits.SIDES} sides", "Compare fewer at a time.")
    arranged = sample_rows.arrange(located)
    if len(paths) > 1:
        _check_something_shared(arranged, sides)
    return sides, arranged


def _samples(read: Sequence[SamplesFile], *, can_be_sides: bool) -> Iterator[list[FileSample]]:
    exports = [file.content for file in read if isinstance(file.content, hyperfine.Export)]
    placed = hyperfine.samples(exports, can_be_sides=can_be_sides)
    for file in read:
        yield file.content if isinstance(file.content, list) else next(placed)


def _names(paths: Sequence[Path]) -> list[str]:
    """The shortest names that tell the files apart. A whole path could show the user's name."""
    for names in (
        [_stem(path) for path in paths],
        [path.name for path in paths],
        [f"{path.resolve().parent.name}/{_stem(path)}" for path in paths],
        [f"{_stem(path)} ({number})" for number, path in enumerate(paths, 1)],
    ):
        if len(set(names)) == len(paths):
            break
    return [printable(name) for name in names]


def _stem(path: Path) -> str:
    return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def _check_something_shared(samples: Sequence[FileSample], sides: Sequence[str]) -> None:
    rows = {side: [s.benchmark for s in samples if s.side == side] for side in sides}
    for side in sides[1:]:
        if set(rows[side]).isdisjoint(rows[sides[0]]):
            raise TwinbenchError(
                f"the sides '{sides[0]}' and '{side}' have no benchmark in common: one has "
                f"{rows[sides[0]][0]}, and the other {rows[side][0]}",
                "Give a benchmark the same name in every file.",
            )
