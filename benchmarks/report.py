"""Repeating, timing, and writing the docs' tables between `<!-- name -->` and `<!-- end -->`."""

import re
import sys
import tracemalloc
from pathlib import Path
from time import perf_counter

import numpy as np
from joblib import Parallel, delayed

DOC = Path(__file__).resolve().parent.parent / "doc"


def repeat(task, count):
    """Stack what `task` returns for each of `count` generators."""
    jobs = (delayed(task)(np.random.default_rng([7, seed])) for seed in range(count))
    return np.array(Parallel(n_jobs=-1)(jobs))


def timed(function, *arguments, budget=1.5):
    """The best time of up to five runs that fit into `budget` seconds, and the result."""
    times = []
    while len(times) < 5 and sum(times) < budget:
        began = perf_counter()
        result = function(*arguments)
        times.append(perf_counter() - began)
    return min(times), result


def peak_megabytes(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def write_table(page, name, rows):
    """Replace a table. Each row is a dict by heading, and is printed as it arrives."""
    lines = []
    for row in rows:
        if not lines:
            lines += [f"| {' | '.join(row)} |", "|---" * len(row) + "|"]
        lines.append(f"| {' | '.join(map(str, row.values()))} |")
        print(name, lines[-1], flush=True)
    path, table = DOC / page, "\n".join(lines)
    block = re.compile(f"<!-- {name} -->.*?<!-- end -->", re.DOTALL)
    text, count = block.subn(
        lambda _: f"<!-- {name} -->\n{table}\n<!-- end -->", path.read_text(encoding="utf-8")
    )
    if count != 1:
        raise LookupError(f"{page} has {count} places for the table {name!r}.")
    path.write_text(text, encoding="utf-8")


def main(page, tables):
    """Write the tables that the command line names, or all."""
    for name in sys.argv[1:] or tables:
        write_table(page, name, tables[name]())
