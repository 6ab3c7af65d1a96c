"""Puts a comparison into words, tables and plots. `report_parts` sets the order of the report."""

from collections.abc import Iterator, Sequence

import msgspec

from twinbench.report import (
    allocations,
    causes,
    conclusion,
    differences,
    plots,
    quantities,
    sections,
    sweeps,
    wording,
)
from twinbench.report.comparison import (
    ComparisonReport,
    Measurement,
    Row,
    SplitByKernel,
    shared_facts,
)
from twinbench.report.parts import Heading, Part, Plot, Rows, Samples, Sentence, Table, View, only
from twinbench.report.plots import PlotLine, Scale

# The label of a ratio that is combined from all hosts.
ALL_HOSTS = "(all hosts)"
# The most facts in a table of disagreeing hosts, to keep it short. The JSON has them all.
_MOST_FACTS = 12
# A post shows a table of up to this many lines, which is enough for the standard suite. Of a longer
# one it shows the largest changes, and folds the whole.
_MOST_POSTED = 14

_MARKS = (
    "The shaded band is {:g}% each way. A triangle marks a real difference, a square no "
    "difference, and a ring an unsure row."
)
_SAMPLES = (
    "All plots have one scale. The middle is the typical value of {}, and better is to the right. "
    "A sample beyond the scale is drawn at the edge. Each round is a line of dots, and many "
    "samples become a histogram."
)
_CORRECTED = (
    f"{wording.CORRECTED} The machine's own speed differed between the sides. This change is "
    "corrected for that, and the two values are not."
)


def report_parts(
    found: ComparisonReport, table: Rows | None = None, closing: Sequence[Part] = ()
) -> Iterator[Part]:
    """Yields all the parts of a comparison's report, for every view.

    `bench` may pass a `table` to replace the main table, and `closing` to replace the next steps.
    """
    memory, found = list(allocations.report_parts(found)), allocations.without_allocations(found)
    names = [side.name for side in found.sides]
    others = f"{len(names) - 1} sides" if names[3:] else " and ".join(names[1:])
    title = f"{others} against {names[0]}" if others else names[0]
    yield from sections.opening(f"Benchmarks: {title}", found.summary, found.all_warnings())
    described = Table([list(fact) for fact in systems(found).items()], False, shown=View.DETAIL)

    # The values of several hosts are not plotted, because only their ratios compare.
    by_row = {} if found.hosts else wording.grouped(found.measurements, lambda m: m.benchmark)
    ratios = [*found.comparisons, *(row for host in found.hosts for row in host.comparisons)]
    ratios += (row for split in found.splits for row in (*split.kernel, *split.rest))
    scale = plots.scale(ratios, found.threshold, by_row.values())
    yield from _main_parts(found, table or main_table(found))
    yield from only(View.PAGE, *_main_plots(found.comparisons, scale))
    for split in found.splits:
        yield from _split_parts(split, scale, names_sides=len(names) > 2)
    if any(map(wording.is_corrected, (*found.comparisons, *ratios))):
        yield Sentence(_CORRECTED, "soft")
    lines_posted = len(found.comparisons) + sum(len(p.rows) for p in memory if isinstance(p, Table))
    yield from memory if lines_posted <= _MOST_POSTED else only(~View.POST, *memory)
    yield from _host_parts(found, scale)
    yield from _machine_parts(found)
    yield described
    yield from causes.brief_parts(found)
    yield from map(Sentence, found.notes)
    yield from _left_out_parts(found, View.BRIEF | View.POST, _parts_of_used_runs(found))
    yield from _left_out_parts(found, View.BRIEF, _missed_runs(found))
    yield from _drift_caveat(found)
    yield from sections.warnings(found.cautions)
    yield from closing or sections.next_steps(found.next_steps)
    yield from sweeps.report_parts(found)
    yield from causes.detailed_parts(found)

    if len(differed := differences.table(found)) > 1:
        yield from only(
            View.DETAIL, Heading("What differed in the setup"), Table(differed, fixed=1)
        )
    for item in found.same_values:
        said = f"The same value set another way: {item.field} is {item.effective} on every side."
        yield Sentence(said, shown=View.DETAIL)
    if by_row:
        yield Heading("The median and the range of the samples", shown=View.DETAIL)
        ranges = [["benchmark", "side", "median", "range"]]
        for name, own in by_row.items():
            for one in own:
                cells = one.side, wording.median(one), wording.sample_range(one)
                ranges.append([name if one is own[0] else "", *cells])
        yield Table(ranges, shown=View.VERBOSE | View.FOLDED)
        cards = Samples(plots.card(items, scale) for items in by_row.values())
        yield from only(View.PAGE, Sentence(_SAMPLES.format(names[0]), "soft"), cards)
    if found.comparisons:
        yield from only(
            View.DETAIL, Heading("Method"), Sentence(" ".join(_method_sentences(found)), "soft")
        )
        yield Sentence(_MARKS.format(found.threshold), "soft", shown=View.PAGE)
    yield from sections.setup(_setup_facts(found), found.commands, found.reproduce)
    yield from _left_out_parts(found, View.MORE_ADVICE, list(found.runs_left_out))


def main_table(found: ComparisonReport) -> Rows:
    """Returns the table of values and verdicts, or of values alone if nothing was compared.

    Two sides get a column each. More sides get a line each, so that any number fits one table.
    """
    rows = found.comparisons
    if not rows and found.hosts:
        lines = (
            [h.host, m.side, *measurement_cells(m)] for h in found.hosts for m in h.measurements
        )
        return [
            ["host", "side", "benchmark", "value", "better"],
            *sorted(lines, key=lambda c: c[2]),
        ]
    if not rows:
        return [
            ["benchmark", found.sides[0].name, "better"],
            *map(measurement_cells, found.measurements),
        ]
    typical = {(m.benchmark, m.side): wording.typical(m) for m in found.measurements}

    def cells(row: Row) -> list[str]:
        pair = [typical[row.benchmark, side] for side in (row.baseline, row.side)]
        return [
            *(["-", "-"] if row.hosts_disagree else pair),
            wording.verdict(row, found.threshold),
        ]

    if len({(row.baseline, row.side) for row in rows}) == 1:
        heading = ["benchmark", rows[0].baseline, rows[0].side, wording.CHANGE]
        return [heading, *([wording.row_label(row.benchmark), *cells(row)] for row in rows)]
    table = [["benchmark", "side", "value", wording.CHANGE]]
    for (name, baseline), own in wording.grouped(rows, lambda r: (r.benchmark, r.baseline)).items():
        table.append([wording.row_label(name), baseline, cells(own[0])[0], ""])
        table += (["", row.side, *cells(row)[1:]] for row in own)
    return table


def measurement_cells(item: Measurement) -> list[str]:
    """Returns a row's name, value and direction, for the table of a side that is not compared."""
    failed = f"; {wording.counted(item.failures, 'sample')} failed" if item.failures else ""
    return [wording.row_label(item.benchmark), wording.typical(item) + failed, wording.better(item)]


def systems(found: ComparisonReport) -> dict[str, str]:
    """Returns a description of the host and of each side, by their labels."""
    are_apart = len({tuple(side.runs) for side in found.sides}) > 1
    facts = {name: value for name, value in found.setup.items() if name in ("host", "hosts")}
    for side in (*found.sides, *(split.old_kernel for split in found.splits)):
        rounds = wording.counted(side.rounds, "round")
        when = f", {side.date}" if are_apart and side.date else ""
        facts[f"side {side.name}"] = f"{side.description}; {rounds}{when}"
    return facts


def _main_parts(found: ComparisonReport, table: Rows) -> Iterator[Part]:
    """Yields the main table. A page has plots in its place, unless nothing was compared."""
    shown = ~View.PAGE if found.comparisons else View.ALWAYS
    if len(table) - 1 <= _MOST_POSTED:
        yield Table(table, shown=shown)
        return
    yield Table(table, shown=shown & ~View.POST)
    failed = (row for row in found.comparisons if row.verdict == "failed")
    notable = [*conclusion.largest_first(found.comparisons), *failed]
    while notable:
        part = main_table(msgspec.structs.replace(found, comparisons=notable[:_MOST_POSTED]))
        if len(part) - 1 <= _MOST_POSTED:
            lead = Sentence("These are the largest changes. The whole table is in the details.")
            yield from only(View.POST, Table(part), lead)
            return
        notable = notable[: min(len(notable), _MOST_POSTED) - 1]


def _main_plots(rows: Sequence[Row], scale: Scale) -> Iterator[Part]:
    """Yields one plot of all rows for two sides, and otherwise a plot of all sides for each row."""
    if len({(row.baseline, row.side) for row in rows}) == 1:
        yield Plot(scale, [_plot_line(row.benchmark, row, scale) for row in rows], ends=_ends(rows))
        return
    for (name, baseline), own in wording.grouped(rows, lambda r: (r.benchmark, r.baseline)).items():
        yield Heading(f"{name}, against {baseline}")
        yield Plot(scale, [_plot_line(row.side, row, scale) for row in own], ends=_ends(own))


def _machine_parts(found: ComparisonReport) -> Iterator[Part]:
    """Yields what differed between the sides, and for a post also the system that all shared."""
    differed = differences.sentence(found)
    if differed:
        yield Sentence(differed, shown=~(View.POST | View.FOLDED))
    shared = shared_facts(found.sides)
    host = f"{len(found.hosts)} hosts" if found.hosts else found.setup.get("host")
    machine = f"Measured on {'; '.join([host, *shared * (not found.hosts)])}. " if host else ""
    if said := (machine + differed).strip():
        yield Sentence(said, shown=View.POST)


def _ends(rows: Sequence[Row]) -> tuple[str, str]:
    """Returns the labels for the ends of a plot, on which better is to the right."""
    ways = {
        (wording.way(0.5, row), wording.way(2, row))[:: 1 if row.higher_is_better else -1]
        for row in rows
    }
    left, right = ways.pop() if len(ways) == 1 else ("worse", "better")
    return left, right


def _plot_line(label: str, row: Row, scale: Scale) -> PlotLine:
    """Returns a row as a line of a plot. If the hosts disagree, their mean is not drawn."""
    said = wording.verdict(row, scale.threshold)
    if row.hosts_disagree:
        return PlotLine(label, [said, ""], None, row.verdict)
    values = quantities.values(row.baseline_value, row.side_value, row.unit)
    return PlotLine(label, [said, values], scale.places(row, row.higher_is_better), row.verdict)


def _split_parts(split: SplitByKernel, scale: Scale, *, names_sides: bool) -> Iterator[Part]:
    """Yields the kernel's part of each change and the rest: a table, or on a page two plots."""
    where = f" on {split.side}" if names_sides else ""
    table = [["benchmark", f"the kernel's part{where}", "the rest"]]
    for pair in zip(split.kernel, split.rest, strict=True):
        table.append([pair[0].benchmark, *(wording.verdict(row, scale.threshold) for row in pair)])
    yield Table(table, shown=View.BRIEF | View.VERBOSE | View.FOLDED)
    headings = (
        f"The kernel's part{where}: {split.side_kernel} against {split.baseline_kernel}, in turns",
        f"The rest{where}: {split.product}'s other changes, and the machine's drift",
    )
    for heading, rows in zip(headings, (split.kernel, split.rest), strict=True):
        lines = [_plot_line(row.benchmark, row, scale) for row in rows]
        yield from only(View.PAGE, Heading(heading), Plot(scale, lines, ends=_ends(rows)))


def _host_parts(found: ComparisonReport, scale: Scale) -> Iterator[Part]:
    """Yields the hosts' disagreements, and for each row a plot of every host's ratio."""
    yield from _disagreement_parts(found)
    by_row: dict[tuple[str, str, str], list[PlotLine]] = {}
    for host in found.hosts:
        names = dict(zip((side.name for side in host.sides), host.combined_as, strict=True))
        for row in host.comparisons:
            key = row.benchmark, names[row.baseline], names[row.side]
            is_renamed = key[1:] != (row.baseline, row.side)
            label = f"{host.host}, {row.baseline} to {row.side}" if is_renamed else host.host
            by_row.setdefault(key, []).append(_plot_line(label, row, scale))
    for row in found.comparisons if found.hosts else ():
        lines = by_row[row.benchmark, row.baseline, row.side]
        lines.sort(key=lambda one: -one.places[1] if one.places else 0)  # the fastest first
        lines.append(_plot_line(ALL_HOSTS, row, scale))
        heading = Heading(f"{row.benchmark}: {row.side} against {row.baseline}")
        yield from only(
            View.DETAIL,
            heading,
            Plot(scale, lines, ["host", wording.CHANGE, "values"], ends=_ends([row])),
        )


def _disagreement_parts(found: ComparisonReport) -> Iterator[Part]:
    """Yields tables of what separates disagreeing hosts. Rows with the same groups share one."""
    alike = wording.grouped(
        found.disagreements, lambda d: frozenset(tuple(g.hosts) for g in d.groups)
    )
    for items in alike.values():
        groups, names = items[0].groups, list(items[0].groups[0].facts)
        table = [
            ["", "one group", "the other"],
            ["hosts", *(_list_briefly(g.hosts) for g in groups)],
        ]
        for item in items:
            ordered = sorted(item.groups, key=lambda group: group.hosts != groups[0].hosts)
            said = (wording.group_change(item, group, found.comparisons) for group in ordered)
            table.append([f"{item.benchmark} ({item.side})", *said])
        table += [
            [name, *(_list_briefly(g.facts[name]) for g in groups)] for name in names[:_MOST_FACTS]
        ]
        lead = "These facts separate the groups; that does not prove that they are the cause."
        if not names:
            lead = "No recorded fact separates the groups."
        elif more := names[_MOST_FACTS:]:
            lead += f" The JSON format has {len(more)} more."
        yield from only(~View.POST, Sentence(f"The hosts disagree. {lead}"), Table(table))


def _list_briefly(values: list[str]) -> str:
    return wording.listed([value or wording.NOT_SET for value in values], 3)


def _left_out_parts(found: ComparisonReport, shown: View, names: Sequence[str]) -> Iterator[Part]:
    """Yields the reasons why these runs, or parts of runs, were left out."""
    most = 3 if View.BRIEF in shown else len(names)
    for why, own in wording.grouped(names, found.runs_left_out.__getitem__).items():
        yield Sentence(f"Left out {wording.listed(own, most)}: {wording.plain(why)}", shown=shown)


def _parts_of_used_runs(found: ComparisonReport) -> list[str]:
    return [name for name in found.runs_left_out if name.endswith(tuple(found.runs_used))]


def _missed_runs(found: ComparisonReport) -> list[str]:
    """Returns the whole runs that were left out, if the report lacks rounds or a second side."""
    if found.comparisons and all(row.verdict != "too-few-rounds" for row in found.comparisons):
        return []
    return [name for name in found.runs_left_out if name not in _parts_of_used_runs(found)]


def _drift_caveat(found: ComparisonReport) -> Iterator[Part]:
    """Yields a caveat if a claim rests on sides measured at different times, with no correction.

    The longer views have it in their method. A row that never varies, such as a count, does not
    depend on the machine's speed, and is ignored.
    """
    are_apart = any(warning.kind == "measured_apart" for warning in found.cautions)
    claims = [row for row in found.comparisons if row.direction and row.low != row.high]
    if are_apart and claims and not any(row.raw_ratio for row in found.comparisons):
        outside = " outside the kernel's part" if found.splits else ""
        yield Sentence(
            "The sides were measured at different times, and the machine's drift could not be "
            f"taken out, so a change{outside} may be the machine's own.",
            shown=View.BRIEF | View.POST,
        )


def _method_sentences(found: ComparisonReport) -> Iterator[str]:
    """Yields the sentences of the section "Method", only on the methods that this report used."""
    rows = found.comparisons
    turns, rounds = "samples that the sides took in turns", "each round's median"
    blocks = "blocks of samples"
    sources = {turns if row.paired else blocks if row.raw_ratio else rounds for row in rows}
    ways = " or from ".join(sorted(sources))
    yield (
        f"A change is the ratio of two typical values, from {ways}. It is reported as real only if "
        f"its whole 95% interval is over {found.threshold:g}% from no change, and if it is still "
        "significant after a correction for the number of rows. If the sides are equal, "
        "fewer than "
        f"{wording.PROMISED_ERROR_RATE:.0%} of reports show any difference."
    )
    if any(row.kernel for row in rows):
        yield (
            "The kernel's part is from turns of the two kernels under the later version. The rest "
            "is from the old kernel before and after the upgrade. Each has an estimate of its "
            "own, so the two parts multiply only roughly to the whole change."
        )
    if any(row.raw_ratio for row in rows):
        yield (
            "A fixed task was timed on the host between the samples. Where its speed differs "
            "between the sides, each change is corrected for that. The values are as measured."
        )
    elif any(warning.kind == "measured_apart" for warning in found.cautions):
        yield "That error rate does not hold here, since the machine's drift is not known."
    if found.hosts:
        yield (
            "Each host's ratio is from its own sides, and its verdict is the one that it gets "
            "alone. A combined ratio is the mean for hosts like these, by a random-effects model."
        )
    if any(row.unsure_because == "chance" for row in rows):
        yield 'A row that "may be chance" is beyond the threshold, but fails that correction.'
    if any(r.ratio is None and r.side_value is not None and not r.is_withheld for r in rows):
        yield "A row with a zero has no ratio, so the difference of its means is judged."


def _setup_facts(found: ComparisonReport) -> dict[str, str]:
    """Returns the facts for the closing section, without those that `systems` has."""
    facts = {name: value for name, value in found.setup.items() if name not in systems(found)}
    if found.runs_used:
        facts["runs used"] = ", ".join(found.runs_used)
    return facts
