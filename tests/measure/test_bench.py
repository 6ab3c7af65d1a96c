"""What `bench` boots, and when it stops."""

import itertools
import shutil
from collections import Counter

import pytest

from tests.kit import experiment, runs, write
from tests.kit.experiment import BENCH, TWO_SIDED, booted, rounds_of
from twinbench import backends
from twinbench.model.options import BenchOptions, Budget


@pytest.fixture(autouse=True)
def files():
    experiment.suite(a={"samples": 2}, b={})
    experiment.sides()


def scatter(memory, *noisy_rows):
    """These rows differ a hundredfold from round to round, and alike on average on two sides."""
    usual, values = memory.value, itertools.cycle([1.0, 100.0, 100.0, 1.0, 1.0, 1.0, 10.0])
    experiment.answer(
        memory, lambda side, row: next(values) if row in noisy_rows else usual(side, row)
    )


def test_each_round_ends_on_every_side_before_the_next_one_starts(cli, memory):
    experiment.sides(**{name: {"kernel_args": [name]} for name in "xyz"})
    output = cli(*TWO_SIDED, "--rounds", 4, "--verbose").err
    assert "Plan: 2 benchmarks of 's' on x, y, z, for 4 rounds." in output
    assert Counter(booted(memory)) == {(side, *rows): 4 for side in "xyz" for rows in ("ab", "a")}
    [run] = runs.saved()
    assert [boot.round for boot in run.boots.values()] == [
        n for n in (1, 2, 3, 4) for _ in range(6)
    ]
    assert rounds_of(run) == {(side, row): [1, 2, 3, 4] for side in "xyz" for row in "ab"}


def test_the_flags_reach_the_run_and_the_report(cli, memory):
    cli(*TWO_SIDED, "--only", "a", "--threshold", 75, "--backend", "memory", "--vm", "current")
    [run] = runs.saved()
    assert run.plan.budget == Budget(rounds=3, max_rounds=3, threshold=75)
    assert run.plan.options == BenchOptions(
        env="env.yaml",
        suite="s.yaml",
        sides="x.yaml",
        only=("a",),
        backend="memory",
        vm_current=True,
    )
    assert [(side.vm_current, side.vm) for side in run.plan.sides] == [(True, {})] * 2
    assert set(booted(memory)) == {("old+new", "a")}


def test_a_lone_side_is_named_for_what_is_installed_or_by_its_label(cli, memory):
    cli(*BENCH, "--rounds", 1)
    cli(*BENCH, "--rounds", 1, "--label", "新")
    assert [run.plan.sides[0].name for run in runs.saved()] == ["1", "新"]
    assert "only a single side" in cli.refuses(*TWO_SIDED, "--label", "x")


@pytest.mark.parametrize(
    ("settings", "flags", "expected"),
    [
        ({"vm": {"memory": "1GB"}}, (), "cannot apply vm.memory of side 'x'"),
        ({"kernel": "bzImage"}, (), "cannot apply kernel of side 'x'"),
        ({"initrd": "initrd"}, (), "cannot apply initrd of side 'x'"),
        ({"vm": {"processors": 1}}, ("--vm", "current"), "but --vm current means"),
        ({"kernel_args": ["pti=on"]}, ("--vm", "current"), "but --vm current means"),
        ({}, ("--only", "c"), "no benchmark starts with 'c'"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_work(
    cli, memory, home, settings, flags, expected
):
    experiment.sides(x=settings)
    assert expected in cli.refuses(*TWO_SIDED, *flags)
    assert not (memory.jobs or runs.saved() or (home / "images").exists())


def test_an_unwritable_results_folder_fails_before_any_work(cli, alpine, server):
    assert "cannot write results" in cli.refuses(
        "bench", "--env", "env.yaml", "--results", write("file", "") / "x"
    )
    assert not server.requests


def test_max_rounds_repeats_only_what_is_unsettled(cli, memory):
    scatter(memory, "b")
    cli(*TWO_SIDED, "--max-rounds", 5)
    counts = {key: len(numbers) for key, numbers in rounds_of(runs.saved()[0]).items()}
    assert counts == {("old", "a"): 3, ("new", "a"): 3, ("old", "b"): 5, ("new", "b"): 5}


def test_max_rounds_stops_once_everything_is_settled(cli, memory):
    cli(*TWO_SIDED, "--rounds", 1, "--max-rounds", 50)
    assert Counter(booted(memory)) == {("old+new", "a", "b"): 3}


def test_max_rounds_ignores_the_rows_that_only_leaves_out(cli, memory):
    experiment.suite(build={"read": "times", "samples": 1})
    scatter(memory, "build-sys")
    cli(*TWO_SIDED, "--only", "build-real", "--max-rounds", 9)
    assert len(memory.jobs) == 3


def test_max_rounds_spends_nothing_on_a_row_that_the_baseline_can_never_have(cli, memory):
    cli(*BENCH, "--only", "a")
    memory.facts["model.version"] = "2"
    experiment.answer(memory, lambda side, row: 2.0)
    booted(memory)
    cli(*BENCH, "--max-rounds", 9)
    assert booted(memory) == [("2", "a", "b")] * 3


def test_max_rounds_adds_to_the_after_run_what_it_lacks_against_the_before_run(cli, memory):
    cli(*BENCH)
    memory.facts["model.version"] = "2"
    experiment.answer(memory, lambda side, row: 2.0)
    booted(memory)
    cli(*BENCH, "--rounds", 1, "--max-rounds", 9)
    assert booted(memory) == [("2", "a", "b")] * 3


def test_only_measures_and_compares_after_another_benchmark_was_edited(cli, memory):
    cli(*BENCH)
    experiment.suite(a={"samples": 2}, b={"run": "other work"})
    cli(*BENCH)
    assert "a 1 s" in cli(*BENCH, "--only", "a").words
    report = cli("compare", "--format", "json").json()
    assert {row["benchmark"]: len(row["rounds"]) for row in report["measurements"]} == {
        "a": 9,
        "b": 3,
    }


def test_a_gate_on_one_row_ignores_the_other_rows_of_its_benchmark(cli, memory):
    experiment.suite(build={"read": "times"})
    experiment.answer(memory, lambda side, row: float(side.env["V"]) if "sys" in row else 1.0)
    cli(*TWO_SIDED)
    gate = ("compare", "--fail-on", "slower", "--format", "json", "--only")
    rows = cli(*gate, "build-real").json()["comparisons"]
    assert [row["benchmark"] for row in rows] == ["build-real"]
    cli(*gate, "build-sys", status=3)


def test_a_bundle_repeats_the_authors_sides_on_the_backend_asked_for(cli, memory, monkeypatch):
    cli(*TWO_SIDED, "--only", "a")
    cli("bundle", "--run", runs.saved()[0].folder, "--output", "a.bundle")
    shutil.rmtree("results")
    kernel = write("vmlinux", "Linux version 6.6 ")
    monkeypatch.setitem(backends.REGISTRY, "other", "tests.kit.memory:Memory")
    memory.default_kernel = str(kernel)  # as QEMU has, which the author's backend had not
    cli("bench", "--bundle", "a.bundle", "--backend", "other", "--rounds", 1)
    [run] = runs.saved()
    assert [(s.name, s.backend, s.env, s.kernel.release) for s in run.plan.sides] == [
        ("old", "other", {"V": "1"}, "6.6"),
        ("new", "other", {"V": "2"}, "6.6"),
    ]
    assert list(run.suite.by_row()) == ["a"]


def test_dry_says_what_it_would_run(cli, memory):
    assert "run a, b on old, new, for 5 rounds" in cli(*TWO_SIDED, "--rounds", 5, "--dry").err
    assert not memory.jobs


def test_the_backend_flag_chooses_for_each_side_that_names_none(cli, memory, monkeypatch):
    monkeypatch.setitem(backends.REGISTRY, "other", "tests.kit.memory:Memory")
    experiment.sides(free={}, bound={"backend": "memory"})
    cli(*TWO_SIDED, "--backend", "other", "--rounds", 1)
    assert [side.backend for side in runs.saved()[0].plan.sides] == ["other", "memory"]


def test_a_bundles_side_is_refused_where_its_own_settings_cannot_be_had(cli, memory):
    experiment.sides(small={"vm": {"processors": 1}})
    cli(*TWO_SIDED, "--rounds", 1)
    cli("bundle", "--run", runs.saved()[0].folder, "--output", "a.bundle")
    memory.enforces = frozenset()
    refusal = cli.refuses("bench", "--bundle", "a.bundle")
    assert "cannot apply vm.processors" in refusal
    assert "qemu" in refusal.splitlines()[1]


def test_every_side_reads_back_the_values_that_any_side_sets(cli, memory):
    experiment.sides(x={"sysfs": {"/sys/a": 1}}, y={"kernel_args": ["mod.p=1"]})
    cli(*TWO_SIDED, "--rounds", 1)
    assert [set(job.watched) for job in memory.jobs] == [
        {"/sys/a", "/sys/module/mod/parameters/p"}
    ] * 4
