"""Puts ratios and verdicts into words, so that every report says them the same way.

quantities.py writes the values themselves.
"""

import math
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import msgspec

from twinbench.core.english import counted as counted
from twinbench.core.english import listed as listed
from twinbench.model import units
from twinbench.model.options import MIN_ROUNDS
from twinbench.model.suite import in_a_sentence
from twinbench.report import quantities
from twinbench.report.comparison import Disagreement, HostGroup, Measurement, RatioWithInterval, Row
from twinbench.stats.verdict import REAL

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")

# The error rate that reports and the manual promise: the share of reports on equal sides that claim
# a difference. The tests aim lower; see ERROR_RATE in stats/verdict.py.
PROMISED_ERROR_RATE = 0.03
# A change is marked as corrected for drift if it differs by this much from the measured one, in
# logs. A lower value hides less and adds more marks. Half the default threshold was chosen by
# judgement.
_LEAST_CORRECTION = 0.02
# That mark, which a footnote explains.
CORRECTED = "*"
# The heading of the column that `verdict` or `change` fills.
CHANGE = "change (95% interval)"
NOT_SET = "(not set)"
NOT_ENFORCED = "(not enforced)"
DEPENDS = "it depends on the machine"
# What is added to an unsure verdict, by the row's `unsure_because`.
_DOUBTS = {
    "chance": ", but that may be chance",
    "clock": ", but the values have too few digits",
    "means": " in a typical sample, but the means may differ more",
    "drift": ", but the speed drifted while it was measured",
    "machine": ", but a change in the machine could explain it",
}


class HasUnit(Protocol):
    """A row of any report. Its unit and its direction choose the words for a change."""

    @property
    def unit(self) -> str: ...
    @property
    def higher_is_better(self) -> bool: ...
    @property
    def direction_assumed(self) -> bool: ...


def row_label(name: str) -> str:
    """Returns what a table calls a row. Go's unit of time goes, since the values show theirs."""
    return name.removesuffix(" ns/op")


def row_name(name: str) -> str:
    """Returns what a sentence calls a row. The row of a lone --command is "the command"."""
    return row_label(in_a_sentence(name))


def row_names(names: Iterable[str], most: int = 5) -> str:
    """Returns some rows' names as a list within a sentence."""
    return listed(list(map(row_name, names)), most)


def shortened(text: str, most: int) -> str:
    """Cuts the middle out of a long name, since similar names often differ only at one end."""
    head = (most - 3) // 2
    return text if len(text) <= most else f"{text[:head]}...{text[head + 3 - most :]}"


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Returns the items by their key, in the order in which the keys first occur."""
    found: dict[_Key, list[_Item]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def plain(message: str) -> str:
    """Returns an error message with quotes for its backticks, so that it can go into a report."""
    return message.replace("`", "'")


def way(ratio: float, row: HasUnit) -> str:
    """Returns the word for a ratio above or below one.

    A speed is "faster" or "slower", and a cost such as memory is "more" or "less". Anything else,
    such as a score, is "higher" or "lower", and so is a row whose direction is only assumed.
    """
    is_rate, is_time = units.is_rate(row.unit), units.parse(row.unit).kind == "time"
    is_speed = is_rate if row.higher_is_better else is_time and not is_rate
    if is_speed and not row.direction_assumed:
        return "faster" if (ratio > 1) == row.higher_is_better else "slower"
    if row.higher_is_better or row.direction_assumed:
        return "higher" if ratio > 1 else "lower"
    return "more" if ratio > 1 else "less"


def factor(ratio: float, row: HasUnit) -> str:
    """Returns a ratio as in `1.61x faster`, the right way round for both rates and times."""
    return f"{_factor_text(max(ratio, 1 / ratio), round)}x {way(ratio, row)}"


def _factor_text(size: float, rounded: Callable[[float], int], like: float = 0) -> str:
    """Returns a factor of one or more as in `1.61`, with as many decimals as `like` would get.

    `rounded` says which way to round it.
    """
    if size >= 1e6:
        return f"{size:.3g}"
    digits = 2 if (like or size) < 2.995 else 1 if (like or size) < 99.95 else 0
    return f"{rounded(round(size * 10**digits, 6)) / 10**digits:,.{digits}f}"


def _size_text(
    ratio: float, rounded: Callable[[float], int], threshold: float, beside: float = 1
) -> str:
    """Returns the size of a change either way as in `13%`, or from two upwards as in `2.5x`.

    It is also a factor if the ratio `beside` it is one, so that an interval has a single form.
    A percentage gets a decimal if the threshold is below 2 or is not whole, so that the reader can
    compare the two.
    """
    times = max(ratio, 1 / ratio)
    if times >= 1000:
        return "over 1000x"
    if times >= 2:
        return f"{rounded(times * 10) / 10:g}x"
    if max(beside, 1 / beside) >= 2:
        return f"{_factor_text(times, rounded)}x"
    steps = 1 if threshold >= 2 and threshold % 1 == 0 else 10
    return f"{rounded(round((times - 1) * 100 * steps, 6)) / steps:g}%"


def _nearer_and_further(item: RatioWithInterval) -> list[float]:
    """Returns the ends of an interval, starting with the one that is nearer to no change."""
    return sorted((item.low or 1, item.high or 1), key=lambda end: abs(math.log(end)))


def interval(item: RatioWithInterval, row: HasUnit, threshold: float) -> str:
    """Returns an interval in words, such as `2% slower to 5% faster`.

    The ends are rounded outwards, so the words never claim more than is known.
    """
    near, far = _nearer_and_further(item)
    spans_one = (near - 1) * (far - 1) < 0
    least = _size_text(near, math.ceil if spans_one else math.floor, threshold, beside=far)
    most = f"{_size_text(far, math.ceil, threshold)} {way(far, row)}"
    if least == "0%":
        return "no change" if most.startswith("0% ") else f"up to {most}"
    if not spans_one:
        return f"{least} to {most}"
    worse_first = -1 if (near > 1) == row.higher_is_better else 1
    return " to ".join([f"{least} {way(near, row)}", most][::worse_first])


def change(item: RatioWithInterval, row: HasUnit, threshold: float) -> str:
    """Returns a ratio with its interval, such as `1.61x faster (1.53 to 1.69)`.

    If the interval includes "no change", the ratio would mislead, so only the interval is given. A
    count that never varies has no interval.
    """
    if not (item.ratio and item.low and item.high) or item.low <= 1 <= item.high:
        return interval(item, row, threshold)
    if math.isclose(item.low, item.high):
        return factor(item.ratio, row)
    least, most = sorted(max(end, 1 / end) for end in (item.low, item.high))
    size = max(item.ratio, 1 / item.ratio)
    ends = f"{_factor_text(least, math.floor, size)} to {_factor_text(most, math.ceil, size)}"
    return f"{factor(item.ratio, row)} ({ends})"


def amount(row: Row, threshold: float) -> str:
    """Returns how much a row with a direction changed, as in `1.61x faster` or `2% to 9% less`."""
    if not row.ratio:  # a zero has no ratio
        return way(2 if (row.side_value or 0) > (row.baseline_value or 0) else 0.5, row)
    return factor(row.ratio, row) if row.verdict in REAL else interval(row, row, threshold)


def verdict(row: Row, threshold: float) -> str:
    """Returns all that a table or a plot says of a row: its verdict, and any failed samples."""
    if cause := why_no_verdict(row):
        said = [f"no verdict: {cause}"]
    else:
        said = [_verdict_alone(row, threshold) + f" {CORRECTED}" * is_corrected(row)]
    return "; ".join([*said, *(one for one in failures(row) if one not in cause)])


def why_no_verdict(row: Row) -> str:
    """Returns why a row could not be judged, or nothing if it was."""
    if row.verdict == "failed":
        return listed(failures(row) or [f"it failed {row.advice}"])
    if row.verdict == "too-few-rounds" and not row.is_on_one_side:
        return f"it needs {MIN_ROUNDS} rounds on each side"
    if row.unsure_because == "direction" and row.ratio:
        return f"{factor(row.ratio, row)}, but it is not known which way is better"
    return row.advice if row.is_withheld or row.verdict == "too-few-rounds" else ""


def is_corrected(row: Row) -> bool:
    """Returns whether the correction for the machine's drift altered a row's change notably.

    For a row with no direction, the correction must also be at least half the margin of error.
    Beside a wide interval, a smaller one would tell the reader nothing.
    """
    if not (row.raw_ratio and row.ratio and row.high) or why_no_verdict(row):
        return False
    half_margin = 0 if row.direction else math.log(row.high / row.ratio) / 2
    return abs(math.log(row.raw_ratio / row.ratio)) >= max(_LEAST_CORRECTION, half_margin)


def _verdict_alone(row: Row, threshold: float) -> str:
    if row.hosts_disagree:
        real = f"{way(row.ratio or 1, row)}, but by how much depends on the machine"
        return real if row.verdict in REAL else DEPENDS
    if row.verdict in REAL:
        return change(row, row, threshold) if row.low else amount(row, threshold)
    if not row.low:  # a zero has no ratio, and the table has the values
        return row.verdict
    said = interval(row, row, threshold)
    if row.verdict == "unsure":
        is_one_way = row.low > 1 or (row.high or 1) < 1
        doubt = _DOUBTS.get(row.unsure_because or "", _DOUBTS["chance"] if is_one_way else "")
        return said if row.direction else f"unsure: {said}{doubt}"
    if row.direction:
        return f"same ({said})"
    within = _size_text(_nearer_and_further(row)[1], math.ceil, threshold)
    return "same" if within == "0%" else f"same (within {within})"


def failures(row: Row) -> list[str]:
    """Returns a phrase for each of the row's two sides on which samples failed."""
    sides = (
        (row.baseline_failures, row.baseline_samples, row.baseline),
        (row.side_failures, row.side_samples, row.side),
    )
    return ["{} of {} samples failed on {}".format(*side) for side in sides if side[0]]


def group_change(item: Disagreement, group: HostGroup, rows: Iterable[Row]) -> str:
    """Returns the change on one group of disagreeing hosts, such as `1.20x faster`.

    `rows` are the combined rows of the report, which give the unit.
    """
    if group.ratio is None:
        return "better" if group is item.groups[0] else "worse"
    if round(max(group.ratio, 1 / group.ratio), 2) == 1:
        return "unchanged"
    return factor(group.ratio, next(row for row in rows if row.benchmark == item.benchmark))


def typical(item: Measurement) -> str:
    """Returns the typical value with its unit, or else `failed` or `-`."""
    if item.typical is None:
        return "failed" if item.failures else "-"
    return quantities.quantity(item.typical, item.unit, _digits(item))


def median(item: Measurement) -> str:
    """Returns the median with its unit. Unlike the typical value, it is within the range."""
    return typical(msgspec.structs.replace(item, typical=item.median))


def sample_range(item: Measurement) -> str:
    """Returns the least and the greatest sample, as in `99.0 ms to 101 ms`, if there are any."""
    ends = (end for end in (item.min, item.max) if end is not None)
    return " to ".join(
        dict.fromkeys(quantities.quantity(e, item.unit, _digits(item)) for e in ends)
    )


def _digits(item: Measurement) -> int:
    return quantities.measured_digits([value for one in item.rounds for value in one])


def better(item: HasUnit, if_assumed: str = " (assumed)") -> str:
    """Returns which values are better, "higher" or "lower", and `if_assumed` if that is a guess."""
    return ("higher" if item.higher_is_better else "lower") + if_assumed * item.direction_assumed
