"""The fit of a mixture to rows that have gaps or noise, where it differs from that to others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from skdsmle.core.columns import find_columns
from skdsmle.core.parameters import check_total_draws
from skdsmle.core.weights import Weights
from skdsmle.distributions.measurements import Measurements
from skdsmle.distributions.mixture import Mixture
from skdsmle.mixture.fitting import Candidates, Fitter
from skdsmle.mixture.incomplete_nodes import IncompleteNodes
from skdsmle.mixture.incomplete_rows import IncompleteRows
from skdsmle.mixture.options import MixtureOptions
from skdsmle.mixture.prior import Prior
from skdsmle.smoothing.kernel import Kernel, Scale
from skdsmle.smoothing.nodes import Nodes, nodes_about

_INTEGRATIONS = ("auto", "sigma_points", "monte_carlo")
_CHEAP = 2000  # nodes, each of which costs many complete ones


@dataclass(kw_only=True)
class IncompleteFitter(Fitter):
    """`measured` describes the rows of `scale`, on the kept columns."""

    measured: Measurements

    @classmethod
    def of(
        cls,
        rows: IncompleteRows,
        weights: Weights,
        options: MixtureOptions,
        names: Sequence[str],
        *,
        droppable: bool,
    ) -> Self:
        """Take the kernel's scale from guessed rows, and set constant columns aside if allowed."""
        if options.integration not in _INTEGRATIONS:
            raise ValueError(
                f"integration={options.integration!r} cannot serve rows with gaps or noise. Use "
                f"one of {_INTEGRATIONS}."
            )
        check_total_draws(options.n_draws, len(rows))
        rows, shape = rows.guessed(), options.covariance_type.shape
        columns = find_columns(rows, drop_constant=droppable, drop_collinear=False)
        scale = Scale.from_rows(rows, columns, names, shape, rows.rounding())
        return cls(scale, weights, options, measured=rows.measured.marginal(columns.kept))

    def _final_integration(self, *, is_one_normal: bool) -> str:
        return self.options.integration

    def _is_binned(self, kernel: Kernel) -> bool:
        return False

    def _make_nodes(
        self, kernel: Kernel, rng: np.random.Generator, integration: str, n_draws: int | None
    ) -> Nodes:
        rows, algebra = self.scale.rows, self._algebra
        nodes = Nodes(kernel.whiten_rows(rows), rows.weights / rows.total)
        if integration != "laplace":
            size = kernel.relative_size
            nodes = nodes_about(
                nodes.centres, nodes.weights, size, rng, integration, n_draws, cheap=_CHEAP
            )
        to_columns = Prior.under(kernel, self.options.covariance_type, rows.total, 1).to_columns
        measured = self.measured.in_units(np.sqrt(algebra.variances(kernel.covariance)))
        measured = replace(measured, points=algebra.apply(to_columns, nodes.centres))
        return IncompleteNodes(
            **vars(nodes), measured=measured, to_columns=to_columns, algebra=algebra
        )

    def _log_volume(self, kernel: Kernel) -> float:
        log_units = np.log(self._algebra.variances(kernel.covariance)) / 2
        return kernel.log_volume - float(self._gap_shares @ log_units)

    def _least_width(self, candidates: Candidates, kernel_scale: str | ArrayLike = "auto") -> float:
        """Along the columns alone, and with their noise, under which no finer kernel sees more.

        Collinear columns stay in this fit, since they tell what each other's gaps hold.
        """
        kernel, variances = candidates.kernel, self._algebra.variances
        own = variances(kernel.unwhiten_covariance(candidates.estimates.mixtures.covariances[0]))
        own = own + np.median(self.measured.error_variances, axis=1)
        return float((own / variances(self.scale.unrounded(kernel.h, kernel_scale))).min() - 1)

    def _is_collapsed(self, mixtures: Mixture, frame: Kernel) -> np.ndarray:
        """Noise bounds the likelihood of a flat component."""
        least = self.measured.error_variances
        least = np.min(np.where(self.measured.observed, least, np.inf), axis=1)
        noise = frame.whiten_covariance(self._algebra.from_variances(least))
        return super()._is_collapsed(mixtures.widened(noise), frame)

    @cached_property
    def _gap_shares(self) -> np.ndarray:
        return np.average(~self.measured.observed, axis=1, weights=self.scale.rows.weights)
