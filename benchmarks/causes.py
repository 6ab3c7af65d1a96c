"""Counters and profiles on this machine: `python -m benchmarks.causes [CHECK...]`.

It uses the `local` backend and the `debian` environment. Run it on an otherwise idle machine.
"""

import time
from pathlib import Path

import msgspec

import twinbench
from benchmarks.measuring import report, run_checks
from tests.kit import planted
from twinbench.measure.schedule import seconds_spent
from twinbench.report import causes
from twinbench.results import choosing, judging
from twinbench.results import run as runs
from twinbench.results.run import load_profile

_REPORTS = 100


def equal_sides(folder):
    """Causes are sought only in rows that changed. So they are also sought here in all rows, as
    if each had a false verdict, which shows their own error rate."""
    Path(folder, "app").mkdir()
    Path(folder, "app/app.c").write_text(planted.program(memory="4"))
    flags = {"work": Path(folder, "app"), "build": planted.BUILD, "command": "./app"}
    named = if_changed = 0
    for _ in range(_REPORTS):
        done = twinbench.bench(
            env="debian", results=folder, sides="aa", rounds=3, profile=True, **flags
        )
        rows = done.comparison.comparisons
        named += any(row.counters or row.functions for row in rows)
        results = choosing.from_runs([runs.load(done.folder)])
        claimed = [msgspec.structs.replace(row, direction="slower") for row in rows]
        found = causes.find_causes(judging.judge(results, 4), claimed, 4).rows
        assert all(row.is_profiled for row in found)
        if_changed += any(row.counters or row.functions for row in found)
    what = "Reports on equal sides that name a counter or a function, in %"
    report(what, f"{_REPORTS} reports", 100 * named / _REPORTS, "<=", 2)
    report(what, "if each row had a false verdict", 100 * if_changed / _REPORTS, "<=", 2)


def default_profile(folder):
    """A lone side with the standard suite."""
    run = runs.load(twinbench.bench(env="debian", results=folder).folder)
    [path] = run.folder.glob("profile-*")
    added = path.stat().st_mtime - max(b.started + b.seconds for b in run.boots.values())
    whole, profile = seconds_spent(run.boots.values()), load_profile(run, run.plan.sides[0].name)
    rows = f"{added:.0f} s after {whole:.0f} s; not profiled: {', '.join(profile.missing)}"
    report("What the default profile adds to a run, in %", rows, 100 * added / whole, "<=", 10)
    started = time.perf_counter()
    twinbench.bench(resume=run.folder, profile=True)
    rest = f"the other rows took {time.perf_counter() - started:.0f} s"
    report("The profile of all rows, in kB", rest, path.stat().st_size / 1000, "<=", 1000)


if __name__ == "__main__":
    run_checks(equal_sides, default_profile)
