"""Where the tissue of one frame lies in another, and how much brighter it is there."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.sampling import resize, shrink_mask, warp

CELL = 4
"""Pixels along each side of a node's cell."""

_FINE, _COARSE = 0.7, 4.0  # pixels: the band that is matched
_DARK, _GLARE, _CLIPPED = 8.0, 200, 250  # grey levels
_SPARKLE = 0.25  # the log of how much whiter than its surroundings a highlight is
_WINDOW, _JUDGED_OVER = 0.8, 2.0  # cells
_UNLIKE, _ALIKE = 0.25, 0.7  # correlations
_INDEPENDENT = 3.0  # samples of the band in a cell
_LEAST_NOISE = 0.1  # of the pattern's usual contrast


@dataclass(frozen=True, eq=False)
class Look:
    """A frame, at a size whose sides are multiples of `CELL`."""

    planes: Float32[np.ndarray, "row col 3"]
    """The log of its grey and of its red, and 1 where tissue shows itself, without glare."""
    contrast: float
    """The usual size of its pattern."""

    @classmethod
    def of(cls, color: RgbImage, tissue: Bool[np.ndarray, "r c"], size: tuple[int, int]) -> "Look":
        small = resize(color.astype(np.float32), *size)
        red, green, blue = cv2.split(small)
        white = np.log(cv2.min(cv2.min(red, green), blue) + 3 * _DARK)
        glare = (white > np.log(_GLARE + 3 * _DARK)) | (white > cv2.medianBlur(white, 5) + _SPARKLE)
        clear = shrink_mask((resize(tissue.astype(np.float32), *size) > 0.99) & ~glare, 2).astype(np.float32)
        grey = np.log(cv2.GaussianBlur(0.3 * red + 0.5 * green + 0.2 * blue, (0, 0), _FINE) + _DARK)
        pattern = _band(grey, clear)
        contrast = 1.5 * float(np.median(np.abs(pattern[clear > 0][::7]))) + 1e-3 if clear.any() else 1.0
        lit = np.where(red < _CLIPPED, np.log(red + 1), np.float32(np.nan))
        return cls(cv2.merge([grey, lit, clear]), contrast)

    @property
    def size(self) -> tuple[int, int]:
        return self.planes.shape[1], len(self.planes)

    @property
    def grid(self) -> tuple[int, int]:
        return self.size[0] // CELL, self.size[1] // CELL


@dataclass(frozen=True, eq=False)
class Link:
    """At each node of one frame."""

    flow: Flow
    """In pixels."""
    precision: Float32[np.ndarray, "row col 3"]
    """Of the flow: xx, xy and yy, in 1 / pixels squared. An edge gives it in one direction only."""
    trust: Plane
    """From 0 to 1: how alike the two look."""
    brighter: Plane
    """The log of the ratio; NaN where it is unknown."""


def linked(ours: Look, theirs: Look, guess: Flow, visible: Bool[np.ndarray, "r c"] | None = None) -> Link:
    """`guess` is on the grid. The other frame is warped back by it, so a long baseline matches as a short one."""
    grid, patterns = ours.grid, _patterns(ours, _warped(theirs, guess))
    first, second = (cv2.convertScaleAbs(each, None, 127, 128) for each in patterns[:2])
    rest = resize(optical_flow(first, second, "quick"), *grid)
    flow = rest + warp(guess, rest / CELL)
    there = _warped(theirs, flow)
    first, second, clear = _patterns(ours, there)
    if visible is not None:
        clear *= cv2.resize(visible.astype(np.float32), ours.size) > 0.99
    clear = cv2.erode(clear, None)  # type: ignore[call-overload]
    (ax, ay), (bx, by) = (
        [cv2.Sobel(each, -1, dx, 1 - dx, scale=1 / 8) * clear for dx in (1, 0)] for each in (first, second)
    )
    miss = (first - second) * clear

    def means(sigma: float, *planes: Plane) -> list[Plane]:
        return [cv2.GaussianBlur(resize(plane, *grid), (0, 0), sigma) for plane in planes]

    product, misses, overlap = means(_JUDGED_OVER, first * second * clear, miss * miss, clear)
    trust = ((product / (product + misses / 2 + 1e-6) - _UNLIKE) / (_ALIKE - _UNLIKE)).clip(0, 1)
    weight = _INDEPENDENT * trust / (misses / (overlap + 1e-3) + (_LEAST_NOISE / 2) ** 2)
    # Of one image's slopes with the other's, in which noise counts for nothing.
    xx, xy, yy, x, y = (
        weight * each
        for each in means(_WINDOW, ax * bx, ax * by + ay * bx, ay * by, (ax + bx) * miss, (ay + by) * miss)
    )
    xx, xy, yy = _definite(xx, xy / 2, yy)
    damping = 0.05 * (xx + yy) + 0.05
    area = 2 * ((xx + damping) * (yy + damping) - xy * xy)
    step = cv2.merge([((yy + damping) * x - xy * y) / area, ((xx + damping) * y - xy * x) / area]).clip(-2, 2)
    zoom = _zoom(flow)
    usable = resize(clear, *grid)
    brighter = np.where(usable > 0.99, resize(there[..., 1] - ours.planes[..., 1], *grid), np.float32(np.nan))
    precision = cv2.merge([xx, xy, yy]) * ((usable > 0.3) / zoom**2)[..., None]
    return Link(flow + step * zoom[..., None], precision, trust * (usable > 0.3), brighter)


def _warped(look: Look, flow: Flow) -> Float32[np.ndarray, "row col 3"]:
    shift = cv2.resize(flow, look.size)
    rows, columns = np.arange(len(shift), dtype=np.float32)[:, None], np.arange(shift.shape[1], dtype=np.float32)
    return cv2.remap(look.planes, columns + shift[..., 0], rows + shift[..., 1], cv2.INTER_LINEAR)


def _patterns(ours: Look, there: Float32[np.ndarray, "row col 3"]) -> tuple[Plane, Plane, Plane]:
    """Both are filtered after the warp and over the same pixels, so that a zoom or a border changes them alike."""
    clear = ours.planes[..., 2] * (there[..., 2] > 0.99)
    first, second = (np.tanh(_band(each[..., 0], clear) / (2 * ours.contrast)) for each in (ours.planes, there))
    return first, second, clear


def _band(grey: Plane, clear: Plane) -> Plane:
    return (grey - blurred(grey * clear, _COARSE) / (blurred(clear, _COARSE) + 1e-6)) * clear


def _definite(xx: Plane, xy: Plane, yy: Plane) -> tuple[Plane, Plane, Plane]:
    """Without negative eigenvalues."""
    middle, reach = (xx + yy) / 2, np.sqrt(((xx - yy) / 2) ** 2 + xy * xy) + 1e-9
    most, least = (middle + reach).clip(0), (middle - reach).clip(0)
    share = (most - least) / (2 * reach)
    return (most + least) / 2 + share * (xx - middle), share * xy, (most + least) / 2 + share * (yy - middle)


def _zoom(flow: Flow) -> Plane:
    swelling = np.add(*(cv2.Sobel(flow[..., axis], -1, 1 - axis, axis, scale=1 / 16 / CELL) for axis in (0, 1)))
    return (1 + blurred(swelling, 2)).clip(0.5, 2)
