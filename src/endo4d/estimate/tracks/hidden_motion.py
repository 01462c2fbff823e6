"""Moves unseen 3D tracks with the tissue around them, and smooths tracks on monocular depth, as tracking ends."""

from itertools import pairwise
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float32
from scipy.ndimage import gaussian_filter1d

from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.track_graph import TrackGraph
from endo4d.geometry.camera import Camera
from endo4d.imaging.blurring import average_points
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import limit_size


class Carry(Protocol):
    """A function that moves 3D points with the tissue from one frame to an adjacent one."""

    def __call__(
        self, points: Float32[np.ndarray, "n 3"], frame: int, to: int, which: Bool[np.ndarray, " track"] | None = None
    ) -> Float32[np.ndarray, "n 3"]:
        """Return `points` moved from `frame` to `to`. If they are tracks, `which` selects them among all tracks."""


def make_carrier(surfaces: Surfaces, motions: list[Float32[np.ndarray, "row col 3"]]) -> Carry:
    """Return a `Carry` that looks up each point's motion where it projects into the image.

    `motions` holds the world displacement from each frame to the next, on a grid of any size.
    """

    def motion_at(points: np.ndarray, frame: int) -> np.ndarray:
        camera = surfaces.cameras[frame].resized(*motions[frame].shape[1::-1])
        pixels, depth = camera.project(points)
        return sample_bilinear(motions[frame], pixels) * _view_weight(camera, pixels, depth)[:, None]

    def carry(points: np.ndarray, frame: int, to: int, which: np.ndarray | None = None) -> np.ndarray:
        if to > frame:
            return points + motion_at(points, frame)
        return points - motion_at(points - motion_at(points, to), to)

    return carry


def make_layered_carrier(
    image_carry: Carry,
    graph: TrackGraph,
    points: Float32[np.ndarray, "frame track 3"],
    observed: Bool[np.ndarray, "frame track"],
    layered: Bool[np.ndarray, "frame track"],
    cameras: list[Camera],
) -> Carry:
    """Return a `Carry` that moves unobserved `layered` tracks with their neighbours in `graph`.

    Those lie near a tear or a depth edge, where the image would mix the motion of both sides. Other tracks are moved by
    `image_carry`, which has also filled in `points`.
    """
    steps, chosen = np.diff(points, axis=0), np.zeros_like(observed[1:])

    def fill_step(first: int) -> None:
        known, camera = observed[first] & observed[first + 1], cameras[first]
        wanted = ~known & (_view_weight(camera, *camera.project(points[first])) > 0)
        chosen[first] = wanted & (layered[first] | layered[first + 1])
        if chosen[first].any():
            steps[first] = graph.inpaint(steps[first], known, wanted)

    list(map_in_parallel(fill_step, range(len(steps))))

    def carry(points: np.ndarray, frame: int, to: int, which: np.ndarray | None = None) -> np.ndarray:
        first = min(frame, to)
        return np.where(
            chosen[first, which, None], points + (to - frame) * steps[first, which], image_carry(points, frame, to)
        )

    return carry


def compute_camera_flow(surfaces: Surfaces, a: int, b: int) -> Flow:
    """Return the flow from frame `a` to frame `b`, on the grid of `surfaces`, if only the camera moved."""
    grid = surfaces.cameras[a]
    pixels = grid.pixel_grid()
    landed, depth = surfaces.cameras[b].project(grid.unproject(pixels, surfaces.depth[a]))
    return np.where(depth[..., None] > 0, landed - pixels, 0).clip(-grid.width, grid.width).astype(np.float32)


def interpolate_hidden_spans(
    points: Float32[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"], carry: Carry
) -> None:
    """Recompute each track's hidden spans in place, so that no path jumps as it reappears.

    The track is carried forwards from its last observation and backwards from its next, and the two are blended.
    """
    paths, weights = [points.copy(), points.copy()], np.zeros((2, *seen.shape), np.float32)
    for path, weight, order in zip(paths, weights, (range(len(seen)), range(len(seen))[::-1]), strict=True):
        frames_hidden = np.where(seen[order[0]], 0, np.inf)
        for before, frame in pairwise(order):
            frames_hidden = np.where(seen[frame], 0, frames_hidden + 1)
            lost = (frames_hidden > 0) & np.isfinite(frames_hidden)
            path[frame, lost], weight[frame, lost] = (
                carry(path[before, lost], before, frame, lost),
                1 / frames_hidden[lost],
            )
    redone = weights.any(0)
    backward_fraction = (weights[1, redone] / weights[:, redone].sum(0))[:, None]
    points[redone] = paths[0][redone] * (1 - backward_fraction) + paths[1][redone] * backward_fraction


def smooth_prior_depth(points: Float32[np.ndarray, "frame track 3"], cameras: list[Camera]) -> None:
    """Smooth each path's depth in time, in place, keeping its pixels."""
    smooth = gaussian_filter1d(points, TRACKING.monocular.depth_sigma_frames, axis=0, mode="nearest")
    for now, smoothed, camera in zip(points, smooth, cameras, strict=True):
        (pixels, depth), smoothed_depth = camera.project(now), camera.project(smoothed)[1]
        usable = (_view_weight(camera, pixels, depth) > 0) & (smoothed_depth > depth / 2) & (smoothed_depth < 2 * depth)
        now[usable] = camera.unproject(pixels[usable], smoothed_depth[usable])


def project_onto_smooth_surface(
    points: Float32[np.ndarray, "frame track 3"], seen: Bool[np.ndarray, "frame track"], cameras: list[Camera]
) -> None:
    """Slide each frame's points along their rays onto one smooth surface, in place.

    A guessed depth shows no layers. Tracks that cross would otherwise each keep a depth of their own, and render as
    fog.
    """
    options = TRACKING.monocular
    for now, visible, camera in zip(points, seen, cameras, strict=True):
        camera = camera.resized(*limit_size((camera.height, camera.width), options.sheet_side_px))
        pixels, depth = camera.project(now)
        view_weight = _view_weight(camera, pixels, depth)
        logs, weights = np.log(depth.clip(1e-9))[:, None], view_weight * (visible + 0.05)
        mean, weight = average_points(logs, weights, pixels, (camera.width, camera.height), options.sheet_sigma_px)
        if (near := view_weight > 0).any() and weight.any():
            sheet = np.exp(sample_bilinear(inpaint_smoothly(mean[..., 0], weight > 0.1 * weight.mean()), pixels[near]))
            now[near] = camera.unproject(pixels[near], depth[near] + view_weight[near] * (sheet - depth[near]))


def _view_weight(camera: Camera, pixels: np.ndarray, depth: np.ndarray) -> Float32[np.ndarray, " n"]:
    """Return 1 in and near the image, falling to 0 where the image's edge says nothing of how the tissue moves."""
    outside = np.maximum(np.abs(pixels[:, 0] / camera.width - 0.5), np.abs(pixels[:, 1] / camera.height - 0.5)) - 0.5
    return np.where(depth > 0, (2 - outside / TRACKING.hidden.outside_margin_fraction).clip(0, 1), 0).astype(np.float32)


def is_near_in_depth(depth: np.ndarray, surface: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Return whether each depth is close enough to the surface's to lie on it."""
    return (depth < TRACKING.hidden.max_depth_ratio * surface) & (surface < TRACKING.hidden.max_depth_ratio * depth)
