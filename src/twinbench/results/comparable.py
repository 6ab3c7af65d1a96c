"""The one rule for whether two results can be set side by side."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from twinbench import backends
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results import same_work
from twinbench.results.run import Run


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
    if (one.plan.method == "spread") != (other.plan.method == "spread"):
        yield Mismatch("method", "one was measured by an older method, which gives other values")
    mine, theirs = one.benchmarks_by_row(), other.benchmarks_by_row()
    if rows := [r for r in mine if r in theirs and _differ(mine[r], theirs[r])]:
        names = ", ".join(dict.fromkeys(mine[row].name for row in rows))
        yield Mismatch("benchmarks", f"the suites differ in {names}", tuple(rows))
    shared = [row for row in mine if row in theirs]
    if reasons := same_work.differences(one, other, shared):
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
        kinds.setdefault(msgspec.json.encode([kind, same_work.kind_of(run)]), run)
    return list(kinds.values())


def changed_field(side: Side, before: Fingerprint, now: Fingerprint) -> str | None:
    """Returns a field which shows that two boots of a side are not of one system, or None."""
    fields = (*backends.named(side.backend).fields.identity(), *filter(is_tool, now))
    return next((f for f in fields if f in before and f in now and before[f] != now[f]), None)
