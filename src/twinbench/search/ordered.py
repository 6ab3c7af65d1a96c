"""What the two searches of `bisect` share: ordered sides, of which some cannot be measured.

A side's "place" is its index in the order of all sides.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from twinbench.core.errors import TwinbenchError
from twinbench.search.steps import InterimAnalysis, rows_that_ran_out
from twinbench.stats.bisection import RowFinding


class NothingToCompareError(TwinbenchError):
    """Fewer than two of the sides can be measured."""


class OrderedSides(Protocol):
    """The sides of a search. It gets all of its measurements from here."""

    def is_usable(self, place: int) -> bool:
        """Returns whether a side builds and boots. The first call for a side may take long."""

    def interim_analyses(
        self, places: tuple[int, ...], open_rows: list[str], steps_left: int, is_retest: bool
    ) -> Iterator[InterimAnalysis]:
        """Measures one step, as `SearchStep.interim_analyses` does.

        A retest shares no rounds with a step of the same sides that was not one.
        """


@dataclass
class OrderedSearch:
    """The base class of the searches. They only make decisions, and boot nothing."""

    sides: OrderedSides
    count: int  # the number of sides
    rows: Sequence[str]
    threshold: float

    def __post_init__(self) -> None:
        self._findings = {row: RowFinding() for row in self.rows}

    def run(self) -> dict[str, RowFinding]:
        """Searches all rows, and returns the finding of each."""
        raise NotImplementedError

    def _interim_analyses(
        self,
        places: tuple[int, ...],
        open_rows: list[str],
        steps_left: int,
        *,
        is_retest: bool = False,
    ) -> Iterator[InterimAnalysis]:
        """Yields only the usable analyses. The faults of the others are noted in the findings.

        So is each row that is still open at the end, because the rounds or the time ran out.
        """
        latest: dict[str, InterimAnalysis] = {}
        for analysis in self.sides.interim_analyses(places, open_rows, steps_left, is_retest):
            latest[analysis.row] = analysis
            if analysis.failed_on is not None:
                blamed = {analysis.failed_on, *self._also_blamed(analysis)}
                self._findings[analysis.row].failed_on.update(places[at] for at in blamed)
            elif analysis.has_zero:
                self._findings[analysis.row].has_zero = True
            else:
                yield analysis
        for row in rows_that_ran_out(open_rows, latest):
            self._findings[row].ran_out = True

    def _also_blamed(self, analysis: InterimAnalysis) -> set[int]:
        """Returns the indices of further sides that a row avoids, after it has failed on one.

        The search for the first change has none, because a stored one must decide as it did.
        """
        return set()

    def _usable_ends(self) -> tuple[int, int]:
        """Returns the places of the first and the last side that can be measured."""
        first = next(filter(self.sides.is_usable, range(self.count - 1)), self.count)
        last = next(filter(self.sides.is_usable, range(self.count - 1, first, -1)), None)
        if last is None:
            raise NothingToCompareError("fewer than two of the sides can be measured")
        return first, last

    def _with_middle(
        self, row: str, start: int, end: int, *, doubles: bool = True
    ) -> tuple[int, ...]:
        """Returns the places of a halving: the range's ends, and a usable side near its middle.

        If no usable side lies between the ends, only those two are returned. Broken commits come
        in stretches, so with `doubles` those 1, 2, 4, 8... places from the middle are tried first.
        """
        between = set(range(start + 1, end)) - self._findings[row].failed_on
        in_order = sorted(between, key=lambda place: (abs(2 * place - start - end), place))
        if doubles:
            in_order.sort(key=lambda place: (place - (start + end) // 2).bit_count() > 1)
        middle = next(filter(self.sides.is_usable, in_order), None)
        return (start, end) if middle is None else (start, middle, end)


def halvings(start: int, end: int) -> int:
    """Returns the most halvings that it takes to narrow a range to two neighbours."""
    return (end - start - 1).bit_length()
