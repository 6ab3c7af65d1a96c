"""On WSL, what was not made on this machine is imported and run only with the user's consent."""

from pathlib import Path

import pytest

from tests.kit import runs
from tests.kit.wsl import BUILD, ENV, ONCE, imports, suite

pytestmark = pytest.mark.needs("namespaces")
ON_WSL = "--backend", "wsl"
DANGER = "can read and change your files"


@pytest.fixture
def their_lock(cli, wsl, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TWINBENCH_HOME", "their-home")
        cli("bundle", *ENV, "--output", "their.bundle")


@pytest.mark.parametrize(
    "command",
    [
        BUILD,
        ONCE,
        ("build-env", "--bundle", "their.bundle", *ON_WSL),
        ("bench", "--bundle", "their.bundle", *ON_WSL),
        ("shell", *ENV, *ON_WSL),
        ("bisect", *ENV, *ON_WSL, "--suite", "s.yaml", "--sides", "aa"),
        ("doctor", "--boot", *ENV, *ON_WSL),
    ],
)
def test_no_command_imports_a_strangers_image_unasked(cli, wsl, their_lock, command):
    done = cli(*command, status=2)
    said = " ".join((done.out + done.err).split())
    assert DANGER in said and "Add --yes" in said
    assert not imports(wsl)


def test_consent_is_remembered_for_the_image_and_the_users_suite_needs_none(cli, wsl, their_lock):
    assert DANGER in cli(*BUILD, "--yes").err
    cli("clean")
    assert DANGER not in cli(*ONCE).err
    assert runs.values(runs.saved()[0], "a") == [7]


@pytest.mark.slow
def test_a_strangers_run_in_the_users_own_image_needs_consent(cli, wsl):
    cli(*ONCE)
    [run] = runs.saved()
    resume = "bench", "--resume", run.folder, "--rounds"
    assert DANGER not in cli(*resume, 2).err
    suite("echo 8")
    stored = run.folder / "suite.json"
    stored.write_text(stored.read_text("utf-8").replace('"run": "perf"', '"run": "echo 8"'))
    assert "The suite is not known to have been made on this machine" in cli.refuses(*resume, 3)
    cli(*resume, 3, "--yes")
    assert DANGER not in cli(*resume, 4).err
    assert runs.values(runs.saved()[0], "a") == [7, 7, 8, 8]


def test_an_image_that_a_release_imported_needs_no_consent(cli, wsl, home):
    cli(*BUILD)
    for mark in Path(home, "resolved").iterdir():
        mark.unlink()
    assert DANGER not in cli(*ONCE).err
