"""--go-bench with a real Go. The benchmarks report fixed times, so no verdict is by chance."""

import os

import pytest

from tests.kit import cli as commands
from tests.kit import git, runs, write

pytestmark = [pytest.mark.needs("namespaces", "apt-get", "git"), pytest.mark.slow]

BENCHMARKS = """package lib

import ("fmt"; "testing")

var sink []byte

func takes(b *testing.B, ns float64) {
    for i := 0; i < b.N; i++ {}
    b.ReportMetric(ns, "ns/op")
}
func BenchmarkChanged(b *testing.B) {
    for i := 0; i < b.N && Time > 100; i++ { sink = make([]byte, 64) }
    takes(b, Time)
}
func BenchmarkSub(b *testing.B) {
    for i, name := range []string{"size-2", "a b/(c|d)'$x", "size-2"} {
        b.Run(name, func(b *testing.B) { fmt.Println("noise"); takes(b, float64(i+1)) })
    }
}
func BenchmarkSkips(b *testing.B) { b.Skip("not here") }
func BenchmarkWithPanic(b *testing.B) { panic("on purpose") }
"""
ADDED = """package added

import ("os"; "testing")

func BenchmarkNew(b *testing.B) {
    for i := 0; i < b.N; i++ {
        if _, err := os.Stat("added_test.go"); err != nil { b.Fatal(err) }
    }
}
"""


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("go-bench")
    yield home
    commands.run("clean", "--all", "--yes", env=os.environ | {"TWINBENCH_HOME": str(home)})


@pytest.fixture
def flags(shared_home, monkeypatch):
    """The library's second commit is slower and allocates, and its third adds a package."""
    monkeypatch.setenv("TWINBENCH_HOME", str(shared_home))
    git.isolate(monkeypatch)
    write("env.yaml", "base: {debian: bookworm}\npackages: [golang-go]\n")
    repository = git.Repo("lib")
    files = {"go.mod": "module example.org/lib\n", "lib_test.go": BENCHMARKS}
    repository.commit(files | {"lib.go": "package lib\nconst Time = 100\n"})
    repository.commit({"lib.go": "package lib\nconst Time = 200\n"}, "the slow one")
    repository.commit({"pkg/added/added_test.go": ADDED})
    return "--env", "env.yaml", "--work", "lib", "--go-bench", "./..."


def test_each_benchmark_and_sub_benchmark_is_a_row(cli, flags):
    done = cli("bench", *flags, "--git", "HEAD~2", "--git", "HEAD", status=2)
    rows = {r["benchmark"]: r for r in cli("compare", "--format", "json").json()["comparisons"]}
    assert {
        name: (row["verdict"], row["side_value"] and round(row["side_value"]))
        for name, row in rows.items()
        if row["unit"] == "ns/op"
    } == {
        "Changed": ("slower", 200),
        "Sub/size-2": ("same", 1),
        "Sub/a_b/(c|d)'$x": ("same", 2),
        "Sub/size-2#01": ("same", 3),
        "WithPanic": ("failed", None),
        "pkg/added/New": ("too-few-rounds", None),
    }
    assert rows["pkg/added/New"]["advice"] == "only 'HEAD' has it"
    assert rows["Changed allocs/op"]["side_value"] == 1
    assert "panic: on purpose" in done.err
    assert "Skipped Skips" in done.out
    cli("bench", "--resume", runs.saved()[0].folder, status=2)


def test_bisect_searches_the_rows_that_only_selects(cli, flags):
    only = "--only", "Changed,Sub/size-2#,pkg/"
    found = cli("bisect", *flags, *only, "--git", "HEAD~2..HEAD", "--format", "json").json()
    [change] = found["changes"]
    assert change["benchmark"] == "Changed"
    assert found["commits"][change["first_changed"]]["subject"] == "the slow one"
    assert [row["benchmark"] for row in found["rows"] if row["unit"] == "ns/op"] == [
        "Changed",
        "Sub/size-2#01",
    ]
    assert any("pkg/added/New: only" in note for note in found["notes"])
