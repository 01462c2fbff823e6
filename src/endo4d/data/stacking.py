"""Detects and splits stereo that has both eyes in one image: side by side, top and bottom, or row-interleaved.

The readers of files and streams call this on their `Images`.
"""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import is_held_out
from endo4d.data.decoding_options import DECODING
from endo4d.data.images import Eyes, Images
from endo4d.data.interlacing import interpolate_field
from endo4d.data.options import ReadOptions
from endo4d.source_flags import Stacking


def split_stacked_stereo(images: Images, options: ReadOptions, stated: Stacking | None = None) -> Images:
    """Return the images split into two eyes, or unchanged if they hold only one.

    The stacking comes from `--stereo`, or else from `stated`, which the layout gives, or else from the images.
    """
    stacking, note = options.stereo or stated, ""
    if stacking is None:
        stacking, note = detect_stacking(images, options.holdout), " (found; --stereo overrides it)"
    if stacking == "none":
        return images
    (width, height), aspect = images.size, images.pixel_aspect
    size = {"side-by-side": (width // 2, height), "top-bottom": (width, height // 2)}.get(stacking, images.size)
    # Broadcast 3D squeezes both eyes into one ordinary frame, so an implausibly narrow or wide eye is stretched back.
    ratio = size[0] * aspect / max(size[1], 1)
    aspect *= (
        2 if stacking == "side-by-side" and ratio < 0.95 else 0.5 if stacking == "top-bottom" and ratio > 2.6 else 1
    )
    return replace(
        images,
        size=size,
        stereo=True,
        pixel_aspect=aspect,
        about=f"{images.about}; stereo, {stacking}{note}",
        read=lambda indices: (split_eyes(eyes[0], stacking) for eyes in images.read(indices)),
    )


def split_eyes(image: UInt8[np.ndarray, "row col 3"], stacking: Stacking) -> Eyes:
    """Return the left and the right eye. Interleaved eyes keep the whole image's size, so that their rows line up."""
    if stacking == "interleaved":
        return interpolate_field(image, 0), interpolate_field(image, 1)
    height, width = (side // 2 for side in image.shape[:2])
    eyes = (image[:, :width], image[:, -width:]) if stacking == "side-by-side" else (image[:height], image[-height:])
    return tuple(map(np.ascontiguousarray, eyes))


def detect_stacking(images: Images, holdout: int) -> Stacking:
    """Detect side-by-side or top-bottom stereo, by matching the halves of a few early training frames."""
    if min(images.size) < 32:
        return "none"
    probes = [eyes[0] for eyes in images.read(np.flatnonzero(~is_held_out(images.positions, holdout))[:25:8])]
    candidates: tuple[Stacking, ...] = "side-by-side", "top-bottom"
    scores = {each: max(correlate_halves(*split_eyes(image, each)) for image in probes) for each in candidates}
    best = max(candidates, key=scores.__getitem__)
    return best if scores[best] > DECODING.stacking.min_correlation else "none"


def correlate_halves(left: UInt8[np.ndarray, "row col 3"], right: UInt8[np.ndarray, "row col 3"]) -> float:
    """Return the median, over patches of `left`, of the best ZNCC on nearly the same rows of `right`."""
    options = DECODING.stacking
    left_detail, right_detail, scores = _band_pass(left), _band_pass(right), []
    (width, height), side = options.size_px, options.patch_side_px
    radius_x, radius_y = options.search_radius_x_px, options.search_radius_y_px
    for top in range(side // 2, height - side, side):
        for x in range(side, width - side, side):
            patch = left_detail[top : top + side, x : x + side]
            # A flat patch, or a straight border, would match anywhere.
            if min(np.diff(patch, axis=axis).std() for axis in (0, 1)) > 0.02:
                band = right_detail[top - radius_y : top + side + radius_y, max(x - radius_x, 0) : x + side + radius_x]
                scores.append(cv2.matchTemplate(band, patch, cv2.TM_CCOEFF_NORMED).max())
    return float(np.median(scores)) if len(scores) >= 4 else 0.0


def _band_pass(image: UInt8[np.ndarray, "row col 3"]) -> Float32[np.ndarray, "r c"]:
    """Return a difference of Gaussians of the reduced green channel, with strong edges compressed."""
    grey = cv2.resize(image[..., 1], DECODING.stacking.size_px, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.tanh((cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2.5)) / 3)
