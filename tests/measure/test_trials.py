"""Warm-ups, first runs and hidden failures, in real guests."""

import json

import pytest

from tests.guest.test_runner import installed
from tests.kit import runs, write
from twinbench.backends.local import Local

pytestmark = pytest.mark.needs("namespaces")
BENCH = ("bench", "--env", "env.yaml", "--no-profile")
COUNT = "echo >>/var/runs; busybox wc -l </var/runs"


def suite(**keys):
    write("s.yaml", json.dumps({"benchmarks": {"a": keys}}))
    return "--suite", "s.yaml"


def warm_ups(run):
    return sum(path.read_text().count(": warmup,") for path in run.folder.glob("boots/*.log"))


@pytest.fixture
def never_kept(monkeypatch):
    monkeypatch.setattr(Local, "least_seconds_to_keep_warm_up", 3600)


@pytest.mark.parametrize(
    ("keys", "flags", "seen"),
    [
        ({}, (), [2, 3]),
        ({"warmup": 3}, (), [4, 5]),
        ({"warmup": 3}, ("--warmup", 2), [3, 4]),
        ({"warmup": 0}, (), [1, 2]),
    ],
)
def test_each_boot_warms_up_as_often_as_asked(cli, tiny, never_kept, keys, flags, seen):
    cli(*BENCH, *suite(run=COUNT, unit="allocs", samples=2, **keys), *flags, "--rounds", 2)
    assert runs.values(runs.saved()[0], "a") == seen * 2


@pytest.mark.parametrize("budget", [("--rounds", 1), ("--time", "2s")])
def test_without_a_warm_up_every_sample_is_a_cold_start(cli, tiny, budget):
    cli(*BENCH, *suite(run=COUNT, unit="allocs"), "--warmup", 0, *budget, "--vary", "V=1,2")
    assert set(runs.values(runs.saved()[0], "a")) == {1}


@pytest.mark.parametrize("sides", [(), ("--vary", "V=1,2")])
@pytest.mark.parametrize("runner", ["plain", pytest.param("dash", marks=pytest.mark.needs("gcc"))])
def test_what_a_long_warm_up_left_is_kept_for_later_boots(
    cli, tiny, workspace, monkeypatch, sides, runner
):
    installed(tiny, workspace, runner)
    monkeypatch.setattr(Local, "least_seconds_to_keep_warm_up", 0)
    write("p/stale", "")
    first = "busybox rm stale; busybox mkdir -p '/usr/a b'; echo 7$V >'/usr/a b/n'; : >$HOME/f"
    run = f"[ ! -e stale ] || {{ {first}; echo 1; exit; }}; test -e $HOME/f; busybox cat /usr/a*/n"
    cli(*BENCH, *suite(run=run, unit="allocs", samples=1), "--work", "p", *sides, "--rounds", 2)
    [saved] = runs.saved()
    assert sorted(runs.values(saved, "a")) == ([71, 71, 72, 72] if sides else [7, 7])
    assert warm_ups(saved) == 0


@pytest.mark.parametrize(
    "keys", [{"prepare": "busybox sleep 99 &"}, {"before": "echo >/dev/shm/in-memory"}]
)
def test_a_warm_up_that_files_cannot_stand_for_runs_in_every_boot(cli, tiny, monkeypatch, keys):
    monkeypatch.setattr(Local, "least_seconds_to_keep_warm_up", 0)
    cli(*BENCH, *suite(run=COUNT, unit="allocs", samples=1, **keys), "--rounds", 2)
    assert (runs.values(runs.saved()[0], "a"), warm_ups(runs.saved()[0])) == ([2, 2], 2)


def test_a_build_that_repeats_do_not_redo_is_measured_both_ways(cli, tiny):
    make = "[ -e out ] || { busybox sleep $V; : >out; }"
    cli(*BENCH, *suite(run=make, samples=2), "--vary", "V=0.01,0.9", "--rounds", 1)
    [run] = runs.saved()
    assert list(run.suite.by_row()) == ["a", "a/first-run"]
    first = [s for s in run.samples if s.benchmark == "a/first-run"]
    assert sorted(s.side for s in first) == ["V=0.01", "V=0.9"]
    assert all(s.value >= float(s.side[2:]) for s in first)
    cli("bench", "--resume", run.folder, "--rounds", 2)
    assert len(runs.values(runs.saved()[0], "a/first-run")) == 4


def test_a_cache_outside_the_work_gives_no_row_of_first_runs(cli, tiny):
    fills = "[ -e /var/cache ] || { busybox sleep 0.3; : >/var/cache; }"
    cli(*BENCH, *suite(run=fills, samples=1), "--rounds", 1)
    assert list(runs.saved()[0].suite.by_row()) == ["a"]


@pytest.mark.parametrize(
    ("command", "script", "cause"),
    [
        ("false | busybox cat", "", "in a pipeline, `false` exited with status 1"),
        (
            "busybox cat once | :; busybox rm -f once",
            "",
            "in a pipeline, `busybox cat once` exited",
        ),
        ("./job.sh", "zstd -c once | busybox wc -c", "`zstd` was not found"),
        ("sh job.sh 2>&1", "zstd -c once; echo", "`zstd` was not found"),
        ("./job.sh", "set -e\nbusybox cat gone | :", "in a pipeline of job.sh, `busybox cat gone`"),
        ("./job.sh", "./inner.sh", "in a pipeline of inner.sh, `false` exited with status 1"),
        ("./job.sh", "busybox sleep 30 &", "running in the background"),
        ("./job.sh", "zstd --version || echo none", ""),
        ("./job.sh", "set -e\nbusybox yes | busybox head -n 1", ""),
    ],
)
def test_a_command_that_did_not_do_its_work_fails(cli, tiny, command, script, cause):
    write("p/once", "text\n")
    write("p/job.sh", f"#!/bin/sh\n{script}\n")
    write("p/inner.sh", "#!/bin/sh -e\nfalse | :\n")
    cli(*BENCH, "--work", "p", "--command", command, "--rounds", 1, status=2 if cause else 0)
    samples = runs.saved()[0].samples
    assert samples
    assert all(cause in s.error and (s.value is None) == bool(cause) for s in samples)


@pytest.mark.slow
def test_the_benchmarks_after_one_that_loses_its_guest_still_get_a_trial(cli, tiny, monkeypatch):
    monkeypatch.setattr("twinbench.guest.records.GRACE_SECONDS", 3)
    hang = {"run": "kill -STOP -1; kill -STOP $$", "timeout": 1}
    write("s.yaml", json.dumps({"benchmarks": {"hang": hang, "piped": "false | :"}}))
    cli(*BENCH, "--suite", "s.yaml", "--rounds", 1, status=2)
    errors = [sample.error for sample in runs.saved()[0].samples]
    assert [error[:14] for error in errors] == ["the guest said", "in a pipeline,"]


@pytest.mark.parametrize(
    ("vary", "command", "remedy"),
    [("SIZE=1,2", "./app {SIZE}", "Write ${SIZE}"), ("processors=1,2", "a {processors}", "nproc")],
)
def test_hyperfines_braces_are_refused_with_what_to_write(cli, tiny, vary, command, remedy):
    assert remedy in cli.refuses(*BENCH, "--vary", vary, "--command", command)
    assert not runs.saved()
