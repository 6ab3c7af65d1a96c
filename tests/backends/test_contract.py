"""What every backend must do. With TWINBENCH_TEST_REAL_WSL=1, `wsl` is the real one."""

import os
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import runs, write
from tests.wsl_model import Machine

REAL_WSL = bool(os.environ.get("TWINBENCH_TEST_REAL_WSL"))
_USERS_OWN = {name: value for name, value in os.environ.items() if name.startswith("TWINBENCH_")}
HOSTILE = "$(reboot) `reboot` '\" \\ 值\nline two"


@pytest.fixture(
    params=[
        pytest.param("local", marks=pytest.mark.needs("namespaces")),
        pytest.param(
            "wsl", marks=[] if REAL_WSL else [pytest.mark.needs("namespaces"), pytest.mark.slow]
        ),
        pytest.param("qemu", marks=[pytest.mark.needs("namespaces", "qemu"), pytest.mark.slow]),
    ]
)
def flags(request, tmp_path, monkeypatch, cli):
    """The arguments of a `bench` on this backend, of the suite in s.yaml."""
    arguments = [
        "bench",
        "--env",
        "env.yaml",
        "--suite",
        "s.yaml",
        "--backend",
        request.param,
        "--yes",
    ]
    if request.param == "wsl" and REAL_WSL:
        monkeypatch.delenv("TWINBENCH_WSLCONFIG")
        monkeypatch.setenv("TWINBENCH_ALPINE_MIRROR", _USERS_OWN.get("TWINBENCH_ALPINE_MIRROR", ""))
        write("env.yaml", "base: {alpine: 3.23.0}\nvm: {processors: 1}\n")
        yield arguments
        cli("clean")
        return
    request.getfixturevalue("tiny")
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    with Machine(tmp_path / "windows") as machine:
        for name, value in machine.environment().items():
            monkeypatch.setenv(name, value)
        yield arguments


def test_each_round_is_a_fresh_pinned_guest_with_only_the_sides_variables(cli, flags, monkeypatch):
    monkeypatch.setenv("LEAK", "1")
    write(
        "sides.yaml",
        'sides:\n  a: {}\n  b: {env: {V: "$(reboot) `reboot` \'\\" \\\\ 值\\nline two"}}\n',
    )
    write(
        "s.yaml",
        """benchmarks:
  fresh: {run: 'echo >> $HOME/f; busybox wc -l < $HOME/f', unit: n, samples: 2}
  cpus: {run: busybox nproc, unit: n, samples: 1}
  input: {run: 'busybox cat; echo 1', unit: n, samples: 1}
  variable: {run: 'printf %s "$V$LEAK$WSL_DISTRO_NAME." | busybox wc -c', unit: n, samples: 1}
  timed: {run: busybox sleep 0.3, samples: 1}
""",
    )
    cli(*flags, "--sides", "sides.yaml", "--rounds", 1)
    cli("bench", "--resume", runs.saved()[0].folder, "--rounds", 2, "--yes")
    [run] = runs.saved()
    assert "".join(boot.side for boot in run.boots.values()) == "abab"
    assert runs.values(run, "fresh") == [2, 2, 3, 3] * 2  # the warm-up wrote the first line
    assert runs.values(run, "cpus") == runs.values(run, "input") == [1] * 4
    assert {(s.side, s.value) for s in run.samples if s.benchmark == "variable"} == {
        ("a", 1),
        ("b", len(HOSTILE.encode()) + 1),
    }
    assert min(runs.values(run, "timed")) >= 0.3
    found = run.boots[1].fingerprint
    assert "unknown" not in [
        found[f] for f in ("kernel.release", "memory.total", "scratch.filesystem", "host.id")
    ]


def test_a_benchmark_that_fails_hangs_floods_or_lingers_spares_the_rest(cli, flags):
    write(
        "s.yaml",
        """benchmarks:
  crash:
    run: 'test -e f || { : > f; echo oops >&2; exit 134; }; echo 4'
    unit: n
    samples: 2
    warmup: 0
  hang: {run: 'busybox yes', unit: n, timeout: 2}
  unready: {prepare: 'exit 3', run: echo 1, unit: n}
  flood: {run: 'busybox head -c 3000000 /dev/zero; echo; echo 5', unit: n, samples: 1}
  linger: {run: 'busybox setsid busybox sleep 987 & echo 1', unit: n, samples: 2}
  served:
    prepare: busybox setsid busybox sleep 986 &
    run: busybox ps | busybox grep -c 'sleep 98[67]'
    unit: n
    samples: 2
  swept: {run: "busybox ps | busybox grep 'sleep 98[67]' || echo 1", unit: n, samples: 1}
""",
    )
    result = cli(*flags, "--rounds", 1, status=2)
    [run] = runs.saved()
    assert {item.name: runs.values(run, item.name) for item in run.suite.benchmarks} == {
        "crash": [None, 4],
        "hang": [None],
        "unready": [None],
        "flood": [5],
        "linger": [1, 1],
        "served": [1, 1],
        "swept": [1],
    }
    assert "timed out after 2 s" in result.err
    assert "oops" in run.log_path(1).read_text("utf-8")
    assert run.log_path(1).stat().st_size < 100_000


def test_a_missing_tool_is_named_before_anything_is_measured(cli, flags):
    write(
        "s.yaml",
        "benchmarks:\n  a: {run: echo 1, unit: n}\n  b: {run: x, needs: [sqlite3, tb-pipe]}\n",
    )
    assert "sqlite3, tb-pipe (needs gcc" in cli.refuses(*flags)
    assert not list(Path("results").glob("[!.]*"))


def guests():
    return commands.processes_with("sleep\x0099.0417") + commands.processes_with("serial=twinbench")


def test_a_kill_loses_nothing_and_leaves_no_guest_behind(cli, flags):
    write(
        "s.yaml",
        "benchmarks:\n  a: {run: echo 1, unit: n, samples: 1}\n"
        "  b: {run: busybox sleep 99.0417, unit: n, warmup: 0}\n",  # with no trial run
    )
    with commands.spawn(*flags, "--rounds", 1) as child:
        commands.wait_until(lambda: runs.samples_on_disk() >= 1)
        commands.wait_until(lambda: guests() or REAL_WSL)
        child.kill()
    commands.wait_until(lambda: not guests(), 20)
    cli(*flags, "--rounds", 1, "--only", "a")
    assert [runs.values(run, "a") for run in runs.saved()] == [[1], [1]]
