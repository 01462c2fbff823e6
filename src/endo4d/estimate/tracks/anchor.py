"""What is known of each node of one key frame, from frame to frame."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.drift import DRIFT, Drift
from endo4d.estimate.tracks.key_frame import KeyFrame, Places, trust_in
from endo4d.estimate.tracks.layering import Layering
from endo4d.estimate.tracks.tears import TearSigns, wound
from endo4d.estimate.tracks.texture import FrameTexture, Plane, blurred, squared_length
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import lands_on

_LEAST_SPACING = 4  # pixels between tracks; where nodes lie closer, only some are tracks
_SEEN_DRIFT, _HIDDEN_DRIFT = (0.15, 0.04), (0.08, 0.08)  # in a frame: pixels, and a share of the step
_FEW_COVERED = 0.004  # of the nodes: too few for their own pattern to be judged
_JUDGED_EVERY = 3  # matches, of which one judges them
_LIP_PIXELS = 3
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
    drift: Float32[np.ndarray, " track"]
    """A further standard deviation, in pixels, from motion that no key frame confirmed."""
    visible: Bool[np.ndarray, " track"]
    """In the image, and under neither a masked tool nor other tissue."""
    covered: Bool[np.ndarray, " track"]
    """By other tissue."""
    refound: Bool[np.ndarray, " track"]
    """Something had dragged it away, and it is now put back."""
    undragged: Float32[np.ndarray, "track 2"]
    """Where it would be if, while unmatched, it had moved only with matched tissue."""
    at_break: Bool[np.ndarray, " track"]
    """It is cut off from a neighbour."""
    at_edge: Bool[np.ndarray, " track"]
    """Near a step in depth, where the other layer disturbs its match and its depth."""


class KeyFrameTracks:
    """A key frame, with what is known of each of its nodes."""

    def __init__(
        self,
        texture: FrameTexture,
        relief: Relief | None,
        box: tuple[int, int, int, int],
        cell: int,
        owned: Bool[np.ndarray, "row col"],
        tears: Cuts | None = None,
    ) -> None:
        """`box` and `cell` are the `KeyFrame`'s. `tears` are known only on a second pass."""
        key, tissue = KeyFrame(texture, box, cell), texture.tissue
        self.key, self.box, self.owned = key, box, owned
        self.layering = Layering(owned.shape, tissue.shape[::-1], cell, tears or Cuts.none(owned.shape))
        self.layering.look(key.places, relief, key.cuts)
        key.cuts = self.layering.cuts()
        self.signs = TearSigns(owned.shape, cell)
        self.is_track = np.zeros_like(owned)
        stride = max(_LEAST_SPACING // cell, 1)
        self.is_track[::stride, ::stride] = owned[::stride, ::stride]
        self.visible = _on(tissue, key.places)
        self.trust = self.visible.astype(np.float32)
        self.support = self.trust
        """How far its motion counts for covered tissue around it."""
        self.health = np.ones(owned.shape, np.float32)
        """Its trust over the last few frames that showed it."""
        self.variance = np.where(self.visible, np.float32(0.01), np.float32(1))
        self.predicted, self.predicted_variance = key.places.copy(), self.variance
        self.drift = Drift(owned.shape, max(tissue.shape))
        self._say = np.ones(owned.shape, np.float32)
        """From 0 to 1: how far the key frame may move each node. Matches on a blank wall are mostly chance."""
        self.refound = np.zeros_like(owned)
        self._matches = 0
        self.waited = 0
        """Frames since it was last matched."""

    def predict(
        self,
        steps: Flow,
        followed: Plane,
        confirmed: Plane,
        tissue: Bool[np.ndarray, "r c"],
        relief: Relief | None,
        smooths: bool,
    ) -> None:
        """Move the nodes by `steps`, which the frame before has `followed` and newer key frames have `confirmed`.

        Flow on what does not look like this tissue is that of something in front, so its neighbours' is taken.
        """
        key, layering = self.key, self.layering
        blended = layering.covered | layering.at_edge | layering.at_tear
        support = (self.support + np.float32(1e-4)) * ~layering.covered * np.where(blended, np.float32(0.003), 1)
        borrowed = key.cuts.spread(steps, support, _REACH) if self.trust.any() else steps
        trust_around = blurred(self.trust, DRIFT.around_nodes)
        own = np.minimum(2 * self.trust + (self._say < 1), ~blended)[..., None]
        blind = self.visible * (1 - followed) * (1 - 2 * self.trust - 3 * trust_around).clip(0)
        self.drift.move(moved := own * steps + (1 - own) * borrowed, confirmed, blind, self.visible)
        # Where the key frame cannot pull the map back, smoothing would wear a sharp deformation away.
        relaxed = np.where(self.visible & ~blended, np.sqrt(self.trust), np.float32(1))
        self.key.move(moved, relaxed if smooths else None)
        length = np.sqrt(squared_length(steps))
        layering.look(key.places, relief, key.cuts)
        self.visible = _on(tissue, key.places) & ~layering.covered
        # Errors of flow are mostly new in each frame, and those of filled-in motion mostly last.
        seen = self.variance + (_SEEN_DRIFT[0] + _SEEN_DRIFT[1] * length) ** 2
        hidden = (np.sqrt(self.variance) + _HIDDEN_DRIFT[0] + _HIDDEN_DRIFT[1] * length) ** 2
        self.variance = self.predicted_variance = seen + (1 - own[..., 0] * self.visible) * (hidden - seen).clip(0)
        self.waited, self.refound = self.waited + 1, np.zeros_like(self.owned)
        self.predicted = self.key.places.copy()

    def correct(self, texture: FrameTexture, hasty: bool) -> None:
        key, layering = self.key, self.layering
        if layering.tears.exist:  # a wound's dark outline would swamp the pattern beside it
            between = wound(key.places, layering.tears, texture.tissue.shape, key.cell + _LIP_PIXELS)
            texture = FrameTexture.of(texture.color, texture.tissue, between | (texture.clear == 0))
        self._matches += 1
        if layering.covered.mean() > _FEW_COVERED and not (hasty and self._matches % _JUDGED_EVERY):
            layering.uncover(key.looks_alike(texture, layering.covered))
        match = key.align(texture, layering.covered, layering.at_tear)
        key.cuts, self.refound = layering.cuts(), match.refound
        if not hasty:
            likeness = np.where(match.overlap > 0.5, match.likeness, np.nan)
            self.signs.add(key.places - key.home, likeness, self.owned & ~layering.near_layers())
        self.visible, self.waited = _on(texture.tissue, key.places) & ~layering.covered, 0
        judged = self.visible & (match.overlap > 0.15)
        self.trust = trust_in(match.likeness) * judged
        self.support = self.trust**2 * (match.undisturbed + np.float32(0.02))
        if self.trust.any():  # or the bias of flow would add up under a tool
            passed = key.cuts.spread(self.key.places - self.predicted, self.support * ~self.refound, _REACH)
            self.key.places += ~(judged | self.refound)[..., None] * (passed - (self.key.places - self.predicted))
        self.drift.confirm(match, self.trust, self.visible)
        self._say = self.drift.find_say(match, self.trust)
        key.places += (1 - self._say)[..., None] * (self.predicted - key.places)
        self.health += 0.3 * judged * (self.trust - self.health)
        measured = 1 / (_INDEPENDENT * match.precision + 1e-6) + (_UNLIKE_PIXELS * (1 - match.likeness)) ** 2
        # The precision is pooled from the neighbours, and says nothing of a node that plainly shows something else.
        is_placed = self.visible & ~(judged & (self.trust == 0))
        self.variance = np.where(is_placed, np.minimum(self.variance, measured), self.variance)

    def usefulness(self, size: tuple[int, int]) -> float:
        """How many of its nodes lie in an image of this size and still match, under a tool or not."""
        inside = ((self.key.places >= 0) & (self.key.places < size)).all(2)
        return float(self.health[self.owned & inside].sum())

    def tracks(self) -> FrameTracks:
        noise = self.key.places - self.key.denoised(_FINE_NOISE * np.minimum(self.variance, 2))
        parts = (
            self.key.places - noise,
            self.variance,
            self.predicted - noise,
            self.predicted_variance,
            self.trust,
            self.drift.deviation,
            self.visible,
            self.layering.covered,
            self.refound,
            self.key.undragged,
            self.key.cuts.beside(),
            self.layering.at_edge & ~self.layering.at_tear,
        )
        return FrameTracks(*(part[self.is_track] for part in parts))


def _on(mask: Bool[np.ndarray, "r c"], places: Places) -> Bool[np.ndarray, "row col"]:
    return lands_on(mask, places.reshape(-1, 2)).reshape(places.shape[:2])
