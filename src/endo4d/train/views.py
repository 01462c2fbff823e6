"""The images that a fit trains on."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Bool

from endo4d.backends.targets import Target
from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.imaging.sampling import shrink_mask
from endo4d.train.config import Config
from endo4d.train.losses.image import targets_of
from endo4d.train.losses.right_eye import right_target

_MOST_RIGHT_FRAMES = 40


@dataclass(frozen=True, eq=False)
class TrainingViews:
    clip: DecodedClip
    """Training frames only, with depth."""
    right_frames: list[int]
    """The indices of those whose right eye trains too."""
    targets: list[Target]
    """The left eye's, and then the right's."""
    clear: Bool[np.ndarray, "target row col"]
    """Where density control gathers statistics: away from tools, and in the left eye alone."""

    @classmethod
    def of(cls, clip: DecodedClip, config: Config, *, left_only: bool = False) -> "TrainingViews":
        right_frames: list[int] = []
        if config.right_eye_every and clip.provenance.right_eye and clip.baseline and not left_only:
            visits = config.step_count(len(clip)) // (config.right_eye_every + 1) + 1
            right_frames = clip.spread(min(_MOST_RIGHT_FRAMES, visits)).tolist()
        targets = [*targets_of(clip), *side_by_side(partial(right_target, clip), right_frames)]
        clear = np.zeros((len(targets), *clip.tissue.shape[1:]), bool)
        for index, tissue in enumerate(clip.tissue):
            clear[index] = shrink_mask(tissue, config.density.tool_band)
        return cls(clip, right_frames, targets, clear)
