"""The BandwidthSearch meta-estimator."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import Tags, check_array, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel
from sklearn.utils.validation import check_is_fitted

from skdsmle.core.base import BandwidthPath, SmoothedEstimator
from skdsmle.core.parameters import check_option, is_auto
from skdsmle.core.reporting import warn
from skdsmle.core.state import State, VersionedEstimator, unchanged_on_failure
from skdsmle.core.weights import check_weights
from skdsmle.model_selection import automatic_grid
from skdsmle.model_selection.cross_validation import cross_validate_path
from skdsmle.model_selection.pipelines import (
    fit_front,
    last_step,
    parameter_name,
    prepare_path,
    steps_of,
)
from skdsmle.model_selection.protocols import MayIgnoreH, NoisyModel, Prepared
from skdsmle.model_selection.routing import joint_request, request_of, unless_declined
from skdsmle.model_selection.scoring import Scoring
from skdsmle.model_selection.sdof_range import DofCurve
from skdsmle.model_selection.variance_matching import match_variances
from skdsmle.smoothing.sdof import FITTED_ROWS, kernel_dof

_GRID_SIZE = 8


def _score_names(results: dict[str, Any]) -> list[str]:
    return [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]


def _refitted_has(name: str) -> Callable[["BandwidthSearch"], bool]:
    def check(search: "BandwidthSearch") -> bool:
        if not search.refit and not hasattr(search, "best_estimator_"):
            raise AttributeError(f"{name} needs refit=True. Or fit with best_params_ yourself.")
        return hasattr(getattr(search, "best_estimator_", search.estimator), name)

    return check


def _delegated(name: str) -> Any:
    def method(self: "BandwidthSearch", *args: Any, **kwargs: Any) -> Any:
        check_is_fitted(self, "best_estimator_")
        return getattr(self.best_estimator_, name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"Call `{name}` of the best estimator."
    return available_if(_refitted_has(name))(method)


class BandwidthSearch(MetaEstimatorMixin, VersionedEstimator):
    """Choose `h` for an estimator of this package, or for a pipeline that ends in one.

    Parameters
    ----------
    estimator : estimator or Pipeline
    criterion : {"auto", "cv", "sdof", "variance_matching"}, default="auto"
        "cv" takes the best held-out score. "sdof" fits nothing: among the values with
        5 <= sDOF <= n / 5 it takes the one nearest n / 10 (the root of n, under 100 rows), and
        raises a `ValueError` if there is none. "variance_matching" is for estimators that have
        an error model: in the same range it takes the smallest h whose `variance_gap_` comes
        close to the least. "auto" is "cv".
    h_grid : "auto" or array-like, default="auto"
        For "cv", "auto" runs from under the estimator's own choice to a kernel as wide as a
        cluster, and goes on while an edge wins. The estimator's own h is then kept unless another
        beats it by more than the folds' noise. For the others it spans the range of sDOF.
    cv : int, splitter or iterable, optional
        As in `GridSearchCV`, except that None means five shuffled folds.
    scoring : str, callable, list or dict, optional
        As in `GridSearchCV`. None is the estimator's `score`, or `log_score` for a regression.
    refit : bool, str or callable, default=True
        As in `GridSearchCV`. With several scores, name the one that decides.
    n_jobs : int, optional
        Folds to run at once.
    verbose : int, default=0

    Attributes
    ----------
    cv_results_ : dict of arrays
        "h", "sdof", and "criterion", of which higher is better, beside `GridSearchCV`'s keys.
    best_h_ : float
    best_params_ : dict
    best_score_ : float
    best_index_ : int
    best_estimator_ : estimator
    criterion_ : str
    n_splits_ : int
        0 if nothing was fitted.
    refit_time_ : float

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdsmle import DSMixture
    >>> search = BandwidthSearch(DSMixture(3), h_grid=[0.01, 100]).fit(load_iris().data)
    >>> search.best_params_
    {'h': 0.01}
    """

    # scikit-learn 1.6 reads this default, and not `get_metadata_routing`, to score an estimator.
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        criterion: str = "auto",
        h_grid: str | ArrayLike = "auto",
        cv: Any = None,
        scoring: Any = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.criterion = criterion
        self.h_grid = h_grid
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Search, and refit on all rows. Weights reach the fits and the scores."""
        with unchanged_on_failure(self):
            return self._fit(X, y, sample_weight, groups)

    def _fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> Self:
        criterion = self._check_criterion()
        X, y, groups = indexable(X, y, groups)
        weights = None if sample_weight is None else check_weights(sample_weight, np.shape(X)[0])
        pilot = clone(self.estimator)
        path = prepare_path(pilot, X, y, weights)
        favoured = None
        if criterion == "sdof":
            results = self._by_sdof(path)
        elif criterion == "variance_matching":
            grid = None if is_auto(self.h_grid) else self._given_grid()
            results, self.n_splits_ = match_variances(path, grid, _GRID_SIZE), 0
        else:
            results, favoured = self._by_cv(path, (X, y, weights), groups)
        self._choose(results, favoured)
        model = path.prepared
        if isinstance(model, MayIgnoreH) and model.ignores_h and (results["h"] > 0).sum() > 1:
            warn("h has no effect on this fit, unless it is 0. best_h_ is one of equals.")
        self.criterion_, self._scoring = criterion, self.scoring
        self._deciding = self.refit if isinstance(self.refit, str) else None
        for name in ["n_features_in_", "feature_names_in_"]:
            self.__dict__.pop(name, None)
            if hasattr(pilot, name):
                setattr(self, name, getattr(pilot, name))
        self.__dict__.pop("best_estimator_", None)
        if self.refit:
            began, best = perf_counter(), clone(self.estimator).set_params(**self.best_params_)
            step, rows = last_step(best), fit_front(best, X, y, weights)
            step.fit(rows, y, sample_weight=unless_declined(weights, step, "fit"))
            self.best_estimator_ = best
            self.refit_time_ = perf_counter() - began
        return self

    @available_if(_refitted_has("fit_predict"))
    def fit_predict(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Search, and predict for the same rows."""
        return self.fit(X, y, sample_weight).predict(X)

    @available_if(_refitted_has("transform"))
    def fit_transform(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Search, and transform the same rows."""
        return self.fit(X, y, sample_weight).transform(X)

    @available_if(lambda search: hasattr(search.estimator, "set_output"))
    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container that `transform` returns."""
        self.estimator = clone(self.estimator).set_output(transform=transform)
        if hasattr(self, "best_estimator_"):
            self.best_estimator_.set_output(transform=transform)
        return self

    @available_if(_refitted_has("score"))
    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Score the best estimator by `scoring`, or else by its own `score`."""
        check_is_fitted(self, "best_estimator_")
        scores = Scoring(self._scoring)(self.best_estimator_, X, y, sample_weight)
        return scores[self._deciding if self._deciding in scores else next(iter(scores))]

    predict = _delegated("predict")
    predict_interval = _delegated("predict_interval")
    predict_proba = _delegated("predict_proba")
    score_samples = _delegated("score_samples")
    decision_function = _delegated("decision_function")
    mahalanobis = _delegated("mahalanobis")
    quantile = _delegated("quantile")
    survival = _delegated("survival")
    to_scipy = _delegated("to_scipy")
    sample = _delegated("sample")
    summary = _delegated("summary")
    transform = _delegated("transform")
    get_feature_names_out = _delegated("get_feature_names_out")
    impute = _delegated("impute")
    marginal = _delegated("marginal")
    conditional = _delegated("conditional")
    cdf = _delegated("cdf")
    gradient = _delegated("gradient")
    log_likelihoods = _delegated("log_likelihoods")
    survival_function = _delegated("survival_function")
    marginal_survival = _delegated("marginal_survival")
    conditional_survival = _delegated("conditional_survival")
    rank_correlation = _delegated("rank_correlation")
    aic = _delegated("aic")
    bic = _delegated("bic")

    @property
    def classes_(self) -> np.ndarray:
        """The best estimator's labels, if it classifies."""
        return self.best_estimator_.classes_

    @property
    def offset_(self) -> float:
        """The best estimator's threshold, if it flags outliers."""
        return self.best_estimator_.offset_

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for what the steps, the scorers and the splitter ask for, unless told otherwise."""
        scoring = Scoring.for_search(self.scoring, self.estimator)
        by_steps = [request_of(step, "fit") for step in steps_of(self.estimator)]
        derived = {
            ("fit", "sample_weight"): [*by_steps[::-1], scoring.weight_request(self.estimator)],
            ("fit", "groups"): [request_of(self.cv, "split", "groups")],
            ("score", "sample_weight"): [Scoring(self.scoring).weight_request(self.estimator)],
        }
        routing = super().get_metadata_routing()
        for (method, name), requests in derived.items():
            own, request = getattr(routing, method), joint_request(requests)
            stated = own.requests.get(name)
            if stated is None or (stated is True and isinstance(request, str)):
                own.add_request(param=name, alias=request)
        return routing

    def _migrate(self, state: State, saved_format: int) -> None:
        if saved_format < 2:
            state["_scoring"] = state["scoring"]
            state["_deciding"] = state["refit"] if isinstance(state["refit"], str) else None

    def __sklearn_tags__(self) -> Tags:
        return deepcopy(get_tags(self.estimator))

    def _check_criterion(self) -> str:
        step = last_step(self.estimator)
        if not isinstance(step, SmoothedEstimator):
            raise ValueError(
                "estimator must be one of this package's, or a Pipeline that ends in one; "
                f"got {type(step).__name__}. GridSearchCV tunes others."
            )
        check_option(self.criterion, "criterion", ("auto", "cv", "sdof", "variance_matching"))
        if self.criterion == "variance_matching" and not isinstance(step, NoisyModel):
            raise ValueError(
                "criterion='variance_matching' needs a model of measurement error, which "
                f"{type(step).__name__} does not have. Use 'cv' or 'sdof'."
            )
        holds_out = self.cv is not None or self.scoring is not None
        if holds_out and self.criterion not in {"auto", "cv"}:
            raise ValueError(
                f"criterion={self.criterion!r} holds no rows out, so it takes no cv and no scoring."
            )
        return "cv" if self.criterion == "auto" else self.criterion

    def _given_grid(self) -> np.ndarray:
        if isinstance(self.h_grid, str) or np.ndim(self.h_grid) != 1 or not np.size(self.h_grid):
            raise ValueError(f"h_grid must be 'auto' or a list of numbers; got {self.h_grid!r}.")
        return check_array(
            self.h_grid,
            ensure_2d=False,
            dtype=np.float64,
            copy=True,
            ensure_non_negative=True,
            input_name="h_grid",
        )

    def _by_sdof(self, path: BandwidthPath[Prepared]) -> dict[str, Any]:
        curve = DofCurve(path.prepared.scale, path.kernel_scale)
        h_grid = curve.grid(_GRID_SIZE) if is_auto(self.h_grid) else self._given_grid()
        dofs, closeness = np.array([curve(h) for h in h_grid]), curve.closeness(h_grid)
        self.n_splits_ = 0
        return {"h": h_grid, "sdof": dofs, "mean_test_score": closeness}

    def _by_cv(
        self, path: BandwidthPath[Prepared], data: tuple, groups: Any
    ) -> tuple[dict[str, Any], int | None]:
        """The results, and on the automatic grid the place of the h to take."""
        (X, y, _), scale = data, path.prepared.scale
        scoring = Scoring.for_search(self.scoring, self.estimator)
        scoring.scorers(self.estimator)  # which refuses an unknown name before any fit
        # Rows often come sorted, and folds of neighbours would then favour a wide kernel.
        classifies = is_classifier(self.estimator)
        shuffled = (StratifiedKFold if classifies else KFold)(shuffle=True, random_state=0)
        splitter = check_cv(shuffled if self.cv is None else self.cv, y, classifier=classifies)
        splits = list(splitter.split(X, y, groups))
        if not splits:
            raise ValueError("cv gave no splits. A generator serves one fit: pass a list.")
        # A fold that happened to hold whole weights alone would else read them as frequencies.
        estimator = clone(self.estimator)
        last_step(estimator).weight_type = path.estimator.weight_type_ or "auto"
        parallel = Parallel(n_jobs=self.n_jobs, verbose=self.verbose)
        validate = partial(cross_validate_path, estimator, data, splits, scoring, parallel)
        favoured = None
        if is_auto(self.h_grid):
            own = path.fit("auto", with_sdof=False).h_
            if not own:
                raise ValueError("This estimator fits a discrete family, which has no h to tune.")
            widest = scale.equivalent_h(1.0, path.kernel_scale)
            results = validate(automatic_grid.first_grid(own, widest, _GRID_SIZE))
            name, further = self._deciding_score(results), partial(validate, must_succeed=False)
            results = automatic_grid.extended(results, name, own, further)
            favoured = automatic_grid.choose(results, name, own)
        else:
            results = validate(self._given_grid())
        dofs = [
            kernel_dof(scale.rows, scale.kernel_or_none(h, path.kernel_scale), FITTED_ROWS)
            for h in results["h"]
        ]
        self.n_splits_ = len(splits)
        return results | {"sdof": np.array(dofs)}, favoured

    def _choose(self, results: dict[str, Any], favoured: int | None) -> None:
        name, h_grid = parameter_name(self.estimator, "h"), results["h"]
        results |= {f"param_{name}": h_grid, "params": [{name: h} for h in h_grid.tolist()]}
        for score in _score_names(results):
            losses = np.nan_to_num(-results[f"mean_test_{score}"], nan=np.inf)
            results[f"rank_test_{score}"] = rankdata(losses, method="min")
        deciding = self._deciding_score(results)
        results["criterion"] = results[f"mean_test_{deciding}"]
        if callable(self.refit):
            self.best_index_ = int(self.refit(results))
        elif np.isnan(results["criterion"]).all():
            raise ValueError("scoring gave NaN for every h.")
        elif favoured is not None:
            self.best_index_ = favoured
        else:
            self.best_index_ = int(np.lexsort([h_grid, results[f"rank_test_{deciding}"]])[0])
        self.cv_results_, self.best_params_ = results, results["params"][self.best_index_]
        self.best_h_ = float(h_grid[self.best_index_])
        self.best_score_ = float(results["criterion"][self.best_index_])

    def _deciding_score(self, results: dict[str, Any]) -> str:
        names = _score_names(results)
        if self.refit in names:
            return str(self.refit)
        if len(names) > 1 and self.refit and not callable(self.refit):
            raise ValueError(f"With several scores, refit must name the one that decides: {names}.")
        return names[0]
