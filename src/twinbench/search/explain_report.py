"""What `explain` found."""

from collections.abc import Iterator

import msgspec

from twinbench.model import FORMAT
from twinbench.model.options import THRESHOLD
from twinbench.model.search_plans import ExplainPlan
from twinbench.report import advice, checks, from_results, plots, sections, wording
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.parts import Heading, Part, Plot, Sentence, View, only
from twinbench.report.warnings import ReportWarning
from twinbench.results import pooling
from twinbench.results.run import Run
from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate
from twinbench.work import mark

# --------------------------------------------------------------------------------------------------
# What `explain` found.


class Effect(msgspec.Struct, frozen=True):
    """A part of one benchmark's change. Like the whole, it is the side over the baseline."""

    benchmark: str
    setting: str
    ratio: float
    low: float
    high: float
    share: float  # of the whole change, in logs
    higher_is_better: bool


class ExplanationReport(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    generator: str = mark.GENERATOR
    baseline: str
    side: str
    summary: str = ""
    causes: list[Effect] = []
    changes: list[Effect] = []
    unexplained: list[Effect] = []
    switched: list[str] = []
    not_switched: list[str] = []
    warnings: list[str] = []
    cautions: list[ReportWarning] = []
    threshold: float
    setup: dict[str, str]
    commands: list[BenchmarkCommand]
    run: str = ""
    resume_command: str = ""  # gives this report again; not in the JSON


def build_report(
    plan: ExplainPlan, found: dict[tuple[int, str], Estimate], run: Run | None
) -> ExplanationReport:
    """`found` has the real effects, by the setting's index and the row."""
    results = pooling.from_runs([run] if run else [])
    cautions = list(checks.of_measuring(results, "The variants were"))
    answer = ExplanationReport(
        baseline=plan.baseline,
        side=plan.side,
        switched=[setting.name for setting in plan.settings],
        not_switched=plan.not_switched,
        warnings=list(map(str, cautions)),
        cautions=cautions,
        threshold=run.plan.threshold if run else THRESHOLD,
        setup=from_results.setup_of_search(results),
        commands=from_results.commands(results),
        run=run.plan.id if run else "",
        resume_command=advice.resume_command(run) if run else "",
    )
    for change in plan.changes:
        benchmark, higher_is_better = change.benchmark, change.higher_is_better
        whole = Estimate(*change.whole)
        parts = {
            plan.settings[index].name: -part if plan.backwards else part
            for (index, row), part in sorted(found.items())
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
    causes = [f"{one.setting} ({one.share:.0%} of {one.benchmark})" for one in answer.causes]
    said = wording.listed(causes, 3) if causes else "no setting showed an effect"
    summary = f"Why '{plan.side}' differs from '{plan.baseline}': {said}."
    return msgspec.structs.replace(answer, summary=summary)


# --------------------------------------------------------------------------------------------------
# An explanation as parts.


_METHOD = (
    "Settings were switched from one side's value to the other's, and measured in rounds of their "
    "own. A setting is named only if its effect is real. A share is of the whole change, in logs."
)


def report_parts(found: ExplanationReport) -> Iterator[Part]:
    yield from sections.opening(
        f"Explanation: {found.side} against {found.baseline}", found.summary
    )
    effects = [*found.changes, *found.causes, *found.unexplained]
    scale, lines = plots.scale(effects, found.threshold), []
    for own in wording.grouped(effects, lambda one: one.benchmark).values():
        for one in own:
            said = wording.change(one, one.higher_is_better, found.threshold)
            cells = [said, f"{one.share:z.0%} of the change"]
            mark = "" if one in found.unexplained else wording.way(one.ratio, one.higher_is_better)
            places = scale.places(one, one.higher_is_better)
            lines.append(plots.PlotLine(f"{one.benchmark}: {one.setting}", cells, places, mark))
    if lines:
        yield Plot(scale, lines, ["setting", wording.CHANGE, "share"])
    causes = {cause.setting for cause in found.causes}
    if idle := [setting for setting in found.switched if setting not in causes]:
        yield Sentence(f"Switched, with no effect shown: {', '.join(idle)}")
    if found.not_switched:
        yield Sentence(f"Could not be switched: {wording.plain('; '.join(found.not_switched))}")
    yield from sections.warnings(found.cautions)
    if found.run:
        yield from sections.next_steps([], found.resume_command)
        yield from only(View.DETAIL, Heading("Method"), Sentence(_METHOD, "soft"))
        yield from sections.setup(found.setup | {"run": found.run}, found.commands)
