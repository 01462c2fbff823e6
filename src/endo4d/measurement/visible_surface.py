"""Unproject pixels by rendered depth to material points, and compute surface strain from rings of such points.

Every measurement starts here, by turning the pixels of one frame into tissue that can be followed through time.
"""

import numpy as np
from jaxtyping import Bool, Float

from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COLOR, COVERAGE, DEPTH
from endo4d.data.pixels import resize_tissue
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import limit_size
from endo4d.measurement.material import Material, TableBinding
from endo4d.measurement.options import MEASUREMENT
from endo4d.runs.fitted import FittedRun

_ANGLES = np.arange(12) * np.pi / 6
_RING = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * np.tile([1, 0.55], 6)[:, None]
"""The offsets of a unit ring: twelve points, alternately on an outer and an inner circle."""


class VisibleSurface:
    """The rendered surface that a camera, by default the endoscope, sees in one frame."""

    def __init__(self, run: FittedRun, frame: float, camera: Camera | None = None) -> None:
        self.run, self.frame, self.camera, self.window = run, frame, camera or run.camera(frame), run.window_at(frame)
        self._render_camera, self._gaussians = run.as_fitted(self.camera), self.window.shape_at(frame)
        image = render_planes(self._gaussians, self._render_camera)
        self._drawn = image[COVERAGE] > 0
        self._depth = inpaint_smoothly(image[DEPTH], self._drawn)[..., None]

    def grid(self, side: int) -> Float[np.ndarray, "row col 2"]:
        """Return an even grid of pixels over the image, with up to `side` samples along its longer side."""
        size = limit_size((self.camera.height, self.camera.width), side)
        return (self.camera.resized(*size).pixel_grid() + 0.5) * (self.camera.width, self.camera.height) / size - 0.5

    def drawn(self) -> Bool[np.ndarray, "row col"]:
        """Return a mask of the pixels at which the model renders any tissue."""
        return resize_tissue(self._drawn, (self.camera.width, self.camera.height))

    def paint(
        self, values: Float[np.ndarray, " gaussian"], pixels: Float[np.ndarray, "*n 2"]
    ) -> Float[np.ndarray, "*n"]:
        """Return a per-Gaussian value, alpha-blended at these pixels as colour is; 0 where nothing is drawn."""
        low, rows = np.nanmin(values), self._gaussians.copy()
        rows[:, COLOR] = (values - low)[:, None]  # the renderer draws no negative colour
        return self._sample(((render_planes(rows, self._render_camera)[0] + low) * self._drawn)[..., None], pixels)[
            ..., 0
        ]

    def surface(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 3"]:
        """Return the world positions of the surface at these pixels."""
        return self.camera.unproject(pixels, self._sample(self._depth, pixels)[..., 0])

    def material(self, pixels: Float[np.ndarray, "*n 2"]) -> Material:
        """Return the tissue at these pixels, as material points that can be followed to other frames."""
        binding = TableBinding.from_positions(self.window, self.frame, self.surface(pixels).reshape(-1, 3))
        return Material.picked(self.run, self.frame, binding, pixels.shape[:-1])

    def ring(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n ring 2"]:
        """Return a ring of pixels round each pixel, for measuring strain. Near the image's edge it moves inwards."""
        size = np.array([self.camera.width, self.camera.height])
        radius = min(max(MEASUREMENT.strain.radius_fraction * size.max(), 2), (size.min() - 1) / 2)
        return np.clip(pixels, radius, size - 1 - radius)[..., None, :] + radius * _RING

    def _sample(self, image: np.ndarray, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n channel"]:
        scale = self._render_camera.width / self.camera.width, self._render_camera.height / self.camera.height
        return sample_bilinear(image, (pixels.reshape(-1, 2) + 0.5) * scale - 0.5).reshape(
            *pixels.shape[:-1], image.shape[-1]
        )


def fit_tangents(rings: Float[np.ndarray, "*n ring 3"]) -> Float[np.ndarray, "*n 3 2"]:
    """Fit the surface's two tangents to each ring of `VisibleSurface.ring`, by least squares, up to a common factor."""
    return (rings - rings.mean(-2, keepdims=True)).mT.astype(np.float64) @ _RING


def compute_principal_strains(
    before: Float[np.ndarray, "*n 3 2"], after: Float[np.ndarray, "*m 3 2"]
) -> Float[np.ndarray, "*m 2"]:
    """Return the principal stretches minus 1, larger first, from the same tissue's tangents before and after.

    The squared stretches are the generalised eigenvalues of the two metric tensors.
    """
    (a, b), (_, c) = np.moveaxis(before.mT @ before, (-2, -1), (0, 1))
    (p, q), (_, r) = np.moveaxis(after.mT @ after, (-2, -1), (0, 1))
    determinant = np.maximum(a * c - b * b, 1e-300)
    mean, product = (c * p - 2 * b * q + a * r) / (2 * determinant), (p * r - q * q) / determinant
    half_difference = np.sqrt(np.maximum(mean**2 - product, 0))
    return np.sqrt(np.maximum(np.stack([mean + half_difference, mean - half_difference], -1), 0)).round(7) - 1
