"""Real Windows Python, under Wine."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests import wine
from tests.kit import ROOT, go, runs, write
from tests.kit import cli as commands
from tests.kit.wsl import MINE, NEW, OLD, publish_installer
from tests.wsl_model import Machine, installation

pytestmark = [pytest.mark.needs("wine"), pytest.mark.slow]


def environment(**more):
    inherited = {k: v for k, v in wine.environment().items() if not k.startswith("TWINBENCH_TEST")}
    folders = {
        k: wine.windows_path(v)
        for k, v in inherited.items()
        if k.startswith(("TWINBENCH_", "GOPROXY")) and v.startswith("/")
    }
    return (
        inherited
        | folders
        | {"PYTHONPATH": wine.windows_path(ROOT / "src"), "PYTHONIOENCODING": "utf-8"}
        | more
    )


def windows(*arguments, env, status=0):
    return commands.run(*arguments, command=wine.command("-m", "twinbench"), env=env, status=status)


def test_the_same_lock_and_image_from_windows_and_linux(cli, alpine, server, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "我的 项目/blob", bytes(range(256))).parent)
    monkeypatch.setenv("GOPROXY", f"{server.url}/proxy")
    monkeypatch.setenv("TWINBENCH_GO_MIRROR", f"{server.url}/go")
    go.proxy(server.root / "proxy")
    alpine.base |= {"./terminfo/E/x": "upper", "./terminfo/e/x": "lower"}
    alpine.publish()
    alpine.manifest(
        "perf",
        "gcc",
        "musl-dev",
        more=go.fake_toolchain(server.root / "go") + go.app() + "files: [blob]\n",
    )
    built, locked = cli("build-env", "--env", "env.yaml").last, Path("env.lock.json").read_bytes()
    env = environment(TWINBENCH_HOME=wine.windows_path("家 目录"))
    assert windows("build-env", "--env", "env.yaml", env=env).last == built
    windows("clean", "--all", "--yes", env=env)
    windows("lock", "--env", "env.yaml", "--update", env=env)
    assert Path("env.lock.json").read_bytes() == locked


def test_the_portable_tests_pass_on_windows():
    portable = ["-q", "-m", "not needs", "-p", "no:cacheprovider", "--ignore=tests/wsl_model"]
    # These only decide and compute, and they save thousands of boots, which is slow under Wine.
    slow_here = ["measure/test_error_rates", "measure/test_time", "measure/test_stopping"]
    slow_here += ["search/test_search_error_rates", "search/test_bisect"]
    slow_here += ["search/test_explain", "results/test_compare", "results/test_gate"]
    slow_here += ["measure/test_own_work", "measure/test_order", "measure/test_uses"]
    slow_here += ["measure/test_before_and_after", "results/test_hosts", "search/test_history"]
    portable += [f"--ignore=tests/{name}.py" for name in slow_here]
    done = subprocess.run(
        wine.command("-m", "pytest", *portable),
        cwd=ROOT,
        env=environment(),
        input=b"",
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout.decode()[-20000:]
    assert int(done.stdout.split(b" passed")[0].split()[-1]) > 300


@pytest.mark.needs("namespaces")
def test_the_calls_that_only_windows_has(tiny, tmp_path):
    with Machine(tmp_path / "windows", version=NEW, wine=True) as wsl:
        linux = {"TWINBENCH_WSL_EXE": str(tmp_path / "wsl")}
        installation.write_forwarder(tmp_path / "wsl", wine=False)
        build = ("build-env", "--env", "env.yaml", "--backend", "wsl")
        commands.run(*build, env=os.environ | wsl.environment() | linux)
        script = wine.windows_path(Path(__file__).with_name("windows_calls.py"))
        seen = commands.run(
            command=wine.command(script), env=environment(**wsl.environment())
        ).json()
    before, during, after = seen.pop("console")
    assert before[1] == 936
    assert before == during == after
    assert seen == {
        "ctrl_c": True,
        "restore_while_scanned": {".wslconfig": "theirs"},
        "folder_modes": [0o777],
        "wakefulness": [3, 0],
        "power": ["best performance", "off"],
        "throttling": [[4, 1, 1, 0, 12], "timed", [4, 1, 0, 0, 12]],
        "machines": ["x86_64", "aarch64"],
    }


@pytest.mark.needs("namespaces")
def test_a_folder_from_windows_runs_in_wsl(tiny, tmp_path):
    write("项目/数据/blob", bytes(range(256)) * 2000)
    check = "#!/bin/sh\r\ntest $(busybox wc -c < 数据/blob) = 512000 && busybox sleep 0.02\r\n"
    write("项目/check", check)
    with Machine(tmp_path / "windows", wine=True) as wsl:
        wsl.drops_partial_writes = True
        flags = (
            "--env",
            "env.yaml",
            "--work",
            ".\\项目\\",
            "--command",
            "./check",
            "--rounds",
            "1",
        )
        windows("bench", *flags, env=environment(**wsl.environment()))
    [run] = runs.saved()
    assert run.plan.sides[0].work.name == "项目"
    assert len(runs.values(run, "command")) >= 3 and min(runs.values(run, "command")) >= 0.02


@pytest.mark.needs("namespaces", "msi")
def test_the_whole_upgrade_story_with_a_kill_in_mid_run(tiny, tmp_path):
    write("s.yaml", "benchmarks: {a: {run: busybox sleep 0.5; perf, unit: ops/s, samples: 1}}")
    tiny.manifest(more="vm: {processors: 1}\nsuite: s.yaml\n", name="envs/alpine.yaml")
    Path("s.yaml").rename("envs/s.yaml")
    with Machine(tmp_path / "windows", locale="zh-CN", wine=True) as wsl:
        wsl.ignore_utf8 = True
        write(wsl.wslconfig, MINE)
        env = environment(**wsl.environment(), TWINBENCH_HOME=wine.windows_path(tmp_path / "张 三"))
        windows("build-env", env=env)
        assert len(wsl.distros) == 1

        with subprocess.Popen(
            wine.command("-m", "twinbench", "bench", "--rounds", "3"),
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ):
            commands.wait_until(lambda: runs.samples_on_disk() >= 1)
            for process in commands.processes_with("twinbench\0bench\0--rounds"):
                os.kill(process, 9)
        assert wsl.wslconfig.read_bytes() != MINE
        resumed = windows("bench", "--resume", runs.saved()[0].plan.id, env=env)
        assert "back as it was" in resumed.err
        assert "NOT saved" in resumed.out

        wsl.upgrade(NEW)
        assert re.search(f"'{NEW}' .*'{OLD}'", windows("bench", "--rounds", "3", env=env).words)
        publish_installer(wsl, tmp_path / "releases")
        mirror = f"wsl={wine.windows_path(tmp_path / 'releases')}"
        assert "msiexec /i" in windows("keep", "--mirror", mirror, env=env).out
        kept = windows("bench", "--rounds", "1", "--sides", "kept-kernel", env=env)
        assert "kernel.release (from 6.6.87.2" in kept.words
        assert runs.saved()[0].boots[1].fingerprint["host.os"].startswith("Windows 10.")

        wsl.boot_error = "HCS/HCS_E_CONNECTION_TIMEOUT"  # exit status 4294967295
        assert "did not boot in time" in windows("bench", env=env, status=2).err
        windows("clean", env=env)
        assert not wsl.distros
        assert {path.name: path.read_bytes() for path in wsl.wslconfig.parent.iterdir()} == {
            ".wslconfig": MINE
        }
