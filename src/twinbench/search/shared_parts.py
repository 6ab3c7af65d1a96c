"""What the reports of `bisect` and `explain` have in common: limits, and the main table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.report import wording
from twinbench.report.parts import Part, Rows, Sentence, Table, View

# The levels of detail that a conclusion tries in turn until it fits: how many findings it names,
# and how many characters a name or a commit's subject may have.
DETAILS = (3, 60), (2, 60), (1, 60), (1, 32), (1, 16)
# The views that must be short. The others have everything.
SHORT = View.BRIEF | View.POST
# The most lines of the main table in Markdown, which leaves room for the rest in about 20 lines.
_MOST_POSTED = 9


class TableEntry(NamedTuple):
    """Lines of the main table that are shown or left out together."""

    row: str
    lines: Rows  # without the column for the row's name
    size: float  # of its change, in logs; zero if it shows none


def main_table(heading: list[str], entries: Sequence[TableEntry], shown: View) -> Iterator[Part]:
    """Yields the main table. If it is long, a post has only the largest changes, in their order."""
    is_lone = len({one.row for one in entries}) == 1
    if View.POST not in shown or sum(len(one.lines) for one in entries) <= _MOST_POSTED:
        yield Table(_with_row_names(heading, entries, is_lone), shown=shown)
        return
    yield Table(_with_row_names(heading, entries, is_lone), shown=shown & ~View.POST)
    posted: list[TableEntry] = []
    for entry in sorted(entries, key=lambda one: -one.size):
        if entry.size and sum(len(one.lines) for one in (*posted, entry)) <= _MOST_POSTED:
            posted.append(entry)
    said = "The whole table is in the details."
    if posted:
        posted.sort(key=entries.index)
        yield Table(_with_row_names(heading, posted, is_lone), shown=View.POST)
        said = f"These are the largest changes. {said}"
    yield Sentence(said, shown=View.POST)


def _with_row_names(heading: list[str], entries: Sequence[TableEntry], is_lone: bool) -> Rows:
    """Returns a table that names each row on its first line. A lone row needs no name."""
    table = [["benchmark", *heading]]
    for row, own in wording.grouped(entries, lambda one: one.row).items():
        lines = (line for entry in own for line in entry.lines)
        table += (["" if number else row, *line] for number, line in enumerate(lines))
    return [line[1:] for line in table] if is_lone else table


def row_count(rows: Sequence[str], longest: int) -> str:
    """Returns the name of a lone row for a sentence, or else the number of rows."""
    return (
        f"{len(rows)} rows" if rows[1:] else wording.shortened(wording.row_name(rows[0]), longest)
    )


def another(rows: int) -> str:
    """Returns "Another row" or "Another 5 rows", so that no sentence starts with a digit."""
    return "Another row" if rows == 1 else f"Another {rows} rows"


def machine(setup: Mapping[str, str]) -> Iterator[Part]:
    """Yields the sentence of a post that describes the machine."""
    if facts := [setup[key] for key in ("host", "system") if key in setup]:
        yield Sentence(f"The machine: {'; '.join(facts)}.", shown=View.POST)
