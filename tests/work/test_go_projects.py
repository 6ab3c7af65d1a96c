"""Go modules that need other folders of the user's: `replace` and go.work."""

import subprocess
from pathlib import Path

import pytest

from tests.kit import go, write
from tests.kit.archives import read_tar
from twinbench.model import lock, suite_file

ENV = ("--env", "env.yaml")
MAIN = 'package main\n\nimport "example.com/lib"\n\nfunc main() { println(lib.N) }\n'


def library(folder):
    """It needs the module on the proxy."""
    go.app(folder)
    Path(folder, "main.go").unlink()
    write(f"{folder}/go.mod", f"module example.com/lib\ngo 1.19\nrequire {go.MODULE} v1.0.0\n")
    write(f"{folder}/lib.go", f'package lib\n\nimport "{go.MODULE}"\n\nvar N = greet.Hello()\n')


def replacing(folder, stand_in):
    go.app(folder)
    more = f"require example.com/lib v0.0.0\nreplace example.com/lib => {stand_in} // local\n"
    write(f"{folder}/go.mod", Path(folder, "go.mod").read_text() + more)
    write(f"{folder}/main.go", MAIN)


def workspace(folder):
    """Only go.work tells the program where its library is."""
    library(f"{folder}/lib")
    write(f"{folder}/cmd/go.mod", "module cmd.example\ngo 1.19\n")
    write(f"{folder}/cmd/main.go", MAIN)
    write(f"{folder}/go.work", "go 1.19\r\n\r\nuse (\r\n\t./cmd\r\n\t./lib\r\n)\r\n")


def projects():
    """Writes one module of each kind, and returns the manifest's line for them."""
    library("parent")
    replacing("parent/examples", "../")
    library("side by side/my lib")
    replacing("side by side/app", '"../my lib"')
    write("side by side/unrelated.txt", "x")
    go.app("itself")
    write("itself/go.mod", Path("itself/go.mod").read_text() + "replace example.com/old => .\n")
    workspace("space")
    modules = "parent/examples, side by side/app, itself, space/cmd, space"
    return f"modules: [{modules}]\n"


@pytest.fixture(autouse=True)
def proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("GOPROXY", go.proxy(tmp_path / "proxy").as_uri())


@pytest.mark.needs("go")
def test_the_hosts_go_finds_every_package_of_each_kind_in_the_images_files(cli, alpine, tmp_path):
    """tests/real builds three of them in a guest."""
    alpine.manifest(more=projects())
    cli("build-env", *ENV, "--output", "image.tar")
    found = read_tar("image.tar")
    assert not [name for name in found if "unrelated" in name]
    for name, (_, content) in found.items():
        if name.startswith("opt/") and content is not None:
            write(tmp_path / name, content)
    builds = lock.load(Path("env.lock.json")).builds
    chosen = suite_file.load("standard").select(builds, quick=False, only=()).benchmarks[-5:]
    settings = f"export GOPROXY=off GOWORK=off GOFLAGS= GOCACHE={tmp_path}/cache"
    settings += " GOMODCACHE=/opt/twinbench/gomod GOTOOLCHAIN=local"
    for item in chosen:
        script = f"{settings}; {item.run.replace('build -a -o /dev/null', 'list -deps')}"
        listed = subprocess.check_output(
            script.replace("/opt/", f"{tmp_path}/opt/"), shell=True, text=True
        )
        assert go.MODULE in listed.split(), item.name


def test_an_edit_to_a_replacing_folder_makes_the_lock_stale(cli, alpine):
    library("lib")
    replacing("app", "../lib")
    alpine.manifest(more="modules: [app]\n")
    cli("lock", *ENV)
    write("lib/lib.go", "package lib")
    assert "/opt/twinbench/gobench/app/lib/lib.go changed" in cli.refuses("build-env", *ENV)


@pytest.mark.parametrize(
    ("stand_in", "expected"),
    [
        ("../../lib", "inside the manifest's folder"),
        ("/home/me/lib", "inside the manifest's folder"),
        ("..\\lib", "a relative path with '/'"),
        ("../absent", "absent does not exist"),
    ],
)
def test_a_replacement_that_cannot_be_taken_is_refused(cli, alpine, stand_in, expected):
    replacing("app", stand_in)
    alpine.manifest(more="modules: [app]\n")
    assert expected in cli.refuses("lock", *ENV)
    write("app/vendor/modules.txt", "# vendored")
    cli("lock", *ENV)


def test_a_workspace_applies_only_to_its_members_and_can_be_ignored(cli, alpine):
    alpine.manifest(more=go.app())
    write("go.work", "go 1.19\nuse ../elsewhere\n")
    alone = cli("lock", *ENV).last
    write("go.work", "go 1.19\nuse ../elsewhere\nuse ./app\n")
    assert "go.work needs ../elsewhere" in cli.refuses("lock", *ENV)
    write(".twinbenchignore", "go.work\n")
    assert cli("build-env", *ENV).last == alone
