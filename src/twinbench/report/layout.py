"""Plain text within 100 columns, aligned even where a character is two columns wide."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from twinbench.core.privacy import printable
from twinbench.sources.folder import mark

COLUMNS = 100
_GAP = "  "
_ABREAST = 3


def flat(text: str) -> str:
    """As one line, which cannot move a terminal's cursor."""
    return re.sub(r"\s", " ", printable(text))


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def _wrapped(text: str, room: int) -> Iterator[str]:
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


class Page:
    """Letters that `encoding` lacks are escaped first, so that columns still line up."""

    def __init__(self, encoding: str = "utf-8") -> None:
        self._encoding = encoding
        self.lines: list[str] = []

    def _fit(self, text: str) -> str:
        return flat(text).encode(self._encoding, "backslashreplace").decode(self._encoding)

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def say(self, text: str, bullet: str = "") -> None:
        for number, line in enumerate(_wrapped(self._fit(text), COLUMNS - len(bullet))):
            self.lines.append((" " * len(bullet) if number else bullet) + line)

    def code(self, lines: Iterable[str]) -> None:
        """Never wrapped, so that it can be copied."""
        self.lines += (f"    {self._fit(line)}".rstrip() for line in lines)

    def table(self, table: list[list[str]], *, heading: bool = True, fixed: int = 0) -> None:
        """With `fixed`, many columns are spread over several tables, which repeat that many."""
        if fixed and len(table[0]) > fixed + _ABREAST:
            self.table([row[: fixed + _ABREAST] for row in table])
            self.gap()
            self.table([row[:fixed] + row[fixed + _ABREAST :] for row in table], fixed=fixed)
            return
        cells = [[self._fit(cell) for cell in row] for row in table]
        widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
        while sum(widths) + len(_GAP) * (len(widths) - 1) > COLUMNS:
            widths[widths.index(max(widths))] = min(max(widths) - 1, COLUMNS)
        if heading:
            cells.insert(1, ["-" * room for room in widths])
        for row in cells:
            parts = [list(_wrapped(cell, room)) for cell, room in zip(row, widths, strict=True)]
            for number in range(max(map(len, parts))):
                texts = (part[number] if number < len(part) else "" for part in parts)
                padded = (
                    t + " " * (room - width(t)) for t, room in zip(texts, widths, strict=True)
                )
                self.lines.append(_GAP.join(padded).rstrip())

    def __str__(self) -> str:
        return mark.signed("\n".join(self.lines).rstrip("\n") + "\n")
