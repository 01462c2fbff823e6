"""Prepare the right eye of a stereo pair as a second view to train on."""

import cv2
import numpy as np

from endo4d.backends.targets import Target
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.right_eye import disparity_of, in_line, in_step, shared_tissue, within_frame
from endo4d.imaging.glare import glare_mask
from endo4d.imaging.sampling import resize, size_within, warp
from endo4d.train.losses.options import LOSSES


def make_right_target(clip: DecodedClip, index: int) -> Target:
    """Return a frame's right image, scaled to the left eye's exposure and masked to the tissue that both eyes see.

    Specular highlights lie on different tissue in each eye, so they are masked too. The target has no depth.
    """
    assert clip.depth is not None
    assert clip.baseline
    assert clip.provenance.right_eye
    left, right = clip.color[index], in_line(in_step(clip, index), clip.provenance.right_eye)
    disparity = disparity_of(clip.depth[index] * clip.tissue[index], clip.baseline * clip.lens.fx)
    tissue, to_left = shared_tissue(clip.tissue[index], disparity)
    left = warp(left, to_left)
    tissue = tissue & within_frame(right) & ~glare_mask(left) & ~glare_mask(right)
    size = size_within(tissue.shape, LOSSES.exposure_grid_side)
    left_mean, right_mean = (
        cv2.GaussianBlur(
            resize(eye * tissue[..., None].astype(np.float32), *size), (0, 0), LOSSES.exposure_sigma_samples
        )
        + 1e-3
        for eye in (left, right)
    )
    color = cv2.convertScaleAbs(right * resize(left_mean / right_mean, *tissue.shape[::-1]))
    planes = np.stack([*color.transpose(2, 0, 1), tissue, np.zeros_like(tissue)])
    return Target(planes, np.zeros(tissue.shape, np.float32), False, max(int(tissue.sum()), 1))


right_target = make_right_target  # ALIAS
