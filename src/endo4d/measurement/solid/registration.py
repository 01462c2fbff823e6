"""Rigidly register CT meshes to the run's world, by landmarks and then by ICP against the visible surface.

`Anatomy.read` calls this when the user gives `--landmarks`. Lengths are in millimetres.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from endo4d.data.landmarks import Landmarks, convert_anatomical_axes
from endo4d.data.meshes import TriangleMesh
from endo4d.errors import Endo4dError
from endo4d.geometry.nearest import build_tree
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.geometry.similarity import Similarity, fit_rigid
from endo4d.measurement.solid.options import SOLID
from endo4d.measurement.solid.tetrahedra import Positions


@dataclass(frozen=True, eq=False)
class Registration:
    """A rigid registration and its accuracy."""

    world_from_mesh: Similarity
    residuals: dict[str, float]
    """The distance that is left at each landmark, by name."""
    surface_residual: float | None
    """The median distance from the tissue round the landmarks to the meshes; None unless the landmarks lie on one."""
    errors: list[float]
    """The RMS error to expect at each mesh's centre, propagated from the landmarks' errors."""

    def __str__(self) -> str:
        words = f"{_rms(np.array([*self.residuals.values()])):.1f} mm is left at the {len(self.residuals)} landmarks"
        if self.surface_residual is not None:
            words += f" and {self.surface_residual:.1f} mm at the surface"
        return f"{words}; expect about {max(self.errors):.1f} mm at a mesh's centre, more if the organ has deformed"


def align_spaces(meshes: list[TriangleMesh], landmarks: Landmarks) -> tuple[list[TriangleMesh], Positions]:
    """Return the meshes and the landmarks' positions in one convention, LPS or RAS: the first that a mesh names.

    A mesh that names none is taken as LPS, as 3D Slicer takes it, unless the landmarks lie on it only in RAS.
    """
    common_space = next((mesh.space for mesh in meshes if mesh.space), None)
    if landmarks.space and not common_space:
        lps, ras = (
            _are_on_meshes(meshes, convert_anatomical_axes(landmarks.positions, "LPS", space))
            for space in ("LPS", "RAS")
        )
        common_space = "RAS" if ras and not lps else "LPS"
    if not common_space:
        return meshes, landmarks.positions
    meshes = [
        replace(mesh, vertices=convert_anatomical_axes(mesh.vertices, mesh.space or common_space, common_space))
        for mesh in meshes
    ]
    return meshes, convert_anatomical_axes(landmarks.positions, landmarks.space or common_space, common_space)


def register_meshes(
    meshes: list[TriangleMesh], landmarks: Landmarks, positions: Positions, targets: Positions, surface: Positions
) -> Registration:
    """Fit the landmarks' `positions` to their `targets` in the world, and then the meshes to the tissue's `surface`."""
    options, transform = SOLID.registration, _fit_landmarks(landmarks, positions, targets)
    std, surface_residual = max(_estimate_std(transform, positions, targets), options.landmark_std_mm), None
    if _are_on_meshes(meshes, positions):
        transform, surface_residual = _refine_by_icp(transform, meshes, positions, targets, surface)
    residuals = np.linalg.norm(transform.transform_points(positions) - targets, axis=1)
    if max(_rms(residuals), surface_residual or 0) > options.max_residual_mm:
        cause = f"fit, but the mesh's surface then lies {max(_rms(residuals), surface_residual or 0):.1f} mm off"
        raise Endo4dError(landmarks.path, cause, "check that the mesh is of this organ, and is not mirrored")
    jacobian = _compute_rigid_jacobians(positions - positions.mean(0)).reshape(-1, 6)
    centres = _compute_rigid_jacobians(np.array([mesh.centre for mesh in meshes]) - positions.mean(0))
    errors = std * np.sqrt(np.einsum("mij,jk,mik->m", centres, np.linalg.inv(jacobian.T @ jacobian), centres))
    return Registration(
        transform, dict(zip(landmarks.names, residuals.tolist(), strict=True)), surface_residual, errors.tolist()
    )


def _fit_landmarks(landmarks: Landmarks, positions: Positions, targets: Positions) -> Similarity:
    """Return the rigid fit to the landmarks. Refuse one that is collinear, in another unit, mirrored or poor."""
    options, path = SOLID.registration, landmarks.path
    if len(positions) < 3:
        raise Endo4dError(path, f"has {len(positions)} landmarks", "give three or more")
    mesh_extents, video_extents = (
        np.linalg.svd(each - each.mean(0), compute_uv=False) / len(each) ** 0.5 for each in (positions, targets)
    )
    if video_extents[1] < options.min_breadth_mm:
        raise Endo4dError(path, "its landmarks lie nearly on one line", "add one well to the side")
    if (
        not 1 / options.max_scale_ratio
        < (scale_ratio := np.linalg.norm(mesh_extents) / np.linalg.norm(video_extents))
        < options.max_scale_ratio
    ):
        cause = (
            f"its landmarks lie {scale_ratio:.3g} times as far apart on the mesh as in the video, as in another unit"
        )
        raise Endo4dError(path, cause, "give the mesh and its landmarks in mm, and check the pairs and the run's scale")
    transform, mirrored = fit_rigid(positions, targets), positions * (-1, 1, 1)
    residuals = np.linalg.norm(transform.transform_points(positions) - targets, axis=1)
    if _rms(residuals) > max(
        2 * _rms(fit_rigid(mirrored, targets).transform_points(mirrored) - targets), options.landmark_std_mm
    ):
        raise Endo4dError(path, "its landmarks fit only when mirrored", "check the mesh's axes, and left and right")
    if _rms(residuals) > (
        limit := min(options.max_residual_mm, options.max_residual_fraction * float(np.linalg.norm(video_extents)))
    ):
        cause = f"the registration is poor: {_rms(residuals):.1f} mm is left, and the limit is {limit:.1f}"
        raise Endo4dError(path, cause, f"check the pairs; {landmarks.names[residuals.argmax()]} is the furthest off")
    return transform


def _refine_by_icp(
    transform: Similarity, meshes: list[TriangleMesh], positions: Positions, targets: Positions, surface: Positions
) -> tuple[Similarity, float]:
    """Return the fit after point-to-plane ICP with the landmarks kept in, and the median distance that is left."""
    options = SOLID.registration
    points, normals = map(
        np.concatenate,
        zip(*(mesh.sample_surface(SOLID.registration.sample_spacing_mm) for mesh in meshes), strict=True),
    )
    # Beyond the landmarks, the video may show other organs.
    radius = np.linalg.norm(targets - targets.mean(0), axis=1).max()
    surface = np.vstack([surface[np.linalg.norm(surface - targets.mean(0), axis=1) < radius], targets])
    tree, mesh_from_world, centre = build_tree(points), transform.inverse(), positions.mean(0)
    for _ in range(SOLID.registration.icp_iterations):
        moved, ends = mesh_from_world.transform_points(surface), mesh_from_world.transform_points(targets)
        distances, near = tree.query(moved)
        weights = np.sqrt(options.surface_weight / len(moved)) / (1 + (distances / options.on_surface_mm) ** 2)
        jacobian = np.einsum("ni,nij->nj", normals[near], _compute_rigid_jacobians(moved - centre)) * weights[:, None]
        residuals = np.einsum("ni,ni->n", normals[near], points[near] - moved) * weights
        jacobian, residuals = (
            np.vstack([jacobian, *_compute_rigid_jacobians(ends - centre)]),
            np.append(residuals, positions - ends),
        )
        step = twists_to_matrices(np.linalg.lstsq(jacobian, residuals)[0])
        step[:3, 3] += centre - step[:3, :3] @ centre
        mesh_from_world = Similarity(step).after(mesh_from_world)
    return mesh_from_world.inverse(), float(np.median(tree.query(mesh_from_world.transform_points(surface))[0]))


def _are_on_meshes(meshes: list[TriangleMesh], positions: Positions) -> bool:
    tree = build_tree(np.concatenate([mesh.sample_surface(SOLID.registration.sample_spacing_mm)[0] for mesh in meshes]))
    return bool(np.median(tree.query(positions)[0]) < SOLID.registration.on_surface_mm)


def _estimate_std(transform: Similarity, positions: Positions, targets: Positions) -> float:
    return float(np.sqrt(((transform.transform_points(positions) - targets) ** 2).sum() / (positions.size - 6)))


def _compute_rigid_jacobians(points: Positions) -> Float[np.ndarray, "n 3 6"]:
    """Return the Jacobian of each point with respect to a small rotation about the origin, and a translation."""
    return np.concatenate([np.cross(np.eye(3), points[:, None]).mT, np.broadcast_to(np.eye(3), (len(points), 3, 3))], 2)


def _rms(residuals: np.ndarray) -> float:
    return float(np.sqrt((residuals**2).sum() / len(residuals)))
