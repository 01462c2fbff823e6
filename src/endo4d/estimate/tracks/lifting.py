"""The default tracker: lifts the causal pass's 2D tracks to smooth 3D paths over the clip, with their uncertainty.

Depth comes from `Surfaces`, the frames' coarse depth maps. A break is a tear, or the edge of a layer of tissue.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.ndimage import maximum_filter1d

from endo4d.backends.threads import THREADS
from endo4d.data.clip import DecodedClip
from endo4d.estimate.clip_pass import track_clip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.chained import track_chained
from endo4d.estimate.tracks.hidden_motion import (
    interpolate_hidden_spans,
    make_carrier,
    make_layered_carrier,
    project_onto_smooth_surface,
    smooth_prior_depth,
)
from endo4d.estimate.tracks.motion_modes import complete_by_modes
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.paths import PerTrack, PixelTracks
from endo4d.estimate.tracks.protocol import HiddenFill, TissueTracks
from endo4d.estimate.tracks.stillness import limit_deformation
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.track_depths import estimate_track_depths, halve_size
from endo4d.estimate.tracks.track_graph import TrackGraph
from endo4d.imaging.blurring import average_points
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.plate import fill_as_plate
from endo4d.imaging.points import is_on_mask, rescale_pixels
from endo4d.imaging.sampling import resize, shrink_mask
from endo4d.progress import ignore_stage_progress


def track_anchored(clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill) -> TissueTracks:
    """Track the clip against keyframes, which does not drift, and lift the tracks to 3D. This is a `Tracker`."""
    options = TRACKING.hidden
    if clip.tracks is not None:  # the caller's own tracks replace the anchored ones
        return track_chained(clip, surfaces, context, hidden_fill)
    tracks = track_clip(clip, context, ignore_stage_progress)
    context.forget()  # lifting needs the memory that the cached flow takes
    size, grid = (clip.lens.width, clip.lens.height), (surfaces.cameras[0].width, surfaces.cameras[0].height)
    on_grid = rescale_pixels(tracks.pixels, size, grid)
    depth, depth_noise = estimate_track_depths(
        clip, surfaces, on_grid, tracks.confidence * ~tracks.at_edge, tracks.seen, tracks.covered
    )
    points = np.stack([camera.unproject(*now) for camera, *now in zip(surfaces.cameras, on_grid, depth, strict=True)])
    points = points.astype(np.float32)

    with ThreadPoolExecutor(THREADS) as pool:
        motions = list(
            pool.map(
                lambda k: _splat_scene_flow(surfaces, points, on_grid, tracks, k, hidden_fill), range(len(clip) - 1)
            )
        )
    observed = tracks.seen & ~tracks.at_edge
    never_observed = np.flatnonzero(~observed.any(0))
    observed[tracks.births[never_observed], never_observed] = True
    breaks = (tracks.covered | tracks.at_break).mean(0) > TRACKING.hidden.min_break_fraction
    graph, layered = None, np.zeros_like(observed)
    if breaks.any():
        graph = TrackGraph(points, tracks.pixels, depth, tracks.seen, tracks.covered, tracks.births, surfaces.step)
    interpolate_hidden_spans(points, observed, carry := make_carrier(surfaces, motions))
    if graph:
        layered = tracks.covered | tracks.at_edge | graph.find_within(breaks, options.break_radius_links)
        # A layer drags the tracks beside it along for some frames before its edge reaches them.
        known = tracks.seen & ~maximum_filter1d(tracks.at_edge | tracks.covered, options.dragged_frames, axis=0)
        interpolate_hidden_spans(
            points, observed, make_layered_carrier(carry, graph, points, known, layered, surfaces.cameras)
        )
    # A track that was lost in plain view may have come back on other tissue, so its sightings teach nothing.
    complete_by_modes(points, observed, ~layered & _find_tool_crossings(clip, tracks), surfaces.cameras)
    if clip.depth_is_guess:
        smooth_prior_depth(points, surfaces.cameras)
        project_onto_smooth_surface(points, tracks.seen, surfaces.cameras)

    pixel_size = float(np.median(surfaces.depth[:, ::4, ::4])) / clip.lens.fx
    suppressed_std = None
    if clip.deformation is not None:
        suppressed, unseen_std = limit_deformation(points, tracks.seen, clip)
        suppressed_std, depth_noise = suppressed / pixel_size, np.hypot(depth_noise, unseen_std)
    inpainting_std = _estimate_inpainting_std(points / pixel_size, tracks.seen)
    lateral = np.hypot(np.sqrt(np.where(tracks.seen, tracks.variance, 0.25)), inpainting_std)
    along_ray = np.hypot(depth_noise / pixel_size, inpainting_std)
    deviations, strays = (
        np.stack([lateral, along_ray], 2).astype(np.float32),
        graph.degrees < options.min_links if graph else None,
    )
    return TissueTracks(
        points, tracks.seen, deviations, suppressed_std, breaks if graph else None, strays, tracks.drift
    )


def _find_tool_crossings(clip: DecodedClip, tracks: PixelTracks) -> Bool[np.ndarray, " track"]:
    """Return the tracks that lie under a tool in some frame."""
    view = clip.field_of_view
    return np.any([is_on_mask(view & ~tissue, at) for tissue, at in zip(clip.tissue, tracks.pixels, strict=True)], 0)


def _splat_scene_flow(
    surfaces: Surfaces,
    points: Float32[np.ndarray, "frame track 3"],
    pixels: Float32[np.ndarray, "frame track 2"],
    tracks: PixelTracks,
    first: int,
    hidden_fill: HiddenFill,
) -> Float32[np.ndarray, "row col 3"]:
    """Return a coarse map of the world displacement from frame `first` to the next, inpainted from the seen tracks."""
    grid = surfaces.cameras[0].width, surfaces.cameras[0].height
    clear = shrink_mask(surfaces.tissue[first] & surfaces.tissue[first + 1], TRACKING.hidden.tool_margin_samples)
    weights = (tracks.seen[first] & tracks.seen[first + 1]) * (tracks.confidence[first] + 0.1)
    at = rescale_pixels(pixels[first], grid, halve_size(grid))
    mean, weight = average_points(points[first + 1] - points[first], weights, at, halve_size(grid), 0.7)
    known = (weight > 0.03) & (resize(clear.astype(np.float32), *halve_size(grid)) > 0.5)
    return (fill_as_plate if hidden_fill == "plate" else inpaint_smoothly)(mean, known)


def _estimate_inpainting_std(
    points: Float[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"]
) -> PerTrack:
    """Return the standard deviation of inpainted positions, in pixels, as `points` are.

    It grows with the time and the distance from the track's observations before and after.
    """
    variances = []
    for order in range(len(seen)), range(len(seen))[::-1]:
        variance, last = np.empty(seen.shape, np.float32), points[order[0]]
        frames_hidden = np.where(seen[order[0]], 0, np.inf)
        for frame in order:
            frames_hidden, last = (
                np.where(seen[frame], 0, frames_hidden + 1),
                np.where(seen[frame, :, None], points[frame], last),
            )
            variance[frame] = 0.03 * frames_hidden + TRACKING.hidden.std_fraction**2 * (
                (points[frame] - last) ** 2
            ).sum(1)
        variances.append(variance)
    with np.errstate(divide="ignore"):
        error = np.sqrt(1 / (1 / variances[0] + 1 / variances[1]))
    never_seen_std = 1 + 2 * TRACKING.hidden.std_fraction * np.linalg.norm(points - points.mean(0), axis=2)
    return np.where(seen.any(0), error, never_seen_std)
