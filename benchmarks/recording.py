"""Records this machine's noise: `python -m benchmarks.recording MINUTES FILE.csv.xz`.

It is an ordinary one-sided run on `debian`, of the standard suite's short rows, and of small copies
of three of its long ones. Each line is `second,row,value`. Lower is better in every row; those
under `host/` are the controls and the load. A sample's time is inferred from its place in its boot.
"""

import csv
import json
import lzma
import sys
import tempfile
from pathlib import Path

import twinbench
from twinbench.results import run as runs

_SMALL = {
    "perf/messaging": {"GROUP_COUNT": 1, "LOOPS": 50},
    "c/memcpy-warm": {"MIB": 64, "LOOPS": 1},
    "c/memcpy-first-touch": {"MIB": 64},
}
_ROWS = ["perf/syscall", "perf/pipe", "c/getppid", "c/pipe", *_SMALL]


class _Timer(twinbench.Reporter):
    """Stops the run after the first round that ends late enough."""

    def __init__(self, folder, seconds):
        self.folder, self.seconds = folder, seconds

    def note(self, message):
        if message.startswith("Round"):
            [run] = map(runs.load, runs.folders(self.folder))
            if sum(boot.seconds for boot in run.boots.values()) >= self.seconds:
                raise KeyboardInterrupt


def lines(run):
    higher = {m.name for b in run.suite.benchmarks for m in b.metrics() if m.higher_is_better}
    first = run.boots[1].started
    for boot in run.boots.values():
        samples, rests = [s for s in run.samples if s.boot == boot.number], 0
        for place, sample in enumerate(samples):
            second = f"{boot.started - first + boot.seconds * place / len(samples):.2f}"
            for rest in boot.rests[rests : sample.rests]:
                found = {**rest.controls, "load": rest.load}
                yield from ((second, f"host/{name}", value) for name, value in found.items())
            rests = sample.rests
            value = 1 / sample.value if sample.benchmark in higher else sample.value
            yield second, sample.benchmark, f"{value:.5g}"


def main():
    minutes, target = float(sys.argv[1]), sys.argv[2]
    with tempfile.TemporaryDirectory() as folder:
        small = {row: {"sizes": sizes, "samples": 36, "idle": 0} for row, sizes in _SMALL.items()}
        suite, results = Path(folder, "noise.yaml"), Path(folder, "results")
        suite.write_text(json.dumps({"extends": "standard", "benchmarks": small}))
        timer = _Timer(results, 60 * minutes)
        flags = {"results": results, "only": _ROWS, "verbose": True, "reporter": timer}
        try:
            twinbench.bench(env="debian", suite=suite, rounds=1000, **flags)
        except KeyboardInterrupt:
            [run] = map(runs.load, runs.folders(results))
        with lzma.open(target, "wt", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(
                [("second", "row", "value"), *lines(run)]
            )


if __name__ == "__main__":
    main()
