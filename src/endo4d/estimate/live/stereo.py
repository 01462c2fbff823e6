"""Disparity in a few milliseconds: matched on a coarse grid, and refined on the images."""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from endo4d.backends.cpu.diffusion import diffused
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.stereo import row_offsets, semi_global, textured_tissue
from endo4d.estimate.live.steps import FrameStep
from endo4d.estimate.tracks.texture import Plane
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.robust import robust_fit
from endo4d.imaging.sampling import fill, resize, warp

Grey = UInt8[np.ndarray, "row col"]

_MATCH_EVERY, _CHECK_EVERY, _SEARCH_EVERY = 4, 12, 48  # frames; in the others, the last disparity is refined
_TURN = 2  # of each such round; tools are looked for in its first frame
_CHECKS, _SAMPLE_EVERY = 8, 9  # tables, pixels
_SLIPPED = 0.8  # of the confidence that it had when it was matched: below this, it is matched again at once
_ENOUGH = 0.3  # of the grid: if less matches, the next frame searches every disparity
_POOLED, _WIDE, _JUDGED_OVER = 2.5, 8.0, (7, 7)  # grid samples
_WIDE_SHARE, _LEAST_NOISE = 0.15, 0.5
_STEP, _MOST_STEP = 1.0, 2.0  # pixels: between samples on two layers; of one refinement
_EDGE, _SPECK = 3, np.ones((5, 5), np.uint8)  # samples: of the right eye, which say little; a match too small to trust
_GLARE, _BLACK = 235, 12
_ROW_NOISE = 0.25  # pixels
_LEAST_CHANGE, _MOST_LEAD = 0.6, 4  # frames
_LEAST_SPEED, _CLEARLY = 0.25, 0.85  # pixels a frame; the share of the rows' mismatch that a lead may leave


@dataclass(frozen=True, eq=False)
class Matched:
    """On the grid."""

    disparity: Plane
    """In pixels of the images."""
    confidence: Plane
    """From 0, unknown, to 1."""


class LiveStereo:
    """It also follows how far the right eye lies from the left's rows and instants; see `depth/eye_offsets.py`."""

    def __init__(self, grid: tuple[int, int], lead: float | None, is_swapped: bool = False) -> None:
        """If the eyes are swapped, disparities are negative."""
        self._is_swapped = is_swapped
        self._grid, self._finds_lead, self.lead = grid, lead is None, lead or 0.0
        self._rights: deque[Grey] = deque(maxlen=int(max(_MOST_LEAD, self.lead)) + 2)
        self._tables: deque[Float[np.ndarray, "n 5"]] = deque(maxlen=_CHECKS)
        self._plane = np.zeros(3)
        """The step down to the right eye, as factors of 1, x and y."""
        self._range: tuple[int, int] | None = None
        self._last: tuple[Plane, Plane, float] | None = None
        self._count = 0

    def offsets(self, width: int, height: int) -> EyeOffsets:
        """As known so far, for images of this size."""
        middle = self._plane @ (1, (width - 1) / 2, (height - 1) / 2)
        return EyeOffsets(
            round(self.lead, 2), 0.0, float(middle / width), (float(self._plane[1]), float(self._plane[2]))
        )

    def match(self, left: RgbImage, right: RgbImage, step: FrameStep | None, frames: int) -> Matched:
        """`step` spans so many `frames` of the source."""
        if step is None and (plane := row_offsets(left, right)) is not None:
            self._plane = np.roll(plane, 1)
        if step is None or frames > 1:
            self._rights.clear()
        self._rights.append(cv2.extractChannel(right, 1))
        ours, ago = cv2.extractChannel(left, 1), int(np.clip(round(self.lead), 0, len(self._rights) - 1))
        speed = step.flow / np.float32(frames) if step else np.zeros((*ours.shape, 2), np.float32)
        aside = speed * np.float32(self.lead - ago)
        rows, columns = (np.arange(count, dtype=np.float32) for count in ours.shape)
        offset, by_x, by_y = self._plane.tolist()
        aside[..., 1] += (offset + by_y * rows)[:, None] + by_x * columns
        theirs = warp(self._rights[-1 - ago], aside)

        small = resize(left, *self._grid)
        red, green, blue = cv2.split(small)
        refined = None
        if step and self._last and frames == 1 and self._count % _MATCH_EVERY != _TURN:
            before, matched, usual = self._last
            start, matched = cv2.split(step.carried(cv2.merge([before, matched])))
            refined = _refined(ours, theirs, start)
            refined = refined if refined[1].mean() > _SLIPPED * usual else None
        if refined is None:
            coarse, matched = self._coarse(green, resize(theirs, *self._grid))
            refined = _refined(ours, theirs, fill(coarse * np.float32(len(ours[0]) / self._grid[0]), matched > 0))
            usual = float(refined[1].mean())
        disparity, likeness = refined
        self._last = disparity, matched, usual
        usable = (cv2.min(cv2.min(red, green), blue) < _GLARE) & (cv2.max(red, green) > _BLACK)
        confidence = likeness.clip(0, 1) ** 2 * ((matched > 0.5) & usable)
        self._count += 1
        if step and self._count % (_CHECK_EVERY if len(self._tables) == _CHECKS else _MATCH_EVERY) == _TURN:
            self._check(ours, warp(theirs, _to_the_right(disparity, ours.shape)), confidence, speed, aside)
        return Matched(disparity, confidence)

    def _coarse(self, left: Grey, right: Grey) -> tuple[Plane, Plane]:
        if not self._is_swapped:
            return self._search(left, right)
        disparity, matched = self._search(left[:, ::-1], right[:, ::-1])
        return -disparity[:, ::-1], matched[:, ::-1].copy()

    def _search(self, left: Grey, right: Grey) -> tuple[Plane, Plane]:
        width = left.shape[1]
        everywhere = -width // 8, width // 3
        found = semi_global(
            left, right, *(self._range if self._range and self._count % _SEARCH_EVERY != _TURN else everywhere)
        )
        matched, self._range = np.isfinite(found), None
        matched &= np.arange(width) >= found + _EDGE
        matched = cv2.morphologyEx(matched.view(np.uint8), cv2.MORPH_OPEN, _SPECK) > 0
        if matched.mean() > _ENOUGH:
            low, high = np.percentile(found[::2, ::2][matched[::2, ::2]], [1, 99])
            self._range = int(low) - 3, int(high) + 3
        return np.nan_to_num(found), matched.astype(np.float32)

    def _check(self, left: Grey, right: Grey, confidence: Plane, speed: Flow, aside: Flow) -> None:
        """`right` lies on the left's pixels, so a step up or down that is left is the rig's error, or a lead's."""
        sure = (resize(confidence, *left.shape[::-1]) > 0).astype(np.float32)
        rows, columns = _SAMPLE_EVERY * np.array(
            textured_tissue(left, sure)[::_SAMPLE_EVERY, ::_SAMPLE_EVERY].nonzero()
        )
        if len(rows) < 20:
            return
        ago = int(np.clip(round(self.lead), 0, len(self._rights) - 1))
        down = optical_flow(left, right, "rough")[rows, columns, 1] + aside[rows, columns, 1]
        speeds = speed[rows, columns, 1]
        self._tables.append(np.column_stack([np.ones(len(rows)), columns, rows, speeds, down + ago * speeds]))
        table = np.concatenate(self._tables)
        self._plane, mismatch = robust_fit(table[:, :3], table[:, 4] - self.lead * table[:, 3], _ROW_NOISE)
        if not (self._finds_lead and len(self._tables) > 1 and table[:, 3].std() > _LEAST_SPEED):
            return
        (*plane, lead), left_over = robust_fit(table[:, :4], table[:, 4], _ROW_NOISE)
        if left_over < _CLEARLY * mismatch and abs(lead - self.lead) > _LEAST_CHANGE and abs(lead) < _MOST_LEAD:
            self._plane, self.lead = np.array(plane), round(2 * lead) / 2


def _to_the_right(disparity: Plane, shape: tuple[int, ...]) -> Flow:
    flow = np.zeros((*shape, 2), np.float32)
    flow[..., 0] = cv2.resize(-disparity, shape[::-1])
    return flow


def _refined(left: Grey, right: Grey, disparity: Plane) -> tuple[Plane, Plane]:
    """A Lucas-Kanade step, pooled further where the pattern is weak, but across no step; and the eyes' likeness."""
    ours, theirs = (_detail(eye) for eye in (left, right))
    slope = cv2.Sobel(ours, cv2.CV_32F, 1, 0, scale=1 / 8)

    def on_grid(values: Plane) -> Plane:
        return resize(values, *disparity.shape[::-1])

    disparity = cv2.medianBlur(disparity, 5)
    strength, power = on_grid(slope * slope), cv2.blur(on_grid(ours * ours), _JUDGED_OVER) + np.float32(0.3)
    links = [1 / (1 + np.square(np.square(np.diff(disparity, axis=axis) / np.float32(_STEP)))) for axis in (1, 0)]
    seen = warp(theirs, _to_the_right(disparity, left.shape))
    miss = seen - ours
    unlike = cv2.blur(on_grid(miss * miss), _JUDGED_OVER)
    weight = 1 / (unlike + np.float32(_LEAST_NOISE))
    pull = on_grid(slope * miss).clip(-_MOST_STEP * strength, _MOST_STEP * strength)
    sums = np.stack([(strength * disparity + pull) * weight, strength * weight])
    near = diffused(sums, *(each * np.float32(_POOLED**2 / 4) for each in links))
    total, share = near + _WIDE_SHARE * diffused(near, *(each * np.float32(_WIDE**2 / 4) for each in links))
    disparity = (total + np.float32(1e-4) * disparity) / (share + np.float32(1e-4))
    return disparity, 1 - (unlike + np.float32(0.3)) / (power + cv2.blur(on_grid(seen * seen), _JUDGED_OVER))


def _detail(grey: Grey) -> Plane:
    """Capped, so that glare does not outweigh texture."""
    values = grey.astype(np.float32)
    return (cv2.GaussianBlur(values, (3, 3), 0) - cv2.blur(values, (9, 9))).clip(-6, 6)
