"""The target images of a fit, from both eyes, in the form that the trainer's image loss reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Bool

from endo4d.backends.targets import Target
from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.imaging.sampling import shrink_mask
from endo4d.train.config import Config
from endo4d.train.losses.image import make_target
from endo4d.train.losses.right_eye import make_right_target
from endo4d.train.options import TRAINING


@dataclass(frozen=True, eq=False)
class TrainingViews(Sequence[Target]):
    """The left eye's targets, followed by the right's. The left's are made on demand, since each copies a frame."""

    clip: DecodedClip
    """The training frames only, with depth, and without the right eye."""
    right_frames: list[int]
    """The indices of the frames whose right eye trains too."""
    right_targets: list[Target]

    @classmethod
    def of(cls, clip: DecodedClip, config: Config, *, left_only: bool = False) -> "TrainingViews":
        """Build the views of a clip of training frames. The right eye is used if it is calibrated and switched on."""
        right_frames: list[int] = []
        if config.right_eye_every and clip.provenance.right_eye and clip.baseline and not left_only:
            visits = config.step_count(len(clip)) // (config.right_eye_every + 1) + 1
            right_frames = clip.sample_indices(min(TRAINING.max_right_eye_frames, visits)).tolist()
        targets = list(map_in_parallel(partial(make_right_target, clip), right_frames))
        return cls(replace(clip, right=None), right_frames, targets)

    def find_clear_pixels(self, tool_band_px: float) -> Bool[np.ndarray, "target row col"]:
        """Return the pixels where density control gathers statistics: away from tools, and in the left eye only."""
        clear = np.zeros((len(self), *self.clip.tissue.shape[1:]), bool)
        for index, tissue in enumerate(self.clip.tissue):
            clear[index] = shrink_mask(tissue, tool_band_px)
        return clear

    def __len__(self) -> int:
        return len(self.clip) + len(self.right_targets)

    def __getitem__(self, index: int) -> Target:  # type: ignore[override]
        return make_target(self.clip, index) if index < len(self.clip) else self.right_targets[index - len(self.clip)]
