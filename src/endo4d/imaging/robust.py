"""Robust linear regression, and quick percentiles of small arrays."""

import numpy as np
from jaxtyping import Float


def fit_robust_linear(
    terms: Float[np.ndarray, "n term"], values: Float[np.ndarray, " n"], scale: float
) -> tuple[Float[np.ndarray, " term"], float]:
    """Fit `values` as a linear combination of `terms`, and return the coefficients and the mean Cauchy loss.

    This is IRLS with Cauchy weights, whose scale shrinks to `scale`. It starts from the median, so the first term must
    be the constant 1.
    """
    coefficients = np.eye(terms.shape[1])[0] * median(values)
    for current_scale in scale * np.array([16, 8, 4, 2, 1, 1, 1]):
        weighted = terms.T / (1 + ((values - terms @ coefficients) / current_scale) ** 2)
        coefficients = np.linalg.lstsq(weighted @ terms, weighted @ values)[0]
    return coefficients, float(np.log1p(((values - terms @ coefficients) / scale) ** 2).mean())


def percentile(values: np.ndarray, percent: float) -> float:
    """Return NumPy's percentile of a non-empty array, without the overhead that dominates for a few thousand values."""
    ordered = np.sort(values, None)
    below, fraction = divmod((len(ordered) - 1) * percent / 100, 1)
    low = float(ordered[int(below)])
    return low + fraction * (float(ordered[int(below) + 1]) - low) if fraction else low


def median(values: np.ndarray) -> float:
    """Return the median of a non-empty array, as quickly as `percentile`."""
    return percentile(values, 50)
