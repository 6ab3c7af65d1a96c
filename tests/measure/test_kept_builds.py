"""Builds are kept between runs, for as long as nothing that could change them does."""

import json
import shutil

import pytest

from tests.kit import experiment, git, runs, write

FLAGS = ("--env", "env.yaml", "--work", "project", "--command", "x", "--build", "compile")
BENCH = ("bench", *FLAGS, "--rounds", 1)


@pytest.fixture(autouse=True)
def project():
    write("project/file", "1")


def built(memory):
    """The sides that were built since the last call."""
    return [side for side, first, *_ in experiment.booted(memory) if first.startswith("build")]


def archives(home):
    return [home / "store" / record["archive"] for record in records(home)]


def records(home):
    return [json.loads(path.read_text()) for path in home.glob("builds/*.json")]


def test_only_what_can_change_a_build_makes_it_run_again(cli, memory, monkeypatch):
    def builds_with(*flags, script="compile"):
        cli("bench", *FLAGS[:-1], script, "--rounds", 1, *flags)
        return bool(built(memory))

    assert builds_with()
    assert not builds_with("--label", "other", "--before", "make clean")
    assert builds_with(script="compile -O2")
    experiment.sides(one={"env": {"CFLAGS": "-O3"}})
    assert builds_with("--sides", "x.yaml")
    experiment.sides(one={"vm": {"processors": 7}})
    assert builds_with("--sides", "x.yaml")
    memory.facts["kernel.release"] = "7.0"
    assert builds_with()
    memory.host_facts = lambda _: {"host.id": "h", "host.cpu": "newer"}
    assert builds_with()
    write("project/file", "2")
    assert builds_with()


@pytest.mark.needs("git")
def test_a_search_uses_the_builds_of_a_comparison_until_a_stamp_changes(cli, memory, monkeypatch):
    git.isolate(monkeypatch)
    repo = git.Repo("project")
    first, last = (repo.commit({"file": text}) for text in "12")
    cli(*BENCH, "--git", first, "--git", "main")
    assert len(built(memory)) == 2
    assert "Using the kept build" in cli("bisect", *FLAGS, "--git", f"{first}..main").err
    assert not built(memory)
    repo.git("tag", "v2", last)
    cli(*BENCH, "--git", first, "--git", "main")
    assert built(memory) == ["main"]


@pytest.mark.parametrize("fault", ["damaged", "deleted", "record"])
def test_a_faulty_build_is_made_again(cli, memory, home, fault):
    cli(*BENCH)
    [archive], [record] = archives(home), home.glob("builds/*")
    if fault == "deleted":
        archive.unlink()
    else:
        (record if fault == "record" else archive).write_text("{")
    cli(*BENCH)
    cli(*BENCH)
    assert len(built(memory)) == 2


def test_clean_unused_keeps_a_build_while_a_run_that_used_it_exists(cli, memory, home):
    cli(*BENCH)
    cli(*BENCH)
    [archive] = archives(home)
    for run in runs.saved():
        assert "the build" not in cli("clean", "--unused").words
        assert archive.exists()
        shutil.rmtree(run.folder)
    assert f"the build sha256:{archive.name}" in cli("clean", "--unused").words
    assert not (archive.exists() or records(home))


@pytest.mark.parametrize("flags", [(), ("--all", "--yes")])
def test_clean_removes_builds(cli, memory, home, flags):
    cli(*BENCH)
    [archive] = archives(home)
    assert archive.name in cli("clean", "--dry").err
    cli("clean", *flags)
    assert not (archive.exists() or records(home))


def test_a_build_with_a_secret_is_made_by_every_command(cli, memory, home):
    experiment.sides(one={"env": {"API_TOKEN": "MADEUP-token"}})
    cli(*BENCH, "--sides", "x.yaml")
    cli("bench", "--resume", runs.saved()[0].folder, "--rounds", 2)
    assert built(memory) == ["one", "one"]
    assert not records(home)


@pytest.mark.needs("git", "namespaces")
def test_a_bundle_announces_the_history_and_a_guest_without_git_gets_none(cli, tiny, monkeypatch):
    git.isolate(monkeypatch)
    git.Repo("project").commit({})
    flags = "--env", "env.yaml", "--work", "project", "--git", "HEAD", "--rounds", 1
    cli("bench", *flags, "--command", "test ! -e .git")
    bundle = "bundle", "--run", runs.saved()[0].folder
    assert "e-mail" not in cli(*bundle, "--output", "a").err
    assert "e-mail addresses" in cli(*bundle, "--output", "b", "--with-work").err
