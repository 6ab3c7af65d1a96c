"""What twinbench costs a measurement."""

import os
import statistics
import subprocess

from benchmarks import measuring
from benchmarks.measuring import Bench, report
from twinbench.guest import readings
from twinbench.results import run as runs
from twinbench.stats import estimates, verdict

_SHORTER = """extends: standard
benchmarks:
  perf/syscall: {sizes: {LOOPS: 2000000}}
  perf/pipe: {sizes: {LOOPS: 100000}}
"""


def _one_round(bench: Bench, *flags: str) -> runs.Run:
    bench.run("bench", "--env", "debian", "--rounds", "1", *flags)
    return runs.load(runs.folders(bench.folder / "results")[-1])


def of_a_round(bench: Bench, repeats: int) -> None:
    """Outside is all but the benchmarks' own steps: booting, compiling, hashing, tidying up."""
    boot = _one_round(bench).boots[1]
    outside = boot.seconds - boot.seconds_in_benchmarks
    measured = f"{outside:.1f} s of {boot.seconds:.0f} s"
    report(
        "Outside the benchmarks in a standard round, in %",
        measured,
        100 * outside / boot.seconds,
        "<=",
        5,
    )


def of_a_short_boot(bench: Bench, repeats: int) -> None:
    """A run's first boot also compiles and hashes, so it is shown apart."""
    flags = ("--quick", "--only", "perf/,c/", "--rounds", str(2 * repeats))
    bench.run("bench", "--env", "debian", *flags)
    boots = runs.load(runs.folders(bench.folder / "results")[-1]).boots.values()
    first, *later = (boot.seconds - boot.seconds_in_benchmarks for boot in boots)
    measured = f"{first:.2f} s in a run's first boot"
    title = "Outside the benchmarks in a quick boot, in s"
    report(title, measured, statistics.median(later), "<=", 0.25)


def against_bare(bench: Bench, repeats: int) -> None:
    (bench.folder / "shorter.yaml").write_text(_SHORTER)
    medians: dict[str, tuple[list[float], list[float]]] = {}
    for _ in range(2 * repeats):
        run = _one_round(bench, "--suite", "shorter.yaml", "--only", "perf/syscall,perf/pipe")
        tree = bench.home / "unpacked" / run.lock.image.sha256
        libraries = ":".join(
            map(str, [*tree.glob("lib/*-linux-gnu"), *tree.glob("usr/lib/*-linux-gnu")])
        )
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
        loader = next(tree.glob("lib/*/ld-linux*"))
        perf = f"taskset -c {cpus} {loader} --library-path {libraries} {tree}/usr/bin/"
        for (_, row), rounds in run.by_round().items():
            [item] = [item for item in run.suite.benchmarks if item.name == row]
            command = (perf + item.run.replace("$LOOPS", item.sizes["LOOPS"])).split()
            outputs = [
                subprocess.check_output(command, env={"LC_ALL": "C", "PATH": os.defpath}, text=True)
                for _ in range(item.samples)
            ]
            bare, through = medians.setdefault(row, ([], []))
            bare.append(
                statistics.median(float(readings.read(item, text, "", 1e9)[0]) for text in outputs)
            )
            through.append(statistics.median(rounds[1].values))
    for row, (bare, through) in medians.items():
        ratio = estimates.unpaired(bare, through)
        said = verdict.judge(verdict.Evidence(ratio, True, ratio.p_value()), 4)
        low, high = ratio.interval()
        cells = (
            f"`{row}`, against bare perf",
            f"{low:.3f} to {high:.3f}: {said}",
            f"{ratio.ratio:.3f}",
        )
        met = None if said in verdict.OPEN else said == "same"
        measuring.row(*cells, "same", met=met)
