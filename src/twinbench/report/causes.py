"""The section of a comparison that says why rows changed: counters, functions and stacks.

results/causes.py does the statistics. Here, `find_causes` and `all_stacks` put its findings into
the report's data, and `brief_parts` and `detailed_parts` put those data into words.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from twinbench.model.suite import Metric
from twinbench.report import conclusion, flames, quantities, wording
from twinbench.report.comparison import ComparisonReport, CounterChange, FunctionChange, Row, Stacks
from twinbench.report.parts import Heading, Part, Sentence, Table, View, only
from twinbench.results import causes
from twinbench.results.judging import Judgement
from twinbench.results.pooling import SideResults

# The probability that a report names any counter that did not change. Functions have the same rate
# again. A higher rate would name smaller causes, and more false ones. It was chosen by judgement;
# benchmarks/causes.py counts the false ones.
_ERROR_RATE = 0.01

# What a report calls each counter.
_COUNTERS = {
    "user_seconds": "user time",
    "system_seconds": "kernel time",
    "minor_faults": "page faults",
    "major_faults": "page faults that read the disk",
    "voluntary_switches": "voluntary context switches",
    "forced_switches": "involuntary context switches",
    "peak_memory": "peak memory",
}
# The counters that a report also mentions if they stayed the same while another one changed.
_SAME = ("minor_faults", "user_seconds")
# The brief text explains this many changes, and names this many functions for each.
_MOST_IN_BRIEF = 3
_NO_FUNCTION = "No single function explains the change."
_HYPERVISOR = "Time in the hypervisor shows up in whichever guest function was waiting."
_USER_ONLY = "Profiling the kernel was not permitted, so its functions are not named."
_METHOD = (
    "A function's time is for one sample, and does not include the functions that it calls. "
    "'Elsewhere' is the sum of all that changed too little to name, of time spent waiting, and of "
    "processes that 'prepare' started."
)


class Causes(NamedTuple):
    """What `find_causes` returns."""

    # All the rows, with counters and functions added to those that changed.
    rows: list[Row]
    # The profile of each changed row's side, scaled to the baseline's amount of work.
    stacks: list[Stacks]
    # Sentences that say why no functions are named for some rows.
    notes: list[str]


def find_causes(judged: Sequence[Judgement], rows: Sequence[Row], threshold: float) -> Causes:
    """Finds the counters and functions that changed in each row that has a direction.

    `rows` are the report's rows for `judged`, in the same order. The rows that changed divide the
    error rate among them. If the kernel's part of a row has a direction, that part is explained,
    since its turns are free of drift.
    """
    changed = [bool(row.direction or (row.kernel and row.kernel.direction)) for row in rows]
    rate = _ERROR_RATE / max(sum(changed), 1)
    found, scaled, lacking = [], [], {}
    for whole, row, has_changed in zip(judged, rows, changed, strict=True):
        judgement = whole.kernel if whole.kernel and whole.kernel.direction else whole
        found.append(_with_counters(row, judgement, threshold, rate) if has_changed else row)
        if judgement is not whole:
            names = judgement.baseline.name, judgement.side.name
            found[-1] = msgspec.structs.replace(found[-1], causes_between=names)
        if has_changed and (difference := causes.function_difference(judgement, rate)):
            named = [FunctionChange(**one._asdict()) for one in difference.functions]
            found[-1] = msgspec.structs.replace(
                found[-1], is_profiled=True, functions=named, unexplained=difference.unexplained
            )
            scaled.append(_stacks(judgement.side, row.benchmark, difference.side))
        elif has_changed and (judgement.baseline.profiles or judgement.side.profiles):
            lacking[row.benchmark] = _why_unprofiled(judgement)
    notes = [
        f"No functions are named for {wording.row_names(names)}, since {why}."
        for why, names in wording.grouped(lacking, lacking.__getitem__).items()
    ]
    return Causes(found, scaled, notes)


def all_stacks(
    sides: Sequence[SideResults], metrics: Sequence[Metric], scaled: Sequence[Stacks]
) -> Iterator[Stacks]:
    """Yields every row's profile on every side: the one in `scaled`, or else the measured one."""
    known = {(one.side, one.benchmark): one for one in scaled}
    for side in sides:
        for metric in metrics if side.profiles else ():
            if spent := causes.time_spent(side, metric.name):
                yield known.get((side.name, metric.name)) or _stacks(side, metric.name, spent)


def brief_parts(found: ComparisonReport) -> list[Part]:
    """Returns a paragraph on the causes of each of the largest changes, for the brief text."""
    changed = list(_changed_rows(found))
    lines = [f"Why {subject} changed: {_causes_text(row)}" for subject, row in changed]
    if more := lines[_MOST_IN_BRIEF:]:
        count = wording.counted(len(more), "smaller change")
        lines[_MOST_IN_BRIEF:] = [f"--verbose gives the causes of {count} too."]
    return only(View.BRIEF, *map(Sentence, filter(None, (*lines, _caveats(found)))))


def detailed_parts(found: ComparisonReport) -> list[Part]:
    """Returns a section on each change, with its counters, functions and flame graph."""
    parts: list[Part] = []
    for subject, row in _changed_rows(found):
        said = _counters_text(row) or "None of the kernel's counters clearly changed."
        parts += Heading(f"Why {subject} changed"), Sentence(said)
        if row.is_profiled:
            parts += _function_table(row), _flame_graph(row, found)
    if any(row.is_profiled for row in found.comparisons):
        parts.append(Sentence(f"{_METHOD} {_caveats(found)}".rstrip(), "soft"))
    return only(View.DETAIL, *parts)


def _why_unprofiled(row: Judgement) -> str:
    if any(
        one.benchmark and one.benchmark.has_harness for one in row.side.rounds_of(row.metric.name)
    ):
        return "a profile cannot be divided among the rows of a program that times itself"
    for side in (row.baseline, row.side):
        if not causes.time_spent(side, row.metric.name):
            return f"'{side.name}' has no profile there"
    return "the sides' profiles or counters were not recorded in the same way"


def _with_counters(row: Row, judgement: Judgement, threshold: float, rate: float) -> Row:
    sides = judgement.baseline, judgement.side
    found = causes.judge_counters(*sides, row.benchmark, threshold, rate, judgement.drift)
    moved = []
    for name, (before, after, estimate) in found.moved.items():
        low, high = estimate.interval() if before and after else (None, None)
        moved.append(CounterChange(name, low and estimate.ratio, low, high, before, after))
    return msgspec.structs.replace(row, counters=moved, same_counters=found.same)


def _stacks(side: SideResults, row: str, spent: causes.TimeSpent) -> Stacks:
    is_in_own_vm = not side.fields.uses_host_kernel
    return Stacks(side.name, row, spent.has_kernel, spent.by_stack(), is_in_own_vm)


def _changed_rows(found: ComparisonReport) -> Iterator[tuple[str, Row]]:
    """Yields a subject for a sentence, and a row, for each change that has causes to show.

    The largest changes come first. The rows of one benchmark often have the same causes. They are
    then named together, once.
    """
    rows = [row for row in found.comparisons if row.counters or row.is_profiled]
    rows = [row for row in rows if row.verdict != "same" or row.causes_between]
    rows.sort(key=conclusion.size_of_change, reverse=True)
    groups = wording.grouped(
        rows, lambda row: (_sides_of(row), _benchmark_name(row, found), _causes_text(row))
    )
    for same in groups.values():
        where = f" on '{same[0].side}'" if len(found.sides) > 2 else ""
        part = "the kernel's part of " if same[0].causes_between else ""
        yield part + wording.row_names(row.benchmark for row in same) + where, same[0]


def _sides_of(row: Row) -> tuple[str, str]:
    """Returns the names of the two sides whose counters and profiles the row compares."""
    return row.causes_between or (row.baseline, row.side)


def _caveats(found: ComparisonReport) -> str:
    """Returns what the profiles cannot show, if any row has one."""
    if not any(row.is_profiled for row in found.comparisons):
        return ""
    said = [_HYPERVISOR] * any(one.is_in_own_vm for one in found.stacks)
    return " ".join(said + [_USER_ONLY] * any(not one.has_kernel for one in found.stacks))


def _benchmark_name(row: Row, found: ComparisonReport) -> str:
    """Returns the name of the benchmark that gave this row, whose own name starts with it."""
    names = (one.benchmark for one in found.commands if row.benchmark.startswith(one.benchmark))
    return max(names, key=len, default=row.benchmark)


def _causes_text(row: Row) -> str:
    said = [_counters_text(row)]
    if functions := _largest_functions(row)[:_MOST_IN_BRIEF]:
        *amounts, rest, total = _time_changes(row, functions)
        terms = [f"{a} in {_function_text(f)}" for a, f in zip(amounts, functions, strict=True)]
        terms.append(f"{rest} elsewhere")
        said.append(f"The mean time of a sample changed by {total}: {wording.listed(terms)}.")
    elif row.is_profiled:
        said.append(_NO_FUNCTION)
    return " ".join(filter(None, said))


def _largest_functions(row: Row) -> list[FunctionChange]:
    return sorted(row.functions, key=lambda one: -abs(one.share))


def _time_changes(row: Row, functions: Sequence[FunctionChange]) -> list[str]:
    """Returns the change in each function's time, then in all other time, and then their sum."""
    first = row.functions[0]
    total = (first.side - first.baseline) / first.share
    return quantities.adding_up([one.side - one.baseline for one in functions], total, "s")


def _function_text(function: FunctionChange) -> str:
    remarks = ["kernel"] * function.is_in_kernel
    remarks += [f"seen only on {function.only_on}"] * bool(function.only_on)
    return f"{function.name} ({', '.join(remarks)})" if remarks else function.name


def _counters_text(row: Row) -> str:
    """Returns sentences such as `Per sample, user time fell from 810 ms to 130 ms.`"""
    if not row.counters:
        return ""
    moved = wording.listed(list(map(_counter_text, row.counters)), len(_COUNTERS))
    said = f"Per sample, {moved}."
    if same := [_COUNTERS[name] for name in _SAME if name in row.same_counters]:
        said += f" {wording.listed(same).capitalize()} stayed the same."
    return said


def _counter_text(counter: CounterChange) -> str:
    unit = "s" if counter.name.endswith("seconds") else "B" * (counter.name == "peak_memory")
    verb = "rose" if counter.side > counter.baseline else "fell"
    # A count is a mean over the samples, whose fraction would only puzzle.
    before, after = (v if unit else round(v) for v in (counter.baseline, counter.side))
    return f"{_COUNTERS[counter.name]} {verb} {quantities.values(before, after, unit)}"


def _flame_graph(row: Row, found: ComparisonReport) -> Part:
    """Returns the flame graph of a profiled row."""
    names = _sides_of(row)
    seconds = {one.side: one.seconds for one in found.stacks if one.benchmark == row.benchmark}
    sides = [seconds[name] for name in names]
    # A stack starts with its program's name. If each side has one program that the other lacks,
    # they are probably two builds of the same one. Give them one name, so that their frames match.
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


def _function_table(row: Row) -> Part:
    """Returns the functions whose time rose, those whose time fell, the rest, and the sum."""
    if not row.functions:
        return Sentence(_NO_FUNCTION)
    functions = sorted(row.functions, key=lambda one: one.baseline - one.side)
    *amounts, rest, total = _time_changes(row, functions)
    lines = [
        [
            _function_text(one),
            *(quantities.quantity(t, "s") for t in (one.baseline, one.side)),
            said,
        ]
        for one, said in zip(functions, amounts, strict=True)
    ]
    sums = [["(elsewhere)", "", "", rest], ["(sum)", "", "", total]]
    return Table([["function", *_sides_of(row), "change"], *lines, *sums])
