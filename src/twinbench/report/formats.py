"""Renders a report's parts as plain text, Markdown or HTML.

Each format adds only its syntax, and escapes the text so that a user's label cannot become markup.
The HTML is in the templates beside this file, starting with page.html.j2.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from twinbench.core.privacy import hide_names, printable
from twinbench.report.layout import Page, flat
from twinbench.report.parts import (
    Code,
    Heading,
    Notice,
    Part,
    Plot,
    Rows,
    Sentence,
    Suggested,
    Table,
    View,
)
from twinbench.report.plots import PlotLine
from twinbench.stats.verdict import REAL
from twinbench.work import mark

# The width of a plot that is drawn with characters. It is odd, so that "no change" has the middle.
_PLOT_COLUMNS = 31


def render(parts: Iterable[Part], form: str, encoding: str, verbose: bool) -> str:
    """Returns the parts that belong in the format `form`: "text", "markdown" or "html".

    `encoding` is that of the stream that text will be written to, and `verbose` chooses the long
    text. Neither affects the other formats: Markdown is always UTF-8, and HTML is ASCII.
    """
    if form not in ("markdown", "html"):
        view = View.VERBOSE if verbose else View.BRIEF
        return _text([part for part in parts if view in part.shown], encoding)
    public = [
        Code([*map(hide_names, p.lines)], shown=p.shown) if isinstance(p, Suggested) else p
        for p in parts
    ]
    return (
        _post(public) if form == "markdown" else _html([p for p in public if View.PAGE in p.shown])
    )


def _text(parts: Sequence[Part], encoding: str) -> str:
    page = Page(encoding)
    for before, part in zip([None, *parts], parts, strict=False):
        is_listed = isinstance(before, Notice) and isinstance(part, Notice)
        if not (isinstance(before, Heading) or isinstance(part, Code) or is_listed):
            page.gap()
        match part:
            case Heading() | Sentence():
                page.say(part.text)
            case Notice():
                page.say(f"{part.fact} {part.remedy}")
            case Table():
                page.table(part.rows, heading=part.has_heading, fixed=part.fixed)
            case Plot():
                page.table(_plot_as_rows(part))
            case Code():
                page.code(part.lines)
    return str(page)


def _plot_as_rows(plot: Plot) -> Rows:
    rows = [plot.heading, *([line.label, *line.cells] for line in plot.lines)]
    if not plot.in_letters:
        return rows
    axis = f"< {plot.ends[0]:<{_PLOT_COLUMNS // 2 - 2}}{plot.ends[1]:>{_PLOT_COLUMNS // 2 - 1}} >"
    return [
        [*r, end]
        for r, end in zip(rows, [axis, *map(_interval_in_letters, plot.lines)], strict=True)
    ]


def _interval_in_letters(line: PlotLine) -> str:
    """Draws an interval as dashes on a dotted axis, with X for a real change and o for another."""
    if not line.places:
        return ""
    low, middle, high = (round(at / 100 * (_PLOT_COLUMNS - 1)) for at in line.places)
    letters = ["-" if low <= column <= high else "." for column in range(_PLOT_COLUMNS)]
    letters[middle] = "X" if line.verdict in REAL else "o"
    return "".join(letters)


def _post(parts: Sequence[Part]) -> str:
    """Returns Markdown that fits a pull request: the answer, and then the details, folded."""
    blocks = ["\n".join(_markdown(part)) for part in parts if View.POST in part.shown]
    if folded := [p for p in parts if View.FOLDED in p.shown and View.POST not in p.shown]:
        details = ("\n".join(_markdown(part)) for part in folded)
        blocks += "<details><summary>Details</summary>", *details, "</details>"
    return mark.signed("".join(f"{block}\n\n" for block in blocks), "[//]: # {}")


def _markdown(part: Part) -> Iterator[str]:
    match part:
        case Heading():
            yield f"{'#' * (part.level + 2)} {_escape_markdown(part.text)}"
        case Sentence():
            yield _escape_markdown(part.text)
        case Notice():
            yield ("**{}**" if part.is_alert else "> {}").format(_escape_markdown(part.fact))
        case Table(has_heading=False):
            yield from (f"- {_escape_markdown(': '.join(row))}" for row in part.rows)
        case Table():
            heading, *rows = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in part.rows)
            yield from (heading, "|" + "---|" * len(part.rows[0]), *rows)
        case Plot(in_letters=False):
            yield from _markdown(Table(_plot_as_rows(part)))
        case Plot():
            page = Page()
            page.table(_plot_as_rows(part))
            yield from _markdown(Code(page.lines))
        case Code():
            # Indented code would continue a list above it. No line can close a longer fence.
            lines = [flat(line).rstrip() for line in part.lines]
            fence = "``" + max(re.findall("`+", "\n".join(["`", *lines])), key=len)
            yield from (fence, *lines, fence)


def _escape_markdown(text: str) -> str:
    """Escapes whatever Markdown or GitHub would read as formatting, a link, a mention or HTML."""
    syntax = r"[\\`*\[\]|~#!$@]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])"
    marked = re.sub(syntax, r"\\\g<0>", flat(text))
    return marked.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _html(parts: Sequence[Part]) -> str:
    import jinja2  # it is slow to import

    engine = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = printable(engine.get_template("page.html.j2").render(parts=parts))
    return mark.signed(page.encode("ascii", "xmlcharrefreplace").decode() + "\n", "<!-- {} -->")
