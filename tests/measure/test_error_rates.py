"""The manual's promises, on fewer reports than `python -m benchmarks.verdicts` takes."""

import pytest

from benchmarks import power, verdicts
from tests.kit import streams
from tests.kit.simulation import Recorded, Simulated

NOISES = [
    pytest.param(lambda: Recorded("idle"), id="idle"),
    pytest.param(lambda: Recorded("busy"), id="busy"),
    pytest.param(lambda: Simulated(0.1), id="10%"),
    pytest.param(lambda: Simulated(0.4), id="40%"),
]


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_three_rounds_of_equal_sides_rarely_claim_a_difference(noise):
    assert verdicts.false_claims(noise(), 200, rows=8) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("plan", [{"max_rounds": 10}, {"time": 2}, {"time": 2, "reboot": True}])
def test_interim_analyses_do_not_add_false_claims(plan):
    assert verdicts.false_claims(Simulated(0.4), 200, rows=2, **plan) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("plan", [{"rounds": 3}, {"max_rounds": 8}])
def test_many_rows_and_sides_share_the_error_rate(noise, plan):
    assert verdicts.false_claims(noise(), 40, rows=12, sides=4, **plan) <= 0.03


@pytest.mark.parametrize("plan", [{"rounds": 3}, {"max_rounds": 10}, {"time": 2}])
def test_a_change_of_8_percent_is_not_called_the_same(plan):
    assert verdicts.share_called("same", Simulated(0.03), 60, change=1.08, **plan) <= 0.01


@pytest.mark.slow
def test_six_rounds_find_60_percent_on_the_idle_recording():
    assert verdicts.share_called("slower", Recorded("idle"), 150, change=1.6, rounds=6) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("change", [1.0, 1.1])
def test_the_rounds_advised_settle_a_row_four_times_in_five(change):
    right, given = verdicts.advice_right(Simulated(0.04), 150, change)
    assert given > 30
    assert right >= 0.8


def test_hosts_with_equal_sides_rarely_claim_anything_together():
    assert verdicts.false_claims_over_hosts(Simulated(0.1), 40, hosts=3) <= 0.03


@pytest.mark.parametrize("plan", power.PLANS)
def test_three_rounds_find_12_percent_on_the_idle_recording(plan):
    *wrong, found, found_large = power.rates("stream-idle", plan, 8)
    assert (wrong, found >= 0.75, found_large) == ([0, 0, 0], True, 1)


@pytest.mark.slow
@pytest.mark.parametrize("recording", ["stream-idle", "stream-in-use"])
def test_before_and_after_a_side_that_slows_all_of_the_guest_never_hides(recording):
    stream = streams.Stream(recording)
    reports = [
        streams.judged(streams.before_and_after(stream, n), stream.rows, 1.2) for n in range(20)
    ]
    assert not [row for report in reports for row in report.values() if row.verdict == "same"]
    assert all(any(row.verdict == "slower" for row in report.values()) for report in reports)
