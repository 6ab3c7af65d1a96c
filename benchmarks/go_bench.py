"""`--go-bench` against `go test -count 10` and benchstat, on two commits of a real library.

    git clone https://github.com/Masterminds/semver
    python -m benchmarks.go_bench semver v3.2.1 v3.4.0

Both use the Go of the `debian` environment, and both times include the builds. It needs `benchstat`
on the PATH, and a library with no dependencies. Run it on an otherwise idle machine. It takes
about 40 minutes. `--keep FOLDER` saves each stage's output, and a later call reuses it.
"""

import argparse
import csv
import functools
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import twinbench
from benchmarks.measuring import report
from twinbench.core.home import Home
from twinbench.model.options import THRESHOLD
from twinbench.report.wording import PROMISED_ERROR_RATE

_UNITS = {"sec/op": "", "B/op": " B/op", "allocs/op": " allocs/op"}  # the ends of our rows' names


def _output(*command: object, **more) -> str:
    words = list(map(str, command))
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **more).stdout


def _go_test(repository: str, commits: list[str], pattern: str, count: int, turns: int = 1) -> str:
    """Returns the output of `go test` on the commits in turns, with a `commit:` line for each."""
    go, printed = next(Home().root.glob("unpacked/*/usr/lib/go-*/bin/go")), ""
    flags = "-run", "^$", "-bench", pattern, "-benchmem", "-count", count, "-timeout", 0
    with tempfile.TemporaryDirectory() as scratch:
        env = {"PATH": os.defpath, "HOME": scratch, "CGO_ENABLED": "0", "GOPROXY": "off"}
        for at, commit in enumerate(commits):
            _output("git", "clone", "-q", "--no-checkout", repository, f"{scratch}/{at}")
            _output("git", "-C", f"{scratch}/{at}", "checkout", "-q", commit)
        for _, (at, commit) in itertools.product(range(turns), enumerate(commits)):
            printed += f"commit: {commit}\n"
            printed += _output(go, "test", *flags, "./...", cwd=f"{scratch}/{at}", env=env)
    return printed


def _twinbench(given: argparse.Namespace, old: str, new: str, *more: str) -> str:
    with tempfile.TemporaryDirectory() as results:
        program = sys.executable, "-m", "twinbench"
        flags = "--env", "debian", "--work", given.repository, "--git", old, "--git", new
        only = (word for prefix in given.only for word in ("--only", prefix))
        _output(
            *program, "bench", *flags, "--go-bench", "./...", *only, *more, "--results", results
        )
        return _output(*program, "compare", "--format", "json", "--results", results)


def _stage(folder: Path, name: str, measure: Callable[[], str]) -> float:
    """Saves the output of `measure` under this name unless it is there. Returns its seconds."""
    if not (timing := folder / f"{name}.seconds").exists():
        started = time.perf_counter()
        (folder / name).write_text(measure())
        timing.write_text(str(time.perf_counter() - started))
    return float(timing.read_text())


def _found_by_benchstat(*arguments: object) -> dict[str, float]:
    """Returns the change in percent of each row that benchstat calls significant."""
    found, ending = {}, None
    table = _output("benchstat", "-format", "csv", *arguments, stderr=subprocess.DEVNULL)
    for cells in (cells for cells in csv.reader(table.splitlines()) if len(cells) > 5):
        if not cells[0]:
            ending = _UNITS.get(cells[1])
        elif ending is not None and cells[0] != "geomean" and cells[5] not in ("~", ""):
            percent = float("inf" if cells[5] == "?" else cells[5].removesuffix("%"))
            found[cells[0].removesuffix(f"-{os.cpu_count()}") + ending] = percent
    return found


def _claims(path: Path) -> dict[str, dict]:
    rows = json.loads(path.read_text())["comparisons"]
    return {row["benchmark"]: row for row in rows if row["direction"]}


def main(given: argparse.Namespace, folder: Path) -> None:
    twinbench.build(env="debian", backend="local")
    go_test = functools.partial(_go_test, given.repository)
    pattern = f"^Benchmark({'|'.join(given.only)})"
    theirs = _stage(folder, "old.txt", lambda: go_test([given.old], pattern, 10))
    theirs += _stage(folder, "new.txt", lambda: go_test([given.new], pattern, 10))
    ours = _stage(folder, "ours.json", lambda: _twinbench(given, given.old, given.new))
    report(
        "Time, as a share of benchstat's", f"{ours:.0f} s, {theirs:.0f} s", ours / theirs, "<=", 0.5
    )

    wanted = _found_by_benchstat("-ignore", "commit", folder / "old.txt", folder / "new.txt")
    claims = _claims(folder / "ours.json")
    rows = {
        r["benchmark"]: r for r in json.loads((folder / "ours.json").read_text())["comparisons"]
    }
    missed = [
        name
        for name, percent in wanted.items()
        if name not in claims or (claims[name]["direction"] == "slower") != (percent > 0)
    ]
    for name in missed:
        ends = (f"{(rows[name][end] or 1) - 1:+.1%}" for end in ("low", "high"))
        print(f"Only benchstat: {name}, {wanted[name]:+.1f}%. Our interval: {' to '.join(ends)}.")
    for name in claims.keys() - wanted.keys():
        print(f"Only twinbench: {name}, {(claims[name]['ratio'] or 1) - 1:+.1%}.")
    large = sum(abs(wanted[name]) > THRESHOLD for name in missed)
    measured = f"benchstat found {len(wanted)}, twinbench {len(claims)}"
    report(f"Changes over {THRESHOLD:g}% that only benchstat found", measured, large, "<=", 0)

    # benchstat's sides ran minutes apart, so drift can pass for a change. Turns cancel the drift.
    if missed:
        pattern = f"^Benchmark({'|'.join(re.split('[/ ]', name)[0] for name in missed)})$"
        _stage(folder, "turns.txt", lambda: go_test([given.old, given.new], pattern, 1, turns=10))
        again = _found_by_benchstat("-col", "commit", folder / "turns.txt")
        real = [name for name in missed if again.get(name, 0) * wanted[name] > 0]
        measured = f"{len(real)} of {len(missed)} " + " ".join(f"{n} {again[n]:+}%" for n in real)
        report("Changes that only benchstat found, also in turns", measured, len(real), "<=", 0)

    wrong = 0
    for number in range(given.equal):
        same = functools.partial(_twinbench, given, given.new, given.new, "--time", "60s")
        _stage(folder, f"equal-{number}.json", same)
        wrong += bool(_claims(folder / f"equal-{number}.json"))
    if given.equal:
        measured, share = f"{wrong} of {given.equal}", wrong / given.equal
        report("Reports on equal sides with a claim", measured, share, "<=", PROMISED_ERROR_RATE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for word in ("repository", "old", "new"):
        parser.add_argument(word)
    parser.add_argument("--only", action="append", default=[], help="as for `bench`")
    parser.add_argument("--equal", type=int, default=10, help="how many runs on equal sides")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (kept := arguments.keep or Path(temporary)).mkdir(exist_ok=True)
        main(arguments, kept)
