"""hyperfine, benchstat and twinbench on the same commands: `python -m benchmarks.rivals`.

Each tool gets the same seconds to compare two real commands, one of which does 0%, 6% or 12% more
work. The work is `tb-getppid` and `tb-memcpy` from csrc/, and busybox's `awk`, in turn. hyperfine
and benchstat run the image's own programs on the host. Run it on a machine that is otherwise idle.

An answer is right if it is "slower" for more work, or "same" for equal work. It is wrong if it is
any other claim, and open otherwise.

- hyperfine gives no verdict. Its summary says "R ± E times faster", which counts here as a claim
  when R - E is above one, and is open otherwise.
- benchstat gets samples that were taken in turns, as its manual advises. It claims a difference at
  p < 0.05, and its "~" is open.
- twinbench runs with `--time`. Its answer is the row's direction, or else the verdict `same`.
"""

import argparse
import json
import math
import re
import shlex
import statistics
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import twinbench

# Each with its base size, at which it takes some tens of milliseconds.
WORK = {
    "syscalls": ("tb-getppid {}", 200_000),
    "memory": ("tb-memcpy first-touch {}", 50),
    "awk": ("busybox awk 'BEGIN {{ for (i = 0; i < {}; i++) s += i }}'", 150_000),
}
TOOLS = ("hyperfine", "benchstat", "twinbench")


def hyperfine(commands, seconds, folder):
    started = time.perf_counter()
    for _ in range(3):
        subprocess.run(commands[0], shell=True, check=True, stdout=subprocess.DEVNULL)
    each = (time.perf_counter() - started) / 3
    runs = max(2, int((seconds - 3 * each) / each / 2))
    report = folder / "hyperfine.json"
    command = ["hyperfine", "-N", "--runs", str(runs), "--export-json", report, *commands]
    subprocess.run(command, check=True, capture_output=True)
    old, new = json.loads(report.read_text())["results"]
    ratio = max(old["mean"], new["mean"]) / min(old["mean"], new["mean"])
    error = ratio * math.hypot(*(side["stddev"] / side["mean"] for side in (old, new)))
    if ratio - error <= 1:
        return "open"
    return "slower" if new["mean"] > old["mean"] else "faster"


def benchstat(commands, seconds, folder):
    deadline, lines = time.perf_counter() + seconds, ([], [])
    while time.perf_counter() < deadline:
        for command, taken in zip(commands, lines, strict=True):
            started = time.perf_counter()
            subprocess.run(shlex.split(command), check=True, stdout=subprocess.DEVNULL)
            taken.append(f"BenchmarkWork 1 {(time.perf_counter() - started) * 1e9:.0f} ns/op\n")
    for name, taken in zip(("old", "new"), lines, strict=True):
        (folder / name).write_text("".join(taken))
    table = subprocess.check_output(["benchstat", "old", "new"], cwd=folder, text=True)
    sign = re.search(r"(?m)^Work .* ([+~-])\S*\s+\(p=", table)[1]
    return {"+": "slower", "-": "faster", "~": "open"}[sign]


def _twinbench(template, sizes, seconds, folder):
    sides = {name: {"env": {"N": size}} for name, size in zip(("old", "new"), sizes, strict=True)}
    work = {"run": template.format("'$N'" if "awk" in template else "$N")}
    work["needs"] = re.findall(r"^tb-\w+", template)
    (folder / "sides.json").write_text(json.dumps({"sides": sides}))
    (folder / "suite.json").write_text(json.dumps({"benchmarks": {"work": work}}))
    files = {"sides": folder / "sides.json", "suite": folder / "suite.json"}
    results = tempfile.mkdtemp(dir=folder)
    done = twinbench.bench(env="debian", results=results, time=seconds, **files)
    [row] = done.comparison.comparisons
    return row.direction or ("same" if row.verdict == "same" else "open")


def _host_programs(folder):
    """The image's busybox, and csrc/ compiled as the guest compiles it."""
    image = twinbench.build(env="debian", backend="local")
    tree = image.path.parent.parent / "unpacked" / image.sha256
    for name in ("tb-getppid", "tb-memcpy"):
        source = tree / f"opt/twinbench/csrc/{name}.c"
        subprocess.run(["gcc", "-O2", "-o", folder / name, source], check=True)
    (folder / "busybox").symlink_to(next(tree.glob("**/bin/busybox")))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tries", type=int, default=21, help="for each true difference")
    parser.add_argument("--seconds", type=float, default=3, help="for each answer")
    parser.add_argument("--more", type=int, nargs="+", default=[0, 6, 12], help="percentages")
    parser.add_argument("--tools", default="", help="only those whose name starts with this")
    options = parser.parse_args()
    answers, took = defaultdict(Counter), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), options.seconds
        _host_programs(folder)
        for number in range(options.tries):
            template, size = list(WORK.values())[number % len(WORK)]
            for percent in options.more:
                sizes = size, size * (100 + percent) // 100
                commands = [f"{folder}/{template.format(n)}" for n in sizes]
                for tool in (tool for tool in TOOLS if tool.startswith(options.tools)):
                    started = time.perf_counter()
                    if tool == "twinbench":
                        said = _twinbench(template, sizes, seconds, folder)
                    else:
                        said = globals()[tool](commands, seconds, folder)
                    took[tool, percent].append(time.perf_counter() - started)
                    is_right = said == ("slower" if percent else "same")
                    answers[tool, percent][
                        said if said == "open" else "right" if is_right else "wrong"
                    ] += 1
    print("| Tool | More work | Right | Wrong | Open | Median seconds | Seconds in all |")
    print("|---" * 7 + "|")
    for (tool, percent), counts in sorted(answers.items()):
        cells = [counts[kind] for kind in ("right", "wrong", "open")]
        cells += [f"{how(took[tool, percent]):.1f}" for how in (statistics.median, sum)]
        print("|", " | ".join(map(str, [f"`{tool}`", f"{percent}%", *cells])), "|")


if __name__ == "__main__":
    main()
