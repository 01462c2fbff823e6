"""Finding highlights in an image."""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import grow_mask

_WIDEST, _RIM = 0.04, 0.004  # of the longer side
_CORE, _SKIRT = 45, 14  # grey levels of white above the tissue around
_BRIGHT = 200


def glare_mask(image: RgbImage) -> Bool[np.ndarray, "row col"]:
    """Return small patches of added white with a bright core, and their rims. A white thread passes for one too."""
    return find_glare(image)[0]


def find_glare(image: RgbImage) -> tuple[Bool[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    """Return the `glare_mask`, and how many grey levels of white each pixel has above the tissue around it."""
    red, green, blue = cv2.split(image)
    white, side = np.minimum(np.minimum(red, green), blue), 2 * round(_WIDEST * max(image.shape) / 2) + 3
    added = cv2.morphologyEx(white, cv2.MORPH_TOPHAT, np.ones((side, side), np.uint8))
    step = max(side // 7, 1)
    usual = cv2.medianBlur(added[::step, ::step], side // step | 1)  # texture alone has some
    added = cv2.subtract(added, cv2.resize(usual, added.shape[::-1]))
    core = (added > _CORE) & (np.maximum(np.maximum(red, green), blue) > _BRIGHT)
    near = cv2.dilate(core.astype(np.uint8), np.ones((side // 2 | 1,) * 2, np.uint8)) > 0
    return grow_mask(near & (added > _SKIRT), max(_RIM * max(image.shape), 1)), added
