"""Tetrahedral meshes that are cut from the cells of a grid, and the barycentric embedding of points in them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.sparse import csr_array

from endo4d.geometry.nearest import build_tree
from endo4d.measurement.solid.options import SOLID
from endo4d.model.motion import build_blend_matrix

Positions = Float[np.ndarray, "n 3"]

TETRAHEDRA_PER_CELL = 6
# Kuhn triangulation: each tetrahedron has an edge along every axis, so the surface's relief cannot invert it.
_KUHN_CORNERS = np.array(
    [np.vstack([[0, 0, 0], np.eye(3, dtype=int)[list(axes)].cumsum(0)]) for axes in permutations(range(3))]
)
_FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


@dataclass(frozen=True, eq=False)
class Tetrahedra:
    """A tetrahedral mesh at rest."""

    vertices: Float[np.ndarray, "vertex 3"]
    corners: Int[np.ndarray, "tetrahedron 4"]
    """Vertex indices. Each tetrahedron has a positive volume, and each `TETRAHEDRA_PER_CELL` in a row make a cell."""

    @classmethod
    def from_grid(cls, grid: Float[np.ndarray, "a b c 3"], kept: Bool[np.ndarray, "a-1 b-1 c-1"]) -> "Tetrahedra":
        """Cut the kept cells into tetrahedra.

        The longest axis is numbered slowest, which keeps the matrix band narrow.
        """
        order = np.argsort(kept.shape)[::-1]
        grid, cells = grid.transpose(*order, 3), np.argwhere(kept.transpose(order))[:, None, None]
        # Neighbouring cells are mirror images, so that the mesh favours no diagonal.
        indices = np.ravel_multi_index((cells + (_KUHN_CORNERS ^ (cells % 2))).reshape(-1, 3).T, grid.shape[:3])
        used, corners = np.unique(indices, return_inverse=True)
        mesh = cls(grid.reshape(-1, 3)[used], corners.reshape(-1, 4))
        return cls(mesh.vertices, np.where(mesh.volumes()[:, None] > 0, mesh.corners, mesh.corners[:, [1, 0, 2, 3]]))

    def volumes(self, vertices: Positions | None = None) -> Float[np.ndarray, " tetrahedron"]:
        """Return the signed volumes, at rest or with the vertices moved."""
        points = (self.vertices if vertices is None else vertices)[self.corners]
        return np.linalg.det(points[:, 1:] - points[:, :1]) / 6

    @cached_property
    def barycentric_gradients(self) -> Float[np.ndarray, "tetrahedron 4 3"]:
        """The gradient of each corner's barycentric coordinate."""
        points = self.vertices[self.corners]
        gradients = np.linalg.inv(points[:, 1:] - points[:, :1]).mT
        return np.concatenate([-gradients.sum(1, keepdims=True), gradients], 1)

    @cached_property
    def boundary(self) -> Int[np.ndarray, "triangle 3"]:
        """The triangles of the closed outer surface, anticlockwise as seen from outside."""
        faces = self.corners[:, _FACES].reshape(-1, 3)
        _, first, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
        return faces[np.sort(first[counts == 1])]

    def embed(self, positions: Positions) -> tuple[csr_array, Positions]:
        """Return the matrix that interpolates these rest positions from the vertices, and the offsets left over.

        An offset is zero except for a position far outside the mesh.
        """
        options = SOLID.embedding
        tree, corners, weights = build_tree(self.vertices[self.corners].mean(1)), [], []
        for start in range(0, len(positions), options.batch_points):
            batch = positions[start : start + options.batch_points]
            near = tree.query(batch, range(1, min(options.candidate_tetrahedra, len(self.corners)) + 1))[1]
            barycentric = np.einsum(
                "nkci,nki->nkc", self.barycentric_gradients[near], batch[:, None] - self.vertices[self.corners[near, 0]]
            )
            barycentric[..., 0] += 1
            best = np.arange(len(batch)), barycentric.min(2).argmax(1)
            # Extrapolation is limited by pulling the weights towards the centroid's, which are all 0.25.
            shrink = (0.25 - options.min_barycentric_weight) / (
                0.25 - barycentric[best].min(1, keepdims=True).clip(max=options.min_barycentric_weight)
            )
            corners.append(self.corners[near[best]])
            weights.append(0.25 + shrink * (barycentric[best] - 0.25))
        blend = build_blend_matrix(np.concatenate(corners), np.concatenate(weights), len(self.vertices))
        return blend, positions - blend @ self.vertices


def keep_largest_component(mask: Bool[np.ndarray, "*side"]) -> Bool[np.ndarray, "*side"]:
    """Return a mask's largest face-connected component, with its holes filled."""
    labels = ndimage.label(mask)[0]
    return ndimage.binary_fill_holes(labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())
