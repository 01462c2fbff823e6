"""Render a small image and depth map of what the model shows from the endoscope.

Loop closure matches these between windows, and the coverage measurement finds from them what tissue a run has seen.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import limit_size, resize, shrink_mask
from endo4d.runs.fitted import FittedRun
from endo4d.runs.options import RUNS


@dataclass(frozen=True, eq=False)
class ViewThumbnail:
    """The model as the endoscope sees it in one frame, at a low resolution."""

    camera: Camera
    color: RgbImage
    depth: Float32[np.ndarray, "row col"]
    """The rendered depth; 0 where nothing is drawn, and outside the field of view."""
    tissue: Bool[np.ndarray, "row col"]

    def compute_surface(self) -> tuple[Any, Any, Any, Any]:
        """Return each pixel's 3D point, its tangents across and down, and its normal, whose length is its area."""
        points = self.camera.unproject(self.camera.pixel_grid(), self.depth).astype(np.float32)
        down, across = np.gradient(points, axis=(0, 1))
        return points, across, down, np.cross(down, across) * shrink_mask(self.depth > 0, 1)[..., None]

    def find_facing_tissue(self, edge_on: float) -> Bool[np.ndarray, "row col"]:
        """Return the tissue pixels whose normal is within `edge_on` degrees of the direction to the camera."""
        points, _, _, normals = self.compute_surface()
        rays = self.camera.position - points
        threshold = np.cos(np.radians(edge_on)) * np.linalg.norm(rays, axis=2) * np.linalg.norm(normals, axis=2)
        return self.tissue & ((rays * normals).sum(2) > threshold)


def render_view_thumbnail(run: FittedRun, frame: float) -> ViewThumbnail:
    """Render a frame's thumbnail, with the tissue mask that the run stored for it."""
    window, camera = run.window_at(frame), run.camera(frame)
    size = limit_size((camera.height, camera.width), RUNS.thumbnail_side_px)
    view = run.render(frame, camera.resized(*run.record.working_size))
    depth = resize_depth(view.depth * (view.coverage > 0.3), *size) * resize_tissue(window.masks.aperture, size)
    tissue = resize_tissue(window.masks.tissue(window.model_time(frame)), size)
    return ViewThumbnail(camera.resized(*size), resize(view.color, *size), depth, tissue)
