"""Prepare the right eye of a stereo pair as a second view to train on."""

from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.backends.targets import Target
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.right_eye import (
    align_right_rows,
    depth_to_disparity,
    find_shared_tissue,
    find_valid_pixels,
    synchronise_right_eye,
)
from endo4d.imaging.glare import find_glare_mask
from endo4d.imaging.sampling import limit_size, resize, warp
from endo4d.train.losses.options import LOSSES


def make_right_target(clip: DecodedClip, index: int) -> Target:
    """Return a frame's right image, scaled to the left eye's exposure and masked to the tissue that both eyes see.

    Specular highlights lie on different tissue in each eye, so they are masked too. The target has no depth.
    """
    assert clip.baseline
    assert clip.provenance.right_eye
    left, right = clip.color[index], align_right_rows(synchronise_right_eye(clip, index), clip.provenance.right_eye)
    disparity = depth_to_disparity(clip.depth_at(index) * clip.tissue[index], clip.baseline * clip.lens.fx)
    tissue, to_left = find_shared_tissue(clip.tissue[index], disparity)
    left = warp(left, to_left)
    tissue = tissue & find_valid_pixels(right) & ~find_glare_mask(left) & ~find_glare_mask(right)
    size = limit_size(tissue.shape, LOSSES.exposure_grid_side)
    left_mean, right_mean = (
        cv2.GaussianBlur(
            resize(eye * tissue[..., None].astype(np.float32), *size), (0, 0), LOSSES.exposure_sigma_samples
        )
        + 1e-3
        for eye in (left, right)
    )
    color = cv2.convertScaleAbs(right * resize(left_mean / right_mean, *tissue.shape[::-1]))
    planes = np.stack([*color.transpose(2, 0, 1), tissue, np.zeros_like(tissue)])
    return Target(planes, _get_unknown_depth(tissue.shape), False, max(int(tissue.sum()), 1))


@lru_cache(1)
def _get_unknown_depth(shape: tuple[int, int]) -> Float32[np.ndarray, "row col"]:
    """Return a depth map that knows nothing, which all the right eye's targets share."""
    return np.zeros(shape, np.float32)
