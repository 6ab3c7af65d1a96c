"""Benchmarks that use more than an isolated guest: their boots, skipping them, and consent."""

import json
import shutil
from pathlib import Path

import pytest

from tests.kit import ROOT, runs, write
from tests.kit.experiment import BENCH, TWO_SIDED, booted, sides, suite
from twinbench.guest.access import LackingError

ROWS = "files/shared-small,net/tcp-round-trip,unix/round-trip"
EVERYDAY = ("bench", "--suite", "everyday", "--only", ROWS, "--rounds", 1)
BUILT_IN = (ROOT / "envs/suites/everyday.yaml").read_text("utf-8")


@pytest.fixture
def able(memory):
    memory.lacks = lambda self, use, side: "it has none" if side.env.get("LACKS") == use else ""
    return memory


def used(memory):
    jobs, memory.jobs[:] = list(memory.jobs), []
    return {use for job in jobs for use in job.uses()}


def test_each_start_of_a_vm_is_a_boot_of_one_side_with_nothing_else(cli, able):
    suite(a={}, start={"uses": "vm-start", "read": "time", "samples": 1})
    sides()
    cli(*TWO_SIDED, "--time", "60s")
    starts = [job for job in able.jobs if job.uses()]
    assert {(len(job.sides), len(job.tasks()), *job.tasks()[0].order) for job in starts} == {
        (1, 1, 0)
    }
    assert sum(job.side.name == "old" for job in starts) * 2 == len(starts) >= 6
    assert {len(job.sides) for job in able.jobs if not job.uses()} == {2}


@pytest.mark.parametrize("length", [("--rounds", 3), ("--time", "60s")])
def test_what_one_side_cannot_run_is_skipped_on_all_and_the_report_says_why(cli, able, length):
    suite(a={}, b={"uses": "tcp"})
    sides(old={}, new={"env": {"LACKS": "tcp"}})
    assert "Skipping b: on side 'new', it has none." in cli(*TWO_SIDED, *length).err
    assert not used(able)
    for kind in ("text", "markdown", "html", "json"):
        assert "it has none" in cli("compare", "--format", kind).words
    cli("compare", "--fail-on", "slower")
    cli("bench", "--resume", runs.saved()[0].folder)
    assert not used(able)


def test_a_run_with_nothing_left_is_refused_with_every_reason(cli, memory):
    suite(a={"uses": "shared-folder"}, b={"uses": "tcp"})
    message = cli.refuses(*BENCH)
    assert "has no `shared-folder`; the memory backend has no `tcp`" in message
    assert not list(Path("results").glob("[!.]*"))


def lack_containers(memory):
    usual = memory.boot

    def boot(self, job):
        if "containers" in job.uses():
            raise LackingError("containers", "mounting an overlay: No such device\n")
        return usual(self, job)

    memory.boot = boot


def test_what_the_guest_turns_out_to_lack_is_skipped_and_the_rest_is_measured(cli, memory):
    suite(a={}, b={"uses": "containers"})
    lack_containers(memory)
    assert "mounting an overlay: No such device" in cli(*BENCH, "--rounds", 2).words
    assert [boot[1:] for boot in booted(memory)] == [("a",), ("a",)]


def test_what_worked_earlier_in_the_run_is_not_skipped_but_stops_it(cli, memory):
    suite(a={}, b={"uses": "containers"})
    cli(*BENCH, "--rounds", 1)
    lack_containers(memory)
    folder = runs.saved()[0].folder
    assert "It worked earlier" in cli.refuses("bench", "--resume", folder, "--rounds", 2)
    assert not runs.saved()[0].suite.skipped


def test_the_built_in_suite_in_a_plain_image_needs_no_consent(cli, able):
    cli(*EVERYDAY, "--env", "env.yaml")
    assert used(able) == {"shared-folder", "tcp"}
    cli("bench", "--resume", runs.saved()[0].folder, "--rounds", 2)
    assert used(able) == {"shared-folder", "tcp"}


def bundle_of_a_run(cli, memory):
    cli(*EVERYDAY, "--env", "env.yaml", "--results", "theirs")
    cli("bundle", "--run", runs.saved("theirs")[0].folder, "--output", "their.bundle")
    return "bench", "--bundle", "their.bundle", "--rounds", 1


def bundle_under_the_built_in_suite(cli, memory):
    cli("bundle", "--env", "env.yaml", "--output", "their.bundle")
    return *EVERYDAY, "--bundle", "their.bundle"


def lock_alone(cli, memory):
    return *EVERYDAY, "--env", "env.lock.json"


def image_with_other_files(cli, memory):
    write("program", "#!/bin/sh\n")
    memory.mirror.manifest(more="files: [{from: program, to: /usr/local/bin/gcc}]\n", name="o.yaml")
    cli("lock", "--env", "o.yaml")
    return *EVERYDAY, "--env", "o.yaml"


def suite_of_the_same_name(cli, memory):
    write("envs/suites/everyday.yaml", BUILT_IN.replace("  unix/round-trip:", _TIDYING))
    return *EVERYDAY, "--env", "env.yaml"


_TIDYING = "  unix/round-trip:\n    cleanup: echo theirs"


@pytest.mark.parametrize(
    "theirs",
    [
        bundle_of_a_run,
        bundle_under_the_built_in_suite,
        lock_alone,
        image_with_other_files,
        suite_of_the_same_name,
    ],
)
def test_what_may_be_a_strangers_reaches_the_host_only_with_consent(cli, able, home, theirs):
    cli("lock", "--env", "env.yaml")
    command = theirs(cli, able)
    able.jobs.clear()
    assert "needs your consent" in cli(*command).words
    assert not used(able)
    assert list(runs.saved()[0].suite.by_row()) == ["unix/round-trip"]
    assert "scratch folder on this machine and a TCP connection" in cli(*command, "--yes").err
    assert used(able) == {"shared-folder", "tcp"}
    more = "bench", "--resume", runs.saved()[-1].folder, "--rounds", 2
    assert "Allow that?" not in cli(*more).err
    assert used(able) == {"shared-folder", "tcp"}
    shutil.rmtree(home / "consent")
    assert "Allow that?" in cli.refuses(*more[:-1], 3)
    assert not used(able)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"uses": "network"}, "'network' is not known"), ({"uses": "vm-start"}, "one timed sample")],
)
def test_a_wrong_use_is_refused_with_its_line(cli, memory, keys, expected):
    write("s.yaml", json.dumps({"benchmarks": {"a": {"run": "true"} | keys}}))
    message = cli.refuses(*BENCH)
    assert "s.yaml:1" in message
    assert expected in message
