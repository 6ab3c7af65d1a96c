"""`bisect` and `explain` on made-up or recorded noise, with no disk and no waiting."""

import contextlib
import functools
import math
import random
from unittest import mock

import msgspec

from tests.kit import memory
from tests.kit.simulation import BOOT_SECONDS, SAMPLE_SECONDS, Experiment, bare_testbed, fake_clock
from twinbench.model import units
from twinbench.model.options import BenchOptions, Limits
from twinbench.model.search_plans import BisectPlan, ChangeToExplain, ExplainPlan, Setting
from twinbench.model.sides import Side
from twinbench.search import bisect, explain, steps
from twinbench.search.bisect import SideSupplier

SIDES = 16


def _cached_by_name(method):
    """Every boot asks this of every side, which takes most of the time among 200 sides."""
    known = {}
    return lambda side: known.get(side.name) or known.setdefault(side.name, method(side))


@contextlib.contextmanager
def _searching(noise, seed, kind, truth, reboot=True, **shape):
    """Yields an empty run of a search. `truth(side)` multiplies that side's noise."""
    source = noise.source(random.Random(f"noise {seed}"))
    run = Experiment(noise, seed, reboot=reboot, **shape).run
    run.update_plan(kind=kind, budget=steps.USUAL_BUDGET)

    class Backend(memory.Memory):
        def value(self, side, row):
            now[0] += SAMPLE_SECONDS
            return source(int(row[1:]), len(run.boots)) * truth(side)

        def boot(self, job):
            now[0] += BOOT_SECONDS
            return super().boot(job)

    Backend.jobs = []
    with (
        fake_clock() as now,
        memory.in_force(Backend),
        mock.patch("twinbench.model.jsonfile.save", lambda *_: None),
        mock.patch.object(units, "direction", functools.cache(units.direction)),  # for speed
        mock.patch.object(Side, "guest_settings", _cached_by_name(Side.guest_settings)),
    ):
        yield run


def bisected(noise, seed, factors, rows=1, reboot=True, all_changes=False):
    """Each row's finding, and the number of boots. `factors` has the truth of each side."""

    def truth(side):
        return factors[int(side.name[1:])]

    with _searching(noise, seed, "bisect", truth, reboot, rows=rows, sides=len(factors)) as run:
        run.update_plan(options=BenchOptions(all_changes=all_changes))
        names = [side.name for side in run.plan.sides]
        plan = BisectPlan(sides=names, booted=names)
        _, _, findings = bisect.finish(
            run, plan, SideSupplier(run, plan, BenchOptions(), bare_testbed())
        )
    return list(findings.values()), len(run.boots)


def effects(noise, seed, settings, speed, rows=1, **limits):
    """What `explain` finds, and its boots. `speed(n)` is the truth with n settings switched."""
    words = tuple(f"setting{n}=on" for n in range(settings))

    def truth(side):
        return speed(len(side.kernel_args))

    with _searching(noise, seed, "explain", truth, rows=rows) as run:
        start = Side(name="start", backend=memory.NAME)
        run.update_plan(sides=(), budget=Limits(**limits).with_defaults(run.plan.budget))
        # A false claim is most likely just beyond the band, which makes the most suspects.
        whole = math.log(max(speed(settings) / speed(0), 1.1)), 0, 1
        plan = ExplainPlan(
            baseline="old",
            side="new",
            changes=[ChangeToExplain(row, False, whole) for row in run.suite.by_row()],
            start=start,
            target=msgspec.structs.replace(start, kernel_args=words),
            backwards=False,
            settings=[Setting(word, "kernel_args", word.partition("=")[0]) for word in words],
            not_switched=[],
        )
        return explain.finish(run, plan, bare_testbed())[1], len(run.boots)


def explained(noise, seed, settings, cause, size, rows=1):
    """The settings that `explain` names, where number `cause` multiplies every row by `size`."""

    def speed(count):
        return size if cause is not None and count > cause else 1

    return {index for index, _ in effects(noise, seed, settings, speed, rows, max_rounds=20)[0]}
