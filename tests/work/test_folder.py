"""What is taken from a folder of the user's, and what is left out."""

import os
import shutil
from pathlib import Path

import pytest

from tests.kit import ROOT, experiment, runs, write
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.report import FORMATS
from twinbench.work.folder import Reason, describe_left_out, walk


def taken(top=".", **options):
    return [entry.name for entry in walk(Path(top), **options).entries]


def left_out(top="."):
    return dict(walk(Path(top)).left_out)


def test_a_name_that_twinbench_also_uses_is_not_enough_to_leave_a_file_out():
    mine = {
        "api.yaml": "title: demo\nbase: {alpine: 3}\n",
        "bench.yml": "benchmarks:\n  - name: a list, so it is another tool's\n",
        "envs/prod.lock.json": '{"format": 1, "image": {}}',
        "git.bundle": "# v2 git bundle\n",
        "node_modules/x/index.js": "",
        "post.md": "# My post\n\n### Typical value, and the range of all samples\n",
        "results/results.go": "package results",
        "results/x/run.json": '{"format": 1, "id": "x"}',
        "target/CACHEDIR.TAG": "without the signature",
        "venv/pyvenv.cfg": "a sample, with no programs beside it",
    }
    for name, text in mine.items():
        write(name, text)
    assert taken() == list(mine)
    assert not left_out()


def test_version_control_and_caches_are_left_out_and_listed():
    for name in (".git/HEAD", "sub/.git", "sub/__pycache__/a.pyc", "sub/a.py", "Thumbs.db"):
        write(name, "x")
    write("py/pyvenv.cfg", "")
    write("py/Scripts/python.exe", "")
    write("target/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n")
    assert taken() == ["sub/a.py"]
    assert describe_left_out(walk(Path()).left_out, "here").splitlines()[1:] == [
        "    version control: .git/, sub/.git",
        "    caches: Thumbs.db, py/, sub/__pycache__/, target/",
    ]


def test_whatever_twinbench_writes_is_known_under_any_name(cli, memory, monkeypatch):
    monkeypatch.setenv("TWINBENCH_HOME", "state")
    experiment.suite(a={})
    experiment.sides()
    cli("init")
    cli(*experiment.TWO_SIDED, "--results", "out/deep")
    marked = [form for form in FORMATS if form != "folded"]  # speedscope refuses any other line
    for form, suffix in zip(marked, ("txt", "md", "html", "json", "csv", "txt"), strict=True):
        cli("compare", "--results", "out/deep", "--format", form, "--output", f"{form}.{suffix}")
    write("powershell.txt", Path("text.txt").read_text("utf-8").encode("utf-16"))
    for command, name in [("build-env", "a.tar"), ("build-env", "a.wsl"), ("bundle", "b")]:
        cli(command, "--env", "env.yaml", "--output", name)
    cli("sbom", "--env", "env.yaml", "--output", "parts.json")
    Path("env.lock.json").rename("pins.json")
    shutil.copytree(runs.saved("out/deep")[0].folder, "baseline")
    write("out/notes.txt", "mine")
    assert taken() == ["out/notes.txt"]
    assert set(left_out().values()) == {Reason.TWINBENCH}
    assert {"state/", "out/deep/", "baseline/"} < left_out().keys()


@pytest.mark.parametrize(
    "second", [{"image": "b"}, {"facts": {"*": {"host.id": "other"}}}], ids=["forced", "two hosts"]
)
def test_a_report_is_known_however_it_opens(cli, second):
    made = [runs.make({"a": [1, 1, 1], "b": [2, 2, 2]}, **options) for options in ({}, second)]
    named = [f"--run={run.folder}" for run in made]
    for name in ("r.txt", "r.md", "r.csv", "r.json", "r.html"):
        cli("compare", *named, "--force", "--output", name)
    assert taken() == [""]


@pytest.fixture
def outputs(cli, memory):
    """What each command prints, by a name that a user may save it under."""
    experiment.suite(a={})
    experiment.sides(**{"旧": {"env": {"V": 1}}, "new": {"env": {"V": 2}}})
    found = {"bench.log": cli(*experiment.TWO_SIDED).out, "list": cli("list").out}
    found["list.txt"] = cli("list", "--format", "json").out
    explain = "explain", "--run", runs.saved()[0].folder
    for command in ("compare",), explain, ("bisect", *experiment.TWO_SIDED[1:]):
        for form, suffix in zip(FORMATS, ("txt", "md", "html", "json"), strict=False):
            found[f"{command[0]}.{suffix}"] = cli(*command, "--format", form).out
    return found


def test_every_commands_output_is_known_however_a_shell_saves_it_unless_it_is_quoted(outputs):
    for name, text in outputs.items():
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp936"):
            write(f"out/{encoding}-{name}", text.replace("\n", "\r\n").encode(encoding))
        write(f"out/reworded-{name}", text.replace("slower", "worse").replace("Against", "Of"))
        write(f"out/before-{name}", f"My notes\n\n{text}")
        if not text.startswith("{"):
            write(f"out/after-{name}", f"{text}\nMy notes\n")
    assert taken("out") == sorted(p.name for p in Path("out").glob("[ab]*-*"))


def test_a_report_from_before_the_mark_is_still_left_out_so_its_lock_stays_fresh():
    saved = ROOT / "tests/fixtures/unmarked"
    assert len(left_out(saved)) == 6
    assert taken(saved) == [""]


@pytest.mark.parametrize(
    "text", ["name: a\rbase:\r  alpine: 3", "---\n'base': # note\n\n  {debian: bookworm}\n"]
)
def test_a_manifest_is_known_however_it_is_typed(text):
    write("a.yml", text)
    assert left_out() == {"a.yml": Reason.TWINBENCH}


def test_every_shipped_manifest_suite_and_sides_file_is_known():
    assert taken(ROOT / "envs") == ["wslconfig.j2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_ignore_file_leaves_out_and_takes_back(encoding):
    for name in ("app/a.log", "app/keep.log", "app/数据/big", "app/.git/HEAD", "app/sub/b.log"):
        write(name, "x")
    write(".twinbenchignore", "# logs\r\n*.log\r\n./app/数据/\r\n!keep.log\r\n".encode(encoding))
    write("app/.twinbenchignore", "!.git\n!sub/*.log\n")
    assert taken("app", root=Path()) == [".git/HEAD", "keep.log", "sub/b.log"]
    assert "a.log" in taken("app")
    assert left_out()["app/数据/"] is Reason.IGNORED


@pytest.mark.parametrize("pattern", ["data\\big", "data\\*.log", "data\\"])
def test_a_windows_path_in_the_ignore_file_is_refused(pattern):
    write(".twinbenchignore", f"ok\n{pattern}\n")
    with pytest.raises(TwinbenchError, match=r"twinbenchignore:2: .* is not a pattern"):
        taken()


@pytest.mark.needs("linux")
def test_links_are_not_followed_and_empty_folders_stay():
    Path("a/empty").mkdir(parents=True)
    Path("loop").symlink_to(".")
    Path("nowhere").symlink_to("/opt/absent")
    os.mkfifo("pipe.json")
    found = walk(Path())
    assert [(entry.name, entry.kind, entry.link) for entry in found.entries] == [
        ("a/empty", Kind.FOLDER, ""),
        ("loop", Kind.SYMLINK, "."),
        ("nowhere", Kind.SYMLINK, "/opt/absent"),
    ]
    assert found.left_out == [("pipe.json", Reason.SPECIAL)]


def test_the_walk_stops_just_past_the_limit():
    for number in range(9):
        write(f"{number % 3}/{number}", "")
    assert len(taken(most=4)) == 5
