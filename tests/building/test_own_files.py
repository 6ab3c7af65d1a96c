"""The user's files arrive whole in the image, and only an edit to them makes a lock stale."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.kit import ROOT, experiment, write
from tests.kit import cli as commands
from tests.kit.archives import read_tar
from twinbench.core import limits

ENV = ("--env", "env.yaml")
RELEASED = ROOT / "tests/fixtures/format1"


def image(cli):
    cli("build-env", *ENV, "--output", "../image.tar")
    return read_tar("../image.tar")


def below(folder, entries):
    return {name.removeprefix(folder) for name in entries if name.startswith(folder)}


def test_a_project_arrives_whole_and_measuring_in_it_leaves_the_lock_fresh(cli, memory):
    mine = {"api.yaml", "envs/a.py", "flake.lock.json", "results/results.go"}
    for name in (*mine, ".git/HEAD"):
        write(name, "x")
    memory.mirror.manifest(more="files: [.]\n")
    locking = cli("lock", *ENV)
    assert "version control: .git/" in locking.err
    assert below("work/", image(cli)) == {*mine, "envs", "results"}
    experiment.suite(a={})
    for results in ("results", "new/runs", "new/runs"):
        cli(*experiment.BENCH, "--results", results)
    cli("compare", "--output", "report.html")
    memory.mirror.manifest(more="files: [.]\nvm: {processors: 1}\n")
    assert cli("build-env", *ENV).last == locking.last

    write(".twinbenchignore", "api.yaml\n!.git\n")
    assert "/work/.git/HEAD, /work/api.yaml changed" in cli.refuses("build-env", *ENV)


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("{from: rootfs/., to: /}", "etc/demo.conf"),
        ("{from: 'rootfs\\.', to: /opt/}", "opt/etc/demo.conf"),
        ("{from: rootfs, to: /}", "rootfs/etc/demo.conf"),
        ("rootfs/.", "work/etc/demo.conf"),
        ("{from: ., to: /}", "rootfs/etc/demo.conf"),
    ],
)
def test_a_folders_contents_can_be_laid_over_another(cli, alpine, line, path):
    write("rootfs/etc/demo.conf", "5")
    Path("rootfs/tmp").mkdir()
    alpine.manifest(more=f"files: [{line}]\n")
    found = image(cli)
    assert found[path][1] == b"5"
    assert "etc/passwd" in found
    assert found["tmp"][0].mode == 0o1777


def test_an_empty_folder_arrives_and_a_clone_without_it_still_builds(cli, alpine):
    write("data/a", "x")
    Path("data/out").mkdir()
    alpine.manifest(more="files: [{from: data, mode: 600}]\n")
    info, _ = image(cli)["work/data/out"]
    assert (info.isdir(), info.mode) == (True, 0o755)
    Path("data/out").rename("data/other")
    assert "stale: /work/data/other changed" in cli.refuses("build-env", *ENV)
    Path("data/other").rmdir()
    cli("clean")
    assert "work/data/out" in image(cli)


@pytest.mark.needs("linux")
def test_links_stay_links_and_pull_no_host_file_in(cli, alpine, tmp_path):
    write("data/v2/n.txt", "5")
    secret = str(write(tmp_path / "secret", "hunter2"))
    links = {"current": "v2", "guest": "/work/data/v2", "n": "current/n.txt", "out": secret}
    for name, target in links.items():
        Path("data", name).symlink_to(target)
    alpine.manifest(more="files: [data]\n")
    assert f"their targets: data/out -> {secret}\n" in cli("lock", *ENV).err
    found = image(cli)
    assert {name: found[f"work/data/{name}"][0].linkname for name in links} == links
    assert b"hunter2" not in Path("../image.tar").read_bytes()
    Path("data/current").unlink()
    Path("data/current").symlink_to("v3")
    assert "/work/data/current changed" in cli.refuses("build-env", *ENV)
    alpine.manifest(more="files: [data/out]\n")
    assert "not a plain file in the manifest's folder" in cli.refuses("lock", *ENV)


@pytest.mark.parametrize(
    "names",
    [
        ["数据　一", "می\u200cخواهم", "Shot 1.02\u202fPM", "𱍐 100%41", "e\u0301"],
        pytest.param(
            ["12:30", "a\\b", "...", "caf\udce9 %41", "\udcd6\udcd0\udcce\udcc4"],
            marks=pytest.mark.needs("linux"),
        ),
    ],
    ids=["any host", "linux"],
)
def test_any_ordinary_name_arrives_also_through_a_bundle(cli, alpine, names):
    expected = {f"data/{name}/text": b"x" for name in names}
    expected |= {f"data/{name}/blob": b"\0" + os.fsencode(name) for name in names}
    for name, content in expected.items():
        write(name, content)
    alpine.manifest(more=f'files: [data, {{from: "data/{names[0]}", to: /named}}]\n')
    found = image(cli)
    assert {name: found[f"work/{name}"][1] for name in expected} == expected
    assert found["named/text"][1] == b"x"
    cli("bundle", *ENV, "--output", "a.bundle")
    cli("clean", "--all", "--yes")
    cli("build-env", "--bundle", "a.bundle", "--output", "again.tar")
    assert Path("again.tar").read_bytes() == Path("../image.tar").read_bytes()


@pytest.mark.needs("linux")
def test_a_name_with_a_control_character_is_refused_by_name(cli, alpine):
    write("data/Icon\r", "")
    alpine.manifest(more="files: [data]\n")
    assert "'data/Icon\\r' has a control character" in cli.refuses("lock", *ENV)


@pytest.mark.needs("linux")
def test_the_hosts_locale_does_not_change_a_name(cli, alpine):
    write("data/数据", "x")
    alpine.manifest(more="files: [data]\n")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert cli("lock", *ENV).last == commands.run("build-env", *ENV, env=ascii_only).last


def test_source_that_is_too_much_to_embed_gets_the_same_line_endings(cli, alpine, monkeypatch):
    monkeypatch.setattr(limits, "EMBEDDED_TOTAL_BYTES", 0)
    write("a.c", "int a;\r\n" * 40_000)
    alpine.manifest(more="files: [a.c]\n")
    assert image(cli)["work/a.c"][1] == b"int a;\n" * 40_000
    write("a.c", "int a;\n" * 40_000)
    cli("build-env", *ENV)


@pytest.fixture
def released(cli):
    """The first release wrote this folder's lock, and skipped half of its files."""
    cli("build-env", "--bundle", RELEASED / "alpine.bundle")
    shutil.copytree(RELEASED / "skipping", ".", dirs_exist_ok=True)
    return f"sha256:{json.loads(Path('env.lock.json').read_bytes())['image']['sha256']}"


def test_a_released_lock_stays_fresh_and_says_what_it_lacks(cli, released):
    before = Path("env.lock.json").read_bytes()
    Path("empty").mkdir()
    for command in ("build-env", "lock"):
        done = cli(command, *ENV)
        assert done.last == released
        assert (
            "lacks: api.yaml, empty (an empty folder), envs/prod.env, flake.lock.json, "
            "results/results.go, the use of go.work\n`twinbench lock --update" in done.err
        )
    assert Path("env.lock.json").read_bytes() == before
    cli("verify", *ENV)
    write("cache/entry", "the lock holds this file, though a new one would not")
    assert "stale: /opt/twinbench/gobench/app/cache/entry changed" in cli.refuses("build-env", *ENV)


def test_source_that_the_first_release_stored_with_crlf_is_no_edit(cli, alpine, monkeypatch):
    write("a.c", "int a;\r\n" * 40_000)
    alpine.manifest(more="files: [a.c]\n")
    with monkeypatch.context() as patch:
        patch.setattr("twinbench.work.file_content._SOURCE", ())
        cli("lock", *ENV)
    cli("clean", "--all", "--yes")
    assert image(cli)["work/a.c"][1] == Path("a.c").read_bytes()


@pytest.mark.needs("linux")
def test_a_plain_lock_takes_in_what_composer_1_can_hold_and_names_the_rest(cli, released):
    Path("copy.go").symlink_to("main.go")
    Path("latest").symlink_to("results")
    assert "lacks: latest (a link), the use of go.work\n" in cli("lock", *ENV).err
    assert json.loads(Path("env.lock.json").read_bytes())["composer"] == 1
    found = image(cli)
    assert {"api.yaml", "results/results.go"} < below("opt/twinbench/gobench/app/", found)
    assert found["opt/twinbench/gobench/app/copy.go"][1] == Path("main.go").read_bytes()
    write("api.yaml", "edited")
    assert "app/api.yaml changed" in cli.refuses("build-env", *ENV)
