"""Real tools' output as bases: mmdebstrap's tar, and images in Debian's docker-registry."""

import json
import os
import socket
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.kit import runs, write
from tests.kit.archives import read_tar
from tests.kit.cli import wait_until
from tests.kit.oci import built, manifest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("mmdebstrap", "umoci", "skopeo", "docker-registry", "htpasswd", "root"),
    pytest.mark.needs("namespaces"),
]
# What twinbench adds to every image, or changes in it.
OURS = ("opt/twinbench", "root/.config", "etc/wsl", "etc/hosts", "etc/mtab", "usr/bin/busybox")


def run(*command):
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture(scope="module")
def rootfs(tmp_path_factory):
    """Debian 12 with apt and no busybox, from the mirror that this host's apt uses."""
    path = tmp_path_factory.mktemp("mmdebstrap") / "debian.tar"
    sources = [Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("debian*")]
    own = [source for source in sources if source.is_file() and source.stat().st_size]
    smaller = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("locale", "man", "info")]
    run("mmdebstrap", "--variant=apt", *smaller, "bookworm", path, *own)
    return path


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(autouse=True)
def one_home(shared_home, monkeypatch):
    monkeypatch.setenv("TWINBENCH_HOME", str(shared_home))


@pytest.fixture
def registry(tmp_path):
    """Its address. It lets in ann, with the password s3cret."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    run("htpasswd", "-Bbc", tmp_path / "htpasswd", "ann", "s3cret")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(tmp_path / "htpasswd")}},
    }
    command = ["docker-registry", "serve", write(tmp_path / "registry.yaml", json.dumps(settings))]
    log = tmp_path / "registry.log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            wait_until(lambda: b"listening on" in log.read_bytes())
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def measure(cli, command):
    write("s.yaml", f"benchmarks: {{a: {{run: {json.dumps(command)}, unit: n, samples: 1}}}}")
    cli("bench", "--env", "env.yaml", "--suite", "s.yaml", "--rounds", 1)
    return runs.values(runs.saved()[-1], "a")


def test_packages_go_on_top_of_what_mmdebstrap_writes(cli, rootfs):
    manifest(f"rootfs: {rootfs}", "packages: [jq]\nvm: {processors: 1}")
    assert "device nodes" in cli("lock", "--env", "env.yaml").err
    assert measure(cli, "apt-get check >/dev/null; dpkg -s jq >/dev/null; jq -n 6*7") == [42]
    listed = {item["name"] for item in cli("sbom", "--env", "env.yaml").json()["packages"]}
    assert {"jq", "libjq1", "apt", "libc6", "busybox-static"} <= listed


def test_an_image_from_a_real_registry_is_the_tree_that_umoci_unpacks(
    cli, rootfs, registry, tmp_path, monkeypatch
):
    image = ("--image", "layout:1")
    run("umoci", "init", "--layout", "layout")
    run("umoci", "new", *image)
    run("umoci", "raw", "add-layer", *image, rootfs)
    run("umoci", "unpack", *image, "bundle")
    edits = """
        cd bundle/rootfs; rm -r usr/share/doc etc/issue usr/share/misc
        mkdir etc/issue; echo a >etc/issue/now-a-folder; echo a >usr/share/misc
        ln usr/bin/perl opt/perl; chown 1000:1001 etc/fstab; chmod 2750 srv
        mkdir opt/app; printf '#!/bin/sh\\necho $ANSWER' >opt/app/answer; chmod 755 opt/app/answer
    """
    run("sh", "-ec", edits)
    run("umoci", "repack", *image, "bundle")
    write("new/only", "what an opaque folder holds")
    run("umoci", "insert", *image, "--opaque", "new", "/usr/share/common-licenses")
    run("umoci", "config", *image, "--config.env=PATH=/opt/app:/bin", "--config.env=ANSWER=42")
    run("umoci", "raw", "unpack", *image, "theirs")

    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    manifest(f"oci: '{registry}/team/app:1'", "vm: {processors: 1}")
    assert "needs a login" in cli.refuses("lock", "--env", "env.yaml")
    run("skopeo", "login", "--tls-verify=false", "-u", "ann", "-p", "s3cret", registry)
    push = ("skopeo", "copy", "--insecure-policy", "--dest-tls-verify=false", "--format=v2s2")
    run(*push, "oci:layout:1", f"docker://{registry}/team/app:1")
    ours = built(cli)

    with tarfile.open("theirs.tar", "w") as archive:
        for name in sorted(os.listdir("theirs")):
            archive.add(Path("theirs", name), name)
    theirs, ours = described(read_tar("theirs.tar")), described(ours)
    added = {name: ours.pop(name) for name in ours.keys() - theirs.keys()}
    assert len(theirs) > 2000 and ours == theirs
    assert {details[-1] for details in added.values()} <= {"/usr/bin/busybox"}
    assert measure(cli, "answer") == [42]


def described(entries):
    """Each name's kind, mode, owner and content, with every name that the same file has."""
    names = {}
    for name, (header, _) in entries.items():
        names.setdefault(header.linkname if header.islnk() else name, []).append(name)
    found = {}
    for first, twins in names.items():
        header, content = entries[first]
        if first != "." and not first.startswith(OURS) and not (header.ischr() or header.isblk()):
            access = stat.S_IMODE(header.mode), header.uid, header.gid
            details = header.type, access, sorted(twins), content, header.linkname
            found |= dict.fromkeys(twins, details)
    return found
