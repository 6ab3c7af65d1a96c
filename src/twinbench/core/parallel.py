"""Worker threads that give up at the first failure and never hold up Ctrl-C."""

import os
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Background(Generic[R]):
    """One call, running in a thread of its own."""

    def __init__(self, work: Callable[[], R]) -> None:
        self._values: list[R] = []
        self._errors: list[BaseException] = []
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._values.append(work())
        except BaseException as error:
            self._errors.append(error)

    def finished_within(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def result(self) -> R:
        while not self.finished_within(0.2):  # on Windows, an endless wait ignores Ctrl-C
            pass
        if self._errors:
            raise self._errors[0]
        return self._values[0]


def for_each(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """`map` on threads. Items start in the order given, and results keep that order."""
    todo = list(enumerate(items))[::-1]
    count = len(todo)
    finished: queue.SimpleQueue[tuple[int, R] | BaseException] = queue.SimpleQueue()

    def drain() -> None:
        while True:
            try:
                index, item = todo.pop()
            except IndexError:
                return
            try:
                finished.put((index, work(item)))
            except BaseException as error:
                todo.clear()
                finished.put(error)

    for _ in range(min(workers, count)):
        threading.Thread(target=drain, daemon=True).start()
    results: dict[int, R] = {}
    try:
        while len(results) < count:
            try:
                outcome = finished.get(timeout=0.2)
            except queue.Empty:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            results[outcome[0]] = outcome[1]
    finally:
        todo.clear()
    return [results[index] for index in range(count)]
