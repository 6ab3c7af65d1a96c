"""How long `list` takes with hundreds of runs, and the listing of a folder of 10,000 files.

    python -m benchmarks.listing RUN

RUN is a real run's folder, which is copied.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Bench, report
from twinbench.work.folder import walk

_SUFFIXES = ("c", "h", "go", "py", "js", "json", "md", "txt", "yaml", "png")


def _list_runs(bench: Bench, run: Path, count: int) -> None:
    for number in range(count):
        shutil.copytree(run, bench.folder / "results" / str(number))
    seconds = statistics.median(bench.run("list")[0] for _ in range(3))
    report(f"`list` with {count} runs, in seconds", "", seconds, "<=", 5)


def _walk_folder(top: Path, count: int) -> None:
    for number in range(count):
        path = top / str(number // 500) / str(number // 20) / f"{number}.{_SUFFIXES[number % 10]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("some: text\n" * 400)
    started = time.perf_counter()
    found = len(walk(top).entries)
    report(f"Listing {found:,} files, in seconds", "", time.perf_counter() - started, "<=", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--files", type=int, default=10_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _list_runs(Bench(Path(folder)), given.run, given.runs)
        _walk_folder(Path(folder, "project"), given.files)


if __name__ == "__main__":
    main()
