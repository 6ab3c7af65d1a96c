"""`bench --time`, on the in-memory backend with a clock that only benchmarks move."""

import random
from collections import Counter

import pytest

from tests.kit import runs, write
from tests.kit.simulation import fake_clock
from twinbench.measure import schedule
from twinbench.model.run_data import HostState

BENCH = ("bench", "--env", "env.yaml", "--suite", "s.yaml", "--sides", "x.yaml")
SUITE = "benchmarks:\n  sure: {run: x, unit: s}\n  noisy: {run: x, unit: s}\n"
BUILD = "  build: {run: x, unit: s, samples: 1, timeout: 3600}\n"


@pytest.fixture
def clock(memory):
    rng = random.Random(0)

    def value(side, row):
        now[0] += memory.seconds.get(row, 0.05)
        noise = rng.lognormvariate(0, 2 if row == "noisy" else 0.001)
        return noise if row == "noisy" else noise * float(side.env.get("V", 1))

    write("s.yaml", SUITE)
    write("x.yaml", "sides: {a: {}, b: {env: {V: 2}}}")
    memory.value, memory.seconds = staticmethod(value), {}
    with fake_clock() as now:
        yield now


def rounds_of(row, side="a"):
    return len(runs.saved()[-1].by_round().get((side, row), ()))


def verdicts(cli):
    return {r["benchmark"]: r for r in cli("compare", "--format", "json").json()["comparisons"]}


def test_it_stops_as_soon_as_everything_is_settled(cli, clock):
    cli(*BENCH, "--only", "sure", "--time", "5m")
    assert (rounds_of("sure"), clock[0] < 5) == (3, True)
    row = verdicts(cli)["sure"]
    assert (row["verdict"], row["paired"], round(row["ratio"], 2)) == ("slower", True, 2)


def test_open_rows_get_the_time_and_no_more_than_that(cli, clock):
    cli(*BENCH, "--time", "1m")
    assert rounds_of("sure") == 3
    assert rounds_of("noisy") > 50
    assert 57 < clock[0] < 60.1
    assert cli("compare", "--format", "json").json()["reproduce"][0].endswith("--time 60s")


def test_sides_that_differ_in_variables_share_boots_and_take_balanced_turns(cli, clock, memory):
    cli(*BENCH, "--time", "20s")
    assert {len(job.partners) for job in memory.jobs} == {1}
    firsts = Counter(turn[0] for job in memory.jobs for turn in job.turns["noisy"])
    assert firsts[0] > 50
    assert abs(firsts[0] - firsts[1]) <= 1


def test_sides_that_need_a_reboot_take_many_short_boots(cli, clock, memory):
    write("x.yaml", "sides: {a: {}, b: {kernel_args: pti=on}, c: {env: {V: 2}}}")
    cli(*BENCH, "--time", "20s")
    boots = Counter((job.side.name, *(s.name for s in job.partners)) for job in memory.jobs)
    assert boots.keys() == {("a", "c"), ("b",)}
    assert boots["a", "c"] == boots["b",] > 20


@pytest.mark.parametrize(("seconds", "rounds"), [(8, 3), (30, 1)])
def test_a_long_row_gets_what_the_budget_allows(cli, clock, memory, seconds, rounds):
    write("s.yaml", SUITE + BUILD)
    memory.seconds["build"] = seconds
    output = cli(*BENCH, "--time", "2m", "--verbose").err
    assert "get the time that is left: build" in output.partition("Measuring")[0]
    assert ("did not allow 3 rounds of build" in output) == (rounds < 3)
    assert (rounds_of("build"), rounds_of("noisy") > 30, clock[0] < 120.1) == (rounds, True, True)
    assert all("build" not in job.turns for job in memory.jobs[:3])


def test_a_single_side_uses_all_its_time_and_serves_as_a_baseline(cli, clock, memory):
    cli(*BENCH[:5], "--only", "sure", "--time", "30s")
    assert clock[0] > 28
    memory.facts["model.version"] = "2"
    write("x.yaml", "sides: {new: {env: {V: 2}}}")
    cli(*BENCH, "--time", "30s")
    assert clock[0] > 56  # the "after" is settled early, but must see as much drift
    assert (verdicts(cli)["sure"]["verdict"], verdicts(cli)["sure"]["paired"]) == ("slower", False)


def test_it_resumes_with_the_time_that_is_left(cli, clock, memory, monkeypatch):
    usual = memory.value

    def interrupted(side, row):
        if clock[0] > 10:
            raise KeyboardInterrupt
        return usual(side, row)

    with monkeypatch.context() as patch:
        patch.setattr(memory, "value", staticmethod(interrupted))
        cli(*BENCH, "--time", "30s", status=130)
    [cut] = runs.saved()
    cli("bench", "--resume", cut.folder)
    [run] = runs.saved()
    assert run.samples[: len(cut.samples)] == cut.samples
    assert 28 < schedule.seconds_spent(run.boots.values()) < 30.1
    cli("bench", "--resume", cut.folder, "--time", "45s")
    assert 43 < schedule.seconds_spent(runs.saved()[0].boots.values()) < 45.1
    assert "--rounds contradicts" in cli.refuses("bench", "--resume", cut.folder, "--rounds", 9)


def test_waiting_for_a_busy_host_does_not_use_up_a_short_time(cli, clock, memory, monkeypatch):
    monkeypatch.delenv("TWINBENCH_CALM_SECONDS")
    memory.host = HostState(load=2.0, processors=2, control=0.05, control_kind="k")
    assert "Waiting up to 0.2 s" in cli(*BENCH, "--time", "4s").err
    assert rounds_of("noisy") > 5


def test_a_row_that_always_fails_does_not_use_up_the_time(cli, clock, memory):
    memory.value = staticmethod(lambda side, row: "it broke" if row == "noisy" else 1.0)
    assert "samples failed in noisy" in cli.refuses(*BENCH, "--time", "5m")
    assert rounds_of("noisy") == 3


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90s", 90), ("5m", 300), ("2h", 7200), ("1m30s", 90), ("1.5 min", 90)]
)
def test_lengths_of_time(cli, clock, typed, seconds):
    cli(*BENCH, "--only", "sure", "--time", typed)
    assert runs.saved()[0].plan.budget.seconds == seconds


@pytest.mark.parametrize("flags", ["--time 5", "--time 0s", "--time 5ms", "--time 1m --rounds 3"])
def test_a_doubtful_time_is_refused(cli, flags):
    assert "--time" in cli.refuses("bench", *flags.split())


def test_a_trial_run_uses_the_runs_time_but_does_not_make_boots_seem_slow(cli, clock, memory):
    boot = memory.boot

    def with_slow_trials(self, job):
        clock[0] += 2 * (job.purpose == "trial")
        return boot(self, job)

    memory.boot = with_slow_trials
    cli(*BENCH, "--time", "10s")
    [run] = runs.saved()
    assert run.boots[1].lead == pytest.approx(4, abs=0.5)
    first_round = schedule.CostModel(run, ["a", "b"], lambda number: number == 1)
    assert first_round.spent(run.suite.benchmarks[0]) < 0.5
