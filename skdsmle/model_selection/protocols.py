"""What model selection asks of an estimator."""

from typing import Protocol

from skdsmle.smoothing.kernel import Scale


class Prepared(Protocol):
    """Checked data, with all the work on them that does not depend on h."""

    @property
    def scale(self) -> Scale: ...
