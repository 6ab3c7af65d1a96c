"""What the release with controls, counters and profiles stored still compares and resumes."""

import json

import pytest

from tests.compat.test_released_data import JSON, NUMBERS, folder, restore
from tests.kit import ROOT, experiment, runs
from tests.kit.experiment import BENCH

FIXTURES = ROOT / "tests/fixtures/profiles"  # make.py there says what each run is
PRINTED = json.loads((FIXTURES / "printed.json").read_bytes())
OUTCOMES = {"moved": "slower", "still": "same", "plain": "same", "piped": "traps"}


@pytest.fixture(autouse=True)
def stored(memory, monkeypatch):
    restore(FIXTURES, monkeypatch)
    memory.facts["tool.perf"] = "p"


def outcomes(report):
    return {r["benchmark"]: r["unsure_because"] or r["verdict"] for r in report["comparisons"]}


@pytest.mark.parametrize("name", ["baseline", "rounds"])
def test_a_run_gives_the_numbers_that_the_release_printed(cli, name):
    report = cli("compare", "--run", folder(name), *JSON).json()
    for part, fields in NUMBERS["compare"].items():
        now, then = (
            [{f: e[f] for f in fields} for e in one[part] if e.get("benchmark") != "piped"]
            for one in (report, PRINTED[name])
        )
        assert now == [pytest.approx(entry) for entry in then]


def test_a_new_run_follows_the_baseline_and_compares_but_for_the_row_with_traps(cli, memory):
    experiment.answer(memory, lambda side, row: 2.0 if row == "moved" else 1.0)
    done = cli(*BENCH, "--label", "after", "--results", "runs/baseline")
    assert "It had no warm-up." in done.err
    assert "timed its own checks of the pipelines on 'before'" in done.words
    report = cli("compare", "--results", "runs/baseline", *JSON).json()
    assert outcomes(report) == OUTCOMES
    assert [row["ratio"] for row in report["comparisons"]][::3] == [pytest.approx(2, 0.01), None]


def test_a_new_baseline_has_a_warm_up_and_no_traps(cli):
    for label in ("before", "after"):
        cli(*BENCH, "--label", label)
    assert {item.warmup for run in runs.saved() for item in run.suite.benchmarks} == {1}
    assert set(outcomes(cli("compare", *JSON).json()).values()) == {"same"}


def test_a_stopped_run_resumes(cli, memory):
    experiment.answer(memory, lambda side, row: float(side.env["V"]) if row == "moved" else 1.0)
    cli("bench", "--resume", "--results", "runs/stopped")
    report = cli("compare", "--results", "runs/stopped", *JSON).json()
    assert outcomes(report) == OUTCOMES


def test_its_profile_still_exports(cli):
    folded = cli("compare", "--run", folder("baseline"), "--format", "folded").out
    assert "before;moved;job;main;parse 900000\n" in folded
