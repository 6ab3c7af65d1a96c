"""Killing the server, the controller or the worker in mid-run, on a model of a WSL host."""

import os
import signal
import threading
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import experiment, runs
from tests.kit.wsl import MINE, profile
from tests.wsl_model import Machine

pytestmark = [pytest.mark.slow, pytest.mark.needs("sshd", "namespaces")]


class MidRun:
    """Host `a` is held at the start of its second round of three, until `resume_run`."""

    def __init__(self, fleet, folder):
        self.machine = fleet.enter_context(Machine(folder))
        self.machine.wslconfig.write_bytes(MINE)
        self.server = fleet.add("a", **self.machine.environment())
        self.rounds_begun, self._released = 0, threading.Event()
        self.machine.before_call = self._hold
        fleet.callback(self.go_on)
        experiment.suite(a={"run": "echo 1"})
        flags = ("--hosts", "a", "--backend", "wsl", "--verbose", "--no-profile")
        self.controller = commands.spawn(*experiment.BENCH, *flags)
        fleet.callback(self.controller.kill)
        commands.wait_until(lambda: self.rounds_begun == 2 or self.controller.poll() is not None)
        assert self.controller.poll() is None, self.controller.communicate()
        assert not self.is_restored()
        [self.run] = Path("results").glob("[!.]*")

    def _hold(self, line):
        if line.endswith("/bin/sh -s"):
            self.rounds_begun += 1
            if self.rounds_begun == 2:
                self._released.wait()

    def go_on(self):
        self._released.set()

    def ended(self):
        said = self.controller.communicate()[1].decode()
        assert "Traceback" not in said
        return self.controller.returncode, said

    def is_restored(self):
        return profile(self.machine) == {".wslconfig": MINE}

    def assert_whole(self, rounds_begun):
        [run] = runs.saved()
        assert runs.values(run, "a") == [1, 1, 1]
        assert self.rounds_begun == rounds_begun
        assert self.is_restored()


@pytest.fixture
def mid_run(tiny, fleet, tmp_path):
    return MidRun(fleet, tmp_path / "windows")


def test_after_the_server_is_killed_the_host_finishes_and_resume_collects(cli, mid_run):
    mid_run.server.kill()
    status, said = mid_run.ended()
    assert status == 2
    assert "a: the connection was lost" in said
    assert f"bench --resume {mid_run.run}" in said
    mid_run.go_on()
    commands.wait_until(lambda: not mid_run.server.workers())
    assert mid_run.is_restored()
    mid_run.machine.upgrade("3.0.2.0")  # collecting does not depend on the machine
    mid_run.server.start()
    cli("bench", "--resume", mid_run.run)
    mid_run.assert_whole(rounds_begun=3)


def test_after_the_controller_is_killed_resume_joins_the_work(cli, mid_run):
    assert "another twinbench is controlling" in cli.refuses("bench", "--resume", mid_run.run)
    mid_run.controller.kill()
    mid_run.ended()
    mid_run.controller = commands.spawn("bench", "--resume", mid_run.run, "--hosts", "a")
    commands.wait_until(lambda: len(mid_run.server.workers()) == 2)
    mid_run.go_on()
    status, said = mid_run.ended()
    assert status == 0, said
    assert "a: Round 3" in said
    mid_run.assert_whole(rounds_begun=3)


def test_ctrl_c_stops_the_host_and_collects_what_it_has(cli, mid_run):
    mid_run.controller.send_signal(signal.SIGINT)
    commands.wait_until(mid_run.is_restored)
    mid_run.go_on()
    status, said = mid_run.ended()
    assert status == 130
    assert f"twinbench bench --resume {mid_run.run}" in said
    assert runs.values(runs.saved()[0], "a") == [1]
    assert not mid_run.server.workers()
    cli("bench", "--resume", mid_run.run)
    mid_run.assert_whole(rounds_begun=4)


def test_after_the_worker_is_killed_the_file_is_back_and_resume_finishes(cli, mid_run):
    os.kill(*mid_run.server.workers(), signal.SIGKILL)
    status, said = mid_run.ended()
    assert status == 2
    assert "a: its twinbench died with status -9" in said
    assert mid_run.is_restored()
    mid_run.go_on()
    cli("bench", "--resume", mid_run.run)
    mid_run.assert_whole(rounds_begun=4)


def test_a_host_that_falls_silent_is_given_up(cli, tiny, fleet, monkeypatch):
    monkeypatch.setattr("twinbench.fleet.remote.SILENCE_SECONDS", 0.5)
    fleet.add("a").install("exec sleep 600")
    experiment.suite(a={"run": "echo 1"})
    assert "did not answer in time" in cli.refuses(*experiment.BENCH, "--hosts", "a")
