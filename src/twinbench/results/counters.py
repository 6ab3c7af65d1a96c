"""Which of the kernel's counters moved in a row. No verdict depends on them."""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from twinbench.results.pooling import SideResults
from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate

# The least difference in a sample that is worth naming.
_LEAST = {
    "user_seconds": 0.001,
    "system_seconds": 0.001,
    "minor_faults": 20,
    "major_faults": 2,
    "voluntary_switches": 10,
    "forced_switches": 10,
    "peak_memory": 1 << 19,
}
NAMES = tuple(_LEAST)
_BLOCKS_IN_A_BOOT = 4

Blocks = Mapping[tuple[object, int, int], float]  # by round, by its part, and by place in that


class Change(NamedTuple):
    """Of a sample's mean. With a zero, `estimate` is a share of the other mean and no ratio."""

    baseline: float
    side: float
    estimate: Estimate


class Counters(NamedTuple):
    moved: dict[str, Change]
    same: list[str]


def judge(
    baseline: SideResults, side: SideResults, row: str, threshold: float, rate: float, drift: float
) -> Counters:
    """`rate` is the chance of naming any falsely. `drift` is the machine's own, in logs of time."""
    found = Counters({}, [])
    for name, least in _LEAST.items():
        if not (moved := change(baseline, side, row, name, drift)):
            continue
        evidence = verdict.Evidence(moved.estimate, True, moved.estimate.chance())
        said = verdict.judge(evidence, threshold, rate / len(NAMES))
        if said in verdict.REAL and abs(moved.side - moved.baseline) >= least:
            found.moved[name] = moved
        elif said == "same" and moved.baseline >= least:
            found.same.append(name)
    return found


def change(
    baseline: SideResults, side: SideResults, row: str, name: str, drift: float
) -> Change | None:
    """`name` is a field of `Usage`. None if a side has too few records of it."""
    before, after = (dict(_blocks(one, row, name)) for one in (baseline, side))
    if min(len(before), len(after)) < 3:
        return None
    means = [statistics.fmean(own.values()) for own in (before, after)]
    # Means, and no logs of blocks: the kernel counts time in ticks, so a short sample may get none.
    scales = means if all(means) else [max(means) or 1.0] * 2
    before, after = ({k: v / s for k, v in own.items()} for own, s in zip((before, after), scales))  # noqa: B905
    noise = [_noise(before), _noise(after)]
    if len(turns := before.keys() & after.keys()) > 0.8 * max(len(before), len(after)):
        noise = [_noise({key: after[key] - before[key] for key in turns})]
    if name.endswith("seconds"):
        means[1] *= math.exp(-drift)
    value = math.log(means[1] / means[0]) if all(means) else (means[1] - means[0]) / scales[0]
    return Change(means[0], means[1], estimates.total(noise)._replace(value=value))


def _blocks(
    side: SideResults, row: str, name: str
) -> Iterator[tuple[tuple[object, int, int], float]]:
    for key, one in side.rounds.get(row, {}).items():
        for part, take in one.takes.items():
            known = (getattr(s.usage, name) for s in take.samples if s.usage and not s.error)
            amounts = [amount for amount in known if amount is not None]
            blocks = estimates.split(amounts, min(len(amounts), _BLOCKS_IN_A_BOOT))
            yield from (((key, part, at), statistics.fmean(b)) for at, b in enumerate(blocks))


def _noise(blocks: Blocks) -> Estimate:
    by_round: dict[object, list[float]] = {}
    for (key, _, _), amount in blocks.items():
        by_round.setdefault(key, []).append(amount)
    of_blocks = estimates.mean(list(blocks.values()))
    of_rounds = estimates.mean(list(map(statistics.fmean, by_round.values())))
    if estimates.has_boot_luck(of_rounds, of_blocks):
        return of_rounds
    return of_blocks._replace(variance=max(of_blocks.variance, of_rounds.variance))
