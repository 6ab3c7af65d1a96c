"""Whatever goes wrong, nothing is lost and the next command works."""

import os
import random
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.alpine import Apk
from twinbench.core import files

pytestmark = pytest.mark.needs("namespaces")
ENV = ("--env", "env.yaml")
BENCH = ("bench", *ENV, "--suite", "s.yaml", "--rounds", 2)


@pytest.fixture
def bulky(tiny):
    rng = random.Random(0)
    tiny.main += [
        Apk(f"p{n}", files={f"usr/share/{n}/{i}": rng.randbytes(100_000) for i in range(20)})
        for n in range(8)
    ]
    tiny.publish()
    tiny.manifest(*(f"p{n}" for n in range(8)), more="vm: {processors: 1}\n")
    write(
        "s.yaml",
        "benchmarks:\n  a: {run: echo 1, unit: n, samples: 4}\n"
        "  b: {run: echo 2, unit: n, samples: 3}",
    )


def seconds_for(*arguments):
    started = time.monotonic()
    commands.run(*arguments)
    return time.monotonic() - started


@pytest.mark.slow
def test_a_kill_at_fifty_random_moments(cli, bulky, home):
    jobs = [("build-env", *ENV), ("bundle", *ENV, "--output", "a.bundle"), BENCH]
    spans = [seconds_for(*job) for job in jobs]
    built, locked = cli(*jobs[0]).last, Path("env.lock.json").read_bytes()
    bundled = files.sha256_of(Path("a.bundle"))
    rng, killed = random.Random(50), 0
    while killed < 50:
        turn = killed
        cli("clean", *("--all", "--yes") * (turn % 3 == 0))
        if turn % 6 == 0:
            Path("env.lock.json").unlink()
        before = commands.files_under("results")
        with commands.spawn(*jobs[turn % 3]) as child:
            time.sleep(rng.uniform(0.3, 1) * spans[turn % 3])  # the first part is start-up
            child.kill()
        killed += child.returncode == -9
        spans[turn % 3] *= 1.02 if child.returncode == -9 else 0.9  # too late: aim earlier
        assert before.items() <= commands.files_under("results").items()
        assert files.sha256_of(Path("a.bundle")) == bundled
        assert cli("build-env", *ENV, "--output", "image.tar").last == built
        assert Path("env.lock.json").read_bytes() == locked
        latest = runs.saved()[-1]
        cli("bench", "--resume", latest.folder)
        resumed = runs.saved()[-1]
        assert resumed.samples[: len(latest.samples)] == latest.samples
        assert [
            c.values for by_round in resumed.by_round().values() for c in by_round.values()
        ] == [[1] * 4] * 2 + [[2] * 3] * 2
        assert not list(home.glob("scratch/*"))


def on_a_small_disk(folder, size, script):
    """Runs shell lines with a tmpfs on `folder`. `twinbench` there prints its exit status."""
    folder.mkdir(exist_ok=True)
    lead = f"mount -t tmpfs -o size={size} none {folder}\n"
    lead += f'twinbench() {{ {shlex.join(commands.COMMAND)} "$@"; echo "status $?"; }}\n'
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", lead + script], capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return [line[7:] for line in done.stdout.splitlines() if line.startswith("status ")], done


@pytest.mark.parametrize("size", ["8m", "25m", "48m"])
def test_a_full_home(cli, bulky, home, size):
    build = "twinbench build-env --env env.yaml\n"
    statuses, done = on_a_small_disk(
        home, size, f"{build}mount -o remount,size=200m {home}\n{build}"
    )
    assert statuses == ["2", "0"], done
    assert "No space left on device\nFree some space" in done.stderr
    assert cli("verify", *ENV).last.removeprefix("Verified: ") in done.stdout


@pytest.mark.slow
def test_a_results_disk_that_fills_in_mid_run(bulky):
    results = Path("results").absolute()
    bench = f"twinbench {shlex.join(map(str, BENCH[:-1]))} 12\n"
    resume = f"mount -o remount,size=9m {results}\ntwinbench bench --resume results/*\n"
    statuses, done = on_a_small_disk(results, "96k", bench + resume)
    assert statuses == ["2", "0"], done
    assert "What was measured is saved" in done.stderr
    assert "12 rounds" in done.stdout


def test_a_read_only_home(bulky, home):
    build, other = (
        "twinbench build-env --env env.yaml\n",
        "twinbench bundle --env env.yaml --output b\n",
    )
    script = f"{build}mount -o remount,ro {home}\n{build}{other}mount -o remount,rw {home}\n{other}"
    statuses, done = on_a_small_disk(home, "200m", script)
    assert statuses == ["0", "0", "2", "0"], done
    assert "Set TWINBENCH_HOME to a folder that you can write to" in done.stderr


@pytest.mark.parametrize("has_lock", [False, True])
def test_builds_at_once(cli, bulky, has_lock):
    if has_lock:
        cli("lock", *ENV)
        cli("clean", "--all", "--yes")
    children = [commands.spawn("build-env", *ENV) for _ in range(3)]
    printed = {child.communicate()[0].decode().strip() for child in children}
    assert [child.returncode for child in children] == [0] * 3
    assert printed == {cli("verify", *ENV).last.removeprefix("Verified: ")}


@pytest.mark.slow
def test_clean_and_a_second_bench_leave_a_run_alone(cli, bulky):
    write("s.yaml", "benchmarks: {a: {run: busybox sleep 0.3; echo 1, unit: n}}")
    with commands.spawn(*BENCH) as child:
        commands.wait_until(runs.samples_on_disk)
        os.kill(child.pid, 19)  # SIGSTOP, so that it cannot finish first
        try:
            assert "Nothing was removed" in cli.refuses("clean", "--all", "--yes")
            assert "another twinbench is measuring" in cli.refuses(*BENCH)
        finally:
            os.kill(child.pid, 18)
        child.communicate()
    assert (child.returncode, runs.samples_on_disk()) == (0, 6)
