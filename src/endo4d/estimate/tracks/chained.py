"""3D paths of tissue points from optical flow and depth: what the field starts from and is held to."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float32
from scipy.ndimage import gaussian_filter1d

from endo4d.backends.threads import THREADS
from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.tracks.protocol import HiddenFill, TissueTracks
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.plate import fill_as_plate
from endo4d.imaging.sampling import fill, lands_on, sample, shrink_mask

_SPACING = 2  # grid samples
_TOOL_BAND, _PATCH_REACH = 2, 6  # grid samples, and pixels: flow this near a tool follows the tool
_BEHIND = 1.25  # a point this many times deeper than the surface is hidden by it, or was not on it
_BEYOND = 0.1  # of the image; tissue this far outside it still moves as its edge does
_PRIOR_FRAMES = 6.0  # a prior's changes quicker than this are lighting, not motion


def chained_tracks(clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill) -> TissueTracks:
    """A `Tracker` that adds up flow, from the middle frame and from wherever new tissue appears."""
    count, spacing, flow = len(clip), _SPACING, context.flow
    with ThreadPoolExecutor(THREADS) as pool:
        motions = list(pool.map(lambda index: _motions(clip, surfaces, flow, index, hidden_fill), range(count - 1)))

    def carry(points: np.ndarray, frame: int, to: int) -> np.ndarray:
        pixels, depth = (camera := surfaces.cameras[frame]).project(points)
        return points + sample(motions[min(frame, to)][to < frame], pixels) * _nearness(camera, pixels, depth)[:, None]

    def advance(points: np.ndarray, frame: int, to: int) -> np.ndarray:
        return _onto_surface(carry(points, frame, to), surfaces, to)[0]

    middle = count // 2
    born = {middle: _uncovered(np.empty((0, 3)), surfaces, middle, spacing)}
    for step in (1, -1):
        alive = born[middle]
        for frame in range(middle + step, count if step > 0 else -1, step):
            alive = advance(alive, frame - step, frame)
            born[frame] = _uncovered(alive, surfaces, frame, spacing)
            alive = np.concatenate([alive, born[frame]])

    firsts = np.cumsum([0, *(len(born[frame]) for frame in range(count))])
    points = np.empty((count, firsts[-1], 3), np.float32)
    for frame in range(count):
        points[frame, firsts[frame] : firsts[frame + 1]] = born[frame]
        if frame:
            points[frame, : firsts[frame]] = advance(points[frame - 1, : firsts[frame]], frame - 1, frame)
    for frame in range(count - 2, -1, -1):
        points[frame, firsts[frame + 1] :] = advance(points[frame + 1, firsts[frame + 1] :], frame + 1, frame)

    seen = np.stack([_onto_surface(points[frame], surfaces, frame)[1] for frame in range(count)])
    _join_observations(points, seen, carry)
    if clip.depth_is_prior:
        _steady_depth(points, surfaces.cameras)
    return TissueTracks(points, seen)


def uncover(surfaces: Surfaces, tracks: TissueTracks) -> None:
    """Behind tools, replace the filled-in depth by that of tissue which another frame saw, in place."""
    ever = tracks.seen.any(0)
    for camera, depth, known, tissue, points in zip(
        surfaces.cameras, surfaces.depth, surfaces.known, surfaces.tissue, tracks.points, strict=True
    ):
        pixels, distance = camera.project(points[ever])
        behind = lands_on(~known & ~tissue, pixels) & _near(distance, sample(depth, pixels))
        x, y = np.rint(pixels[behind]).astype(int).clip(0, (camera.width - 1, camera.height - 1)).T
        sure = known.copy()
        depth[y, x], sure[y, x] = distance[behind], True
        depth[:] = fill(depth, sure) if len(x) else depth


def _nearness(camera: Camera, pixels: np.ndarray, depth: np.ndarray) -> Float32[np.ndarray, " n"]:
    """1 in and near the image, falling to 0 where its edge says nothing of how tissue moves."""
    outside = np.abs(pixels / (camera.width, camera.height) - 0.5).max(1) - 0.5
    return np.where(depth > 0, (2 - outside / _BEYOND).clip(0, 1), 0).astype(np.float32)


def _join_observations(
    points: Float32[np.ndarray, "frame track 3"],
    seen: Bool[np.ndarray, "frame track"],
    carry: Callable[[np.ndarray, int, int], np.ndarray],
) -> None:
    """Redo hidden stretches in place, from the observations at both ends, so that no path jumps as it reappears."""
    paths, trust = [points.copy(), points.copy()], np.zeros((2, *seen.shape), np.float32)
    for path, weight, order in zip(paths, trust, (range(len(seen)), range(len(seen))[::-1]), strict=True):
        since = np.where(seen[order[0]], 0, np.inf)
        for before, frame in pairwise(order):
            since = np.where(seen[frame], 0, since + 1)
            lost = (since > 0) & np.isfinite(since)
            path[frame, lost], weight[frame, lost] = carry(path[before, lost], before, frame), 1 / since[lost]
    redone = trust.any(0)
    share = (trust[1, redone] / trust[:, redone].sum(0))[:, None]
    points[redone] = paths[0][redone] * (1 - share) + paths[1][redone] * share


def _motions(
    clip: DecodedClip, surfaces: Surfaces, estimator: FlowEstimator, first: int, hidden_fill: HiddenFill
) -> list[Float32[np.ndarray, "row col 3"]]:
    """World displacement of what each grid sample shows, from frame `first` to the next, and back."""
    grid, lens = surfaces.cameras[0], clip.lens
    pixels, to_grid = grid.pixel_grid(), np.array([grid.width / lens.width, grid.height / lens.height], np.float32)
    pairs = (first, first + 1), (first + 1, first)
    flows = [estimator.on_grid(clip, a, b, _camera_flow(surfaces, a, b)) for a, b in pairs]
    clear = shrink_mask(surfaces.tissue[first] & surfaces.tissue[first + 1], max(_TOOL_BAND, _PATCH_REACH * to_grid[0]))
    motions = []
    for (a, b), flow, back in zip(pairs, flows, flows[::-1], strict=True):
        landed = (pixels + flow).reshape(-1, 2)
        slip = np.linalg.norm(flow + sample(back, landed).reshape(flow.shape), axis=2)
        trusted = clear & lands_on(clear, landed).reshape(clear.shape)
        trusted &= slip < 0.25 + 0.25 * np.linalg.norm(flow, axis=2)
        end = surfaces.cameras[b].unproject(landed, sample(surfaces.depth[b], landed)).reshape(*clear.shape, 3)
        motion = end - surfaces.cameras[a].unproject(pixels, surfaces.depth[a])
        trusted &= np.abs(motion @ surfaces.cameras[a].rotation[:, 2]) < (_BEHIND - 1) * surfaces.depth[a]
        motions.append((fill_as_plate if hidden_fill == "plate" else fill)(motion.astype(np.float32), trusted))
    return motions


def _camera_flow(surfaces: Surfaces, a: int, b: int) -> Flow:
    """On the grid, if only the camera moved."""
    grid = surfaces.cameras[a]
    pixels = grid.pixel_grid()
    landed, depth = surfaces.cameras[b].project(grid.unproject(pixels, surfaces.depth[a]))
    return np.where(depth[..., None] > 0, landed - pixels, 0).clip(-grid.width, grid.width).astype(np.float32)


def _onto_surface(points: np.ndarray, surfaces: Surfaces, frame: int) -> tuple[np.ndarray, Bool[np.ndarray, " n"]]:
    """Slide the points that the frame sees along their rays to its depth, and say which those are."""
    camera = surfaces.cameras[frame]
    pixels, on_it = camera.project(points)[0], _near_surface(points, surfaces, frame)
    surface = sample(surfaces.depth[frame], pixels)
    seen, measured = (lands_on(where[frame], pixels) & on_it for where in (surfaces.tissue, surfaces.known))
    return np.where(measured[:, None], camera.unproject(pixels, surface), points), seen


def _near_surface(points: np.ndarray, surfaces: Surfaces, frame: int) -> Bool[np.ndarray, " n"]:
    pixels, depth = surfaces.cameras[frame].project(points)
    return _near(depth, sample(surfaces.depth[frame], pixels))


def _near(depth: np.ndarray, surface: np.ndarray) -> Bool[np.ndarray, " n"]:
    return (depth < _BEHIND * surface) & (surface < _BEHIND * depth)


def _uncovered(points: np.ndarray, surfaces: Surfaces, frame: int, spacing: int) -> Float32[np.ndarray, "n 3"]:
    """New points where the frame has none nearby."""
    camera = surfaces.cameras[frame]
    pixels, seen = camera.project(points)[0], _near_surface(points, surfaces, frame)
    taken = np.zeros((camera.height, camera.width), np.uint8)
    x, y = np.rint(pixels[lands_on(taken == 0, pixels) & seen]).astype(int).T
    taken[y.clip(0, camera.height - 1), x.clip(0, camera.width - 1)] = 1  # an exact half may round outwards
    free = cv2.dilate(taken, np.ones((spacing + 1, spacing + 1), np.uint8)) == 0
    grid = np.s_[::spacing, ::spacing]
    return camera.unproject(camera.pixel_grid()[grid][free[grid]], surfaces.depth[frame][grid][free[grid]])


def _steady_depth(points: Float32[np.ndarray, "frame track 3"], cameras: list[Camera]) -> None:
    """Smooth each path's depth in time, in place, keeping its pixels."""
    smooth = gaussian_filter1d(points, _PRIOR_FRAMES, axis=0, mode="nearest")
    for now, steady, camera in zip(points, smooth, cameras, strict=True):
        (pixels, depth), steady_depth = camera.project(now), camera.project(steady)[1]
        ahead = (_nearness(camera, pixels, depth) > 0) & (steady_depth > depth / 2) & (steady_depth < 2 * depth)
        now[ahead] = camera.unproject(pixels[ahead], steady_depth[ahead])
