"""How often `bisect --all` is right: `python -m benchmarks.history [CHECK...]`.

Each try plants three steps of 15% among 200 commits. Their places are random, however close, and
so are their directions, but one always undoes another. `idle` and `busy` give the search's
decisions that recording of noise, and `equal` does so with no steps. `sampler` plays the idle one
through the product's whole sampler, which takes far longer. Every try is seeded.

`real` builds and times a C program on the `local` backend, in the `debian` environment; run it on
an otherwise idle machine. In `processor_time` that program prints its own processor time, which
other programs disturb far less. The variable TRIES replaces the usual 20 tries.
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
from tests.kit.simulation import BOOT_SECONDS, SAMPLE_SECONDS, Recorded
from twinbench.measure.sampler import side_order
from twinbench.search import steps as search_steps
from twinbench.search.history import HistorySearch
from twinbench.stats import verdict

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


class RecordedSides:
    """Sides that share boots, and take turns as the sampler would, on one row of a recording.

    A round has the turns that fit into twice a boot's time, and a step ends after ten minutes.
    """

    def __init__(self, noise, seed, factors):
        self._noise, self._seed, self._factors, self._row = noise, seed, factors, seed % 8
        self._source, self.seconds = noise.source(random.Random(f"noise {seed}")), 0

    def is_usable(self, place):
        return True

    def interim_analyses(self, places, open_rows, steps_left, is_retest):
        [row], budget, rounds = open_rows, search_steps.USUAL_BUDGET, []
        turn_seconds = SAMPLE_SECONDS * len(places)
        turns = min(int(2 * BOOT_SECONDS / turn_seconds), self._noise.samples(self._row))
        seconds = BOOT_SECONDS + turns * turn_seconds
        most = min(budget.max_rounds, int(600 / seconds))
        for count, share in verdict.interim_analyses(budget.rounds, most, are_short=True):
            while open_rows and len(rounds) < count:
                rounds.append(
                    self._round(places, range(turns * len(rounds), turns * (len(rounds) + 1)))
                )
                self.seconds += seconds
            if open_rows:
                yield search_steps.InterimAnalysis(row, rounds, share, is_paired=True)

    def _round(self, places, turns):
        values = [[] for _ in places]
        for turn in turns:
            for at in side_order(len(places), turn, (self._seed, places)):
                values[at].append(self._source(self._row, 0) * self._factors[places[at]])
        return values

    def finding(self):
        threshold = search_steps.USUAL_BUDGET.threshold
        return HistorySearch(self, len(self._factors), ["row"], threshold).run()["row"]


def on_noise(noise, tries):
    """How many tries named all three steps, how many a wrong commit, and the median minutes."""
    results, seconds = Counter(), []
    for seed in range(tries):
        steps, factors = planted_steps(seed)
        sides = RecordedSides(noise, seed, factors)
        results += _score([span.end for span in sides.finding().steps], steps)
        seconds.append(sides.seconds)
    return results, statistics.median(seconds) / 60


def _report(where, results, cost):
    complete, wrong = (results[kind] for kind in ("complete", "wrong"))
    report(f"{where}: all three named, of {TRIES}", cost, complete, ">=", 0.9 * TRIES)
    report(f"{where}: a wrong commit named, of {TRIES}", cost, wrong, "<=", 0.05 * TRIES)


def idle(folder):
    results, minutes = on_noise(Recorded("idle"), TRIES)
    _report("Idle recording", results, f"median {minutes:.0f} min")


def busy(folder):
    results, minutes = on_noise(Recorded("busy"), TRIES)
    _report("Busy recording", results, f"median {minutes:.0f} min")


def equal(folder):
    noises, claims = [Recorded("idle"), Recorded("busy")], 0
    for seed in range(TRIES):
        finding = RecordedSides(noises[seed // 8 % 2], seed, [1] * (COMMITS + 1)).finding()
        claims += bool(finding.steps or finding.drifts)
    report(f"Equal commits: any claim, of {TRIES}", "both recordings", claims, "<=", 0.05 * TRIES)


def sampler(folder):
    noise, results = Recorded("idle"), Counter()
    for seed in range(TRIES):
        steps, factors = planted_steps(seed)
        [finding], _ = bisected(noise, seed, factors, reboot=False, all_changes=True)
        results += _score([span.end for span in finding.steps], steps)
    _report("Idle recording", results, "through the sampler")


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
    run_checks(idle, busy, equal, sampler, real, processor_time)
