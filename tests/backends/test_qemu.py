"""Debian's cloud kernel, from the mirror of the host's apt, under a small image."""

import contextlib
import os
import tarfile
from pathlib import Path

import pytest

from benchmarks import page_reporting
from benchmarks.page_reporting import ORDER
from tests.kit import runs, write
from tests.kit.archives import entry
from twinbench.guest import records

pytestmark = [pytest.mark.needs("namespaces", "qemu"), pytest.mark.slow]
BENCH = (
    "bench",
    "--env",
    "env.yaml",
    "--suite",
    "s.yaml",
    "--backend",
    "qemu",
    "--sides",
    "x.yaml",
    "--rounds",
    1,
)


@pytest.fixture(autouse=True)
def emulated(tiny, monkeypatch):
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    write("s.yaml", "benchmarks: {a: {run: echo 1, unit: n}}")


def test_settings_owners_and_modes_arrive_through_console_noise(cli, tiny, monkeypatch):
    monkeypatch.delenv("TWINBENCH_QEMU_ACCEL")
    tiny.base['./odd "name"'] = entry(tarfile.REGTYPE, b"x", mode=0o2750, uid=7, gid=42)
    tiny.publish()
    huge = "/sys/kernel/mm/transparent_hugepage/enabled"
    write(
        "x.yaml",
        "sides:\n  a:\n    vm: {memory: 600MB}\n    kernel_args: [loglevel=8]\n"
        f"    sysfs: {{{huge}: never}}\n",
    )
    noisy = "echo '<0>1 .' > /dev/kmsg; echo 2 > /dev/console; busybox stat -c %u%g%a /odd*"
    write("s.yaml", f'benchmarks: {{a: {{run: "{noisy}", unit: n, samples: 2}}}}')
    text = cli(*BENCH).words
    [run] = runs.saved()
    found = run.boots[1].fingerprint
    assert runs.values(run, "a") == [7422750] * 2
    assert (found["transparent_hugepage"], found["kernel.release"]) == (
        "never",
        run.plan.sides[0].kernel.release,
    )
    assert 500 < int(found["memory.total"].split()[0]) <= 600
    assert ("emulated" in text) == (found["accelerator"] == "tcg")


@pytest.mark.parametrize(
    ("side", "log", "remedy"),
    [
        (
            "kernel_args: [initcall_blacklist=nvme_init]",
            "Unable to mount root",
            "NVMe and ext4 built in",
        ),
        ("kernel_args: [init=/absent]", "Kernel panic", "The kernel panicked"),
        ("kernel: s.yaml", "qemu", "x86-64 Linux kernel"),
        ("kernel_args: [rootdelay=999]", "said nothing for 20 s", "kernel_args"),
        (
            "kernel_args: [sysctl.vm.swappiness=999, sysctl.vm.max_map_count=70000, printk.time=0]",
            ":\n    kernel_args: asked for sysctl.vm.swappiness=999, the guest has 60\nCheck",
            "undo its other settings",
        ),
        ("kernel_args: [mem=1G]", "memory: asked for 4GB", "undo its other settings"),
    ],
)
def test_a_bad_boot_fails_with_the_log_and_a_remedy(cli, monkeypatch, side, log, remedy):
    if "rootdelay" in side:
        monkeypatch.setattr(records, "BOOT_SECONDS", 20)
    write("x.yaml", f"sides: {{a: {{{side}}}}}")
    message = cli.refuses(*BENCH)
    assert log in message
    assert remedy in message


def test_a_kernel_that_finds_its_disks_in_any_order_boots(cli):
    write(
        "x.yaml", "sides: {a: {kernel: 'debian:linux-image-6.12-cloud-amd64', vm: {processors: 2}}}"
    )
    assert "the guest stopped" not in cli(*BENCH).err
    found = runs.saved()[0].boots[1].fingerprint
    assert found["kernel.release"].startswith("6.12.")
    assert "root=PARTUUID=" in found["kernel.cmdline"]


@pytest.mark.parametrize(
    ("keys", "next_boot"), [("unit: n, warmup: 0", 2), ("", 1)], ids=["in a sample", "in a trial"]
)
def test_a_panic_fails_one_benchmark_and_the_rest_get_a_new_boot(cli, keys, next_boot):
    write("x.yaml", "sides: {a: {}}")
    panic = f"{{run: echo c > /proc/sysrq-trigger, {keys}}}"
    write("s.yaml", f"benchmarks: {{a: {panic}, b: {{run: echo 1, unit: n, samples: 1}}}}")
    assert "Kernel panic" in cli(*BENCH, status=2).err
    assert [(s.boot, s.benchmark, s.value) for s in runs.saved()[0].samples] == [
        (1, "a", None),
        (next_boot, "b", 1),
    ]


def test_freed_memory_returns_to_the_host_on_every_side_if_one_sets_the_order():
    sides = {"plain": {"vm": {"memory": "1GB"}}, "set": {"sysfs": {ORDER: 5}}}
    fill = {"run": "busybox dd if=/dev/zero of=/dev/null bs=300M count=1"}
    with contextlib.closing(page_reporting.returned(Path.cwd(), "env.yaml", sides, fill)) as seen:
        next(mib for _, mib in seen if mib > 250)  # it raises when the guest gives up
    [boot] = runs.saved()[0].boots.values()
    assert (boot.side, boot.fingerprint["balloon"]) == ("plain", "virtio")


def test_an_order_outlasts_the_loading_of_the_driver_and_no_driver_is_refused(cli):
    argument = "kernel_args: [page_reporting.page_reporting_order=4]"
    write("x.yaml", f"sides: {{a: {{{argument}}}, b: {{sysfs: {{{ORDER}: 5}}}}}}")
    write("s.yaml", "benchmarks: {c/memcpy-first-touch: {run: echo 1, unit: n, samples: 1}}")
    assert "use --suite page-reporting" in cli(*BENCH).words
    [run] = runs.saved()
    assert sorted(run.facts("page_reporting_order")) == ["4", "5"]
    # A bare kernel comes without its package's modules.
    bare = Path(os.environ["TWINBENCH_HOME"], "store", run.plan.sides[0].kernel.sha256)
    write("x.yaml", f"sides: {{a: {{kernel: {bare}, {argument}}}}}")
    message = cli.refuses(*BENCH)
    assert "reports no free pages" in message
    assert "virtio_balloon" in message
