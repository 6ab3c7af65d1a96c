"""Keeping the runs of each host apart, and matching the sides that the hosts have in common."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from twinbench.core.errors import TwinbenchError, suggest
from twinbench.model.run_data import UNKNOWN
from twinbench.results import differences, drift, pooling
from twinbench.results.pooling import Host, Results, SideResults
from twinbench.results.run import Run

_ID_LETTERS = 6  # of a host's id, where it has no label


def host_id(run: Run) -> str:
    return next(iter(run.facts("host.id")), UNKNOWN)


def by_host(runs: Sequence[Run]) -> dict[str, list[Run]]:
    found: dict[str, list[Run]] = {}
    for run in runs:
        found.setdefault(host_id(run), []).append(run)
    return found


def pool(runs: Sequence[Run], baseline: str | None = None) -> Results:
    """Runs of several hosts give `Results.hosts`, unless the baseline is one host's side."""
    whole = pooling.from_runs(runs)
    groups = {key: own for key, own in by_host(runs).items() if any(run.cells() for run in own)}
    if len(groups) < 2:
        return with_baseline(whole, baseline) if groups else whole
    hosts = _match_upgrades([_host(key, own) for key, own in groups.items()])
    _make_names_distinct(hosts)
    holders = Counter(name for host in hosts for name in host.side_names)
    if baseline is not None and holders[baseline] < 2:
        return with_baseline(_side_by_side(hosts, whole), baseline, also_known=list(holders))
    first = baseline or next((h.side_names[0] for h in hosts if len(h.side_names) > 1), "")
    for host in hosts:
        if first in host.side_names:
            place = host.side_names.index(first)
            host.side_names.insert(0, host.side_names.pop(place))
            host.results.sides.insert(0, host.results.sides.pop(place))
    return dataclasses.replace(whole, sides=[], hosts=hosts)


def with_baseline(results: Results, name: str | None, also_known: Sequence[str] = ()) -> Results:
    if name is None:
        return results
    names = [side.name for side in results.sides]
    if name not in names:
        known = list(dict.fromkeys([*also_known, *names]))
        raise TwinbenchError(f"--baseline: there is no side '{name}'", suggest(name, known))
    ordered = sorted(results.sides, key=lambda side: side.name != name)
    return dataclasses.replace(results, sides=ordered)


def _host(key: str, runs: Sequence[Run]) -> Host:
    results = pooling.from_runs(runs)
    labels = [run.plan.host_label for run in runs if run.plan.host_label]
    processor = results.sides[0].shown("host.cpu") if results.sides else UNKNOWN
    described = "unknown processor" if processor == UNKNOWN else processor
    return Host(
        id=key,
        name=f"{labels[-1]} ({described})" if labels else described,
        short_name=labels[-1] if labels else key[:_ID_LETTERS],
        processor=processor,
        results=results,
        side_names=[side.name for side in results.sides],
    )


def _make_names_distinct(hosts: Sequence[Host]) -> None:
    names, short_names = Counter(h.name for h in hosts), Counter(h.short_name for h in hosts)
    for host in hosts:
        if names[host.name] > 1:
            host.name += f" #{host.id[:_ID_LETTERS]}"
        if short_names[host.short_name] > 1:
            host.short_name = host.id


def _is_upgrade(sides: Sequence[SideResults]) -> bool:
    """Whether these are a before and an after run, each named for the version that it ran on."""
    return (
        len(sides) == 2
        and drift.is_before_and_after(*sides)
        and all(
            side.name in (*side.facts(side.fields.version), *side.facts("kernel.release"))
            for side in sides
        )
    )


def _match_upgrades(hosts: list[Host]) -> list[Host]:
    """Hosts seldom upgrade from the very same version. Then their sides match by order.

    They do not where one host went the other way, or started from where another one ended.
    """
    upgraded = [host for host in hosts if _is_upgrade(host.results.sides)]
    before, after = ({host.side_names[place] for host in upgraded} for place in (0, 1))
    if len(before | after) > 2 and not before & after:
        for host in upgraded:
            host.side_names = ["before", "after"]
    return [host for host in hosts if host.side_names]


def _side_by_side(hosts: Sequence[Host], whole: Results) -> Results:
    """The sides of all hosts as one list. A name that several hosts use becomes HOST/SIDE."""
    sides = [(host, side) for host in hosts for side in host.results.sides]
    uses = Counter(side.name for _, side in sides)
    for host, side in sides:
        if uses[side.name] > 1:
            side.name = f"{host.short_name}/{side.name}"
    return dataclasses.replace(whole, sides=[side for _, side in sides])


def unlike_experiments(runs: Sequence[Run]) -> list[str]:
    """Where sides with the same names differ in other settings on one host than on another."""
    seen: dict[tuple[str, str], dict[str, object]] = {}
    problems = []
    for own in by_host(runs).values():
        sides = {run.plan.label or side.name: side for run in own for side in run.plan.sides}
        first, *others = sorted(sides)
        for name in others:
            changed = differences.changed_settings(sides[first], sides[name])
            usual = seen.setdefault((first, name), changed)
            if keys := [k for k in sorted({*changed, *usual}) if changed.get(k) != usual.get(k)]:
                problems.append(
                    f"the sides '{first}' and '{name}' do not differ in the same way on every "
                    f"host ({', '.join(keys)})"
                )
    return problems
