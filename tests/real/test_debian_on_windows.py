"""Windows Python, which has no apt, dpkg or gpg, locks Debian and Ubuntu as Linux does."""

from pathlib import Path

import pytest

from tests import wine
from tests.backends.test_windows import environment, windows
from tests.kit import write
from tests.kit.debian import ALWAYS, Deb, Signer, manifest, publish_suite, signer

pytestmark = [pytest.mark.needs("wine", "gpg"), pytest.mark.slow]


@pytest.mark.parametrize(("distro", "release"), [("debian", "bookworm"), ("ubuntu", "noble")])
def test_windows_writes_the_same_lock(cli, server, tmp_path, monkeypatch, distro, release):
    packages = [Deb(name, zstd=distro == "ubuntu") for name in (*ALWAYS, "lib")]
    packages.append(Deb("tool", "1:2~rc1", Depends="gone | lib (>= 1)"))
    top = server.root / distro
    text = publish_suite(top, release, {"main": packages}, suffix=".xz", by_hash=True)
    key = signer() if distro == "debian" else Signer("rsa2048")
    write(top / f"dists/{release}/InRelease", key.clearsign(text.encode()))
    monkeypatch.setenv("TWINBENCH_APT_KEYS", str(write(tmp_path / "密钥.gpg", key.public_key)))
    monkeypatch.setenv(f"TWINBENCH_{distro.upper()}_MIRROR", f"{server.url}/{distro}")
    manifest("tool", base=f"{{{distro}: {release}}}")
    cli("lock", "--env", "env.yaml")
    locked = Path("env.lock.json").read_bytes()
    Path("env.lock.json").unlink()
    windows("lock", "--env", "env.yaml", env=environment(TWINBENCH_HOME=wine.windows_path("家")))
    assert Path("env.lock.json").read_bytes() == locked
