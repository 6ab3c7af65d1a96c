import pytest

from tests.kit.oci import SMALL, Registry


@pytest.fixture(autouse=True)
def without_the_hosts_settings(tmp_path, monkeypatch):
    for name in ("DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    for name in ("REGISTRY_AUTH_FILE", "DOCKER_AUTH_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(
        "twinbench.sources.imported.registry._DAEMON_SETTINGS", tmp_path / "daemon.json"
    )
    monkeypatch.setenv("TWINBENCH_DEBIAN_MIRROR", str(tmp_path / "no-mirror"))
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path / "no-apt"}";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setattr("twinbench.sources.debian.mirror.is_installed", lambda: False)
    monkeypatch.setattr("twinbench.store.mirrors.PAUSES", ())


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """Stands in for Docker Hub, which no test may reach."""
    with Registry() as running:
        running.name = "library/app"
        monkeypatch.setattr("twinbench.sources.imported.registry.DOCKER_HUB", running.host)
        yield running


@pytest.fixture
def registry():
    with Registry() as running:
        running.images.add(SMALL, {"etc/version": "one"})
        yield running


@pytest.fixture
def new_home(tmp_path, monkeypatch):
    """Call it to become a user with an empty store."""
    homes = (tmp_path / f"home-{number}" for number in range(100))
    return lambda: monkeypatch.setenv("TWINBENCH_HOME", str(next(homes)))
