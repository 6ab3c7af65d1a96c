"""A report starts with at most four lines, which name the largest changes and count the rest."""

import random

import pytest

import twinbench
from tests.kit import git, runs
from twinbench.model.work import Work
from twinbench.report import layout

STEADY, WIDE, BROKEN = [100, 101, 99], [96, 104, 109], [None] * 3


def times(factor):
    return [value * factor for value in STEADY]


def conclusion(sides, **more):
    runs.make(sides, **more)
    return twinbench.compare().summary


@pytest.mark.parametrize(
    ("new", "said"),
    [
        (times(1 / 4.6), "'b' is 4.6x faster than 'a'."),
        (STEADY, "'b' is the same as 'a', within 4%."),
        (WIDE, "There is no clear difference between 'a' and 'b'."),
        (BROKEN, "There is no verdict on 'b' against 'a': 3 of 3 samples failed on b."),
    ],
)
def test_a_lone_command_has_no_name(new, said):
    assert conclusion({"a": {"command": STEADY}, "b": {"command": new}}, unit="ms") == said


def test_memory_is_more_or_less():
    assert conclusion({"a": {"rss": STEADY}, "b": {"rss": times(1.5)}}, unit="MiB") == (
        "'b' has 1.50x more than 'a' in rss."
    )
    assert "1.50x more (1.46 to 1.54)" in twinbench.compare().render()


def test_one_small_loss_is_named_among_many_large_gains():
    new = {f"r{number}": times(number) for number in range(2, 12)} | {"loss": times(0.8)}
    assert conclusion({"a": dict.fromkeys(new, STEADY), "b": new}) == (
        "'b' is 11.0x faster than 'a' in r11, 10.0x faster in r10 and 1.25x slower in loss. The "
        "other 8 rows are faster."
    )


def test_many_sides_are_counted():
    sides = {f"s{number}": {"command": times(max(number - 20, 1))} for number in range(25)}
    assert conclusion(sides, unit="ms") == (
        "'s24' is 4.0x slower than 's0', 's23' is 3.0x slower and 's22' is 2.00x slower. The other "
        "21 sides are the same within 4%."
    )


def test_a_commit_has_its_tag_or_its_subject():
    titles = {"v1.0": "v1.0", "e0e630f": '"Parse in one pass"'}
    settings = {
        name: {"work": Work("project", digit * 64, digit * 64, 1, digit * 7, title=title)}
        for (name, title), digit in zip(titles.items(), "12", strict=True)
    }
    sides = {"v1.0": {"command": STEADY}, "e0e630f": {"command": times(0.5)}}
    assert conclusion(sides, unit="ms", settings=settings) == (
        "'e0e630f' (\"Parse in one pass\") is 2.00x faster than 'v1.0'."
    )


@pytest.mark.parametrize("name", ["n", "a-long-name-" * 12, "很长的名字" * 12])
@pytest.mark.parametrize(("sides", "rows"), [(2, 40), (25, 1), (6, 6)])
def test_it_fits_four_lines_and_a_post_fits_a_pull_request(name, sides, rows):
    rng = random.Random(sides)
    kinds = [STEADY, WIDE, BROKEN, times(2), times(0.3), [[100] * 8 + [None], 101, 99]]
    measured = {
        f"{name}{side}": {
            f"{name}{row}": rng.choice(kinds) if side else STEADY for row in range(rows)
        }
        for side in range(sides)
    }
    said = conclusion(measured)
    assert len(list(layout.wrap(said))) <= 4
    assert "3.3x slower" in said
    assert "Of the other" in said
    unfolded = twinbench.compare().render("markdown").partition("<details>")[0]
    assert len(list(filter(None, unfolded.splitlines()))) <= 22


@pytest.mark.needs("git")
def test_a_run_records_the_tag_or_the_subject_and_a_bundle_says_so(cli, memory, monkeypatch):
    git.isolate(monkeypatch)
    repo = git.Repo("project")
    first, last = (repo.commit({"file": text}, f"Step {text}") for text in "12")
    repo.git("tag", "v1.0", first)
    flags = "--env", "env.yaml", "--work", "project", "--command", "x", "--rounds", 3
    said = cli("bench", *flags, "--git", first, "--git", last).words
    assert "' (v1.0)" in said
    assert '\' ("Step 2")' in said
    bundled = cli("bundle", "--run", runs.saved()[0].folder, "--output", "a.bundle")
    assert "Commit subjects: those of 2 commits" in bundled.err
