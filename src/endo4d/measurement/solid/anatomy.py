"""Read a user's meshes, register them to the run's world, and build the solid that carries them.

Exports and the viewer use the result for `--mesh` and `--format solid`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from endo4d.data.landmarks import read_landmarks
from endo4d.data.meshes import MAX_MESHES, TriangleMesh, read_mesh
from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import SEEN
from endo4d.geometry.nearest import build_tree
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import list_shape_caveats, resolve_reference_frame
from endo4d.measurement.solid.body import Solid, require_scale
from endo4d.measurement.solid.embedding import measure_heights
from endo4d.measurement.solid.meshing import SurfaceLayers, fill_organ
from endo4d.measurement.solid.options import SOLID
from endo4d.measurement.solid.registration import Registration, align_spaces, register_meshes
from endo4d.measurement.solid.subsurface import SUBSURFACE_WARNING
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import UNANCHORED_WARNING, Uncertainty
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

Files = str | Path | Sequence[str | Path]


def list_files(files: Files | None) -> list[Path]:
    """Return an argument that may be None, one file or several as a list of paths."""
    return [Path(files)] if isinstance(files, str | Path) else [*map(Path, files or ())]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A solid, and the user's meshes that move with it."""

    solid: Solid
    meshes: list[TriangleMesh]
    """The meshes in the run's world, in the frame where the solid is at rest."""
    organ: TriangleMesh | None
    """The mesh that the solid fills. If there is none, the solid lies under one layer of the surface."""
    registration: Registration | None

    @property
    def warnings(self) -> list[str]:
        """The warnings that go with any output of the solid."""
        return [
            SUBSURFACE_WARNING,
            *list_shape_caveats(run := self.solid.run),
            *[UNANCHORED_WARNING] * (not Uncertainty(run).is_known),
        ]

    @classmethod
    def read(
        cls,
        run: FittedRun,
        mesh: Files | None,
        landmarks: Files | None,
        reference: float | None = None,
        thickness: float | None = None,
    ) -> "Anatomy":
        """Read and register the meshes, and build a solid that is at rest in the `reference` frame.

        That frame is by default the first landmark's, or else the run's first.
        """
        paths, tables = list_files(mesh), list_files(landmarks)
        if tables and not paths:
            raise Endo4dError("--landmarks", "place a mesh, and there is none", "give --mesh FILE")
        if len(paths) > MAX_MESHES:
            raise Endo4dError("--mesh", f"has {len(paths)} files, and the limit is {MAX_MESHES}", "give fewer")
        require_scale(run, "--mesh" if paths else "a solid")
        meshes, pairs = [*map(read_mesh, paths)], read_landmarks(tables) if tables else None
        tracked = pairs and TrackedPoints(run, Points(pairs.path, pairs.names, pairs.frames, pairs.pixels, []))
        frame = resolve_reference_frame(run, pairs.frames[0] if pairs and reference is None else reference)
        if gap := run.gap_at(frame):
            raise Endo4dError(f"frame {frame:g}", f"is not fitted ({gap.reason})", "give another --reference")
        layers, registration = SurfaceLayers.from_surface(VisibleSurface(run, frame), SOLID), None
        if pairs and tracked:
            if tracked.material.lost([frame]).any():
                raise Endo4dError(pairs.path, f"has landmarks in another shot than frame {frame:g}", "pick them in one")
            if tracked.on_tools.any():
                cause = f"landmark {pairs.names[tracked.on_tools.argmax()]} lies on a tool or its mask"
                raise Endo4dError(pairs.path, cause, "pick it in a frame that shows its tissue")
            meshes, mesh_landmarks = align_spaces(meshes, pairs)
            seen = layers.positions[(tracked.visibility.state(layers.positions, frame) == SEEN) & (layers.labels >= 0)]
            registration = register_meshes(meshes, pairs, mesh_landmarks, tracked.at(frame), seen)
            meshes = [
                replace(each, vertices=registration.world_from_mesh.transform_points(each.vertices)) for each in meshes
            ]
        for each in meshes:
            _refuse_misplaced(each, layers.visible, is_registered=bool(pairs))
        for organ in sorted((each for each in meshes if each.is_closed), key=lambda each: -each.volume):
            distances = build_tree(organ.sample_surface(SOLID.registration.sample_spacing_mm)[0]).query(
                layers.positions
            )[0]
            if (
                is_driver := (distances < SOLID.registration.on_surface_mm) & (layers.labels >= 0)
            ).mean() > SOLID.meshing.min_organ_visible_fraction:
                if thickness is not None:
                    raise Endo4dError("--thickness", f"does not apply, since {organ.path.name} is filled", "drop it")
                return cls(Solid(layers, fill_organ(organ, SOLID), is_driver), meshes, organ, registration)
        label = layers.label(meshes[0].centre[None])[0] if meshes else 0
        return cls(Solid.under(layers, label, thickness), meshes, None, registration)


def _refuse_misplaced(mesh: TriangleMesh, visible: VisibleSurface, *, is_registered: bool) -> None:
    """Refuse a mesh that does not lie under the visible tissue.

    Three landmarks fit a mirrored mesh exactly, but flip it over, so that it lies in front of the tissue.
    """
    heights = measure_heights(visible, mesh.sample_surface(4 * SOLID.registration.sample_spacing_mm)[0])
    remedy = "check the landmarks' pairs, and whether it is mirrored, or in LPS or RAS"
    remedy = remedy if is_registered else "give --landmarks, or the mesh in the run's world, in mm"
    if np.isnan(heights).all() or np.nanmax(heights) < -SOLID.embedding.max_depth_mm:
        raise Endo4dError(mesh.path, f"lies nowhere under the tissue that frame {visible.frame:g} shows", remedy)
    if np.nanmean(heights) > SOLID.embedding.max_height_mm:
        cause = f"lies {np.nanmean(heights):.0f} mm in front of the tissue in frame {visible.frame:g}"
        raise Endo4dError(mesh.path, cause, remedy)
