"""Two eyes in one image: finding how they are stacked, and taking them apart."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import is_held_out
from endo4d.data.fields import one_field
from endo4d.data.images import Eyes, Images
from endo4d.data.options import ReadOptions, Stacking

_SIZE, _PATCH = (192, 160), 32
_REACH_X, _REACH_Y = 56, 8
_ALIKE = 0.68  # eyes score 0.8 or more, and the halves of one view about 0.5


def with_eyes_apart(images: Images, options: ReadOptions, stated: Stacking | None = None) -> Images:
    """`stated` is what the layout says; `--stereo` comes before it, and the images themselves after."""
    stacking, how = options.stereo or stated, ""
    if stacking is None:
        stacking, how = stacking_of(images, options.holdout), " (found; --stereo overrides it)"
    if stacking == "none":
        return images
    (width, height), aspect = images.size, images.pixel_aspect
    size = {"side-by-side": (width // 2, height), "top-bottom": (width, height // 2)}.get(stacking, images.size)
    # Broadcast 3D squeezes both eyes into one ordinary frame.
    shape = size[0] * aspect / max(size[1], 1)
    aspect *= (
        2 if stacking == "side-by-side" and shape < 0.95 else 0.5 if stacking == "top-bottom" and shape > 2.6 else 1
    )
    return replace(
        images,
        size=size,
        stereo=True,
        pixel_aspect=aspect,
        about=f"{images.about}; stereo, {stacking}{how}",
        read=lambda indices: (halves(eyes[0], stacking) for eyes in images.read(indices)),
    )


def halves(image: UInt8[np.ndarray, "row col 3"], stacking: Stacking) -> Eyes:
    """The left eye, and the right. Interleaved eyes keep the whole image's size, so that their rows agree."""
    if stacking == "interleaved":
        return one_field(image, 0), one_field(image, 1)
    height, width = (side // 2 for side in image.shape[:2])
    halves = (image[:, :width], image[:, -width:]) if stacking == "side-by-side" else (image[:height], image[-height:])
    return tuple(map(np.ascontiguousarray, halves))


def stacking_of(images: Images, holdout: int) -> Stacking:
    """As a few of the first frames look."""
    if min(images.size) < 32:
        return "none"
    probes = [eyes[0] for eyes in images.read(np.flatnonzero(~is_held_out(images.positions, holdout))[:25:8])]
    ways: tuple[Stacking, ...] = "side-by-side", "top-bottom"
    scores = {way: max(likeness(*halves(image, way)) for image in probes) for way in ways}
    best = max(ways, key=scores.__getitem__)
    return best if scores[best] > _ALIKE else "none"


def likeness(left: UInt8[np.ndarray, "row col 3"], right: UInt8[np.ndarray, "row col 3"]) -> float:
    """How well a typical patch of one is found on nearly the same rows of the other, up to 1."""
    one, other, scores = _detail(left), _detail(right), []
    for top in range(_PATCH // 2, _SIZE[1] - _PATCH, _PATCH):
        for x in range(_PATCH, _SIZE[0] - _PATCH, _PATCH):
            patch = one[top : top + _PATCH, x : x + _PATCH]
            # A flat patch, or a straight border, would match anywhere.
            if min(np.diff(patch, axis=axis).std() for axis in (0, 1)) > 0.02:
                band = other[top - _REACH_Y : top + _PATCH + _REACH_Y, max(x - _REACH_X, 0) : x + _PATCH + _REACH_X]
                scores.append(cv2.matchTemplate(band, patch, cv2.TM_CCOEFF_NORMED).max())
    return float(np.median(scores)) if len(scores) >= 4 else 0.0


def _detail(image: UInt8[np.ndarray, "row col 3"]) -> Float32[np.ndarray, "r c"]:
    grey = cv2.resize(image[..., 1], _SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.tanh((cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2.5)) / 3)
