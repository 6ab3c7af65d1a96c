"""Where things go in a plot, in percent of its size. On a scale of speed, faster is right."""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from twinbench.report import wording
from twinbench.report.comparison import Measurement, RatioWithInterval

_TICKS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000)
_HALF_WIDTH = 45
_EDGE = 49  # from the middle; what is beyond the scale is drawn here
# A side with more than this is drawn as a histogram, which keeps the page small and readable.
_MOST_ROUNDS = 12
_MOST_DOTS = 150

Places = tuple[float, float, float]  # an interval's left end, its ratio, and its right end
Labelled = list[tuple[float, str]]  # places, each with its text


class Scale(NamedTuple):
    """A log axis of speed, with the baseline in the middle."""

    reach: float  # in logs, each way
    threshold: float

    def at(self, ratio: float, higher_is_better: bool = True) -> float:
        offset = _HALF_WIDTH * math.log(ratio) / self.reach * (1 if higher_is_better else -1)
        return round(50 + max(-_EDGE, min(_EDGE, offset)), 2)

    def places(self, item: RatioWithInterval, higher_is_better: bool) -> Places | None:
        if not item.ratio:
            return None
        ends = (self.at(end or item.ratio, higher_is_better) for end in (item.low, item.high))
        left, right = sorted(ends)
        return left, self.at(item.ratio, higher_is_better), right

    def band(self) -> tuple[float, float]:
        """The left edge and the width of what counts as no difference."""
        left = self.at(1 + self.threshold / 100, higher_is_better=False)
        return left, round(100 - 2 * left, 2)

    def ticks(self) -> Labelled:
        fitting = [tick for tick in _TICKS if math.log(tick) <= self.reach][-1:]
        return [(50, "1x"), *((self.at(s), f"{t:g}x") for t in fitting for s in (t, 1 / t))]


class PlotLine(NamedTuple):
    label: str
    cells: list[str]  # the first says what the line shows
    places: Places | None
    verdict: str = ""  # chooses the mark


class Strip(NamedTuple):
    """The samples of one side: a line of dots for each round, or else a histogram."""

    label: str
    rounds: list[Labelled]
    bars: dict[int, float]  # by place, as a share of the tallest


class Card(NamedTuple):
    """One row's samples. A row with a zero has no place on a log axis, and gets its own."""

    title: str
    subtitle: str
    strips: list[Strip]
    ticks: Labelled
    is_on_scale: bool


class Frame(NamedTuple):
    """A function in a flame graph, and below it those that it calls."""

    label: str  # what is drawn in it
    text: str  # its name and its times
    width: float  # of its caller's
    way: str  # "slower", "faster" or nothing
    strength: float  # of its colour, up to 1
    callees: list["Frame"]


class PlotPoint(NamedTuple):
    x: float
    y: float  # from the top
    interval: tuple[float, float] | None  # its top, which is negative if it runs off, and bottom


class Chart(NamedTuple):
    """One row of a sweep."""

    title: str
    subtitle: str
    x_ticks: Labelled
    y_ticks: Labelled
    baseline: float | None  # its height
    curves: list[list[PlotPoint | None]]  # a side with no value breaks its curve
    table: list[list[str]]  # the same as text, with a heading


def _samples(items: Iterable[Measurement]) -> list[float]:
    return [value for item in items for one in item.rounds for value in one]


def _middle(items: Sequence[Measurement]) -> float | None:
    """The value in the middle of the axis, or None if the row has a zero or no sample."""
    typical = (item.typical for item in items if item.typical)
    return next(typical, None) if all(_samples(items)) else None


def scale(
    ratios: Sequence[RatioWithInterval],
    threshold: float,
    rows: Iterable[Sequence[Measurement]] = (),
) -> Scale:
    """Holds every ratio. A wild interval, or the furthest twentieth of the samples, may run off."""

    def distances(values: Iterable[float | None]) -> list[float]:
        return sorted(abs(math.log(value)) for value in values if value) or [0.0]

    band = math.log1p(threshold / 100)
    centres = max(distances(one.ratio for one in ratios)[-1], 2 * band, 0.06)
    ends = distances(end for one in ratios for end in (one.low, one.high))[-1]
    samples = distances(v / mid for row in rows if (mid := _middle(row)) for v in _samples(row))
    most = samples[int(0.95 * len(samples))]
    if ratios:  # scattered samples must not squeeze the band out of sight
        most = min(most, 15 * band)
    return Scale(max(centres * 1.1, min(ends, centres * 2.5), most), threshold)


def card(items: Sequence[Measurement], axis: Scale) -> Card:
    first, middle, top = items[0], _middle(items), max(_samples(items), default=None)

    def place(value: float) -> float:
        if middle:
            return axis.at(value / middle, first.higher_is_better)
        offset = 2 * value / top - 1 if top else -1
        return round(50 + _HALF_WIDTH * (offset if first.higher_is_better else -offset), 2)

    def strip(item: Measurement) -> Strip:
        label, values = f"{item.side}: {wording.spread(item)}", _samples([item])
        if len(item.rounds) <= _MOST_ROUNDS and len(values) <= _MOST_DOTS:
            dots = [[(place(v), wording.number(v)) for v in one] for one in item.rounds]
            return Strip(label, dots, {})
        counts = collections.Counter(round(place(value)) for value in values)
        tallest = max(counts.values(), default=1)
        return Strip(label, [], {at: count / tallest for at, count in sorted(counts.items())})

    subtitle = f"{first.unit}, {wording.better(first)} is better"
    ticks = axis.ticks() if middle else []
    if top is not None and not middle:
        subtitle += "; on a linear scale, since a value is zero"
        ticks = [(place(end), wording.number(end)) for end in sorted({0.0, top})]
    return Card(first.benchmark, subtitle, list(map(strip, items)), ticks, bool(middle))
