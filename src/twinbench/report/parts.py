"""The building blocks of every report for people: headings, sentences, tables and plots.

A report is a sequence of parts. The parts hold all of its words and say in which views they appear.
A format adds only syntax, so text, Markdown and HTML cannot disagree.
"""

import enum
from collections.abc import Iterable
from typing import Literal

import msgspec

from twinbench.report.plots import Card, Chart, Frame, PlotLine, Scale

Rows = list[list[str]]


class View(enum.Flag):
    """The versions of a report. Each part is shown in some of them."""

    BRIEF = enum.auto()  # the default text
    VERBOSE = enum.auto()  # the text with --verbose
    POST = enum.auto()  # Markdown, which is posted for others, and so has no advice
    FOLDED = enum.auto()  # the folded end of the Markdown, for parts that are not in POST
    PAGE = enum.auto()  # HTML

    ALWAYS = BRIEF | VERBOSE | POST | FOLDED | PAGE
    DETAIL = VERBOSE | FOLDED | PAGE
    ADVICE = BRIEF | VERBOSE | PAGE
    MORE_ADVICE = VERBOSE | PAGE


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """The base class of all parts."""

    shown: View = View.ALWAYS


class Heading(Part, frozen=True):
    text: str
    level: int = 2  # 1 is the title


class Sentence(Part, frozen=True):
    text: str
    style: Literal["plain", "conclusion", "soft"] = "plain"


class Notice(Part, frozen=True):
    """A warning. Markdown shows only the fact, since the remedy is for whoever measured."""

    fact: str
    remedy: str
    is_alert: bool


class Table(Part, frozen=True):
    """Rows of text cells."""

    rows: Rows
    has_heading: bool = True  # without one, each row is a name and its value
    # If this is not zero, the text format may split a wide table into several, each of which
    # repeats this many leading columns.
    fixed: int = 0


class Code(Part, frozen=True):
    """Lines that are shown as they are, in a fixed-width font."""

    lines: list[str]


class Suggested(Code, frozen=True):
    """A command for the user to paste.

    Its paths may contain the user's name. Markdown and HTML get shared, so they hide that name.
    """


class Plot(Part, frozen=True):
    """Ratios with their intervals. Outside HTML, it is a table of its lines' cells."""

    scale: Scale
    lines: list[PlotLine]
    # The table's heading: one text for the labels, and one for each further column.
    heading: list[str] = []
    # Whether that table also draws each interval with characters, as in "..--X--..".
    in_letters: bool = False
    # The labels at the left and right ends of the axis.
    ends: tuple[str, str] = ("slower", "faster")


class Samples(Part, frozen=True):
    """A small plot of the samples of each row. Only HTML can draw it."""

    cards: Iterable[Card]  # only HTML can draw them


class Flames(Part, frozen=True):
    """A flame graph, with callers above. Only HTML can draw it."""

    root: Frame
    # The height of the graph, in frames.
    rows: int
    title: str  # for a screen reader
    legend: str
    zoom: str  # the label of the switch
    help: str  # how to operate and read it


class Sweep(Part, frozen=True):
    """A chart of each row against a numeric setting, or along a history. Only HTML can draw it."""

    setting: str
    curves: list[str]  # their names, in every chart's order; a lone curve has none
    charts: list[Chart]
    values: str  # the label that opens a chart's table


def only(view: View, *parts: Part) -> list[Part]:
    """Returns copies of the parts that are hidden in every view outside `view`."""
    return [msgspec.structs.replace(part, shown=part.shown & view) for part in parts]
