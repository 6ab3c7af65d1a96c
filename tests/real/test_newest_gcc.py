"""Our C as Alpine 3.23 compiles it: by gcc 15, whose default is C23, against musl."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.kit import ROOT, programs

pytestmark = pytest.mark.needs("gcc-15", "namespaces", "two-cpus")

SOURCES = {path.stem: path for path in [*ROOT.glob("csrc/*.c"), *programs.SOURCES.glob("*.c")]}
MUSL = "/usr/lib/x86_64-linux-musl/musl-gcc.specs"
FLAGS = "-O2 -Wall -Wextra -Wno-unused-parameter -Werror"
MEASURING = {
    "tb-getppid": ["1000"],
    "tb-memcpy": ["warm 4", "first-touch 4"],
    "tb-memcpy-warm": ["4 2"],
    "tb-pipe": ["100"],
    "tb-pipe-pinned": ["1 100", "2 100"],
    "tb-files": [". write 2", ". read 2", ". small 50", ". scan 50 2"],
    "tb-sockets": ["unix send 2", "unix receive 2", "unix round-trips 50"],
    "tb-containers": ["3"],
}


def compile_program(name):
    gcc = os.environ["TWINBENCH_TEST_GCC_15"]
    assert subprocess.check_output([gcc, "-dumpversion"], text=True).startswith("15.")
    subprocess.run([gcc, "-specs", MUSL, *FLAGS.split(), "-o", name, SOURCES[name]], check=True)
    assert b"/lib/ld-musl-" in Path(name).read_bytes()


def run(*command):
    return subprocess.run(["unshare", "--map-root-user", *command], capture_output=True, text=True)


@pytest.mark.parametrize("name", sorted(SOURCES.keys() - {"tb-timer", "tb-step"}))
def test_a_benchmark_compiles_without_a_warning_and_prints_a_number(name):
    compile_program(name)
    for arguments in MEASURING[name]:
        done = run(f"./{name}", *arguments.split())
        assert (done.returncode, done.stderr) == (0, "")
        assert float(done.stdout) > 0


def test_the_timer_times_a_command_and_passes_on_its_status():
    compile_program("tb-timer")
    assert run("./tb-timer", "times", "sh", "-c", "sleep 0.05; exit 3").returncode == 3
    label, seconds, *_ = Path("times").read_text().split()
    assert label == "real" and float(seconds) >= 0.05


def test_a_step_gets_only_its_variables_and_its_output_is_recorded():
    compile_program("tb-step")
    done = run("./tb-step", "mark", "100", "1", "all", "0", "A=1", "/usr/bin/env")
    mark, kind, _, used, digest, output, *_ = done.stdout.split()
    assert (done.returncode, mark, kind, output) == (0, "mark", "output", "=QT0xCg==")
    assert len(used.split(",")) == 8 and len(digest) > 10
