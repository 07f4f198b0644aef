"""Threads over blocks of work, in place of the BLAS's threads within each small product."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Generic, TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


_MOST = 8  # more threads than this would mostly wait for the interpreter's lock
_LEAST_BLOCKS = 3  # fewer do not repay the start of a pool


class SharedContext(Generic[Result]):
    """A context that changes the whole process, so its first user enters and its last leaves."""

    def __init__(self, make: Callable[[], AbstractContextManager[Result]]) -> None:
        self._make, self._lock, self._stack, self._n_users = make, Lock(), ExitStack(), 0

    @contextmanager
    def entered(self) -> Iterator[Result | None]:
        """Yield the context's value to the user that entered it, and None to the others."""
        with self._lock:
            value = None if self._n_users else self._stack.enter_context(self._make())
            self._n_users += 1
        try:
            yield value
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._stack.close()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _one_blas_thread() -> Iterator[int]:
    allowed = min((blas["num_threads"] for blas in _blas().info()), default=1)
    with _blas().limit(limits=1):
        yield allowed


_ONE_BLAS_THREAD = SharedContext(_one_blas_thread)


@contextmanager
def block_threads(n_jobs: int | None) -> Iterator[int]:
    """Hold the BLAS to one thread. Yield `n_jobs`, or if None the threads that the BLAS had."""
    if not isinstance(n_jobs, Integral | None) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None, or an integer other than 0; got {n_jobs!r}.")
    with _ONE_BLAS_THREAD.entered() as allowed:
        yield min(allowed or 1, _MOST) if n_jobs is None else effective_n_jobs(n_jobs)


def map_blocks(
    function: Callable[[Item], Result], blocks: Sequence[Item], n_threads: int
) -> Iterator[Result]:
    """Yield the results in order, so that they do not depend on the number of threads."""
    if n_threads == 1 or len(blocks) < _LEAST_BLOCKS:
        yield from map(function, blocks)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(function, blocks)
