"""What a guest built with a secret is gone when the command ends."""

import pytest

from tests.kit import experiment, runs, write


@pytest.mark.needs("namespaces")
@pytest.mark.slow
@pytest.mark.parametrize(("owner", "backend"), [("side", "local"), ("benchmark", "wsl")])
def test_a_build_leaves_no_secret_on_the_disk(cli, wsl, tmp_path, monkeypatch, owner, backend):
    write("project/file", "1")
    monkeypatch.setenv("TOKEN", "MADEUP-token")
    secrets = {owner: {"secrets": ["TOKEN"]}}
    steps = {"build": "echo $TOKEN >app", "run": "busybox grep -c UP-token app"}
    experiment.suite(a=steps | secrets.get("benchmark", {}))
    experiment.sides(one=secrets.get("side", {}))
    flags = "--work", "project", "--rounds", 1, "--backend", backend
    assert "is not kept" in cli(*experiment.TWO_SIDED, *flags).err
    assert runs.values(runs.saved()[0], "a") == [1]
    files = (path for path in tmp_path.rglob("*") if not path.is_symlink())
    assert not [path for path in files if path.is_file() and b"MADEUP-token" in path.read_bytes()]
