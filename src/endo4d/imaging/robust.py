"""Statistics that outliers do not sway."""

import numpy as np
from jaxtyping import Float


def robust_fit(
    terms: Float[np.ndarray, "n term"], values: Float[np.ndarray, " n"], scale: float
) -> tuple[Float[np.ndarray, " term"], float]:
    """The factors, and a mean of the errors in which those past `scale` saturate. The first term must be 1."""
    factors = np.eye(terms.shape[1])[0] * median(values)
    for wider in scale * np.array([16, 8, 4, 2, 1, 1, 1]):
        weighted = terms.T / (1 + ((values - terms @ factors) / wider) ** 2)
        factors = np.linalg.lstsq(weighted @ terms, weighted @ values)[0]
    return factors, float(np.log1p(((values - terms @ factors) / scale) ** 2).mean())


def percentile(values: np.ndarray, percent: float) -> float:
    """NumPy's, without the overhead that outweighs the work on a few thousand values. There must be some."""
    ordered = np.sort(values, None)
    below, share = divmod((len(ordered) - 1) * percent / 100, 1)
    low = float(ordered[int(below)])
    return low + share * (float(ordered[int(below) + 1]) - low) if share else low


def median(values: np.ndarray) -> float:
    """See `percentile`."""
    return percentile(values, 50)
