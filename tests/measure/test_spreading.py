"""How a round's samples are spread over its boots, and over the time in each."""

import itertools
import json
import random
import time

import pytest

from tests.kit import experiment, runs, write
from tests.kit import memory as in_memory
from tests.kit.experiment import BENCH, TWO_SIDED, booted
from tests.kit.simulation import fake_clock
from twinbench.guest.records import StepResult

ALONE = {"run": ": x"}  # it is known to touch no file


def taken():
    return "".join(sample.benchmark for sample in runs.saved()[-1].samples)


def test_each_row_is_spread_over_the_whole_round(cli, memory):
    experiment.suite(a=ALONE | {"samples": 6}, b=ALONE | {"samples": 2}, c={"prepare": "x"})
    cli(*BENCH, "--rounds", 1)
    assert taken() == "aabacaaba"


def test_benchmarks_keep_their_order_unless_they_are_known_to_leave_no_files(
    cli, memory, monkeypatch
):
    monkeypatch.setattr(in_memory._Records, "leftovers", {"a": {"own"}, "b": set(), "c": set()})
    experiment.suite(**{name: {"samples": 2} for name in "abc"})
    cli(*BENCH, "--rounds", 2)
    assert taken() == "aabbcc" + "aabcbc"


def test_sides_that_share_a_boot_alternate_sample_by_sample(cli, memory):
    experiment.suite(a={"samples": 4})
    experiment.sides()
    cli(*TWO_SIDED)
    sides = [sample.side for sample in runs.saved()[0].samples]
    assert booted(memory) == [("old+new", "a")] * 3
    assert all({*turn} == {"old", "new"} for turn in zip(sides[::2], sides[1::2], strict=True))
    assert sides[::2].count("old") == 6


def test_other_sides_divide_each_round_among_four_boots(cli, memory):
    experiment.suite(a={"samples": 32}, b={"samples": 3})
    experiment.sides(old={}, new={"kernel_args": ["pti=on"]})
    cli(*TWO_SIDED)
    in_round = [runs.saved()[0].by_round()["new", row][3].by_part.values() for row in "ab"]
    assert [[len(part.samples) for part in parts] for parts in in_round] == [[8] * 4, [1] * 3]


def test_where_the_guest_cannot_keep_sides_apart_each_gets_its_own_boots(cli, memory, monkeypatch):
    is_alone = property(lambda records: not records._job.partners)
    monkeypatch.setattr(in_memory._Records, "keeps_sides_apart", is_alone)
    experiment.suite(a={})
    experiment.sides()
    assert "2.00x slower" in cli(*TWO_SIDED).words
    assert sorted(booted(memory)) == [("new", "a")] * 3 + [("old", "a")] * 3 + [("old+new", "a")]


@pytest.mark.parametrize(
    ("sides", "leftovers", "expected"), [(2, {"own"}, 20), (1, set(), 20), (1, {"own"}, 3)]
)
def test_short_samples_are_many_unless_their_number_could_change_the_work(
    cli, memory, monkeypatch, sides, leftovers, expected
):
    monkeypatch.setattr(in_memory._Records, "leftovers", {"a": leftovers})
    write("s.yaml", "benchmarks: {a: x}")
    experiment.sides()
    with fake_clock():
        cli(*(TWO_SIDED if sides == 2 else BENCH))
        booted(memory)
        cli("bench", "--resume", runs.saved()[0].folder)
    assert {
        len(c.samples) for own in runs.saved()[0].by_round().values() for c in own.values()
    } == {expected}
    assert not booted(memory)


def test_a_dear_prepare_is_repaid_with_many_samples(cli, memory, monkeypatch):
    usual = in_memory._Records.steps

    def steps(records):
        for side in range(len(records._job.sides)):
            time.sleep(3)
            yield StepResult(records._job.benchmarks[0], "", 3, [], side=side, is_set_up=True)
        yield from usual(records)

    rng = random.Random(0)
    monkeypatch.setattr(in_memory._Records, "steps", steps)
    experiment.suite(a={"prepare": "sleep 3"})
    experiment.sides()
    experiment.answer(memory, lambda side, row: time.sleep(0.02) or rng.lognormvariate(0, 1))
    with fake_clock() as now:
        cli(*TWO_SIDED, "--time", "30s")
    assert (len(runs.saved()[0].samples) > 500, now[0] <= 30, len(memory.jobs)) == (True, True, 3)


@pytest.mark.parametrize(
    ("change", "verdict", "direction", "words"),
    [
        (1.041, "unsure", "slower", "3% to 5% slower"),
        (1.02, "same", "slower", "same (1% to 3% slower)"),
        (1.0, "same", None, "same (within"),
    ],
)
def test_a_certain_direction_is_said_whatever_the_size(
    cli, memory, change, verdict, direction, words
):
    errors = itertools.cycle([1.01, 1, 1 / 1.01])
    experiment.suite(a={"samples": 6})
    experiment.sides()
    experiment.answer(
        memory, lambda side, row: change * next(errors) if side.name == "new" else 1.0
    )
    assert words in cli(*TWO_SIDED, "--fail-on", "slower").words
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert (row["verdict"], row["direction"], row["paired"]) == (verdict, direction, True)


@pytest.mark.needs("namespaces")
def test_a_real_guest_mixes_rows_rests_and_stays_stopped_after_a_timeout(cli, tiny):
    hang = {"run": "busybox sleep 9", "timeout": 1, "samples": 3}
    experiment.suite(a={"run": ": x", "read": "time", "samples": 6}, b=hang)
    cli(*BENCH, "--rounds", 1, status=2)
    [run] = runs.saved()
    assert (taken(), len(run.boots)) == ("abaaaaa", 1)
    assert [sample.index for sample in run.samples if sample.benchmark == "a"] == [*range(6)]
    assert all(sample.rests <= len(run.boots[1].rests) for sample in run.samples)


@pytest.mark.needs("namespaces")
def test_an_interval_is_never_narrower_than_the_step_of_the_printed_time(cli, tiny):
    experiment.suite(a={"run": "echo took 0.0$V s"})
    experiment.sides()
    output = cli(*TWO_SIDED).err
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert (row["verdict"], row["low"] <= 1.001, row["high"] >= 3) == ("unsure", True, True)
    assert output.count(" s from: took 0.0") == 1


@pytest.mark.needs("namespaces")
def test_many_printed_numbers_get_one_line_about_how_they_were_read(cli, tiny):
    metrics = {f"m{n}": {"pattern": f"part{n} {{}}", "unit": "zorks"} for n in range(1, 10)}
    script = "; ".join(f"echo part{n} {n}" for n in range(1, 10))
    write("s.yaml", json.dumps({"benchmarks": {"a": {"run": script, "metrics": metrics}}}))
    said = cli(*BENCH, "--rounds", 1).err
    assert (said.count(" from: part"), said.count("which way is better")) == (1, 1)
    assert "Reading 9 numbers" in said
    assert cli(*BENCH, "--rounds", 1, "--verbose").err.count(" from: part") == 9


@pytest.mark.parametrize("new", [{}, {"kernel_args": ["pti=on"]}], ids=["one boot", "reboots"])
def test_a_side_with_a_slow_state_that_trimming_hides_is_not_the_same(cli, memory, new):
    rng, costs = random.Random(0), itertools.cycle([1.5, 1, 1, 1, 1, 1])
    experiment.suite(a={"samples": 48})
    experiment.sides(old={}, new=new)
    experiment.answer(
        memory, lambda side, row: rng.gauss(next(costs) if side.name == "new" else 1, 0.002)
    )
    assert "the means may differ more" in cli(*TWO_SIDED).words
    [row] = cli("compare", "--fail-on", "maybe-slower", "--format", "json", status=3).json()[
        "comparisons"
    ]
    assert (row["verdict"], row["unsure_because"]) == ("unsure", "means")


def test_in_turns_a_side_that_mostly_stays_in_a_slow_state_is_slower(cli, memory):
    rng = random.Random(0)
    slow_share = {"old": 0.4, "new": 1.0}
    experiment.suite(a={"samples": 48})
    experiment.sides(old={}, new={"kernel_args": ["pti=on"]})
    experiment.answer(
        memory, lambda side, row: rng.gauss(1 + (rng.random() < slow_share[side.name]), 0.002)
    )
    cli(*TWO_SIDED)
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert row["verdict"] == "slower"


def test_what_an_idling_benchmark_inherits_from_the_other_side_cancels(cli, memory):
    rng, by_place = random.Random(0), itertools.cycle([1.0, 0.8])  # the second in a turn is faster
    experiment.suite(a={"samples": 4, "idle": 3})
    experiment.sides()
    experiment.answer(memory, lambda side, row: rng.gauss(next(by_place), 0.002))
    cli(*TWO_SIDED)
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert (row["low"] > 0.99, row["high"] < 1.01) == (True, True)
