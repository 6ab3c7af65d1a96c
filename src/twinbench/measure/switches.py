"""Which of the things that differ between two sides can be switched on this machine."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from twinbench.backends.abilities import Upgradable
from twinbench.core.errors import TwinbenchError
from twinbench.measure.testbed import Testbed
from twinbench.model import run_data, sides, vm
from twinbench.model.explain_plan import Change, ExplainPlan, Setting
from twinbench.model.sides import Side, argument_name
from twinbench.results import comparable, differences
from twinbench.results.pooling import SideResults

_HOST_FIELDS = (
    "host.id",
    "host.os",
    "host.cpu",
    "host.power",
    "host.power_plan",
    "host.power_mode",
    "host.battery_saver",
    "cpu.microcode",
)


def plan(
    baseline: SideResults, side: SideResults, changes: list[Change], testbed: Testbed
) -> ExplainPlan:
    start = next(
        (measured for measured in (baseline, side) if _is_installed(measured, testbed)), None
    )
    if start is None:
        raise TwinbenchError(
            "neither side is what this machine runs now",
            "Run `explain` where one of them was measured, before changing that system again.",
        )
    other = side if start is baseline else baseline
    assert start.settings and other.settings
    fields = dict.fromkeys((*baseline.fields.of_host, *side.fields.of_host, *_HOST_FIELDS))
    not_switched = [
        f"{field} ({baseline.shown(field)} to {side.shown(field)})"
        for field in fields
        if differences.fact_differs(field, [baseline, side])
    ]
    target = _imitation(start, other, testbed, not_switched)
    backwards = start is side
    named = list(_settings(start.settings, target, start.settings if backwards else target))
    return ExplainPlan(
        baseline=baseline.name,
        side=side.name,
        changes=changes,
        start=start.settings,
        target=target,
        backwards=backwards,
        settings=named,
        not_switched=not_switched,
    )


def _is_installed(measured: SideResults, testbed: Testbed) -> bool:
    assert measured.settings
    try:
        testbed.kernels.supply(measured.settings)
        now = testbed.system(measured.settings)
    except TwinbenchError:
        if measured.fixed:
            return False
        raise
    boots = measured.boots.values()
    return not any(comparable.changed_field(measured.settings, b.fingerprint, now) for b in boots)


def _imitation(
    start: SideResults, other: SideResults, testbed: Testbed, not_switched: list[str]
) -> Side:
    """Returns the settings that bring the installed side as close as possible to the other one."""
    here, there = start.settings, other.settings
    assert here and there
    backend = testbed.backend(here.backend)
    if here.backend != there.backend or here.vm_current != there.vm_current:
        not_switched.append("the backend or --vm current, and with it the kernel and VM settings")
        return msgspec.structs.replace(here, env=there.env, work=there.work, command=there.command)
    loose = {key for key in here.vm | there.vm if key not in backend.enforces}
    settings = {key: value for key, value in there.vm.items() if key not in loose}
    settings |= {key: value for key, value in here.vm.items() if key in loose}
    target = msgspec.structs.replace(there, vm=settings)
    if _is_installed(other, testbed):
        return target
    if not there.kernel and start.facts("kernel.release") != other.facts("kernel.release"):
        target = _with_kept_kernel(target, start, other, testbed, not_switched)
    sysfs = {
        path: other.facts(field)[-1]
        for path, field in run_data.SYSFS_FIELDS.items()
        if start.facts(field) and other.facts(field) and start.facts(field) != other.facts(field)
    }
    if "sysfs" in backend.honours:
        target = msgspec.structs.replace(target, sysfs=sysfs | target.sysfs)
    else:
        not_switched += sysfs
    may_boot = "kernel_args" in backend.honours and not here.vm_current
    return _with_system_arguments(target, start, other, may_boot, not_switched)


def _with_kept_kernel(
    target: Side, start: SideResults, other: SideResults, testbed: Testbed, not_switched: list[str]
) -> Side:
    versions, why = other.facts(other.fields.version), ""
    backend = testbed.backend(target.backend)
    if versions and isinstance(backend, Upgradable) and not target.vm_current:
        try:
            name = backend.version_kernel.format(versions[0])
            return msgspec.structs.replace(target, **testbed.kernels.pin(name, Path(), ""))
        except TwinbenchError as error:
            why = f": {error.message}. {error.hint}"
    not_switched.append(f"the kernel {other.shown('kernel.release')}{why}")
    return target


def _with_system_arguments(
    target: Side, start: SideResults, other: SideResults, may_boot: bool, not_switched: list[str]
) -> Side:
    """An argument that the system adds can be overridden by a later one, but never removed."""
    assert start.settings
    typed = {argument_name(word) for word in (*start.settings.kernel_args, *target.kernel_args)}
    added = []
    for item in differences.between([start, other]):
        field = run_data.argument_field(item.name)
        is_covered = item.name in typed or field in ("cpu.count", *run_data.SYSFS_FIELDS.values())
        if item.kind != "argument" or item.effective or is_covered:
            continue
        wanted = item.values[1]
        if (
            may_boot
            and len(wanted) == 1
            and "=" in wanted[0]
            and sides.is_kernel_argument(wanted[0])
        ):
            added.append(wanted[0])
        else:
            not_switched.append(f"the system's own kernel argument {item.name}")
    return msgspec.structs.replace(target, kernel_args=(*target.kernel_args, *added))


def _settings(start: Side, target: Side, shown: Side) -> Iterator[Setting]:
    """The kernel comes first. Each is named as the side that is not the baseline has it."""
    hashes = [{role: f.sha256 for role, f in s.boot_files().items()} for s in (start, target)]
    if hashes[0] != hashes[1]:
        yield Setting("kernel", "kernel")
    tables = [differences.arguments(side.kernel_args) for side in (start, target, shown)]
    for key in tables[1] | tables[0]:
        if tables[0].get(key) != tables[1].get(key):
            words = tables[2].get(key) or ("without", *(tables[0].get(key) or tables[1][key]))
            yield Setting(" ".join(words), "kernel_args", key)
    if len({side.work.content if side.work else None for side in (start, target)}) > 1:
        yield Setting(f"work={shown.work.name if shown.work else '(default)'}", "work")
    if start.command != target.command:
        yield Setting("the command", "command")
    for kind in ("sysfs", "sysctl", "vm", "env"):
        one, other, named = (getattr(side, kind) for side in (start, target, shown))
        for key in other | one:
            if one.get(key) != other.get(key):
                label = key if kind == "sysfs" else f"{kind}.{key}"
                value = vm.show(named[key]) if key in named else "(default)"
                yield Setting(f"{label}={value}", kind, key)
