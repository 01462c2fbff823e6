"""Learning rates as a fit goes on. `progress` runs from 0 to 1."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Float32

from endo4d.backends import gaussians as spec
from endo4d.geometry.harmonics import DEGREE_0
from endo4d.train.config import Config

_TYPICAL_ERROR = 0.01  # stands in for the size of a colour error, which the gradient of L1 does not tell


def adam_rates(names: Iterable[str], config: Config, extent: float, progress: float) -> list["float | np.ndarray"]:
    """For each tensor; the rows have one per column."""
    rates, columns = config.rates, np.zeros(spec.COLUMNS)
    decay, field_decay = rates.other_decay**progress, rates.decay ** max(progress - config.warm_up, 0)
    columns[spec.OPACITY], columns[spec.COLOR] = rates.opacity, rates.color * DEGREE_0
    columns[spec.LOG_SCALE], columns[spec.ROTATION] = (rates.scale, rates.scale, rates.thickness), rates.rotation
    columns *= decay
    columns[spec.MEAN] = rates.mean * extent * rates.decay**progress
    by_name: dict[str, float | np.ndarray] = {"rows": columns, "harmonics": rates.harmonics * decay}
    return [by_name.get(name, (rates.planes if name.endswith("planes") else rates.mlp) * field_decay) for name in names]


def knot_rates(
    config: Config, tissue_pixels: int, weights: Float[np.ndarray, " live"], progress: float
) -> Float32[np.ndarray, "4"]:
    """For `Backend.step_knots`: of opacity, and of the three colours."""
    # This undoes the loss's own factors, so that gradient / area is the mean colour error under a Gaussian.
    rates, to_error = config.rates, 3 * tissue_pixels * (config.loss.color_knee or _TYPICAL_ERROR)
    start = np.array([rates.opacity_curves, *[rates.color_curves] * 3]) * to_error
    return (start * rates.curve_decay**progress / float(weights @ weights)).astype(np.float32)
