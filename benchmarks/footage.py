"""The table of depth from single frames, and the paths of the footage within DATA."""

from pathlib import Path

import cv2
import numpy as np
from tables import markdown

from endo4d.data.pixels import resize_depth
from endo4d.data.recording import read_clip
from endo4d.estimate.depth.shading import guess_depth_from_shading
from endo4d.estimate.depth.stereo import match_single_frame

PULLING, SUPER, C3VD = "pulling", "super_trial3/left.mp4", "c3vd/cecum_t1_a"
PAIR = "scared_pairs/d1k1_rectified"
_FOCAL_BASELINE = 4641.61  # of the pair's true disparity


def depth_sources(data: Path) -> str:
    return markdown(["Source", "Result"], [["Stereo depth", _stereo(data)], ["Shading prior", _prior(data)]])


def _stereo(data: Path) -> str:
    disparity = cv2.imread(str(data / PAIR / "left_disp_rect.png"), cv2.IMREAD_GRAYSCALE)
    depth = resize_depth(match_single_frame(read_clip(data / PAIR), 0)[0], *disparity.shape[::-1])
    both = (disparity > 0) & (depth > 0)
    error = np.median(np.abs(depth[both] - _FOCAL_BASELINE / disparity[both]))
    return f"Median error {error:.2f} mm over {both.sum() / (disparity > 0).sum():.0%} of SCARED d1k1's known pixels"


def _prior(data: Path) -> str:
    clip, errors = read_clip(data / C3VD), []
    for color, tissue, truth in zip(clip.color, clip.tissue, clip.depth, strict=True):
        guess, truth = guess_depth_from_shading(color, tissue, clip.lens)[truth > 0], truth[truth > 0]
        guesses = guess * np.median(truth) / np.median(guess), np.median(truth)
        errors.append([np.mean(np.abs(each / truth - 1)) for each in guesses])
    return "Mean error {:.0%} of C3VD's true depth, scaled by medians; a flat wall has {:.0%}".format(
        *np.mean(errors, 0)
    )
