"""Ray casting against the phantom's surfaces, and the coarse lattice that makes it cheap enough for whole images."""

import math

import numpy as np
from jaxtyping import Float, Float32
from numpy.lib.stride_tricks import sliding_window_view

from endo4d.data.phantom.surface import DISTANCE_MM, Surface
from endo4d.geometry.camera import Camera

NODE_SPACING_MM = 0.75
STENCIL_NODES = 8
"""The number of lattice nodes along each axis that one pixel is interpolated from."""
MAX_NEWTON_ITERATIONS = 40
MAX_STEP_MM = 4.0


def intersect(
    surface: Surface, camera: Camera, pixels: Float[np.ndarray, "*n 2"], progress: float, *, tolerance_mm: float
) -> Float[np.ndarray, "*n 2"]:
    """Return the surface's own coordinates (u, v) where each pixel's ray meets it, at `progress` (0 to 1) in the clip.

    They are found by Newton's method with a finite-difference Jacobian, in the precision of `pixels`.
    """
    rays = camera.unproject(pixels.reshape(-1, 2), np.ones(pixels.size // 2)) - camera.position
    directions = (rays[:, :2] / rays[:, 2:]).astype(pixels.dtype)
    origin = camera.position.astype(pixels.dtype)
    material = surface.guess(origin, directions, progress)

    def compute_residuals(
        current: Float[np.ndarray, "m 2"], direction: Float[np.ndarray, "m 2"]
    ) -> Float[np.ndarray, "2 m"]:
        x, y, z = (surface.positions(current, progress) - origin).T
        return np.stack([x - direction[:, 0] * z, y - direction[:, 1] * z])

    delta = 0.01
    active = np.arange(len(material))
    for iteration in range(MAX_NEWTON_ITERATIONS):
        current, direction = material[active], directions[active]
        residuals = compute_residuals(current, direction)
        (a, c), (b, d) = (
            (compute_residuals(current + h, direction) - residuals) / delta
            for h in delta * np.eye(2, dtype=pixels.dtype)
        )
        step = np.stack([d * residuals[0] - b * residuals[1], a * residuals[1] - c * residuals[0]]) / (a * d - b * c)
        length = np.sqrt(step[0] ** 2 + step[1] ** 2)
        # A shrinking limit keeps the steps from oscillating across a fold.
        limit = MAX_STEP_MM * 0.9**iteration
        material[active] = current - (step * (limit / np.maximum(length, limit))).T
        active = active[length > tolerance_mm]
        if not len(active):
            return material.reshape(pixels.shape)
    raise ValueError(f"{len(active)} rays graze or miss the phantom's tissue; keep the camera nearer the endoscope")


class Lattice:
    """A coarse grid over the image. Smooth fields are computed on its nodes and interpolated to the pixels.

    The interpolation uses Lagrange polynomials. OpenCV's bicubic would ripple, since it does not even reproduce a ramp.
    """

    def __init__(self, camera: Camera) -> None:
        self._size = (camera.width, camera.height)
        stride = max(int(NODE_SPACING_MM * min(camera.fx, camera.fy) / DISTANCE_MM), 1)
        taps = np.arange(STENCIL_NODES) - (STENCIL_NODES // 2 - 1)
        xs, ys = (stride * np.arange(taps[0], math.ceil(size / stride) + taps[-1]) for size in self._size)
        self.nodes: Float32[np.ndarray, "y x 2"] = np.stack(np.meshgrid(xs, ys), axis=-1).astype(np.float32)
        fraction = np.arange(stride) / stride
        lagrange = [math.prod((fraction - other) / (tap - other) for other in taps if other != tap) for tap in taps]
        self._weights = np.stack(lagrange, axis=-1).astype(np.float32)

    def upsample(self, field: Float[np.ndarray, "y x"]) -> Float32[np.ndarray, "row col"]:
        """Interpolate a field from the lattice's nodes to every pixel."""
        for size in self._size:
            lines = np.ascontiguousarray(field.T, np.float32)
            windows = sliding_window_view(lines, STENCIL_NODES, axis=0).mT
            field = (self._weights @ windows).reshape(-1, lines.shape[1])[:size]
        return field
