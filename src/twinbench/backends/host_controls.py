"""Fixed work that the host times while a guest rests between samples.

It runs outside the guest, so nothing that a side does to its guest can move it.
"""

import hashlib
import queue
import threading
import time
from collections.abc import Callable

from twinbench.backends import host, host_state
from twinbench.core import limits
from twinbench.model.run_data import Rest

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
    source, target, _ = host_state.buffers()
    chunks = iter(range(0, 1 << 62, _CHUNK))

    def copy() -> None:
        start = next(chunks) % len(source)
        target[start : start + _CHUNK] = source[start : start + _CHUNK]

    return _seconds_each(copy)


def _compute() -> float:
    numbers = host_state.buffers()[2][:2000]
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
        seconds, load = host_state.with_load(lambda: {n: work() for n, work in controls.items()})
    return Rest(load, {name: float(f"{value:.4g}") for name, value in seconds.items()})
