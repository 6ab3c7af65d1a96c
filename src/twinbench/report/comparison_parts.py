"""A comparison as parts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from twinbench.report import host_parts, plots, sections, wording
from twinbench.report.comparison import Comparison, Measurement, Row
from twinbench.report.parts import Heading, Part, Plot, Rows, Samples, Sentence, Table, View, only

_SIDES_ABREAST = 3
_MARKS = (
    "The shaded band is {:g}% each way. A triangle marks a real difference, a square the same "
    "speed, and a ring an open question."
)
_SAMPLES = (
    "All plots have one scale. The middle is the typical value of {}, faster is to the right, and "
    "what lies beyond is drawn at the edge. Each round is a line of dots, or all are a histogram."
)


def of(
    found: Comparison, table: Rows | None = None, closing: Sequence[Part] = ()
) -> Iterator[Part]:
    """`bench` may bring its own table, and its own parts in place of the next step."""
    names = [side.name for side in found.sides]
    title = (
        f"{wording.listed(names[1:])} against {names[0]}"
        if found.comparisons
        else wording.listed(names)
    )
    yield from sections.opening(f"Benchmarks: {title}", found.summary, found.all_cautions())
    yield Table([list(fact) for fact in systems(found).items()], False, shown=View.DETAIL)

    # The values of several hosts are not plotted, because only their ratios compare.
    by_row = {} if found.hosts else wording.grouped((m.benchmark, m) for m in found.measurements)
    ratios = [*found.comparisons, *(row for host in found.hosts for row in host.comparisons)]
    scale = plots.scale(ratios, found.threshold, by_row.values())
    yield Table(table or table_of(found), shown=~View.PAGE if found.comparisons else View.ALWAYS)
    for pair, rows in wording.grouped(((r.side, r.baseline), r) for r in found.comparisons).items():
        lines = [host_parts.line(row.benchmark, row, scale) for row in rows]
        heading = [Heading(" against ".join(pair))] if len(names) > 2 else []
        yield from only(View.PAGE, *heading, Plot(scale, lines))
    yield from host_parts.of(found, scale)
    yield from map(Sentence, found.notes)
    yield from sections.warnings(found.cautions)
    yield from closing or sections.next_steps(found.next_steps)

    if len(differed := differences(found)) > 1:
        yield from only(View.DETAIL, Heading("What differed in the setup"), *_abreast(differed, 1))
    for item in found.same_values:
        said = f"The same value set another way: {item.field} is {item.effective} on every side."
        yield Sentence(said, shown=View.DETAIL)
    if by_row:
        yield Heading("Typical values, and the range of the samples", shown=View.DETAIL)
        yield from only(View.VERBOSE | View.POST, *_abreast(_ranges(names, by_row), 3))
        cards = Samples(plots.card(items, scale) for items in by_row.values())
        yield from only(View.PAGE, Sentence(_SAMPLES.format(names[0]), "soft"), cards)
    if found.comparisons:
        yield from only(View.DETAIL, Heading("Method"), Sentence(" ".join(_method(found)), "soft"))
        yield Sentence(_MARKS.format(found.threshold), "soft", shown=View.PAGE)
    yield from sections.setup(_setup(found), found.commands, found.reproduce)


def table_of(found: Comparison) -> Rows:
    """Two sides stand abreast. More get a line each, so that it is one table however many."""
    if not found.comparisons:
        return host_parts.values(found) if found.hosts else values(found.measurements)
    typical = {(m.benchmark, m.side): wording.typical(m) for m in found.measurements}

    def cells(row: Row) -> list[str]:
        pair = (
            "-" if row.hosts_disagree else typical[row.benchmark, s]
            for s in (row.baseline, row.side)
        )
        return [*pair, wording.verdict(row, found.threshold)]

    if len({(row.baseline, row.side) for row in found.comparisons}) == 1:
        heading = ["benchmark", found.comparisons[0].baseline, found.comparisons[0].side]
        return [[*heading, wording.CHANGE], *([r.benchmark, *cells(r)] for r in found.comparisons)]
    table = [["benchmark", "side", "value", wording.CHANGE]]
    for key, rows in wording.grouped(
        ((r.benchmark, r.baseline), r) for r in found.comparisons
    ).items():
        table += [[*key, cells(rows[0])[0], ""], *(["", r.side, *cells(r)[1:]] for r in rows)]
    return table


def values(items: Sequence[Measurement]) -> Rows:
    """The table of one side."""
    rows = ([m.benchmark, wording.typical(m, failures=True), wording.better(m)] for m in items)
    return [["benchmark", items[0].side if items else "", "better"], *rows]


def _ranges(names: Sequence[str], by_row: dict[str, list[Measurement]]) -> Rows:
    rows = (
        [n, its[0].unit, wording.better(its[0]), *map(wording.spread, its)]
        for n, its in by_row.items()
    )
    return [["benchmark", "unit", "better", *names], *rows]


def _abreast(rows: Rows, fixed: int) -> Iterator[Table]:
    """A column for each side, in as many tables as that takes. Each repeats `fixed` columns."""
    for start in range(fixed, len(rows[0]), _SIDES_ABREAST):
        yield Table([row[:fixed] + row[start : start + _SIDES_ABREAST] for row in rows])


def _method(found: Comparison) -> Iterator[str]:
    rows = found.comparisons
    turns, rounds = "samples that the sides took in turns", "each round's median"
    ways = " or from ".join(sorted({turns if row.paired else rounds for row in rows}))
    yield (
        f"A change is the ratio of two typical values, from {ways}. It is claimed only if its "
        f"whole 95% interval is beyond {found.threshold:g}% and it also stands out among all "
        f"rows, so that under {wording.PROMISED_ERROR_RATE:.0%} of reports on equal, interleaved "
        "sides claim anything."
    )
    if found.hosts:
        yield (
            "Each host's ratio is from its own sides, and its verdict is the one that it gets "
            "alone. A combined ratio is the mean for hosts like these, by a random-effects model."
        )
    if any(row.unsure_because == "chance" for row in rows):
        yield 'A row that "may be chance" passes only the first test, as noise does now and then.'
    if any(row.ratio is None and row.side_value is not None for row in rows):
        yield "A row with a zero has no ratio, so the difference of its means is judged."


def systems(found: Comparison) -> dict[str, str]:
    """The machine, and each side's versions."""
    are_apart = len({tuple(side.runs) for side in found.sides}) > 1
    facts = {name: value for name, value in found.setup.items() if name in ("host", "hosts")}
    for side in found.sides:
        rounds = wording.counted(side.rounds, "round")
        when = f", {side.date}" if are_apart and side.date else ""
        facts[f"side {side.name}"] = f"{side.description}; {rounds}{when}"
    return facts


def _setup(found: Comparison) -> dict[str, str]:
    facts = {name: value for name, value in found.setup.items() if name not in systems(found)}
    if found.runs_used:
        facts["runs used"] = ", ".join(found.runs_used)
    return facts | {
        f"left out {run}": wording.plain(why) for run, why in found.runs_left_out.items()
    }


def differences(found: Comparison) -> Rows:
    """Over several hosts, each change comes once, with the number of hosts that had it."""
    if found.hosts:
        items = (item for host in found.hosts for item in host.differences)
        counts = Counter((item.field, " to ".join(item.values.values())) for item in items)
        return [["what", "change", "hosts"], *([*c, str(n)] for c, n in sorted(counts.items()))]
    heading = ["what", *(side.name for side in found.sides)]
    return [heading, *([item.field, *item.values.values()] for item in found.differences)]
