"""From the forward pass's 2D tracks to steady 3D paths over the whole clip, each with how far it can be trusted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.ndimage import maximum_filter1d

from endo4d.backends.threads import THREADS
from endo4d.data.clip import DecodedClip
from endo4d.estimate.clip_pass import follow_clip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.carrying import (
    carrier,
    join_observations,
    lay_on_one_sheet,
    layered_carrier,
    steady_prior_depth,
)
from endo4d.estimate.tracks.chained import track_chained
from endo4d.estimate.tracks.paths import Paths, PerTrack
from endo4d.estimate.tracks.protocol import HiddenFill, TissueTracks
from endo4d.estimate.tracks.stillness import calm
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.texture import blurred
from endo4d.estimate.tracks.track_depths import halved, steady_depths
from endo4d.estimate.tracks.track_graph import TrackGraph
from endo4d.imaging.plate import fill_as_plate
from endo4d.imaging.sampling import fill, rescaled, resize, shrink_mask, splat
from endo4d.progress import quietly

_TOOL_BAND = 6  # grid samples: tracks this near a tool are matched on one side only, so no fill rests on them
_LASTING = 0.1  # of the frames: a briefer cut or cover may be noise
_LAYER_LINKS = 16  # nearer a break than this, a fill in the image would mix both sides
_FEW_LINKS, _DRAGGED_FRAMES = 3, 7
_HIDDEN_SHARE = 0.12  # of the motion that was filled in: its error


def track_anchored(clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill) -> TissueTracks:
    """A `Tracker` that does not drift."""
    if clip.tracks is not None:  # the caller's own take its place
        return track_chained(clip, surfaces, context, hidden_fill)
    paths = follow_clip(clip, context, quietly)
    size, grid = (clip.lens.width, clip.lens.height), (surfaces.cameras[0].width, surfaces.cameras[0].height)
    on_grid = rescaled(paths.pixels, size, grid)
    depth, depth_noise = steady_depths(clip, surfaces, on_grid, paths.trust * ~paths.at_edge, paths.seen, paths.covered)
    points = np.stack([camera.unproject(*now) for camera, *now in zip(surfaces.cameras, on_grid, depth, strict=True)])
    points = points.astype(np.float32)

    with ThreadPoolExecutor(THREADS) as pool:
        motions = list(
            pool.map(lambda k: _motions(surfaces, points, on_grid, paths, k, hidden_fill), range(len(clip) - 1))
        )
    held = paths.seen & ~paths.at_edge
    never = np.flatnonzero(~held.any(0))
    held[paths.births[never], never] = True
    breaks = (paths.covered | paths.at_break).mean(0) > _LASTING
    graph = None
    if breaks.any():
        graph = TrackGraph(points, paths.pixels, depth, paths.seen, paths.covered, paths.births, surfaces.step)
    join_observations(points, held, carry := carrier(surfaces, motions))
    if graph:
        layered = paths.covered | paths.at_edge | graph.near(breaks, _LAYER_LINKS)
        # A layer drags the tracks beside it along for some frames before its edge reaches them.
        known = paths.seen & ~maximum_filter1d(paths.at_edge | paths.covered, _DRAGGED_FRAMES, axis=0)
        join_observations(points, held, layered_carrier(carry, graph, points, known, layered, surfaces.cameras))
    if clip.depth_is_guess:
        steady_prior_depth(points, surfaces.cameras)
        lay_on_one_sheet(points, paths.seen, surfaces.cameras)

    pixel_size = float(np.median(surfaces.depth[:, ::4, ::4])) / clip.lens.fx
    doubt = None
    if clip.deformation is not None:
        overruled, unseen = calm(points, paths.seen, clip)
        doubt, depth_noise = overruled / pixel_size, np.hypot(depth_noise, unseen)
    filled = _filled_in_error(points / pixel_size, paths.seen)
    lateral = np.hypot(np.sqrt(np.where(paths.seen, paths.variance, 0.25)), filled)
    along_ray = np.hypot(depth_noise / pixel_size, filled)
    deviations, strays = (
        np.stack([lateral, along_ray], 2).astype(np.float32),
        graph.degrees < _FEW_LINKS if graph else None,
    )
    return TissueTracks(points, paths.seen, deviations, doubt, breaks if graph else None, strays, paths.drift)


def _motions(
    surfaces: Surfaces,
    points: Float32[np.ndarray, "frame track 3"],
    pixels: Float32[np.ndarray, "frame track 2"],
    paths: Paths,
    first: int,
    hidden_fill: HiddenFill,
) -> Float32[np.ndarray, "row col 3"]:
    """Return a coarse map of the world displacement from frame `first` to the next, by the tracks that are seen."""
    grid = surfaces.cameras[0].width, surfaces.cameras[0].height
    clear = shrink_mask(surfaces.tissue[first] & surfaces.tissue[first + 1], _TOOL_BAND)
    weights = (paths.seen[first] & paths.seen[first + 1]) * (paths.trust[first] + 0.1)
    at = rescaled(pixels[first], grid, halved(grid))
    total, weight = (blurred(each, 0.7) for each in splat(points[first + 1] - points[first], weights, at, halved(grid)))
    known = (weight > 0.03) & (resize(clear.astype(np.float32), *halved(grid)) > 0.5)
    return (fill_as_plate if hidden_fill == "plate" else fill)(total / (weight[..., None] + 1e-9), known)


def _filled_in_error(points: Float[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"]) -> PerTrack:
    """It grows with the time since the track was seen and with how far it has gone, from either end."""
    variances = []
    for order in range(len(seen)), range(len(seen))[::-1]:
        variance, last = np.empty(seen.shape, np.float32), points[order[0]]
        since = np.where(seen[order[0]], 0, np.inf)
        for frame in order:
            since, last = np.where(seen[frame], 0, since + 1), np.where(seen[frame, :, None], points[frame], last)
            variance[frame] = 0.03 * since + _HIDDEN_SHARE**2 * ((points[frame] - last) ** 2).sum(1)
        variances.append(variance)
    with np.errstate(divide="ignore"):
        error = np.sqrt(1 / (1 / variances[0] + 1 / variances[1]))
    never = 1 + 2 * _HIDDEN_SHARE * np.linalg.norm(points - points.mean(0), axis=2)
    return np.where(seen.any(0), error, never)
