"""What goes on top of an imported base: packages, busybox, and the image's variables."""

import json
from pathlib import Path

import pytest

from tests import wine
from tests.backends.test_windows import environment
from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.alpine import KEY_NAME, AlpineMirror, _busybox, key
from tests.kit.archives import program, tar
from tests.kit.oci import SMALL, Images, built, manifest
from tests.wsl_model import Machine

LOCK = ("lock", "--env", "env.yaml")


@pytest.fixture
def alpine_base(server, monkeypatch):
    """Its own sources name the only mirror, with a password."""
    monkeypatch.delenv("TWINBENCH_ALPINE_MIRROR")
    monkeypatch.setattr("twinbench.store.mirrors.UPSTREAM", {})
    mirror = AlpineMirror(server.root / "alpine")
    mirror.publish()
    url = server.url.replace("//", "//ann:s3cret@")
    sources = f"{url}/alpine/v3.23/main\n#{url}/alpine/v3.23/community\n{url}/acme\n"
    manifest("rootfs: a.tar", "packages: [musl-dev]")
    return mirror.base | SMALL | {"etc/os-release": "ID=alpine\n", "etc/apk/repositories": sources}


def test_alpine_packages_come_from_the_bases_own_mirror(cli, alpine_base, new_home):
    write("a.tar", tar(alpine_base))
    assert cli(*LOCK, "--dry").out.split() == ["musl", "1.1-r0", "musl-dev", "1.1-r0"]
    said = cli(*LOCK).err
    assert "/acme is not read" in said and "s3cret" not in said
    assert b"127.0.0.1" not in Path("env.lock.json").read_bytes()
    new_home()
    image = built(cli)
    assert image["lib/libc.so"][1] == b"new libc" and "lib/obsolete" not in image

    manifest("rootfs: a.tar", "packages: [perf]")
    assert "perf" in cli.refuses(*LOCK)
    manifest("rootfs: a.tar, repositories: [main, community]", "packages: [perf]")
    cli(*LOCK)


def test_an_alpine_index_needs_the_bases_own_key(cli, alpine_base):
    other = {f"./etc/apk/keys/{KEY_NAME}": key(1).public_key().export_key()}
    write("a.tar", tar(alpine_base | other))
    assert "signature" in cli.refuses(*LOCK)


def test_another_system_takes_no_packages(cli):
    write("a.tar", tar(SMALL | {"etc/os-release": 'ID="fedora"\n'}))
    manifest("rootfs: a.tar", "packages: [gcc]")
    assert "this one is 'fedora'" in cli.refuses(*LOCK)


def test_a_base_that_replaces_a_released_locks_base_gets_the_new_composer(cli, alpine, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr("twinbench.model.lock.COMPOSER", 1)
        cli(*LOCK)
    assert json.loads(Path("env.lock.json").read_bytes())["composer"] == 1
    write("a.tar", tar(SMALL))
    manifest("rootfs: a.tar")
    cli(*LOCK)
    assert json.loads(Path("env.lock.json").read_bytes())["composer"] == 2


def test_without_a_mirror_for_busybox_the_way_on_is_named(cli):
    write("a.tar", tar({"etc/version": "1"}))
    manifest("rootfs: a.tar")
    assert "to: /bin/busybox" in cli.refuses(*LOCK)
    assert "cannot run a suite" in " ".join(cli(*LOCK, "--offline").err.split())
    write("busybox", "#!mine")
    manifest("rootfs: a.tar", "files: [{from: busybox, to: /bin/busybox}]")
    cli(*LOCK)
    image = built(cli)
    assert image[image["bin/sh"][0].linkname[1:]][1] == b"#!mine"


@pytest.mark.needs("namespaces")
def test_the_images_path_and_variables_apply(cli):
    hard = 'it\'s $(echo 1) "a"\n* b'
    variables = ["PATH=/opt/my tools:/bin", f"HARD={hard}", "N=5", "TZ=CET", "LANG=C.UTF-8"]
    tools = {"opt/my tools/strings": program("#!/bin/sh\necho $N\n"), "opt/hard": hard}
    images = Images()
    tools["bin/strings"] = program("#!/bin/sh\necho 1\n")
    images.add(_busybox(), tools, Env=[*variables, "HOME=/opt", "GOMAXPROCS=9"], User="ann")
    images.save()
    manifest("oci: layout", "vm: {processors: 1}")
    write("sides.yaml", "sides: {image: {}, side: {env: {N: 6}}}")
    checks = (
        '[ "$HARD" = "$(busybox cat /opt/hard)" ]',
        '[ "$TZ,$LANG,$LC_ALL,$GOMAXPROCS,$HOME" = CET,C.UTF-8,,9,/var/twinbench/home ]',
    )
    run = json.dumps("\n".join([*checks, "strings"]))
    write("s.yaml", f"benchmarks: {{a: {{run: {run}, unit: n, samples: 1, needs: [strings]}}}}")
    flags = ("--suite", "s.yaml", "--sides", "sides.yaml", "--rounds", 1)
    assert "USER, $HOME will not apply" in cli("bench", "--env", "env.yaml", *flags).err
    assert sorted(runs.values(runs.saved()[-1], "a")) == [5, 6]


@pytest.mark.slow
@pytest.mark.needs("wine", "namespaces", "x86_64-w64-mingw32-gcc")
def test_windows_builds_the_same_image_and_boots_an_export_as_root(cli, registry, tmp_path):
    export = _busybox() | {"etc/wsl.conf": "[boot]\nsystemd=true\n[user]\ndefault=ann\n"}
    write("导出/my distro.tar", tar(export | {"etc/Case": "1", "etc/case": "2", "etc/a:b": "3"}))
    write("export.yaml", "base: {rootfs: '.\\导出\\my distro.tar'}\nvm: {processors: 1}")
    manifest(f"oci: '{registry.host}/team/app:1'")
    write(
        "s.yaml", "benchmarks: {a: {run: '[ $(id -u) = 0 ]; cat /etc/case', unit: n, samples: 1}}"
    )
    on_linux = {name: cli("lock", "--env", name).last for name in ("env.yaml", "export.yaml")}
    with Machine(tmp_path / "windows", wine=True) as wsl:
        on_windows = {
            "command": wine.command("-m", "twinbench"),
            "env": environment(**wsl.environment()),
        }
        for name, image in on_linux.items():
            assert commands.run("lock", "--env", name, "--update", **on_windows).last == image
        commands.run(
            "bench", "--env", "export.yaml", "--suite", "s.yaml", "--rounds", 1, **on_windows
        )
    assert runs.values(runs.saved()[-1], "a") == [2]
