"""The report of `explain`.

`build_report` turns the measured effects of settings into an `ExplanationReport`, which is plain
data and is also the JSON. `report_parts` puts that into words, for twinbench.report.formats to
render.
"""

import math
import statistics
from collections.abc import Iterator, Sequence

import msgspec

from twinbench.model import FORMAT
from twinbench.model.options import THRESHOLD
from twinbench.model.search_plans import ExplainPlan
from twinbench.model.sides import Side
from twinbench.model.suite import COMMAND, Metric
from twinbench.report import (
    advice,
    checks,
    conclusion,
    exports,
    from_results,
    plots,
    quantities,
    sections,
    wording,
)
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.parts import Heading, Part, Plot, Sentence, View, only
from twinbench.report.warnings import ReportWarning
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.results.run import Run
from twinbench.search import shared_parts
from twinbench.search.shared_parts import SHORT, TableEntry
from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate
from twinbench.work import mark

_METHOD = (
    "The settings were switched from one side's values to the other's, each on top of those before "
    "it. A setting is named only if new rounds confirmed its effect. Where two settings matter "
    "only together, the later one is named. The amounts add up to the whole change."
)
# A short view names this many of the settings that had no effect, or could not be switched.
_MOST_LISTED = 4


class Effect(msgspec.Struct, frozen=True):
    """One row's change, or a part of it, as a ratio of the side to the baseline."""

    benchmark: str
    setting: str
    ratio: float
    low: float
    high: float
    # Its fraction of the whole change, in logs.
    share: float
    higher_is_better: bool


class ExplainedRow(msgspec.Struct, frozen=True):
    """One row's effects, with what it takes to put them into words."""

    metric: Metric
    whole: Effect
    causes: list[Effect]  # in the order that leads from the baseline to the side
    rest: Effect
    baseline_value: float | None  # None if no sample of the row succeeded


class ExplanationReport(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that `explain` found."""

    format: int = FORMAT
    generator: str = mark.GENERATOR
    baseline: str
    side: str
    summary: str = ""
    # The real effects of single settings.
    causes: list[Effect] = []
    # Each row's whole change, which was to be explained.
    changes: list[Effect] = []
    # What is left of each row's change once its causes are taken out.
    unexplained: list[Effect] = []
    # The settings that were tried one by one.
    switched: list[str] = []
    # The differences between the sides that could not be tried.
    not_switched: list[str] = []
    # The warnings, each as one text. `cautions` has the same ones as structured data.
    warnings: list[str] = []
    cautions: list[ReportWarning] = []
    threshold: float
    setup: dict[str, str]
    commands: list[BenchmarkCommand]
    run: str = ""
    # The fields from here on are not in the JSON.
    resume_command: str = ""  # the command that prints this report again
    next_steps: list[str] = []
    rows: list[ExplainedRow] = []  # empty if nothing was measured


def as_json(found: ExplanationReport) -> str:
    fields = msgspec.structs.asdict(found)
    del fields["next_steps"], fields["rows"]
    return exports.as_json(fields)


def build_report(
    plan: ExplainPlan, real_effects: dict[tuple[int, str], Estimate], run: Run | None, ran_out: bool
) -> ExplanationReport:
    """Returns the report on an explanation. `run` is None if nothing was measured.

    The keys of `real_effects` are a setting's index in the plan and a row's name. The unexplained
    rest assumes that the effects are independent, and that their ratios multiply.
    """
    results = pooling.from_runs([run] if run else [])
    warnings = list(checks.measurement_warnings(results, "The sides were"))
    answer = ExplanationReport(
        baseline=plan.baseline,
        side=plan.side,
        switched=[setting.name for setting in plan.settings],
        not_switched=plan.not_switched,
        warnings=list(map(str, warnings)),
        cautions=warnings,
        threshold=run.plan.threshold if run else THRESHOLD,
        setup=from_results.setup_of_search(results),
        commands=from_results.commands(results),
        run=run.plan.id if run else "",
        resume_command=advice.resume_command(run) if run else "",
        next_steps=list(_more_time(run, plan)) if run and ran_out else [],
    )
    metrics = {m.name: m for item in run.suite.benchmarks for m in item.rows()} if run else {}
    for change in plan.changes:
        benchmark, higher_is_better = change.benchmark, change.higher_is_better
        whole = Estimate(*change.whole)
        parts = {
            plan.settings[index].name: -part if plan.backwards else part
            for (index, row), part in sorted(real_effects.items())
            if row == benchmark
        }
        rest = estimates.total([whole, *(-part for part in parts.values())])
        for effects, named in (
            (answer.changes, {"(the whole change)": whole}),
            (answer.causes, parts),
            (answer.unexplained, {"(unexplained)": rest}),
        ):
            for name, part in named.items():
                numbers = part.ratio, *part.interval(), part.value / whole.value
                effects.append(Effect(benchmark, name, *numbers, higher_is_better))
        if run and (metric := metrics.get(benchmark)):  # the run may have had to skip the row
            causes = [one for one in answer.causes if one.benchmark == benchmark]
            value = _first_sides_value(run, results, benchmark)
            if plan.backwards:
                causes, value = causes[::-1], value and value / whole.ratio
            row = ExplainedRow(metric, answer.changes[-1], causes, answer.unexplained[-1], value)
            answer.rows.append(row)
    drafts = (list(_sentences(answer, plan, *detail)) for detail in shared_parts.DETAILS)
    return msgspec.structs.replace(answer, summary=conclusion.first_that_fits(drafts))


def _first_sides_value(run: Run, results: Results, row: str) -> float | None:
    """Returns a row's typical value before any setting was switched, if it has one."""
    names = [side.name for side in run.plan.sides[:1]]
    medians = [value for side in results.sides if side.name in names for value in side.medians(row)]
    return statistics.median(medians) if medians else None


def _more_time(run: Run, plan: ExplainPlan) -> Iterator[str]:
    flags = advice.longer_search_flags(run, len(plan.settings) + 1)
    if "--max-rounds" not in flags:  # `explain` has no such flag
        lead = "The search ran out of time. To continue it"
        yield from advice.suggest_resuming(lead, run, *flags)


def _sentences(
    found: ExplanationReport, plan: ExplainPlan, most: int, longest: int
) -> Iterator[str]:
    """Yields the conclusion: the largest changes with their causes, and a count of the others."""

    def quoted(name: str, settings: Side) -> str:
        title = settings.work.title if settings.work else ""
        said = f"'{wording.shortened(name, longest)}'"
        return said if title in name else f"{said} ({wording.shortened(title, longest)})"

    old, new = (plan.target, plan.start) if plan.backwards else (plan.start, plan.target)
    baseline, side = quoted(found.baseline, old), quoted(found.side, new)
    rows = sorted(found.rows, key=lambda row: -abs(math.log(row.whole.ratio)))
    explained = [row for row in rows if any(cause.share > 0 for cause in row.causes)]
    by_causes = wording.grouped(explained, lambda row: tuple(one.setting for one in row.causes))
    groups = list(by_causes.values())
    for number, (row, *others) in enumerate(groups[:most]):
        factor, name = wording.factor(row.whole.ratio, row.metric), row.metric.name
        said = f"It is {factor}" if number else f"{side} is {factor} than {baseline}"
        where = "" if name == COMMAND else f" in {wording.shortened(name, longest)}"
        yield f"{said}{where}, {_because(row, found.threshold, most, longest)}."
        if others:
            yield f"{shared_parts.another(len(others))} changed for the same reason."
    if count := sum(map(len, groups[most:])):
        yield f"The table has the causes in {wording.counted(count, 'more row')}."
    named = {row.metric.name for row in explained}
    if left := [change.benchmark for change in found.changes if change.benchmark not in named]:
        where = "" if left == [COMMAND] else f" in {shared_parts.row_count(left, longest)}"
        what = "the change" if named else f"the difference between {baseline} and {side}"
        if found.next_steps:
            yield f"No cause was found yet for {what}{where}."
            return
        yield f"No cause was found for {what}{where}."
        if found.not_switched:
            yield "It may be something that could not be switched."
        elif not found.switched:
            yield "There was no setting to switch."


def _because(row: ExplainedRow, threshold: float, most: int, longest: int) -> str:
    """Returns a row's causes as a clause, such as "partly because of the kernel (2.00x slower)"."""
    rest, band = row.rest, verdict.band(threshold)
    is_partial = rest.share > 0 and max(math.log(rest.low), -math.log(rest.high)) > band

    def listed(causes: Sequence[Effect]) -> str:
        names = []
        for cause in sorted(causes, key=lambda one: -abs(one.share)):
            name = "the kernel" if cause.setting == "kernel" else cause.setting
            if name.startswith("without "):
                name = f"the absence of {name.removeprefix('without ')}"
            size = f" ({wording.factor(cause.ratio, row.metric)})"
            names.append(
                wording.shortened(name, longest) + size * bool(is_partial or row.causes[1:])
            )
        return wording.listed(names, most)

    said = f"{'partly ' * is_partial}because of {listed([c for c in row.causes if c.share > 0])}"
    opposed = [cause for cause in row.causes if cause.share < 0]
    return f"{said}, and despite {listed(opposed)}" if opposed else said


def report_parts(found: ExplanationReport) -> Iterator[Part]:
    """Yields all the parts of the report, for every view."""
    title = f"Explanation: {found.side} against {found.baseline}"
    yield from sections.opening(title, found.summary)
    scale = plots.scale([*found.changes, *found.causes, *found.unexplained], found.threshold)
    entries, plotted = [], []
    for row in found.rows:
        name, lines = row.metric.name, list(_lines(row, scale))
        cells = [[line.label, *line.cells] for line in lines]
        entries.append(TableEntry(name, cells, abs(math.log(row.whole.ratio))))
        lower, higher = wording.way(0.5, row.metric), wording.way(2, row.metric)
        ends = (lower, higher) if row.metric.higher_is_better else (higher, lower)
        plotted += [Heading(name)] * (name != COMMAND) + [Plot(scale, lines, ends=ends)]
    if entries:
        yield from shared_parts.main_table(["cause", wording.CHANGE, "amount"], entries, ~View.PAGE)
        yield from only(View.PAGE, *plotted)
    causes = {cause.setting for cause in found.causes}
    idle = [setting for setting in found.switched if setting not in causes]
    yield from _list_parts(f"No effect was found{' yet' * bool(found.next_steps)} for", idle)
    yield from _list_parts("Could not be switched:", list(map(wording.plain, found.not_switched)))
    yield from shared_parts.machine(found.setup)
    yield from sections.warnings(found.cautions)
    yield from sections.next_steps(found.next_steps, found.resume_command)
    if found.run:
        yield from only(View.DETAIL, Heading("Method"), Sentence(_METHOD, "soft"))
        yield from sections.setup(found.setup | {"run": found.run}, found.commands)


def _lines(row: ExplainedRow, scale: plots.Scale) -> Iterator[plots.PlotLine]:
    """Yields a line for each cause, one for the rest, and one for the whole change.

    Each has its ratio, and its amount in the row's unit. Ratios multiply, so a cause acts on the
    value that the causes before it have left. Then the amounts add up.
    """
    named = {cause.setting: cause for cause in row.causes} | {"not explained": row.rest}
    if row.causes:
        named["in all"] = row.whole
    amounts = ["-"] * len(named)
    if row.baseline_value:
        value = row.baseline_value
        total, parts = value * (row.whole.ratio - 1), []
        for cause in row.causes:
            parts.append(value * (cause.ratio - 1))
            value *= cause.ratio
        amounts = quantities.adding_up(parts, total, row.metric.unit)[: len(named)]
        amounts[-1] += f", from {quantities.quantity(row.baseline_value, row.metric.unit)}"
    for (label, one), amount in zip(named.items(), amounts, strict=True):
        said = wording.change(one, row.metric, scale.threshold)
        if math.isclose(one.low, 1) and math.isclose(one.high, 1):  # exact counts leave no rest
            said = "no change"
        mark = "" if one is row.rest else plots.mark(one.ratio, one.higher_is_better)
        yield plots.PlotLine(label, [said, amount], scale.places(one, one.higher_is_better), mark)


def _list_parts(lead: str, items: Sequence[str]) -> Iterator[Part]:
    """Yields a sentence that lists some items. In a short view, it names only the first few."""
    if items:
        whole = Sentence(f"{lead} {wording.listed(items, len(items)).rstrip('.')}.")
        if items[_MOST_LISTED:]:
            yield Sentence(f"{lead} {wording.listed(items, _MOST_LISTED)}.", shown=SHORT)
        yield from only(View.DETAIL if items[_MOST_LISTED:] else View.ALWAYS, whole)
