"""The real Debian environment, from the host's own apt mirror, with real perf, gcc and Go."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.kit import ROOT, go, planted, runs, write
from tests.kit import cli as commands
from tests.model.test_suite import NAMES
from tests.work.test_go_projects import projects

pytestmark = [pytest.mark.needs("namespaces", "apt-get"), pytest.mark.slow]


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("real")
    yield home
    commands.run("clean", "--all", "--yes", env=os.environ | {"TWINBENCH_HOME": str(home)})


@pytest.fixture(autouse=True)
def debian(shared_home, monkeypatch):
    monkeypatch.setenv("TWINBENCH_HOME", str(shared_home))


def documented_commands():
    """The lines of the manual's `sh` blocks. Other blocks need Windows, or a file of the user's."""
    for page in sorted(ROOT.glob("docs/*.md")):
        for block in re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text("utf-8")):
            yield from (shlex.split(line, comments=True) for line in block.splitlines())


def run_with_a_known_cause(cli):
    """On a busy machine, the manual's own run may honestly find nothing to explain."""
    write("known/s.yaml", "benchmarks: {perf/messaging: {run: echo $V.0000, unit: s, samples: 1}}")
    write("known/x.yaml", "sides: {a: {env: {V: 1}}, b: {env: {V: 2, OTHER: 1}}}")
    cli("bench", "--env=debian", "--suite=known/s.yaml", "--sides=known/x.yaml", "--results=known")
    return runs.saved("known")[-1].folder


@pytest.mark.needs("two-cpus", "pyspdxtools")
def test_the_manuals_commands_work(cli, monkeypatch):
    lines = list(documented_commands())
    assert len(lines) > 10
    for program, *arguments in lines:
        assert program == "twinbench"
        if "RUN" in arguments:
            is_explain = arguments[0] == "explain"
            folder = run_with_a_known_cause(cli) if is_explain else runs.saved()[-1].folder
            arguments[arguments.index("RUN")] = folder
        with monkeypatch.context() as changed:
            if arguments[0] == "init":  # it would take the tests' dead mirror as a wish for Alpine
                changed.delenv("TWINBENCH_ALPINE_MIRROR")
            cli(*arguments)
    explained = [run.folder for run in runs.saved() if run.plan.kind == "explain"]
    causes = cli("explain", "--resume", explained[0], "--format", "json").json()["causes"]
    assert [cause["setting"] for cause in causes] == ["env.V=2"]
    subprocess.run(["pyspdxtools", "-i", "debian.spdx.json"], check=True)
    measured = {run.suite.name: run for run in runs.saved()[::-1] if not run.plan.options.only}
    assert {sample.benchmark for sample in measured["standard"].samples} == set(NAMES)
    assert {s.benchmark for s in measured["workloads"].samples} == {
        "sqlite/memory",
        "redis/get",
        "spawn/processes",
    }
    found = measured["standard"].boots[1].fingerprint
    assert found["libc"].startswith("glibc 2.")
    assert all(len(found[f"tool.{name}"]) == 64 for name in ("perf", "go", "gcc", "tb-memcpy"))


def test_the_function_that_does_three_times_the_work_is_named_first(cli):
    write("app/app.c", planted.program(lookup='atol(getenv("TIMES"))'))
    flags = "--work", "app", "--build", planted.BUILD, "--command", "./app", "--vary", "TIMES=1,3"
    cli("bench", "--env", "debian", *flags, "--profile")
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert row["functions"][0]["name"] == "lookup"
    assert 2 < row["functions"][0]["side"] / row["functions"][0]["baseline"] < 4.5
    folded = cli("compare", "--format", "folded").out
    assert re.search(r"(?m)^TIMES=3;command;app;(.*;)?lookup \d+$", folded)


@pytest.mark.needs("qemu")
def test_known_answers_for_page_table_isolation(cli, monkeypatch):
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    # A busy CI machine must not turn its own noise into a claim, so the band is wide.
    band = ("--threshold", 25)
    brief = "{samples: 1, sizes: {LOOPS: 100000}}\n  perf/memcpy: {samples: 1, sizes: {SIZE: 64MB}}"
    write("s.yaml", f"extends: standard\nbenchmarks:\n  perf/syscall: {brief}\n")
    shipped = yaml.safe_load((ROOT / "envs/sides/pti.yaml").read_bytes())
    for side in shipped["sides"].values():
        side["vm"] = {"processors": 1, "memory": "512MB"}  # a small guest boots sooner
    write("pti.yaml", yaml.safe_dump(shipped))
    flags = "--env debian --sides pti.yaml --suite s.yaml --only perf/syscall,perf/memcpy"
    cli("bench", *flags.split(), "--rounds=4", "--profile", *band)
    syscall, memcpy = cli("compare", "--format", "json", *band).json()["comparisons"]
    assert syscall["verdict"] == "slower"
    assert syscall["ratio"] < 0.5 < memcpy["ratio"] < 2
    first = syscall["functions"][0]
    assert re.search("syscall_(enter|exit)|syscall exit|entry_SYSCALL", first["name"]), first
    assert first["is_in_kernel"]
    found = cli("explain", "--run", runs.saved()[0].folder, "--format", "json", *band).json()
    assert [(cause["benchmark"], cause["setting"]) for cause in found["causes"]] == [
        ("perf/syscall", "pti=on")
    ]
    assert len(found["switched"]) == 4


@pytest.mark.needs("qemu")
def test_bisect_finds_the_side_where_page_table_isolation_begins(cli, monkeypatch):
    """On a busy machine the steps take more rounds. The wide band keeps its noise from counting."""
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    brief = "{samples: 3, sizes: {LOOPS: 5000}}"
    write("s.yaml", f"extends: standard\nbenchmarks:\n  perf/syscall: {brief}\n")
    flags = "--env debian --sides pti-steps --suite s.yaml --only perf/syscall --threshold 25"
    report = cli("bisect", *flags.split(), "--time", "2h", "--format", "json").json()
    assert len(report["sides"]) == 5
    [change] = report["changes"]
    assert (change["last_unchanged"], change["first_changed"]) == ("no-times", "pti-on")
    assert change["ratio"] < 0.5


@pytest.mark.needs("go")
def test_a_real_go_1_27_builds_cmd_go_and_modules_with_no_network(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINBENCH_GO_MIRROR", str(tmp_path / "go"))
    monkeypatch.setenv("GOPROXY", go.proxy(tmp_path / "proxy").as_uri())
    toolchain = go.real_toolchain(tmp_path / "go")
    write("env.yaml", "base: {debian: bookworm}\n" + toolchain + projects())
    write("s.yaml", "extends: standard\nbenchmarks: {go/build: {samples: 1}}")
    cli("bench", "--env=env.yaml", "--suite=s.yaml", "--only=go/,app/,itself/,space/", "--rounds=1")
    [run] = runs.saved()
    assert len([sample for sample in run.samples if sample.value]) == 12
    assert run.boots[1].fingerprint["go.version"].startswith(f"go{go.REAL_VERSION} ")
    asked = commands.run(
        "shell", "--env", "env.yaml", stdin=b"go env GOTOOLCHAIN CGO_ENABLED GOTELEMETRY\n"
    )
    assert asked.out.split() == ["local", "0", "off"]
    assert not Path("go").exists()
