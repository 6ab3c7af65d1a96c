"""What more hosts cost `bench --hosts`. They are real sshd servers, all on this one machine."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measuring import Bench, report
from tests.kit.alpine import AlpineMirror
from tests.kit.ssh import Fleet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=20)
    parser.add_argument("--sleep", type=float, default=10, help="seconds in each of six boots")
    options = parser.parse_args()
    print("| Measure | Measured | Result | Target | |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, Fleet(Path(name, "fleet")) as fleet:
        bench = Bench(Path(name))
        mirror = AlpineMirror(bench.folder / "alpine", bootable=True)
        mirror.publish()
        mirror.manifest(name=bench.folder / "env.yaml")
        sleeping = f"{{run: busybox sleep {options.sleep:g}, samples: 1}}"
        (bench.folder / "sleep.yaml").write_text(f"benchmarks: {{sleep: {sleeping}}}\n")
        os.environ |= {"PATH": fleet.path, "TWINBENCH_ALPINE_MIRROR": str(mirror.root)}
        alone, *others = (fleet.add(f"host{number}").name for number in range(options.hosts + 1))
        bench.run("build-env", "--env", "env.yaml")
        flags = ("bench", "--env", "env.yaml", "--suite", "sleep.yaml", "--sides", "aa", "--hosts")
        peaks = []
        for state in ("with empty homes", "with the image built"):
            one, _ = bench.run(*flags, alone)
            many, peak = bench.run(*flags, ",".join(others))
            measure = f"{options.hosts} hosts against one, {state}"
            report(measure, f"{many:.1f} s, {one:.1f} s", many / one, "<=", 1.5)
            peaks.append(peak)
        report("Peak memory of the controller, in MB", "", max(peaks), "<=", 300)


if __name__ == "__main__":
    main()
