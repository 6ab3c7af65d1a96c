"""Seeded properties of the grammar, through a benchmark's output and through a samples file."""

import random
import re
from fractions import Fraction

import pytest

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import readings
from twinbench.model import quantity, units
from twinbench.readers import csv_files

SIZES = [
    {"ns": 1, "µs": 10**3, "usec": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9},
    {"bit/s": 1, "Mbps": 10**6, "B/s": 8, "KiB/s": 8 * 2**10, "Gbits/sec": 10**9},
    {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    {"ops/min": 1, "ops/s": 60, "kops/s": 60_000, "ops/ms": 60_000, "Mops/s": 60 * 10**6},
]


def from_output(text, unit):
    return readings.number(f"result: 7\n\x1b[1mresult: {text}\x1b[0m\r\n", "result: {}", unit)


def from_last_line(text, unit):
    return readings.number(f"starting 3 workers\n{text}\n", "", unit)


def from_file(text, unit):
    header = "side;round;benchmark;value;unit\n"
    return csv_files.parse(f"{header}a;1;b;{text};{unit}\na;1;c;0.5;s\n", "f")[0].value


everywhere = pytest.mark.parametrize("read", [from_output, from_last_line, from_file])


@everywhere
def test_grouping_and_scale_never_change_a_value(read):
    rng = random.Random(1)
    for _ in range(200):
        whole, cents = rng.randrange(1, 10 ** rng.randint(1, 12)), rng.randrange(100)
        digits = f"{whole:,}".replace(",", rng.choice(["", ",", "'", "_", "\xa0", "\u202f"]))
        suffix, scale = rng.choice([("", 1), ("k", 10**3), ("M", 10**6), (" billion", 10**9)])
        exact = (whole + Fraction(cents, 100)) * scale
        assert read(f"{digits}.{cents:02}{suffix}", "ops/s") == float(exact)


@everywhere
def test_a_float_reads_back_as_itself(read):
    rng = random.Random(2)
    for _ in range(200):
        value = 10 ** rng.uniform(-20, 20)
        text = rng.choice([repr(value), f"{value:e}", f"{value:.17G}"])
        assert read(text, "ms") == float(text)


@everywhere
def test_units_convert_by_their_sizes(read):
    rng = random.Random(3)
    for _ in range(200):
        (one, size), (other, other_size) = rng.choices([*rng.choice(SIZES).items()], k=2)
        number = rng.randrange(1, 10**5)
        text = f"{number}{rng.choice(['', ' '])}{one}"
        assert read(text, other) == float(Fraction(number * size, other_size))


@everywhere
def test_every_spelling_of_a_duration_is_the_same(read):
    rng = random.Random(4)
    for _ in range(50):
        h, m, s = rng.randrange(30), rng.randrange(60), rng.randrange(1, 60)
        minutes = h * 60 + m
        forms = (
            f"{h}h{m}m{s}.5s",
            f"{minutes}m {s}.5s",
            f"{minutes}:{s:02}.5",
            f"{h}:{m:02}:{s:02}.5",
        )
        assert {read(form, "ms") for form in forms} == {(minutes * 60 + s) * 1000 + 500}


@everywhere
def test_a_token_is_never_read_in_part(read):
    """Whatever is accepted from digits and marks is all of its digits, in their order."""
    rng, accepted = random.Random(5), 0
    for _ in range(1000):
        groups = [str(rng.randint(1, 9)) * rng.choice([1, 2, 3, 3]) for _ in range(4)]
        parts = [rng.choice(".,'_ ") + group for group in groups[: rng.randint(2, 4)]]
        text = "".join(parts)[1:]
        try:
            value = read(text, "ops/s")
        except (ValueError, TwinbenchError):
            continue
        accepted += 1
        first_word = text if read is from_file else text.split()[0]
        if read is from_last_line and " " in text:
            continue  # one of its words is a version
        assert re.sub(r"\D", "", f"{value:.15g}") == re.sub(r"\D", "", first_word), text
    assert accepted > 50


@pytest.mark.parametrize("text", ["1e999", "1e-999", "9" * 5000, "1m1h", "1:75.0", "12,34.5"])
def test_nonsense_is_refused_with_a_remedy(text):
    with pytest.raises(BadValueError) as caught:
        quantity.value(quantity.whole(text), "s")
    cause, hint = caught.value.message, caught.value.hint
    assert text[:10] in cause and hint


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        ("ops/ms, requests/second, req per min, IOPS, kIOPS, Mbps, Gbit/s, fps", (True, False)),
        ("tps, QPS, GFLOPS, MIPS, MHz, rpm, bogo ops/s, MB/s/core, 次/秒, rows/10s", (True, False)),
        (
            "s, ms, µs, ps, ns/op, s/iter, ms (p99), sys-sec/op, B/op, MiB, allocs/op",
            (False, False),
        ),
        ("cycles, cycles/byte, page faults, errors, J, seconds per frame", (False, False)),
        ("widgets, x, %, steps, errors/s", (False, True)),
        ("points, score", (True, True)),
    ],
)
def test_the_direction_of_a_unit(names, direction):
    found = {name: units.direction(name) for name in names.split(", ")}
    assert found == dict.fromkeys(found, direction)


def test_zero_is_a_value_only_where_it_was_measured():
    values = [("allocs/op", "a"), ("B/op", "a"), ("errors/s", "a"), ("s", "go/build-sys")]
    failures = [("s", "user/login"), ("s", "sys-real"), ("ns/op", "a"), ("IOPS", "a-sys")]
    assert [pair for pair in values + failures if units.can_be_zero(*pair)] == values
