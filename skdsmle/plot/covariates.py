"""Which covariate of a measurement-error estimator to draw."""

from skdsmle.core.parameters import position_of
from skdsmle.plot.inputs import Column, Fitted


def find_covariate(fitted: Fitted, column: Column | None) -> tuple[int, str]:
    """A covariate's position and name. None is the first noisy one."""
    model = fitted.model._model
    names = model.renamed(fitted.names).tolist()
    place = int(model.noisy[0]) if column is None else position_of(column, names, "column")
    return place, names[place]
