"""A small copy of what the model shows from the endoscope in one frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize, shrink_mask, size_within
from endo4d.runs.fitted import FittedRun

_SIDE = 160


@dataclass(frozen=True, eq=False)
class Sight:
    camera: Camera
    color: RgbImage
    depth: Float32[np.ndarray, "row col"]
    """0 where nothing is drawn, and outside the field of view."""
    tissue: Bool[np.ndarray, "row col"]

    def spans(self) -> tuple[Any, Any, Any, Any]:
        """Each pixel's point, its two sides and its normal, whose length is its area."""
        points = self.camera.unproject(self.camera.pixel_grid(), self.depth).astype(np.float32)
        down, across = np.gradient(points, axis=(0, 1))
        return points, across, down, np.cross(down, across) * shrink_mask(self.depth > 0, 1)[..., None]

    def shown(self, edge_on: float) -> Bool[np.ndarray, "row col"]:
        points, _, _, normals = self.spans()
        rays = self.camera.position - points
        least = np.cos(np.radians(edge_on)) * np.linalg.norm(rays, axis=2) * np.linalg.norm(normals, axis=2)
        return self.tissue & ((rays * normals).sum(2) > least)


def sight_of(run: FittedRun, frame: float) -> Sight:
    """With the run's own masks."""
    window, camera = run.window_at(frame), run.camera(frame)
    size = size_within((camera.height, camera.width), _SIDE)
    view = run.render(frame, camera.resized(*run.record.working_size))
    depth = resize_depth(view.depth * (view.coverage > 0.3), *size) * resize_tissue(window.masks.aperture, size)
    tissue = resize_tissue(window.masks.tissue(window.model_time(frame)), size)
    return Sight(camera.resized(*size), resize(view.color, *size), depth, tissue)
