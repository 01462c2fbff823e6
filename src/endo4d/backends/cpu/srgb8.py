"""Convert a rendered image on the host to 8-bit RGB."""

import cv2
import numpy as np
from jaxtyping import UInt8

from endo4d.backends.gaussians import DEPTH, ImagePlanes


def to_srgb8(image: ImagePlanes) -> UInt8[np.ndarray, "row col 3"]:
    """Return the colour planes as an 8-bit image, rounded and saturated. Rendered colour is never negative."""
    return cv2.merge([cv2.convertScaleAbs(plane, alpha=255) for plane in image[:DEPTH].numpy()])
