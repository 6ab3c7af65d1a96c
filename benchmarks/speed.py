"""twinbench's speed targets, measured side by side: `python -m benchmarks.speed`.

It needs Linux, apt, mmdebstrap, GNU time and 25 GB of disk, and takes about fifteen minutes.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import building, overhead, resuming, scale
from benchmarks.measuring import ROOT, Bench


def main() -> None:
    parts = {
        "empty": building.from_an_empty_store,
        "stored": building.from_stored_inputs,
        "unchanged": building.with_nothing_changed,
        "locking": building.locking,
        "gzip": scale.all_gzip,
        "scale": scale.measure,
        "round": overhead.of_a_round,
        "boot": overhead.of_a_short_boot,
        "bare": overhead.against_bare,
        "resuming": resuming.measure,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--times", type=int, default=10, help="how much larger `scale` builds")
    parser.add_argument("--env", type=Path, default=ROOT / "envs/debian.yaml", help="what to build")
    options = parser.parse_args()
    parts["scale"] = partial(scale.measure, times=options.times)
    print("| Measure | Measured | Result | Target | |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        bench = Bench(Path(folder), options.env)
        for name in options.only or parts:
            parts[name](bench, options.repeats)
        bench.run("clean")


if __name__ == "__main__":
    main()
