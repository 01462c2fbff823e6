"""Where a camera's rays meet the tissue."""

import math

import numpy as np
from jaxtyping import Float, Float32
from numpy.lib.stride_tricks import sliding_window_view

from endo4d.data.phantom.surface import DISTANCE_MM, Surface
from endo4d.geometry.camera import Camera

NODE_SPACING_MM = 0.75
STENCIL = 8
NEWTON_STEPS = 40
LONGEST_STEP_MM = 4.0


def intersect(
    surface: Surface, camera: Camera, pixels: Float[np.ndarray, "*n 2"], progress: float, *, tolerance_mm: float
) -> Float[np.ndarray, "*n 2"]:
    """The material under each pixel, by Newton's method in the precision of `pixels`."""
    rays = camera.unproject(pixels.reshape(-1, 2), np.ones(pixels.size // 2)) - camera.position
    slopes = (rays[:, :2] / rays[:, 2:]).astype(pixels.dtype)
    eye = camera.position.astype(pixels.dtype)
    material = surface.guess(eye, slopes, progress)

    def miss(at: Float[np.ndarray, "m 2"], slope: Float[np.ndarray, "m 2"]) -> Float[np.ndarray, "2 m"]:
        x, y, z = (surface.positions(at, progress) - eye).T
        return np.stack([x - slope[:, 0] * z, y - slope[:, 1] * z])

    probe = 0.01
    active = np.arange(len(material))
    for iteration in range(NEWTON_STEPS):
        at, slope = material[active], slopes[active]
        error = miss(at, slope)
        (a, c), (b, d) = ((miss(at + h, slope) - error) / probe for h in probe * np.eye(2, dtype=pixels.dtype))
        step = np.stack([d * error[0] - b * error[1], a * error[1] - c * error[0]]) / (a * d - b * c)
        length = np.sqrt(step[0] ** 2 + step[1] ** 2)
        # A shrinking limit stops steps from hopping to and fro across a fold.
        limit = LONGEST_STEP_MM * 0.9**iteration
        material[active] = at - (step * (limit / np.maximum(length, limit))).T
        active = active[length > tolerance_mm]
        if not len(active):
            return material.reshape(pixels.shape)
    raise ValueError(f"{len(active)} rays graze or miss the phantom's tissue; keep the camera nearer the endoscope")


class Lattice:
    """A coarse grid over the image. Smooth fields are computed on its nodes and interpolated to the pixels.

    It uses Lagrange polynomials. OpenCV's bicubic would ripple: it does not even reproduce a ramp.
    """

    def __init__(self, camera: Camera) -> None:
        self._size = (camera.width, camera.height)
        stride = max(int(NODE_SPACING_MM * min(camera.fx, camera.fy) / DISTANCE_MM), 1)
        taps = np.arange(STENCIL) - (STENCIL // 2 - 1)
        xs, ys = (stride * np.arange(taps[0], math.ceil(size / stride) + taps[-1]) for size in self._size)
        self.nodes: Float32[np.ndarray, "y x 2"] = np.stack(np.meshgrid(xs, ys), axis=-1).astype(np.float32)
        place = np.arange(stride) / stride
        lagrange = [math.prod((place - other) / (tap - other) for other in taps if other != tap) for tap in taps]
        self._weights = np.stack(lagrange, axis=-1).astype(np.float32)

    def upsample(self, field: Float[np.ndarray, "y x"]) -> Float32[np.ndarray, "row col"]:
        for size in self._size:
            lines = np.ascontiguousarray(field.T, np.float32)
            windows = sliding_window_view(lines, STENCIL, axis=0).mT
            field = (self._weights @ windows).reshape(-1, lines.shape[1])[:size]
        return field
