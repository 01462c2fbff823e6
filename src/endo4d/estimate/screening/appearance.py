"""Statistics of a frame's appearance, the faults that they reveal, and how well one frame matches another.

Nearly all of it works on thumbnails. The survey of a recording and live screening both use it.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8

from endo4d.estimate.screening.options import SCREENING
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.robust import median, percentile
from endo4d.imaging.sampling import limit_size, resize, warp
from endo4d.shared_options import SHARED

COVERED, SMOKE, NO_TISSUE = "the lens is covered", "smoke or fog", "no tissue in view, as outside the body"
BLOOD, CONTACT = "blood on the lens, or filling the view", "the lens is against tissue"


Thumbnail = UInt8[np.ndarray, "row col 3"]


def make_thumbnail(color: np.ndarray) -> np.ndarray:
    """Return a small copy of an image or a map, with its margin cropped."""
    small = resize(color, *limit_size(color.shape, SCREENING.appearance.thumbnail_side_px))
    down, across = (int(SCREENING.appearance.margin_fraction * side) for side in small.shape[:2])
    return small[down : len(small) - down, across : small.shape[1] - across]


def _band_pass(image: Thumbnail) -> Float[np.ndarray, "row col"]:
    """Return the image's detail without noise or shading, as a difference of Gaussians."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2.5)


class FrameAppearance(NamedTuple):
    """Statistics of the lit part of a thumbnail."""

    brightness: float
    """The upper quartile of the brightest channel, in grey levels."""
    detail: float
    """The amplitude of the band-passed texture, in grey levels."""
    haze: float
    """The grey level to which the darkest channel is lifted, as in the dark channel prior."""
    saturation: float
    """The upper quartile of the saturation, from 0 to 1."""
    red: float
    """The fraction of pixels that have the colour of most tissue."""
    warm: float
    """The fraction that have the colour of any tissue, fat and pale muscle included."""
    crimson: float
    """The fraction that have the colour of blood."""


def is_red(image: Thumbnail) -> Bool[np.ndarray, "row col"]:
    """Return the mask of pixels that have the colour of most tissue under white light."""
    red, green, blue = np.moveaxis(image.astype(np.float32), 2, 0)
    return (red > 1.15 * green + 2) & (red > 0.9 * blue)


def measure_appearance(image: Thumbnail) -> FrameAppearance:
    """Return the statistics by which `classify_faults` judges a frame."""
    red, green, blue = np.moveaxis(image[::2, ::2].astype(np.float32), 2, 0)
    high, low = np.maximum.reduce([red, green, blue]), np.minimum.reduce([red, green, blue])
    lit = high >= min(high.max() / 2, 20)
    # The rim of a round view stays sharp whatever covers the lens.
    inner = cv2.erode(lit.view(np.uint8), np.ones((5, 5))) > 0
    bands = np.abs(_band_pass(image)[::2, ::2])
    return FrameAppearance(
        percentile(high[lit], 75),
        percentile(bands[inner] if inner.mean() > 0.1 else bands, 65),
        percentile(low[lit], 10),
        percentile(1 - low[lit] / np.maximum(high[lit], 1), 75),
        is_red(image[::2, ::2])[lit].mean(),
        ((red > 1.08 * low + 2) & (red > 0.95 * high))[lit].mean(),
        (red > 4 * np.maximum(green, blue))[lit].mean(),
    )


def classify_faults(appearances: Float[np.ndarray, "frame look"]) -> Shaped[np.ndarray, " frame"]:
    """Return the reason why each frame cannot be used, or an empty string. Each row is a `FrameAppearance`.

    A faulty frame must be much worse than the clearest frames, so that odd footage is kept whole. It must also be poor
    in itself, so that smooth or pale tissue is not lost beside a vivid scene. Detail and haze are taken relative to the
    brightness, so that they do not depend on the exposure.
    """
    options = SCREENING.appearance
    brightness, detail, haze, saturation, red, warm, crimson = appearances.T
    contrast, clarity = detail / (brightness + options.noise_levels), 1 - haze / np.maximum(brightness, 1)
    reddest = percentile(red[contrast >= 0.3 * percentile(contrast, 90)], 90)
    lacks_tissue = (red < 0.15 * reddest) & (reddest > 0.25) & (warm < 0.6)
    clear = ~lacks_tissue & (contrast >= 0.5 * percentile(contrast[~lacks_tissue], 90))

    def relative_to_clear(values: Float[np.ndarray, " frame"]) -> Float[np.ndarray, " frame"]:
        return (values + 1e-6) / (median(values[clear]) + 1e-6)

    relative_contrast = relative_to_clear(contrast)
    is_blank = ((relative_contrast < 0.4) & (contrast < options.blank_contrast)) | (
        (relative_contrast < 0.15) & (contrast < options.faint_contrast)
    )
    is_veiled = (
        (relative_to_clear(clarity) < 0.7)
        & (relative_to_clear(saturation) < 0.6)
        & (saturation < options.max_smoke_saturation)
    )
    is_crimson = crimson > max(0.6, median(crimson[clear]) + 0.25)
    tests = [
        (COVERED, (relative_to_clear(brightness) < 0.15) & (brightness < 25)),
        (CONTACT, is_blank & (brightness > SHARED.clipped_levels)),
        (SMOKE, is_veiled & (relative_contrast < 0.55) & (brightness <= SHARED.clipped_levels)),
        (BLOOD, is_crimson & (is_blank | ((relative_contrast < 0.5) & (contrast < options.faint_contrast)))),
        (CONTACT, is_blank & (red > 0.5) & (relative_to_clear(brightness) > 0.75)),
        (COVERED, is_blank),
        (NO_TISSUE, lacks_tissue),
    ]
    return np.select([found for _, found in tests], [fault for fault, _ in tests], "").astype(object)


def estimate_feature_motion(*colors: UInt8[np.ndarray, "r c 3"]) -> Float[np.ndarray, "2 3"] | None:
    """Return the similarity transform from the first image's pixels to the second's, by SIFT and RANSAC; or None.

    Flow fails at a shot change, but also when the camera jerks or a tool jumps. Then some features still move alike.
    """
    options = SCREENING.appearance
    found, sift = [], cv2.SIFT.create(contrastThreshold=0.02)
    for color in colors:
        grey = cv2.cvtColor(resize(color, *limit_size(color.shape, options.feature_side_px)), cv2.COLOR_RGB2GRAY)
        down, across = (int(options.margin_fraction / 2 * side) for side in grey.shape)
        found.append(sift.detectAndCompute(grey[down : len(grey) - down, across : grey.shape[1] - across], None))
    (first_points, first_descriptors), (second_points, second_descriptors) = found
    if min(len(first_points), len(second_points)) < options.min_features:
        return None
    matches = [
        best
        for best, second in cv2.BFMatcher().knnMatch(first_descriptors, second_descriptors, 2)
        if best.distance < 0.8 * second.distance
    ]
    pairs = np.array(
        [(first_points[each.queryIdx].pt, second_points[each.trainIdx].pt) for each in matches], np.float32
    ).reshape(-1, 2, 2)
    pairs = pairs[np.unique(pairs[:, 1].round(), axis=0, return_index=True)[1]]
    if len(pairs) < options.min_features:
        return None
    pairs += np.array([across, down], np.float32)
    motion, inliers = cv2.estimateAffinePartial2D(pairs[:, 0].copy(), pairs[:, 1].copy(), ransacReprojThreshold=6)
    zoom = max(colors[0].shape) / max(grey.shape)
    return motion * (1, 1, zoom) if inliers.sum() >= options.min_features else None


def correlate_along_flow(
    before: Thumbnail, after: Thumbnail, flow: Flow, within: Bool[np.ndarray, "row col"] | None = None
) -> float:
    """Return the normalised correlation of two thumbnails' detail, once `flow` has aligned them.

    `within` restricts it to a part of `before`.
    """
    # Capped, so that neither a highlight nor a tool's edge outweighs the tissue.
    one, other = (
        np.tanh(bands / (np.abs(bands).mean() + 0.05)) for bands in (_band_pass(before), warp(_band_pass(after), flow))
    )
    if within is not None:
        one, other = one[within], other[within]
    return float((one * other).sum() / max(np.sqrt((one * one).sum() * (other * other).sum()), 1e-6))


def compare_thumbnails(before: Thumbnail, after: Thumbnail) -> tuple[float, Float[np.ndarray, "3 3"]]:
    """Return two thumbnails' correlation after alignment by flow, and the similarity transform that fits the flow.

    The transform acts on coordinates that run from -1 to 1 over the uncropped image.
    """
    flow, (height, width) = compute_optical_flow(before, after, "quick"), before.shape[:2]
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), 2)[::6, ::6].reshape(-1, 2).astype(np.float32)
    found = (
        cv2.estimateAffinePartial2D(grid, grid + flow[::6, ::6].reshape(-1, 2), method=cv2.LMEDS)[0]
        if len(grid) > 3
        else None
    )
    half = np.array([width, height]) / 2
    to_pixels = np.vstack(
        [np.column_stack([np.diag(half / (1 - 2 * SCREENING.appearance.margin_fraction)), half]), (0, 0, 1)]
    )
    motion = np.eye(3) if found is None or np.linalg.det(found[:, :2]) < 0.1 else np.vstack([found, (0, 0, 1)])
    return correlate_along_flow(before, after, flow), np.linalg.inv(to_pixels) @ motion @ to_pixels
