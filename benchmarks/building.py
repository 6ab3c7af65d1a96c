"""Building the `debian` environment, against mmdebstrap and against the least that it can cost.

A build cannot reach that least time. Its tar cannot be written before every package has been read,
and the tar's hash cannot use a second core.
"""

import hashlib
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.measuring import ROOT, Bench, median_pair, report
from twinbench.core import compression
from twinbench.core.parallel import cores, for_each
from twinbench.model.manifest import host_arch
from twinbench.sources.debian import apt_config, deb


def floor(paths: Iterable[Path]) -> float:
    """Seconds to decompress and hash each package's data on all cores, keeping nothing."""

    def one(path: Path) -> None:
        with path.open("rb") as file:
            for name, size in deb.parts(file):
                if name.startswith("data.tar"):
                    digest = hashlib.sha256()
                    for chunk in compression.expand(file, size, name.rpartition(".")[2]):
                        digest.update(chunk)

    started = time.perf_counter()
    for_each(one, sorted(paths, key=lambda path: -path.stat().st_size), cores())
    return time.perf_counter() - started


def _mmdebstrap(bench: Bench) -> list[str]:
    """It gets the very packages that twinbench chose, and runs no script either."""
    mirrors = apt_config.read_host_config("debian", host_arch()).mirrors
    suites = {"bookworm": "debian", "bookworm-updates": "debian"}
    suites["bookworm-security"] = "debian-security"
    sources = [f"deb {mirrors[archive][0]} {suite} main" for suite, archive in suites.items()]
    packages = ",".join(package.name for package in bench.lock().packages)
    options = ["--quiet", "--variant=extract", f"--include={packages}"]
    options.append('--aptopt=Acquire::Check-Valid-Until "false"')
    return ["mmdebstrap", *options, "bookworm", "other.tar", *sources]


def from_an_empty_store(bench: Bench, repeats: int) -> None:
    peaks = []

    def build() -> float:
        bench.run("clean", "--all", "--yes")
        bench.lock_path.unlink(missing_ok=True)
        seconds, peak = bench.run("build-env", "--env", bench.env)
        peaks.append(peak)
        return seconds

    ours, theirs = median_pair(build, lambda: bench.timed(_mmdebstrap(bench))[0], repeats)
    (bench.folder / "other.tar").unlink()
    times = f"{ours:.1f} s, {theirs:.1f} s"
    report("From an empty store, against mmdebstrap", times, theirs / ours, ">=", 2.5)
    report("Peak memory of locking and building, in MB", "", max(peaks), "<=", 200)


def from_stored_inputs(bench: Bench, repeats: int) -> None:
    locked, peaks = bench.lock(), []

    def build() -> float:
        bench.run("clean")
        seconds, peak = bench.run("build-env", "--env", bench.env)
        peaks.append(peak)
        return seconds

    ours, least = median_pair(build, lambda: floor(bench.stored(locked)), repeats)
    times = f"{ours:.1f} s, {least:.1f} s"
    report("From stored inputs, against the floor", times, ours / least, "<=", 1.25)
    report("Peak memory of that build, in MB", "", max(peaks), "<=", 200)


def with_nothing_changed(bench: Bench, repeats: int) -> None:
    bench.run("build-env", "--env", bench.env)
    invoke = [sys.executable, "-m", "invoke", "--search-root", str(ROOT)]
    ours, listing = median_pair(
        lambda: bench.timed([*invoke, "build-env", "--env", bench.env])[0],
        lambda: bench.timed([*invoke, "--list"])[0],
        5 * repeats,
    )
    times = f"{ours:.2f} s, {listing:.2f} s"
    report("Nothing changed, against `invoke --list`", times, ours / listing, "<=", 2.5)


def locking(bench: Bench, repeats: int) -> None:
    """Memory does not vary, so this runs once."""
    seconds, peak = bench.run("lock", "--env", bench.env, "--update", "--dry")
    title = "Peak memory of resolving against Debian's whole index, in MB"
    report(title, f"{seconds:.1f} s", peak, "<=", 200)
