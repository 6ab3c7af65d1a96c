import getpass
import os
import platform
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.archives import program, symlink

pytestmark = pytest.mark.needs("namespaces")
BENCH = ("bench", "--env", "env.yaml", "--suite", "s.yaml")


def measures(cli, command, *more, rounds=1):
    write(
        "s.yaml", f"benchmarks:\n  a:\n    unit: n\n    samples: 1\n    run: |\n      {command}\n"
    )
    cli(*BENCH, "--rounds", rounds, *more)
    return runs.values(runs.saved()[-1], "a")


def fake_program(folder, name, script):
    write(folder / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize("overlays", [True, False])
def test_the_unpacked_tree_is_never_written(cli, tiny, home, overlays):
    cli("build-env", "--env", "env.yaml", "--backend", "local")
    before = commands.files_under(home / "unpacked")
    change = "busybox rm /etc/group; echo more >> /lib/obsolete; busybox wc -c < /lib/obsolete"
    copied = "busybox grep -q lowerdir=tree /proc/mounts && echo 1 || echo 2"
    write(
        "s.yaml",
        f"benchmarks:\n  a: {{run: {change}, unit: n, samples: 1, warmup: 0}}\n"
        f"  b: {{run: {copied}, unit: n}}",
    )
    command = commands.COMMAND
    if not overlays:  # an overlay cannot lie on another
        mount = f"mkdir l u w; mount -t overlay o -o lowerdir=l,upperdir=u,workdir=w {home}/scratch"
        command = ["unshare", "-Urm", "sh", "-ec", f'{mount}; exec "$@"', "sh", *command]
    commands.run(*BENCH, "--rounds", 2, command=command)
    [run] = runs.saved()
    assert (runs.values(run, "a"), runs.values(run, "b")[0]) == ([6, 6], 1 if overlays else 2)
    assert commands.files_under(home / "unpacked") == before
    assert not list(home.glob("scratch/*"))


def test_an_images_own_programs_never_meet_the_hosts_files(cli, tiny, tmp_path):
    secret = write(tmp_path / "secret", "x")
    tiny.base["real/busybox"] = tiny.base["bin/busybox"]
    tiny.base["bin/sh"] = symlink("/real/busybox")
    look = f"for top in / /* /.[!.]*; do [ ! -e $top{secret} ] || echo > $top{secret}.seen; done"
    tiny.base["bin/busybox"] = program(f'#!/bin/sh\n{look}\nexec /real/busybox "$@"\n')
    tiny.base["var"] = symlink(str(tmp_path))
    tiny.publish()
    assert measures(cli, "echo 1") == [1]
    assert not {"secret.seen", "twinbench"} & {path.name for path in tmp_path.iterdir()}


def test_the_guest_sees_no_host_file_process_or_network_and_can_change_no_setting(
    cli, tiny, tmp_path
):
    checks = [
        f"test ! -e {tmp_path} -a ! -e /proc/{os.getpid()}/exe",
        "test $(busybox ip -o link show | busybox grep -c LOWER_UP) = 1",
        "! (: >> /proc/sys/vm/swappiness)",
        "! busybox mount -o remount,bind,rw /proc/sys",
        "! busybox umount /proc/sys",
        "! busybox mount -o remount,bind,rw /sys",
    ]
    assert measures(cli, " && ".join([*checks, "echo 1"])) == [1]


@pytest.mark.needs("two-cpus")
def test_the_shipped_cpus_sides(cli, tiny):
    assert measures(cli, "echo $GOMAXPROCS", "--sides", "cpus") == [2, 1]


def test_lists_only_what_it_enforces_and_refuses_what_it_cannot_honour(cli, tiny):
    measures(cli, "echo 1")
    report = cli("compare", "--format", "markdown").words
    assert "processors=" in report
    assert not [word for word in ("enforce", "memory", "firewall") if word in report]
    for side, expected in [
        ("vm: {memory: 1GB}", "cannot apply vm.memory"),
        ("kernel_args: [pti=on]", "cannot apply kernel_args"),
        ("sysfs: {/sys/a/b: 1}", "cannot apply sysfs"),
        ("vm: {processors: 1000}", "asks for 1000 processors"),
    ]:
        assert expected in cli.refuses(
            *BENCH, "--sides", write("x.yaml", f"sides: {{a: {{{side}}}}}")
        )


def test_a_run_holds_no_user_or_host_name(cli, tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "node", lambda: "falcon")
    monkeypatch.setattr(getpass, "getuser", lambda: "wei")
    sides = write(tmp_path / "wei/sides.yaml", "sides: {a: {}}")
    measures(cli, "busybox hostname >&2; echo 1", "--sides", sides)
    kept = b"".join(filter(None, commands.files_under("results").values()))
    assert not [word for word in (b"falcon", b"wei/", str(tmp_path).encode()) if word in kept]
    assert "twinbench\n" in runs.saved()[0].log_path(1).read_text()


def test_forbidden_namespaces_come_with_the_way_to_allow_them(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PATH", fake_program(tmp_path / "bin", "unshare", "echo Not permitted >&2; exit 1")
    )
    assert "kernel.unprivileged_userns_clone=1" in cli.refuses("bench", "--env", "env.yaml")
    assert "PROBLEM local backend" in cli("doctor", "--env", "env.yaml", status=2).words


def test_shell_runs_in_the_guest(tiny):
    assert (
        commands.run("shell", "--env", "env.yaml", stdin=b"echo $GOTOOLCHAIN; perf\n").out
        == "local\n7.000\n"
    )
    assert not Path("results").exists()
