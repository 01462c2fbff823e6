"""Estimate the geometry that a fit starts from: each frame's surface, and the tissue's tracks in 3D.

`pipeline/fitting.py` runs this on the training frames, and hands the result to `start.py`.
"""

from dataclasses import dataclass, replace

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.stage import TRACKERS
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.overrides import return_free_memory
from endo4d.train.config import Config
from endo4d.train.guide import Guide
from endo4d.train.init.start_points import measure_pixel_size
from endo4d.train.steady_depth import SteadySurfaces


@dataclass(frozen=True, eq=False)
class TissueGeometry:
    """The surfaces and tracks that a fit starts from. Each part is None unless the settings use it."""

    surfaces: Surfaces | None = None
    """Each frame's coarse depth, as that frame alone shows it."""
    tracked: Surfaces | None = None
    """The same depth, stabilised by the tracks."""
    guide: Guide | None = None
    """The tracks, in the form that supervises the field."""
    steady: SteadySurfaces | None = None
    """The surfaces through the tracks, which can stabilise depth maps of any size."""


def estimate_tissue_geometry(clip: DecodedClip, config: Config, context: Context) -> TissueGeometry:
    """Track the tissue if the settings ask for it. `clip` holds training frames only, with depth and poses."""
    if not config.is_guided:
        context.forget()
        surfaces = Surfaces.of(clip) if config.start.method == "texture" else None
        return TissueGeometry(surfaces, surfaces)
    tracks = TRACKERS[config.flow.tracker](clip, surfaces := Surfaces.of(clip), context, config.flow.hidden_fill)
    context.forget()
    return_free_memory()
    tracked = replace(surfaces, depth=surfaces.depth.copy(), reliefs={})
    guide = Guide.from_tracks(clip, tracks, measure_pixel_size(clip), config.flow)
    if steady := SteadySurfaces.of(clip, surfaces, guide):
        steady.stabilise(tracked.depth, tracked.tissue)
    return TissueGeometry(surfaces, tracked, guide, steady)
