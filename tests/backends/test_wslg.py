"""WSLg, which starts in the VM after each boot, on the model of wsl.exe."""

import json

import pytest

from tests.kit import experiment, runs, write
from tests.kit.wsl import NEW, ONCE
from twinbench.backends.wsl import config
from twinbench.model.run_data import Method

pytestmark = [pytest.mark.needs("namespaces"), pytest.mark.slow]


@pytest.mark.parametrize("has_view", [True, False])
def test_its_files_are_not_taken_for_a_benchmarks_own(cli, wsl, tiny, has_view):
    tiny.manifest(more="vm: {processors: 1, guiApplications: true}\n")
    experiment.suite(
        tidy={"run": "[ -f /mnt/wslg/weston.log ]; busybox sleep 0.05; echo 1"},
        untidy={"run": "echo $$ >>/dev/shm/file; echo 1"},
        last={"run": "echo 1"},
    )
    with experiment.by_method(Method(isolates_lone_side=has_view)):
        cli(*ONCE)
    tidy = runs.saved()[0].boots[1].left_no_files
    assert "tidy" in tidy and "untidy" not in tidy


BUSY = "something else in WSL's VM"


def last_setting(wsl):
    return wsl.boots[-1].get("wsl2.guiapplications")


def test_it_is_off_for_a_new_baseline_and_the_lock_does_not_change(cli, wsl):
    wsl.wslg_load = 1
    assert BUSY not in cli(*ONCE).words
    wsl.upgrade(NEW)
    cli(*ONCE)
    assert last_setting(wsl) is False
    assert "guiApplications" not in runs.saved()[0].lock.manifest.vm


def test_a_run_keeps_the_setting_of_a_released_baseline_and_compares(cli, wsl, monkeypatch):
    sides = "--sides", write("x.yaml", "sides: {a: {}}")
    with monkeypatch.context() as released:
        released.setattr(config, "defaults", dict)
        cli(*ONCE, *sides)
    folder = runs.saved()[0].folder
    plan = json.loads((folder / "run.json").read_bytes())
    del plan["sides"][0]["vm_defaults"]
    write(folder / "run.json", json.dumps(plan))
    cli("bench", "--resume", folder, "--rounds", 2)
    assert last_setting(wsl) is None

    wsl.upgrade(NEW)
    assert "It did not set guiApplications" in cli(*ONCE).err
    assert last_setting(wsl) is None
    report = cli("compare", "--format", "json")
    assert [(row["baseline"], row["side"]) for row in report.json()["comparisons"]] == [("a", NEW)]
    assert "guiApplications" not in report.out

    cli(*ONCE, "--sides", write("y.yaml", "sides: {b: {vm: {guiApplications: false}}}"))
    assert last_setting(wsl) is False
    assert "vm.guiApplications" in cli("compare", "--format", "json").out
