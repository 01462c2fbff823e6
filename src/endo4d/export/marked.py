"""Draws the model for videos and the viewer, with a grey mark on whatever no frame showed.

That is tissue that was never seen, and the gaps that a side view opens, as behind a lifted organ.
"""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.export.options import EXPORT
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import limit_size, shrink_mask
from endo4d.measurement.evidence import Visibility
from endo4d.model.options import MODEL
from endo4d.runs.fitted import FittedRun


def has_marks(run: FittedRun, visibility: Visibility, time: float, camera: Camera) -> bool:
    """Return whether anything may be greyed in this view."""
    has_unseen = visibility.never_seen(run.window_at(time)) is not None
    return not run.gap_at(time) and (has_unseen or _is_turned(camera, run.camera(time)))


def _is_turned(camera: Camera, endoscope: Camera) -> bool:
    return bool(camera.rotation[:, 2] @ endoscope.rotation[:, 2] < np.cos(np.radians(EXPORT.backdrop_min_turn_deg)))


def draw_marked(run: FittedRun, visibility: Visibility, time: float, camera: Camera) -> RgbImage:
    """Return the colour image with the grey marks. `web/player/backdrop.js` fills gaps in the same way."""
    image = run.draw(time, camera, visibility.never_seen)
    if run.gap_at(time) or not _is_turned(camera, run.camera(time)):
        return image
    width, height = limit_size((camera.height, camera.width), EXPORT.backdrop_side_px)
    fine = run.render(time, camera.resized(3 * width, 3 * height))
    color, depth = fine.color[1::3, 1::3], fine.depth[1::3, 1::3] * (fine.coverage[1::3, 1::3] > 0.5)
    farthest = cv2.dilate(depth, np.ones((EXPORT.backdrop_side_px // 3,) * 2, np.uint8))
    color = inpaint_smoothly(color.astype(np.float32), depth > EXPORT.backdrop_depth_fraction * farthest)
    grey = color + MODEL.unseen_greyness * (color.mean(2, keepdims=True) - color)
    filled = (2 * cv2.blur(_find_enclosed(depth > 0).astype(np.float32), (3, 3)) - 1).clip(0)  # without stair steps
    backdrop = cv2.resize((grey * filled[..., None]).astype(np.uint8), (camera.width, camera.height))
    opacity = _round_outline(cv2.inRange(image, (0, 0, 0), (0, 0, 0)) == 0)
    return cv2.blendLinear(image, backdrop, opacity, 1 - opacity)


def _find_enclosed(is_drawn: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
    """Return the samples that show tissue, or lie between tissue in their row or their column."""
    above, left = (is_drawn.cumsum(axis) for axis in (0, 1))
    return is_drawn | (above > 0) & (above < above[-1]) | (left > 0) & (left < left[:, -1:])


def _round_outline(is_drawn: Bool[np.ndarray, "row col"]) -> Float32[np.ndarray, "row col"]:
    """Return the model's opacity over the backdrop. It fades at the outline, where single discs stand out as spikes."""
    side = round(EXPORT.outline_window_fraction * max(is_drawn.shape)) | 1
    low, high = EXPORT.outline_drawn_fractions
    opacity = (cv2.blur(is_drawn.astype(np.float32), (side, side)) - low) / (high - low)
    return opacity.clip(0, 1) * cv2.blur(shrink_mask(is_drawn, 2).astype(np.float32), (3, 3))
