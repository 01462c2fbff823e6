"""One link as weighted linear equations.

Each node says where its tissue went, and how much brighter it became: the light is at the lens, so that is how much
nearer it came. What a rigid scene cannot explain is taken for deformation, and counts as noise there.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from endo4d.estimate.shape.links import Link
from endo4d.estimate.shape.structure import FACING, FALLOFF, FOCAL, VIGNETTE, Motion, Structure, Vectors
from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.imaging.robust import median

PerNode = Float32[np.ndarray, " node"]
Rows = Float32[np.ndarray, "13 3 node"]

EXPOSURE, SHARED, DEPTH, MISS = 6, 7, 11, 12
"""Along the first axis of `Terms.rows`, after the motion's turn and shift."""

_ALIKE = 20.0  # nodes that one deformation, or one error of the light, moves alike
_LEAST_MISS, _LEAST_LIGHT = 0.03, 0.01  # pixels; log brightness
_LIGHT_ERROR = 0.05  # of the change of log distance
_SCATTERED = 0.2  # light that reaches a flank from around
_AROUND = 3.0  # nodes


@dataclass(frozen=True, eq=False)
class Terms:
    rows: Rows
    """The slopes and the misses of x, y and brightness, in standard deviations."""
    unexplained: Plane
    """In pixels."""


def terms_of(
    structure: Structure, key: int, motion: Motion, link: Link, exposure: float = 0, normals: Vectors | None = None
) -> Terms:
    """For a link from this key frame. Without its `normals`, brightness is left out."""
    lens, rays, motion, shape = structure.lens, structure.rays, motion.astype(np.float32), structure.logs.shape[1:]
    depth = np.exp(structure.logs[key].ravel())
    local = motion[:3, :3] @ (rays * depth) + motion[:3, 3:]
    near = 1 / np.maximum(local[2], 0.1 * depth)
    x, y = local[:2] * near
    rows = np.zeros((13, 3, len(x)), np.float32)  # at first of x / z, y / z and log z, as in `slopes_by_pose`
    rows[0], rows[1] = (-x * y, -1 - y * y, y), (1 + x * x, x * y, -x)
    rows[2, :2], rows[3, 0], rows[4, 1], rows[5] = (-y, x), near, near, (-x * near, -y * near, near)
    rows[DEPTH] = -np.tensordot(motion[:3, 3], rows[3:6], 1)
    if normals is None:
        rows[:, 2] = 0
    else:
        _light(
            rows, structure, link, np.array([x, y, np.ones_like(x)]), -np.log(near * depth), exposure, normals, motion
        )
    # A lens's own shading can mimic any focal length, so brightness says nothing of it.
    rows[SHARED + FOCAL, :2] = (x, y) - (rows[3:6, :2] * (motion[:3, :2] @ (rays[:2] * depth))[:, None]).sum(0)
    rows[MISS, :2] = rays[:2] - (x, y)
    rows[:, :2] *= np.array([[lens.fx], [lens.fy]], np.float32)
    rows[MISS, :2] += link.flow.reshape(-1, 2).T
    return Terms(rows, np.sqrt(_weigh_flow(rows, link)).reshape(shape))


def _light(
    rows: Rows,
    structure: Structure,
    link: Link,
    landed: Vectors,
    deeper: PerNode,
    exposure: float,
    normals: Vectors,
    motion: Motion,
) -> None:
    """Turns the equations of log z into those of brightness, in place."""
    (falloff, vignette, facing, _), rays = structure.shared.astype(np.float32), structure.rays
    here, there = np.linalg.norm(rays, axis=0), np.linalg.norm(landed, axis=0)
    aside = np.log(there / here)
    further = deeper + aside
    before, after = np.abs((normals * rays).sum(0)) / here, np.abs((motion[:3, :3] @ normals * landed).sum(0)) / there
    turned = np.log((after + _SCATTERED) / (before + _SCATTERED))
    rows[:, 2] = -falloff * rows[:, 2] - (falloff + vignette) / there**2 * (rows[:, :2] * landed[:2]).sum(1)
    rows[EXPOSURE, 2], rows[SHARED + FALLOFF, 2] = 1, -further
    rows[SHARED + VIGNETTE, 2], rows[SHARED + FACING, 2] = -aside, turned
    miss = link.brighter.ravel() - (exposure - falloff * further - vignette * aside + facing * turned)
    is_known, miss = np.isfinite(miss), np.nan_to_num(miss)
    noise = _around(miss**2, is_known.astype(np.float32), link.trust.shape) + _LEAST_LIGHT**2
    rows[MISS, 2] = miss
    rows[:, 2] *= is_known / np.sqrt(_ALIKE * (noise + (_LIGHT_ERROR * further) ** 2) + 4 * miss**2)


def _weigh_flow(rows: Rows, link: Link) -> PerNode:
    """By the match's covariance plus the deformation's, in place. Returns the latter, in pixels squared."""
    (dx, dy), (xx, xy, yy) = rows[MISS, :2], link.precision.reshape(-1, 3).T
    trace, area = xx + yy, (xx * yy - xy * xy).clip(0)
    squares = (xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy).clip(0) / (trace + 1e-9)
    deformation = _around(squares, _strength(trace), link.trust.shape)
    noise = _ALIKE * (deformation + _LEAST_MISS**2) + squares
    share = 1 / (1 + noise * trace + noise**2 * area)
    xx, xy, yy = (xx + noise * area).clip(0) * share, xy * share, (yy + noise * area) * share
    first = np.sqrt(xx + 1e-9)
    rows[:, 0] = first * rows[:, 0] + xy / first * rows[:, 1]
    rows[:, 1] *= np.sqrt((yy - (xy / first) ** 2).clip(0))
    return deformation


def match_noise(link: Link) -> Plane:
    """What the match's own noise would give `Terms.unexplained` squared, by its precision."""
    trace = (link.precision[..., 0] + link.precision[..., 2]).ravel()
    return _around(1 / (trace + 1e-3), _strength(trace), link.trust.shape).reshape(link.trust.shape)


def _strength(trace: PerNode) -> PerNode:
    return trace / (1 + 0.1 * trace)


def _around(squares: PerNode, weights: PerNode, shape: tuple[int, ...]) -> PerNode:
    """A robust local mean, which falls back on that of the whole link."""
    if not (known := weights > 0.05).any():
        return np.ones_like(squares)
    usual, fallback = median(squares[known][::3]) + 1e-6, 0.3 * weights.mean()
    total, share = (
        blurred(each.reshape(shape), _AROUND).ravel() for each in (np.minimum(squares, 100 * usual) * weights, weights)
    )
    return (total + 2 * usual * fallback) / (share + fallback)
