"""The loss that holds the deformation field to the tissue's 3D tracks while the images train it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.replay import DeviceInputs
from endo4d.train.config import Config
from endo4d.train.losses.options import LOSSES
from endo4d.train.state import State


@dataclass(frozen=True, eq=False)
class GuidanceTerm:
    """A `FieldTerm`: the field's error on a random sample of tracks, in one random frame."""

    state: State
    config: Config

    @property
    def is_on(self) -> bool:
        return bool(self.state.guide and self.config.flow.weight)

    def sample(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        assert self.state.guide
        frame = int(random.integers(len(times)))
        return {
            "track_frames": np.full(LOSSES.field_samples, frame),
            "tracks": self.state.guide.sample_tracks(LOSSES.field_samples, random),
        }, [float(times[frame])]

    def points(self, feed: DeviceInputs) -> list[Tensor]:
        assert self.state.guide
        return [self.state.guide.canonical[feed["tracks"]]]

    def loss(self, feed: DeviceInputs, points: list[Tensor], changes: list[Tensor]) -> Float[Tensor, ""]:
        assert self.state.guide
        return self.config.flow.weight * self.state.guide.compute_loss(changes[0], feed["track_frames"], feed["tracks"])
