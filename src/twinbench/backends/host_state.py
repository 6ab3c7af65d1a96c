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

from twinbench.core import limits
from twinbench.model.run_data import HostState

# The work is Python's, so its times compare only under one build of Python. Change the number
# when the work changes.
_CONTROL_KIND = f"2 {platform.python_implementation()} {sys.version}"
_COPY_BYTES = 24 * limits.MIB  # with its copy, more than most processors' caches hold
_COPIES, _SORTS = 8, 24
_LEAST_SECONDS = 0.1  # the system counts busy time in ticks of 10 or 16 ms


@functools.cache
def _buffers() -> tuple[memoryview, memoryview, list[int]]:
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
    source, target, scrambled = _buffers()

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


def probe() -> HostState:
    """Takes about a tenth of a second."""
    _buffers()
    others, started = _busy_seconds() - time.process_time(), time.perf_counter()
    control = _control()
    time.sleep(max(0.0, _LEAST_SECONDS - (time.perf_counter() - started)))
    others = _busy_seconds() - time.process_time() - others
    return HostState(
        load=round(max(others, 0.0) / (time.perf_counter() - started), 2),
        processors=os.cpu_count() or 1,
        control=round(control, 6),
        control_kind=f"{zlib.crc32(_CONTROL_KIND.encode()):08x}",
    )
