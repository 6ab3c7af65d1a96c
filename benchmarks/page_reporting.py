"""How soon the host gets back what a QEMU guest frees: `python -m benchmarks.page_reporting`.

It needs Linux and QEMU, and builds the `debian` environment in TWINBENCH_HOME.
"""

import argparse
import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from twinbench.model import suite_file

ORDER = "/sys/module/page_reporting/parameters/page_reporting_order"
_SECONDS = (0, 3, 5, 8, 12, 16, 20, 25, 35)


def _below_peak(parent: int) -> float:
    """By how many MiB the resident memory of this process's QEMU is below its peak."""
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            status = path.read_text()
            if status.startswith("Name:\tqemu") and f"\nPPid:\t{parent}\n" in status:
                peak, now = map(int, re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status))
                return (peak - now) / 1024
    raise RuntimeError("QEMU has ended")


def returned(
    folder: Path, env: str, sides: dict[str, object], benchmark: dict[str, object]
) -> Iterator[tuple[float, float]]:
    """Runs the benchmark once, in the first boot of a run, and leaves that guest idle.

    From then on, yields the seconds that have passed and the MiB that QEMU has given back.
    """
    once = benchmark | {"samples": 1, "cleanup": "busybox sleep 60"}
    (folder / "suite.yaml").write_text(json.dumps({"benchmarks": {"free": once}}))
    (folder / "sides.yaml").write_text(json.dumps({"sides": sides}))
    command = [sys.executable, "-m", "twinbench", "bench", "--backend=qemu", f"--env={env}"]
    command += ["--suite=suite.yaml", "--sides=sides.yaml", "--rounds=1", "--results=results"]
    log = folder / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as bench,
    ):
        try:
            while not (sample := "".join(map(Path.read_text, folder.glob("*/*/samples.jsonl")))):
                if bench.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            if '"error"' in sample:
                raise RuntimeError(sample)
            freed = time.monotonic()
            while True:
                yield time.monotonic() - freed, _below_peak(bench.pid)
                time.sleep(0.1)
        finally:
            bench.send_signal(signal.SIGTERM)


def _benchmark(options: argparse.Namespace) -> dict[str, object]:
    if not options.gaps:  # it maps a source and a target
        return {"run": f"tb-memcpy first-touch {options.mib // 2}", "needs": ["tb-memcpy"]}
    rows = {item.name: item for item in suite_file.load("page-reporting").standard}
    return {"run": rows["reported/gaps"].before, "sizes": rows["reported/gaps"].sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orders", nargs="*", default=["5", "9"], help="`none` for no balloon")
    parser.add_argument("--mib", type=int, default=1024, help="to free in one piece")
    parser.add_argument("--gaps", action="store_true", help="free as the row reported/gaps does")
    parser.add_argument("--kernel", default="debian:linux-image-cloud-amd64")
    options = parser.parse_args()
    print("| Order |", " | ".join(f"{at} s" for at in _SECONDS), "| Last 10 MiB at |")
    for order in options.orders:
        side = {"kernel": options.kernel, "sysfs": {} if order == "none" else {ORDER: order}}
        curve = []
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(
                returned(Path(folder), "debian", {"a": side}, _benchmark(options))
            ) as readings,
        ):
            while not curve or curve[-1][0] < _SECONDS[-1]:
                curve.append(next(readings))
        cells = [f"{next(mib for s, mib in curve if s >= at):.0f}" for at in _SECONDS]
        done = next(seconds for seconds, mib in curve if mib >= curve[-1][1] - 10)
        print(f"| {order} | {' | '.join(cells)} | {done:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
