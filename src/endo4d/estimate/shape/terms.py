"""Linearise one link (a dense match of two frames) into whitened equations for the bundle adjustment.

Each node gives three residuals: two for where its tissue went, and one for how much brighter it became. The light is at
the lens, so brightness tells how much nearer the tissue came. What a rigid scene cannot explain is taken for
deformation, and counts as noise there.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from endo4d.estimate.shape.links import Link
from endo4d.estimate.shape.options import SHAPE
from endo4d.estimate.shape.structure import FACING, FALLOFF, FOCAL, VIGNETTE, RigidMotion, Structure, Vectors
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane

PerNode = Float32[np.ndarray, " node"]
Rows = Float32[np.ndarray, "13 3 node"]

EXPOSURE, SHARED, DEPTH, RESIDUAL = 6, 7, 11, 12
"""Indices along the first axis of `LinkEquations.rows`. 0 to 2 are the rotation, and 3 to 5 the translation. The four
from `SHARED` on are the light's three powers and the log focal length, which all keyframes share."""


@dataclass(frozen=True, eq=False)
class LinkEquations:
    """The linearised equations of one link."""

    rows: Rows
    """The whitened Jacobian by 12 unknowns and then the residual, for each node's x, y and brightness."""
    unexplained: Plane
    """The local RMS of the flow that the rigid scene does not explain, in pixels."""


def linearise_link(
    structure: Structure,
    keyframe: int,
    motion: RigidMotion,
    link: Link,
    exposure: float = 0,
    normals: Vectors | None = None,
) -> LinkEquations:
    """Return the whitened Jacobian and residuals of a link from this keyframe.

    `motion` and `exposure` are the other frame's pose and log exposure relative to the keyframe. Without the keyframe's
    `normals`, brightness is left out.
    """
    lens, rays, motion, shape = (
        structure.lens,
        structure.rays,
        motion.astype(np.float32),
        structure.log_depths.shape[1:],
    )
    depth = np.exp(structure.log_depths[keyframe].ravel())
    local = motion[:3, :3] @ (rays * depth) + motion[:3, 3:]
    inverse_depth = 1 / np.maximum(local[2], 0.1 * depth)
    x, y = local[:2] * inverse_depth
    rows = np.zeros((13, 3, len(x)), np.float32)  # at first, derivatives of x / z, y / z and log z
    rows[0], rows[1] = (-x * y, -1 - y * y, y), (1 + x * x, x * y, -x)
    rows[2, :2], rows[3, 0], rows[4, 1], rows[5] = (
        (-y, x),
        inverse_depth,
        inverse_depth,
        (-x * inverse_depth, -y * inverse_depth, inverse_depth),
    )
    rows[DEPTH] = -np.tensordot(motion[:3, 3], rows[3:6], 1)
    if normals is None:
        rows[:, 2] = 0
    else:
        _fill_brightness_rows(
            rows,
            structure,
            link,
            np.array([x, y, np.ones_like(x)]),
            -np.log(inverse_depth * depth),
            exposure,
            normals,
            motion,
        )
    # A lens's own shading can mimic any focal length, so brightness says nothing of it.
    rows[SHARED + FOCAL, :2] = (x, y) - (rows[3:6, :2] * (motion[:3, :2] @ (rays[:2] * depth))[:, None]).sum(0)
    rows[RESIDUAL, :2] = rays[:2] - (x, y)
    rows[:, :2] *= np.array([[lens.fx], [lens.fy]], np.float32)
    rows[RESIDUAL, :2] += link.flow.reshape(-1, 2).T
    return LinkEquations(rows, np.sqrt(_whiten_flow_rows(rows, link)).reshape(shape))


def _fill_brightness_rows(
    rows: Rows,
    structure: Structure,
    link: Link,
    target_rays: Vectors,
    log_depth_change: PerNode,
    exposure: float,
    normals: Vectors,
    motion: RigidMotion,
) -> None:
    """Convert the equations of log z into whitened equations of log brightness, in place."""
    options = SHAPE.noise
    (falloff, vignette, facing, _), rays = structure.shared.astype(np.float32), structure.rays
    source_norm, target_norm = np.linalg.norm(rays, axis=0), np.linalg.norm(target_rays, axis=0)
    off_axis_change = np.log(target_norm / source_norm)
    log_distance_change = log_depth_change + off_axis_change
    before, after = (
        np.abs((normals * rays).sum(0)) / source_norm,
        np.abs((motion[:3, :3] @ normals * target_rays).sum(0)) / target_norm,
    )
    incidence_change = np.log((after + options.ambient_light) / (before + options.ambient_light))
    rows[:, 2] = -falloff * rows[:, 2] - (falloff + vignette) / target_norm**2 * (rows[:, :2] * target_rays[:2]).sum(1)
    rows[EXPOSURE, 2], rows[SHARED + FALLOFF, 2] = 1, -log_distance_change
    rows[SHARED + VIGNETTE, 2], rows[SHARED + FACING, 2] = -off_axis_change, incidence_change
    residual = link.log_brightness_ratio.ravel() - (
        exposure - falloff * log_distance_change - vignette * off_axis_change + facing * incidence_change
    )
    is_known, residual = np.isfinite(residual), np.nan_to_num(residual)
    noise = (
        _average_locally(residual**2, is_known.astype(np.float32), link.confidence.shape)
        + options.min_log_brightness_std**2
    )
    rows[RESIDUAL, 2] = residual
    rows[:, 2] *= is_known / np.sqrt(
        options.correlated_nodes * (noise + (options.light_error_fraction * log_distance_change) ** 2) + 4 * residual**2
    )


def _whiten_flow_rows(rows: Rows, link: Link) -> PerNode:
    """Whiten the flow's equations in place, by the covariance of the match plus that of the deformation.

    Return the deformation's local variance, in pixels squared.
    """
    (dx, dy), (xx, xy, yy) = rows[RESIDUAL, :2], link.precision.reshape(-1, 3).T
    trace, determinant = xx + yy, (xx * yy - xy * xy).clip(0)
    squares = (xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy).clip(0) / (trace + 1e-9)
    deformation = _average_locally(squares, _saturate_precision(trace), link.confidence.shape)
    noise = SHAPE.noise.correlated_nodes * (deformation + SHAPE.noise.min_flow_std_px**2) + squares
    scale = 1 / (1 + noise * trace + noise**2 * determinant)
    xx, xy, yy = (xx + noise * determinant).clip(0) * scale, xy * scale, (yy + noise * determinant) * scale
    first = np.sqrt(xx + 1e-9)
    rows[:, 0] = first * rows[:, 0] + xy / first * rows[:, 1]
    rows[:, 1] *= np.sqrt((yy - (xy / first) ** 2).clip(0))
    return deformation


def estimate_match_variance(link: Link) -> Plane:
    """Return the square of `LinkEquations.unexplained` that the match's own noise would cause, by its precision."""
    trace = (link.precision[..., 0] + link.precision[..., 2]).ravel()
    return _average_locally(1 / (trace + 1e-3), _saturate_precision(trace), link.confidence.shape).reshape(
        link.confidence.shape
    )


def _saturate_precision(trace: PerNode) -> PerNode:
    return trace / (1 + 0.1 * trace)


def _average_locally(squares: PerNode, weights: PerNode, shape: tuple[int, ...]) -> PerNode:
    """Return a robust local mean of squared residuals, which falls back on the whole link's where weights are low."""
    if not (known := weights > 0.05).any():
        return np.ones_like(squares)
    typical, fallback = median(squares[known][::3]) + 1e-6, 0.3 * weights.mean()
    total, total_weight = (
        gaussian_blur(each.reshape(shape), SHAPE.noise.local_sigma_nodes).ravel()
        for each in (np.minimum(squares, 100 * typical) * weights, weights)
    )
    return (total + 2 * typical * fallback) / (total_weight + fallback)
