"""What every display does. matplotlib is optional, so it is imported only to draw."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
else:
    Artist = Axes = Any

__all__ = ["Artist", "Axes", "Display", "label_axes"]


class Display(ABC):
    """The numbers behind a picture. `from_estimator` computes them, and `plot` draws them."""

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw on `ax`, or in a new figure. `style` sets properties of the fit's artist."""
        ax = _new_axes() if ax is None else ax
        self.ax_, self.figure_ = ax, ax.figure
        for artist in self._draw(ax):
            artist.set(**style)
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="best", fontsize="small")
        return self

    @abstractmethod
    def _draw(self, ax: Axes) -> list[Artist]:
        """Draw everything, and return the artists that show the fit."""


def label_axes(ax: Axes, x_label: str, y_label: str) -> None:
    """Write labels that hold the names of columns, which must not be read as mathematics."""
    for axis, label in [(ax.xaxis, x_label), (ax.yaxis, y_label)]:
        # Escaping, unlike parse_math=False, leaves mathematics to any label that is set later.
        axis.set_label_text(label.replace("$", r"\$"), parse_math=True, usetex=False)


def _new_axes() -> Axes:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Drawing needs matplotlib. Install it, or install skdsmle with its `plot` extra: "
            'in a clone, pip install ".[plot]".'
        ) from error
    return pyplot.subplots(layout="constrained")[1]
