"""`bisect --all`: finding every change along ordered sides, also one that a later side undoes.

Equal ends say nothing about the sides between them, so this search has four stages:

1. The survey measures evenly spaced sides, and compares each with the one before.
2. Each stretch that seems to hold a change is halved. Unlike in a search for the first change,
   both halves are followed if both seem to hold one.
3. Each pair that is left is tested in fresh rounds. Only this test can name a side.
4. If a row seems to have moved between two named sides, noise may have hidden a step there, so
   that stretch goes through stages 2 and 3. What is still left is tested in fresh rounds, and
   becomes a range: a drift whose steps are each too small to see.

A "stretch" is a pair of places, and stands for the changes after the first up to the second.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from twinbench.search.ordered import OrderedSearch, halvings
from twinbench.search.steps import InterimAnalysis
from twinbench.stats import bisection, estimates, verdict
from twinbench.stats.bisection import RowFinding, Span, Stretch
from twinbench.stats.estimates import Estimate

# The survey divides the range into at most this many stretches. More would miss fewer short-lived
# changes, but each costs a build or a download. With 50, it measures every fourth of 200 commits,
# and two of three random steps then share a stretch in 4.5% of the cases.
_MOST_STRETCHES = 50
# One step of the survey covers this many stretches. More would need fewer samples in all, but the
# sides of a turn would lie further apart in time, and a shared boot would hold more builds at once.
# Chosen by judgement; benchmarks/bisecting.py measures the result.
_STRETCHES_IN_A_STEP = 4
# Until the survey has ended, the steps of this many changes are expected after it. More would keep
# more of `--time` for them, and leave less for the survey. Chosen by judgement.
_EXPECTED_CHANGES = 3
# A retest gives up once its interval holds the threshold, with a margin of under this share of it.
# A lower value names changes that are nearer to the threshold, but halving it takes four times the
# rounds. Chosen by judgement.
_FINEST_MARGIN = 0.25

_NO_CHANGE = Estimate(0.0, 0.0, 1)

# For each row and stretch that seems to hold a change, the estimate of that change in logs.
_Suspects = dict[tuple[str, Stretch], float]


def survey_spacing(count: int) -> int:
    """Returns how many places apart the surveyed sides are, among `count` sides."""
    return math.ceil((count - 1) / _MOST_STRETCHES)


class HistorySearch(OrderedSearch):
    """The decisions of a search for every change."""

    def run(self) -> dict[str, RowFinding]:
        self._suspects: _Suspects = {}
        self._retested: _Suspects = {}
        self._survey(*self._usable_ends())
        self._find_steps()
        self._suspects = dict(self._suspected_drifts())
        self._find_steps()
        for row, span in self._retest(dict(self._suspected_drifts())):
            self._findings[row].drifts.append(span)
        for finding in self._findings.values():
            self._conclude(finding)
        return self._findings

    def _survey(self, first: int, last: int) -> None:
        """Compares each surveyed side with the one before it, a few in each step.

        Every step also has the row's first side. So each point of the timeline is compared with
        that directly, and the errors of the steps do not add up along the range. The first
        step has the last side too, because a harness keeps the rows that its first sides have.
        """
        spacing = survey_spacing(last - first + 1)
        found = (
            self._usable_near(at, spacing, last) for at in range(first + spacing, last, spacing)
        )
        surveyed = sorted({first, *filter(None, found), last})
        starts = range(0, len(surveyed) - 1, _STRETCHES_IN_A_STEP)
        steps_after = _EXPECTED_CHANGES * (halvings(0, spacing) + 1)
        for number, start in enumerate(starts):
            earlier, new = surveyed[: start + 1], surveyed[start + 1 :][:_STRETCHES_IN_A_STEP]
            also = set() if number else {last}
            waiting = list(self.rows)
            while waiting:
                rows_by_places: dict[tuple[int, ...], list[str]] = defaultdict(list)
                for row in waiting:
                    failed = self._findings[row].failed_on
                    old = [place for place in earlier if place not in failed]
                    if set(new) - failed:
                        wanted = {*old[:1], *old[-1:], *new, *also} - failed
                        rows_by_places[tuple(sorted(wanted))].append(row)
                waiting = []
                for places, rows in rows_by_places.items():
                    if len(places) > 1:
                        compared = [at for at in places if at in earlier][-1:]
                        compared += (at for at in places if at in new)
                        steps_left = len(starts) - number + steps_after
                        waiting += self._compare(places, compared, rows, steps_left)

    def _usable_near(self, place: int, spacing: int, last: int) -> int | None:
        """Returns a usable place for the survey: this one, or one 1, 2, 4... places away.

        It stays within half of `spacing`, so a long stretch of broken sides costs few builds.
        """
        distances = (2**power for power in range((spacing // 2).bit_length()))
        near = [place, *(place + sign * distance for distance in distances for sign in (-1, 1))]
        return next((at for at in near if at < last and self.sides.is_usable(at)), None)

    def _find_steps(self) -> None:
        """Narrows each suspect to pairs of sides, and keeps those that fresh rounds confirm."""
        self._halve_suspects()
        for row, span in self._retest(self._suspects):
            self._findings[row].steps = sorted([*self._findings[row].steps, span])
        self._retested |= self._suspects

    def _halve_suspects(self) -> None:
        """Halves the suspected stretches, until none has a usable side inside it."""
        while True:
            rows_by_places: dict[tuple[int, ...], list[str]] = defaultdict(list)
            for row, stretch in self._suspects:
                rows_by_places[self._with_middle(row, *stretch)].append(row)
            if not (wide := [places for places in rows_by_places if len(places) == 3]):
                return
            # The widest goes first, so that rows which narrow to the same stretch share its boots.
            places = max(wide, key=lambda one: one[-1] - one[0])
            steps_left = sum(halvings(one[0], one[-1]) + 1 for one in rows_by_places)
            rows, stretch = rows_by_places[places], (places[0], places[-1])
            failing = self._compare(places, places, rows, steps_left)
            for row in rows:
                finding = self._findings[row]
                if row in failing and finding.failed_on.isdisjoint(stretch):
                    continue  # another side takes the middle's place
                del self._suspects[row, stretch]
                if row in failing:
                    finding.unsettled.append(stretch)

    def _compare(
        self, places: tuple[int, ...], compared: Sequence[int], rows: list[str], steps_left: int
    ) -> list[str]:
        """Measures a step, until each stretch between the `compared` places is flat or a suspect.

        Returns the rows whose samples fail on one of the places. Nothing is recorded for those.
        """
        open_rows, stretches = list(rows), list(itertools.pairwise(compared))
        # A stretch that was flat once stays so. Waiting until all are flat at once takes longer.
        not_flat = {row: dict.fromkeys(stretches, _NO_CHANGE) for row in rows}
        latest: dict[str, InterimAnalysis] = {}
        for analysis in self._interim_analyses(places, open_rows, steps_left):
            row, latest[analysis.row] = analysis.row, analysis
            changes = ((one, analysis.change(*map(places.index, one))) for one in not_flat[row])
            not_flat[row] = {one: change for one, change in changes if not self._is_flat(change)}
            if all(map(self._is_suspect, not_flat[row].values())):
                open_rows.remove(row)
        failing = [row for row in rows if self._findings[row].failed_on.intersection(places)]
        for row in (row for row in rows if row not in failing):
            finding = self._findings[row]
            if row in latest:
                _add_levels(finding.levels, places, latest[row])
            for stretch, change in not_flat[row].items():
                if self._is_suspect(change):
                    self._suspects[row, stretch] = change.value
                else:
                    finding.unsettled.append(stretch)
        return failing

    def _also_blamed(self, analysis: InterimAnalysis) -> set[int]:
        """Many old commits may lack a benchmark, and a step for each of them would take long."""
        return analysis.never_working()

    def _is_suspect(self, change: Estimate) -> bool:
        """Whether a change is worth following. A wrong guess costs time, but names no side."""
        is_beyond_band = abs(change.value) >= verdict.band(self.threshold)
        return is_beyond_band and bisection.is_likely(change, change.value)

    def _is_flat(self, change: Estimate) -> bool:
        return bisection.is_slight(change, self.threshold)

    def _is_at_threshold(self, change: Estimate) -> bool:
        """Whether a change is so close to the threshold that more rounds would hardly settle it."""
        edge, margin = verdict.band(self.threshold), change.margin_of_error()
        return abs(abs(change.value) - edge) <= margin < _FINEST_MARGIN * edge

    def _retest(self, suspects: Mapping[tuple[str, Stretch], float]) -> Iterator[tuple[str, Span]]:
        """Measures the suspects in fresh rounds, and yields each real change with its row.

        The suspects share the error rate, and a change must have the direction that was suspected.
        """
        rows_by_stretch: dict[Stretch, list[str]] = defaultdict(list)
        for row, stretch in suspects:
            rows_by_stretch[stretch].append(row)
        for number, (stretch, rows) in enumerate(sorted(rows_by_stretch.items())):
            steps_left = len(rows_by_stretch) - number
            for analysis in self._interim_analyses(stretch, rows, steps_left, is_retest=True):
                row, change = analysis.row, analysis.change()
                significance_level = verdict.ERROR_RATE / len(suspects) * analysis.share
                is_real = bisection.judge(change, self.threshold, significance_level) == "real"
                if is_real and change.value * suspects[row, stretch] > 0:
                    yield row, Span(*stretch, change)
                if is_real or self._is_flat(change) or self._is_at_threshold(change):
                    rows.remove(row)
            for row in rows:
                self._findings[row].unsettled.append(stretch)

    def _suspected_drifts(self) -> Iterator[tuple[tuple[str, Stretch], float]]:
        """Yields the stretches between a row's steps over which it seems to have moved."""
        for row, finding in self._findings.items():
            if not (levels := finding.levels):
                continue
            starts = [min(levels), *(step.end for step in finding.steps)]
            ends = [*(step.start for step in finding.steps), max(levels)]
            for start, end in zip(starts, ends, strict=True):
                if start < end and {start, end} <= levels.keys():
                    change = estimates.total([levels[end], -levels[start]])
                    if self._is_suspect(change) and (row, (start, end)) not in self._retested:
                        yield (row, (start, end)), change.value

    def _conclude(self, finding: RowFinding) -> None:
        """Sets a row's outcome, and its change from end to end."""
        finding.unsettled = _joined(finding.unsettled)
        if levels := finding.levels:
            finding.whole = Span(min(levels), max(levels), levels[max(levels)])
        if finding.steps:
            finding.outcome = "found"
        elif finding.has_zero:
            finding.outcome = "zero"
        elif finding.unsettled:
            finding.outcome = "noise"
        elif finding.drifts:
            finding.outcome = "gradual"
        elif not finding.whole:
            finding.outcome = "failed"
        elif all(bisection.judge(one, self.threshold, 0) == "same" for one in levels.values()):
            finding.outcome = "same"


def _add_levels(
    levels: dict[int, Estimate], places: Sequence[int], analysis: InterimAnalysis
) -> None:
    """Adds a step's sides to a row's timeline, by their ratios to the step's first side."""
    if not levels:
        levels[places[0]] = _NO_CHANGE
    for index, place in enumerate(places):
        if place not in levels and places[0] in levels:
            levels[place] = estimates.total([levels[places[0]], analysis.change(0, index)])


def _joined(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Returns the stretches in order, with those that touch or overlap as one."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
