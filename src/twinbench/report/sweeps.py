"""Plots of each row against a numeric setting in which the sides differ."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.core.errors import BadValueError
from twinbench.model import values
from twinbench.report import wording
from twinbench.report.comparison import ComparisonReport, Difference, Measurement, Row
from twinbench.report.parts import Heading, Part, Sentence, Sweep, View, only
from twinbench.report.plots import Chart, Labelled, PlotPoint

_MARGIN = 8  # beside the first and the last value, in percent of the width
_LETTER = 3.4  # the width of one, in percent of the narrowest chart
_FURTHEST = 3  # times the largest value; an interval beyond that runs off the chart
_OFF_THE_CHART = -4

_LEGEND = (
    "A bar is the 95% interval of a side against the baseline, {}, whose value is the level grey "
    "line. A hollow mark has no interval, and a side that failed has no mark. The vertical axes "
    "need not start at zero."
)
_ADJUSTED = " The machine's drift is taken out of these values."


class _Axis(NamedTuple):
    name: str
    texts: dict[str, str]  # by side
    places: dict[str, float]  # by side, from left to right; only those with a number
    is_log: bool


class _Value(NamedTuple):
    number: float | None
    interval: tuple[float, float] | None = None
    remark: str = ""  # why it has no interval


def report_parts(found: ComparisonReport) -> Iterator[Part]:
    swept = max(found.differences, key=_count, default=None)
    if found.hosts or not found.comparisons or swept is None or _count(swept) < 2:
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


def _number(text: str) -> float | None:
    if re.fullmatch(r"[-+]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d\d?)?", text, re.ASCII):
        return float(text)
    try:
        return values.size(text)
    except BadValueError:
        return None


def _numbers(item: Difference) -> dict[str, float]:
    return {side: n for side, text in item.values.items() if (n := _number(text)) is not None}


def _count(item: Difference) -> int:
    """How many places it would have on an axis."""
    can_be_swept = item.kind == "setting" and item.field.startswith(("vm.", "env."))
    return len(set(_numbers(item).values())) if can_be_swept else 0


def _name(item: Difference) -> str:
    return re.sub(r"^(vm|env)\.", "", item.field)


def _axis(swept: Difference) -> _Axis:
    """It is logarithmic if that keeps the closest two values clearly further apart."""
    numbers = dict(sorted(_numbers(swept).items(), key=lambda pair: pair[1]))

    def shares(scale: Callable[[float], float]) -> list[float]:
        scaled = list(map(scale, numbers.values()))
        return [(one - scaled[0]) / (scaled[-1] - scaled[0]) for one in scaled]

    def closest(at: Sequence[float]) -> float:
        return min(right - left for left, right in itertools.pairwise(at) if right > left)

    least, most = min(numbers.values()), max(numbers.values())
    is_log = 0 < 4 * least <= most and closest(shares(math.log)) > 1.2 * closest(shares(float))
    at = shares(math.log if is_log else float)
    places = (round(_MARGIN + share * (100 - 2 * _MARGIN), 2) for share in at)
    return _Axis(_name(swept), swept.values, dict(zip(numbers, places, strict=True)), is_log)


def _curves(
    differences: Sequence[Difference], swept: Difference, sides: list[str]
) -> dict[str, list[str]]:
    """The sides that are alike but for the swept setting, by the name of what they share."""

    def kinds(*items: Difference) -> int:
        return len({tuple(item.values[side] for item in items) for side in sides})

    def is_chosen(item: Difference) -> bool:
        """A backend may itself pass a VM's setting to the kernel, as in nr_cpus=2."""
        if item.kind == "argument" and swept.field.startswith("vm."):
            return wording.NOT_SET in item.values.values() or kinds(swept, item) > kinds(swept)
        return item.kind != "fact" and item is not swept

    naming: list[Difference] = []
    for item in filter(is_chosen, differences):
        if kinds(*naming, item) > kinds(*naming):
            naming.append(item)
    curves = wording.grouped(
        sides, lambda side: ", ".join(f"{_name(item)}: {item.values[side]}" for item in naming)
    )
    order = list(swept.values)
    return dict(sorted(curves.items(), key=lambda curve: min(map(order.index, curve[1]))))


def _value(row: Row) -> _Value:
    """With a ratio, it is the value that the interval is around."""
    if row.verdict == "failed" or row.baseline_value is None:
        return _Value(None, remark=f"{row.verdict}: {row.advice}")
    base = row.baseline_value
    if row.ratio and row.low and row.high:
        return _Value(base * row.ratio, (base * row.low, base * row.high))
    return _Value(base * row.ratio if row.ratio else row.side_value, remark="no interval")


def _chart(base: Measurement, rows: Sequence[Row], axis: _Axis, curves: list[list[str]]) -> Chart:
    reference = base.typical if any(row.baseline_value is not None for row in rows) else None
    remark = "baseline, with nothing to compare" if reference is None else "baseline"
    by_side = {base.side: _Value(reference, remark=remark)} | {r.side: _value(r) for r in rows}
    plotted = {side: by_side[side] for curve in curves for side in curve}
    ticks = _y_ticks([by_side[base.side], *plotted.values()])

    def height(number: float) -> float:
        return max(_OFF_THE_CHART, round(100 * (ticks[-1] - number) / (ticks[-1] - ticks[0]), 2))

    def point(side: str) -> PlotPoint | None:
        number, ends, _ = plotted[side]
        if number is None:
            return None
        interval = (height(ends[1]), height(ends[0])) if ends else None
        return PlotPoint(axis.places[side], height(number), interval)

    table = [["side", axis.name, f"{base.unit} (95% interval)"]]
    table += ([side, axis.texts[side], _said(value)] for side, value in plotted.items())
    return Chart(
        base.benchmark,
        f"{base.unit}, {wording.better(base)} is better",
        _x_ticks(axis.places, axis.texts),
        [(height(tick), f"{tick:,.10g}") for tick in ticks],
        None if reference is None else height(reference),
        [list(map(point, curve)) for curve in curves],
        table,
    )


def _said(value: _Value) -> str:
    if value.number is None:
        return value.remark
    ends = " to ".join(map(wording.number, value.interval or ()))
    return f"{wording.number(value.number)} ({ends or value.remark})"


def _y_ticks(shown: Sequence[_Value]) -> list[float]:
    """Round numbers, of which the first and the last are the ends of the axis."""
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
    """The swept values as they were written: the two ends, and as many others as have room."""
    labels = [
        (at, texts[side] if len(texts[side]) <= 8 else f"{_number(texts[side]):.3g}")
        for side, at in places.items()
    ]
    kept: Labelled = []
    for at, text in labels[-1], *labels:
        if all(abs(at - x) >= _LETTER * (len(text + other) / 2 + 1) for x, other in kept):
            kept.append((at, text))
    return sorted(kept)
