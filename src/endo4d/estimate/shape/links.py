"""Match two frames densely into a link: where each node's tissue went, and how much brighter it became.

A node is the centre of a cell of `CELL_PX` x `CELL_PX` pixels. Links are the measurements of the bundle adjustment, and
loop closure uses them too.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.shape.options import SHAPE
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.sampling import Plane, resize, shrink_mask, warp
from endo4d.shared_options import SHARED

CELL_PX = 4
"""The pixels along each side of a node's cell."""


@dataclass(frozen=True, eq=False)
class MatchImage:
    """A frame prepared for matching, at a size whose sides are multiples of `CELL_PX`."""

    planes: Float32[np.ndarray, "row col 3"]
    """Three channels: log grey, log red (NaN where clipped), and 1 on tissue without glare, else 0."""
    contrast: float
    """The typical amplitude of the band-passed log grey."""

    @classmethod
    def of(cls, color: RgbImage, tissue: Bool[np.ndarray, "r c"], size: tuple[int, int]) -> "MatchImage":
        """Prepare a frame for matching at this width and height."""
        options = SHAPE.matching
        small = resize(color.astype(np.float32), *size)
        red, green, blue = cv2.split(small)
        white = np.log(cv2.min(cv2.min(red, green), blue) + 3 * options.dark_offset_levels)
        glare = (white > np.log(SHARED.glare_levels + 3 * options.dark_offset_levels)) | (
            white > cv2.medianBlur(white, 5) + options.highlight_log_ratio
        )
        valid = shrink_mask((resize(tissue.astype(np.float32), *size) > 0.99) & ~glare, 2).astype(np.float32)
        grey = np.log(
            cv2.GaussianBlur(0.3 * red + 0.5 * green + 0.2 * blue, (0, 0), options.fine_sigma_px)
            + options.dark_offset_levels
        )
        texture = _high_pass(grey, valid)
        contrast = 1.5 * float(np.median(np.abs(texture[valid > 0][::7]))) + 1e-3 if valid.any() else 1.0
        log_red = np.where(red < SHARED.clipped_levels, np.log(red + 1), np.float32(np.nan))
        return cls(cv2.merge([grey, log_red, valid]), contrast)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        return self.planes.shape[1], len(self.planes)

    @property
    def grid(self) -> tuple[int, int]:
        """The width and height in nodes."""
        return self.size[0] // CELL_PX, self.size[1] // CELL_PX


@dataclass(frozen=True, eq=False)
class Link:
    """A dense match from one frame to another, with a value at each node of the first."""

    flow: Flow
    """The displacement to the other frame, in pixels."""
    precision: Float32[np.ndarray, "row col 3"]
    """The flow's inverse covariance as xx, xy and yy, in 1 / pixels squared. An edge constrains one direction only."""
    confidence: Plane
    """The confidence in the match, from 0 to 1, by the local correlation of the two frames."""
    log_brightness_ratio: Plane
    """The log of the tissue's brightness in the other frame over that in this one; NaN where unknown."""


def match_frames(
    source: MatchImage, target: MatchImage, guess: Flow, visible: Bool[np.ndarray, "r c"] | None = None
) -> Link:
    """Match `source` to `target`, starting from `guess`, a flow on the grid of nodes.

    The target is first warped back by the guess, so a long baseline matches like a short one. Optical flow finds the
    rest, and one Lucas-Kanade step refines it and gives its precision. Nodes outside `visible` are not matched.
    """
    options = SHAPE.matching
    grid, textures = source.grid, _extract_textures(source, _warp_back(target, guess))
    first, second = (cv2.convertScaleAbs(each, None, 127, 128) for each in textures[:2])
    residual_flow = resize(compute_optical_flow(first, second, "quick"), *grid)
    flow = residual_flow + warp(guess, residual_flow / CELL_PX)
    warped = _warp_back(target, flow)
    first, second, valid = _extract_textures(source, warped)
    if visible is not None:
        valid *= cv2.resize(visible.astype(np.float32), source.size) > 0.99
    valid = cv2.erode(valid, None)  # type: ignore[call-overload]
    (ax, ay), (bx, by) = (
        [cv2.Sobel(each, -1, dx, 1 - dx, scale=1 / 8) * valid for dx in (1, 0)] for each in (first, second)
    )
    residual = (first - second) * valid

    def local_means(sigma: float, *planes: Plane) -> list[Plane]:
        return [cv2.GaussianBlur(resize(plane, *grid), (0, 0), sigma) for plane in planes]

    product, squared_error, overlap = local_means(
        options.correlation_sigma_cells, first * second * valid, residual * residual, valid
    )
    confidence = (
        (product / (product + squared_error / 2 + 1e-6) - options.zero_confidence_correlation)
        / (options.full_confidence_correlation - options.zero_confidence_correlation)
    ).clip(0, 1)
    weight = (
        options.independent_samples_per_cell
        * confidence
        / (squared_error / (overlap + 1e-3) + (options.min_noise_fraction / 2) ** 2)
    )
    # The structure tensor multiplies one image's gradients with the other's, so that their noise averages out.
    xx, xy, yy, x, y = (
        weight * each
        for each in local_means(
            options.window_sigma_cells, ax * bx, ax * by + ay * bx, ay * by, (ax + bx) * residual, (ay + by) * residual
        )
    )
    xx, xy, yy = _clip_negative_eigenvalues(xx, xy / 2, yy)
    damping = 0.05 * (xx + yy) + 0.05
    denominator = 2 * ((xx + damping) * (yy + damping) - xy * xy)
    step = cv2.merge([((yy + damping) * x - xy * y) / denominator, ((xx + damping) * y - xy * x) / denominator]).clip(
        -2, 2
    )
    zoom = _estimate_local_zoom(flow)
    usable = resize(valid, *grid)
    log_brightness_ratio = np.where(
        usable > 0.99, resize(warped[..., 1] - source.planes[..., 1], *grid), np.float32(np.nan)
    )
    precision = cv2.merge([xx, xy, yy]) * ((usable > 0.3) / zoom**2)[..., None]
    return Link(flow + step * zoom[..., None], precision, confidence * (usable > 0.3), log_brightness_ratio)


def _warp_back(image: MatchImage, flow: Flow) -> Float32[np.ndarray, "row col 3"]:
    dense_flow = cv2.resize(flow, image.size)
    rows, columns = (
        np.arange(len(dense_flow), dtype=np.float32)[:, None],
        np.arange(dense_flow.shape[1], dtype=np.float32),
    )
    return cv2.remap(image.planes, columns + dense_flow[..., 0], rows + dense_flow[..., 1], cv2.INTER_LINEAR)


def _extract_textures(source: MatchImage, warped: Float32[np.ndarray, "row col 3"]) -> tuple[Plane, Plane, Plane]:
    """Return both frames' band-passed textures, and the mask of pixels that are valid in both.

    Both are filtered after the warp and over the same pixels, so that a zoom or a border changes them alike.
    """
    valid = source.planes[..., 2] * (warped[..., 2] > 0.99)
    first, second = (
        np.tanh(_high_pass(each[..., 0], valid) / (2 * source.contrast)) for each in (source.planes, warped)
    )
    return first, second, valid


def _high_pass(grey: Plane, valid: Plane) -> Plane:
    """Subtract the local mean of the valid pixels."""
    return (
        grey
        - gaussian_blur(grey * valid, SHAPE.matching.coarse_sigma_px)
        / (gaussian_blur(valid, SHAPE.matching.coarse_sigma_px) + 1e-6)
    ) * valid


def _clip_negative_eigenvalues(xx: Plane, xy: Plane, yy: Plane) -> tuple[Plane, Plane, Plane]:
    """Return the nearest positive semi-definite 2x2 matrices."""
    middle, radius = (xx + yy) / 2, np.sqrt(((xx - yy) / 2) ** 2 + xy * xy) + 1e-9
    larger, smaller = (middle + radius).clip(0), (middle - radius).clip(0)
    scale = (larger - smaller) / (2 * radius)
    return (larger + smaller) / 2 + scale * (xx - middle), scale * xy, (larger + smaller) / 2 + scale * (yy - middle)


def _estimate_local_zoom(flow: Flow) -> Plane:
    """Return the local magnification from one frame to the other, by the flow's divergence."""
    half_divergence = np.add(
        *(cv2.Sobel(flow[..., axis], -1, 1 - axis, axis, scale=1 / 16 / CELL_PX) for axis in (0, 1))
    )
    return (1 + gaussian_blur(half_divergence, 2)).clip(0.5, 2)
