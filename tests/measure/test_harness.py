"""Programs that time themselves, in real guests. Small scripts print what the harnesses do."""

import json

import pytest

from tests.kit import git, runs, write

pytestmark = pytest.mark.needs("namespaces")
BENCH = ("bench", "--env", "env.yaml", "--no-profile")
JSON = ("compare", "--format", "json")


def go_lines(*results):
    lines = ["goos: linux", "goarch: amd64", "pkg: example.org/lib"]
    lines += [f"Benchmark{name}-4 \t 1000\t {values}" for name, values in results]
    return "\n".join([*lines, "PASS", "ok  \texample.org/lib\t2.1s", ""])


def verdicts(cli):
    rows = cli(*JSON).json()["comparisons"]
    return {row["benchmark"]: (row["verdict"], row["ratio"]) for row in rows}


def two_folders(old, new, name="out"):
    write(f"old/{name}", old)
    write(f"new/{name}", new)
    return "--work", "old", "--work", "new", "--rounds", 3


def test_gos_lines_are_the_rows_and_one_that_a_side_lacks_is_listed_as_such(cli, tiny):
    old = go_lines(("Parse", "100.0 ns/op"), ("Parse", "102.0 ns/op"), ("Gone", "5.000 ns/op"))
    new = go_lines(("Parse", "303.0 ns/op\t 16 B/op"), ("Added", "7.000 ns/op"))
    command = "busybox cat out; busybox seq 20000"  # the results are not in the last 16 KiB
    done = cli(
        *BENCH, *two_folders(old, new), "--command", command, "--fail-on", "slower", status=3
    )
    assert verdicts(cli) == {
        "Parse-4": ("slower", pytest.approx(3)),
        "Gone-4": ("too-few-rounds", None),
        "Parse-4 B/op": ("too-few-rounds", None),
        "Added-4": ("too-few-rounds", None),
    }
    rows = {row["benchmark"]: row for row in cli("compare", "--format=json").json()["comparisons"]}
    gone = rows["Gone-4"]
    assert (gone["baseline"], gone["baseline_samples"] > 0, gone["side_samples"]) == (
        "old",
        True,
        0,
    )
    assert "failed" not in done.err + done.out
    cli("compare", "--baseline", "new", "--fail-on", "slower")
    assert cli("list", "--format", "json").json()["runs"][0]["state"] == "finished"


@pytest.mark.slow
def test_the_number_of_processors_in_gos_names_does_not_part_the_sides(cli, tiny):
    command = 'printf "BenchmarkSum-$GOMAXPROCS \\t 10\\t $((800 / GOMAXPROCS)).0 ns/op\\n"'
    cli(*BENCH, "--vary", "GOMAXPROCS=2,4", "--command", command)
    assert verdicts(cli) == {"Sum": ("faster", pytest.approx(0.5))}


def google(time, unit):
    rows = [{"name": "BM_sort", "real_time": time, "time_unit": unit}]
    return json.dumps({"context": {"num_cpus": 2}, "benchmarks": rows})


def test_read_takes_the_rows_from_a_file_whatever_scale_each_side_uses(cli, tiny):
    folders = two_folders(google(500_000, "ns"), google(1.0, "ms"))
    cli(*BENCH, *folders, "--command", "busybox gzip <out >'r 1.gz'", "--read", "r 1.gz")
    assert verdicts(cli) == {"BM_sort": ("slower", pytest.approx(2))}


@pytest.mark.slow
def test_a_suite_reads_a_file_too_and_its_rows_carry_its_name(cli, tiny):
    table = "round,benchmark,value,unit\n1,disk,{},IOPS\n"
    keys = {"run": "busybox cp out r.csv", "read": {"file": "r.csv"}}
    write("s.yaml", json.dumps({"benchmarks": {"io": keys}}))
    cli(*BENCH, *two_folders(table.format(100), table.format(150)), "--suite", "s.yaml")
    assert verdicts(cli) == {"io/disk": ("faster", pytest.approx(1.5))}
    write("s.yaml", json.dumps({"benchmarks": {"io": keys | {"run": ":"}}}))
    assert "the suite (io) changed" in cli.refuses("bench", "--resume", runs.saved()[0].folder)


@pytest.mark.parametrize("command", [":", "[ -e done ] || busybox cp copy r.json; : >done"])
def test_a_file_that_this_run_did_not_write_is_never_read(cli, tiny, command):
    write("p/r.json", google(1, "ms"))
    write("p/copy", google(1, "ms"))
    cli(*BENCH, "--work", "p", "--command", command, "--read", "r.json", "--rounds", 1, status=2)
    assert {s.error.partition(". ")[0] for s in runs.saved()[0].samples} == {
        "it wrote nothing to r.json"
    }


@pytest.mark.parametrize(
    ("printed", "remedy"),
    [
        ("Name (time in us)     Min     Max", "--benchmark-json results.json"),
        ("timeit: Mean +- std dev: 1.2 us +- 0.1 us", "--output results.json"),
        ("Benchmark     Time      CPU   Iterations", "--benchmark_out=results.json"),
        ("Benchmark  Mode  Cnt  Score   Error  Units", "-rf json"),
        ("fib 20   time:   [26.029 µs 26.251 µs 26.505 µs]", 'pattern: "time: [{_} {}"'),
    ],
)
def test_a_harness_that_is_not_read_gets_no_verdict_but_a_remedy(cli, tiny, printed, remedy):
    done = cli(*BENCH, *two_folders(printed, printed), "--command", "busybox cat out", status=2)
    assert verdicts(cli) == {"command": ("failed", None)}
    assert remedy in done.err


def test_gos_benchmarks_with_their_output_hidden_are_not_timed(cli, tiny):
    command = "go() { :; }; go test -bench . >/dev/null"
    assert "reach standard output" in cli(*BENCH, "--command", command, status=2).err


@pytest.mark.needs("git")
@pytest.mark.slow
def test_bisect_searches_a_harnesss_rows(cli, tiny, monkeypatch):
    git.isolate(monkeypatch)
    repository = git.Repo("r")
    for number, time in enumerate((100, 100, 200, 200)):
        results = go_lines(("Parse", f"{time}.0 ns/op"), ("Print", "50.00 ns/op"))
        repository.commit({"out": results, "n": str(number)}, f"change {number}")
    flags = "--work", "r", "--git", "HEAD~3..HEAD", "--command", "busybox cat out"
    found = cli("bisect", "--env", "env.yaml", *flags, "--format", "json").json()
    [change] = found["changes"]
    assert change["benchmark"] == "Parse-4"
    assert found["commits"][change["first_changed"]]["subject"] == "change 2"
