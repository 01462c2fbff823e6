"""The right eye as a second view to train on."""

import cv2
import numpy as np

from endo4d.backends.targets import Target
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.right_eye import disparity_of, in_line, in_step, shared_tissue, within_frame
from endo4d.imaging.glare import glare_mask
from endo4d.imaging.sampling import resize, size_within, warp

_EXPOSURE_SIDE, _EXPOSURE_BLUR = 80, 2.5  # samples: exposure, white balance and vignetting vary no faster


def right_target(clip: DecodedClip, index: int) -> Target:
    """In the left eye's exposure, on tissue that both see. Highlights lie elsewhere in each, and are left out."""
    assert clip.depth is not None
    assert clip.baseline
    assert clip.provenance.right_eye
    left, right = clip.color[index], in_line(in_step(clip, index), clip.provenance.right_eye)
    disparity = disparity_of(clip.depth[index] * clip.tissue[index], clip.baseline * clip.lens.fx)
    tissue, back = shared_tissue(clip.tissue[index], disparity)
    left = warp(left, back)
    tissue = tissue & within_frame(right) & ~glare_mask(left) & ~glare_mask(right)
    size = size_within(tissue.shape, _EXPOSURE_SIDE)
    wanted, found = (
        cv2.GaussianBlur(resize(eye * tissue[..., None].astype(np.float32), *size), (0, 0), _EXPOSURE_BLUR) + 1e-3
        for eye in (left, right)
    )
    color = cv2.convertScaleAbs(right * resize(wanted / found, *tissue.shape[::-1]))
    planes = np.stack([*color.transpose(2, 0, 1), tissue, np.zeros_like(tissue)])
    return Target(planes, np.zeros(tissue.shape, np.float32), False, max(int(tissue.sum()), 1))
