"""Commits on this machine, where the truth is known: `python -m benchmarks.commits [CHECK...]`.

It uses the `local` backend and the `debian` environment. Run it on an otherwise idle machine.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.measuring import report, run_checks
from tests.kit import planted
from tests.kit.git import Repo

_FLAGS = ["--env", "debian", "--build", planted.BUILD, "--command", "./app"]


def typed(repo, *words):
    started, command = time.perf_counter(), [sys.executable, "-m", "twinbench", *words]
    more = "--work", repo.path, "--results", repo.path.with_name("results")
    done = subprocess.run([*command, *_FLAGS, *more], capture_output=True, text=True, check=True)
    return done.stdout, time.perf_counter() - started


def verdict(folder):
    repo = Repo(Path(folder, "app"))
    for lookup in ("1", "2"):  # a fifth more work
        repo.commit({"app.c": planted.program(lookup)})
    tries = [typed(repo, "bench", "--git", "HEAD~1", "--git", "HEAD") for _ in range(10)]
    seconds = [seconds for _, seconds in tries]
    found = sum("x slower in command" in " ".join(said.split()) for said, _ in tries)
    measured = f"found {found} of 10 times; median {statistics.median(seconds):.1f} s"
    report("Longest wait for a verdict on 20% more work, in s", measured, max(seconds), "<=", 10)


def search(folder):
    results, seconds = Counter(), []
    for seed in range(20):
        repo, guilty = Repo(Path(folder, f"app{seed}")), random.Random(seed).randint(1, 200)
        hashes = [
            repo.commit({"app.c": planted.program("1.75" if n >= guilty else "1"), "n": str(n)})
            for n in range(201)
        ]
        said, took = typed(repo, "bisect", "--git", f"{hashes[0]}..HEAD", "--format", "json")
        named = [change["first_changed"] for change in json.loads(said)["changes"]]
        is_right = named and hashes[guilty].startswith(named[0])
        results["right" if is_right else "wrong" if named else "none"] += 1
        seconds.append(took)
    measured = f"{results['wrong']} wrong; median {statistics.median(seconds):.0f} s"
    report("15% more work found among 200 commits, of 20", measured, results["right"], ">=", 19)


if __name__ == "__main__":
    run_checks(verdict, search)
