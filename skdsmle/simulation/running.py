"""Running seeded tasks through joblib, with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context, get_config

Result = TypeVar("Result")
Task = Callable[[np.random.Generator, int], Result]

_N_CHUNKS = 200  # few enough that sending them costs little, and enough to keep workers busy
_QUIET_SECONDS = 3.0


def run_one(task: Task[Result], seed: int, number: int) -> Result:
    """Give the task a stream for its data and a seed for its fits, set by `number` alone."""
    data, fits = np.random.SeedSequence(seed, spawn_key=(number,)).spawn(2)
    return task(np.random.default_rng(data), int(fits.generate_state(1)[0] >> 1))


def run_all(
    task: Task[Result], seed: int, count: int, n_jobs: int | None, verbose: bool | str
) -> list[Result]:
    """Run the task `count` times. The results do not depend on `n_jobs` or the backend."""
    size, config = -(-count // _N_CHUNKS), get_config()
    chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
    bar = _Progress(count, _QUIET_SECONDS if verbose == "auto" else 0 if verbose else np.inf)
    # joblib draws a chunk when a worker comes free, so counting the draws works on any backend.
    results = Parallel(n_jobs=n_jobs)(
        delayed(_run_chunk)(task, seed, chunk, config) for chunk in bar.counting(chunks)
    )
    bar.finish()
    return [result for chunk in results for result in chunk]


def _run_chunk(task: Task[Result], seed: int, chunk: range, config: dict[str, Any]) -> list[Result]:
    with config_context(**config):
        return [run_one(task, seed, number) for number in chunk]


class _Progress:
    """A bar on standard error, which appears once the run has lasted `quiet` seconds."""

    def __init__(self, total: int, quiet: float) -> None:
        self._total, self._began = total, perf_counter()
        self._next, self._shown = self._began + quiet, False

    def counting(self, chunks: Sequence[range]) -> Iterator[range]:
        for chunk in chunks:
            if perf_counter() >= self._next:
                self._show(chunk.start, end="")
            yield chunk

    def finish(self) -> None:
        if self._shown or perf_counter() >= self._next:
            self._show(self._total, end="\n")

    def _show(self, done: int, end: str) -> None:
        now, bar = perf_counter(), "#" * (30 * done // self._total)
        line = f"\r[{bar:<30}] {done}/{self._total} in {now - self._began:.0f} s"
        print(line, end=end, file=sys.stderr, flush=True)
        self._next, self._shown = now + 0.5, True
