"""`keep`, on the model of wsl.exe."""

import hashlib
from pathlib import Path

import pytest

from tests.kit import runs, write
from tests.kit.wsl import (
    NEW,
    OLD,
    ONCE,
    publish_installer,
)
from twinbench.backends.wsl import installer

pytestmark = pytest.mark.needs("namespaces")


@pytest.mark.needs("msi")
def test_keep_checks_the_installer_where_a_hash_is_known(cli, wsl, tmp_path, home, monkeypatch):
    package = publish_installer(wsl, tmp_path / "releases")
    monkeypatch.setenv("TWINBENCH_WSL_MIRROR", str(tmp_path / "releases"))
    message = cli.refuses("keep")
    assert "not 562c79ab" in message
    assert "The kernel is kept" in message
    assert not list(home.rglob("*.msi"))
    monkeypatch.setitem(
        installer.KNOWN_HASHES, package.name, hashlib.sha256(package.read_bytes()).hexdigest()
    )
    steps = cli("keep").out
    assert f'msiexec /i "{home / "kept" / OLD / package.name}" /qn /norestart' in steps
    assert "wsl.msi\n       msiexec /fvamus" in steps
    assert "untested, and has failed for others" in steps
    assert "The way back is saved" in cli(*ONCE).words
    cli("clean")
    assert len(list(home.glob("kept/*/*"))) == 4


@pytest.mark.needs("msi")
def test_keep_extracts_a_version_that_is_no_longer_installed(cli, wsl, tmp_path):
    wsl.upgrade("2.7.0.0")
    publish_installer(wsl, tmp_path / "releases")
    wsl.upgrade(NEW)
    assert (
        "No hash is known"
        in cli("keep", "--version", "2.7.0", "--mirror", f"wsl={tmp_path}/releases").out
    )
    cli(*ONCE, "--sides", write("x.yaml", "sides: {old: {kernel: 'kept:2.7.0'}}"))
    assert runs.saved()[0].boots[1].fingerprint["kernel.release"].startswith("6.6.114.1")
    assert not Path("kept").exists()
