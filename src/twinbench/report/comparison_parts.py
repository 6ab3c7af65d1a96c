"""Puts a comparison into words, tables and plots. `report_parts` sets the order of the report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from twinbench.report import allocations, causes, opening, plots, sections, sweeps, wording
from twinbench.report.comparison import ComparisonReport, Measurement, Row, SplitByKernel
from twinbench.report.parts import Heading, Part, Plot, Rows, Samples, Sentence, Table, View, only
from twinbench.report.plots import PlotLine, Scale

# The label of a ratio that is combined from all hosts.
ALL_HOSTS = "(all hosts)"
# The most facts in a table of disagreeing hosts, to keep it short. The JSON has them all.
_MOST_FACTS = 12

_MARKS = (
    "The shaded band is {:g}% each way. A triangle marks a real difference, a square the same "
    "speed, and a ring an open question."
)
_SAMPLES = (
    "All plots have one scale. The middle is the typical value of {}, faster is to the right, and "
    "what lies beyond is drawn at the edge. Each round is a line of dots, or all are a histogram."
)


def report_parts(
    found: ComparisonReport, table: Rows | None = None, closing: Sequence[Part] = ()
) -> Iterator[Part]:
    """Yields all the parts of a comparison's report, for every view.

    `bench` may pass a `table` to replace the main table, and `closing` to replace the next steps.
    """
    memory, found = list(allocations.report_parts(found)), allocations.without_allocations(found)
    names = [side.name for side in found.sides]
    title = " against ".join([wording.listed(names[1:]), names[0]]) if names[1:] else names[0]
    yield from sections.opening(f"Benchmarks: {title}", found.summary, found.all_warnings())
    yield Table([list(fact) for fact in systems(found).items()], False, shown=View.DETAIL)

    # The values of several hosts are not plotted, because only their ratios compare.
    by_row = {} if found.hosts else wording.grouped(found.measurements, lambda m: m.benchmark)
    ratios = [*found.comparisons, *(row for host in found.hosts for row in host.comparisons)]
    ratios += (row for split in found.splits for row in (*split.kernel, *split.rest))
    scale = plots.scale(ratios, found.threshold, by_row.values())
    yield Table(table or main_table(found), shown=~View.PAGE if found.comparisons else View.ALWAYS)
    for pair, rows in wording.grouped(found.comparisons, lambda r: (r.side, r.baseline)).items():
        lines = [_plot_line(row.benchmark, row, scale) for row in rows]
        heading = [Heading(" against ".join(pair))] if len(names) > 2 else []
        yield from only(View.PAGE, *heading, Plot(scale, lines))
    for split in found.splits:
        yield from _split_parts(split, scale, names_sides=len(names) > 2)
    yield from memory
    yield from _host_parts(found, scale)
    yield from causes.brief_parts(found)
    yield from map(Sentence, found.notes)
    yield from _left_out_parts(found)
    yield from _brief_caveats(found)
    yield from sections.warnings(found.cautions)
    yield from closing or sections.next_steps(found.next_steps)
    yield from sweeps.report_parts(found)
    yield from causes.detailed_parts(found)

    if len(differed := differences_table(found)) > 1:
        yield from only(
            View.DETAIL, Heading("What differed in the setup"), Table(differed, fixed=1)
        )
    for item in found.same_values:
        said = f"The same value set another way: {item.field} is {item.effective} on every side."
        yield Sentence(said, shown=View.DETAIL)
    if by_row:
        yield Heading("Typical values, and the range of the samples", shown=View.DETAIL)
        ranges = [["benchmark", "unit", "better", *names]]
        for name, own in by_row.items():
            ranges.append([name, own[0].unit, wording.better(own[0]), *map(wording.spread, own)])
        yield Table(ranges, fixed=3, shown=View.VERBOSE | View.POST)
        cards = Samples(plots.card(items, scale) for items in by_row.values())
        yield from only(View.PAGE, Sentence(_SAMPLES.format(names[0]), "soft"), cards)
    if found.comparisons:
        yield from only(
            View.DETAIL, Heading("Method"), Sentence(" ".join(_method_sentences(found)), "soft")
        )
        yield Sentence(_MARKS.format(found.threshold), "soft", shown=View.PAGE)
    yield from sections.setup(_setup_facts(found), found.commands, found.reproduce)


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
        return [heading, *([row.benchmark, *cells(row)] for row in rows)]
    table = [["benchmark", "side", "value", wording.CHANGE]]
    for key, own in wording.grouped(rows, lambda row: (row.benchmark, row.baseline)).items():
        table += [[*key, cells(own[0])[0], ""], *(["", row.side, *cells(row)[1:]] for row in own)]
    return table


def measurement_cells(item: Measurement) -> list[str]:
    """Returns a row's name, value and direction, for the table of a side that is not compared."""
    failed = f"; {wording.counted(item.failures, 'sample')} failed" if item.failures else ""
    return [item.benchmark, wording.typical(item) + failed, wording.better(item)]


def systems(found: ComparisonReport) -> dict[str, str]:
    """Returns a description of the host and of each side, by their labels."""
    are_apart = len({tuple(side.runs) for side in found.sides}) > 1
    facts = {name: value for name, value in found.setup.items() if name in ("host", "hosts")}
    for side in (*found.sides, *(split.old_kernel for split in found.splits)):
        rounds = wording.counted(side.rounds, "round")
        when = f", {side.date}" if are_apart and side.date else ""
        facts[f"side {side.name}"] = f"{side.description}; {rounds}{when}"
    return facts


def differences_table(found: ComparisonReport) -> Rows:
    """Returns the table of what differed in the sides' setup.

    For several hosts, each difference is listed once, with the number of hosts that had it.
    """
    if found.hosts:
        items = (item for host in found.hosts for item in host.differences)
        counts = Counter((item.field, " to ".join(item.values.values())) for item in items)
        return [["what", "change", "hosts"], *([*c, str(n)] for c, n in sorted(counts.items()))]
    heading = ["what", *(side.name for side in found.sides)]
    return [heading, *([item.field, *item.values.values()] for item in found.differences)]


def _plot_line(label: str, row: Row, scale: Scale) -> PlotLine:
    """Returns a row as a line of a plot. If the hosts disagree, their mean is not drawn."""
    said = wording.verdict(row, scale.threshold)
    if row.hosts_disagree:
        return PlotLine(label, [said, ""], None, row.verdict)
    values = wording.values(row.baseline_value, row.side_value, row.unit)
    return PlotLine(label, [said, values], scale.places(row, row.higher_is_better), row.verdict)


def _split_parts(split: SplitByKernel, scale: Scale, *, names_sides: bool) -> Iterator[Part]:
    """Yields the kernel's part of each change and the rest: a table, or on a page two plots."""
    where = f" on {split.side}" if names_sides else ""
    table = [["benchmark", f"the kernel's part{where}", "the rest"]]
    for pair in zip(split.kernel, split.rest, strict=True):
        table.append([pair[0].benchmark, *(wording.verdict(row, scale.threshold) for row in pair)])
    yield Table(table, shown=~View.PAGE)
    headings = (
        f"The kernel's part{where}: {split.side_kernel} against {split.baseline_kernel}, in turns",
        f"The rest{where}: {split.product}'s other changes, and the machine's drift",
    )
    for heading, rows in zip(headings, (split.kernel, split.rest), strict=True):
        lines = [_plot_line(row.benchmark, row, scale) for row in rows]
        yield from only(View.PAGE, Heading(heading), Plot(scale, lines))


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
            View.DETAIL, heading, Plot(scale, lines, ["host", wording.CHANGE, "values"])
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
            said = (wording.group_change(item, group) for group in ordered)
            table.append([f"{item.benchmark} ({item.side})", *said])
        table += [
            [name, *(_list_briefly(g.facts[name]) for g in groups)] for name in names[:_MOST_FACTS]
        ]
        lead = "These facts separate the groups; that does not prove that they are the cause."
        if not names:
            lead = "No recorded fact separates the groups."
        elif more := names[_MOST_FACTS:]:
            lead += f" The JSON format has {len(more)} more."
        yield from (Sentence(f"The hosts disagree. {lead}"), Table(table))


def _list_briefly(values: list[str]) -> str:
    return wording.listed([value or wording.NOT_SET for value in values], 3)


def _left_out_parts(found: ComparisonReport) -> Iterator[Part]:
    """Yields, for the brief text, the runs that were left out where that bears on the result.

    That is all of them if a row has too few rounds or nothing was compared. Otherwise it is only
    the omitted parts of runs that were used. The other views list everything in the setup.
    """
    lacks_rounds = any(row.verdict == "too-few-rounds" for row in found.comparisons)
    reasons = {
        name: why
        for name, why in found.runs_left_out.items()
        if lacks_rounds or not found.comparisons or name.endswith(tuple(found.runs_used))
    }
    for why, names in wording.grouped(reasons, reasons.__getitem__).items():
        yield Sentence(f"Left out {wording.listed(names, 3)}: {why}", shown=View.BRIEF)


def _brief_caveats(found: ComparisonReport) -> Iterator[Part]:
    """Yields the caveats on the verdicts for the brief text, which omits the method and setup."""
    said = opening.unnamed_differences(found)
    if said and len({tuple(side.runs) for side in found.sides}) > 1:
        yield Sentence(f"Between the runs, this differed too: {said}.", shown=View.BRIEF)
    if _has_uncorrected_drift(found):
        outside = " outside the kernel's part" if found.splits else ""
        yield Sentence(
            "The sides were measured at different times, and the machine's drift could not be "
            f"taken out, so a change{outside} may be the machine's own.",
            shown=View.BRIEF,
        )


def _has_uncorrected_drift(found: ComparisonReport) -> bool:
    """Returns whether a claim rests on sides measured at different times, with no correction.

    A row that never varies, such as a count, does not depend on the machine's speed, and is
    ignored.
    """
    are_apart = any(warning.kind == "measured_apart" for warning in found.cautions)
    claims = [row for row in found.comparisons if row.direction and row.low != row.high]
    return are_apart and bool(claims) and not any(row.raw_ratio for row in found.comparisons)


def _method_sentences(found: ComparisonReport) -> Iterator[str]:
    """Yields the sentences of the section "Method", only on the methods that this report used."""
    rows = found.comparisons
    turns, rounds = "samples that the sides took in turns", "each round's median"
    blocks = "blocks of samples"
    sources = {turns if row.paired else blocks if row.raw_ratio else rounds for row in rows}
    ways = " or from ".join(sorted(sources))
    yield (
        f"A change is the ratio of two typical values, from {ways}. It is claimed only if its "
        f"whole 95% interval is beyond {found.threshold:g}% and it also stands out among all "
        f"rows, so that under {wording.PROMISED_ERROR_RATE:.0%} of reports on equal sides claim "
        "anything."
    )
    if any(row.kernel for row in rows):
        yield (
            "The kernel's part is from turns of the two kernels under the later version. The rest "
            "is from the old kernel before and after the upgrade. The whole and its parts are "
            "estimated apart, so the parts multiply only to about the whole. They share that rate."
        )
    if any(row.raw_ratio for row in rows):
        yield (
            "Fixed work was timed on the host between the samples, and the drift that it explains "
            'is taken out of each change. The values, and a "raw" change, are as measured.'
        )
    elif any(warning.kind == "measured_apart" for warning in found.cautions):
        yield "That rate does not hold for these sides, whose drift could not be taken out."
    if found.hosts:
        yield (
            "Each host's ratio is from its own sides, and its verdict is the one that it gets "
            "alone. A combined ratio is the mean for hosts like these, by a random-effects model."
        )
    if any(row.unsure_because == "chance" for row in rows):
        yield 'A row that "may be chance" passes only the first test, as noise does now and then.'
    if any(r.ratio is None and r.side_value is not None and not r.is_withheld for r in rows):
        yield "A row with a zero has no ratio, so the difference of its means is judged."


def _setup_facts(found: ComparisonReport) -> dict[str, str]:
    """Returns the facts for the closing section, without those that `systems` shows at the top."""
    facts = {name: value for name, value in found.setup.items() if name not in systems(found)}
    if found.runs_used:
        facts["runs used"] = ", ".join(found.runs_used)
    return facts | {f"left out {n}": wording.plain(why) for n, why in found.runs_left_out.items()}
