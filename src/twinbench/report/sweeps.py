"""Builds the charts of a sweep: each row against a numeric setting in which the sides differ.

The timelines of `bisect --all` use `chart` too. sweeps.html.j2 draws both. The constants are
matters of layout, and were chosen by judgement.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.core.errors import BadValueError
from twinbench.model import values
from twinbench.report import quantities, wording
from twinbench.report.comparison import ComparisonReport, Difference, Measurement, Row
from twinbench.report.parts import Heading, Part, Sentence, Sweep, View, only
from twinbench.report.plots import Chart, Labelled, PlotPoint

# The space beside the first and the last value, in percent of the chart's width.
_MARGIN = 8
# The width of one character of a label, in percent of the narrowest chart, and of one that fills a
# wide screen.
LETTER, LETTER_IF_WIDE = 3.4, 0.9
# The vertical axis includes intervals up to this many times the largest value. A longer one runs
# off the chart, so that it does not flatten the curves.
_FURTHEST = 3
# The y at which such an interval ends, just above the top of the chart.
_OFF_THE_CHART = -4

_LEGEND = (
    "A bar is the 95% interval of a side against the baseline, {}, whose value is the level grey "
    "line. A hollow mark has no interval, and a side that failed has no mark. The vertical axes "
    "need not start at zero."
)
_ADJUSTED = " The machine's drift is taken out of these values."


class _Axis(NamedTuple):
    """The horizontal axis, which shows the swept setting."""

    name: str
    # Each side's value of the setting, as it was written.
    texts: dict[str, str]
    # The position of each side whose value is a number, from left to right.
    places: dict[str, float]
    is_log: bool


class ChartValue(NamedTuple):
    """What is plotted for one side in one row."""

    number: float | None
    interval: tuple[float, float] | None = None
    remark: str = ""  # why it has no interval
    text: str = ""  # shown while the pointer is on its mark

    def in_words(self, unit: str) -> str:
        if self.number is None:
            return self.remark
        ends = " to ".join(quantities.quantity(end, unit) for end in self.interval or ())
        return f"{quantities.quantity(self.number, unit)} ({ends or self.remark})"


def report_parts(found: ComparisonReport) -> Iterator[Part]:
    """Yields the charts for the HTML page, or nothing if no numeric setting differs.

    If several do, the one with the most values goes on the horizontal axis.
    """
    swept = max(found.differences, key=_distinct_numbers, default=None)
    if found.hosts or not found.comparisons or swept is None or _distinct_numbers(swept) < 2:
        return
    axis = _axis(swept)
    curves = _curves(found.differences, swept, list(axis.places))
    rows = wording.grouped(found.comparisons, lambda row: row.benchmark)
    baseline = found.sides[0].name
    charts = [
        _chart(item, rows[item.benchmark], axis, list(curves.values()))
        for item in found.measurements
        if item.side == baseline and item.benchmark in rows
    ]
    is_adjusted = any(row.raw_ratio for row in found.comparisons)
    parts: list[Part] = [
        Heading(f"By {axis.name}"),
        Sentence(_LEGEND.format(baseline) + _ADJUSTED * is_adjusted, "soft"),
    ]
    if others := [side for side in axis.texts if side not in axis.places]:
        texts = " or ".join(dict.fromkeys(axis.texts[side] for side in others))
        said = f"Not plotted, since {axis.name} is {texts} there: {wording.listed(others)}."
        parts.append(Sentence(said))
    setting = axis.name + " (log scale)" * axis.is_log
    names = list(curves) if len(curves) > 1 else []
    yield from only(View.PAGE, *parts, Sweep(setting, names, charts, "Values"))


def _parse_number(text: str) -> float | None:
    """Returns the value of a plain number or of a size such as 4GB, or None for other text."""
    if re.fullmatch(r"[-+]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d\d?)?", text, re.ASCII):
        return float(text)
    try:
        return values.size(text)
    except BadValueError:
        return None


def _numbers_by_side(item: Difference) -> dict[str, float]:
    return {side: n for side, text in item.values.items() if (n := _parse_number(text)) is not None}


def _distinct_numbers(item: Difference) -> int:
    """Returns how many different numbers a `vm` or `env` setting has, or zero for anything else."""
    can_be_swept = item.kind == "setting" and item.field.startswith(("vm.", "env."))
    return len(set(_numbers_by_side(item).values())) if can_be_swept else 0


def _setting_name(item: Difference) -> str:
    return re.sub(r"^(vm|env)\.", "", item.field)


def _axis(swept: Difference) -> _Axis:
    """Returns the axis. It is logarithmic if that clearly separates the closest values better."""
    numbers = dict(sorted(_numbers_by_side(swept).items(), key=lambda pair: pair[1]))

    def shares(scale: Callable[[float], float]) -> list[float]:
        scaled = list(map(scale, numbers.values()))
        return [(one - scaled[0]) / (scaled[-1] - scaled[0]) for one in scaled]

    def closest(at: Sequence[float]) -> float:
        return min(right - left for left, right in itertools.pairwise(at) if right > left)

    least, most = min(numbers.values()), max(numbers.values())
    is_log = 0 < 4 * least <= most and closest(shares(math.log)) > 1.2 * closest(shares(float))
    at = shares(math.log if is_log else float)
    places = map(x_at, at)
    return _Axis(
        _setting_name(swept), swept.values, dict(zip(numbers, places, strict=True)), is_log
    )


def _curves(
    differences: Sequence[Difference], swept: Difference, sides: list[str]
) -> dict[str, list[str]]:
    """Returns the sides of each curve, by its name. They differ only in the swept setting."""

    def kinds(*items: Difference) -> int:
        """Returns how many different combinations of these settings the sides have."""
        return len({tuple(item.values[side] for item in items) for side in sides})

    def is_chosen(item: Difference) -> bool:
        """Returns whether the user chose this difference apart from the swept setting.

        A backend may itself turn a `vm` setting into a kernel argument, such as nr_cpus=2. That
        argument must not give each side a curve of its own.
        """
        if item.kind == "argument" and swept.field.startswith("vm."):
            return wording.NOT_SET in item.values.values() or kinds(swept, item) > kinds(swept)
        return item.kind != "fact" and item is not swept

    naming: list[Difference] = []
    for item in filter(is_chosen, differences):
        if kinds(*naming, item) > kinds(*naming):
            naming.append(item)
    curves = wording.grouped(
        sides,
        lambda side: ", ".join(f"{_setting_name(item)}: {item.values[side]}" for item in naming),
    )
    order = list(swept.values)
    return dict(sorted(curves.items(), key=lambda curve: min(map(order.index, curve[1]))))


def _plotted_value(row: Row) -> ChartValue:
    """Returns a side's value. With a ratio, that is the baseline's value times the ratio.

    It is then corrected for drift as its interval is, and so lies inside it.
    """
    if row.verdict == "failed" or row.baseline_value is None:
        return ChartValue(None, remark=f"no verdict: {wording.why_no_verdict(row)}")
    base = row.baseline_value
    if row.ratio and row.low and row.high:
        return ChartValue(base * row.ratio, (base * row.low, base * row.high))
    return ChartValue(base * row.ratio if row.ratio else row.side_value, remark="no interval")


def _chart(base: Measurement, rows: Sequence[Row], axis: _Axis, curves: list[list[str]]) -> Chart:
    reference = base.typical if any(row.baseline_value is not None for row in rows) else None
    remark = "baseline, with nothing to compare" if reference is None else "baseline"
    by_side = {base.side: ChartValue(reference, remark=remark)} | {
        r.side: _plotted_value(r) for r in rows
    }
    plotted = {side: by_side[side] for curve in curves for side in curve}
    table = [["side", axis.name, "value (95% interval)"]]
    table += (
        [side, axis.texts[side], value.in_words(base.unit)] for side, value in plotted.items()
    )
    return chart(
        base.benchmark,
        base,
        reference,
        [[(axis.places[side], plotted[side]) for side in curve] for curve in curves],
        table,
    )._replace(x_ticks=_x_ticks(axis.places, axis.texts))


def chart(
    title: str,
    row: wording.HasUnit,
    reference: float | None,
    curves: Sequence[Sequence[tuple[float, ChartValue]]],
    table: list[list[str]],
) -> Chart:
    """Returns a chart with no labels on its horizontal axis.

    Each curve is a list of values, each with its x. `reference` is drawn as a level line.
    """
    ticks = _y_ticks([ChartValue(reference), *(value for curve in curves for _, value in curve)])

    def height(number: float) -> float:
        return max(_OFF_THE_CHART, round(100 * (ticks[-1] - number) / (ticks[-1] - ticks[0]), 2))

    def point(x: float, value: ChartValue) -> PlotPoint | None:
        if value.number is None:
            return None
        ends = value.interval
        interval = (height(ends[1]), height(ends[0])) if ends else None
        return PlotPoint(x, height(value.number), interval, value.text)

    size, unit = quantities.convenient_unit(max(ticks, default=0), row.unit)
    return Chart(
        title,
        unit if row.direction_assumed else f"{unit}, {wording.better(row)} is better",
        [],
        [(height(tick), f"{tick / size:,.10g}") for tick in ticks],
        None if reference is None else height(reference),
        [[point(*one) for one in curve] for curve in curves],
        table,
    )


def x_at(share: float) -> float:
    """Returns the x of a point that lies this share of the way from the first to the last."""
    return round(_MARGIN + share * (100 - 2 * _MARGIN), 2)


def fitting(labels: Iterable[tuple[float, str]], letter: float = LETTER) -> Labelled:
    """Returns the labels that overlap no earlier one, if a character is `letter` percent wide."""
    kept: Labelled = []
    for at, text in labels:
        if all(abs(at - x) >= letter * (len(text + other) / 2 + 1) for x, other in kept):
            kept.append((at, text))
    return kept


def _y_ticks(shown: Sequence[ChartValue]) -> list[float]:
    """Returns round numbers for the vertical axis. The first and the last are its ends."""
    numbers = [value.number for value in shown if value.number is not None]
    if not numbers:
        return []
    ends = [min(end, _FURTHEST * max(numbers)) for value in shown for end in value.interval or ()]
    least, most = min(numbers + ends), max(numbers + ends)
    rough = max(most - least, most / 50) / 4 or 1
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 5, 10, 20) if power * times >= rough)
    first = math.floor(least / step)
    return [step * n for n in range(first, max(first + 1, math.ceil(most / step)) + 1)]


def _x_ticks(places: Mapping[str, float], texts: Mapping[str, str]) -> Labelled:
    """Returns labels for the swept values: those at both ends, and as many others as fit."""
    labels = [
        (at, texts[side] if len(texts[side]) <= 8 else f"{_parse_number(texts[side]):.3g}")
        for side, at in places.items()
    ]
    return sorted(fitting([labels[-1], *labels]))
