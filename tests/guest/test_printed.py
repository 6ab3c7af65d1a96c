"""The lines are in the forms that the named tools print."""

import pytest

from twinbench.guest import readings
from twinbench.model.suite import Benchmark

FIO = """  read: IOPS=348k, BW=1357MiB/s (1423MB/s)(409MiB/301msec)
    clat (nsec): min=1312, max=2958.0k, avg=2252.01, stdev=9912.10
"""
WRK = """    Latency   581.50us  342.55us   4.12ms   94.43%
    Req/Sec     1.60k   248.41     2.00k    54.55%
  Latency Distribution
     99%    2.56ms
Requests/sec:   1589.71
Transfer/sec:    326.20KB
"""
DD = "209715200 bytes (210 MB, 200 MiB) copied, 0.00882234 s, 23.8 GB/s\n"
IPERF = """[  5]   0.00-0.04   sec   100 MBytes  19.1 Gbits/sec    0             sender
[  5]   0.00-0.05   sec  98.8 MBytes  17.6 Gbits/sec                  receiver
"""
GO = "BenchmarkA-2  \t 100\t 40.77 ns/op\t1569.78 MB/s\t 0 B/op\t 0 allocs/op\nok  \tx\t1.207s\n"
GNU_TIME = "0.25user 0.00system 1:02.50elapsed 0%CPU (0avgtext+0avgdata 1380maxresident)k\n"
HYPERFINE = (
    "  Time (\x1b[1;32mmean\x1b[0m ± \x1b[32mσ\x1b[0m):  \x1b[1;32m 11.5 ms\x1b[0m ± 0.1 ms\n"
)
GOOGLE = "BM_Sha 140 ns 139 ns 5000\nBM_Sha256 910 ns 908 ns 770\nBM_Sha/64 7 ns 6 ns 9\n"
CRITERION = """parse     time:   [998.20 µs 1.0100 ms 1.0300 ms]
     change:
          time:   [-1.2000% +0.3000% +1.9000%] (p = 0.70 > 0.05)
"""
FIO_RATE = "   bw (  KiB/s): min=1024, max=4096, per=100.00%, avg=2048.00, stdev= 4.62\n"


def read(output, pattern, unit):
    benchmark = Benchmark(name="b", run="", read="number", pattern=pattern, unit=unit)
    [reading] = readings.read(benchmark, output, "", 1.0)
    return reading


@pytest.mark.parametrize(
    ("output", "pattern", "unit", "value"),
    [
        (FIO, "IOPS={}", "IOPS", 348_000),
        (FIO, "IOPS={},", "kIOPS", 348),
        (FIO, "BW={}", "GiB/s", 1357 / 1024),
        (FIO, "{}MiB/s", "MiB/s", 1357),
        (FIO, "BW={}KiB/s", "KiB/s", 1357 * 1024),
        (FIO, "avg={}", "us", 2.25201),
        (FIO, "max={}", "ms", 2.958),
        ("io=409MiB (428MB), run=301-301msec", "run={}", "s", 0.301),
        ("Time taken: 0.036 seconds\nTime per request: 0.7 [ms]", "{} seconds", "s", 0.036),
        (GNU_TIME, "avgdata {}", "pages", 1380),
        (WRK, "Latency {}", "ms", 0.5815),
        (WRK, "99% {}us", "us", 2560),
        (WRK, "Req/Sec {}", "req/s", 1600),
        (WRK, "Transfer/sec: {}", "KB/s", 326.2),
        (WRK, "Transfer/sec: {}", "MB/s (1024)", 326.2 / 1024),
        ("Transfer/sec: 1.00GB", "Transfer/sec: {}MB", "MiB/s (1024)", 1024),
        (DD, "s, {}", "MiB/s", 23.8e9 / 2**20),
        (DD, "s, {}", "MB/s", 23_800),
        (DD, "s, {} MB/s", "MB/s", 23_800),
        (DD, "copied, {} s", "ms", 8.82234),
        ("copied, 1 s, 900 MB/s\rcopied, 2 s, 1.4 GB/s", "{} MB/s", "MB/s (1000)", 1400),
        (IPERF, "{} Mbits/sec receiver", "Mbps", 17_600),
        (IPERF, "{} Gbits/sec", "MB/s", 2200),
        (GO, "{} ns/op", "us/op", 0.04077),
        (GO, "{} allocs/op", "allocs/op", 0),
        (GNU_TIME, "{}elapsed", "s", 62.5),
        (GNU_TIME, "{}user", "s", 0.25),
        (HYPERFINE, "σ): {}", "s", 0.0115),
        ("real\t1m30.106s\n", "real {}", "s", 90.106),
        ("real\t10m1.5s\n", "m{}s", "s", 601.5),
        ("real\t1m 0.10s\n", "real {}s", "ms", 60_100),
        ("Elapsed (wall clock) time (h:mm:ss or m:ss): 1:00:02", "m:ss): {}", "s", 3602),
        ("sha256         1018103.21k\n", "sha256 {}", "kB/s", 1018103.21),
        ("sha256         1018103.21k\n", "sha256 {}k", "MB/s (1000)", 1018.10321),
        ("Time per request:   0.727 [ms] (mean)", "request: {}", "us", 727),
        ("Requests per second:  1375.44 [#/sec] (mean)", "second: {}", "req/s", 1375.44),
        ("    total time:       0.0174s\n", "total time: {}", "s", 0.0174),
        ("tps = 950.25 (without initial connection time)", "tps = {}", "tps", 950.25),
        ("VmHWM:\t    1404 kB\n", "VmHWM: {}", "KiB", 1404),
        ("7.84 GB/sec", "{} GB/sec", "GiB/s", 7.84),
        ("avg 12 min 3 max 20", "avg {}", "ms", 12),
        ("p99 5 ms\np99.9 7 ms", "p99 {}", "ms", 5),
        ("12.5 ± 0.4 ms", "{} ±", "us", 12_500),
        ("1,234,567 requests per second", "{} requests per second", "req/s", 1_234_567),
        ("12.3k requests per second", "{} requests per second", "req/s", 12_300),
        ("1.5 million rows/s", "", "rows/s", 1_500_000),
        ("120 requests per minute", "", "requests/s", 2),
        ("5 Mwidgets/s", "", "widgets/s", 5_000_000),
        ("rate: 1 234 ops", "rate: {} ops", "ops/s", 1234),
        ("total 1,234,567\nrate: 12,345", "rate: {}", "ops/s", 12_345),
        ("1'234.5", "", "ops/s", 1234.5),
        ("1.231", "", "s", 1.231),
        ("tool 1.2.3 scored 77", "", "points", 77),
        ("10%\r50%\r\x1b[K\x1b[32m42\x1b[0m\r\n\x1b[?25h", "", "ops/s", 42),
        ("12\x1b[1G345", "", "ops/s", 345),
        ("12 ms\nall times are in ms", "{} ms", "ms", 12),
        (GOOGLE, "BM_Sha {}", "ns", 140),
        (GOOGLE, "BM_Sha {_} {}", "ns", 139),
        ("read 5 ms\nthread 7 ms", "read {}", "ms", 5),
        (" 99% 5ms\n 99.99% 7ms", "99% {}", "ms", 5),
        ("took 5 ms\nsent 12 msgs", "{} ms", "ms", 5),
        ("took 5 seconds", "{} sec", "ms", 5000),
        ("耗时12ms", "耗时 {}", "ms", 12),
        ("410.2 ± 7.1 ops/s", "{} ops/s", "ops/s", 410.2),
        ("410.2 ± 7.1 ops/ms", "", "ops/s", 410_200),
        ("410.2 ± 7.1 ops/s", "± {}", "ops/s", 7.1),
        ("410.2 ±(99.9%) 7.1 ops/s [Average]", "{} ops/s [Average]", "ops/s", 410.2),
        ("410.2 ±(99.9%) 7.1 ops/ms", "{} ±", "ops/s", 410_200),
        ("B.sum  thrpt  6  410.2 ?   7.1  ops/s", "{} ops/s", "ops/s", 410.2),
        ("12.3k ± 0.4k ops/s", "{} ops/s", "ops/s", 12_300),
        ("Mean +- std dev: 31.5 ms +- 0.4 ms", "{} ms", "ms", 31.5),
        ("31.5 ms ± 400 µs per loop", "{} ms per loop", "ms", 31.5),
        ("1.5 +- 0.1 seconds time elapsed  ( +- 6.67% )", "", "s", 1.5),
        ("bench: 234 ns/iter (+/- 56)", "", "ns/iter", 234),
        (CRITERION, "time: [{}", "us", 998.2),
        (CRITERION, "time: [{_} {}", "ms", 1.01),
        (CRITERION, "{} ms]", "ms", 1.03),
        ("0m1.50s 0m0.25s", "{}s {_}", "s", 1.5),
        ("used 95%", "used {}", "%", 95),
        (FIO_RATE, "avg={}", "MiB/s", 2),
        ("Time(s): 1.5", ": {}", "ms", 1500),
        ("3 file(s), took 12", "took {}", "ms", 12),
        ("Rate [ops/ms] 5", "] {}", "ops/s", 5000),
        ("Memory (GiB): 2", "): {}", "MiB", 2048),
        ("Rate (MB/s): 2", "(MB/s): {}", "MiB/s", 2),
    ],
)
def test_the_whole_quantity_is_read_in_the_declared_unit(output, pattern, unit, value):
    assert read(output, pattern, unit) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("output", "pattern", "unit", "quoted"),
    [
        ("rate: 5\nrate: nan", "rate: {}", "ops/s", "'nan'"),
        ("rate: 5\nfinal rate: broken", "rate: {}", "ops/s", "'final rate: broken'"),
        ("rate: 5\nrate: \n", "rate: {}", "ops/s", "'rate:'"),
        ("took 5 ms\ntook forever", "took {}", "ms", "'took forever'"),
        ("5 ops/s\n-nan ops/s", "{} ops/s", "ops/s", "-nan"),
        ("5 ops/s\nresult N/A ops/s", "{} ops/s", "ops/s", "N/A"),
        ("5 ops/s\n1.2.3 ops/s", "{} ops/s", "ops/s", "1.2.3"),
        ("5 ops/s\n7zz ops/s", "{} ops/s", "ops/s", "7zz"),
        ("nan ops/s after 5 tries", "", "ops/s", "exactly one number"),
        ("warm-up 900 ms\nresult 1.2 s", "{} ms", "ms", "'1.2 s'"),
        ("1,234 ops/s", "{} ops/s", "ops/s", "a thousand times"),
        ("took 1,5 s", "took {}", "s", "another locale"),
        ("run 3 250 ms", "{} ms", "ms", "'3 250'"),
        ("rate: 1 234", "rate: {}", "ops/s", "'1 234'"),
        ("took 1:02", "took {}", "s", "minutes or hours"),
        ("took 1m30s", "took {}", "ops/s", "'1m30s'"),
        ("12 ms", "", "ops/s", "'12 ms'"),
        ("12 ms", "", "latency", "'12 ms'"),
        ("12m", "", "ops/s", "'12m'"),
        ("100 MB/s", "", "MiB/s", "1024 KiB"),
        ("Transfer/sec: 1.00GB", "Transfer/sec: {}", "MB/s", "`MB/s (1024)`"),
        ("7.84 GB/sec", "{} GB/sec", "MiB/s", "1024 KiB"),
        ("bw (KB/s): avg=2048", "avg={}", "MB/s", "1024 KiB"),
        ("BM_Sha256 910 ns", "BM_Sha {}", "ns", "no line like"),
        ("Latency 94.43%", "Latency {}", "ms", "94.43%"),
        ("speed 1.5x", "", "ops/s", "1.5x"),
        ("took 1m1h", "took {}", "s", "1m1h"),
        ("B.sum ≈ 10⁻⁷ s/op", "≈ {}", "s/op", "10⁻⁷"),
        ("0x1F", "", "count", "0x1F"),
        ("took 10-20 ms", "took {}", "ms", "10-20"),
        ("1.5 x 10^6", "{} x", "ops/s", "10^6"),
        ("took <1 ms", "{} ms", "ms", "<1"),
        ("took −5 ms", "{} ms", "ms", "−5"),
        ("0 ops/s", "", "ops/s", "cannot be a measurement"),
        ("0.00 ms", "", "ms", "cannot be a measurement"),
    ],
)
def test_anything_doubtful_fails_and_is_quoted(output, pattern, unit, quoted):
    assert quoted in read(output, pattern, unit)


def test_a_quantity_leads_to_its_line():
    output = "\x1b[1mrate: 4\x1b[0m\r  final rate: 5 of 9\r\ndone\n"
    found, _ = readings.reading(output, "rate: {}", "ops/s")
    assert readings.line_of(output, found) == "final rate: 5 of 9"
