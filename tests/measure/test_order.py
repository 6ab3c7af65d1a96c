from collections import Counter

import pytest

from tests.kit import runs, write
from twinbench.measure import sampler


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_every_side_has_every_place_once_in_each_block(count):
    for block in range(20):
        orders = [sampler.side_order(count, block * count + place, 7) for place in range(count)]
        for line in (*orders, *zip(*orders, strict=True)):
            assert sorted(line) == list(range(count))


def test_every_order_is_equally_likely():
    seen = Counter(tuple(sampler.side_order(3, 0, seed)) for seed in range(1200))
    assert len(seen) == 6
    assert min(seen.values()) > 160


def test_the_recorded_seed_gives_the_order_again(cli, memory, monkeypatch):
    write("s.yaml", "benchmarks: {a: {run: x, unit: s, samples: 1}}")
    write("x.yaml", "sides: {a: {}, b: {kernel_args: b}}")
    bench = "bench --env env.yaml --suite s.yaml --sides x.yaml --rounds 40"
    for seed in ("", "", None):
        monkeypatch.setenv("TWINBENCH_SEED", str(runs.saved()[0].plan.seed) if seed is None else "")
        cli(*bench.split())
    first, second, again = ([b.side for b in run.boots.values()] for run in runs.saved())
    assert first == again
    assert runs.saved()[0].plan.seed != runs.saved()[1].plan.seed
    assert Counter(first[::2]) == Counter(second[::2]) == {"a": 20, "b": 20}
