"""Commits as work: their subfolder, repeating them from a bundle, and faults in a search."""

from pathlib import Path

import msgspec
import pytest

from tests.kit import experiment, git, runs, write
from twinbench.core.errors import BadValueError
from twinbench.model import search_plans
from twinbench.model.work import Work

pytestmark = pytest.mark.needs("git")
FLAGS = ("--env", "env.yaml", "--command", "x")
BENCH = ("bench", *FLAGS)
BISECT = ("bisect", *FLAGS, "--work", "project", "--git", "A..C")


@pytest.fixture(autouse=True)
def repo(memory, monkeypatch):
    """Has the commits A, B and C. The cost doubles in B."""
    git.isolate(monkeypatch)
    made, costs = git.Repo("project"), {}
    for tag, cost in (("A", 1.0), ("B", 2.0), ("C", 2.0)):
        costs[made.commit({"one/file": tag, "two/file": tag}, tag)[:7]] = cost
        made.git("tag", tag)
    experiment.answer(memory, lambda side, row: costs.get(side.work.commit, 2.0))
    return made


def refs(*names):
    return [word for name in names for word in ("--git", name)]


def search_report(cli, *flags):
    return cli("bisect", "--resume", runs.saved()[0].folder, "--format", "json", *flags).json()


def first_changed(report):
    [change] = report["changes"]
    return report["commits"][change["first_changed"]]["subject"], change["untested"]


@pytest.mark.parametrize("path", ["/etc", "..", "a/../..", "a//b", "a/", "./a", "a\nb", "a\0"])
def test_a_stored_subfolder_cannot_lead_out_of_the_copy(path):
    with pytest.raises(BadValueError):
        Work("name", "a" * 64, "a" * 64, 1, subfolder=path)


def test_the_current_folder_is_the_subfolder_unless_work_names_one(cli, monkeypatch):
    monkeypatch.chdir("project/one")
    for more in ((), ("--work", "../two"), ("--work", "..")):
        cli("bench", "--env", "../../env.yaml", "--command", "x", "--git", "A", *more)
    works = [run.plan.sides[0].work for run in runs.saved()]
    assert [work.subfolder for work in works] == ["one", "two", ""]
    assert len({work.sha256 for work in works}) == 1


def test_runs_in_different_subfolders_do_not_compare(cli):
    for folder, ref in (("one", "A"), ("two", "B"), ("two", "C")):
        cli(*BENCH, "--work", f"project/{folder}", "--git", ref)
    first, second, third = (("--run", run.folder) for run in runs.saved())
    assert "the work differs (project/one" in cli.refuses("compare", *first, *second)
    assert cli("compare", *second, *third, "--format", "json").json()["comparisons"]


def test_a_commit_without_the_subfolder_is_refused_and_a_search_skips_it(cli, repo, memory):
    costs = {repo.commit({"new/file": tag}, tag)[:7]: cost for tag, cost in (("D", 1), ("E", 2))}
    experiment.answer(memory, lambda side, row: float(costs[side.work.commit]))
    work = "--work", "project/new"
    assert "has no folder 'new'" in cli.refuses(*BENCH, *work, *refs("C", "HEAD"))
    assert "has no folder 'new'" in cli.refuses("bisect", *FLAGS, *work, "--git", "A..C")
    cli("bisect", *FLAGS, *work, "--git", "C..HEAD")
    report = search_report(cli)
    assert first_changed(report) == ("E", [])
    assert ["has no folder 'new'" in why for why in report["skipped"].values()] == [True]


@pytest.mark.parametrize("subfolder", ["one", ""])
def test_a_search_keeps_its_subfolder_when_resumed_elsewhere(cli, memory, monkeypatch, subfolder):
    results = Path("results").absolute()
    env = "--env", Path("env.yaml").absolute(), "--results", results
    experiment.before_sample(memory, 2, experiment.ctrl_c)
    monkeypatch.chdir(Path("project", subfolder))
    cli("bisect", *env, "--command", "x", "--git", "A..C", status=130)
    monkeypatch.chdir(results.parent / "project/two")
    cli("bisect", "--resume", "--results", results)
    assert [side.work.subfolder for side in runs.saved(results)[0].plan.sides] == [subfolder] * 3


@pytest.fixture(params=[(), ("--with-work",)])
def repeat(request, cli, monkeypatch, tmp_path):
    """The command with which a recipient repeats a run of A and C, in the subfolder `one`."""
    cli(*BENCH, "--work", "project/one", *refs("A", "C"), "--vary", "W=1,2")
    cli("bundle", "--run", runs.saved()[0].folder, "--output", "shared", *request.param)
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "recipient"))
    return "bench", "--bundle", "shared", "--results", "again"


@pytest.mark.parametrize("names", ["AB", "CA", "A", "ABC", "ACA"])
def test_a_bundle_refuses_other_commits_than_the_authors(cli, repeat, names):
    output = cli.refuses(*repeat, "--work", "project/one", *refs(*names))
    assert "not the author's work" in output
    assert runs.saved()[0].plan.sides[-1].work.commit in output
    assert not runs.saved("again")


def test_a_bundle_refuses_another_folder_than_the_authors(cli, repeat):
    write("other/file", "")
    assert "not the author's work" in cli.refuses(*repeat, "--work", "other")


def test_the_authors_commits_repeat_the_authors_sides_in_their_subfolder(cli, repeat):
    output = cli(*repeat, "--work", "project", *refs("HEAD~2", ".")).words
    theirs, ours = (runs.saved(name)[0].plan.sides for name in ("results", "again"))
    assert [side.settings() for side in ours] == [side.settings() for side in theirs]
    assert [side.work.subfolder for side in ours] == ["one"] * 4
    assert "ratios beside yours" in output


def test_checkouts_stand_in_for_commits_with_a_subfolder(cli, repo, repeat):
    repo.clone("old", "--branch", "A")
    cli(*repeat, "--work", "old", "--work", "project")
    theirs, ours = (runs.saved(name)[0].plan.sides for name in ("results", "again"))
    assert [(s.work.content, s.work.subfolder) for s in ours] == [
        (s.work.content, "one") for s in theirs
    ]


def test_own_work_in_a_bundles_image_is_not_set_beside_the_authors(cli, repeat):
    done = cli(*repeat, "--command", "x", "--work", "project", *refs("B", "C"))
    assert "ratios beside yours" not in done.words
    assert "the author's results are not shown" in done.err


def fail_in_b(memory, repo, step, cause):
    """Makes B fail in its build or its samples. Returns the function that ends that."""
    usual, short = memory.value, repo.git("rev-parse", "--short", "B")

    def value(side, row):
        return cause if side.name == short and row.startswith(step) else usual(side, row)

    experiment.answer(memory, value)
    return lambda: experiment.answer(memory, usual)


@pytest.mark.parametrize(
    ("step", "cause", "remedy"),
    [
        ("build", "the disk is full: it exited with status 1", "Free some disk space"),
        ("keep it", "the disk is full: it exited with status 1", "Free some disk space"),
        ("command", "the disk is full: it exited with status 1", "Free some disk space"),
        ("build", "it was killed", "out of memory"),
        ("build", "gcc: fatal error: Killed signal terminated program cc1", "out of memory"),
        ("build", "compile: signal: killed", "out of memory"),
        ("build", "ld: cannot write: Input/output error", "Check the host's disk"),
        ("build", "the guest stopped before its script had ended", "stopped answering"),
    ],
)
def test_a_fault_of_the_machine_stops_a_search_and_blames_no_commit(
    cli, memory, repo, step, cause, remedy
):
    mend = fail_in_b(memory, repo, step, cause)
    assert remedy in cli.refuses(*BISECT, "--build", "compile")
    assert not search_plans.load_bisect_plan(runs.saved()[0].folder).skipped
    mend()
    assert first_changed(cli("bisect", "--resume", "--format", "json").json()) == ("B", [])


def test_a_commit_that_did_not_build_is_tried_again_when_the_search_goes_on(cli, memory, repo):
    mend = fail_in_b(memory, repo, "build", 'a.c:3: error\n    3 | die("out of memory")')
    cli(*BISECT, "--build", "compile")
    assert first_changed(search_report(cli)) == ("C", [repo.git("rev-parse", "--short", "B")])
    mend()
    assert first_changed(search_report(cli, "--max-rounds", 1000)) == ("B", [])
    assert not search_report(cli)["skipped"]


def test_a_plan_larger_than_other_json_files_opens_again(cli):
    cli(*BISECT)
    [run] = runs.saved()
    plan = search_plans.load_bisect_plan(run.folder)
    skipped = {f"side {number}": "x" * 400 for number in range(45_000)}
    search_plans.save_bisect_plan(run.folder, msgspec.structs.replace(plan, skipped=skipped))
    assert (run.folder / search_plans.BISECT_FILE).stat().st_size > 16 * 2**20
    assert first_changed(search_report(cli)) == ("B", [])


def test_too_long_a_range_is_refused_before_anything_is_measured(cli, memory, repo, monkeypatch):
    monkeypatch.setattr("twinbench.core.limits.COMMITS", 2)
    output = cli.refuses(*BISECT)
    assert "has 3 commits, and the limit is 2" in output
    assert f"'{repo.git('rev-parse', '--short', 'B')}..C'" in output
    assert not memory.jobs
