"""A real before and after, with the effects of the two posts planted in it.

Run `python -m benchmarks.planted before FOLDER`, and half an hour later the same with `after`.
Each is a default run of the standard suite on `debian`. planted.c adds work to the slower side.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

MORE = {
    "before": {"MORE_COPY": 0.61, "MORE_PIPE": 0.13},
    "after": {"MORE_CALLS": 0.37, "MORE_TOUCH": 2.5},
}


def main():
    side, source = sys.argv[1], Path(__file__).with_suffix(".c").resolve()
    Path(sys.argv[2], "library").mkdir(parents=True, exist_ok=True)
    os.chdir(sys.argv[2])
    gcc = ["gcc", "-O2", "-fno-builtin", "-shared", "-fPIC", "-o", "library/planted.so", source]
    subprocess.run(gcc, check=True)
    env = {"LD_PRELOAD": "/var/twinbench/work/planted.so", **MORE[side]}
    Path("side.json").write_text(json.dumps({"sides": {side: {"env": env, "work": "library"}}}))
    flags = ["--env", "debian", "--sides", "side.json", "--rounds", "3", *sys.argv[3:]]
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "twinbench", "bench", *flags], check=True)
    print(f"It took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
