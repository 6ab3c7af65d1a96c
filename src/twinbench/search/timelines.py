"""The charts of `bisect --all` in HTML: each row's value along the sides, with its changes."""

from collections.abc import Iterator, Sequence

from twinbench.report import plots, quantities, sweeps, wording
from twinbench.report.parts import Part, Sentence, Sweep, View, only
from twinbench.report.plots import Chart, TimeLabel, Timeline
from twinbench.report.sweeps import ChartValue
from twinbench.search.bisect_data import BisectedRow, BisectionReport

_LEGEND = (
    "Each mark is a measured {}, and its bar is the 95% interval against the first one. A dashed "
    "line is a confirmed change. The vertical axes need not start at zero."
)
# A name on a timeline's axis is cut to the length of the date below it, so that the label at each
# end stays on a phone's screen.
_LABEL_LENGTH = len("2025-03-01")


def report_parts(found: BisectionReport) -> Iterator[Part]:
    """Yields the page's chart of each row along the sides. The rows that changed come first."""
    rows = sorted(found.rows, key=lambda row: not found.has_changed(row))
    x = {side: sweeps.x_at(at / (len(found.sides) - 1)) for at, side in enumerate(found.sides)}
    labels = _time_labels(found, x)
    if charts := [_timeline(found, row, x, labels) for row in rows if row.points]:
        legend = Sentence(_LEGEND.format(found.side_noun), "soft")
        yield from only(
            View.PAGE, Sweep(f"{found.side_noun}s in order", [], charts, "Values"), legend
        )


def _time_labels(found: BisectionReport, x: dict[str, float]) -> list[TimeLabel]:
    """Returns the labels that fit on the axis. The ends come first, and then the tags."""
    wanted = [found.sides[0], found.sides[-1], *(side for side in found.tags if side in x)]
    wanted += found.sides if not found.commits or len(wanted) == 2 else ()
    side_at = {x[side]: side for side in reversed(wanted)}

    def name(side: str) -> str:
        text = (found.tags.get(side) or [side])[0]
        return (
            text
            if len(text) <= _LABEL_LENGTH
            else f"\N{HORIZONTAL ELLIPSIS}{text[1 - _LABEL_LENGTH :]}"
        )

    texts = [(x[side], max(name(side), found.dates.get(side, ""), key=len)) for side in wanted]
    narrow = sweeps.fitting(texts)
    return [
        TimeLabel(at, name(side_at[at]), found.dates.get(side_at[at], ""), (at, text) not in narrow)
        for at, text in sweeps.fitting([*narrow, *texts], sweeps.LETTER_IF_WIDE)
    ]


def _timeline(
    found: BisectionReport, row: BisectedRow, x: dict[str, float], labels: list[TimeLabel]
) -> Chart:
    """Returns one row's chart. A side that could not be measured breaks its curve."""
    first, points = row.points[0], {point.side: point for point in row.points}
    values = {}
    for side in found.sides:
        if point := points.get(side):
            interval = (
                None if point is first else (first.value * point.low, first.value * point.high)
            )
            text = f"{quantities.quantity(point.value, row.unit)} at {_in_full(found, side)}"
            values[side] = ChartValue(point.value, interval, "the first", text)
        elif why := found.why_unmeasured(row, side):
            values[side] = ChartValue(None, remark=why)
    cells = ["value (95% interval)", *(one.in_words(row.unit) for one in values.values())]
    described = found.described(list(values))
    table = [[side, cell, *rest] for (side, *rest), cell in zip(described, cells, strict=True)]
    curve = [(x[side], value) for side, value in values.items()]
    changes = found.changes_of(row)
    captions = [
        f"{_in_full(found, one.first_changed)}"
        + (f", or one of the {len(one.untested)} skipped before it" if one.untested else "")
        + f": {wording.factor(one.ratio, row)}"
        for one in changes
    ]
    marks = _numbered([x[one.first_changed] for one in changes])
    chart = sweeps.chart(row.benchmark, row, first.value, [curve], table)
    return chart._replace(timeline=Timeline(labels, marks, captions))


def _numbered(places: Sequence[float]) -> plots.Labelled:
    """Numbers rising places from 1. Those too close for a label each share one, such as "2-3"."""
    groups: list[list[int]] = []
    for index, x in enumerate(places):
        if not groups or x - places[groups[-1][0]] > 3 * sweeps.LETTER:
            groups.append([])
        groups[-1].append(index)
    labels = {one[0]: f"{one[0] + 1}" + (f"-{one[-1] + 1}" if one[1:] else "") for one in groups}
    return [(x, labels.get(index, "")) for index, x in enumerate(places)]


def _in_full(found: BisectionReport, side: str) -> str:
    """Returns a side's name with its tag, date and subject, as far as it has them."""
    subject = found.subject(side)
    said = ", ".join(filter(None, [found.label(side), found.dates.get(side)]))
    return f'{said}, "{subject}"' if subject else said
