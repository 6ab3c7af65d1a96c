"""A host's part in real Windows Python, under Wine. Windows' own sshd is not here."""

import subprocess
from pathlib import Path

import pytest

from tests import wine
from tests.backends.test_windows import environment
from tests.kit import cli as commands
from tests.kit.cli import wait_until
from twinbench.fleet import protocol, remote
from twinbench.fleet.protocol import Ending, Read, Verb, Write

pytestmark = [pytest.mark.needs("wine"), pytest.mark.slow]


def test_it_serves_a_whole_job_behind_cmd_exe(home):
    run, content = "20260101-000000-abcd", bytes(range(256))
    requests = [Write(run, protocol.ORDER, 0, content), Read(run, protocol.ORDER, 0)]
    requests += [Verb(["measure", run]), *[Verb(["follow"])] * 60, Verb(["forget", run])]
    # cmd.exe finds no program before this one, the last that is tried.
    python = wine.command()[-1]
    env = environment(WINEPATH=wine.windows_path(Path(python).parent))
    shell = [*wine.command()[:-1], "cmd.exe", "/c", remote.COMMANDS[0]]
    said = commands.run(command=shell, env=env, stdin=b"".join(map(protocol.encode, requests))).out
    greeting, _, piece, *rest = filter(None, map(protocol.decode, said.encode().splitlines()))
    assert (greeting.arch, piece.data) == ("x86_64", content)
    ending = next(answer for answer in rest if isinstance(answer, Ending))
    assert "does not understand all of the request" in ending.error
    assert not list((home / "jobs").iterdir())


def test_the_worker_outlives_a_session_that_kills_its_processes():
    script = wine.windows_path(Path(__file__).with_name("windows_session.py"))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(wine.command(script), env=environment(), **streams) as session:
        assert session.wait() == 0, session.stderr.read()
    Path("ended").touch()
    wait_until(Path("detached").exists)
    assert not Path("ordinary").exists()
