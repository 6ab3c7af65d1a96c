"""Dependencies on their way through each command, into a real guest."""

import shutil
from pathlib import Path

import pytest

from tests.kit import git, packages, write

pytestmark = [pytest.mark.slow, pytest.mark.needs("namespaces", "git")]
FLAGS = ("--env", "env.yaml", "--suite", "s.yaml", "--work", "app")


@pytest.fixture
def commits(tiny, monkeypatch):
    """Each commit raises a module, whose cost rises in the fourth. The third's is not published."""
    git.isolate(monkeypatch)
    monkeypatch.setenv("GOPROXY", str(Path("proxy").absolute()))
    write("go", "#!/bin/sh\n")
    tiny.manifest(more="vm: {processors: 1}\nfiles: [{from: go, to: /usr/local/bin/go}]\n")
    run = "busybox cat $GOMODCACHE/example.com/dep@*/cost"
    write("s.yaml", f"benchmarks: {{cost: {{run: '{run}', unit: allocs/op, samples: 1}}}}")
    repo = git.Repo("app")
    return [
        repo.commit(packages.module("proxy" if n != 2 else "lost", f"v1.{n}.0", cost))
        for n, cost in enumerate(["10", "10", "10", "10", "30"])
    ]


def test_a_report_names_the_dependency_and_a_bundle_carries_it(cli, commits, monkeypatch):
    cli("bench", *FLAGS, "--git", commits[0], "--git", commits[4], "--rounds", 1)
    found = cli("compare", "--format", "json").json()
    assert [one["min"] for one in found["measurements"]] == [10, 30]
    differences = {one["field"]: list(one["values"].values()) for one in found["differences"]}
    assert differences["dependency example.com/dep"] == ["v1.0.0", "v1.4.0"]
    assert "dependencies differ in example.com/dep (from v1.0.0 to v1.4.0)." in cli("compare").words
    [run] = Path("results").glob("2*")
    shutil.rmtree("proxy")
    cli("bench", "--resume", run, "--rounds", 2, "--offline")
    cli("bundle", "--run", run, "--with-work", "--output", "b.tar")
    monkeypatch.setenv("TWINBENCH_HOME", str(Path("other-home").absolute()))
    cli("bench", "--bundle", "b.tar", "--offline", "--yes", "--results", "theirs")
    repeated = cli("compare", "--results", "theirs", "--format", "json").json()
    assert [one["min"] for one in repeated["measurements"]] == [10, 30]


def test_bisect_gives_each_commit_its_own_and_skips_one_that_cannot_have_them(cli, commits):
    done = cli("bisect", *FLAGS, "--git", f"{commits[0]}..HEAD", "--format", "json")
    assert commits[4].startswith(done.json()["changes"][0]["first_changed"])
    assert "v1.2.0" in done.err.partition(f"Skipping {commits[2][:7]}")[2]
