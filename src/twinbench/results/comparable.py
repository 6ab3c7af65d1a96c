"""The rule for whether the samples of two runs can be compared.

Sides may differ in their settings and their system, since that is the experiment. All else must be
equal: the image, the tools, the method, the benchmarks and the work.
"""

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


class Mismatch(NamedTuple):
    """One reason why two runs are not comparable."""

    kind: Literal["sizes", "machine", "image", "tools", "method", "benchmarks", "work"]
    reason: str
    rows: tuple[str, ...] = ()  # the rows that it affects; empty if it affects all

    @property
    def can_be_forced(self) -> bool:
        """Whether `--force` may compare the runs in spite of it."""
        return self.kind not in ("sizes", "machine")


def mismatches(one: Run, other: Run) -> Iterator[Mismatch]:
    """Yields every reason why two runs are not comparable, the most serious first."""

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
    if rows := [r for r in mine if r in theirs and _definitions_differ(mine[r], theirs[r])]:
        names = ", ".join(dict.fromkeys(mine[row].name for row in rows))
        yield Mismatch("benchmarks", f"the suites differ in {names}", tuple(rows))
    shared = [row for row in mine if row in theirs]
    if reasons := _work_differences(one, other, shared):
        some_rows = tuple(reasons) if len(reasons) < len(shared) else ()
        yield Mismatch("work", next(iter(reasons.values())), some_rows)


def representative_runs(runs: Sequence[Run]) -> list[Run]:
    """Returns one run from each group of runs that would give the same `mismatches`.

    Callers check every pair of runs. Most runs from many hosts are alike, so this saves most pairs.
    """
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
        kinds.setdefault(msgspec.json.encode([kind, _work_signature(run)]), run)
    return list(kinds.values())


def changed_field(side: Side, before: Fingerprint, now: Fingerprint) -> str | None:
    """Returns a fingerprint field which shows that a side's system has changed, or None."""
    fields = (*backends.named(side.backend).fields.identity(), *filter(is_tool, now))
    return next((f for f in fields if f in before and f in now and before[f] != now[f]), None)


def is_tool(field: str) -> bool:
    """Whether a fingerprint field is a program's hash. Only boots that need the program have it."""
    return field.startswith("tool.")


def _definitions_differ(one: Benchmark, other: Benchmark) -> bool:
    """Whether two benchmarks measure differently. A direction counts only if both state one."""
    stated = {one.stated_direction, other.stated_direction} - {None}
    return one.definition() != other.definition() or len(stated) > 1


def _work_differences(one: Run, other: Run, rows: Iterable[str]) -> dict[str, str]:
    """Returns a reason for each of these rows that the two runs measured in different work.

    Work that differs on purpose, because it is what the sides compare, is not reported.
    """
    mine, theirs = one.suite.by_row(), other.suite.by_row()
    found = {row: _work_difference(one, mine[row], other, theirs[row]) for row in rows}
    return {row: reason for row, reason in found.items() if reason}


def _work_difference(one: Run, item: Benchmark, other: Run, other_item: Benchmark) -> str | None:
    mine = [(side, work.used(side, item)) for side in one.plan.sides]
    theirs = [(side, work.used(side, other_item)) for side in other.plan.sides]
    if {_content_hash(used) for _, used in mine} == {_content_hash(used) for _, used in theirs}:
        return None
    pairs = list(itertools.product(mine, theirs))
    # Sides with the same name come first, because they give the clearest message.
    pairs.sort(key=lambda pair: pair[0][0].name != pair[1][0].name)
    for (side, used), (other_side, other_used) in pairs:
        if _content_hash(used) != _content_hash(other_used) and not _is_work_the_experiment(
            one, side, other, other_side
        ):
            return f"the work differs ({_describe_work(used)}; {_describe_work(other_used)})"
    return None


def _is_work_the_experiment(one: Run, side: Side, other: Run, other_side: Side) -> bool:
    """Whether the user meant to compare the work of these two sides.

    That is so if nothing else differs, and the work is either one folder that was edited, or two
    folders on sides with different names. Two different subfolders of a repository never count.
    """
    if not (side.work and other_side.work) or side.work.subfolder != other_side.work.subfolder:
        return False
    have_one_name = (one.plan.label or side.name) == (other.plan.label or other_side.name)
    if have_one_name and side.work.name != other_side.work.name:
        return False
    rest = {msgspec.structs.replace(item, work=None).settings() for item in (side, other_side)}
    fields = _system_fields(side)
    return len(rest) == 1 and all(one.facts(field) == other.facts(field) for field in fields)


def _work_signature(run: Run) -> list[object]:
    """Returns all that `_work_differences` reads from a run's sides, except the host's id."""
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


def _describe_work(used: Work | None) -> str:
    return f"{used.name}, {used.content[:12]}" if used else "an empty folder"


def _content_hash(used: Work | None) -> str | None:
    return used.content if used else None
