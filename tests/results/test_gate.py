import shutil

import pytest

from tests.kit import runs, write

STEADY, VAGUE, SLOW = [100, 100.1, 99.9], [90, 100, 110], [50, 50.1, 49.9]


@pytest.mark.parametrize(
    ("side", "slower", "maybe_slower"),
    [(STEADY, 0, 0), (VAGUE, 0, 3), (SLOW, 3, 3), ([120, 150, 135], 0, 0), ([None] * 3, 2, 2)],
)
def test_exit_statuses(cli, side, slower, maybe_slower):
    runs.make({"a": STEADY, "b": side})
    cli("compare", "--fail-on", "slower", status=slower)
    cli("compare", "--fail-on", "maybe-slower", status=maybe_slower)


def edit_samples(folder, change):
    lines = (folder / "samples.jsonl").read_text().splitlines(keepends=True)
    write(folder / "samples.jsonl", "".join(change(lines)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: write(folder / "boots/0006.json", ""),
        lambda folder: write(folder / "run.json", "{"),
        lambda folder: (folder / "run.json").unlink(),
        lambda folder: shutil.rmtree(folder / "boots"),
        lambda folder: edit_samples(folder, lambda lines: []),
        lambda folder: edit_samples(folder, lambda lines: ["x\n", *lines[1:]]),
        lambda folder: edit_samples(folder, lambda lines: [x for x in lines if '"y"' not in x]),
    ],
)
def test_a_damaged_latest_run_is_an_error(cli, damage):
    rows = {"x": [[value] * 2 for value in STEADY], "y": STEADY}
    runs.make({"a": rows, "b": rows})
    latest = runs.make({"a": rows, "b": rows})
    cli("compare", "--fail-on", "slower")
    damage(latest.folder)
    assert latest.plan.id in cli.refuses("compare", "--fail-on", "slower")
    cli("compare")


def test_a_damaged_older_run_is_not(cli):
    older = runs.make({"a": STEADY, "b": STEADY})
    runs.make({"a": STEADY, "b": STEADY})
    write(older.folder / "suite.json", "")
    cli("compare", "--fail-on", "slower")


def test_bench_takes_the_gate_for_the_rows_asked_for(cli, memory):
    write("s.yaml", "benchmarks: {go: {run: x, read: times}}")
    write("x.yaml", "sides: {a: {}, b: {env: {V: 2}}}")
    memory.value = staticmethod(lambda side, row: 2.0 if side.env and row == "go-sys" else 1.0)
    bench = "bench --env env.yaml --suite s.yaml --sides x.yaml --fail-on maybe-slower"
    cli(*bench.split(), status=3)
    rows = cli("compare", "--format", "json").json()["comparisons"]
    assert [(row["benchmark"], row["ratio"]) for row in rows if row["verdict"] == "slower"] == [
        ("go-sys", pytest.approx(2))
    ]
    cli(*bench.split(), "--only", "go-real")


@pytest.mark.parametrize(
    ("unit", "baseline", "side", "expected"),
    [
        ("allocs/op", [2, 2, 2], [0, 0, 0], "faster"),
        ("allocs/op", [0, 0, 0], [1, 1, 1], "slower"),
        ("allocs/op", [0, 0, 0], [0, 0, 0], "same"),
        ("allocs/op", [0, 1, 0], [1, 0, 1], "unsure"),
        ("s", [0, 0, 0], [0.004, 0.004, 0.004], "same"),  # one tick of the clock
        ("s", [0, 0.004, 0], [0.5, 0.51, 0.49], "slower"),
    ],
)
def test_a_row_with_zeros_has_a_verdict_and_no_ratio(cli, unit, baseline, side, expected):
    runs.make({"a": baseline, "b": side}, unit=unit)
    gate = ("compare", "--fail-on", "slower", "--format", "json")
    [row] = cli(*gate, status=3 if expected == "slower" else 0).json()["comparisons"]
    assert (row["verdict"], row["ratio"], row["low"]) == (expected, None, None)


def test_a_row_that_the_baseline_lacks_is_not_held_against_it(cli):
    runs.make({"a": {"c/pipe": STEADY}})
    runs.make({"b": {"c/pipe": STEADY, "added": STEADY}})
    cli("compare", "--fail-on", "slower")
    cli("compare", "--fail-on", "slower", "--only", "added", status=2)


def test_a_row_that_only_the_baseline_has_does_not_pass(cli):
    runs.make({"a": {"c/pipe": STEADY, "dropped": STEADY}})
    runs.make({"b": {"c/pipe": STEADY}})
    cli("compare", "--fail-on", "slower", status=2)


def test_failed_samples_fail_the_gate_even_if_the_rest_give_a_verdict(cli):
    rows = {"sound": STEADY, "flaky": [[value, None] for value in STEADY]}
    runs.make({"a": {"sound": STEADY, "flaky": STEADY}, "b": rows})
    assert "3 samples of flaky failed on 'b'" in cli.refuses("compare", "--fail-on", "slower")
    cli("compare", "--fail-on", "slower", "--only", "sound")
