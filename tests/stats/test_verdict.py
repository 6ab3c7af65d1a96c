import math
import random
import statistics

import pytest

from twinbench.stats import estimates, verdict
from twinbench.stats.verdict import Evidence

BASE = [100, 102, 98]


def verdict_on(baseline, side, higher_is_better=True):
    estimate = estimates.unpaired(baseline, side)
    return verdict.judge(Evidence(estimate, higher_is_better, estimate.p_value()), 4)


def test_the_published_vector():
    ratio = estimates.unpaired(BASE, [112, 115, 110])
    assert (ratio.ratio, *ratio.interval()) == pytest.approx((1.12330, 1.07030, 1.17891), abs=1e-5)
    assert ratio.df == pytest.approx(3.9514, abs=1e-4)


@pytest.mark.needs("scipy")
def test_agrees_with_scipy():
    from scipy import stats

    for df in (1, 1.3, 2, 3.95, 17, 400, 200_000):
        for p in (0.8, 0.975, 1 - 1e-7):
            assert estimates.t_quantile(p, df) == pytest.approx(stats.t.ppf(p, df), rel=1e-6)
    rng = random.Random(0)
    for _ in range(100):
        one, other = (
            [rng.lognormvariate(0, s) for _ in range(rng.randint(3, 12))] for s in (0.01, 0.3)
        )
        test = stats.ttest_ind(estimates.logs(other), estimates.logs(one), equal_var=False)
        expected = [math.exp(end) for end in test.confidence_interval()]
        assert estimates.unpaired(one, other).interval() == pytest.approx(expected, rel=1e-8)
        assert estimates.unpaired(one, other).p_value() == pytest.approx(test.pvalue, rel=1e-6)


@pytest.mark.needs("scipy")
def test_the_trimmed_mean_agrees_with_yuens_test():
    from scipy import stats

    rng = random.Random(0)
    numbers = [rng.gauss(0.1, 1) ** 3 for _ in range(28)]  # four are cut from each end
    test = stats.ttest_ind(numbers, [0.0] * 28, equal_var=False, trim=4.01 / 28)
    found = estimates.trimmed_mean(numbers)
    assert (found.df, found.p_value()) == pytest.approx((test.df, test.pvalue))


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
        ([100, 130, 80], [200, 260, 160], "unsure", "unsure"),  # beyond the band, but p = 0.03
    ],
)
def test_verdicts(baseline, side, as_rate, as_time):
    assert [verdict_on(baseline, side, higher) for higher in (True, False)] == [as_rate, as_time]


def test_the_band_is_the_same_in_both_directions():
    fast, slow = [183.80] * 3, [191.27] * 3
    assert (verdict_on(slow, fast, False), verdict_on(fast, slow, False)) == ("faster", "slower")


def test_pairs_cancel_the_noise_that_both_sides_share():
    speeds = [[1, 3, 2, 7], [5, 1, 1, 2], [9, 2, 4, 4]]
    slower = [[1.1 * speed for speed in one] for one in speeds]
    slower[0][1] *= 5  # one stalled sample
    assert estimates.paired(speeds, slower).interval() == pytest.approx((1.1, 1.1))


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [
        ([0.5] * 4, 0.005),
        ([0.009, 0.008, 0.5, 0.5], 0.02),  # neither would count alone; then the rate doubles
        ([0.001, 0.5, 0.5, 0.5], 0.02 / 3),
        ([], 0.02),
    ],
)
def test_the_cutoff_counts_the_rows(p_values, expected):
    assert verdict.benjamini_hochberg_level(p_values, 0.02) == pytest.approx(expected)


@pytest.mark.parametrize(("first", "last"), [(3, 3), (3, 4), (5, 1000)])
def test_the_interim_analyses_spend_the_error_rate_at_most_once(first, last):
    long, short = (dict(verdict.interim_analyses(first, last, are_short=s)) for s in (False, True))
    assert list(long) == list(range(first, last + 1))
    assert sum(long.values()) == pytest.approx(1)
    assert (min(short), max(short)) == (first, last)
    assert 1 - first / last <= sum(short.values()) < 1


def test_the_variance_between_sessions_is_what_their_rounds_do_not_explain():
    rng = random.Random(0)

    def side(deviation):
        shifts = [rng.gauss(0, deviation) for _ in range(400)]
        return [[rng.lognormvariate(shift, 0.1) for _ in range(4)] for shift in shifts]

    assert estimates.between_session_variance([[BASE], [BASE]]) is None
    assert estimates.between_session_variance([side(0), side(0)]).variance < 0.02**2 * 2 / 400
    found = estimates.between_session_variance([side(0.1), [[1.0] * 4]])
    assert (found.variance, found.df) == (pytest.approx(0.1**2 * (1 + 1 / 400), rel=0.25), 399)


@pytest.mark.parametrize("rows", [1, 10])
def test_the_smallest_detectable_change_is_detected_about_four_times_in_five(rows):
    rng = random.Random(0)
    shape = [-1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5]  # its deviation is one
    baseline = [math.exp(0.05 * z) for z in shape]
    factor = verdict.smallest_detectable(estimates.unpaired(baseline, baseline), 4, rows)

    def is_found():
        sides = [[f * rng.lognormvariate(0, 0.05) for _ in shape] for f in (1, factor)]
        estimate = estimates.unpaired(*sides)
        row = Evidence(estimate, True, estimate.p_value())
        return verdict.judge(row, 4, verdict.ERROR_RATE / rows) == "faster"

    assert 0.72 < statistics.fmean(is_found() for _ in range(600)) < 0.86
