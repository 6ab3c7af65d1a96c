import compileall
import os

import pytest

from tests.kit import ROOT, needs
from tests.kit import memory as in_memory
from tests.kit.alpine import AlpineMirror
from tests.kit.cli import Cli
from tests.kit.server import Server
from twinbench import backends
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.store import mirrors
from twinbench.store.workspace import Workspace


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each twinbench that a test starts would compile the source."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        compileall.compile_dir(ROOT / "src", quiet=2)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    # The longest tests start first, so that no worker is left alone with them at the end.
    items.sort(key=lambda item: item.path.parent.name != "real")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    things = [thing for marker in item.iter_markers("needs") for thing in marker.args]
    for thing in sorted(filter(needs.lacking, things), key=needs.OPTIONAL.__contains__):
        is_fault = os.environ.get("CI") and thing not in needs.OPTIONAL
        (pytest.fail if is_fault else pytest.skip)(needs.lacking(thing))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test may reach a publisher's server, the user's home or the user's .wslconfig."""
    for name in [*mirrors.VARIABLES.values(), "WSL_DISTRO_NAME", "GOPRIVATE", "GONOPROXY"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GOENV", "off")
    for archive in (*mirrors.UPSTREAM, "goproxy"):
        monkeypatch.setenv(mirrors.VARIABLES[archive], str(tmp_path / "no-mirror"))
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TWINBENCH_WSLCONFIG", str(tmp_path / ".wslconfig"))
    monkeypatch.setenv("TWINBENCH_CALM_SECONDS", "0")  # other tests keep the host busy
    monkeypatch.setenv("TWINBENCH_SEED", "6")  # two sides start AB, BA, AB
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if os.name == "nt":  # so that building an image imports no distro
        monkeypatch.setattr("twinbench.backends.wsl.backend.Wsl.imports_on_build", lambda _: False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def cli(capfdbinary):
    return Cli(capfdbinary)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def workspace():
    with Home() as opened:
        yield Workspace(opened, mirrors.Mirrors(opened), Reporter())


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "served") as running:
        yield running


@pytest.fixture
def alpine(server, monkeypatch):
    """A loopback mirror with a small signed release, which `env.yaml` names."""
    monkeypatch.setenv("TWINBENCH_ALPINE_MIRROR", f"{server.url}/alpine")
    mirror = AlpineMirror(server.root / "alpine")
    mirror.publish()
    mirror.manifest()
    return mirror


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """`env.yaml` names an image that boots: the host's busybox, and little else."""
    monkeypatch.setenv("TWINBENCH_ALPINE_MIRROR", str(tmp_path / "alpine"))
    mirror = AlpineMirror(tmp_path / "alpine", bootable=True)
    mirror.publish()
    mirror.manifest(more="vm: {processors: 1}\n")
    return mirror


@pytest.fixture
def memory(tmp_path, monkeypatch):
    """The in-memory backend is the default one, and `env.yaml` names a very small image."""
    monkeypatch.setenv("TWINBENCH_ALPINE_MIRROR", str(tmp_path / "alpine"))
    mirror = AlpineMirror(tmp_path / "alpine")
    mirror.publish()
    mirror.manifest()
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    kind = in_memory.Memory
    own = type("Memory", (kind,), {"facts": dict(kind.facts), "jobs": [], "mirror": mirror})
    monkeypatch.setattr(backends, "default_name", lambda: in_memory.NAME)
    with in_memory.in_force(own):
        yield own
