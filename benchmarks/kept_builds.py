"""What kept builds save on a real project: `python -m benchmarks.kept_builds REPOSITORY A B BUILD
COMMAND`.

It compares the commits A and B from an empty cache of builds, and then again. It uses the `local`
backend and the `debian` environment. For a clone of Lua, the arguments after its path are:

    v5.4.8 v5.5.0 'make -j2 MYCFLAGS=-std=c99 MYLIBS=' './lua -e "for i = 1, 1e7 do end"'
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import twinbench
from twinbench.core.home import Home

_TRIES = 3


def main(repository: str, old: str, new: str, build: str, command: str) -> None:
    work = Path(repository).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TWINBENCH_HOME"] = str(Path(scratch, "home"))
        twinbench.build(env="debian", backend="local")
        flags = ["--env", "debian", "--work", work, "--git", old, "--git", new, "--rounds", "3"]
        flags += ["--build", build, "--command", command]

        def seconds() -> float:
            started = time.perf_counter()
            typed = [sys.executable, "-m", "twinbench", "bench", *flags]
            subprocess.run(typed, capture_output=True, check=True)
            return time.perf_counter() - started

        seconds()  # unpacks the image
        first, again = [], []
        for _ in range(_TRIES):
            shutil.rmtree(Home().root / "builds")
            first.append(seconds())
            again.append(seconds())
    for name, times in (("With its builds", first), ("Repeated", again)):
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name}: median {statistics.median(times):.1f} s ({spread}, {_TRIES} tries)")


if __name__ == "__main__":
    main(*sys.argv[1:])
