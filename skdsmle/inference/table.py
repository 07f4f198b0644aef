"""Tables that print as text, render in a notebook and convert to a frame."""

from abc import ABC, abstractmethod
from html import escape
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class Table(ABC):
    """Columns of equal length, of which the first `n_labels` name the rows."""

    n_labels = 1

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _columns(self) -> dict[str, np.ndarray]: ...

    def to_frame(self) -> "pd.DataFrame":
        """Return the table as a pandas frame, indexed by its labels. This needs pandas."""
        import pandas as pd

        columns = self._columns()
        return pd.DataFrame(columns).set_index(list(columns)[: self.n_labels])

    def _cells(self) -> list[list[str]]:
        """Each column as text, under its heading."""
        return [
            [name, *(f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in column)]
            for name, column in self._columns().items()
        ]

    def __repr__(self) -> str:
        columns = []
        for place, cells in enumerate(self._cells()):
            justify = str.ljust if place < self.n_labels else str.rjust
            width = max(map(len, cells))
            columns.append([justify(cell, width) for cell in cells])
        return "\n".join([self._title(), *map("  ".join, zip(*columns, strict=True))])

    def _repr_html_(self) -> str:
        rows = [
            "".join(
                f"<th>{escape(cell)}</th>"
                if line == 0 or place < self.n_labels
                else f"<td>{escape(cell)}</td>"
                for place, cell in enumerate(cells)
            )
            for line, cells in enumerate(zip(*self._cells(), strict=True))
        ]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<caption>{escape(self._title())}</caption>{body}</table>"
        )
