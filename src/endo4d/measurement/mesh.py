"""The tissue as one net of triangles that moves through time."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import LOST, SEEN
from endo4d.imaging.sampling import lands_on, sample
from endo4d.measurement.evidence import Visibility
from endo4d.measurement.gauge import is_beyond_tissue
from endo4d.measurement.quantities import reference_frame
from endo4d.measurement.visible_surface import GAUGE, VisibleSurface, principal_strains
from endo4d.runs.fitted import FittedRun

_SIDE = 160  # vertices along the image's longer side
_STEEPEST = 12.0  # an edge this many times longer than when it faces the camera spans a step in depth, not tissue


@dataclass(frozen=True, eq=False)
class Instant:
    positions: Float32[np.ndarray, "vertex 3"]
    displacement: Float32[np.ndarray, "vertex 3"]
    strains: Float[np.ndarray, "vertex 2"]
    evidence: UInt8[np.ndarray, " vertex"]


class Mesh:
    """Laid on the surface that the endoscope faces in the reference frame, tissue under tools included."""

    triangles: Int[np.ndarray, "triangle 3"]
    """Anticlockwise from the endoscope."""

    def __init__(self, run: FittedRun, reference: float | None = None) -> None:
        self.run, self.reference, self._visibility = run, reference_frame(run, reference), Visibility(run)
        visible = VisibleSurface(run, self.reference)
        grid, self.camera = visible.grid(_SIDE), visible.camera
        self._material = visible.material(grid)
        self._rest = self._material.at([self.reference])[0]
        self._rest_slopes = _slopes(self._rest)
        aperture = cv2.resize(visible.window.masks.aperture.view(np.uint8), (self.camera.width, self.camera.height)) > 0
        usable = lands_on(visible.drawn() & aperture, grid.reshape(-1, 2))
        index = np.arange(len(usable)).reshape(grid.shape[:2])
        a, b, c, d = index[:-1, :-1], index[1:, :-1], index[:-1, 1:], index[1:, 1:]
        triangles = np.stack([a, b, c, c, b, d], 2).reshape(-1, 3)
        corners = self._rest.reshape(-1, 3)[triangles]
        facing = self.camera.project(corners[:, 0])[1] * self.camera.width / grid.shape[1] / self.camera.fx
        longest = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1)
        if not len(triangles := triangles[usable[triangles].all(1) & (longest < _STEEPEST * facing)]):
            raise Endo4dError(run.folder, f"draws no surface in frame {self.reference:g}", "give another --reference")
        self._kept, renumbered = np.unique(triangles, return_inverse=True)
        self.triangles, self.pixels = renumbered.reshape(-1, 3), grid.reshape(-1, 2)[self._kept]
        self.texture = run.render(self.reference).color
        self._ever = np.zeros(len(self._kept), bool)
        self.beyond_tissue = 0.0
        """The largest share of its vertices, in any frame asked for, whose strain is past belief."""
        self._positions: dict[float, Float32[np.ndarray, "vertex 3"]] = {}
        self._nets: dict[float, np.ndarray] = {
            frame: self._material.at([frame])[0] for frame in visible.window.record.trained
        }
        # In a recording, the frames of the reference's own window; following the net through all would take long.
        for frame in self._nets:
            self._ever |= self._visibility.state(self.positions(frame), frame) == SEEN
        self.evidence_at_reference = self.at(self.reference).evidence

    def positions(self, frame: float) -> Float32[np.ndarray, "vertex 3"]:
        return self._positions[frame] if frame in self._positions else self._flat(self._net(frame))

    def at(self, frame: float) -> Instant:
        net = self._net(frame)
        positions = self._flat(net)
        self._positions[frame] = positions.astype(np.float32)
        strains = self._flat(principal_strains(self._rest_slopes, _slopes(net)))
        self.beyond_tissue = max(self.beyond_tissue, float(is_beyond_tissue(strains).mean()))
        states = np.where(self._material.lost([frame]).any(), LOST, self._visibility.state(positions, frame))
        evidence = self._visibility.evidence_given(states, self._ever | (states == SEEN))
        return Instant(positions, positions - self._flat(self._rest), strains, evidence)

    def colors(self, frame: float, positions: Float[np.ndarray, "vertex 3"]) -> UInt8[np.ndarray, "vertex 3"]:
        """As the endoscope draws them then; where it faces other tissue or none, as at the reference."""
        view, (pixels, depth) = self.run.render(frame), self.run.camera(frame).project(positions)
        faced = lands_on(view.coverage > 0.05, pixels) & (np.abs(sample(view.depth, pixels) - depth) < 0.05 * depth)
        return np.where(faced[:, None], sample(view.color, pixels), sample(self.texture, self.pixels))

    def _net(self, frame: float) -> Float[np.ndarray, "row col 3"]:
        return self._nets[frame] if frame in self._nets else self._material.at([frame])[0]

    def _flat(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, values.shape[-1])[self._kept]


def _slopes(net: Float32[np.ndarray, "row col 3"]) -> Float[np.ndarray, "row col 3 2"]:
    """As `tangents` gives them, over the same disc."""
    radius = max(round(GAUGE * max(net.shape)), 1)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    kernels = [axis * (np.hypot(x, y) <= radius) * 1.0 for axis in (x, y)]
    return np.stack(
        [cv2.filter2D(net.astype(float), -1, each, borderType=cv2.BORDER_REPLICATE) for each in kernels], -1
    )
