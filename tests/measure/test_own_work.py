"""`--command`, `--work` and `sysctl`, on the in-memory backend."""

import shutil
from pathlib import Path

import pytest

import twinbench
from tests.kit import cli as commands
from tests.kit import experiment, runs, write
from tests.kit import memory as in_memory
from tests.kit.experiment import BENCH, TWO_SIDED

ENV = ("bench", "--env", "env.yaml")
COMMAND = (*ENV, "--command", "./build -j2")
BOTH = (*COMMAND, "--work", "old", "--work", "new")


@pytest.fixture(autouse=True)
def folders(memory):
    """A sample takes a second for each file of the side's work."""
    for name in ("old/a", "new/a", "new/b"):
        write(name, "text")
    experiment.answer(memory, lambda side, row: float(side.work.files if side.work else 0.5))


def named_runs():
    return [word for run in runs.saved() for word in ("--run", run.folder)]


def works_booted(memory):
    jobs, memory.jobs[:] = list(memory.jobs), []
    return {(work.name, work.files) for job in jobs for work in job.work_copies().works()}


def test_two_folders_are_two_sides_and_the_report_says_what_ran(cli):
    before = commands.files_under("old", "new")
    cli(*BOTH, "--before", "./clean")
    report = cli("compare", "--format", "json").json()
    [row] = report["comparisons"]
    assert (row["baseline"], row["side"], row["ratio"]) == ("old", "new", pytest.approx(2))
    assert [(item["field"], item["kind"]) for item in report["differences"]] == [
        ("work", "setting")
    ]
    assert [(item["run"], item["before"]) for item in report["commands"]] == [
        ("./build -j2", "./clean")
    ]
    assert report["reproduce"] == [
        "twinbench bench --env env.yaml --work old --work new --command './build -j2' "
        "--before ./clean --rounds 3"
    ]
    assert report["setup"]["work"].startswith("old (1 file, ")
    assert commands.files_under("old", "new") == before


def test_the_python_interface_has_the_same_keywords():
    done = twinbench.bench(env="env.yaml", command="x", before="y", work=[Path("old"), "new"])
    assert done.comparison.comparisons[0].verdict == "slower"
    with pytest.raises(twinbench.TwinbenchError, match="is not a command"):
        twinbench.bench(env="env.yaml", command=[["make", "-j2"]], work="old")


def test_folders_of_one_name_get_distinct_sides(cli):
    write("a/src/f", "1")
    write("b/src/f", "2")
    cli(*COMMAND, "--work", "a/src", "--work", "b/src/", "--work", "a/src", "--rounds", 1)
    assert [side.name for side in runs.saved()[0].plan.sides] == ["a/src", "b/src", "a/src (2)"]


def test_under_time_the_folders_share_each_boot_and_alternate(cli, memory):
    cli(*BOTH, "--time", "20s")
    assert {tuple(side.name for side in job.sides) for job in memory.jobs} == {("old", "new")}
    turns = [turn for job in memory.jobs for turn in job.turns["command"]]
    assert {tuple(turn) for turn in turns} == {(0, 1), (1, 0)}


def test_a_second_run_after_an_edit_compares_with_the_first_and_names_the_edit(cli):
    cli(*COMMAND, "--work", "old")
    lock = Path("env.lock.json").read_bytes()
    write("old/a", "edited")
    write("old/src/new.c", "")
    output = cli(*COMMAND, "--work", "old").words
    report = cli("compare", "--format", "json").json()
    [row], [difference] = report["comparisons"], report["differences"]
    assert (row["baseline"], row["side"], row["verdict"]) == ("1", "1, edited", "slower")
    assert (row["ratio"], difference["field"]) == (pytest.approx(2), "work")
    assert [value.split()[0] for value in difference["values"].values()] == ["old", "old"]
    assert report["summary"] in output
    assert "Edited from '1' to '1, edited': a and src/new.c." in output
    assert "src/new.c" in cli("compare").out
    assert Path("env.lock.json").read_bytes() == lock
    assert not any(b"new.c" in data for data in commands.files_under("results").values() if data)


def test_an_edit_together_with_an_upgrade_compares_only_by_force(cli, memory):
    cli(*COMMAND, "--work", "old")
    write("old/a", "edited")
    memory.facts["model.version"] = "2"
    assert "the work differs (old, " in cli(*COMMAND, "--work", "old").words
    assert "the work differs" in cli.refuses("compare", *named_runs())
    forced = cli("compare", *named_runs(), "--force", "--format", "json").json()
    assert "the work differs" in forced["forced"][0]


def test_the_same_work_compares_across_an_upgrade_from_inside_the_folder(cli, memory):
    cli(*COMMAND, "--work", ".")
    memory.facts["model.version"] = "2"
    cli(*COMMAND, "--work", ".")
    report = cli("compare", "--format", "json").json()
    assert [(row["baseline"], row["side"]) for row in report["comparisons"]] == [("1", "2")]


@pytest.mark.parametrize(
    ("labels", "version", "compares"), [("ab", "1", True), ("ab", "2", False), ("aa", "1", False)]
)
def test_other_work_compares_only_as_the_one_chosen_difference(
    cli, memory, labels, version, compares
):
    cli(*COMMAND, "--work", "old", "--label", labels[0])
    memory.facts["model.version"] = version
    cli(*COMMAND, "--work", "new", "--label", labels[1])
    cli("compare", *named_runs(), status=0 if compares else 2)


def test_repeated_runs_of_two_folders_pool(cli):
    cli(*BOTH)
    cli(*BOTH)
    report = cli("compare", *named_runs(), "--format", "json").json()
    assert [(side["name"], side["rounds"]) for side in report["sides"]] == [("old", 6), ("new", 6)]


def test_a_sides_work_wins_over_a_benchmarks_and_that_over_the_suites(cli, memory):
    write("s.yaml", "work: old\nbenchmarks:\n  a: x\n  b: {run: x, work: new}\n")
    write("third/c", "c")
    write("conf/x.yaml", "sides:\n  plain: {}\n  own: {work: ..\\third}\n")
    cli(*BENCH, "--sides", "conf/x.yaml", "--rounds", 1)
    copies = memory.jobs[0].work_copies()._used
    assert [[w.name for w in used] for used in copies.values()] == [["old", "new"], ["third"] * 2]
    saved = "".join(path.read_text("utf-8") for path in runs.saved()[0].folder.glob("*.json"))
    assert Path.cwd().parent.name not in saved


def test_only_the_rows_of_an_edited_folder_are_left_out(cli):
    write("s.yaml", "benchmarks:\n  a: {run: x, work: old}\n  b: {run: x, work: new}\n")
    cli(*BENCH, "--label", "first")
    write("new/a", "edited")
    cli(*BENCH, "--label", "second")
    rows = cli("compare", "--format", "json").json()["comparisons"]
    assert [row["benchmark"] for row in rows if row["ratio"]] == ["a"]


def _with_work(way):
    write(
        "s.yaml",
        ("work: old\n" if way == "suite" else "") + "benchmarks: {a: {run: x, samples: 3}}\n",
    )
    experiment.sides(a={"work": "old"} if way == "side" else {}, b={"env": {"V": 1}})
    return (*TWO_SIDED, *(("--work", "old") if way == "flag" else ()), "--rounds", 1)


@pytest.mark.parametrize("way", ["flag", "side", "suite"])
def test_a_resumed_run_keeps_its_own_copy(cli, memory, way):
    cli(*_with_work(way))
    write("old/added", "text")
    output = cli("bench", "--resume", runs.saved()[0].folder, "--rounds", 2).err
    assert "old as it was when the run began" in output
    assert works_booted(memory) == {("old", 1)}
    assert len(runs.saved()[0].boots) == 4


def test_resuming_refuses_other_work_and_takes_a_lost_copy_again(cli, home):
    cli(*COMMAND, "--work", "old", "--rounds", 1)
    [run] = runs.saved()
    resume = ("bench", "--resume", run.folder, "--rounds", 2)
    for flag, value in (("--work", "new"), ("--command", "other"), ("--before", "other")):
        assert f"{flag} contradicts" in cli.refuses(*resume, flag, value)
    (home / "store" / run.plan.sides[0].work.sha256).unlink()
    assert "copy of the folder 'old' is not in" in cli.refuses(*resume)
    cli(*resume, "--work", "old", "--command", "./build -j2")
    assert len(runs.saved()[0].boots) == 2


@pytest.mark.parametrize("way", ["flag", "side", "suite", "environment"])
def test_a_bundle_carries_the_work_to_an_empty_home(cli, memory, monkeypatch, tmp_path, way):
    if way == "environment":
        _with_work("suite")
        memory.mirror.manifest(more="suite: s.yaml\n")
        cli("bundle", "--env", "env.yaml", "--output", "b.bundle", "--with-work")
    else:
        cli(*_with_work(way))
        assert (
            "the folder 'old'"
            in cli("bundle", *named_runs(), "--output", "b.bundle", "--with-work").err
        )
    shutil.rmtree("old")
    works_booted(memory)
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "elsewhere"))
    cli("bench", "--bundle", "b.bundle", "--rounds", 1)
    assert works_booted(memory) == {("old", 1)}
    if way == "side":
        assert "differ in their work" in cli.refuses(
            "bench", "--bundle", "b.bundle", "--vm=current"
        )
    else:
        cli("bench", "--bundle", "b.bundle", "--rounds", 1, "--sides", "aa")
        assert works_booted(memory) == {("old", 1)}


@pytest.mark.parametrize("way", ["flag", "side", "suite"])
def test_the_work_that_a_bundle_lacks_is_given_again(cli, memory, monkeypatch, tmp_path, way):
    cli(*_with_work(way))
    cli("bundle", *named_runs(), "--output", "b.bundle")
    works_booted(memory)
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "elsewhere"))
    repeat = "bench", "--bundle", "b.bundle"
    assert "--work" in cli.refuses(*repeat)
    cli.refuses(*repeat, "--work", "new")
    cli(*repeat, "--work", shutil.move("old", "mine"))
    assert works_booted(memory) == {("old", 1)}
    assert [side.name for side in runs.saved()[1].plan.sides] == ["a", "b"]


def test_a_secret_reaches_no_report_or_log_and_is_not_repeated_as_its_mask(cli, memory):
    experiment.suite(a={})
    experiment.sides(old={}, new={"env": {"API_TOKEN": "hunter2hunter2"}})
    experiment.answer(memory, lambda side, row: 1.0 + len(side.env))
    cli(*TWO_SIDED)
    output = [
        cli("compare", "--format", form).out for form in ("text", "json", "html", "benchstat")
    ]
    output += cli("explain", *named_runs())[1:]
    assert all("API_TOKEN" in text and "hunter2" not in text for text in output)
    cli("bundle", "--run", runs.saved()[0].folder, "--output", "b.bundle")
    assert "needs API_TOKEN" in cli.refuses("bench", "--bundle", "b.bundle")


def test_explain_tells_the_work_from_a_sysctl(cli, memory):
    experiment.suite(a={})
    experiment.sides(a={"work": "old"}, b={"work": "new", "sysctl": {"vm/swappiness": 1}})
    experiment.answer(memory, lambda side, row: side.work.files * (3.0 if side.sysctl else 1.0))
    cli(*TWO_SIDED)
    found = cli("explain", *named_runs(), "--format", "json").json()["causes"]
    assert {cause["setting"]: cause["ratio"] for cause in found} == pytest.approx(
        {"work=new": 2, "sysctl.vm.swappiness=1": 3}
    )


def test_dry_counts_the_files_and_changes_nothing(cli, tmp_path):
    before = commands.files_under(tmp_path)
    output = cli(*BOTH, "--dry").err
    assert "run ./build -j2 in a copy of old (1 file) and of new (2 files) on old, new" in output
    assert "does not exist" in cli.refuses(*COMMAND, "--work", "absent", "--dry")
    assert commands.files_under(tmp_path) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--before", "x"), "--before needs --command"),
        (("--work", "old"), "--work needs something to run"),
        (("--command", " "), "is not a command"),
        (("--command", "x", "--suite", "standard"), "do not go together"),
        (("--command", "x", "--work", "old/a"), "is not a folder"),
        (("--command", "x", "--work", "old", "--work", "new", "--sides", "aa"), "with --sides"),
        (("--command", "x", "--work", "old", "--work", "new", "--label", "a"), "with --label"),
    ],
)
def test_flags_that_make_no_sense_are_refused(cli, flags, cause):
    assert cause in cli.refuses(*ENV, *flags)


@pytest.mark.parametrize("folder", ["../old", "/etc", "C:\\Users"])
def test_a_suite_cannot_name_a_folder_outside_its_own(cli, folder):
    write("theirs/s.yaml", f"work: {folder}\nbenchmarks: {{a: x}}\n")
    assert "s.yaml:1: work: " in cli.refuses(*ENV, "--suite", "theirs/s.yaml")


@pytest.mark.parametrize("name", ["swappiness", "vm/../../../etc/x", "vm.a b"])
def test_a_sysctl_needs_a_proper_name(cli, name):
    experiment.sides(a={"sysctl": {name: 1}})
    assert "is not a sysctl's name" in cli.refuses(*COMMAND, "--sides", "x.yaml")


@pytest.mark.parametrize(("shown", "status"), [("4096 16384", 0), ("4096 65536", 2)])
def test_a_sysctl_is_read_back(cli, memory, monkeypatch, shown, status):
    usual = in_memory._Records.fingerprint
    changed = {"sysctl.net.ipv4.tcp_wmem": shown}
    monkeypatch.setattr(in_memory._Records, "fingerprint", lambda self: usual(self) | changed)
    experiment.sides(a={"sysctl": {"net.ipv4.tcp_wmem": "4096\t0x4000"}})
    output = cli(*COMMAND, "--sides", "x.yaml", status=status).err
    assert ("asked for 4096 0x4000, the guest has 4096 65536" in output) == bool(status)
