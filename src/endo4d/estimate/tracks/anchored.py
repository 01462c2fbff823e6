"""The forward pass of the anchored tracker: dense 2D tracks, predicted by flow and corrected against keyframes.

The causal pass gives it one frame at a time, and never a later one. Each keyframe, with its nodes, is an anchor.
"""

from dataclasses import dataclass, fields

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.anchor import FrameTracks, KeyframeTracks
from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.steps import TissueStep, find_tissue_step
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.points import rescale_pixels, sample_bilinear, splat_points
from endo4d.imaging.sampling import Plane, resize


@dataclass(frozen=True)
class TrackerProfile:
    """How much work the tracker does in each frame. A fit uses the defaults, and a live run less."""

    nodes: int = 5000
    """The number of nodes in a keyframe that spans the whole image."""
    max_aligned_images: float = 3.0
    """The total area of the keyframes aligned in one frame, in images. The others wait their turn."""
    max_keyframes: int | None = None
    """With this many keyframes, a new one replaces the least useful."""
    is_fast: bool = False
    """Whether to skip tear detection, and only periodically smooth waiting keyframes or consider a new one."""
    trusts_flow: bool = False
    """Whether the flow is the caller's own, which is then kept even where it fails to match the fine texture."""


class AnchoredTracker:
    """A dense tracker that matches against keyframes, and adds one when tissue comes into view, turns or changes."""

    def __init__(self, width: int, height: int, profile: TrackerProfile | None = None) -> None:
        self._profile = profile or TrackerProfile()
        self._torn: tuple[KeyframeTracks, Cuts] | None = None
        self._size, self._cell = (width, height), max(round((width * height / self._profile.nodes) ** 0.5), 2)
        self.anchors: list[KeyframeTracks] = []
        self._frames_since_keyframe, self._count = 0, -1
        self._previous: FrameTexture | None = None
        self.last_step: TissueStep | None = None

    def make_torn_tracker(self, anchor: KeyframeTracks, tears: Cuts) -> "AnchoredTracker":
        """Return a tracker that follows only this anchor again, from its keyframe on, with the map cut at `tears`."""
        tracker = AnchoredTracker(*self._size, self._profile)
        tracker._torn = anchor, tears
        return tracker

    def advance(
        self, texture: FrameTexture, step: Flow | TissueStep | None, relief: Relief | None = None
    ) -> FrameTracks:
        """Process the next frame as `follow` does, and return the state of every track."""
        self.follow(texture, step, relief)
        parts = [anchor.tracks() for anchor in self.anchors]
        return FrameTracks(*(np.concatenate([getattr(each, f.name) for each in parts]) for f in fields(FrameTracks)))

    def follow(self, texture: FrameTexture, step: Flow | TissueStep | None, relief: Relief | None = None) -> None:
        """Move the anchors into the next frame, and add a keyframe if one is needed.

        `step` is the motion from the previous frame. As plain flow it is in the frames' pixels, on a grid of any size.
        `relief` is the frame's coarse depth, by whose edges layers of tissue are told apart.
        """
        if self._previous and step is not None:
            if not isinstance(step, TissueStep):
                step = find_tissue_step(step, self._previous, texture, self._profile.trusts_flow)
            self.last_step = step
            self._move_anchors(texture, *step, relief)
        self._frames_since_keyframe, self._previous = self._frames_since_keyframe + 1, texture
        self._count += 1
        may_add = not self._torn and not (
            self.anchors and self._profile.is_fast and self._count % TRACKING.keyframes.fast_interval_frames != 2
        )
        if may_add and (region := self._find_keyframe_region(texture.tissue)) is not None:
            if len(self.anchors) == self._profile.max_keyframes:
                self.anchors.remove(min(self.anchors, key=lambda anchor: anchor.count_useful_nodes(self._size)))
                region = region if (more := self._find_keyframe_region(texture.tissue)) is None else region | more
            self._add_keyframe(texture, region, relief)
        elif self._torn and not self.anchors:
            first, tears = self._torn
            self.anchors.append(KeyframeTracks(texture, relief, first.box, self._cell, first.owned, tears))

    def _move_anchors(self, texture: FrameTexture, step: Flow, flow_confidence: Plane, relief: Relief | None) -> None:
        """Predict every anchor, and correct those that are due.

        The newest goes first, since its corrections to the flow also help older anchors whose tissue has changed.
        """
        grid = step.shape[1], step.shape[0]
        aligned, evidence = self._choose_due_anchors(), cv2.merge([flow_confidence, np.zeros_like(flow_confidence)])
        for anchor in reversed(self.anchors):
            on_grid, shape = (
                rescale_pixels(anchor.keyframe.positions.reshape(-1, 2), self._size, grid),
                anchor.keyframe.positions.shape,
            )
            steps, (node_flow_confidence, confirmed) = (
                sample_bilinear(step, on_grid).reshape(shape),
                cv2.split(sample_bilinear(evidence, on_grid).reshape(shape)),
            )
            smooths = (
                not self._profile.is_fast
                or anchor in aligned
                or anchor.frames_unmatched % TRACKING.keyframes.fast_interval_frames == 1
            )
            anchor.predict(steps, node_flow_confidence, confirmed, texture.tissue, relief, smooths)
            if anchor in aligned:
                anchor.correct(texture, self._profile.is_fast)
            if anchor in aligned and anchor is not self.anchors[0]:
                corrections = (anchor.keyframe.positions - anchor.predicted).clip(-1, 1)
                values = cv2.merge([corrections, anchor.drift.confirmed]).reshape(-1, 3)
                total, weight = (
                    gaussian_blur(each, 1) for each in splat_points(values, anchor.confidence.ravel(), on_grid, grid)
                )
                step = step + total[..., :2] / (weight[..., None] + 0.1)
                evidence[..., 1] = np.maximum(evidence[..., 1], total[..., 2] / np.maximum(weight, 0.1))

    def _choose_due_anchors(self) -> list[KeyframeTracks]:
        """Return the anchors to align now: those with the most tissue in view and the longest wait, within budget."""
        nodes = np.prod(self._size) / self._cell**2
        priority = {
            anchor: (anchor.owned & anchor.visible).sum() / nodes * (anchor.frames_unmatched + 1)
            for anchor in self.anchors
        }
        costs = {
            anchor: np.clip(anchor.owned.size / nodes, TRACKING.keyframes.min_cost_images, 1) for anchor in self.anchors
        }
        candidates = [
            anchor
            for anchor in self.anchors
            if priority[anchor] > TRACKING.keyframes.min_visible_fraction * costs[anchor]
        ]
        ordered = sorted(candidates, key=priority.__getitem__, reverse=True)
        spent = np.cumsum([costs[anchor] for anchor in ordered])
        return ordered[: np.searchsorted(spent, self._profile.max_aligned_images, "right")]

    def _find_keyframe_region(self, tissue: Bool[np.ndarray, "r c"]) -> Bool[np.ndarray, "row col"] | None:
        """Return the part of the image that a new keyframe should own, on a coarse grid, or None if none is needed."""
        options = TRACKING.keyframes
        grid = max(self._size[0] // (2 * self._cell), 1), max(self._size[1] // (2 * self._cell), 1)
        tracked_count, healthy_count = np.zeros((2, grid[1], grid[0]), np.float32)
        for anchor in self.anchors:
            area_ratio = anchor.keyframe.compute_area_ratio()
            tracked = anchor.owned & (anchor.variance < TRACKING.nodes.max_std_px**2) | anchor.owned & ~anchor.visible
            tracked &= ~anchor.layering.covered
            healthy = (
                tracked
                & (anchor.health > 0.3)
                & (area_ratio < options.max_area_ratio)
                & (area_ratio > 1 / options.max_area_ratio)
            )
            positions = rescale_pixels(anchor.keyframe.positions.reshape(-1, 2), self._size, grid)
            counts = splat_points(
                np.dstack([tracked, healthy]).reshape(-1, 2), np.ones(len(positions)), positions, grid
            )[0]
            tracked_count += counts[..., 0]
            healthy_count += counts[..., 1]
        if not self.anchors:
            return tracked_count == 0
        on_tissue = resize(tissue.astype(np.float32), *grid) > 0.5
        new, changed = (
            cv2.morphologyEx(each, cv2.MORPH_CLOSE, np.ones((3, 3))) == 0 for each in (tracked_count, healthy_count)
        )
        new_fraction, changed_fraction = ((each & on_tissue).sum() / max(on_tissue.sum(), 1) for each in (new, changed))
        if (
            changed_fraction > options.changed_tissue_fraction
            and self._frames_since_keyframe >= options.min_changed_gap_frames
        ):
            return changed
        if new_fraction > (
            options.new_tissue_fraction
            if self._frames_since_keyframe >= options.min_gap_frames
            else options.changed_tissue_fraction
        ):
            return new
        return None

    def _add_keyframe(self, texture: FrameTexture, region: Bool[np.ndarray, "row col"], relief: Relief | None) -> None:
        cell, (width, height) = self._cell, self._size
        cells = -(-width // cell), -(-height // cell)
        owned = cv2.resize(region.view(np.uint8), cells, interpolation=cv2.INTER_NEAREST_EXACT)
        left, top, across, down = cv2.boundingRect(cv2.dilate(owned, np.ones((9, 9), np.uint8)))
        box = left * cell, top * cell, across, down
        self.anchors.append(
            KeyframeTracks(texture, relief, box, cell, owned[top : top + down, left : left + across] > 0)
        )
        self._frames_since_keyframe = 0
