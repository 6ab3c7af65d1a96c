"""What --go-bench refuses, and how reports show allocations. real/test_go_bench.py runs it."""

import pytest

from tests.kit import write


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--go-bench", "./..."], "has no go.mod"),
        (["--go-bench", "./... -race"], "takes only packages"),
        (["--go-bench", ".", "--command", "make"], "do not go together"),
        (["--go-bench", ".", "--suite", "standard"], "do not go together"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built(cli, memory, flags, said):
    assert said in cli.refuses("bench", "--env", "env.yaml", *flags)
    assert not memory.jobs


def test_allocations_stand_apart_from_the_times_and_only_where_they_changed(cli):
    for side, size in (("old", 100), ("new", 150)):
        lines = (
            f"BenchmarkParse \t 10\t 50.00 ns/op\t {size} B/op\t 2 allocs/op\n"
            "BenchmarkPrint \t 10\t 70.00 ns/op\t 0 B/op\t 0 allocs/op\n"
        )
        write(f"{side}.txt", lines * 5)
    files = "compare", "--samples", "old.txt", "--samples", "new.txt"
    times, _, allocations = " ".join(cli(*files).out.split()).partition("benchmark memory")
    assert "Allocations changed in 1 benchmark." in times
    assert "B/op" not in times
    assert "Parse 50 ns/op 50 ns/op same" in times
    assert "Parse from 100 B/op to 150 B/op 50% more" in allocations
    assert "Print" not in allocations
    assert "2 allocations" not in allocations
    assert len(cli(*files, "--format", "json").json()["comparisons"]) == 6
    cli(*files, "--fail-on", "slower", status=3)
