"""Where things go in the HTML page's plots, in percent of a plot's width."""

import collections
import math
from collections.abc import Iterable
from typing import NamedTuple

from twinbench.report import wording
from twinbench.report.comparison import Comparison, Measurement, Row

_TICKS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000)
_HALF_WIDTH = 45
_EDGE = 49  # from the middle; what is beyond the scale is drawn here
# A side with more than this is drawn as a histogram, which keeps the page small and readable.
_MOST_ROUNDS = 12
_MOST_DOTS = 150


class Scale(NamedTuple):
    """The log axis of every plot. The baseline is in the middle, and faster is to the right."""

    reach: float

    def at(self, speed: float) -> float:
        offset = _HALF_WIDTH * math.log(speed) / self.reach
        return round(50 + max(-_EDGE, min(_EDGE, offset)), 2)

    def place(self, item: Row | Measurement, ratio: float) -> float:
        return self.at(ratio if item.higher_is_better else 1 / ratio)

    def ticks(self) -> list[tuple[float, str]]:
        fitting = [tick for tick in _TICKS if math.log(tick) <= self.reach][-1:]
        outer = [(self.at(speed), f"{tick:g}x") for tick in fitting for speed in (tick, 1 / tick)]
        return [(50.0, "1x"), *outer]


class Strip(NamedTuple):
    """The samples of one side: a line of dots for each round, or else a histogram."""

    item: Measurement
    rounds: list[list[tuple[float, str]]]  # each sample's place and value
    bars: dict[int, float]  # by place, as a share of the tallest


class Card(NamedTuple):
    """One row's samples. A row with a zero has no place on a log axis, and gets its own."""

    strips: list[Strip]
    ticks: list[tuple[float, str]]
    has_zero: bool


def _by_row(comparison: Comparison) -> dict[str, list[Measurement]]:
    """The values of several hosts are not plotted, because only their ratios compare."""
    found: dict[str, list[Measurement]] = {}
    for item in () if comparison.hosts else comparison.measurements:
        found.setdefault(item.benchmark, []).append(item)
    return found


def _samples(items: Iterable[Measurement]) -> list[float]:
    return [value for item in items for one in item.rounds for value in one]


def _middle(items: list[Measurement]) -> float | None:
    """The value in the middle of the axis, or None if the row has a zero or no sample."""
    if not all(_samples(items)):
        return None
    return next((item.typical for item in items if item.typical), None)


def scale(comparison: Comparison) -> Scale:
    """Holds every ratio. A wild interval, or the furthest twentieth of the samples, may run off."""

    def distances(ratios: Iterable[float | None]) -> list[float]:
        return sorted(abs(math.log(ratio)) for ratio in ratios if ratio) or [0.0]

    rows = [*comparison.comparisons, *(r for host in comparison.hosts for r in host.comparisons)]
    band = math.log1p(comparison.threshold / 100)
    centres = max(distances(row.ratio for row in rows)[-1], 2 * band, 0.06)
    ends = distances(end for row in rows for end in (row.low, row.high))[-1]
    samples = distances(
        value / middle
        for items in _by_row(comparison).values()
        if (middle := _middle(items))
        for value in _samples(items)
    )
    most = samples[int(0.95 * len(samples))]
    if rows:  # scattered samples must not squeeze the band out of sight
        most = min(most, 15 * band)
    return Scale(max(centres * 1.1, min(ends, centres * 2.5), most))


def cards(comparison: Comparison, axis: Scale) -> dict[str, Card]:
    return {name: _card(items, axis) for name, items in _by_row(comparison).items()}


def _card(items: list[Measurement], axis: Scale) -> Card:
    middle, samples = _middle(items), _samples(items)
    top = max(samples, default=0.0)

    def place(value: float) -> float:
        if middle:
            return axis.place(items[0], value / middle)
        offset = 2 * value / top - 1 if top else -1
        return round(50 + _HALF_WIDTH * (offset if items[0].higher_is_better else -offset), 2)

    def strip(item: Measurement) -> Strip:
        values = _samples([item])
        if len(item.rounds) <= _MOST_ROUNDS and len(values) <= _MOST_DOTS:
            dots = [[(place(v), wording.number(v)) for v in one] for one in item.rounds]
            return Strip(item, dots, {})
        counts = collections.Counter(round(place(value)) for value in values)
        tallest = max(counts.values(), default=1)
        return Strip(item, [], {at: count / tallest for at, count in sorted(counts.items())})

    strips = [strip(item) for item in items]
    if middle or not samples:
        return Card(strips, axis.ticks() if samples else [], has_zero=False)
    return Card(strips, [(place(end), wording.number(end)) for end in sorted({0.0, top})], True)
