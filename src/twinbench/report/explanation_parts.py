"""An explanation as parts."""

from collections.abc import Iterator

from twinbench.report import plots, sections, wording
from twinbench.report.explanation import Explanation
from twinbench.report.parts import Heading, Part, Plot, Sentence, View, only

_METHOD = (
    "Settings were switched from one side's value to the other's, and measured in rounds of their "
    "own. A setting is named only if its effect is real. A share is of the whole change, in logs."
)


def of(found: Explanation) -> Iterator[Part]:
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
            lines.append(plots.Line(f"{one.benchmark}: {one.setting}", cells, places, mark))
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
