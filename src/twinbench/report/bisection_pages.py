"""The report of `bisect` in each format. All of them plot each changed row along the sides."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from twinbench.report import exports, markdown, wording
from twinbench.report.bisection import Bisection, Change, Range, Row
from twinbench.report.layout import Page
from twinbench.report.wording import Table

FORMATS = ("text", "markdown", "html", "json")
_PLOT_COLUMNS = 30
_METHOD = (
    "The ends, each halving and the last pair were each measured in rounds of their own, in which "
    "the sides took turns. A side is named only if its step is real in those last rounds. The "
    "plots chain the steps together, so their intervals are wider than a step's own."
)
_CAUSES = {
    "gradual": "the change is gradual",
    "noise": "the change could not be told from the noise",
    "same": "the same",
    "unsure": "no difference shown",
    "failed": "its samples failed",
    "zero": "a value is zero, which has no ratio",
}


class Mark(NamedTuple):
    """One side in a plot. Places run from 0 to 1 along a log axis of the row's value."""

    side: str
    cells: list[str]  # its value, its ratio and the interval; or why it has none
    places: tuple[float, float, float] | None  # of the interval's ends, with the ratio between
    is_named: bool


class Section(NamedTuple):
    """A row that changed."""

    row: Row
    sentences: list[str]
    marks: list[Mark]
    start: float  # the place of the first side's value


def _size(row: Row, change: Change | Range) -> str:
    factor = wording.factor(change.ratio, row.higher_is_better)
    interval = wording.interval(change.low, change.high)
    return f"{factor} (ratio {wording.ratio(change.ratio)}, 95% interval {interval})"


def _sentences(found: Bisection, row: Row) -> Iterator[str]:
    for change in (one for one in found.changes if one.benchmark == row.benchmark):
        yield (
            f"Last unchanged: {change.last_unchanged}. First changed: {change.first_changed}, "
            f"which is {_size(row, change)}."
        )
        if change.untested:
            untested = wording.listed(change.untested)
            yield f"The change may have come with {untested}, which could not be measured."
    for left in (one for one in found.ranges if one.benchmark == row.benchmark):
        yield (
            f"No side is named, because {_CAUSES[row.outcome]}. The range that is left is "
            f"{left.start} to {left.end}: {_size(row, left)}."
        )
        if row.ends and (left.start, left.end) == (row.ends.start, row.ends.end):
            return
    for other in row.other_changes if row.outcome == "found" else ():
        yield f"It also changed between {other.start} and {other.end}: {_size(row, other)}."
    if row.ends:
        yield f"From end to end, {row.ends.start} to {row.ends.end}: {_size(row, row.ends)}."


def _section(found: Bisection, row: Row) -> Section:
    """The axis holds every ratio. An interval that reaches far beyond them is cut at its edge."""
    logs = [math.log(point.ratio) for point in row.points]
    margin = (max(logs) - min(logs)) / 4
    least, width = min(logs) - margin, max(logs) - min(logs) + 2 * margin

    def place(ratio: float) -> float:
        return min(max((math.log(ratio) - least) / width, 0.0), 1.0)

    points = {point.side: point for point in row.points}
    named = [change.first_changed for change in found.changes if change.benchmark == row.benchmark]
    marks = []
    for side in found.sides:
        label = f"{side} (pre-release)" if side in found.prereleases else side
        if point := points.get(side):
            interval = "" if point is row.points[0] else wording.interval(point.low, point.high)
            cells = [wording.number(point.value), wording.ratio(point.ratio), interval]
            places = place(point.low), place(point.ratio), place(point.high)
            marks.append(Mark(label, cells, places, side in named))
        else:
            why = "skipped" if side in found.skipped else "failed" if side in row.failed_on else ""
            marks.append(Mark(label, [why, "", ""], None, False))
    return Section(row, list(_sentences(found, row)), marks, place(1.0))


def _was_searched(found: Bisection, row: Row) -> bool:
    return row.outcome == "found" or any(one.benchmark == row.benchmark for one in found.ranges)


def _sections(found: Bisection) -> list[Section]:
    return [_section(found, row) for row in found.rows if _was_searched(found, row)]


def _plot(section: Section) -> Table:
    """In letters. A side that the search did not need has an empty line."""

    def line(mark: Mark) -> str:
        if not mark.places:
            return ""
        low, middle, high = (round(place * (_PLOT_COLUMNS - 1)) for place in mark.places)
        letters = ["-" if low <= column <= high else "." for column in range(_PLOT_COLUMNS)]
        letters[middle] = "X" if mark.is_named else "o"
        return "".join(letters)

    ends = ("slower", "faster") if section.row.higher_is_better else ("faster", "slower")
    axis = f"< {ends[0]}".ljust(_PLOT_COLUMNS // 2) + f"{ends[1]} >".rjust(_PLOT_COLUMNS // 2)
    heading = ["side", section.row.unit, "ratio", "95% interval", axis]
    return [heading, *([mark.side, *mark.cells, line(mark)] for mark in section.marks)]


def _not_searched(found: Bisection) -> Table:
    """Only a heading if every row was searched."""
    lines = [["benchmark", "from end to end"]]
    for row in found.rows:
        if not _was_searched(found, row):
            said = _CAUSES[row.outcome]
            if row.outcome == "same":
                said += f" within {found.threshold:g}%"
            elif row.outcome == "unsure" and (ends := row.ends):
                known = wording.known(ends.low, ends.high, row.higher_is_better, found.threshold)
                said += f": {known}"
            elif row.outcome == "unsure":
                said = "too few rounds"
            lines.append([row.benchmark, said])
    return lines


def _remarks(found: Bisection) -> list[str]:
    skipped = [f"Skipped {side}: {why}" for side, why in found.skipped.items()]
    return [*skipped, *found.next_steps, *([_METHOD] if _sections(found) else [])]


def _setup(found: Bisection) -> Table:
    return [[name, value] for name, value in (found.setup | {"run": found.run}).items()]


def _title(found: Bisection) -> str:
    return f"twinbench bisect: {found.sides[0]} to {found.sides[-1]}"


def _text(found: Bisection, encoding: str) -> str:
    page = Page(encoding)
    for paragraph in (_title(found), found.summary, *found.notes):
        page.say(paragraph)
        page.gap()
    for section in _sections(found):
        page.say(section.row.benchmark)
        for sentence in section.sentences:
            page.say(sentence, "  ")
        page.table(_plot(section))
        page.gap()
    if len(rest := _not_searched(found)) > 1:
        page.table(rest)
        page.gap()
    for remark in _remarks(found):
        page.say(remark)
        page.gap()
    page.table(_setup(found), heading=False)
    page.gap()
    for warning in found.warnings:
        page.say(warning, "Warning: ")
    return str(page)


def _markdown(found: Bisection) -> str:
    parts = [f"# {markdown.escaped(_title(found))}"]
    parts += map(markdown.escaped, (found.summary, *found.notes))
    for section in _sections(found):
        plot = Page()
        plot.table(_plot(section))
        parts.append(f"## {markdown.escaped(section.row.benchmark)}")
        parts.append(markdown.escaped(" ".join(section.sentences)))
        parts.append(markdown.code(str(plot).splitlines()))
    if len(rest := _not_searched(found)) > 1:
        parts += ["## Not searched", markdown.table(rest)]
    parts += map(markdown.escaped, _remarks(found))
    if found.warnings:
        parts += ["### Warnings", markdown.bullets(found.warnings)]
    parts += ["### Setup", markdown.bullets([": ".join(pair) for pair in _setup(found)])]
    return "\n\n".join(parts) + "\n"


def _html(found: Bisection) -> str:
    from twinbench.report import html  # jinja2 is slow to import

    return html.fill(
        "bisection.html.j2",
        found=found,
        sections=_sections(found),
        not_searched=_not_searched(found)[1:],
        remarks=_remarks(found),
        setup=_setup(found),
        percent="{:.2%}".format,
    )


def render(found: Bisection, form: str, encoding: str = "utf-8") -> str:
    if form == "text":
        return _text(found, encoding)
    renderers = {"markdown": _markdown, "html": _html, "json": exports.as_json}
    return renderers[form](found)
