"""The words and tables that the text, Markdown and HTML reports share."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from twinbench.report.comparison import Command, Comparison, Measurement, Row
from twinbench.stats.verdict import REAL

Table = list[list[str]]  # its first row is the heading

NOT_SET = "(not set)"
NOT_ENFORCED = "(not enforced)"
DEPENDS = "it depends on the machine"
_DOUBTS = {
    "chance": ", but may be chance",
    "drift": ", but the speed drifted while it was measured",
    "machine": ", but a change in the machine could explain it",
}


def number(value: float) -> str:
    if value == 0:
        return "0"
    if not 1e-4 <= value < 1e12:
        return f"{value:.3e}"
    return f"{value:,.{max(0, 3 - math.floor(math.log10(value)))}f}"


def _brief(value: float) -> str:
    """Millions are shortened, so that two sides' ranges fit on one line."""
    return f"{number(value / 1e6)}M" if 1e6 <= value < 1e9 else number(value)


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def listed(items: Sequence[str], most: int = 5) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`."""
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def sides_were(names: Sequence[str]) -> str:
    quoted = ", ".join(f"'{name}'" for name in names)
    return f"Side {quoted} was" if len(names) == 1 else f"Sides {quoted} were"


def ratio(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if 0.01 <= value < 100 else f"{value:.3g}"


def interval(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{ratio(low)} to {ratio(high)}"


def factor(value: float, higher_is_better: bool) -> str:
    """Such as `1.61x faster`, the right way round for rates and for times."""
    size = max(value, 1 / value)
    word = "faster" if (value > 1) == higher_is_better else "slower"
    return f"{size:.{2 if size < 3 else 1}f}x {word}"


def _size(times: float, rounded: Callable[[float], int], threshold: float) -> str:
    """A factor of one or more, as a percentage where that is easier to read."""
    if times >= 1000:
        return "over 1000x"
    if times >= 2:
        return f"{rounded(times * 10) / 10:g}x"
    steps = 1 if threshold >= 2 and threshold % 1 == 0 else 10
    return f"{rounded(round((times - 1) * 100 * steps, 6)) / steps:g}%"


def known(low: float, high: float, higher_is_better: bool, threshold: float) -> str:
    """An interval in words. It is rounded outwards, so it never says more than is known."""
    worst, best = (low, high) if higher_is_better else (1 / high, 1 / low)
    if worst < 1 < best:
        slower, faster = (_size(end, math.ceil, threshold) for end in (1 / worst, best))
        return f"between {slower} slower and {faster} faster"
    least, most, word = (worst, best, "faster") if worst >= 1 else (1 / best, 1 / worst, "slower")
    ends = _size(least, math.floor, threshold), _size(most, math.ceil, threshold)
    return f"between {ends[0]} and {ends[1]} {word}"


def values(row: Row) -> str:
    if row.baseline_value is None or row.side_value is None:
        return row.unit
    if row.baseline_value == row.side_value:
        return f"{number(row.side_value)} {row.unit} on both sides"
    return f"from {number(row.baseline_value)} to {number(row.side_value)} {row.unit}"


def verdict(row: Row, threshold: float) -> str:
    if row.hosts_disagree:
        return (
            f"{row.verdict}, but by how much depends on the machine"
            if row.verdict in REAL
            else DEPENDS
        )
    if row.verdict in REAL and row.ratio:
        return factor(row.ratio, row.higher_is_better)
    if row.verdict == "same" and row.ratio:
        return f"same within {threshold:g}%"
    if row.verdict in ("failed", "too-few-rounds"):
        return f"{row.verdict}: {row.advice}"
    said = values(row)  # a zero has no ratio
    if row.low and row.high:
        said = known(row.low, row.high, row.higher_is_better, threshold)
    return f"{row.verdict}: {said}{_DOUBTS.get(row.unsure_because or '', '')}"


def outcome(row: Row, threshold: float) -> list[str]:
    """The cells for the ratio, its interval and the verdict. Hosts that disagree get no mean."""
    if row.hosts_disagree:
        return ["-", "-", verdict(row, threshold)]
    return [ratio(row.ratio), interval(row.low, row.high), verdict(row, threshold)]


def spread(item: Measurement) -> str:
    if item.typical is None or item.min is None or item.max is None:
        return "failed" if item.failures else "-"
    return f"{number(item.typical)} ({_brief(item.min)} - {_brief(item.max)})"


def better(item: Measurement | Row) -> str:
    word = "higher" if item.higher_is_better else "lower"
    return f"{word} (assumed)" if item.direction_assumed else word


def method(comparison: Comparison) -> str:
    rows = comparison.comparisons
    ways = {
        "samples that the sides took in turns" if row.paired else "each round's median"
        for row in rows
        if row.ratio
    }
    source = f", from {' or from '.join(sorted(ways))}" if ways else ""
    said = [
        f"A ratio is the side's typical value over the baseline's{source}. A difference is "
        f"claimed only if its whole 95% interval is beyond {comparison.threshold:g}% and it also "
        "stands out among all rows, so that at most 3% of reports on equal, interleaved sides "
        "claim anything."
    ]
    if comparison.hosts:
        said.append(
            "Each host's ratio is from its own sides, and its verdict is the one that it gets "
            "alone. A combined ratio is the mean for hosts like these, by a random-effects model."
        )
    if any(row.unsure_because == "chance" for row in rows):
        said.append(
            'A row that "may be chance" passes only the first test: with many rows, few rounds or '
            "repeated looks, noise alone gives such an interval now and then."
        )
    if any(row.ratio is None and row.side_value is not None for row in rows):
        said.append("A row with a zero has no ratio, so the difference of its means is judged.")
    return " ".join(said)


def alerts(comparison: Comparison) -> list[str]:
    """What a reader must know before any number."""
    changes = [change.warning for change in comparison.machine_changes]
    return [forced(comparison), *changes] if comparison.forced else changes


def warnings(comparison: Comparison) -> list[str]:
    """Those that are not among the alerts."""
    return [warning for warning in comparison.warnings if warning not in alerts(comparison)]


def script(command: Command) -> list[str]:
    """The lines of a benchmark's command, as they would be typed."""
    sizes = " ".join(f"{name}={shlex.quote(value)}" for name, value in command.sizes.items())
    lines = [f"export {sizes}"] if sizes else []
    if command.prepare or command.before:
        for when, text in ("once a round", command.prepare), ("before each sample", command.before):
            if text:
                lines += [f"# not measured, {when}:", *text.splitlines()]
        lines.append("# measured:")
    elif len(command.run.splitlines()) == 1:
        return ["; ".join([*lines, command.run])]
    return [*lines, *command.run.splitlines()]


def forced(comparison: Comparison) -> str:
    return f"FORCED, so these sides are not like for like: {'; '.join(comparison.forced)}."


def setup(comparison: Comparison) -> list[tuple[str, str]]:
    are_apart = len({tuple(side.runs) for side in comparison.sides}) > 1
    sides = []
    for side in comparison.sides:
        when = f", {side.date}" if are_apart and side.date else ""
        rounds = counted(side.rounds, "round")
        sides.append((f"side {side.name}", f"{rounds}{when}; {side.description}"))
    return [*comparison.setup.items(), *sides]


def runs(comparison: Comparison) -> list[str]:
    used = [f"Runs used: {', '.join(comparison.runs_used)}"] if comparison.runs_used else []
    return used + [f"Left out {name}: {why}" for name, why in comparison.runs_left_out.items()]


def measurements(comparison: Comparison, sides: Sequence[str]) -> Table:
    rows: dict[str, list[Measurement]] = {}
    for item in comparison.measurements:
        if item.side in sides:
            rows.setdefault(item.benchmark, []).append(item)
    return [
        ["benchmark", "unit", *sides, "better"],
        *([name, its[0].unit, *map(spread, its), better(its[0])] for name, its in rows.items()),
    ]


def verdicts(comparison: Comparison) -> dict[str, Table]:
    """One table for each side against the baseline, by its title."""
    tables: dict[str, Table] = {}
    for row in comparison.comparisons:
        heading = ["benchmark", "ratio", "95% interval", "verdict"]
        cells = outcome(row, comparison.threshold)
        title = f"{row.side} against {row.baseline}"
        tables.setdefault(title, [heading]).append([row.benchmark, *cells])
    return tables


def differences(comparison: Comparison) -> Table:
    """Over several hosts, each change comes once, with the number of hosts that had it."""
    if comparison.hosts:
        items = (item for host in comparison.hosts for item in host.differences)
        counts = Counter((item.field, " to ".join(item.values.values())) for item in items)
        changes = ([*change, str(count)] for change, count in sorted(counts.items()))
        return [["what", "change", "hosts"], *changes]
    heading = ["what", *(side.name for side in comparison.sides)]
    return [heading, *([item.field, *item.values.values()] for item in comparison.differences)]


def same_values(comparison: Comparison) -> list[str]:
    return [
        f"The same value set another way: {item.field} is {item.effective} on every side."
        for item in comparison.same_values
    ]
