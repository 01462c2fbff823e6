"""Framing the pinhole camera so that undistorting and rectifying cut off none of the picture."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.data.images import Eyes
from endo4d.data.lens import Pixels
from endo4d.data.optics import Pinhole
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import reduced, rescaled, size_within


@dataclass(frozen=True)
class FramingOptions:
    side_px: int = 160
    """The picture's outline is found at this longer side."""
    black_level: int = 24
    """What is darker in every frame, out of 255, is the border round the picture. Video's black is 16."""
    min_lit_share: float = 0.2
    """If less of the frame is lit, the lamp was off, and the whole frame is kept."""
    min_zoom: float = 2 / 3
    """Of the lens's own resolution in the middle. No pinhole holds all of a fisheye's view, so there is a limit."""


class LitArea:
    """The part of each eye's frame that is not black border, gathered from some frames."""

    def __init__(self, options: FramingOptions = FramingOptions()) -> None:
        self._options = options
        self._lit: dict[int, Bool[np.ndarray, "row col"]] = {}

    def add(self, eyes: Eyes) -> None:
        for index, image in enumerate(eyes):
            small = reduced(image, *size_within(image.shape, self._options.side_px))
            self._lit[index] = self._lit.get(index, np.False_) | (small.max(2) > self._options.black_level)

    def frame(self, view: Pinhole) -> Camera:
        """Return the camera that holds the picture of all of the view's eyes, as near to the first's lens as can be."""
        size, lens = (view.camera.width, view.camera.height), view.eyes[0].lens
        rays = np.concatenate([eye.rays(self._outline(index, size)) for index, eye in enumerate(view.eyes)])
        low, high, room = rays.min(0), rays.max(0), np.subtract(size, 1)
        focal = np.array([lens.fx, lens.fy])
        focal *= np.clip((room / (focal * (high - low))).min(), self._options.min_zoom, 1)
        least, most = -focal * low, room - focal * high
        # Where it cannot all be held, the middle of the stored frame stays in the middle.
        middle = room / 2 - focal * view.eyes[0].rays(room / 2)
        centre = np.where(least <= most + 1e-6, np.clip([lens.cx, lens.cy], least, most), middle)
        (fx, fy), (cx, cy) = focal.round(3).tolist(), centre.round(3).tolist()
        return replace(view.camera, fx=fx, fy=fy, cx=cx, cy=cy)

    def _outline(self, eye: int, size: tuple[int, int]) -> Pixels:
        lit = self._lit.get(eye, np.zeros((self._options.side_px,) * 2, bool))
        if lit.mean() < self._options.min_lit_share:
            lit = np.ones_like(lit)
        lit = cv2.dilate(lit.astype(np.uint8), np.ones((3, 3), np.uint8))
        edge = np.argwhere(lit > cv2.erode(lit, np.ones((3, 3), np.uint8), borderValue=(0,)))[:, ::-1]
        # The small image's edge stands for the frame's.
        last = np.array([lit.shape[1], lit.shape[0]]) - 1
        pixels = np.where(edge == last, np.subtract(size, 1), rescaled(edge, (lit.shape[1], lit.shape[0]), size))
        return np.where(edge == 0, 0.0, pixels)
