"""The solid's deformation over time, driven by the tracked surface, and the points embedded in it.

Each frame is a static elastic solve, with springs to the surface's points. It reads only the run's stored motion.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Float32
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.path_uncertainty import PointPaths
from endo4d.geometry.nearest import build_tree
from endo4d.geometry.similarity import fit_rigid
from endo4d.measurement.solid.elasticity import ElasticSolver
from endo4d.measurement.solid.meshing import SurfaceLayers
from endo4d.measurement.solid.options import SOLID, SolidOptions
from endo4d.measurement.solid.tetrahedra import Positions, Tetrahedra
from endo4d.measurement.uncertainty import Uncertainty
from endo4d.runs.fitted import FittedRun

MAX_FRAMES = 20_000  # their states take about 1 GB


def require_scale(run: FittedRun, subject: str) -> None:
    """Refuse a run whose lengths are not millimetres, or are only lower bounds on millimetres."""
    if run.unit not in ("mm", "approximate mm"):
        cause = f"needs millimetres, and the lengths of {run.folder} are {run.unit_words}"
        raise Endo4dError(subject, cause, "fit calibrated stereo, or give --tool-width with a tool that touches")


@dataclass(frozen=True, eq=False)
class SolidState:
    """The solid in one frame, in millimetres."""

    vertices: Float32[np.ndarray, "vertex 3"]
    surface: Float32[np.ndarray, "sample 3"]
    """The positions of the tracked surface points that drive the solid."""
    residuals: Float32[np.ndarray, "sample 3"]
    """The offsets from the solid to those points."""
    rotation: Float[np.ndarray, "3 3"]
    """The rotation of the surface as a whole since the rest frame."""
    above: Float32[np.ndarray, "vertex 3"]
    """For the surface above each vertex: its RMS deformation, its standard deviation, and the fraction lost."""


class Solid:
    """A tetrahedral mesh that follows the tracked surface. Frames are solved on demand, and cached."""

    def __init__(
        self, layers: SurfaceLayers, mesh: Tetrahedra, is_driver: np.ndarray, options: SolidOptions = SOLID
    ) -> None:
        """The solid is at rest in the frame of `layers`, and `is_driver` masks the points that drive it."""
        self.visible, self.mesh, self.options, self.run = layers.visible, mesh, options, layers.visible.run
        self.samples = layers.positions[is_driver]
        self.material = self.visible.material(layers.pixels[is_driver])
        self.blend, self._offsets = mesh.embed(self.samples)
        self._solver, self._uncertainty = ElasticSolver(mesh, self.blend, options), Uncertainty(self.run)
        self._spacings = self.visible.camera.project(self.samples)[1] / self.visible.camera.fx
        self._spacings *= self.visible.camera.width / is_driver.shape[1]
        pixels = np.nan_to_num(self.visible.camera.project(mesh.vertices)[0]).clip(-1e6, 1e6)
        self._sample_above = build_tree(layers.pixels[is_driver]).query(pixels)[1]
        neighbour_weights = (
            self._spacings**2
            / (1 + cdist(self.samples, self.samples, "sqeuclidean") / options.neighbourhood_radius_mm**2) ** 3
        )
        self._neighbour_weights = (neighbour_weights / neighbour_weights.sum(1, keepdims=True)).astype(np.float32)
        self._threads = ThreadpoolController()
        self._states: dict[float, SolidState] = {}

    @classmethod
    def under(
        cls, layers: SurfaceLayers, label: int = 0, thickness: float | None = None, options: SolidOptions = SOLID
    ) -> "Solid":
        """Return a solid under the surface's layer with this label, `thickness` millimetres deep."""
        mesh = layers.extend(label, thickness or options.thickness_mm, options)
        return cls(layers, mesh, layers.labels == label, options)

    def at(self, frame: float) -> SolidState:
        """Return the state in a frame. The frames from rest to there are solved first, each from the one before."""
        if frame not in self._states:
            rest, frames = self.visible.frame, self.run.frames.astype(float)
            between = frames[(frames - rest) * (frame - frames) > 0]
            sequence = list(dict.fromkeys([rest, *(between if frame > rest else between[::-1]).tolist(), float(frame)]))
            if len(sequence) > MAX_FRAMES:
                cause = f"a solid would be followed through {len(sequence):,} frames, and the limit is {MAX_FRAMES:,}"
                raise Endo4dError(self.run.folder, cause, "fit fewer --frames")
            start = max((index + 1 for index, each in enumerate(sequence) if each in self._states), default=0)
            with self._threads.limit(limits=1):  # the banded matrix is too narrow to gain from threads
                for first in range(start, len(sequence), self.options.solver.batch_frames):
                    self._solve(
                        sequence[first : first + self.options.solver.batch_frames],
                        self._states[sequence[first - 1]] if first else None,
                    )
        return self._states[frame]

    def prepare(self, frames: ArrayLike) -> None:
        """Solve up to the first and the last of these frames, which is faster than asking for each in turn."""
        self.at(float(np.min(frames))), self.at(float(np.max(frames)))

    def _solve(self, frames: list[float], state: SolidState | None) -> None:
        """Solve these frames in order, starting from `state`, which is None if the first is the rest frame."""
        options, paths = self.options, self.material.at(frames)
        variances, lost = np.zeros(paths.shape[:2]), self.material.lost(frames)
        if self._uncertainty.is_known:
            stds = self._uncertainty.compute_stds(self.material, frames, paths)
            variances, lost = (2 * stds.across**2 + stds.along**2) / 3, lost | self._uncertainty.is_lost(stds)
        for frame, surface, variance, is_lost in zip(frames, paths, variances, lost, strict=True):
            stiffness = (
                options.solver.spring_stiffness_mm * self._spacings**2 / (variance + options.solver.min_std_mm**2)
            )
            rigid = fit_rigid(self.samples, surface, stiffness)
            deformation, vertices = surface - rigid.transform_points(self.samples), self.mesh.vertices
            # A Wiener filter keeps the deformation only as far as it exceeds the surface's noise.
            power, noise = (
                self._neighbour_weights
                @ (np.array([(deformation**2).mean(1), variance]) * stiffness).T.astype(np.float32)
            ).T
            tracked = surface - self._offsets @ rigid.rotation.T
            targets = (
                tracked
                - deformation
                * np.minimum(options.solver.noise_power_fraction * noise / (power + 1e-12), 1)[:, None] ** 2
            )
            if state:
                start = fit_rigid(state.surface, surface, stiffness).transform_points(state.vertices)
                vertices = self._solver.solve(start, targets, stiffness)
            residuals = tracked - self.blend @ vertices
            deformed = (deformation**2).sum(1)
            above = np.column_stack([deformed, variance + (residuals**2).mean(1), is_lost]).astype(np.float32)
            above = (self._neighbour_weights @ above)[self._sample_above] ** np.array([0.5, 0.5, 1], np.float32)
            parts = (each.astype(np.float32) for each in (vertices, surface, residuals))
            state = self._states[frame] = SolidState(*parts, rigid.rotation, above)  # type: ignore[call-arg]

    def measure_depths(self, positions: Positions, surface: Positions) -> Float[np.ndarray, " n"]:
        """Return the distance of each position from the surface, which is taken as flat between its points."""
        distances, near = build_tree(surface).query(positions, range(1, self.options.embedding.normal_neighbours + 1))
        centred = surface[near] - surface[near].mean(1, keepdims=True)
        normals = np.linalg.eigh(centred.mT @ centred)[1][..., 0]
        heights = np.einsum("ni,ni->n", positions - surface[near[:, 0]], normals)
        return np.sqrt(np.maximum(heights**2, distances[:, 0] ** 2 - self._spacings[near[:, 0]] ** 2))


class EmbeddedPoints:
    """Points that move with a solid. They are given by their positions in its rest frame."""

    def __init__(self, solid: Solid, positions: Positions) -> None:
        self.solid, self.rest_positions, (self._blend, self._offsets) = solid, positions, solid.mesh.embed(positions)
        self._nearest = build_tree(solid.samples).query(positions)[1]
        self._detail_weights = np.exp(-((self.rest_depths / solid.options.embedding.detail_depth_mm) ** 2))[:, None]
        self._interior_weights = abs(self._blend) / abs(self._blend).sum(1)[:, None]

    @cached_property
    def rest_depths(self) -> Float[np.ndarray, " n"]:
        """Each point's depth under the surface in the rest frame, in millimetres."""
        return self.solid.measure_depths(self.rest_positions, self.solid.samples)

    def at(self, frame: float) -> Positions:
        """Return the points' world positions in one frame."""
        state = self.solid.at(frame)
        moved = self._blend @ state.vertices + self._offsets @ state.rotation.T
        return moved + self._detail_weights * state.residuals[self._nearest]

    def paths(self, frames: ArrayLike) -> PointPaths:
        """Return the points' world positions in several frames."""
        self.solid.prepare(frames)
        return np.stack([self.at(frame) for frame in np.asarray(frames, float)])

    def depths(self, frame: float) -> Float[np.ndarray, " n"]:
        """Return each point's depth under the surface in a frame, in millimetres."""
        return self.solid.measure_depths(self.at(frame), self.solid.at(frame).surface)

    def stds(self, frame: float) -> Float[np.ndarray, "n 2"]:
        """Return the standard deviations across and along the ray, in millimetres. They are 0 in the rest frame."""
        options, above = self.solid.options, self._interior_weights @ self.solid.at(frame).above
        stds = np.hypot(
            above[:, :1] * options.embedding.deformation_std_fractions,
            above[:, 1:2] * options.embedding.noise_std_fractions,
        )
        growth = (1 + self.rest_depths / options.neighbourhood_radius_mm) ** options.embedding.std_depth_exponent
        return stds * growth[:, None] * (frame != self.solid.visible.frame)

    def lost_fractions(self, frame: float) -> Float[np.ndarray, " n"]:
        """Return the fraction of the surface above each point that tracking has lost."""
        return self._interior_weights @ self.solid.at(frame).above[:, 2]
