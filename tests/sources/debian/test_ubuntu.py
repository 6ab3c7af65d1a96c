"""A mirror in Ubuntu's format: zstd, pockets in one pool, `universe`, and `ubuntu-ports`."""

import functools
import re
import shutil

import pytest

from tests.kit import ROOT, go, write
from tests.kit.archives import program, read_tar, symlink
from tests.kit.debian import (
    Deb,
    host_config,
    locked_packages,
    manifest,
    pins,
    publish_suite,
    signer,
)
from twinbench.sources.debian import apt_config, resolver, system

pytestmark = pytest.mark.needs("gpg")
ENV = ("--env", "env.yaml")
PERF = b"\x7fELF the real perf"


def publish(top, arch):
    deb = functools.partial(Deb, zstd=True, Architecture=arch)
    wrapper = {"./usr/bin/perf": program("#!/bin/bash\necho perf not found for kernel; exit 2\n")}
    link = {"./usr/lib/linux-tools/6.8.0-9-generic/perf": symlink("../../linux-tools-6.8.0-9/perf")}
    real = {"./usr/lib/linux-tools-6.8.0-9/perf": program(PERF)}
    main = [deb(name) for name in ("base-files", "dash", "coreutils", "gcc", "libc6-dev", "make")]
    updates = [
        deb("linux-tools-generic", Depends="linux-tools-6.8.0-9-generic"),
        deb("linux-tools-6.8.0-9-generic", files=link, Depends="linux-tools-6.8.0-9"),
        deb("linux-tools-6.8.0-9", files=real, Depends="linux-tools-common"),
        deb("linux-tools-common", files=wrapper, Architecture="all"),
    ]
    for suite, components, more in (
        ("noble", {"main": main, "universe": [deb("busybox")]}, {}),
        ("noble-updates", {"main": updates, "universe": []}, {}),
        ("noble-security", {"main": [deb("libc6-dev", "1.0ubuntu1")], "universe": []}, {}),
        ("noble-backports", {"main": [deb("gcc", "2.0")]}, {"NotAutomatic": "yes"}),
    ):
        options = {"arch": arch, "suffix": ".xz", "by_hash": True, "Codename": "noble"}
        publish_suite(top, suite, components, **options, **more)


@pytest.fixture
def ubuntu(server, monkeypatch):
    publish(server.root / "ubuntu", "amd64")
    monkeypatch.setenv("TWINBENCH_UBUNTU_MIRROR", f"{server.url}/ubuntu")
    monkeypatch.setenv("TWINBENCH_APT_KEYS", str(write("tests.gpg", signer().public_key)))
    manifest("gcc", base="{ubuntu: 24.04}")


def test_the_ubuntu_environment_has_the_real_perf(cli, ubuntu, tmp_path, monkeypatch):
    """The shipped manifest, but for Go's archive, which is out of reach."""
    monkeypatch.setenv("TWINBENCH_GO_MIRROR", str(tmp_path / "go"))
    shipped = (ROOT / "envs/ubuntu.yaml").read_text()
    other_go = go.fake_toolchain(tmp_path / "go")
    write("env.yaml", re.sub(r"(?m)^go:\n( .*\n)+", other_go, shipped) + "arch: x86_64\n")
    cli("build-env", *ENV, "--output", "image.tar")
    assert (pins()["libc6-dev"], pins()["gcc"], pins()["busybox"]) == ("1.0ubuntu1", "1.0", "1.0")
    image = read_tar("image.tar")
    info, content = image["opt/twinbench/bin/perf"]
    assert (content or image[info.linkname.lstrip("/")][1]) == PERF


def test_arm_comes_from_the_ports_beside_the_mirror(cli, ubuntu, server):
    publish(server.root / "ubuntu-ports", "arm64")
    manifest("gcc", base="{ubuntu: noble}", arch="aarch64")
    cli("build-env", *ENV)
    assert locked_packages()["gcc"]["input"]["path"].endswith("_arm64.deb")
    assert {path.split("/")[1] for path in server.paths} == {"ubuntu-ports"}


def test_an_ubuntu_host_may_keep_its_security_pocket_elsewhere(
    cli, ubuntu, server, tmp_path, monkeypatch
):
    monkeypatch.delenv("TWINBENCH_UBUNTU_MIRROR")
    monkeypatch.setattr(apt_config, "host_arch", lambda: "x86_64")
    shutil.copytree(server.root / "ubuntu", server.root / "security")
    shutil.rmtree(server.root / "ubuntu/dists/noble-security")
    (server.root / "ubuntu/pool/main/libc6-dev_1.0ubuntu1_amd64.deb").unlink()
    sources = "".join(
        f"Types: deb\nURIs: {server.url}/{site}/\nSuites: {suites}\nComponents: main universe\n\n"
        for site, suites in (("ubuntu", "jammy jammy-updates"), ("security", "jammy-security"))
    )
    config = host_config(tmp_path / "apt", {"sources.list.d/ubuntu.sources": sources})
    monkeypatch.setenv("APT_CONFIG", str(config))
    manifest("libc6-dev", base="{ubuntu: 24.04}")
    cli("lock", *ENV)
    assert pins()["libc6-dev"] == "1.0ubuntu1"


def test_ubuntus_snapshot_service_supplies_a_dropped_package(cli, ubuntu, server):
    shutil.copytree(server.root / "ubuntu", server.root / "old/ubuntu/20000101T000000Z")
    (server.root / "ubuntu/pool/main/gcc_1.0_amd64.deb").unlink()
    cli("lock", *ENV, "--mirror", f"ubuntu-snapshot={server.url}/old")
    assert "/old/ubuntu/20000101T000000Z/pool/main/gcc_1.0_amd64.deb" in server.paths


def test_backports_count_only_when_their_version_is_asked_for(ubuntu, workspace):
    suites = dict.fromkeys(["noble", "noble-backports"], ("main",))
    chooser = resolver.Resolver(system.System("ubuntu", suites), "x86_64", workspace)
    versions = [chooser.choose([request]).packages[0].version for request in ("gcc", "gcc=2.0")]
    assert versions == ["1.0", "2.0"]


def test_an_unknown_release_lists_the_known_ones(cli, ubuntu):
    manifest(base="{ubuntu: 24.05}")
    assert "22.04, 24.04" in cli.refuses("lock", *ENV)
