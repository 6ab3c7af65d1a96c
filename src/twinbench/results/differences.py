"""Listing how the sides differ: in their settings, fingerprints and kernel arguments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from twinbench.model import masking, run_data, vm
from twinbench.model.sides import Side, argument_name, split_kernel_args, sysctl_path
from twinbench.results import comparable
from twinbench.results.pooling import SideResults

# The first two fields change with every restart. The command line is compared word by word.
_NOT_COMPARED = {"boot.id", "host.booted", "kernel.cmdline"}

# A "setting" was chosen by the user, a "fact" is a field of the fingerprint, and an "argument" is a
# word of the kernel's command line.
Kind = Literal["setting", "fact", "argument"]
Table = Mapping[str, tuple[str, ...]]  # every value that each name had on one side


class Unequal(NamedTuple):
    """One setting, fact or kernel argument that is not the same on all sides."""

    kind: Kind
    name: str
    values: list[tuple[str, ...]]  # for each side; empty where it has none
    # The value that the kernel really used, if that is the same on all sides although the argument
    # differs.
    effective: tuple[str, ...] = ()


def list_differences(sides: Sequence[SideResults]) -> Iterator[Unequal]:
    """Yields all that differs between the sides: settings, then facts, then kernel arguments."""
    chosen = [side.settings for side in sides if side.settings]
    # Folders of work with equal content are not a difference, even if their names differ.
    works = {side.work.content if side.work else None for side in chosen}
    settings = _unequal("setting", [_settings(side.settings) for side in sides])
    yield from (item for item in settings if item.name != "work" or len(works) > 1)
    yield from _unequal_dependencies(sides)
    # A sysctl is shown as it was read back, so a side that leaves it alone shows the default.
    sysctls = {name for side in chosen for name in _sysctls(side)}
    facts = _unequal("fact", [_facts(side) for side in sides])
    for item in facts:
        if fact_differs(item.name, sides):
            yield item._replace(kind="setting") if item.name in sysctls else item
    for item in _unequal("argument", [_arguments(side) for side in sides]):
        effective = {side.facts(run_data.argument_field(item.name)) for side in sides}
        yield item._replace(effective=effective.pop()) if len(effective) == 1 else item


def fact_differs(name: str, sides: Sequence[SideResults]) -> bool:
    """Whether a fingerprint field differs between the sides whose boots could record it."""
    known = [s for s in sides if not all(name in b.unknown_facts for b in s.boots.values())]
    return len({frozenset(side.facts(name)) for side in known}) > 1


def changed_settings(one: Side, other: Side) -> dict[str, object]:
    """Returns the settings that the user chose differently for two sides, with both values.

    Every masked secret becomes the same text, because each machine has its own mask for a secret.
    """
    tables = [
        {**_settings(side), **_sysctls(side), **arguments(side.kernel_args)}
        for side in (one, other)
    ]
    return {
        item.name: [[masking.MASK.sub("[secret]", text) for text in own] for own in item.values]
        for item in _unequal("setting", tables)
    }


def describe_side(side: SideResults) -> dict[str, str]:
    """Returns a side's settings, facts and kernel arguments as text, without its tools' hashes."""
    known = {**_settings(side.settings), **_facts(side)}
    known |= {f"kernel argument {name}": words for name, words in _arguments(side).items()}
    return {name: " / ".join(v) for name, v in known.items() if v and not comparable.is_tool(name)}


def arguments(words: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Groups kernel arguments by name. A name that is given several times keeps all its words."""
    found: dict[str, tuple[str, ...]] = {}
    for word in words:
        found[argument_name(word)] = (*found.get(argument_name(word), ()), word)
    return found


def _unequal(kind: Kind, tables: Sequence[Table]) -> Iterator[Unequal]:
    """Yields each name whose values differ between the tables. There is one table for each side."""
    for name in sorted(set().union(*tables)):
        values = [table.get(name, ()) for table in tables]
        # A tool is hashed only in a boot that needs it, so a missing hash is no difference.
        known = filter(None, values) if comparable.is_tool(name) else values
        if len(set(map(frozenset, known))) > 1:
            yield Unequal(kind, name, values)


def _unequal_dependencies(sides: Sequence[SideResults]) -> Iterator[Unequal]:
    """Yields each dependency that differs: by its versions, or else by its checksums."""
    versions: list[dict[str, tuple[str, ...]]] = [{} for _ in sides]
    checksums: list[dict[str, tuple[str, ...]]] = [{} for _ in sides]
    for side, short, long in zip(sides, versions, checksums, strict=True):
        for one in side.settings.work.packages if side.settings and side.settings.work else ():
            name = f"dependency {one.name}"
            short[name] = (*short.get(name, ()), one.version)
            long[name] = (*long.get(name, ()), f"{one.version} ({one.checksum[:19]})")
    by_version = {item.name: item for item in _unequal("setting", versions)}
    return (by_version.get(item.name, item) for item in _unequal("setting", checksums))


def _settings(side: Side | None) -> Table:
    if side is None:
        return {}
    found = {"backend": side.backend} | ({"vm": "the user's own"} if side.vm_current else {})
    found |= {f"vm.{key}": vm.show(value) for key, value in side.vm_in_force().items()}
    found |= {f"env.{key}": value for key, value in side.env.items()}
    found |= {role: f"{f.name} ({f.sha256[:12]})" for role, f in side.boot_files().items()}
    if side.command:
        found["command"] = side.command
    if work := side.work:
        found["work"] = (
            f"commit {work.commit}" if work.commit else f"{work.name} ({work.content[:12]})"
        )
    return {name: (value,) for name, value in found.items()}


def _sysctls(side: Side) -> Table:
    return {run_data.sysfs_field(sysctl_path(name)): (v,) for name, v in side.sysctl.items()}


def _facts(side: SideResults) -> Table:
    names = {name for boot in side.boots.values() for name in boot.fingerprint}
    return {name: side.facts(name) for name in names - _NOT_COMPARED}


def _arguments(side: SideResults) -> Table:
    lines = dict.fromkeys(tuple(split_kernel_args(line)) for line in side.facts("kernel.cmdline"))
    tables = [arguments(words) for words in lines]
    return {
        name: tuple(dict.fromkeys(" ".join(table[name]) for table in tables if name in table))
        for name in set().union(*tables)
    }
