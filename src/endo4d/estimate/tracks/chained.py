"""3D paths of tissue points from optical flow and depth: what the field starts from and is held to."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.threads import THREADS
from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.tracks.carrying import (
    BEHIND,
    camera_flow,
    carrier,
    join_observations,
    near_in_depth,
    steady_prior_depth,
)
from endo4d.estimate.tracks.protocol import HiddenFill, TissueTracks
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.imaging.plate import fill_as_plate
from endo4d.imaging.sampling import fill, lands_on, sample, shrink_mask

_SPACING = 2  # grid samples
_TOOL_BAND, _PATCH_REACH = 2, 6  # grid samples, and pixels: flow this near a tool follows the tool


def track_chained(clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill) -> TissueTracks:
    """A `Tracker` that adds up flow, from the middle frame and from wherever new tissue appears."""
    count, spacing, flow = len(clip), _SPACING, context.flow
    with ThreadPoolExecutor(THREADS) as pool:
        motions = list(pool.map(lambda index: _motions(clip, surfaces, flow, index, hidden_fill), range(count - 1)))

    carry = carrier(surfaces, motions)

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
    join_observations(points, seen, carry)
    if clip.depth_is_prior:
        steady_prior_depth(points, surfaces.cameras)
    return TissueTracks(points, seen)


def _motions(
    clip: DecodedClip, surfaces: Surfaces, estimator: FlowEstimator, first: int, hidden_fill: HiddenFill
) -> Float32[np.ndarray, "row col 3"]:
    """Return the world displacement of what each grid sample shows, from frame `first` to the next."""
    camera, second = surfaces.cameras[first], first + 1
    pixels, reach = camera.pixel_grid(), max(_TOOL_BAND, _PATCH_REACH * camera.width / clip.lens.width)
    flow, back = (
        estimator.on_grid(clip, *pair, camera_flow(surfaces, *pair)) for pair in ((first, second), (second, first))
    )
    clear, landed = shrink_mask(surfaces.tissue[first] & surfaces.tissue[second], reach), (pixels + flow).reshape(-1, 2)
    slip = np.linalg.norm(flow + sample(back, landed).reshape(flow.shape), axis=2)
    trusted = clear & lands_on(clear, landed).reshape(clear.shape) & (slip < 0.25 + 0.25 * np.linalg.norm(flow, axis=2))
    end = surfaces.cameras[second].unproject(landed, sample(surfaces.depth[second], landed)).reshape(*clear.shape, 3)
    motion = end - camera.unproject(pixels, surfaces.depth[first])
    trusted &= np.abs(motion @ camera.rotation[:, 2]) < (BEHIND - 1) * surfaces.depth[first]
    return (fill_as_plate if hidden_fill == "plate" else fill)(motion.astype(np.float32), trusted)


def _onto_surface(points: np.ndarray, surfaces: Surfaces, frame: int) -> tuple[np.ndarray, Bool[np.ndarray, " n"]]:
    """Slide the points that the frame sees along their rays to its depth, and say which those are."""
    camera = surfaces.cameras[frame]
    pixels, on_it = camera.project(points)[0], _near_surface(points, surfaces, frame)
    surface = sample(surfaces.depth[frame], pixels)
    seen, measured = (lands_on(where[frame], pixels) & on_it for where in (surfaces.tissue, surfaces.known))
    return np.where(measured[:, None], camera.unproject(pixels, surface), points), seen


def _near_surface(points: np.ndarray, surfaces: Surfaces, frame: int) -> Bool[np.ndarray, " n"]:
    pixels, depth = surfaces.cameras[frame].project(points)
    return near_in_depth(depth, sample(surfaces.depth[frame], pixels))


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
