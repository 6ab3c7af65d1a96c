"""The manual's promises, on fewer reports than `python -m benchmarks.verdicts` takes."""

import pytest

from benchmarks import verdicts
from tests.kit.simulation import Recorded, Simulated

NOISES = [
    pytest.param(lambda: Recorded("idle"), id="idle"),
    pytest.param(lambda: Recorded("busy"), id="busy"),
    pytest.param(lambda: Simulated(0.1), id="10%"),
    pytest.param(lambda: Simulated(0.4), id="40%"),
]


@pytest.mark.parametrize("noise", NOISES)
def test_three_rounds_of_equal_sides_rarely_claim_a_difference(noise):
    assert verdicts.false_claims(noise(), 200, rows=8) <= 0.03


@pytest.mark.parametrize("plan", [{"max_rounds": 10}, {"time": 2}, {"time": 2, "reboot": True}])
def test_looking_again_and_again_does_not_add_false_claims(plan):
    assert verdicts.false_claims(Simulated(0.4), 100, rows=3, **plan) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("plan", [{"rounds": 3}, {"max_rounds": 8}])
def test_many_rows_and_sides_share_the_error_rate(noise, plan):
    assert verdicts.false_claims(noise(), 40, rows=12, sides=4, **plan) <= 0.03


@pytest.mark.parametrize("plan", [{"rounds": 3}, {"max_rounds": 10}, {"time": 2}])
def test_a_change_of_8_percent_is_not_called_the_same(plan):
    assert verdicts.share_called("same", Simulated(0.03), 60, change=1.08, **plan) <= 0.01


def test_six_rounds_find_60_percent_on_the_idle_recording():
    assert verdicts.share_called("slower", Recorded("idle"), 150, change=1.6, rounds=6) >= 0.9


@pytest.mark.parametrize("change", [1.0, 1.1])
def test_the_rounds_advised_settle_a_row_four_times_in_five(change):
    right, given = verdicts.advice_right(Simulated(0.03), 120, change)
    assert given > 30
    assert right >= 0.8


def test_hosts_with_equal_sides_rarely_claim_anything_together():
    assert verdicts.false_claims_over_hosts(Simulated(0.1), 40, hosts=3) <= 0.03
