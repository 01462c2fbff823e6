"""Reads triangle meshes of organs and tumours, as segmentation programs save them, to register them to a run."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float, Int

from endo4d.data.decoding_options import DECODING
from endo4d.errors import Endo4dError

if TYPE_CHECKING:
    from trimesh import Trimesh

Space = Literal["LPS", "RAS"]
"""The anatomical directions of x, y and z: left, posterior, superior; or right, anterior, superior."""

SUFFIXES = ".stl", ".obj", ".ply", ".glb", ".vtp"
MAX_BYTES, MAX_MESHES = 300_000_000, 16


@dataclass(frozen=True, eq=False)
class TriangleMesh:
    """A surface mesh, and the file that it was read from."""

    path: Path
    vertices: Float[np.ndarray, "vertex 3"]
    """The vertex positions, in millimetres."""
    triangles: Int[np.ndarray, "triangle 3"]
    space: Space | None = None
    """The anatomical axes that the file states, if any."""

    @cached_property
    def _trimesh(self) -> "Trimesh":
        from trimesh import Trimesh

        return Trimesh(self.vertices, self.triangles, process=False)

    @property
    def is_closed(self) -> bool:
        """Whether every edge belongs to at least two triangles."""
        return bool(np.bincount(self._trimesh.edges_unique_inverse).min() > 1)

    @property
    def volume(self) -> float:
        """The enclosed volume in cubic millimetres. It is meaningful only if the mesh is closed."""
        return abs(float(self._trimesh.volume))

    @property
    def centre(self) -> Float[np.ndarray, "3"]:
        """The centroid of the surface."""
        return self._trimesh.centroid

    def sample_surface(self, spacing: float) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"]]:
        """Sample points on the surface, with hardly a gap of `spacing` millimetres, and return them with normals."""
        from trimesh.sample import sample_surface

        count = min(round(4 * self._trimesh.area / spacing**2) + 100, DECODING.meshes.max_surface_samples)
        points, faces = sample_surface(self._trimesh, count, seed=0)[:2]
        return np.asarray(points), self._trimesh.face_normals[faces]

    def simplify(self, max_triangles: int) -> "TriangleMesh":
        """Return the mesh with at most `max_triangles`, by vertex clustering on an ever coarser grid."""
        mesh, side = self, np.sqrt(2 * self._trimesh.area / max_triangles)
        while len(mesh.triangles) > max_triangles:
            cubes = np.unique((self.vertices // side).astype(int) @ (1 << 40, 1 << 20, 1), return_inverse=True)[1]
            vertices = np.column_stack([np.bincount(cubes, axis) / np.bincount(cubes) for axis in self.vertices.T])
            triangles = cubes[self.triangles]
            triangles = triangles[(triangles != np.roll(triangles, 1, 1)).all(1)]
            first = np.unique(np.sort(triangles), axis=0, return_index=True)[1]
            mesh, side = replace(self, vertices=vertices, triangles=triangles[first]), 1.1 * side
        return mesh


def read_mesh(path: Path) -> TriangleMesh:
    """Read STL, OBJ, PLY, GLB or VTP. Lengths are millimetres, but a GLB that is under 1 across is in metres."""
    from trimesh import Trimesh

    options = DECODING.meshes
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise Endo4dError(path, "is not a mesh that can be read", f"give one of {', '.join(SUFFIXES)}")
    if path.stat().st_size > MAX_BYTES:
        raise Endo4dError(path, f"is larger than {MAX_BYTES / 1e6:g} MB", "decimate it")
    vertices, triangles, header = _read_vtp(path) if suffix == ".vtp" else _read_with_trimesh(path)
    if not (len(triangles) and np.isfinite(vertices).all() and 0 <= triangles.min() <= triangles.max() < len(vertices)):
        raise Endo4dError(path, "holds no triangles, or is damaged", "save its surface again")
    if (size := np.ptp(vertices[triangles.ravel()], axis=0).max()) < options.min_extent_mm and suffix == ".glb":
        vertices, size = 1000 * vertices, 1000 * size
    if not options.min_extent_mm <= size <= options.max_extent_mm:
        raise Endo4dError(path, f"is {size:.3g} across, so it is in another unit than millimetres", "save it in mm")
    merged, space = Trimesh(vertices, triangles), re.search(r"SPACE=(LPS|RAS)", header)
    if not merged.area > 0:
        raise Endo4dError(path, "has no area", "save its surface again")
    return TriangleMesh(path, np.asarray(merged.vertices), np.asarray(merged.faces), space and space[1])  # type: ignore[arg-type]


def _read_with_trimesh(path: Path) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the vertices, the triangles and the start of the file. No other file that it refers to is opened."""
    from io import BytesIO

    import trimesh

    content = path.read_bytes()
    try:
        mesh = trimesh.load_mesh(BytesIO(content), path.suffix.lower()[1:], process=False, skip_materials=True)
    except Exception as error:  # its parsers raise whatever a damaged file leads to
        raise Endo4dError(path, f"is damaged, or not {path.suffix} ({error!r})", "save it again") from error
    return np.asarray(mesh.vertices, float), np.asarray(mesh.faces), content[:400].decode("ascii", "replace")


def _read_vtp(path: Path) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the vertices, the triangles, and the stated axes as the text `SPACE=...`."""
    try:
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkFiltersCore import vtkTriangleFilter
        from vtkmodules.vtkIOXML import vtkXMLPolyDataReader
    except ImportError:
        raise Endo4dError(path, "needs VTK", "pip install 'endo4d[vtk]', or save it as STL") from None
    reader, triangulator = vtkXMLPolyDataReader(), vtkTriangleFilter()
    for part in reader, reader.GetExecutive():
        part.AddObserver("ErrorEvent", lambda *_: None)  # damage leaves no triangles, which the caller reports
    reader.SetFileName(str(path))
    triangulator.SetInputConnection(reader.GetOutputPort())
    triangulator.Update()
    if not (data := triangulator.GetOutput()).GetNumberOfPolys():
        return np.empty((0, 3)), np.empty((0, 3), int), ""
    space = reader.GetOutput().GetFieldData().GetAbstractArray("SPACE")
    triangles = vtk_to_numpy(data.GetPolys().GetConnectivityArray()).reshape(-1, 3).astype(int)
    return vtk_to_numpy(data.GetPoints().GetData()).astype(float), triangles, f"SPACE={space and space.GetValue(0)}"
