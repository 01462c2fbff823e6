"""The forward pass of the anchored tracker, in 2D. It sees one frame at a time, and never a later one."""

from dataclasses import dataclass, fields

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.key_frame import KeyFrame, Match, Places, trust_in
from endo4d.estimate.tracks.texture import FrameTexture, Plane, blurred, spread, squared_length
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import lands_on, rescaled, resize, sample, splat, warp

LOST_PIXELS = 5.0
"""A track whose standard deviation is larger says nothing of where its tissue is."""

_NODES, _STRIDE = 20_000, 2  # of a key frame over the whole image; every second one each way is a track
_MOST_ALIGNED = 3.0  # images' worth of key frames in one frame; the others wait their turn
_LEAST_COST = 0.3  # of aligning one, in images
_LEAST_NEED = 0.25  # of that cost: a key frame with less tissue in view waits a frame or more
_NEW_VIEW, _CHANGED_VIEW = 0.06, 0.25  # shares of the tissue that call for a new key frame
_LEAST_GAP, _CHANGED_GAP = 3, 16  # frames since the last one
_MOST_STRETCH = 2.2  # in area
_SEEN_DRIFT, _HIDDEN_DRIFT = (0.15, 0.04), (0.08, 0.08)  # in a frame: pixels, and a share of the step
_BLIND_DRIFT, _MOST_DOUBT = 0.016, 0.1  # of the longer side: in a frame where nothing matches, and in all
_REACH = 2  # nodes: over which covered tissue takes its neighbours' motion
_FINE_NOISE = 0.12  # the share of a node's variance that is fine detail
_INDEPENDENT = 5.0  # samples of the pattern in one window
_UNLIKE_PIXELS = 1.0  # the error of a match, for each unit that its correlation lacks


@dataclass(frozen=True, eq=False)
class FrameTracks:
    """Every track so far, in one frame. A track keeps its index; new ones come last."""

    pixels: Float32[np.ndarray, "track 2"]
    variance: Float32[np.ndarray, " track"]
    """Along each axis, in pixels squared."""
    predicted: Float32[np.ndarray, "track 2"]
    """By flow from the frame before, without the key frames."""
    predicted_variance: Float32[np.ndarray, " track"]
    trust: Float32[np.ndarray, " track"]
    """From 0 to 1: how far it looks as it did in its key frame."""
    doubt: Float32[np.ndarray, " track"]
    """A further deviation, in pixels, from frames in which nothing near it matched a key frame or the frame before."""
    visible: Bool[np.ndarray, " track"]
    """In the image, and not under a masked tool."""


class _Anchor:
    """A key frame, with what is known of each of its nodes."""

    def __init__(self, key: KeyFrame, owned: Bool[np.ndarray, "row col"], tissue: Bool[np.ndarray, "r c"]) -> None:
        self.key, self.owned = key, owned
        self.is_track = np.zeros_like(owned)
        self.is_track[::_STRIDE, ::_STRIDE] = owned[::_STRIDE, ::_STRIDE]
        self.visible = _on(tissue, key.places)
        self.trust = self.visible.astype(np.float32)
        self.support = self.trust
        """How far its motion counts for covered tissue around it."""
        self.health = np.ones(owned.shape, np.float32)
        """Its trust over the last few frames that showed it."""
        self.variance = np.where(self.visible, np.float32(0.01), np.float32(1))
        self.predicted, self.predicted_variance = key.places.copy(), self.variance
        self.doubt = np.zeros(owned.shape, np.float32)
        self.waited = 0
        """Frames since it was last matched."""

    def predict(self, steps: Flow, followed: Plane, tissue: Bool[np.ndarray, "r c"]) -> None:
        """Flow on what does not look like this tissue is that of something in front, so its neighbours' is taken."""
        borrowed = spread(steps, self.support + np.float32(1e-4), _REACH) if self.trust.any() else steps
        trust_around = blurred(self.trust, 12)
        own = np.minimum(2 * self.trust + (trust_around < 0.1), 1)[..., None]
        blind = self.visible * (1 - followed) * (1 - 2 * self.trust - 3 * trust_around).clip(0)
        self.doubt = np.minimum(self.doubt + _BLIND_DRIFT * max(tissue.shape) * blind, _MOST_DOUBT * max(tissue.shape))
        # Where the key frame cannot pull the map back, smoothing would wear a sharp deformation away.
        relaxed = np.where(self.visible, np.sqrt(self.trust), np.float32(1))
        self.key.move(own * steps + (1 - own) * borrowed, relaxed)
        length = np.sqrt(squared_length(steps))
        self.visible = _on(tissue, self.key.places)
        # Errors of flow are mostly new in each frame, and those of filled-in motion mostly last.
        seen = self.variance + (_SEEN_DRIFT[0] + _SEEN_DRIFT[1] * length) ** 2
        hidden = (np.sqrt(self.variance) + _HIDDEN_DRIFT[0] + _HIDDEN_DRIFT[1] * length) ** 2
        self.variance = self.predicted_variance = seen + (1 - own[..., 0] * self.visible) * (hidden - seen).clip(0)
        self.waited += 1
        self.predicted = self.key.places.copy()

    def correct(self, match: Match, tissue: Bool[np.ndarray, "r c"]) -> None:
        self.visible, self.waited = _on(tissue, self.key.places), 0
        judged = self.visible & (match.overlap > 0.15)
        self.trust = trust_in(match.likeness) * judged
        self.support = self.trust**2 * (match.undisturbed + np.float32(0.02))
        if self.trust.any():  # or the bias of flow would add up under a tool
            passed = spread(self.key.places - self.predicted, self.support, _REACH)
            self.key.places += ~judged[..., None] * (passed - (self.key.places - self.predicted))
        self.doubt *= 1 - self.trust
        self.health += 0.3 * judged * (self.trust - self.health)
        measured = 1 / (_INDEPENDENT * match.precision + 1e-6) + (_UNLIKE_PIXELS * (1 - match.likeness)) ** 2
        self.variance = np.where(self.visible, np.minimum(self.variance, measured), self.variance)

    def tracks(self) -> FrameTracks:
        noise = self.key.places - self.key.denoised(_FINE_NOISE * np.minimum(self.variance, 2))
        parts = (
            self.key.places - noise,
            self.variance,
            self.predicted - noise,
            self.predicted_variance,
            self.trust,
            self.doubt,
            self.visible,
        )
        return FrameTracks(*(part[self.is_track] for part in parts))


class AnchoredTracker:
    """Dense tracks that are matched against key frames. One is added when tissue comes into view, turns or changes."""

    def __init__(self, width: int, height: int) -> None:
        self._size, self._cell = (width, height), max(round((width * height / _NODES) ** 0.5), 2)
        self._anchors: list[_Anchor] = []
        self._since_key = 0
        self._before: FrameTexture | None = None

    def advance(self, texture: FrameTexture, step: Flow | None) -> FrameTracks:
        """`step` is the flow from the frame before, in pixels of the frames, on a grid of any size."""
        if self._before and step is not None:
            self._follow(texture, _cleared(step, self._before, texture), _followed(step, self._before, texture))
        self._since_key, self._before = self._since_key + 1, texture
        if (wanted := self._wanting_a_key(texture.tissue)) is not None:
            self._add_key(texture, wanted)
        parts = [anchor.tracks() for anchor in self._anchors]
        return FrameTracks(*(np.concatenate([getattr(each, f.name) for each in parts]) for f in fields(FrameTracks)))

    def _follow(self, texture: FrameTexture, step: Flow, followed: Plane) -> None:
        """Newest first, since what a new key frame corrects also helps old ones whose tissue has changed."""
        grid = step.shape[1], step.shape[0]
        aligned = self._due()
        for anchor in reversed(self._anchors):
            on_grid = rescaled(anchor.key.places.reshape(-1, 2), self._size, grid)
            steps, held = sample(step, on_grid).reshape(anchor.key.places.shape), sample(followed, on_grid)
            anchor.predict(steps, held.reshape(steps.shape[:2]), texture.tissue)
            if anchor not in aligned:
                continue
            anchor.correct(anchor.key.align(texture), texture.tissue)
            if anchor is not self._anchors[0]:
                corrections = (anchor.key.places - anchor.predicted).reshape(-1, 2).clip(-1, 1)
                total, weight = splat(corrections, anchor.trust.ravel(), on_grid, grid)
                step = step + blurred(total, 1) / (blurred(weight, 1)[..., None] + 0.1)

    def _due(self) -> list[_Anchor]:
        """The key frames to match now: those with the most tissue in view, for the longest unmatched."""
        nodes = np.prod(self._size) / self._cell**2
        need = {anchor: (anchor.owned & anchor.visible).sum() / nodes * (anchor.waited + 1) for anchor in self._anchors}
        costs = {anchor: np.clip(anchor.owned.size / nodes, _LEAST_COST, 1) for anchor in self._anchors}
        worth_it = [anchor for anchor in self._anchors if need[anchor] > _LEAST_NEED * costs[anchor]]
        ordered = sorted(worth_it, key=need.__getitem__, reverse=True)
        return ordered[: np.searchsorted(np.cumsum([costs[anchor] for anchor in ordered]), _MOST_ALIGNED, "right")]

    def _wanting_a_key(self, tissue: Bool[np.ndarray, "r c"]) -> Bool[np.ndarray, "row col"] | None:
        """The part of the image that a new key frame should own, on a coarse grid; None if none is needed."""
        grid = max(self._size[0] // (_STRIDE * self._cell), 1), max(self._size[1] // (_STRIDE * self._cell), 1)
        reached, held = np.zeros((2, grid[1], grid[0]), np.float32)
        for anchor in self._anchors:
            stretch = anchor.key.stretch()
            found = anchor.owned & (anchor.variance < LOST_PIXELS**2) | anchor.owned & ~anchor.visible
            healthy = found & (anchor.health > 0.3) & (stretch < _MOST_STRETCH) & (stretch > 1 / _MOST_STRETCH)
            places = rescaled(anchor.key.places.reshape(-1, 2), self._size, grid)
            counts = splat(np.dstack([found, healthy]).reshape(-1, 2), np.ones(len(places)), places, grid)[0]
            reached += counts[..., 0]
            held += counts[..., 1]
        if not self._anchors:
            return reached == 0
        on_tissue = resize(tissue.astype(np.float32), *grid) > 0.5
        new, changed = (cv2.morphologyEx(each, cv2.MORPH_CLOSE, np.ones((3, 3))) == 0 for each in (reached, held))
        new_share, changed_share = ((each & on_tissue).sum() / max(on_tissue.sum(), 1) for each in (new, changed))
        if changed_share > _CHANGED_VIEW and self._since_key >= _CHANGED_GAP:
            return changed
        if new_share > (_NEW_VIEW if self._since_key >= _LEAST_GAP else _CHANGED_VIEW):
            return new
        return None

    def _add_key(self, texture: FrameTexture, wanted: Bool[np.ndarray, "row col"]) -> None:
        cell, (width, height) = self._cell, self._size
        cells = -(-width // cell), -(-height // cell)
        owned = cv2.resize(wanted.view(np.uint8), cells, interpolation=cv2.INTER_NEAREST_EXACT)
        left, top, across, down = cv2.boundingRect(cv2.dilate(owned, np.ones((9, 9), np.uint8)))
        key = KeyFrame(texture, (left * cell, top * cell, across, down), cell)
        self._anchors.append(_Anchor(key, owned[top : top + down, left : left + across] > 0, texture.tissue))
        self._since_key = 0


def _cleared(flow: Flow, before: FrameTexture, after: FrameTexture) -> Flow:
    """Flow on a coarse grid, with that of glare and tools replaced by the tissue's around them."""
    clear: Plane = resize(before.undisturbed * after.undisturbed, flow.shape[1], flow.shape[0])
    return spread(flow, clear**2, 1) if clear.any() else flow


def _followed(flow: Flow, before: FrameTexture, after: FrameTexture) -> Plane:
    """From 0 to 1 on the flow's grid: how far the pattern that it leads to is the same, there or nearby."""
    size = flow.shape[1], flow.shape[0]
    ours, theirs = before.pattern, warp(after.pattern, cv2.resize(flow, before.pattern.shape[::-1]))
    product, first, second = (blurred(resize(each, *size), 5) for each in (ours * theirs, ours * ours, theirs * theirs))
    return trust_in(product / np.sqrt(first * second + 1e-6))


def _on(mask: Bool[np.ndarray, "r c"], places: Places) -> Bool[np.ndarray, "row col"]:
    return lands_on(mask, places.reshape(-1, 2)).reshape(places.shape[:2])
