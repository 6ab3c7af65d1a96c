"""Runs with numbers that a test chooses."""

import itertools
from pathlib import Path

from twinbench.model import vm
from twinbench.model.base import Base
from twinbench.model.lock import ImageDigest, Lock
from twinbench.model.manifest import Manifest
from twinbench.model.options import BenchOptions, Budget
from twinbench.model.run_data import Boot, Method, Plan, Sample
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, Selection
from twinbench.results import run as runs

# The methods of older releases.
_UNDIVIDED = dict.fromkeys(
    ("divides_rounds", "mixes_benchmarks", "times_controls", "isolates_lone_side"), False
)
IN_A_ROW, IN_TURNS = Method(pairs_samples=False, **_UNDIVIDED), Method(**_UNDIVIDED)
_clock = itertools.count(1_700_000_000, 100)
FACTS = {"host.id": "h", "kernel.release": "6.6", "libc": "musl 1.2.5", "tool.perf": "p"}


def make(sides, *, results="results", unit="ops/s", facts=None, image="a", quick=False, **plan):
    """`sides` maps a name to its rounds' values, or to a map of benchmarks to those.

    `facts` maps a side's name, or "*", to fingerprint fields. None is a failed sample.
    """
    sides = {n: v if isinstance(v, dict) else {"perf/pipe": v} for n, v in sides.items()}
    loops = plan.pop("loops", {})
    benchmarks = tuple(
        Benchmark(
            name=name,
            run=f"work {loops.get(name, 1)}",
            read="number",
            unit=unit,
            higher_is_better=unit.endswith("/s"),
        )
        for name in dict.fromkeys(name for rows in sides.values() for name in rows)
    )
    manifest = Manifest(name="tests", base=Base("debian", "bookworm"), vm=vm.DEFAULTS)
    settings = plan.pop("settings", {})
    if seconds := plan.pop("time", None):
        plan |= {"budget": Budget(max_rounds=1000, seconds=seconds), "method": IN_TURNS}
    plan["options"] = BenchOptions(**plan.pop("flags", {}))
    started = next(_clock)
    described = tuple(
        Side(name=n, **{"backend": "wsl", "vm": vm.DEFAULTS} | settings.get(n, {})) for n in sides
    )
    run = runs.create(
        Path(results),
        Plan(
            id=f"run-{started}",
            started=started,
            twinbench="0",
            sides=described,
            **{"method": IN_A_ROW} | plan,
        ),
        Lock(image=ImageDigest(image * 64, 1), arch="x86_64", manifest=manifest),
        Selection(name="tests", quick=quick, benchmarks=benchmarks),
        {},
    )
    for name, rows in sides.items():
        found = FACTS | (facts or {}).get("*", {}) | (facts or {}).get(name, {})
        for number in range(1, 1 + max(map(len, rows.values()))):
            boot = Boot(
                number=run.next_boot(),
                side=name,
                round=number,
                started=next(_clock),
                fingerprint=found,
            )
            run.save_boot(boot)
            for row, rounds in rows.items():
                _add(run, boot, row, rounds[number - 1], unit)
    return run


def _add(run, boot, row, values, unit):
    values = values if isinstance(values, list) else [values]
    for index, value in enumerate(values):
        where = {"boot": boot.number, "side": boot.side, "round": boot.round, "benchmark": row}
        error = "it printed no rate" if value is None else ""
        last = index == len(values) - 1
        run.add(
            [Sample(format=1, **where, index=index, value=value, unit=unit, error=error, last=last)]
        )


def saved(results="results"):
    return sorted(map(runs.load, runs.folders(Path(results))), key=lambda run: run.plan.started)


def values(run, benchmark):
    return [sample.value for sample in run.samples if sample.benchmark == benchmark]


def samples_on_disk(results="results"):
    return sum(path.read_bytes().count(b"\n") for path in Path(results).glob("*/samples.jsonl"))
