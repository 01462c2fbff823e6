"""What every tracker needs for tissue that is not seen: carrying it with the tissue around it."""

from itertools import pairwise
from typing import Protocol

import cv2
import numpy as np
from jaxtyping import Bool, Float32
from scipy.ndimage import gaussian_filter1d

from endo4d.backends.threads import side_by_side
from endo4d.estimate.tracks.protocol import TissueTracks
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.texture import blurred
from endo4d.estimate.tracks.track_graph import TrackGraph
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import fill, lands_on, sample, size_within, splat

BEHIND = 1.25
"""A point this many times deeper than the surface is hidden by it, or was not on it."""
_BEYOND = 0.1  # of the image; tissue this far outside it still moves as its edge does
_SHEET_SIDE, _SHEET_BLUR = 48, 1.2  # samples
_PRIOR_FRAMES = 6.0  # a prior's changes quicker than this are lighting, not motion


class Carry(Protocol):
    def __call__(
        self, points: Float32[np.ndarray, "n 3"], frame: int, to: int, which: Bool[np.ndarray, " track"] | None = None
    ) -> Float32[np.ndarray, "n 3"]:
        """Takes points from a frame to its neighbour. If they are tracks, `which` says which."""


def carrier(surfaces: Surfaces, motions: list[Float32[np.ndarray, "row col 3"]]) -> Carry:
    """By where points fall in the image. `motions` are to each next frame, on a grid of any size."""

    def motion_at(points: np.ndarray, frame: int) -> np.ndarray:
        camera = surfaces.cameras[frame].resized(*motions[frame].shape[1::-1])
        pixels, depth = camera.project(points)
        return sample(motions[frame], pixels) * _nearness(camera, pixels, depth)[:, None]

    def carry(points: np.ndarray, frame: int, to: int, which: np.ndarray | None = None) -> np.ndarray:
        if to > frame:
            return points + motion_at(points, frame)
        return points - motion_at(points - motion_at(points, to), to)

    return carry


def layered_carrier(
    plain: Carry,
    graph: TrackGraph,
    points: Float32[np.ndarray, "frame track 3"],
    held: Bool[np.ndarray, "frame track"],
    layered: Bool[np.ndarray, "frame track"],
    cameras: list[Camera],
) -> Carry:
    """Tracks that are `layered` move with those that they are joined to. `points` are as `plain` carried them."""
    steps, chosen = np.diff(points, axis=0), np.zeros_like(held[1:])

    def fill_step(first: int) -> None:
        known, camera = held[first] & held[first + 1], cameras[first]
        wanted = ~known & (_nearness(camera, *camera.project(points[first])) > 0)
        chosen[first] = wanted & (layered[first] | layered[first + 1])
        if chosen[first].any():
            steps[first] = graph.filled(steps[first], known, wanted)

    list(side_by_side(fill_step, range(len(steps))))

    def carry(points: np.ndarray, frame: int, to: int, which: np.ndarray | None = None) -> np.ndarray:
        first = min(frame, to)
        return np.where(
            chosen[first, which, None], points + (to - frame) * steps[first, which], plain(points, frame, to)
        )

    return carry


def uncover(surfaces: Surfaces, tracks: TissueTracks) -> None:
    """Behind tools, replace the filled-in depth by that of tissue which another frame saw, in place."""
    ever = tracks.seen.any(0)
    for camera, depth, known, tissue, points in zip(
        surfaces.cameras, surfaces.depth, surfaces.known, surfaces.tissue, tracks.points, strict=True
    ):
        pixels, distance = camera.project(points[ever])
        behind = lands_on(~known & ~tissue, pixels) & near_in_depth(distance, sample(depth, pixels))
        x, y = np.rint(pixels[behind]).astype(int).clip(0, (camera.width - 1, camera.height - 1)).T
        sure = known.copy()
        depth[y, x], sure[y, x] = distance[behind], True
        if len(x):  # the tracks of several key frames differ a little
            depth[:] = np.where(known, depth, cv2.medianBlur(fill(depth, sure), 5))


def camera_flow(surfaces: Surfaces, a: int, b: int) -> Flow:
    """On the grid, if only the camera moved."""
    grid = surfaces.cameras[a]
    pixels = grid.pixel_grid()
    landed, depth = surfaces.cameras[b].project(grid.unproject(pixels, surfaces.depth[a]))
    return np.where(depth[..., None] > 0, landed - pixels, 0).clip(-grid.width, grid.width).astype(np.float32)


def join_observations(
    points: Float32[np.ndarray, "frame track 3"],
    seen: Bool[np.ndarray, "frame track"],
    carry: Carry,
) -> None:
    """Redo hidden stretches in place, from the observations at both ends, so that no path jumps as it reappears."""
    paths, trust = [points.copy(), points.copy()], np.zeros((2, *seen.shape), np.float32)
    for path, weight, order in zip(paths, trust, (range(len(seen)), range(len(seen))[::-1]), strict=True):
        since = np.where(seen[order[0]], 0, np.inf)
        for before, frame in pairwise(order):
            since = np.where(seen[frame], 0, since + 1)
            lost = (since > 0) & np.isfinite(since)
            path[frame, lost], weight[frame, lost] = carry(path[before, lost], before, frame, lost), 1 / since[lost]
    redone = trust.any(0)
    share = (trust[1, redone] / trust[:, redone].sum(0))[:, None]
    points[redone] = paths[0][redone] * (1 - share) + paths[1][redone] * share


def steady_prior_depth(points: Float32[np.ndarray, "frame track 3"], cameras: list[Camera]) -> None:
    """Smooth each path's depth in time, in place, keeping its pixels."""
    smooth = gaussian_filter1d(points, _PRIOR_FRAMES, axis=0, mode="nearest")
    for now, steady, camera in zip(points, smooth, cameras, strict=True):
        (pixels, depth), steady_depth = camera.project(now), camera.project(steady)[1]
        ahead = (_nearness(camera, pixels, depth) > 0) & (steady_depth > depth / 2) & (steady_depth < 2 * depth)
        now[ahead] = camera.unproject(pixels[ahead], steady_depth[ahead])


def lay_on_one_sheet(
    points: Float32[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"], cameras: list[Camera]
) -> None:
    """Slide each frame's points along their rays to one smooth surface, in place.

    A guess shows no layers. Tracks that cross would each keep a depth of their own, and make a fog.
    """
    for now, shown, camera in zip(points, seen, cameras, strict=True):
        camera = camera.resized(*size_within((camera.height, camera.width), _SHEET_SIDE))
        pixels, depth = camera.project(now)
        nearness = _nearness(camera, pixels, depth)
        total, weight = splat(
            np.log(depth.clip(1e-9))[:, None], nearness * (shown + 0.05), pixels, (camera.width, camera.height)
        )
        total, weight = blurred(total[..., 0], _SHEET_BLUR), blurred(weight, _SHEET_BLUR)
        if (near := nearness > 0).any() and weight.any():
            sheet = np.exp(sample(fill(total / (weight + 1e-9), weight > 0.1 * weight.mean()), pixels[near]))
            now[near] = camera.unproject(pixels[near], depth[near] + nearness[near] * (sheet - depth[near]))


def _nearness(camera: Camera, pixels: np.ndarray, depth: np.ndarray) -> Float32[np.ndarray, " n"]:
    """1 in and near the image, falling to 0 where its edge says nothing of how tissue moves."""
    outside = np.abs(pixels / (camera.width, camera.height) - 0.5).max(1) - 0.5
    return np.where(depth > 0, (2 - outside / _BEYOND).clip(0, 1), 0).astype(np.float32)


def near_in_depth(depth: np.ndarray, surface: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Whether each depth could be that of the surface."""
    return (depth < BEHIND * surface) & (surface < BEHIND * depth)
