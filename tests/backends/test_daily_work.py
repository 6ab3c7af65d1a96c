"""`build`, `ready`, `metrics`, `--same-output` and counters, in real guests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.guest.test_runner import installed
from tests.kit import ROOT, git, runs, write

pytestmark = pytest.mark.needs("namespaces")
QEMU = pytest.param("qemu", marks=[pytest.mark.needs("qemu"), pytest.mark.slow])
BENCH = ("bench", "--env", "env.yaml", "--backend", "local")
ONCE = (*BENCH, "--rounds", 1)


@pytest.fixture(params=["plain", pytest.param("dash", marks=pytest.mark.needs("dash", "gcc"))])
def either_runner(request, tiny, workspace):
    """Without tb-step, and with it."""
    installed(tiny, workspace, request.param)
    return request.param


def suite(**keys):
    write("s.yaml", yaml.safe_dump({"benchmarks": {"web": {"samples": 1} | keys}}, sort_keys=False))
    return "--suite", "s.yaml"


@pytest.mark.parametrize("backend", ["local", pytest.param("wsl", marks=pytest.mark.slow), QEMU])
def test_each_side_is_built_once_and_later_boots_get_that(cli, wsl, backend, monkeypatch):
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    write("p/source", "")
    build = 'echo "$N$(busybox od -An -N3 -tu1 /dev/urandom | busybox tr -d " ")" >made; busybox rm source'  # noqa: E501
    flags = suite(build=build, run="test ! -e source; busybox cat made", unit="n")
    command = "bench", "--env", "env.yaml", "--backend", backend
    cli(*command, *flags, "--work", "p", "--vary", "N=1,2", "--rounds", 1)
    cli(*command, "--resume", runs.saved()[0].folder, "--rounds", 2)
    made = [(sample.side, str(sample.value)[0], sample.value) for sample in runs.saved()[0].samples]
    assert len(made) == 4
    assert sorted(one[:2] for one in set(made)) == [("N=1", "1"), ("N=2", "2")]
    assert os.listdir("p") == ["source"]


def test_a_build_too_large_to_keep_is_refused_with_a_remedy(cli, tiny, monkeypatch):
    monkeypatch.setattr("twinbench.core.limits.WORK_BYTES", 2**16)
    build = "busybox head -c 200000 /dev/urandom >made"
    said = cli.refuses(*ONCE, "--build", build, "--command", ":")
    assert "are over 64 KiB, even compressed" in said
    assert "Let the build remove" in said
    assert not runs.saved()


def test_a_missing_program_names_its_package(cli, tiny):
    assert "Add the package g++ to" in cli.refuses(*ONCE, "--build", "c++ a.cc", "--command", ":")
    assert not runs.saved()
    known, unknown = (cli(*ONCE, "--command", c, status=2).err for c in ("python x", "mkae"))
    assert "Add the package python3 to" in known
    assert ("spelling" in known, "spelling" in unknown) == (False, True)
    assert "use --build" in cli(*ONCE, "--command", "./app", status=2).err


def test_a_side_that_prints_something_else_fails(cli, either_runner):
    long = "echo {}; busybox seq 20000"  # only the end of that is kept
    commands = [long.format(1), f": same; {long.format(1)}", long.format(2)]
    flags = [word for command in commands for word in ("--command", command)]
    cli(*ONCE, *flags, "--name", "a", "--name", "b", "--name", "c", "--same-output", status=2)
    assert {(sample.side, sample.error) for sample in runs.saved()[0].samples} == {
        ("a", ""),
        ("b", ""),
        ("c", "its output differs from that of 'a'"),
    }
    said = cli(*ONCE, "--command", "echo $N", "--vary", "N=1,2", "--same-output", status=2).words
    assert "line 1 is '2' in place of '1'" in said


def test_one_run_gives_several_rows_once_its_server_is_ready(cli, tiny):
    flags = suite(
        prepare="(busybox sleep 0.3; exec busybox nc -ll -p 8080 -e busybox echo 250.0 req/s) &",
        ready="busybox nc 127.0.0.1 8080",
        run="busybox nc 127.0.0.1 8080; echo p99 1500.0 us",
        metrics={
            "rate": {"pattern": "{} req/s", "unit": "req/s"},
            "p99": {"pattern": "p99 {}", "unit": "ms"},
            "absent": {"pattern": "p50 {}", "unit": "ms"},
        },
    )
    cli(*ONCE, *flags, status=2)
    rows = cli("compare", "--format", "json").json()["measurements"]
    assert [(row["benchmark"], row["median"], row["higher_is_better"]) for row in rows] == [
        ("web/rate", 250, True),
        ("web/p99", 1.5, False),
        ("web/absent", None, False),
    ]


def test_a_server_that_ends_is_not_waited_for(cli, tiny):
    flags = suite(prepare="(echo port in use >&2; exit 1) &", ready="false", run=":")
    said = cli(*ONCE, *flags, status=2).err
    assert "has ended, before `ready` succeeded" in said
    assert "port in use" in said


@pytest.mark.parametrize(
    ("keys", "state"),
    [
        ({"prepare": "echo listening; busybox sleep 99"}, "`prepare` is still running"),
        ({"prepare": "busybox sleep 99 &", "ready": "echo listening; false"}, "`ready` has not"),
    ],
)
@pytest.mark.slow
def test_a_step_that_seems_to_hang_shows_its_output(cli, tiny, monkeypatch, keys, state):
    monkeypatch.setattr("twinbench.guest.script.PATIENCE", 1)
    said = cli(*ONCE, *suite(run=":", timeout=2, **keys), status=2).err
    assert re.search(rf"(?s){state}.*last output:\n +listening\n.*timed out after 2 s", said)


def test_four_times_the_memory_shows_in_faults_and_peak_memory(cli, either_runner):
    touching = "busybox dd if=/dev/zero of=/dev/null count=1 bs=${MIB}M 2>/dev/null; echo $MIB.000"
    cli(*BENCH, *suite(run=touching, unit="s"), "--vary", "MIB=16,64", "--rounds", 3)
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    moved = {one["name"]: one["ratio"] for one in row["counters"]}
    assert 3.2 < moved["minor_faults"] < 4
    assert 3.2 < moved["peak_memory"] < 4 if either_runner == "dash" else "peak_memory" not in moved


@pytest.mark.slow
@pytest.mark.needs("git", "bash")
@pytest.mark.parametrize(("cost", "status"), [("1.000", 0), ("2.000", 3)])
def test_the_recipe_for_pull_requests_reports_and_gates(tiny, monkeypatch, cost, status):
    git.isolate(monkeypatch)
    page = (ROOT / "docs/work.md").read_text("utf-8")
    [recipe] = re.findall(r"(?ms)^```yaml\n(.*?)^```", page)
    [step] = [s for s in yaml.safe_load(recipe)["jobs"]["bench"]["steps"] if "--git" in str(s)]
    repo = git.Repo("project")
    repo.commit({"app.sh": "echo $(busybox cat cost)e$(busybox cat power)"})
    repo.commit({"cost": "1.000", "power": "0"})
    repo.git("checkout", "-q", "-b", "request")
    repo.commit({"cost": cost, "README": ""})
    repo.git("checkout", "-q", "main")
    repo.commit({"power": "1"}, "Someone else slows the base branch down")
    repo.git("merge", "-q", "--no-ff", "--no-edit", "request")
    repo.clone("checkout", "--depth", "2")
    # The image has no make, and a printed time has no noise.
    suite(build="busybox cp app.sh app", run="sh app", unit="s")
    lines = step["run"].replace("--env ubuntu", "--env ../env.yaml")
    lines = lines.replace("--build 'make -j2' --command ./app", "--suite ../s.yaml")
    variables = {
        "GITHUB_STEP_SUMMARY": str(Path("summary.md").absolute()),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    done = subprocess.run(["bash", "-ec", lines], cwd="checkout", env=os.environ | variables)
    assert done.returncode == status
    assert ("2.00x slower" if status else "the same") in Path("summary.md").read_text("utf-8")


@pytest.mark.needs("git")
def test_every_step_runs_in_the_subfolder_and_a_build_keeps_the_whole_commit(
    cli, tiny, monkeypatch
):
    git.isolate(monkeypatch)
    folder = "it's $HOME/绑定"
    repo = git.Repo("project")
    repo.commit({"cost": "900", "factor": "2", f"{folder}/cost": "10"})
    repo.commit({f"{folder}/cost": "30"})
    write(f"project/{folder}/cost", "50")
    flags = suite(
        build="busybox cp cost ../../built",
        prepare="busybox cp ../../built prepared",
        before="busybox cp prepared ready",
        run="echo $(($(busybox cat ready) * $(busybox cat ../../factor)))",
        unit="n",
    )
    work = "--work", f"project/{folder}"
    cli(*ONCE, *flags, *work, "--git", "HEAD~", "--git", "HEAD", "--git", ".")
    monkeypatch.chdir("project")
    cli("bench", "--resume", runs.saved("../results")[0].folder, "--rounds", 2)
    measured = sorted((s.side, s.value) for s in runs.saved("../results")[0].samples)
    assert measured == sorted([("HEAD~", 20), ("HEAD", 60), (".", 100)] * 2)
