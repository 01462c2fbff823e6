"""Build the solid's tetrahedra, by extruding one layer of the visible surface or by filling an organ's mesh."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from endo4d.errors import Endo4dError
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear, sample_nearest
from endo4d.measurement.solid.options import SolidOptions
from endo4d.measurement.solid.tetrahedra import TETRAHEDRA_PER_CELL, Positions, Tetrahedra, keep_largest_component
from endo4d.measurement.visible_surface import VisibleSurface

if TYPE_CHECKING:
    from endo4d.data.meshes import TriangleMesh


@dataclass(frozen=True, eq=False)
class SurfaceLayers:
    """A grid of points on the visible surface, split into layers at steps in depth."""

    visible: VisibleSurface
    pixels: Float[np.ndarray, "row col 2"]
    positions: Float[np.ndarray, "row col 3"]
    """The points' world positions."""
    labels: Int[np.ndarray, "row col"]
    """Each point's layer, from 0 for the largest; -1 where there is none."""

    @classmethod
    def from_surface(cls, visible: VisibleSurface, options: SolidOptions) -> "SurfaceLayers":
        """Sample the surface, and label its connected components by decreasing size."""
        camera, pixels = visible.camera, visible.grid(options.meshing.surface_samples)
        aperture = cv2.resize(visible.window.masks.aperture.view(np.uint8), (camera.width, camera.height)) > 0
        usable = is_on_mask(visible.drawn() & aperture, pixels.reshape(-1, 2))
        positions, index = visible.surface(pixels), np.arange(len(usable)).reshape(pixels.shape[:2])
        depth = camera.project(positions)[1].ravel()
        pairs = np.hstack([np.reshape([each[:-1], each[1:]], (2, -1)) for each in (index, index.T)])
        spacings = depth[pairs].min(0) * camera.width / pixels.shape[1] / camera.fx
        pairs = pairs[
            :, usable[pairs].all(0) & (np.ptp(depth[pairs], axis=0) < options.meshing.max_surface_slope * spacings)
        ]
        components = connected_components(coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(usable),) * 2))[1]
        sizes = np.bincount(components)
        labels = np.where(sizes < options.meshing.min_layer_samples, -1, np.argsort(-sizes).argsort())[components]
        if labels.max() < 0:
            raise Endo4dError(visible.run.folder, f"draws no surface in frame {visible.frame:g}", "choose another")
        return cls(visible, pixels, positions, labels.reshape(index.shape))

    def label(self, positions: Positions) -> Int[np.ndarray, " n"]:
        """Return the layer that the endoscope sees in front of each position, or else the nearest in the image."""
        known = self.labels >= 0
        pixels = np.nan_to_num(self.visible.camera.project(positions)[0]).clip(-1e6, 1e6)
        return self.labels[known][build_tree(self.pixels[known]).query(pixels)[1]]

    def extend(self, label: int, thickness: float, options: SolidOptions) -> Tetrahedra:
        """Return tetrahedra that extrude a layer along the endoscope's rays, to this thickness in millimetres."""
        camera, in_layer = self.visible.camera, self.labels == label
        low, high = self.pixels[in_layer].min(0), self.pixels[in_layer].max(0)
        side = np.sqrt(
            in_layer.mean()
            * camera.width
            * camera.height
            * TETRAHEDRA_PER_CELL
            * options.meshing.depth_cells
            / options.meshing.tetrahedron_count
        )
        side = max(side, 1.5 * camera.width / in_layer.shape[1])
        axes = [np.linspace(*ends, max(round(np.ptp(ends) / side), 1) + 1) for ends in zip(low, high, strict=True)]
        pixels = np.stack(np.meshgrid(*axes), -1)
        on_grid = rescale_pixels(pixels, (camera.width, camera.height), in_layer.shape[::-1])
        depth = sample_bilinear(
            inpaint_smoothly(camera.project(self.positions)[1].astype(np.float32), in_layer), on_grid.reshape(-1, 2)
        )
        centres = (on_grid[1:, 1:] + on_grid[:-1, :-1]) / 2
        kept = keep_largest_component(sample_nearest(in_layer, centres.reshape(-1, 2)).reshape(centres.shape[:2]))
        top = camera.unproject(pixels, depth.reshape(pixels.shape[:2]))
        rays = (top - camera.position) / np.linalg.norm(top - camera.position, axis=2, keepdims=True)
        normal = np.linalg.svd(self.positions[in_layer] - self.positions[in_layer].mean(0), full_matrices=False)[2][2]
        downwards = rays * thickness / np.abs(rays @ normal).clip(options.meshing.min_facing_cosine)[..., None]
        fractions = np.linspace(0, 1, options.meshing.depth_cells + 1)[:, None] ** options.meshing.depth_exponent
        return Tetrahedra.from_grid(
            top[:, :, None] + fractions * downwards[:, :, None], kept[..., None].repeat(options.meshing.depth_cells, 2)
        )


def fill_organ(organ: "TriangleMesh", options: SolidOptions) -> Tetrahedra:
    """Return tetrahedra that fill a closed mesh: a grid of cubes whose outer vertices are snapped onto its surface."""
    side = np.cbrt(organ.volume * TETRAHEDRA_PER_CELL / options.meshing.tetrahedron_count)
    points, low = organ.sample_surface(side / options.meshing.organ_subcells / 2)[0], organ.vertices.min(0) - side
    counts = np.ceil(np.ptp(organ.vertices, axis=0) / side).astype(int) + 2
    shell = np.zeros(counts * options.meshing.organ_subcells, bool)
    shell[tuple(((points - low) / side * options.meshing.organ_subcells).astype(int).T)] = True
    inside = ndimage.binary_fill_holes(shell) - shell / 2
    kept = keep_largest_component(
        inside.reshape([size for count in counts for size in (count, options.meshing.organ_subcells)]).mean((1, 3, 5))
        > 0.4
    )
    mesh = Tetrahedra.from_grid(low + side * np.moveaxis(np.indices(counts + 1), 0, -1), _fill_non_manifold_edges(kept))
    vertices, outer, min_volumes = (
        mesh.vertices,
        np.unique(mesh.boundary),
        options.meshing.min_snapped_volume_fraction * mesh.volumes(),
    )
    steps = np.zeros_like(vertices)
    steps[outer] = (
        points[build_tree(points).query(vertices[outer])[1]] - vertices[outer]
    ) / options.meshing.organ_snap_steps
    for _ in range(options.meshing.organ_snap_steps):
        while (squashed := mesh.volumes(vertices + steps) < min_volumes).any():
            steps[mesh.corners[squashed]] = 0
        vertices = vertices + steps
    return Tetrahedra(vertices, mesh.corners)


def _fill_non_manifold_edges(kept: Bool[np.ndarray, "a b c"]) -> Bool[np.ndarray, "a b c"]:
    """Return the mask with a cell added wherever two cells meet only in an edge, so that its surface is a manifold."""
    kept, count = kept.copy(), 0
    while count < (count := kept.sum()):
        for view in (np.moveaxis(kept, axis, 2)[::direction] for axis in range(3) for direction in (1, -1)):
            view[1:, :-1] |= view[:-1, :-1] & view[1:, 1:] & ~view[:-1, 1:]
    return kept
