"""Values are written as people write them."""

import random
import re

import pytest

from twinbench.report import quantities


@pytest.mark.parametrize(
    ("value", "unit", "said"),
    [
        (0.000787, "s", "787 µs"),
        (0.99971, "s", "1.00 s"),
        (1.5, "s", "1.5 s"),
        (1.5004, "s", "1.50 s"),
        (7200, "s", "7,200 s"),
        (1234.5, "ns/op", "1.23 µs/op"),
        (0.2512, "ns/op", "0.251 ns/op"),
        (0.1203, "us/op", "120 ns/op"),
        (0, "us/op", "0 µs/op"),
        (90, "min", "90 min"),
        (6.0, "allocs/op", "6 allocations"),
        (1, "allocs/op", "1 allocation"),
        (2_160_400, "ops/s", "2.16 M ops/s"),
        (12_345, "ops/s", "12,300 ops/s"),
        (3072, "MiB/s", "3 GiB/s"),
        (2_500_000, "B", "2.38 MiB"),
        (3072, "MB/s", "3,070 MB/s"),  # MB may be 1000 or 1024 kB
        (2e6, "kops/s", "2,000,000 kops/s"),
        (4.2e-7, "widgets", "4.2e-07 widgets"),
        (40, "", "40"),
    ],
)
def test_a_value_gets_a_convenient_unit(value, unit, said):
    assert quantities.quantity(value, unit) == said


@pytest.mark.parametrize(
    ("samples", "unit", "said"),
    [
        ([1.23456, 1.3], "s", "1.23 s"),
        ([1.23456, 1.2346], "s", "1.2346 s"),
        ([1.23456], "s", "1.23 s"),
        ([1_234_567] * 3, "B", "1,234,567 B"),
        ([1_234_567] * 3, "ns", "1.234567 ms"),
    ],
)
def test_a_value_has_the_digits_in_which_its_samples_agree(samples, unit, said):
    assert quantities.quantity(samples[0], unit, quantities.measured_digits(samples)) == said


def test_only_a_real_difference_gets_more_digits():
    assert quantities.values(4801, 4803, "allocs/op", differ=True) == (
        "from 4,801 to 4,803 allocations"
    )
    assert quantities.values(1_048_576, 1_049_576, "B", differ=True) == "from 1 MiB to 1.001 MiB"
    assert quantities.values(2_154_200, 2_154_400, "ops/s") == "2.15 M ops/s on both sides"


def test_parts_add_up_as_they_are_written():
    rng = random.Random(1)
    for _ in range(200):
        size = 10 ** rng.uniform(-7, 2)
        *parts, total = (size * rng.uniform(-1, 1) for _ in range(4))
        texts = quantities.adding_up(parts, total, "s")
        *terms, whole = (int(re.sub(r"[^-\d]", "", text)) for text in texts)
        assert sum(terms) == whole
        assert len({text.split()[1] for text in texts}) == 1
