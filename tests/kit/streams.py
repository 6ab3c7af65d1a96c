"""`bench --rounds 3` by the product's own sampler, on a machine that plays a recording of noise.

A sample's value is the recording's at the moment when it is taken, and so are the controls.
"""

import bisect
import csv
import functools
import lzma
import random
from collections import defaultdict

import msgspec

from tests.kit import memory
from tests.kit.simulation import RECORDINGS, bare_testbed, fake_clock, unsaved_run
from twinbench.measure import bench
from twinbench.model import suite_file
from twinbench.model.run_data import HostState, Rest
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results import judging, pooling

SAMPLES = 36  # in a round, as the standard suite's short rows have
# For a sample of each row. A real round also has long rows in between, and lasts three times as
# long; two of its runs would not fit far apart into a recording.
PASS_SECONDS = 1.2
BOOT_SECONDS, REST_SECONDS = 5.0, 0.1  # a boot as on WSL
LEAST_GAP = 120  # seconds between a before and an after
_RUN_SECONDS = 3 * (SAMPLES * PASS_SECONDS * (1 + 2 * REST_SECONDS) + BOOT_SECONDS)


class Stream:
    def __init__(self, name):
        self._lines = defaultdict(lambda: ([], []))
        with lzma.open(RECORDINGS / f"{name}.csv.xz", "rt", newline="") as file:
            for line in csv.DictReader(file):
                self._lines[line["row"]][0].append(float(line["second"]))
                self._lines[line["row"]][1].append(float(line["value"]))
        self.rows = [row for row in self._lines if not row.startswith("host/")]
        self.seconds = min(times[-1] for times, _ in self._lines.values())

    def at(self, row, second):
        times, values = self._lines[row]
        return values[bisect.bisect_left(times, second % self.seconds)]

    def rest(self, second):
        found = {row[5:]: self.at(row, second) for row in self._lines if row not in self.rows}
        if "compute" not in found:  # this recording timed three kinds of computing, and no load
            parts = [found.pop(name) for name in ("sort", "deflate", "hash")]
            found["compute"] = (parts[0] * parts[1] * parts[2]) ** (1 / 3)
        return Rest(found.pop("load", 0.0), found)


@functools.cache
def _serial_rows():
    return {item.name for item in suite_file.load("standard").standard if item.serial}


def _measured(stream, start, sides, seed, rounds=3):
    items = [
        Benchmark(name=row, run=": x", read="number", samples=SAMPLES, serial=row in _serial_rows())
        for row in stream.rows
    ]
    run, rested = unsaved_run(sides, items, seed, name=sides[0].name), [-1.0]
    run.update_plan(
        budget=msgspec.structs.replace(run.plan.budget, rounds=rounds, max_rounds=rounds)
    )

    class Backend(memory.Memory):
        def value(self, side, row):
            now[0] += PASS_SECONDS / len(items)
            return stream.at(row, start + now[0])

        def boot(self, job):
            now[0] += BOOT_SECONDS
            return super().boot(job)

        def is_due_to_rest(self):
            return now[0] - rested[0] >= 0.5

        def rest(self):
            rested[0] = now[0]
            now[0] += REST_SECONDS
            return stream.rest(start + now[0])

        def host_state(self):
            return HostState(0.0, 2, 0.05, "k")

    Backend.jobs = []
    with fake_clock() as now, memory.in_force(Backend):
        bench.finish(run, bare_testbed())
    return run


def before_and_after(stream, seed):
    rng, starts = random.Random(seed), [0, 0]
    while abs(starts[0] - starts[1]) < _RUN_SECONDS + LEAST_GAP:
        starts = [rng.uniform(0, stream.seconds - _RUN_SECONDS) for _ in starts]
    sides = [Side(name=name, backend=memory.NAME) for name in ("old", "new")]
    return [_measured(stream, at, [side], seed) for at, side in zip(starts, sides, strict=True)]


def with_reboots(stream, seed):
    sides = [Side(name=n, backend=memory.NAME, kernel_args=(f"side={n}",)) for n in ("old", "new")]
    return [_measured(stream, random.Random(seed).uniform(0, stream.seconds), sides, seed)]


def sharing_boots(stream, seed):
    sides = [Side(name=name, backend=memory.NAME) for name in ("old", "new")]
    return [_measured(stream, random.Random(seed).uniform(0, stream.seconds), sides, seed)]


def judged(runs, rows=(), factor=1.0, share=1.0):
    """The report's rows, had these been slower by `factor` on the new side.

    With a `share` below one, only that share of the samples is slower, as if in another state.
    With a fixed number of rounds, no value bears on what is measured next.
    """

    rng = random.Random(runs[0].plan.seed)

    def planted(sample):
        is_changed = sample.side == "new" and sample.benchmark in rows and rng.random() < share
        return (
            msgspec.structs.replace(sample, value=sample.value * factor) if is_changed else sample
        )

    copies = [
        type(r)(r.folder, r.plan, r.lock, r.suite, r.boots, [*map(planted, r.samples)])
        for r in runs
    ]
    with memory.in_force(memory.Memory):
        return {row.metric.name: row for row in judging.judge(pooling.from_runs(copies), 4)}
