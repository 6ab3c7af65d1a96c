"""What a report knows of why its rows changed: counters, functions and stacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from twinbench.report import flames, wording
from twinbench.report.comparison import ComparisonReport, CounterChange, FunctionChange, Row, Stacks
from twinbench.report.parts import Heading, Part, Sentence, Table, View, only
from twinbench.results import causes
from twinbench.results.judging import Judgement
from twinbench.results.pooling import Results

# --------------------------------------------------------------------------------------------------
# What a report knows of why its rows changed: counters, functions and stacks.


# The chance that a report names any counter that did not move; and the same for functions.
_ERROR_RATE = 0.01


class Causes(NamedTuple):
    rows: list[Row]
    stacks: list[Stacks]  # of the changed rows' sides, scaled to the baseline's work
    notes: list[str]


def find_causes(judged: Sequence[Judgement], rows: Sequence[Row], threshold: float) -> Causes:
    """Adds to each row that changed. `rows` are those of `judged`."""
    rate = _ERROR_RATE / max(sum(row.direction is not None for row in rows), 1)
    found, scaled, lacking = [], [], {}
    for judgement, row in zip(judged, rows, strict=True):
        found.append(_with_counters(row, judgement, threshold, rate) if row.direction else row)
        if row.direction and (difference := causes.difference(judgement, rate)):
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
        if not causes.spent(side, row.metric.name):
            return f"'{side.name}' has no profile there"
    return "the sides' profiles or counters are not alike"


def _with_counters(row: Row, judgement: Judgement, threshold: float, rate: float) -> Row:
    sides = judgement.baseline, judgement.side
    found = causes.judge_counters(*sides, row.benchmark, threshold, rate, judgement.drift)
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
            if spent := causes.spent(side, metric.name):
                yield known.get((side.name, metric.name)) or _stacks(side.name, metric.name, spent)


def _stacks(side: str, row: str, spent: causes.Spent) -> Stacks:
    return Stacks(side, row, spent.has_kernel, spent.by_stack())


# --------------------------------------------------------------------------------------------------
# Why rows changed, as parts.


_COUNTERS = {
    "user_seconds": "user time",
    "system_seconds": "kernel time",
    "minor_faults": "page faults",
    "major_faults": "page faults from disk",
    "voluntary_switches": "waits",
    "forced_switches": "forced switches",
    "peak_memory": "peak memory",
}
# What is worth knowing to be the same, beside a counter that moved.
_SAME = {"minor_faults": "number of page faults", "user_seconds": "user time"}
_MOST_IN_BRIEF = 2
_HYPERVISOR = "Time in the hypervisor shows up in whichever guest function was waiting."
_USER_ONLY = "The kernel allowed only user stacks, so time in the kernel stays unexplained."
_METHOD = (
    "A function's time is its own, without what it calls, for the work of one sample. What "
    "sampling noise could explain is left out. Waiting, and processes that 'prepare' started, are "
    "in no profile."
)


def in_brief(found: ComparisonReport) -> list[Part]:
    lines = [f"{subject}: {_line(row)}" for subject, row in _changed(found)]
    return only(View.BRIEF, *map(Sentence, (*lines, *_limits(found))))


def in_detail(found: ComparisonReport) -> list[Part]:
    parts: list[Part] = []
    for subject, row in _changed(found):
        said = _counters(row) or "no counter clearly moved"
        parts += Heading(f"Why {subject} changed"), Sentence(f"{said[0].upper()}{said[1:]}.")
        if row.is_profiled:
            parts += *_profile(row), _flames(row, found)
    parts += (Sentence(f"{text} {_METHOD}", "soft") for text in _limits(found))
    return only(View.DETAIL, *parts)


def _changed(found: ComparisonReport) -> Iterator[tuple[str, Row]]:
    """The rows of one benchmark have the same causes, so one stands for all."""
    rows = (row for row in found.comparisons if row.counters or row.is_profiled)
    groups = wording.grouped(rows, lambda row: (row.side, _benchmark(row, found), _line(row)))
    for same in groups.values():
        where = f" on {same[0].side}" if len(found.sides) > 2 else ""
        yield wording.listed([row.benchmark for row in same]) + where, same[0]


def _limits(found: ComparisonReport) -> Iterator[str]:
    if any(row.is_profiled for row in found.comparisons):
        has_kernel = all(one.has_kernel for one in found.stacks)
        yield _HYPERVISOR if has_kernel else f"{_HYPERVISOR} {_USER_ONLY}"


def _benchmark(row: Row, found: ComparisonReport) -> str:
    names = (one.benchmark for one in found.commands if row.benchmark.startswith(one.benchmark))
    return max(names, key=len, default=row.benchmark)


def _line(row: Row) -> str:
    said = [_counters(row)]
    if row.functions:
        named = [f"{one.share:.0%} in {_name(one)}" for one in row.functions[:_MOST_IN_BRIEF]]
        if others := row.functions[_MOST_IN_BRIEF:]:
            share = sum(one.share for one in others)
            named.append(f"{share:.0%} in {wording.counted(len(others), 'more function')}")
        said.append(f"of the change, {', '.join(named)}, and {_rest(row)} unexplained")
    elif row.is_profiled:
        said.append("no function explains the change")
    return "; ".join(filter(None, said)) + "."


def _rest(row: Row) -> str:
    return f"{round(100 * (row.unexplained or 0))}%"


def _name(function: FunctionChange) -> str:
    remarks = ["kernel"] * function.is_in_kernel
    remarks += [f"seen only on {function.only_on}"] * bool(function.only_on)
    return f"{function.name} ({', '.join(remarks)})" if remarks else function.name


def _counters(row: Row) -> str:
    if not row.counters:
        return ""
    moved = wording.listed(list(map(_moved, row.counters)), len(_COUNTERS))
    same = [words for name, words in _SAME.items() if name in row.same_counters]
    return f"{moved}, with the same {wording.listed(same)}" if same else moved


def _moved(counter: CounterChange) -> str:
    if counter.ratio:
        digits = 2 if abs(counter.ratio - 1) < 0.5 else 1
        ratio = f"{counter.ratio:,.{digits}f}" if counter.ratio > 0.5 else f"{counter.ratio:.2g}"
        return f"{_COUNTERS[counter.name]} {ratio} times"
    unit = "s" if counter.name.endswith("seconds") else "a sample"
    return f"{_COUNTERS[counter.name]} {wording.values(counter.baseline, counter.side, unit)}"


def _flames(row: Row, found: ComparisonReport) -> Part:
    names = row.baseline, row.side
    seconds = {one.side: one.seconds for one in found.stacks if one.benchmark == row.benchmark}
    sides = [seconds[name] for name in names]
    # Two commands may be one program under two names, whose functions should still meet.
    programs = [{stack.partition(";")[0] for stack in one} for one in sides]
    own = [sorted(programs[at] - programs[1 - at]) for at in (0, 1)]
    if [*map(len, own)] == [1, 1]:
        both = " or ".join(own[0] + own[1])
        sides = [
            {
                both + s.removeprefix(name) if s.startswith(f"{name};") else s: t
                for s, t in one.items()
            }
            for [name], one in zip(own, sides, strict=True)
        ]
    return flames.graph(sides[0], sides[1], names)


def _profile(row: Row) -> Iterator[Part]:
    if not row.functions:
        yield Sentence("No function explains the change.")
        return
    lines = [
        [_name(one), f"{one.share:.0%}", f"{_time(one.baseline)} to {_time(one.side)}"]
        for one in row.functions
    ]
    heading = ["function", "share of the change", f"from {row.baseline} to {row.side}"]
    yield Table([heading, *lines, ["(unexplained)", _rest(row), ""]])


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 or not seconds else f"{1000 * seconds:.3g} ms"
