"""The real tools write these files. Their timings decide nothing that is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import twinbench
from tests.kit import write
from twinbench.results import choosing

GO_TEST = r"""package x

import "testing"

var kept []byte

func BenchmarkMake(b *testing.B) {
	println("a line of its own")
	print(b.N, " events matched\nstates: ", b.N, "\n...")
	b.SetBytes(64)
	for i := 0; i < b.N; i++ {
		if !testing.Short() {
			kept = make([]byte, 64)
		}
	}
}

func BenchmarkBreaks(b *testing.B) {
	if testing.Short() {
		b.Fatal("broken")
	}
}
"""


def load(*names, **options):
    return choosing.from_samples([Path(name) for name in names], **options)


def refusal(*names):
    with pytest.raises(twinbench.TwinbenchError) as caught:
        load(*names)
    return f"{caught.value.message} {caught.value.hint}"


def hyperfine(*arguments):
    command = ["hyperfine", "-N", "--runs", "4", *arguments]
    return subprocess.run(command, check=True, capture_output=True).stdout


@pytest.mark.needs("hyperfine")
def test_hyperfines_commands_are_sides_and_its_runs_are_rounds():
    exports = "--export-json", "h.json", "--export-csv", "h.csv", "--export-markdown", "h.md"
    write("h.txt", hyperfine(*exports, "--ignore-failure", "true", "sleep 0.01", "false"))
    true, sleep, false = load("h.json").sides
    written = json.loads(Path("h.json").read_text())["results"]
    assert [true.medians("time"), sleep.medians("time")] == [r["times"] for r in written[:2]]
    assert (sleep.name, false.errors("time")) == ("sleep 0.01", ["it exited with status 1"] * 4)
    assert not true.rounds["time"].keys() & sleep.rounds["time"].keys()
    assert "did not take turns" in twinbench.compare(samples="h.json").render("text")
    for summary in ("h.csv", "h.md", "h.txt"):
        assert "--export-json" in refusal(summary)


@pytest.mark.needs("hyperfine")
@pytest.mark.parametrize(
    ("old", "new", "rows"),
    [(["true"], ["echo"], ["time"]), (["true", "echo"], ["echo", "true"], ["true", "echo"])],
)
def test_two_of_hyperfines_files_are_two_sides(old, new, rows):
    hyperfine("--export-json", "old.json", *old)
    hyperfine("--export-json", "new.json", *new)
    found = twinbench.compare(samples=["old.json", "new.json"]).comparisons
    assert [(r.benchmark, r.baseline, r.side) for r in found] == [(r, "old", "new") for r in rows]


def export(name, *results):
    """Each result is a command, its one time, and its parameters."""
    entries = [{"command": c, "times": [t], "parameters": p} for c, t, p in results]
    return write(name, json.dumps({"results": entries}))


def table(results):
    return {s.name: {row: s.medians(row)[0] for row in s.rounds} for s in results.sides}


@pytest.mark.parametrize(
    ("old", "new", "row"), [("run", "run", "run n="), ("./old {}", "./new {}", "n=")]
)
def test_hyperfines_results_pair_by_their_parameters(old, new, row):
    export("old", *((old.format(n), n, {"n": str(n), "at": "a"}) for n in (1, 2)))
    export("new", *((new.format(n), 10 * n, {"n": str(n), "at": "b"}) for n in (2, 1)))
    assert table(load("old", "new")) == {
        "old": {f"{row}1": 1, f"{row}2": 2},
        "new": {f"{row}1": 10, f"{row}2": 20},
    }


def test_hyperfines_commands_are_compared_at_equal_parameters():
    tools = {"gzip -1": 10, "xz": 20}
    export("h", *((f"{c} {n}", t + n, {"n": str(n)}) for n in (1, 2) for c, t in tools.items()))
    assert table(load("h")) == {
        "gzip -1 {n}": {"n=1": 11, "n=2": 12},
        "xz {n}": {"n=1": 21, "n=2": 22},
    }


def test_the_runs_beside_hyperfines_zeros_give_no_verdict():
    times = {"old": [0.001, 0.0011, 0.0012], "new": [0] * 9 + [0.003, 0.0031, 0.0032]}
    write("h", json.dumps({"results": [{"command": c, "times": t} for c, t in times.items()]}))
    [row] = twinbench.compare(samples="h").comparisons
    assert row.verdict == "failed"
    assert "9 of 12 times are 0" in load("h").sides[1].errors("time")[0]


@pytest.mark.needs("pyperf")
def test_each_of_pyperfs_processes_is_a_round():
    for name in ("old.json.gz", "new.json"):
        command = f"-m pyperf timeit -p 3 -n 2 -w 0 -l 100 --name sum -o {name} sum(range(9))"
        done = subprocess.run([sys.executable, *command.split()], check=True, capture_output=True)
    results = load("old.json.gz", "new.json")
    assert [side.name for side in results.sides] == ["old", "new"]
    [written] = json.loads(Path("new.json").read_text())["benchmarks"]
    assert [metric[:3] for metric in results.metrics] == [("sum", "s", False)]
    assert [r.values for r in results.sides[1].rounds_of("sum")] == [
        r["values"] for r in written["runs"]
    ]
    assert results.not_interleaved
    assert "--output" in refusal(write("summary.txt", done.stdout))


@pytest.mark.slow
@pytest.mark.needs("go")
def test_gos_output_gives_a_row_for_each_unit():
    write("go.mod", "module x\n\ngo 1.19\n")
    write("x_test.go", GO_TEST)
    command = "go test -vet off -bench . -benchmem -benchtime 100x -count 3 -cpu 2"
    for name, flags in (("old.txt", ""), ("new.json", "-short -json")):
        with open(name, "wb") as file:
            subprocess.run(f"{command} {flags}".split(), stdout=file, stderr=file)
    results = load("old.txt", "new.json")
    assert [metric[:3] for metric in results.metrics[:4]] == [
        (f"Make-2 {unit}", unit, unit == "MB/s") for unit in ("ns/op", "MB/s", "B/op", "allocs/op")
    ]
    assert [side.medians("Make-2 allocs/op") for side in results.sides] == [[1] * 3, [0] * 3]
    assert set(results.sides[1].errors("Breaks-2 ns/op")) == {"Go reported FAIL"}


def go_lines(name, *values, unit="ns/op"):
    return "".join(f"Benchmark{name}-8 \t 100\t {value} {unit}\n" for value in values)


def test_gos_sides_directions_and_packages():
    text = "Unit hits/op better=higher\n"
    for side, values in (("old", (10, 10.1, 10.2)), ("new", (20, 20.1, 20.2))):
        text += f"side: {side}\npkg: a\n{go_lines('X', *values)}"
        text += f"pkg: b\n{go_lines('X', *values, unit='hits/op')}PASS\n"
    found = twinbench.compare(samples=write("go.txt", text.encode("utf-16"))).comparisons
    assert [(row.benchmark, row.side, row.verdict) for row in found] == [
        ("a.X-8", "new", "slower"),
        ("b.X-8", "new", "faster"),
    ]


@pytest.mark.parametrize(
    "form",
    [
        "BenchmarkX-8 \tworker {n} ready\n  100\t {n} ns/op",
        "BenchmarkX-8 \t...  100\t {n} ns/op",
        "...BenchmarkX-8 \t  100\t {n} ns/op",
        "BenchmarkX-8 \t{n} events matched\n  100\t {n} ns/op",
        "BenchmarkX-8 \t7 9 items\n  100\t {n} ns/op",
        "BenchmarkX-8 \tready\nstates: {n}\nside: left\nBenchmark done\n  100\t {n} ns/op",
        "BenchmarkX\nstates: {n}\nBenchmarkX-8 \t  100\t {n} ns/op",
        "BenchmarkX-8 \t 100\t {n} ns/op\n--- BENCH: BenchmarkX-8\n  x_test.go:9: 1\t 2 ns/op",
        "BenchmarkX-8   ready\n   100    {n} ns/op",
        "BenchmarkY-8 \t--- SKIP: BenchmarkY-8\nBenchmarkX-8 100 {n} ns/op",
    ],
)
def test_a_go_benchmarks_own_prints_change_nothing(form):
    text = "".join(form.format(n=n) + "\n" for n in (5, 6, 7))
    results = load(write("go.txt", f"goarch: amd64\n{text}PASS\n"))
    assert [metric[:2] for metric in results.metrics] == [("X-8", "ns/op")]
    assert [(side.name, side.medians("X-8")) for side in results.sides] == [("go", [5, 6, 7])]


@pytest.mark.parametrize(
    ("head", "new", "verdict"),
    [
        ("Unit bytes assume=exact\n", [6000], "slower"),
        ("Unit bytes assume=exact\n", [5000], "same"),
        ("Unit bytes assume=exact\n", [6000, 7000], "too-few-rounds"),
        ("", [6000], "too-few-rounds"),
    ],
)
def test_an_exact_measure_needs_one_result(head, new, verdict):
    write("old", head + go_lines("X", 5000, unit="bytes"))
    write("new", go_lines("X", *new, unit="bytes"))
    assert [r.verdict for r in twinbench.compare(samples=["old", "new"]).comparisons] == [verdict]


def test_a_name_in_a_second_package_keeps_the_first_one_paired():
    write("old", f"pkg: a\n{go_lines('X', 1)}")
    write("new", f"pkg: a\n{go_lines('X', 2)}pkg: b\n{go_lines('X', 3)}")
    assert [side.medians("a.X-8") for side in load("old", "new").sides] == [[1], [2]]


def test_files_from_different_processors_compare_only_by_force():
    for name in ("old", "new"):
        write(name, f"commit: {name}\ncpu: {name} chip\n{go_lines('X', 1)}")
    problem = "X-8 has 'cpu: old chip' on 'old', and 'cpu: new chip' on 'new'"
    assert problem in refusal("old", "new")
    assert load("old", "new", force=True).forced == [problem]


def test_the_command_takes_a_file_for_each_side(cli):
    write("a/out.txt", go_lines("X", 10, 10.1, 10.2))
    write("b/out.txt", go_lines("X", 20, 20.1, 20.2))
    said = cli("compare", "--samples", "a/out.txt", "--samples", "b/out.txt", "--format", "json")
    [row] = said.json()["comparisons"]
    assert (row["baseline"], row["side"], row["verdict"]) == ("a/out", "b/out", "slower")


def test_a_value_that_is_none_fails_only_its_sample():
    [side] = load(write("go.txt", go_lines("X", 5, "NaN", 0, "1,234"))).sides
    assert (side.medians("X-8"), len(side.errors("X-8"))) == ([5], 3)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([f"commit: a\n{go_lines('X', 1)}commit: b\n{go_lines('X', 2)}"], "'commit: b'"),
        ([go_lines("X", 1) + "panic: no\nFAIL\tx\t0.1s\n"], "`go test` failed here"),
        ([go_lines("X", 1) + "BenchmarkX-8 \t 100\t 12"], "f0:2: the result is cut off"),
        ([go_lines("X", 1) + "  100\t 12 ns/op\n"], "f0:2: this result has no name"),
        (["BenchmarkY-8 \tstarting\n" + go_lines("X", 1)], "f0:1: the result is cut off"),
        ([b"\x1f\x8b\x08\0"], "cut short"),
        (['{"name": "x"}'], "not from a tool that twinbench knows"),
        (["Benchmark   Time   CPU   Iterations\nBM_A  1 ns  1 ns  5\n"], "--benchmark_out"),
        (["# x\nFAIL\tx [build failed]\n"], "`go test` failed here"),
        ([""], "the file is empty"),
        (['// mine\n{"results": []}'], "other text before the JSON"),
        (["goarch: amd64\nPASS\n"], "no benchmark results"),
        (["      │ old.txt │ new.txt │\n      │ sec/op │ sec/op  vs base │\n"], "by benchstat"),
        ([go_lines("X", 1), go_lines("Y", 1)], "no benchmark in common"),
        (['{"results": [{"command": "a", "mean": 1}]}'], "--export-json"),
        (['{"results": [{"command": "a", "times": [1, '], "cut off"),
        (['{"benchmarks": [{"name": "a", "real_time": 1}]}'], "in a CSV"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(texts, expected):
    assert expected in refusal(*(write(f"f{n}", text) for n, text in enumerate(texts)))
