"""Check points that were given beneath the surface, and embed them in solids. `TrackedPoints` calls this."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from endo4d.errors import Endo4dError
from endo4d.measurement.material import Material
from endo4d.measurement.points import Points
from endo4d.measurement.solid.body import EmbeddedPoints, Solid, require_scale
from endo4d.measurement.solid.meshing import SurfaceLayers
from endo4d.measurement.solid.options import SOLID
from endo4d.measurement.solid.subsurface import SubsurfaceMaterial
from endo4d.measurement.solid.tetrahedra import Positions
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

MAX_SOLIDS = 30  # frames in which points may be given, since each needs a solid of its own


def measure_heights(visible: VisibleSurface, positions: Positions) -> Float[np.ndarray, " n"]:
    """Return how far each position lies in front of the surface, along the optical axis; NaN outside the view."""
    pixels, depth = visible.camera.project(positions)
    surface = visible.camera.project(visible.surface(np.nan_to_num(pixels)))[1]
    return np.where(visible.camera.contains(pixels, depth), surface - depth, np.nan)


def find_pixels(run: FittedRun, points: Points, visible_in: Callable[[float], VisibleSurface]) -> np.ndarray:
    """Return all points' undistorted pixels, and refuse a given X, Y and Z that is not under the visible surface."""
    options = SOLID.embedding
    assert points.world_positions is not None
    require_scale(run, f"{points.subject}: a point with X, Y and Z")
    pixels, frames = run.to_pinhole(points.pixels), np.unique(points.frames[points.are_beneath])
    if len(frames) > MAX_SOLIDS:
        cause = f"gives X, Y and Z in {len(frames)} frames, and the limit is {MAX_SOLIDS}"
        raise Endo4dError(points.subject, cause, "split it")
    for frame in frames:
        which = np.flatnonzero(points.are_beneath & (points.frames == frame))
        heights = measure_heights(visible_in(frame), positions := points.world_positions[which])
        faults = {
            "is in a frame that is not fitted": np.full(len(which), bool(run.gap_at(frame))),
            "lies outside the endoscope's view": np.isnan(heights),
            "lies in front of the tissue": heights > options.max_height_mm,
            f"lies over {options.max_depth_mm:g} mm under the tissue": heights < -options.max_depth_mm,
        }
        for cause, bad in faults.items():
            if bad.any():
                point = (
                    f"point {points.names[which[bad.argmax()]]} at ({', '.join(f'{x:g}' for x in positions[bad][0])})"
                )
                remedy = "give millimetres in the run's world, as `track` writes them; if X and Y are pixels, delete Z"
                raise Endo4dError(points.subject, f"{point} {cause}", remedy)
        pixels[which] = run.camera(frame).project(positions)[0]
    return pixels


def embed_subsurface_points(
    points: Points, surface: Material, visible_in: Callable[[float], VisibleSurface]
) -> SubsurfaceMaterial:
    """Embed the points that lie beneath the surface, with one solid for each frame and layer in which any was given."""
    assert points.world_positions is not None
    parts = []
    for frame in np.unique(points.frames[points.are_beneath]):
        layers = SurfaceLayers.from_surface(visible_in(frame), SOLID)
        labels = layers.label(
            points.world_positions[which := np.flatnonzero(points.are_beneath & (points.frames == frame))]
        )
        for label in np.unique(labels):
            indices = which[labels == label]
            parts.append((indices, EmbeddedPoints(Solid.under(layers, label), points.world_positions[indices])))
    return SubsurfaceMaterial(surface, parts)
