"""Rows that get no verdict, because it could be an artefact of how they were measured."""

import json

import msgspec
import pytest

from tests.kit import experiment, runs, write
from tests.kit.experiment import BENCH
from twinbench.search.steps import InterimAnalysis

JSON = ("compare", "--format", "json")
STEADY = [[100, 101, 99], [101, 100, 102], [99, 100, 98]]


def row(cli, *flags):
    return cli(*JSON, *flags).json()["comparisons"][-1]


def scaled(factor):
    return [[factor * value for value in one] for one in STEADY]


@pytest.mark.parametrize(("factor", "if_whole"), [(2, "faster"), (0.5, "slower"), (1, "same")])
@pytest.mark.parametrize("failures", [1, 4])
def test_a_verdict_stands_only_if_failed_samples_could_not_change_it(
    cli, factor, if_whole, failures
):
    runs.make({"a": STEADY, "b": [[*one, *[None] * failures] for one in scaled(factor)]})
    found = row(cli)
    assert found["verdict"] == (if_whole if failures == 1 else "failed")
    assert (found["direction"] is None) == (found["verdict"] in ("same", "failed"))


def test_that_holds_for_files_of_samples_too(cli):
    for name, time, codes in (("old", 2.0, [0] * 9), ("new", 1.0, [0] * 3 + [1] * 6)):
        result = {
            "command": "app",
            "times": [time + n / 997 for n in range(9)],
            "exit_codes": codes,
        }
        write(f"{name}.json", json.dumps({"results": [result]}))
    assert row(cli, "--samples", "old.json", "--samples", "new.json")["verdict"] == "failed"


def test_a_search_takes_failed_samples_into_its_intervals():
    survivors = [[[100.0 + n], [50.0 + n]] for n in range(3)]
    every = [[[100.0 + n] * 3, [50.0 + n, None, None]] for n in range(3)]
    assert InterimAnalysis("a", survivors, 1, True).change().interval()[1] < 0.6
    assert InterimAnalysis("a", survivors, 1, True, with_failures=every).change().interval()[1] > 1


def test_a_change_in_an_unknown_direction_gets_no_verdict_and_passes_no_gate(cli):
    runs.make({"a": STEADY, "b": scaled(2)}, unit="widgets")
    found = row(cli)
    assert (found["verdict"], found["direction"]) == ("unsure", None)
    assert (found["unsure_because"], found["ratio"]) == ("direction", pytest.approx(2))
    assert "which way is better" in cli.refuses("compare", "--fail-on", "slower")
    runs.make({"a": STEADY, "b": STEADY}, unit="widgets")
    assert row(cli)["verdict"] == "same"


@pytest.mark.parametrize(
    ("clock", "wrong_on", "factor", "verdict"),
    [
        ("monotonic", "b", 1.2, "unsure"),  # the clock alone made the difference
        ("monotonic", "b", 1.0, "unsure"),  # it hid one
        ("monotonic", "b", 3.0, "slower"),
        ("monotonic", "ab", 1.2, "slower"),
        ("wall", "b", 1.2, "slower"),
    ],
)
def test_a_verdict_must_hold_by_the_hosts_clock_too(cli, clock, wrong_on, factor, verdict):
    run = runs.make({"a": STEADY, "b": scaled(factor)}, unit="ms")
    problem = f"the guest's {clock} clock counted 120.0 s in 100.0 s of the host's"
    for boot in [boot for boot in run.boots.values() if boot.side in wrong_on]:
        run.save_boot(msgspec.structs.replace(boot, clock_problem=problem))
    found = row(cli)
    assert found["verdict"] == verdict
    assert (found["unsure_because"] == "guest-clock") == (verdict == "unsure")


def test_samples_that_mix_a_first_run_with_its_repeats_get_no_verdict(cli):
    run = runs.make({"a": [[0.4, 0.05, 0.05]] * 3, "b": [[2.0, 0.05, 0.05]] * 3}, unit="s")
    timed = msgspec.structs.replace(run.suite.benchmarks[0], read="time")
    run.update_suite(msgspec.structs.replace(run.suite, benchmarks=(timed,)))
    assert (row(cli)["verdict"], row(cli)["unsure_because"]) == ("unsure", "first-run")


@pytest.mark.parametrize(
    ("then", "flags", "reason"),
    [
        ({"make": {"run": "other"}, "use": {}}, (), "edit"),
        ({"use": {}}, (), "edit"),
        ({"new": {}, "make": {}, "use": {}}, (), "edit"),
        ({"make": {}, "use": {}}, ("--only", "use"), None),
        ({"make": {}, "use": {}, "later": {}}, (), None),
    ],
)
def test_an_edit_of_an_earlier_benchmark_is_a_difference(cli, memory, then, flags, reason):
    experiment.answer(memory, lambda side, row: 100.0 if side.name == "before" else 200.0)
    experiment.suite(make={}, use={})
    cli(*BENCH, "--label", "before")
    experiment.suite(**then)
    cli(*BENCH, "--label", "after", *flags)
    found = row(cli, "--only", "use")
    assert (found["verdict"], found["unsure_because"]) == ("unsure" if reason else "slower", reason)
    report = cli(*JSON, "--only", "use", "--fail-on", "slower", status=2 if reason else 3).json()
    fields = [item["field"] for item in report["differences"]]
    assert any(field.startswith("benchmark ") for field in fields) == bool(fields) == bool(reason)


@pytest.mark.needs("namespaces")
def test_an_edit_of_one_that_leaves_no_files_is_none(cli, tiny):
    for label, first in (("before", 1), ("after", 2)):
        experiment.suite(first={"run": f"echo {first}.00"}, second={"run": "echo 5.00"})
        cli(*BENCH, "--label", label, "--no-profile")
    assert row(cli, "--only", "second")["verdict"] == "same"
    [left_out] = cli(*JSON).json()["runs_left_out"]
    assert (left_out.split()[0], left_out.split()[-1]) == ("first", runs.saved()[0].plan.id)


def test_a_change_in_the_machine_is_listed_and_its_drift_is_not_taken_out(cli):
    runs.make({"old": STEADY}, facts={"*": {"host.power_plan": "Balanced", "wsl.version": "2"}})
    runs.make({"new": scaled(2)}, facts={"*": {"host.power_plan": "Best", "wsl.version": "3"}})
    report = cli(*JSON).json()
    assert "host.power_plan" in [item["field"] for item in report["differences"]]
    assert "measured_apart" in [warning["kind"] for warning in report["cautions"]]
    assert (row(cli)["direction"], row(cli)["raw_ratio"]) == ("faster", None)
