"""The chained tracker: 3D paths from frame-to-frame optical flow and depth.

It drifts, so it serves only for comparison (`flow.tracker=chained`) and to densify the caller's own tracks. It works on
the grid of `Surfaces`, the frames' coarse depth maps.
"""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import THREADS
from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.tracks.hidden_motion import (
    compute_camera_flow,
    interpolate_hidden_spans,
    is_near_in_depth,
    make_carrier,
    smooth_prior_depth,
)
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.protocol import HiddenFill, TissueTracks
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.plate import fill_as_plate
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import shrink_mask


def track_chained(clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill) -> TissueTracks:
    """Chain flow from the middle frame, and from wherever new tissue appears. This is a `Tracker`."""
    count, spacing, flow = len(clip), TRACKING.chained.spacing_samples, context.flow
    with ThreadPoolExecutor(THREADS) as pool:
        motions = list(
            pool.map(lambda index: _estimate_scene_flow(clip, surfaces, flow, index, hidden_fill), range(count - 1))
        )

    carry = make_carrier(surfaces, motions)

    def advance(points: np.ndarray, frame: int, to: int) -> np.ndarray:
        return _snap_to_surface(carry(points, frame, to), surfaces, to)[0]

    middle = count // 2
    seeds = {middle: _seed_points(np.empty((0, 3)), surfaces, middle, spacing)}
    for step in (1, -1):
        alive = seeds[middle]
        for frame in range(middle + step, count if step > 0 else -1, step):
            alive = advance(alive, frame - step, frame)
            seeds[frame] = _seed_points(alive, surfaces, frame, spacing)
            alive = np.concatenate([alive, seeds[frame]])

    firsts = np.cumsum([0, *(len(seeds[frame]) for frame in range(count))])
    points = np.empty((count, firsts[-1], 3), np.float32)
    for frame in range(count):
        points[frame, firsts[frame] : firsts[frame + 1]] = seeds[frame]
        if frame:
            points[frame, : firsts[frame]] = advance(points[frame - 1, : firsts[frame]], frame - 1, frame)
    for frame in range(count - 2, -1, -1):
        points[frame, firsts[frame + 1] :] = advance(points[frame + 1, firsts[frame + 1] :], frame + 1, frame)

    seen = np.stack([_snap_to_surface(points[frame], surfaces, frame)[1] for frame in range(count)])
    interpolate_hidden_spans(points, seen, carry)
    if clip.depth_is_prior:
        smooth_prior_depth(points, surfaces.cameras)
    return TissueTracks(points, seen)


def _estimate_scene_flow(
    clip: DecodedClip, surfaces: Surfaces, estimator: FlowEstimator, first: int, hidden_fill: HiddenFill
) -> Float32[np.ndarray, "row col 3"]:
    """Return the world displacement of each grid sample from frame `first` to the next.

    It is inpainted near tools, where the forward-backward check fails, and where the depth jumps.
    """
    camera, second = surfaces.cameras[first], first + 1
    pixels, margin = (
        camera.pixel_grid(),
        max(TRACKING.chained.tool_margin_samples, TRACKING.chained.patch_radius_px * camera.width / clip.lens.width),
    )
    flow, back = (
        estimator.on_grid(clip, *pair, compute_camera_flow(surfaces, *pair))
        for pair in ((first, second), (second, first))
    )
    clear, landed = (
        shrink_mask(surfaces.tissue[first] & surfaces.tissue[second], margin),
        (pixels + flow).reshape(-1, 2),
    )
    round_trip_error = np.linalg.norm(flow + sample_bilinear(back, landed).reshape(flow.shape), axis=2)
    trusted = (
        clear
        & is_on_mask(clear, landed).reshape(clear.shape)
        & (round_trip_error < 0.25 + 0.25 * np.linalg.norm(flow, axis=2))
    )
    end = (
        surfaces.cameras[second]
        .unproject(landed, sample_bilinear(surfaces.depth[second], landed))
        .reshape(*clear.shape, 3)
    )
    motion = end - camera.unproject(pixels, surfaces.depth[first])
    trusted &= np.abs(motion @ camera.rotation[:, 2]) < (TRACKING.hidden.max_depth_ratio - 1) * surfaces.depth[first]
    return (fill_as_plate if hidden_fill == "plate" else inpaint_smoothly)(motion.astype(np.float32), trusted)


def _snap_to_surface(points: np.ndarray, surfaces: Surfaces, frame: int) -> tuple[np.ndarray, Bool[np.ndarray, " n"]]:
    """Slide the points that the frame sees along their rays to its depth. Return all points, and which are seen."""
    camera = surfaces.cameras[frame]
    pixels, on_it = camera.project(points)[0], _is_near_surface(points, surfaces, frame)
    surface = sample_bilinear(surfaces.depth[frame], pixels)
    seen, measured = (is_on_mask(where[frame], pixels) & on_it for where in (surfaces.tissue, surfaces.known))
    return np.where(measured[:, None], camera.unproject(pixels, surface), points), seen


def _is_near_surface(points: np.ndarray, surfaces: Surfaces, frame: int) -> Bool[np.ndarray, " n"]:
    pixels, depth = surfaces.cameras[frame].project(points)
    return is_near_in_depth(depth, sample_bilinear(surfaces.depth[frame], pixels))


def _seed_points(points: np.ndarray, surfaces: Surfaces, frame: int, spacing: int) -> Float32[np.ndarray, "n 3"]:
    """Return new points on the frame's surface wherever none of `points` is nearby."""
    camera = surfaces.cameras[frame]
    pixels, seen = camera.project(points)[0], _is_near_surface(points, surfaces, frame)
    taken = np.zeros((camera.height, camera.width), np.uint8)
    x, y = np.rint(pixels[is_on_mask(taken == 0, pixels) & seen]).astype(int).T
    taken[y.clip(0, camera.height - 1), x.clip(0, camera.width - 1)] = 1  # an exact half may round outwards
    free = cv2.dilate(taken, np.ones((spacing + 1, spacing + 1), np.uint8)) == 0
    grid = np.s_[::spacing, ::spacing]
    return camera.unproject(camera.pixel_grid()[grid][free[grid]], surfaces.depth[frame][grid][free[grid]])
