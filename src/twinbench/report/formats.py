"""Renders a report's parts as plain text, Markdown or HTML.

Each format adds only its syntax, and escapes the text so that a user's label cannot become markup.
The HTML is in the templates beside this file, starting with page.html.j2.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from twinbench.core.privacy import hide_names, printable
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

# The width of plain text, in terminal columns. It does not follow the terminal, so a report is the
# same wherever it is printed.
_PAGE_WIDTH = 100
_GAP = "  "
# When a wide table is split, each piece has this many columns beside the repeated ones. More would
# mean fewer pieces, but narrower cells that wrap. Chosen by judgement.
_COLUMNS_PER_TABLE = 3

# The width of a plot that is drawn with characters. It is odd, so that "no change" has the middle.
_PLOT_COLUMNS = 31


def render(parts: Iterable[Part], form: str, encoding: str, verbose: bool) -> str:
    """Returns the parts that belong in the format `form`: "text", "markdown" or "html".

    `encoding` is that of the stream that text will be written to, and `verbose` chooses the long
    text. Neither affects the other formats: Markdown is always UTF-8, and HTML is ASCII.
    """
    text_view = View.VERBOSE if verbose else View.BRIEF
    view = {"markdown": View.POST, "html": View.PAGE}.get(form, text_view)
    shown = [part for part in parts if view in part.shown]
    if view is not text_view:
        shown = [
            Code([*map(hide_names, p.lines)]) if isinstance(p, Suggested) else p for p in shown
        ]
    if view is View.POST:
        blocks = ("\n".join(_markdown(part)) + "\n\n" for part in shown)
        return mark.signed("".join(blocks), "[//]: # {}")
    return _html(shown) if view is View.PAGE else _text(shown, encoding)


class Page:
    """Plain text that is built up line by line, and wrapped to the width of the page.

    Characters that `encoding` lacks are escaped before the layout, so that columns still line up.
    """

    def __init__(self, encoding: str = "utf-8") -> None:
        self._encoding = encoding
        self.lines: list[str] = []

    def _fit(self, text: str) -> str:
        return flat(text).encode(self._encoding, "backslashreplace").decode(self._encoding)

    def gap(self) -> None:
        """Adds an empty line, unless the page is empty or already ends with one."""
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def say(self, text: str, bullet: str = "") -> None:
        """Adds a wrapped paragraph. `bullet` starts its first line, and indents the others."""
        for number, line in enumerate(_wrap(self._fit(text), _PAGE_WIDTH - len(bullet))):
            self.lines.append((" " * len(bullet) if number else bullet) + line)

    def code(self, lines: Iterable[str]) -> None:
        """Adds indented lines. They are never wrapped, so that they can be copied."""
        self.lines += (f"    {self._fit(line)}".rstrip() for line in lines)

    def table(self, table: list[list[str]], *, heading: bool = True, fixed: int = 0) -> None:
        """Adds a table, narrowing the widest columns and wrapping their cells until it fits.

        If `fixed` is not zero, a table with many columns is split into several, each of which
        repeats the first `fixed` columns.
        """
        if fixed and len(table[0]) > fixed + _COLUMNS_PER_TABLE:
            self.table([row[: fixed + _COLUMNS_PER_TABLE] for row in table])
            self.gap()
            self.table(
                [row[:fixed] + row[fixed + _COLUMNS_PER_TABLE :] for row in table], fixed=fixed
            )
            return
        cells = [[self._fit(cell) for cell in row] for row in table]
        widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
        while sum(widths) + len(_GAP) * (len(widths) - 1) > _PAGE_WIDTH:
            widths[widths.index(max(widths))] = min(max(widths) - 1, _PAGE_WIDTH)
        if heading:
            cells.insert(1, ["-" * room for room in widths])
        for row in cells:
            parts = [list(_wrap(cell, room)) for cell, room in zip(row, widths, strict=True)]
            for number in range(max(map(len, parts))):
                texts = (part[number] if number < len(part) else "" for part in parts)
                padded = (
                    t + " " * (room - width(t)) for t, room in zip(texts, widths, strict=True)
                )
                self.lines.append(_GAP.join(padded).rstrip())

    def __str__(self) -> str:
        return mark.signed("\n".join(self.lines).rstrip("\n") + "\n")


def flat(text: str) -> str:
    """Returns the text as one line, with no character that could move a terminal's cursor."""
    return re.sub(r"\s", " ", printable(text))


def width(text: str) -> int:
    """Returns how many terminal columns the text takes. A Chinese character takes two."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def _wrap(text: str, room: int) -> Iterator[str]:
    """Yields lines of at most `room` columns. `textwrap` would count a wide character as one."""
    line = ""
    for word in re.findall(r"\S+\s*", text):
        if line and width(line + word.rstrip()) > room:
            yield line.rstrip()
            line = ""
        for letter in word:
            if letter.strip() and line and width(line + letter) > room:
                yield line
                line = ""
            line += letter
    yield line.rstrip()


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


def _markdown(part: Part) -> Iterator[str]:
    match part:
        case Heading():
            yield f"{'#' * part.level} {_escape_markdown(part.text)}"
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
            yield from (f"    {flat(line)}".rstrip() for line in part.lines)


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
