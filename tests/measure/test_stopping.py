"""What a run keeps when a benchmark, the guest or the user stops it."""

import contextlib
import itertools
import signal

import pytest

from tests.kit import cli as commands
from tests.kit import experiment, runs
from tests.kit import memory as in_memory
from tests.kit.experiment import BENCH, booted, rounds_of
from twinbench.core.errors import TwinbenchError


@pytest.fixture(autouse=True)
def files():
    experiment.suite(a={"samples": 2}, b={})


def lose_the_guest_after(monkeypatch, steps):
    usual = in_memory._Records.steps
    monkeypatch.setattr(in_memory._Records, "lost", TwinbenchError("the guest died", "See why."))
    monkeypatch.setattr(
        in_memory._Records, "steps", lambda self: itertools.islice(usual(self), steps)
    )


def test_a_failed_sample_is_saved_with_its_cause_and_the_run_goes_on(cli, memory):
    experiment.answer(memory, lambda side, row: "it printed no number" if row == "a" else 5.0)
    result = cli(*BENCH, "--rounds", 2, status=2)
    assert "a failed: it printed no number" in result.err
    assert "samples failed in a\n" in result.err
    assert "5 s" in result.out
    [run] = runs.saved()
    assert [(s.round, s.benchmark, s.index, s.value, s.error, s.unit) for s in run.samples[3:]] == [
        (2, "a", 0, None, "it printed no number", "s"),
        (2, "a", 1, None, "it printed no number", "s"),
        (2, "b", 0, 5.0, "", "s"),
    ]


def test_after_a_guest_is_lost_the_rest_go_on_in_a_new_boot(cli, memory, monkeypatch):
    lose_the_guest_after(monkeypatch, 3)  # a rest comes before each sample
    assert "the guest died" in cli(*BENCH, "--rounds", 1).err
    assert booted(memory) == [("1", "a", "b"), ("1", "a", "b"), ("1", "b")]
    assert len(runs.saved()[0].samples) == 3


def test_a_boot_that_finishes_no_benchmark_is_not_tried_for_ever(cli, memory, monkeypatch):
    lose_the_guest_after(monkeypatch, 1)
    assert "the guest died" in cli.refuses(*BENCH)
    assert len(memory.jobs) == 1


def test_a_guest_that_restarted_in_mid_round_does_not_count(cli, memory, monkeypatch):
    monkeypatch.setattr(in_memory._Records, "changed_boot", lambda self: len(memory.jobs) == 2)
    assert "restarted the guest" in cli.refuses(*BENCH)
    [run] = runs.saved()
    assert rounds_of(run) == {("1", "a"): [1], ("1", "b"): [1]}
    cli("bench", "--resume", run.folder)
    assert [in_round.boot.number for in_round in runs.saved()[0].by_round()["1", "a"].values()] == [
        1,
        3,
        4,
    ]


@pytest.mark.parametrize("sample", [1, 9])
def test_an_update_in_mid_run_makes_the_run_invalid(cli, memory, sample):
    experiment.before_sample(memory, sample, lambda: memory.facts.update({"model.version": "2"}))
    stopped = cli(*BENCH, status=2).err
    assert "model.version changed from 1 to 2" in stopped
    assert "--resume" not in stopped
    [run] = runs.saved()
    assert "is invalid" in cli.refuses("bench", "--resume", run.folder)
    assert "no runs to compare" in cli.refuses("compare")


def test_a_tool_that_changes_between_boots_stops_the_run(cli, memory):
    memory.facts["tool.perf"] = "one"
    experiment.before_sample(memory, 1, lambda: memory.facts.update({"tool.perf": "other"}))
    assert "tool.perf was one and is now other" in cli.refuses(*BENCH)
    assert len(runs.saved()[0].samples) == 3


def test_a_boot_without_the_settings_asked_for_leaves_no_run(cli, memory, monkeypatch):
    usual = in_memory._Records.fingerprint
    monkeypatch.setattr(
        in_memory._Records, "fingerprint", lambda self: usual(self) | {"cpu.count": "64"}
    )
    assert "did not boot as asked" in cli(*BENCH, status=2).err
    assert not runs.saved()


def test_a_boot_records_what_was_not_enforced_and_a_bad_clock(cli, memory, monkeypatch):
    monkeypatch.setattr(in_memory._Records, "clock_problem", lambda self: "the clock jumped")
    cli(*BENCH, "--rounds", 1)
    boot = runs.saved()[0].boots[1]
    assert boot.fingerprint["vm.not_enforced"] == "memory, networkingMode, firewall"
    assert (boot.fingerprint["host.id"], boot.clock_problem) == ("h", "the clock jumped")


def alter_each_guest(memory, alter):
    usual = memory.boot

    @contextlib.contextmanager
    def boot(self, job):
        with usual(self, job) as guest:
            alter(guest)
            yield guest

    memory.boot = boot


@pytest.mark.parametrize(
    ("field", "expected"), [("kernel.release", "not the installed 9"), ("boot.id", "restarted")]
)
def test_a_guest_other_than_the_one_the_backend_booted_is_refused(cli, memory, field, expected):
    alter_each_guest(memory, lambda guest: guest.expected.update({field: "9"}))
    assert expected in cli(*BENCH, status=2).err


def test_spoiled_boots_are_repeated_unless_they_keep_coming(cli, memory):
    spoiled, cause = itertools.cycle([True, False]), TwinbenchError("it shared the VM", "Wait.")
    alter_each_guest(memory, lambda guest: setattr(guest, "spoiled", next(spoiled) and cause))
    cli(*BENCH, "--rounds", 4)
    rounds = runs.saved()[0].by_round()["1", "a"]
    assert [in_round.boot.number for in_round in rounds.values()] == [2, 4, 6, 8]
    spoiled = itertools.repeat(True)
    assert "in a row did not count" in cli.refuses(*BENCH)


@pytest.mark.needs("namespaces")
def test_a_real_ctrl_c_stops_a_real_guest_and_resume_finishes_the_run(cli, tiny):
    experiment.suite(a={"run": "echo 1"}, b={"run": "busybox sleep 0.2; echo 2", "samples": 3})
    with commands.spawn(*BENCH, "--rounds", 2) as child:
        commands.wait_until(lambda: runs.samples_on_disk() >= 2)
        child.send_signal(signal.SIGINT)
        assert b"bench --resume results/" in child.stderr.read()
    assert child.returncode == 130
    [run] = runs.saved()
    cli("bench", "--resume", run.plan.id)
    [finished] = runs.saved()
    assert finished.samples[: len(run.samples)] == run.samples
    assert list(rounds_of(finished).values()) == [[1, 2], [1, 2]]
