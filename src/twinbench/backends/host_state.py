"""Measures how busy and how fast the host is, so that a slow host is not blamed on a side.

The speed is measured with controls: fixed work that Python does on the host. A control runs outside
the guest, so nothing that a side does to its guest can change it. `probe` is called just before a
boot, and `time_controls` while the guest pauses between samples.
"""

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

T = TypeVar("T")

# Identifies the control of `probe`. Python does the work, so two times compare only if they come
# from the same build of Python. Raise the leading number whenever the work changes.
_CONTROL_KIND = f"2 {platform.python_implementation()} {sys.version}"
# A buffer and its copy together are more than most processors' caches hold, so copying measures the
# main memory. A larger buffer would only cost more of the host's memory.
_COPY_BYTES = 24 * limits.MIB
# The repeats in `probe`. More give a steadier time, and delay each boot. Chosen by judgement.
_COPIES, _SORTS = 8, 24
# The shortest time over which `probe` measures the load. The system counts busy time in ticks of 10
# or 16 ms, so a much shorter time would hold too few ticks.
_LEAST_SECONDS = 0.1

# How long `time_controls` repeats each control. It is a time and not a count, so that all four fit
# into the guest's pause on any host. Longer would be steadier. Chosen by judgement.
_CONTROL_SECONDS = 0.008
_CHUNK = limits.MIB // 4
_HASHED = bytes(64 * limits.KIB)  # large enough that hashlib releases the GIL while it hashes


def probe() -> HostState:
    """Returns the host's load and the time of one control. It takes about a tenth of a second."""

    def run_control() -> float:
        started, control = time.monotonic(), _control()
        time.sleep(max(0.0, _LEAST_SECONDS - (time.monotonic() - started)))
        return control

    with host.at_full_speed():
        control, load = _with_load(run_control)
    return HostState(
        load=max(load, 0.0),
        processors=os.cpu_count() or 1,
        control=round(control, 6),
        control_kind=f"{zlib.crc32(_CONTROL_KIND.encode()):08x}",
    )


def time_controls() -> Rest:
    """Returns the host's load and the times of four short controls. It takes under 50 ms."""
    controls = {
        "copy": _time_copy,
        "compute": _time_compute,
        "pair": _time_pair,
        "wake": _time_wake,
    }
    with host.at_full_speed():
        seconds, load = _with_load(lambda: {n: work() for n, work in controls.items()})
    return Rest(load, {name: float(f"{value:.4g}") for name, value in seconds.items()})


@functools.cache
def _buffers() -> tuple[memoryview, memoryview, list[int]]:
    """Returns two buffers to copy between, and a list to sort.

    The buffers are filled in advance, so that no control includes page faults. Those are the
    kernel's work, and the kernel may be the very thing that is being compared.
    """
    scrambled = [number * 7919 % 10007 for number in range(10_000)]
    source, target = (memoryview(bytearray(b"\1") * _COPY_BYTES) for _ in range(2))
    return source, target, scrambled


def _with_load(work: Callable[[], T]) -> tuple[T, float]:
    """Returns the result of `work`, and how many processors other programs used meanwhile."""
    _buffers()
    others, started = _busy_seconds() - time.process_time(), time.perf_counter()
    found = work()
    others = _busy_seconds() - time.process_time() - others
    return found, round(others / (time.perf_counter() - started), 2)


def _busy_seconds() -> float:
    """The time that all processors together have worked since the host started."""
    if sys.platform == "win32":
        idle, kernel, user = (ctypes.c_uint64() for _ in range(3))
        ctypes.windll.kernel32.GetSystemTimes(*map(ctypes.byref, (idle, kernel, user)))
        return (kernel.value - idle.value + user.value) / 1e7  # kernel time includes idle time
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_bytes().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _control() -> float:
    """Returns the geometric mean of the seconds for copying and for sorting.

    Another program that uses the memory bus slows the copying. One on the other hardware thread of
    the same core slows the sorting, and may leave the copying alone. In a geometric mean, both
    count equally.
    """
    source, target, scrambled = _buffers()

    def copy() -> None:
        target[:] = source

    return math.sqrt(
        _total_seconds(copy, _COPIES) * _total_seconds(lambda: sorted(scrambled), _SORTS)
    )


def _total_seconds(work: Callable[[], object], repeats: int) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return time.perf_counter() - started


def _seconds_each(work: Callable[[], object]) -> float:
    """Repeats `work` for `_CONTROL_SECONDS`, and returns the mean seconds of one call."""
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _CONTROL_SECONDS or not count:
        work()
        count += 1
    return elapsed / count


def _hash() -> object:
    return hashlib.blake2b(_HASHED)


def _time_copy() -> float:
    source, target, _ = _buffers()
    chunks = iter(range(0, 1 << 62, _CHUNK))

    def copy() -> None:
        start = next(chunks) % len(source)
        target[start : start + _CHUNK] = source[start : start + _CHUNK]

    return _seconds_each(copy)


def _time_compute() -> float:
    numbers = _buffers()[2][:2000]
    return _seconds_each(lambda: (sorted(numbers), _hash()))


def _time_pair() -> float:
    """Times hashing on two threads at once. Other programs slow this sooner than one thread."""
    theirs: list[float] = []
    other = threading.Thread(target=lambda: theirs.append(_seconds_each(_hash)))
    started = time.perf_counter()
    other.start()
    ours = _seconds_each(_hash)
    other.join()
    return (time.perf_counter() - started) / (
        _CONTROL_SECONDS / ours + _CONTROL_SECONDS / theirs[0]
    )


def _time_wake() -> float:
    """Times one thread waking another and waiting for its answer, as a pipe's two ends do."""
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
