"""The order of the samples in a boot, so that each row sees as much of the boot as it can.

A machine's speed changes from second to second. Samples in a row would all meet the same speed.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence

from twinbench.model.file_use import touches_no_file
from twinbench.model.suite import Benchmark


def stretches(
    benchmarks: Sequence[Benchmark],
    turns: Mapping[str, int],
    keeps_order: Callable[[Benchmark], bool],
) -> list[tuple[str, int]]:
    """Benchmarks' names, each with the number of turns that it takes in a row.

    One that `keeps_order` comes after all samples of the benchmarks before it, and before all of
    those after it, since they may meet in its files. One that touches no file goes anywhere.
    """
    groups: list[list[Benchmark]] = []
    for item in (b for b in benchmarks if not touches_no_file(b)):
        if not groups or keeps_order(item) or keeps_order(groups[-1][-1]):
            groups.append([])
        groups[-1].append(item)
    group_of = {item.name: number for number, group in enumerate(groups) for item in group}
    placed = []
    for position, item in enumerate(benchmarks):
        count = turns[item.name]
        for turn in range(count):
            # What `prepare` starts lasts only until another benchmark begins.
            at = 0.5 if item.prepare or item.cleanup or item.uses else (turn + 0.5) / count
            if item.name in group_of:
                at = (group_of[item.name] + at) / len(groups)
            placed.append((at, position))
    in_order = (benchmarks[position].name for _, position in sorted(placed))
    return [(name, len(list(same))) for name, same in itertools.groupby(in_order)]
