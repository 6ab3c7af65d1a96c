"""What `explain` found."""

import msgspec

from twinbench.model import FORMAT
from twinbench.model.budget import THRESHOLD
from twinbench.model.explain_plan import ExplainPlan
from twinbench.report import advice, checks, from_results, wording
from twinbench.report.cautions import Caution
from twinbench.report.comparison import Command
from twinbench.results import pooling
from twinbench.results.run import Run
from twinbench.sources.folder import mark
from twinbench.stats import estimates
from twinbench.stats.estimates import Estimate


class Effect(msgspec.Struct, frozen=True):
    """A part of one benchmark's change. Like the whole, it is the side over the baseline."""

    benchmark: str
    setting: str
    ratio: float
    low: float
    high: float
    share: float  # of the whole change, in logs
    higher_is_better: bool


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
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
    cautions: list[Caution] = []
    threshold: float
    setup: dict[str, str]
    commands: list[Command]
    run: str = ""
    resume_command: str = ""  # gives this report again; not in the JSON


def of(plan: ExplainPlan, found: dict[tuple[int, str], Estimate], run: Run | None) -> Explanation:
    """`found` has the real effects, by the setting's index and the row."""
    results = pooling.from_runs([run] if run else [])
    cautions = list(checks.of_measuring(results, "The variants were"))
    answer = Explanation(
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
