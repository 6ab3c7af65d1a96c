"""Folders of work and `sysctl`, in real guests."""

import hashlib
import json
import os
import random
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import git, runs, write
from twinbench.core import limits

pytestmark = pytest.mark.needs("namespaces")
QEMU = pytest.param("qemu", marks=[pytest.mark.needs("qemu"), pytest.mark.slow])
NAMES = ["-n", "a b", "$(x) '\"\\", "源码/" + "长" * 80, "line\nbreak", "\udcb4\udcfa"]


@pytest.fixture
def wsl(wsl, monkeypatch):
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    wsl.drops_partial_writes = True
    return wsl


def bench(backend, *more):
    return "bench", "--env", "env.yaml", "--backend", backend, *more


@pytest.mark.parametrize("backend", ["local", "wsl", QEMU])
def test_the_copy_is_like_the_folder_and_each_folder_keeps_its_files(cli, wsl, backend):
    data = random.Random(1).randbytes(1_000_000)
    write("p/data", data)
    for name in NAMES:
        write(f"p/names/{name}", "1\n")
    write("p/plain-script", "echo 1\n").chmod(0o755)
    write("p/from-windows", "#!/bin/sh\r\necho 1\r\n")
    Path("p/link").symlink_to("../work/plain-script")
    Path("p/empty").mkdir()
    for age, name in enumerate(("a.c", "a.o")):
        os.utime(write(f"p/{name}", ""), ns=(0, 4 * 10**18 - 1000 * age))
    write("other/number", "5\n")
    checks = f"""
      echo '{hashlib.sha256(data).hexdigest()}  data' | busybox sha256sum -c
      test "$(busybox find names -type f -exec busybox cat {{}} + | busybox wc -l)" = {len(NAMES)}
      busybox cat names/源码/* "names/$(printf '\\264\\372')"
      ./plain-script; ./from-windows; test -L link; ./link; test -d empty; test ! -x data
      : > now; test a.c -nt a.o; test now -nt a.c; test a.o -nt /bin/busybox
      for archive in /dev/archives/*; do (echo damage > $archive) 2>/dev/null || true; done
      echo 7 > left; echo 1"""
    write(
        "s.yaml",
        f"""benchmarks:
  checks:
    work: p
    unit: n
    samples: 1
    run: |{checks}
  other: {{work: other, run: 'test ! -e left; busybox cat number', unit: n, samples: 1}}
  nothing: {{run: 'busybox ls -A | busybox wc -l', unit: n, samples: 1}}
  again: {{work: p, run: busybox cat left, unit: n, samples: 1}}
""",
    )
    before = commands.files_under("p", "other")
    cli(*bench(backend, "--suite", "s.yaml", "--rounds", 1))
    [run] = runs.saved()
    assert [sample.value for sample in run.samples] == [1, 5, 0, 7]
    assert commands.files_under("p", "other") == before
    stored = Path(os.environ["TWINBENCH_HOME"], "store", run.suite.benchmarks[0].work.sha256)
    assert hashlib.sha256(stored.read_bytes()).hexdigest() == stored.name


def test_sides_that_share_a_boot_each_get_a_fresh_copy(cli, tiny, monkeypatch):
    monkeypatch.setattr("twinbench.measure.schedule._MOST_TURNS", 3)
    write("old/n", "10\n")
    write("new/n", "20\n")
    count = "read n < n; echo $((n + 1)) > n; echo $n"
    write("s.yaml", f"benchmarks:\n  a: {{run: '{count}', unit: s}}\n")
    cli(*bench("local", "--suite", "s.yaml", "--work", "old", "--work", "new", "--time", "10m"))
    [run] = runs.saved()
    assert len({boot.started for boot in run.boots.values()}) * 2 == len(run.boots) >= 6
    start = {"old": 11, "new": 21}  # after the warm-up
    assert all(sample.value == start[sample.side] + sample.index for sample in run.samples)


UNDONE = {
    "nothing": "true",
    "adds": "busybox mkdir -p new/er; echo > src/new; echo > 'src/a b'; busybox mkfifo empty/pipe",
}
UNPACKED_AGAIN = {
    "overwrites": "echo 2 1<> src/a; busybox touch -r how src/a",
    "deletes": "busybox rm src/link",
    "locks": "busybox chmod 700 empty",
    "breaks-line": "echo > 'src/\na'",
}


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "unpacked"), [("local", UNPACKED_AGAIN), ("wsl", {})])
def test_a_large_copy_serves_later_boots_which_never_see_what_a_sample_did(
    cli, wsl, backend, unpacked
):
    scripts = UNDONE | unpacked
    for name, script in scripts.items():
        write(f"{name}/large", bytes(4 * limits.MIB))
        write(f"{name}/src/a", "1\n")
        os.utime(write(f"{name}/how", script), ns=(0, Path(name, "src/a").stat().st_mtime_ns))
        Path(name, "empty").mkdir()
        Path(name, "src/link").symlink_to("a")
    state = "busybox find * ! -type l -exec busybox stat -c '%n %f %Y %h' {} + -o -print"
    rows = {
        "state": f"{{ {state}; busybox cat src/link; }} | busybox sort | busybox md5sum",
        "large": "busybox stat -c %z large | busybox md5sum",
        "read": "busybox stat -c %z src/a | busybox md5sum",
        "change": "sh -e how; echo 1",
    }
    shared = {"unit": "n", "samples": 1, "warmup": 0}
    as_number = " | busybox tr -dc 1-9 | busybox cut -c -12"
    suite = {name: {"run": run + as_number} | shared for name, run in rows.items()}
    write("s.yaml", json.dumps({"benchmarks": suite}))
    sides = [word for name in scripts for word in ("--work", name)]
    cli(*bench(backend, "--suite", "s.yaml", *sides, "--rounds", 3))
    [run] = runs.saved()
    assert not [sample.error for sample in run.samples if sample.error]

    def different(row):
        samples = [sample for sample in run.samples if sample.benchmark == row]
        return {name: len({s.value for s in samples if s.side == name}) for name in scripts}

    assert different("state") == dict.fromkeys(scripts, 1)
    assert different("read") == dict.fromkeys(scripts, 3)
    assert different("large") == dict.fromkeys(UNDONE, 1) | dict.fromkeys(unpacked, 3)


@pytest.mark.slow
def test_wsl_gets_an_archive_once_and_again_if_it_was_altered(cli, wsl):
    def copies(command):
        wsl.calls.clear()
        cli(
            *bench(
                "wsl", "--work", "p", "--command", f"{command}; busybox sleep 0.02", "--rounds", 1
            )
        )
        return sum("busybox tee" in str(call) for call in wsl.calls)

    write("p/a", "1")
    assert copies("test -f a") == 1
    assert copies("test -f a") == 0
    [distro] = wsl.distros.values()
    [archive] = (distro.tree / "var/cache/twinbench-work").iterdir()
    archive.write_text("altered")
    assert copies("test -f a") == 1
    write("p/a", "2")
    assert copies("test $(busybox ls /var/cache/twinbench-work | busybox wc -l) = 1") == 1


@pytest.mark.parametrize("backend", ["local", "wsl"])
def test_a_shell_opens_in_a_copy_after_the_before_step(wsl, backend):
    write("p/a", "copied\n")
    flags = ("--work", "p", "--before", "echo prepared > b", "--command", "true")
    shell = ("shell", "--env", "env.yaml", "--backend", backend, *flags)
    assert commands.run(*shell, stdin=b"busybox cat a b\n").out.split() == ["copied", "prepared"]
    assert os.listdir("p") == ["a"]


@pytest.mark.needs("git")
def test_a_shell_opens_in_a_commit(tiny, monkeypatch):
    git.isolate(monkeypatch)
    repo = git.Repo("p")
    repo.commit({"a": "old"})
    repo.commit({"a": "new"})
    flags = ("--env", "env.yaml", "--backend", "local", "--work", "p", "--git", "HEAD~")
    assert commands.run("shell", *flags, stdin=b"busybox cat a\n").out == "old"


def test_a_missing_program_comes_with_the_way_to_add_it(cli, tiny):
    said = cli.refuses(*bench("local", "--command", "make"))
    assert "lacks what the suite needs: make" in said
    assert "`twinbench lock --update --env env.yaml`" in said
    said = cli(*bench("local", "--command", "cmake", "--rounds", 1), status=2).err
    assert "Add the package cmake" in said
    assert "--update" not in said  # that would cost the user their baseline, and not help


@pytest.mark.parametrize("backend", ["wsl", QEMU])
def test_a_sysctl_is_set_for_its_side_alone_and_reported(cli, wsl, backend):
    write("x.yaml", "sides:\n  low: {sysctl: {vm.swappiness: 1}}\n  plain: {}\n")
    write(
        "s.yaml",
        "benchmarks:\n  a: {run: busybox cat /proc/sys/vm/swappiness, unit: n, samples: 1}\n",
    )
    cli(*bench(backend, "--suite", "s.yaml", "--sides", "x.yaml", "--rounds", 1))
    assert {(s.side, s.value) for s in runs.saved()[0].samples} == {("low", 1), ("plain", 60)}
    report = cli("compare", "--format", "json").json()
    [found] = [item for item in report["differences"] if item["kind"] == "setting"]
    assert (found["field"], found["values"]) == (
        "sysctl.vm.swappiness",
        {"low": "1", "plain": "60"},
    )


def test_a_sysctl_that_the_kernel_lacks_is_refused(cli, wsl):
    write("x.yaml", "sides:\n  a: {sysctl: {vm.swapiness: 1}}\n")
    said = cli.refuses(*bench("wsl", "--command", "true", "--sides", "x.yaml"))
    assert "cannot set /proc/sys/vm/swapiness" in said


def test_local_refuses_a_sysctl(cli, tiny):
    write("x.yaml", "sides:\n  a: {sysctl: {vm.swappiness: 1}}\n")
    said = cli.refuses(*bench("local", "--command", "true", "--sides", "x.yaml"))
    assert "the local backend cannot apply sysctl" in said
