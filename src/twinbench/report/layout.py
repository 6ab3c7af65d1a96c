"""Lays out plain text for a terminal: wrapped paragraphs, tables, and commands to copy."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from twinbench.core.privacy import printable
from twinbench.work import mark

# The width of plain text, in terminal columns. It does not follow the terminal, so a report is the
# same wherever it is printed.
PAGE_WIDTH = 80
_GAP = 2
# When a wide table is split, each piece has this many columns beside the repeated ones. More would
# mean fewer pieces, but narrower cells that wrap. Chosen by judgement.
_COLUMNS_PER_TABLE = 3


class Page:
    """Plain text that is built up line by line, and wrapped to the width of the page.

    Characters that `encoding` lacks are escaped before the layout, so that columns still line up.
    """

    def __init__(self, encoding: str = "utf-8") -> None:
        self._encoding = encoding
        self._micro = "µs" if "µ".encode(encoding, "ignore") else "us"  # Chinese Windows lacks it
        self.lines: list[str] = []

    def _escaped(self, text: str) -> str:
        text = flat(text).replace("µs", self._micro)
        return text.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def gap(self) -> None:
        """Adds an empty line, unless the page is empty or already ends with one."""
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def say(self, text: str, bullet: str = "") -> None:
        """Adds a wrapped paragraph. `bullet` starts its first line, and indents the others."""
        for number, line in enumerate(wrap(self._escaped(text), PAGE_WIDTH - len(bullet))):
            self.lines.append((" " * len(bullet) if number else bullet) + line)

    def code(self, lines: Iterable[str]) -> None:
        """Adds indented lines. They are never wrapped, so that they can be copied."""
        self.lines += (f"    {self._escaped(line)}".rstrip() for line in lines)

    def table(self, table: list[list[str]], *, heading: bool = True, fixed: int = 0) -> None:
        """Adds a table, with its cells wrapped between words where it is too wide.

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
        cells = [[self._escaped(cell) for cell in row] for row in table]
        widths = _column_widths(cells, has_heading=heading)
        if heading:
            cells.insert(1, ["-" * room for room in widths])
        for row in cells:
            self.lines += _row_lines(row, widths)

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


def wrap(text: str, room: int = PAGE_WIDTH) -> Iterator[str]:
    """Yields lines of at most `room` columns. A longer word stays whole, on a line of its own.

    `textwrap` would count a wide character as one column.
    """
    line = ""
    for word in _words(text):
        if line and width(line + word.rstrip()) > room:
            yield line.rstrip()
            line = ""
        line += word
    yield line.rstrip()


def _words(text: str) -> list[str]:
    """Splits text where a line may end: after spaces, and after each Chinese character."""
    return re.findall(r"(?:[^\s\u3000-\u9fff]*[\u3001-\u9fff]|\S+)\s*", text)


def _column_widths(cells: Sequence[Sequence[str]], *, has_heading: bool) -> list[int]:
    """Returns widths that fit the page.

    A column that is wide only for its heading or for a few of its cells is narrowed first, since
    that wraps the fewest lines. After that, the widest column is.
    """
    columns = [[width(cell) for cell in column] for column in zip(*cells, strict=True)]
    widths = list(map(max, columns))
    needed = []
    for column, first in zip(columns, cells[0], strict=True):
        body = sorted(column[1:] if has_heading else column)
        usual = body[: len(body) - len(body) // 8]  # without the longest eighth
        needed.append(max([0, *usual, *(width(word.rstrip()) for word in _words(first))]))
    room = PAGE_WIDTH - _GAP * (len(widths) - 1)
    widths = [min(one, room) for one in widths]
    while sum(widths) > max(room, len(widths)):
        too_wide = [at for at, least in enumerate(needed) if widths[at] > least]
        widths[max(too_wide or range(len(widths)), key=widths.__getitem__)] -= 1
    return widths


def _row_lines(row: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    """Yields the lines of one row of a table.

    A word that is wider than its column is kept whole, and the cells beside it move to the next
    line.
    """
    starts = [0, *itertools.accumulate(room + _GAP for room in widths[:-1])]
    for texts in itertools.zip_longest(*map(wrap, row, widths), fillvalue=""):
        line = ""
        for text, start in zip(texts, starts, strict=True):
            fits = width(line) + _GAP <= start <= PAGE_WIDTH - width(text)
            if text and line and not fits:
                yield line
                line = ""
            if text:
                indent = start if line else min(start, max(PAGE_WIDTH - width(text), 0))
                line += " " * (indent - width(line)) + text
        yield line
