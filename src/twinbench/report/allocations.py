"""Sets Go's rows of bytes and allocations apart from the times, for the reports that people read.

Each Go benchmark has two such rows, and most never change. So they get a table of their own, which
lists only those that did. The JSON and --fail-on treat them like any other row.
"""

from collections.abc import Iterator

import msgspec

from twinbench.model import units
from twinbench.report import quantities, wording
from twinbench.report.comparison import ComparisonReport, Measurement, Row
from twinbench.report.parts import Part, Sentence, Table, View
from twinbench.stats.verdict import REAL


def without_allocations(found: ComparisonReport) -> ComparisonReport:
    """Returns the comparison with only its other rows, or all of it if it has no others."""
    measurements = [m for m in found.measurements if m.unit not in units.GO_MEMORY]
    if len(measurements) in (0, len(found.measurements)):
        return found
    rows = [row for row in found.comparisons if row.unit not in units.GO_MEMORY]
    return msgspec.structs.replace(found, comparisons=rows, measurements=measurements)


def summary(found: ComparisonReport) -> str:
    """Returns a sentence to follow the report's first, or "" if no such row has changed."""
    names = {_benchmark(row) for row in _apart(found) if _has_changed(row)}
    return f"Allocations changed in {wording.counted(len(names), 'benchmark')}." if names else ""


def report_parts(found: ComparisonReport) -> Iterator[Part]:
    """Yields the table of the rows that changed, and a sentence on the others.

    With nothing to compare, the table has every value, and is one of the details.
    """
    if not found.comparisons and without_allocations(found) is not found:
        own = (item for item in found.measurements if item.unit in units.GO_MEMORY)
        groups = wording.grouped(own, lambda item: (_benchmark(item), item.side))
        lines = ([*key, ", ".join(map(wording.typical, items))] for key, items in groups.items())
        yield Table([["benchmark", "side", "memory"], *lines], shown=View.DETAIL)
    rows = _apart(found)
    changed = [row for row in rows if _has_changed(row)]
    has_more_sides = len(found.sides) > 2
    if changed:
        table = [["benchmark", *["side"] * has_more_sides, "memory", "change"]]
        for row in changed:
            values = quantities.values(row.baseline_value, row.side_value, row.unit, differ=True)
            table.append([_benchmark(row), *[row.side] * has_more_sides, values, _change(row)])
        yield Table(table)
    if others := [row for row in rows if not _has_changed(row)]:
        unsure = sum(row.verdict != "same" for row in others)
        rest = f" The JSON format lists {wording.counted(unsure, 'unsure row')}." * bool(unsure)
        subject = "other change" if changed else "change"
        yield Sentence(f"No {subject} was found in bytes or allocations.{rest}")


def _apart(found: ComparisonReport) -> list[Row]:
    """Returns the rows to set apart. Those with no values are left to their time's row."""
    if without_allocations(found) is found:
        return []
    rows = (row for row in found.comparisons if row.unit in units.GO_MEMORY)
    return [row for row in rows if row.side_value is not None]


def _has_changed(row: Row) -> bool:
    return bool(row.direction) or row.verdict in REAL


def _benchmark(row: Row | Measurement) -> str:
    return row.benchmark.removesuffix(f" {row.unit}")


def _change(row: Row) -> str:
    """Words a change as in `20% less`. Counts are exact, so even a tiny change can be real."""
    if not row.ratio:
        return wording.amount(row, 0)
    if not 0.5 < row.ratio < 2:
        return wording.factor(row.ratio, row)
    size = abs(row.ratio - 1)
    percent = f"{size:.0%}" if size >= 0.01 else "under 1%"
    return f"{percent} {wording.way(row.ratio, row)}"
