"""Writes reports for other programs: JSON, CSV, benchstat's input, and folded stacks."""

import csv
import io
import json
import re
import statistics

import msgspec

from twinbench.core import privacy
from twinbench.core.errors import TwinbenchError
from twinbench.report import comparison_parts, differences, wording
from twinbench.report.comparison import ComparisonReport, HostComparison, PartOfChange
from twinbench.report.layout import flat
from twinbench.work import mark

_COLUMNS = mark.CSV_START + (
    "unit,baseline_median,side_median,note,baseline_value,side_value,better,"
    "{host}baseline_failures,side_failures"
)
_KEYS_OF_A_PART = PartOfChange.__struct_fields__
# For each of our units, benchstat's base unit and the factor that converts to it. benchstat adds
# prefixes such as m and Gi properly only to its base units.
_BASE_UNITS = {
    "s": ("sec/op", 1.0),
    "us/op": ("sec/op", 1e-6),
    "ns/op": ("sec/op", 1e-9),
    "GiB/s": ("B/s", 2.0**30),
}


def as_json(value: object) -> str:
    """Returns any report as JSON. It may be shared, so the next steps lose the user's name."""
    fields = msgspec.to_builtins(value)
    fields.pop("resume_command", None)
    if "next_steps" in fields:
        fields["next_steps"] = list(map(privacy.hide_names, fields["next_steps"]))
    return json.dumps(fields, indent=2, allow_nan=False) + "\n"


def comparison_json(comparison: ComparisonReport) -> str:
    """Returns a comparison as JSON, without its stacks.

    The keys `hosts` and `disagreements` are there only for several hosts, so that a program can
    recognise such a report by them.
    """
    fields = msgspec.to_builtins(msgspec.structs.replace(comparison, stacks=[]))
    del fields["stacks"]
    if not comparison.hosts:
        del fields["hosts"], fields["disagreements"]
    return as_json(fields)


def as_csv(found: ComparisonReport) -> str:
    """Returns a comparison as CSV. It has no place for alerts but the `note` of each line."""
    alerts = " ".join(str(one) for one in found.all_warnings() if one.weight == "alert")
    rows = _csv_rows(found, alerts, *([comparison_parts.ALL_HOSTS] if found.hosts else []))
    rows += [row for host in found.hosts for row in _csv_rows(host, "", host.host)]
    columns = _COLUMNS.format(host="host," if found.hosts else "").split(",")
    if any(row.kernel for row in found.comparisons):
        columns += (f"{part}_{key}" for part in ("kernel", "rest") for key in _KEYS_OF_A_PART)
    text = io.StringIO()
    text.write(",".join(columns) + "\n")
    rows = [(row + [None] * len(columns))[: len(columns)] for row in rows]
    csv.writer(text, lineterminator="\n").writerows(map(_safe_for_spreadsheet, row) for row in rows)
    # Without the BOM, Excel reads Chinese labels in the local code page.
    return ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue()


def as_benchstat(comparison: ComparisonReport) -> str:
    """Returns a comparison in Go's benchmark format, with one line for each round's median.

    The setup is written as comments. As configuration keys, it would make benchstat print a
    separate table for each side.
    """
    comments = [*map(str, comparison.all_warnings()), "To read it: benchstat -col side FILE"]
    comments.append(comparison.summary)
    facts = comparison.setup | comparison_parts.systems(comparison)
    comments += [f"{name}: {value}" for name, value in facts.items()]
    comments += [f"Differed: {', '.join(row)}" for row in differences.table(comparison)[1:]]
    directions: dict[str, bool] = {}
    results: list[str] = []
    for host in comparison.hosts:  # benchstat makes a table for each
        results += ["", f"host: {flat(host.host)}"]
        results += _benchstat_results(host, directions)
    # An old kernel is one more side, so that benchstat can compare it with either version.
    with_old_kernels = msgspec.structs.replace(
        comparison,
        sides=[*comparison.sides, *(split.old_kernel for split in comparison.splits)],
        measurements=[
            *comparison.measurements,
            *(item for split in comparison.splits for item in split.measurements),
        ],
    )
    results = results or _benchstat_results(with_old_kernels, directions)
    lines = [f"# {flat(comment)}" for comment in comments]
    lines += [
        f"Unit {unit} better={'higher' if up else 'lower'}" for unit, up in directions.items()
    ]
    if any(item.failures for item in with_old_kernels.measurements):
        lines.append("Unit failed-samples better=lower assume=exact")
    return mark.signed("\n".join([*lines, *results]) + "\n", "# {}")


def as_folded(comparison: ComparisonReport) -> str:
    """Returns the profiles as folded stacks, which flame graph tools read.

    Each line starts with the side and the row. Its count is microseconds for the same work, so the
    sides' widths can be compared.
    """
    if not comparison.stacks:
        raise TwinbenchError(
            "these results hold no profile" + " of one host" * bool(comparison.hosts),
            "Resume the run with --profile to take one, and name one host's runs with --run.",
        )
    lines = []
    for before, one in zip([None, *comparison.stacks], comparison.stacks, strict=False):
        if before and (before.side, before.seconds) == (one.side, one.seconds):
            continue  # another row of the same benchmark, whose time must not count again
        start = ";".join(flat(name).replace(";", ":") for name in (one.side, one.benchmark))
        for stack, seconds in sorted(one.seconds.items()):
            lines.append(f"{start};{flat(stack)} {max(round(seconds * 1e6), 1)}\n")
    return "".join(lines)


def _csv_rows(
    found: ComparisonReport | HostComparison, note: str, *host: str
) -> list[list[object]]:
    """Returns a line for each compared row, or for each measurement if nothing was compared.

    `host` is the value of the host column. Only a report on several hosts has that column.
    """
    medians = {(item.benchmark, item.side): item.median for item in found.measurements}
    return [
        [
            *(row.benchmark, row.baseline, row.side, row.ratio, row.low, row.high, row.verdict),
            *(row.unit, medians[row.benchmark, row.baseline], medians[row.benchmark, row.side]),
            "; ".join(filter(None, (note, row.advice, *wording.failures(row)))),
            *(row.baseline_value, row.side_value, wording.better(row), *host),
            *(row.baseline_failures, row.side_failures),
            *(getattr(p, key) for p in (row.kernel, row.rest) if p for key in _KEYS_OF_A_PART),
        ]
        for row in found.comparisons
    ] or [
        [
            *(item.benchmark, item.side, *[None] * 5, item.unit, item.median, None, note),
            *(item.typical, None, wording.better(item), *host, item.failures, None),
        ]
        for item in found.measurements
    ]


def _safe_for_spreadsheet(value: object) -> object:
    """Puts a quote before text that starts like a formula, which a spreadsheet would run."""
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@＝＋－＠]", value) else value
    )


def _as_one_word(text: str) -> str:
    return flat(text).replace(" ", "_")


def _benchstat_results(
    comparison: ComparisonReport | HostComparison, directions: dict[str, bool]
) -> list[str]:
    """Returns the result lines of each side, and adds the units that they use to `directions`.

    `directions` says for each unit whether higher is better. benchstat allows a unit only one
    direction, so a row that needs the other gets the unit with "more-" or "less-" in front.
    """
    results: dict[str, list[str]] = {side.name: [] for side in comparison.sides}
    failing = {item.benchmark for item in comparison.measurements if item.failures}
    for item in comparison.measurements:
        unit, scale = _BASE_UNITS.get(item.unit, (_as_one_word(item.unit), 1.0))
        if directions.setdefault(unit, item.higher_is_better) != item.higher_is_better:
            unit = f"{'more' if item.higher_is_better else 'less'}-{unit}"
            directions[unit] = item.higher_is_better
        name = _as_one_word(item.benchmark[:1].upper() + item.benchmark[1:])
        for values in filter(None, item.rounds):
            median = statistics.median(values) * scale
            results[item.side].append(f"Benchmark{name} 1 {median:.9g} {unit}")
        if item.benchmark in failing:  # as a result, since benchstat hides comments
            results[item.side].append(f"Benchmark{name} 1 {item.failures} failed-samples")
    return [line for side, measured in results.items() for line in ("", f"side: {side}", *measured)]
