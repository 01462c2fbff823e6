"""A key frame: the tissue's pattern as it was first seen, and where each piece of it is now.

Each new frame is warped back onto it, and what is left between the two corrects the map. So errors do not add up.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.cpu.matching import likeness_means, step_means
from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.redetection import REDETECTION
from endo4d.estimate.tracks.texture import FrameTexture, Plane, as_bytes, blurred, spread, squared_length
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.sampling import pixel_grid, resize, sample, size_within

Places = Float32[np.ndarray, "row col 2"]
"""(x, y) in a frame's pixels."""

_WINDOW = 8.0  # pixels: the sigma over which the pattern is matched
_JUDGED_OVER = 8.0  # and over which it must look alike
_UNLIKE, _ALIKE = 0.3, 0.7  # correlations
_BROAD = 16.0  # pixels: finer motion than this may be noise
_SLOPES_OVER = 12.0  # pixels
_RELAX = 0.6  # of the map's roughness, which each frame takes away before it is matched
_WIDE_SHARE = 0.05
_DAMPING = 0.002
_SEARCH_ABOVE = 0.02  # the share of the pattern that must mismatch before it is searched for
_VAIN_MARGIN, _VAIN_FADES = 1.5, 0.88  # tissue that has changed for good is searched for only every few frames


@dataclass(frozen=True, eq=False)
class Match:
    """How a frame compares with a key frame, at each node."""

    likeness: Plane
    """The local correlation."""
    overlap: Plane
    """The share of the pixels round it that are clear in both."""
    agreement: Plane
    """The mean trust of the nodes round it."""
    precision: Plane
    """Of the node's place, in 1 / pixels squared."""
    undisturbed: Plane
    refound: Bool[np.ndarray, "row col"]
    """The nodes that had been dragged away, and are now put back."""


class KeyFrame:
    """It has a node in the middle of each cell of a box in its frame."""

    def __init__(self, texture: FrameTexture, box: tuple[int, int, int, int], cell: int) -> None:
        """`box` is the first column and row in pixels, and then the count of cells across and down."""
        left, top, across, down = box
        self.cell, self._cells, self._size = cell, (across, down), (across * cell, down * cell)
        self._corner = left, top
        self.home: Places = cell * pixel_grid(across, down) + np.array([left, top], np.float32) + (cell - 1) / 2
        self.places: Places = self.home.copy()
        self.undragged: Places = self.home.copy()
        """See `redetection.py`."""
        self._was_matched = np.ones((down, across), np.float32)
        self._jump_px = REDETECTION.min_jump * max(texture.pattern.shape)
        self.cuts = Cuts.none((down, across))
        self.slopes = np.zeros_like(self.home), np.zeros_like(self.home)
        """Of the shift from `home`, broadly, by x and by y."""
        self._covered: Plane | None = None
        self._searched_in_vain = self._astray_in_vain = 0.0
        self._pattern, self._clear = (_cut_out(each, box, cell) for each in (texture.pattern, texture.clear))

    def move(self, step: Flow, relaxed: Plane | None) -> None:
        """By each node's predicted step. Where it is `relaxed`, the map is smoothed, so that noise cannot gather."""
        if relaxed is None:
            self.places = self.places + step
            return
        shift = self.places + step - self.home
        self.slopes = self.cuts.slopes(shift / np.float32(self.cell), _SLOPES_OVER / self.cell)
        self.places = self.home + shift + _RELAX * relaxed[..., None] * (self._smoothed(shift, _WINDOW) - shift)

    def looks_alike(self, texture: FrameTexture, which: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, "row col"]:
        """Where these nodes, judged by their own pixels alone, plainly show their pattern."""
        self._covered = self._per_pixel(~which)
        likeness, overlap = self._compared(*self._warped(texture, self.places))
        return (likeness > _ALIKE) & (overlap > 0.4)

    def align(
        self,
        texture: FrameTexture,
        covered: Bool[np.ndarray, "row col"],
        at_tear: Bool[np.ndarray, "row col"],
    ) -> Match:
        """Correct `places` by this frame, in which other tissue hides the `covered` nodes.

        The match is judged before its last correction, which is small.
        """
        self._covered = self._per_pixel(covered) if covered.any() else None
        pattern, clear = self._warped(texture, self.places)
        likeness, overlap = self._compared(pattern, clear)
        if (refound := self._redetect(texture, likeness, overlap)).any():
            pattern, clear = self._warped(texture, self.places)
            likeness, overlap = self._compared(pattern, clear)
        mismatched = _mismatched(likeness, overlap)
        self._searched_in_vain *= _VAIN_FADES
        if mismatched > _SEARCH_ABOVE + self._searched_in_vain or at_tear.any():
            self._search(texture, pattern, likeness)
            pattern, clear = self._warped(texture, self.places)
            likeness, overlap = self._compared(pattern, clear)
            self._searched_in_vain = _VAIN_MARGIN * _mismatched(likeness, overlap)
        self._refine(pattern, clear, trust_in(likeness))
        pattern, clear = self._warped(texture, self.places)
        likeness, overlap = self._compared(pattern, clear)
        precision = self._refine(pattern, clear, trust_in(likeness))
        calm = self._per_pixel(sample(texture.undisturbed, self.places.reshape(-1, 2)).reshape(covered.shape) > 0.9)
        undisturbed = calm * clear > 0.9
        if self._covered is not None:
            undisturbed &= self._covered == 0
        self._learn(pattern, undisturbed)
        self._move_undragged(likeness, overlap, agreement := self._agreement(likeness, overlap))
        calm = resize(undisturbed.astype(np.float32), *self._cells)
        return Match(likeness, overlap, agreement, precision, calm, refound)

    def denoised(self, variance: Plane) -> Places:
        """`places`, with fine detail kept as far as it stands above this variance of their noise (a Wiener filter)."""
        detail = self.places - self.home
        detail -= self._smoothed(detail, _BROAD)
        detail -= self.cuts.blurred(detail, _BROAD / self.cell)  # takes more of the broad motion out
        power, noise = (blurred(each, _BROAD / self.cell) for each in (squared_length(detail), variance))
        return self.places - detail * np.minimum(noise / (power + 1e-9), 1)[..., None]

    def stretch(self) -> Plane:
        """The area that each cell covers now, against its own."""
        (xx, yx), (xy, yy) = (cv2.split(slope) for slope in self.slopes)
        return (1 + xx) * (1 + yy) - xy * yx

    def _warped(self, texture: FrameTexture, places: Places) -> tuple[Plane, Plane]:
        shifts = cv2.resize(cv2.add(places - self.home, (*self._corner, 0, 0)), self._size)
        how = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        pattern = cv2.remap(texture.clear_pattern, shifts, None, how, None, cv2.BORDER_CONSTANT, (np.nan,))
        clear = ~np.isnan(pattern) if self._covered is None else ~np.isnan(pattern) & (self._covered < 0.1)
        return cv2.patchNaNs(pattern), clear.astype(np.float32)

    def _per_pixel(self, nodes: Bool[np.ndarray, "row col"]) -> Plane:
        return cv2.resize(nodes.astype(np.float32), self._size)

    def _compared(self, pattern: Plane, clear: Plane) -> tuple[Plane, Plane]:
        means = likeness_means(self._pattern, pattern, clear * self._clear, self.cell)
        product, first, second, overlap = cv2.split(blurred(means, _JUDGED_OVER / self.cell))
        return product / np.sqrt(first * second + 1e-6), overlap

    def _search(self, texture: FrameTexture, pattern: Plane, likeness: Plane) -> None:
        """Coarse-to-fine flow finds tissue that is several pixels from where it was expected, as after a tool."""
        rest = resize(optical_flow(as_bytes(self._pattern), as_bytes(pattern), "rough"), *self._cells)
        found = self._compared(*self._warped(texture, self.places + self._in_frame(rest)))[0]
        better = ((found - likeness - 0.05) / 0.1).clip(0, 1) * trust_in(found)
        weight = np.maximum(better, trust_in(likeness))
        self.places += self._in_frame(
            self.cuts.spread(rest * (better / (weight + 1e-6))[..., None], weight, _WINDOW / self.cell)
        )

    def _agreement(self, likeness: Plane, overlap: Plane) -> Plane:
        """Return the mean trust round each node. What is masked or out of view has no say."""
        judged, sigma = (overlap > 0.5).astype(np.float32), REDETECTION.neighbourhood_px / self.cell
        return blurred(trust_in(likeness) * judged, sigma) / (blurred(judged, sigma) + 0.1)

    def _move_undragged(self, likeness: Plane, overlap: Plane, agreed: Plane) -> None:
        """A dragged node can still match along a line, but the map round it is then squeezed or sheared."""
        shift = self.places - self.undragged
        roughness = blurred(np.sqrt(squared_length(shift - blurred(shift, _BROAD / self.cell))), _WINDOW / self.cell)
        matched = (likeness > _ALIKE) & (overlap > 0.5) & (agreed > REDETECTION.min_agreement)
        matched &= (roughness < REDETECTION.max_roughness_px) | (agreed > REDETECTION.sure_agreement)
        moved = spread(shift, matched * self._was_matched, _WINDOW / self.cell)
        self.undragged = np.where(matched[..., None], self.places, self.undragged + moved)
        self._was_matched = matched.astype(np.float32)

    def _redetect(self, texture: FrameTexture, likeness: Plane, overlap: Plane) -> Bool[np.ndarray, "row col"]:
        """Search from the undragged places, take those that match better, and return the nodes that leap."""
        astray = (
            (likeness < _ALIKE) & (overlap > 0.5) & (squared_length(self.places - self.undragged) > self._jump_px**2)
        )
        self._astray_in_vain *= _VAIN_FADES
        if astray.mean() < REDETECTION.min_lost_share + self._astray_in_vain:
            return np.zeros_like(astray)
        before, shift = self.places, self.undragged - self.home
        for start in self._smoothed(shift, _WINDOW), _broad_median(shift):
            likeness, overlap = self._search_from(self.home + start, texture, likeness, overlap)
        refound = squared_length(self.places - before) > self._jump_px**2
        self._astray_in_vain = 0 if refound.mean() > REDETECTION.min_lost_share else _VAIN_MARGIN * float(astray.mean())
        return refound

    def _search_from(
        self, start: Places, texture: FrameTexture, likeness: Plane, overlap: Plane
    ) -> tuple[Plane, Plane]:
        flow = optical_flow(as_bytes(self._pattern), as_bytes(self._warped(texture, start)[0]), "rough")
        rest = resize(flow, *self._cells)
        found, judged = self._compared(*self._warped(texture, start + rest))
        places = start + spread(rest, trust_in(found) ** 2 * (judged > 0.5), _WINDOW / self.cell)
        found, judged = self._compared(*self._warped(texture, places))
        gain = (agreed := self._agreement(found, judged)) - self._agreement(likeness, overlap)
        better = (gain > REDETECTION.min_gain) & (agreed > REDETECTION.min_refound_agreement)
        # Nodes that are still covered go back with the neighbours that were found.
        taken = (blurred(better.astype(np.float32), REDETECTION.neighbourhood_px / self.cell) > 0.02) & (gain > -0.02)
        taken &= better | (likeness < _ALIKE)
        self.places = np.where(taken[..., None], places, self.places)
        return np.where(taken, found, likeness), np.where(taken, judged, overlap)

    def _refine(self, pattern: Plane, clear: Plane, trust: Plane) -> Plane:
        """One Lucas-Kanade step at every node. Where the pattern says little, that of a wider window decides."""
        means = step_means(self._pattern, pattern, cv2.erode(clear * self._clear, None), self.cell)  # type: ignore[call-overload]
        misses, usable = cv2.split(blurred(means[..., 5:].copy(), _JUDGED_OVER / self.cell))
        sums = means[..., :5] * (trust / ((misses + 1e-4) / (usable + 1e-3) + 0.003))[..., None]
        near = self.cuts.blurred(sums, _WINDOW / self.cell)
        xx, xy, yy, x, y = cv2.split(near + _WIDE_SHARE * self.cuts.blurred(near, 5 * _WINDOW / self.cell))
        xx, yy = xx + _DAMPING, yy + _DAMPING
        area = xx * yy - xy * xy
        self.places += self._in_frame(np.dstack([yy * x - xy * y, xx * y - xy * x]) / area[..., None]).clip(-2, 2)
        return area / (xx + yy) - _DAMPING / 2

    def _learn(self, pattern: Plane, undisturbed: Bool[np.ndarray, "row col"]) -> None:
        """Fill in what glare or a tool hid at first. Nothing is ever replaced: even a slow mean would drift."""
        new = undisturbed & (self._clear < 1)
        self._pattern[new], self._clear[new] = pattern[new], 1

    def _smoothed(self, shift: Flow, sigma: float) -> Flow:
        """At a cut or a border the mean is of one side only, which would shrink tissue that has stretched."""
        smooth = self.cuts.blurred(np.dstack([shift, self.home]), sigma / self.cell)
        aside = smooth[..., 2:] - self.home
        return smooth[..., :2] - self.slopes[0] * aside[..., :1] - self.slopes[1] * aside[..., 1:]

    def _in_frame(self, shift: Flow) -> Flow:
        """A small shift in the key frame's pixels, as one in the current frame's."""
        by_x, by_y = self.slopes
        return shift + by_x * shift[..., :1] + by_y * shift[..., 1:]


def trust_in(likeness: Plane) -> Plane:
    """From 0 to 1."""
    return ((likeness - _UNLIKE) / (_ALIKE - _UNLIKE)).clip(0, 1)


def _broad_median(shift: Flow) -> Flow:
    """Return the motion of most of the tissue within a sixth of the image."""
    small = cv2.medianBlur(resize(shift, *size_within(shift.shape, 16)), 5)
    return cv2.resize(cv2.medianBlur(small, 5), shift.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _mismatched(likeness: Plane, overlap: Plane) -> float:
    return float(((likeness < _ALIKE) & (overlap > 0.5)).mean())


def _cut_out(values: Plane, box: tuple[int, int, int, int], cell: int) -> Plane:
    """With 0 where the last cells reach past the image."""
    left, top, across, down = box
    inside = values[top : top + down * cell, left : left + across * cell]
    return np.pad(inside, [(0, down * cell - len(inside)), (0, across * cell - inside.shape[1])])
