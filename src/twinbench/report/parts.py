"""What every report for people is made of. Parts hold all of the words; formats add none."""

import enum
from collections.abc import Iterable
from typing import Literal

import msgspec

from twinbench.report.plots import Card, Chart, Frame, PlotLine, Scale

Rows = list[list[str]]


class View(enum.Flag):
    """Where a part is shown."""

    BRIEF = enum.auto()  # text
    VERBOSE = enum.auto()  # text, when all of it is asked for
    POST = enum.auto()  # Markdown, whose readers are not its author
    PAGE = enum.auto()  # HTML

    ALWAYS = BRIEF | VERBOSE | POST | PAGE
    DETAIL = VERBOSE | POST | PAGE
    ADVICE = BRIEF | VERBOSE | PAGE
    MORE_ADVICE = VERBOSE | PAGE


class Part(msgspec.Struct, frozen=True, kw_only=True):
    shown: View = View.ALWAYS


class Heading(Part, frozen=True):
    text: str
    level: int = 2  # 1 is the title


class Sentence(Part, frozen=True):
    text: str
    style: Literal["plain", "conclusion", "soft"] = "plain"


class Notice(Part, frozen=True):
    """A warning. Its remedy is advice."""

    fact: str
    remedy: str
    is_alert: bool


class Table(Part, frozen=True):
    rows: Rows
    has_heading: bool = True  # without one, each row is a name and its value
    fixed: int = 0  # if there are such columns, text may repeat them and spread the others out


class Code(Part, frozen=True):
    lines: list[str]


class Suggested(Code, frozen=True):
    """A command for the user to paste. Its paths may hold their name, which only text shows."""


class Plot(Part, frozen=True):
    """Ratios with their intervals. Outside HTML, it is a table of its lines' cells."""

    scale: Scale
    lines: list[PlotLine]
    heading: list[str] = []  # of the label and the cells
    in_letters: bool = False  # that table also draws it
    ends: tuple[str, str] = ("slower", "faster")


class Samples(Part, frozen=True):
    cards: Iterable[Card]  # only HTML can draw them


class Flames(Part, frozen=True):
    """A flame graph, with callers above. Only HTML can draw it."""

    root: Frame
    rows: int
    title: str  # for a screen reader
    legend: str
    zoom: str  # the label of the switch
    help: str  # how to operate and read it


class Sweep(Part, frozen=True):
    """Each row against a setting. Only HTML can draw it."""

    setting: str
    curves: list[str]  # their names, in every chart's order; a lone curve has none
    charts: list[Chart]
    values: str  # the label that opens a chart's table


def only(view: View, *parts: Part) -> list[Part]:
    return [msgspec.structs.replace(part, shown=part.shown & view) for part in parts]
