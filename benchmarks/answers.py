"""Verdicts on this machine, where the truth is known: `python -m benchmarks.answers [CHECK...]`.

It uses the `local` backend and the `debian` environment. Run it on an otherwise idle machine.
"""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import twinbench
from benchmarks.measuring import report, run_checks
from twinbench.results import run as runs

_LOOP = "busybox awk -v n=$N 'BEGIN { for (i = 0; i < n; i++) s += i }'"
_WORK = {"loop": _LOOP, "calls": {"run": "tb-getppid $N", "needs": "tb-getppid"}}
_SIZE = 300_000


def _bench(results, sizes, only, **flags):
    """`sizes` gives each side's amount of work."""
    files = {
        "sides": {"sides": {name: {"env": {"N": round(size)}} for name, size in sizes.items()}},
        "suite": {"benchmarks": _WORK},
    }
    for flag, content in files.items():
        flags[flag] = Path(results, f"{flag}.json")
        flags[flag].write_text(json.dumps(content))
    return twinbench.bench(env="debian", results=results, only=only, **flags).comparison


def more_work(folder):
    found, seconds = 0, []
    for number in range(10):
        started, only = time.perf_counter(), list(_WORK)[number % 2]
        [row] = _bench(folder, {"old": _SIZE, "new": 1.12 * _SIZE}, only, time="60s").comparisons
        seconds.append(time.perf_counter() - started)
        found += row.verdict == "slower"
    took = f"median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s"
    report("12% more work found with `--time 60s`, of 10 tries", took, found, ">=", 9)


def equal_sides(folder):
    started = time.perf_counter()
    flags = {"env": "debian", "sides": "aa", "quick": True, "only": "perf/,c/", "time": "5m"}
    done = twinbench.bench(results=folder, **flags)
    said = [row.verdict for row in done.comparison.comparisons]
    claims = sum(bool(row.direction) for row in done.comparison.comparisons)
    took = f"{len(said)} rows in {time.perf_counter() - started:.0f} s, {claims} claims"
    share = 100 * said.count("same") / len(said)
    report(
        "Rows `same` with `--sides aa --quick --only perf/,c/ --time 5m`, in %",
        took,
        share,
        ">=",
        60,
    )
    boots = runs.load(done.folder).boots.values()
    outside = statistics.median(boot.seconds - boot.seconds_in_benchmarks for boot in boots)
    report("Seconds outside the benchmarks in a boot of that run", "median", outside, "<=", 0.25)


@contextlib.contextmanager
def _busy_loops(count):
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def _before_and_after(folder, factor, loops, **plan):
    results = tempfile.mkdtemp(dir=folder)
    _bench(results, {"before": _SIZE}, None, **plan)
    with _busy_loops(loops):
        after = _bench(results, {"after": factor * _SIZE}, None, **plan)
    return after.comparisons


def before_and_after(folder):
    counts = [1, *[os.cpu_count()] * 2, *[2 * os.cpu_count()] * 2]
    quiet = sum(not any(r.direction for r in _before_and_after(folder, 1, n)) for n in counts)
    loops = f"{min(counts)} to {max(counts)} loops"
    report("Idle, then beside busy loops: reports with no claim, of 5", loops, quiet, ">=", 5)
    for plan, named in (({"rounds": 3}, "--rounds 3"), ({"time": "20s"}, "--time 20s")):
        said = [r.verdict for _ in range(5) for r in _before_and_after(folder, 1.6, 0, **plan)]
        measure = "Idle, then 60% more work: rows found, of 10"
        report(measure, f"`{named}`", said.count("slower"), ">=", 9)


if __name__ == "__main__":
    run_checks(more_work, equal_sides, before_and_after)
