"""Sharpen the steps of a disparity map, where one layer lies in front of another. The stereo matcher calls this.

Block matching spreads the near layer over the far one, most of all over the band beside it that only the left eye sees
(half-occlusion). Smoothing then turns the step into a ramp, which a model shows as a smear from the side.
"""

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.compiling import kernel
from endo4d.estimate.depth.options import DEPTH
from endo4d.imaging.diffusion import diffuse_on_grid
from endo4d.imaging.sampling import Plane

Grey = UInt8[np.ndarray, "row col"]
Candidates = Float32[np.ndarray, "row col 3"]
"""A value for each of three disparities: a sample's own, and the farthest and the nearest around it."""
_OWN, _FAR, _NEAR = range(3)


def sharpen_steps(disparity: Plane, left: Grey, right: Grey, is_swapped: bool = False) -> Plane:
    """Return the disparity with each sample near a step put on the layer that matches best, or left on its slope.

    The eyes have the size of `disparity`, which is in their pixels. What the right eye cannot see joins the far layer.
    """
    if is_swapped:
        return -sharpen_steps(-disparity[:, ::-1], cv2.flip(left, 1), cv2.flip(right, 1))[:, ::-1]
    options = DEPTH.steps
    window = np.ones((options.window_samples,) * 2, np.uint8)
    far, near = cv2.erode(disparity, window), cv2.dilate(disparity, window)
    if not (is_near_step := near - far > options.min_step_px).any():
        return disparity
    candidates = cv2.merge([disparity, far, near])
    # Costs are pooled within an outline, since a step in depth is nearly always an edge in the image too.
    log_grey = cv2.log(cv2.GaussianBlur(left.astype(np.float32), (3, 3), 0.6) + options.black_levels)
    across, down = (
        1 / np.square(1 + np.square(np.diff(log_grey, axis=axis) / np.float32(options.edge_contrast)))
        for axis in (1, 0)
    )
    costs = _measure_costs(candidates, _extract_texture(left), _extract_texture(right))
    costs = diffuse_on_grid(costs, across, down, options.pooling_sigma_samples)
    return _choose_layers(candidates, costs, is_near_step, np.float32(options.max_cost_ratio))


def _extract_texture(grey: Grey) -> Plane:
    """Return the fine texture, clipped so that glare does not outweigh the tissue."""
    values, limit = grey.astype(np.float32), DEPTH.matcher.max_texture_levels
    return (values - cv2.blur(values, (5, 5))).clip(-limit, limit)


@kernel
def _measure_costs(candidates: Candidates, left: Plane, right: Plane) -> Candidates:
    """Return the absolute difference between the eyes at each candidate disparity."""
    rows, columns, count = candidates.shape
    costs = np.empty_like(candidates)
    for i in range(rows):
        for j in range(columns):
            for k in range(count):
                x = np.float32(j) - candidates[i, j, k]
                x = min(x, np.float32(columns - 1)) if x > 0 else np.float32(0)
                before = int(x)
                slope = right[i, min(before + 1, columns - 1)] - right[i, before]
                costs[i, j, k] = abs(right[i, before] + (x - np.float32(before)) * slope - left[i, j])
    return costs


@kernel
def _choose_layers(candidates: Candidates, costs: Candidates, is_near_step: np.ndarray, max_ratio: np.float32) -> Plane:
    """Return the cheapest candidate near steps, or the farthest where a farther match has a better claim to its pixel.

    Each pixel of the right eye shows one point. A sample that would hide a better match from that eye is not so near.
    """
    rows, columns, _ = candidates.shape
    chosen, right_column = np.empty((rows, columns), np.float32), np.empty(columns, np.int64)
    best_cost, best_disparity = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for i in range(rows):
        best_cost[:], best_disparity[:] = np.inf, np.inf
        for j in range(columns):
            cost, disparity = costs[i, j, _OWN], candidates[i, j, _OWN]
            for k in (_FAR, _NEAR):
                if is_near_step[i, j] and costs[i, j, k] < min(cost, max_ratio * costs[i, j, _OWN]):
                    cost, disparity = costs[i, j, k], candidates[i, j, k]
            chosen[i, j] = disparity
            right_column[j] = x = min(max(int(j - disparity + 0.5), 0), columns - 1)
            if cost < best_cost[x]:
                best_cost[x], best_disparity[x] = cost, disparity
        for j in range(columns):
            if is_near_step[i, j] and chosen[i, j] > best_disparity[right_column[j]] + 0.5:
                chosen[i, j] = candidates[i, j, _FAR]
    return chosen
