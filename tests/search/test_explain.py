"""Finding the setting behind a difference."""

import math
import random
import re
from pathlib import Path

import pytest

from tests.kit import experiment, runs, searching
from tests.kit.experiment import BENCH, TWO_SIDED, booted
from tests.kit.simulation import Simulated, fake_clock
from tests.search.test_bisect import pasted
from twinbench.search import explain
from twinbench.search.steps import InterimAnalysis

HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage/enabled"


@pytest.fixture(autouse=True)
def files():
    experiment.suite(moved={}, still={})
    experiment.sides(old={}, new={"env": {"A": 1, "C": 3, "D": 1}})


def tripled_when(memory, condition):
    experiment.answer(memory, lambda side, row: 3.0 if row == "moved" and condition(side) else 1.0)


def measured(cli, memory):
    """The flags for a run in which the variable C triples one row."""
    tripled_when(memory, lambda side: "C" in side.env)
    cli(*TWO_SIDED)
    booted(memory)
    return "explain", "--run", runs.saved()[0].folder


def explained(cli, *flags):
    named = [word for run in runs.saved() for word in ("--run", run.folder)]
    return cli("explain", *named, "--format", "json", *flags).json()


def causes(report):
    return {cause["setting"]: pytest.approx(cause["ratio"]) for cause in report["causes"]}


def test_it_names_the_variable_and_measures_only_the_row_that_moved(cli, memory):
    measured(cli, memory)
    report = explained(cli, "--rounds", 4)
    assert (report["baseline"], report["side"]) == ("old", "new")
    assert report["switched"] == ["env.A=1", "env.C=3", "env.D=1"]
    assert causes(report) == {"env.C=3": 3}
    assert [row["ratio"] for row in report["unexplained"]] == pytest.approx([1])
    assert [job[1:] for job in booted(memory)] == [("moved",)] * (4 + 4)  # variables need no reboot
    assert (report["warnings"], report["not_switched"]) == ([], [])


@pytest.mark.parametrize("command", ["bench", "explain"])
def test_it_resumes_without_measuring_again(cli, memory, command):
    flags = measured(cli, memory)
    experiment.before_sample(memory, 15, experiment.ctrl_c)
    cli(*flags, status=130)
    booted(memory)
    assert cli(command, "--resume", runs.saved()[1].folder).words.startswith(
        "'new' is 3.0x slower than 'old' in moved, because of env.C=3."
    )
    assert len(booted(memory)) == 2  # the round that was cut off, and the last one


def test_its_rounds_and_threshold_are_fixed_once_it_has_begun(cli, memory):
    cli(*measured(cli, memory))
    again = "bench", "--resume", runs.saved()[1].folder
    for flag in ("--rounds", "--max-rounds", "--threshold", "--label"):
        assert f"{flag} contradicts" in cli.refuses(*again, flag, 5)
    cli(*again, "--rounds", 3, "--threshold", 4)


@pytest.mark.parametrize(
    ("old", "new", "setting"),
    [
        ({}, {"kernel_args": ["pti=on"]}, "pti=on"),
        ({"kernel_args": ["pti=on"]}, {}, "without pti=on"),
        ({"kernel_args": ["pti=off"]}, {"kernel_args": ["pti=on"]}, "pti=on"),
        ({}, {"sysfs": {HUGE_PAGES: "never"}}, f"{HUGE_PAGES}=never"),
        ({}, {"vm": {"processors": 1}}, "vm.processors=1"),
        ({"env": {"A": 1}}, {}, "env.A=(default)"),
    ],
)
def test_each_kind_of_setting_is_switched(cli, memory, old, new, setting):
    experiment.sides(old=old, new=new)
    tripled_when(memory, lambda side: side.name == "new")
    cli(*TWO_SIDED)
    target = runs.saved()[0].plan.sides[1].settings()
    tripled_when(memory, lambda side: side.settings() == target)
    assert causes(explained(cli)) == {setting: 3}


def upgraded(cli, memory, before, after):
    """A before run and an after run, in which one row takes a third of the time."""
    memory.facts |= before
    tripled_when(memory, lambda side: True)
    cli(*BENCH)
    memory.facts |= {"model.version": "2"} | after
    tripled_when(memory, lambda side: False)
    cli(*BENCH)


def test_after_an_upgrade_it_switches_a_sysfs_value_back(cli, memory):
    upgraded(cli, memory, {"transparent_hugepage": "never"}, {"transparent_hugepage": "always"})
    tripled_when(memory, lambda side: side.sysfs.get(HUGE_PAGES) == "never")
    report = explained(cli)
    assert causes(report) == {f"{HUGE_PAGES}=(default)": 1 / 3}
    assert report["not_switched"] == ["model.version (1 to 2)"]
    assert "in all 3.0x faster -2,000 ms" in cli("explain", "--resume", report["run"]).words


def test_after_an_upgrade_it_overrides_the_systems_arguments_but_cannot_remove_one(cli, memory):
    upgraded(cli, memory, {"kernel.cmdline": "pti=on"}, {"kernel.cmdline": "pti=off extra"})
    tripled_when(memory, lambda side: "pti=on" in side.kernel_args)
    report = explained(cli)
    assert causes(report) == {"without pti=on": 1 / 3}
    assert "the system's own kernel argument extra" in report["not_switched"]


def test_it_names_all_that_the_backend_cannot_switch(cli, memory):
    memory.honours = frozenset({"env"})
    upgraded(
        cli,
        memory,
        {"transparent_hugepage": "never", "kernel.cmdline": "pti=on"},
        {"transparent_hugepage": "always", "kernel.cmdline": "pti=off", "kernel.release": "6.18"},
    )
    booted(memory)
    report = explained(cli)
    _, kernel, sysfs, argument = report["not_switched"]
    assert kernel == "the kernel 6.6"
    assert (sysfs, argument) == (HUGE_PAGES, "the system's own kernel argument pti")
    assert not (report["switched"] or report["causes"] or memory.jobs)
    assert report["summary"].endswith("in moved. It may be something that could not be switched.")


def test_it_warns_of_what_went_wrong_while_it_measured(cli, memory):
    measured(cli, memory)
    memory.facts["host.power"] = "battery"
    experiment.answer(memory, lambda side, row: "it crashed" if "C" in side.env else 1.0)
    report = explained(cli)
    assert not report["causes"]
    facts = {warning["kind"]: warning["fact"] for warning in report["cautions"]}
    assert "on_battery" in facts
    assert "it crashed" in facts["failed_samples"]


@pytest.mark.parametrize("dry", [(), ("--dry",)])
def test_dry_refuses_what_a_real_run_refuses(cli, memory, dry):
    def refusal(*named):
        return cli.refuses("explain", *(w for run in named for w in ("--run", run.folder)), *dry)

    assert "exactly two sides" in refusal(runs.make({"a": [1] * 3}, results="other"))
    assert "none to explain" in refusal(runs.make({"a": [1] * 3, "b": [1] * 3}, results="other"))
    unlike = [runs.make({image: [1] * 3}, image=image, results="other") for image in "ab"]
    assert "the images differ" in refusal(*unlike)
    flags = measured(cli, memory)
    assert "is a `bench` run" in cli.refuses("explain", "--resume", flags[-1], *dry)
    assert "none to explain" in cli.refuses(*flags, "--only", "still", *dry)
    cli(*flags)
    memory.facts["model.version"] = "2"
    assert "neither side is what this machine runs" in cli.refuses(*flags, *dry)
    assert "cannot go on" in cli.refuses("explain", "--resume", runs.saved()[1].folder, *dry)


def searched(count, speed, noise=0.02, **more):
    """`speed(n)` is the truth with the first n settings switched."""
    found, boots = searching.effects(Simulated(noise), 0, count, speed, **more)
    return {index: part.ratio for (index, _), part in found.items()}, boots


def test_it_bisects_many_settings():
    found, boots = searched(32, lambda n: 2.0 if n > 21 else 1.0)
    assert found == {21: pytest.approx(2, rel=0.1)}
    assert boots < 33 * 3 / 2


def test_it_splits_a_change_between_two_causes():
    found, _ = searched(6, lambda n: (1.5 if n > 0 else 1) * (2 if n > 4 else 1))
    assert found == {0: pytest.approx(1.5, rel=0.1), 4: pytest.approx(2, rel=0.1)}


def confirmed(ratio, scatter, rows=1, threshold=4):
    """Whether one setting is found, if three rounds are all that can be had."""

    def interim_analyses(title, counts, open_rows, steps_left):
        rounds = [[[1], [ratio * error]] for error in (1 / scatter, 1, scatter)]
        return [InterimAnalysis(row, rounds, 1.0, True) for row in open_rows]

    wholes = dict.fromkeys(map(str, range(rows)), math.log(ratio))
    return bool(explain.search(1, wholes, threshold, interim_analyses))


def test_its_variants_take_paired_turns_within_the_time_given(cli, memory):
    flags, rng = measured(cli, memory), random.Random(0)

    def value(side, row):
        now[0] += 1
        return (3 if "C" in side.env else 1) * rng.lognormvariate(0, 3)

    experiment.answer(memory, value)
    with fake_clock() as now:
        cli(*flags, "--time", "1m", "--output", "why.html")
    assert 30 < now[0] <= 60
    assert min(len(job.sides) for job in memory.jobs) == 2
    assert Path("why.html").read_text().startswith("<!doctype html>")


def test_a_search_that_ran_out_of_time_goes_on_with_its_next_step(cli, memory):
    flags = measured(cli, memory)

    def value(side, row):
        now[0] += 1
        return 3.0 if "C" in side.env else 1.0

    experiment.answer(memory, value)
    with fake_clock() as now:
        first = cli(*flags, "--time", "12s")
        assert first.words.startswith("No cause was found")
        assert "because of env.C=3." in cli(*pasted(first.out)).words
    assert len(runs.saved()) == 2


def test_the_amounts_add_up_and_memory_is_more_or_less(cli, memory):
    experiment.suite(time={}, peak={"unit": "B"})
    factors = {"time": {"A": 3, "C": 0.8, "D": 1.5}, "peak": {"C": 2}}
    experiment.answer(
        memory, lambda side, row: 2 * math.prod(factors[row].get(key, 1) for key in side.env)
    )
    cli(*TWO_SIDED)
    text = cli("explain", "--run", runs.saved()[0].folder).words
    assert text.startswith(
        "'new' is 3.6x slower than 'old' in time, because of env.A=1 (3.0x slower) and env.D=1 "
        "(1.50x slower), and despite env.C=3 (1.25x faster). It is 2.00x more in peak, because "
        "of env.C=3. "
    )
    assert re.findall(r"([+-]\S+) ms", text) == ["+4,000", "-1,200", "+2,400", "+0", "+5,200"]
    assert "+5,200 ms, from 2 s" in text


def test_a_cause_must_exceed_the_threshold():
    assert confirmed(1.1, scatter=1.001)
    assert not confirmed(1.1, scatter=1.001, threshold=20)


def test_many_suspects_need_stronger_evidence_than_one():
    assert confirmed(1.5, scatter=1.06)
    assert not confirmed(1.5, scatter=1.06, rows=100)


def test_a_sysfs_value_that_an_upgrade_left_alone_is_not_switched(cli, memory):
    upgraded(cli, memory, {"transparent_hugepage": "never"}, {})
    assert explained(cli)["switched"] == []


def test_runs_of_several_hosts_are_refused_as_such(cli):
    sides = {"old": [1, 1.01, 0.99], "new": [2, 2.01, 1.99]}
    made = [runs.make(sides, facts={"*": {"host.id": host}}) for host in "ab"]
    named = [word for run in made for word in ("--run", run.folder)]
    assert "these runs are from 2 hosts" in cli.refuses("explain", *named)
