"""Steps in depth, where one layer of tissue lies in front of another. They are measured in log depth."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.estimate.tracks.cuts import Cuts, long_cuts
from endo4d.estimate.tracks.texture import Plane
from endo4d.imaging.sampling import fill, grow_mask, nearest, sample

_LEAST_STEP = 0.025
_OVER_SLOPES, _OVER_CHANGES = 5, 3  # times the upper quartile between neighbours, and between frames
_LEAST_LENGTH, _CROWDED, _MEASURED = 14, 0.45, 0.6  # samples, and shares of those around
_WIDEST_LAYER = 0.5  # of the longer side
_STEPLIKE = 0.7  # of the rise over 11 samples, within 5; an even slope has 0.4


def least_step(depth: Float32[np.ndarray, "frame row col"], known: Bool[np.ndarray, "frame row col"]) -> float:
    """What stands clear of a clip's slopes, noise and motion."""
    logs, every = np.log(depth.clip(1e-30)), max(len(depth) // 16, 1)
    slopes = np.abs(np.diff(logs[::every], axis=2))[(known[..., 1:] & known[..., :-1])[::every]]
    changes = logs[1::every] - logs[:-1:every]
    usual = np.reshape([np.median(each) for each in changes], (-1, 1, 1))
    changes = np.abs(changes - usual)[known[1::every] & known[:-1:every]]
    slope, change = (float(np.percentile(np.append(each, 0), 75)) for each in (slopes, changes))
    return max(_LEAST_STEP, _OVER_SLOPES * slope, _OVER_CHANGES * change)


def sharpened(depth: Plane, step: float) -> Plane:
    """Matching, resampling and filling turn a step into a slope that no tissue has. Its samples go to either side."""
    logs = np.log(depth.clip(1e-30))
    (low, high), (far_low, far_high) = (
        (cv2.erode(logs, kernel), cv2.dilate(logs, kernel)) for kernel in (np.ones((5, 5)), np.ones((11, 11)))
    )
    on_slope = (high - low > np.maximum(1.2 * step, _STEPLIKE * (far_high - far_low))) & (
        np.minimum(logs - low, high - logs) > step / 5
    )
    return np.where(on_slope, np.exp(np.where(logs - low < high - logs, low, high)), depth)


@dataclass(frozen=True, eq=False)
class Relief:
    """One frame's depth on a coarse grid, with its edges."""

    depth: Plane
    known: Bool[np.ndarray, "row col"]
    step: float
    """Infinite where depth is a guess, and its steps mean nothing."""

    @cached_property
    def logs(self) -> Plane:
        return np.log(self.depth.clip(1e-30))

    @cached_property
    def cuts(self) -> Cuts:
        """Long, clean ones, with measured depth around."""
        cuts = Cuts.at_steps(self.logs, self.step)
        if not cuts.exist:
            return cuts
        crowd, measured = (cv2.blur(each.astype(np.float32), (11, 11)) for each in (cuts.beside(), self.known))
        return long_cuts(cuts, _LEAST_LENGTH, (crowd < _CROWDED) & (measured > _MEASURED))

    @cached_property
    def edges(self) -> Bool[np.ndarray, "row col"]:
        """The samples on either side of a step."""
        return self.cuts.beside()

    @cached_property
    def behind(self) -> Plane:
        """The log depth of the layer that goes on behind those in front, by what lies around them."""
        if not self.cuts.exist:
            return self.logs
        side = round(_WIDEST_LAYER * max(self.depth.shape)) | 1
        in_front = cv2.morphologyEx(self.logs, cv2.MORPH_BLACKHAT, np.ones((side, side), np.uint8)) > self.step
        return np.maximum(fill(self.logs, ~grow_mask(in_front, 2)), self.logs)

    def depth_at(self, pixels: Float[np.ndarray, "n 2"]) -> Float32[np.ndarray, " n"]:
        """Never between two layers."""
        between = sample(self.depth, pixels)
        return np.where(nearest(self.edges, pixels), nearest(self.depth, pixels), between)

    def joins(self, depth: Float[np.ndarray, " n"], other: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        """Whether there is less than a step between these depths."""
        return np.abs(np.log(depth / other)) < self.step

    def crosses_edge(
        self, pixels: Float[np.ndarray, "n 2"], other: Float[np.ndarray, " n"], depth: Float[np.ndarray, " n"]
    ) -> Bool[np.ndarray, " n"]:
        """Whether a neighbour of these pixels at the `other` depth lies on another layer, and not on a steep slope."""
        return ~self.joins(other, depth) & nearest(grow_mask(self.edges, 1), pixels)

    def hides(self, pixels: Float[np.ndarray, "n 2"], depth: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        """Whether points lie a step or more behind what the frame shows."""
        return (depth * np.exp(-self.step) > nearest(self.depth, pixels)) & nearest(self.known, pixels)
