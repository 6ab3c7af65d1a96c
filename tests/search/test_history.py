"""`bisect --all`: finding every change along ordered sides."""

import itertools
import math
import re
from pathlib import Path

import pytest

import twinbench
from tests.kit import experiment, git, runs, write
from tests.kit.experiment import booted
from tests.report.test_formats import Page
from tests.search.test_bisect import (
    BISECT,
    broken_boots,
    ordered,
    outcomes,
    pasted,
    ranges,
    step_at,
    steps,
    truth,
    wobbling,
)
from twinbench.core import limits
from twinbench.model import search_plans
from twinbench.search.history import HistorySearch
from twinbench.search.steps import InterimAnalysis

ALL = (*BISECT, "--all")
JSON = (*ALL, "--format", "json")


class ExactSides:
    """Sides with no noise, where `value(place)` is None if the samples fail."""

    def __init__(self, value, is_broken=lambda place: False):
        self.value, self.is_broken, self.tried = value, is_broken, set()

    def is_usable(self, place):
        self.tried.add(place)
        return not self.is_broken(place)

    def interim_analyses(self, places, open_rows, steps_left, is_retest):
        values = list(map(self.value, places))
        failed_on = values.index(None) if None in values else None
        for row in list(open_rows):
            yield InterimAnalysis(row, [[[v] for v in values]] * 3, 1, True, failed_on=failed_on)

    def searched(self, count=201):
        return HistorySearch(self, count, ["a"], 4).run()["a"]


def with_steps(factors):
    return lambda place: math.prod(factor for at, factor in factors.items() if at <= place)


def places(spans):
    return [(span.start, span.end) for span in spans]


def changes(report):
    return [(c["benchmark"], c["first_changed"], round(c["ratio"], 2)) for c in report["changes"]]


@pytest.fixture
def undone(memory):
    ordered(7)
    truth(memory, a=with_steps({2: 2, 5: 0.5}))


@pytest.mark.parametrize(
    "factors", [{1: 2, 200: 0.5}, {61: 1.1, 62: 1.1, 64: 1.1}, {30: 2, 32: 0.8}, {}]
)
def test_it_finds_each_step_and_measures_few_of_the_sides(factors):
    sides = ExactSides(with_steps(factors))
    finding = sides.searched()
    assert {step.end: step.change.ratio for step in finding.steps} == pytest.approx(factors)
    assert (finding.outcome, finding.drifts) == ("found" if factors else "same", [])
    assert len(sides.tried) <= 51 + 2 * len(factors)


def test_a_stretch_is_missed_only_if_it_fits_between_two_measured_sides():
    def is_missed(start, length):
        return not ExactSides(with_steps({start: 2, start + length: 0.5})).searched().steps

    assert is_missed(9, 3)
    assert not any(is_missed(start, 4) for start in range(8, 13))


def test_a_change_at_the_threshold_is_left_without_waiting_for_the_limits(cli, memory):
    ordered(2)
    errors = itertools.cycle([1.0, 1.001, 1.0, 0.999, 1.0, 1.002])
    truth(memory, a=lambda n: (1, 1.0405)[n] * next(errors))
    assert outcomes(cli(*JSON).json()) == {"a": "unsure"}
    assert len(booted(memory)) == 2 * (3 + 3)


@pytest.mark.parametrize(("rounds", "can_go_on"), [(3, True), (limits.ROUNDS, False)])
def test_a_step_that_had_the_most_rounds_there_can_be_cannot_go_on(rounds, can_go_on):
    class Noisy(ExactSides):
        def interim_analyses(self, places, open_rows, *_):
            values = [[[1.0], [(0.1, 10.0)[number % 2]]] for number in range(rounds)]
            yield InterimAnalysis("a", values, 1, True)

    finding = Noisy(None).searched(2)
    assert (finding.unsettled, finding.ran_out) == ([(0, 1)], can_go_on)


def test_a_drift_beside_a_step_is_a_range():
    finding = ExactSides(lambda place: 1.002 ** min(place, 80) * step_at(150)(place)).searched()
    assert (places(finding.steps), places(finding.drifts)) == ([(149, 150)], [(0, 149)])


def test_a_step_that_noise_hid_from_the_survey_is_found_by_the_shift_that_it_leaves():
    class Hiding(ExactSides):
        def interim_analyses(self, places, *rest):
            is_hidden = places[:3] == (0, 96, 100)
            self.value = (lambda place: 1.0) if is_hidden else step_at(102)
            return super().interim_analyses(places, *rest)

    finding = Hiding(None).searched()
    assert (places(finding.steps), finding.drifts) == ([(101, 102)], [])


def test_a_row_that_the_early_sides_lack_has_a_history_from_where_it_works():
    sides = ExactSides(lambda place: step_at(150)(place) if place > 97 else None)
    finding = sides.searched()
    assert (places(finding.steps), finding.whole[:2]) == ([(149, 150)], (100, 200))
    assert len(sides.tried) <= 53


def test_a_long_stretch_of_broken_sides_costs_few_builds():
    sides = ExactSides(step_at(9000), lambda place: 1000 < place < 3000)
    assert places(sides.searched(10_001).steps) == [(8999, 9000)]
    assert len(sides.tried) < 200


def test_the_changes_of_all_rows_are_in_order_and_the_conclusion_is_short(cli, memory):
    ordered(7)
    factors = {1: 1.1, 2: 1.2, 3: 1.3, 4: 1.4, 5: 1.5, 6: 1.6}
    truth(memory, **{"a" * 40: with_steps(factors), "b": with_steps({2: 3, 3: 1 / 3})})
    report = cli(*JSON).json()
    assert [side for _, side, _ in changes(report)] == [
        "v1",
        "v2",
        "v2",
        "v3",
        "v3",
        "v4",
        "v5",
        "v6",
    ]
    assert report["summary"] == (
        "b changed at v2: 3.0x slower. Another row changed there too. "
        "b changed at v3: 3.0x faster. Another row changed there too. "
        f"{'a' * 40} changed at v6: 1.60x slower. The table has 3 more changes."
    )
    text = cli("bisect", "--resume", report["run"]).out
    assert len(text.partition("\n\n")[0].splitlines()) <= 4


def test_a_step_is_named_only_if_fresh_rounds_show_it(cli, memory):
    ordered(2)
    truth(memory, a=step_at(1))
    experiment.before_sample(memory, 7, lambda: truth(memory, a=lambda n: 1.0))
    assert changes(cli(*JSON).json()) == []


def test_equal_ends_lead_to_a_search_that_finds_what_was_undone(cli, undone):
    [advice] = cli(*BISECT, "--format", "json", "--results", "elsewhere").json()["next_steps"]
    report = cli(*pasted(advice), "--format", "json").json()
    assert changes(report) == [("a", "v2", 2), ("a", "v5", 0.5)]
    assert Path("elsewhere", report["run"]).is_dir()


def test_it_resumes_and_a_saved_run_or_a_bundle_gives_the_report_again(cli, memory, undone):
    experiment.before_sample(memory, 25, experiment.ctrl_c)
    cli(*ALL, status=130)
    folder = runs.saved()[0].folder
    report = cli("bisect", "--resume", "--format", "json").json()
    assert changes(report) == [("a", "v2", 2), ("a", "v5", 0.5)]
    booted(memory)
    cli("bundle", "--run", folder, "--output", "b")
    for saved in (folder, "b"):
        assert cli("bisect", "--resume", saved, "--format=json").json()["rows"] == report["rows"]
    assert booted(memory) == []


def test_what_noise_leaves_open_is_said_and_settled_by_the_next_step(cli, memory):
    ordered(3)
    wobbling(memory, step_at(2))
    report = cli(*JSON, "--max-rounds", 3).json()
    assert (outcomes(report), report["rows"][0]["unsettled"]) == ({"a": "noise"}, [["v0", "v2"]])
    assert "not clear yet" in report["summary"]
    assert "--max-rounds" in report["next_steps"][0]
    report = cli("bisect", "--resume", report["run"], "--max-rounds", 20, "--format=json").json()
    assert [side for _, side, _ in changes(report)] == ["v2"]


def test_it_says_what_it_could_not_measure_and_so_can_miss(cli, memory):
    ordered(7)
    truth(memory, a=lambda n: 1.03**n, b=lambda n: "crash" if n in (3, 4) else 1.0, c=lambda n: 0.0)
    broken_boots(memory, lambda name: name == "v1")
    report = cli(*JSON, "--threshold", 7).json()
    assert outcomes(report) == {"a": "gradual", "b": "same", "c": "zero"}
    assert ranges(report) == [("v0", "v6")]
    text = cli("bisect", "--resume", report["run"]).words
    assert "6 of the 7 sides from v0 to v6. A change that is undone within 1 side can be" in text
    assert "In b, a change that is undone within 2 sides" in text
    assert report["summary"].endswith("There is no answer for c.")


@pytest.mark.parametrize("flags", [(), ("--all",)])
def test_no_claim_rests_on_an_assumed_direction(cli, memory, flags):
    ordered(3)
    truth(memory, a=step_at(2))
    experiment.suite(a={"unit": "widgets"})
    text = cli(*BISECT, *flags, "--verbose").words
    assert "a changed at v2: 2.00x higher." in text
    assert not re.search("slower|faster", text)


@pytest.mark.needs("git")
def test_commits_have_tags_dates_and_subjects_and_the_answer_comes_first(cli, memory, monkeypatch):
    git.isolate(monkeypatch)
    repo = git.Repo("project")
    subjects = ["Begin", "Add <b>a cache</b>", "Tidy", "Revert it"]
    names = [repo.commit({"file": subject}, subject)[:7] for subject in subjects]
    repo.git("tag", "v1", names[0])
    repo.git("tag", "-a", "-m", "A release", "v2<i>", names[3])
    experiment.answer(memory, lambda side, row: 2.0 if side.work.commit in names[1:3] else 1.0)
    found = twinbench.bisect(env="env.yaml", command="x", work="project", git="v1..", all=True)
    assert found.summary == (
        f'The command changed at {names[1]} "Add <b>a cache</b>": 2.00x slower. '
        f'It also changed at {names[3]} "Revert it" (v2<i>): 2.00x faster.'
    )
    page = Page(found.render("html"))
    drawn = [given.get("class") for _, given in page.tags]
    assert (drawn.count("timeline"), drawn.count("change"), drawn.count("mark")) == (1, 2, 3)
    assert f'{names[3]} (v2<i>), 2023-11-14, "Revert it": 2.00x faster' in page.text
    assert not {"b", "i"} & {tag for tag, _ in page.tags}
    compared = cli(*pasted(found.next_steps[0])).words
    assert "2.00x" in compared


def test_the_first_step_has_the_last_side_and_a_row_drops_its_failing_sides_at_once(cli, memory):
    ordered(7)
    truth(memory, a=lambda n: step_at(6)(n) if n > 2 else "it has no such benchmark")
    assert changes(cli(*JSON).json()) == [("a", "v6", 2)]
    assert steps() == ["v0 v1 v2 v3 v4 v6", "v3 v4 v6", "v3 v4 v5 v6", "v5 v6"]


def test_the_page_has_the_plot_before_the_reasons_for_skipped_sides(memory, undone):
    broken_boots(memory, lambda name: name == "v1")
    for is_all in (False, True):
        truth(memory, a=step_at(3))
        page = twinbench.bisect(env="env.yaml", suite="s.yaml", sides="x.yaml", all=is_all)
        text = page.render("html")
        assert text.rindex('class="mark') < text.index("the kernel panicked")


def test_the_failed_builds_of_an_older_release_are_known_as_such(tmp_path):
    skipped = '{"a": "it does not build: it exited with status 1", "b": "it does not boot"}'
    write(tmp_path / "bisect.json", f'{{"format": 1, "sides": ["a", "b"], "skipped": {skipped}}}')
    assert search_plans.load_bisect_plan(tmp_path).failed_builds == ["a"]
