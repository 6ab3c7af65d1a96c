"""A verdict for each row over all hosts, from the ratio that each host measured for itself."""

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from twinbench.results import differences
from twinbench.results.judging import Judgement
from twinbench.results.pooling import Host
from twinbench.stats import combining, verdict
from twinbench.stats.verdict import Direction, Evidence, Verdict

_MAKERS = r"(?i)\b(AMD|Intel|Apple|Qualcomm|Snapdragon|Hygon|Zhaoxin|Ampere)\b"
# A report can claim a difference, and it can claim that the hosts disagree. Each gets half.
_ERROR_RATE = verdict.ERROR_RATE / 2


class Line(NamedTuple):
    """One host's result for one row."""

    host: Host
    row: Judgement


class Combined(NamedTuple):
    baseline: str
    side: str
    lines: list[Line]
    counted: list[Line]  # those with enough rounds, on a machine that stayed as it was
    evidence: Evidence | None = None  # None with fewer than two of those
    verdict: Verdict = "unsure"
    direction: Direction | None = None
    groups: tuple[list[Line], ...] = ()  # the faster hosts and the slower, if they disagree


def judge(judged: Mapping[Host, Sequence[Judgement]], threshold: float) -> list[Combined]:
    lines: dict[tuple[str, str, str], list[Line]] = {}
    for host, rows in judged.items():
        names = dict(zip(host.results.sides, host.side_names, strict=True))
        for row in rows:
            key = names[row.baseline], names[row.side], row.metric.name
            lines.setdefault(key, []).append(Line(host, row))
    found = [_combine(baseline, side, own) for (baseline, side, _), own in lines.items()]
    chances = [row.evidence.chance for row in found if row.evidence]
    largest = verdict.cutoff(chances, _ERROR_RATE)
    return [_decide(row, threshold, largest, _ERROR_RATE / max(len(chances), 1)) for row in found]


def _evidence(lines: Sequence[Line]) -> list[Evidence]:
    return [line.row.evidence for line in lines if line.row.evidence]


def _combine(baseline: str, side: str, lines: list[Line]) -> Combined:
    counted = [one for one in lines if one.row.evidence and math.isfinite(one.row.evidence.drift)]
    if len(hosts := _evidence(counted)) < 2:
        return Combined(baseline, side, lines, counted)
    estimate = combining.combined([host.estimate for host in hosts])
    # All machines may have changed the same way, as they do from day to night.
    drift = statistics.fmean(host.drift for host in hosts)
    evidence = Evidence(
        estimate,
        hosts[0].higher_is_better,
        estimate.chance(),
        drift,
        max(host.clearance for host in hosts),
    )
    return Combined(baseline, side, lines, counted, evidence)


def _decide(row: Combined, threshold: float, largest_chance: float, agreement: float) -> Combined:
    if row.evidence is None:
        return row
    said = verdict.judge(row.evidence, threshold, largest_chance)
    direction = verdict.direction(row.evidence, threshold, largest_chance)
    if not _disagree(row.counted, threshold, agreement):
        return row._replace(verdict=said, direction=direction)
    # "Slower, by more on some hosts than on others" is an answer. A mean of opposites is none.
    own = {line.row.verdict for line in row.counted} - {"unsure"}
    said = said if said in verdict.REAL and own <= {said} else "unsure"
    return row._replace(
        verdict=said,
        direction=direction if said in verdict.REAL else None,
        groups=_two_groups(row.counted),
    )


def _disagree(lines: Sequence[Line], threshold: float, largest_chance: float) -> bool:
    """Two hosts' intervals must be further apart than the threshold, and not by chance."""
    hosts = _evidence(lines)
    lows, highs = zip(*(host.bounds() for host in hosts), strict=True)
    if max(lows) - min(highs) <= verdict.band(threshold):
        return False
    if all(line.row.verdict == "same" for line in lines):
        return False
    estimates, drifts = [host.estimate for host in hosts], [host.drift for host in hosts]
    return combining.chance_of_agreement(estimates, drifts) <= largest_chance


def _two_groups(lines: Sequence[Line]) -> tuple[list[Line], list[Line]]:
    hosts = _evidence(lines)
    edge = combining.dividing_value([host.estimate for host in hosts])
    lower, higher = (
        [line for line, h in zip(lines, hosts, strict=True) if (h.estimate.value > edge) == above]
        for above in (False, True)
    )
    return (higher, lower) if hosts[0].higher_is_better else (lower, higher)


def separating_facts(groups: Sequence[Sequence[Line]]) -> Iterator[tuple[str, list[list[str]]]]:
    """Each fact that one group has throughout and the other never has, with each group's values."""
    tables = [[_facts(line) for line in group] for group in groups]
    names = {name for group in tables for table in group for name in table}
    for name in sorted(names, key=lambda name: (not name.startswith("host."), name)):
        one, other = (sorted({table.get(name, "") for table in group}) for group in tables)
        if not {*one} & {*other} and 1 in (len(one), len(other)):
            yield name, [one, other]


def _facts(line: Line) -> dict[str, str]:
    before, after = (differences.described(side) for side in (line.row.baseline, line.row.side))
    found = {
        name: " to ".join(dict.fromkeys(side.get(name, "(none)") for side in (before, after)))
        for name in {*before, *after} - {"host.id"}
    }
    if maker := re.search(_MAKERS, line.host.processor):
        found["host.cpu maker"] = maker[1]
    return found
