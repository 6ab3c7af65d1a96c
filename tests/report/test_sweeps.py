import msgspec
import pytest

import twinbench
from tests.kit import runs
from tests.report.test_flames import page
from tests.report.test_formats import HOSTILE, Page
from twinbench.report import sweeps
from twinbench.report.comparison import ComparisonReport, Difference, Measurement, Row, SideSummary
from twinbench.report.parts import View

ROW = {"benchmark": "r", "unit": "ms", "higher_is_better": False}
KINDS = {"kernel argument": "argument", "cpu.count": "fact"}


def comparison(settings, **rows):
    """Sides s0, s1... have these values of each setting. `rows` changes a side's row."""
    names = [f"s{n}" for n in range(len(next(iter(settings.values()))))]
    usual = {"ratio": 2, "low": 1.5, "high": 2.5, "baseline_value": 100, "side_value": 200}
    usual |= ROW | {"verdict": "slower", "baseline": "s0"}
    return ComparisonReport(
        threshold=2,
        sides=[SideSummary(name, 3, "", False, []) for name in names],
        comparisons=[Row(side=name, **usual | rows.get(name, {})) for name in names[1:]],
        measurements=[Measurement("r", "s0", "ms", False, 100, 99, 101, 0, [], 100)],
        differences=[
            Difference(field, dict(zip(names, texts, strict=True)), "", KINDS.get(field, "setting"))
            for field, texts in settings.items()
        ],
        **{"setup": {}, "warnings": [], "cautions": [], "notes": [], "runs_used": []},
        reproduce=[],
    )


def sweep(settings, **rows):
    return list(sweeps.report_parts(comparison(settings, **rows)))[-1]


def test_an_ordinary_sides_file_is_a_sweep():
    settings = {"two": {"vm": {"processors": 2}}, "one": {"vm": {"processors": 1}}}
    runs.make({"two": [200, 202, 198], "one": [100, 101, 99]}, settings=settings)
    found = msgspec.json.decode(twinbench.compare().render("json"), type=ComparisonReport)
    parts = list(sweeps.report_parts(found))
    assert {part.shown for part in parts} == {View.PAGE}
    assert parts[0].text == "By processors"
    _, one, two = parts[-1].charts[0].table
    assert (one[:2], two) == (["one", "1"], ["two", "2", "200 ops/s (baseline)"])
    assert f"{found.comparisons[0].high * found.comparisons[0].baseline_value:.0f} ops/s)" in one[2]


@pytest.mark.parametrize(
    "settings",
    [
        {"env.A": ["1", "off"]},
        {"env.A": ["nan", "inf", "1e999"]},
        {"vm.memory": ["1GB", "1024MB"]},
        {"commit": ["123", "456"]},
        {"cpu.count": ["1", "2"]},
    ],
)
def test_without_two_numbers_of_a_setting_there_is_nothing(settings):
    assert not list(sweeps.report_parts(comparison(settings)))


def test_several_hosts_have_no_plot():
    found = comparison({"env.A": ["1", "2"]})
    assert not list(sweeps.report_parts(msgspec.structs.replace(found, hosts=[object()])))


@pytest.mark.parametrize(
    ("texts", "places", "setting"),
    [
        (["4", "1", "2", "3"], [8, 36, 64, 92], "A"),
        (["0", "10", "100"], [8, 16.4, 92], "A"),
        (["-1", "0.5", "1"], [8, 71, 92], "A"),
        (["512MB", "4GB", "1GB"], [8, 36, 92], "A (log scale)"),
    ],
)
def test_the_axis_is_numeric(texts, places, setting):
    found = sweep({"env.A": texts})
    assert ([point.x for point in found.charts[0].curves[0]], found.setting) == (places, setting)


def test_a_point_and_its_interval_are_in_the_rows_unit():
    [chart] = sweep({"env.A": ["1", "2"]}, s1={"raw_ratio": 3, "side_value": 300}).charts
    at = {label: y for y, label in chart.y_ticks}
    assert chart.curves == [[(8, at["100"], None, ""), (92, at["200"], (at["250"], at["150"]), "")]]
    assert chart.baseline == at["100"]
    assert chart.table[2] == ["s1", "2", "200 ms (150 ms to 250 ms)"]


def test_what_is_not_known_is_not_drawn():
    unknown = {"low": None, "high": None}
    failed = {"verdict": "failed", "advice": "on s1", "ratio": None, "baseline_value": None}
    zero = {"ratio": None, "side_value": 0}
    found = sweep({"env.A": list("1234")}, s1=unknown | failed, s2=unknown, s3=unknown | zero)
    said = [row[2] for row in found.charts[0].table[2:]]
    assert said == ["no verdict: it failed on s1", "200 ms (no interval)", "0 ms (no interval)"]
    drawn = [given.get("class") for _, given in Page(page(found)).tags]
    assert [drawn.count(one) for one in ("mark open", "mark", "bar", "curve")] == [3, 0, 0, 1]


def test_a_row_that_failed_everywhere_is_only_text():
    failed = {"verdict": "failed", "advice": "on s0", "baseline_value": None}
    found = Page(page(sweep({"env.A": ["1", "2"]}, s1=failed)))
    assert "no verdict: it failed on s0" in found.text
    assert "svg" not in dict(found.tags)


def test_a_wild_interval_runs_off_the_top():
    [chart] = sweep({"env.A": ["1", "2"]}, s1={"high": 1e6}).charts
    assert chart.y_ticks[-1] == (0, "600")
    assert chart.curves[0][1].interval[0] < 0


def test_a_value_that_is_no_number_is_left_out_and_named():
    parts = list(sweeps.report_parts(comparison({"env.GOGC": ["off", "50", "100"]})))
    assert parts[2].text == "Not plotted, since GOGC is off there: s0."
    assert [row[0] for row in parts[3].charts[0].table[1:]] == ["s1", "s2"]


def test_the_key_with_more_values_is_x_and_the_other_makes_curves():
    found = sweep({"env.A": list("121212"), "vm.processors": list("112233")})
    assert (found.setting, found.curves) == ("processors", ["A: 1", "A: 2"])
    assert [row[0] for row in found.charts[0].table[1:]] == ["s0", "s2", "s4", "s1", "s3", "s5"]


@pytest.mark.parametrize(
    ("others", "curves"),
    [
        ({"cpu.count": "1212", "kernel argument": "1212"}, []),
        ({"commit": "aabb", "work": "ccdd"}, ["commit: a", "commit: b"]),
        ({"kernel argument": "aabb"}, ["kernel argument: a", "kernel argument: b"]),
    ],
)
def test_only_what_was_chosen_apart_makes_a_curve(others, curves):
    assert sweep({"vm.processors": "1212"} | others).curves == curves


def test_sixteen_curves_differ_by_more_than_colour():
    found = sweep({"env.A": "12" * 16, "commit": [f"c{n // 2}" for n in range(32)]})
    tags = Page(page(found)).tags
    dashes = [given["style"] for tag, given in tags if tag == "g"]
    shapes = [given["d"] for tag, given in tags if tag == "path"]
    assert len(set(zip(dashes[:16], shapes[:16], strict=True))) == 16


def test_labels_of_close_values_do_not_overlap():
    [chart] = sweep({"env.A": [str(1000 + n) for n in range(32)]}).charts
    assert [label for _, label in chart.x_ticks] == ["1000", "1007", "1014", "1021", "1031"]


def test_names_stay_text():
    def drawn(text):
        settings = {f"env.{text}": ["1", "2", "1", text], "command": ["a", "a", text, text]}
        return Page(page(*sweeps.report_parts(comparison(settings))))

    wild, tame = drawn(HOSTILE), drawn("b")
    assert [(tag, *given) for tag, given in wild.tags] == [(t, *given) for t, given in tame.tags]
    assert f"command: {HOSTILE}" in wild.text
