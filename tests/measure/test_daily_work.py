"""Commits, commands and sweeps as sides, on the in-memory backend."""

import re
from pathlib import Path

import pytest

import twinbench
from tests.kit import cli as commands
from tests.kit import experiment, git, runs, write

BENCH = ("bench", "--env", "env.yaml")
ONE = (*BENCH, "--command", "x")


@pytest.fixture(autouse=True)
def _memory(memory, monkeypatch):
    git.isolate(monkeypatch)


def side_names():
    return [side.name for side in runs.saved()[-1].plan.sides]


def verdicts(cli):
    rows = cli("compare", "--format", "json").json()["comparisons"]
    return [(row["benchmark"], row["side"], row["verdict"]) for row in rows]


def test_several_commands_are_sides_of_one_row(cli, memory):
    experiment.answer(memory, lambda side, row: float(len(side.command)))
    cli(*BENCH, "--command", "ab", "--command", "abcd")
    report = cli("compare", "--format", "json").json()
    [row] = report["comparisons"]
    assert side_names() == ["ab", "abcd"]
    assert (row["benchmark"], row["side"], row["verdict"]) == ("command", "abcd", "slower")
    assert row["ratio"] == pytest.approx(2, abs=0.005)
    assert [one["run"] for one in report["commands"]] == ["ab", "abcd"]
    assert report["reproduce"] == ["twinbench bench --env env.yaml --command ab --command abcd"]
    assert {len(job.sides) for job in memory.jobs} == {2}
    cli(*BENCH, "--command", "ab", "--command", "abcd", "--name", "<旧>", "--name", "new")
    assert side_names() == ["<旧>", "new"]
    assert "<旧>" not in cli("compare", "--format", "html").out


def test_with_other_sides_the_commands_are_rows(cli, memory):
    cli(*BENCH, "--command", "a 1", "--command", "b", "--vary", "V=1,2")
    assert verdicts(cli) == [("a 1", "V=2", "slower"), ("b", "V=2", "slower")]
    assert [item.run for item in memory.jobs[0].benchmarks] == ["a 1", "b"]


def test_two_sweeps_give_every_combination(cli):
    cli(*ONE, "--vary", "processors=1,2", "--vary", "V=1,3")
    row = cli("compare", "--format", "json").json()["comparisons"][-1]
    assert (row["side"], row["verdict"]) == ("processors=2 V=3", "slower")
    assert row["ratio"] == pytest.approx(3, abs=0.05)
    sides = runs.saved()[0].plan.sides
    assert [(side.name, side.vm["processors"], side.env) for side in sides] == [
        (f"processors={count} V={value}", count, {"V": value}) for count in (1, 2) for value in "13"
    ]
    assert 'class="curves"' in cli("compare", "--format", "html").out


@pytest.mark.parametrize(
    ("flags", "output"),
    [
        (("--vary", "GOGC"), "two or more values"),
        (("--vary", "GOGC=1"), "two or more values"),
        (("--vary", "GOGC=1,,2"), "two or more values"),
        (("--vary", "GOGC=1,1"), "a value twice"),
        (("--vary", "memory=1GB,1024MB"), "a value twice"),
        (("--vary", "processors=1,many"), "many"),
        (("--vary", "procesors=1,2"), "Did you mean 'processors'"),
        (("--vary", "a b=1,2"), "a variable's name"),
        (("--vary", "A=1,2", "--vary", "A=3,4"), "a key twice"),
        (("--vary", "A=1,2,3,4,5,6", "--vary", "B=1,2,3,4,5,6"), "36 sides"),
        (("--name", "a", "--name", "b"), "once for each --command"),
        (("--same-output",), "needs several sides"),
        (("--git", "HEAD", "--work", "a", "--work", "b"), "where the repository is"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_built(cli, flags, output):
    assert output in cli.refuses(*ONE, *flags)
    assert not Path("env.lock.json").exists()


def test_a_sweep_that_a_benchmark_would_override_is_refused(cli):
    experiment.suite(a={"sizes": {"LOOPS": 5}})
    assert "the benchmark a sets LOOPS" in cli.refuses(*experiment.BENCH, "--vary", "LOOPS=1,2")


def test_a_sweep_over_a_sides_file_resumes_unless_that_was_edited(cli):
    experiment.sides()
    cli(*ONE, "--sides", "x.yaml", "--vary", "W=1,2", "--rounds", 1)
    assert side_names() == ["old W=1", "old W=2", "new W=1", "new W=2"]
    again = "bench", "--resume", runs.saved()[0].folder, "--rounds", 2
    cli(*again)
    assert "--vary contradicts" in cli.refuses(*again, "--vary", "W=1,3")
    experiment.sides(old={}, new={})
    assert "settings changed" in cli.refuses(*again)


def test_by_default_it_stops_when_settled_and_long_commands_still_get_three_rounds(
    cli, memory, monkeypatch
):
    cli(*ONE, "--vary", "V=1,2")
    budget = runs.saved()[0].plan.budget
    assert (budget.seconds, len(memory.jobs)) == (60, 3)
    monkeypatch.setattr("twinbench.measure.sampler.seconds_spent", lambda boots: 100 * len(boots))
    cli(*ONE, "--vary", "V=1,2")
    assert verdicts(cli) == [("command", "V=2", "slower")]
    cli(*ONE, "--vary", "V=1,2", "--time", "60s")
    assert verdicts(cli) == [("command", "V=2", "too-few-rounds")]


def test_the_default_time_grows_with_the_number_of_sides(cli, memory):
    cli(*ONE, "--vary", "V=1,2,3,4,5")
    assert runs.saved()[0].plan.budget.seconds == 150


@pytest.fixture
def repo():
    made = git.Repo("project")
    made.commit({"cost": "1"}, "First")
    made.git("tag", "v1")
    return made


def cost_by_commit(memory, repo, costs):
    def value(side, row):
        return costs[next((full for full in costs if full.startswith(side.work.commit or "x")), "")]

    experiment.answer(memory, value)


@pytest.mark.needs("git")
def test_commits_and_the_working_tree_are_sides_and_the_checkout_is_left_alone(cli, memory, repo):
    first, second = repo.git("rev-parse", "HEAD"), repo.commit({"cost": "2"})
    write("project/cost", "3")
    cost_by_commit(memory, repo, {first: 1.0, second: 2.0, "": 3.0})
    before = commands.files_under("project")
    output = cli(*ONE, "--work", "project", "--git", "v1", "--git", "HEAD", "--git", ".").words
    assert side_names() == ["v1", "HEAD", "."]
    report = cli("compare", "--format", "json").json()
    row = report["comparisons"][0]
    assert (row["side"], row["verdict"], row["ratio"]) == ("HEAD", "slower", pytest.approx(2))
    [work] = [item["values"] for item in report["differences"] if item["field"] == "work"]
    assert (work["v1"], work["HEAD"]) == (f"commit {first[:7]}", f"commit {second[:7]}")
    assert report["summary"] in output
    assert len({side.work.content for side in runs.saved()[0].plan.sides}) == 3
    assert commands.files_under("project") == before
    done = twinbench.bench(env="env.yaml", command="x", work="project", git=["main", "HEAD"])
    assert done.comparison.notes == [
        f"Every side has the same files, those of commit {second[:7]}."
    ]


def test_a_bundle_repeats_commands_as_sides(cli):
    cli(*BENCH, "--command", "a", "--command", "b", "--same-output")
    cli("bundle", "--run", runs.saved()[0].folder, "--output", "shared")
    cli("bench", "--bundle", "shared")
    again = runs.saved()[-1].plan
    assert ([side.command for side in again.sides], again.options.same_output) == (["a", "b"], True)
    assert "not clear which to run" in cli.refuses("bench", "--bundle=shared", "--vary=V=1,2")


@pytest.mark.needs("git")
def test_a_bad_repository_or_ref_is_refused_before_anything_is_built(cli, repo):
    assert "not in a git repository" in cli.refuses(*ONE, "--git", "HEAD")
    assert "v2" in cli.refuses(*ONE, "--work", "project", "--git", "v1", "--git", "v2")
    old = repo.git("rev-parse", "HEAD")
    repo.commit({"cost": "2"})
    repo.clone("shallow", "--depth", "1")
    searching = "bisect", *ONE[1:], "--work", "shallow", "--git", f"{old}..HEAD"
    assert "shallow" in cli.refuses(*searching)
    assert not Path("env.lock.json").exists()


@pytest.mark.needs("git")
@pytest.mark.parametrize(("broken", "untested"), [((), ()), ((0, 8), ()), ((10,), (10,))])
def test_bisect_names_the_commit_and_skips_those_that_do_not_build(
    cli, memory, repo, broken, untested
):
    hashes = [repo.git("rev-parse", "HEAD")]
    hashes += [repo.commit({"cost": str(-n)}, f"Change <{n}>") for n in range(1, 17)]
    shorts = [one[:7] for one in hashes]

    def value(side, row):
        place = shorts.index(side.name)
        is_failing = row.startswith("build") and place in broken
        return "it exited with status 2" if is_failing else 1.0 + (place >= 11)

    experiment.answer(memory, value)
    flags = "--work", "project", "--git", "v1..HEAD", "--build", "compile"
    output = cli("bisect", *ONE[1:], *flags).words
    [run] = runs.saved()
    report = cli("bisect", "--resume", run.folder, "--format", "json").json()
    [change] = report["changes"]
    assert (change["first_changed"], change["untested"]) == (
        shorts[11],
        [shorts[place] for place in untested],
    )
    assert set(report["skipped"]) == {shorts[place] for place in broken}
    assert (shorts[11] in output, "Change <11>" in output) == (True, True)
    assert ("one of the 2 commits" in output) == bool(untested)
    assert len(run.plan.sides) <= 6 + len(broken)
    builds = [job.side.name for job in memory.jobs if job.benchmarks[0].run == "compile"]
    assert len(builds) == len(set(builds))


@pytest.mark.needs("git")
def test_a_build_that_works_at_neither_end_is_an_error(cli, memory, repo):
    for number in range(5):
        repo.commit({"cost": f"-{number}"})
    experiment.answer(memory, lambda side, row: "it exited with status 2")
    flags = "--work", "project", "--git", "v1..HEAD", "--build", "compile"
    assert re.match(r"the build of \w+ failed", cli.refuses("bisect", *ONE[1:], *flags))
    assert len(memory.jobs) == 2
