"""Which warnings hold for some results."""

import itertools
from collections.abc import Iterator, Sequence

from twinbench import backends
from twinbench.compat import misread
from twinbench.model import vm
from twinbench.report import wording
from twinbench.report.comparison import MachineChange
from twinbench.report.warnings import ReportWarning, WarningKind
from twinbench.results import ratios
from twinbench.results.pooling import Results, SideResults
from twinbench.stats import estimates


def machine_changes(sides: Sequence[SideResults]) -> dict[MachineChange, ReportWarning]:
    changes = {}
    for side in sides[1:]:
        if (found := ratios.between(sides[0], side)).machine_changed:
            figures = "; ".join(_figures(found))
            alert = WarningKind.MACHINE_CHANGED(
                baseline=sides[0].name, side=side.name, figures=figures
            )
            numbers = found.load, found.stolen, found.control
            changes[MachineChange(sides[0].name, side.name, *numbers, str(alert))] = alert
    return changes


def _figures(found: ratios.Drift) -> Iterator[str]:
    if found.load:
        yield "other programs kept {:.1f} processors busy, then {:.1f}".format(*found.load)
    if found.stolen:
        yield "{:.0%} of the guest's processor time was stolen, then {:.0%}".format(*found.stolen)
    if found.control:
        before, after = (wording.number(1000 * seconds) for seconds in found.control)
        yield f"the control (fixed work on the host) took {before} ms, then {after} ms"


def of_comparison(results: Results) -> Iterator[ReportWarning]:
    """In the order in which they are shown, so the alerts come first."""
    sides, booted = results.sides, [side for side in results.sides if side.boots]
    yield from machine_changes(sides).values()
    if any(not one.runs & other.runs for one, other in itertools.combinations(booted, 2)):
        yield WarningKind.MEASURED_APART()
    if results.not_interleaved and len(sides) > 1:
        yield WarningKind.NOT_INTERLEAVED()
    if len({side.facts("host.id") for side in booted}) > 1:
        yield WarningKind.OTHER_HOSTS()
    yield from _of_host(sides)
    yield from of_measuring(results)
    assumed = (metric for metric in results.metrics if metric.direction_assumed)
    kind = WarningKind.ASSUMED_DIRECTION if results.runs else WarningKind.ASSUMED_DIRECTION_IN_FILE
    for (unit, way), own in wording.grouped(
        assumed, lambda m: (m.unit, wording.better(m, ""))
    ).items():
        yield kind(better=way, unit=unit, rows=wording.listed([metric.name for metric in own]))
    chosen = (key for side in booted for key in not_enforced(side) if _is_chosen(key, booted))
    if keys := ", ".join(dict.fromkeys(chosen)):
        yield WarningKind.NOT_ENFORCED(keys=keys)
    orders = {order for side in booted for order in side.facts("page_reporting_order")}
    if len(orders) > 1 and any(metric.name == "c/memcpy-first-touch" for metric in results.metrics):
        yield WarningKind.HASTY_FIRST_TOUCH()
    for note in dict.fromkeys(n for side in booted for b in side.boots.values() for n in b.notes):
        yield WarningKind.BACKEND_NOTE(note=note)
    if far := [m.name for m in results.metrics if any(_has_far_round(s, m.name) for s in sides)]:
        yield WarningKind.FAR_ROUND(rows=wording.listed(far))
    for run in results.runs:
        yield from (
            WarningKind.MISREAD(run=run.plan.id, wrong=wrong) for wrong in misread.in_run(run)
        )
        if run.damaged_lines:
            yield WarningKind.DAMAGED_LINES(run=run.plan.id, count=run.damaged_lines)
    yield from of_choosing(results)


def of_choosing(results: Results) -> Iterator[ReportWarning]:
    for run in results.newer_unusable[-1:]:
        yield WarningKind.LATEST_LEFT_OUT(run=run, why=wording.plain(results.left_out[run]))


def _of_host(sides: Sequence[SideResults]) -> Iterator[ReportWarning]:
    """Interleaved sides get none of these: they share the host, and their intervals take it in."""
    apart = [side for side in sides[1:] if ratios.is_before_and_after(sides[0], side)]
    apart = [sides[0], *apart] if apart else []
    states = {side: [boot.host for boot in side.boots.values() if boot.host] for side in sides}
    if unknown := [side for side in apart if not states[side]]:
        yield WarningKind.NO_HOST_RECORD(sides_were=_were(unknown))
    elif len({state.control_kind for side in apart for state in states[side]}) > 1:
        yield WarningKind.OTHER_CONTROLS()
    told = {name for one in machine_changes(sides) if one.load for name in (one.baseline, one.side)}
    for side in sides if len(sides) == 1 else apart:
        if states[side] and side.name not in told:
            load, last = ratios.load(side), states[side][-1]
            if load > last.busy_load:
                yield WarningKind.BUSY_HOST(side=side.name, load=load, processors=last.processors)
    if brief := [side for side in apart if max(side.sessions.values()) == 1]:
        yield WarningKind.ONE_SITTING(sides_were=_were(brief))


def of_measuring(results: Results, sides_were: str = "") -> Iterator[ReportWarning]:
    """Those that `explain` and `bisect` have too. `sides_were` stands for the sides' names."""

    def having(field: str, value: str) -> str:
        affected = [side for side in results.sides if value in side.facts(field)]
        return (sides_were or _were(affected)) if affected else ""

    if were := having("host.power", "battery"):
        yield WarningKind.ON_BATTERY(sides_were=were)
    for kind in backends.every():
        for fact, (_, remark) in kind.fields.remarks.items():
            if remark and (were := having(*fact)):
                yield WarningKind.BACKEND_REMARK(sides_were=were, remark=remark)
    for side in results.sides:
        if problems := [boot.clock_problem for boot in side.boots.values() if boot.clock_problem]:
            yield WarningKind.WRONG_CLOCK(side=side.name, problem=problems[0])
        yield from _failures(side, [metric.name for metric in results.metrics])


def _failures(side: SideResults, rows: Sequence[str]) -> Iterator[ReportWarning]:
    """Rows that first failed for the same cause share a warning."""
    kind = WarningKind.FAILED_SAMPLES if side.boots else WarningKind.FAILED_SAMPLES_IN_FILE
    for error, own in wording.grouped(
        filter(side.errors, rows), lambda r: side.errors(r)[0]
    ).items():
        count = sum(len(side.errors(row)) for row in own)
        yield kind(rows=wording.listed(own), side=side.name, count=count, error=error)


def not_enforced(side: SideResults) -> list[str]:
    """The side's `vm` keys that had no effect in some boot."""
    lists = side.facts("vm.not_enforced")
    return list(dict.fromkeys(key for keys in lists for key in keys.split(", ")))


def _is_chosen(key: str, sides: Sequence[SideResults]) -> bool:
    """Whether some side asks for more than twinbench's own default."""
    default = vm.DEFAULTS.get(key)
    return any(side.settings.vm.get(key, default) != default for side in sides if side.settings)


def _were(sides: Sequence[SideResults]) -> str:
    quoted = ", ".join(f"'{side.name}'" for side in sides)
    return f"Side {quoted} was" if len(sides) == 1 else f"Sides {quoted} were"


def _has_far_round(side: SideResults, row: str) -> bool:
    return estimates.has_outlying_round([one.values for one in side.of(row) if one.values])
