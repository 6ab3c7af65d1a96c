import msgspec
import pytest

from tests.kit import runs
from twinbench.model import jsonfile
from twinbench.model.run_data import Boot
from twinbench.results import differences, pooling
from twinbench.results.run import Run

NEW = {"host.power_mode": "balanced", "host.battery_saver": "off", "vm.not_enforced": "firewall"}


def differing(facts):
    run = runs.make({name: [1, 1, 1] for name in facts}, facts=facts)
    for number, boot in run.boots.items():
        stored = msgspec.to_builtins(boot)
        del stored["unknown_facts"]  # as both releases wrote it
        run.boots[number] = jsonfile.decode(jsonfile.encode(stored), Boot, "a boot")
    run = Run(run.folder, run.plan, run.lock, run.suite, run.boots, run.samples)
    return {
        item.name: item.values
        for item in differences.list_differences(pooling.from_runs([run]).sides)
    }


def test_what_the_first_release_could_not_know_is_no_difference():
    assert differing({"old": {}, "new": NEW}) == {}


@pytest.mark.parametrize("field", NEW)
def test_the_same_facts_do_differ_between_newer_runs(field):
    assert list(differing({"old": {}, "a": NEW, "b": NEW | {field: "other"}})) == [field]


def test_a_quoted_argument_is_one_argument_however_it_is_quoted():
    lines = {"a": 'x="1 2" "y=3 4"', "b": 'x="1 5" y="3 4"'}
    found = differing({name: {"kernel.cmdline": line} for name, line in lines.items()})
    assert found == {"x": [('x="1 2"',), ('x="1 5"',)]}
