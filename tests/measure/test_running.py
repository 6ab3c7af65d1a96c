"""What reaches the user from a real guest: files between benchmarks, failures, altered copies."""

import json
from pathlib import Path

import pytest

from tests.building.test_faults import on_a_small_disk
from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.archives import program, symlink
from twinbench.backends.local import Local
from twinbench.measure.leftovers import Leftovers
from twinbench.model import suite_file

needs_guest = pytest.mark.needs("namespaces")
ENV = ("--env", "env.yaml")
BENCH = ("bench", *ENV, "--suite", "s.yaml")
CHAIN = """benchmarks:
  make: {run: 'echo >> f; echo 1', unit: n, samples: 2, warmup: 0}
  idle: {run: echo 1, unit: n, samples: 1}
  use: {run: 'busybox wc -l < f', unit: n, better: lower, samples: 1}
"""


def repeated(run, boot):
    lines = run.log_path(boot).read_text("utf-8").splitlines()
    return [line[3:].partition(",")[0] for line in lines if ", unmeasured," in line]


@needs_guest
def test_a_resumed_round_repeats_the_benchmarks_that_leave_files(cli, tiny):
    write("s.yaml", CHAIN)
    cli(*BENCH, "--rounds", 2)
    path = runs.saved()[0].folder / "samples.jsonl"
    write(path, "".join(x for x in path.read_text().splitlines(True) if '"use"' not in x))
    cli("bench", "--resume", path.parent)
    [run] = runs.saved()
    assert (runs.values(run, "use"), runs.values(run, "make")) == ([2, 2], [1] * 4)
    assert (repeated(run, 3), repeated(run, 4)) == (["make", "make", "idle"], ["make", "make"])


@needs_guest
@pytest.mark.slow
def test_after_a_lost_guest_the_files_are_made_again_but_not_the_loss(cli, tiny, monkeypatch):
    monkeypatch.setattr("twinbench.guest.records.GRACE_SECONDS", 3)
    stop = "kill -STOP -1; kill -STOP $$"  # the guest's watchdog too
    hang = f"{{run: '{stop}', unit: n, samples: 1, warmup: 0, timeout: 1}}"
    write("s.yaml", CHAIN.replace("{run: echo 1, unit: n, samples: 1}", hang))
    assert "the guest said nothing" in cli(*BENCH, "--rounds", 1, status=2).err
    [run] = runs.saved()
    assert (runs.values(run, "use"), repeated(run, 2)) == ([2], ["make", "make"])


@needs_guest
def test_explain_repeats_benchmarks_that_it_does_not_measure(cli, tiny):
    write("s.yaml", CHAIN.replace("busybox wc -l < f", "test -e f; echo $V"))
    write("x.yaml", "sides: {a: {env: {V: 1}}, b: {env: {V: 9}}}")
    cli(*BENCH, "--sides", "x.yaml", "--rounds", 3)
    found = cli("explain", "--run", runs.saved()[0].folder, "--format", "json").json()
    assert [(cause["benchmark"], cause["setting"]) for cause in found["causes"]] == [
        ("use", "env.V=9")
    ]


def test_the_standard_rows_need_nothing_repeated(cli, memory):
    cli("bench", *ENV, "--quick", "--rounds", 1)
    [run] = runs.saved()
    for item in run.suite.benchmarks:
        assert not Leftovers(run).earlier(run.plan.sides, [item])
    assert not memory.jobs[0].checked_for_leftovers


@needs_guest
@pytest.mark.parametrize("has_views", [True, False])
def test_sides_share_a_boot_only_if_the_guest_can_keep_them_apart(cli, tiny, has_views):
    if not has_views:
        tiny.base["real/busybox"] = tiny.base["bin/busybox"]
        tiny.base["bin/sh"] = symlink("/real/busybox")
        lacking = '#!/bin/sh\n[ "$1" != unshare ] && exec /real/busybox "$@"\n'
        tiny.base["bin/busybox"] = program(lacking)
        tiny.publish()
    run = "[ -e /tmp/f ] || echo $V > /tmp/f; busybox cat /tmp/f"
    write("s.yaml", f"benchmarks: {{a: {{run: '{run}', unit: n}}}}")
    write("x.yaml", "sides: {a: {env: {V: 1}}, b: {env: {V: 9}}}")
    cli(*BENCH, "--sides", "x.yaml", "--time", "5m")
    [run] = runs.saved()
    for side, value in (("a", 1), ("b", 9)):
        assert {v for in_round in run.by_round()[side, "a"].values() for v in in_round.values} == {
            value
        }
    started = [boot.started for boot in run.boots.values() if not boot.invalid]
    assert (len(set(started)) < len(started)) == has_views


def test_a_side_with_one_processor_leaves_the_two_processor_row_out(cli, memory):
    output = cli("bench", *ENV, "--quick", "--sides", "cpus", "--rounds", 1).err
    assert "c/pipe-two-cpus is left out: it needs 2 processors, and side 'one-cpu' has 1" in output
    every = {item.name for item in suite_file.load("standard").quick}
    assert {b.name for b in runs.saved()[0].suite.benchmarks} == every - {"c/pipe-two-cpus"}
    assert "needs 2" in cli.refuses("bench", *ENV, "--sides", "cpus", "--only", "c/pipe-two")


@needs_guest
def test_a_failure_is_quoted_once_and_shell_opens_its_prepared_state(cli, tiny):
    write(
        "s.yaml",
        """benchmarks:
  a: {prepare: echo $N > f, before: echo 2 >> f, run: 'echo o$N >&2; exit 1', sizes: {N: 8}}
  ab: {run: echo 3 >> f, cleanup: echo bye}
""",
    )
    output = cli(*BENCH, "--rounds", 2, "--only", "a", status=2).err
    assert output.count("    o8\n") == output.count("a failed: it exited with status 1") == 1
    assert "echo o$N >&2; exit 1" in runs.saved()[0].log_path(2).read_text("utf-8")
    shell = ("shell", *ENV, "--suite", "s.yaml", "--only")
    assert commands.run(*shell, "a", stdin=b"busybox cat f; echo $N").out == "8\n2\n8\n"
    assert commands.run(*shell, "a,ab", stdin=b"busybox cat f").out == "8\n2\nbye\n"
    assert "need --only" in cli.refuses(*shell[:-1])
    assert "fits several" in cli.refuses("shell", *ENV, "--only", "perf/")


@needs_guest
def test_a_full_disk_is_named_and_spares_what_needs_no_room(tiny, home):
    write(
        "s.yaml",
        """benchmarks:
  fill: {run: busybox cat /dev/zero > big, samples: 1}
  quiet: {run: 'busybox seq 99999 2>&- > more', samples: 1}
  fine: {run: echo 1, unit: n, samples: 1}
""",
    )
    statuses, done = on_a_small_disk(home, "30m", f"twinbench {' '.join(BENCH)} --rounds 1")
    assert statuses == ["2"]
    errors = [sample.error.partition(":")[0] for sample in runs.saved()[0].samples]
    assert errors == ["the disk is full", "the disk is full", ""]
    assert "Free some" in done.stderr


@needs_guest
def test_an_altered_tree_is_noticed_before_and_during_a_run(cli, tiny, home, monkeypatch):
    write("s.yaml", "benchmarks: {a: {run: 'busybox wc -c < /lib/obsolete', unit: n, samples: 1}}")
    cli(*BENCH, "--rounds", 1)
    cli("verify", *ENV)
    [file] = home.glob("unpacked/*/lib/obsolete")
    file.write_text("longer")
    write(file.with_name("new"), "")
    assert "+ /lib/new\n~ /lib/obsolete" in cli("verify", *ENV, status=3).out
    assert "was altered" in cli(*BENCH, "--rounds", 1).err
    assert [runs.values(run, "a") for run in runs.saved()] == [[1], [1]]

    monkeypatch.setattr("twinbench.backends.unpacked._CHECK_TIME_SHARE", 1e9)
    boot = Local.boot
    monkeypatch.setattr(Local, "boot", lambda *given: file.write_text("longer") and boot(*given))
    assert "to altered during the run" in cli.refuses(*BENCH, "--rounds", 2)


@pytest.mark.parametrize(
    ("edit", "output"),
    [
        (lambda lock: lock["files"][0].update(text="x"), "the lock's copy of /"),
        (lambda lock: lock["files"][0].update(mode=0o600), "the lock itself was edited"),
        (lambda lock: lock["packages"].pop(), "the lock itself was edited"),
        (lambda lock: lock["packages"].append(lock["packages"][0]), "lists the package gcc twice"),
        (lambda lock: lock["packages"][0].update(version="2"), "does not agree with its own"),
    ],
)
def test_an_edited_lock_is_refused_even_if_its_image_is_stored(cli, memory, edit, output):
    memory.mirror.manifest("gcc")
    cli("build-env", *ENV)
    lock = json.loads(Path("env.lock.json").read_bytes())
    edit(lock)
    write("env.lock.json", json.dumps(lock))
    for command in (["build-env"], ["bundle", "--output", "b"], ["bench"]):
        assert output in cli.refuses(*command, *ENV)
    assert cli("verify", *ENV, status=None).status in (2, 3)
    assert not Path("b").exists()


def test_a_lock_with_conflict_markers_is_named_as_such(cli, memory):
    write("env.lock.json", '{\n<<<<<<< HEAD\n"a": 1\n=======\n"a": 2\n>>>>>>> other\n}')
    assert "conflict markers" in cli.refuses("build-env", *ENV)
