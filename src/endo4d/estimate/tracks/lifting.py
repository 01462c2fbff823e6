"""From the forward pass's 2D tracks to steady 3D paths over the whole clip, each with how far it can be trusted."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.backends.threads import THREADS
from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.anchored import LOST_PIXELS, Thoroughness
from endo4d.estimate.tracks.carrying import carrier, join_observations, layered_carrier, steady_prior_depth
from endo4d.estimate.tracks.chained import track_chained
from endo4d.estimate.tracks.covers import find_covers
from endo4d.estimate.tracks.drift import DRIFT
from endo4d.estimate.tracks.passes import tracks_in_2d
from endo4d.estimate.tracks.protocol import HiddenFill, Lift, TissueTracks
from endo4d.estimate.tracks.stillness import calm
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.texture import blurred
from endo4d.estimate.tracks.track_depths import PerTrack, halved, steady_depths
from endo4d.estimate.tracks.track_graph import TrackGraph
from endo4d.imaging.plate import fill_as_plate
from endo4d.imaging.sampling import fill, rescaled, resize, shrink_mask, splat
from endo4d.progress import Done

_TOOL_BAND = 6  # grid samples: tracks this near a tool are matched on one side only, so no fill rests on them
_LASTING = 0.1  # of the frames: a briefer cut or cover may be noise
_LAYER_LINKS = 16  # nearer a break than this, a fill in the image would mix both sides
_FEW_LINKS = 3
_HIDDEN_SHARE = 0.12  # of the motion that was filled in: its error


@dataclass(frozen=True, eq=False)
class _Paths:
    """In the frames' pixels."""

    pixels: Float32[np.ndarray, "frame track 2"]
    variance: PerTrack
    trust: PerTrack
    drift: PerTrack
    seen: Bool[np.ndarray, "frame track"]
    covered: Bool[np.ndarray, "frame track"]
    at_edge: Bool[np.ndarray, "frame track"]
    at_break: Bool[np.ndarray, "frame track"]
    births: np.ndarray
    """The index of each track's first frame."""


def track_anchored(clip: DecodedClip, measured: Surfaces | None, context: Context, done: Done) -> Lift:
    """A `Tracker` that does not drift."""
    if clip.tracks is not None:  # the caller's own take its place
        return track_chained(clip, measured, context, done)
    thoroughness = Thoroughness(trusts_flow=context.supplied.flow is not None)
    frames = tracks_in_2d(clip, measured, context.flow, thoroughness, done)
    return partial(_lift, _smoothed(frames), find_covers(frames, clip.tissue))


def _lift(
    paths: _Paths,
    covers: Bool[np.ndarray, "frame row col"] | None,
    clip: DecodedClip,
    surfaces: Surfaces,
    hidden_fill: HiddenFill,
) -> TissueTracks:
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
        known = paths.seen & ~paths.at_edge
        join_observations(points, held, layered_carrier(carry, graph, points, known, layered, surfaces.cameras))
    if clip.depth_is_guess:
        steady_prior_depth(points, surfaces.cameras)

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
    return TissueTracks(points, paths.seen, deviations, doubt, breaks if graph else None, strays, covers, paths.drift)


def _smoothed(frames: list[FrameTracks]) -> _Paths:
    """A Rauch-Tung-Striebel pass: what a key frame corrects on finding a track again is spread over the time before."""
    shape = len(frames), len(frames[-1].pixels)
    pixels = np.full((*shape, 2), -1e3, np.float32)
    seen, covered, at_edge, at_break = np.zeros((4, *shape), bool)
    variance, trust, drift = np.zeros((3, *shape), np.float32)
    for index in reversed(range(len(frames))):
        now, born = frames[index], len(frames[index].pixels)
        pixels[index, :born], variance[index, :born], trust[index, :born] = now.pixels, now.variance, now.trust
        drift[index, :born], covered[index, :born] = now.drift, now.covered
        at_edge[index, :born], at_break[index, :born] = now.at_edge, now.at_break
        if index + 1 < len(frames):
            later = frames[index + 1]
            expected = later.predicted_variance[:born]
            gain = (1 - now.trust) * now.variance / expected
            pixels[index, :born] += gain[:, None] * (pixels[index + 1, :born] - later.predicted[:born])
            variance[index, :born] += gain**2 * (variance[index + 1, :born] - expected)
            # A track that is confirmed a little later cannot have drifted far by now.
            step = np.linalg.norm(later.pixels[:born] - now.pixels, axis=1)
            bound = np.where(later.visible[:born], drift[index + 1, :born] + DRIFT.share * step, np.inf)
            drift[index, :born] = np.minimum(now.drift, bound)
        seen[index, :born] = now.visible & (variance[index, :born] < LOST_PIXELS**2)
    births = np.searchsorted([len(each.pixels) for each in frames], np.arange(shape[1]), "right")
    return _Paths(pixels, variance.clip(1e-4), trust, drift, seen, covered, at_edge, at_break, births)


def _motions(
    surfaces: Surfaces,
    points: Float32[np.ndarray, "frame track 3"],
    pixels: Float32[np.ndarray, "frame track 2"],
    paths: _Paths,
    first: int,
    hidden_fill: HiddenFill,
) -> list[Float32[np.ndarray, "row col 3"]]:
    """World displacement at each grid sample, from frame `first` to the next and back, by the tracks that are seen."""
    grid = surfaces.cameras[0].width, surfaces.cameras[0].height
    clear = shrink_mask(surfaces.tissue[first] & surfaces.tissue[first + 1], _TOOL_BAND)
    weights = (paths.seen[first] & paths.seen[first + 1]) * (paths.trust[first] + 0.1)
    motions = []
    for start, end in (first, first + 1), (first + 1, first):
        at = rescaled(pixels[start], grid, halved(grid))
        total, weight = splat(points[end] - points[start], weights, at, halved(grid))
        total, weight = blurred(total, 0.7), blurred(weight, 0.7)
        motion, known = total / (weight[..., None] + 1e-9), weight > 0.03
        known &= resize(clear.astype(np.float32), *halved(grid)) > 0.5
        motions.append(resize((fill_as_plate if hidden_fill == "plate" else fill)(motion, known), *grid))
    return motions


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
