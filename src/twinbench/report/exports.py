"""Reports for other programs."""

import csv
import io
import json
import re
import statistics

import msgspec

from twinbench.core.privacy import printable
from twinbench.report import host_wording, wording
from twinbench.report.comparison import Comparison, HostComparison

# benchstat scales only its own base units.
_BASE_UNITS = {
    "s": ("sec/op", 1.0),
    "us/op": ("sec/op", 1e-6),
    "ns/op": ("sec/op", 1e-9),
    "GiB/s": ("B/s", 2.0**30),
}


def as_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2, allow_nan=False) + "\n"


def comparison_json(comparison: Comparison) -> str:
    """A program tells a report on several hosts by its key `hosts`."""
    fields = msgspec.to_builtins(comparison)
    if not comparison.hosts:
        del fields["hosts"], fields["disagreements"]
    return as_json(fields)


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@＝＋－＠]", value) else value
    )


def _csv_rows(comparison: Comparison | HostComparison, note: str) -> list[list[object]]:
    medians = {(item.benchmark, item.side): item.median for item in comparison.measurements}
    return [
        [
            *(row.benchmark, row.baseline, row.side, row.ratio, row.low, row.high, row.verdict),
            *(row.unit, medians[row.benchmark, row.baseline], medians[row.benchmark, row.side]),
            f"{note} {row.advice}".strip(),
            *(row.baseline_value, row.side_value, wording.better(row)),
        ]
        for row in comparison.comparisons
    ] or [
        [
            *(item.benchmark, item.side, *[None] * 5, item.unit, item.median, None, note),
            *(item.typical, None, wording.better(item)),
        ]
        for item in comparison.measurements
    ]


def as_csv(comparison: Comparison) -> str:
    rows = _csv_rows(comparison, " ".join(wording.alerts(comparison)))
    heading = "benchmark baseline side ratio low high verdict unit baseline_median side_median note"
    heading += " baseline_value side_value better"
    if comparison.hosts:
        heading += " host"
        rows = [[*row, host_wording.ALL_HOSTS] for row in rows]
        rows += [[*row, host.host] for host in comparison.hosts for row in _csv_rows(host, "")]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [heading.split(), *(map(_cell, r) for r in rows)]
    )
    # Without the mark, Excel reads Chinese labels in the local code page.
    return ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue()


def _word(text: str) -> str:
    return re.sub(r"\s", "_", printable(text))


def as_benchstat(comparison: Comparison) -> str:
    """One line for each boot. The setup is in comments: as keys, it would split the table."""
    comments = [*wording.alerts(comparison), "Read with: benchstat -col side FILE"]
    if comparison.hosts:
        comments.append(comparison.summary)
    comments += [f"{name}: {value}" for name, value in wording.setup(comparison)]
    comments += [f"Differed: {', '.join(row)}" for row in wording.differences(comparison)[1:]]
    comments += [f"Warning: {warning}" for warning in wording.warnings(comparison)]
    directions: dict[str, bool] = {}
    results: list[str] = []
    for host in comparison.hosts:  # benchstat makes a table for each
        results += ["", "host: " + re.sub(r"\s", " ", printable(host.host))]
        results += _benchstat_results(host, directions)
    results = results or _benchstat_results(comparison, directions)
    lines = ["# " + re.sub(r"\s", " ", printable(comment)) for comment in comments]
    lines += [
        f"Unit {unit} better={'higher' if up else 'lower'}" for unit, up in directions.items()
    ]
    return "\n".join([*lines, *results]) + "\n"


def _benchstat_results(
    comparison: Comparison | HostComparison, directions: dict[str, bool]
) -> list[str]:
    """Adds the units that it uses to `directions`."""
    results: dict[str, list[str]] = {side.name: [] for side in comparison.sides}
    for item in comparison.measurements:
        unit, scale = _BASE_UNITS.get(item.unit, (_word(item.unit), 1.0))
        if directions.setdefault(unit, item.higher_is_better) != item.higher_is_better:
            unit = f"{'more' if item.higher_is_better else 'less'}-{unit}"
            directions[unit] = item.higher_is_better
        name = _word(item.benchmark[:1].upper() + item.benchmark[1:])
        for values in filter(None, item.rounds):
            median = statistics.median(values) * scale
            results[item.side].append(f"Benchmark{name} 1 {median:.9g} {unit}")
    return [line for side, measured in results.items() for line in ("", f"side: {side}", *measured)]
