"""What the manual promises of `bisect` and `explain`, on fewer tries than the benchmark takes."""

import pytest

from benchmarks import bisecting
from tests.kit.simulation import Recorded, Simulated


@pytest.mark.slow
@pytest.mark.parametrize("recording", ["idle", "busy"])
def test_a_30_percent_step_among_16_sides_is_found_in_recorded_noise(recording):
    results, _ = bisecting.with_a_step(Recorded(recording), 30)
    assert results["right"] >= 27
    assert results["wrong"] == results["missed"] == 0


@pytest.mark.slow
def test_a_30_percent_step_is_found_at_every_place_in_heavy_tailed_noise():
    results, _ = bisecting.with_a_step(Simulated(0.1), 15)
    assert results["right"] >= 14
    assert results["wrong"] == results["missed"] == 0


@pytest.mark.slow
def test_equal_sides_rarely_give_a_side_or_a_range():
    assert bisecting.without_a_step(Simulated(0.05), 70, rows=2).total() <= 2


@pytest.mark.slow
def test_a_gradual_change_gives_a_range_and_no_side():
    assert bisecting.without_a_step(Simulated(0.03), 8, whole=1.3) == {"range": 8}


@pytest.mark.slow
@pytest.mark.parametrize(("scatter", "size", "count"), [(0.1, 1.6, 100), (0.4, 1.0, 300)])
def test_explain_rarely_names_a_false_cause(scatter, size, count):
    wrong, right = bisecting.false_causes(Simulated(scatter), count, size)
    assert wrong <= 0.03
    assert right >= 0.7 or (scatter, size) != (0.1, 1.6)
