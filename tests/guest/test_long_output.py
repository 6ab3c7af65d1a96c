"""Reading numbers from an output that is longer than the guest's record of it."""

import tracemalloc

import pytest

from twinbench.core.errors import BadValueError
from twinbench.guest import long_output, readings
from twinbench.model.suite import Benchmark


def read(pattern, chunks, unit="ops/s"):
    item = Benchmark(name="a", run="", read="number", unit=unit, pattern=pattern)
    return readings.read_metrics(item, "the end\n", "", 1, lambda: iter(chunks))[0].value


@pytest.mark.parametrize("line_end", ["\n", ", "])
@pytest.mark.parametrize("edge", [16384 - 2048, 16384])  # where a window starts, and one ends
def test_a_number_is_read_whole_wherever_the_edge_of_a_window_falls(line_end, edge):
    filler = f"some detail{line_end}" * 3000
    for shift in range(24):
        text = f"{filler[: edge - shift]}{line_end}rate 123456.5 ops/s{line_end}{filler}"
        for pattern in ("rate {}", "{} ops/s"):
            assert read(pattern, [text.encode()]) == 123456.5


def test_the_last_match_counts_and_a_unit_matches_its_other_scales():
    filler = b"nothing to see\n" * 9000
    assert read("took {} ms", [b"took 5 ms\n", filler, b"took 1.5 s\n", filler], "ms") == 1500
    assert "holds no number" in read("rate: {}", [b"rate: 5\n", filler, b"rate: N/A\n", filler])


def test_memory_does_not_grow_with_the_output():
    def chunks():
        yield b"rate 7.5\n"
        yield from (b"some detail\n" * 40_000 for _ in range(100))

    tracemalloc.start()
    try:
        assert read("rate {}", chunks()) == 7.5
        assert tracemalloc.get_traced_memory()[1] < 8_000_000  # of 48 MB
    finally:
        tracemalloc.stop()


def test_a_copy_that_lacks_the_end_of_the_output_is_refused():
    assert b"".join(long_output.checked_whole([b"ab", b"cd"], b"bcd")) == b"abcd"
    with pytest.raises(BadValueError, match="could not keep all"):
        list(long_output.checked_whole([b"ab", b"c"], b"bcd"))
