"""Small suites and sides for the in-memory backend, and ways to stop it."""

import itertools
import json
from unittest import mock

import msgspec

from tests.kit import write
from twinbench.measure.experiment import Draft

BENCH = ("bench", "--env", "env.yaml", "--suite", "s.yaml")
TWO_SIDED = (*BENCH, "--sides", "x.yaml")


def suite(**rows):
    """Writes `s.yaml`. Each benchmark is a time with one sample, unless its keys say otherwise."""
    usual = {"run": "work", "unit": "s", "samples": 1, "warmup": 0}
    listed = {
        name: {"run": "work"} | keys if "read" in keys else usual | keys
        for name, keys in rows.items()
    }
    return write("s.yaml", json.dumps({"benchmarks": listed}))


def sides(**settings):
    """Writes `x.yaml`. By default, side `new` takes twice as long as side `old`."""
    settings = settings or {"old": {"env": {"V": 1}}, "new": {"env": {"V": 2}}}
    return write("x.yaml", json.dumps({"sides": settings}))


def answer(memory, value):
    """From now on, each sample is `value(side, row)`."""
    memory.value = staticmethod(value)


def before_sample(memory, number, action):
    """Calls `action` once, just before that sample from now. The first is number 1."""
    counter, usual = itertools.count(1), memory.value

    def value(side, row):
        if next(counter) == number:
            action()
        return usual(side, row)

    answer(memory, value)


def ctrl_c():
    raise KeyboardInterrupt


def booted(memory):
    """The sides and the benchmarks of each boot since the last call."""
    jobs, memory.jobs[:] = list(memory.jobs), []
    return [
        ("+".join(s.name for s in job.sides), *(b.name for b in job.benchmarks)) for job in jobs
    ]


def rounds_of(run):
    """The numbers of the rounds that count, by side and row."""
    return {key: sorted(by_round) for key, by_round in run.by_round().items()}


def by_method(method):
    """In this block, new runs are measured as a release measured them."""
    built = Draft.built
    return mock.patch.object(
        Draft, "built", lambda draft: msgspec.structs.replace(built(draft), method=method)
    )
