"""An explanation as parts."""

from collections.abc import Iterator

from twinbench.report import plots, sections, wording
from twinbench.report.explanation import Explanation
from twinbench.report.parts import Heading, Part, Plot, Sentence, Table, View, only

_METHOD = (
    "Settings were switched from one side's value to the other's, and measured in rounds of their "
    "own. A setting is named only if its effect is real. A share is of the whole change, in logs."
)


def of(found: Explanation) -> Iterator[Part]:
    yield from sections.opening(
        f"Explanation: {found.side} against {found.baseline}", found.summary
    )
    effects = [*found.changes, *found.causes, *found.unexplained]
    scale, table = plots.scale(effects, found.threshold), []
    for name, own in wording.grouped((one.benchmark, one) for one in effects).items():
        lines: list[plots.Line] = []
        for one in own:
            said, share = (
                wording.change(one, one.higher_is_better, found.threshold),
                f"{one.share:.0%}",
            )
            mark = "" if one in found.unexplained else wording.way(one.ratio, one.higher_is_better)
            places = scale.places(one, one.higher_is_better)
            table.append(["" if lines else name, one.setting, said, share])
            lines.append(plots.Line(one.setting, [said, f"{share} of the change"], places, mark))
        yield from only(View.PAGE, Heading(name), Plot(scale, lines))
    yield Table([["benchmark", "setting", wording.CHANGE, "share"], *table], shown=~View.PAGE)
    causes = {cause.setting for cause in found.causes}
    if idle := [setting for setting in found.switched if setting not in causes]:
        yield Sentence(f"Switched, with no effect shown: {', '.join(idle)}")
    if found.not_switched:
        yield Sentence(f"Could not be switched: {wording.plain('; '.join(found.not_switched))}")
    yield from sections.warnings(found.cautions)
    if found.run:
        yield from sections.next_steps([], f"explain --resume {found.run}")
        yield from only(View.DETAIL, Heading("Method"), Sentence(_METHOD, "soft"))
        yield from sections.setup(found.setup | {"run": found.run}, found.commands)
