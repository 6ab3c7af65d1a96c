"""The parts that a comparison over several hosts adds."""

from collections.abc import Iterator

from twinbench.report import wording
from twinbench.report.comparison import Comparison, Row
from twinbench.report.parts import Heading, Part, Plot, Sentence, Table, View, only
from twinbench.report.plots import Line, Scale

ALL_HOSTS = "(all hosts)"
_MOST_FACTS = 12


def of(found: Comparison, scale: Scale) -> Iterator[Part]:
    yield from _disagreements(found)
    by_row: dict[tuple[str, str, str], list[Line]] = {}
    for host in found.hosts:
        names = dict(zip((side.name for side in host.sides), host.combined_as, strict=True))
        for row in host.comparisons:
            key = row.benchmark, names[row.baseline], names[row.side]
            is_renamed = key[1:] != (row.baseline, row.side)
            label = f"{host.host}, {row.baseline} to {row.side}" if is_renamed else host.host
            by_row.setdefault(key, []).append(line(label, row, scale))
    for row in found.comparisons if found.hosts else ():
        lines = by_row[row.benchmark, row.baseline, row.side]
        lines.sort(key=lambda one: -one.places[1] if one.places else 0)  # the fastest first
        lines.append(line(ALL_HOSTS, row, scale))
        heading = Heading(f"{row.benchmark}: {row.side} against {row.baseline}")
        yield from only(
            View.DETAIL, heading, Plot(scale, lines, ["host", wording.CHANGE, "values"])
        )


def line(label: str, row: Row, scale: Scale) -> Line:
    """A row in a plot. Hosts that disagree get no mean."""
    said = wording.verdict(row, scale.threshold)
    if row.hosts_disagree:
        return Line(label, [said, ""], None, row.verdict)
    values = wording.values(row.baseline_value, row.side_value, row.unit)
    return Line(label, [said, values], scale.places(row, row.higher_is_better), row.verdict)


def _disagreements(found: Comparison) -> Iterator[Part]:
    """What separates the two groups of hosts. Rows that divide the hosts alike share a table."""
    alike = wording.grouped(
        found.disagreements, lambda d: frozenset(tuple(g.hosts) for g in d.groups)
    )
    for items in alike.values():
        groups, names = items[0].groups, list(items[0].groups[0].facts)
        table = [["", "one group", "the other"], ["hosts", *(_few(g.hosts) for g in groups)]]
        for item in items:
            ordered = sorted(item.groups, key=lambda group: group.hosts != groups[0].hosts)
            said = (wording.group_change(item, group) for group in ordered)
            table.append([f"{item.benchmark} ({item.side})", *said])
        table += [[name, *(_few(g.facts[name]) for g in groups)] for name in names[:_MOST_FACTS]]
        lead = "These facts separate the groups; that does not prove that they are the cause."
        if not names:
            lead = "No recorded fact separates the groups."
        elif more := names[_MOST_FACTS:]:
            lead += f" The JSON format has {len(more)} more."
        yield from (Sentence(f"The hosts disagree. {lead}"), Table(table))


def _few(values: list[str]) -> str:
    return wording.listed([value or wording.NOT_SET for value in values], 3)
