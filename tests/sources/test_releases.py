"""A `sha256` that was left behind when the version or the architecture changed."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.archives import gz, program, tar
from twinbench.sources import release
from twinbench.sources.go import toolchain

ENV = ("--env", "env.yaml")
LOCK = Path("env.lock.json")
OLD = {"base": "3.23.0", "go": "1.27.1"}
NEW = {"base": "3.23.4", "go": "1.27.2"}


def publish(path, files):
    archive = gz(tar(files))
    write(path, archive)
    write(f"{path}.sha256", hashlib.sha256(archive).hexdigest())
    return hashlib.sha256(archive).hexdigest()


@pytest.fixture
def hashes(alpine, server, monkeypatch):
    """By version."""
    monkeypatch.setenv("TWINBENCH_GO_MIRROR", f"{server.url}/go")
    found = {}
    for version in (OLD["base"], NEW["base"]):
        files = alpine.base | {"./etc/alpine-release": f"{version}\n", "./etc/apk/arch": "x86_64\n"}
        name = f"alpine-minirootfs-{version}-x86_64.tar.gz"
        found[version] = publish(alpine.base_path.with_name(name), files)
    for version in (OLD["go"], NEW["go"]):
        elf = b"\x7fELF".ljust(18, b"\0") + b"\x3e\0"
        files = {"go/VERSION": f"go{version}\ntime 2026\n", "go/bin/go": program(elf)}
        found[version] = publish(server.root / f"go/go{version}.linux-amd64.tar.gz", files)
    return found


def manifest(versions, hashes, arch="x86_64"):
    stated = {key: f", sha256: '{sha256}'" for key, sha256 in hashes.items()}
    write(
        "env.yaml",
        f"arch: {arch}\nbase: {{alpine: {versions['base']}{stated.get('base', '')}}}\n"
        f"go: {{version: {versions['go']}{stated.get('go', '')}}}\n",
    )


@pytest.mark.parametrize("key", ["base", "go"])
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("locked", [True, False])
def test_a_stale_sha256_is_named(cli, hashes, key, stored, locked):
    manifest(OLD, {key: hashes[OLD[key]]})
    cli("lock", *ENV)
    before = LOCK.read_bytes()
    if not stored:
        cli("clean", "--all", "--yes")
    if not locked:
        LOCK.unlink()
    manifest(OLD | {key: NEW[key]}, {key: hashes[OLD[key]]})
    message = cli.refuses("lock" if locked else "build-env", *ENV)
    assert all(word in message for word in (f"`{key}.sha256`", "stale", hashes[OLD[key]], NEW[key]))
    assert (OLD[key] in message) == stored
    assert LOCK.read_bytes() == before if locked else not LOCK.exists()
    manifest(OLD | {key: NEW[key]}, {key: hashes[NEW[key]]})
    cli("lock", *ENV)


@pytest.mark.parametrize("key", ["base", "go"])
def test_another_architectures_sha256_is_named(cli, alpine, hashes, key):
    manifest(OLD, {})
    cli("lock", *ENV)
    type(alpine)(alpine.root, arch="aarch64").publish()
    manifest(OLD, {key: hashes[OLD[key]]}, "aarch64")
    message = cli.refuses("lock", *ENV)
    assert f"`{key}.sha256`" in message
    assert f"{OLD[key]} for x86_64" in message


def test_a_mirror_that_serves_another_release_is_blamed(cli, alpine, hashes):
    publish(alpine.base_path, alpine.base | {"./etc/alpine-release": "3.23.4\n"})
    manifest(OLD, {})
    message = cli.refuses("lock", *ENV)
    assert "holds 3.23.4" in message
    assert "--mirror" in message


def test_a_mislabelled_lock_from_before_this_check_keeps_building(cli, hashes, monkeypatch):
    mislabelled = OLD | {"base": NEW["base"]}
    manifest(OLD, {})
    cli("lock", *ENV)
    manifest(mislabelled, {"base": hashes[OLD["base"]]})
    with monkeypatch.context() as unchecked:
        unchecked.setattr(release, "read_small_files", lambda *_: {})
        built = cli("lock", *ENV, "--update") and cli("build-env", *ENV).last
    cli("clean")
    assert cli("build-env", *ENV).last == built
    cli("lock", *ENV)
    manifest(mislabelled, {})
    assert "lock --update" in cli.refuses("lock", *ENV)
    cli("lock", *ENV, "--update")
    assert json.loads(LOCK.read_bytes())["base"]["sha256"] == hashes[NEW["base"]]


def test_a_toolchain_of_real_size_is_known_by_its_start(workspace, monkeypatch):
    monkeypatch.setattr(release, "_START_BYTES", 20_000_000)
    elf = (b"\x7fELF".ljust(18, b"\0") + b"\xb7\0").ljust(18_000_000, b"\0")
    files = {"go/VERSION": "go1.27.1\n", "go/bin/go": elf, "go/src/rest": bytes(8_000_000)}
    publish("go.tar.gz", files)
    assert toolchain._identify(Path("go.tar.gz"), workspace) == ("1.27.1", "aarch64")
