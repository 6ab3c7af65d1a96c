"""`bisect` and `explain` on made-up or recorded noise, with no disk and no waiting."""

import functools
import itertools
import math
import random
import statistics
from types import SimpleNamespace
from unittest import mock

import msgspec

from tests.kit import memory
from tests.kit.simulation import BOOT_SECONDS, SAMPLE_SECONDS, Experiment, fake_clock
from twinbench.core.reporter import Reporter
from twinbench.measure import bisect, explain
from twinbench.measure.testbed import Testbed
from twinbench.model import units
from twinbench.model.bisect_plan import BisectPlan

SIDES = 16


def bisected(noise, seed, factors, rows=1):
    """Each row's finding, and the number of boots. `factors` has the truth of each side."""
    source = noise.source(random.Random(f"noise {seed}"))
    run = Experiment(noise, seed, rows=rows, sides=len(factors), reboot=True).run
    run.plan = msgspec.structs.replace(run.plan, kind="bisect", max_rounds=bisect.MOST_ROUNDS)
    names = [side.name for side in run.plan.sides]
    truth = dict(zip(names, factors, strict=True))

    class Backend(memory.Memory):
        def value(self, side, row):
            now[0] += SAMPLE_SECONDS
            return source(int(row[1:]), len(run.boots)) * truth[side.name]

        def boot(self, job):
            now[0] += BOOT_SECONDS
            return super().boot(job)

    Backend.jobs = []
    with (
        fake_clock() as now,
        memory.in_force(Backend),
        mock.patch("twinbench.model.jsonfile.save", lambda path, value: None),
        mock.patch.object(units, "direction", functools.cache(units.direction)),  # for speed
    ):
        testbed = Testbed(SimpleNamespace(reporter=Reporter(), home=None), run.lock.manifest)
        outcome = bisect.finish(run, BisectPlan(sides=names, booted=names), testbed)
    return list(outcome.findings.values()), len(run.boots)


def explained(noise, seed, settings, cause, size, rows=1):
    """The settings that `explain` names, where number `cause` multiplies every row by `size`."""
    source, boots, medians = noise.source(random.Random(seed)), itertools.count(), {}

    def median(row, count):
        boot, factor = next(boots), size if cause is not None and count > cause else 1
        return factor * statistics.median(source(int(row), boot) for _ in range(3))

    def measure(step, counts, wanted, taken):
        for count, row in itertools.product(counts, wanted):
            known = medians.setdefault((step, count, row), [])
            known += [median(row, count) for _ in range(taken - len(known))]
        return {n: {row: medians[step, n, row][:taken] for row in wanted} for n in counts}

    # A false claim is most likely just beyond the band, which makes suspects of the most settings.
    wholes = dict.fromkeys(map(str, range(rows)), math.log(max(size, 1.1)))
    return {index for index, _ in explain.search(settings, wholes, 4, 3, measure)}
