"""The one rule for whether two results can be set side by side."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from twinbench import backends
from twinbench.model import work
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.results.run import Run

# --------------------------------------------------------------------------------------------------
# Whether two runs measured a row in the same folders of work.


def differences(one: Run, other: Run, rows: Iterable[str]) -> dict[str, str]:
    """For each row whose work differs, how it does. Work that the sides differ in is left out."""
    mine, theirs = one.suite.by_row(), other.suite.by_row()
    found = {row: _difference(one, mine[row], other, theirs[row]) for row in rows}
    return {row: reason for row, reason in found.items() if reason}


def kind_of(run: Run) -> list[object]:
    """What `differences` looks at in the sides, apart from the host's id."""
    if not work.needed_by(run.plan.sides):
        return []
    return [
        (
            run.plan.label or side.name,
            side.settings(),
            (side.work.name, side.work.subfolder) if side.work else None,
            [run.facts(field) for field in _system_fields(side) if field != "host.id"],
        )
        for side in run.plan.sides
    ]


def _system_fields(side: Side) -> tuple[str, ...]:
    return backends.named(side.backend).fields.identity()


def _difference(one: Run, item: Benchmark, other: Run, other_item: Benchmark) -> str | None:
    mine = [(side, work.used(side, item)) for side in one.plan.sides]
    theirs = [(side, work.used(side, other_item)) for side in other.plan.sides]
    if {_content(used) for _, used in mine} == {_content(used) for _, used in theirs}:
        return None
    pairs = list(itertools.product(mine, theirs))
    pairs.sort(key=lambda pair: pair[0][0].name != pair[1][0].name)  # these say most
    for (side, used), (other_side, other_used) in pairs:
        if _content(used) != _content(other_used) and not _is_chosen(one, side, other, other_side):
            return f"the work differs ({_shown(used)}; {_shown(other_used)})"
    return None


def _shown(used: Work | None) -> str:
    return f"{used.name}, {used.content[:12]}" if used else "an empty folder"


def _content(used: Work | None) -> str | None:
    return used.content if used else None


def _is_chosen(one: Run, side: Side, other: Run, other_side: Side) -> bool:
    """Whether the work is the experiment: nothing else differs, and it is one folder that was
    edited, or two folders on two named sides. Another subfolder of a repository never is."""
    if not (side.work and other_side.work) or side.work.subfolder != other_side.work.subfolder:
        return False
    have_one_name = (one.plan.label or side.name) == (other.plan.label or other_side.name)
    if have_one_name and side.work.name != other_side.work.name:
        return False
    rest = {msgspec.structs.replace(item, work=None).settings() for item in (side, other_side)}
    fields = _system_fields(side)
    return len(rest) == 1 and all(one.facts(field) == other.facts(field) for field in fields)


# --------------------------------------------------------------------------------------------------
# The one rule for whether two results can be set side by side.


class Mismatch(NamedTuple):
    kind: Literal["sizes", "machine", "image", "tools", "method", "benchmarks", "work"]
    reason: str
    rows: tuple[str, ...] = ()  # where only these rows are affected

    @property
    def can_be_forced(self) -> bool:
        return self.kind not in ("sizes", "machine")


def is_tool(field: str) -> bool:
    """Whether a fingerprint field is a program's hash. Only a boot that needs it has one."""
    return field.startswith("tool.")


def _differ(one: Benchmark, other: Benchmark) -> bool:
    """A direction that was not stated gives way to one that was, so it is no difference."""
    stated = {one.stated_direction, other.stated_direction} - {None}
    return one.definition() != other.definition() or len(stated) > 1


def mismatches(one: Run, other: Run) -> Iterator[Mismatch]:
    """Every reason why the rows of two runs do not compare, the gravest first."""

    def varies(field: str) -> bool:
        return len({*one.facts(field), *other.facts(field)}) > 1

    if one.suite.quick != other.suite.quick:
        yield Mismatch("sizes", "quick and standard results are never compared")
    for kind in backends.every():
        yield from (
            Mismatch("machine", why) for f, why in kind.fields.never_mixed.items() if varies(f)
        )
    tools = {field for boot in one.boots.values() for field in boot.fingerprint if is_tool(field)}
    if one.lock.image != other.lock.image:
        hashes = ", ".join(run.lock.image.sha256[:12] for run in (one, other))
        yield Mismatch("image", f"the images differ ({hashes})")
    elif changed := sorted(filter(varies, tools)):
        yield Mismatch("tools", f"the hashes of {', '.join(changed)} differ")
    if not one.plan.method.gives_same_values_as(other.plan.method):
        yield Mismatch("method", "one was measured by an older method, which gives other values")
    mine, theirs = one.benchmarks_by_row(), other.benchmarks_by_row()
    if rows := [r for r in mine if r in theirs and _differ(mine[r], theirs[r])]:
        names = ", ".join(dict.fromkeys(mine[row].name for row in rows))
        yield Mismatch("benchmarks", f"the suites differ in {names}", tuple(rows))
    shared = [row for row in mine if row in theirs]
    if reasons := differences(one, other, shared):
        some_rows = tuple(reasons) if len(reasons) < len(shared) else ()
        yield Mismatch("work", next(iter(reasons.values())), some_rows)


def distinct(runs: Sequence[Run]) -> list[Run]:
    """One of each kind: the others have the same `mismatches`. Most of a fleet's runs are alike."""
    watched = {field for kind in backends.every() for field in kind.fields.never_mixed}
    kinds: dict[bytes, Run] = {}
    for run in runs:
        facts = {
            (field, value)
            for boot in run.boots.values()
            for field, value in boot.fingerprint.items()
            if field in watched or is_tool(field)
        }
        kind = (
            run.plan.method,
            run.suite.quick,
            run.lock.image,
            run.benchmarks_by_row(),
            sorted(facts),
        )
        kinds.setdefault(msgspec.json.encode([kind, kind_of(run)]), run)
    return list(kinds.values())


def changed_field(side: Side, before: Fingerprint, now: Fingerprint) -> str | None:
    """Returns a field which shows that two boots of a side are not of one system, or None."""
    fields = (*backends.named(side.backend).fields.identity(), *filter(is_tool, now))
    return next((f for f in fields if f in before and f in now and before[f] != now[f]), None)
