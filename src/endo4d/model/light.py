"""The model of the endoscope's light, which falls off with distance and off its axis, under a changing exposure.

Training fits it for a moving camera, and `Scene` multiplies each Gaussian's base colour by its gain.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Float32
from torch import Tensor

from endo4d.backends.gaussians import MEAN, Rows
from endo4d.geometry.timeline import bracket_time
from endo4d.model.options import MODEL

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Light:
    """The light's path and fall-off.

    Gains act on gamma-encoded colour, where an inverse square is a `falloff` of about 0.9.
    """

    times: tuple[float, ...]
    places: tuple[Vector, ...]
    """The light's position in the world at each of `times`."""
    axes: tuple[Vector, ...]
    """The direction of its axis at each time."""
    exposures: tuple[float, ...]
    """The log of the gain on the axis, one unit of length away, at each time."""
    falloff: float
    """The gain is proportional to distance to minus this power."""
    beam: float
    """The gain is proportional to the cosine from the axis to this power."""

    def state_at(self, time: float) -> Float32[np.ndarray, "7"]:
        """Return the position, axis and exposure at this time, linearly interpolated, as one vector."""
        before, after, fraction = bracket_time(self.times, time)
        ends = [(*self.places[k], *self.axes[k], self.exposures[k]) for k in (before, after)]
        return (np.array([1 - fraction, fraction]) @ ends).astype(np.float32)

    def gains(self, rows: Rows, state: Float[Tensor, "7"]) -> Float[Tensor, " gaussian"]:
        """Return the factor on each Gaussian's colour, for a `state` from `state_at`."""
        position, axis, exposure = state.split([3, 3, 1])
        offsets = rows.new_empty(3, len(rows))
        torch.sub(rows.detach()[:, MEAN].T, position[:, None], out=offsets)
        squares, ahead = offsets.square().sum(0).clamp_(min=1e-30), offsets.T.mv(axis).clamp_(min=1e-30)
        log_gains = torch.add(exposure, squares.log_(), alpha=-(self.falloff + self.beam) / 2)
        return (
            log_gains.add_(ahead.log_(), alpha=self.beam)
            .clamp_(-MODEL.max_light_log_gain, MODEL.max_light_log_gain)
            .exp_()
        )
