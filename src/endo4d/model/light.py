"""The light on the endoscope: it falls off with distance and away from its axis, under a changing exposure."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Float32
from torch import Tensor

from endo4d.backends.gaussians import MEAN, Rows

Vector = tuple[float, float, float]
MOST_GAIN = 1.0  # a logarithm; the model is not trusted further from what was seen


@dataclass(frozen=True)
class Light:
    """In stored colour, which is not linear: an inverse square is a `falloff` of about 0.9."""

    times: tuple[float, ...]
    places: tuple[Vector, ...]
    axes: tuple[Vector, ...]
    exposures: tuple[float, ...]
    """Logarithms of the gain on the axis, one unit of length away."""
    falloff: float
    """The gain goes with distance to minus this power."""
    beam: float
    """And with the cosine from the axis to this power."""

    def state_at(self, time: float) -> Float32[np.ndarray, "7"]:
        """Its place, axis and exposure."""
        before, share = divmod(float(np.interp(time, self.times, range(len(self.times)))), 1)
        ends = [(*self.places[k], *self.axes[k], self.exposures[k]) for k in (int(before), int(before) + bool(share))]
        return (np.array([1 - share, share]) @ ends).astype(np.float32)

    def gains(self, rows: Rows, state: Float[Tensor, "7"]) -> Float[Tensor, " gaussian"]:
        place, axis, exposure = state.split([3, 3, 1])
        offsets = rows.new_empty(3, len(rows))
        torch.sub(rows.detach()[:, MEAN].T, place[:, None], out=offsets)
        squares, ahead = offsets.square().sum(0).clamp_(min=1e-30), offsets.T.mv(axis).clamp_(min=1e-30)
        logs = torch.add(exposure, squares.log_(), alpha=-(self.falloff + self.beam) / 2)
        return logs.add_(ahead.log_(), alpha=self.beam).clamp_(-MOST_GAIN, MOST_GAIN).exp_()
