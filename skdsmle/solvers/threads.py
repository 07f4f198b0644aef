"""Threads over blocks of work, in place of the BLAS's threads within each small product."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _BlasThreads:
    """The limit is global to the process, so the first user sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._limit = Lock(), ExitStack()
        self._n_users, self._allowed = 0, 1

    @contextmanager
    def borrowed(self) -> Iterator[int]:
        with self._lock:
            if not self._n_users:
                self._allowed = min((blas["num_threads"] for blas in _blas().info()), default=1)
                self._limit.enter_context(_blas().limit(limits=1))
            self._n_users += 1
            allowed = self._allowed if self._n_users == 1 else 1
        try:
            yield allowed
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._limit.close()


_BLAS_THREADS = _BlasThreads()
_MOST = 8  # more threads than this would mostly wait for the interpreter's lock


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def block_threads(n_jobs: int | None) -> Iterator[int]:
    """Hold the BLAS to one thread. Yield `n_jobs`, or if None the threads that the BLAS had."""
    with _BLAS_THREADS.borrowed() as allowed:
        yield min(allowed, _MOST) if n_jobs is None else effective_n_jobs(n_jobs)


def map_blocks(
    function: Callable[[Item], Result], blocks: Sequence[Item], n_threads: int
) -> Iterator[Result]:
    """Yield the results in order, so that they do not depend on the number of threads."""
    if n_threads == 1 or len(blocks) < 3:
        yield from map(function, blocks)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(function, blocks)
