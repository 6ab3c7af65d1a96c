"""Decides which warnings apply to some results. warnings.py has their texts."""

import itertools
from collections.abc import Iterator, Sequence

from twinbench import backends
from twinbench.compat import misread
from twinbench.guest import fingerprint
from twinbench.model import vm
from twinbench.report import quantities, wording
from twinbench.report.comparison import MachineChange
from twinbench.report.warnings import ReportWarning, WarningKind
from twinbench.results import drift
from twinbench.results.pooling import Results, SideResults
from twinbench.stats import estimates


def comparison_warnings(results: Results) -> Iterator[ReportWarning]:
    """Yields the warnings of a comparison in the order in which they are shown, alerts first."""
    sides, booted = results.sides, [side for side in results.sides if side.boots]
    yield from machine_changes(sides).values()
    if any(not one.runs & other.runs for one, other in itertools.combinations(booted, 2)):
        yield WarningKind.MEASURED_APART()
    if results.not_interleaved and len(sides) > 1:
        yield WarningKind.NOT_INTERLEAVED()
    if len({side.facts("host.id") for side in booted}) > 1:
        yield WarningKind.OTHER_HOSTS()
    yield from _host_warnings(sides)
    yield from measurement_warnings(results)
    assumed = (metric for metric in results.metrics if metric.direction_assumed)
    kind = WarningKind.ASSUMED_DIRECTION if results.runs else WarningKind.ASSUMED_DIRECTION_IN_FILE
    for unit, own in wording.grouped(assumed, lambda metric: metric.unit).items():
        yield kind(unit=unit, rows=wording.row_names(metric.name for metric in own))
    chosen = (key for side in booted for key in not_enforced(side) if _is_chosen(key, booted))
    if keys := ", ".join(dict.fromkeys(chosen)):
        yield WarningKind.NOT_ENFORCED(keys=keys)
    yield from _mitigation_warnings(booted)
    orders = {order for side in booted for order in side.facts("page_reporting_order")}
    if len(orders) > 1 and any(metric.name == "c/memcpy-first-touch" for metric in results.metrics):
        yield WarningKind.HASTY_FIRST_TOUCH()
    for note in dict.fromkeys(n for side in booted for b in side.boots.values() for n in b.notes):
        yield WarningKind.BACKEND_NOTE(note=note)
    if far := [m.name for m in results.metrics if any(_has_far_round(s, m.name) for s in sides)]:
        yield WarningKind.FAR_ROUND(rows=wording.row_names(far))
    for run in results.runs:
        yield from (
            WarningKind.MISREAD(run=run.plan.id, wrong=wrong)
            for wrong in misread.misread_values(run)
        )
        if run.damaged_lines:
            yield WarningKind.DAMAGED_LINES(
                run=run.plan.id, lines=wording.counted(run.damaged_lines, "line")
            )
    yield from run_selection_warnings(results)


def measurement_warnings(results: Results, sides_were: str = "") -> Iterator[ReportWarning]:
    """Yields the warnings about the measuring itself, such as failed samples or a wrong clock.

    `explain` and `bisect` have these too. They have too many sides to name, so they pass
    `sides_were`, such as "The sides were", to start the sentences that would list them.
    """

    def sides_with(field: str, value: str) -> str:
        affected = [side for side in results.sides if value in side.facts(field)]
        return (sides_were or _sides_were(affected)) if affected else ""

    if were := sides_with("host.power", "battery"):
        yield WarningKind.ON_BATTERY(sides_were=were)
    for kind in backends.every():
        for fact, (_, remark) in kind.fields.remarks.items():
            if remark and (were := sides_with(*fact)):
                yield WarningKind.BACKEND_REMARK(sides_were=were, remark=remark)
    for side in results.sides:
        if problems := [boot.clock_problem for boot in side.boots.values() if boot.clock_problem]:
            yield WarningKind.WRONG_CLOCK(side=side.name, problem=problems[0])
    yield from _failure_warnings(results)


def run_selection_warnings(results: Results) -> Iterator[ReportWarning]:
    """Yields a warning if the latest run could not be used, so that the report is of older ones."""
    for run in results.newer_unusable[-1:]:
        yield WarningKind.LATEST_LEFT_OUT(run=run, why=wording.plain(results.left_out[run]))


def machine_changes(sides: Sequence[SideResults]) -> dict[MachineChange, ReportWarning]:
    """Returns each change in the machine between the baseline and a side, with its alert."""
    changes = {}
    for side in sides[1:]:
        if (found := drift.drift_between(sides[0], side)).machine_changed:
            figures = "; ".join(_drift_figures(found))
            alert = WarningKind.MACHINE_CHANGED(
                baseline=sides[0].name, side=side.name, figures=figures
            )
            numbers = found.load, found.stolen, found.control
            changes[MachineChange(sides[0].name, side.name, *numbers, str(alert))] = alert
    return changes


def not_enforced(side: SideResults) -> list[str]:
    """Returns the side's `vm` keys that the backend did not enforce in at least one boot."""
    lists = side.facts("vm.not_enforced")
    return list(dict.fromkeys(key for keys in lists for key in keys.split(", ")))


def _host_warnings(sides: Sequence[SideResults]) -> Iterator[ReportWarning]:
    """Yields the warnings about the host's state, for a lone side or a before and after.

    Interleaved sides get none: the host affects them alike, and their intervals include its noise.
    """
    apart = [side for side in sides[1:] if drift.is_before_and_after(sides[0], side)]
    apart = [sides[0], *apart] if apart else []
    states = {side: [boot.host for boot in side.boots.values() if boot.host] for side in sides}
    if unknown := [side for side in apart if not states[side]]:
        yield WarningKind.NO_HOST_RECORD(sides_were=_sides_were(unknown))
    elif len({state.control_kind for side in apart for state in states[side]}) > 1:
        yield WarningKind.OTHER_CONTROLS()
    already_warned = {
        name for one in machine_changes(sides) if one.load for name in (one.baseline, one.side)
    }
    for side in sides if len(sides) == 1 else apart:
        if states[side] and side.name not in already_warned:
            load, last = side.background_load, states[side][-1]
            if load > last.busy_load:
                yield WarningKind.BUSY_HOST(side=side.name, load=load, processors=last.processors)
    if in_one_session := [side for side in apart if max(side.sessions.values()) == 1]:
        yield WarningKind.ONE_SITTING(sides_were=_sides_were(in_one_session))


def _mitigation_warnings(sides: Sequence[SideResults]) -> Iterator[ReportWarning]:
    """Yields a warning for the sides with `mitigations=off`.

    It names the flaws whose state in the guest differs from that on the first side without it.
    """
    found = {side: next(iter(side.boots.values())).fingerprint for side in sides}
    off = [side for side in sides if fingerprint.has_mitigations_off(found[side])]
    usual = next((side for side in sides if side not in off), None)

    def effect(side: SideResults) -> str:
        if not usual:
            return ""
        before, after = (fingerprint.mitigations(found[one]) for one in (usual, side))
        if changed := [flaw for flaw, state in after.items() if state != before.get(flaw)]:
            return f", and the guest shows another state for {', '.join(changed)}"
        return f", but the guest shows the same mitigations as on '{usual.name}'"

    for text, own in wording.grouped(off, effect).items():
        yield WarningKind.MITIGATIONS_OFF(sides_were=_sides_were(own), effect=text)


def _failure_warnings(results: Results) -> Iterator[ReportWarning]:
    """Yields warnings about failed samples. Sides and rows with the same first error share one."""
    failing = ((s, m.name) for s in results.sides for m in results.metrics if s.errors(m.name))
    for error, own in wording.grouped(failing, lambda one: one[0].errors(one[1])[0]).items():
        kind = WarningKind.FAILED_SAMPLES if own[0][0].boots else WarningKind.FAILED_SAMPLES_IN_FILE
        yield kind(
            sides=wording.listed(list(dict.fromkeys(f"'{side.name}'" for side, _ in own))),
            samples=wording.counted(sum(len(side.errors(row)) for side, row in own), "sample"),
            rows=wording.row_names(dict.fromkeys(row for _, row in own)),
            error=error,
        )


def _drift_figures(found: drift.Drift) -> Iterator[str]:
    if found.load:
        yield "other programs kept {:.1f} processors busy, then {:.1f}".format(*found.load)
    if found.stolen:
        yield "other virtual machines took {:.0%} of the processor time, then {:.0%}".format(
            *found.stolen
        )
    if found.control:
        before, after = (quantities.quantity(seconds, "s") for seconds in found.control)
        yield f"a fixed task that twinbench times on the host took {before}, then {after}"


def _is_chosen(key: str, sides: Sequence[SideResults]) -> bool:
    """Returns whether any side sets this `vm` key to something other than twinbench's default."""
    default = vm.DEFAULTS.get(key)
    return any(side.settings.vm.get(key, default) != default for side in sides if side.settings)


def _sides_were(sides: Sequence[SideResults]) -> str:
    """Returns the start of a sentence, such as "Side 'a' was" or "Sides 'a' and 'b' were"."""
    quoted = wording.listed([f"'{side.name}'" for side in sides])
    return f"Side {quoted} was" if len(sides) == 1 else f"Sides {quoted} were"


def _has_far_round(side: SideResults, row: str) -> bool:
    return estimates.has_outlying_round([one.values for one in side.rounds_of(row) if one.values])
