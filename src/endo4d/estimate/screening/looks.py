"""What one frame looks like, and how well it follows another."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8

from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.robust import median, percentile
from endo4d.imaging.sampling import resize, size_within, warp

COVERED, SMOKE, NO_TISSUE = "the lens is covered", "smoke or fog", "no tissue in view, as outside the body"
BLOOD, CONTACT = "blood on the lens, or filling the view", "the lens is against tissue"
UNLIKE = 0.45
"""A step with less correlation may be a shot change."""

THUMBNAIL_SIDE = 128
_MARGIN = 0.12  # it holds borders and text, which outlast a shot change
_FEATURE_SIDE, _LEAST_FEATURES = 320, 10
_NOISY, _GLARING = 20, 250  # grey levels: below the first, detail is mostly noise
_BLANK, _FAINT = 0.006, 0.012  # detail as a share of the brightness
_GREYISH = 0.35  # a saturation

Thumbnail = UInt8[np.ndarray, "row col 3"]


def thumbnail(color: np.ndarray) -> np.ndarray:
    """Of an image or a map, without its margin."""
    small = resize(color, *size_within(color.shape, THUMBNAIL_SIDE))
    down, across = (int(_MARGIN * side) for side in small.shape[:2])
    return small[down : len(small) - down, across : small.shape[1] - across]


def _bands(image: Thumbnail) -> Float[np.ndarray, "row col"]:
    """Detail, without noise or shading."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2.5)


class FrameLook(NamedTuple):
    """Of the lit part of a thumbnail."""

    brightness: float
    detail: float
    """In grey levels."""
    haze: float
    """The level that the darkest colour is lifted to."""
    saturation: float
    red: float
    """The share that has the colour of most tissue."""
    warm: float
    """The share that has the colour of any tissue, fat and pale muscle included."""
    crimson: float
    """The share that has the colour of blood."""


def is_red(image: Thumbnail) -> Bool[np.ndarray, "row col"]:
    """Find the pixels that have the colour of most tissue under white light."""
    red, green, blue = np.moveaxis(image.astype(np.float32), 2, 0)
    return (red > 1.15 * green + 2) & (red > 0.9 * blue)


def look_of(image: Thumbnail) -> FrameLook:
    """What `faults_of` judges by."""
    red, green, blue = np.moveaxis(image[::2, ::2].astype(np.float32), 2, 0)
    high, low = np.maximum.reduce([red, green, blue]), np.minimum.reduce([red, green, blue])
    lit = high >= min(high.max() / 2, 20)
    # The rim of a round view stays sharp whatever covers the lens.
    inner = cv2.erode(lit.view(np.uint8), np.ones((5, 5))) > 0
    bands = np.abs(_bands(image)[::2, ::2])
    return FrameLook(
        percentile(high[lit], 75),
        percentile(bands[inner] if inner.mean() > 0.1 else bands, 65),
        percentile(low[lit], 10),
        percentile(1 - low[lit] / np.maximum(high[lit], 1), 75),
        is_red(image[::2, ::2])[lit].mean(),
        ((red > 1.08 * low + 2) & (red > 0.95 * high))[lit].mean(),
        (red > 4 * np.maximum(green, blue))[lit].mean(),
    )


def faults_of(looks: Float[np.ndarray, "frame look"]) -> Shaped[np.ndarray, " frame"]:
    """Why each frame cannot be used; empty if it can.

    It must be much worse than the clearest among them, so that odd footage is kept whole, and also poor in itself, so
    that smooth or pale tissue is not lost beside a vivid scene. Shares of the brightness do not follow the exposure.
    """
    brightness, detail, haze, saturation, red, warm, crimson = looks.T
    contrast, depth_of_black = detail / (brightness + _NOISY), 1 - haze / np.maximum(brightness, 1)
    reddest = percentile(red[contrast >= 0.3 * percentile(contrast, 90)], 90)
    is_foreign = (red < 0.15 * reddest) & (reddest > 0.25) & (warm < 0.6)
    clear = ~is_foreign & (contrast >= 0.5 * percentile(contrast[~is_foreign], 90))

    def of_usual(values: Float[np.ndarray, " frame"]) -> Float[np.ndarray, " frame"]:
        return (values + 1e-6) / (median(values[clear]) + 1e-6)

    left = of_usual(contrast)
    is_blank = ((left < 0.4) & (contrast < _BLANK)) | ((left < 0.15) & (contrast < _FAINT))
    is_veiled = (of_usual(depth_of_black) < 0.7) & (of_usual(saturation) < 0.6) & (saturation < _GREYISH)
    is_crimson = crimson > max(0.6, median(crimson[clear]) + 0.25)
    tests = [
        (COVERED, (of_usual(brightness) < 0.15) & (brightness < 25)),
        (CONTACT, is_blank & (brightness > _GLARING)),
        (SMOKE, is_veiled & (left < 0.55) & (brightness <= _GLARING)),
        (BLOOD, is_crimson & (is_blank | ((left < 0.5) & (contrast < _FAINT)))),
        (CONTACT, is_blank & (red > 0.5) & (of_usual(brightness) > 0.75)),
        (COVERED, is_blank),
        (NO_TISSUE, is_foreign),
    ]
    return np.select([found for _, found in tests], [fault for fault, _ in tests], "").astype(object)


def motion_of_features(*colors: UInt8[np.ndarray, "r c 3"]) -> Float[np.ndarray, "2 3"] | None:
    """Flow also fails when the camera jerks or a tool leaps. Then some features still match, and move alike.

    The map takes the first image's pixels to the second's.
    """
    found, sift = [], cv2.SIFT.create(contrastThreshold=0.02)
    for color in colors:
        grey = cv2.cvtColor(resize(color, *size_within(color.shape, _FEATURE_SIDE)), cv2.COLOR_RGB2GRAY)
        down, across = (int(_MARGIN / 2 * side) for side in grey.shape)
        found.append(sift.detectAndCompute(grey[down : len(grey) - down, across : grey.shape[1] - across], None))
    (ours, one), (theirs, other) = found
    if min(len(ours), len(theirs)) < _LEAST_FEATURES:
        return None
    matches = [
        best for best, second in cv2.BFMatcher().knnMatch(one, other, 2) if best.distance < 0.8 * second.distance
    ]
    pairs = np.array([(ours[each.queryIdx].pt, theirs[each.trainIdx].pt) for each in matches], np.float32).reshape(
        -1, 2, 2
    )
    pairs = pairs[np.unique(pairs[:, 1].round(), axis=0, return_index=True)[1]]
    if len(pairs) < _LEAST_FEATURES:
        return None
    pairs += np.array([across, down], np.float32)
    motion, agreeing = cv2.estimateAffinePartial2D(pairs[:, 0].copy(), pairs[:, 1].copy(), ransacReprojThreshold=6)
    zoom = max(colors[0].shape) / max(grey.shape)
    return motion * (1, 1, zoom) if agreeing.sum() >= _LEAST_FEATURES else None


def likeness_along(
    before: Thumbnail, after: Thumbnail, flow: Flow, within: Bool[np.ndarray, "row col"] | None = None
) -> float:
    """The correlation of their detail, once the flow has laid one on the other. `within` is a part of `before`."""
    # Capped, so that neither a highlight nor a tool's edge outweighs the tissue.
    one, other = (
        np.tanh(bands / (np.abs(bands).mean() + 0.05)) for bands in (_bands(before), warp(_bands(after), flow))
    )
    if within is not None:
        one, other = one[within], other[within]
    return float((one * other).sum() / max(np.sqrt((one * one).sum() * (other * other).sum()), 1e-6))


def step_between(before: Thumbnail, after: Thumbnail) -> tuple[float, Float[np.ndarray, "3 3"]]:
    """How alike two frames are once flow has laid one on the other, and the flow's rigid part."""
    flow, (height, width) = optical_flow(before, after, "quick"), before.shape[:2]
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), 2)[::6, ::6].reshape(-1, 2).astype(np.float32)
    found = (
        cv2.estimateAffinePartial2D(grid, grid + flow[::6, ::6].reshape(-1, 2), method=cv2.LMEDS)[0]
        if len(grid) > 3
        else None
    )
    half = np.array([width, height]) / 2
    to_pixels = np.vstack([np.column_stack([np.diag(half / (1 - 2 * _MARGIN)), half]), (0, 0, 1)])
    motion = np.eye(3) if found is None or np.linalg.det(found[:, :2]) < 0.1 else np.vstack([found, (0, 0, 1)])
    return likeness_along(before, after, flow), np.linalg.inv(to_pixels) @ motion @ to_pixels
