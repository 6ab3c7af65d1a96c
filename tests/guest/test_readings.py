import pytest

from twinbench.guest import fingerprint, readings
from twinbench.model.suite import Benchmark

SYSCALL = (
    "# Executed 10000000 getppid() calls\n     Total time: 7.101 [sec]\n\n       {} usecs/op\n"
)


def read(how, output="", times="", **more):
    return readings.read(Benchmark(name="b", run="", read=how, **more), output, times, 8.0)


@pytest.mark.parametrize(
    ("how", "output", "value"),
    [
        ("perf-ops", SYSCALL.format("0.500000") + "  2,000,000 ops/sec\n", 2e6),
        (
            "perf-seconds",
            "# 20 groups == 800 processes run\n\n     Total time: 5.012 [sec]\n",
            5.012,
        ),
        ("perf-rate", "# Copying 1GB bytes ...\n\n       7.840000 GB/sec\n", 7.84),
        ("perf-rate", "     512.000000 MB/sec\n", 0.5),
        ("perf-rate", "    1024.000000d KB/sec\n", 2**-10),
        ("number", "warming up 3 times\n12.5\n", 12.5),
        ("number", "sqlite3 took 1.5e3 ms.\n", 1.5),
    ],
)
def test_reads_the_value(how, output, value):
    assert read(how, output) == [value]


@pytest.mark.parametrize(
    ("how", "output"),
    [
        ("perf-rate", "# Memory allocation failed - maybe size (1GB) is too large?\n"),
        ("perf-rate", "            inf GB/sec\n"),
        ("perf-rate", "       7,840000 GB/sec\n"),
        ("perf-ops", SYSCALL.format("0,710117") + "  1.408.218 ops/sec\n"),
        ("perf-ops", SYSCALL.format("0.000000")),
        ("perf-ops", "Unknown format descriptor: 'x'\n"),
        ("perf-seconds", "     Total time: 0.000 [sec]\n"),
        ("perf-seconds", "     Total time: 20.000 [sec]\n"),  # longer than the command ran
        ("number", "1,234\n"),
        ("number", "1.408.218\n"),
        ("number", "1 234\n"),
        ("number", "-5\n"),
        ("number", "1e999\n"),
        ("number", ""),
    ],
)
def test_a_doubtful_output_is_a_failure(how, output):
    [reason] = read(how, output)
    assert isinstance(reason, str)


@pytest.mark.parametrize(
    ("pattern", "output", "value"),
    [
        ("{} requests per second", "GET: rps=5.0\rGET: 81.5 requests  per second, p50=0.1", 81.5),
        ("p50={}", "p50=0.25 sec", 0.25),
        ("(a+)+ {}", "(a+)+ 3", 3),
        ("took {}", "done in 1.5 s", "it printed no line like 'took {}'"),
    ],
)
def test_a_pattern_is_plain_text_around_the_number(pattern, output, value):
    assert read("number", output, pattern=pattern) == [value]


def test_times_are_judged_one_by_one():
    assert read("times", times="real 2.5\nuser 1.25\nsys 0.000000\n") == [2.5, 1.25, 0]
    real, user, sys = read("times", times="real 0.00\nuser 0.00\nsys 0.01\n")
    assert (user, sys) == (0, 0.01)
    assert "cannot be a measurement" in real


@pytest.mark.parametrize(
    ("how", "unit", "line", "step"),
    [
        ("perf-seconds", "s", "Total time: 0.051 [sec]", 0.001),
        ("perf-rate", "GiB/s", "512.00 MB/sec", 0.01 / 1024),
        ("number", "ms", "real 0.05s", 10),
        ("number", "s", "real 1m2.50s", 0.01),
        ("number", "s", "1:02.5", 0.1),
        ("number", "ns/op", "1.5e3", 100),
        ("number", "ops/s", "12.3k ops/s", 100),
        ("number", "ops/s", "1,234.5", 0.1),
        ("number", "points", "1.25", 0.01),
        ("number", "requests", "12", 0),
        ("number", "MiB", "1.5 MiB", 0),
    ],
)
def test_a_reading_knows_its_line_and_what_its_last_digit_is_worth(how, unit, line, step):
    benchmark = Benchmark(name="b", run="", read=how, unit=unit)
    [found] = readings.read_metrics(benchmark, f"start\n  \x1b[1m{line}\n", "", 8.0)
    assert (found.resolution, found.line) == (pytest.approx(step), line)


@pytest.mark.parametrize(
    ("times", "value", "step"),
    [
        ("real 0.253117", 0.253117, 1e-6),
        ("real 0.25\nnanoseconds 253117000", 0.253117, 1e-6),
        ("real 0.25\nnanoseconds 9253117000", 0.25, 0.01),  # the wall clock jumped
        ("real 0.25\nnanoseconds -9253117000", 0.25, 0.01),
        ("real 0.25\nnanoseconds 3117000", 0.25, 0.01),
    ],
)
def test_a_time_knows_its_clock(times, value, step):
    [found] = readings.read_metrics(Benchmark(name="b", run=""), "", times, 8.0)
    assert found == (value, pytest.approx(step), "")


def test_a_fingerprint_says_unknown_for_what_is_missing():
    found = fingerprint.parse(
        "/proc/cpuinfo:CPU part\t: 0xd0c\n/proc/meminfo:MemTotal:  4020000 kB\nnproc:2\n"
        "/sys/kernel/mm/transparent_hugepage/enabled:always [madvise] never\n"
        "/sys/devices/system/cpu/vulnerabilities/spectre_v2:Mitigation: Retpolines; IBPB: on\n"
        "/sys/fs/cgroup/wsl-user/a/cpu.max:max 100000\n"
        "/sys/fs/cgroup/wsl-user/cpu.max:199000 100000\n"
        "/proc/mounts:/dev/sdd / ext4 rw 0 0\nlibc:musl libc (x86_64)\nlibc:Version 1.2.5\n"
    )
    expected = {
        "cpu.model": "unknown",
        "page_reporting_order": "unknown",
        "memory.total": "3925 MiB",
        "transparent_hugepage": "madvise",
        "mitigation.spectre_v2": "Mitigation: Retpolines; IBPB: on",
        "cgroup.cpu.max": "199000 100000",
        "scratch.filesystem": "ext4",
        "libc": "musl 1.2.5",
    }
    assert {field: found[field] for field in expected} == expected
