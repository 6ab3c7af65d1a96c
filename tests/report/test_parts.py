"""What each kind of reader gets: the brief text, the verbose text, a post and a page."""

import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

import twinbench
from tests.kit import experiment, runs
from tests.report.test_formats import Page
from twinbench.report.warnings import WarningKind
from twinbench.tasks.console import Console

STEADY, FAST, WIDE = [100, 101, 99], [161, 163, 159], [96, 104, 109]
FLAKY = [[value] * 8 + [None] for value in FAST]  # too few failures to change the verdict


def words(text):
    return " ".join(text.split())


def test_one_row_is_a_conclusion_a_table_and_a_next_step(cli):
    runs.make({"a": STEADY, "b": FAST})
    conclusion, table, settings, step = cli("compare").out.split("\n\n")
    assert conclusion == "'b' is 1.61x faster than 'a' in perf/pipe."
    assert settings == "The sides have the same settings."
    assert table.splitlines()[::2] == [
        "benchmark  a          b          change (95% interval)",
        "perf/pipe  100 ops/s  161 ops/s  1.61x faster (1.56 to 1.66)",
    ]
    assert "--verbose" in step


def test_thirteen_rows_fit_a_screen_and_verbose_has_the_rest():
    old = {f"row-{number}": STEADY for number in range(13)}
    runs.make({"a": old, "b": old | {"row-1": FAST, "row-2": WIDE}})
    found = twinbench.compare()
    assert len(found.render().splitlines()) <= 24
    for detail in ("work 1", "sha256:", "99 ops/s to 101 ops/s", "fewer than 3% of reports"):
        assert detail not in words(found.render())
        assert all(detail in words(found.render(f, verbose=f == "text")) for f in ("text", "html"))
        assert detail in found.render("markdown")


def test_several_sides_share_one_table(cli):
    runs.make({"a": STEADY, "b": FAST, "c": [50, 50.5, 49.5]}, unit="ms")
    table = cli("compare").out.split("\n\n")[1].splitlines()[2:]
    assert list(map(words, table)) == [
        "perf/pipe a 100 ms",
        "b 161 ms 1.61x slower (1.56 to 1.66)",
        "c 50.0 ms 2.00x faster (1.95 to 2.05)",
    ]


def test_markdown_is_a_post_with_facts_and_no_advice():
    runs.make({"x": STEADY}, kind="explain")
    for version, values in ("2.6", STEADY), ("3.0", WIDE):
        facts = {"wsl.version": version, "host.cpu": "Ryzen 7", "host.power": "battery"}
        runs.make({version: values}, facts={"*": facts})
    found = twinbench.compare()
    post, page = found.render("markdown"), Page(found.render("html")).text
    shown, _, folded = post.partition("<details>")
    assert shown.startswith("There is no clear difference between '2.6' and '3.0'")
    assert all(part in shown for part in ("Ryzen 7", "wsl.version (from 2.6 to 3.0)", "on battery"))
    assert ("sha256:" in shown, "sha256:" in folded) == (False, True)
    assert ("eft out" in post, "Left out" in page) == (False, True)
    assert all(part in post for part in ("WSL 2.6", "WSL 3.0", "Ryzen 7", "no clear difference"))
    assert "`" not in shown
    assert len(found.cautions) > 2
    assert all(warning.fact in post for warning in found.cautions)
    for advice in (*found.next_steps, *(warning.remedy for warning in found.cautions)):
        assert (advice in post, advice in page) == (False, True)


def test_the_brief_text_names_a_run_that_is_left_out_where_that_bears_on_the_result(cli):
    old = runs.make({"old": STEADY}, image="b")
    runs.make({"new": FAST})
    assert f"Left out {old.plan.id}: " in cli("compare").words
    runs.make({"a": STEADY, "b": FAST})
    assert "eft out" not in cli("compare").words
    latest = runs.make({"a": STEADY, "b": STEADY}, invalid="WSL changed")
    assert f"Warning: The latest run, {latest.plan.id}, is left out" in cli("compare").words


@pytest.mark.parametrize("kind", WarningKind, ids=lambda kind: kind.name)
def test_a_warnings_fact_names_no_command(kind):
    assert not re.search("`|--", kind.value[0])


@pytest.mark.parametrize("form", ["text", "markdown", "html", "csv"])
def test_failed_samples_stand_beside_the_verdict(cli, form):
    runs.make({"a": STEADY, "b": FLAKY})
    text = cli("compare", "--format", form).words
    assert re.search(r"faster(,| \().{0,40}3 of 27 samples failed on b", text)


def test_programs_get_the_failures_of_both_sides_also_over_hosts(cli):
    for host in "xy":
        runs.make({"a": [[100] * 8 + [None], 101, 99], "b": FLAKY}, facts={"*": {"host.id": host}})
    report = cli("compare", "--format", "json").json()
    keys = "baseline_failures", "baseline_samples", "side_failures", "side_samples"
    assert [report["comparisons"][0][key] for key in keys] == [2, 22, 6, 54]
    assert [report["hosts"][0]["comparisons"][0][key] for key in keys] == [1, 11, 3, 27]
    assert "Some samples failed." in report["summary"]
    rows = csv.DictReader(io.StringIO(cli("compare", "--format", "csv").out))
    assert [row["baseline_failures"] + row["side_failures"] for row in rows] == ["26", "13", "13"]


@pytest.mark.needs("benchstat")
def test_the_real_benchstat_shows_the_failures(cli):
    runs.make({"a": STEADY, "b": FLAKY})
    cli("compare", "--format", "benchstat", "--output", "out.txt")
    table = subprocess.check_output(["benchstat", "-col", "side", "out.txt"], encoding="utf-8")
    assert re.search(r"failed-samples.*\nPerf/pipe +0\.000.* 3\.000", table)


@pytest.mark.parametrize("unit", ["s", "ops/s"])
def test_a_bisection_names_what_it_timed_and_plots_faster_to_the_right(memory, unit):
    experiment.suite(a={"run": "make all", "unit": unit})
    experiment.sides(**{f"v{n}": {"env": {"V": 1 + (n > 2), "N": n}} for n in range(1, 5)})
    found = twinbench.bisect(env="env.yaml", suite="s.yaml", sides="x.yaml")
    assert all("make all" in found.render(form) for form in ("text", "markdown", "html", "json"))
    way = "slower" if unit == "s" else "faster"
    assert f"at v3 1 {unit} 2 {unit} 2.00x {way}" in words(found.render())
    text = found.render(verbose=True)
    assert re.search("< slower +faster >", text)
    left, right = re.search(r"(\.+)X(\.+)", text).groups()
    assert (len(left) > len(right)) == (way == "faster")
    tags = Page(found.render("html")).tags
    *_, last = (given["x1"] for _, given in tags if given.get("class") == "bar")
    assert (float(last.rstrip("%")) > 50) == (way == "faster")


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_an_explanation_has_every_format_and_keeps_names_as_text(memory, form):
    experiment.suite(a={})
    experiment.sides(old={"env": {"V": 1, "W": 1}}, new={"env": {"V": 2, "W": "<b>"}})
    run = twinbench.bench(env="env.yaml", suite="s.yaml", sides="x.yaml")
    text = twinbench.explain(runs=run.folder).render(form)
    assert re.search(r"env.V=2.*2\.00x slower.*\+1,000 ms", words(text))
    assert ("env.W=<b>" if form == "text" else "env.W=&lt;b&gt;") in text


def test_the_next_step_after_a_search_can_be_typed(cli, memory):
    experiment.suite(a={})
    experiment.sides()
    cli(*experiment.TWO_SIDED)
    for search in (
        ("explain", "--run", runs.saved()[0].folder),
        ("bisect", *experiment.TWO_SIDED[1:]),
    ):
        again = re.search(r"For the details, .*:\n +twinbench (.*)", cli(*search).out)[1].split()
        assert "Commands" in cli(*again).out
        cli(*again, "--output", "report.md")
        assert "\n#### Commands\n" in Path("report.md").read_text("utf-8")


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_the_mark_at_the_end_stays_off_a_terminal(capsys, monkeypatch, form):
    runs.make({"a": STEADY, "b": FAST})
    text, console = twinbench.compare().render(form), Console()
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stdout, "isatty", lambda answer=is_terminal: answer)
        console.result(text) if form == "text" else console.document(text)
        printed = capsys.readouterr().out
        assert ("twinbench report" in printed) != is_terminal
        assert text.startswith(printed)
        assert len(text) - len(printed) < 40


def test_no_run_is_to_be_resumed_whose_system_was_replaced():
    runs.make({"a": STEADY, "b": WIDE}, facts={"*": {"wsl.version": "2"}})
    assert "--resume" in twinbench.compare().next_steps[0]
    runs.make({"c": FAST}, facts={"*": {"wsl.version": "3"}})
    found = twinbench.compare(runs=[run.folder for run in runs.saved()])
    assert [row.verdict for row in found.comparisons] == ["unsure", "faster"]
    assert not any("--resume" in step for step in found.next_steps)


def test_the_advice_to_add_rounds_after_an_upgrade_has_its_command():
    runs.make({"old": STEADY * 4}, facts={"*": {"wsl.version": "2"}})
    runs.make({"new": [106, 112, 109]}, facts={"*": {"wsl.version": "3"}}, flags={"env": "debian"})
    found = twinbench.compare()
    rounds = found.comparisons[0].more_rounds
    assert found.next_steps[0].endswith(f" bench --env debian --rounds {rounds}")
