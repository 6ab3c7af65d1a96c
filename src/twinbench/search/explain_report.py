"""The report of `explain`.

`build_report` turns the measured effects of settings into an `ExplanationReport`, which is plain
data and is also the JSON. `report_parts` puts that into words, for twinbench.report.formats to
render.
"""

from collections.abc import Iterator

import msgspec

from twinbench.model import FORMAT
from twinbench.model.options import THRESHOLD
from twinbench.model.search_plans import ExplainPlan
from twinbench.model.suite import Metric
from twinbench.report import advice, checks, from_results, plots, sections, wording
from twinbench.report.comparison import BenchmarkCommand
from twinbench.report.parts import Heading, Part, Plot, Sentence, View, only
from twinbench.report.warnings import ReportWarning
from twinbench.results import pooling
from twinbench.results.run import Run
from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate
from twinbench.work import mark

_METHOD = (
    "Settings were switched from one side's value to the other's, and measured in rounds of their "
    "own. A setting is named only if its effect is real. A share is of the whole change, in logs."
)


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
    # The command that prints this report again. It is not in the JSON.
    resume_command: str = ""


def build_report(
    plan: ExplainPlan, real_effects: dict[tuple[int, str], Estimate], run: Run | None
) -> ExplanationReport:
    """Returns the report on an explanation. `run` is None if nothing was measured.

    The keys of `real_effects` are a setting's index in the plan and a row's name. The unexplained
    rest assumes that the effects are independent, and that their ratios multiply.
    """
    results = pooling.from_runs([run] if run else [])
    warnings = list(checks.measurement_warnings(results, "The variants were"))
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
    )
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
    causes = [f"{one.setting} ({one.share:.0%} of {one.benchmark})" for one in answer.causes]
    said = wording.listed(causes, 3) if causes else "no setting showed an effect"
    summary = f"Why '{plan.side}' differs from '{plan.baseline}': {said}."
    return msgspec.structs.replace(answer, summary=summary)


def report_parts(found: ExplanationReport) -> Iterator[Part]:
    """Yields all the parts of the report, for every view."""
    yield from sections.opening(
        f"Explanation: {found.side} against {found.baseline}", found.summary
    )
    effects = [*found.changes, *found.causes, *found.unexplained]
    scale, lines = plots.scale(effects, found.threshold), []
    for own in wording.grouped(effects, lambda one: one.benchmark).values():
        for one in own:
            said = wording.change(
                one,
                Metric(
                    one.benchmark, "ops/s" if one.higher_is_better else "s", one.higher_is_better
                ),
                found.threshold,
            )
            cells = [said, f"{one.share:z.0%} of the change"]
            mark = "" if one in found.unexplained else plots.mark(one.ratio, one.higher_is_better)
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
