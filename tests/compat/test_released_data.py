"""What a release stored still builds, compares, is listed and resumes. Only commands are used."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.kit import ROOT, write
from tests.kit.ssh import Fleet
from twinbench import backends

FIXTURES = ROOT / "tests/fixtures/composer2"  # make.py there says what each run is
PRINTED = json.loads((FIXTURES / "printed.json").read_bytes())
ENV = "--env", "env.yaml"
JSON = "--format", "json"
ESTIMATE = "benchmark", "ratio", "low", "high"
NUMBERS = {  # by command, the lists of a report and their fields
    "compare": {
        "sides": ("name", "rounds"),
        "comparisons": (*ESTIMATE, "side", "verdict", "baseline_value", "side_value", "paired"),
        "measurements": ("benchmark", "side", "unit", "median", "typical", "failures"),
    },
    "explain": dict.fromkeys(("causes", "changes", "unexplained"), (*ESTIMATE, "setting", "share")),
    "bisect": {
        "changes": (*ESTIMATE, "last_unchanged", "first_changed", "share"),
        "rows": ("benchmark", "outcome"),
    },
}
# A host's twinbench imports this when it starts, and so is the same machine as in `stored`.
ON_A_HOST = """
from tests.kit import memory
from twinbench import backends

memory.Memory.value = staticmethod(lambda side, row: float(row == "still" or side.env["V"]))
machine = memory.in_force(memory.Memory)
machine.__enter__()
backends.REGISTRY["local"] = backends.REGISTRY[memory.NAME]
"""


def restore(fixtures, monkeypatch):
    """Unpacks what a release stored, and lets the in-memory backend stand for `local`."""
    with tarfile.open(fixtures / "stored.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            write(member.name, archive.extractfile(member).read())
    monkeypatch.setenv("TWINBENCH_HOME", str(Path("home").absolute()))
    monkeypatch.setitem(backends.REGISTRY, "local", backends.REGISTRY["memory"])
    monkeypatch.setattr(backends, "default_name", lambda: "local")


@pytest.fixture(autouse=True)
def stored(memory, monkeypatch):
    """The user's folder and home as the release left them, on the same machine, with no mirror."""
    shutil.rmtree(memory.mirror.root)
    restore(FIXTURES, monkeypatch)
    memory.value = staticmethod(lambda side, row: float(row == "still" or side.env.get("V", 1)))


def folder(name):
    [found] = Path("runs", name).glob("[!.]*")
    return found


def listed(cli, name):
    [run] = cli("list", "--results", f"runs/{name}", *JSON).json()["runs"]
    return run


def assert_same_numbers(command, report, name):
    for part, fields in NUMBERS[command].items():
        now, then = ([{f: e[f] for f in fields} for e in r[part]] for r in (report, PRINTED[name]))
        assert now == [pytest.approx(entry) for entry in then]


def assert_only_one_row_doubled(report):
    found = [(row["verdict"], row["ratio"]) for row in report["comparisons"]]
    assert found == [("slower", pytest.approx(2, 0.01)), ("same", pytest.approx(1, 0.01))]


def test_the_lock_is_not_stale_and_its_stored_inputs_give_its_hash(cli):
    locked = Path("env.lock.json").read_bytes()
    assert cli("verify", *ENV, "--offline").last == f"Verified: {PRINTED['image']}"
    cli("clean")
    assert cli("build-env", "--env", "env.lock.json", "--offline").last == PRINTED["image"]
    cli("lock", *ENV, "--offline")
    assert Path("env.lock.json").read_bytes() == locked


@pytest.mark.parametrize("name", ["whole.bundle", "work.bundle"])
def test_a_bundle_builds_to_its_hash_in_a_new_home(cli, name):
    shutil.rmtree("home")
    assert cli("build-env", "--bundle", name).last == PRINTED["image"]


def test_a_bundles_run_is_repeated_with_the_work_that_it_holds(cli, memory):
    shutil.rmtree("home")
    shutil.rmtree("app")
    cli("bench", "--bundle", "work.bundle")
    assert {job.side.work.name for job in memory.jobs} == {"app"}
    cli("bench", "--bundle", "whole.bundle", "--results", "again")
    assert_only_one_row_doubled(cli("compare", "--results", "again", *JSON).json())


@pytest.mark.parametrize("name", ["rounds", "baseline", "time", "max-rounds", "work"])
def test_a_run_compares_with_the_numbers_that_the_release_printed(cli, name):
    assert_same_numbers("compare", cli("compare", "--run", folder(name), *JSON).json(), name)


@pytest.mark.parametrize("name", ["whole.bundle", "results.bundle"])
def test_a_bundles_run_compares_with_the_numbers_that_the_release_printed(cli, name):
    assert_same_numbers("compare", cli("compare", "--bundle", name, *JSON).json(), "rounds")


@pytest.mark.parametrize("command", ["explain", "bisect"])
def test_a_finished_search_gives_the_report_that_the_release_printed(cli, memory, command):
    assert_same_numbers(command, cli(command, "--resume", folder(command), *JSON).json(), command)
    assert not memory.jobs


@pytest.mark.parametrize("name", ["rounds", "baseline", "time", "max-rounds", "work"])
def test_resuming_a_finished_run_measures_nothing(cli, memory, name):
    cli("bench", "--resume", folder(name))
    assert not memory.jobs


def test_every_run_is_listed_with_its_kind_and_state(cli):
    finished = dict.fromkeys(["rounds", "baseline", "time", "max-rounds", "work"], "bench")
    finished |= {"explain": "explain", "bisect": "bisect"}
    killed = {"killed": "bench", "killed-explain": "explain", "killed-bisect": "bisect"}
    for state, kinds in (("finished", finished), ("unfinished", killed)):
        for name, kind in kinds.items():
            run = listed(cli, name)
            assert (name, run["kind"], run["state"]) == (name, kind, state)


def test_the_baseline_compares_with_a_new_run(cli, memory):
    memory.facts["model.version"] = "2"
    memory.value = staticmethod(lambda side, row: 1.0 if row == "still" else 2.0)
    results = "--results", "runs/baseline"
    cli("bench", *ENV, "--suite", "s.yaml", "--label", "after", *results)
    report = cli("compare", *results, *JSON).json()
    assert [side["name"] for side in report["sides"]] == ["before", "after"]
    assert_only_one_row_doubled(report)


def test_a_run_in_a_folder_of_work_gets_more_rounds_from_the_stored_copy(cli):
    shutil.rmtree("app")
    cli("bench", "--resume", folder("work"), "--rounds", 4)
    assert listed(cli, "work")["rounds"] == 4


def resumed(cli, command, name, *flags):
    before = (folder(name) / "samples.jsonl").read_bytes()
    done = cli(command, "--resume", folder(name), *flags)
    after = (folder(name) / "samples.jsonl").read_bytes()
    assert before and after.startswith(before) and after != before
    assert listed(cli, name)["state"] == "finished"
    return done


@pytest.mark.parametrize("name", ["killed", "killed-time"])
def test_a_killed_bench_resumes(cli, name):
    resumed(cli, "bench", name)
    assert_only_one_row_doubled(cli("compare", "--run", folder(name), *JSON).json())


def test_a_killed_explain_resumes(cli):
    [cause] = resumed(cli, "explain", "killed-explain", *JSON).json()["causes"]
    assert (cause["setting"], cause["ratio"]) == ("env.V=2", pytest.approx(2, 0.01))


def test_a_killed_bisect_resumes(cli):
    [change] = resumed(cli, "bisect", "killed-bisect", *JSON).json()["changes"]
    assert (change["first_changed"], change["ratio"]) == ("v3", pytest.approx(2, 0.01))


@pytest.mark.needs("sshd")
def test_a_run_that_was_cut_off_on_a_host_resumes_with_the_samples_left_there(
    cli, tmp_path, monkeypatch
):
    [left] = Path("host-home/jobs").glob("*/results/*/samples.jsonl")
    site = write(tmp_path / "site/sitecustomize.py", ON_A_HOST).parent
    with Fleet(tmp_path / "fleet") as fleet:
        monkeypatch.setenv("PATH", fleet.path)
        shutil.copytree("host-home", fleet.add("alder", PYTHONPATH=f"{site}:{ROOT}").home)
        cli("bench", "--resume", f"runs/hosts/{left.parent.name}")
    assert (folder("hosts") / "samples.jsonl").read_bytes().startswith(left.read_bytes())
    assert_only_one_row_doubled(cli("compare", "--run", folder("hosts"), *JSON).json())
