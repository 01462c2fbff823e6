"""The Triton renderer's first stage: EWA projection with view-dependent colour, forward and backward.

A Gaussian and a splat are each a row of 16 floats, and `view` is the packed camera. At (dx, dy) from its centre, a
splat's alpha is 2 ** (PEAK - u**2 - v**2), with u = KU * (dx - SHEAR * dy) and v = KV * dy. The backward pass is given
moments: the sums over a splat's pixels of dL/d(log alpha) times 1, u, v and their products. `cpu.project` has the same
algebra. Lanes past the last Gaussian repeat it, and write the same values to the same address.
"""

import triton
import triton.language as tl

from endo4d.backends.triton.constants import (
    ABS_X,
    BLUR,
    COLOR,
    COLUMN_COUNT,
    D_RED,
    FIRST_COLUMN,
    FIRST_ROW,
    KU,
    KV,
    LN2,
    LOG2_MIN_ALPHA,
    MEAN,
    NEAR,
    OPACITY,
    PEAK,
    RADIUS_SQ,
    RED,
    RIGHTMOST_DY,
    ROTATION,
    ROW_LENGTH,
    SCALE,
    SHEAR,
    SUM,
    TILE,
    U_TO_PIXELS,
    USED_COLUMNS,
    VIEW_LENS,
    VIEW_LIMITS,
    VIEW_POSITION,
    VIEW_SIZE,
    WHITEN,
    X,
    Y,
    Z,
)
from endo4d.backends.triton.launch import kernel
from endo4d.backends.triton.shade import shade, shade_backward
from endo4d.backends.triton.triples import combine, cross, dot, load3, multiply, rotate


@triton.jit
def _compute_footprint(row: tl.tensor, view: tl.tensor) -> tuple:
    """Return the terms of the projection that both passes need.

    The 2D covariance is BLUR plus the Gram matrix of `a` and `b`. It is returned in factored form: the regression of x
    on y (`shear`), the variance of x given y (`var_u`), and the variance of y. (tx, ty) is (x / z, y / z).
    """
    right, down, forward = load3(view), load3(view + 3), load3(view + 6)
    offset = combine(load3(row + MEAN), 1.0, load3(view + VIEW_POSITION), -1.0)
    z = dot(offset, forward)
    inverse_z = 1.0 / z
    tx, ty = dot(offset, right) * inverse_z, dot(offset, down) * inverse_z
    clamped_x = tl.minimum(tl.maximum(tx, tl.load(view + VIEW_LIMITS)), tl.load(view + VIEW_LIMITS + 1))
    clamped_y = tl.minimum(tl.maximum(ty, tl.load(view + VIEW_LIMITS + 2)), tl.load(view + VIEW_LIMITS + 3))
    fx_over_z, fy_over_z = inverse_z * tl.load(view + VIEW_LENS), inverse_z * tl.load(view + VIEW_LENS + 1)

    w, axis = tl.load(row + ROTATION), load3(row + ROTATION + 1)
    inverse_norm = tl.rsqrt(w * w + dot(axis, axis))
    w, axis = w * inverse_norm, multiply(axis, (inverse_norm, inverse_norm, inverse_norm))
    log_scale = load3(row + SCALE)
    scale = tl.exp(log_scale[0]), tl.exp(log_scale[1]), tl.exp(log_scale[2])
    local_x = rotate(-w, axis, combine(right, fx_over_z, forward, -fx_over_z * clamped_x))
    local_y = rotate(-w, axis, combine(down, fy_over_z, forward, -fy_over_z * clamped_y))
    a, b = multiply(local_x, scale), multiply(local_y, scale)

    var_y = dot(b, b) + BLUR
    shear = dot(a, b) / var_y
    sheared_a = combine(a, 1.0, b, -shear)
    var_u = dot(sheared_a, sheared_a) + (shear * shear + 1.0) * BLUR
    position, rotation = (offset, z, inverse_z, tx, ty, clamped_x, clamped_y), (w, axis, inverse_norm, scale)
    return position, rotation, (local_x, local_y, a, b, sheared_a), (shear, var_u, var_y)


@triton.jit
def _find_tile_range(centre: tl.tensor, radius: tl.tensor, size: tl.tensor) -> tuple:
    """Return the first tile that a splat covers along one axis, and the number of tiles that it covers."""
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
    """Write each Gaussian's splat, its depth and its number of tiles, which is 0 if it is not drawn."""
    index = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    row, splat = rows + index * ROW_LENGTH, splats + index * ROW_LENGTH
    position, _, _, covariance = _compute_footprint(row, view)
    offset, z, _, tx, ty, _, _ = position
    shear, var_u, var_y = covariance
    color = load3(row + COLOR)
    if HARMONICS > 0:
        color = shade(color, offset, harmonics, forms, index, HARMONICS)
    x = tx * tl.load(view + VIEW_LENS) + tl.load(view + VIEW_LENS + 2)
    y = ty * tl.load(view + VIEW_LENS + 1) + tl.load(view + VIEW_LENS + 3)
    peak = -tl.log2(tl.exp(-tl.load(row + OPACITY)) + 1.0)
    radius_sq = peak - LOG2_MIN_ALPHA
    sigmas = tl.sqrt(tl.maximum(radius_sq, 0.0)) * (1 / WHITEN)
    sigma_x, sigma_y, sigma_u = tl.sqrt(var_u + shear * shear * var_y), tl.sqrt(var_y), tl.sqrt(var_u)
    first_column, column_count = _find_tile_range(x, sigmas * sigma_x, tl.load(view + VIEW_SIZE))
    first_row, row_count = _find_tile_range(y, sigmas * sigma_y, tl.load(view + VIEW_SIZE + 1))

    nan_probe = (x + y + z + sigma_x + sigma_y + color[0] + color[1] + color[2]) * 0.0  # NaN if any is not finite
    for column in tl.static_range(USED_COLUMNS):
        nan_probe += tl.load(row + column) * 0.0
    drawn = (nan_probe == 0.0) & (z > NEAR) & (radius_sq > 0.0)
    tl.store(tile_counts + index, tl.where(drawn, column_count * row_count, 0.0).to(tl.int32))
    tl.store(depths + index, tl.where(drawn, z, 0.0))
    tl.store(splat + X, x)
    tl.store(splat + Y, y)
    tl.store(splat + SHEAR, shear)
    tl.store(splat + KU, 1.0 / sigma_u * WHITEN)
    tl.store(splat + KV, 1.0 / sigma_y * WHITEN)
    tl.store(splat + PEAK, peak)
    for channel in tl.static_range(3):
        tl.store(splat + RED + channel, color[channel])
    tl.store(splat + Z, z)
    tl.store(splat + RADIUS_SQ, radius_sq)
    tl.store(splat + RIGHTMOST_DY, sigmas * shear * var_y / sigma_x)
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
    """Backpropagate each splat's `moments` to its Gaussian's row and harmonics, and fill `usage`.

    An image that `needed` more (splat, tile) pairs than its `capacity` lacks splats, so all its gradients are zero.
    """
    index = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    row, sums, out = rows + index * ROW_LENGTH, moments + index * ROW_LENGTH, gradient + index * ROW_LENGTH
    drawn = (tl.load(tile_counts + index) > 0) & (tl.load(needed) <= capacity)
    position, rotation, axes, covariance = _compute_footprint(row, view)
    offset, _, inverse_z, tx, ty, clamped_x, clamped_y = position
    w, axis, inverse_norm, scale = rotation
    local_x, local_y, a, b, sheared_a = axes
    shear, var_u, var_y = covariance
    sum_1, sum_u, sum_v = load3(sums + SUM)
    sum_uu, sum_uv, sum_vv = load3(sums + SUM + 3)

    ku, kv = tl.rsqrt(var_u) * WHITEN, tl.rsqrt(var_y) * WHITEN
    d_x = sum_u * ku * (2 * LN2)
    d_y = sum_v * kv * (2 * LN2) - shear * d_x
    d_var_u, d_var_y = sum_uu * LN2 / var_u, sum_vv * LN2 / var_y
    d_cross = sum_uv * (2 * LN2) * ku / (kv * var_y)
    d_a = combine(sheared_a, d_var_u * 2.0, b, d_cross)
    d_b = combine(sheared_a, d_cross - d_var_u * shear * 2.0, b, d_var_y * 2.0 - d_cross * shear)
    d_scale = combine(multiply(d_a, a), 1.0, multiply(d_b, b), 1.0)

    d_local_x, d_local_y = multiply(d_a, scale), multiply(d_b, scale)
    torque = combine(cross(d_local_x, local_x), inverse_norm * 2.0, cross(d_local_y, local_y), inverse_norm * 2.0)
    d_axis = combine(torque, w, cross(axis, torque), 1.0)

    right, down, forward = load3(view), load3(view + 3), load3(view + 6)
    local_forward = rotate(-w, axis, forward)
    d_tx = (d_x - tl.where(tx == clamped_x, dot(d_local_x, local_forward) * inverse_z, 0.0)) * tl.load(view + VIEW_LENS)
    d_ty = (d_y - tl.where(ty == clamped_y, dot(d_local_y, local_forward) * inverse_z, 0.0)) * tl.load(
        view + VIEW_LENS + 1
    )
    d_z = tl.load(sums + D_RED + 3) - (d_tx * tx + d_ty * ty + d_scale[0] + d_scale[1] + d_scale[2]) * inverse_z
    d_mean = combine(combine(right, d_tx, down, d_ty), inverse_z, forward, d_z)

    tl.store(out + OPACITY, tl.where(drawn, sum_1 / (tl.exp(tl.load(row + OPACITY)) + 1.0), 0.0))
    tl.store(out + ROTATION, tl.where(drawn, -dot(axis, torque), 0.0))
    for k in tl.static_range(3):
        tl.store(out + SCALE + k, tl.where(drawn, d_scale[k], 0.0))
        tl.store(out + ROTATION + 1 + k, tl.where(drawn, d_axis[k], 0.0))
    for spare in tl.static_range(USED_COLUMNS, ROW_LENGTH):
        tl.store(out + spare, 0.0)
    abs_x, abs_y, area = load3(sums + ABS_X)
    absgrad = tl.maximum(abs_x * tl.load(view + VIEW_SIZE), abs_y * tl.load(view + VIEW_SIZE + 1))
    tl.store(usage + index, tl.where(drawn, absgrad * ku * LN2, 0.0))
    tl.store(usage + count + index, tl.where(drawn, area, 0.0))

    color, d_clamped_color = load3(splats + index * ROW_LENGTH + RED), load3(sums + D_RED)
    d_color = multiply(d_clamped_color, (color[0] >= 0.0, color[1] >= 0.0, color[2] >= 0.0))
    if HARMONICS > 0:
        d_offset = shade_backward(d_color, offset, harmonics, forms, d_harmonics, index, drawn, HARMONICS)
        d_mean = combine(d_mean, 1.0, d_offset, 1.0)
    for k in tl.static_range(3):
        tl.store(out + COLOR + k, tl.where(drawn, d_color[k], 0.0))
        tl.store(out + MEAN + k, tl.where(drawn, d_mean[k], 0.0))
