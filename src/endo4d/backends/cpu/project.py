"""The CPU renderer's first stage: EWA projection of Gaussians to splats, 16 at a time, forward and backward.

A Gaussian and a splat are each a row of 16 floats, and `view` is the packed camera. At (dx, dy) from its centre, a
splat's alpha is 2 ** (PEAK - u**2 - v**2), with u = KU * (dx - SHEAR * dy) and v = KV * dy. The backward pass is given
moments: the sums over a splat's pixels of dL/d(log alpha) times 1, u, v and their products.
"""

from math import sqrt as scalar_sqrt

import numpy as np
from jaxtyping import Float32, Int32

from endo4d.backends import gaussians as spec
from endo4d.backends import splat_layout as layout
from endo4d.backends.cpu.simd.functions import LN2, LOG2E, clamp, exp, get, log2, put, read_columns, write_columns
from endo4d.backends.cpu.simd.launch import aligned_zeros, split_range
from endo4d.backends.cpu.simd.memory import load, store_partial, transpose
from endo4d.backends.cpu.simd.vector import LANES, Vec, broadcast, floor, if_less, maximum, sqrt
from endo4d.compiling import inline, kernel

Triple = tuple[Vec, Vec, Vec]
View = Float32[np.ndarray, "22"]

_COLOR, _MEAN, _SCALE, _ROTATION = (part.start for part in (spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION))
_POSITION, _LIMITS = spec.VIEW_POSITION, spec.VIEW_LIMITS
_FX, _FY, _CX, _CY, _WIDTH, _HEIGHT = range(spec.VIEW_LENS, spec.VIEW_LIMITS)
_WHITEN = scalar_sqrt(LOG2E / 2)  # exp(-x**2 / 2) is 2 ** -(_WHITEN * x)**2


@inline
def _dot(a: Triple, b: Triple) -> Vec:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _multiply(a: Triple, b: Triple) -> Triple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def _combine(a: Triple, p: Vec, b: Triple, q: Vec) -> Triple:
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@inline
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _rotate(w: Vec, axis: Triple, v: Triple) -> Triple:
    """Rotate `v` by the unit quaternion (w, axis)."""
    crossed = _cross(axis, v)
    displacement = _combine(crossed, w + w, _cross(axis, crossed), broadcast(2.0))
    return v[0] + displacement[0], v[1] + displacement[1], v[2] + displacement[2]


@inline
def _load_camera_axis(view: View, axis: int) -> Triple:
    return broadcast(view[3 * axis]), broadcast(view[3 * axis + 1]), broadcast(view[3 * axis + 2])


@inline
def _compute_footprint(columns: np.ndarray, view: View) -> tuple:
    """Return the terms of the projection that both passes need, for 16 Gaussians whose rows are transposed.

    The 2D covariance is BLUR plus the Gram matrix of `a` and `b`. It is returned in factored form: the regression of x
    on y (`shear`), the variance of x given y (`var_u`), and the variance of y. (tx, ty) is (x / z, y / z).
    """
    right, down, forward = _load_camera_axis(view, 0), _load_camera_axis(view, 1), _load_camera_axis(view, 2)
    offset = (
        get(columns, _MEAN) - view[_POSITION],
        get(columns, _MEAN + 1) - view[_POSITION + 1],
        get(columns, _MEAN + 2) - view[_POSITION + 2],
    )
    z = _dot(offset, forward)
    inverse_z = 1.0 / z
    tx, ty = _dot(offset, right) * inverse_z, _dot(offset, down) * inverse_z
    clamped_x = clamp(tx, broadcast(view[_LIMITS]), broadcast(view[_LIMITS + 1]))
    clamped_y = clamp(ty, broadcast(view[_LIMITS + 2]), broadcast(view[_LIMITS + 3]))
    fx_over_z, fy_over_z = inverse_z * view[_FX], inverse_z * view[_FY]

    w, axis = (
        get(columns, _ROTATION),
        (get(columns, _ROTATION + 1), get(columns, _ROTATION + 2), get(columns, _ROTATION + 3)),
    )
    inverse_norm = 1.0 / sqrt(w * w + _dot(axis, axis))
    w, axis = w * inverse_norm, _multiply(axis, (inverse_norm, inverse_norm, inverse_norm))
    scale = exp(get(columns, _SCALE)), exp(get(columns, _SCALE + 1)), exp(get(columns, _SCALE + 2))
    # The Jacobian's two rows, in the Gaussian's own axes.
    local_x = _rotate(-w, axis, _combine(right, fx_over_z, forward, -fx_over_z * clamped_x))
    local_y = _rotate(-w, axis, _combine(down, fy_over_z, forward, -fy_over_z * clamped_y))
    a, b = _multiply(local_x, scale), _multiply(local_y, scale)

    var_y = _dot(b, b) + spec.BLUR
    shear = _dot(a, b) / var_y
    sheared_a = _combine(a, broadcast(1.0), b, -shear)
    var_u = _dot(sheared_a, sheared_a) + (shear * shear + 1.0) * spec.BLUR  # a sum of squares: no cancellation
    return (
        (z, inverse_z, tx, ty, clamped_x, clamped_y),
        (w, axis, inverse_norm, scale),
        (a, b, sheared_a),
        (shear, var_u, var_y),
    )


@kernel
def project(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    view: View,
    splats: Float32[np.ndarray, "n 16"],
    boxes: Float32[np.ndarray, "5 n"],
) -> None:
    """Fill `splats` and their bounding `boxes` in tiles. A Gaussian that is not drawn gets an empty box."""
    count = len(rows)
    columns, out = aligned_zeros(LANES * LANES), aligned_zeros(LANES * LANES)
    start, stop = split_range(part, parts, count, LANES)
    for first in range(start, stop, LANES):
        read_columns(columns, rows, first)
        (z, _, tx, ty, _, _), _, _, (shear, var_u, var_y) = _compute_footprint(columns, view)
        x, y = tx * view[_FX] + view[_CX], ty * view[_FY] + view[_CY]
        peak = -log2(exp(-get(columns, spec.OPACITY)) + 1.0)
        radius_sq = peak - layout.LOG2_MIN_ALPHA
        sigmas = sqrt(maximum(radius_sq, 0.0)) * (1 / _WHITEN)
        sigma_x, sigma_y, sigma_u = sqrt(var_u + shear * shear * var_y), sqrt(var_y), sqrt(var_u)
        put(out, layout.X, x)
        put(out, layout.Y, y)
        put(out, layout.SHEAR, shear)
        put(out, layout.KU, _WHITEN / sigma_u)
        put(out, layout.KV, _WHITEN / sigma_y)
        put(out, layout.PEAK, peak)
        for channel in range(3):
            put(out, layout.RED + channel, maximum(get(columns, _COLOR + channel), 0.0))
        put(out, layout.Z, z)
        put(out, layout.RADIUS_SQ, radius_sq)
        put(out, layout.RIGHTMOST_DY, sigmas * shear * var_y / sigma_x)
        put(out, layout.U_TO_PIXELS, sigma_u * (1 / _WHITEN))
        write_columns(splats, first, out)

        nan_probe = (x + y + z + sigma_x + sigma_y) * 0.0  # NaN where anything is not finite
        for column in range(spec.USED_COLUMNS):
            nan_probe += get(columns, column) * 0.0
        drawn = if_less(nan_probe, 1.0, if_less(spec.NEAR, z, if_less(0.0, radius_sq, 1.0, 0.0), 0.0), 0.0)
        for side, centre, radius, size in (
            (layout.LEFT, x, sigmas * sigma_x, view[_WIDTH]),
            (layout.TOP, y, sigmas * sigma_y, view[_HEIGHT]),
        ):
            low = clamp(-floor(radius - centre), broadcast(0.0), broadcast(size))
            high = clamp(floor(centre + radius), broadcast(-1.0), broadcast(size) - 1.0)
            drawn = if_less(high, low, 0.0, drawn)
            store_partial(boxes, side * count + first, count - first, floor(low * (1 / layout.TILE)))
            store_partial(
                boxes, (side + 1) * count + first, count - first, (floor(high * (1 / layout.TILE)) + 1.0) * drawn
            )
        store_partial(boxes, layout.ORDER * count + first, count - first, z)


@kernel
def project_backward(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    view: View,
    first_pair: Int32[np.ndarray, " n+1"],
    pair_moments: Float32[np.ndarray, "pair 16"],
    gradient: Float32[np.ndarray, "n 16"],
    usage: Float32[np.ndarray, "2 n"],
) -> None:
    """Sum each Gaussian's moments over its tiles, backpropagate them to its row of `gradient`, and fill `usage`."""
    count = len(rows)
    columns, moments, out = aligned_zeros(LANES * LANES), aligned_zeros(LANES * LANES), aligned_zeros(LANES * LANES)
    right, down, forward = _load_camera_axis(view, 0), _load_camera_axis(view, 1), _load_camera_axis(view, 2)
    start, stop = split_range(part, parts, count, LANES)
    for first in range(start, stop, LANES):
        for lane in range(min(LANES, count - first)):
            summed = broadcast(0.0)
            for pair in range(first_pair[first + lane], first_pair[first + lane + 1]):
                summed += load(pair_moments, pair * LANES)
            put(moments, lane, summed)
        transpose(moments)
        read_columns(columns, rows, first)
        position, (w, axis, inverse_norm, scale), (a, b, sheared_a), (shear, var_u, var_y) = _compute_footprint(
            columns, view
        )
        _, inverse_z, tx, ty, clamped_x, clamped_y = position

        ku, kv = _WHITEN / sqrt(var_u), _WHITEN / sqrt(var_y)
        d_x = get(moments, layout.SUM_U) * ku * (2 * LN2)
        d_y = get(moments, layout.SUM_V) * kv * (2 * LN2) - shear * d_x
        d_var_u, d_var_y = get(moments, layout.SUM_UU) * LN2 / var_u, get(moments, layout.SUM_VV) * LN2 / var_y
        d_cross = get(moments, layout.SUM_UV) * (2 * LN2) * ku / (kv * var_y)
        d_a = _combine(sheared_a, d_var_u * 2.0, b, d_cross)
        d_b = _combine(sheared_a, d_cross - d_var_u * shear * 2.0, b, d_var_y * 2.0 - d_cross * shear)
        for k in range(3):
            put(out, _SCALE + k, d_a[k] * a[k] + d_b[k] * b[k])

        # A small rotation of the Gaussian about its own axes rotates the Jacobian's rows the other way.
        d_local_x, d_local_y = _multiply(d_a, scale), _multiply(d_b, scale)
        inverse_scale = 1.0 / scale[0], 1.0 / scale[1], 1.0 / scale[2]
        twice = inverse_norm * 2.0
        torque = _combine(
            _cross(d_local_x, _multiply(a, inverse_scale)), twice, _cross(d_local_y, _multiply(b, inverse_scale)), twice
        )
        d_axis = _combine(torque, w, _cross(axis, torque), broadcast(1.0))
        put(out, _ROTATION, -_dot(axis, torque))
        for k in range(3):
            put(out, _ROTATION + 1 + k, d_axis[k])

        local_forward = _rotate(-w, axis, forward)
        d_clamped_x, d_clamped_y = (
            -_dot(d_local_x, local_forward) * inverse_z,
            -_dot(d_local_y, local_forward) * inverse_z,
        )
        d_tx = (d_x + if_less(0.0, (tx - clamped_x) * (tx - clamped_x), 0.0, d_clamped_x)) * view[_FX]
        d_ty = (d_y + if_less(0.0, (ty - clamped_y) * (ty - clamped_y), 0.0, d_clamped_y)) * view[_FY]
        d_z = get(moments, layout.D_Z) - (d_tx * tx + d_ty * ty + _dot(d_a, a) + _dot(d_b, b)) * inverse_z
        d_mean = _combine(_combine(right, d_tx, down, d_ty), inverse_z, forward, d_z)
        for k in range(3):
            put(out, _MEAN + k, d_mean[k])
            put(out, _COLOR + k, if_less(get(columns, _COLOR + k), 0.0, 0.0, get(moments, layout.D_RED + k)))
        put(out, spec.OPACITY, get(moments, layout.SUM) / (exp(get(columns, spec.OPACITY)) + 1.0))
        for spare in range(spec.USED_COLUMNS, LANES):
            put(out, spare, broadcast(0.0))

        write_columns(gradient, first, out)
        absgrad = maximum(get(moments, layout.ABS_X) * view[_WIDTH], get(moments, layout.ABS_Y) * view[_HEIGHT])
        store_partial(usage, spec.ABSGRAD * count + first, count - first, maximum(absgrad * ku * LN2, 0.0))
        store_partial(usage, spec.AREA * count + first, count - first, get(moments, layout.AREA))
        for i in range(first, min(first + LANES, count)):
            if first_pair[i] == first_pair[i + 1]:  # not drawn, and perhaps not finite
                put(gradient, i, broadcast(0.0))
