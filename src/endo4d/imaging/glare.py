"""Find specular highlights (glare) in an image, by a top-hat filter on the minimum of its colour channels."""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.imaging.legends import RgbImage
from endo4d.imaging.options import IMAGING
from endo4d.imaging.sampling import grow_mask

_GLARE = IMAGING.glare


def find_glare_mask(image: RgbImage) -> Bool[np.ndarray, "row col"]:
    """Return a mask of small patches of added white with a bright core, and their rims. A white thread passes too."""
    return find_glare(image)[0]


def find_glare(image: RgbImage) -> tuple[Bool[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    """Return the mask of highlights, and how many grey levels of white each pixel has above the tissue around it."""
    red, green, blue = cv2.split(image)
    white, side = (
        np.minimum(np.minimum(red, green), blue),
        2 * round(_GLARE.max_width_fraction * max(image.shape) / 2) + 3,
    )
    excess = cv2.morphologyEx(white, cv2.MORPH_TOPHAT, np.ones((side, side), np.uint8))
    step = max(side // 7, 1)
    baseline = cv2.medianBlur(excess[::step, ::step], side // step | 1)  # texture alone gives some response
    excess = cv2.subtract(excess, cv2.resize(baseline, excess.shape[::-1]))
    core = (excess > _GLARE.min_core_excess_levels) & (
        np.maximum(np.maximum(red, green), blue) > _GLARE.min_core_brightness_levels
    )
    near_core = cv2.dilate(core.astype(np.uint8), np.ones((side // 2 | 1,) * 2, np.uint8)) > 0
    return grow_mask(
        near_core & (excess > _GLARE.min_halo_excess_levels), max(_GLARE.rim_fraction * max(image.shape), 1)
    ), excess
