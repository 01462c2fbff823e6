"""`export --format solid`: the tissue as tetrahedra for simulators, in metres. Only the registration is in mm."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.export.frames import format_frame_name, write_png
from endo4d.export.glb import write_glb
from endo4d.export.mujoco_scene import write_scene
from endo4d.export.options import EXPORT
from endo4d.export.vtk_series import write_collection, write_grid
from endo4d.files import write_json
from endo4d.geometry.camera import Intrinsics
from endo4d.measurement.solid.anatomy import Anatomy
from endo4d.measurement.solid.body import EmbeddedPoints, Solid

REGISTRATION_FILE = "registration.json"
_FILES = "solid.pvd", "solid.glb", "texture.png", "scene.xml", "camera.json"
_UNSEEN_SHADE = 0.08


def name_files(frames: list[float], meshes: int) -> list[str]:
    """Return the names of what `write_solid` writes. The tetrahedra are one series, and each mesh is another."""
    return [*_FILES, *(f"{stem}_{format_frame_name(frame)}.vtu" for stem in _name_series(meshes) for frame in frames)]


class _ClosedSurface:
    """A solid's boundary, with the reference frame's picture on what the endoscope faces."""

    def __init__(self, solid: Solid) -> None:
        self._solid, self.run, self.camera = solid, solid.run, solid.visible.camera
        self._kept, renumbered = np.unique(solid.mesh.boundary, return_inverse=True)
        self.triangles, self.texture = renumbered.reshape(-1, 3), self.run.render(solid.visible.frame).color
        self.pixels = np.nan_to_num(self.camera.project(solid.mesh.vertices[self._kept])[0]).clip(-1e4, 1e4)

    def positions(self, frame: float) -> Float[np.ndarray, "vertex 3"]:
        return self._solid.at(frame).vertices[self._kept]


def write_solid(
    anatomy: Anatomy,
    frames: list[float],
    seconds: list[float],
    times: list[float],
    out: Path,
    stiffness_kpa: float,
    done: Callable[[int], None],
) -> None:
    """Write the solid and the user's meshes as VTK series, with a glTF surface, a MuJoCo scene and the camera.

    `times` are written in the VTK files. They are the `seconds` if those are known, and else the frames.
    """
    options = EXPORT.solid
    solid, (collection, glb, texture, scene, camera) = anatomy.solid, (out / name for name in _FILES)
    meshes = [mesh.simplify(options.max_triangles) for mesh in anatomy.meshes]
    parts = [
        EmbeddedPoints(solid, positions) for positions in (solid.mesh.vertices, *(mesh.vertices for mesh in meshes))
    ]
    cells, stems = [solid.mesh.corners, *(mesh.triangles for mesh in meshes)], _name_series(len(meshes))
    unit = solid.run.unit.replace("mm", "m")
    for count, (frame, time) in enumerate(zip(frames, times, strict=True), 1):
        for stem, part, part_cells in zip(stems, parts, cells, strict=True):
            positions = solid.at(frame).vertices if part is parts[0] else part.at(frame)
            arrays = {"displacement": (positions - part.rest_positions) / 1000, "depth": part.depths(frame) / 1000}
            write_grid(out / f"{stem}_{format_frame_name(frame)}.vtu", positions / 1000, part_cells, arrays, time, unit)
        done(count)
    write_collection(
        collection,
        *({f"{stem}_{format_frame_name(f)}.vtu": t for f, t in zip(frames, times, strict=True)} for stem in stems),
    )
    surface, depths = _ClosedSurface(solid), parts[0].rest_depths
    shades = np.where(depths[np.unique(solid.mesh.boundary)] < options.max_textured_depth_mm, 1, _UNSEEN_SHADE)
    write_glb(glb, surface, frames, seconds, shades)
    write_png(texture, surface.texture)
    lens = surface.camera
    texcoords = ((np.nan_to_num(lens.project(solid.mesh.vertices)[0]) + 0.5) / (lens.width, lens.height)).clip(0, 1)
    write_scene(
        scene, solid, depths > np.quantile(depths, 1 - options.pinned_fraction), texcoords, texture.name, stiffness_kpa
    )
    poses = np.array([solid.run.camera(frame).world_from_camera for frame in frames])
    poses[:, :3, 3] /= 1000
    path = {"unit": unit, "frames": frames, "world_from_camera": poses.tolist()}
    write_json(camera, Intrinsics.of(lens).model_dump() | path, indent=None)


def write_registration(path: Path, anatomy: Anatomy) -> None:
    """Write where the meshes were put, in the run's millimetres. It names no file, since that may name a patient."""
    registration = anatomy.registration
    assert registration
    about = {
        "unit": anatomy.solid.run.unit,
        "frame": anatomy.solid.visible.frame,
        "world_from_mesh": registration.world_from_mesh.motion.tolist(),
        "landmark_residuals": registration.residuals,
        "surface_residual": registration.surface_residual,
        "centres": [mesh.centre.tolist() for mesh in anatomy.meshes],
        "centre_errors": registration.errors,
    }
    write_json(path, about)


def _name_series(meshes: int) -> list[str]:
    return ["solid", *(f"mesh{number + 1}" for number in range(meshes))]
