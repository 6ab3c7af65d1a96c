"""`--sides mitigations`: the state is read back, and the report says what the setting is for."""

import pytest

from tests.kit import experiment, runs
from tests.kit.experiment import BENCH, TWO_SIDED
from twinbench.guest import fingerprint

MITIGATIONS = (*BENCH, "--sides", "mitigations", "--rounds", 1)


@pytest.mark.parametrize(
    ("facts", "said"),
    [({"mitigation.mds": "Not affected"}, "the same mitigations"), ({}, "no state of any")],
)
def test_sides_that_do_not_differ_are_refused_before_the_second_is_measured(
    cli, memory, facts, said
):
    experiment.suite(a={})
    memory.facts |= facts
    assert f"show {said}" in cli.refuses(*MITIGATIONS)
    assert runs.samples_on_disk() == 1


def test_the_user_may_measure_them_anyway(cli, memory, monkeypatch):
    experiment.suite(a={})
    monkeypatch.setenv("TWINBENCH_UNCHECKED_ARGS", "mitigations")
    assert "but the guest shows the same mitigations as on 'default'" in cli(*MITIGATIONS).words


def test_sides_that_differ_in_something_else_too_are_measured_with_a_warning(cli, memory):
    experiment.suite(a={})
    experiment.sides(old={}, new={"kernel_args": ["mitigations=off", "nosmt"]})
    assert "but the guest shows the same mitigations" in cli(*TWO_SIDED, "--rounds", 1).words


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_the_report_names_what_changed_and_says_that_it_is_for_measuring(cli, form):
    stays = {"mitigation.l1tf": "Mitigation: PTE Inversion"}
    on = {"kernel.cmdline": "quiet", "mitigation.mds": "Mitigation: Clear CPU buffers"}
    off = {"kernel.cmdline": "quiet mitigations=off", "mitigation.mds": "Vulnerable"}
    runs.make({"a": [1, 1, 1], "b": [2, 2, 2]}, facts={"*": stays, "a": on, "b": off})
    words = cli("compare", "--format", form).words
    assert "another state for mds. That setting is for measuring only" in words


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mitigations=auto mitigations=off", True),
        ("mitigations=off mitigations=auto", False),
        ("kvm.mitigations=off", False),
    ],
)
def test_the_last_value_on_the_command_line_counts(line, expected):
    assert fingerprint.has_mitigations_off({"kernel.cmdline": line}) is expected
