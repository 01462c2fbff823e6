"""The tissue surface as one triangle mesh that deforms through time, for the mesh exports."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import LOST, SEEN
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.measurement.context import is_implausible_strain
from endo4d.measurement.evidence import Visibility
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.quantities import resolve_reference_frame
from endo4d.measurement.visible_surface import VisibleSurface, compute_principal_strains
from endo4d.runs.fitted import FittedRun


@dataclass(frozen=True, eq=False)
class MeshState:
    """The mesh's vertices in one frame. Displacement and principal strains are relative to the reference frame."""

    positions: Float32[np.ndarray, "vertex 3"]
    displacement: Float32[np.ndarray, "vertex 3"]
    strains: Float[np.ndarray, "vertex 2"]
    evidence: UInt8[np.ndarray, " vertex"]
    """0 where the tissue is seen, 1 where it is seen at another time, and 2 where it is never seen."""


class Mesh:
    """A mesh laid on the surface that the endoscope faces in the reference frame, including tissue under tools."""

    triangles: Int[np.ndarray, "triangle 3"]
    """Vertex indices, anticlockwise as seen from the endoscope."""

    def __init__(self, run: FittedRun, reference: float | None = None) -> None:
        self.run, self.reference, self._visibility = run, resolve_reference_frame(run, reference), Visibility(run)
        visible = VisibleSurface(run, self.reference)
        grid, self.camera = visible.grid(MEASUREMENT.mesh.side_vertices), visible.camera
        self._material = visible.material(grid)
        self._rest = self._material.at([self.reference])[0]
        self._rest_tangents = _compute_grid_tangents(self._rest)
        aperture = cv2.resize(visible.window.masks.aperture.view(np.uint8), (self.camera.width, self.camera.height)) > 0
        usable = is_on_mask(visible.drawn() & aperture, grid.reshape(-1, 2))
        index = np.arange(len(usable)).reshape(grid.shape[:2])
        a, b, c, d = index[:-1, :-1], index[1:, :-1], index[:-1, 1:], index[1:, 1:]
        triangles = np.stack([a, b, c, c, b, d], 2).reshape(-1, 3)
        corners = self._rest.reshape(-1, 3)[triangles]
        facing_length = self.camera.project(corners[:, 0])[1] * self.camera.width / grid.shape[1] / self.camera.fx
        longest = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1)
        if not len(
            triangles := triangles[
                usable[triangles].all(1) & (longest < MEASUREMENT.mesh.max_edge_ratio * facing_length)
            ]
        ):
            raise Endo4dError(run.folder, f"draws no surface in frame {self.reference:g}", "give another --reference")
        self._kept, renumbered = np.unique(triangles, return_inverse=True)
        self.triangles, self.pixels = renumbered.reshape(-1, 3), grid.reshape(-1, 2)[self._kept]
        self.texture = run.render(self.reference).color
        self._ever_seen = np.zeros(len(self._kept), bool)
        self.implausible_strain_fraction = 0.0
        """The largest fraction of vertices with implausible strain, in any frame asked for so far."""
        self._positions: dict[float, Float32[np.ndarray, "vertex 3"]] = {}
        self._grids: dict[float, np.ndarray] = {
            frame: self._material.at([frame])[0] for frame in visible.window.record.trained
        }
        # Only the reference's own window is checked, since following the mesh through a long recording is slow.
        for frame in self._grids:
            self._ever_seen |= self._visibility.state(self.positions(frame), frame) == SEEN
        self.evidence_at_reference = self.at(self.reference).evidence

    def positions(self, frame: float) -> Float32[np.ndarray, "vertex 3"]:
        """Return the vertices' world positions in a frame."""
        return self._positions[frame] if frame in self._positions else self._select_vertices(self._get_grid(frame))

    def at(self, frame: float) -> MeshState:
        """Return the vertices' positions, displacements, strains and evidence in a frame."""
        grid = self._get_grid(frame)
        positions = self._select_vertices(grid)
        self._positions[frame] = positions.astype(np.float32)
        strains = self._select_vertices(compute_principal_strains(self._rest_tangents, _compute_grid_tangents(grid)))
        self.implausible_strain_fraction = max(
            self.implausible_strain_fraction, float(is_implausible_strain(strains).mean())
        )
        states = np.where(self._material.lost([frame]).any(), LOST, self._visibility.state(positions, frame))
        evidence = self._visibility.evidence_given(states, self._ever_seen | (states == SEEN))
        return MeshState(positions, positions - self._select_vertices(self._rest), strains, evidence)

    def colors(self, frame: float, positions: Float[np.ndarray, "vertex 3"]) -> UInt8[np.ndarray, "vertex 3"]:
        """Return the vertices' rendered colours in a frame. A vertex that is not in view keeps its reference colour."""
        view, (pixels, depth) = self.run.render(frame), self.run.camera(frame).project(positions)
        faced = is_on_mask(view.coverage > 0.05, pixels) & (
            np.abs(sample_bilinear(view.depth, pixels) - depth) < 0.05 * depth
        )
        return np.where(faced[:, None], sample_bilinear(view.color, pixels), sample_bilinear(self.texture, self.pixels))

    def _get_grid(self, frame: float) -> Float[np.ndarray, "row col 3"]:
        return self._grids[frame] if frame in self._grids else self._material.at([frame])[0]

    def _select_vertices(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, values.shape[-1])[self._kept]


def _compute_grid_tangents(grid: Float32[np.ndarray, "row col 3"]) -> Float[np.ndarray, "row col 3 2"]:
    """Return two tangents at each grid point, up to one common factor, by least squares over the strain's disc."""
    radius = max(round(MEASUREMENT.strain.radius_fraction * max(grid.shape)), 1)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    kernels = [axis * (np.hypot(x, y) <= radius) * 1.0 for axis in (x, y)]
    return np.stack(
        [cv2.filter2D(grid.astype(float), -1, each, borderType=cv2.BORDER_REPLICATE) for each in kernels], -1
    )
