"""What a report knows of why its rows changed: counters, functions and stacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from twinbench.report import wording
from twinbench.report.comparison import CounterChange, FunctionChange, Row, Stacks
from twinbench.results import counters, functions
from twinbench.results.judging import Judgement
from twinbench.results.pooling import Results

# The chance that a report names any counter that did not move; and the same for functions.
_ERROR_RATE = 0.01


class Causes(NamedTuple):
    rows: list[Row]
    stacks: list[Stacks]  # of the changed rows' sides, scaled to the baseline's work
    notes: list[str]


def of(judged: Sequence[Judgement], rows: Sequence[Row], threshold: float) -> Causes:
    """Adds to each row that changed. `rows` are those of `judged`."""
    rate = _ERROR_RATE / max(sum(row.direction is not None for row in rows), 1)
    found, scaled, lacking = [], [], {}
    for judgement, row in zip(judged, rows, strict=True):
        found.append(_with_counters(row, judgement, threshold, rate) if row.direction else row)
        if row.direction and (difference := functions.difference(judgement, rate)):
            named = [FunctionChange(**one._asdict()) for one in difference.functions]
            found[-1] = msgspec.structs.replace(
                found[-1], is_profiled=True, functions=named, unexplained=difference.unexplained
            )
            scaled.append(_stacks(row.side, row.benchmark, difference.side))
        elif row.direction and (judgement.baseline.profiles or judgement.side.profiles):
            lacking[row.benchmark] = _why_unprofiled(judgement)
    notes = [
        f"No functions are named for {wording.listed(names)}, since {why}."
        for why, names in wording.grouped(lacking, lacking.__getitem__).items()
    ]
    return Causes(found, scaled, notes)


def _why_unprofiled(row: Judgement) -> str:
    for side in (row.baseline, row.side):
        if not functions.spent(side, row.metric.name):
            return f"'{side.name}' has no profile there"
    return "the sides' profiles or counters are not alike"


def _with_counters(row: Row, judgement: Judgement, threshold: float, rate: float) -> Row:
    sides = judgement.baseline, judgement.side
    found = counters.judge(*sides, row.benchmark, threshold, rate, judgement.drift)
    moved = []
    for name, (before, after, estimate) in found.moved.items():
        low, high = estimate.interval() if before and after else (None, None)
        moved.append(CounterChange(name, low and estimate.ratio, low, high, before, after))
    return msgspec.structs.replace(row, counters=moved, same_counters=found.same)


def all_stacks(results: Results, scaled: Sequence[Stacks]) -> Iterator[Stacks]:
    """Each row's on each side: as it was scaled, or else as it was measured."""
    known = {(one.side, one.benchmark): one for one in scaled}
    for side in results.sides:
        for metric in results.metrics if side.profiles else ():
            if spent := functions.spent(side, metric.name):
                yield known.get((side.name, metric.name)) or _stacks(side.name, metric.name, spent)


def _stacks(side: str, row: str, spent: functions.Spent) -> Stacks:
    return Stacks(side, row, spent.has_kernel, spent.by_stack())
