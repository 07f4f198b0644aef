"""Running seeded tasks through joblib, and keeping what was finished if the run breaks off."""

import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from time import perf_counter
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context, get_config

from skdsmle.core.reporting import warn

Result = TypeVar("Result")
Task = Callable[[np.random.Generator, int], Result]

_N_CHUNKS = 200  # few enough that sending them costs little, and enough to keep workers busy
_QUIET_SECONDS = 3.0  # a shorter run needs no progress bar
_BAR_WIDTH = 30


def run_one(task: Task[Result], seed: int, number: int) -> Result:
    """Give the task a stream for its data and a seed for its fits, set by `number` alone."""
    data, fits = np.random.SeedSequence(seed, spawn_key=(number,)).spawn(2)
    return task(np.random.default_rng(data), int(fits.generate_state(1)[0] >> 1))


def run_all(
    task: Task[Result],
    seed: int,
    count: int,
    n_jobs: int | None,
    verbose: bool | str,
    unfinished: Result,
) -> list[Result]:
    """Run the task `count` times. The results do not depend on `n_jobs` or the backend.

    After Ctrl-C or the death of a worker, `unfinished` stands for the runs that are missing.
    """
    size, config = -(-count // _N_CHUNKS), get_config()
    chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
    quiet = _QUIET_SECONDS if verbose == "auto" else 0 if verbose else np.inf
    began, results = perf_counter(), {}
    try:
        for finished in _parallel(n_jobs)(
            delayed(_run_chunk)(task, seed, chunk, config) for chunk in chunks
        ):
            results.update(finished)
            if (seconds := perf_counter() - began) >= quiet:
                _show_progress(len(results), count, seconds)
    except (KeyboardInterrupt, BrokenExecutor) as error:
        if not results:
            raise
        warn(
            f"The run was broken off by {type(error).__name__}. The {len(results)} of {count} "
            "that were finished are kept, and the others count as failed."
        )
    return [results.get(number, unfinished) for number in range(count)]


def _parallel(n_jobs: int | None) -> Parallel:
    try:
        return Parallel(n_jobs=n_jobs, return_as="generator_unordered")
    except ValueError:  # the multiprocessing backend hands over all its results at once
        return Parallel(n_jobs=n_jobs)


def _run_chunk(
    task: Task[Result], seed: int, chunk: range, config: dict[str, object]
) -> dict[int, Result]:
    with config_context(**config):
        return {number: run_one(task, seed, number) for number in chunk}


def _show_progress(done: int, total: int, seconds: float) -> None:
    bar = "#" * (_BAR_WIDTH * done // total)
    line = f"\r[{bar:<{_BAR_WIDTH}}] {done}/{total} in {seconds:.0f} s"
    print(line, end="\n" if done == total else "", file=sys.stderr, flush=True)
