"""A baseline that a release stored, as the "before" of an upgrade in which its kernel is kept."""

from pathlib import Path

import pytest

from tests.compat.test_released_data import JSON, folder, restore
from tests.kit import ROOT, experiment
from tests.kit.experiment import BENCH
from tests.kit.upgrades import NEW, upgradable
from twinbench import backends
from twinbench.results import run as runs


@pytest.mark.parametrize("release", ["composer2", "profiles"])
def test_its_changes_are_split(cli, memory, monkeypatch, release):
    restore(ROOT / "tests/fixtures" / release, monkeypatch)
    baseline = runs.load(folder("baseline"))
    [version], [kernel] = map(baseline.facts, ("model.version", "kernel.release"))
    memory.facts = dict(baseline.boots[1].fingerprint)
    # The releases ran a backend whose versions have one number, so that is all that `kept:` gets.
    monkeypatch.setattr("twinbench.backends.wsl.kept.full_version", str)
    with upgradable(memory, Path("home").absolute()) as machine:
        monkeypatch.setitem(backends.REGISTRY, "local", backends.REGISTRY["memory"])
        machine.upgrade(version, kernel)
        machine.upgrade(NEW)
        experiment.answer(machine, lambda side, row: 1.0 if side.kernel else 2.0)
        results = "--results", "runs/baseline"
        assert "That takes about" in cli(*BENCH, *results).err
        row = cli("compare", *results, *JSON).json()["comparisons"][0]
    found = [(one["verdict"], one["ratio"]) for one in (row, row["kernel"], row["rest"])]
    slower, same = ("slower", pytest.approx(2, 0.01)), ("same", pytest.approx(1, 0.01))
    assert found == [slower, slower, same]
