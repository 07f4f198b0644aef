"""Which covariate of a measurement-error estimator to draw."""

from skdsmle.plot.inputs import Column, Fitted


def find_covariate(fitted: Fitted, column: Column | None) -> tuple[int, str]:
    """A covariate's position and name. None is the first noisy one."""
    model = fitted.model.error_model()
    header = model.header(fitted.header)
    place = int(model.noisy[0]) if column is None else header.position(column, "column")
    return place, header.names[place]
