"""EWA projection with harmonics, forward and backward. `cpu.project` has the same algebra.

Lanes past the last Gaussian repeat it, and write the same values to the same place.
"""

import triton
import triton.language as tl

from endo4d.backends.triton.columns import (
    ABS_X,
    BLUR,
    COLOR,
    COLUMN_COUNT,
    D_RED,
    FIRST_COLUMN,
    FIRST_ROW,
    KU,
    KV,
    LENS,
    LIMITS,
    LN2,
    LOG2_MIN_ALPHA,
    MEAN,
    NEAR,
    OPACITY,
    PEAK,
    POSITION,
    REACH,
    RED,
    ROTATION,
    ROW,
    SCALE,
    SIZE,
    SLOPE,
    SUM,
    TILE,
    U_TO_PIXELS,
    USED,
    WHITEN,
    WIDEST_AT,
    X,
    Y,
    Z,
)
from endo4d.backends.triton.launch import kernel
from endo4d.backends.triton.shade import shade, shade_backward
from endo4d.backends.triton.triples import cross, dot, load3, mix, rotate, times


@triton.jit
def _footprint(row: tl.tensor, view: tl.tensor) -> tuple:
    """Everything that both passes need. The 2D covariance is BLUR plus the Gram matrix of `a` and `b`."""
    right, down, ahead = load3(view), load3(view + 3), load3(view + 6)
    offset = mix(load3(row + MEAN), 1.0, load3(view + POSITION), -1.0)
    z = dot(offset, ahead)
    near = 1.0 / z
    tx, ty = dot(offset, right) * near, dot(offset, down) * near
    held_x = tl.minimum(tl.maximum(tx, tl.load(view + LIMITS)), tl.load(view + LIMITS + 1))
    held_y = tl.minimum(tl.maximum(ty, tl.load(view + LIMITS + 2)), tl.load(view + LIMITS + 3))
    zoom_x, zoom_y = near * tl.load(view + LENS), near * tl.load(view + LENS + 1)

    w, axis = tl.load(row + ROTATION), load3(row + ROTATION + 1)
    shrink = tl.rsqrt(w * w + dot(axis, axis))
    w, axis = w * shrink, times(axis, (shrink, shrink, shrink))
    logs = load3(row + SCALE)
    scale = tl.exp(logs[0]), tl.exp(logs[1]), tl.exp(logs[2])
    local_x = rotate(-w, axis, mix(right, zoom_x, ahead, -zoom_x * held_x))
    local_y = rotate(-w, axis, mix(down, zoom_y, ahead, -zoom_y * held_y))
    a, b = times(local_x, scale), times(local_y, scale)

    var_y = dot(b, b) + BLUR
    slope = dot(a, b) / var_y
    rest = mix(a, 1.0, b, -slope)
    var_u = dot(rest, rest) + (slope * slope + 1.0) * BLUR
    place, turn = (offset, z, near, tx, ty, held_x, held_y), (w, axis, shrink, scale)
    return place, turn, (local_x, local_y, a, b, rest), (slope, var_u, var_y)


@triton.jit
def _tiles_along(centre: tl.tensor, radius: tl.tensor, size: tl.tensor) -> tuple:
    """The first tile and the count of tiles."""
    low, high = tl.maximum(tl.ceil(centre - radius), 0.0), tl.minimum(tl.floor(centre + radius), size - 1.0)
    first = tl.floor(low * (1 / TILE))
    return first, tl.where(low <= high, tl.floor(high * (1 / TILE)) + 1.0 - first, 0.0)


@kernel
def project(
    rows: tl.tensor,
    harmonics: tl.tensor,
    forms: tl.tensor,
    view: tl.tensor,
    splats: tl.tensor,
    depths: tl.tensor,
    tile_counts: tl.tensor,
    count: int,
    BLOCK: tl.constexpr,
    HARMONICS: tl.constexpr,
) -> None:
    """A Gaussian that is not drawn touches no tile."""
    index = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    row, splat = rows + index * ROW, splats + index * ROW
    place, _, _, spread = _footprint(row, view)
    offset, z, _, tx, ty, _, _ = place
    slope, var_u, var_y = spread
    color = load3(row + COLOR)
    if HARMONICS > 0:
        color = shade(color, offset, harmonics, forms, index, HARMONICS)
    x = tx * tl.load(view + LENS) + tl.load(view + LENS + 2)
    y = ty * tl.load(view + LENS + 1) + tl.load(view + LENS + 3)
    peak = -tl.log2(tl.exp(-tl.load(row + OPACITY)) + 1.0)
    reach = peak - LOG2_MIN_ALPHA
    sigmas = tl.sqrt(tl.maximum(reach, 0.0)) * (1 / WHITEN)
    sigma_x, sigma_y, sigma_u = tl.sqrt(var_u + slope * slope * var_y), tl.sqrt(var_y), tl.sqrt(var_u)
    first_column, column_count = _tiles_along(x, sigmas * sigma_x, tl.load(view + SIZE))
    first_row, row_count = _tiles_along(y, sigmas * sigma_y, tl.load(view + SIZE + 1))

    poison = (x + y + z + sigma_x + sigma_y + color[0] + color[1] + color[2]) * 0.0  # NaN if any is not finite
    for column in tl.static_range(USED):
        poison += tl.load(row + column) * 0.0
    drawn = (poison == 0.0) & (z > NEAR) & (reach > 0.0)
    tl.store(tile_counts + index, tl.where(drawn, column_count * row_count, 0.0).to(tl.int32))
    tl.store(depths + index, tl.where(drawn, z, 0.0))
    tl.store(splat + X, x)
    tl.store(splat + Y, y)
    tl.store(splat + SLOPE, slope)
    tl.store(splat + KU, 1.0 / sigma_u * WHITEN)
    tl.store(splat + KV, 1.0 / sigma_y * WHITEN)
    tl.store(splat + PEAK, peak)
    for channel in tl.static_range(3):
        tl.store(splat + RED + channel, color[channel])
    tl.store(splat + Z, z)
    tl.store(splat + REACH, reach)
    tl.store(splat + WIDEST_AT, sigmas * slope * var_y / sigma_x)
    tl.store(splat + U_TO_PIXELS, sigma_u * (1 / WHITEN))
    tl.store(splat + FIRST_COLUMN, first_column)
    tl.store(splat + FIRST_ROW, first_row)
    tl.store(splat + COLUMN_COUNT, column_count)


@kernel
def project_backward(
    rows: tl.tensor,
    harmonics: tl.tensor,
    forms: tl.tensor,
    view: tl.tensor,
    splats: tl.tensor,
    tile_counts: tl.tensor,
    needed: tl.tensor,
    moments: tl.tensor,
    gradient: tl.tensor,
    d_harmonics: tl.tensor,
    usage: tl.tensor,
    capacity: int,
    count: int,
    BLOCK: tl.constexpr,
    HARMONICS: tl.constexpr,
) -> None:
    """An image that `needed` more pairs than it had `capacity` for lacks splats, so nothing is learnt from it."""
    index = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    row, sums, out = rows + index * ROW, moments + index * ROW, gradient + index * ROW
    drawn = (tl.load(tile_counts + index) > 0) & (tl.load(needed) <= capacity)
    place, turn, axes, spread = _footprint(row, view)
    offset, _, near, tx, ty, held_x, held_y = place
    w, axis, shrink, scale = turn
    local_x, local_y, a, b, rest = axes
    slope, var_u, var_y = spread
    sum_1, sum_u, sum_v = load3(sums + SUM)
    sum_uu, sum_uv, sum_vv = load3(sums + SUM + 3)

    ku, kv = tl.rsqrt(var_u) * WHITEN, tl.rsqrt(var_y) * WHITEN
    d_x = sum_u * ku * (2 * LN2)
    d_y = sum_v * kv * (2 * LN2) - slope * d_x
    d_var_u, d_var_y = sum_uu * LN2 / var_u, sum_vv * LN2 / var_y
    d_cross = sum_uv * (2 * LN2) * ku / (kv * var_y)
    d_a = mix(rest, d_var_u * 2.0, b, d_cross)
    d_b = mix(rest, d_cross - d_var_u * slope * 2.0, b, d_var_y * 2.0 - d_cross * slope)
    d_scale = mix(times(d_a, a), 1.0, times(d_b, b), 1.0)

    d_local_x, d_local_y = times(d_a, scale), times(d_b, scale)
    torque = mix(cross(d_local_x, local_x), shrink * 2.0, cross(d_local_y, local_y), shrink * 2.0)
    d_axis = mix(torque, w, cross(axis, torque), 1.0)

    right, down, ahead = load3(view), load3(view + 3), load3(view + 6)
    local_ahead = rotate(-w, axis, ahead)
    d_tx = (d_x - tl.where(tx == held_x, dot(d_local_x, local_ahead) * near, 0.0)) * tl.load(view + LENS)
    d_ty = (d_y - tl.where(ty == held_y, dot(d_local_y, local_ahead) * near, 0.0)) * tl.load(view + LENS + 1)
    d_z = tl.load(sums + D_RED + 3) - (d_tx * tx + d_ty * ty + d_scale[0] + d_scale[1] + d_scale[2]) * near
    d_mean = mix(mix(right, d_tx, down, d_ty), near, ahead, d_z)

    tl.store(out + OPACITY, tl.where(drawn, sum_1 / (tl.exp(tl.load(row + OPACITY)) + 1.0), 0.0))
    tl.store(out + ROTATION, tl.where(drawn, -dot(axis, torque), 0.0))
    for k in tl.static_range(3):
        tl.store(out + SCALE + k, tl.where(drawn, d_scale[k], 0.0))
        tl.store(out + ROTATION + 1 + k, tl.where(drawn, d_axis[k], 0.0))
    for spare in tl.static_range(USED, ROW):
        tl.store(out + spare, 0.0)
    abs_x, abs_y, area = load3(sums + ABS_X)
    widest = tl.maximum(abs_x * tl.load(view + SIZE), abs_y * tl.load(view + SIZE + 1))
    tl.store(usage + index, tl.where(drawn, widest * ku * LN2, 0.0))
    tl.store(usage + count + index, tl.where(drawn, area, 0.0))

    color, up = load3(splats + index * ROW + RED), load3(sums + D_RED)
    d_color = times(up, (color[0] >= 0.0, color[1] >= 0.0, color[2] >= 0.0))
    if HARMONICS > 0:
        by_way = shade_backward(d_color, offset, harmonics, forms, d_harmonics, index, drawn, HARMONICS)
        d_mean = mix(d_mean, 1.0, by_way, 1.0)
    for k in tl.static_range(3):
        tl.store(out + COLOR + k, tl.where(drawn, d_color[k], 0.0))
        tl.store(out + MEAN + k, tl.where(drawn, d_mean[k], 0.0))
