"""Small files in the formats of the benchmark libraries."""

import json
import math

import pytest

import twinbench
from tests.kit import write
from tests.readers.test_other_tools import load, refusal


def google(*values):
    runs = [{"name": "a", "run_name": "a", "real_time": v, "mine": math.nan} for v in values]
    runs += [
        {"name": f"a_{name}", "run_name": "a", "aggregate_name": name, "real_time": value}
        for name, value in (("median", 77), ("stddev", 88))
    ]
    return {"context": {"num_cpus": 2}, "benchmarks": [r | {"time_unit": "us"} for r in runs]}


def pytest_benchmark(*values):
    stats = {"median": 77} | ({"data": values} if values else {})
    return {"machine_info": {}, "benchmarks": [{"name": "a", "fullname": "t::a", "stats": stats}]}


def jmh(mode="avgt", **data):
    metric = {"scoreUnit": "ns/op", "scoreError": "NaN", **data}
    return {"benchmark": "a", "mode": mode, "params": {"n": "1"}, "primaryMetric": metric}


def dotnet(*launches, job="Job-ABCDEF(Runtime=A)"):
    stages = ("Workload", "Result"), ("Workload", "Warmup"), ("Overhead", "Actual")
    measurements = [
        {"IterationMode": mode, "IterationStage": stage, "LaunchIndex": number}
        | {"Operations": 4, "Nanoseconds": 4 * value}
        for number, values in enumerate(launches, 1)
        for value in values
        for mode, stage in stages
    ]
    names = {"FullName": "a", "DisplayInfo": f"a: {job}"}
    return names | {"Statistics": {"OriginalValues": [7, 8]}, "Measurements": measurements}


def dotnet_file(*benchmarks, cpu="A"):
    return {"HostEnvironmentInfo": {"ProcessorName": cpu}, "Benchmarks": benchmarks}


def save(name, *documents):
    return write(name, "\n".join(map(json.dumps, documents)))


@pytest.mark.parametrize(
    ("documents", "row", "unit", "rounds"),
    [
        ([google(1, 2), google(3, 4)], "a", "us", [[1, 2], [3, 4]]),
        ([google()], "a", "us", [[77]]),
        ([pytest_benchmark(1, 2)], "a", "s", [[1, 2]]),
        ([pytest_benchmark()], "a", "s", [[77]]),
        ([[jmh(rawData=[[1, 2], [3, "NaN"]])]], "a n=1", "ns/op", [[1, 2], [3]]),
        ([[jmh("sample", rawDataHistogram=[[[[1, 3], [5, 1]]]])]], "a n=1", "ns/op", [[2]]),
        ([dotnet_file(dotnet([1, 2], [3, 4]))], "a", "ns/op", [[1, 2], [3, 4]]),
        ([dotnet_file(dotnet())], "a", "ns/op", [[7, 8]]),
        ([dotnet_file(dotnet([0, 2]))], "a", "ns/op", [[]]),
    ],
)
def test_each_process_is_a_round(documents, row, unit, rounds):
    results = load(save("f.json", *documents))
    assert [metric[:2] for metric in results.metrics] == [(row, unit)]
    assert [one.values for one in results.sides[0].rounds_of(row)] == rounds


def test_a_folder_is_a_side():
    for number in range(3):
        save(f"v1.0/{number}.json", google(100 + number))
        save(f"v1.1/{number}.json", google(200 + number))
    write("v1.0/summary.md", "| a | 100 |")
    [row] = twinbench.compare(samples=["v1.0", "v1.1"]).comparisons
    assert (row.baseline, row.side, row.verdict) == ("v1.0", "v1.1", "slower")


def test_repetitions_in_one_process_are_rounds_only_by_force():
    files = [save("old", google(100, 101, 102)), save("new", google(200, 201, 202))]
    found = twinbench.compare(samples=files)
    assert found.comparisons[0].verdict == "too-few-rounds"
    assert "run the tool 3 times" in " ".join(found.render("text").split())
    forced = load(*files, force=True)
    assert forced.sides[1].medians("a") == [200, 201, 202]
    assert "one process" in forced.forced[0]


def test_what_the_tool_calls_a_failure_is_one():
    failed = {"name": "a", "real_time": 5, "error_occurred": True, "error_message": "no disk"}
    save("g", {"context": {}, "benchmarks": [failed]})
    save("d", dotnet_file(dotnet() | {"Statistics": None}))
    assert load("g").sides[0].errors("a") == ["no disk"]
    assert load("d").sides[0].errors("a") == ["BenchmarkDotNet has no result for it"]


def test_modes_and_jobs_are_never_pooled():
    save("j", [jmh(mode, rawData=[[1]]) for mode in ("avgt", "ss")])
    save("d", dotnet_file(dotnet([1]), dotnet([2], job="Job-GHIJKL(Runtime=B)")))
    assert [m.name for m in load("j").metrics] == ["a n=1 avgt", "a n=1 ss"]
    assert [m.name for m in load("d").metrics] == ["a: Job(Runtime=A)", "a: Job(Runtime=B)"]


def test_another_mode_or_processor_is_refused():
    assert "JMH mode: ss" in refusal(*(save(m, [jmh(m, rawData=[[1]])]) for m in ("avgt", "ss")))
    assert "cpu: B" in refusal(*(save(cpu, dotnet_file(dotnet([1]), cpu=cpu)) for cpu in "AB"))


def rounds_in(*paths):
    results = load(*paths)
    return [
        len(side.rounds_of(results.metrics[0].name)) for side in results.sides
    ], results.left_out


@pytest.mark.parametrize(
    "launches", [[[101.23456, 99.87654]], [[101.23456], [99.87654], [100.3 / 3]]]
)
def test_the_exports_of_one_dotnet_run_count_once(launches):
    full = dotnet(*launches)
    values = [value for launch in launches for value in launch]
    brief = full | {"Measurements": [], "Statistics": {"OriginalValues": values[::-1]}}
    for name, benchmark in (("brief", brief), ("full", full), ("full-compressed", full)):
        save(f"old/{name}.json", dotnet_file(benchmark))
    rounds, left_out = rounds_in("old")
    assert rounds == [len(launches)]
    assert len([why for why in left_out.values() if "repeats the results" in why]) == 2


HEADER = "round,benchmark,value,unit\n"


@pytest.mark.parametrize(
    ("text", "rounds"),
    [
        (json.dumps(google(12.3456789)), 1),
        (json.dumps(pytest_benchmark(0.00123456, 0.00125)), 1),
        (json.dumps([jmh(rawData=[[10.123], [10.987]])]), 2),
        (json.dumps({"results": [{"command": "a", "times": [0.101234, 0.102345]}]}), 2),
        ("".join(f"BenchmarkA 9 {n} ns/op 2 allocs/op\n" for n in (1234, 1271, 1252)), 3),
        (f"{HEADER}1,a,10.1234,s\n2,a,10.4321,s\n", 2),
        # Separate runs do give equal values like these, so all three files count.
        ("BenchmarkA 9 12 ns/op 12345678 B/op 1234567 allocs/op\n", 3),
        ("BenchmarkA 1000000000 0.2534 ns/op\n", 3),
        (f"{HEADER}1,a,12,s\n2,a,13,s\n3,a,14,s\n", 9),
        (f"{HEADER}1,a,123456789,instructions\n", 3),
    ],
)
def test_equal_files_of_a_side_count_once_unless_separate_runs_could_be_equal(text, rounds):
    for side in ("old", "new"):
        for copy in "abc":
            write(f"{side}/{copy}", text)
    assert rounds_in("old", "new")[0] == [rounds, rounds]
