"""A new run measures as its baseline, or as a bundle's author, did."""

import json
from unittest import mock

import pytest

from tests.kit import ROOT, experiment, runs, write
from tests.kit.experiment import BENCH, TWO_SIDED
from twinbench.model import suite_file
from twinbench.model.run_data import Method

AS_RELEASED = {"c/getppid": {"samples": 11, "sizes": {"LOOPS": 5_000_000}}}
STANDARD = ("bench", "--env", "env.yaml", "--only", "c/getppid")


def extend(**rows):
    write("s.yaml", json.dumps({"extends": "standard", "benchmarks": rows}))


@pytest.fixture
def baseline(cli, memory):
    extend(**AS_RELEASED)
    with experiment.by_method(runs.IN_A_ROW):
        cli(*STANDARD, "--suite", "s.yaml")
    memory.facts["model.version"] = "2"
    experiment.answer(memory, lambda side, row: 2.0)
    return runs.saved()[0]


def test_it_takes_the_baselines_method_and_sizes_and_says_so(cli, memory, baseline):
    baseline.update_plan(times_in_hundredths=True)
    done = cli(*STANDARD)
    assert f"as the baseline {baseline.plan.id}, so that" in done.err
    assert "--results" in done.err
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert (row["verdict"], row["ratio"]) == ("slower", pytest.approx(2))
    new = runs.saved()[1]
    assert (new.plan.method, new.suite.benchmarks) == (runs.IN_A_ROW, baseline.suite.benchmarks)
    assert (memory.jobs[-1].times_in_hundredths, memory.jobs[-1].pauses_for_controls) == (
        True,
        False,
    )
    cli("bench", "--resume", new.folder, "--rounds", 4)


def test_another_folder_starts_a_new_baseline_which_does_not_mix_with_the_old(cli, baseline):
    assert "as the baseline" not in cli(*STANDARD, "--suite", "s.yaml", "--results", "new").err
    [new] = runs.saved("new")
    assert new.plan.method == Method()
    assert "older method" in cli.refuses("compare", "--run", baseline.folder, "--run", new.folder)


@pytest.mark.parametrize("why", ["edited", "two sides", "another host", "quick"])
def test_a_run_that_will_not_be_compared_with_it_does_not_follow_it(cli, memory, baseline, why):
    extend(**{"c/getppid": {"sizes": {"LOOPS": 7}}})
    flags = {"edited": ("--suite", "s.yaml"), "two sides": ("--sides", "aa"), "quick": ("--quick",)}
    if why == "another host":
        memory.host_facts = lambda _: {"host.id": "other"}
    cli(*STANDARD, *flags.get(why, ()), "--rounds", 1)
    assert runs.saved()[1].plan.method == Method()


@pytest.mark.parametrize("method", [runs.IN_TURNS, Method()])
def test_a_bundle_is_repeated_by_its_authors_method_and_budget(cli, memory, method):
    experiment.suite(a={})
    experiment.sides()
    with experiment.by_method(method):
        cli(*TWO_SIDED, "--time", "40s", "--threshold", 9)
    cli("bundle", "--run", runs.saved()[0].folder, "--output", "a.bundle")
    cli(*BENCH[:1], "--bundle", "a.bundle")
    cli(*BENCH[:1], "--bundle", "a.bundle", "--rounds", 4)
    theirs, repeated, longer = (run.plan for run in runs.saved())
    assert (repeated.budget, repeated.method) == (theirs.budget, method)
    assert (longer.budget.rounds, longer.budget.seconds, longer.method) == (4, None, method)


@pytest.mark.parametrize("flags", [(), ("--quick",)])
def test_the_standard_suite_takes_the_definitions_of_a_released_baseline(cli, memory, flags):
    released = ROOT / "tests/fixtures/profiles/standard.yaml"
    with mock.patch.object(suite_file, "DEFAULT_WARMUP", 0):  # as for any built-in suite
        cli(*STANDARD[:3], *flags, "--suite", released, "--rounds", 1)
    memory.facts["model.version"] = "2"
    assert "other numbers or lengths of samples" in cli(*STANDARD[:3], *flags, "--rounds", 1).err
    before, after = ([item.definition() for item in run.suite.benchmarks] for run in runs.saved())
    assert before == after
    assert len(cli("compare", "--format", "json").json()["comparisons"]) == 13
