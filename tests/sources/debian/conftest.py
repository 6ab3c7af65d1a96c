import pytest

from tests.kit.debian import Deb, DebianMirror, manifest
from twinbench.sources.debian import distros, mirror


@pytest.fixture(autouse=True)
def without_apt(tmp_path, monkeypatch):
    """The host has neither apt nor its configuration, unless a test gives it some."""
    monkeypatch.setattr(mirror, "is_installed", lambda: False)
    monkeypatch.setattr(distros, "PUBLISHERS", dict.fromkeys(distros.PUBLISHERS, ()))
    (tmp_path / "no-apt.conf").write_text(f'Dir::Etc "{tmp_path / "no-apt"}";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "no-apt.conf"))


@pytest.fixture
def debian(server, tmp_path, monkeypatch):
    """A loopback mirror that the host's apt configuration names. `env.yaml` asks for `tool`."""
    mirror = DebianMirror(server.root)
    relations = {"Depends": "libx | liby", "Recommends": "extra"}
    mirror.main.append(Deb("tool", "1:1.0+b1", scripts={"./postinst": "x"}, **relations))
    mirror.main += map(Deb, ["libx", "liby", "extra"])
    mirror.security = [Deb("libx", "1.1")]
    mirror.publish()
    monkeypatch.setenv("APT_CONFIG", str(mirror.host_config(tmp_path / "apt", server.url)))
    manifest("tool")
    return mirror
