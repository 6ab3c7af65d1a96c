"""What the host is doing just before a boot: its load, and its speed at some fixed work."""

import ctypes
import functools
import math
import os
import platform
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from twinbench.backends import host
from twinbench.core import limits
from twinbench.model.run_data import HostState

T = TypeVar("T")

# The work is Python's, so its times compare only under one build of Python. Change the number
# when the work changes.
_CONTROL_KIND = f"2 {platform.python_implementation()} {sys.version}"
_COPY_BYTES = 24 * limits.MIB  # with its copy, more than most processors' caches hold
_COPIES, _SORTS = 8, 24
_LEAST_SECONDS = 0.1  # the system counts busy time in ticks of 10 or 16 ms


@functools.cache
def buffers() -> tuple[memoryview, memoryview, list[int]]:
    """Filled in advance: page faults are the kernel's work, and the kernel may be the side."""
    scrambled = [number * 7919 % 10007 for number in range(10_000)]
    source, target = (memoryview(bytearray(b"\1") * _COPY_BYTES) for _ in range(2))
    return source, target, scrambled


def _timed(work: Callable[[], object], repeats: int) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return time.perf_counter() - started


def _control() -> float:
    """The geometric mean of the seconds for copying and for sorting, so that both count alike.

    A neighbour on the memory bus slows the copying. One on the other thread of the same core
    slows the sorting, and can leave the copying alone.
    """
    source, target, scrambled = buffers()

    def copy() -> None:
        target[:] = source

    return math.sqrt(_timed(copy, _COPIES) * _timed(lambda: sorted(scrambled), _SORTS))


def _busy_seconds() -> float:
    """The time that all processors together have worked since the host started."""
    if sys.platform == "win32":
        idle, kernel, user = (ctypes.c_uint64() for _ in range(3))
        ctypes.windll.kernel32.GetSystemTimes(*map(ctypes.byref, (idle, kernel, user)))
        return (kernel.value - idle.value + user.value) / 1e7  # kernel time includes idle time
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_bytes().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def with_load(work: Callable[[], T]) -> tuple[T, float]:
    """Also returns the processors that other programs kept busy meanwhile."""
    buffers()
    others, started = _busy_seconds() - time.process_time(), time.perf_counter()
    found = work()
    others = _busy_seconds() - time.process_time() - others
    return found, round(others / (time.perf_counter() - started), 2)


def probe() -> HostState:
    """Takes about a tenth of a second."""

    def timed() -> float:
        started, control = time.monotonic(), _control()
        time.sleep(max(0.0, _LEAST_SECONDS - (time.monotonic() - started)))
        return control

    with host.at_full_speed():
        control, load = with_load(timed)
    return HostState(
        load=max(load, 0.0),
        processors=os.cpu_count() or 1,
        control=round(control, 6),
        control_kind=f"{zlib.crc32(_CONTROL_KIND.encode()):08x}",
    )
