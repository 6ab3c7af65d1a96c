"""The words and tables that every format shares for a comparison over several hosts."""

from collections.abc import Iterator
from typing import NamedTuple

from twinbench.report import wording
from twinbench.report.comparison import Comparison, Disagreement, HostGroup, Row
from twinbench.report.wording import Table

ALL_HOSTS = "(all hosts)"
_MOST_FACTS = 12


class Forest(NamedTuple):
    """One row, on each host and combined."""

    title: str
    lines: list[tuple[str, Row]]  # each with its host, the fastest first
    combined: Row


def forests(comparison: Comparison) -> list[Forest]:
    lines: dict[tuple[str, str, str], list[tuple[str, Row]]] = {}
    for host in comparison.hosts:
        names = dict(zip((side.name for side in host.sides), host.combined_as, strict=True))
        for row in host.comparisons:
            key = row.benchmark, names[row.baseline], names[row.side]
            is_renamed = key[1:] != (row.baseline, row.side)
            label = f"{host.host}, {row.baseline} to {row.side}" if is_renamed else host.host
            lines.setdefault(key, []).append((label, row))
    return [
        Forest(
            f"{row.benchmark}: {row.side} against {row.baseline}",
            sorted(lines[row.benchmark, row.baseline, row.side], key=lambda one: -_speed(one[1])),
            row,
        )
        for row in comparison.comparisons
        if comparison.hosts
    ]


def _speed(row: Row) -> float:
    if not row.ratio:
        return 0.0
    return row.ratio if row.higher_is_better else 1 / row.ratio


def tables(comparison: Comparison) -> Iterator[tuple[str, Table]]:
    """The table of hosts for each row, with its title. With nothing compared, their values."""
    for forest in forests(comparison):
        lines = [*forest.lines, (ALL_HOSTS, forest.combined)]
        cells = [[host, *wording.outcome(row, comparison.threshold)] for host, row in lines]
        yield forest.title, [["host", "ratio", "95% interval", "verdict"], *cells]
    if not comparison.comparisons:
        values: dict[str, Table] = {}
        for host in comparison.hosts:
            for item in host.measurements:
                heading = ["host", "side", f"{item.unit}; {wording.better(item)} is better"]
                table = values.setdefault(item.benchmark, [heading])
                table.append([host.host, item.side, wording.spread(item)])
        yield from values.items()


def change(item: Disagreement, group: HostGroup) -> str:
    """Such as `1.37x slower on 2 hosts`."""
    where = group.hosts[0] if len(group.hosts) == 1 else f"{len(group.hosts)} hosts"
    if group.ratio is None:
        return f"{'better' if group is item.groups[0] else 'worse'} on {where}"
    if round(max(group.ratio, 1 / group.ratio), 2) == 1:
        return f"unchanged on {where}"
    return f"{wording.factor(group.ratio, item.higher_is_better)} on {where}"


def disagreements(comparison: Comparison) -> Iterator[tuple[str, Table]]:
    """What separates the two groups of hosts. Rows that divide the hosts alike share a table."""
    alike: dict[frozenset[tuple[str, ...]], list[Disagreement]] = {}
    for item in comparison.disagreements:
        alike.setdefault(frozenset(tuple(g.hosts) for g in item.groups), []).append(item)
    for items in alike.values():
        groups, names = items[0].groups, list(items[0].groups[0].facts)
        table = [["", "one group", "the other"], ["hosts", *(_few(g.hosts) for g in groups)]]
        for item in items:
            ordered = sorted(item.groups, key=lambda group: group.hosts != groups[0].hosts)
            said = (change(item, group).partition(" on ")[0] for group in ordered)
            table.append([f"{item.benchmark} ({item.side})", *said])
        table += [[name, *(_few(g.facts[name]) for g in groups)] for name in names[:_MOST_FACTS]]
        lead = "These facts separate the groups; that does not prove that they are the cause."
        if not names:
            lead = "No recorded fact separates the groups."
        elif more := names[_MOST_FACTS:]:
            lead += f" The JSON format has {len(more)} more."
        yield f"The hosts disagree. {lead}", table


def _few(values: list[str]) -> str:
    return wording.listed([value or wording.NOT_SET for value in values], 3)
