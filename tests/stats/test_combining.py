import math
import random

import pytest

from twinbench.stats import combining, estimates


@pytest.mark.needs("statsmodels")
@pytest.mark.filterwarnings("ignore")  # statsmodels also works out figures that can be undefined
@pytest.mark.parametrize("hosts", [2, 3, 5, 40])
@pytest.mark.parametrize("spread", [0.0, 0.05, 0.3])
def test_the_model_agrees_with_statsmodels(hosts, spread):
    import numpy
    from statsmodels.stats.meta_analysis import combine_effects

    rng = random.Random(hosts)
    for _ in range(10):
        variances = [rng.uniform(0.01, 0.08) ** 2 for _ in range(hosts)]
        values = [rng.gauss(0.1, math.hypot(spread, math.sqrt(v))) for v in variances]
        theirs = combine_effects(
            numpy.array(values), numpy.array(variances), method_re="pm", use_t=True
        )
        _, plain, _, hartung_knapp = theirs.conf_int(use_t=True)
        ours = combining.random_effects(values, variances)
        assert ours.value == pytest.approx(theirs.mean_effect_re, abs=1e-5)
        assert ours.value + ours.margin_of_error() == pytest.approx(
            max(plain[1], hartung_knapp[1]), abs=1e-4
        )


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("df", [1, 2, 3, 8, 199])
@pytest.mark.parametrize("value", [0.01, 3, 40, 260])
def test_chi_squared_agrees_with_scipy(df, value):
    from scipy import stats

    assert combining.chi_squared_tail(value, df) == pytest.approx(stats.chi2.sf(value, df))


def measured(rng, true_value):
    """Three rounds a side, on a host with a noise of its own."""
    noise = rng.uniform(0.01, 0.1)
    sides = ([math.exp(rng.gauss(mean, noise)) for _ in range(3)] for mean in (0, true_value))
    return estimates.unpaired(*sides)


@pytest.mark.parametrize("spread", [0.0, 0.05, 0.2])
def test_the_interval_of_three_hosts_holds_the_true_mean(spread):
    rng = random.Random(1)
    found = [
        combining.combined([measured(rng, rng.gauss(0.1, spread)) for _ in range(3)])
        for _ in range(400)
    ]
    assert sum(abs(one.value - 0.1) <= one.margin_of_error() for one in found) >= 0.93 * len(found)


@pytest.mark.parametrize("hosts", [2, 3, 20])
def test_hosts_with_one_true_ratio_seldom_seem_to_disagree(hosts):
    rng = random.Random(2)
    p_values = [
        combining.agreement_p_value([measured(rng, 0.3) for _ in range(hosts)], [0.0] * hosts)
        for _ in range(300)
    ]
    assert sum(p_value <= 0.01 for p_value in p_values) <= 3
