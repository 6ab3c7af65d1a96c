"""The product's own measuring loops on made-up or recorded noise, with no disk and no waiting."""

import contextlib
import csv
import functools
import lzma
import math
import random
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import msgspec

from tests.kit import ROOT, memory
from twinbench import backends
from twinbench.core.reporter import Reporter
from twinbench.measure import bench
from twinbench.measure.testbed import Testbed
from twinbench.model.base import Base
from twinbench.model.lock import ImageDigest, Lock
from twinbench.model.manifest import Manifest
from twinbench.model.options import Budget
from twinbench.model.run_data import Plan
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Selection
from twinbench.report import from_results
from twinbench.results import judging, pooling
from twinbench.results.run import Run

RECORDINGS = ROOT / "benchmarks/recordings"
SAMPLE_SECONDS, BOOT_SECONDS = 0.05, 0.25
_REGISTERED = {memory.NAME: "tests.kit.memory:Memory"}
_LOCK = Lock(
    image=ImageDigest("a" * 64, 1),
    arch="x86_64",
    manifest=Manifest(name="simulated", base=Base("debian", "bookworm"), vm={}),
)


class Simulated:
    """Student's t with three degrees of freedom: a factor for each boot, and half as much again
    for each sample. `scatter` is the standard deviation of the former, in logs."""

    def __init__(self, scatter):
        self.scatter = scatter

    def samples(self, row):
        return 3

    def source(self, rng):
        def heavy():
            return rng.gauss(0, self.scatter) / math.sqrt(rng.gammavariate(1.5, 2))

        luck = functools.cache(lambda row, boot: heavy())
        return lambda row, boot: math.exp(max(-20, min(20, luck(row, boot) + heavy() / 2)))


class Recorded:
    """A recording, played back in its own order from a random boot. Whichever side the product
    starts gets the next samples. Rows beyond the eighth play other parts of it."""

    def __init__(self, name):
        boots = defaultdict(lambda: defaultdict(list))
        with lzma.open(RECORDINGS / f"{name}.csv.xz", "rt", newline="") as file:
            for line in csv.DictReader(file):
                boots[line["benchmark"]][int(line["boot"])].append(float(line["value"]))
        self.rows = [[by_boot[number] for number in sorted(by_boot)] for by_boot in boots.values()]

    def samples(self, row):
        return len(self.rows[row % 8][0])

    def source(self, rng):
        start = functools.cache(lambda group: rng.randrange(len(self.rows[0])))
        taken = defaultdict(int)

        def value(row, boot):
            boots = self.rows[row % 8]
            number, index = divmod(taken[row], len(boots[0]))
            taken[row] += 1
            return boots[(start(row // 8) + number) % len(boots)][index]

        return value


class _UnsavedRun(Run):
    def update_plan(self, **changes):
        self.plan = msgspec.structs.replace(self.plan, **changes)

    def save_boot(self, boot):
        self.boots[boot.number] = boot

    def add(self, samples):
        self.samples += samples

    def log(self, boot, text):
        pass

    def sync(self):
        pass


def unsaved_run(sides, benchmarks, seed, name="run"):
    plan = Plan(id=name, started=0, twinbench="0", sides=tuple(sides), seed=seed)
    selection = Selection(name="simulated", quick=False, benchmarks=tuple(benchmarks))
    return _UnsavedRun(Path("nowhere", name), plan, _LOCK, selection)


def bare_testbed():
    return Testbed(SimpleNamespace(reporter=Reporter(), home=None, detail=id), _LOCK.manifest)


@contextlib.contextmanager
def fake_clock():
    """Time passes only when a test adds to the list's one number."""
    now = [0.0]
    wall = time.time()
    with (
        mock.patch("time.monotonic", lambda: now[0]),
        mock.patch("time.time", lambda: wall + now[0]),
        mock.patch("time.sleep", lambda seconds: now.__setitem__(0, now[0] + seconds)),
    ):
        yield now


class Experiment:
    """`change` multiplies every side but the first. With `reboot`, sides share no boot."""

    def __init__(self, noise, seed, *, rows=8, sides=2, change=1.0, reboot=False):
        rng = random.Random(seed)
        self._source, self._change = noise.source(rng), change
        first = rng.randrange(8) if rows < 8 else 0
        benchmarks = tuple(
            Benchmark(name=f"r{n}", run="", read="number", unit="s", samples=noise.samples(n))
            for n in range(first, first + rows)
        )
        described = tuple(
            Side(name=f"s{n}", backend=memory.NAME, kernel_args=(f"side={n}",) if reboot else ())
            for n in range(sides)
        )
        self.run = unsaved_run(described, benchmarks, seed)

    def measure(self, rounds=3, max_rounds=0, time=0):
        """Returns each row's judgement. Calling it again resumes the run."""
        jobs = []

        class Backend(memory.Memory):
            def value(_, side, row):
                now[0] += SAMPLE_SECONDS
                boot = len(self.run.boots)
                return self._source(int(row[1:]), boot) * (1 if side.name == "s0" else self._change)

            def boot(backend, job):
                now[0] += BOOT_SECONDS
                return super().boot(job)

        Backend.jobs = jobs
        most = 1000 if time else max(rounds, max_rounds)
        budget = Budget(rounds=rounds, max_rounds=most, seconds=time or None)
        self.run.update_plan(budget=budget)
        with (
            fake_clock() as now,
            memory.in_force(Backend),
        ):
            bench.finish(self.run, bare_testbed())
            self.results = pooling.from_runs([self.run])
        return judging.judge(self.results, 4)

    def report(self):
        with mock.patch.dict(backends.REGISTRY, _REGISTERED):
            return from_results.comparison(self.results, 4)
