import shutil

import pytest

from tests.kit import runs, write

OLD, NEW = [100, 102, 98], [112, 115, 110]
JSON = ("compare", "--format", "json")


def version(number, **more):
    return {"*": {"wsl.version": number, **more}}


def warned(report, kind):
    """Returns the facts of the report's warnings of this kind."""
    return [warning["fact"] for warning in report["cautions"] if warning["kind"] == kind]


def test_the_contracts_example(cli):
    runs.make({"old": OLD, "new": NEW})
    report = cli(*JSON).json()
    [row] = report["comparisons"]
    assert report["format"] == 1
    assert [row[key] for key in ("benchmark", "baseline", "side", "verdict")] == [
        "perf/pipe",
        "old",
        "new",
        "faster",
    ]
    assert [round(row[key], 4) for key in ("ratio", "low", "high")] == [1.1233, 1.0703, 1.1789]


def test_many_tight_samples_do_not_stand_in_for_boots(cli):
    def tight(medians):
        return [[median + step / 100 for step in range(11)] for median in medians]

    runs.make({"a": tight([100, 104, 97]), "b": tight([103, 106, 101])})
    assert cli(*JSON).json()["comparisons"][0]["verdict"] == "unsure"
    assert cli(*JSON, "--threshold", "20%").json()["comparisons"][0]["verdict"] == "same"


def test_a_failed_side_has_no_ratio_and_cannot_pass_a_gate(cli):
    runs.make({"a": OLD, "b": [None] * 3})
    [row] = cli(*JSON).json()["comparisons"]
    assert (row["verdict"], row["ratio"]) == ("failed", None)
    assert "cannot pass" in cli.refuses("compare", "--fail-on", "slower")


def test_fail_on_slower(cli):
    runs.make({"a": OLD, "b": NEW})
    cli("compare", "--fail-on", "slower")
    runs.make({"a": OLD, "b": NEW}, unit="s")
    [row] = cli(*JSON, "--fail-on", "slower", status=3).json()["comparisons"]
    assert (row["verdict"], round(row["ratio"], 2)) == ("slower", 1.12)


def test_one_sided_runs_pool_and_the_rest_are_listed(cli):
    used = [runs.make({"2.6.3.0": OLD}, facts=version("2.6.3.0")) for _ in range(2)]
    others = [
        runs.make({"a": OLD, "b": OLD}),
        runs.make({"x": OLD}, image="b"),
        runs.make({"x": OLD}, quick=True),
        runs.make({"x": OLD}, invalid="WSL changed"),
    ]
    used.append(runs.make({"3.0.2.0": NEW}, facts=version("3.0.2.0")))
    others.append(runs.make({"x": OLD}, kind="explain"))
    write("results/broken/run.json", "{")
    report = cli(*JSON).json()
    assert [(s["name"], s["rounds"], s["fixed"]) for s in report["sides"]] == [
        ("2.6.3.0", 6, True),
        ("3.0.2.0", 3, False),
    ]
    assert report["runs_used"] == [run.plan.id for run in used]
    assert set(report["runs_left_out"]) == {"broken", *(run.plan.id for run in others)}
    assert report["cautions"][0]["kind"] == "measured_apart"


@pytest.mark.parametrize(
    "change",
    [
        {"facts": {"*": {"kernel.release": "6.18"}}},
        {"facts": version("3")},
        {"settings": {"a": {"env": {"GOGC": "200"}}}},
        {"settings": {"a": {"backend": "local"}}},
    ],
)
def test_one_name_does_not_pool_across_systems_or_settings(cli, change):
    runs.make({"a": OLD})
    runs.make({"a": OLD}, **change)
    report = cli(*JSON).json()
    assert [side["name"] for side in report["sides"]] == ["a", "a (2)"]
    assert report["differences"]


def test_runs_compare_from_any_folder_in_the_order_given_and_count_once(cli):
    mine = runs.make({"mine": OLD})
    theirs = runs.make(
        {"theirs": NEW, "third": OLD}, results="elsewhere", facts={"*": {"host.id": "x"}}
    )
    shutil.copytree(mine.folder, "copy")
    named = "--run", theirs.folder, "--run", mine.plan.id, "--run", "copy"
    report = cli(*JSON, *named, "--baseline", "theirs").json()
    assert [(side["name"], side["rounds"]) for side in report["sides"]] == [
        ("theirs", 3),
        ("third", 3),
        ("mine", 3),
    ]
    assert warned(report, "other_hosts")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"image": "b"}, "the images differ"),
        ({"loops": {"perf/pipe": 2}}, "the suites differ in perf/pipe"),
        ({"facts": {"*": {"tool.perf": "other"}}}, "the hashes of tool.perf differ"),
        ({"invalid": "WSL changed"}, "is invalid"),
    ],
)
def test_unlike_runs_need_force_and_the_report_gives_the_reason(cli, change, expected):
    named = ["--run", runs.make({"a": OLD}).folder, "--run", runs.make({"b": NEW}, **change).folder]
    assert expected in cli.refuses("compare", *named)
    assert any(expected in reason for reason in cli(*JSON, *named, "--force").json()["forced"])


@pytest.mark.parametrize("change", [{"quick": True}, {"facts": {"*": {"accelerator": "tcg"}}}])
def test_force_never_mixes_sizes_or_accelerators(cli, change):
    first = runs.make({"a": OLD}, facts={"*": {"accelerator": "kvm"}})
    second = runs.make({"b": NEW}, **change)
    assert "never compared" in cli.refuses(
        "compare", "--force", "--run", first.folder, "--run", second.folder
    )


def test_an_edited_benchmark_does_not_cost_the_whole_baseline(cli):
    runs.make({"a": {"kept": OLD, "edited": OLD}})
    runs.make({"b": {"kept": NEW, "edited": NEW}}, loops={"edited": 2})
    report = cli(*JSON).json()
    assert {row["benchmark"]: row["verdict"] for row in report["comparisons"]} == {
        "kept": "faster",
        "edited": "too-few-rounds",
    }


def test_an_unsure_row_says_what_would_settle_it(cli):
    runs.make({"old": {"near": OLD, "lost": [100, 110, 90]}}, facts=version("2"))
    runs.make({"new": {"near": [116, 120, 111], "lost": [108, 111, 105]}}, facts=version("3"))
    near, lost = cli(*JSON).json()["comparisons"]
    assert near["more_rounds"] >= 1
    assert (lost["verdict"], lost["more_rounds"]) == ("unsure", None)


def test_lists_what_differed_but_not_the_same_value_set_another_way(cli):
    order = "page_reporting.page_reporting_order"
    facts = {
        "*": {"page_reporting_order": "5"},
        "old": {
            "kernel.cmdline": "panic=-1 pti=off",
            "mitigation.mds": "Vulnerable",
            "boot.id": "1",
        },
        "new": {
            "kernel.cmdline": f"panic=-1 {order}=5 pti=on",
            "mitigation.mds": "Clear",
            "boot.id": "2",
        },
    }
    runs.make({"old": OLD, "new": NEW}, facts=facts)
    report = cli(*JSON).json()
    assert [item["field"] for item in report["differences"]] == [
        "mitigation.mds",
        "kernel argument pti",
    ]
    assert [(item["field"], item["effective"]) for item in report["same_values"]] == [
        (f"kernel argument {order}", "5")
    ]


@pytest.mark.parametrize(
    ("facts", "side", "kind", "failures"),
    [
        ({"host.power": "battery"}, NEW, "on_battery", 0),
        ({"accelerator": "tcg"}, NEW, "backend_remark", 0),
        ({}, [30, 115, 110], "far_round", 0),
        ({}, [[112, None], 115, 110], "failed_samples", 1),
    ],
)
def test_warns_only_when_there_is_cause(cli, facts, side, kind, failures):
    runs.make({"a": OLD, "b": NEW})
    assert cli(*JSON).json()["warnings"] == []
    runs.make({"a": OLD, "b": side}, facts={"*": facts})
    report = cli(*JSON).json()
    assert [warning["kind"] for warning in report["cautions"]] == [kind]
    assert (len(report["warnings"]), report["comparisons"][0]["side_failures"]) == (1, failures)


def test_a_restart_of_the_host_makes_a_second_session(cli):
    first = runs.make({"a": OLD})
    runs.make({"b": NEW})
    [fact] = warned(cli(*JSON).json(), "one_sitting")
    assert ("'a'" in fact, "'b'" in fact) == (True, True)
    runs.make({"a": OLD}, facts={"*": {"host.booted": str(int(first.boots[3].started) + 1)}})
    [fact] = warned(cli(*JSON).json(), "one_sitting")
    assert ("'a'" in fact, "'b'" in fact) == (False, True)


def test_samples_taken_by_hand(cli):
    rows = [
        f"{side},{n},x,{v},MB/sec\n"
        for side, values in (("a", OLD), ("b", NEW))
        for n, v in enumerate(values)
    ]
    write("s.csv", "side,round,benchmark,value,unit\n" + "".join(rows))
    [row] = cli(*JSON, "--samples", "s.csv").json()["comparisons"]
    assert (row["verdict"], round(row["ratio"], 2)) == ("faster", 1.12)


def test_nothing_to_compare(cli):
    assert "no runs to compare" in cli.refuses("compare")
    assert "is not a run" in cli.refuses("compare", "--run", "absent")
