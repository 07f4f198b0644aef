"""Samples from the designs of Seo (2007) and Arun Kumar (2014).

Each takes a Generator as `random_state`, so `lambda rng: make_...(100, random_state=rng)` is a
sampler for `replicate`.
"""

import numpy as np
from scipy.special import expit

from skdsmle.core.parameters import RandomState, as_seed, check_number

__all__ = [
    "make_censored_pairs",
    "make_contaminated_normal",
    "make_noisy_covariate",
    "make_noisy_regression",
    "make_normal_mixture",
]


def make_normal_mixture(
    n_samples: int = 100,
    *,
    mean: float = 2.0,
    variance: float = 1.0,
    random_state: RandomState = None,
) -> np.ndarray:
    """Draw one column from N(0, 1) and N(`mean`, `variance`) in equal parts: Seo's (6.1)."""
    rng = _generator(n_samples, random_state, variance=variance)
    is_second = rng.random((n_samples, 1)) < 0.5
    return rng.normal(mean * is_second, np.where(is_second, np.sqrt(variance), 1.0))


def make_contaminated_normal(
    n_samples: int = 100,
    *,
    contamination: float = 0.1,
    outlier_mean: float = 0.0,
    outlier_variance: float = 25.0,
    random_state: RandomState = None,
) -> np.ndarray:
    """Draw one column from N(0, 1), each row an outlier with probability `contamination`.

    The default outliers are those of Arun Kumar's table.
    """
    rng = _generator(
        n_samples, random_state, contamination=contamination, outlier_variance=outlier_variance
    )
    if contamination > 1:
        raise ValueError(f"contamination is a probability, at most 1; got {contamination!r}.")
    is_outlier = rng.random((n_samples, 1)) < contamination
    return rng.normal(outlier_mean * is_outlier, np.where(is_outlier, np.sqrt(outlier_variance), 1))


def make_noisy_covariate(
    n_samples: int = 200,
    *,
    error_variance: float = 0.2,
    return_true: bool = False,
    random_state: RandomState = None,
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Draw the columns (w, z) of Seo's section 10.1.

    z is standard normal. The true x is -2 with probability expit(z), and else 2. w is x plus a
    normal error. With `return_true`, the columns (x, z) are returned as well.
    """
    rng = _generator(n_samples, random_state, error_variance=error_variance)
    noisy, true = _covariates(n_samples, error_variance, rng)
    return (noisy, true) if return_true else noisy


def make_noisy_regression(
    n_samples: int = 200,
    *,
    error_variance: float = 0.1,
    return_true: bool = False,
    random_state: RandomState = None,
) -> tuple[np.ndarray, ...]:
    """Draw the columns (w, z) and y = 1 + 2 x + 4 z + N(0, 1), as in Seo's section 10.2.

    The covariates are those of `make_noisy_covariate`. With `return_true`, the columns (x, z)
    come third.
    """
    rng = _generator(n_samples, random_state, error_variance=error_variance)
    noisy, true = _covariates(n_samples, error_variance, rng)
    y = rng.normal(1 + true @ [2.0, 4.0])
    return (noisy, y, true) if return_true else (noisy, y)


def make_censored_pairs(
    n_samples: int = 200,
    *,
    kendall_tau: float = 0.5,
    censoring: float = 0.4,
    common_censoring: bool = False,
    return_true: bool = False,
    random_state: RandomState = None,
) -> tuple[np.ndarray, ...]:
    """Draw times and events for unit exponential pairs under Clayton's copula.

    With a = 2 tau / (1 - tau), the joint survival is (exp(a s) + exp(a t) - 1)^(-1 / a). Each
    time is censored with probability `censoring`, by an exponential time that the pair shares if
    `common_censoring`. With `return_true`, the uncensored times come third.
    """
    rng = _generator(n_samples, random_state, kendall_tau=kendall_tau, censoring=censoring)
    if kendall_tau > 1:
        raise ValueError(f"kendall_tau is at most 1; got {kendall_tau!r}.")
    if censoring >= 1:
        raise ValueError(f"censoring is a probability, under 1; got {censoring!r}.")
    true = rng.exponential(size=(n_samples, 2))
    if kendall_tau == 1:
        true[:, 1] = true[:, 0]
    elif kendall_tau > 0:
        # The inverse of the second time's conditional survival, in logs so that it cannot overflow.
        strength = 2 * kendall_tau / (1 - kendall_tau)
        excess = np.log(np.expm1(true[:, 1] * strength / (1 + strength)))
        true[:, 1] = np.logaddexp(0, strength * true[:, 0] + excess) / strength
    ends = rng.exponential(size=(n_samples, 1 if common_censoring else 2))
    ends *= (1 - censoring) / censoring if censoring else np.inf
    times, events = np.minimum(true, ends), true <= ends
    return (times, events, true) if return_true else (times, events)


def _covariates(
    n_samples: int, error_variance: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    exact = rng.standard_normal(n_samples)
    true = np.where(rng.random(n_samples) < expit(exact), -2.0, 2.0)
    return np.c_[rng.normal(true, np.sqrt(error_variance)), exact], np.c_[true, exact]


def _generator(n_samples: int, random_state: RandomState, **sizes: float) -> np.random.Generator:
    check_number(n_samples, "n_samples")
    for name, size in sizes.items():
        check_number(size, name, least=0, integer=False)
    return np.random.default_rng(as_seed(random_state))
