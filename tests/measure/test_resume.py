"""Going on with a saved run."""

import itertools
import shutil
from pathlib import Path

import pytest

from tests.kit import ROOT, experiment, runs, write
from tests.kit.experiment import BENCH, TWO_SIDED, booted, rounds_of
from twinbench import backends
from twinbench.model.options import Budget

RELEASED = ROOT / "tests/fixtures/format1"


@pytest.fixture(autouse=True)
def files():
    experiment.suite(a={"samples": 2}, b={})
    experiment.sides()


def resume(*flags):
    return "bench", "--resume", runs.saved()[0].folder, *flags


@pytest.mark.parametrize("sample", [1, 4, 8, 12])
def test_after_ctrl_c_at_any_sample_resume_takes_exactly_what_is_missing(cli, memory, sample):
    experiment.before_sample(memory, sample, experiment.ctrl_c)
    assert "bench --resume results" in cli(*TWO_SIDED, "--rounds", 2, status=130).err
    [stopped] = runs.saved()
    assert len(stopped.samples) == sample - 1
    cli(*resume())
    [run] = runs.saved()
    assert run.samples[: sample - 1] == stopped.samples
    assert rounds_of(run) == {(side, row): [1, 2] for side in ("old", "new") for row in "ab"}
    assert [run.turns_taken(item, n) for n in (1, 2) for item in run.suite.benchmarks] == [2, 1] * 2
    assert len(run.samples) == 12 + (sample - 1) % 2  # half a turn stays, and is taken again


def test_a_finished_run_boots_nothing_until_it_is_given_more_rounds(cli, memory):
    cli(*BENCH, "--rounds", 1)
    booted(memory)
    cli(*resume())
    assert not booted(memory)
    cli(*resume("--rounds", 3, "--label", "新", "--threshold", 9))
    assert booted(memory) == [("1", "a", "b")] * 2
    cli(*resume())
    plan = runs.saved()[0].plan
    assert (plan.budget, plan.label) == (Budget(rounds=3, max_rounds=3, threshold=9), "新")
    assert [side["name"] for side in cli("compare", "--format", "json").json()["sides"]] == ["新"]


def test_an_assumed_direction_is_announced_and_can_be_stated_on_resuming(cli, memory):
    experiment.suite(a={"unit": "widgets"})
    assert "(widgets), so a change would get no verdict" in cli(*BENCH, "--rounds", 1).err
    experiment.suite(a={"unit": "widgets", "better": "higher"})
    cli(*resume("--rounds", 2))
    assert runs.saved()[0].suite.benchmarks[0].metrics() == [("a", "widgets", True, False)]


def test_an_extra_round_that_was_cut_off_is_finished_on_every_side(cli, memory):
    values = itertools.cycle([1.0, 100.0, 100.0, 1.0, 1.0, 1.0, 10.0])
    experiment.answer(memory, lambda side, row: next(values))
    experiment.before_sample(memory, 10, experiment.ctrl_c)
    cli(*TWO_SIDED, "--only", "b", "--max-rounds", 6, status=130)
    cli(*resume())
    assert list(rounds_of(runs.saved()[0]).values()) == [[1, 2, 3, 4, 5, 6]] * 2


def test_a_results_file_cut_in_mid_line_loses_only_that_line(cli, memory):
    cli(*BENCH, "--rounds", 1)
    path = runs.saved()[0].folder / "samples.jsonl"
    cut = path.read_bytes()[:-20]
    path.write_bytes(cut)
    assert runs.saved()[0].damaged_lines == 1
    booted(memory)
    cli(*resume())
    assert booted(memory) == [("1", "b")]
    assert path.read_bytes().startswith(cut + b"\n")
    assert [by_round[1].values for by_round in runs.saved()[0].by_round().values()] == [[1, 1], [1]]


def test_blank_lines_among_the_samples_are_no_damage(cli, memory):
    cli(*BENCH, "--rounds", 1)
    [run] = runs.saved()
    path = run.folder / "samples.jsonl"
    write(path, path.read_bytes().replace(b"\n", b"\r\n" * 400_000))
    assert (runs.saved()[0].samples, runs.saved()[0].damaged_lines) == (run.samples, 0)


CHANGES = {
    "the suite (a)": lambda memory: experiment.suite(a={"samples": 2, "run": "other"}, b={}),
    "the suite changed": lambda memory: experiment.suite(b={}),
    "a side's kernel or settings": lambda memory: experiment.sides(old={}, new={}),
    "the number of sides": lambda memory: experiment.sides(old={"env": {"V": 1}}),
    "kernel.release was 6.6": lambda memory: memory.facts.update({"kernel.release": "6.18"}),
    "model.version was 1": lambda memory: memory.facts.update({"model.version": "2"}),
    "tool.perf was p": lambda memory: memory.facts.update({"tool.perf": "other"}),
    "is stale": lambda memory: memory.mirror.manifest("zlib"),
}


@pytest.mark.parametrize("expected", CHANGES)
def test_resume_refuses_when_something_changed(cli, memory, expected):
    memory.facts["tool.perf"] = "p"
    cli(*TWO_SIDED, "--rounds", 1)
    [run] = runs.saved()
    CHANGES[expected](memory)
    assert expected in cli.refuses(*resume("--rounds", 2))
    assert runs.saved()[0].samples == run.samples


def test_resume_refuses_another_image(cli, memory):
    cli(*BENCH, "--rounds", 1)
    other = memory.mirror.manifest("zlib", name="other.yaml")
    assert "the image changed" in cli.refuses(*resume("--env", other))
    cli("bundle", "--env", other, "--output", "other.bundle")
    assert "the image changed" in cli.refuses(*resume("--bundle", "other.bundle"))
    memory.mirror.manifest("zlib")
    cli("lock", "--env", "env.yaml")
    assert "the image changed" in cli.refuses(*resume())


def test_resume_notices_an_edit_to_the_environments_own_suite(cli, memory):
    memory.mirror.manifest(more="suite: s.yaml\n")
    cli("bench", "--env", "env.yaml", "--rounds", 1)
    experiment.suite(a={"samples": 5}, b={})
    assert "the suite (a) changed" in cli.refuses(*resume())


def test_a_run_resumes_without_the_files_that_it_began_with(cli, memory, home):
    cli(*TWO_SIDED, "--rounds", 1)
    for name in ("env.yaml", "env.lock.json", "s.yaml", "x.yaml"):
        Path(name).unlink()
    cli("clean")
    cli(*resume("--rounds", 2))
    assert len(memory.jobs) == 2
    assert list(home.glob("images/*.tar"))


@pytest.mark.parametrize(
    ("began", "flags"),
    [
        ("", ["--only a", "--only a,b,c", "--backend qemu", "--vm current", "--quick"]),
        ("--only a --sides x.yaml", ["--only b", "--only a,b", "--label x"]),
    ],
)
def test_a_flag_that_contradicts_the_run_is_refused(cli, memory, began, flags):
    cli(*BENCH, "--rounds", 1, *began.split())
    [run] = runs.saved()
    for flag, dry in itertools.product(flags, [(), ("--dry",)]):
        refusal = cli.refuses(*resume("--rounds", 2, *flag.split(), *dry))
        assert f"{flag.split()[0]} contradicts" in refusal
    assert (runs.saved()[0].plan, runs.saved()[0].samples) == (run.plan, run.samples)


@pytest.mark.parametrize(
    ("began", "again"),
    [
        ("--only a --backend memory --vm current", "--only a --backend memory --vm current"),
        ("--only a,b", "--only b --only a"),
        ("", "--only a,b --backend memory"),
    ],
)
def test_repeating_the_runs_own_flags_is_fine(cli, memory, began, again):
    cli(*TWO_SIDED, "--rounds", 1, *began.split())
    cli(*resume(*TWO_SIDED[1:], "--rounds", 2, *again.split()))
    assert len(memory.jobs) == 2


def test_a_refused_resume_never_removes_the_run(cli, memory, monkeypatch):
    cli(*BENCH, "--rounds", 1)
    [run] = runs.saved()
    (run.folder / "boots/0001.json").unlink()
    monkeypatch.setattr(memory, "boot", lambda self, job: backends.named("absent"))
    cli.refuses(*resume())
    assert runs.saved()[0].samples == run.samples


@pytest.mark.needs("linux")
def test_a_strangers_run_cannot_append_to_our_files(cli, memory):
    cli(*BENCH, "--rounds", 1)
    runs.saved()[0].log_path(2).symlink_to(write("precious", "x").absolute())
    assert "symbolic link" in cli.refuses(*resume("--rounds", 2))


def test_a_run_that_the_first_release_left_unfinished_resumes(cli, memory, monkeypatch):
    """The release wrote this run on `local`. The in-memory backend plays that same machine."""
    shutil.copytree(RELEASED / "interrupted", "results")
    [stopped] = runs.saved()
    recorded = stopped.boots[1].fingerprint
    monkeypatch.setitem(backends.REGISTRY, "local", "tests.kit.memory:Memory")
    memory.facts = recorded
    memory.host_facts = lambda self: {"host.id": recorded["host.id"]}
    cli("build-env", "--bundle", RELEASED / "alpine.bundle")
    cli(*resume("--offline"))
    [run] = runs.saved()
    assert run.samples[: len(stopped.samples)] == stopped.samples
    assert sorted(booted(memory)) == [("one", "slow")] * 2 + [("two", "slow")] * 2
    report = cli("compare", "--format", "json").json()
    assert [(side["name"], side["rounds"]) for side in report["sides"]] == [("one", 3), ("two", 3)]
    assert report["comparisons"][0]["ratio"] == pytest.approx(2)


def test_a_suite_that_is_named_now_must_match_and_the_environments_own_is_ignored(cli, memory):
    memory.mirror.manifest(more="suite: s.yaml\n")
    cli("bench", "--env", "env.yaml", "--suite", write("mine.yaml", Path("s.yaml").read_bytes()))
    experiment.suite(a={"samples": 5}, b={})
    assert "the suite (a) changed" in cli.refuses(*resume("--suite", "s.yaml"))
    Path("mine.yaml").unlink()
    cli(*resume())


def test_resume_notices_an_edit_to_the_default_environment(cli, memory):
    memory.mirror.manifest(name="envs/alpine.yaml")
    cli("bench", "--suite", "s.yaml", "--rounds", 1)
    memory.mirror.manifest("zlib", name="envs/alpine.yaml")
    cli("lock")
    assert "the image changed" in cli.refuses(*resume())


def test_resume_with_no_value_takes_the_latest_unfinished_run(cli, memory):
    for stop in (2, 3, 99):
        experiment.before_sample(memory, stop, experiment.ctrl_c)
        cli(*BENCH, status=0 if stop == 99 else 130)
    for expected in ([1, 9, 9], [9, 9, 9]):
        cli("bench", "--resume")
        assert [len(run.samples) for run in runs.saved()] == expected
    assert "no unfinished run" in cli.refuses("bench", "--resume")
