"""The geometry of plots: where each mark goes, so that the HTML templates only have to draw it.

Every position and size is a percentage of the plot's width or height. On an axis of speed, faster
is always to the right, whether the row's values are times or rates.
"""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from twinbench.report import quantities, wording
from twinbench.report.comparison import Measurement, RatioWithInterval
from twinbench.stats import verdict

# The factors that may label an axis. The largest one that fits is used.
_TICKS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000)
# The distance from the middle to each end of the scale. The rest is a margin for labels.
_HALF_WIDTH = 45
# The distance from the middle at which anything far beyond the scale is drawn.
_EDGE = 49
# A side with more rounds or samples than these is drawn as a histogram. Dots show every sample, but
# many of them make the page large and hard to read. Both limits were chosen by judgement.
_MOST_ROUNDS = 12
_MOST_DOTS = 150

Places = tuple[float, float, float]  # an interval's left end, its ratio, and its right end
Labelled = list[tuple[float, str]]  # places, each with its text


class Scale(NamedTuple):
    """A logarithmic axis of speed, with the baseline in the middle."""

    # The log of the factor at each end.
    extent: float
    threshold: float

    def at(self, ratio: float, higher_is_better: bool = True) -> float:
        """Returns the position of a ratio."""
        offset = _HALF_WIDTH * math.log(ratio) / self.extent * (1 if higher_is_better else -1)
        return round(50 + max(-_EDGE, min(_EDGE, offset)), 2)

    def places(self, item: RatioWithInterval, higher_is_better: bool) -> Places | None:
        """Returns the positions of a ratio and its interval, or None if there is no ratio."""
        if not item.ratio:
            return None
        ends = (self.at(end or item.ratio, higher_is_better) for end in (item.low, item.high))
        left, right = sorted(ends)
        return left, self.at(item.ratio, higher_is_better), right

    def band(self) -> tuple[float, float]:
        """Returns the left edge and the width of the band that counts as no difference."""
        left = self.at(1 + self.threshold / 100, higher_is_better=False)
        return left, round(100 - 2 * left, 2)

    def ticks(self) -> Labelled:
        """Returns the labels: "1x" in the middle, and a factor on each side if one fits."""
        fitting = [tick for tick in _TICKS if math.log(tick) <= self.extent][-1:]
        return [(50, "1x"), *((self.at(s), f"{t:g}x") for t in fitting for s in (t, 1 / t))]


class PlotLine(NamedTuple):
    """One line of a plot of ratios."""

    label: str
    # The texts beside it. The first one says in words what the line shows.
    cells: list[str]
    places: Places | None
    verdict: str = ""  # chooses the shape and the colour of the mark


class Strip(NamedTuple):
    """The samples of one side: a line of dots for each round, or else a histogram."""

    label: str
    rounds: list[Labelled]
    # The height of the histogram's bar at each position, as a fraction of the tallest.
    bars: dict[int, float]


class Card(NamedTuple):
    """The plot of one row's samples, with a strip for each side."""

    title: str
    subtitle: str
    strips: list[Strip]
    ticks: Labelled
    # Whether it uses the report's common scale. A zero has no place on a logarithmic axis, so a row
    # with one gets a linear axis of its own.
    is_on_scale: bool


class Frame(NamedTuple):
    """A function in a flame graph, and below it those that it calls."""

    label: str  # what is drawn in it
    text: str  # its name and its times
    width: float  # as a percentage of its caller's width
    way: str  # "slower", "faster" or nothing
    strength: float  # of its colour, up to 1
    callees: list["Frame"]


class PlotPoint(NamedTuple):
    """One side's value in a sweep's chart."""

    x: float
    y: float  # from the top
    # The interval's top and bottom. The top is negative if it runs off the chart.
    interval: tuple[float, float] | None
    text: str = ""  # shown while the pointer is on it


class TimeLabel(NamedTuple):
    """A label on the horizontal axis of a timeline."""

    x: float
    name: str
    date: str
    needs_width: bool  # it fits only on a wide screen


class Timeline(NamedTuple):
    """What a chart adds if its sides are a history, such as commits."""

    labels: list[TimeLabel]
    changes: Labelled  # each with its number in the list below
    captions: list[str]  # that list


class Chart(NamedTuple):
    """The chart of one row in a sweep, or along a history."""

    title: str
    subtitle: str
    x_ticks: Labelled
    y_ticks: Labelled
    baseline: float | None  # the y of the baseline's value
    curves: list[list[PlotPoint | None]]  # a side with no value breaks its curve
    table: list[list[str]]  # the same as text, with a heading
    timeline: Timeline | None = None


def mark(ratio: float, higher_is_better: bool) -> str:
    """Returns the `verdict` of a `PlotLine` for a real change."""
    return "faster" if (ratio > 1) == higher_is_better else "slower"


def _samples(items: Iterable[Measurement]) -> list[float]:
    return [value for item in items for one in item.rounds for value in one]


def _centre_value(items: Sequence[Measurement]) -> float | None:
    """Returns the value for the middle of the axis, or None if the row has a zero or no sample."""
    typical = (item.typical for item in items if item.typical)
    return next(typical, None) if all(_samples(items)) else None


def scale(
    ratios: Sequence[RatioWithInterval],
    threshold: float,
    rows: Iterable[Sequence[Measurement]] = (),
) -> Scale:
    """Returns one scale for all plots of a report, wide enough for every ratio.

    `rows` are the measurements whose samples will be plotted too. A very wide interval, or the
    furthest 5% of the samples, may run off the scale, so that they do not squeeze everything else
    into the middle. The factors below were chosen by judgement.
    """

    def distances(values: Iterable[float | None]) -> list[float]:
        return sorted(abs(math.log(value)) for value in values if value) or [0.0]

    band = verdict.band(threshold)
    centres = max(distances(one.ratio for one in ratios)[-1], 2 * band, 0.06)
    ends = distances(end for one in ratios for end in (one.low, one.high))[-1]
    samples = distances(
        v / mid for row in rows if (mid := _centre_value(row)) for v in _samples(row)
    )
    most = samples[int(0.95 * len(samples))]
    if ratios:  # scattered samples must not squeeze the band out of sight
        most = min(most, 15 * band)
    return Scale(max(centres * 1.1, min(ends, centres * 2.5), most), threshold)


def card(items: Sequence[Measurement], axis: Scale) -> Card:
    """Returns the plot of one row's samples. `items` has its measurement on each side."""
    first, middle, top = items[0], _centre_value(items), max(_samples(items), default=None)

    def place(value: float) -> float:
        if middle:
            return axis.at(value / middle, first.higher_is_better)
        offset = 2 * value / top - 1 if top else -1
        return round(50 + _HALF_WIDTH * (offset if first.higher_is_better else -offset), 2)

    def strip(item: Measurement) -> Strip:
        label, values = f"{item.side}: {wording.median(item)}", _samples([item])
        label += f" ({wording.sample_range(item)})" * (item.min != item.max)
        if len(item.rounds) <= _MOST_ROUNDS and len(values) <= _MOST_DOTS:
            dots = [
                [(place(v), quantities.quantity(v, item.unit)) for v in one] for one in item.rounds
            ]
            return Strip(label, dots, {})
        counts = collections.Counter(round(place(value)) for value in values)
        tallest = max(counts.values(), default=1)
        return Strip(label, [], {at: count / tallest for at, count in sorted(counts.items())})

    subtitle = f"{wording.better(first)} is better"
    ticks = axis.ticks() if middle else []
    if top is not None and not middle:
        subtitle += "; on a linear scale, since a value is zero"
        ticks = [(place(end), quantities.quantity(end, first.unit)) for end in sorted({0.0, top})]
    return Card(first.benchmark, subtitle, list(map(strip, items)), ticks, bool(middle))
