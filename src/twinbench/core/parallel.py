"""Worker threads that give up at the first failure and never hold up Ctrl-C."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """Returns how many processors this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Background(Generic[R]):
    """One call, running in a thread of its own that does not keep the program from exiting."""

    def __init__(self, work: Callable[[], R]) -> None:
        self.future: Future[R] = Future()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self.future.set_result(work())
        except BaseException as error:
            self.future.set_exception(error)

    def finished_within(self, seconds: float) -> bool:
        return bool(wait([self.future], seconds).done)

    def result(self) -> R:
        """Waits for the call to end, and returns its result or raises its exception."""
        _wait_for_all({self.future})
        return self.future.result()


def _wait_for_all(pending: set[Future[R]]) -> None:
    """Waits for all the futures, but raises the first failure at once.

    It waits in short steps, because Ctrl-C cannot interrupt a long wait on Windows.
    """
    while pending:
        done, pending = wait(pending, 0.2, FIRST_EXCEPTION)
        for future in done:
            future.result()


def for_each(work: Callable[[T], R], items: Iterable[T], workers: int, grace: float = 0) -> list[R]:
    """`map` on threads. Items start in the order given, and results keep that order.

    After a failure, the items under way get `grace` seconds to finish.
    """
    todo = list(enumerate(items))
    shared, results = iter(todo), {}

    def drain() -> None:
        for index, item in shared:
            results[index] = work(item)

    threads = {Background(drain).future for _ in todo[:workers]}
    try:
        _wait_for_all(threads)
    except BaseException as error:
        todo.clear()  # so that no further item starts
        wait(threads, 0 if isinstance(error, KeyboardInterrupt) else grace)
        raise
    return [results[index] for index in sorted(results)]
