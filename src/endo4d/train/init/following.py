"""Following the tissue while the camera is placed. Each is a chain of steps, so side by side they fill two cores."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from threading import Event

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.carrying import uncover
from endo4d.estimate.tracks.stage import TRACKERS
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.progress import Progress
from endo4d.train.config import Config
from endo4d.train.guide import Guide
from endo4d.train.init.start_points import pixel_length, rarity_maps
from endo4d.train.steady_depth import has_noisy_depth, steady

_STAGE, _POLL_SECONDS = "Following the tissue", 0.2


@dataclass(frozen=True, eq=False)
class FollowedTissue:
    """What a fit starts from. Each part is there only if its settings use it."""

    clip: DecodedClip
    surfaces: Surfaces | None = None
    """As each frame shows them."""
    tracked: Surfaces | None = None
    """The same, steadied by the tracks, and with what other frames saw behind the tools."""
    guide: Guide | None = None
    rarities: Float32[np.ndarray, "frame row col"] | None = None
    covers: Bool[np.ndarray, "frame row col"] | None = None
    """See `TissueTracks`."""


def follow_tissue(
    clip: DecodedClip,
    config: Config,
    progress: Progress,
    context: Context,
    place: Callable[[], DecodedClip] | None = None,
) -> FollowedTissue:
    """`clip` holds training frames only, with depth. If it still lacks poses, `place` returns it with them."""
    if not (config.flow.enabled and config.field.enabled):
        clip = place() if place else clip
        surfaces = Surfaces.of(clip) if config.start.method == "texture" else None
        return FollowedTissue(clip, surfaces, surfaces)
    measured, stopped, count = None if clip.depth_is_prior else Surfaces.of(clip), Event(), 0

    def done(frames: int, total: int) -> None:
        nonlocal count
        count = frames
        if stopped.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(TRACKERS[config.flow.tracker], clip, measured, context, done)
        try:
            clip = place() if place else clip
            surfaces = measured.seen_from(clip) if measured else Surfaces.of(clip)
            while not wait([following], _POLL_SECONDS).done:
                progress(_STAGE, count, len(clip) + 1, None)
        finally:
            stopped.set()
    tracks = following.result()(clip, surfaces, config.flow.hidden_fill)
    tracked = replace(surfaces, depth=surfaces.depth.copy(), reliefs={})
    uncover(tracked, tracks)
    guide, rarities = Guide.of(clip, tracks, pixel_length(clip), config.flow), rarity_maps(surfaces, tracks)
    if has_noisy_depth(clip, guide):
        steady(tracked.depth, tracked.tissue, tracked.cameras, guide, tracked.step)
    progress(_STAGE, len(clip) + 1, len(clip) + 1, None)
    return FollowedTissue(clip, surfaces, tracked, guide, rarities, tracks.covers)
