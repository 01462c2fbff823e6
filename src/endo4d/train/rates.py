"""The learning-rate schedules, which the trainer evaluates at each step. `progress` runs from 0 to 1."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Float32

from endo4d.backends import gaussians as spec
from endo4d.geometry.harmonics import DEGREE_0
from endo4d.train.config import Config
from endo4d.train.options import TRAINING


def schedule_adam_rates(
    names: Iterable[str], config: Config, extent: float, progress: float
) -> list["float | np.ndarray"]:
    """Return Adam's learning rate for each named tensor. The Gaussians' rows get one rate per column."""
    rates, columns = config.rates, np.zeros(spec.COLUMNS)
    decay, field_decay = rates.other_decay**progress, rates.decay ** max(progress - config.warm_up, 0)
    columns[spec.OPACITY], columns[spec.COLOR] = rates.opacity, rates.color * DEGREE_0
    columns[spec.LOG_SCALE], columns[spec.ROTATION] = (rates.scale, rates.scale, rates.thickness), rates.rotation
    columns *= decay
    columns[spec.MEAN] = rates.mean * extent * rates.decay**progress
    by_name: dict[str, float | np.ndarray] = {"rows": columns, "harmonics": rates.harmonics * decay}
    return [by_name.get(name, (rates.planes if name.endswith("planes") else rates.mlp) * field_decay) for name in names]


def schedule_knot_rates(
    config: Config, tissue_pixels: int, weights: Float[np.ndarray, " live"], progress: float
) -> Float32[np.ndarray, "4"]:
    """Return the rates of gradient descent on the curves' knots: one for opacity, and three for colour.

    `weights` are the B-spline weights of the knots that are active at the step's time.
    """
    # This undoes the loss's own factors, so that gradient / area is the mean colour error under a Gaussian.
    rates = config.rates
    to_error = 3 * tissue_pixels * (config.loss.color_knee or TRAINING.curves.typical_color_error)
    start = np.array([rates.opacity_curves, *[rates.color_curves] * 3]) * to_error
    return (start * rates.curve_decay**progress / float(weights @ weights)).astype(np.float32)
