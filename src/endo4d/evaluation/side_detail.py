"""Measure whether a model keeps its pattern when it is seen from the side, as a surface does and a fog does not."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.evaluation.options import EVALUATION
from endo4d.geometry.timeline import pick_evenly
from endo4d.imaging.glare import find_glare_mask
from endo4d.imaging.legends import RgbImage
from endo4d.runs.fitted import FittedRun


def measure_mean_side_detail(run: FittedRun) -> float | None:
    """Return the mean of `measure_side_detail` over a few training frames, or None if none can be judged."""
    details = run.backend.map(
        partial(measure_side_detail, run), pick_evenly(np.array(run.record.trained), EVALUATION.side_view.frames)
    )
    return float(np.mean(known)) if (known := [each for each in details if each is not None]) else None


def measure_side_detail(run: FittedRun, frame: int) -> float | None:
    """Return the correlation of fine pattern between a view from the right and the endoscope's, warped into it.

    A blank model would pass, so read the result beside the PSNR. It is None if too little can be compared.
    """
    options = EVALUATION.side_view
    window, camera = run.window_at(frame), run.camera(frame).resized(*run.record.working_size)
    front = run.render(frame, camera)
    diffuse = window.masks.tissue(window.model_time(frame)) & (front.depth > 0) & ~find_glare_mask(front.color)
    if diffuse.sum() < options.min_pixels:
        return None
    side_camera = replace(
        camera.beside(options.offset_fraction * float(np.median(front.depth[diffuse]))),
        cx=camera.cx + options.offset_fraction * camera.fx,
    )
    side = run.render(frame, side_camera)
    pixels = camera.project(side_camera.unproject(side_camera.pixel_grid(), side.depth.clip(1e-9)))[0].astype(
        np.float32
    )
    pixels = np.nan_to_num(pixels, nan=-1).clip(-1, 1e4)
    is_matt, is_drawn = (
        (cv2.remap(mask.view(np.uint8), pixels, None, cv2.INTER_NEAREST) > 0) & (side.depth > 0)
        for mask in (diffuse, front.depth > 0)
    )
    warped = cv2.remap(front.color, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    is_matt &= ~find_glare_mask(side.color)
    side_pattern, front_pattern = (_extract_pattern(image, is_drawn)[is_matt] for image in (side.color, warped))
    return (
        float(np.corrcoef(side_pattern, front_pattern)[0, 1])
        if len(side_pattern) >= options.min_pixels and side_pattern.std() * front_pattern.std()
        else None
    )


def _extract_pattern(color: RgbImage, is_drawn: Bool[np.ndarray, "row col"]) -> Float32[np.ndarray, "row col"]:
    """Return the green channel band-passed by a difference of Gaussians, with its contrast limited.

    Only drawn pixels enter the blurs. The step to black at a view's edge would otherwise count as pattern.
    """
    weighted = np.dstack([color[..., 1] * is_drawn, is_drawn]).astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(weighted, (0, 0), sigma) for sigma in (1, 3))
    return np.tanh((fine[..., 0] / (fine[..., 1] + 1e-6) - coarse[..., 0] / (coarse[..., 1] + 1e-6)) / 4)
