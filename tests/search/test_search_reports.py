"""The reports of `bisect` stay short, and a terminal shows where the search is."""

import re
import sys

import pytest

import twinbench
from tests.kit import experiment, git
from tests.search.test_bisect import broken_boots, ordered, step_at, truth
from twinbench.report import layout


def test_many_rows_with_long_names_fit_four_lines_and_a_post(memory):
    ordered(5)
    rows = {f"{'long-name' * 6}/{n}": step_at(1 + n % 4, 2 + n) for n in range(12)}
    truth(memory, **rows, zero=float)
    broken_boots(memory, lambda name: name == "v2")
    found = twinbench.bisect(env="env.yaml", suite="s.yaml", sides="x.yaml")
    conclusion = found.render().partition("\n\n")[0].splitlines()
    assert len(conclusion) <= 4 and max(map(layout.width, conclusion)) <= 80
    assert "/11 changed at v4: 13.0x slower. Another 2 rows changed there too." in found.summary
    assert found.summary.endswith("The table has 9 more changes. There is no answer for zero.")
    post, _, folded = found.render("markdown").partition("<details>")
    assert len(list(filter(None, post.splitlines()))) <= 20
    assert all(fact in post for fact in ("13.0x slower", "kernel 6.6", "Skipped v2"))
    assert ("2.00x slower" in post, "2.00x slower" in folded) == (False, True)


def test_the_conclusion_says_if_a_step_is_only_part_of_the_change(memory):
    ordered(3)
    truth(memory, a=(1.0, 2.0, 2.06).__getitem__)
    found = twinbench.bisect(env="env.yaml", suite="s.yaml", sides="x.yaml")
    assert (
        found.summary == "a changed at v1: 2.00x slower. Over the whole range, it is 2.06x slower."
    )


@pytest.mark.needs("git")
def test_a_search_of_commits_on_a_terminal(cli, memory, monkeypatch):
    git.isolate(monkeypatch)
    repo = git.Repo("project")
    names = [repo.commit({"file": str(n)}, f"Change {n}")[:7] for n in range(4)]

    def value(side, row):
        if row.startswith("build") and side.name in names[1:3]:
            return "it exited with status 2\nmain.c: error"
        return 2.0 if side.name == names[3] else 1.0

    experiment.answer(memory, value)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    flags = "--work", "project", "--git", f"{names[0]}..", "--build", "make", "--command", "x"
    done = cli("bisect", "--env", "env.yaml", *flags)
    assert done.words.startswith(
        f'The command changed in one of the 3 commits up to {names[3]} "Change 3": 2.00x slower.'
    )
    assert re.search(r"\rMeasuring step 1 of about 4: \d+ samples", done.err)
    assert f"\rBuilding {names[3]}..." in done.err
    assert all(f"Change {n}" in done.words for n in (1, 2))
    assert f"Skipped {names[1]} and {names[2]}, which did not build." in done.words
    assert done.err.count("main.c: error") == 1
