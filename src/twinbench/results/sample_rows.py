"""From the samples of files to rows: one name, one unit and one direction for each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from twinbench.core import limits
from twinbench.core.errors import BadValueError
from twinbench.model import quantity, units
from twinbench.model.budget import MIN_ROUNDS
from twinbench.results.samples_file import FileSample, fail

Located = tuple[str, FileSample]  # with the name of its file
_USUAL_UNIT = "ns/op"  # of a Go benchmark that never gave a result


def arrange(found: Sequence[Located]) -> list[FileSample]:
    """A benchmark with several measures, such as ns/op and B/op, gets a row for each."""
    found = _with_distinct_names(found)
    by_benchmark: dict[str, list[Located]] = defaultdict(list)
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
            arranged += _with_exact_values_repeated(list(_row(row, unit, samples)))
    return arranged


def _with_distinct_names(found: Sequence[Located]) -> list[Located]:
    """Where one side has two benchmarks of one name, every side uses their full names."""
    full_names: dict[tuple[str, str], set[str]] = defaultdict(set)
    for _, sample in found:
        full_names[sample.side, sample.benchmark].add(sample.full_name)
    vague = {name for (_, name), full in full_names.items() if len(full - {""}) > 1}
    return [
        (origin, s._replace(benchmark=s.full_name) if s.benchmark in vague and s.full_name else s)
        for origin, s in found
    ]


def _with_exact_values_repeated(row: list[FileSample]) -> list[FileSample]:
    """An exact measure would be the same in every round, so one result is enough for a verdict."""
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


def _by_unit(name: str, located: list[Located]) -> dict[str, list[Located]]:
    by_unit: dict[str, list[Located]] = {}
    scales: dict[str, tuple[str, float]] = {}  # for each spelling, its row's unit and the factor
    for origin, sample in located:
        if not sample.unit:
            continue
        if sample.unit not in scales:
            try:
                alike = [(unit, f) for unit in by_unit if (f := _factor(sample.unit, unit))]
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


def _factor(unit: str, first: str) -> float | None:
    """What turns `unit` into `first`, or None if the two measure different things."""
    one, other = units.parse(unit), units.parse(first)
    doubt = BadValueError(f"in '{unit}' here and in '{first}' above")
    if unit.casefold() == first.casefold():
        # Mb/s for MB/s may be meant, or be a slip of the keyboard. OPS/S is ops/s.
        if one.power and {one.is_bits, other.is_bits} in ({True, False}, {True, None}):
            raise doubt
        return 1.0
    if (one.kind, one.each, bool(one.period)) != (other.kind, other.each, bool(other.period)):
        return None
    # A word that describes, as in p99-ns/op, makes it another measure.
    heads = [re.split("/| per ", text)[0] for text in (unit, first)]
    if not all(head.isalpha() for head in heads):
        return None
    if one.kind not in ("time", "data") and len({h.lstrip("kKMG").lower() for h in heads}) > 1:
        return None
    try:
        return quantity.value(quantity.whole(f"1 {unit}"), first)
    except ValueError:
        raise doubt from None


def _check_measured_together(name: str, by_unit: dict[str, list[Located]]) -> None:
    """Two units that no round has both of are a mistake, not two measures."""
    rounds = {unit: {(s.side, s.round) for _, s in samples} for unit, samples in by_unit.items()}
    first, *others = rounds or [""]
    for unit in others:
        if rounds[unit].isdisjoint(rounds[first]):
            origin, sample = by_unit[unit][0]
            cause = f"{name} is in '{unit}' here and in '{first}' above"
            fail(origin, sample.line, cause, "Convert its values to one unit.")


def _row(row: str, unit: str, located: list[Located]) -> Iterator[FileSample]:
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
