"""`compare` on many hosts: `python -m benchmarks.combining RUN`.

RUN is a real run of two sides. It is copied for 200 hosts, each with a speed and noise of its own.
"""

import math
import random
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.measuring import Bench, report
from twinbench.results import run as runs

HOSTS = 200


def copy_for_host(original, number, results):
    rng, folder = random.Random(number), results / f"run-{number}"
    shutil.copytree(original.folder, folder)
    (folder / "samples.jsonl").write_bytes(b"")
    run = runs.load(folder)
    run.update_plan(id=folder.name)
    for boot in original.boots.values():
        facts = boot.fingerprint | {"host.id": rng.randbytes(6).hex()}
        run.save_boot(msgspec.structs.replace(boot, fingerprint=facts))
    speed = rng.uniform(0.5, 2)
    run.add(
        [
            msgspec.structs.replace(one, value=one.value * speed * math.exp(rng.gauss(0, 0.03)))
            for one in original.samples
        ]
    )


def main():
    original = runs.load(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name))
        for number in range(HOSTS):
            copy_for_host(original, number, bench.folder / "results")
        size = f"{len(original.suite.by_row())} rows, {len(original.boots)} boots a host"
        for form in ("text", "html"):
            seconds, _ = bench.run("compare", "--format", form)
            report(f"`compare` for {HOSTS} hosts as {form}, in seconds", size, seconds, "<=", 10)
        bench.run("bundle", "--run", "run-0", "--results-only", "--output", "one.bundle")
        kilobytes = (bench.folder / "one.bundle").stat().st_size / 1000
        report("A bundle of one host's results, in kB", size, kilobytes, "<=", 500)


if __name__ == "__main__":
    main()
