"""One line on real projects: `python -m benchmarks.real_projects CLONES [WORD...]`.

CLONES is a folder with full clones of junegunn/fzf, cli/cli, sharkdp/hexyl, starship/starship and
pallets/flask, under those last names. Each part is a language (go, rust, python) and a task:

    tags    compares two tags
    search  searches a range of commits in which the dependencies change
    many    fetches many dependencies, and has a short command use them for three rounds

The words select parts, such as `rust` or `go search`. Each part types its line in the clone twice:
with an empty store, so that the image is built too, and then with the full one. The manifest has
only a base and a toolchain. Downloads come through this machine's own mirrors, with pip's and uv's
caches off. Cargo keeps its own cache. It uses the `local` backend. Run it on an idle machine.

A part is met if no sample fails, or if its search names the commit whose diff explains the change.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import row

_TOOLCHAINS = {"go": "golang-go", "rust": "cargo", "python": "python3"}
_FZF = "--build 'go build' --command 'yes xy$(seq -s - 300) | head -20000 | ./fzf --filter xy'"
_HEXYL = "--build 'cargo build --release' --command 'target/release/hexyl /bin/busybox'"
_FLASK = "--command 'python3 -c \"import flask; flask.Flask(__name__)\"'"
_CONTEXTS = """--command 'python3 -c "import flask
app = flask.Flask(__name__)
environ = app.test_request_context().request.environ
for _ in range(30000):
    with app.request_context(environ): pass"'"""
_JUPYTER = "jupyter"  # no clone, but a folder whose requirements.txt names only this package


class Part(NamedTuple):
    project: str
    line: str
    first_changed: str = ""  # the commit that a search should name


_PARTS = {
    "go tags": Part("fzf", f"bench --git 0.48.1 --git 0.50.0 {_FZF}"),
    "go search": Part("fzf", f"bisect --git 152988c1..a5447b8b {_FZF}", "7ce6452d"),
    "go many": Part("cli", "bench --git v2.60.0 --rounds 3 --command 'go list -deps ./...'"),
    "rust tags": Part("hexyl", f"bench --git v0.10.0 --git v0.16.0 {_HEXYL}"),
    "rust search": Part("hexyl", f"bisect --git 31c0bcf..9770b89 {_HEXYL}", "8d3aa65"),
    "rust many": Part("starship", "bench --git v1.26.0 --rounds 3 --command 'cargo tree'"),
    "python tags": Part("flask", f"bench --git 3.0.3 --git 3.1.3 {_FLASK}"),
    "python search": Part("flask", f"bisect --git ed1c9e95..96a01e42 {_CONTEXTS}", "adf36367"),
    "python many": Part(_JUPYTER, "bench --work . --rounds 3 --command 'ipython --version'"),
}


def measure(name: str, part: Part, clones: Path, scratch: Path) -> None:
    manifest, folder = scratch / "env.yaml", clones / part.project
    manifest.write_text(f"base: {{debian: trixie}}\npackages: [{_TOOLCHAINS[name.split()[0]]}]\n")
    if part.project == _JUPYTER:
        folder = scratch / _JUPYTER
        folder.mkdir()
        (folder / "requirements.txt").write_text(f"{_JUPYTER}\n")
    own = {"TWINBENCH_HOME": str(scratch / "home"), "PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}

    def typed(*words: str | Path) -> str:
        command = [sys.executable, "-m", "twinbench", *words]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | own, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    for store in ("empty", "full"):
        results, started = scratch / store, time.perf_counter()
        line = *shlex.split(part.line), "--env", manifest, "--results", results
        printed = typed(*line, *(["--format", "json"] if part.first_changed else []))
        seconds = time.perf_counter() - started
        if part.first_changed:
            report = json.loads(printed)
            named = [change["first_changed"] for change in report["changes"]]
            met = len(named) == 1 and report["commits"][named[0]]["hash"].startswith(
                part.first_changed
            )
        else:
            report = json.loads(typed("compare", "--results", results, "--format", "json"))
            met = not any(one["failures"] for one in report["measurements"])
        plan = json.loads(next(results.glob("*/run.json")).read_text())
        count = len(plan["sides"][-1]["work"]["dependencies"]["packages"])
        subject = f"{name}: {part.project}, {count} dependencies, {store} store"
        row(subject, f"{seconds:.1f} s", report["summary"], met=met)


def main(clones: str, *words: str) -> None:
    chosen = {name: part for name, part in _PARTS.items() if set(words) <= set(name.split())}
    if not chosen:
        sys.exit(f"No part has all of those words. The parts are: {', '.join(_PARTS)}.")
    for name, part in chosen.items():
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, part, Path(clones).absolute(), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
