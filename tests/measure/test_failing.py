"""A side that keeps failing stops early, and `ignore_failure` accepts a command's own status."""

import json

import pytest

from tests.kit import experiment, runs, write
from twinbench.guest.remedies import remedy_for_failed_command

BENCH = ("bench", "--env", "env.yaml", "--no-profile")
in_a_guest = pytest.mark.needs("namespaces")


def errors():
    return [sample.error for sample in runs.saved()[-1].samples]


@pytest.mark.parametrize(
    ("status", "printed", "has_work", "remedy"),
    [
        (1, "", True, "--ignore-failure"),
        (1, "cat: data: No such file or directory", False, "--work ."),
        (127, "/bin/sh: 1: ./app: not found", False, "--work ."),
        (2, "make: *** No targets specified and no makefile found.  Stop.", False, "--work ."),
        (1, "cat: data: No such file or directory", True, None),
        (127, "env: 'python': No such file or directory", False, None),
        (1, "the input is corrupt", False, None),
        (139, "", False, None),
    ],
)
def test_a_remedy_is_named_only_where_it_is_likely(status, printed, has_work, remedy):
    said = remedy_for_failed_command(f"it exited with status {status}", printed, has_work=has_work)
    assert remedy in said if remedy else not said


def test_a_failure_that_every_side_has_is_shown_once(cli, memory):
    experiment.suite(a={})
    experiment.answer(memory, lambda side, row: "it broke")
    done = cli(*experiment.BENCH, "--vary", "V=1,2,3,4", "--rounds", 1, status=2)
    assert done.err.count("a failed: ") == 1


def test_the_run_stops_once_nothing_is_left_to_compare_and_a_resumed_one_tries_again(cli, memory):
    experiment.suite(a={"samples": 3})
    experiment.sides()
    experiment.answer(memory, lambda side, row: "it broke" if side.name == "new" else 1.0)
    done = cli(*experiment.TWO_SIDED, "--rounds", 10, status=2)
    assert "keeps coming back on 'new'" in done.err
    assert "On 'new', a failed: " in done.err
    assert errors().count("it broke") == 3
    experiment.answer(memory, lambda side, row: 1.0)
    cli("bench", "--resume", status=2)
    assert len(runs.saved()[-1].by_round()["new", "a"]) == 10


def test_a_side_that_has_worked_once_is_not_given_up(cli, memory):
    experiment.suite(a={"samples": 3})
    answers = iter([1.0])
    experiment.answer(memory, lambda side, row: next(answers, "it broke"))
    cli(*experiment.BENCH, "--no-profile", "--rounds", 4, status=2)
    assert len(errors()) == 12


@in_a_guest
def test_a_missing_file_ends_the_run_after_one_sample_with_the_output_and_a_remedy(cli, tiny):
    done = cli(*BENCH, "--command", "busybox cat data", "--command", ":", status=2)
    assert "--work ." in done.err
    assert "No such file" in done.err
    assert sorted(errors()) == ["", "it exited with status 1"]


@in_a_guest
def test_an_unread_harness_takes_one_sample_even_with_no_warm_up(cli, tiny):
    keys = {"run": "echo 'Mean +- std dev: 1 us'", "warmup": 0, "samples": 20}
    write("s.yaml", json.dumps({"benchmarks": {"a": keys}}))
    cli(*BENCH, "--suite", "s.yaml", status=2)
    [error] = errors()
    assert "pyperf" in error


@in_a_guest
def test_ignore_failure_accepts_a_status_but_no_missing_program_or_signal(cli, tiny):
    scripts = {
        "grep": "busybox seq 9 | busybox grep x",
        "high": "exit 255",
        "goes-on": "false | busybox cat; false; echo 7; exit 2",
        "missing": "absent-program",
        "missing-first": "absent-program; true",
        "signal": "kill -SEGV $$",
    }
    listed = {k: {"run": run, "ignore_failure": True, "samples": 1} for k, run in scripts.items()}
    listed["goes-on"]["unit"] = "s"
    write("s.yaml", json.dumps({"benchmarks": listed}))
    cli(*BENCH, "--suite", "s.yaml", "--rounds", 1, status=2)
    samples = {sample.benchmark: sample for sample in runs.saved()[0].samples}
    assert samples["goes-on"].value == 7
    assert {name: sample.error for name, sample in samples.items() if sample.error} == {
        "missing": "it exited with status 127",
        "missing-first": "`absent-program` was not found",
        "signal": "it exited with status 139",
    }


@in_a_guest
def test_the_flag_that_the_remedy_names_gets_the_command_timed(cli, tiny):
    search = *BENCH, "--command", "busybox grep -q absent /dev/null", "--rounds", 1
    assert "--ignore-failure" in cli(*search, "--results", "refused", status=2).err
    cli(*search, "--ignore-failure")
    assert set(errors()) == {""}
    assert "needs --command" in cli.refuses(*BENCH, "--ignore-failure")
