"""Text, Markdown and HTML. Each gives parts their syntax, and nothing else."""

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
from twinbench.report.plots import Line
from twinbench.sources.folder import mark
from twinbench.stats.verdict import REAL

_PLOT_COLUMNS = 31


def render(parts: Iterable[Part], form: str, encoding: str, verbose: bool) -> str:
    """`encoding` is where text will go. Markdown is always UTF-8, and HTML is ASCII."""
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
                page.table(_as_rows(part))
            case Code():
                page.code(part.lines)
    return str(page)


def _as_rows(plot: Plot) -> Rows:
    rows = [plot.heading, *([line.label, *line.cells] for line in plot.lines)]
    if not plot.in_letters:
        return rows
    axis = f"< {plot.ends[0]:<{_PLOT_COLUMNS // 2 - 2}}{plot.ends[1]:>{_PLOT_COLUMNS // 2 - 1}} >"
    return [[*r, end] for r, end in zip(rows, [axis, *map(_letters, plot.lines)], strict=True)]


def _letters(line: Line) -> str:
    if not line.places:
        return ""
    low, middle, high = (round(at / 100 * (_PLOT_COLUMNS - 1)) for at in line.places)
    letters = ["-" if low <= column <= high else "." for column in range(_PLOT_COLUMNS)]
    letters[middle] = "X" if line.verdict in REAL else "o"
    return "".join(letters)


def _escaped(text: str) -> str:
    syntax = r"[\\`*\[\]|~#!$@]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])"
    marked = re.sub(syntax, r"\\\g<0>", flat(text))
    return marked.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown(part: Part) -> Iterator[str]:
    match part:
        case Heading():
            yield f"{'#' * part.level} {_escaped(part.text)}"
        case Sentence():
            yield _escaped(part.text)
        case Notice():
            yield ("**{}**" if part.is_alert else "> {}").format(_escaped(part.fact))
        case Table(has_heading=False):
            yield from (f"- {_escaped(': '.join(row))}" for row in part.rows)
        case Table():
            heading, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in part.rows)
            yield from (heading, "|" + "---|" * len(part.rows[0]), *rows)
        case Plot(in_letters=False):
            yield from _markdown(Table(_as_rows(part)))
        case Plot():
            page = Page()
            page.table(_as_rows(part))
            yield from _markdown(Code(page.lines))
        case Code():
            yield from (f"    {flat(line)}".rstrip() for line in part.lines)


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
