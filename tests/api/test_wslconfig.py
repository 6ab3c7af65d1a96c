"""A call gives the user's .wslconfig back as a command does, against the model of wsl.exe."""

import signal
import sys

import pytest

import twinbench
from tests.kit import cli as commands
from tests.kit import experiment, runs
from tests.wsl_model import Machine

pytestmark = pytest.mark.needs("namespaces")
MINE = "[wsl2]\r\n# 我的\r\nmemory=6GB\r\n".encode("utf-16")
ONCE = {"env": "env.yaml", "suite": "s.yaml", "backend": "wsl", "rounds": 1, "verbose": True}


@pytest.fixture
def wsl(tiny, tmp_path, monkeypatch):
    experiment.suite(a={"run": "echo 1"})
    with Machine(tmp_path / "windows") as machine:
        for name, value in machine.environment().items():
            monkeypatch.setenv(name, value)
        machine.wslconfig.write_bytes(MINE)
        yield machine


def profile(wsl):
    return {path.name: path.read_bytes() for path in wsl.wslconfig.parent.iterdir()}


@pytest.mark.slow
def test_it_is_back_after_a_return_and_after_any_exception(wsl):
    class Failing(twinbench.Reporter):
        def __init__(self, error):
            self.error = error

        def note(self, message):
            if message.startswith("Round"):
                assert wsl.wslconfig.read_bytes() != MINE
                raise self.error

    twinbench.bench(**ONCE)
    assert wsl.boots[-1]["wsl2.memory"] == 4 << 30
    assert profile(wsl) == {".wslconfig": MINE}
    for error in (KeyboardInterrupt, ZeroDivisionError):
        with pytest.raises(error):
            twinbench.bench(**ONCE, reporter=Failing(error))
        assert (profile(wsl), wsl.vm) == ({".wslconfig": MINE}, None)


_SIGNALLED_IN_MID_RUN = """
import signal, twinbench
class Stopping(twinbench.Reporter):
    def note(self, message):
        if message.startswith("Round"):
            signal.raise_signal({number})
try:
    twinbench.bench(**{keywords}, reporter=Stopping())
except KeyboardInterrupt:
    raise SystemExit(130)
"""


def signalled(number, status):
    program = _SIGNALLED_IN_MID_RUN.format(number=int(number), keywords=ONCE)
    commands.run(command=[sys.executable, "-c", program], status=status)


def test_it_is_back_after_a_request_to_terminate(wsl):
    signalled(signal.SIGTERM, 130)
    assert profile(wsl) == {".wslconfig": MINE}


def test_after_a_kill_the_next_call_puts_it_back(wsl):
    signalled(signal.SIGKILL, -signal.SIGKILL)
    assert wsl.wslconfig.read_bytes() != MINE
    twinbench.compare(runs=runs.saved()[0].folder)
    assert profile(wsl) == {".wslconfig": MINE}
