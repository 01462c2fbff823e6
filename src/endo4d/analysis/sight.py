"""From pixels to pieces of tissue, which the field carries through time. Times here are the model's."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float

from endo4d.clips.pixels import resize_tissue
from endo4d.geometry.camera import Camera
from endo4d.prepare.pixels import fill, sample, size_within
from endo4d.render import cpu
from endo4d.render.interface import COLOR, COVERAGE, DEPTH, MEAN
from endo4d.scene.run import Run
from endo4d.scene.scene import Scene
from endo4d.simd.launch import one_torch_thread

_REFINEMENTS = 4
GAUGE = 0.025  # of the picture's longer side: the radius over which strain is taken
_ANGLES = np.arange(12) * np.pi / 6
_RING = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * np.tile([1, 0.55], 6)[:, None]


@dataclass(frozen=True, eq=False)
class Material:
    """Pieces of tissue, which the field can carry to any time."""

    scene: Scene
    canonical: Float[np.ndarray, "*n 3"]
    miss: Float[np.ndarray, "*n 3"]
    """What inverting the field left over. Adding it makes each path pass through the point that was asked for."""

    @classmethod
    def joined(cls, parts: "list[Material]", order: "np.ndarray | slice" = np.s_[:]) -> "Material":
        canonical, miss = (
            np.concatenate([part.canonical for part in parts]),
            np.concatenate([part.miss for part in parts]),
        )
        return cls(parts[0].scene, canonical[order], miss[order])

    def at(self, times: "np.ndarray | list[float]") -> Float[np.ndarray, "time *n 3"]:
        return self.scene.carry(self.canonical.reshape(-1, 3), times).reshape(-1, *self.miss.shape) + self.miss


class Sight:
    """What one camera shows at one time."""

    def __init__(self, scene: Scene, camera: Camera, time: float, drawn_with: Camera | None = None) -> None:
        """`drawn_with` is the same view on a coarser grid."""
        self.scene, self.camera, self.time, self._grid = scene, camera, time, drawn_with or camera
        with torch.no_grad():
            self._rows = scene.rows_at(time)
            picture = self._painted((self._rows[:, MEAN] - scene.rows[:, MEAN]).numpy())
        self._drawn = picture[..., COVERAGE] > 0
        self._moved_and_depth = fill(picture[..., :COVERAGE].copy(), self._drawn)

    @classmethod
    def of(cls, run: Run, frame: float, camera: Camera | None = None) -> "Sight":
        camera = camera or run.camera(frame)
        return cls(run._scene, camera, run._model_time(frame), run._as_fitted(camera))

    def grid(self, side: int) -> Float[np.ndarray, "row col 2"]:
        """The pixels that a picture with this longer side would sample."""
        size = size_within((self.camera.height, self.camera.width), side)
        return (self.camera.resized(*size).pixel_grid() + 0.5) * (self.camera.width, self.camera.height) / size - 0.5

    def drawn(self) -> Bool[np.ndarray, "row col"]:
        return resize_tissue(self._drawn, (self.camera.width, self.camera.height))

    def paint(
        self, values: Float[np.ndarray, " gaussian"], pixels: Float[np.ndarray, "*n 2"]
    ) -> Float[np.ndarray, "*n"]:
        """A value of each Gaussian, blended at these (x, y) as its colour is; 0 where nothing is drawn."""
        picture = self._painted(np.repeat(values[:, None], 3, 1).astype(np.float32))
        return self._sample(picture[..., :1] * self._drawn[..., None], pixels)[..., 0]

    def surface(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n 3"]:
        return self.camera.unproject(pixels, self._sample(self._moved_and_depth, pixels)[..., DEPTH])

    def material(self, pixels: Float[np.ndarray, "*n 2"]) -> Material:
        """The field maps canonical space to each instant. This inverts it, starting from the Gaussians on each ray."""
        surface = self.surface(pixels).reshape(-1, 3)
        canonical = surface - self._sample(self._moved_and_depth, pixels)[..., :DEPTH].reshape(-1, 3)
        miss = surface - self.scene.carry(canonical, [self.time])[0]
        for _ in range(_REFINEMENTS):
            tried = canonical + miss
            tried_miss = surface - self.scene.carry(tried, [self.time])[0]
            better = np.linalg.norm(tried_miss, axis=1) < np.linalg.norm(miss, axis=1)  # it can diverge at a fold
            canonical[better], miss[better] = tried[better], tried_miss[better]
        shape = (*pixels.shape[:-1], 3)
        return Material(self.scene, canonical.reshape(shape), miss.reshape(shape))

    def ring(self, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n ring 2"]:
        """The pixels round each, for `tangents`. Near the picture's edge the ring moves inside."""
        size = np.array([self.camera.width, self.camera.height])
        radius = min(max(GAUGE * size.max(), 2), (size.min() - 1) / 2)
        return np.clip(pixels, radius, size - 1 - radius)[..., None, :] + radius * _RING

    def _sample(self, image: np.ndarray, pixels: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n channel"]:
        scale = self._grid.width / self.camera.width, self._grid.height / self.camera.height
        return sample(image, (pixels.reshape(-1, 2) + 0.5) * scale - 0.5).reshape(*pixels.shape[:-1], image.shape[-1])

    @torch.no_grad()
    @one_torch_thread()
    def _painted(self, values: Float[np.ndarray, "gaussian 3"]) -> Float[np.ndarray, "row col 5"]:
        low, rows = np.nanmin(values, axis=0), self._rows.clone()
        rows[:, COLOR] = torch.from_numpy(values - low)  # the renderer draws no negative colour
        picture = cpu.render(rows, torch.empty(len(rows), 3, 0), self._grid, coverage_floor=0).permute(1, 2, 0).numpy()
        picture[..., :DEPTH] += low
        return picture


def tangents(rings: Float[np.ndarray, "*n ring 3"]) -> Float[np.ndarray, "*n 3 2"]:
    """The surface's slopes along the two axes of `Sight.ring`, by least squares, up to a common factor."""
    return (rings - rings.mean(-2, keepdims=True)).mT.astype(np.float64) @ _RING


def principal_strains(
    before: Float[np.ndarray, "*n 3 2"], after: Float[np.ndarray, "*m 3 2"]
) -> Float[np.ndarray, "*m 2"]:
    """Stretch - 1, larger first, between two `tangents` of the same tissue."""
    (a, b), (_, c) = np.moveaxis(before.mT @ before, (-2, -1), (0, 1))
    (p, q), (_, r) = np.moveaxis(after.mT @ after, (-2, -1), (0, 1))
    area = np.maximum(a * c - b * b, 1e-300)
    mean, product = (c * p - 2 * b * q + a * r) / (2 * area), (p * r - q * q) / area
    spread = np.sqrt(np.maximum(mean**2 - product, 0))
    return np.sqrt(np.maximum(np.stack([mean + spread, mean - spread], -1), 0)).round(7) - 1
