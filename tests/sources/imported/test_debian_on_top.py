"""Packages and busybox for a Debian or Ubuntu base."""

import json
from pathlib import Path

import pytest

from tests.kit import runs, write
from tests.kit.alpine import _busybox
from tests.kit.archives import program, tar
from tests.kit.debian import Deb, DebianMirror, Signer, host_config, pins, publish_suite, signer
from tests.kit.oci import Images, built, manifest

pytestmark = pytest.mark.needs("gpg")
LOCK = ("lock", "--env", "env.yaml")
STATIC = Deb("busybox-static", files={"./bin/busybox": program("static"), "./usr/share/doc/b": ""})


@pytest.fixture(params=[("debian", "trixie"), ("ubuntu", "noble")], ids=lambda pair: pair[0])
def base(request, server, monkeypatch):
    """Its own sources and key are the only way to a mirror."""
    distro, release = request.param
    monkeypatch.delenv(f"TWINBENCH_{distro.upper()}_MIRROR", raising=False)
    offered = [STATIC, Deb("libc", "2"), Deb("tool", Depends="libc (>= 2), zlib"), Deb("zlib", "2")]
    publish_suite(server.root / distro, release, {"main": offered})
    url = server.url.replace("//", "//ann:s3cret@")
    installed = "Package: {}\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1\n\n"
    return {
        "bin/sh": program("dash"),
        "etc/os-release": f"ID={distro}\nVERSION_CODENAME={release}\n",
        "etc/apt/sources.list.d/own.sources": f"Types: deb\nURIs: {url}/{distro}\n"
        f"Suites: {release}\nComponents: main\nSigned-By: /usr/share/keyrings/own.gpg\n",
        "usr/share/keyrings/own.gpg": signer().public_key,
        "var/lib/dpkg/status": installed.format("libc") + installed.format("zlib"),
        "var/lib/dpkg/info/libc.list": "/usr/lib/old-libc\n",
        "usr/lib/old-libc": "",
    }


def test_packages_and_busybox_come_from_the_bases_own_mirror(cli, base, new_home):
    write("a.tar", tar(base))
    manifest("rootfs: a.tar", "packages: [tool]")
    cli(*LOCK)
    assert pins() == {"libc": "2", "tool": "1.0"}
    locked = Path("env.lock.json").read_bytes()
    assert b"127.0.0.1" not in locked and b"s3cret" not in locked
    new_home()
    image = built(cli)
    assert image["usr/bin/busybox"][1] == b"static" and "usr/share/doc/b" not in image
    assert "usr/share/tool" in image and "usr/lib/old-libc" not in image
    listed = cli("sbom", "--env", "env.yaml").json()["packages"][2:]
    assert {item["name"]: item["versionInfo"] for item in listed} == {
        "busybox-static": "1.0",
        "libc": "2",
        "tool": "1.0",
        "zlib": "1",
    }
    cli("bundle", "--env", "env.yaml", "--output", "b.bundle")
    new_home()
    cli("build-env", "--bundle", "b.bundle", "--offline")


def test_only_the_bases_own_key_is_trusted(cli, base):
    write("a.tar", tar(base | {"usr/share/keyrings/own.gpg": Signer().public_key}))
    manifest("rootfs: a.tar", "packages: [tool]")
    assert "key" in cli.refuses(*LOCK)


@pytest.mark.needs("namespaces")
def test_an_image_with_no_shell_and_no_busybox_runs_a_suite(cli, tmp_path, monkeypatch):
    files = _busybox()
    mirror = DebianMirror(tmp_path / "mirror")
    mirror.main = [Deb("busybox-static", files={"./bin/busybox": files.pop("bin/busybox")})]
    mirror.publish()
    monkeypatch.setenv("TWINBENCH_DEBIAN_MIRROR", str(mirror.root / "debian"))
    monkeypatch.setenv("APT_CONFIG", str(host_config(tmp_path / "apt", {})))
    libraries = {path: file for path, file in files.items() if ".so" in path}
    images = Images()
    images.add(libraries | {"answer": "42"})
    images.save()
    manifest("oci: layout", "vm: {processors: 1}")
    run = json.dumps('[ "$(id -un)" = root ]; cp /answer /tmp; cat /tmp/answer')
    write("s.yaml", f"benchmarks: {{a: {{run: {run}, unit: n, samples: 1}}}}")
    cli("bench", "--env", "env.yaml", "--suite", "s.yaml", "--rounds", 1)
    assert runs.values(runs.saved()[-1], "a") == [42]
