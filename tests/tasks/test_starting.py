"""`init` and `list`."""

import re
import shutil
from pathlib import Path

import pytest

from tests.kit import ROOT, experiment, runs, write
from tests.kit import cli as commands
from tests.tasks.test_commands import INVOKE
from twinbench.backends import REGISTRY
from twinbench.model import manifest, sides, suite_file
from twinbench.model.options import Budget


@pytest.mark.needs("namespaces", "two-cpus")
def test_what_init_writes_runs_as_it_is(cli, tiny):
    suggested = cli("init", "我的").last.partition(" twinbench ")[2]
    cli(*suggested.split(), "--rounds", 1)
    [run] = runs.saved()
    assert {sample.side for sample in run.samples if sample.value} == {"short", "long"}


@pytest.mark.parametrize("mirror", ["ALPINE", "DEBIAN"])
def test_the_settings_in_its_comments_are_valid_too(cli, monkeypatch, mirror):
    monkeypatch.delenv("TWINBENCH_ALPINE_MIRROR")
    monkeypatch.setenv(f"TWINBENCH_{mirror}_MIRROR", "folder")
    cli("init")
    for path in Path("envs").rglob("*.yaml"):
        write(path, re.sub(r"(?m)^( *)# ( *[a-z-]+:)", r"\1\2", path.read_text()))
    found = manifest.load(Path("envs/mine.yaml"))
    assert (found.base.distro, len(found.files)) == (mirror.lower(), 1)
    assert [item.name for item in suite_file.load("mine").standard][-2:] == ["sort", "rate"]
    assert len(sides.load("mine", REGISTRY)) == 3


@pytest.mark.parametrize("taken", ["mine.yaml", "sides/mine.yml", "mine.lock.json"])
def test_init_overwrites_and_hides_nothing(cli, taken):
    write(f"envs/{taken}", "mine")
    before = commands.files_under(".")
    assert "exists already" in cli.refuses("init")
    assert "would hide the built-in 'cpus'" in cli.refuses("init", "cpus")
    for name in ("../x", "a b", "nul", "x.yaml"):
        assert name in cli.refuses("init", name)
    assert commands.files_under(".") == before


def test_the_name_may_be_a_word_or_a_flag_also_under_invoke(cli):
    cli("init", "list")
    cli("init", "--name", "b")
    commands.run("init", "c", command=INVOKE)
    assert sorted(path.stem for path in Path("envs").glob("*.yaml")) == ["b", "c", "list"]


def test_list_gives_each_runs_date_sides_rounds_and_conclusion(cli):
    assert "There are no runs in results" in cli("list").out
    assert cli("list", "--format", "json").json()["runs"] == []
    shutil.copytree(ROOT / "tests/fixtures/format1/results", "results")
    run = runs.make({"old": [100, 101, 99], "新": [200, 202, 198]})
    summary = cli("compare", "--run", run.folder, "--format", "json").json()["summary"]
    made, released = cli("list", "--format", "json").json()["runs"]
    assert (made["sides"], made["rounds"], made["conclusion"]) == (["old", "新"], 3, summary)
    assert (released["date"], released["state"]) == ("2026-12-25T13:29:35Z", "finished")
    text = cli("list").words
    assert f"UTC | old and 新 | 3 rounds {summary} 20261225-132935-8ebb | 2026-12-25 13:29" in text


def test_a_damaged_run_is_listed_with_its_cause_beside_the_others(cli):
    made = [runs.make({"a": [1, 1, 1]}) for _ in range(5)]
    write(made[0].folder / "boots/0001.json", "{")
    made[1].update_plan(invalid="the kernel changed")
    made[2].update_plan(budget=Budget(rounds=4, max_rounds=4))
    with (made[3].folder / "samples.jsonl").open("a") as file:
        file.write("rot\n")
    (made[4].folder / "run.json").unlink()
    listed = cli("list", "--format", "json").json()["runs"]
    expected = [
        ("damaged", "0001.json is not a valid"),
        ("invalid", "the kernel changed"),
        ("unfinished", "twinbench bench --resume "),
        ("damaged", "1 line of its samples cannot be read"),
        ("damaged", "run.json"),
    ]
    for run, (state, cause) in zip(listed, expected, strict=True):
        assert (run["state"], cause in run["conclusion"]) == (state, True), run
    assert cli("list").out.count("DAMAGED") == 3


def test_an_explain_run_is_listed_with_the_cause_that_it_found(cli, memory):
    experiment.suite(a={})
    experiment.sides(old={}, new={"env": {"V": 2, "OTHER": 1}})
    cli(*experiment.TWO_SIDED)
    cli("explain", "--run", runs.saved()[0].folder)
    experiment.booted(memory)

    def explained():
        return next(
            r for r in cli("list", "--format", "json").json()["runs"] if r["kind"] != "bench"
        )

    assert explained()["conclusion"].endswith("than 'old' in a, because of env.V=2.")
    assert not experiment.booted(memory)
    samples = runs.saved()[1].folder / "samples.jsonl"
    write(samples, "".join(samples.read_text().splitlines(keepends=True)[:-1]))
    assert explained()["state"] == "unfinished"
