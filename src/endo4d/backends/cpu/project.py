"""EWA projection of 16 Gaussians at a time, forward and backward."""

from math import sqrt as scalar_sqrt

import numpy as np
from jaxtyping import Float32, Int32

from endo4d.backends import gaussians as spec
from endo4d.backends import splat_layout as at
from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import LN2, LOG2E, clamp, exp, get, log2, put, read_columns, write_columns
from endo4d.backends.cpu.simd.launch import scratch, share
from endo4d.backends.cpu.simd.memory import load, store_some, transpose
from endo4d.backends.cpu.simd.vector import LANES, Vec, floor, if_less, maximum, spread, sqrt

Triple = tuple[Vec, Vec, Vec]
View = Float32[np.ndarray, "22"]

_COLOR, _MEAN, _SCALE, _ROTATION = (part.start for part in (spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION))
_POSITION, _LIMITS = spec.VIEW_POSITION, spec.VIEW_LIMITS
_FX, _FY, _CX, _CY, _WIDTH, _HEIGHT = range(spec.VIEW_LENS, spec.VIEW_LIMITS)
_WHITEN = scalar_sqrt(LOG2E / 2)


@inline
def _dot(a: Triple, b: Triple) -> Vec:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _times(a: Triple, b: Triple) -> Triple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def _mix(a: Triple, p: Vec, b: Triple, q: Vec) -> Triple:
    return a[0] * p + b[0] * q, a[1] * p + b[1] * q, a[2] * p + b[2] * q


@inline
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _rotate(w: Vec, axis: Triple, v: Triple) -> Triple:
    """By the unit quaternion (w, axis)."""
    once = _cross(axis, v)
    turn = _mix(once, w + w, _cross(axis, once), spread(2.0))
    return v[0] + turn[0], v[1] + turn[1], v[2] + turn[2]


@inline
def _camera_axis(view: View, axis: int) -> Triple:
    return spread(view[3 * axis]), spread(view[3 * axis + 1]), spread(view[3 * axis + 2])


@inline
def _footprint(columns: np.ndarray, view: View) -> tuple:
    """Everything that both passes need. The 2D covariance is BLUR plus the Gram matrix of `a` and `b`."""
    right, down, ahead = _camera_axis(view, 0), _camera_axis(view, 1), _camera_axis(view, 2)
    offset = (
        get(columns, _MEAN) - view[_POSITION],
        get(columns, _MEAN + 1) - view[_POSITION + 1],
        get(columns, _MEAN + 2) - view[_POSITION + 2],
    )
    z = _dot(offset, ahead)
    near = 1.0 / z
    tx, ty = _dot(offset, right) * near, _dot(offset, down) * near
    held_x = clamp(tx, spread(view[_LIMITS]), spread(view[_LIMITS + 1]))
    held_y = clamp(ty, spread(view[_LIMITS + 2]), spread(view[_LIMITS + 3]))
    zoom_x, zoom_y = near * view[_FX], near * view[_FY]

    w, axis = (
        get(columns, _ROTATION),
        (get(columns, _ROTATION + 1), get(columns, _ROTATION + 2), get(columns, _ROTATION + 3)),
    )
    shrink = 1.0 / sqrt(w * w + _dot(axis, axis))
    w, axis = w * shrink, _times(axis, (shrink, shrink, shrink))
    scale = exp(get(columns, _SCALE)), exp(get(columns, _SCALE + 1)), exp(get(columns, _SCALE + 2))
    # The Jacobian's two rows, in the Gaussian's own axes.
    local_x = _rotate(-w, axis, _mix(right, zoom_x, ahead, -zoom_x * held_x))
    local_y = _rotate(-w, axis, _mix(down, zoom_y, ahead, -zoom_y * held_y))
    a, b = _times(local_x, scale), _times(local_y, scale)

    var_y = _dot(b, b) + spec.BLUR
    slope = _dot(a, b) / var_y
    rest = _mix(a, spread(1.0), b, -slope)
    var_u = _dot(rest, rest) + (slope * slope + 1.0) * spec.BLUR  # a sum of squares: no cancellation
    return (z, near, tx, ty, held_x, held_y), (w, axis, shrink, scale), (a, b, rest), (slope, var_u, var_y)


@kernel
def project(
    part: int,
    parts: int,
    rows: Float32[np.ndarray, "n 16"],
    view: View,
    splats: Float32[np.ndarray, "n 16"],
    boxes: Float32[np.ndarray, "5 n"],
) -> None:
    """Fill `splats` and `boxes`. A Gaussian that is not drawn gets an empty box."""
    count = len(rows)
    columns, out = scratch(LANES * LANES), scratch(LANES * LANES)
    start, stop = share(part, parts, count, LANES)
    for first in range(start, stop, LANES):
        read_columns(columns, rows, first)
        (z, _, tx, ty, _, _), _, _, (slope, var_u, var_y) = _footprint(columns, view)
        x, y = tx * view[_FX] + view[_CX], ty * view[_FY] + view[_CY]
        peak = -log2(exp(-get(columns, spec.OPACITY)) + 1.0)
        reach = peak - at.LOG2_MIN_ALPHA
        sigmas = sqrt(maximum(reach, 0.0)) * (1 / _WHITEN)
        sigma_x, sigma_y, sigma_u = sqrt(var_u + slope * slope * var_y), sqrt(var_y), sqrt(var_u)
        put(out, at.X, x)
        put(out, at.Y, y)
        put(out, at.SLOPE, slope)
        put(out, at.KU, _WHITEN / sigma_u)
        put(out, at.KV, _WHITEN / sigma_y)
        put(out, at.PEAK, peak)
        for channel in range(3):
            put(out, at.RED + channel, maximum(get(columns, _COLOR + channel), 0.0))
        put(out, at.Z, z)
        put(out, at.REACH, reach)
        put(out, at.WIDEST_AT, sigmas * slope * var_y / sigma_x)
        put(out, at.U_TO_PIXELS, sigma_u * (1 / _WHITEN))
        write_columns(splats, first, out)

        poison = (x + y + z + sigma_x + sigma_y) * 0.0  # NaN where anything is not finite
        for column in range(spec.USED_COLUMNS):
            poison += get(columns, column) * 0.0
        drawn = if_less(poison, 1.0, if_less(spec.NEAR, z, if_less(0.0, reach, 1.0, 0.0), 0.0), 0.0)
        for side, centre, radius, size in (
            (at.LEFT, x, sigmas * sigma_x, view[_WIDTH]),
            (at.TOP, y, sigmas * sigma_y, view[_HEIGHT]),
        ):
            low = clamp(-floor(radius - centre), spread(0.0), spread(size))
            high = clamp(floor(centre + radius), spread(-1.0), spread(size) - 1.0)
            drawn = if_less(high, low, 0.0, drawn)
            store_some(boxes, side * count + first, count - first, floor(low * (1 / at.TILE)))
            store_some(boxes, (side + 1) * count + first, count - first, (floor(high * (1 / at.TILE)) + 1.0) * drawn)
        store_some(boxes, at.ORDER * count + first, count - first, z)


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
    """Sum each Gaussian's moments over its tiles and carry them back to its row."""
    count = len(rows)
    columns, moments, out = scratch(LANES * LANES), scratch(LANES * LANES), scratch(LANES * LANES)
    right, down, ahead = _camera_axis(view, 0), _camera_axis(view, 1), _camera_axis(view, 2)
    start, stop = share(part, parts, count, LANES)
    for first in range(start, stop, LANES):
        for lane in range(min(LANES, count - first)):
            summed = spread(0.0)
            for pair in range(first_pair[first + lane], first_pair[first + lane + 1]):
                summed += load(pair_moments, pair * LANES)
            put(moments, lane, summed)
        transpose(moments)
        read_columns(columns, rows, first)
        place, (w, axis, shrink, scale), (a, b, rest), (slope, var_u, var_y) = _footprint(columns, view)
        _, near, tx, ty, held_x, held_y = place

        ku, kv = _WHITEN / sqrt(var_u), _WHITEN / sqrt(var_y)
        d_x = get(moments, at.SUM_U) * ku * (2 * LN2)
        d_y = get(moments, at.SUM_V) * kv * (2 * LN2) - slope * d_x
        d_var_u, d_var_y = get(moments, at.SUM_UU) * LN2 / var_u, get(moments, at.SUM_VV) * LN2 / var_y
        d_cross = get(moments, at.SUM_UV) * (2 * LN2) * ku / (kv * var_y)
        d_a = _mix(rest, d_var_u * 2.0, b, d_cross)
        d_b = _mix(rest, d_cross - d_var_u * slope * 2.0, b, d_var_y * 2.0 - d_cross * slope)
        for k in range(3):
            put(out, _SCALE + k, d_a[k] * a[k] + d_b[k] * b[k])

        # A small turn of the Gaussian about its own axes turns the Jacobian's rows the other way.
        d_local_x, d_local_y = _times(d_a, scale), _times(d_b, scale)
        unscale = 1.0 / scale[0], 1.0 / scale[1], 1.0 / scale[2]
        twice = shrink * 2.0
        torque = _mix(_cross(d_local_x, _times(a, unscale)), twice, _cross(d_local_y, _times(b, unscale)), twice)
        d_axis = _mix(torque, w, _cross(axis, torque), spread(1.0))
        put(out, _ROTATION, -_dot(axis, torque))
        for k in range(3):
            put(out, _ROTATION + 1 + k, d_axis[k])

        local_ahead = _rotate(-w, axis, ahead)
        d_held_x, d_held_y = -_dot(d_local_x, local_ahead) * near, -_dot(d_local_y, local_ahead) * near
        d_tx = (d_x + if_less(0.0, (tx - held_x) * (tx - held_x), 0.0, d_held_x)) * view[_FX]
        d_ty = (d_y + if_less(0.0, (ty - held_y) * (ty - held_y), 0.0, d_held_y)) * view[_FY]
        d_z = get(moments, at.D_Z) - (d_tx * tx + d_ty * ty + _dot(d_a, a) + _dot(d_b, b)) * near
        d_mean = _mix(_mix(right, d_tx, down, d_ty), near, ahead, d_z)
        for k in range(3):
            put(out, _MEAN + k, d_mean[k])
            put(out, _COLOR + k, if_less(get(columns, _COLOR + k), 0.0, 0.0, get(moments, at.D_RED + k)))
        put(out, spec.OPACITY, get(moments, at.SUM) / (exp(get(columns, spec.OPACITY)) + 1.0))
        for spare in range(spec.USED_COLUMNS, LANES):
            put(out, spare, spread(0.0))

        write_columns(gradient, first, out)
        widest = maximum(get(moments, at.ABS_X) * view[_WIDTH], get(moments, at.ABS_Y) * view[_HEIGHT])
        store_some(usage, spec.ABSGRAD * count + first, count - first, maximum(widest * ku * LN2, 0.0))
        store_some(usage, spec.AREA * count + first, count - first, get(moments, at.AREA))
        for i in range(first, min(first + LANES, count)):
            if first_pair[i] == first_pair[i + 1]:  # not drawn, and perhaps not finite
                put(gradient, i, spread(0.0))
