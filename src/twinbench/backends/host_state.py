"""What the host is doing just before a boot: its load, and its speed at some fixed work."""

import ctypes
import functools
import hashlib
import math
import os
import platform
import queue
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from twinbench.backends import host
from twinbench.core import limits
from twinbench.model.run_data import HostState, Rest

# --------------------------------------------------------------------------------------------------
# What the host is doing just before a boot: its load, and its speed at some fixed work.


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


# --------------------------------------------------------------------------------------------------
# Fixed work that the host times while a guest rests between samples.
#
# It runs outside the guest, so nothing that a side does to its guest can move it.


_SECONDS = 0.008  # for each control, however slow the host is, so that all fit into a rest
_CHUNK = limits.MIB // 4
_HASHED = bytes(64 * limits.KIB)  # hashing lets other threads run


def _seconds_each(work: Callable[[], object]) -> float:
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _SECONDS or not count:
        work()
        count += 1
    return elapsed / count


def _hash() -> object:
    return hashlib.blake2b(_HASHED)


def _copy() -> float:
    source, target, _ = buffers()
    chunks = iter(range(0, 1 << 62, _CHUNK))

    def copy() -> None:
        start = next(chunks) % len(source)
        target[start : start + _CHUNK] = source[start : start + _CHUNK]

    return _seconds_each(copy)


def _compute() -> float:
    numbers = buffers()[2][:2000]
    return _seconds_each(lambda: (sorted(numbers), _hash()))


def _pair() -> float:
    """Two threads at once, which other programs slow before they slow one."""
    theirs: list[float] = []
    other = threading.Thread(target=lambda: theirs.append(_seconds_each(_hash)))
    started = time.perf_counter()
    other.start()
    ours = _seconds_each(_hash)
    other.join()
    return (time.perf_counter() - started) / (_SECONDS / ours + _SECONDS / theirs[0])


def _wake() -> float:
    """One thread wakes another and waits for it, as the two ends of a pipe do."""
    there, back = queue.SimpleQueue[bool](), queue.SimpleQueue[bool]()

    def answer() -> None:
        while there.get():
            back.put(True)

    def ask() -> None:
        there.put(True)
        back.get()

    threading.Thread(target=answer, daemon=True).start()
    try:
        ask()
        return _seconds_each(ask)
    finally:
        there.put(False)


def timed() -> Rest:
    """Takes under 50 ms."""
    controls = {"copy": _copy, "compute": _compute, "pair": _pair, "wake": _wake}
    with host.at_full_speed():
        seconds, load = with_load(lambda: {n: work() for n, work in controls.items()})
    return Rest(load, {name: float(f"{value:.4g}") for name, value in seconds.items()})
