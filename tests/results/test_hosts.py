"""`compare` on the runs of several hosts."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

import twinbench
from tests.kit import runs
from twinbench.model.run_data import HostState

JSON = ("compare", "--format", "json")
RYZEN, XEON = "AMD Ryzen 7 7840U", "Intel(R) Xeon(R) Gold 6130"


def rounds(value):
    return [value * factor for factor in (1, 1.004, 0.997, 1.002, 0.998)]


def facts(host, cpu, more=None):
    return {"*": {"host.id": host, "host.cpu": cpu} | (more or {})}


def interleaved(host, speed, ratio, cpu=RYZEN, more=None, **options):
    sides = {"old": rounds(speed), "new": rounds(speed * ratio)}
    return runs.make(sides, facts=facts(host, cpu, more), **options)


def on_version(host, version, speed, cpu=RYZEN):
    return runs.make({version: rounds(speed)}, facts=facts(host, cpu, {"wsl.version": version}))


def ratios(report):
    return {host["id"]: round(host["comparisons"][0]["ratio"], 3) for host in report["hosts"]}


def test_each_ratio_is_within_its_host_however_fast_the_hosts_are(cli):
    made = [interleaved(*host) for host in (("a", 100, 1.2), ("b", 460, 1.21), ("c", 30, 1.19))]
    report = cli(*JSON).json()
    assert ratios(report) == {"a": 1.2, "b": 1.21, "c": 1.19}
    [row] = report["comparisons"]
    assert (row["verdict"], row["hosts_counted"], row["hosts_disagree"]) == ("faster", 3, False)
    assert row["low"] < 1.19 < 1.21 < row["high"] < 1.25
    assert row["side_value"] / row["baseline_value"] == pytest.approx(row["ratio"])
    assert (row["baseline"], row["side"], round(row["ratio"], 2)) == ("old", "new", 1.2)
    named = [word for run in made for word in ("--run", run.folder)]
    assert cli(*JSON, *named).json()["comparisons"] == [row]


def test_one_host_gives_no_hosts_key(cli):
    interleaved("a", 100, 1.2)
    assert "hosts" not in cli(*JSON).json()


def test_hosts_like_the_two_posts_get_no_average(cli):
    on_version("a", "2.6.3", 100)
    on_version("b", "2.4.12", 460, XEON)
    on_version("a", "3.0.2", 104)
    on_version("b", "3.0.1", 460 * 0.63, XEON)
    report = cli(*JSON).json()
    assert ratios(report) == {"a": 1.04, "b": 0.63}
    [row] = report["comparisons"]
    assert (row["verdict"], row["unsure_because"]) == ("unsure", "hosts")
    [found] = report["disagreements"]
    assert [group["facts"]["host.cpu"] for group in found["groups"]] == [[RYZEN], [XEON]]
    assert found["groups"][1]["facts"]["wsl.version"] == ["2.4.12 to 3.0.1"]
    assert (found["benchmark"], found["side"]) == ("perf/pipe", "after")
    assert [(group["hosts"], group["ratio"]) for group in found["groups"]] == [
        ([RYZEN], pytest.approx(1.04)),
        ([XEON], pytest.approx(0.63)),
    ]
    assert f"{row['ratio']:.3f}" not in cli("compare").words
    assert cli("compare", "--fail-on", "slower", status=3)


def test_only_facts_that_divide_the_groups_are_listed(cli):
    for number in range(6):
        is_hit = number >= 3
        cpu = f"Intel Core i{number}" if is_hit else f"AMD Ryzen {number}"
        more = {"memory.total": f"{number} GB", "host.power_plan": f"plan {number % 2}"}
        more["clocksource"] = "hpet" if is_hit else "tsc"
        interleaved(f"h{number}", 100, 0.7 if is_hit else 1.0, cpu, more)
    [found] = cli(*JSON).json()["disagreements"]
    assert [group["facts"] for group in found["groups"]] == [
        {"host.cpu maker": ["AMD"], "clocksource": ["tsc"]},
        {"host.cpu maker": ["Intel"], "clocksource": ["hpet"]},
    ]


def test_hosts_that_all_slow_down_keep_that_verdict(cli):
    for number, ratio in enumerate((0.5, 0.5, 0.5, 0.6, 0.6, 0.6)):
        interleaved(f"h{number}", 100, ratio)
    report = cli(*JSON).json()
    [row], [found] = report["comparisons"], report["disagreements"]
    assert (row["verdict"], row["hosts_disagree"]) == ("slower", True)
    assert [group["facts"] for group in found["groups"]] == [{}, {}]


def test_a_host_that_measured_in_the_other_order_is_turned_round(cli):
    on_version("a", "2.6.3", 100)
    on_version("a", "3.0.2", 120)
    on_version("b", "3.0.2", 60)
    on_version("b", "2.6.3", 50)
    assert ratios(cli(*JSON).json()) == {"a": 1.2, "b": 1.2}
    assert ratios(cli(*JSON, "--baseline", "3.0.2").json()) == {"a": 0.833, "b": 0.833}


def test_hosts_are_compared_with_each_other_only_when_the_baseline_asks(cli):
    on_version("aaaaaaaa", "2.6.3", 100)
    on_version("bbbbbbbb", "2.6.3", 460, XEON)
    report = cli(*JSON).json()
    assert report["comparisons"] == []
    assert "--baseline 'aaaaaa/2.6.3'" in report["next_steps"][0]
    assert XEON in cli("compare").words
    assert "add --baseline SIDE" in cli.refuses("compare", "--fail-on", "slower")
    across = cli(*JSON, "--baseline", "aaaaaa/2.6.3").json()
    assert across["comparisons"][0]["ratio"] == pytest.approx(4.6)
    assert "other_hosts" in [warning["kind"] for warning in across["cautions"]]
    assert "no side 'nothing'" in cli.refuses("compare", "--baseline", "nothing")


def test_the_baseline_can_be_chosen_on_one_host_and_for_samples(cli):
    interleaved("a", 100, 2)
    assert cli(*JSON, "--baseline", "new").json()["comparisons"][0]["ratio"] == pytest.approx(0.5)
    lines = [f"{side},{n},work,{v},s" for side, v in (("a", 1), ("b", 4)) for n in range(3)]
    Path("s.csv").write_text("\n".join(["side,round,benchmark,value,unit", *lines]))
    [row] = twinbench.compare(samples="s.csv", baseline="b").comparisons
    assert (row.baseline, row.ratio) == ("b", pytest.approx(0.25))


def test_each_host_gives_its_latest_run_of_the_same_sides(cli):
    stale = interleaved("a", 100, 3)
    other = runs.make({"x": rounds(1), "y": rounds(2)}, facts=facts("c", RYZEN))
    interleaved("a", 100, 1.2)
    interleaved("b", 100, 1.2)
    report = cli(*JSON).json()
    assert ratios(report) == {"a": 1.2, "b": 1.2}
    assert set(report["runs_left_out"]) == {stale.plan.id, other.plan.id}


def test_sides_that_only_share_their_names_are_not_combined(cli):
    one = interleaved("a", 100, 1.2, settings={"new": {"env": {"GOGC": "200"}}})
    other = interleaved("b", 100, 1.2, settings={"new": {"env": {"GOGC": "50"}}})
    assert "env.GOGC" in cli.refuses("compare", "--run", one.folder, "--run", other.folder)
    assert "env.GOGC" in cli(*JSON).json()["runs_left_out"][one.plan.id]


def test_a_host_that_failed_or_changed_is_named_and_left_out_of_the_mean(cli):
    for host in "abc":
        on_version(host, "2", 100)
        on_version(host, "3", 120)
    for version, speed, load in (("2", 100, 0), ("3", 20, 4)):
        run = on_version("busy", version, speed, XEON)
        for boot in list(run.boots.values()):
            run.save_boot(msgspec.structs.replace(boot, host=HostState(load, 4, 0.01, "kind")))
    on_version("failing", "2", 100, "Other")
    runs.make({"3": [None] * 3}, facts=facts("failing", "Other", {"wsl.version": "3"}))
    report = cli(*JSON).json()
    [row] = report["comparisons"]
    assert (row["verdict"], row["hosts_counted"], row["ratio"]) == ("faster", 3, pytest.approx(1.2))
    [left_out] = [one["fact"] for one in report["cautions"] if one["kind"] == "hosts_left_out"]
    assert [host in left_out for host in (XEON, "Other", RYZEN)] == [True, True, False]
    first = report["cautions"][0]
    assert first["kind"] == "machine_changed"
    assert [host in first["fact"] for host in (XEON, "Other", RYZEN)] == [True, False, False]
    assert "3 samples of perf/pipe failed" in cli.refuses("compare", "--fail-on", "slower")


def test_rows_with_zeros_combine_without_a_ratio(cli):
    for host in "abc":
        runs.make({"old": [0, 0, 0], "new": [5, 5, 5]}, unit="s", facts=facts(host, RYZEN))
    [row] = cli(*JSON).json()["comparisons"]
    assert (row["verdict"], row["ratio"], row["side_value"]) == ("slower", None, 5)
    assert (row["baseline_value"], row["unit"]) == (0, "s")


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json", "csv", "benchstat"])
def test_every_format_has_each_host_as_text(cli, form):
    interleaved("a", 100, 1.2, "=<b>chip", host_label="desk")
    interleaved("b", 100, 0.7, XEON)
    out = cli("compare", "--format", form).out
    assert XEON in out
    assert "desk (=" in out
    assert "--host" not in out
    assert "<b>chip" not in out or form not in ("html", "markdown")
    if form == "csv":
        rows = {row["host"]: row["verdict"] for row in csv.DictReader(io.StringIO(out))}
        assert rows == {"(all hosts)": "unsure", "desk (=<b>chip)": "faster", XEON: "slower"}


@pytest.mark.needs("benchstat")
def test_benchstat_makes_a_table_for_each_host(cli):
    interleaved("a", 100, 1.2)
    interleaved("b", 460, 0.7, XEON)
    cli("compare", "--format", "benchstat", "--output", "out.txt")
    tables = subprocess.check_output(["benchstat", "-col", "side", "out.txt"], encoding="utf-8")
    assert (
        tables.index(RYZEN) < tables.index("+20.00%") < tables.index(XEON) < tables.index("-30.0")
    )


def send_back(cli, name, *made):
    named = [word for run in made for word in ("--run", run.folder)]
    cli("bundle", *named, "--results-only", "--output", name)


def test_bundles_of_results_combine_and_a_run_counts_once(cli):
    send_back(cli, "a.bundle", on_version("a", "2", 100), on_version("a", "3", 120))
    mine = on_version("b", "2", 50), on_version("b", "3", 61)
    send_back(cli, "b.bundle", *mine)
    shutil.copy("a.bundle", "again.bundle")
    bundles = "--bundle", "a.bundle", "--bundle", "b.bundle", "--bundle", "again.bundle"
    report = cli(*JSON, *bundles, "--run", mine[0].folder).json()
    assert ratios(report) == {"a": 1.2, "b": 1.22}
    assert [side["rounds"] for side in report["sides"]] == [10, 10]
    assert len(twinbench.compare(bundle=["a.bundle", Path("b.bundle")]).hosts) == 2
    assert "results alone" in cli.refuses("bench", "--bundle", "a.bundle")
    assert "would replace" in cli.refuses("compare", *bundles, "--output", "a.bundle")


def test_of_two_copies_of_a_run_the_longer_one_counts(cli):
    run = interleaved("a", 100, 1.2)
    shutil.copytree(run.folder, "early")
    samples = Path("early/samples.jsonl")
    samples.write_bytes(b"".join(samples.read_bytes().splitlines(keepends=True)[:-2]))
    report = cli(*JSON, "--run", run.folder, "--run", "early").json()
    assert [side["rounds"] for side in report["sides"]] == [5, 5]


def test_a_damaged_bundle_is_refused(cli):
    send_back(cli, "a.bundle", interleaved("a", 100, 1.2))
    Path("a.bundle").write_bytes(Path("a.bundle").read_bytes()[:-2000])
    assert "cut short" in cli.refuses("compare", "--bundle", "a.bundle")
    assert "--run" in cli.refuses("bundle", "--results-only", "--output", "b.bundle")
