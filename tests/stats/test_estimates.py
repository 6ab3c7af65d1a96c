"""Each estimator on numbers that are small enough to work out on paper."""

import math
from statistics import NormalDist

import pytest

from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Evidence


def exps(*logs):
    return [math.exp(log) for log in logs]


@pytest.mark.parametrize("t", [0.1, 1, 2.5, 30])
def test_the_tail_matches_the_closed_forms_for_one_and_two_degrees_of_freedom(t):
    assert estimates.t_upper_tail(t, 1) == pytest.approx(0.5 - math.atan(t) / math.pi)
    assert estimates.t_upper_tail(t, 2) == pytest.approx(0.5 - t / (2 * math.sqrt(2 + t * t)))


def test_the_floor_is_the_typical_variance_of_a_round_over_the_number_of_rounds():
    assert estimates.variance_floor([exps(0, 2), exps(0, 4), exps(0, 20)]) == pytest.approx(4 / 3)


def test_the_trimmed_mean_drops_the_ends_and_takes_its_variance_from_the_winsorized_numbers():
    winsorized_squares = 110 + 2 * 25  # -5 to 5, and the two ends moved to -5 and 5
    found = estimates.trimmed_mean([-100, *range(-5, 6), 900])
    assert found == pytest.approx((0, winsorized_squares / (11 * 10), 10))


def test_a_round_of_three_turns_goes_by_its_middle_one():
    found = estimates.paired([exps(0, 0, 0)] * 2, [exps(1, 0, 9), exps(-9, 3, 4)])
    assert found == pytest.approx((2, 1, 1))


def test_a_difference_from_zero_is_a_share_of_the_larger_mean_or_of_the_least_scale():
    assert estimates.relative_difference([0, 2], [4, 4], 0).value == pytest.approx(3 / 4)
    assert estimates.relative_difference([0, 2], [4, 4], 10).value == pytest.approx(3 / 10)


def test_sessions_add_only_the_spread_that_their_rounds_do_not_explain():
    """The sessions' means have a variance of 18, of which their rounds explain 1."""
    side = [exps(0, 2), exps(6, 8)]
    assert estimates.between_session_variance([side, side]) == pytest.approx(
        (0, 17 / 2 + 17 / 2, 2)
    )
    assert estimates.between_session_variance([[exps(0, 2)] * 2]).variance == 0
    assert estimates.between_session_variance([[exps(0, 2)], [exps(6, 8)]]) is None


def test_drift_widens_the_bounds_on_both_sides():
    exact = Estimate(0.5, 0, 2)
    assert Evidence(exact, False, 0, drift=0.1).bounds() == pytest.approx((-0.6, -0.4))


def test_the_probability_of_settling_allows_for_equal_sides_whose_first_rounds_differed():
    """With four times the rounds, equal sides end near 0.06 / 4, give or take 0.013.

    The interval then reaches 0.0294, so the row is `same` if the estimate is within 0.0098 of zero.
    """
    part = verdict.VarianceTerm(Estimate(0.06, 0.03**2, 10_000), 3, can_grow=True)
    ending = NormalDist(0.015, 0.013)
    expected = ending.cdf(0.0098) - ending.cdf(-0.0098)
    assert verdict.probability_of_settling([part], 9, 4, 0.02) == pytest.approx(expected, abs=0.005)
