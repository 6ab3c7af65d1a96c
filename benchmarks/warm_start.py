"""How soon `bench --work` has its first sample: `python -m benchmarks.warm_start`.

It needs Linux and the `debian` environment, which it builds first.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Bench, report
from twinbench.core import limits

_BENCH = ("bench", "--env", "debian", "--work", "project", "--command", "test -f 00/0.c")


def _make_project(folder: Path, count: int) -> int:
    """Files of a source tree's sizes, a hundred to a folder. Returns their bytes."""
    draw, total = random.Random(1), 0
    for number in range(count):
        path = folder / f"{number // 100:02}" / f"{number}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        total += path.write_bytes(draw.randbytes(int(draw.expovariate(1 / 10_000))))
    return total


def _to_first_sample(bench: Bench, results: Path) -> float:
    os.sync()
    command = [sys.executable, "-m", "twinbench", *_BENCH, "--rounds=1", f"--results={results}"]
    env = os.environ | {"TWINBENCH_HOME": str(bench.home)}
    log = bench.folder / "log"
    with log.open("wb") as output:
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=bench.folder, env=env, stdout=output, stderr=output)
        while child.poll() is None and not any(
            path.stat().st_size for path in results.glob("*/samples.jsonl")
        ):
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        if child.wait():
            sys.exit(f"{command} failed:\n{log.read_text()}")
    return seconds


def measure(bench: Bench, repeats: int, count: int = 10_000) -> None:
    """The image is built and unpacked. One file is edited before each start."""
    size = _make_project(bench.folder / "project", count)
    bench.run(*_BENCH, "--rounds", "1")
    times = []
    for number in range(repeats):
        (bench.folder / "project/00/0.c").write_text(f"edit {number}")
        times.append(_to_first_sample(bench, bench.folder / f"warm-{number}"))
    title = f"To the first sample with {count:,} files of work, in s"
    measured = f"{limits.show(size)}; {min(times):.1f} s to {max(times):.1f} s"
    report(title, measured, statistics.median(times), "<=", 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--home", type=Path, help="A TWINBENCH_HOME that has the inputs already.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        bench = Bench(Path(folder))
        bench.home = options.home.resolve() if options.home else bench.home
        measure(bench, options.repeats, options.files)


if __name__ == "__main__":
    main()
