"""The tracks in 3D, and the surfaces that they steady, which a fit starts from."""

from dataclasses import dataclass, replace

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.carrying import uncover
from endo4d.estimate.tracks.stage import TRACKERS
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.overrides import return_free_memory
from endo4d.train.config import Config
from endo4d.train.guide import Guide
from endo4d.train.init.start_points import pixel_length
from endo4d.train.steady_depth import SteadySurfaces


@dataclass(frozen=True, eq=False)
class FollowedTissue:
    """What a fit starts from. Each part is there only if its settings use it."""

    surfaces: Surfaces | None = None
    """As each frame shows them."""
    tracked: Surfaces | None = None
    """The same, steadied by the tracks, and with what other frames saw behind the tools."""
    guide: Guide | None = None
    steady: SteadySurfaces | None = None


def follow_tissue(clip: DecodedClip, config: Config, context: Context) -> FollowedTissue:
    """`clip` holds training frames only, with depth and poses."""
    if not config.is_guided:
        context.forget()
        surfaces = Surfaces.of(clip) if config.start.method == "texture" else None
        return FollowedTissue(surfaces, surfaces)
    tracks = TRACKERS[config.flow.tracker](clip, surfaces := Surfaces.of(clip), context, config.flow.hidden_fill)
    context.forget()
    return_free_memory()
    tracked = replace(surfaces, depth=surfaces.depth.copy(), reliefs={})
    uncover(tracked, tracks)
    guide = Guide.of(clip, tracks, pixel_length(clip), config.flow)
    if steady := SteadySurfaces.of(clip, surfaces, guide):
        steady.steady(tracked.depth, tracked.tissue)
    return FollowedTissue(surfaces, tracked, guide, steady)
