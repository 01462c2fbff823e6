"""Finds depth discontinuities, where one layer of tissue lies in front of another. Steps are measured in log depth.

The tracker and the model use the resulting `Relief` to avoid blending across layers.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.estimate.tracks.cuts import Cuts, keep_long_cuts
from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import sample_bilinear, sample_nearest
from endo4d.imaging.sampling import Plane, grow_mask


def estimate_min_step(depth: Float32[np.ndarray, "frame row col"], known: Bool[np.ndarray, "frame row col"]) -> float:
    """Return the smallest step in log depth that stands clear of a clip's own gradients, noise and motion."""
    options = TRACKING.edges
    logs, stride = np.log(depth.clip(1e-30)), max(len(depth) // 16, 1)
    gradients = np.abs(np.diff(logs[::stride], axis=2))[(known[..., 1:] & known[..., :-1])[::stride]]
    changes = logs[1::stride] - logs[:-1:stride]
    median_changes = np.reshape([np.median(each) for each in changes], (-1, 1, 1))
    changes = np.abs(changes - median_changes)[known[1::stride] & known[:-1:stride]]
    gradient, change = (float(np.percentile(np.append(each, 0), 75)) for each in (gradients, changes))
    return max(options.min_step, options.gradient_factor * gradient, options.change_factor * change)


def sharpen_depth_edges(depth: Plane, step: float) -> Plane:
    """Restore edges that matching, resampling or inpainting blurred into ramps, by snapping samples to either side."""
    logs = np.log(depth.clip(1e-30))
    (low, high), (far_low, far_high) = (
        (cv2.erode(logs, kernel), cv2.dilate(logs, kernel)) for kernel in (np.ones((5, 5)), np.ones((11, 11)))
    )
    on_ramp = (high - low > np.maximum(1.2 * step, TRACKING.edges.min_sharpness_fraction * (far_high - far_low))) & (
        np.minimum(logs - low, high - logs) > step / 5
    )
    return np.where(on_ramp, np.exp(np.where(logs - low < high - logs, low, high)), depth)


@dataclass(frozen=True, eq=False)
class Relief:
    """One frame's depth map on a coarse grid, with the edges between its layers."""

    depth: Plane
    known: Bool[np.ndarray, "row col"]
    """Where the depth was measured, and not inpainted."""
    step: float
    """The smallest step in log depth that is an edge. It is infinite for a depth prior, whose steps mean nothing."""

    @cached_property
    def logs(self) -> Plane:
        """The log depth."""
        return np.log(self.depth.clip(1e-30))

    @cached_property
    def cuts(self) -> Cuts:
        """The links between samples that cross an edge. Only long, clean edges amid measured depth count."""
        options = TRACKING.edges
        cuts = Cuts.at_steps(self.logs, self.step)
        if not cuts.exist:
            return cuts
        edge_fraction, known_fraction = (
            cv2.blur(each.astype(np.float32), (11, 11)) for each in (cuts.beside(), self.known)
        )
        return keep_long_cuts(
            cuts,
            options.min_length_samples,
            (edge_fraction < options.max_edge_fraction) & (known_fraction > options.min_known_fraction),
        )

    @cached_property
    def edges(self) -> Bool[np.ndarray, "row col"]:
        """A mask of the samples on either side of an edge."""
        return self.cuts.beside()

    @cached_property
    def behind(self) -> Plane:
        """The log depth of the background layer, inpainted behind the foreground layers from what surrounds them."""
        if not self.cuts.exist:
            return self.logs
        side = round(TRACKING.edges.max_layer_width_fraction * max(self.depth.shape)) | 1
        in_front = cv2.morphologyEx(self.logs, cv2.MORPH_BLACKHAT, np.ones((side, side), np.uint8)) > self.step
        return np.maximum(inpaint_smoothly(self.logs, ~grow_mask(in_front, 2)), self.logs)

    def depth_at(self, pixels: Float[np.ndarray, "n 2"]) -> Float32[np.ndarray, " n"]:
        """Sample the depth at grid pixels: bilinearly, but by nearest neighbour at edges, so never between layers."""
        bilinear = sample_bilinear(self.depth, pixels)
        return np.where(sample_nearest(self.edges, pixels), sample_nearest(self.depth, pixels), bilinear)

    def joins(self, depth: Float[np.ndarray, " n"], other: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        """Return whether the two depths differ by less than an edge's step."""
        return np.abs(np.log(depth / other)) < self.step

    def crosses_edge(
        self, pixels: Float[np.ndarray, "n 2"], other: Float[np.ndarray, " n"], depth: Float[np.ndarray, " n"]
    ) -> Bool[np.ndarray, " n"]:
        """Return whether a neighbour of these pixels at the `other` depth is on another layer, not a steep slope."""
        return ~self.joins(other, depth) & sample_nearest(grow_mask(self.edges, 1), pixels)

    def hides(self, pixels: Float[np.ndarray, "n 2"], depth: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        """Return whether points at these grid pixels and depths lie more than a step behind the measured surface."""
        return (depth * np.exp(-self.step) > sample_nearest(self.depth, pixels)) & sample_nearest(self.known, pixels)
