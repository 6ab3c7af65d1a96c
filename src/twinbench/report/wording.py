"""Puts numbers, ratios and verdicts into words, so that every report says them the same way."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from twinbench.model.suite import Metric
from twinbench.report.comparison import Disagreement, HostGroup, Measurement, RatioWithInterval, Row
from twinbench.stats.verdict import REAL

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")

# The error rate that reports and the manual promise: the share of reports on equal sides that claim
# a difference. The tests aim lower; see ERROR_RATE in stats/verdict.py.
PROMISED_ERROR_RATE = 0.03
# The raw ratio is shown beside one that was corrected for drift if they differ by this much, in
# logs. A lower value hides less and adds more text. Half the default threshold was chosen by
# judgement.
_LEAST_RAW_DIFFERENCE = 0.02
# The heading of the column that `verdict` or `change` fills.
CHANGE = "change (95% interval)"
NOT_SET = "(not set)"
NOT_ENFORCED = "(not enforced)"
DEPENDS = "it depends on the machine"
# What is added to an unsure verdict, by the row's `unsure_because`.
_DOUBTS = {
    "chance": ", but may be chance",
    "clock": ", but the values have too few digits",
    "means": " in a typical sample, but the means may differ more",
    "drift": ", but the speed drifted while it was measured",
    "machine": ", but a change in the machine could explain it",
}


def number(value: float) -> str:
    """Returns a value with at least four significant digits, such as `1.610` or `12,345`."""
    if value == 0:
        return "0"
    if not 1e-4 <= value < 1e12:
        return f"{value:.3e}"
    power = math.floor(math.log10(float(f"{value:.4g}")))  # 99.996 is shown as 100.0
    return f"{value:,.{max(0, 3 - power)}f}"


def _short_number(value: float) -> str:
    """Like `number`, but with M for millions, so that two sides' ranges fit on one line."""
    return f"{number(value / 1e6)}M" if 1e6 <= value < 1e9 else number(value)


def counted(count: int, thing: str) -> str:
    """Returns a count with its noun, such as `1 round` or `3 rounds`."""
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def listed(items: Sequence[str], most: int = 5) -> str:
    """Returns `a, b and c`, or `a, b and 7 more` beyond `most` items. There must be an item."""
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Returns the items by their key, in the order in which the keys first occur."""
    found: dict[_Key, list[_Item]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def plain(message: str) -> str:
    """Returns an error message with quotes for its backticks, so that it can go into a report."""
    return message.replace("`", "'")


def way(ratio: float, higher_is_better: bool | None) -> str:
    """Returns "faster" or "slower". A ratio above one is faster only if higher is better.

    If it is not known which is better, pass None to get "higher" or "lower".
    """
    if higher_is_better is None:
        return "higher" if ratio > 1 else "lower"
    return "faster" if (ratio > 1) == higher_is_better else "slower"


def factor(ratio: float, higher_is_better: bool | None) -> str:
    """Returns a ratio as in `1.61x faster`, the right way round for both rates and times."""
    return f"{_factor_text(max(ratio, 1 / ratio), round)} {way(ratio, higher_is_better)}"


def _factor_or_unchanged(ratio: float, higher_is_better: bool) -> str:
    return "unchanged" if round(max(ratio, 1 / ratio), 2) == 1 else factor(ratio, higher_is_better)


def _factor_text(size: float, rounded: Callable[[float], int]) -> str:
    """Returns a factor of one or more as in `1.61x`. `rounded` says which way to round it."""
    if size >= 1e6:
        return f"{size:.3g}x"
    digits = 2 if size < 3 else 1
    return f"{rounded(round(size * 10**digits, 6)) / 10**digits:.{digits}f}x"


def _size_text(times: float, rounded: Callable[[float], int], threshold: float) -> str:
    """Returns a factor of one or more as in `13%`, or from two upwards as in `2.5x`.

    A percentage gets a decimal if the threshold is below 2 or is not whole, so that the reader can
    compare the two.
    """
    if times >= 1000:
        return "over 1000x"
    if times >= 2:
        return f"{rounded(times * 10) / 10:g}x"
    steps = 1 if threshold >= 2 and threshold % 1 == 0 else 10
    return f"{rounded(round((times - 1) * 100 * steps, 6)) / steps:g}%"


def _end_sizes(item: RatioWithInterval, threshold: float) -> tuple[str, str]:
    """Returns the sizes at both ends of an interval that excludes one, the smaller first."""
    least, most = sorted(max(end, 1 / end) for end in (item.low or 1, item.high or 1))
    return _size_text(least, math.floor, threshold), _size_text(most, math.ceil, threshold)


def interval(item: RatioWithInterval, higher_is_better: bool | None, threshold: float) -> str:
    """Returns an interval in words, such as `between 2% slower and 5% faster`.

    The ends are rounded outwards, so the words never claim more than is known.
    """
    low, high = item.low or 0, item.high or 0
    if low < 1 < high:
        ends_in_words = [
            f"{_size_text(max(end, 1 / end), math.ceil, threshold)} {way(end, higher_is_better)}"
            for end in ((high, low) if higher_is_better is False else (low, high))
        ]
        return f"between {' and '.join(ends_in_words)}"
    word, ends = way(low * high, higher_is_better), _end_sizes(item, threshold)
    return "unchanged" if ends[1] == "0%" else f"between {ends[0]} and {ends[1]} {word}"


def change(item: RatioWithInterval, higher_is_better: bool | None, threshold: float) -> str:
    """Returns a ratio with its interval, such as `1.61x faster (1.53x to 1.69x)`.

    If the interval includes "no change", the ratio would mislead, so only the interval is given.
    """
    if not (item.ratio and item.low and item.high) or item.low <= 1 <= item.high:
        return interval(item, higher_is_better, threshold)
    least, most = sorted(max(end, 1 / end) for end in (item.low, item.high))
    ends = f"{_factor_text(least, math.floor)} to {_factor_text(most, math.ceil)}"
    return f"{factor(item.ratio, higher_is_better)} ({ends})"


def values(before: float | None, after: float | None, unit: str) -> str:
    """Returns two values as in `from 1.000 to 2.000 s`, or nothing if either is missing."""
    if before is None or after is None:
        return ""
    if before == after:
        return f"{number(after)} {unit} on both sides"
    return f"from {number(before)} to {number(after)} {unit}"


def verdict(row: Row, threshold: float) -> str:
    """Returns all that a table or a plot says of a row: verdict, raw change and failures."""
    return "; ".join([_verdict_alone(row, threshold), *_raw_change(row), *failures(row)])


def _raw_change(row: Row) -> list[str]:
    """Returns the change as it was measured, if the correction for drift altered it notably.

    For a row with no direction, the correction must also be at least half the margin of error.
    Beside a wide interval, a smaller one would tell the reader nothing.
    """
    if not (row.raw_ratio and row.ratio and row.high):
        return []
    least = (
        _LEAST_RAW_DIFFERENCE
        if row.direction
        else max(_LEAST_RAW_DIFFERENCE, math.log(row.high / row.ratio) / 2)
    )
    is_apart = abs(math.log(row.raw_ratio / row.ratio)) >= least
    return [f"raw {_factor_or_unchanged(row.raw_ratio, row.higher_is_better)}"] if is_apart else []


def _verdict_alone(row: Row, threshold: float) -> str:
    if row.hosts_disagree:
        real = f"{row.verdict}, but by how much depends on the machine"
        return real if row.verdict in REAL else DEPENDS
    if row.is_withheld:
        return f"no verdict: {row.advice}"
    if row.verdict == "too-few-rounds" and row.is_on_one_side:
        return row.advice
    if row.verdict in ("failed", "too-few-rounds"):
        return f"{row.verdict}: {row.advice}"
    if not row.low:  # a zero has no ratio
        said = values(row.baseline_value, row.side_value, row.unit)
    elif row.verdict in REAL:
        return change(row, row.higher_is_better, threshold)
    elif row.direction:
        least, most = _end_sizes(row, threshold)
        said = f"{row.direction}, by {least.removesuffix('%' if most[-1] == '%' else '')} to {most}"
        return f"same: {said}" if row.verdict == "same" else said
    else:
        said = interval(row, row.higher_is_better, threshold)
    return f"{row.verdict}: {said}{_DOUBTS.get(row.unsure_because or '', '')}"


def failures(row: Row) -> list[str]:
    """Returns a phrase for each of the row's two sides on which samples failed."""
    sides = (
        (row.baseline_failures, row.baseline_samples, row.baseline),
        (row.side_failures, row.side_samples, row.side),
    )
    return ["{} of {} samples failed on {}".format(*side) for side in sides if side[0]]


def group_change(item: Disagreement, group: HostGroup) -> str:
    """Returns the change on one group of disagreeing hosts, such as `1.20x faster`."""
    if group.ratio is None:
        return "better" if group is item.groups[0] else "worse"
    return _factor_or_unchanged(group.ratio, item.higher_is_better)


def typical(item: Measurement) -> str:
    """Returns the typical value with its unit, or else `failed` or `-`."""
    if item.typical is None:
        return "failed" if item.failures else "-"
    return f"{number(item.typical)} {item.unit}"


def spread(item: Measurement) -> str:
    """Returns the typical value with the range of the samples, as in `100.0 (99.00 - 101.0)`."""
    if item.typical is None or item.min is None or item.max is None:
        return typical(item)
    return f"{number(item.typical)} ({_short_number(item.min)} - {_short_number(item.max)})"


def better(item: Measurement | Row | Metric, if_assumed: str = " (assumed)") -> str:
    """Returns which values are better, "higher" or "lower", and `if_assumed` if that is a guess."""
    return ("higher" if item.higher_is_better else "lower") + if_assumed * item.direction_assumed
