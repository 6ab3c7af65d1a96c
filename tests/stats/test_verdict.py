import math
import random

import pytest

from benchmarks import verdicts as simulation
from twinbench.stats import student, verdict

BASE = [100, 102, 98]


def test_the_published_vector():
    ratio = verdict.estimate(BASE, [112, 115, 110])
    assert (ratio.ratio, *ratio.interval()) == pytest.approx((1.12330, 1.07030, 1.17891), abs=1e-5)
    assert ratio.df == pytest.approx(3.9514, abs=1e-4)


@pytest.mark.needs("scipy")
def test_agrees_with_scipy():
    from scipy import stats

    for df in (1, 1.3, 2, 3.95, 17, 400, 200_000):
        for p in (0.8, 0.975):
            assert student.quantile(p, df) == pytest.approx(stats.t.ppf(p, df), rel=1e-7)
    rng = random.Random(0)
    for _ in range(200):
        one, other = (
            [rng.lognormvariate(0, s) for _ in range(rng.randint(3, 12))] for s in (0.01, 0.3)
        )
        test = stats.ttest_ind(
            *([math.log(v) for v in side] for side in (other, one)), equal_var=False
        )
        expected = [math.exp(end) for end in test.confidence_interval()]
        assert verdict.estimate(one, other).interval() == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("baseline", "side", "as_rate", "as_time"),
    [
        (BASE, [112, 115, 110], "faster", "slower"),
        (BASE, [50, 51, 49, 50, 52], "slower", "faster"),
        ([100, 104, 97], [103, 106, 101], "unsure", "unsure"),
        ([100, 100.1, 99.9], [101, 101.1, 100.9], "same", "same"),
        ([5, 5, 5], [5, 5, 5], "same", "same"),
        ([5, 5, 5], [6, 6, 6], "faster", "slower"),
        ([5, 5, 5], [5, 6, 7], "unsure", "unsure"),
        (BASE, [500, 501], "too-few-rounds", "too-few-rounds"),
    ],
)
def test_verdicts(baseline, side, as_rate, as_time):
    assert [verdict.verdict(baseline, side, 4, higher) for higher in (True, False)] == [
        as_rate,
        as_time,
    ]


def test_the_band_is_the_same_in_both_directions():
    fast, slow = [183.80] * 3, [191.27] * 3
    assert (verdict.verdict(slow, fast, 4, False), verdict.verdict(fast, slow, 4, False)) == (
        "faster",
        "slower",
    )


def test_foretold_rounds_would_settle_it_and_a_fixed_side_may_forbid_that():
    side = [108, 111, 105]
    more = verdict.rounds_to_settle(BASE, side, 4, (True, True))
    assert 1 <= more <= 3
    assert verdict.verdict(BASE * 2, side * 2, 4, True) == "faster"
    assert verdict.rounds_to_settle([100, 110, 90], side, 4, (False, True)) == math.inf


def test_the_smallest_detectable_change_is_detected_and_half_of_it_is_not():
    factor = verdict.smallest_detectable(BASE, 4)
    assert verdict.verdict(BASE, [v * factor for v in BASE], 4, True) == "faster"
    assert verdict.verdict(BASE, [v * math.sqrt(factor) for v in BASE], 4, True) == "unsure"


def test_the_simulated_targets_hold():
    assert simulation.false_claims(1000, rounds=3, noise=0.03) <= 0.02
    assert simulation.power(1000, 1.6, rounds=3, noise=0.03) >= 0.95
    assert simulation.false_claims(300, rounds=3, noise=0.03, max_rounds=10) <= 0.05
