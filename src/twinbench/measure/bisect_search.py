"""The search of `bisect`: the ends, then halves, then the pair that is left. It boots nothing.

Each halving measures the range's start, middle and end in turns, so it needs no number from an
earlier step, when the machine may have been faster or slower. Halving only leads to a suspect. That
pair is measured anew, and only this result can name a side.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from twinbench.core.errors import TwinbenchError
from twinbench.measure.steps import Look
from twinbench.stats import bisection, estimates, verdict
from twinbench.stats.bisection import Finding, Halves, Outcome, Span
from twinbench.stats.estimates import Estimate

# A half that is not searched still has a part in the change, if it has this much of the other's.
_PART = 1 / 3
# Once a change has divided twice, a part with less than this share of it counts as gradual.
_LEAST_SHARE = 0.3


# looks(places, open_rows, steps_left): as `Step.looks`, for the sides at these places.
Looks = Callable[[tuple[int, ...], list[str], int], Iterator[Look]]


class NothingToCompareError(TwinbenchError):
    """Fewer than two of the sides can be measured."""


@dataclass
class _Trail:
    """A row that is still searched."""

    finding: Finding
    whole: float  # its change from end to end, in logs
    start: int
    end: int
    divisions: int = 0  # the steps in which both halves had a part in the change

    def give_up(self) -> None:
        usual: Outcome = "gradual" if self.divisions else "noise"
        self.finding.outcome = _fault(self.finding, self.start, self.end) or usual


def _fault(finding: Finding, start: int, end: int) -> Outcome | None:
    """What keeps a row from being measured at the two ends of a range, if anything does."""
    if finding.failed_on & {start, end}:
        return "failed"
    return "zero" if finding.has_zero else None


@dataclass
class Search:
    count: int  # of the sides
    rows: Sequence[str]
    threshold: float
    looks: Looks
    is_usable: Callable[[int], bool]  # asked only of a side that would be measured next
    # A search that is read again must decide as it did. Those of older releases chose a half by its
    # lead alone, and tried the sides beside an unusable one in a row.
    is_older: bool = False

    def run(self) -> dict[str, Finding]:
        self._findings = {row: Finding() for row in self.rows}
        self._trails: dict[str, _Trail] = {}
        self._compare_ends()
        suspects = len(self._trails)
        while self._trails:
            steps: dict[tuple[int, ...], list[str]] = defaultdict(list)
            for row, trail in self._trails.items():
                steps[self._next_places(trail)].append(row)
            # The widest first, so that rows whose ways meet share their boots.
            places = max(steps, key=lambda one: one[-1] - one[0])
            left = sum(steps_for(one[-1] - one[0] + 1) - 1 for one in steps)
            if len(places) == 2:
                self._confirm(places, steps[places], left, verdict.ERROR_RATE / suspects)
            else:
                self._halve(places, steps[places], left, bisection.CERTAIN / suspects)
        return self._findings

    def _looks(self, places: tuple[int, ...], open_rows: list[str], left: int) -> Iterator[Look]:
        """Yields only the usable looks, and notes in the findings what is wrong with the others."""
        rows = list(open_rows)
        for look in self.looks(places, open_rows, left):
            if look.failed_on is not None:
                self._findings[look.row].failed_on.add(places[look.failed_on])
            elif look.has_zero:
                self._findings[look.row].has_zero = True
            else:
                yield look
        for row in rows:
            self._findings[row].ran_out = row in open_rows

    def _compare_ends(self) -> None:
        first = next(filter(self.is_usable, range(self.count - 1)), self.count)
        last = next(filter(self.is_usable, range(self.count - 1, first, -1)), None)
        if last is None:
            raise NothingToCompareError("fewer than two of the sides can be measured")
        rows = list(self.rows)
        for look in self._looks((first, last), rows, steps_for(last - first + 1)):
            row = look.row
            finding, whole = self._findings[row], look.change()
            finding.whole = Span(first, last, whole)
            finding.levels = {first: Estimate(0.0, 0.0, 1), last: whole}
            chance = verdict.ERROR_RATE / len(self.rows) * look.share
            said = bisection.judge(whole, self.threshold, chance)
            if said == "real":
                finding.span = finding.whole
                self._trails[row] = _Trail(finding, whole.value, first, last)
            elif said == "same":
                finding.outcome = "same"
            if said != "unsure" or bisection.is_slight(whole, self.threshold):
                rows.remove(row)
        for finding in (self._findings[row] for row in rows):
            finding.outcome = _fault(finding, first, last) or "unsure"

    def _next_places(self, trail: _Trail) -> tuple[int, ...]:
        """The range with a usable side near its middle, or without one if none is left."""
        start, end = trail.start, trail.end
        between = set(range(start + 1, end)) - trail.finding.failed_on
        in_order = sorted(between, key=lambda place: (abs(2 * place - start - end), place))
        if not self.is_older:
            # Broken commits come in stretches, so those 1, 2, 4, 8... away are tried first.
            in_order.sort(key=lambda place: (place - (start + end) // 2).bit_count() > 1)
        middle = next(filter(self.is_usable, in_order), None)
        return (start, end) if middle is None else (start, middle, end)

    def _halve(self, places: tuple[int, ...], rows: list[str], left: int, chance: float) -> None:
        latest: dict[str, tuple[Halves, str]] = {}
        open_rows = list(rows)
        for look in self._looks(places, open_rows, left):
            row, halves = look.row, Halves.of(look.rounds)
            whole = self._trails[row].whole
            choice = halves.choice(whole, self.threshold)
            # In a few rounds one half can lead by luck, and a wrong turn is never taken back.
            half = {"earlier": halves.earlier, "later": halves.later}.get(choice)
            if not self.is_older and half and not bisection.is_likely(half, whole):
                choice = "unsure"
            latest[row] = halves, choice
            if latest[row][1] != "unsure":
                open_rows.remove(row)
        for row in rows:
            trail = self._trails[row]
            if places[1] in trail.finding.failed_on:
                continue  # another side takes the middle's place
            if not (row in latest and self._narrow(trail, places, *latest[row], chance)):
                self._trails.pop(row).give_up()

    def _narrow(
        self, trail: _Trail, places: tuple[int, ...], halves: Halves, choice: str, chance: float
    ) -> bool:
        """Takes in one halving. Returns whether the search goes on."""
        (start, middle, end), finding = places, trail.finding
        finding.levels[middle] = estimates.total([finding.levels[start], halves.earlier])
        # A half becomes the range to report only now, when fresh rounds show a change in it too.
        if not trail.divisions and bisection.is_likely(halves.whole, trail.whole):
            finding.span = Span(start, end, halves.whole)
        kept, dropped = Span(start, middle, halves.earlier), Span(middle, end, halves.later)
        if choice == "later":
            kept, dropped = dropped, kept
        both_changed = all(bisection.is_likely(s.change, trail.whole) for s in (kept, dropped))
        if both_changed and abs(dropped.change.value) > _PART * abs(kept.change.value):
            trail.divisions += 1
        is_gradual = trail.divisions > 1 and kept.change.value / trail.whole < _LEAST_SHARE
        if is_gradual or choice not in ("earlier", "later"):
            return False
        if bisection.judge(dropped.change, self.threshold, chance) == "real":
            finding.others.append(dropped)
        trail.start, trail.end = kept.start, kept.end
        return True

    def _confirm(self, places: tuple[int, ...], rows: list[str], left: int, rate: float) -> None:
        trails = {row: self._trails.pop(row) for row in rows}
        for look in self._looks(places, rows, left):
            row, step, trail = look.row, look.change(), trails[look.row]
            said = bisection.judge(step, self.threshold, rate * look.share)
            if said == "real" and step.value * trail.whole > 0:
                trail.finding.outcome = "found"
                trail.finding.span = Span(trail.start, trail.end, step)
                del trails[row]
            if said != "unsure":
                rows.remove(row)
        for trail in trails.values():
            trail.give_up()


def steps_for(sides: int) -> int:
    """The most steps for one row: the ends, the halvings, and the pair that is left."""
    return math.ceil(math.log2(sides - 1)) + 2
