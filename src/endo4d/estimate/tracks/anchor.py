"""The state of one anchor (a keyframe of the tracker): its nodes' visibility, confidence, variance and drift.

In each frame, `AnchoredTracker` calls `predict` with the flow and, if it is this anchor's turn, `correct` with the
image. A `Relief` is a frame's coarse depth with the edges between its layers, and `Cuts` disconnect adjacent nodes.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.drift import Drift
from endo4d.estimate.tracks.keyframe import KeyframeTemplate, NodePositions, correlation_to_confidence
from endo4d.estimate.tracks.layering import Layering
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.tears import TearEvidence, draw_wound_mask
from endo4d.estimate.tracks.texture import FrameTexture, squared_length
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.points import is_on_mask
from endo4d.imaging.sampling import Plane


@dataclass(frozen=True, eq=False)
class FrameTracks:
    """The state of every track so far, in one frame. A track keeps its index, and new tracks come last."""

    pixels: Float32[np.ndarray, "track 2"]
    variance: Float32[np.ndarray, " track"]
    """The variance of `pixels` along each axis, in pixels squared."""
    predicted: Float32[np.ndarray, "track 2"]
    """The position that flow from the previous frame predicted, before the keyframes corrected it."""
    predicted_variance: Float32[np.ndarray, " track"]
    confidence: Float32[np.ndarray, " track"]
    """The match confidence, from 0 to 1: how much the track looks as it did in its keyframe."""
    drift: Float32[np.ndarray, " track"]
    """A further standard deviation, in pixels, from motion that no keyframe confirmed."""
    visible: Bool[np.ndarray, " track"]
    """Whether the track is in the image, and under neither a masked tool nor other tissue."""
    covered: Bool[np.ndarray, " track"]
    """Whether another layer of tissue hides the track."""
    redetected: Bool[np.ndarray, " track"]
    """Whether an occluder had dragged the track away, and this frame has put it back."""
    undragged: Float32[np.ndarray, "track 2"]
    """Where the track would be if, while unmatched, it had moved only with matched tissue."""
    at_break: Bool[np.ndarray, " track"]
    """Whether a tear or a depth edge separates the track from a neighbour."""
    at_edge: Bool[np.ndarray, " track"]
    """Whether the track is near a depth edge, where the other layer disturbs its match and its depth."""


class KeyframeTracks:
    """One anchor: a keyframe template, with the tracking state of each of its nodes."""

    def __init__(
        self,
        texture: FrameTexture,
        relief: Relief | None,
        box: tuple[int, int, int, int],
        cell: int,
        owned: Bool[np.ndarray, "row col"],
        tears: Cuts | None = None,
    ) -> None:
        """Make a keyframe of `box` (left, top, cells across, cells down), with a node every `cell` pixels.

        Only the `owned` nodes become tracks; the others are a margin for matching. `tears` are known only on a second
        pass.
        """
        keyframe, tissue = KeyframeTemplate(texture, box, cell), texture.tissue
        self.keyframe, self.box, self.owned = keyframe, box, owned
        self.layering = Layering(owned.shape, tissue.shape[::-1], cell, tears or Cuts.none(owned.shape))
        self.layering.update_from_depth(keyframe.positions, relief, keyframe.cuts)
        keyframe.cuts = self.layering.cuts()
        self.tear_evidence = TearEvidence(owned.shape, cell)
        self.is_track = np.zeros_like(owned)
        stride = max(TRACKING.nodes.min_track_spacing_px // cell, 1)
        self.is_track[::stride, ::stride] = owned[::stride, ::stride]
        self.visible = _lands_on_mask(tissue, keyframe.positions)
        self.confidence = self.visible.astype(np.float32)
        self.support = self.confidence
        """Each node's weight when the motion of hidden tissue around it is inpainted."""
        self.health = np.ones(owned.shape, np.float32)
        """Each node's mean confidence over the last few frames that showed it."""
        self.variance = np.where(self.visible, np.float32(0.01), np.float32(1))
        self.predicted, self.predicted_variance = keyframe.positions.copy(), self.variance
        self.drift = Drift(owned.shape, max(tissue.shape))
        self._correction_weight = np.ones(owned.shape, np.float32)
        """How far a match may move each node, from 0 to 1. Matches on textureless tissue are mostly chance."""
        self.redetected = np.zeros_like(owned)
        self.frames_unmatched = 0
        """The number of frames since the keyframe was last aligned."""

    def predict(
        self,
        steps: Flow,
        flow_confidence: Plane,
        confirmed: Plane,
        tissue: Bool[np.ndarray, "r c"],
        relief: Relief | None,
        smooths: bool,
    ) -> None:
        """Move the nodes by their flow, `steps`, and grow their variance.

        `flow_confidence` says how well the previous frame's pattern supports each step, and `confirmed` how far newer
        keyframes do. Where a node does not look like its tissue, the flow is an occluder's, so the node takes its
        neighbours' instead. With `smooths`, the nodes' displacements are then smoothed.
        """
        options = TRACKING.nodes
        keyframe, layering = self.keyframe, self.layering
        blended = layering.covered | layering.at_edge | layering.at_tear
        support = (self.support + np.float32(1e-4)) * ~layering.covered * np.where(blended, np.float32(0.003), 1)
        inpainted = (
            keyframe.cuts.weighted_blur(steps, support, options.inpainting_sigma_nodes)
            if self.confidence.any()
            else steps
        )
        local_confidence = gaussian_blur(self.confidence, TRACKING.drift.neighbourhood_sigma_nodes)
        # How far each node follows its own flow, and not the inpainted one.
        own = np.minimum(2 * self.confidence + (self._correction_weight < 1), ~blended)[..., None]
        unverified = self.visible * (1 - flow_confidence) * (1 - 2 * self.confidence - 3 * local_confidence).clip(0)
        self.drift.move(moved := own * steps + (1 - own) * inpainted, confirmed, unverified, self.visible)
        # Where the keyframe cannot pull the map back, smoothing would wear a sharp deformation away.
        relaxation = np.where(self.visible & ~blended, np.sqrt(self.confidence), np.float32(1))
        self.keyframe.move(moved, relaxation if smooths else None)
        length = np.sqrt(squared_length(steps))
        layering.update_from_depth(keyframe.positions, relief, keyframe.cuts)
        self.visible = _lands_on_mask(tissue, keyframe.positions) & ~layering.covered
        # Flow errors are mostly independent between frames, while those of inpainted motion mostly persist.
        seen = self.variance + (options.seen_step_std_px + options.seen_step_std_fraction * length) ** 2
        hidden = (np.sqrt(self.variance) + options.hidden_step_std_px + options.hidden_step_std_fraction * length) ** 2
        self.variance = self.predicted_variance = seen + (1 - own[..., 0] * self.visible) * (hidden - seen).clip(0)
        self.frames_unmatched, self.redetected = self.frames_unmatched + 1, np.zeros_like(self.owned)
        self.predicted = self.keyframe.positions.copy()

    def correct(self, texture: FrameTexture, is_fast: bool) -> None:
        """Align the keyframe with this frame, and update confidence, drift and variance. `is_fast` seeks no tears."""
        options = TRACKING.nodes
        keyframe, layering = self.keyframe, self.layering
        if layering.tears.exist:  # a wound's dark outline would swamp the pattern beside it
            gap = draw_wound_mask(
                keyframe.positions, layering.tears, texture.tissue.shape, keyframe.cell + options.wound_margin_px
            )
            texture = FrameTexture.of(texture.color, texture.tissue, gap | (texture.clear == 0))
        match = keyframe.align(texture, layering.covered, layering.at_tear)
        keyframe.cuts, self.redetected = layering.cuts(), match.redetected
        if not is_fast:
            correlation = np.where(match.overlap > 0.5, match.correlation, np.nan)
            self.tear_evidence.add(
                keyframe.positions - keyframe.origins, correlation, self.owned & ~layering.find_layer_boundaries()
            )
        self.visible, self.frames_unmatched = _lands_on_mask(texture.tissue, keyframe.positions) & ~layering.covered, 0
        is_comparable = self.visible & (match.overlap > 0.15)
        self.confidence = correlation_to_confidence(match.correlation) * is_comparable
        self.support = self.confidence**2 * (match.undisturbed + np.float32(0.02))
        if self.confidence.any():  # hidden nodes take the correction too, or flow's bias would add up under a tool
            neighbour_correction = keyframe.cuts.weighted_blur(
                self.keyframe.positions - self.predicted,
                self.support * ~self.redetected,
                options.inpainting_sigma_nodes,
            )
            self.keyframe.positions += ~(is_comparable | self.redetected)[..., None] * (
                neighbour_correction - (self.keyframe.positions - self.predicted)
            )
        self.drift.confirm(match, self.confidence, self.visible)
        self._correction_weight = self.drift.compute_correction_weight(match, self.confidence)
        keyframe.positions += (1 - self._correction_weight)[..., None] * (self.predicted - keyframe.positions)
        self.health += 0.3 * is_comparable * (self.confidence - self.health)
        match_variance = (
            1 / (options.independent_samples * match.precision + 1e-6)
            + (options.mismatch_std_px * (1 - match.correlation)) ** 2
        )
        # The precision is pooled from the neighbours, and says nothing of a node that plainly shows something else.
        is_located = self.visible & ~(is_comparable & (self.confidence == 0))
        self.variance = np.where(is_located, np.minimum(self.variance, match_variance), self.variance)

    def count_useful_nodes(self, size: tuple[int, int]) -> float:
        """Count the owned nodes that lie in an image of this size, under a tool or not, weighted by `health`."""
        inside = ((self.keyframe.positions >= 0) & (self.keyframe.positions < size)).all(2)
        return float(self.health[self.owned & inside].sum())

    def tracks(self) -> FrameTracks:
        """Return the current state of the nodes that are tracks, with their positions denoised."""
        noise = self.keyframe.positions - self.keyframe.denoise_positions(
            TRACKING.nodes.fine_noise_fraction * np.minimum(self.variance, 2)
        )
        parts = (
            self.keyframe.positions - noise,
            self.variance,
            self.predicted - noise,
            self.predicted_variance,
            self.confidence,
            self.drift.deviation,
            self.visible,
            self.layering.covered,
            self.redetected,
            self.keyframe.undragged,
            self.keyframe.cuts.beside(),
            self.layering.at_edge & ~self.layering.at_tear,
        )
        tracks = np.flatnonzero(self.is_track)
        return FrameTracks(*(part.reshape(-1, *part.shape[2:]).take(tracks, 0) for part in parts))


def _lands_on_mask(mask: Bool[np.ndarray, "r c"], positions: NodePositions) -> Bool[np.ndarray, "row col"]:
    return is_on_mask(mask, positions.reshape(-1, 2)).reshape(positions.shape[:2])
