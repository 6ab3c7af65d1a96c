"""A host's part in real Windows Python, under Wine. Windows' own sshd is not here."""

import subprocess
from pathlib import Path

import pytest

from tests import wine
from tests.backends.test_windows import environment, windows
from tests.kit import write
from tests.kit.cli import wait_until
from twinbench.fleet import protocol

pytestmark = [pytest.mark.needs("wine"), pytest.mark.slow]


def test_it_names_its_folder_as_sftp_does_and_its_worker_answers(home):
    said = windows(protocol.FLAG, "greet", env=environment()).out
    assert protocol.decode(said.encode()).jobs == f"/Z:{home}/jobs"
    run = "20260101-000000-abcd"
    write(home / "jobs" / run / protocol.ORDER, '{"from": "a newer twinbench"}')
    said = windows(protocol.FLAG, "measure", run, env=environment()).last
    assert "does not understand all of the request" in protocol.decode(said.encode()).error
    windows(protocol.FLAG, "forget", run, env=environment())
    assert not list((home / "jobs").iterdir())


def test_the_worker_outlives_a_session_that_kills_its_processes():
    script = wine.windows_path(Path(__file__).with_name("windows_session.py"))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(wine.command(script), env=environment(), **streams) as session:
        assert session.wait() == 0, session.stderr.read()
    Path("ended").touch()
    wait_until(Path("detached").exists)
    assert not Path("ordinary").exists()
