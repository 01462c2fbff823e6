"""Bundle adjustment of all poses and points at once, in which the stillest tissue counts most."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from endo4d.estimate.poses.observations import Observations
from endo4d.geometry.rotation import small_motions

Poses = Float[np.ndarray, "frame 4 4"]

NOISE = 0.15
"""Of flow, in pixels."""
DEPTH_WEIGHT = 0.6
"""Measured depth errs more than flow does."""
_PRIOR_WEIGHT = 0.03  # a guess that is a fifth off counts as about a pixel
_ROUNDS = 8
_UNKNOWNS = 7  # per frame: a turn, a shift, and the scale of its depth


@dataclass(frozen=True, eq=False)
class Bundle:
    observations: Observations
    world_from_camera: Poses
    points: Float[np.ndarray, "point 3"]
    depth_scales: Float[np.ndarray, " frame"]


def slopes_by_pose(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Float[np.ndarray, "n 3 6"]:
    """Of x / z, y / z and log z, by a small turn and shift of the points in the camera's axes."""
    zero = np.zeros_like(z)
    rows = [
        [-x * y, 1 + x * x, -y, 1 / z, zero, -x / z],
        [-1 - y * y, x * y, x, zero, 1 / z, -y / z],
        [y, -x, zero, zero, zero, 1 / z],
    ]
    return np.array(rows).transpose(2, 0, 1)


def lifted(
    observations: Observations, poses: Poses, scales: Float[np.ndarray, " frame"]
) -> Float[np.ndarray, "frame point 3"]:
    """Each observation in the world; NaN without depth."""
    local = observations.lens.unproject(observations.pixels, observations.depth * scales[:, None])
    return local @ poses[:, :3, :3].mT + poses[:, None, :3, 3]


def adjust(
    observations: Observations, poses: Poses, scales: Float[np.ndarray, " frame"], depth_is_prior: bool
) -> Bundle:
    """Gauss-Newton from these poses and scales, with the points eliminated. The first frame's stay as they are."""
    lens, (frame, point) = observations.lens, observations.seen.nonzero()
    frames, count = observations.depth.shape
    size = float(np.nanmedian(observations.depth * scales[:, None]))
    points, views = (np.nanmedian(lifted(observations, poses, scales), 0) - poses[0, :3, 3]) / size, poses.copy()
    views[:, :3, 3] = (views[:, :3, 3] - poses[0, :3, 3]) / size
    views, log_scales = np.linalg.inv(views), np.log(scales / size)
    wanted = (observations.pixels[frame, point] - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    log_depth = np.log(observations.depth[frame, point])
    depth_weights = (_PRIOR_WEIGHT if depth_is_prior else DEPTH_WEIGHT) * np.isfinite(log_depth)
    bounds, visits = np.searchsorted(frame, np.arange(frames + 1)), np.bincount(point, minlength=count)
    for _ in range(_ROUNDS):
        turns = views[frame, :3, :3]
        local = np.einsum("nij,nj->ni", turns, points[point]) + views[frame, :3, 3]
        z = np.maximum(local[:, 2], 0.02)
        x, y = local[:, 0] / z, local[:, 1] / z
        deeper = np.nan_to_num(log_depth + log_scales[frame] - np.log(z))
        misses = np.column_stack([wanted[:, 0] - x, wanted[:, 1] - y, depth_weights * deeper])
        squares = (misses**2).sum(1) * lens.fx**2
        # A point that has been seen only briefly has had no chance to show that it moves.
        usual = np.median(squares) + NOISE**2
        restless = (np.bincount(point, squares, count) + 4 * usual) / (visits + 4) + NOISE**2
        weights = np.sqrt(usual / (restless[point] + squares / 4))[:, None]

        by_pose = np.zeros((len(z), 3, _UNKNOWNS))
        by_pose[..., :6], by_pose[:, 2, 6] = slopes_by_pose(x, y, z), -float(depth_is_prior)
        by_pose[:, 2] *= depth_weights[:, None]
        by_pose, misses = by_pose * weights[..., None], misses * weights
        moves, shifts = _solve(by_pose, by_pose[..., 3:6] @ turns, misses, frame, point, bounds, count)
        views, log_scales, points = small_motions(moves[:, :6]) @ views, log_scales + moves[:, 6], points + shifts
    found = np.linalg.inv(views)
    found[:, :3, 3] = found[:, :3, 3] * size + poses[0, :3, 3]
    found[0] = poses[0]
    return Bundle(observations, found, points * size + poses[0, :3, 3], np.exp(log_scales) * size)


def _solve(
    by_pose: Float[np.ndarray, "n 3 7"],
    by_point: Float[np.ndarray, "n 3 3"],
    misses: Float[np.ndarray, "n 3"],
    frame: np.ndarray,
    point: np.ndarray,
    bounds: np.ndarray,
    count: int,
) -> tuple[Float[np.ndarray, "frame 7"], Float[np.ndarray, "point 3"]]:
    """The normal equations, by the Schur complement. Observations are in order of frame, which `bounds` delimits."""
    frames = len(bounds) - 1

    def per_point(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(point, each, count) for each in values.reshape(len(point), -1).T], 1)

    blocks = per_point(by_point.mT @ by_point).reshape(count, 3, 3)
    blocks += (1e-6 * np.trace(blocks, axis1=1, axis2=2)[:, None, None] + 1e-9) * np.eye(3)
    whiten = np.linalg.inv(np.linalg.cholesky(blocks))
    pulls = (whiten @ per_point(by_point.mT @ misses[..., None])[..., None]).ravel()
    coupling = np.zeros((frames, _UNKNOWNS, count, 3))
    coupling[frame, :, point] = by_pose.mT @ (by_point @ whiten[point].mT)
    flat = coupling.reshape(frames * _UNKNOWNS, -1)
    normal, wanted = -(flat @ flat.T), -(flat @ pulls)
    for index, (start, stop) in enumerate(pairwise(bounds)):
        rows, own = by_pose[start:stop].reshape(-1, _UNKNOWNS), slice(index * _UNKNOWNS, (index + 1) * _UNKNOWNS)
        normal[own, own] += rows.T @ rows
        wanted[own] += rows.T @ misses[start:stop].ravel()
    # The damping holds frames that share no point with the first where they are.
    free, moves = slice(_UNKNOWNS, None), np.zeros(len(wanted))
    moves[free] = np.linalg.solve(normal[free, free] + 1e-4 * np.eye(len(moves) - _UNKNOWNS), wanted[free])
    shifts = whiten.mT @ (pulls - moves @ flat).reshape(count, 3, 1)
    return moves.reshape(frames, _UNKNOWNS), shifts[..., 0].clip(-0.2, 0.2)
