"""Numbers and changes in words."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from twinbench.model.suite import Metric
from twinbench.report.comparison import Disagreement, HostGroup, Measurement, RatioWithInterval, Row
from twinbench.stats.verdict import REAL

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")

# The one figure that users are told: the share of reports on equal sides that claim anything.
PROMISED_ERROR_RATE = 0.03
_WORTH_SAYING = 0.02  # a difference of the raw ratio from the adjusted one
CHANGE = "change (95% interval)"
NOT_SET = "(not set)"
NOT_ENFORCED = "(not enforced)"
DEPENDS = "it depends on the machine"
_DOUBTS = {
    "chance": ", but may be chance",
    "clock": ", but the values have too few digits",
    "drift": ", but the speed drifted while it was measured",
    "machine": ", but a change in the machine could explain it",
}


def number(value: float) -> str:
    if value == 0:
        return "0"
    if not 1e-4 <= value < 1e12:
        return f"{value:.3e}"
    power = math.floor(math.log10(float(f"{value:.4g}")))  # 99.996 is shown as 100.0
    return f"{value:,.{max(0, 3 - power)}f}"


def _brief(value: float) -> str:
    """Millions are shortened, so that two sides' ranges fit on one line."""
    return f"{number(value / 1e6)}M" if 1e6 <= value < 1e9 else number(value)


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def listed(items: Sequence[str], most: int = 5) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`."""
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    found: dict[_Key, list[_Item]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def plain(message: str) -> str:
    """One of twinbench's messages for a terminal, as part of a report."""
    return message.replace("`", "'")


def way(ratio: float, higher_is_better: bool) -> str:
    return "faster" if (ratio > 1) == higher_is_better else "slower"


def factor(ratio: float, higher_is_better: bool) -> str:
    """Such as `1.61x faster`, the right way round for rates and for times."""
    return f"{_times(max(ratio, 1 / ratio), round)} {way(ratio, higher_is_better)}"


def _factor_or_level(ratio: float, higher_is_better: bool) -> str:
    return "unchanged" if round(max(ratio, 1 / ratio), 2) == 1 else factor(ratio, higher_is_better)


def _times(size: float, rounded: Callable[[float], int]) -> str:
    if size >= 1e6:
        return f"{size:.3g}x"
    digits = 2 if size < 3 else 1
    return f"{rounded(round(size * 10**digits, 6)) / 10**digits:.{digits}f}x"


def _size(times: float, rounded: Callable[[float], int], threshold: float) -> str:
    """A factor of one or more, as a percentage where that is easier to read."""
    if times >= 1000:
        return "over 1000x"
    if times >= 2:
        return f"{rounded(times * 10) / 10:g}x"
    steps = 1 if threshold >= 2 and threshold % 1 == 0 else 10
    return f"{rounded(round((times - 1) * 100 * steps, 6)) / steps:g}%"


def _ends(item: RatioWithInterval, threshold: float) -> tuple[str, str]:
    """The sizes at the ends of an interval that has a direction, the smaller first."""
    least, most = sorted(max(end, 1 / end) for end in (item.low or 1, item.high or 1))
    return _size(least, math.floor, threshold), _size(most, math.ceil, threshold)


def known(item: RatioWithInterval, higher_is_better: bool, threshold: float) -> str:
    """An interval in words. It is rounded outwards, so it never says more than is known."""
    low, high = item.low or 0, item.high or 0
    worst, best = (low, high) if higher_is_better else (1 / high, 1 / low)
    if worst < 1 < best:
        slower, faster = (_size(end, math.ceil, threshold) for end in (1 / worst, best))
        return f"between {slower} slower and {faster} faster"
    word, ends = "faster" if worst >= 1 else "slower", _ends(item, threshold)
    return "unchanged" if ends[1] == "0%" else f"between {ends[0]} and {ends[1]} {word}"


def change(item: RatioWithInterval, higher_is_better: bool, threshold: float) -> str:
    """Such as `1.61x faster (1.53x to 1.69x)`; or only the interval, if that has no direction."""
    if not (item.ratio and item.low and item.high) or item.low <= 1 <= item.high:
        return known(item, higher_is_better, threshold)
    least, most = sorted(max(end, 1 / end) for end in (item.low, item.high))
    ends = f"{_times(least, math.floor)} to {_times(most, math.ceil)}"
    return f"{factor(item.ratio, higher_is_better)} ({ends})"


def values(before: float | None, after: float | None, unit: str) -> str:
    if before is None or after is None:
        return ""
    if before == after:
        return f"{number(after)} {unit} on both sides"
    return f"from {number(before)} to {number(after)} {unit}"


def verdict(row: Row, threshold: float) -> str:
    """All that a table or a plot says of a row's change. What stands beside it is added here."""
    return "; ".join([_verdict(row, threshold), *_as_measured(row), *failures(row)])


def _as_measured(row: Row) -> list[str]:
    """Beside a wide interval with no claim, a small difference would only be more to read."""
    if not (row.raw_ratio and row.ratio and row.high):
        return []
    least = (
        _WORTH_SAYING if row.direction else max(_WORTH_SAYING, math.log(row.high / row.ratio) / 2)
    )
    is_apart = abs(math.log(row.raw_ratio / row.ratio)) >= least
    return [f"raw {_factor_or_level(row.raw_ratio, row.higher_is_better)}"] if is_apart else []


def _verdict(row: Row, threshold: float) -> str:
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
        least, most = _ends(row, threshold)
        said = f"{row.direction}, by {least.removesuffix('%' if most[-1] == '%' else '')} to {most}"
        return f"same: {said}" if row.verdict == "same" else said
    else:
        said = known(row, row.higher_is_better, threshold)
    return f"{row.verdict}: {said}{_DOUBTS.get(row.unsure_because or '', '')}"


def failures(row: Row) -> list[str]:
    sides = (
        (row.baseline_failures, row.baseline_samples, row.baseline),
        (row.side_failures, row.side_samples, row.side),
    )
    return ["{} of {} samples failed on {}".format(*side) for side in sides if side[0]]


def group_change(item: Disagreement, group: HostGroup) -> str:
    if group.ratio is None:
        return "better" if group is item.groups[0] else "worse"
    return _factor_or_level(group.ratio, item.higher_is_better)


def typical(item: Measurement) -> str:
    if item.typical is None:
        return "failed" if item.failures else "-"
    return f"{number(item.typical)} {item.unit}"


def spread(item: Measurement) -> str:
    if item.typical is None or item.min is None or item.max is None:
        return typical(item)
    return f"{number(item.typical)} ({_brief(item.min)} - {_brief(item.max)})"


def better(item: Measurement | Row | Metric, if_assumed: str = " (assumed)") -> str:
    return ("higher" if item.higher_is_better else "lower") + if_assumed * item.direction_assumed
