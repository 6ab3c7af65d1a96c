"""How the way a run was taken bears on its verdicts."""

import pytest

from tests.kit import runs
from twinbench.model.options import Budget
from twinbench.results import judging, pooling
from twinbench.stats import verdict

OLD, NEW = [100, 102, 98, 101], [112, 115, 110, 113]


def p_value(*taken):
    [row] = judging.judge(pooling.from_runs(taken), 4)
    return row.evidence.p_value


def test_a_run_that_could_stop_when_it_liked_needs_stronger_evidence():
    before, after = runs.make({"old": OLD}), runs.make({"new": NEW})
    fixed = p_value(before, after)
    after.update_plan(budget=Budget(max_rounds=10))
    share = dict(verdict.interim_analyses(3, 10, are_short=False))[len(NEW)]
    assert share < 0.5
    assert p_value(before, after) == pytest.approx(fixed / share)
