"""What `bench` adds to its comparison: the author's results, and advice before an upgrade."""

import statistics
from collections.abc import Iterator

from twinbench import backends
from twinbench.model.budget import MIN_ROUNDS
from twinbench.report import advice, comparison_parts, sections, wording
from twinbench.report.comparison import Comparison, Measurement
from twinbench.report.parts import Code, Heading, Part, Sentence, Table, View, only
from twinbench.results.run import Run
from twinbench.stats import outlook


def of(found: Comparison, run: Run, way_back: str, author: Comparison | None) -> Iterator[Part]:
    """With `way_back`, the run may be a baseline that cannot be measured again."""
    closing, table = list(_beside(author, found)) if author else [], None
    steps = list(sections.next_steps(found.next_steps))
    if way_back:
        side = next(side for side in found.sides if run.plan.id in side.runs)
        kind = backends.named(run.plan.sides[0].backend).fields
        upgraded = any(item.field == kind.version for item in found.differences)
        if len(side.runs) > 1 or (len(found.runs_used) > 1 and not upgraded):
            closing.append(
                Sentence(f"The {kind.product} version has not changed since an earlier run.")
            )
        own = [item for item in found.measurements if item.side == side.name]
        rows = [["benchmark", side.name, "better", "smallest change that it is likely to detect"]]
        rows += ([*comparison_parts.values(m), _reach(m, found.threshold, len(own))] for m in own)
        again = (
            Sentence("For a second sitting, restart Windows and run:"),
            Code([advice.command(run)]),
        )
        if found.comparisons:
            steps += only(View.MORE_ADVICE, *again, Heading("As a baseline"), Table(rows))
        else:
            table, steps = rows, only(View.ADVICE, *again)
        steps.append(Sentence(way_back, shown=View.ADVICE))
    return comparison_parts.of(found, table, closing + steps)


def _reach(item: Measurement, threshold: float, rows: int) -> str:
    medians = [statistics.median(one) for one in item.rounds if one]
    if len(medians) < MIN_ROUNDS:
        return f"none, with under {MIN_ROUNDS} rounds"
    if not all(medians):
        return "no percentage, since it is zero at times"
    return f"{outlook.smallest_detectable(medians, threshold, rows) - 1:.0%}"


def _beside(author: Comparison, own: Comparison) -> Iterator[Part]:
    """Sides are matched by their order, since two machines name them differently."""

    def verdicts(found: Comparison, place: int) -> dict[str, str]:
        names = [side.name for side in found.sides[place : place + 1]]
        rows = (row for row in found.comparisons if row.side in names)
        return {row.benchmark: wording.verdict(row, found.threshold) for row in rows}

    if not author.comparisons:
        yield Heading("The author measured one side, so there are no ratios. The author's figures:")
        yield Table(comparison_parts.table_of(author))
        return
    for place, side in enumerate(author.sides[1:], 1):
        theirs, yours = verdicts(author, place), verdicts(own, place)
        rows = ([name, said, yours.get(name, "not compared yet")] for name, said in theirs.items())
        yield Heading(
            f"The author's ratios beside yours: {side.name} against {author.sides[0].name}"
        )
        yield Table([["benchmark", "the author's", "yours"], *rows])
