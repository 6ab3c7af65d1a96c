"""Reports for a terminal."""

import statistics

from twinbench import backends
from twinbench.model.run_data import MIN_ROUNDS
from twinbench.report import from_results, host_wording, wording
from twinbench.report.comparison import Comparison, Measurement, Row
from twinbench.report.explanation import Explanation
from twinbench.report.layout import Page
from twinbench.results.run import Run
from twinbench.stats import outlook

_SIDES_ABREAST = 2


def render(comparison: Comparison, encoding: str = "utf-8") -> str:
    page = Page(encoding)
    for paragraph in (*wording.alerts(comparison), comparison.summary):
        page.say(paragraph)
        page.gap()
    names = [side.name for side in comparison.sides]
    if not comparison.hosts:
        page.say("Typical value, and the range of all samples")
        for start in range(0, len(names), _SIDES_ABREAST):
            page.table(wording.measurements(comparison, names[start : start + _SIDES_ABREAST]))
            page.gap()
    for title, table in (
        *host_wording.disagreements(comparison),
        *wording.verdicts(comparison).items(),
        *host_wording.tables(comparison),
    ):
        page.say(title)
        page.table(table)
        page.gap()
    method = [wording.method(comparison)] if comparison.comparisons else []
    for paragraph in (*comparison.next_steps, *method):
        page.say(paragraph)
        page.gap()
    if len(table := wording.differences(comparison)) > 1:
        page.say("What differed")
        for start in range(1, len(table[0]), _SIDES_ABREAST + 1):
            page.table([[row[0], *row[start : start + _SIDES_ABREAST + 1]] for row in table])
            page.gap()
    for note in (*wording.same_values(comparison), *comparison.notes):
        page.say(note)
    page.gap()
    page.table([list(pair) for pair in wording.setup(comparison)], heading=False)
    page.gap()
    if comparison.commands:
        page.say("Commands")
        page.table(
            [
                ["", "" if number else command.benchmark, line]
                for command in comparison.commands
                for number, line in enumerate(wording.script(command))
            ],
            heading=False,
        )
        page.gap()
    for warning in wording.warnings(comparison):
        page.say(warning, "Warning: ")
    page.gap()
    for line in wording.runs(comparison):
        page.say(line)
    return str(page)


def before_upgrade(comparison: Comparison, run: Run, way_back: str, encoding: str) -> str:
    """After a one-sided run. More rounds of this version cannot be had once it is gone."""
    kind = backends.named(run.plan.sides[0].backend)
    page = Page(encoding)
    upgraded = any(item.field == kind.fields.version for item in comparison.differences)
    side = next(side for side in comparison.sides if run.plan.id in side.runs)
    if len(side.runs) > 1 or (len(comparison.runs_used) > 1 and not upgraded):
        page.say(f"The {kind.fields.product} version has not changed since an earlier run.")
        page.gap()
    page.say("For an upgrade: the smallest change that this baseline is likely to detect")
    own = [item for item in comparison.measurements if item.side == side.name]
    rows = [[item.benchmark, _reach(item, comparison.threshold, len(own))] for item in own]
    page.table([["benchmark", "change"], *rows])
    page.gap()
    page.say("For a second sitting, restart Windows and run:")
    page.say(from_results.command(run), "    ")
    page.say(way_back)
    return str(page)


def _reach(item: Measurement, threshold: float, rows: int) -> str:
    medians = [statistics.median(one) for one in item.rounds if one]
    if len(medians) < MIN_ROUNDS:
        return f"none, with under {MIN_ROUNDS} rounds"
    if not all(medians):
        return "no percentage, since it is zero at times"
    return f"{outlook.smallest_detectable(medians, threshold, rows) - 1:.0%}"


def beside(author: Comparison, own: Comparison, encoding: str) -> str:
    """Sides are matched by their order, since two machines name them differently."""

    def by_position(comparison: Comparison) -> dict[tuple[int, str], Row]:
        names = [side.name for side in comparison.sides]
        return {(names.index(row.side), row.benchmark): row for row in comparison.comparisons}

    def cell(row: Row | None, threshold: float) -> str:
        if row is None:
            return "not compared yet"
        said = wording.verdict(row, threshold).partition(":")[0]
        return f"{wording.ratio(row.ratio)} ({wording.interval(row.low, row.high)}) {said}"

    page = Page(encoding)
    yours = by_position(own)
    for position, side in enumerate(author.sides[1:], 1):
        page.say(f"The author's ratios beside yours: {side.name} against {author.sides[0].name}")
        rows = [
            [row.benchmark, cell(row, author.threshold), cell(yours.get(key), own.threshold)]
            for key, row in by_position(author).items()
            if key[0] == position
        ]
        page.table([["benchmark", "the author's", "yours"], *rows])
        page.gap()
    if not author.comparisons:
        page.say("The author measured one side, so there are no ratios. The author's figures:")
        page.table(wording.measurements(author, [author.sides[0].name]))
    return str(page)


def explanation(found: Explanation, encoding: str) -> str:
    page = Page(encoding)
    page.say(f"Why {found.side} differs from {found.baseline}")
    for change in found.changes:
        page.gap()
        page.say(f"{change.benchmark}: {wording.factor(change.ratio, change.higher_is_better)}")
        rows = [
            [e.setting, wording.ratio(e.ratio), wording.interval(e.low, e.high), f"{e.share:.0%}"]
            for e in (change, *found.causes, *found.unexplained)
            if e.benchmark == change.benchmark
        ]
        page.table([["setting", "ratio", "95% interval", "share"], *rows])
    page.gap()
    causes = {cause.setting for cause in found.causes}
    if idle := [setting for setting in found.switched if setting not in causes]:
        page.say(f"Switched, with no effect shown: {', '.join(idle)}")
    for item in found.not_switched:
        page.say(item, "Could not be switched: ")
    for warning in found.warnings:
        page.say(warning, "Warning: ")
    return str(page)
