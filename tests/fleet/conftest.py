import pytest

from tests.kit.ssh import Fleet


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    with Fleet(tmp_path / "fleet") as made:
        monkeypatch.setenv("HOME", str(made.home))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        yield made
