"""What a report adds to the plain comparison from outside the runs that it compares.

`report_parts` makes the report of `bench`. It adds advice for a baseline that is taken before an
upgrade, and the results of a bundle's author. `edited_file_notes` adds the names of edited files,
for `bench` and `compare` alike.
"""

import math
from collections.abc import Iterator

from twinbench import backends
from twinbench.core import privacy
from twinbench.model.options import MIN_ROUNDS
from twinbench.report import advice, comparison_parts, sections, wording
from twinbench.report.comparison import ComparisonReport, Measurement
from twinbench.report.parts import Heading, Notice, Part, Sentence, Suggested, Table, View, only
from twinbench.report.warnings import WarningKind
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work import copies

# A baseline gets an alert if most of its rows could not show a change of this size. A lower value
# would ask for longer baselines. It was chosen by judgement, to be about the smaller changes that
# are reported for WSL upgrades, such as 13% for pipes.
_WORTH_FINDING = 0.12


def report_parts(
    found: ComparisonReport, run: Run, way_back: str, author: ComparisonReport | None
) -> Iterator[Part]:
    """Yields the report of `bench`, for the run that it has just measured.

    `way_back` is a sentence on returning to the installed version after an upgrade. If it is not
    empty, the run may be a baseline that cannot be measured again, so the report says what that
    baseline could detect. `author` is the comparison in the bundle that this run repeats, if any.
    """
    closing, table = list(_beside_author(author, found)) if author else [], None
    steps = list(sections.next_steps(found.next_steps, advice.compare_command(run)))
    if way_back:
        side = next(side for side in reversed(found.sides) if run.plan.id in side.runs)
        kind = backends.named(run.plan.sides[0].backend).fields
        upgraded = any(item.field == kind.version for item in found.differences)
        if len(side.runs) > 1 or (len(found.runs_used) > 1 and not upgraded):
            said = f"The {kind.product} version has not changed since an earlier run."
            closing.append(Sentence(said, shown=View.ADVICE))
        own = [item for item in found.measurements if item.side == side.name]
        rows = [["benchmark", side.name, "better", "smallest change it can show"]]
        rows += ([*comparison_parts.measurement_cells(m), _detectable_text(m)] for m in own)
        again = (
            Sentence("To make this baseline more exact, restart Windows and measure again:"),
            Suggested([advice.repeat_command(run)]),
        )
        if found.comparisons:
            steps += only(View.MORE_ADVICE, *again, Heading("As a baseline"), Table(rows))
        else:
            table, steps = rows, only(View.ADVICE, *again)
        steps.append(Sentence(way_back, shown=View.ADVICE))
    # A quick timing of one command is no baseline, and nor is the repeat of a bundle.
    if not author and (way_back or not run.plan.options.commands):
        yield from _coarse_baseline_alert(found, run)
    yield from comparison_parts.report_parts(found, table, closing + steps)


def edited_file_notes(results: Results, workspace: Workspace) -> Iterator[str]:
    """Yields a note for each side that is a later edit of the baseline's folder of work.

    The note names the files that changed. A run does not record the names of the user's files,
    because runs get shared, so they are read from the copies in the store.
    """
    for side in results.sides[1:]:
        baseline = results.sides[0]
        before, after = baseline.settings, side.settings
        if before and after and before.work and after.work and pooling.is_edit(before, after):
            is_later = not side.runs & baseline.runs
            if is_later and (names := copies.changed_files(before.work, after.work, workspace)):
                listed = privacy.printable(wording.listed(names))
                yield f"Edited from '{baseline.name}' to '{side.name}': {listed}."


def _detectable_text(item: Measurement) -> str:
    if item.detectable:
        return f"{item.detectable - 1:.0%}"
    if sum(map(bool, item.rounds)) < MIN_ROUNDS:
        return f"none, with under {MIN_ROUNDS} rounds"
    return "not known, since some values are zero"


def _coarse_baseline_alert(found: ComparisonReport, run: Run) -> Iterator[Part]:
    """Yields an alert, and a command to add rounds, if a lone side is too noisy for a baseline."""
    items = found.measurements
    coarse = [
        item for item in items if item.min and (item.detectable or math.inf) > 1 + _WORTH_FINDING
    ]
    if len(found.sides) == 1 and not found.hosts and 2 * len(coarse) > len(items):
        rows = wording.counted(len(items), "row")
        alert = WarningKind.COARSE_BASELINE(change=_WORTH_FINDING, count=len(coarse), rows=rows)
        yield Notice(alert.fact, alert.remedy, True, shown=View.ADVICE)
        yield Suggested([advice.resume_command(run, *advice.doubling_flag(run))], shown=View.ADVICE)


def _beside_author(author: ComparisonReport, own: ComparisonReport) -> Iterator[Part]:
    """Yields tables of the bundle's author's verdicts beside the user's own.

    Sides are matched by their order, since two machines may name them differently.
    """

    def verdicts(found: ComparisonReport, place: int) -> dict[str, str]:
        names = [side.name for side in found.sides[place : place + 1]]
        rows = (row for row in found.comparisons if row.side in names)
        return {row.benchmark: wording.verdict(row, found.threshold) for row in rows}

    if not author.comparisons:
        yield Heading("The author measured one side, so there are no ratios. The author's figures:")
        yield Table(comparison_parts.main_table(author))
        return
    for place, side in enumerate(author.sides[1:], 1):
        theirs, yours = verdicts(author, place), verdicts(own, place)
        rows = ([name, said, yours.get(name, "not compared yet")] for name, said in theirs.items())
        yield Heading(
            f"The author's ratios beside yours: {side.name} against {author.sides[0].name}"
        )
        yield Table([["benchmark", "the author's", "yours"], *rows])
