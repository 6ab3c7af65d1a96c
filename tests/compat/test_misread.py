import msgspec
import pytest

from tests.kit import runs, write
from twinbench import __version__
from twinbench.compat import misread


@pytest.mark.parametrize(
    ("logged", "pattern", "unit", "stored", "cause"),
    [
        ("bw (KiB/s): avg=2048", "avg={}", "MiB/s", 2048, "'2048' as 2048 instead of 2"),
        ("Sha 140 ns\nSha256 910 ns", "Sha {}", "ns", 256, "as 256 instead of 140"),
        ("410 ± 7 ops/s", "{} ops/s", "ops/s", 7, "as 7 instead of 410"),
        ("rate 1.00GB", "rate {}", "MB/s", 1000, "stored 1000, although '1.00GB' cannot be"),
        ("Sha 140 ns", "Sha {}", "ns", 140, None),
        ("5\nwarning 1 of 2, on standard error", "", "ms", 5, None),
        ("min 1.00 ms, <user> 3.50 ms", "max {}", "ms", 3.5, None),
        ("max 1.00 ms\n<host> 3.50 ms", "max {}", "ms", 3.5, None),
        ("max 1\nmax <secret 0a1b2c>", "max {}", "ms", 8, None),
        ("in /home/<user>/run1\nrate 12.3k", "rate {}", "IOPS", 12.3, "as 12.3 instead of 12300"),
        ("rate 12.3k\nwrote /home/<user>/out", "rate {}", "IOPS", 12.3, "instead of 12300"),
        ("took\n5\ntook 9 tries, on standard error", "took {}", "ms", 5, None),
    ],
)
def test_a_stored_value_must_follow_from_its_log(logged, pattern, unit, stored, cause):
    run = runs.make({"old": [stored]}, unit=unit)
    [item] = run.suite.benchmarks
    changed = msgspec.structs.replace(item, pattern=pattern)
    run.suite = msgspec.structs.replace(run.suite, benchmarks=(changed,))
    write(run.log_path(1), f"== {item.name}: run, exit status 0, 1.00 s\n{logged}\n")
    found = [wrong.cause for wrong in misread.misread_values(run)]
    assert [cause in text for text in found] == ([True] if cause else [])


@pytest.mark.parametrize("version", ["0.1.0", __version__, "99.0"])
@pytest.mark.parametrize(("resolution", "rows"), [(None, ["perf/pipe"]), (0.0, []), (0.1, [])])
def test_what_a_sample_stores_tells_its_rules_of_reading(version, resolution, rows):
    run = runs.make({"old": [12.3]}, unit="IOPS")
    run.update_plan(twinbench=version)
    run.samples = [msgspec.structs.replace(sample, resolution=resolution) for sample in run.samples]
    write(run.log_path(1), "== perf/pipe: run, exit status 0, 1.00 s\n12.3k\n")
    assert [wrong.row for wrong in misread.misread_values(run)] == rows
