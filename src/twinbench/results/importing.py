"""Turning files of samples from other tools into sides, rows and rounds.

`load` finds the format of each file, and parses it with a module of `readers/`. `without_copies`
drops files that repeat another. `combine` gives every sample its side, row and round. `unlike` and
`rows_of_few_processes` then find what would make a verdict unsound.
"""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from twinbench.core import compression, files, limits
from twinbench.core.errors import ArchiveError, BadValueError, TwinbenchError
from twinbench.core.privacy import printable
from twinbench.model import quantity, units
from twinbench.model.options import MIN_ROUNDS
from twinbench.readers import csv_files, go_benchmarks, json_files
from twinbench.readers.samples import SHARED_FACTS, FileSample, fail, label

_Located = tuple[str, FileSample]  # a sample after the name of its file, for error messages
_USUAL_UNIT = "ns/op"  # assumed for a Go benchmark that never gave a result

# Summaries have no samples, so they are refused. Each entry is a pattern that recognises one, the
# tool that wrote it, and a hint on how to get the samples.
_SUMMARIES = [
    (
        r"command\W+mean\W+stddev|Command[ |]+Mean \[|Time \(.*mean.*±",
        "hyperfine",
        json_files.HYPERFINE_HINT,
    ),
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

# Two files with equal values count as copies if two real runs would be that alike with less than
# this probability. A higher limit would drop real runs, and a lower one would count copies twice.
# This constant and the next were chosen by judgement.
_COPY_PROBABILITY = 0.001
# Times are assumed to vary by at least this share, even on the quietest machine.
_LEAST_NOISE = Decimal("0.001")

# The report's note on why repetitions within one process did not count as rounds.
ONE_PROCESS = (
    f"those of one process are dependent. For a verdict, run the tool {MIN_ROUNDS} times for each "
    "side and name the folder of its files, or give rounds of your own in a CSV. --force counts "
    "each repetition as a round."
)


class SamplesFile(NamedTuple):
    """What one run of a tool wrote."""

    path: Path  # as the user named it, which may be a folder of such files
    origin: str  # the path of the file itself, for messages
    content: list[FileSample] | json_files.HyperfineExport
    is_csv: bool = False


def load(paths: Sequence[Path]) -> list[SamplesFile]:
    """Reads the files and folders that `--samples` names."""
    named = [(path, file) for path in paths for file in _files_in(path)]
    if len({file.resolve() for _, file in named}) < len(named):
        raise TwinbenchError("--samples names one file twice", "Name each file once.")
    is_alone = len(paths) == 1
    return [
        found._replace(path=path)
        for path, file in named
        for found in parse_bytes(files.read_capped(file, limits.SAMPLES_BYTES), file, is_alone)
    ]


def parse_bytes(data: bytes, path: Path, is_alone: bool = False) -> list[SamplesFile]:
    """As `parse`, for the bytes of a file, which may be compressed with gzip."""
    if data.startswith(compression.GZIP_MAGIC):  # as pyperf writes it for a name that ends in .gz
        try:
            chunks = compression.gzip_members(io.BytesIO(data), len(data))
            data = b"".join(compression.capped(chunks, limits.SAMPLES_BYTES))
        except ArchiveError as error:
            raise TwinbenchError(f"{path}: {error}", "Export it again.") from None
    return parse(files.decode_text(data, path), path, is_alone=is_alone)


def parse(text: str, path: Path, *, is_alone: bool = True) -> list[SamplesFile]:
    """Finds the format of a file from its text, and parses it. One file can hold several runs.

    `is_alone` says that this is the only file, so a CSV must name its sides itself.
    """
    origin = str(path)
    if not text.strip():
        raise TwinbenchError(f"{origin}: the file is empty", "Check the command that wrote it.")
    if re.match(r'\s*\{[^\n]*"Action":', text[:1000]):
        text = json_files.go_text(text, origin)
    elif re.match(r'\s*((\[\s*)?\{\s*["}]|\[\s*\]\s*$)', text):
        return [SamplesFile(path, origin, found) for found in json_files.parse(text, origin)]
    else:
        try:
            samples = csv_files.parse(text, origin, needs_sides=is_alone)
            return [SamplesFile(path, origin, samples, is_csv=True)]
        except csv_files.NoHeaderError:
            if not go_benchmarks.has_results(text):
                _refuse_a_summary(text, origin)
                if not go_benchmarks.has_heading(text):
                    raise
    return [SamplesFile(path, origin, go_benchmarks.parse(text, origin))]


def _files_in(path: Path) -> list[Path]:
    """Returns the files to read for a path.

    If a folder has JSON files, only those are read, because tools put summaries beside them.
    """
    if not path.is_dir():
        return [path]
    every = [file for file in files.matching(path, r"[^.].*") if files.is_file(file)]
    if not every:
        raise TwinbenchError(
            f"{path}: the folder holds no files", "Name the folder that holds the results."
        )
    return [file for file in every if file.name.lower().endswith((".json", ".json.gz"))] or every


def _refuse_a_summary(text: str, origin: str) -> None:
    for pattern, tool, hint in _SUMMARIES:
        if re.search(pattern, text[:4000]):
            cause = f"this is a summary by {tool}, without the samples that a verdict needs"
            raise TwinbenchError(f"{origin}: {cause}", hint) from None
    if re.search(r'"(results|[bB]enchmarks|jmhVersion|machine_info)" *:', text[:4000]):
        raise TwinbenchError(f"{origin}:1: there is other text before the JSON", "Remove it.")


def without_copies(read: Sequence[SamplesFile]) -> tuple[list[SamplesFile], dict[str, str]]:
    """Returns the files with each run of a tool once, and why each other file is left out.

    A tool may write one run to several files, as BenchmarkDotNet's exporters do. Of those, the one
    that tells the most rounds apart is kept.
    """
    found = list(_samples_by_file(read, can_be_sides=len({file.path for file in read}) > 1))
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
    """Returns each row's values, rounded, since two exports may differ in a float's last bits."""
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
    """Returns the names of the sides, and all samples with their side, row and round.

    A sample that names no side gets the name of its file. Rounds are renumbered where needed, so
    that those of different files do not merge.
    """
    paths = list(dict.fromkeys(file.path for file in read))
    names = dict(zip(paths, _side_names(paths), strict=True))
    located: list[_Located] = []
    taken: set[tuple[str, str, int]] = set()
    for file, found in zip(read, _samples_by_file(read, can_be_sides=len(paths) > 1), strict=True):
        samples = [sample._replace(side=sample.side or names[file.path]) for sample in found]
        unused = max((number for _, _, number in taken), default=0) + 1
        if not file.is_csv:
            # The tool did not interleave the sides, so no two sides may share a round's number.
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
    arranged = _arrange_in_rows(located)
    if len(paths) > 1:
        _check_something_shared(arranged, sides)
    return sides, arranged


def _samples_by_file(
    read: Sequence[SamplesFile], *, can_be_sides: bool
) -> Iterator[list[FileSample]]:
    """Yields each file's samples. `can_be_sides` says that the files themselves may be sides."""
    exports = [
        file.content for file in read if isinstance(file.content, json_files.HyperfineExport)
    ]
    placed = json_files.hyperfine_samples(exports, can_be_sides=can_be_sides)
    for file in read:
        yield file.content if isinstance(file.content, list) else next(placed)


def _side_names(paths: Sequence[Path]) -> list[str]:
    """Returns the shortest names that tell the files apart. A path could show the user's name."""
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


def _arrange_in_rows(found: Sequence[_Located]) -> list[FileSample]:
    """Returns the samples with one name, one unit and one direction for each row.

    A benchmark with several measures, such as ns/op and B/op, gets a row for each.
    """
    found = _with_distinct_names(found)
    by_benchmark: dict[str, list[_Located]] = defaultdict(list)
    # Go leaves the number of processors out of the name of a benchmark that fails at once.
    names = {sample.benchmark for _, sample in found if sample.unit}
    full_names = {re.sub(r"-[0-9]+$", "", name): name for name in sorted(names)}
    for origin, sample in found:
        name = sample.benchmark
        by_benchmark[name if name in names else full_names.get(name, name)].append((origin, sample))
    arranged: list[FileSample] = []
    rows: set[str] = set()
    for name, located in by_benchmark.items():
        by_unit = _by_unit(name, located)
        for unit, samples in by_unit.items():
            row = f"{name} {unit}" if len(by_unit) > 1 else name
            origin, first = samples[0]
            if row in rows:
                fail(origin, first.line, f"two benchmarks give a row named {row}", "Rename one.")
            rows.add(row)
            if len(rows) > limits.BENCHMARKS:
                cause = f"there are over {limits.BENCHMARKS} rows"
                fail(origin, first.line, cause, "Compare fewer benchmarks at a time.")
            arranged += _with_exact_values_repeated(list(_row_samples(row, unit, samples)))
    return arranged


def _with_distinct_names(found: Sequence[_Located]) -> list[_Located]:
    """Uses full names on every side for benchmarks that share a short name on any side."""
    full_names: dict[tuple[str, str], set[str]] = defaultdict(set)
    for _, sample in found:
        full_names[sample.side, sample.benchmark].add(sample.full_name)
    vague = {name for (_, name), full in full_names.items() if len(full - {""}) > 1}
    return [
        (origin, s._replace(benchmark=s.full_name) if s.benchmark in vague and s.full_name else s)
        for origin, s in found
    ]


def _with_exact_values_repeated(row: list[FileSample]) -> list[FileSample]:
    """Repeats a side's exact value until it has enough rounds for a verdict.

    A measure that is marked as exact would be the same in every round, so one result is enough.
    """
    if not any(sample.is_exact for sample in row):
        return row
    unused = max(sample.round for sample in row) + 1
    for side in dict.fromkeys(sample.side for sample in row):
        own = [sample for sample in row if sample.side == side]
        if len({sample.value for sample in own}) == 1 and own[0].value is not None:
            for _ in range(len(own), MIN_ROUNDS):
                row.append(own[0]._replace(round=unused))
                unused += 1
    return row


def _by_unit(name: str, located: list[_Located]) -> dict[str, list[_Located]]:
    """Groups a benchmark's samples by what they measure, and converts each group to one unit.

    A failed sample has no unit, so it joins every group.
    """
    by_unit: dict[str, list[_Located]] = {}
    scales: dict[str, tuple[str, float]] = {}  # for each spelling, its row's unit and the factor
    for origin, sample in located:
        if not sample.unit:
            continue
        if sample.unit not in scales:
            try:
                alike = [
                    (unit, f) for unit in by_unit if (f := _conversion_factor(sample.unit, unit))
                ]
            except BadValueError as error:
                fail(origin, sample.line, f"{name} is {error}", "Convert its values to one unit.")
            scales[sample.unit] = alike[0] if alike else (sample.unit, 1.0)
            if len(scales) > limits.UNITS:
                cause = f"{name} has over {limits.UNITS} units"
                fail(origin, sample.line, cause, "Check that each column is under its own heading.")
        unit, factor = scales[sample.unit]
        scaled = sample._replace(value=sample.value and sample.value * factor)
        by_unit.setdefault(unit, []).append((origin, scaled))
    _check_measured_together(name, by_unit)
    failures = [item for item in located if not item[1].unit]
    return {unit: samples + failures for unit, samples in (by_unit or {_USUAL_UNIT: []}).items()}


def _conversion_factor(unit: str, first: str) -> float | None:
    """Returns the factor from `unit` to `first`, or None if they measure different things.

    Raises `BadValueError` if they seem to measure the same thing, but the factor is in doubt.
    """
    one, other = units.parse(unit), units.parse(first)
    doubt = BadValueError(f"in '{unit}' here and in '{first}' above")
    if unit.casefold() == first.casefold():
        # OPS/S is the same as ops/s. But Mb/s beside MB/s may be either bits or a typing error.
        if one.power and {one.is_bits, other.is_bits} in ({True, False}, {True, None}):
            raise doubt
        return 1.0
    if (one.kind, one.each, bool(one.period)) != (other.kind, other.each, bool(other.period)):
        return None
    # A qualifier, such as the p99 in p99-ns/op, makes it another measure.
    heads = [re.split("/| per ", text)[0] for text in (unit, first)]
    if not all(head.isalpha() for head in heads):
        return None
    if one.kind not in ("time", "data") and len({h.lstrip("kKMG").lower() for h in heads}) > 1:
        return None
    try:
        return quantity.value(quantity.whole(f"1 {unit}"), first)
    except ValueError:
        raise doubt from None


def _check_measured_together(name: str, by_unit: dict[str, list[_Located]]) -> None:
    """Refuses two units that never occur in the same round: that is a mistake in the file."""
    rounds = {unit: {(s.side, s.round) for _, s in samples} for unit, samples in by_unit.items()}
    first, *others = rounds or [""]
    for unit in others:
        if rounds[unit].isdisjoint(rounds[first]):
            origin, sample = by_unit[unit][0]
            cause = f"{name} is in '{unit}' here and in '{first}' above"
            fail(origin, sample.line, cause, "Convert its values to one unit.")


def _row_samples(row: str, unit: str, located: list[_Located]) -> Iterator[FileSample]:
    """Yields the samples with the row's name, unit and direction. Impossible values fail."""
    stated = [item for item in located if item[1].higher_is_better is not None]
    higher = stated[0][1].higher_is_better if stated else None
    for origin, sample in stated:
        if sample.higher_is_better != higher:
            cause = f"`better` for {row} contradicts an earlier line"
            fail(origin, sample.line, cause, "Give each benchmark one direction.")
    lowest = 0 if units.can_be_zero(unit, row) else quantity.SMALLEST
    for _, sample in located:
        if sample.value is not None and not lowest <= sample.value <= quantity.LARGEST:
            sample = sample._replace(value=None, error=f"the value is {sample.value:g}")
        yield sample._replace(benchmark=row, unit=unit, higher_is_better=higher)


def conflicting_facts(samples: Sequence[FileSample]) -> list[str]:
    """Describes each fact in the files that makes their samples not comparable.

    The rounds of one side must agree in every fact, such as `commit:`. Different sides must agree
    only in `SHARED_FACTS`.
    """
    seen: dict[tuple[str, str, str], tuple[str, str]] = {}  # by row, side and fact
    problems: dict[str, str] = {}
    for sample in {(s.benchmark, s.side, id(s.facts)): s for s in samples}.values():
        for name, value in sample.facts.items():
            if not value:
                continue
            key = sample.benchmark, "" if name in SHARED_FACTS else sample.side, name
            side, first = seen.setdefault(key, (sample.side, value))
            if first != value:
                one, other = (f"'{label(f'{name}: {text}')}'" for text in (first, value))
                also = "" if side == sample.side else f" on '{sample.side}'"
                problems.setdefault(
                    name, f"{sample.benchmark} has {one} on '{side}', and {other}{also}"
                )
    return list(problems.values())


def rows_of_few_processes(samples: Sequence[FileSample]) -> set[str]:
    """Returns the rows in which a side has enough values for a verdict, but too few rounds.

    A round is one process of the tool. Its repetitions share a random offset, so they are not
    independent.
    """
    rounds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for sample in samples:
        if sample.value is not None:
            rounds[sample.benchmark, sample.side].append(sample.round)
    return {row for (row, _), one in rounds.items() if len(set(one)) < MIN_ROUNDS <= len(one)}


def as_rounds(samples: Sequence[FileSample], rows: set[str]) -> Iterator[FileSample]:
    """Makes each sample of these rows a round of its own, as `--force` asks."""
    for number, sample in enumerate(samples):
        yield sample._replace(round=number) if sample.benchmark in rows else sample
