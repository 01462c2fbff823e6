"""Draws a user's meshes, such as a tumour from CT, through the tissue, for the overlay, the viewer and the web page.

They move with the solid, an elastic volume under the tracked surface. Colour gives their depth below that surface, and
they fade where tracking is lost.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int

from endo4d.export.options import EXPORT
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import Legend, RgbImage, apply_colormap
from endo4d.measurement.solid.anatomy import Anatomy
from endo4d.measurement.solid.body import EmbeddedPoints
from endo4d.measurement.solid.embedding import measure_heights
from endo4d.measurement.visible_surface import VisibleSurface

_OPACITY, _ORGAN_OPACITY = 0.6, 0.12  # the organ is faint, since it covers the other meshes
_SUBPIXEL_BITS = 4


@dataclass(frozen=True, eq=False)
class MeshInstant:
    """One mesh at one time."""

    vertices: Float[np.ndarray, "vertex 3"]
    triangles: Int[np.ndarray, "triangle 3"]
    nearness: Float[np.ndarray, " vertex"]
    """Each vertex's value on the colour scale: 1 at the surface, and 0 at the legend's greatest depth."""
    opacities: Float[np.ndarray, " vertex"]


class DrawnMeshes:
    """The user's meshes, simplified for drawing. The organ's own surface, if there is one, comes first."""

    def __init__(self, anatomy: Anatomy, max_triangles: int = 3000) -> None:
        self.warnings, self.run, self._parts = anatomy.warnings, anatomy.solid.run, []
        for mesh in sorted(anatomy.meshes, key=lambda mesh: mesh is not anatomy.organ):
            simplified, opacity = mesh.simplify(max_triangles), _ORGAN_OPACITY if mesh is anatomy.organ else _OPACITY
            self._parts.append((EmbeddedPoints(anatomy.solid, simplified.vertices), simplified.triangles, opacity))
        inner = self._parts[bool(anatomy.organ) :] or self._parts
        depths = np.concatenate([_measure_depths(carried, anatomy.solid.visible) for carried, *_ in inner])
        self._max_depth = 5 * float(np.percentile(depths, 90) // 5 + 1)
        self.legend = Legend(f"estimate: {self.run.unit} behind the surface", (self._max_depth, 0))

    def at(self, time: float) -> list[MeshInstant]:
        """Return the meshes in the order of drawing."""
        is_fitted, visible = not self.run.gap_at(time), VisibleSurface(self.run, time)
        return [
            MeshInstant(
                carried.at(time),
                triangles,
                (1 - _measure_depths(carried, visible) / self._max_depth).clip(0),
                opacity * is_fitted * (1 - carried.lost_fractions(time)).clip(0),
            )
            for carried, triangles, opacity in self._parts
        ]

    def draw_on(
        self, image: RgbImage, time: float, camera: Camera, to_stored: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> RgbImage:
        """Return the image with the meshes. `to_stored` takes the camera's pixels to the image's."""
        for mesh in self.at(time):
            layer = _paint(mesh, camera, to_stored, image.shape[:2])
            opacity = layer[..., 3] / np.float32(255)
            image = cv2.blendLinear(image, cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), 1 - opacity, opacity)
        return image


def _measure_depths(carried: EmbeddedPoints, visible: VisibleSurface) -> Float[np.ndarray, " vertex"]:
    """Return each vertex's millimetres behind the visible surface, which may be another organ that has slid over."""
    depths = -measure_heights(visible, carried.at(visible.frame))
    return np.where(np.isnan(depths), carried.rest_depths, depths).clip(0)


def _paint(
    mesh: MeshInstant, camera: Camera, to_stored: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]
) -> np.ndarray:
    """Rasterise the mesh as RGBA, from far to near, with a bright outline."""
    pixels, depth = camera.project(mesh.vertices)
    triangles = mesh.triangles[(depth[mesh.triangles] > EXPORT.drawn_mesh_near_mm).all(1)]
    triangles, layer = triangles[np.argsort(-depth[triangles].mean(1))], np.zeros((*shape, 4), np.uint8)
    if not len(triangles):
        return layer
    first, second, third = mesh.vertices[triangles.T]
    normals, rays = np.cross(second - first, third - first), first - camera.position
    facing = np.abs((normals * rays).sum(1)) / (np.linalg.norm(normals, axis=1) * np.linalg.norm(rays, axis=1) + 1e-12)
    colors = apply_colormap(mesh.nearness[triangles].mean(1)[None], 0, 1)[0] * (0.7 + 0.3 * facing[:, None])
    colors = np.column_stack([colors, 255 * mesh.opacities[triangles].mean(1)])
    corners = np.rint(to_stored(np.nan_to_num(pixels).clip(-1e4, 1e4)).clip(-1e4, 1e4) * (1 << _SUBPIXEL_BITS)).astype(
        np.int32
    )
    for triangle, color in zip(corners[triangles], colors.tolist(), strict=True):
        cv2.fillConvexPoly(layer, triangle, color, cv2.LINE_8, _SUBPIXEL_BITS)
    drawn = (layer[..., 3] > 0).view(np.uint8)
    rim = drawn > cv2.erode(drawn, np.ones((3, 3), np.uint8))
    layer[rim, :3], layer[rim, 3] = 255, (layer[rim, 3] / _OPACITY).clip(max=255)
    return layer
