"""Timing whole commands, in a folder and a home of their own."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import twinbench
from twinbench.model import lock
from twinbench.model.lock import Lock

ROOT = Path(__file__).resolve().parent.parent


class Bench:
    def __init__(self, folder: Path, manifest: Path = ROOT / "envs/debian.yaml") -> None:
        self.folder = folder
        self.home = folder / "home"
        self.env = "built.yaml"  # what the measures of building build
        self.lock_path = folder / "built.lock.json"
        (folder / self.env).write_bytes(manifest.read_bytes())

    def lock(self) -> Lock:
        if not self.lock_path.exists():
            self.run("lock", "--env", self.env)
        return lock.load(self.lock_path)

    def stored(self, locked: Lock) -> list[Path]:
        return [self.home / "store" / package.input.sha256 for package in locked.packages]

    def timed(self, command: list[str]) -> tuple[float, float]:
        """Seconds, and the peak memory in MB of the largest process."""
        os.sync()  # so that no command pays for the writes of the one before
        env = os.environ | {"TWINBENCH_HOME": str(self.home)}
        log, peak = self.folder / "log", self.folder / "peak"
        with log.open("wb") as output:
            started = time.perf_counter()
            # A child of ours would inherit our own peak, so GNU time stands in between.
            measured = ["/usr/bin/time", "-f", "%M", "-o", str(peak), *command]
            status = subprocess.call(
                measured, cwd=self.folder, env=env, stdout=output, stderr=output
            )
            seconds = time.perf_counter() - started
        if status:
            sys.exit(f"{command} failed:\n{log.read_text()}")
        return seconds, int(peak.read_text()) * 1024 / 1e6

    def run(self, *arguments: str) -> tuple[float, float]:
        return self.timed([sys.executable, "-m", "twinbench", *arguments])


def run_checks(*checks: Callable[[str], None]) -> None:
    """Those that the command line names, or else all. Each gets an empty folder."""
    twinbench.build(env="debian", backend="local")
    for check in checks:
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                check(scratch)


def median_pair(
    one: Callable[[], float], other: Callable[[], float], repeats: int
) -> tuple[float, float]:
    """Takes turns, so that a drifting machine favours neither."""
    first, second = zip(*((one(), other()) for _ in range(repeats)), strict=True)
    return statistics.median(first), statistics.median(second)


def report(measure: str, measured: str, result: float, sense: str, target: float) -> None:
    met = result >= target if sense == ">=" else result <= target
    row(measure, measured, f"{result:.3g}", f"{sense} {target:g}", met=met)


def row(*cells: str, met: bool | None) -> None:
    """`met` is None where the measurement is too noisy to tell."""
    outcome = {True: "met", False: "not met", None: "not settled"}[met]
    print("|", " | ".join(cells), "|", outcome, "|", flush=True)
