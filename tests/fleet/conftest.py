import pytest

from tests.kit.ssh import Fleet


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    with Fleet(tmp_path / "fleet") as made:
        monkeypatch.setenv("PATH", made.path)
        monkeypatch.delenv("SSH_ASKPASS", raising=False)
        yield made
