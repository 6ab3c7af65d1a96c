"""How often `bisect --all` is right: `python -m benchmarks.history [CHECK...]`.

Each try plants three steps of 15% among 200 commits. Their places are random, however close, and
so are their directions, but one always undoes another. `idle` and `busy` run the search in memory
on that recording of noise, and `equal` does so with no steps. Every try is seeded. `real` builds
and times a C program on the `local` backend, in the `debian` environment; run that one on an
otherwise idle machine. In `processor_time` that program prints its own processor time, which other
programs disturb far less. The variable TRIES replaces the usual 20 tries.
"""

import json
import math
import os
import random
import statistics
from collections import Counter
from pathlib import Path

from benchmarks import commits
from benchmarks.measuring import report, run_checks
from tests.kit.git import Repo
from tests.kit.searching import bisected
from tests.kit.simulation import Recorded

COMMITS, STEP = 200, 1.15
TRIES = int(os.environ.get("TRIES", 20))


def planted_steps(seed):
    """The factor of each step by its commit, and the resulting factor of each commit."""
    rng = random.Random(f"steps {seed}")
    factors = rng.sample([STEP, 1 / STEP, rng.choice([STEP, 1 / STEP])], 3)
    steps = dict(zip(rng.sample(range(1, COMMITS + 1), 3), factors, strict=True))
    return steps, [math.prod(f for at, f in steps.items() if at <= n) for n in range(COMMITS + 1)]


def program(factor, times_itself=False):
    """A C program that takes some 25 ms, times `factor`. It may print that as Go's harness does."""
    return f"""#include <stdio.h>
#include <time.h>
volatile long kept;
int main(void) {{
    unsigned long x = 3;
    for (long n = {round(20e6 * factor)}; n--;) x = x * x + 3;
    kept = x;
    if ({times_itself:d}) printf("BenchmarkLoop 1 %ld ns/op\\n", 1000 * (long)clock());
}}
"""


def _score(named, steps):
    return Counter(complete=set(steps) <= set(named), wrong=not set(named) <= set(steps))


def on_noise(noise, tries):
    """How many tries named all three steps, how many named a wrong commit, and the median boots."""
    results, boots = Counter(), []
    for seed in range(tries):
        steps, factors = planted_steps(seed)
        [finding], taken = bisected(noise, seed, factors, reboot=False, all_changes=True)
        results += _score([span.end for span in finding.steps], steps)
        boots.append(taken)
    return results, statistics.median(boots)


def _report(where, results, cost):
    complete, wrong = (results[kind] for kind in ("complete", "wrong"))
    report(f"{where}: all three named, of {TRIES}", cost, complete, ">=", 0.9 * TRIES)
    report(f"{where}: a wrong commit named, of {TRIES}", cost, wrong, "<=", 0.05 * TRIES)


def idle(folder):
    results, boots = on_noise(Recorded("idle"), TRIES)
    _report("Idle recording", results, f"median {boots:.0f} boots")


def busy(folder):
    results, boots = on_noise(Recorded("busy"), TRIES)
    _report("Busy recording", results, f"median {boots:.0f} boots")


def equal(folder):
    claims = 0
    for seed in range(TRIES):
        noise, factors = Recorded(("idle", "busy")[seed % 2]), [1] * (COMMITS + 1)
        [finding], _ = bisected(noise, seed, factors, reboot=False, all_changes=True)
        claims += bool(finding.steps or finding.drifts)
    report(f"Equal commits: any claim, of {TRIES}", "both recordings", claims, "<=", 0.05 * TRIES)


def real(folder, times_itself=False):
    results, seconds = Counter(), []
    for seed in range(TRIES):
        repo, (steps, factors) = Repo(Path(folder, f"app{seed}")), planted_steps(seed)
        hashes = [
            repo.commit({"app.c": program(factor, times_itself), "n": str(n)})
            for n, factor in enumerate(factors)
        ]
        flags = "--all", "--git", f"{hashes[0]}..HEAD", "--format", "json"
        said, took = commits.typed(repo, "bisect", *flags)
        found = json.loads(said)
        named = [found["commits"][change["first_changed"]]["hash"] for change in found["changes"]]
        places = list(map(hashes.index, named))
        results += _score(places, steps)
        seconds.append(took)
        print(f"Planted {sorted(steps)}, named {places} in {took:.0f} s", flush=True)
    where = "Real commits, processor time" if times_itself else "Real commits"
    _report(where, results, f"median {statistics.median(seconds):.0f} s")


def processor_time(folder):
    real(folder, times_itself=True)


if __name__ == "__main__":
    run_checks(idle, busy, equal, real, processor_time)
