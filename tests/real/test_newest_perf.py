"""The `perf bench` rows and the profile, with the recent perf of Debian's testing release.

Alpine's perf is much newer than the 6.1 of the other tests, and perf's output changes over time.
"""

import re

import pytest

from tests.kit import runs, write

pytestmark = [pytest.mark.needs("namespaces", "apt-get"), pytest.mark.slow]

ONCE = "bench", "--env=env.yaml", "--suite=s.yaml", "--rounds=1"
SUITE = """
extends: standard
benchmarks:
  perf/syscall: {samples: 1, sizes: {LOOPS: 500000}}
  perf/pipe: {samples: 1, sizes: {LOOPS: 2000}}
  perf/messaging: {samples: 1, sizes: {GROUP_COUNT: 1, LOOPS: 20}}
  perf/memcpy: {samples: 1, sizes: {SIZE: 16MB, LOOPS: 2}}
"""


def test_every_row_has_a_value_and_the_profile_names_functions(cli):
    write("env.yaml", "base: {debian: forky}\npackages: [linux-perf]\n")
    write("s.yaml", SUITE)
    cli(*ONCE, "--only=perf/", "--no-profile")
    [run] = runs.saved()
    [version] = [package.version for package in run.lock.packages if package.name == "linux-perf"]
    assert int(version.partition(".")[0]) >= 7
    values = {sample.benchmark: sample.value for sample in run.samples}
    assert len(values) == 4 and all(value > 0 for value in values.values())
    cli(*ONCE, "--only=perf/syscall", "--profile")  # of one row, since each takes seconds
    assert re.search(r"(?m);perf/syscall;.*getppid.* \d+$", cli("compare", "--format=folded").out)
