"""Finds where a keyframe's tissue has been cut or has slid apart, from its motion alone.

Matching smooths a gap into a ridge of strain. A tear is a long ridge on which the pattern no longer matches, though it
does on either side; real strain leaves the pattern matching. The forward pass gathers the evidence, and `torn.py` acts
on it.
"""

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.cuts import Cuts, keep_long_cuts
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.texture import squared_length
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import Plane


class TearEvidence:
    """The evidence for tears on one keyframe's grid of nodes, which are `cell` pixels apart.

    It is summed over frames, and a frame's weight is the number of its nodes that look torn.
    """

    def __init__(self, shape: tuple[int, int], cell: int) -> None:
        self._cell, self._weight = cell, 0.0
        self._correlation_sum, self._correlation_count = np.zeros((2, *shape), np.float32)
        self._offset_sum, self._evidence_sum = np.zeros((*shape, 2), np.float32), np.zeros(shape, np.float32)

    def add(self, offsets: Flow, correlation: Plane, eligible: Bool[np.ndarray, "row col"]) -> None:
        """Add one frame's node displacements and correlation, which is NaN where it cannot be judged."""
        options = TRACKING.tears
        local = gaussian_blur(offsets, options.ridge_sigma_px / self._cell) / np.float32(self._cell)
        local -= gaussian_blur(local, options.background_sigma_px / self._cell)
        side_offset = max(round(options.side_offset_px / self._cell), 1)
        evidence = (
            eligible
            & (_compute_strain(local) > options.min_opening_strain)
            & (_find_correlation_dips(correlation, side_offset) | _find_correlation_dips(correlation.T, side_offset).T)
        )
        weight = float(evidence.sum())
        self._offset_sum += weight * local
        self._evidence_sum += weight * evidence
        self._weight += weight
        self._correlation_sum += np.nan_to_num(correlation)
        self._correlation_count += np.isfinite(correlation)

    def mismatch(self, where: Bool[np.ndarray, "row col"]) -> float:
        """Return 1 minus the mean correlation at these nodes, over all frames."""
        return 1 - float(self._correlation_sum[where].sum() / max(self._correlation_count[where].sum(), 1))

    def find_unhelpful_cuts(
        self, uncut: "TearEvidence", bands: Bool[np.ndarray, "row col"]
    ) -> Bool[np.ndarray, "row col"]:
        """Return the `bands` around tears that match no better than they did `uncut`. Each is judged on its own."""
        count, labels = cv2.connectedComponents(bands.view(np.uint8))
        helps = [
            self.mismatch(labels == band) < TRACKING.tears.max_mismatch_ratio * uncut.mismatch(labels == band)
            for band in range(count)
        ]
        return bands & ~np.array(helps)[labels.astype(int)]

    def tears(self) -> Cuts:
        """Return the links between neighbouring nodes to cut: those across the ridges of strain that are tears."""
        options = TRACKING.tears
        local = self._offset_sum / np.float32(max(self._weight, 1))
        by_x, by_y = _compute_gradients(local)
        angle = np.arctan2(2 * (by_x.prod(2) + by_y.prod(2)), -np.diff(by_x**2 + by_y**2, axis=2)[..., 0]) / 2
        gap = np.dstack([np.cos(angle), np.sin(angle)])  # the direction in which the sides part, up to its sign
        laplacian = cv2.Laplacian(local, cv2.CV_32F, ksize=3, borderType=cv2.BORDER_REPLICATE)
        laplacian = gap * (laplacian * gap).sum(2, keepdims=True)
        # The Laplacian changes sign on the ridge's crest, which gives a line without holes.
        crest = Cuts((laplacian[:, 1:] * laplacian[:, :-1]).sum(2) < 0, (laplacian[1:] * laplacian[:-1]).sum(2) < 0)
        has_evidence = self._evidence_sum > options.min_frame_fraction * self._weight
        strain = _compute_strain(local)
        parting = (strain > options.min_ridge_strain) & (
            by_x[..., 0] + by_y[..., 1] > -options.max_compression_fraction * strain
        )
        ridges = keep_long_cuts(
            crest.touching(parting), options.min_length_px / self._cell, has_evidence, options.min_evidence_fraction
        )
        # A ridge that matches as well as the rest does is a fold, and tracking it again would gain nothing.
        count, labels = cv2.connectedComponents(ridges.beside().view(np.uint8))
        background_mismatch = self.mismatch(labels == 0)
        torn = [
            band > 0 and options.max_mismatch_ratio * self.mismatch(labels == band) > background_mismatch
            for band in range(count)
        ]
        return ridges.touching(np.array(torn)[labels.astype(int)])


def _compute_gradients(offsets: Flow) -> list[Flow]:
    return [cv2.Sobel(offsets, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)]


def _compute_strain(offsets: Flow) -> Plane:
    by_x, by_y = _compute_gradients(offsets)
    return np.sqrt(squared_length(by_x) + squared_length(by_y))


def draw_wound_mask(
    positions: Flow, tears: Cuts, shape: tuple[int, ...], thickness: int
) -> Bool[np.ndarray, "row col"]:
    """Return a mask of the frame's pixels between the lips of the tears, with the nodes at these `positions`."""
    pairs = [
        np.stack([positions[:, :-1][tears.across], positions[:, 1:][tears.across]], 1),
        np.stack([positions[:-1][tears.down], positions[1:][tears.down]], 1),
    ]
    lines = list(np.rint(np.concatenate(pairs)).astype(np.int32))
    return cv2.polylines(np.zeros(shape, np.uint8), lines, False, (1,), thickness) > 0


def _find_correlation_dips(correlation: Plane, side_offset: int) -> Bool[np.ndarray, "row col"]:
    """Return where the correlation is high `side_offset` rows above and below, and lower or unknown in between."""
    padded = np.pad(correlation, [(side_offset, side_offset), (0, 0)], constant_values=np.nan)
    sides = np.minimum(padded[: -2 * side_offset], padded[2 * side_offset :])
    return (sides > TRACKING.tears.min_side_correlation) & ~(correlation >= sides - TRACKING.tears.min_correlation_dip)
