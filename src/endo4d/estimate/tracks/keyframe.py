"""Dense alignment of one keyframe's texture with each new frame: the core of the anchored tracker.

A keyframe keeps the tissue's pattern as it was first seen, and a grid of nodes that map it into the current frame. Each
new frame is warped back through that map, and Lucas-Kanade steps on the residual correct the map, so errors do not
accumulate. `anchor.py` drives it.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.cpu.matching import compute_correlation_means, compute_lucas_kanade_means, take_out_nans
from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.texture import FrameTexture, squared_length, to_uint8
from endo4d.imaging.blurring import gaussian_blur, weighted_blur
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import Plane, limit_size, pixel_grid, resize

NodePositions = Float32[np.ndarray, "row col 2"]
"""Each node's (x, y), in a frame's pixels."""


@dataclass(frozen=True, eq=False)
class KeyframeMatch:
    """The result of aligning a keyframe with a frame, at each node."""

    correlation: Plane
    """The local normalised cross-correlation of the two patterns."""
    overlap: Plane
    """The fraction of the surrounding pixels that is unmasked in both."""
    agreement: Plane
    """The mean match confidence of the surrounding nodes."""
    precision: Plane
    """The inverse variance of the node's position in its least constrained direction, in 1 / pixels squared."""
    undisturbed: Plane
    """The fraction of the node's cell that is visible and well away from tools and glare."""
    redetected: Bool[np.ndarray, "row col"]
    """The nodes that an occluder had dragged away, and that this match has put back."""


class KeyframeTemplate:
    """The texture of a box in one frame, and the current position of a node at the centre of each cell of that box."""

    def __init__(self, texture: FrameTexture, box: tuple[int, int, int, int], cell: int) -> None:
        """`box` is the left and top in pixels, then the count of cells across and down. `cell` is a cell's side."""
        left, top, across, down = box
        self.cell, self._cells, self._size = cell, (across, down), (across * cell, down * cell)
        self._corner = left, top
        self.origins: NodePositions = (
            cell * pixel_grid(across, down) + np.array([left, top], np.float32) + (cell - 1) / 2
        )
        """The nodes' positions in the keyframe itself."""
        self.positions: NodePositions = self.origins.copy()
        self.undragged: NodePositions = self.origins.copy()
        """Where lost nodes are searched for: unlike in `positions`, an unmatched node moves only as matched ones do."""
        self._was_matched = np.ones((down, across), np.float32)
        self._jump_px = TRACKING.redetection.min_jump_fraction * max(texture.pattern.shape)
        self.cuts = Cuts.none((down, across))
        self.gradients = np.zeros_like(self.origins), np.zeros_like(self.origins)
        """The smoothed derivatives of the displacement from `origins`, by x and by y."""
        self._covered: Plane | None = None
        self._search_backoff = self._redetection_backoff = 0.0
        self._pattern, self._clear = (_crop_box(each, box, cell) for each in (texture.pattern, texture.clear))

    def move(self, step: Flow, relaxation: Plane | None) -> None:
        """Move each node by its predicted step, and smooth it by `relaxation` (0 to 1), lest noise build up."""
        options = TRACKING.matching
        if relaxation is None:
            self.positions = self.positions + step
            return
        offset = self.positions + step - self.origins
        self.gradients = self.cuts.compute_gradients(
            offset / np.float32(self.cell), options.gradient_sigma_px / self.cell
        )
        self.positions = (
            self.origins
            + offset
            + options.relaxation_fraction
            * relaxation[..., None]
            * (self._smooth_offsets(offset, options.window_sigma_px) - offset)
        )

    def align(
        self, texture: FrameTexture, covered: Bool[np.ndarray, "row col"], at_tear: Bool[np.ndarray, "row col"]
    ) -> KeyframeMatch:
        """Correct `positions` by matching this frame, in which other tissue hides the `covered` nodes.

        Redetection and a coarse search run if needed, and then two Lucas-Kanade steps. The returned correlation is
        measured before the last step, which is small.
        """
        options = TRACKING.matching
        self._covered = self._upsample_mask(covered) if covered.any() else None
        pattern, clear = self._warp_to_keyframe(texture, self.positions)
        correlation, overlap = self._correlate(pattern, clear)
        if (redetected := self._redetect(texture, correlation, overlap)).any():
            pattern, clear = self._warp_to_keyframe(texture, self.positions)
            correlation, overlap = self._correlate(pattern, clear)
        mismatched = _mismatched_fraction(correlation, overlap)
        self._search_backoff *= options.search_backoff_decay
        if mismatched > options.min_mismatched_fraction + self._search_backoff or at_tear.any():
            self._search(texture, pattern, correlation)
            pattern, clear = self._warp_to_keyframe(texture, self.positions)
            correlation, overlap = self._correlate(pattern, clear)
            self._search_backoff = options.search_backoff_factor * _mismatched_fraction(correlation, overlap)
        self._refine(pattern, clear, correlation_to_confidence(correlation))
        pattern, clear = self._warp_to_keyframe(texture, self.positions)
        correlation, overlap = self._correlate(pattern, clear)
        precision = self._refine(pattern, clear, correlation_to_confidence(correlation))
        undisturbed_weight = self._upsample_mask(
            sample_bilinear(texture.undisturbed, self.positions.reshape(-1, 2)).reshape(covered.shape) > 0.9
        )
        undisturbed = undisturbed_weight * clear > 0.9
        if self._covered is not None:
            undisturbed &= self._covered == 0
        self._fill_template(pattern, undisturbed)
        self._move_undragged(correlation, overlap, agreement := self._compute_agreement(correlation, overlap))
        undisturbed_weight = resize(undisturbed.astype(np.float32), *self._cells)
        return KeyframeMatch(correlation, overlap, agreement, precision, undisturbed_weight, redetected)

    def denoise_positions(self, variance: Plane) -> NodePositions:
        """Return `positions` with their fine detail Wiener-filtered, given the `variance` of its noise."""
        options = TRACKING.matching
        detail = self.positions - self.origins
        detail -= self._smooth_offsets(detail, options.broad_sigma_px)
        detail -= self.cuts.blurred(
            detail, options.broad_sigma_px / self.cell
        )  # a second pass removes more of the broad motion
        power, noise = (
            gaussian_blur(each, options.broad_sigma_px / self.cell) for each in (squared_length(detail), variance)
        )
        return self.positions - detail * np.minimum(noise / (power + 1e-9), 1)[..., None]

    def compute_area_ratio(self) -> Plane:
        """Return each cell's current area over its area in the keyframe."""
        (xx, yx), (xy, yy) = (cv2.split(gradient) for gradient in self.gradients)
        return (1 + xx) * (1 + yy) - xy * yx

    def _warp_to_keyframe(self, texture: FrameTexture, positions: NodePositions) -> tuple[Plane, Plane]:
        """Return the frame's pattern sampled at `positions`, in the keyframe's pixels, and where it is valid."""
        offsets = cv2.resize(cv2.add(positions - self.origins, (*self._corner, 0, 0)), self._size)
        flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        pattern = cv2.remap(texture.clear_pattern, offsets, None, flags, None, cv2.BORDER_CONSTANT, (np.nan,))
        clear = take_out_nans(pattern)
        return pattern, clear if self._covered is None else clear * (self._covered < 0.1)

    def _upsample_mask(self, nodes: Bool[np.ndarray, "row col"]) -> Plane:
        return cv2.resize(nodes.astype(np.float32), self._size)

    def _correlate(self, pattern: Plane, clear: Plane) -> tuple[Plane, Plane]:
        """Return, at each node, a warped pattern's local correlation with the keyframe and their valid overlap."""
        means = compute_correlation_means(self._pattern, pattern, clear * self._clear, self.cell)
        product, first, second, overlap = cv2.split(
            gaussian_blur(means, TRACKING.matching.correlation_sigma_px / self.cell)
        )
        return product / np.sqrt(first * second + 1e-6), overlap

    def _search(self, texture: FrameTexture, pattern: Plane, correlation: Plane) -> None:
        """Find tissue that is several pixels from its prediction, as after a tool passes, by coarse-to-fine flow."""
        residual_flow = resize(compute_optical_flow(to_uint8(self._pattern), to_uint8(pattern), "rough"), *self._cells)
        new_correlation = self._correlate(
            *self._warp_to_keyframe(texture, self.positions + self._to_frame_offset(residual_flow))
        )[0]
        better = ((new_correlation - correlation - 0.05) / 0.1).clip(0, 1) * correlation_to_confidence(new_correlation)
        weight = np.maximum(better, correlation_to_confidence(correlation))
        self.positions += self._to_frame_offset(
            self.cuts.weighted_blur(
                residual_flow * (better / (weight + 1e-6))[..., None],
                weight,
                TRACKING.matching.window_sigma_px / self.cell,
            )
        )

    def _compute_agreement(self, correlation: Plane, overlap: Plane) -> Plane:
        """Return the mean match confidence around each node, ignoring what is masked or out of view."""
        is_comparable, sigma = (
            (overlap > 0.5).astype(np.float32),
            TRACKING.redetection.neighbourhood_sigma_px / self.cell,
        )
        return gaussian_blur(correlation_to_confidence(correlation) * is_comparable, sigma) / (
            gaussian_blur(is_comparable, sigma) + 0.1
        )

    def _move_undragged(self, correlation: Plane, overlap: Plane, agreement: Plane) -> None:
        """Set `undragged` to the positions of reliably matched nodes, and move the rest with those.

        A dragged node can still match along a line, but the map around it is then squeezed or sheared.
        """
        options = TRACKING.matching
        offset = self.positions - self.undragged
        roughness = gaussian_blur(
            np.sqrt(squared_length(offset - gaussian_blur(offset, options.broad_sigma_px / self.cell))),
            options.window_sigma_px / self.cell,
        )
        matched = (
            (correlation > options.confident_correlation)
            & (overlap > 0.5)
            & (agreement > TRACKING.redetection.min_agreement)
        )
        matched &= (roughness < TRACKING.redetection.max_roughness_px) | (
            agreement > TRACKING.redetection.confident_agreement
        )
        moved = weighted_blur(offset, matched * self._was_matched, options.window_sigma_px / self.cell)
        self.undragged = np.where(matched[..., None], self.positions, self.undragged + moved)
        self._was_matched = matched.astype(np.float32)

    def _redetect(self, texture: FrameTexture, correlation: Plane, overlap: Plane) -> Bool[np.ndarray, "row col"]:
        """Search for lost nodes from their `undragged` positions, and return a mask of those that jump back."""
        options = TRACKING.matching
        displaced = (
            (correlation < options.confident_correlation)
            & (overlap > 0.5)
            & (squared_length(self.positions - self.undragged) > self._jump_px**2)
        )
        self._redetection_backoff *= options.search_backoff_decay
        if displaced.mean() < TRACKING.redetection.min_lost_fraction + self._redetection_backoff:
            return np.zeros_like(displaced)
        before = self.positions
        self._search_from(self.origins + _broad_median(self.undragged - self.origins), texture, correlation, overlap)
        redetected = squared_length(self.positions - before) > self._jump_px**2
        self._redetection_backoff = (
            0
            if redetected.mean() > TRACKING.redetection.min_lost_fraction
            else options.search_backoff_factor * float(displaced.mean())
        )
        return redetected

    def _search_from(self, start: NodePositions, texture: FrameTexture, correlation: Plane, overlap: Plane) -> None:
        """Search from `start`, and move the nodes that match better there than by their `correlation` now."""
        options = TRACKING.redetection
        flow = compute_optical_flow(
            to_uint8(self._pattern), to_uint8(self._warp_to_keyframe(texture, start)[0]), "rough"
        )
        residual_flow = resize(flow, *self._cells)
        new_correlation, new_overlap = self._correlate(*self._warp_to_keyframe(texture, start + residual_flow))
        positions = start + weighted_blur(
            residual_flow,
            correlation_to_confidence(new_correlation) ** 2 * (new_overlap > 0.5),
            TRACKING.matching.window_sigma_px / self.cell,
        )
        new_correlation, new_overlap = self._correlate(*self._warp_to_keyframe(texture, positions))
        gain = (new_agreement := self._compute_agreement(new_correlation, new_overlap)) - self._compute_agreement(
            correlation, overlap
        )
        better = (gain > options.min_gain) & (new_agreement > options.min_redetected_agreement)
        # Nodes that are still occluded move back with their redetected neighbours.
        accepted = (gaussian_blur(better.astype(np.float32), options.neighbourhood_sigma_px / self.cell) > 0.02) & (
            gain > -0.02
        )
        accepted &= better | (correlation < TRACKING.matching.confident_correlation)
        self.positions = np.where(accepted[..., None], positions, self.positions)

    def _refine(self, pattern: Plane, clear: Plane, confidence: Plane) -> Plane:
        """Take one Lucas-Kanade step at every node, and return each position's precision.

        Where the local pattern says little, that of a wider window decides.
        """
        options = TRACKING.matching
        means = compute_lucas_kanade_means(self._pattern, pattern, cv2.erode(clear * self._clear, None), self.cell)  # type: ignore[call-overload]
        squared_residuals, usable = cv2.split(
            gaussian_blur(means[..., 5:].copy(), options.correlation_sigma_px / self.cell)
        )
        sums = means[..., :5] * (confidence / ((squared_residuals + 1e-4) / (usable + 1e-3) + 0.003))[..., None]
        near = self.cuts.blurred(sums, options.window_sigma_px / self.cell)
        xx, xy, yy, x, y = cv2.split(
            near + options.wide_window_weight * self.cuts.blurred(near, 5 * options.window_sigma_px / self.cell)
        )
        xx, yy = xx + options.damping, yy + options.damping
        determinant = xx * yy - xy * xy
        step = cv2.merge([(yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant])
        self.positions += self._to_frame_offset(step).clip(-2, 2)
        return determinant / (xx + yy) - options.damping / 2

    def _fill_template(self, pattern: Plane, undisturbed: Bool[np.ndarray, "row col"]) -> None:
        """Fill in the pattern that glare or a tool hid in the keyframe. None is replaced: even a slow mean drifts."""
        new = undisturbed & (self._clear < 1)
        self._pattern[new], self._clear[new] = pattern[new], 1

    def _smooth_offsets(self, offset: Flow, sigma: float) -> Flow:
        """Blur the offsets, with a first-order correction at cuts and borders.

        The mean there is of one side only, which would otherwise shrink tissue that has stretched.
        """
        smooth = cv2.split(self.cuts.blurred(cv2.merge([offset, self.origins]), sigma / self.cell))
        return cv2.merge(smooth[:2]) - self._apply_gradients(cv2.merge(smooth[2:]) - self.origins)

    def _to_frame_offset(self, offset: Flow) -> Flow:
        """Convert a small offset from the keyframe's pixels to the current frame's."""
        return offset + self._apply_gradients(offset)

    def _apply_gradients(self, offset: Flow) -> Flow:
        """Return how much the displacement changes over a small offset from each node, to first order."""
        (by_x, by_y), (x, y) = self.gradients, cv2.split(offset)
        return by_x * cv2.merge([x, x]) + by_y * cv2.merge([y, y])


def correlation_to_confidence(correlation: Plane) -> Plane:
    """Map a correlation linearly to a match confidence from 0 to 1."""
    options = TRACKING.matching
    return ((correlation - options.min_correlation) / (options.confident_correlation - options.min_correlation)).clip(
        0, 1
    )


def _broad_median(offset: Flow) -> Flow:
    """Return the median motion within about a sixth of the image."""
    small = cv2.medianBlur(resize(offset, *limit_size(offset.shape, 16)), 5)
    return cv2.resize(cv2.medianBlur(small, 5), offset.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _mismatched_fraction(correlation: Plane, overlap: Plane) -> float:
    return float(((correlation < TRACKING.matching.confident_correlation) & (overlap > 0.5)).mean())


def _crop_box(values: Plane, box: tuple[int, int, int, int], cell: int) -> Plane:
    """Crop `box` from an image, padding with 0 where the last cells extend past it."""
    left, top, across, down = box
    inside = values[top : top + down * cell, left : left + across * cell]
    return np.pad(inside, [(0, down * cell - len(inside)), (0, across * cell - inside.shape[1])])
