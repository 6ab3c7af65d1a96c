"""The `everyday` suite in real guests: on `local`, on the model of wsl.exe, and in QEMU."""

import select
import socket
import time

import msgspec
import pytest

from tests.kit import cli as commands
from tests.kit import programs, runs, write
from tests.kit.experiment import rounds_of

pytestmark = pytest.mark.needs("namespaces", "gcc")
SUITE = ("bench", "--env", "env.yaml", "--suite", "everyday", "--quick")
BENCH = (*SUITE, "--rounds", 1)
ON_WSL = (*BENCH, "--backend", "wsl")
WORKS = ("write", "read", "small", "scan")
IN_THE_GUEST = {
    *(f"files/disk-{work}" for work in WORKS),
    *("unix/round-trip", "unix/throughput", "container/start"),
}
WITH_THE_HOST = {
    *(f"files/shared-{work}" for work in WORKS),
    *("boot/first-command", "net/tcp-to-guest", "net/tcp-from-guest", "net/tcp-round-trip"),
}
ROWS = IN_THE_GUEST | WITH_THE_HOST


@pytest.fixture(autouse=True)
def image(tiny):
    tiny.base |= programs.stand_in_compiler()
    tiny.publish()


@pytest.fixture
def wsl(wsl, tmp_path):
    wsl.drive, wsl.has_localhost, wsl.drops_partial_writes = tmp_path, True, True
    return wsl


def measured(run):
    assert all(sample.value for sample in run.samples)
    return {sample.benchmark for sample in run.samples}


def mounts(wsl):
    return [line.split(" ", 1) for line in (wsl.drive / "drvfs.log").read_text().splitlines()]


def test_local_measures_what_it_has_and_imitates_nothing(cli):
    cli(*BENCH, "--backend", "local")
    [run] = runs.saved()
    assert (measured(run), run.suite.skipped.keys()) == (IN_THE_GUEST, WITH_THE_HOST)


@pytest.mark.slow
def test_wsl_measures_every_row_before_and_after_an_upgrade(cli, wsl):
    for version in ("2.6.3.0", "3.0.2.0"):
        wsl.upgrade(version)
        cli(*ON_WSL)
        assert measured(runs.saved()[-1]) == ROWS
    assert {
        row["benchmark"] for row in cli("compare", "--format=json").json()["comparisons"]
    } == ROWS


@pytest.mark.slow
def test_wsls_start_is_timed_from_the_stopped_vm_to_the_end_of_its_first_command(cli, wsl):
    wsl.before_call = lambda line: time.sleep(0.4 if "--exec" in line and not wsl.vm else 0)
    cli(*ON_WSL, "--only", "boot/")
    assert runs.values(runs.saved()[0], "boot/first-command")[0] >= 0.4


@pytest.mark.slow
def test_wsl_mounts_only_a_scratch_folder_and_leaves_nothing(cli, wsl, tmp_path, monkeypatch):
    home = tmp_path / "用户 o'name"
    monkeypatch.setenv("TWINBENCH_HOME", str(home))
    wsl.upgrade("2.7.1.0")
    cli(*ON_WSL, "--sides", "9p-virtiofs", "--only", "files/shared-small")
    [run] = runs.saved()
    assert measured(run) == {"files/shared-small"}
    found = {boot.side: boot.fingerprint["shared.filesystem"] for boot in run.boots.values()}
    assert found == {"9p": "9p", "virtiofs": "virtiofs"}
    assert {folder.startswith(f"{home}/scratch/") for _, folder in mounts(wsl)} == {True}
    assert not list((home / "scratch").iterdir())
    [distro] = wsl.distros.values()
    assert not (distro.tree / "bin/mount").is_symlink()
    assert not any(b"o'name" in text for text in commands.files_under("results").values() if text)


@pytest.mark.slow
def test_a_wsl_that_falls_back_to_9p_is_not_measured_as_virtiofs(cli, wsl):
    message = cli.refuses(*ON_WSL, "--sides", "9p-virtiofs", "--only", "files/shared-small")
    assert "the shared folder: asked for virtiofs, the guest has 9p" in message
    assert "2.7.1" in message


@pytest.mark.slow
def test_the_host_reaches_the_guest_under_nat_and_mirrored(cli, wsl):
    cli(*ON_WSL, "--sides", "nat-mirrored", "--only", "net/tcp-round-trip")
    [run] = runs.saved()
    assert measured(run) == {"net/tcp-round-trip"}
    assert all(boot.fingerprint["wsl.networking"] == boot.side for boot in run.boots.values())
    assert set(wsl.forwarded) == {"nat", "mirrored"}


@pytest.mark.slow
def test_what_wsl_cannot_do_here_is_skipped_with_the_cause(cli, wsl, tmp_path, monkeypatch):
    write(wsl.wslconfig, "[wsl2]\nLocalhostForwarding=False\n")
    only = "--only", "net/,files/shared,unix/round-trip", "--vm", "current"
    wsl.drive = None
    cli(*ON_WSL, *only)
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "a,b"))
    assert "path with ','" in cli.refuses(*ON_WSL, "--only", "files/shared", "--yes")
    [run] = runs.saved()
    assert measured(run) == {"unix/round-trip"}
    assert "localhostForwarding=false" in run.suite.skipped["net/tcp-to-guest"]
    assert "mount.drvfs: not found" in run.suite.skipped["files/shared-read"]


@pytest.mark.slow
def test_sides_that_share_a_boot_take_turns_with_the_host_and_resume(cli, wsl, monkeypatch):
    rows = {"boot/first-command", "files/shared-small", "net/tcp-to-guest"}
    monkeypatch.setattr("twinbench.core.limits.ROUNDS", 3)
    flags = "--backend", "wsl", "--sides", "aa", "--only", ",".join(rows), "--time", "1h"
    monkeypatch.setattr("twinbench.stats.verdict.judge", lambda *_: "unsure")
    cli(*SUITE, *flags)
    [stopped] = runs.saved()
    stopped.update_plan(budget=msgspec.structs.replace(stopped.plan.budget, max_rounds=4))
    cli("bench", "--resume", runs.saved()[0].folder, "--time", "2h")
    [run] = runs.saved()
    assert measured(run) == rows
    assert rounds_of(run) == {(side, row): [1, 2, 3, 4] for side in "ab" for row in rows}
    assert len(mounts(wsl)) == 4


def test_a_shell_refuses_a_benchmark_that_needs_the_host(cli):
    flags = "--env", "env.yaml", "--suite", "everyday", "--only", "files/shared-read"
    assert "not available in a shell" in cli.refuses("shell", *flags)


@pytest.mark.slow
@pytest.mark.needs("qemu")
def test_qemu_measures_every_row_with_the_drivers_of_the_kernels_package(cli, monkeypatch):
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        # In QEMU's network, this address stands for the host's loopback.
        call = f"busybox nc -w 2 10.0.2.2 {ours.getsockname()[1]} || echo 1"
        outward = f"{{run: '{call}', uses: tcp, unit: n, samples: 1, timeout: 60}}"
        write("s.yaml", f"extends: everyday\nbenchmarks:\n  outward: {outward}\n")
        flags = "--suite", "s.yaml", "--backend", "qemu", "--quick", "--rounds", 1, "--yes"
        cli("bench", "--env", "env.yaml", *flags)
        assert not select.select([ours], [], [], 0)[0]
    [run] = runs.saved()
    assert measured(run) == {*ROWS, "outward"}
    assert run.facts("shared.filesystem") == ["virtiofs"]
    # The kernel waits a second for its disk, so no shorter time can be a whole start.
    assert 1 < runs.values(run, "boot/first-command")[0] < run.boots[1].seconds
