"""Estimate the error of parallax depth at the edges of folds, which it blurs into slopes.

That error is large and local, so the clip's one standard deviation of depth does not cover it. The table of motion
stores it for each node.
"""

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.shape.keys import choose_match_size
from endo4d.estimate.shape.links import CELL_PX
from endo4d.estimate.shape.options import SHAPE
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import resize


def estimate_fold_stds(clip: DecodedClip, paths: Float32[np.ndarray, "frame n 3"]) -> Float32[np.ndarray, " n"]:
    """Return each point's standard deviation along the ray, in the clip's unit. Any steep slope may be a blurred step.

    It is the root mean square over the frames that have the point in view.
    """
    assert clip.depth is not None
    width, height = (side // CELL_PX for side in choose_match_size(clip, SHAPE.matching.fine_side_px))
    squares, counts = np.zeros((2, paths.shape[1]), np.float32)
    for index in clip.sample_indices(SHAPE.evidence.fold_frames):
        camera, depth = clip.camera(index).resized(width, height), resize(clip.depth[index], width, height)
        by_x, by_y = (cv2.Sobel(depth, -1, dx, 1 - dx, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) for dx in (1, 0))
        pixels, distance = camera.project(paths[index])
        in_view = camera.contains(pixels, distance)
        squares[in_view] += sample_bilinear(by_x**2 + by_y**2, pixels[in_view])
        counts += in_view
    return SHAPE.evidence.fold_blur_nodes * np.sqrt(squares / counts.clip(1))
