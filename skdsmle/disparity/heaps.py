"""A majority of equal values, onto which a robust fit of a continuous family would collapse."""

import numpy as np

_LEAST_HEAP = 20  # rows; fewer tie by chance in a column of few values


def refuse_heap(levels: np.ndarray, counts: np.ndarray, name: str) -> None:
    """Raise if one of a column's distinct values has half of the weight or more."""
    top = counts.argmax()
    if (
        len(levels) > 2
        and (share := counts[top] / counts.sum()) >= 0.5
        and counts[top] >= _LEAST_HEAP
    ):
        raise ValueError(
            f"Column {name!r} has a heap: {share:.0%} of its rows equal {levels[top]:g}, so a "
            "robust fit would have no spread and doubt all the others. Fit those others alone, "
            "leave the column out, or use h=0."
        )
