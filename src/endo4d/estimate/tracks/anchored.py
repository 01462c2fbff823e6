"""The forward pass of the anchored tracker, in 2D. It sees one frame at a time, and never a later one."""

from dataclasses import dataclass, fields

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.anchor import FrameTracks, KeyFrameTracks
from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.steps import TissueStep, find_tissue_step
from endo4d.estimate.tracks.texture import FrameTexture, Plane, blurred
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import rescaled, resize, sample, splat

LOST_PIXELS = 5.0
"""A track whose standard deviation is larger says nothing of where its tissue is."""

_LEAST_COST = 0.3  # of aligning one, in images
_LEAST_NEED = 0.25  # of that cost: a key frame with less tissue in view waits a frame or more
_NEW_VIEW, _CHANGED_VIEW = 0.06, 0.25  # shares of the tissue that call for a new key frame
_UNCOVERED = 0.015  # less will do where layers move over each other: no other track can speak for what they uncover
_LEAST_GAP, _CHANGED_GAP = 3, 16  # frames since the last one
_HASTY_EVERY = 4  # frames
_MOST_STRETCH = 2.2  # in area


@dataclass(frozen=True)
class Thoroughness:
    nodes: int = 5000
    """Of a key frame over the whole image."""
    most_aligned: float = 3.0
    """Images' worth of key frames in one frame; the others wait their turn."""
    most_keys: int | None = None
    """Past this, the least useful key frame gives way to a new one."""
    hasty: bool = False
    """It seeks no tears, and only now and then smooths a waiting key frame or asks whether a new one is needed."""
    trusts_flow: bool = False
    """The flow is the caller's own, so broad shapes never take its place."""


class AnchoredTracker:
    """Dense tracks that are matched against key frames. One is added when tissue comes into view, turns or changes."""

    def __init__(self, width: int, height: int, thoroughness: Thoroughness | None = None) -> None:
        self._thoroughness = thoroughness or Thoroughness()
        self._torn: tuple[KeyFrameTracks, Cuts] | None = None
        self._size, self._cell = (width, height), max(round((width * height / self._thoroughness.nodes) ** 0.5), 2)
        self.anchors: list[KeyFrameTracks] = []
        self._since_key, self._count = 0, -1
        self._before: FrameTexture | None = None
        self.last_step: TissueStep | None = None

    def for_torn(self, anchor: KeyFrameTracks, tears: Cuts) -> "AnchoredTracker":
        """Return a tracker that follows only that key frame again, from its own frame on, parted at these cuts."""
        again = AnchoredTracker(*self._size, self._thoroughness)
        again._torn = anchor, tears
        return again

    def advance(
        self, texture: FrameTexture, step: Flow | TissueStep | None, relief: Relief | None = None
    ) -> FrameTracks:
        """`follow`, and then every track."""
        self.follow(texture, step, relief)
        parts = [anchor.tracks() for anchor in self.anchors]
        return FrameTracks(*(np.concatenate([getattr(each, f.name) for each in parts]) for f in fields(FrameTracks)))

    def follow(self, texture: FrameTexture, step: Flow | TissueStep | None, relief: Relief | None = None) -> None:
        """`step` is from the frame before. As plain flow it is in pixels of the frames, on a grid of any size."""
        if self._before and step is not None:
            if not isinstance(step, TissueStep):
                step = find_tissue_step(step, self._before, texture, self._thoroughness.trusts_flow)
            self.last_step = step
            self._move(texture, *step, relief)
        self._since_key, self._before = self._since_key + 1, texture
        self._count += 1
        asks = not self._torn and not (self.anchors and self._thoroughness.hasty and self._count % _HASTY_EVERY != 2)
        if asks and (wanted := self._wanting_a_key(texture.tissue)) is not None:
            if len(self.anchors) == self._thoroughness.most_keys:
                self.anchors.remove(min(self.anchors, key=lambda anchor: anchor.usefulness(self._size)))
                wanted = wanted if (more := self._wanting_a_key(texture.tissue)) is None else wanted | more
            self._add_key(texture, wanted, relief)
        elif self._torn and not self.anchors:
            first, tears = self._torn
            self.anchors.append(KeyFrameTracks(texture, relief, first.box, self._cell, first.owned, tears))

    def _move(self, texture: FrameTexture, step: Flow, followed: Plane, relief: Relief | None) -> None:
        """Newest first, since what a new key frame corrects also helps old ones whose tissue has changed."""
        grid = step.shape[1], step.shape[0]
        aligned, evidence = self._due(), np.dstack([followed, np.zeros_like(followed)])
        for anchor in reversed(self.anchors):
            on_grid, shape = rescaled(anchor.key.places.reshape(-1, 2), self._size, grid), anchor.key.places.shape
            steps, (held, confirmed) = (
                sample(step, on_grid).reshape(shape),
                cv2.split(sample(evidence, on_grid).reshape(shape)),
            )
            smooths = not self._thoroughness.hasty or anchor in aligned or anchor.waited % _HASTY_EVERY == 1
            anchor.predict(steps, held, confirmed, texture.tissue, relief, smooths)
            if anchor in aligned:
                anchor.correct(texture, self._thoroughness.hasty)
            if anchor in aligned and anchor is not self.anchors[0]:
                corrections = (anchor.key.places - anchor.predicted).clip(-1, 1)
                values = np.dstack([corrections, anchor.drift.confirmed]).reshape(-1, 3)
                total, weight = (blurred(each, 1) for each in splat(values, anchor.trust.ravel(), on_grid, grid))
                step = step + total[..., :2] / (weight[..., None] + 0.1)
                evidence[..., 1] = np.maximum(evidence[..., 1], total[..., 2] / np.maximum(weight, 0.1))

    def _due(self) -> list[KeyFrameTracks]:
        """The key frames to match now: those with the most tissue in view, for the longest unmatched."""
        nodes = np.prod(self._size) / self._cell**2
        need = {anchor: (anchor.owned & anchor.visible).sum() / nodes * (anchor.waited + 1) for anchor in self.anchors}
        costs = {anchor: np.clip(anchor.owned.size / nodes, _LEAST_COST, 1) for anchor in self.anchors}
        worth_it = [anchor for anchor in self.anchors if need[anchor] > _LEAST_NEED * costs[anchor]]
        ordered = sorted(worth_it, key=need.__getitem__, reverse=True)
        spent = np.cumsum([costs[anchor] for anchor in ordered])
        return ordered[: np.searchsorted(spent, self._thoroughness.most_aligned, "right")]

    def _wanting_a_key(self, tissue: Bool[np.ndarray, "r c"]) -> Bool[np.ndarray, "row col"] | None:
        """The part of the image that a new key frame should own, on a coarse grid; None if none is needed."""
        grid = max(self._size[0] // (2 * self._cell), 1), max(self._size[1] // (2 * self._cell), 1)
        reached, held = np.zeros((2, grid[1], grid[0]), np.float32)
        for anchor in self.anchors:
            stretch = anchor.key.stretch()
            found = anchor.owned & (anchor.variance < LOST_PIXELS**2) | anchor.owned & ~anchor.visible
            found &= ~anchor.layering.covered
            healthy = found & (anchor.health > 0.3) & (stretch < _MOST_STRETCH) & (stretch > 1 / _MOST_STRETCH)
            places = rescaled(anchor.key.places.reshape(-1, 2), self._size, grid)
            counts = splat(np.dstack([found, healthy]).reshape(-1, 2), np.ones(len(places)), places, grid)[0]
            reached += counts[..., 0]
            held += counts[..., 1]
        if not self.anchors:
            return reached == 0
        on_tissue = resize(tissue.astype(np.float32), *grid) > 0.5
        new, changed = (cv2.morphologyEx(each, cv2.MORPH_CLOSE, np.ones((3, 3))) == 0 for each in (reached, held))
        new_share, changed_share = ((each & on_tissue).sum() / max(on_tissue.sum(), 1) for each in (new, changed))
        if changed_share > _CHANGED_VIEW and self._since_key >= _CHANGED_GAP:
            return changed
        uncovering = any(anchor.layering.covered.mean() > _UNCOVERED for anchor in self.anchors[:1])
        if uncovering and new_share > _UNCOVERED and self._since_key >= 2 * _LEAST_GAP:
            return new
        if new_share > (_NEW_VIEW if self._since_key >= _LEAST_GAP else _CHANGED_VIEW):
            return new
        return None

    def _add_key(self, texture: FrameTexture, wanted: Bool[np.ndarray, "row col"], relief: Relief | None) -> None:
        cell, (width, height) = self._cell, self._size
        cells = -(-width // cell), -(-height // cell)
        owned = cv2.resize(wanted.view(np.uint8), cells, interpolation=cv2.INTER_NEAREST_EXACT)
        left, top, across, down = cv2.boundingRect(cv2.dilate(owned, np.ones((9, 9), np.uint8)))
        box = left * cell, top * cell, across, down
        self.anchors.append(
            KeyFrameTracks(texture, relief, box, cell, owned[top : top + down, left : left + across] > 0)
        )
        self._since_key = 0
