"""Sides that were not interleaved: the host's load, the control, and sessions."""

import contextlib
import dataclasses
import random
import re

import msgspec
import pytest

from tests.kit import experiment, runs, write
from tests.kit.simulation import fake_clock
from twinbench.backends import host_state
from twinbench.model.run_data import Usage
from twinbench.stats import controls
from twinbench.stats.estimates import Estimate

BENCH = ("bench", "--env", "env.yaml", "--suite", "s.yaml")


@pytest.fixture
def measure(cli, memory):
    """Measures a version of the system whose row `timed` has this value, and returns the rows.

    The machine's speed swings by 3% within a run. The controls show that, and `timed` follows it.
    """
    rows = "timed: {run: x, unit: s, samples: 12}, count: {run: x, unit: allocs/op, samples: 1}"
    write("s.yaml", f"benchmarks: {{{rows}}}")
    rng, calm = random.Random(0), memory.host

    def run(
        version, value, control=1.0, stolen=0.0, hours_later=0, method="", follows=True, **host
    ):
        def swing():
            is_spread = memory.jobs and memory.jobs[-1].pauses_for_controls
            return 1.03 ** (len(memory.jobs) % 3 - 1) if is_spread else 1

        def state(_):
            noisy = calm.control * control * swing() * rng.lognormvariate(0, 0.002)
            return msgspec.structs.replace(calm, control=noisy, **host)

        def sample(_, row):
            noisy = value * (swing() if follows else 1) * rng.lognormvariate(0, 0.003)
            return int(version) if row == "count" else noisy

        now[0] += 1 + 3600 * hours_later
        memory.facts["model.version"], memory.host_state, memory.stolen = version, state, stolen
        experiment.answer(memory, sample)
        with experiment.by_method(method) if method else contextlib.nullcontext():
            cli(*BENCH)
        return {r["benchmark"]: r for r in cli("compare", "--format", "json").json()["comparisons"]}

    with fake_clock() as now:
        yield run


@pytest.mark.parametrize(
    ("value", "change", "expected"),
    [
        (1.6, {}, "slower"),
        (1.0, {}, "same"),
        (1.0, {"control": 1.03}, "same"),
        (1.06, {"control": 1.03}, "unsure"),
        (1.3, {"control": 1.2}, "unsure"),
        (1.0, {"control": 1.2}, "unsure"),
        (3.0, {"control": 1.2}, "slower"),
        (1.3, {"control": 1 / 1.2}, "slower"),
        (1 / 1.3, {"control": 1 / 1.2}, "unsure"),
        (1.3, {"control": 1 / 1.2, "stolen": 0.2}, "unsure"),
        (1.3, {"control": 1.2, "control_kind": "another Python"}, "slower"),
        (1.3, {"stolen": 0.2}, "unsure"),
        (50, {"load": 1.0}, "unsure"),
        (1.6, {"load": 0.3}, "slower"),
    ],
)
def test_by_the_older_method_nothing_is_claimed_that_the_machine_could_explain(
    measure, value, change, expected
):
    measure("1", 1.0, method=runs.IN_A_ROW)
    rows = measure("2", value, **change)
    assert (rows["timed"]["verdict"], rows["timed"]["raw_ratio"]) == (expected, None)
    assert rows["timed"]["ratio"] == pytest.approx(value, rel=0.01)
    assert rows["count"]["verdict"] == "slower"


@pytest.mark.parametrize(
    ("value", "change", "expected", "ratio"),
    [
        (1.0, {}, "same", 1),
        (1.2, {}, "slower", 1.2),  # the side slows its guest, and the controls stay
        (1.2, {"control": 1.2}, "unsure", 1),
        (1.0, {"control": 1.2}, "unsure", 1 / 1.2),  # the side itself may have slowed the host
        (1.06, {"control": 1.06}, "unsure", 1),
        (1.8, {"control": 1.2}, "slower", 1.5),
        (1.1, {"control": 1 / 1.1}, "slower", 1.21),
        (1.3, {"stolen": 0.2}, "unsure", 1.3),
        (1.3, {"control": 1.2, "control_kind": "another Python"}, "slower", 1.3),
        (50, {"load": 1.0}, "unsure", 50),
    ],
)
def test_the_drift_that_the_controls_show_is_taken_out(measure, value, change, expected, ratio):
    measure("1", 1.0)
    rows = measure("2", value, **change)
    assert (rows["timed"]["verdict"], rows["count"]["verdict"]) == (expected, "slower")
    assert rows["timed"]["direction"] == (expected if expected == "slower" else None)
    assert rows["timed"]["low"] < ratio < rows["timed"]["high"]
    assert (rows["timed"]["raw_ratio"] or ratio) == pytest.approx(value, rel=0.01)


def test_the_interval_allows_for_a_row_that_does_not_follow_the_controls(measure):
    measure("1", 1.0, follows=False)
    row = measure("2", 1.2, control=1.2, follows=False)["timed"]
    assert (row["verdict"], row["low"] < 1.2 < row["high"]) == ("unsure", True)


def test_the_report_marks_a_change_that_is_corrected_for_drift(cli, measure):
    measure("1", 1.0)
    measure("2", 1.8, control=1.2)
    assert re.search(
        r"1\.6\dx slower \(.*?\) \* \* The machine's own speed differed",
        cli("compare").words,
    )


@pytest.mark.parametrize(("load", "expected"), [(1.0, "slower"), (1.6, "unsure")])
def test_a_serial_row_is_judged_under_another_load_while_a_processor_is_free(
    measure, load, expected
):
    write("s.yaml", "benchmarks: {timed: {run: x, unit: s, samples: 12, serial: true}}")
    measure("1", 1.0)
    assert measure("2", 1.6, load=load)["timed"]["verdict"] == expected


@pytest.mark.parametrize(("noise", "is_coarse"), [(0.003, False), (0.2, True)])
def test_a_baseline_that_is_too_coarse_says_so_first(cli, memory, noise, is_coarse):
    rng = random.Random(0)
    experiment.suite(a={"samples": 12})
    experiment.answer(memory, lambda side, row: rng.lognormvariate(0, noise))
    output, [run] = cli(*BENCH).words, runs.saved()
    assert output.startswith("As a baseline, this run is too noisy") == is_coarse
    assert (f"bench --resume {run.folder} --rounds 6" in output) == is_coarse


def test_the_interval_takes_in_the_spread_of_sessions(measure):
    measure("1", 1.0)
    measure("1", 1.1, hours_later=2)
    measure("2", 1.2, hours_later=2)
    row = measure("2", 1.3, hours_later=2)["timed"]
    assert (row["verdict"], row["low"] < 1, row["high"] > 1.4) == ("unsure", True, True)


def test_rounds_of_one_session_do_not_count_as_several(measure):
    for version, value in (("1", 1.0), ("1", 1.1), ("2", 1.2), ("2", 1.3)):
        row = measure(version, value)
    assert (row["timed"]["verdict"], row["timed"]["low"] > 1.1) == ("slower", True)


def test_a_restart_of_the_host_begins_a_new_session(cli):
    for version, value in (("1", 100), ("1", 110), ("2", 120), ("2", 130)):
        facts = {"*": {"wsl.version": version, "host.booted": str(2**31 + value)}}
        run = runs.make({version: [value, value + 0.1, value - 0.1]}, facts=facts)
        for boot in list(run.boots.values())[1:]:  # only its first boot follows a restart
            boot.fingerprint["host.booted"] = "0"
            run.save_boot(boot)
    [row] = cli("compare", "--format", "json").json()["comparisons"]
    assert (row["verdict"], row["low"] < 1) == ("unsure", True)


@pytest.mark.parametrize("busy_probes", [3, 1000])
def test_it_waits_briefly_for_a_busy_host_and_says_why(cli, memory, monkeypatch, busy_probes):
    monkeypatch.delenv("TWINBENCH_CALM_SECONDS")
    write("s.yaml", "benchmarks: {a: {run: x, unit: s}}")
    loads = iter([1.7] * busy_probes)
    memory.host_state = lambda _: msgspec.structs.replace(memory.host, load=next(loads, 0.0))
    memory.is_due_to_rest = lambda _: False
    with fake_clock() as now:
        output = cli(*BENCH).err
    assert output.count("Other programs keep 1.7 of 2 processors busy") == 1
    assert ("still busy" in output) == (busy_probes > 3)
    assert now[0] == (5 if busy_probes > 3 else 0.5)
    assert runs.saved()[0].boots[1].host.load == (1.7 if busy_probes > 3 else 0)


def test_it_waits_no_more_once_waiting_has_not_helped(cli, memory, monkeypatch):
    def slow(side, row):
        now[0] += 1000
        return 1.0

    monkeypatch.delenv("TWINBENCH_CALM_SECONDS")
    experiment.suite(a={})
    experiment.answer(memory, slow)
    memory.host = msgspec.structs.replace(memory.host, load=1.7)
    with fake_clock() as now:
        cli(*BENCH)
    assert now[0] == 3005


def test_the_controls_are_timed_on_this_system():
    rest = host_state.time_controls()
    assert rest.controls.keys() == {"copy", "compute", "pair", "wake"}
    assert min(rest.controls.values()) > 0


def test_the_load_is_what_other_programs_used(monkeypatch):
    ticks = {"busy": iter([10.0, 10.5]), "own": iter([1.0, 1.1]), "wall": iter([5.0, 5.2])}
    monkeypatch.setattr(host_state, "_control", lambda: 0.2)
    monkeypatch.setattr(host_state, "_busy_seconds", lambda: next(ticks["busy"]))
    with monkeypatch.context() as patch:
        patch.setattr("time.process_time", lambda: next(ticks["own"]))
        patch.setattr("time.perf_counter", lambda: next(ticks["wall"]))
        state = host_state.probe()
    assert (state.load, state.control) == (2.0, 0.2)


def test_this_system_counts_the_control_as_busy_time():
    before = host_state._busy_seconds()
    assert all(host_state.probe().control > 0 for _ in range(3))
    assert host_state._busy_seconds() > before


@pytest.mark.parametrize(
    ("mib", "idle", "on_host", "value", "direction"),
    [
        (64, 0, True, 1.08, "slower"),
        (2048, 0, True, 1.08, None),
        (2048, 0, True, 2.0, "slower"),
        (2048, 3, True, 2.0, None),
        (2048, 3, False, 2.0, "slower"),
    ],
)
def test_a_row_that_fills_much_memory_depends_on_the_state_of_its_pages(
    measure, memory, mib, idle, on_host, value, direction
):
    write("s.yaml", f"benchmarks: {{timed: {{run: x, unit: s, samples: 12, idle: {idle}}}}}")
    memory.usage = staticmethod(lambda side, item: Usage(1, 1, 0, 0, 0, 0, 0, mib << 20))
    memory.fields = dataclasses.replace(memory.fields, uses_host_kernel=on_host)
    measure("1", 1.0)
    assert measure("2", value)["timed"]["direction"] == direction


def test_a_change_of_the_copying_control_alone_leaves_a_steadier_row_as_it_is():
    changes = {"copy": Estimate(0.1, 0.012**2, 30), "compute": Estimate(0.0, 0.001**2, 30)}
    steady, noisy = (
        controls.adjusted(Estimate(0, error**2, 30), changes, 0, is_serial=True, further_error=0)
        for error in (0.001, 0.012)
    )
    assert (abs(steady.value) < 0.003, steady.margin_of_error() < 0.025) == (True, True)
    assert noisy.value == pytest.approx(-0.03)
