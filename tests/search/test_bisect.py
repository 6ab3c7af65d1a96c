"""Finding where along ordered sides a row changed."""

import html
import itertools
import json
import re
import shlex
from pathlib import Path

import pytest

import twinbench
from tests.kit import cli as commands
from tests.kit import experiment, runs, simulation, write
from tests.kit.experiment import booted
from twinbench.core.errors import TwinbenchError
from twinbench.guest.access import LackingError
from twinbench.model import suite

BISECT = ("bisect", "--env", "env.yaml", "--suite", "s.yaml", "--sides", "x.yaml")
JSON = (*BISECT, "--format", "json")


def ordered(count):
    """Sides that each need a boot of their own."""
    experiment.sides(**{f"v{n}": {"kernel_args": [f"n={n}"]} for n in range(count)})


def truth(memory, **rows):
    """Each row is a function of the side's place."""
    experiment.suite(**{name: {} for name in rows})

    def value(side, row):
        return rows[row](int(side.name[1:])) if row in rows else 1.0

    experiment.answer(memory, value)


def step_at(place, size=2.0):
    return lambda n: size if n >= place else 1.0


def pairs(report):
    return {c["benchmark"]: (c["last_unchanged"], c["first_changed"]) for c in report["changes"]}


def ranges(report):
    return [(left["start"], left["end"]) for left in report["ranges"]]


def outcomes(report):
    return {row["benchmark"]: row["outcome"] for row in report["rows"]}


def steps():
    plan = json.loads((runs.saved()[-1].folder / "bisect.json").read_bytes())
    return [" ".join(step["sides"]) for step in plan["steps"]]


def pasted(text):
    """The arguments of the last command that a text suggests."""
    return shlex.split(re.findall(r"(?m)^    twinbench (.*)", text)[-1])


def wobbling(memory, row):
    """Each side's samples go through the same three errors, so the mean is right in the end."""
    taken = {}

    def value(n):
        taken[n] = taken.get(n, n) + 1
        return row(n) * (0.7, 1.0, 1.43)[taken[n] % 3]

    truth(memory, a=value)


def broken_boots(memory, is_broken):
    usual = memory.boot

    def boot(backend, job):
        if is_broken(job.side.name):
            raise TwinbenchError("the kernel panicked", "Try another.")
        return usual(backend, job)

    memory.boot = boot


@pytest.fixture(autouse=True)
def files(memory):
    ordered(16)
    truth(memory, a=step_at(11))


def test_it_halves_the_sides_and_confirms_the_pair_in_fresh_rounds(cli, memory):
    truth(memory, a=step_at(11), still=lambda n: 1.0)
    report = cli(*JSON).json()
    two = pytest.approx(2)
    assert report["changes"] == [
        {"benchmark": "a", "last_unchanged": "v10", "first_changed": "v11", "untested": []}
        | {"ratio": two, "low": two, "high": two, "share": pytest.approx(1)}
    ]
    assert outcomes(report) == {"a": "found", "still": "same"}
    assert steps() == ["v0 v15", "v0 v7 v15", "v7 v11 v15", "v7 v9 v11", "v9 v10 v11", "v10 v11"]
    measured = [job[1:] for job in booted(memory) if job[1] != "trial"]
    assert measured == [("a", "still")] * 6 + [("a",)] * (4 * 9 + 6)
    points = {point["side"]: point["value"] for point in report["rows"][0]["points"]}
    assert points == pytest.approx({"v0": 1, "v7": 1, "v9": 1, "v10": 1, "v11": 2, "v15": 2})


@pytest.mark.parametrize(("count", "place"), [(2, 1), (3, 1), (3, 2), (6, 1), (6, 5)])
def test_it_finds_a_change_next_to_either_end(cli, memory, count, place):
    ordered(count)
    truth(memory, a=step_at(place, 0.5))
    assert pairs(cli(*JSON).json()) == {"a": (f"v{place - 1}", f"v{place}")}


def test_each_row_has_its_own_side_and_rows_share_the_steps_that_they_can(cli, memory):
    ordered(5)
    truth(memory, a=step_at(1), b=step_at(4), c=step_at(4, 0.8))
    report = cli(*JSON).json()
    assert pairs(report) == {"a": ("v0", "v1"), "b": ("v3", "v4"), "c": ("v3", "v4")}
    assert report["summary"] == (
        "a changed at v1: 2.00x slower. b changed at v4: 2.00x slower. So did c: 1.25x faster."
    )
    assert sorted(steps()) == ["v0 v1", "v0 v1 v2", "v0 v2 v4", "v0 v4", "v2 v3 v4", "v3 v4"]


def test_of_two_changes_it_names_the_first_and_mentions_the_other(cli, memory):
    truth(memory, a=lambda n: step_at(3, 1.1)(n) * step_at(12)(n))
    report = cli(*JSON).json()
    assert pairs(report) == {"a": ("v2", "v3")}
    assert report["changes"][0]["ratio"] == pytest.approx(1.1)
    text = cli("bisect", "--resume", report["run"]).words
    assert re.search(r"v7 to v15 [^x]* 2.00x slower", text)
    assert report["summary"].endswith("also changed somewhere between v7 and v15: 2.00x slower.")
    assert report["next_steps"][0].endswith(" --all")


@pytest.mark.parametrize("each", [1.004, 1.02, 1.1])
def test_a_gradual_change_gives_its_range(cli, memory, each):
    truth(memory, a=lambda n: each**n)
    report = cli(*JSON).json()
    assert (pairs(report), ranges(report)) == ({}, [("v0", "v15")])
    assert outcomes(report) == {"a": "gradual"}


def test_the_range_of_a_gradual_change_leaves_out_a_half_that_is_flat(cli, memory):
    truth(memory, a=lambda n: 1.03 ** max(n - 7, 0))
    assert "a changed gradually between v7 and v15: 1.27x slower" in cli(*BISECT).words


def test_a_step_that_fresh_rounds_do_not_show_is_not_named(cli, memory):
    ordered(5)
    truth(memory, a=step_at(3))
    experiment.before_sample(memory, 6 + 2 * (1 + 9) + 1, lambda: truth(memory, a=lambda n: 1.0))
    report = cli(*JSON).json()
    assert (pairs(report), ranges(report), outcomes(report)) == ({}, [("v2", "v4")], {"a": "noise"})
    assert "start a new one" in report["next_steps"][0]


def test_what_noise_leaves_open_is_settled_by_resuming_with_more_rounds(cli, memory):
    ordered(5)
    wobbling(memory, step_at(3))
    report = cli(*JSON, "--max-rounds", 3).json()
    assert (pairs(report), outcomes(report)) == ({}, {"a": "unsure"})
    assert report["summary"] == "It is not clear yet whether anything changed between v0 and v4."
    report = cli(*pasted(report["next_steps"][0]), "--format=json").json()
    assert len(runs.saved()) == 1
    assert pairs(report) == {"a": ("v2", "v3")}


def test_it_says_which_step_it_is_at(cli):
    steps_shown = re.findall(r"Measuring step (\d) of about (\d)", cli(*BISECT).err)
    assert steps_shown == [(str(number), "6") for number in range(1, 7)]


def test_equal_ends_are_an_answer(cli, memory):
    truth(memory, a=lambda n: 1.0)
    assert "The difference between v0 and v15 is within 4%" in cli(*BISECT).words
    assert steps() == ["v0 v15"]


def test_ends_that_differ_slightly_at_most_get_no_more_rounds_and_no_such_advice(cli, memory):
    values = itertools.cycle([1.0, 1.0, 1.0, 1.02, 1.0, 1.02])
    truth(memory, a=lambda n: next(values))
    report = cli(*JSON).json()
    assert (outcomes(report), len(booted(memory))) == ({"a": "unsure"}, 6)
    assert "More rounds" not in str(report["next_steps"])


def test_a_zero_or_a_failure_at_an_end_is_said_and_spares_the_other_rows(cli, memory):
    truth(memory, a=step_at(11), zero=float, fails=lambda n: "it crashed" if n else 1.0)
    report = cli(*JSON).json()
    assert outcomes(report) == {"a": "found", "zero": "zero", "fails": "failed"}
    warning = report["cautions"][0]
    assert warning["kind"] == "failed_samples"
    assert all(part in warning["fact"] for part in ("fails", "v15", "it crashed"))
    failed = [(s.benchmark, s.side, s.error) for s in runs.saved()[0].samples if s.error]
    assert failed == [("fails", "v15", "it crashed")] * 3
    assert "every benchmark failed" in cli.refuses(*BISECT, "--only", "fails")


def test_a_zero_between_the_ends_leaves_the_range_and_says_why(cli, memory):
    truth(memory, a=lambda n: 0.0 if n == 7 else step_at(11)(n))
    text = cli(*BISECT).words
    assert "somewhere between v0 and v15" in text and "is zero, which has no ratio" in text


def test_a_row_goes_round_a_side_on_which_it_fails(cli, memory):
    truth(memory, a=lambda n: "it crashed" if n == 7 else step_at(11)(n))
    report = cli(*JSON).json()
    assert (pairs(report), report["rows"][0]["failed_on"]) == ({"a": ("v10", "v11")}, ["v7"])


def test_a_side_that_does_not_boot_is_skipped_and_may_be_the_first_changed(cli, memory):
    broken_boots(memory, lambda name: name in ("v7", "v11"))
    report = cli(*JSON).json()
    assert report["skipped"] == dict.fromkeys(
        ["v7", "v11"], "it does not boot: the kernel panicked"
    )
    assert (pairs(report), report["changes"][0]["untested"]) == ({"a": ("v10", "v12")}, ["v11"])
    assert report["summary"] == "a changed at v11 or v12: 2.00x slower."


def sides_broken_around_the_middle(memory, step):
    ordered(31)
    truth(memory, a=step_at(step))
    broken_boots(memory, lambda name: 8 <= int(name[1:]) <= 21)


def test_a_stretch_of_broken_sides_is_left_in_doubling_steps(cli, memory):
    sides_broken_around_the_middle(memory, 3)
    report = cli(*JSON).json()
    assert pairs(report) == {"a": ("v2", "v3")}
    assert list(report["skipped"]) == ["v15", "v14", "v16", "v13", "v17", "v11", "v19"]
    text = cli("bisect", "--resume", runs.saved()[0].folder).words
    assert "Skipped v11, v13, v14, v15, v16 and 2 more: it does not boot: the kernel" in text


def test_a_change_among_broken_sides_is_narrowed_to_exactly_those(cli, memory):
    sides_broken_around_the_middle(memory, 12)
    [change] = cli(*JSON).json()["changes"]
    assert (change["last_unchanged"], change["first_changed"]) == ("v7", "v22")
    assert change["untested"] == [f"v{n}" for n in range(8, 22)]


def test_a_search_of_an_older_release_goes_on_past_broken_sides_as_it_began(cli, memory):
    sides_broken_around_the_middle(memory, 3)
    panicking = memory.boot
    broken_boots(memory, lambda name: len(memory.jobs) >= 2)
    cli.refuses(*BISECT)
    memory.boot = panicking
    [run] = runs.saved()
    run.update_plan(method=runs.IN_TURNS, bisects_cautiously=False)
    report = cli("bisect", "--resume", run.folder, "--format=json").json()
    assert set(report["skipped"]) == {f"v{n}" for n in range(8, 22)}


def test_a_brief_report_gives_only_the_first_reason_for_skipped_sides(cli, memory):
    cli(*BISECT)
    folder = runs.saved()[0].folder
    plan = json.loads((folder / "bisect.json").read_bytes())
    plan["skipped"] = {f"v{n}": f"fault {n}" for n in range(1, 6)}
    write(folder / "bisect.json", json.dumps(plan))
    text = cli("bisect", "--resume", folder).words
    assert ("v4 and v5. The reason for v1: fault 1" in text, "fault 2" in text) == (True, False)
    assert "Skipped v5: fault 5" in cli("bisect", "--resume", folder, "--verbose").words


def test_no_side_is_blamed_when_nothing_boots_any_more(cli, memory):
    broken_boots(memory, lambda name: len(memory.jobs) >= 6)
    assert "panicked" in cli.refuses(*BISECT)
    booted(memory)
    del memory.boot
    report = cli("bisect", "--resume", runs.saved()[0].folder, "--format=json").json()
    assert (report["skipped"], pairs(report)) == ({}, {"a": ("v10", "v11")})


def test_an_end_that_does_not_boot_is_an_error(cli, memory):
    broken_boots(memory, lambda name: name == "v15")
    assert "panicked" in cli.refuses(*BISECT)


@pytest.mark.parametrize(("command", "sample"), [("bisect", 4), ("bisect", 22), ("bench", 52)])
def test_it_resumes_and_takes_only_the_round_that_was_cut_again(cli, memory, command, sample):
    experiment.before_sample(memory, sample, experiment.ctrl_c)
    assert "bisect --resume" in cli(*BISECT, status=130).err
    before = len(booted(memory))
    folder = runs.saved()[0].folder
    resumed = cli(command, "--resume", folder).words
    assert 52 < before + len(booted(memory)) <= 52 + 3
    report = cli("bisect", "--resume", folder, "--format=json").json()
    assert (pairs(report), booted(memory)) == ({"a": ("v10", "v11")}, [])
    assert report["summary"] in resumed


def test_a_finished_run_gives_its_report_again_on_any_system(cli, memory):
    first = cli(*JSON).json()
    booted(memory)
    memory.facts["model.version"] = "2"
    assert cli("bisect", "--resume", first["run"], "--format=json").json() == first
    assert booted(memory) == []
    assert "cannot go on" in cli.refuses("bisect", "--resume", first["run"], "--max-rounds", 300)


def test_resuming_refuses_another_experiment(cli, memory):
    experiment.before_sample(memory, 9, experiment.ctrl_c)
    cli(*BISECT, status=130)
    again = "bisect", "--resume", runs.saved()[0].folder
    for flag, value in (("--rounds", 5), ("--threshold", 9), ("--wsl", "2.6.1..2.6.3")):
        assert f"{flag} contradicts" in cli.refuses(*again, flag, value)
    ordered(15)
    assert "the number of sides changed" in cli.refuses(*again)
    assert "the number of sides changed" in cli.refuses(*again, "--dry")


def test_time_limits_the_whole_search_and_can_be_raised(cli, memory):
    with simulation.fake_clock() as now:

        def slow(n):
            now[0] += 10
            return step_at(11)(n)

        truth(memory, a=slow)
        report = cli(*JSON, "--time", "5m").json()
        assert 200 <= now[0] <= 300 + 3 * 10  # the trial boots come on top
        assert (pairs(report), ranges(report)) == ({}, [("v7", "v15")])
        more = cli(*pasted(report["next_steps"][0]), "--format=json").json()
    assert pairs(more) == {"a": ("v10", "v11")}


def test_a_step_that_noise_keeps_open_ends_after_ten_minutes(cli, memory):
    ordered(5)
    with simulation.fake_clock() as now:

        def slow(n):
            now[0] += 60
            return 1.0

        wobbling(memory, slow)
        assert outcomes(cli(*JSON).json()) == {"a": "unsure"}
    assert len(booted(memory)) == 10


def test_other_commands_cope_with_its_run(cli, memory):
    cli(*BISECT)
    folder = runs.saved()[0].folder
    assert "it is a `bisect` run" in cli.refuses("compare")
    for command in ("compare", "explain"):
        assert f"bisect --resume {folder}" in cli.refuses(command, "--run", folder)
    assert "bisect --resume" in cli.refuses("explain", "--resume", folder)
    cli("bundle", "--run", folder, "--output", "b")
    assert pairs(cli("bisect", "--resume", "b", "--format=json").json()) == {"a": ("v10", "v11")}
    for command in ("compare", "bench"):
        assert "bisect --resume b" in cli.refuses(command, "--bundle", "b")
    assert "would replace" in cli.refuses(*BISECT, "--output", folder / "bisect.json")
    with pytest.raises(TwinbenchError, match="bisect"):
        twinbench.bench(resume=folder)
    experiment.sides()
    experiment.answer(memory, lambda side, row: 1.0)
    cli(*experiment.TWO_SIDED)
    assert "bench --resume" in cli.refuses("bisect", "--resume", runs.saved()[1].folder)


def test_list_shows_its_conclusion_once_it_is_finished(cli, memory):
    def listed():
        [run] = cli("list", "--format", "json").json()["runs"]
        return run["kind"], len(run["sides"]), run["state"], run["conclusion"]

    experiment.before_sample(memory, 9, experiment.ctrl_c)
    cli(*BISECT, status=130)
    assert listed()[:3] == ("bisect", 16, "unfinished")
    report = cli("bisect", "--resume", runs.saved()[0].folder, "--format=json").json()
    assert pairs(report) == {"a": ("v10", "v11")}
    assert listed() == ("bisect", 16, "finished", report["summary"])


def test_folders_of_work_can_be_the_sides_and_its_reports_are_no_part_of_them(cli, memory):
    for n in range(3):
        write(f"v{n}/main.c", str(n))
    experiment.answer(memory, lambda side, row: 2.0 if side.name == "v2" else 1.0)
    work = ["v0", "v1", "v2"]
    found = twinbench.bisect(env="env.yaml", command="make", work=work)
    assert found.changes[0].first_changed == "v2"
    for name, form in {"txt": "text", "md": "markdown", "html": "html", "json": "json"}.items():
        write(f"v2/report.{name}", found.render(form))
    twinbench.bisect(env="env.yaml", command="make", work=work)
    assert runs.saved()[0].plan.sides == runs.saved()[1].plan.sides


def test_a_benchmark_that_a_side_cannot_run_is_skipped_with_the_reason(cli, memory):
    usual = memory.boot

    def boot(backend, job):
        if job.side.name == "v7" and any(item.uses for item in job.benchmarks):
            raise LackingError(suite.CONTAINERS, "no overlay")
        return usual(backend, job)

    experiment.suite(a={}, start={"uses": suite.CONTAINERS})
    memory.boot, memory.lacks = boot, lambda *_: ""
    experiment.answer(memory, lambda side, row: step_at(11)(int(side.name[1:])))
    report = cli(*JSON).json()
    assert pairs(report) == {"a": ("v10", "v11")}
    [(name, reason)] = runs.saved()[0].suite.skipped.items()
    assert (name, "'v7'" in reason, "no overlay" in reason) == ("start", True, True)
    assert all(part in report["notes"][0] for part in ("start", "'v7'", "no overlay"))


def test_dry_says_the_plan_and_changes_nothing(cli, memory, home):
    before = commands.files_under(".", home)
    assert "16 sides, from v0 to v15" in cli(*BISECT, "--dry", "--output", "r.html").err
    assert (commands.files_under(".", home), booted(memory)) == (before, [])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "at least two sides"),
        ("--sides x.yaml --wsl 2.6.1..2.6.3", "do not go together"),
        ("--wsl 2.6.1..2.6.3 --backend local", "do not go together"),
        ("--sides x.yaml --rounds 2", "--rounds"),
        ("--sides x.yaml --max-rounds 2", "less than the 3 rounds"),
        ("--sides x.yaml --format csv", "--format"),
        ("--sides x.yaml --output x.yaml", "would replace"),
        ("--sides one.yaml", "at least two sides"),
    ],
)
def test_bad_flags_are_refused_before_any_boot(cli, memory, flags, expected):
    Path("one.yaml").write_text("sides: {only: {}}")
    for dry in ((), ("--dry",)):
        assert expected in cli.refuses(*BISECT[:5], *flags.split(), *dry)
    assert booted(memory) == []


def test_every_format_plots_the_row_and_keeps_names_as_text(cli, memory):
    names = ["旧版", "a|b", "<i>x</i>", "*new*"]
    experiment.sides(**{name: {"env": {"V": 1 + n // 2}} for n, name in enumerate(names)})
    del memory.value
    found = twinbench.bisect(env="env.yaml", suite="s.yaml", sides="x.yaml", output="r.html")
    assert found.changes[0].first_changed == "<i>x</i>"
    assert found.changes[0].first_changed == "<i>x</i>"
    for form in ("text", "markdown"):
        lines = re.findall(r"(?m) ([.-]*[oX][.-]*)$", found.render(form, verbose=True))
        marks, places = (
            [line.strip(".") for line in lines],
            [len(line.rstrip(".")) for line in lines],
        )
        assert marks == ["o", "o", "X", "o"]
        assert places[0] == places[1] > places[2] == places[3]  # slower is to the left
    assert "<i>x</i>" in found.summary
    assert html.escape(found.summary, quote=False) in found.render("markdown").splitlines()
    page = Path("r.html").read_text("ascii")
    assert ("<i>" in page, "&lt;i&gt;x" in page, page.count('class="mark')) == (False, True, 4)
    assert "\\u65e7" in found.render("text", "ascii")
