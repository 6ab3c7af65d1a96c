import json
import re

import pytest

import twinbench
from tests.kit import runs, write
from twinbench.model import suite_file

SLOW, FAST = [100, 101, 102], [200, 201, 202]


def stored(name, values, unit, **fields):
    """A run whose suite.json is as the first release wrote it, except for `fields`."""
    run = runs.make({name: values}, unit=unit)
    path = run.folder / "suite.json"
    saved = json.loads(path.read_text())
    saved["benchmarks"][0].pop("direction_stated")
    saved["benchmarks"][0] |= fields
    path.write_text(json.dumps(saved))
    return run.folder


@pytest.mark.parametrize(
    ("unit", "old", "new", "verdict"),
    [
        ("IOPS", {}, {}, "faster"),
        ("IOPS", {}, {"higher_is_better": True, "direction_stated": False}, "faster"),
        ("IOPS", {}, {"higher_is_better": False, "direction_stated": True}, "slower"),
        ("widgets", {}, {"higher_is_better": True, "direction_stated": True}, "faster"),
        ("widgets", {"higher_is_better": True}, {"direction_stated": False}, "faster"),
        ("wakeups/s", {"higher_is_better": False}, {"higher_is_better": False}, "slower"),
    ],
)
def test_a_stored_baseline_compares_the_right_way_round(unit, old, new, verdict):
    stored("old", SLOW, unit, **old)
    stored("new", FAST, unit, **new)
    assert [row.verdict for row in twinbench.compare().comparisons] == [verdict]


def test_two_stated_directions_that_disagree_do_not_compare():
    folders = [
        stored(name, SLOW, "widgets", higher_is_better=higher, direction_stated=True)
        for name, higher in (("old", True), ("new", False))
    ]
    with pytest.raises(twinbench.TwinbenchError, match="the suites differ in perf/pipe"):
        twinbench.compare(runs=folders)


@pytest.mark.parametrize(
    ("first", "amendment", "higher"),
    [
        ("unit: widgets, better: higher", "pattern: 'a {}'", True),
        ("unit: ops/s, better: lower", "unit: ops/min", False),
        ("unit: widgets, better: higher", "read: number", True),
        ("unit: widgets, better: higher", "better: lower", False),
        ("unit: ops/s, better: higher", "unit: ms", False),
        ("unit: ms", "unit: IOPS", True),
    ],
)
def test_an_amendment_keeps_better_while_it_can_hold(first, amendment, higher):
    write("a.yaml", f"benchmarks: {{a: {{run: x, {first}, quick: {{{amendment}}}}}}}")
    write("b.yaml", f"extends: a.yaml\nbenchmarks: {{a: {{{amendment}}}}}")
    amended = *suite_file.load("a.yaml").quick, *suite_file.load("b.yaml").standard
    assert [item.metrics()[0][2:] for item in amended] == [(higher, False)] * 2


@pytest.mark.parametrize(("text", "warns"), [("100k", True), ("100 IOPS", False)])
def test_a_value_that_was_stored_without_its_scale_is_pointed_out(text, warns):
    folder = stored("old", SLOW, "IOPS")
    write(folder / "boots/0001.log", f"== perf/pipe: run, exit status 0, 1.00 s\n{text}\n")
    if warns:
        with pytest.raises(twinbench.TwinbenchError, match="stored '100k' as 100"):
            twinbench.compare()
    facts = [one.fact for one in twinbench.compare(force=warns).cautions if one.kind == "misread"]
    assert len(facts) == warns
    assert all({"100k", "100", "100000"} <= set(re.findall(r"\w+", fact)) for fact in facts)


def test_a_misread_row_of_an_earlier_run_gets_no_verdict():
    folder = stored("old", SLOW, "IOPS")
    write(folder / "boots/0001.log", "== perf/pipe: run, exit status 0, 1.00 s\n100k\n")
    stored("new", FAST, "IOPS")
    report = twinbench.compare()
    assert not [row for row in report.comparisons if row.ratio]
    [reason] = report.runs_left_out.values()
    assert {"100k", "100"} <= set(re.findall(r"\w+", reason))
