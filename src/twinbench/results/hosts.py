"""Comparing sides that were measured on several hosts.

Times from different machines are never pooled. `pool` keeps each host's runs apart, and matches the
sides that the hosts have in common. Each host is then judged alone, and `judge` combines the hosts'
ratios into one verdict for each row.
"""

import dataclasses
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError, suggest
from twinbench.model.run_data import UNKNOWN
from twinbench.results import differences, drift, pooling
from twinbench.results.judging import Judgement
from twinbench.results.pooling import HostResults, Results, SideResults
from twinbench.results.run import Run
from twinbench.stats import combining, verdict
from twinbench.stats.verdict import Direction, Evidence, Verdict

# A host without a label is named by this many characters of its id.
_ID_LETTERS = 6

# The makers of processors. Hosts that disagree may be divided by maker and not by model.
_MAKERS = r"(?i)\b(AMD|Intel|Apple|Qualcomm|Snapdragon|Hygon|Zhaoxin|Ampere)\b"
# A report can falsely claim a difference, or falsely claim that the hosts disagree. Each kind of
# claim gets half of the error rate.
_ERROR_RATE = verdict.ERROR_RATE / 2


def pool(runs: Sequence[Run], baseline: str | None = None) -> Results:
    """Pools runs into sides. Runs from several hosts give `Results.hosts` and no `sides`.

    The exception is a `baseline` that names a side of only one host. The user then wants to compare
    the machines themselves, so the sides of all hosts are returned in one list.
    """
    whole = pooling.from_runs(runs)
    groups = {key: own for key, own in by_host(runs).items() if any(map(Run.has_results, own))}
    if len(groups) < 2:
        return with_baseline(whole, baseline) if groups else whole
    hosts = _match_upgrades([_host_results(key, own) for key, own in groups.items()])
    _make_names_distinct(hosts)
    hosts_per_side = Counter(name for host in hosts for name in host.side_names)
    if baseline is not None and hosts_per_side[baseline] < 2:
        return with_baseline(_as_one_list(hosts, whole), baseline, also_known=list(hosts_per_side))
    first = baseline or next((h.side_names[0] for h in hosts if len(h.side_names) > 1), "")
    for host in hosts:
        if first in host.side_names:
            place = host.side_names.index(first)
            host.side_names.insert(0, host.side_names.pop(place))
            host.results.sides.insert(0, host.results.sides.pop(place))
    return dataclasses.replace(whole, sides=[], hosts=hosts)


def host_id(run: Run) -> str:
    return next(iter(run.facts("host.id")), UNKNOWN)


def by_host(runs: Sequence[Run]) -> dict[str, list[Run]]:
    found: dict[str, list[Run]] = {}
    for run in runs:
        found.setdefault(host_id(run), []).append(run)
    return found


def with_baseline(results: Results, name: str | None, also_known: Sequence[str] = ()) -> Results:
    """Returns the results with the named side first. `also_known` adds names to suggest."""
    if name is None:
        return results
    names = [side.name for side in results.sides]
    if name not in names:
        known = list(dict.fromkeys([*also_known, *names]))
        raise TwinbenchError(f"--baseline: there is no side '{name}'", suggest(name, known))
    ordered = sorted(results.sides, key=lambda side: side.name != name)
    return dataclasses.replace(results, sides=ordered)


def unlike_experiments(runs: Sequence[Run]) -> list[str]:
    """Describes each pair of sides whose settings do not differ in the same way on every host."""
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


def _host_results(key: str, runs: Sequence[Run]) -> HostResults:
    results = pooling.from_runs(runs)
    labels = [run.plan.host_label for run in runs if run.plan.host_label]
    processor = results.sides[0].fact_text("host.cpu") if results.sides else UNKNOWN
    described = "unknown processor" if processor == UNKNOWN else processor
    return HostResults(
        id=key,
        name=f"{labels[-1]} ({described})" if labels else described,
        short_name=labels[-1] if labels else key[:_ID_LETTERS],
        processor=processor,
        results=results,
        side_names=[side.name for side in results.sides],
    )


def _make_names_distinct(hosts: Sequence[HostResults]) -> None:
    names, short_names = Counter(h.name for h in hosts), Counter(h.short_name for h in hosts)
    for host in hosts:
        if names[host.name] > 1:
            host.name += f" #{host.id[:_ID_LETTERS]}"
        if short_names[host.short_name] > 1:
            host.short_name = host.id


def _match_upgrades(hosts: list[HostResults]) -> list[HostResults]:
    """Names the sides "before" and "after" if the hosts upgraded between different versions.

    Sides are matched by name, and hosts seldom upgrade from the very same version. The names are
    kept if one host's "before" is another's "after". Returns the hosts that have any side.
    """
    upgraded = [host for host in hosts if _is_upgrade(host.results.sides)]
    before, after = ({host.side_names[place] for host in upgraded} for place in (0, 1))
    if len(before | after) > 2 and not before & after:
        for host in upgraded:
            host.side_names = ["before", "after"]
    return [host for host in hosts if host.side_names]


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


def _as_one_list(hosts: Sequence[HostResults], whole: Results) -> Results:
    """Returns the sides of all hosts in one list. A name that several use becomes HOST/SIDE."""
    sides = [(host, side) for host in hosts for side in host.results.sides]
    uses = Counter(side.name for _, side in sides)
    for host, side in sides:
        if uses[side.name] > 1:
            side.name = f"{host.short_name}/{side.name}"
    return dataclasses.replace(whole, sides=[side for _, side in sides])


class HostRatio(NamedTuple):
    """One host's result for one row."""

    host: HostResults
    row: Judgement


class Combined(NamedTuple):
    """The verdict for one row of one side, over all hosts."""

    baseline: str
    side: str
    lines: list[HostRatio]  # one for each host that has the row
    counted: list[HostRatio]  # those that have enough rounds and a limited drift
    evidence: Evidence | None = None  # None if fewer than two hosts count
    verdict: Verdict = "unsure"
    direction: Direction | None = None
    groups: tuple[list[HostRatio], ...] = ()  # the faster hosts and the slower, if they disagree


def judge(
    judged: Mapping[HostResults, Sequence[Judgement]], threshold: float, share: float = 1
) -> list[Combined]:
    """Combines each host's own judgements into one verdict for each row of each side.

    `share` is the part of the report's error rate that these verdicts may spend.
    """
    error_rate = share * _ERROR_RATE
    lines: dict[tuple[str, str, str], list[HostRatio]] = {}
    for host, rows in judged.items():
        names = dict(zip(host.results.sides, host.side_names, strict=True))
        for row in rows:
            key = names[row.baseline], names[row.side], row.metric.name
            lines.setdefault(key, []).append(HostRatio(host, row))
    found = [_combine(baseline, side, own) for (baseline, side, _), own in lines.items()]
    p_values = [row.evidence.p_value for row in found if row.evidence]
    significance_level = verdict.benjamini_hochberg_level(p_values, error_rate)
    return [
        _with_verdict(row, threshold, significance_level, error_rate / max(len(p_values), 1))
        for row in found
    ]


def separating_facts(
    groups: Sequence[Sequence[HostRatio]],
) -> Iterator[tuple[str, list[list[str]]]]:
    """Yields the facts that could explain why two groups of hosts disagree, with their values.

    Such a fact has one value throughout one group, and never has that value in the other.
    """
    tables = [[_facts(line) for line in group] for group in groups]
    names = {name for group in tables for table in group for name in table}
    for name in sorted(names, key=lambda name: (not name.startswith("host."), name)):
        one, other = (sorted({table.get(name, "") for table in group}) for group in tables)
        if not {*one} & {*other} and 1 in (len(one), len(other)):
            yield name, [one, other]


def _evidence_per_host(lines: Sequence[HostRatio]) -> list[Evidence]:
    return [line.row.evidence for line in lines if line.row.evidence]


def _combine(baseline: str, side: str, lines: list[HostRatio]) -> Combined:
    """Returns the combined evidence for one row, with no verdict yet."""
    counted = [one for one in lines if one.row.evidence and math.isfinite(one.row.evidence.drift)]
    if len(hosts := _evidence_per_host(counted)) < 2:
        return Combined(baseline, side, lines, counted)
    estimate = combining.combined([host.estimate for host in hosts])
    # Drift does not average out, since all machines may change alike, as from day to night.
    drift = statistics.fmean(host.drift for host in hosts)
    of_means = [host.of_means for host in hosts if host.of_means]
    evidence = Evidence(
        estimate,
        hosts[0].higher_is_better,
        estimate.p_value(),
        drift,
        max(host.clearance for host in hosts),
        combining.combined(of_means) if len(of_means) == len(hosts) else None,
    )
    return Combined(baseline, side, lines, counted, evidence)


def _with_verdict(
    row: Combined, threshold: float, significance_level: float, agreement_level: float
) -> Combined:
    """Adds the verdict. `agreement_level` is the significance level for "the hosts disagree"."""
    if row.evidence is None:
        return row
    outcome = verdict.judge(row.evidence, threshold, significance_level)
    direction = verdict.direction(row.evidence, threshold, significance_level)
    if not _disagree(row.counted, threshold, agreement_level):
        return row._replace(verdict=outcome, direction=direction)
    # The hosts disagree. "Slower" or "faster" still stands if they differ only in how much. If any
    # host has another verdict of its own, the mean would mislead, so the row is unsure.
    own = {line.row.verdict for line in row.counted} - {"unsure"}
    outcome = outcome if outcome in verdict.REAL and own <= {outcome} else "unsure"
    return row._replace(
        verdict=outcome,
        direction=direction if outcome in verdict.REAL else None,
        groups=_two_groups(row.counted),
    )


def _disagree(lines: Sequence[HostRatio], threshold: float, significance_level: float) -> bool:
    """Whether the hosts' ratios really differ.

    Two of their intervals must be further apart than the threshold, and the test of agreement must
    fail at this significance level.
    """
    hosts = _evidence_per_host(lines)
    lows, highs = zip(*(host.bounds() for host in hosts), strict=True)
    if max(lows) - min(highs) <= verdict.band(threshold):
        return False
    if all(line.row.verdict == "same" for line in lines):
        return False
    estimates, drifts = [host.estimate for host in hosts], [host.drift for host in hosts]
    return combining.agreement_p_value(estimates, drifts) <= significance_level


def _two_groups(lines: Sequence[HostRatio]) -> tuple[list[HostRatio], list[HostRatio]]:
    """Splits hosts that disagree into those where the side did better, and the others."""
    hosts = _evidence_per_host(lines)
    edge = combining.dividing_value([host.estimate for host in hosts])
    lower, higher = (
        [line for line, h in zip(lines, hosts, strict=True) if (h.estimate.value > edge) == above]
        for above in (False, True)
    )
    return (higher, lower) if hosts[0].higher_is_better else (lower, higher)


def _facts(line: HostRatio) -> dict[str, str]:
    """Returns the facts of one host. One that differs between its sides reads "OLD to NEW"."""
    before, after = (differences.describe_side(side) for side in (line.row.baseline, line.row.side))
    found = {
        name: " to ".join(dict.fromkeys(side.get(name, "(none)") for side in (before, after)))
        for name in {*before, *after} - {"host.id"}
    }
    if maker := re.search(_MAKERS, line.host.processor):
        found["host.cpu maker"] = maker[1]
    return found
