import pytest

from tests.kit.wsl import suite
from tests.wsl_model import Machine


@pytest.fixture
def wsl(tiny, tmp_path, monkeypatch):
    suite("perf")
    with Machine(tmp_path / "windows") as machine:
        for name, value in machine.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("twinbench.core.files.real_path", machine.real_path)
        yield machine
