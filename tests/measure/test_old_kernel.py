"""After an upgrade: the old kernel's turns, and the split of each change, on the memory backend."""

import contextlib
import csv
import io
import random
import re
import shutil

import pytest

from tests.kit import experiment, runs
from tests.kit.cli import files_under
from tests.kit.experiment import BENCH, booted
from tests.kit.upgrades import NEW, NEW_KERNEL, OLD, OLD_KERNEL, OLD_SIDE, upgradable
from twinbench.core.errors import TwinbenchError
from twinbench.guest.access import LackingError
from twinbench.model.run_data import Usage
from twinbench.results import choosing, judging
from twinbench.stats import verdict

JSON = ("compare", "--format", "json")


@pytest.fixture
def machine(memory, home):
    """Its baseline is still to be taken. Each row is a time, and 1 unless `effects` changes it."""
    experiment.suite(a={"samples": 4}, b={"samples": 4})
    rng = random.Random(0)
    with upgradable(memory, home) as kind:
        kind.effects = {}  # by row: what the new kernel and the new version multiply it by

        def value(side, row):
            kernel, rest = kind.effects.get(row, (1, 1)) if kind.version() == NEW else (1, 1)
            return (1 if side.kernel else kernel) * rest * rng.lognormvariate(0, 0.002)

        experiment.answer(kind, value)
        yield kind


@pytest.fixture
def upgraded(cli, machine):
    cli(*BENCH)
    machine.upgrade(NEW)
    booted(machine)
    return machine


def rows(cli, *flags):
    return {row["benchmark"]: row for row in cli(*JSON, *flags).json()["comparisons"]}


def verdicts(row):
    return tuple(one and one["verdict"] for one in (row, row["kernel"], row["rest"]))


def on_old_kernel(machine, action):
    """From now on, `action(row)` gives each of the old kernel's samples, unless that is None."""
    usual = machine.value
    experiment.answer(machine, lambda side, row: (side.kernel and action(row)) or usual(side, row))
    return lambda: experiment.answer(machine, usual)


def test_each_change_is_split_in_every_format(cli, upgraded):
    upgraded.effects = {"a": (0.8, 1), "b": (1, 1.5)}
    done = cli(*BENCH)
    assert "That takes about" in done.err
    assert "--no-old-kernel leaves it out" in done.err
    assert all(job.pauses_for_controls for job in upgraded.jobs)
    report = cli(*JSON).json()
    a, b = report["comparisons"]
    assert (a["baseline"], a["side"]) == (OLD, NEW)
    assert list(a["kernel"]) == list(a["rest"]) == ["ratio", "low", "high", "verdict", "direction"]
    assert verdicts(a) == ("faster", "faster", "same")
    assert verdicts(b) == ("slower", "same", "slower")
    assert (a["kernel"]["ratio"], b["rest"]["ratio"]) == pytest.approx((0.8, 1.5), rel=0.01)
    assert report["summary"].startswith(
        f"The new kernel ({NEW_KERNEL}) is 1.25x faster than the old kernel ({OLD_KERNEL}) in a."
    )
    assert report["summary"] in done.words
    for form in ("text", "markdown", "html"):
        text = cli("compare", "--format", form).out
        assert "s part" in text
        assert text.count("1.50x slower (") >= 2
    table = list(csv.DictReader(io.StringIO(cli("compare", "--format", "csv").out)))
    assert [row["kernel_verdict"] for row in table] == ["faster", "same"]
    assert float(table[1]["rest_ratio"]) == b["rest"]["ratio"]
    assert f"side: {OLD_SIDE}\nBenchmarkA 1 " in cli("compare", "--format", "benchstat").out
    assert "--sides" not in cli("compare", "--verbose").out

    backwards = rows(cli, "--baseline", NEW)
    assert verdicts(backwards["a"]) == ("slower", "slower", "same")
    assert verdicts(backwards["b"]) == ("faster", "same", "faster")


def test_a_dry_run_says_that_the_old_kernel_would_take_turns(cli, upgraded, home):
    before = files_under(".", home)
    said = cli(*BENCH, "--dry").err
    assert f"on the installed system, the {OLD_SIDE}, for 3 rounds" in said
    assert "That takes about" in said
    assert "kernel" not in cli(*BENCH, "--dry", "--no-old-kernel").err
    assert (files_under(".", home), upgraded.jobs) == (before, [])


def test_later_commands_take_it_as_a_run_of_the_installed_system(cli, upgraded):
    upgraded.effects = {"a": (2, 1)}
    cli(*BENCH)
    before, after = runs.saved()
    listed = cli("list", "--format", "json").json()["runs"][1]
    assert (listed["sides"], listed["state"]) == ([NEW], "finished")
    assert f"than '{OLD_SIDE}'" in listed["conclusion"]
    assert rows(cli, "--run", after.folder)["a"]["paired"]
    cli("bundle", "--run", before.folder, "--run", after.folder, "--output", "a.bundle")
    assert rows(cli, "--bundle", "a.bundle") == rows(cli)

    cli(*BENCH, "--rounds", 1)
    cli(*BENCH, "--rounds", 1, "--no-old-kernel")
    report = cli(*JSON).json()
    assert [side["rounds"] for side in report["sides"]] == [3, 5]
    assert report["splits"][0]["old_kernel"]["rounds"] == 4
    assert report["splits"][0]["kernel"][0]["paired"]

    upgraded.upgrade("4.0.0.0")
    shutil.rmtree(before.folder)
    assert f"The baseline is from Model {NEW}" in cli(*BENCH, "--rounds", 1).err


def test_the_gate_fails_on_a_slower_kernel_unless_the_whole_rules_that_out(cli, upgraded):
    upgraded.effects = {"a": (1.5, 1 / 1.5), "b": (1.2, 1)}
    cli(*BENCH, "--only", "a", "--fail-on", "slower")
    upgraded.stolen = 0.3  # so that nothing can be said of before and after
    assert (
        "slower than the baseline: b"
        in cli(*BENCH, "--only", "b", "--fail-on", "slower", status=3).err
    )
    assert verdicts(rows(cli)["b"]) == ("unsure", "slower", "unsure")


def test_with_no_old_kernel_the_parts_are_null_and_the_advice_is_possible(cli, upgraded):
    upgraded.effects = {"a": (1.04, 1)}
    done = cli(*BENCH, "--no-old-kernel")
    assert {boot[0] for boot in booted(upgraded)} == {NEW}
    assert verdicts(rows(cli)["a"]) == ("unsure", None, None)
    assert "let the old kernel take turns: twinbench bench --env env.yaml --suite" in done.words
    assert "--sides" not in cli("compare", "--verbose").out


def test_a_missing_kernel_is_a_note_and_can_take_its_turns_later(cli, upgraded, home, tmp_path):
    shutil.move(home / "kept" / OLD, tmp_path / "away")
    done = cli(*BENCH)
    assert f"The {OLD_SIDE} took no turns: WSL {OLD} is not kept." in done.words
    assert f"keep --version {OLD}" in done.words
    assert booted(upgraded) == [(NEW, "a", "b")] * 3
    assert verdicts(rows(cli)["a"]) == ("same", None, None)
    shutil.move(tmp_path / "away", home / "kept" / OLD)
    assert "took no turns" not in cli("bench", "--resume", runs.saved()[1].folder).words
    assert verdicts(rows(cli)["a"]) == ("same", "same", "same")


def test_a_kernel_that_hangs_in_a_benchmark_is_not_booted_again(cli, upgraded):
    on_old_kernel(upgraded, lambda row: row == "b" and "the guest said nothing for 600 s")
    assert "stopped taking turns: b failed on that kernel" in cli(*BENCH).words
    assert [boot[0] for boot in booted(upgraded)].count(OLD_SIDE) == 1
    assert [(row["verdict"], row["side_samples"]) for row in rows(cli).values()] == [
        ("same", 12)
    ] * 2


def test_a_row_that_fails_under_the_old_kernel_loses_only_its_parts(cli, upgraded):
    on_old_kernel(upgraded, lambda row: row == "b" and "it exited with status 1")
    assert re.search(
        rf"On '{OLD_SIDE}', \d+ samples of b failed", cli(*BENCH, "--fail-on", "maybe-slower").words
    )
    a, b = rows(cli).values()
    assert (verdicts(a), verdicts(b)) == (("same",) * 3, ("same", "failed", "failed"))
    assert b["side_samples"] == 12


def test_a_row_that_the_old_kernel_cannot_set_up_is_measured_without_it(cli, machine):
    experiment.suite(a={}, b={"uses": "containers"})
    cli(*BENCH)
    machine.upgrade(NEW)
    usual = machine.boot

    @contextlib.contextmanager
    def boot(self, job):
        if job.side.kernel and "containers" in job.uses():
            raise LackingError("containers", "no overlay module")
        with usual(self, job) as guest:
            yield guest

    machine.boot = boot
    cli(*BENCH)
    a, b = rows(cli).values()
    assert (verdicts(a), verdicts(b)) == (("same",) * 3, ("same", None, None))


def test_an_error_that_is_not_the_old_kernels_still_stops_the_run(cli, upgraded):
    def broken(side, row):
        raise TwinbenchError("the machine is broken", "Mend it.")

    usual = upgraded.value
    experiment.answer(upgraded, broken)
    assert "the machine is broken" in cli.refuses(*BENCH)
    experiment.answer(upgraded, usual)
    cli("bench", "--resume")
    assert verdicts(rows(cli)["a"]) == ("same",) * 3


@pytest.mark.parametrize("sample", [2, 48])
def test_a_stopped_run_goes_on_with_both_kernels(cli, upgraded, sample):
    experiment.before_sample(upgraded, sample, experiment.ctrl_c)
    cli(*BENCH, status=130)
    assert "UNFINISHED" in cli("list").out
    cli("compare")
    cli("bench", "--resume")
    assert "UNFINISHED" not in cli("list").out
    assert [verdicts(row) for row in rows(cli).values()] == [("same",) * 3] * 2


def test_a_stopped_run_can_go_on_without_the_old_kernel(cli, upgraded):
    experiment.before_sample(upgraded, 20, experiment.ctrl_c)
    cli(*BENCH, status=130)
    booted(upgraded)
    cli("bench", "--resume", "--no-old-kernel")
    assert {boot[0] for boot in booted(upgraded)} == {NEW}
    assert "UNFINISHED" not in cli("list").out


def test_a_row_whose_files_slow_its_later_samples_gets_boots_as_long_as_the_baselines(cli, machine):
    experiment.suite(a={"samples": 8})
    taken = []

    def value(side, row):
        taken.append(machine.jobs[-1])
        return sum(job is taken[-1] for job in taken)

    experiment.answer(machine, value)
    cli(*BENCH)
    machine.upgrade(NEW)
    cli(*BENCH)
    row = rows(cli)["a"]
    assert (row["ratio"], row["rest"]["ratio"]) == pytest.approx((1, 1))


def test_the_whole_and_its_parts_share_the_error_rate(cli, upgraded):
    cli(*BENCH)
    results = choosing.from_runs(runs.saved())
    row = judging.judge(results, 4)[0]
    levels = [one.significance_level for one in (row, row.kernel, row.rest)]
    assert sum(levels) * len(results.metrics) == pytest.approx(verdict.ERROR_RATE)


def test_counters_explain_the_kernels_part(cli, machine):
    def usage(side, benchmark):
        is_new = machine.version() == NEW
        faults = 1000 * (4 if is_new else 1) * (2 if is_new and not side.kernel else 1)
        return Usage(1, 0.5, 0.5, faults, 0, 0, 0)

    machine.usage, machine.effects = staticmethod(usage), {"a": (2, 4)}
    cli(*BENCH)
    machine.upgrade(NEW)
    assert "the kernel's part of a changed: Per sample, page faults rose" in cli(*BENCH).words
    assert rows(cli)["a"]["causes_between"] == [OLD_SIDE, NEW]


@pytest.mark.slow
def test_the_parts_are_combined_over_hosts(cli, machine):
    machine.effects = {"a": (0.5, 1)}
    for version in (OLD, NEW):
        machine.upgrade(version)
        for host in "xyz":
            machine.host_facts = lambda _, host=host: {"host.id": host}
            cli(*BENCH)
    report = cli(*JSON).json()
    assert verdicts(report["comparisons"][0]) == ("faster", "faster", "same")
    assert [verdicts(host["comparisons"][0]) for host in report["hosts"]] == [
        ("faster", "faster", "same")
    ] * 3
    assert cli("compare").words.startswith("The new kernel")
