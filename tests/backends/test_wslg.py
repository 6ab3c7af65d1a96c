"""WSLg, which starts in the VM after each boot, on the model of wsl.exe."""

import pytest

from tests.kit import experiment, runs
from tests.kit.wsl import ONCE
from twinbench.model.run_data import Method

pytestmark = [pytest.mark.needs("namespaces"), pytest.mark.slow]


@pytest.mark.parametrize("has_view", [True, False])
def test_its_files_are_not_taken_for_a_benchmarks_own(cli, wsl, tiny, has_view):
    tiny.manifest(more="vm: {processors: 1, guiApplications: true}\n")
    experiment.suite(
        tidy={"run": "[ -f /mnt/wslg/weston.log ]; busybox sleep 0.05; echo 1"},
        untidy={"run": "echo $$ >>/dev/shm/file; echo 1"},
        last={"run": "echo 1"},
    )
    with experiment.by_method(Method(isolates_lone_side=has_view)):
        cli(*ONCE)
    tidy = runs.saved()[0].boots[1].left_no_files
    assert "tidy" in tidy and "untidy" not in tidy
