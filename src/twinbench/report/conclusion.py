"""The few sentences that start a report: the largest changes by name, and a count of the rest."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.model.suite import COMMAND
from twinbench.report import allocations, layout, wording
from twinbench.report.comparison import ComparisonReport, Row, SplitByKernel

_MOST_LINES = 4
# The levels of detail that are tried in turn until the conclusion fits: how many changes are named,
# and how many characters a name may have.
_LEVELS_OF_DETAIL = (3, 48), (2, 48), (1, 48), (1, 32), (1, 16)


def first_that_fits(drafts: Iterable[Sequence[str]]) -> str:
    """Returns the first draft of a conclusion that fits four lines. Each is a list of sentences.

    If none does, the last draft loses sentences from its end.
    """
    for draft in drafts:
        if _fits(sentences := list(filter(None, draft))):
            break
    while sentences[1:] and not _fits(sentences):
        sentences.pop()
    return " ".join(sentences)


def _fits(sentences: Sequence[str]) -> bool:
    return len(list(layout.wrap(" ".join(sentences)))) <= _MOST_LINES


def of_comparison(found: ComparisonReport, commit_titles: Mapping[str, str] | None = None) -> str:
    """Returns a conclusion such as `'b' is 1.61x faster than 'a' in perf/pipe.`

    `commit_titles` has the tag or the subject of each side that is a commit, by the side's name.
    """
    if found.hosts and not found.comparisons:
        hosts = wording.counted(len(found.hosts), "host")
        return f"Each of the {hosts} measured only one side, so there is nothing to compare yet."
    writers = (_Writer(found, commit_titles or {}, *detail) for detail in _LEVELS_OF_DETAIL)
    return first_that_fits(list(writer.sentences()) for writer in writers)


def size_of_change(row: Row) -> float:
    """Returns a key by which to sort changes. One to or from zero is the largest."""
    return abs(math.log(row.ratio)) if row.ratio else math.inf


def largest_first(rows: Iterable[Row]) -> list[Row]:
    """Returns only the rows that changed, starting with the largest change."""
    return sorted(filter(_has_changed, rows), key=size_of_change, reverse=True)


def _has_changed(row: Row) -> bool:
    return bool(row.direction) and row.verdict != "same" and not row.hosts_disagree


class _Clause(NamedTuple):
    """The words of a clause on one change, which the next clause leaves out if it has the same."""

    side: str = ""
    verb: str = ""
    baseline: str = ""
    where: str = ""


class _Writer:
    """Writes one draft, which names at most `most` changes and cuts names to `longest` letters."""

    def __init__(
        self, found: ComparisonReport, commit_titles: Mapping[str, str], most: int, longest: int
    ) -> None:
        self._with_allocations, self._found = found, allocations.without_allocations(found)
        self._commit_titles, self._most, self._longest = commit_titles, most, longest

    def sentences(self) -> Iterator[str]:
        """Yields the sentences, the most important first."""
        found, rows = self._found, self._found.comparisons
        if not rows:
            yield from self._one_side()
            return
        if found.disagreements:
            yield from self._disagreements()
            if not (rows := [row for row in rows if not row.hosts_disagree]):
                return
        first, counts = self._findings(rows)
        if found.hosts:
            hosts = wording.counted(max(row.hosts_counted for row in rows) or 1, "host")
            lead = "in the other rows, across" if found.disagreements else "across"
            first = f"{lead} {hosts}, {first}"
        if found.splits:
            yield from self._upgrade_with_old_kernel(found.splits[-1], first, counts)
        else:
            yield from (_capitalized(first), counts)
        if partly_failed := [r for r in rows if wording.failures(r) and r.verdict != "failed"]:
            where = f" in {wording.counted(len(partly_failed), 'row')}" if rows[1:] else ""
            yield f"Some samples failed{where}."
        yield allocations.summary(self._with_allocations)

    def _side(self, name: str) -> str:
        quoted = f"'{wording.shortened(name, self._longest)}'"
        title = self._commit_titles.get(name, "")
        return quoted if title in name else f"{quoted} ({wording.shortened(title, self._longest)})"

    def _in_row(self, name: str) -> str:
        """Returns " in" and a row's name, or nothing if all that ran was one --command."""
        if {item.benchmark for item in self._found.measurements} == {COMMAND}:
            return ""
        return f" in {wording.shortened(wording.row_name(name), self._longest)}"

    def _one_side(self) -> Iterator[str]:
        [side], items = self._found.sides, self._found.measurements
        rounds = wording.counted(side.rounds, "round")
        what = f"{wording.counted(len(items), 'row')} in {rounds}"
        if len(items) == 1 and items[0].typical is not None:
            what = f"{wording.typical(items[0])}{self._in_row(items[0].benchmark)}, over {rounds}"
        yield f"Only {self._side(side.name)} was measured: {what}."
        if failed := [item.benchmark for item in items if item.failures]:
            yield f"Samples failed in {wording.row_names(failed, self._most)}."
        yield "There is nothing to compare it with yet."

    def _disagreements(self) -> Iterator[str]:
        first, *more = self._found.disagreements
        changes = " and ".join(
            f"{wording.group_change(first, group, self._found.comparisons)} on "
            + (
                f"{len(group.hosts)} hosts"
                if group.hosts[1:]
                else wording.shortened(group.hosts[0], self._longest)
            )
            for group in first.groups
        )
        side, where = self._side(first.side), self._in_row(first.benchmark)
        yield f"It depends on the machine: {side} is {changes}" + (f",{where}." if where else ".")
        if more:
            yield f"The hosts also disagree in {wording.counted(len(more), 'more row')}."

    def _upgrade_with_old_kernel(
        self, split: SplitByKernel, overall: str, counts: str
    ) -> Iterator[str]:
        """Yields the sentences on an upgrade after which the old kernel took turns with the new.

        `overall` and `counts` are on the whole upgrade. The comparison of the kernels comes first
        if it shows a change, or if it has clearer verdicts.
        """
        this, other = ("old", "new") if split.is_reversed else ("new", "old")
        # A release is long, as in 6.6.87.2-microsoft-standard-WSL2. Its version is usually enough.
        releases = [split.side_kernel, split.baseline_kernel]
        versions = [release.partition("-")[0] for release in releases]
        after, before = releases if versions[0] == versions[1] else versions
        names = f"the {this} kernel ({after})", f"the {other} kernel ({before})"
        kernel, kernel_counts = self._findings(split.kernel, names)

        def clarity(rows: Sequence[Row]) -> tuple[bool, int]:
            return any(map(_has_changed, rows)), sum(row.verdict == "same" for row in rows)

        if clarity(split.kernel)[0] or clarity(split.kernel) > clarity(self._found.comparisons):
            yield from (_capitalized(kernel), kernel_counts, f"In all, {overall}")
        else:
            yield from (_capitalized(overall), counts, _capitalized(kernel))
        if rest := largest_first(split.rest):
            yield f"Apart from the kernel, {wording.counted(len(rest), 'row')} changed."

    def _findings(self, rows: Sequence[Row], names: tuple[str, str] | None = None) -> list[str]:
        """Returns a sentence on the largest changes, not yet capitalized, and one on the others.

        `names` replace those of the side and the baseline.
        """
        pairs = {(row.side, row.baseline) for row in rows}
        side, baseline = names or (self._side(rows[0].side), self._side(rows[0].baseline))
        named, noun = self._most_notable(rows), "row"
        if len(pairs) > 1:
            side = f"the {len(pairs)} other sides"
            noun = "side" if len(pairs) == len(rows) else "result"
        where = self._in_row(rows[0].benchmark)
        if rows[1:] and noun != "side":
            where = f" in any of the {len(rows):,} {noun}s"
        if named:
            first = self._claims(named, names)
        elif all(row.verdict == "same" for row in rows):
            verb, where = (
                "are" if len(pairs) > 1 else "is",
                where.replace("any of the", "all", 1).replace(" in all 2 ", " in both "),
            )
            return [f"{side} {verb} the same as {baseline}{where}, within {self._threshold()}.", ""]
        elif all(map(wording.why_no_verdict, rows)):
            causes = set(map(wording.why_no_verdict, rows))
            cause = f": {causes.pop()}" if len(causes) == 1 and self._most > 1 else ""
            return [f"there is no verdict on {side} against {baseline}{where}{cause}.", ""]
        else:
            where = "" if rows[1:] else where
            first = f"there is no clear difference between {baseline} and {side}{where}."
        return [first, self._counts([row for row in rows if row not in named], noun, named)]

    def _most_notable(self, rows: Sequence[Row]) -> list[Row]:
        """Returns the changes to name. The largest gain and the largest loss come before others."""
        changed = largest_first(rows)
        leaders = [own[0] for own in wording.grouped(changed, lambda r: r.direction).values()]
        chosen = [*leaders, *(row for row in changed if row not in leaders)][: self._most]
        return sorted(chosen, key=lambda row: row.direction != chosen[0].direction)

    def _claims(self, rows: Sequence[Row], names: tuple[str, str] | None) -> str:
        """Returns a sentence on these changes, which repeats no name or verb without need."""
        clauses, before = [], _Clause()
        for row in rows:
            amount = wording.amount(row, self._found.threshold)
            side, baseline = names or (self._side(row.side), self._side(row.baseline))
            verb = "has" if amount.endswith(("more", "less")) else "is"
            now = _Clause(side, verb, baseline, self._in_row(row.benchmark))
            words = [side] * (side != before.side)
            words += [verb] * (side != before.side or verb != before.verb)
            words += [amount, *["than", baseline] * (baseline != before.baseline)]
            clauses.append(" ".join(words) + now.where * (now.where != before.where))
            before = now
        return f"{wording.listed(clauses)}."

    def _counts(self, rows: Sequence[Row], noun: str, named: Sequence[Row]) -> str:
        """Returns a sentence that counts the rows by their outcome."""
        if len(rows) + len(named) < 2 or not rows:
            return ""
        outcomes = collections.Counter(map(self._outcome, rows))
        phrases = [
            forms[count > 1].format(count) for (_, *forms), count in sorted(outcomes.items())
        ]
        if len(phrases) == 1:
            subject = f"{len(rows):,} {noun}s" if rows[1:] else noun
            start = f"The other {subject}" if named else f"All {subject}".replace("All 2 ", "Both ")
            return f"{start} {phrases[0].partition(' ')[2]}."
        return (
            f"Of the {'other ' * bool(named)}{len(rows):,} {noun}s, {wording.listed(phrases, 9)}."
        )

    def _outcome(self, row: Row) -> tuple[int, str, str]:
        """Returns an outcome's place in a count, and its phrases for one row and for several."""
        if row.verdict == "failed":
            return 4, "{} failed", "{:,} failed"
        if wording.why_no_verdict(row):
            return 3, "{} has no verdict", "{:,} have no verdict"
        place, state = 2, "unsure"
        if row.verdict == "same":
            place, state = 1, f"the same within {self._threshold()}"
        elif row.direction:
            place, state = 0, wording.amount(row, self._found.threshold).split()[-1]
        if verb := {"more": "rose", "less": "fell"}.get(state):
            return place, f"{{}} {verb}", f"{{:,}} {verb}"
        return place, f"{{}} is {state}", f"{{:,}} are {state}"

    def _threshold(self) -> str:
        return f"{self._found.threshold:g}%"


def _capitalized(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
