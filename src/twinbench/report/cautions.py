"""Every warning that a report can carry, each with its remedy."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from twinbench import backends
from twinbench.model import vm
from twinbench.report import machine, wording
from twinbench.results import misread
from twinbench.results.pooling import Results, SideResults
from twinbench.stats import estimates


def about(results: Results) -> Iterator[str]:
    booted = [side for side in results.sides if side.boots]
    if any(not one.runs & other.runs for one, other in itertools.combinations(booted, 2)):
        yield (
            "The sides were measured at different times, so this says that they differ, not what "
            "caused it. Interleave them with --sides, or let `explain` switch settings one by one."
        )
    if results.not_interleaved and len(results.sides) > 1:
        yield (
            "The sides were not interleaved: each run of the other tool counts as a round, so a "
            "drift of the machine's speed counts as a difference. Confirm it with `bench --sides`."
        )
    if len({side.facts("host.id") for side in booted}) > 1:
        yield (
            "The sides were measured on different hosts. Measure both on one machine to learn "
            "about anything but the machines."
        )
    yield from machine.warnings(results.sides)
    apart = machine.measured_apart(results.sides)
    if brief := [side for side in apart if max(side.sittings.values()) == 1]:
        yield (
            f"{_were(brief)} measured in only one sitting. A machine's speed drifts from hour to "
            "hour, and more rounds in one hour do not average that out. Restart the machine, "
            "measure again, and compare the runs together."
        )
    yield from about_measuring(results, _were)
    yield from _assumed_directions(results)
    chosen = (key for side in booted for key in not_enforced(side) if _is_chosen(key, booted))
    if keys := ", ".join(dict.fromkeys(chosen)):
        yield f"The backend did not enforce {keys}. If that matters, use one that does."
    for note in dict.fromkeys(n for side in booted for b in side.boots.values() for n in b.notes):
        yield f"The backend warned: {note} Check that this does not bear on the settings compared."
    if far := [m.name for m in results.metrics if _has_far_out(results.sides, m.name)]:
        yield (
            f"A whole round is far from the others in {wording.listed(far)}. Nothing was dropped; "
            "close other programs and add rounds."
        )
    for run in results.runs:
        for wrong in misread.in_run(run):
            yield (
                f"Do not trust {wrong.row}: in run {run.plan.id}, an older twinbench stored "
                f"{wrong.text!r} as {wrong.stored:g} instead of {wrong.right:g}. Measure it again, "
                "or copy the numbers from the run's boots/*.log into a file for --samples."
            )
        if run.damaged_lines:
            yield (
                f"In run {run.plan.id}, {run.damaged_lines} line(s) of samples were damaged or cut "
                "off, and skipped. `bench --resume` takes what is missing."
            )


def about_measuring(
    results: Results, subject: Callable[[Sequence[SideResults]], str]
) -> Iterator[str]:
    """The warnings that `explain` has too. `subject` starts a sentence about some sides."""
    battery = "measured on battery. Plug the machine in and measure again."
    warnings = {("host.power", "battery"): battery}
    for kind in backends.every():
        warnings |= {fact: text for fact, (_, text) in kind.fields.remarks.items() if text}
    for (field, value), text in warnings.items():
        if affected := [side for side in results.sides if value in side.facts(field)]:
            yield f"{subject(affected)} {text}"
    for side in results.sides:
        if problems := [boot.clock_problem for boot in side.boots.values() if boot.clock_problem]:
            yield (
                f"On side '{side.name}' {problems[0]}. Times may be wrong by as much: keep the "
                "machine awake, and measure again."
            )
    for side, metric in itertools.product(results.sides, results.metrics):
        if errors := side.errors(metric.name):
            where = "The output is in the run's boots/*.log." if side.boots else "Measure it again."
            yield (
                f"{metric.name} on '{side.name}' failed {len(errors)} time(s): {errors[0]}. {where}"
            )


def not_enforced(side: SideResults) -> list[str]:
    """The side's `vm` keys that had no effect in some boot."""
    lists = side.facts("vm.not_enforced")
    return list(dict.fromkeys(key for keys in lists for key in keys.split(", ")))


def _is_chosen(key: str, sides: Sequence[SideResults]) -> bool:
    """Whether some side asks for more than twinbench's own default."""
    default = vm.DEFAULTS.get(key)
    return any(side.settings.vm.get(key, default) != default for side in sides if side.settings)


def _assumed_directions(results: Results) -> Iterator[str]:
    assumed: dict[tuple[str, bool], list[str]] = {}
    for metric in results.metrics:
        if metric.direction_assumed:
            assumed.setdefault((metric.unit, metric.higher_is_better), []).append(metric.name)
    for (unit, is_higher), names in assumed.items():
        remedy = "write 'better: higher' or 'better: lower' for the benchmark in the suite"
        if not results.runs:
            remedy = (
                "add a column 'better' with higher or lower to a CSV file, or a line such as "
                f"'Unit {unit} better=higher' to Go's text"
            )
        yield (
            f"It was assumed that {'higher' if is_higher else 'lower'} is better for the unit "
            f"'{unit}' ({wording.listed(names)}). To set the direction, {remedy}."
        )


def _were(sides: Sequence[SideResults]) -> str:
    return wording.sides_were([side.name for side in sides])


def _has_far_out(sides: Sequence[SideResults], row: str) -> bool:
    return any(
        estimates.has_far_out([one.values for one in s.of(row) if one.values]) for s in sides
    )
