"""Reading samples from a CSV file, as a person types it or a spreadsheet saves it.

The delimiter, the position of the header and the decimal mark are all found from the content.
"""

import contextlib
import csv
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator

from twinbench.core import limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import quantity, values
from twinbench.readers.samples import FileSample, fail

_COLUMNS = ("side", "round", "benchmark", "value", "unit")
# Matches the apostrophe that stops a spreadsheet from reading a cell as a formula.
_FORMULA = re.compile(r"'(?=[=+\-@\t\r'])")
# Maps full-width characters to ASCII, for `str.translate`.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}

_Rows = list[tuple[int, dict[str, str]]]  # each row's line number, and its cells by column


class NoHeaderError(TwinbenchError):
    """The file has no header row of samples. It may still be another tool's output."""


def parse(text: str, origin: str, *, needs_sides: bool = True) -> list[FileSample]:
    """Returns the samples of a CSV text. `origin` names the file in errors.

    Without `needs_sides`, the `side` column may be missing, and the samples' sides are then empty.
    """
    delimiter, rows = _read_table(text, origin, _COLUMNS if needs_sides else _COLUMNS[1:])
    if not rows:
        fail(origin, 1, "there are no samples below the header", "Add one row for each sample.")
    quantities = []
    for line, row in rows:
        try:
            quantities.append(quantity.whole(row["value"]))
        except BadValueError as error:
            fail(origin, line, error.message, error.hint)
    decimal = _decimal_mark(rows, quantities, delimiter, origin)
    sides: dict[str, str] = {}
    benchmarks: dict[str, str] = {}
    samples = []
    for (line, row), found in zip(rows, quantities, strict=True):
        try:
            side = _canonical_name(row["side"], sides) if "side" in row else ""
            benchmark = _canonical_name(row["benchmark"], benchmarks)
            number = values.integer(re.sub(r"[.,]0+$", "", row["round"]), 0, 1_000_000)
            unit = values.label(row["unit"])
            value = quantity.value(found, unit, decimal)
            higher = _is_higher(row.get("better", ""))
        except BadValueError as error:
            fail(origin, line, error.message, error.hint)
        if len(sides) > limits.SIDES or len(benchmarks) > limits.BENCHMARKS:
            cause = f"there are over {limits.SIDES} sides or {limits.BENCHMARKS} benchmarks"
            fail(origin, line, cause, "Check that each column is under its own heading.")
        samples.append(FileSample(side, number, benchmark, value, unit, higher, line=line))
    return samples


def _canonical_name(cell: str, spellings: dict[str, str]) -> str:
    """Returns the name in a cell as it was first spelt. `spellings` remembers the names so far."""
    name = values.label(_FORMULA.sub("", cell, count=1))
    return spellings.setdefault(_folded(name), name)


def _is_higher(cell: str) -> bool | None:
    return values.choice(_folded(cell), ["higher", "lower"]) == "higher" if cell else None


@functools.lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    """Returns a key that ignores case, Unicode variants, and a last full stop or comma."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".,")


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip().strip("\ufeff\u200b") for cell in cells]


def _read_table(text: str, origin: str, needed: tuple[str, ...]) -> tuple[str, _Rows]:
    """Returns the first delimiter with which a header is found, and the rows below the header."""
    for delimiter in ",;\t|":
        records = _records(text, delimiter)
        if not (found := _find_header(records, needed)):
            continue
        line, header = found
        if twice := [name for name in (*_COLUMNS, "better") if header.count(name) > 1]:
            fail(origin, line, f"two columns are named '{twice[0]}'", "Remove one.")
        try:
            return delimiter, list(_rows(records, header, origin))
        except csv.Error as error:
            fail(origin, 1, f"this is not CSV ({error})", "Save the sheet as 'CSV UTF-8'.")
    raise NoHeaderError(
        f"{origin}:1: no header row names the columns {', '.join(_COLUMNS)}",
        "Put those five names above the samples, in any order. Or give a benchmark tool's "
        "JSON, or the output of `go test -bench`.",
    )


def _find_header(
    records: Iterator[tuple[int, list[str]]], needed: tuple[str, ...]
) -> tuple[int, list[str]] | None:
    with contextlib.suppress(csv.Error):
        for line, cells in itertools.islice(records, 101):
            header = [cell.casefold() for cell in cells]
            if set(needed) <= set(header):
                return line, header
    return None


def _rows(
    records: Iterator[tuple[int, list[str]]], header: list[str], origin: str
) -> Iterator[tuple[int, dict[str, str]]]:
    for line, cells in records:
        if not any(cells) or [cell.casefold() for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            cause = "the row has more cells than the header; is a comma in a number not quoted?"
            fail(origin, line, cause, "Write decimals with a point, or separate cells with ';'.")
        row = dict(zip(header, cells, strict=False))
        if empty := [name for name in _COLUMNS if name in header and not row.get(name)]:
            fail(origin, line, f"the '{empty[0]}' cell is empty", "Fill it, or remove the row.")
        # A Chinese input method types full-width digits.
        yield line, row | {key: row[key].translate(_FULL_WIDTH) for key in ("round", "value")}


def _decimal_mark(
    rows: _Rows, quantities: list[quantity.Quantity], delimiter: str, origin: str
) -> str:
    """Returns the file's decimal mark: a point or a comma.

    A value such as `1.5` proves the mark, but `1.234` may also mean 1234. If no value proves it,
    such a value is refused, unless the rest of the file suggests a decimal point.
    """
    proof: dict[str, tuple[int, str]] = {}
    doubts = []
    with_hundreds = set()
    for (line, row), found in zip(rows, quantities, strict=True):
        marks = quantity.decimal_marks(found.numeral)
        measure = _folded(row["benchmark"]), _folded(row["unit"])
        if len(marks) == 1:
            proof.setdefault(marks[0], (line, found.text))
        elif quantity.is_doubtful(found.numeral):
            doubts.append((line, found.text, measure))
        elif len(found.numeral) == 3:
            with_hundreds.add(measure)
    if len(proof) == 2:
        (_, one), (line, other) = sorted(proof.values())
        cause = f"'{other}' and '{one}' use different decimal marks"
        fail(origin, line, cause, "Write all values the same way.")
    for line, text, measure in [] if proof else doubts:
        # Commas between the cells suggest a decimal point. But if the same benchmark has both
        # 1.231 and 981, the point probably separates thousands.
        if delimiter != "," or "," in text or measure in with_hundreds:
            doubt = quantity.ambiguity_error(text)
            fail(origin, line, doubt.message, doubt.hint)
    return next(iter(proof), ".")
