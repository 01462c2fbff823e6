"""Chooses the pinhole camera's intrinsics so that undistorting and rectifying crop none of the picture.

`finalise_camera` calls this once for a source, with a sample of its frames.
"""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.data.decoding_options import DECODING
from endo4d.data.images import Eyes
from endo4d.data.lens import Pixels
from endo4d.data.optics import Pinhole
from endo4d.geometry.camera import Camera
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import downsample, limit_size
from endo4d.shared_options import SHARED


class LitArea:
    """The part of each eye's image that is not black border, accumulated over some frames."""

    def __init__(self) -> None:
        self._lit: dict[int, Bool[np.ndarray, "row col"]] = {}

    def add(self, eyes: Eyes) -> None:
        """Add the lit pixels of one frame's recorded images."""
        for index, image in enumerate(eyes):
            small = downsample(image, *limit_size(image.shape, DECODING.framing.side_px))
            self._lit[index] = self._lit.get(index, np.False_) | (small.max(2) > SHARED.black_levels)

    def frame(self, view: Pinhole) -> Camera:
        """Return the camera that holds the lit area of every eye, with intrinsics as near the first eye's as can be."""
        size, lens = (view.camera.width, view.camera.height), view.eyes[0].lens
        rays = np.concatenate([eye.rays(self._find_outline(index, size)) for index, eye in enumerate(view.eyes)])
        low, high, extent = rays.min(0), rays.max(0), np.subtract(size, 1)
        focal = np.array([lens.fx, lens.fy])
        focal *= np.clip((extent / (focal * (high - low))).min(), DECODING.framing.min_zoom, 1)
        min_centre, max_centre = -focal * low, extent - focal * high
        # If the picture does not fit, the middle of the stored frame stays in the middle.
        middle = extent / 2 - focal * view.eyes[0].rays(extent / 2)
        centre = np.where(min_centre <= max_centre + 1e-6, np.clip([lens.cx, lens.cy], min_centre, max_centre), middle)
        (fx, fy), (cx, cy) = focal.round(3).tolist(), centre.round(3).tolist()
        return replace(view.camera, fx=fx, fy=fy, cx=cx, cy=cy)

    def _find_outline(self, eye: int, size: tuple[int, int]) -> Pixels:
        """Return points on the boundary of an eye's lit area, in the pixels of a stored frame of `size`."""
        lit = self._lit.get(eye, np.zeros((DECODING.framing.side_px,) * 2, bool))
        if lit.mean() < DECODING.framing.min_lit_fraction:
            lit = np.ones_like(lit)
        lit = cv2.dilate(lit.astype(np.uint8), np.ones((3, 3), np.uint8))
        edge = np.argwhere(lit > cv2.erode(lit, np.ones((3, 3), np.uint8), borderValue=(0,)))[:, ::-1]
        # Points on the reduced image's border are placed exactly on the frame's border.
        last = np.array([lit.shape[1], lit.shape[0]]) - 1
        pixels = np.where(edge == last, np.subtract(size, 1), rescale_pixels(edge, (lit.shape[1], lit.shape[0]), size))
        return np.where(edge == 0, 0.0, pixels)
