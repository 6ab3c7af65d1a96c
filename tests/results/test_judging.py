"""How the way a run was taken bears on its verdicts."""

import pytest

from tests.kit import runs
from twinbench.model.budget import Budget
from twinbench.results import judging, pooling
from twinbench.stats import verdict

OLD, NEW = [100, 102, 98, 101], [112, 115, 110, 113]


def chance(*taken):
    [row] = judging.judge(pooling.from_runs(taken), 4)
    return row.evidence.chance


def test_a_run_that_could_stop_when_it_liked_needs_stronger_evidence():
    before, after = runs.make({"old": OLD}), runs.make({"new": NEW})
    fixed = chance(before, after)
    after.update_plan(budget=Budget(max_rounds=10))
    share = dict(verdict.looks(3, 10, are_short=False))[len(NEW)]
    assert share < 0.5
    assert chance(before, after) == pytest.approx(fixed / share)
