"""Whether two runs measured a row in the same folders of work."""

import itertools
from collections.abc import Iterable

import msgspec

from twinbench import backends
from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work
from twinbench.results.run import Run


def differences(one: Run, other: Run, rows: Iterable[str]) -> dict[str, str]:
    """For each row whose work differs, how it does. Work that the sides differ in is left out."""
    mine, theirs = one.suite.by_row(), other.suite.by_row()
    found = {row: _difference(one, mine[row], other, theirs[row]) for row in rows}
    return {row: reason for row, reason in found.items() if reason}


def kind_of(run: Run) -> list[object]:
    """What `differences` looks at in the sides, apart from the host's id."""
    if not work.of(run.plan.sides):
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
