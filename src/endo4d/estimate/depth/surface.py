"""A causal temporal filter of the tissue's depth on a coarse grid, which also remembers depth behind tools.

The causal pass feeds it each frame's measured or guessed depth, and hands the result to the tracker as a `Relief`: a
depth map with the edges between its layers.
"""

import cv2
import numpy as np

from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.depth_edges import Relief, estimate_min_step, sharpen_depth_edges
from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane, resize, shrink_mask
from endo4d.shared_options import SHARED


class SurfaceFilter:
    """A recursive filter of log depth that follows the optical flow. It must be given consecutive frames in order."""

    def __init__(self) -> None:
        self._edge_step, self._count = np.inf, 0
        self._log_depth: Plane | None = None
        self._weight = self._unseen_frames = np.zeros((1, 1), np.float32)
        self._last_depth: Plane | None = None
        self.deviation: Plane = self._weight
        """The standard deviation of the latest depth, as a fraction of that depth."""

    def update_from_prior(self, prior: Plane | None, tissue: Mask, step: FrameStep | None, approach: float) -> Relief:
        """Advance by one frame without measured depth, and return the surface.

        `prior` has no scale, and is needed only in the first frame. `step` is the flow from the previous frame, and
        `approach` is the distance by which the camera has come nearer since then.
        """
        if self._log_depth is None or step is None:
            assert prior is not None
            log_depth = np.log(inpaint_smoothly(prior, prior > 0).clip(1e-6))
            log_depth -= median(log_depth)
        else:
            depth = np.exp(step.warp_forward(self._log_depth))
            log_depth = np.log(np.maximum(depth - np.float32(approach), depth / 2))
            if prior is not None and (known := tissue & (prior > 0)).any():
                change = np.log(prior.clip(1e-6)) - log_depth
                log_depth += DEPTH.surface.prior_update_rate * inpaint_smoothly(change - median(change[known]), known)
        self._log_depth, self.deviation = log_depth, np.full_like(log_depth, TRACKING.monocular.prior_std_fraction)
        return Relief(np.exp(log_depth), tissue, np.inf)

    def update_from_measurement(self, depth: Plane, confidence: Plane, noise: float, step: FrameStep | None) -> Relief:
        """Advance by one frame with measured depth, and return the surface. The first frame must have some depth.

        `noise` is the standard deviation of one confident measurement, as a fraction of the depth. `step` is the flow
        from the previous frame.
        """
        options = DEPTH.surface
        known = (confidence > DEPTH.matcher.min_confidence) & (depth > 0)
        weight, observed = confidence * known, np.log(np.where(known, depth, 1))
        if self._log_depth is None or step is None:
            log_depth, memory, unseen = (
                inpaint_smoothly(observed, known),
                np.zeros_like(weight),
                np.full_like(weight, 10),
            )
        else:
            log_depth, memory, unseen = cv2.split(
                step.warp_forward(cv2.merge([self._log_depth, self._weight, self._unseen_frames]))
            )
            change = observed - log_depth
            # A jump is another layer, or a false match, and says nothing of how the tissue around it moves.
            median_change = np.float32(median(change[::4, ::4][known[::4, ::4]]) if known[::4, ::4].any() else 0)
            jumps = np.abs(change - median_change) > self._edge_step
            log_depth += _smooth_broadly(change, weight * ~jumps)
            gain = weight / (weight + memory + 1e-6)
            log_depth += np.where(jumps, weight > memory / 3, gain) * (observed - log_depth)
            memory *= np.where(jumps, np.float32(0.5), 1)
            # What is not measured loses its detail, and slowly its shape.
            remembered = cv2.blur(log_depth, (3, 3))
            remembered += options.forgetting_rate * known.any() * (_smooth_broadly(log_depth, weight) - remembered)
            log_depth = np.where(known, log_depth, remembered)
        self._update_edge_step(depth := np.exp(log_depth), known)
        self._log_depth, self._weight = (
            log_depth,
            np.minimum(memory + weight, options.memory_frames) * np.float32(0.9),
        )
        local_weight = gaussian_blur(weight, 2)
        self._unseen_frames = (unseen + 1) * (1 - 4 * local_weight).clip(0)
        self.deviation = np.minimum(
            noise / np.sqrt(local_weight + 0.05) + options.unseen_std_per_frame * self._unseen_frames,
            TRACKING.monocular.prior_std_fraction,
        )
        return Relief(np.where(known, sharpen_depth_edges(depth, self._edge_step), depth), known, self._edge_step)

    def _update_edge_step(self, depth: Plane, known: Mask) -> None:
        """Update the running estimate of the smallest step in log depth that is an edge between layers."""
        if self._count % DEPTH.surface.edge_step_interval_frames <= 1:
            before = depth if self._last_depth is None else self._last_depth
            found = estimate_min_step(np.stack([before, depth]), np.stack([known, known]))
            self._edge_step = found if self._count <= 1 else 0.7 * self._edge_step + 0.3 * found
        self._last_depth, self._count = depth, self._count + 1


def suppress_tool_depth(depth: Plane, confidence: Plane, tissue: Mask) -> Plane:
    """Return the confidence, set to 0 where the depth beside a tool is the tool's and not the tissue's.

    The band that is checked is wider on the left, since a tool lies further to the left in the right eye.
    """
    options = DEPTH.surface
    confidence, search_width = (confidence * shrink_mask(tissue, options.tool_margin_samples), tissue.shape[1] // 20)
    beside = (
        cv2.erode(
            tissue.view(np.uint8),
            np.ones((4 * options.tool_margin_samples + 1, search_width + 4 * options.tool_margin_samples)),
            anchor=(2 * options.tool_margin_samples,) * 2,
        )
        == 0
    )
    if not (beside & tissue).any() or not (far_confidence := confidence * ~beside).any():
        return confidence
    return confidence * ~(
        beside & (depth < (1 - SHARED.same_surface_fraction) * _smooth_broadly(depth, far_confidence))
    )


def _smooth_broadly(values: Plane, weight: Plane) -> Plane:
    """Return a broad Gaussian-weighted mean of the values, filled in smoothly where there is no weight."""
    size = max(values.shape[1] // 4, 1), max(len(values) // 4, 1)
    total, total_weight = (
        cv2.GaussianBlur(resize(each, *size), (0, 0), DEPTH.surface.broad_sigma_samples / 4)
        for each in (values * weight, weight)
    )
    return cv2.resize(inpaint_smoothly(total / (total_weight + 1e-9), total_weight > 0.03), values.shape[::-1])
