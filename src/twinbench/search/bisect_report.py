"""The report of `bisect`.

`build_report` turns the search's findings into a `BisectionReport`, which is plain data and is also
the JSON. `report_parts` puts that into words, for twinbench.report.formats to render. Every ratio
is a later side's value over an earlier one's, with its 95% interval from `low` to `high`.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from twinbench import backends
from twinbench.core import command_line
from twinbench.model import FORMAT
from twinbench.model.options import Budget
from twinbench.model.search_plans import BisectPlan
from twinbench.model.suite import COMMAND, Metric
from twinbench.model.work import Commit
from twinbench.report import (
    advice,
    checks,
    from_results,
    plots,
    quantities,
    sections,
    sweeps,
    wording,
)
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.parts import Heading, Part, Plot, Sentence, Sweep, Table, View, only
from twinbench.report.plots import Chart, TimeLabel, Timeline
from twinbench.report.sweeps import ChartValue
from twinbench.report.warnings import ReportWarning
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.stats.bisection import Outcome, RowFinding, Span
from twinbench.stats.estimates import Estimate
from twinbench.work import mark

_METHOD = (
    "The ends, each halving and the last pair were each measured in rounds of their own, in which "
    "the sides took turns. A side is named only if its step is real in those last rounds. The "
    "plots chain the steps together, so their intervals are wider than a step's own. In a "
    "plot, the first changed side is an X or a triangle."
)
_METHOD_OF_ALL = (
    "Evenly spaced sides took turns, a few at a time, and each stretch that seemed to hold a "
    "change was halved. A side is named only if its step is real in fresh rounds against the side "
    "before it."
)
_TIMELINE_LEGEND = (
    "Each mark is a measured {}, and its bar is the 95% interval against the first one. A dashed "
    "line is a confirmed change. The vertical axes need not start at zero."
)
# The brief text gives this many reasons for skipped sides, and then only names the other sides.
_REASONS_IN_BRIEF = 3
# And this many warnings, since a benchmark that old commits lack has one for each of them.
_WARNINGS_IN_BRIEF = 5
# A name on a timeline's axis is cut to the length of the date below it, so that the label at each
# end stays on a phone's screen.
_LABEL_LENGTH = len("2025-03-01")
# What the table says after a row's change, or in its place if the change is not known.
_OUTCOMES = {
    "gradual": "the change is gradual",
    "noise": "no step could be told from the noise",
    "failed": "its samples failed",
    "zero": "a value is zero, which has no ratio",
}
# The conclusion names changes up to these limits, and counts the others. With that count, it fills
# at most four lines of text.
_MOST_SENTENCES, _CONCLUSION_LENGTH = 3, 320
# In the conclusion, a commit's subject is cut to the length that git's manual advises for one.
_SUBJECT_LENGTH = 50


class ConfirmedChange(msgspec.Struct, frozen=True):
    """A change between two neighbouring tested sides, which fresh rounds confirmed."""

    benchmark: str
    last_unchanged: str
    first_changed: str
    ratio: float
    low: float
    high: float
    # Its fraction of the change from end to end, in logs. None with --all, whose ends may be equal.
    share: float | None
    # Sides between the two that could not be tested. The change may have come with any of them.
    untested: list[str]


class Range(msgspec.Struct, frozen=True):
    """A change from one side to a later one, which is not narrowed down any further."""

    benchmark: str
    start: str
    end: str
    ratio: float
    low: float
    high: float


class SideRatio(msgspec.Struct, frozen=True):
    """One side's estimated value, and its ratio to the first end of the search."""

    side: str
    value: float
    ratio: float
    low: float
    high: float


class BisectedRow(msgspec.Struct, frozen=True):
    """What the search found in one row."""

    benchmark: str
    unit: str
    higher_is_better: bool
    outcome: Outcome
    # The change from end to end, or None if the ends have too few rounds.
    ends: Range | None
    points: list[SideRatio]
    # Real changes in parts of the range that the search did not follow.
    other_changes: list[Range]
    failed_on: list[str]
    direction_assumed: bool  # `higher_is_better` is only a guess
    # With --all: the pairs of sides between which a change was neither shown nor ruled out.
    unsettled: list[tuple[str, str]]
    # The most sides in a row that were not measured. A change that lasts no longer can be missed.
    longest_gap: int


class BisectionReport(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that `bisect` found."""

    format: int = FORMAT
    generator: str = mark.GENERATOR
    all: bool  # whether it searched for every change, and not only for the first of each row
    changes: list[ConfirmedChange]  # with `all`, in the order of the sides
    # The real changes for which the search named no side.
    ranges: list[Range]
    summary: str
    rows: list[BisectedRow]
    sides: list[str]
    prereleases: list[str]
    commits: dict[str, Commit]  # by side, where the sides are commits
    tags: dict[str, list[str]]  # of the commits that have any
    dates: dict[str, str]  # of the commits or releases, where they are known
    # The reason for each side that could not be tested.
    skipped: dict[str, str]
    threshold: float
    notes: list[str]
    next_steps: list[str]
    # The warnings, each as one text. `cautions` has the same ones as structured data.
    warnings: list[str]
    cautions: list[ReportWarning]
    commands: list[BenchmarkCommand]
    setup: dict[str, str]
    run: str
    # The command that prints this report again. It is not in the JSON.
    resume_command: str = ""


def build_report(run: Run, plan: BisectPlan, findings: Mapping[str, RowFinding]) -> BisectionReport:
    """Returns the report on a search. `findings` has what was found, by the row's name."""
    names, results = plan.sides, pooling.from_runs([run])
    metrics = [metric for item in run.suite.benchmarks for metric in item.rows()]
    rows = [_row(metric, findings[metric.name], names, results) for metric in metrics]
    changes: list[ConfirmedChange] = []
    ranges: list[Range] = []
    for row, finding in findings.items():
        changes += (_change(row, step, names, None) for step in finding.steps)
        ranges += (_range(row, drift, names) for drift in finding.drifts)
        if finding.whole and (span := finding.span):
            if finding.outcome == "found":
                share = span.change.value / finding.whole.change.value
                changes.append(_change(row, span, names, share))
            else:
                ranges.append(_range(row, span, names))
    if run.plan.options.all_changes:
        changes.sort(key=lambda change: names.index(change.first_changed))
    warnings = list(checks.measurement_warnings(results, "The sides were"))
    found = BisectionReport(
        all=run.plan.options.all_changes,
        summary="",
        changes=changes,
        ranges=ranges,
        rows=rows,
        sides=names,
        prereleases=[name for name, release in plan.releases.items() if release.is_prerelease],
        commits=plan.commits,
        tags=plan.tags,
        dates=plan.dates | {name: one.date for name, one in plan.releases.items() if one.date},
        skipped=plan.skipped,
        threshold=run.plan.threshold,
        notes=[*_notes(run, plan), *from_results.skipped_notes([run])],
        next_steps=list(_next_steps(run, plan, findings, changes)),
        warnings=list(map(str, warnings)),
        cautions=warnings,
        commands=from_results.commands(results),
        setup=from_results.setup_of_search(results) | _kernel_facts(run, plan),
        run=run.plan.id,
        resume_command=advice.resume_command(run),
    )
    return msgspec.structs.replace(found, summary=_summary(found))


def _with_tag(found: BisectionReport, side: str) -> str:
    """Returns a side's name, followed by its first tag in brackets if it has one."""
    return f"{side} ({tags[0]})" if (tags := found.tags.get(side)) else side


def _is_gradual(found: BisectionReport, row: BisectedRow, left: Range) -> bool:
    """Returns whether a range is known to hold no single step that is beyond the threshold."""
    if not found.all:
        return row.outcome == "gradual"
    start, end = map(found.sides.index, (left.start, left.end))
    unsettled = (map(found.sides.index, pair) for pair in row.unsettled)
    return not any(first < end and last > start for first, last in unsettled)


def _change(row: str, span: Span, names: Sequence[str], share: float | None) -> ConfirmedChange:
    pair, between = (names[span.start], names[span.end]), names[span.start + 1 : span.end]
    return ConfirmedChange(row, *pair, *_ratio_and_interval(span.change), share, list(between))


def _ratio_and_interval(estimate: Estimate) -> tuple[float, float, float]:
    return estimate.ratio, *estimate.interval()


def _range(row: str, span: Span, names: Sequence[str]) -> Range:
    return Range(row, names[span.start], names[span.end], *_ratio_and_interval(span.change))


def _row(
    metric: Metric, finding: RowFinding, names: Sequence[str], results: Results
) -> BisectedRow:
    points, row = [], metric.name
    if finding.whole:
        first = next(side for side in results.sides if side.name == names[finding.whole.start])
        typical = statistics.median(first.medians(row))
        points = [
            SideRatio(names[place], typical * math.exp(level.value), *_ratio_and_interval(level))
            for place, level in sorted(finding.levels.items())
        ]
    return BisectedRow(
        row,
        metric.unit,
        metric.higher_is_better,
        finding.outcome,
        _range(row, finding.whole, names) if finding.whole else None,
        points,
        [_range(row, span, names) for span in sorted(finding.others)],
        [names[place] for place in sorted(finding.failed_on)],
        metric.direction_assumed,
        [(names[start], names[end]) for start, end in finding.unsettled],
        max(b - a - 1 for a, b in itertools.pairwise([-1, *sorted(finding.levels), len(names)])),
    )


def _summary(found: BisectionReport) -> str:
    """Returns the conclusion. It names the largest changes in order, and counts the others."""
    rows = {row.benchmark: row for row in found.rows}
    every: list[ConfirmedChange | Range] = [*found.changes, *found.ranges]

    def sentences(chosen: Sequence[int]) -> list[str]:
        said, before = [], None
        for change in (every[index] for index in sorted(chosen)):
            row = rows[change.benchmark]
            name = "The command" if row.benchmark == COMMAND else row.benchmark
            factor = wording.factor(change.ratio, row)
            subject = "It" if row is before else name
            said.append(f"{subject} changed {_where(found, row, change)}: {factor}.")
            before = row
        return said

    by_size = sorted(range(len(every)), key=lambda at: -abs(math.log(every[at].ratio)))
    said = sentences(by_size[:1])
    for count in range(2, _MOST_SENTENCES + 1):
        if len(" ".join(longer := sentences(by_size[:count]))) <= _CONCLUSION_LENGTH:
            said = longer
    if others := len(every) - len(said):
        said.append(f"The table has {wording.counted(others, 'more change')}.")
    if said:
        return " ".join(said)
    if found.all:
        if any(row.unsettled for row in found.rows):
            return "No change was shown, but the search could not settle all of the range."
        return "No change was found in the range."
    if all(row.outcome == "same" for row in found.rows):
        return "The ends are the same in every row, so there was nothing to search for."
    return "No row was shown to differ between the ends, so there was nothing to search for."


def _where(found: BisectionReport, row: BisectedRow, change: ConfirmedChange | Range) -> str:
    """Returns the place of a change in words, such as "at v11"."""
    if isinstance(change, Range):
        how = "gradually" if _is_gradual(found, row, change) else "somewhere"
        where = f"{how} between {_with_tag(found, change.start)} and {_with_tag(found, change.end)}"
    elif change.untested and found.commits:
        ends = f"{change.last_unchanged}..{change.first_changed}"
        where = f"in one of the {len(change.untested) + 1} commits of {ends}"
    elif change.untested[1:]:
        where = f"at one of the sides from {change.untested[0]} to {change.first_changed}"
    else:
        side = change.first_changed
        where = f"at {' or '.join([*change.untested, side])}"
        if found.commits and (subject := found.commits[side].subject):
            is_long = len(subject) > _SUBJECT_LENGTH
            where += f' "{subject[: _SUBJECT_LENGTH - 3]}..."' if is_long else f' "{subject}"'
        where += _with_tag(found, side).removeprefix(side)
    return where


def _notes(run: Run, plan: BisectPlan) -> Iterator[str]:
    if plan.installed and plan.releases:
        kind = backends.named(plan.installed.backend).fields
        today = " / ".join(run.facts(kind.version)) or plan.installed.name
        yield (
            f"These are the releases' kernels under today's {kind.product}, {today}. Nothing was "
            f"installed, so a change in any other part of {kind.product}, such as its init or its "
            "networking, does not show here."
        )


def _kernel_facts(run: Run, plan: BisectPlan) -> dict[str, str]:
    """Returns each release's kernel, since that is what was measured and releases can share one."""
    return {
        f"kernel of {side.name}": side.kernel.release
        for side in run.plan.sides
        if plan.releases and side.kernel and side.kernel.release
    }


def _next_steps(
    run: Run,
    plan: BisectPlan,
    findings: Mapping[str, RowFinding],
    changes: Sequence[ConfirmedChange],
) -> Iterator[str]:
    """Yields the one most useful thing to do next, if there is any, with its command."""
    if not advice.resume_command(run):  # a bundle's reader lacks the files that a command names
        return
    is_all = run.plan.options.all_changes
    left_open = {
        r: one for r, one in findings.items() if is_all or one.outcome in ("noise", "unsure")
    }
    is_unchanged = all(one.outcome in ("same", "unsure") for one in findings.values())
    if unsettled := [row for row, one in left_open.items() if one.ran_out]:
        lead = f"More rounds may settle {_listed(unsettled)}, best on a quiet machine"
        yield from advice.suggest_resuming(
            lead, run, *advice.longer_search_flags(run, len(plan.sides))
        )
    elif lost := [row for row, one in left_open.items() if one.span]:
        lead = (
            f"Fresh rounds did not show the change that the search followed in {_listed(lost)}. "
            "Start a new search, best on a quiet machine"
        )
        yield command_line.suggestion(lead, *_search_again(run, plan))
    elif changes and plan.commits:
        largest = max(changes, key=lambda change: abs(math.log(change.ratio)))
        ends = largest.last_unchanged, largest.first_changed
        lead = (
            f"To see why {_listed([largest.benchmark])} changed, compare {ends[1]} with {ends[0]}"
        )
        options = msgspec.structs.replace(run.plan.options, git=ends)
        yield command_line.suggestion(lead, "bench", *options.as_arguments())
    elif is_unchanged and len(plan.sides) > 2 and not is_all:
        lead = "To look for a change that was undone before the end"
        yield command_line.suggestion(lead, *_search_again(run, plan), "--all")


def _listed(rows: Sequence[str]) -> str:
    return wording.listed(["the command" if row == COMMAND else row for row in rows])


def _search_again(run: Run, plan: BisectPlan) -> list[str]:
    """Returns the words of a new search of the same sides, even if a branch has moved since."""
    words = ["bisect", *run.plan.options.as_arguments()]
    if plan.commits or plan.releases:
        words += "--git" if plan.commits else "--wsl", f"{plan.sides[0]}..{plan.sides[-1]}"
    if run.plan.threshold != Budget().threshold:
        words += "--threshold", f"{run.plan.threshold:g}"
    return words


def report_parts(found: BisectionReport) -> Iterator[Part]:
    """Yields all the parts of the report, for every view."""
    ends = f"{_with_tag(found, found.sides[0])} to {_with_tag(found, found.sides[-1])}"
    yield from sections.opening(f"{'History' if found.all else 'Bisection'}: {ends}", found.summary)
    if found.all:
        yield from _timelines(found)
        yield Heading("Changes", shown=View.PAGE)
    lines_of = _history_lines if found.all else _first_change_lines
    lines = (line for row in found.rows for line in lines_of(found, row))
    yield Table([["benchmark", f"{_kind(found)}s", "values", wording.CHANGE], *lines])
    suspects = (side for one in found.changes for side in (*one.untested, one.first_changed))
    if named := [side for side in dict.fromkeys(suspects) if found.commits or side in found.dates]:
        yield Heading(f"{_kind(found).title()}s", shown=View.PAGE)
        yield Table(_described(found, named))
    if found.all:
        yield Sentence(_coverage(found))
    timed = f"{len(found.commands)} benchmarks of the suite {found.setup['suite']}"
    if len(found.commands) == 1:
        first, *more = found.commands[0].run.strip().splitlines()
        timed = f"{first} ..." if more else first
    yield Sentence(f"Timed: {timed}", shown=View.BRIEF)
    yield from only(View.BRIEF, *_skipped_parts(found))
    if found.skipped:
        count = wording.counted(len(found.skipped), _kind(found))
        yield Sentence(f"{count} could not be measured; see Skipped below.", shown=View.DETAIL)
    yield from map(Sentence, found.notes)
    yield from sections.warnings(found.cautions[:_WARNINGS_IN_BRIEF])
    if others := found.cautions[_WARNINGS_IN_BRIEF:]:
        yield from only(View.DETAIL, *sections.warnings(others))
        count = wording.counted(len(others), "more warning")
        yield Sentence(f"--verbose shows {count}.", shown=View.BRIEF)
    yield from sections.next_steps(found.next_steps, found.resume_command)
    searched = {one.benchmark for one in found.changes} | {one.benchmark for one in found.ranges}
    # With --all the page has the timelines instead, and a post has no room for so many sides.
    view = View.VERBOSE if found.all else View.DETAIL
    for row in (row for row in found.rows if row.benchmark in searched):
        yield from only(view, Heading(row.benchmark), _plot(found, row))
    if found.skipped:
        yield from only(View.DETAIL, Heading("Skipped"), *_skipped_parts(found))
    if searched:
        method = Sentence(_METHOD_OF_ALL if found.all else _METHOD, "soft")
        yield from only(View.DETAIL, Heading("Method"), method)
    # Each commit is work of its own, so that entry would only list the commits again.
    facts = {key: text for key, text in found.setup.items() if key != "work" or not found.commits}
    yield from sections.setup(facts | {"run": found.run}, found.commands)


def _kind(found: BisectionReport) -> str:
    """Returns the noun for one of the sides."""
    return "commit" if found.commits else "side"


def _described(found: BisectionReport, sides: list[str]) -> list[list[str]]:
    """Returns a table of what is known of these sides, with no empty column."""
    columns = {
        _kind(found): sides,
        "tag": [", ".join(found.tags.get(side, ())) for side in sides],
        "date": [found.dates.get(side, "") for side in sides],
        "subject": [found.commits[side].subject if found.commits else "" for side in sides],
    }
    filled = ([name, *cells] for name, cells in columns.items() if any(cells))
    return [list(line) for line in zip(*filled, strict=True)]


def _coverage(found: BisectionReport) -> str:
    """Returns how much of the range was measured, and so how short a stretch can be missed."""
    kind, rows = _kind(found), [row for row in found.rows if row.points] or found.rows
    measured = {point.side for row in rows for point in row.points}
    gap = min(row.longest_gap for row in rows)
    said = f"Measured {len(measured)} of {len(found.sides)} {kind}s."
    if gap:
        said += f" A change that lasts for {wording.counted(gap, kind)} or fewer can be missed."
    if worse := [row for row in rows if row.longest_gap > gap]:
        most = wording.counted(max(row.longest_gap for row in worse), kind)
        names = wording.listed([row.benchmark for row in worse])
        said += f" In {names}, one that lasts for up to {most} can be missed."
    return said


def _skipped_parts(found: BisectionReport) -> Iterator[Part]:
    in_order = (side for side in found.sides if side in found.skipped)
    groups = list(wording.grouped(in_order, found.skipped.__getitem__).items())
    for number, (why, sides) in enumerate(groups):
        shown = View.ALWAYS if number < _REASONS_IN_BRIEF else View.DETAIL
        yield Sentence(f"Skipped {', '.join(sides)}: {wording.plain(why)}", shown=shown)
    if others := [side for _, sides in groups[_REASONS_IN_BRIEF:] for side in sides]:
        yield Sentence(f"Skipped for other reasons: {', '.join(others)}.", shown=View.BRIEF)


def _changes_of(found: BisectionReport, row: BisectedRow) -> list[ConfirmedChange]:
    return [change for change in found.changes if change.benchmark == row.benchmark]


def _steps_of(found: BisectionReport, row: BisectedRow) -> list[Range]:
    return [
        Range(c.benchmark, c.last_unchanged, c.first_changed, c.ratio, c.low, c.high)
        for c in _changes_of(found, row)
    ]


def _cells(found: BisectionReport, row: BisectedRow, step: Range, remark: str = "") -> list[str]:
    """Returns the sides, the values and the change of one line of the main table."""
    before = next((point.value for point in row.points if point.side == step.start), None)
    values = quantities.values(before, before and before * step.ratio, row.unit)
    said = wording.change(step, row, found.threshold)
    if row.outcome in ("same", "unsure"):
        said = f"{row.outcome}: {wording.interval(step, row, found.threshold)}"
    return [f"{step.start} to {step.end}", values, f"{said}; {remark}" if remark else said]


def _first_change_lines(found: BisectionReport, row: BisectedRow) -> Iterator[list[str]]:
    """Yields a row's lines of the main table.

    First comes the change that was found, followed by other real changes, or else the range that is
    left. The change from end to end comes last, unless it is one of those.
    """
    name, outcome, steps = row.benchmark, _OUTCOMES.get(row.outcome, ""), _steps_of(found, row)
    steps += row.other_changes if steps else (r for r in found.ranges if r.benchmark == name)
    if row.ends and (row.ends.start, row.ends.end) not in [(s.start, s.end) for s in steps]:
        steps.append(row.ends)
    if not steps:
        yield [name, "-", "-", outcome or "too few rounds"]
    for number, step in enumerate(steps):
        yield ["" if number else name, *_cells(found, row, step, "" if number else outcome)]


def _history_lines(found: BisectionReport, row: BisectedRow) -> Iterator[list[str]]:
    """Yields a row's lines of the main table: what happened in order, and then the whole range."""
    place = found.sides.index
    lines = {(s.start, s.end): _cells(found, row, s) for s in _steps_of(found, row)}
    why = _OUTCOMES["zero" if row.outcome == "zero" else "noise"]
    for start, end in row.unsettled:
        lines[start, end] = [f"{start} to {end}", "-", why if row.outcome == "zero" else "unsure"]
    for left in (left for left in found.ranges if left.benchmark == row.benchmark):
        remark = _OUTCOMES["gradual"] if _is_gradual(found, row, left) else why
        lines[left.start, left.end] = _cells(found, row, left, remark)
    in_order = [lines[pair] for pair in sorted(lines, key=lambda pair: place(pair[0]))]
    if row.ends and (row.ends.start, row.ends.end) not in lines:
        in_order.append(_cells(found, row, row.ends, "in all" if lines else ""))
    for number, cells in enumerate(in_order or [["-", "-", _OUTCOMES["failed"]]]):
        yield ["" if number else row.benchmark, *cells]


def _why_unmeasured(found: BisectionReport, row: BisectedRow, side: str) -> str:
    return "skipped" if side in found.skipped else "failed" if side in row.failed_on else ""


def _label(found: BisectionReport, side: str) -> str:
    return f"{side} (pre-release)" if side in found.prereleases else _with_tag(found, side)


def _plot(found: BisectionReport, row: BisectedRow) -> Plot:
    """Returns the plot of one row, with each side against the first end."""
    scale, points = plots.scale(row.points, found.threshold), {p.side: p for p in row.points}
    named = {change.first_changed: change.ratio for change in _changes_of(found, row)}
    is_higher_right = row.higher_is_better or row.direction_assumed
    lines = []
    for side in found.sides:
        why = _why_unmeasured(found, row, side)
        if found.commits and not (why or side in points):  # omit the untested commits
            continue
        line = plots.PlotLine(_label(found, side), [why, ""], None)
        if point := points.get(side):
            said = wording.change(point, row, found.threshold)
            cells = [
                quantities.quantity(point.value, row.unit),
                "" if point is row.points[0] else said,
            ]
            mark = plots.mark(named[side], is_higher_right) if side in named else ""
            line = plots.PlotLine(line.label, cells, scale.places(point, is_higher_right), mark)
        lines.append(line)
    heading = [_kind(found), "value", f"against {row.points[0].side}"]
    ends = ("lower", "higher") if row.direction_assumed else ("slower", "faster")
    return Plot(scale, lines, heading, in_letters=True, ends=ends)


def _timelines(found: BisectionReport) -> Iterator[Part]:
    """Yields the page's chart of each row along the sides. The rows that changed come first."""
    changed = {one.benchmark for one in found.changes} | {one.benchmark for one in found.ranges}
    rows = sorted(found.rows, key=lambda row: row.benchmark not in changed)
    x = {side: sweeps.x_at(at / (len(found.sides) - 1)) for at, side in enumerate(found.sides)}
    labels = _time_labels(found, x)
    if charts := [_timeline(found, row, x, labels) for row in rows if row.points]:
        legend = Sentence(_TIMELINE_LEGEND.format(_kind(found)), "soft")
        yield from only(View.PAGE, Sweep(f"{_kind(found)}s in order", [], charts, "Values"), legend)


def _time_labels(found: BisectionReport, x: dict[str, float]) -> list[TimeLabel]:
    """Returns the labels that fit on the axis. The ends come first, and then the tags."""
    wanted = [found.sides[0], found.sides[-1], *(side for side in found.tags if side in x)]
    wanted += found.sides if not found.commits or len(wanted) == 2 else ()
    side_at = {x[side]: side for side in reversed(wanted)}

    def name(side: str) -> str:
        text = (found.tags.get(side) or [side])[0]
        return (
            text
            if len(text) <= _LABEL_LENGTH
            else f"\N{HORIZONTAL ELLIPSIS}{text[1 - _LABEL_LENGTH :]}"
        )

    texts = [(x[side], max(name(side), found.dates.get(side, ""), key=len)) for side in wanted]
    narrow = sweeps.fitting(texts)
    return [
        TimeLabel(at, name(side_at[at]), found.dates.get(side_at[at], ""), (at, text) not in narrow)
        for at, text in sweeps.fitting([*narrow, *texts], sweeps.LETTER_IF_WIDE)
    ]


def _timeline(
    found: BisectionReport, row: BisectedRow, x: dict[str, float], labels: list[TimeLabel]
) -> Chart:
    """Returns one row's chart. A side that could not be measured breaks its curve."""
    first, points = row.points[0], {point.side: point for point in row.points}
    values = {}
    for side in found.sides:
        if point := points.get(side):
            interval = (
                None if point is first else (first.value * point.low, first.value * point.high)
            )
            text = f"{quantities.quantity(point.value, row.unit)} at {_in_full(found, side)}"
            values[side] = ChartValue(point.value, interval, "the first", text)
        elif why := _why_unmeasured(found, row, side):
            values[side] = ChartValue(None, remark=why)
    cells = ["value (95% interval)", *(one.in_words(row.unit) for one in values.values())]
    described = _described(found, list(values))
    table = [[side, cell, *rest] for (side, *rest), cell in zip(described, cells, strict=True)]
    curve = [(x[side], value) for side, value in values.items()]
    changes = _changes_of(found, row)
    captions = [
        f"{_in_full(found, one.first_changed)}"
        + (f", or one of the {len(one.untested)} untested before it" if one.untested else "")
        + f": {wording.factor(one.ratio, row)}"
        for one in changes
    ]
    marks = _numbered([x[one.first_changed] for one in changes])
    chart = sweeps.chart(row.benchmark, row, first.value, [curve], table)
    return chart._replace(timeline=Timeline(labels, marks, captions))


def _numbered(places: Sequence[float]) -> plots.Labelled:
    """Numbers rising places from 1. Those too close for a label each share one, such as "2-3"."""
    groups: list[list[int]] = []
    for index, x in enumerate(places):
        if not groups or x - places[groups[-1][0]] > 3 * sweeps.LETTER:
            groups.append([])
        groups[-1].append(index)
    labels = {one[0]: f"{one[0] + 1}" + (f"-{one[-1] + 1}" if one[1:] else "") for one in groups}
    return [(x, labels.get(index, "")) for index, x in enumerate(places)]


def _in_full(found: BisectionReport, side: str) -> str:
    """Returns a side's name with its tag, date and subject, as far as it has them."""
    subject = found.commits[side].subject if found.commits else ""
    said = ", ".join(filter(None, [_label(found, side), found.dates.get(side)]))
    return f'{said}, "{subject}"' if subject else said
