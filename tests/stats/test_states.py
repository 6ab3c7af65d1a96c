"""Comparing two series state by state."""

import math
import random

import pytest

from twinbench.stats import estimates, states
from twinbench.stats.verdict import Evidence, judge

SLOW = math.log(1.3)


def series(rng, slow_share, shift=0.0, count=108):
    """Two sharp states, each of which lasts for six samples."""
    blocks = [at < slow_share * count / 6 for at in range(count // 6)]
    rng.shuffle(blocks)
    return [shift + SLOW * is_slow + rng.gauss(0, 0.01) for is_slow in blocks for _ in range(6)]


def covers(estimate, value):
    return abs(estimate.value - value) <= estimate.margin_of_error()


@pytest.mark.parametrize("shift", [0.0, 0.12, -0.6])
def test_the_shift_is_sharp_where_the_medians_are_in_different_states(shift):
    rng = random.Random(0)
    found = states.shift(series(rng, 0.3), series(rng, 0.65, shift))
    assert (covers(found, shift), found.margin_of_error() < 0.02) == (True, True)


@pytest.mark.parametrize("before", [0.0, 0.05])
def test_a_side_that_was_mostly_in_the_other_state_is_no_sure_change(before):
    rng = random.Random(0)
    assert covers(states.shift(series(rng, before), series(rng, 0.8)), 0)


@pytest.mark.parametrize("count", [3, 9, 100])
@pytest.mark.parametrize("deviation", [0.02, 0.3])
def test_with_one_normal_state_the_interval_is_about_that_of_the_means(count, deviation):
    rng = random.Random(0)
    pairs = [[[rng.gauss(0, deviation) for _ in range(count)] for _ in "ab"] for _ in range(150)]
    found = [states.shift(*pair) for pair in pairs]
    by_means = [estimates.total([*map(estimates.mean, pair)]) for pair in pairs]
    widths = [sum(one.margin_of_error() for one in own) for own in (found, by_means)]
    assert sum(covers(one, 0) for one in found) >= 0.92 * len(found)
    assert 0.9 < widths[0] / widths[1] < 1.4


def test_boots_in_turns_that_meet_different_states_still_give_a_sharp_shift():
    rng = random.Random(0)
    sides = [estimates.split(series(rng, 0.4, shift), 18) for shift in (0.0, 0.1)]
    found = states.paired_shift(*sides)
    assert (covers(found, 0.1), found.margin_of_error() < 0.01) == (True, True)


@pytest.mark.parametrize(("slow_share", "expected"), [(0.0, "same"), (0.27, "unsure")])
@pytest.mark.parametrize("in_turns", [False, True])
def test_a_slow_state_that_becomes_more_frequent_is_never_the_same(slow_share, expected, in_turns):
    rng = random.Random(0)
    logs = series(rng, 0.0), series(rng, slow_share)
    costs = [[*map(math.exp, one)] for one in logs]
    of_means = (
        states.ratio_of_means(*(estimates.split(one, 12) for one in costs))
        if in_turns
        else states.ratio_of_means_apart(*costs)
    )
    evidence = Evidence(states.shift(*logs), False, 1.0, of_means=of_means)
    assert judge(evidence._replace(of_means=None), 4) == "same"
    assert (judge(evidence, 4), evidence.may_be_slower(4)) == (expected, expected != "same")


def test_one_sample_in_the_other_sides_state_makes_a_change_doubtful():
    # First touch in two real runs on equal sides. In the first, the host soon kept the pages.
    before = [0.439, 1.01, 1.3, 1.33, 1.25, 1.29, 1.32, 1.33, 1.34]
    after = [0.49, 0.487, 0.491, 0.489, 0.488, 0.484, 0.49, 0.524, 0.485]
    assert states.shift(estimates.logs(before), estimates.logs(after)).p_value() > 0.04
