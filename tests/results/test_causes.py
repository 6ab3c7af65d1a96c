"""Counters and functions, from seeded samples and profiles on the in-memory backend."""

import gzip
import random
import re

import msgspec
import pytest

import twinbench
from tests.kit import experiment, runs, write
from twinbench.guest import unmeasured
from twinbench.model.run_data import Profile, Usage
from twinbench.results.run import load_profile, save_profile

OLD = {"user": 0.6, "system": 0.2, "faults": 1000}


@pytest.fixture
def measure(cli, memory):
    """Runs side `old` against one with these amounts, and returns the run."""

    def measured(*flags, unit="s", **new):
        noise = random.Random(1)
        amounts = {"old": OLD, "new": OLD | new}

        def usage(side, benchmark):
            own, jitter = amounts[side.name], noise.gauss(1, 0.01)
            seconds = own.get("seconds", own["user"] + own["system"] + own.get("waiting", 0))
            times = (jitter * one for one in (seconds, own["user"], own["system"]))
            return Usage(*times, own["faults"], own.get("major", 0), 5, noise.randrange(9), 10**7)

        memory.usage = staticmethod(usage)
        experiment.answer(
            memory, lambda s, row: amounts[s.name].get("value", usage(s, row).seconds)
        )
        experiment.suite(a={"samples": 4, "unit": unit})
        experiment.sides()
        cli(*experiment.TWO_SIDED, *flags)
        return runs.saved()[-1]

    return measured


def give_profiles(run, old, new, **more):
    for side, stacks in ("old", old), ("new", new):
        save_profile(run, side, Profile(stacks={"a": stacks}, **more))


def row(cli, *flags):
    [found] = cli("compare", "--format", "json", *flags).json()["comparisons"]
    return found


def test_only_the_counters_that_moved_are_named(cli, measure):
    measure(system=0.58, major=40)
    moved = {one["name"]: one for one in row(cli)["counters"]}
    assert list(moved) == ["system_seconds", "major_faults"]
    assert moved["system_seconds"]["low"] < 2.9 < moved["system_seconds"]["high"]
    assert moved["major_faults"]["ratio"] is None
    assert round(moved["system_seconds"]["ratio"], 1) == 2.9
    assert (moved["major_faults"]["baseline"], moved["major_faults"]["side"]) == (0, 40)
    assert {"minor_faults", "user_seconds"} <= set(row(cli)["same_counters"])


def test_a_row_that_did_not_change_gets_no_cause(cli, measure):
    give_profiles(measure(faults=4000), {"app;f": 4000}, {"app;g": 4000})
    found = row(cli)
    assert (found["verdict"], found["counters"], found["functions"]) == ("same", [], [])


def test_functions_are_compared_by_time_for_the_same_work_and_not_by_share(cli, measure):
    old = {"app;main;steady": 3000, "app;main;grown": 1000, "app;rare": 1}
    new = {"app;main;steady": 1500, "app;main;grown": 1500, "app;other": 3}
    give_profiles(measure(user=1.0), old, new)
    found = row(cli)
    [function] = found["functions"]
    assert (function["name"], function["only_on"]) == ("grown", "")
    numbers = function["baseline"], function["side"], function["share"], found["unexplained"]
    assert numbers == pytest.approx((0.2, 0.6, 1, 0), abs=0.02)


def test_functions_are_listed_by_their_share_of_the_change(cli, measure):
    old = dict.fromkeys(("app;steady", "app;f", "app;g", "app;h"), 2000)
    give_profiles(measure(user=1.4), old, old | {"app;f": 6000, "app;g": 4400, "app;h": 3600})
    found = row(cli)
    shares = [(function["name"], round(function["share"], 2)) for function in found["functions"]]
    assert (shares, round(found["unexplained"], 2)) == ([("f", 0.5), ("g", 0.3), ("h", 0.2)], 0)


def test_a_renamed_function_is_shown_as_seen_on_one_side(cli, measure):
    hostile = "<script>alert(1)</script>|*x*"
    old = {"app;steady": 3000, "app;clear_page_[k]": 1000}
    give_profiles(measure(system=0.6), old, {"app;steady": 2000, f"app;{hostile}_[k]": 2000})
    assert [(f["name"], f["only_on"], round(f["share"], 1)) for f in row(cli)["functions"]] == [
        (hostile, "new", 1.5),
        ("clear_page", "old", -0.5),
    ]
    assert all(function["is_in_kernel"] for function in row(cli)["functions"])
    page = cli("compare", "--format", "html").out
    assert "<script" not in page
    assert "Zoom into" in page
    assert "<script" not in cli("compare", "--format", "markdown").out


def test_waiting_and_unseen_kernel_time_stay_unexplained(cli, measure):
    stacks = {"app;f": 3000, "app;g": 1000}
    give_profiles(measure(waiting=0.5), stacks, stacks)
    assert (row(cli)["functions"], row(cli)["unexplained"]) == ([], 1)
    give_profiles(measure(system=0.6), stacks, stacks, has_kernel=False)
    assert (row(cli)["functions"], row(cli)["unexplained"]) == ([], 1)
    assert {stacks.has_kernel for stacks in twinbench.compare().stacks} == {False}


def test_a_rate_over_a_fixed_time_is_scaled_to_the_same_work(cli, measure):
    run = measure(unit="ops/s", value=0.4)
    give_profiles(run, {"app;f": 2000, "app;g": 2000}, {"app;f": 1000, "app;g": 3000})
    [function] = row(cli)["functions"]
    assert (function["name"], function["side"]) == ("g", pytest.approx(1.2, rel=0.03))


def test_a_rate_of_a_sliver_of_the_sample_does_not_blame_the_set_up(cli, measure):
    run = measure(unit="ops/s", value=0.4, user=0.608)
    old, new = {"app;set_up": 3960, "app;timed": 40}, {"app;set_up": 3921, "app;timed": 79}
    give_profiles(run, old, new)
    found = row(cli)
    assert (found["verdict"], found["functions"], found["unexplained"]) == ("slower", [], None)


def test_functions_get_no_share_of_a_change_that_the_samples_time_did_not_follow(cli, measure):
    run = measure(unit="ms", value=1.6, user=0.608)  # a latency, from a load of fixed length
    give_profiles(run, {"app;f": 2000, "app;g": 2000}, {"app;f": 1000, "app;g": 3000})
    found = row(cli)
    assert (found["verdict"], found["functions"], found["unexplained"]) == ("slower", [], None)


def test_folded_stacks_are_microseconds_for_the_same_work(cli, measure):
    run = measure(user=1.4)
    assert "hold no profile" in cli.refuses("compare", "--format", "folded")
    give_profiles(run, {"app;f": 7}, {"app;f": 100, "app;g h_[k]": 100})
    lines = [line.rpartition(" ") for line in cli("compare", "--format", "folded").out.splitlines()]
    assert [stack for stack, _, _ in lines] == ["old;a;app;f", "new;a;app;f", "new;a;app;g h_[k]"]
    assert [int(count) for _, _, count in lines] == pytest.approx([800_000] * 3, rel=0.02)


def test_profiles_travel_in_a_bundle_and_a_damaged_one_spoils_no_verdict(cli, measure):
    run = measure(user=1.4)
    give_profiles(run, {"app;f": 4000}, {"app;f": 4000})
    cli("bundle", "--run", run.folder, "--results-only", "--output", "b")
    [function] = row(cli, "--bundle", "b")["functions"]
    assert (function["name"], round(function["share"], 2)) == ("f", 1)
    (run.folder / "profile-2.json.gz").write_bytes(gzip.compress(b"[")[:-3])
    assert (row(cli)["verdict"], row(cli)["functions"]) == ("slower", [])


@pytest.mark.parametrize(
    ("flags", "is_held"), [((), False), (("--results-only",), False), (("--with-work",), True)]
)
def test_a_profile_of_ones_own_work_is_shared_only_with_that_work(cli, measure, flags, is_held):
    write("private/a.c", "")
    run = measure("--work", "private", user=1.4)
    give_profiles(run, {"app;secret_plan": 4000}, {"app;secret_plan": 4000})
    cli("bundle", "--run", run.folder, "--output", "b", *flags)
    assert ("secret_plan" in cli("compare", "--bundle", "b").out) == is_held


@pytest.mark.parametrize(
    ("flags", "boots"),
    [
        ((), 1),
        (("--no-profile",), 0),
        (("--sides", "x.yaml"), 0),
        (("--sides=x.yaml", "--profile"), 2),
    ],
)
def test_a_lone_side_is_profiled_unasked_and_no_profile_is_a_sample(cli, memory, flags, boots):
    memory.facts["tool.perf"] = "p"
    experiment.suite(a={})
    experiment.sides()
    cli(*experiment.BENCH, *flags)
    profiling = [job for job in memory.jobs if "perf record" in job.benchmarks[0].run]
    [run] = runs.saved()
    assert len(profiling) == boots == len(list(run.folder.glob("profile-*")))
    assert len(run.samples) == len(run.boots) == 3 * len(run.plan.sides)


def test_a_row_that_takes_over_a_tenth_is_left_out_until_it_is_asked_for(cli, memory):
    memory.facts["tool.perf"] = "p"
    experiment.suite(short={}, long={})
    cli(*experiment.BENCH, "--no-profile")
    [run] = runs.saved()
    for boot in run.boots.values():
        costs = {"seconds": 100.0, "seconds_by_benchmark": {"short": 1.0, "long": 99.0}}
        run.save_boot(msgspec.structs.replace(boot, **costs))
    run.update_plan(options=msgspec.structs.replace(run.plan.options, profile=""))
    text = cli("bench", "--resume", run.folder).err
    assert re.search(r"no profile of long on '1': it would have added.*\n.*--profile", text)
    cli("bench", "--resume", run.folder, "--profile")
    assert [[item.name for item in job.benchmarks] for job in memory.jobs[-2:]] == [
        ["short"],
        ["long"],
    ]


def test_a_profile_that_fails_is_a_note(cli, memory):
    memory.facts["tool.perf"] = "p"
    experiment.suite(a={})
    experiment.answer(memory, lambda side, row: 1.0 if len(memory.jobs) < 4 else "it was killed")
    assert "no profile of a on '1': it was killed under perf" in cli(*experiment.BENCH).err


def test_a_compilers_numbered_copies_are_one_function():
    attachment = b"kernel\napp;f.isra.0_[k] 2\napp;f.constprop.3.cold_[k] 1\napp;\x1b[0m 1\njunk\n"
    counts, has_kernel = unmeasured.stacks_in(attachment)
    assert (counts["app;f_[k]"], counts.total(), has_kernel) == (3, 4, True)
    assert "\x1b" not in "".join(counts)


@pytest.mark.parametrize(("flags", "sides"), [((), 1), (("--sides=x.yaml", "--profile"), 2)])
def test_a_run_that_was_stopped_in_its_profile_is_unfinished(cli, memory, flags, sides):
    memory.facts["tool.perf"] = "p"
    experiment.suite(a={})
    experiment.sides()
    experiment.before_sample(memory, 4 * sides, experiment.ctrl_c)  # the last side's profile
    cli(*experiment.BENCH, *flags, status=130)
    assert "perf record" in memory.jobs[-1].benchmarks[0].run
    assert cli("list", "--format", "json").json()["runs"][0]["state"] == "unfinished"
    boots = len(memory.jobs)
    cli("bench", "--resume")
    assert ["perf record" in job.benchmarks[0].run for job in memory.jobs[boots:]] == [True]
    assert cli("list", "--format", "json").json()["runs"][0]["state"] == "finished"


def test_a_profile_that_could_not_be_read_again_loses_only_its_largest_stacks(monkeypatch):
    monkeypatch.setattr("twinbench.core.limits.PROFILE_BYTES", 1000)
    run = runs.make({"old": [1]})
    save_profile(run, "old", Profile(stacks={"small": {"a;b": 1}, "large": {"a;" * 500: 1}}))
    stored = load_profile(run, "old")
    assert stored.stacks == {"small": {"a;b": 1}}
    assert stored.missing == {"large": "its stacks are too large to store"}
