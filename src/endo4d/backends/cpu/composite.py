"""The CPU renderer's last stage: alpha-composite each tile's splats front to back, and differentiate that.

A splat visits only the 4x4 blocks that its outline touches and that are not yet opaque. The forward pass records those
blocks in `visited`. The backward pass walks front to back too, so it needs nothing else but the image.

A tile is 8x8 blocks, and its splats are `members[starts[tile]:starts[tile + 1]]`. A splat's alpha is
2 ** (PEAK - u**2 - v**2), where u and v are a pixel's whitened offset from its centre. Coverage is accumulated alpha.
"""

import numpy as np
from jaxtyping import Float32, UInt8, UInt64

from endo4d.backends import gaussians as spec
from endo4d.backends import splat_layout as layout
from endo4d.backends.cpu.simd.functions import add_to, clamp, exp2, get, put
from endo4d.backends.cpu.simd.launch import aligned_zeros
from endo4d.backends.cpu.simd.memory import copy_quad, item, load, prefetch, store
from endo4d.backends.cpu.simd.vector import (
    LANES,
    Vec,
    absolute,
    any_less,
    broadcast,
    floor,
    if_less,
    lowest_bit,
    maximum,
    minimum,
    span_bits,
    sqrt,
    sum_each_vector,
)
from endo4d.compiling import inline, kernel

_OPAQUE_CHECK_EVERY = 64  # splats
_BLOCKS = 64  # per tile
_TRANSMITTANCE = spec.COVERAGE  # while compositing, this plane holds the transmittance, 1 - coverage
# The backward pass keeps three more planes per block: the sum of weight * dL/dweight over the splats still to come,
# the transmittance, and the factor by which colour was normalised.
_BEHIND, _TRANSMITTANCE_BACKWARD, _GAIN = 5, 6, 7
_FORWARD_STRIDE, _BACKWARD_STRIDE = 5 * LANES, 8 * LANES

# Each lane's pixel position in a tile, by column or row of blocks; then the tables of `_find_touched_blocks`.
_lane = np.arange(LANES)
_COLUMN_X = (np.arange(8)[:, None] * 4 + _lane % 4).astype(np.float32)
_ROW_Y = (np.arange(8)[:, None] * 4 + _lane // 4).astype(np.float32)
_STRIP_TOP = (_lane % 8 * 4).astype(np.float32)
_SIDE = np.where(_lane < 8, 1, -1).astype(np.float32)
_SIDE_ROUNDING = np.where(_lane < 8, 4, 0.999).astype(np.float32)


@inline
def _find_touched_blocks(splats: np.ndarray, row: int, left: np.float32, top: np.float32) -> int:
    """Return a bit for each of the tile's 64 blocks that the splat's outline touches.

    Lanes 0-7 find the outline's right end in each strip of four pixel rows, and lanes 8-15 its left end.
    """
    side, strip_top = load(_SIDE, 0), load(_STRIP_TOP, 0) + (top - item(splats, row + layout.Y))
    dy = clamp(side * item(splats, row + layout.RIGHTMOST_DY), strip_top, strip_top + 3.0)
    v = dy * item(splats, row + layout.KV)
    u_squared = item(splats, row + layout.RADIUS_SQ) - v * v
    half_width = sqrt(maximum(u_squared, 0.0)) * item(splats, row + layout.U_TO_PIXELS) + 0.002  # against rounding
    end = dy * item(splats, row + layout.SHEAR) + (item(splats, row + layout.X) - left) + side * half_width
    block = clamp(floor((end + load(_SIDE_ROUNDING, 0)) * 0.25), broadcast(0.0), broadcast(8.0))
    return span_bits(if_less(u_squared, -1e-4, 0.0, block))


@inline
def _load_whitening(splats: np.ndarray, row: int, left: np.float32, top: np.float32) -> tuple:
    """Return the coefficients of u and v as affine functions of the position in the tile."""
    ku, kv = item(splats, row + layout.KU), item(splats, row + layout.KV)
    x, y, u_per_y = (
        item(splats, row + layout.X) - left,
        item(splats, row + layout.Y) - top,
        -ku * item(splats, row + layout.SHEAR),
    )
    return broadcast(ku), broadcast(u_per_y), broadcast(-ku * x - u_per_y * y), broadcast(kv), broadcast(-kv * y)


@inline
def _compute_alpha(whitening: tuple, peak: Vec, block: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Return a splat's alpha on a block's pixels, its uncapped base-2 logarithm, u and v."""
    ku, u_per_y, u0, kv, v0 = whitening
    y = get(_ROW_Y, block >> 3)
    u, v = get(_COLUMN_X, block & 7) * ku + (y * u_per_y + u0), y * kv + v0
    log2_alpha = peak - v * v - u * u
    return (
        if_less(layout.LOG2_MIN_ALPHA, log2_alpha, exp2(minimum(log2_alpha, layout.LOG2_MAX_ALPHA)), 0.0),
        log2_alpha,
        u,
        v,
    )


@inline
def _load_features(splats: np.ndarray, row: int) -> tuple[Vec, Vec, Vec, Vec]:
    return (
        broadcast(item(splats, row + layout.RED)),
        broadcast(item(splats, row + layout.GREEN)),
        broadcast(item(splats, row + layout.BLUE)),
        broadcast(item(splats, row + layout.Z)),
    )


@inline
def _copy_tile(image: np.ndarray, pixels: np.ndarray, stride: int, left: int, top: int, to_image: bool) -> None:
    """Copy five planes between an image and a tile, which keeps each block's planes together."""
    _, height, width = image.shape
    flat, columns = image.reshape(-1), min(layout.TILE, width - left)
    for plane in range(spec.PLANES):
        for y in range(min(layout.TILE, height - top)):
            image_index, tile_index = (
                (plane * height + top + y) * width + left,
                (y >> 2) * 8 * stride + plane * LANES + (y & 3) * 4,
            )
            for quad in range(columns >> 2):
                if to_image:
                    copy_quad(flat, image_index + quad * 4, pixels, tile_index + quad * stride)
                else:
                    copy_quad(pixels, tile_index + quad * stride, flat, image_index + quad * 4)
            for x in range(columns & ~3, columns):
                if to_image:
                    flat[image_index + x] = pixels[tile_index + (x >> 2) * stride + (x & 3)]
                else:
                    pixels[tile_index + (x >> 2) * stride + (x & 3)] = flat[image_index + x]


@inline
def _blend_tile(
    splats: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    tile: int,
    left: np.float32,
    top: np.float32,
    with_depth: bool,
    visited: np.ndarray,
    pixels: np.ndarray,
) -> None:
    """Fill `pixels` with the tile's weighted sums of colour and depth, and its remaining transmittance."""
    for block in range(_BLOCKS):
        for plane in range(spec.PLANES):
            put(pixels, block * spec.PLANES + plane, broadcast(plane == _TRANSMITTANCE))
    open_blocks = ~np.uint64(0)
    for batch in range(starts[tile], starts[tile + 1], _OPAQUE_CHECK_EVERY):
        stop = min(batch + _OPAQUE_CHECK_EVERY, starts[tile + 1])
        if not open_blocks:
            visited[batch : starts[tile + 1]] = 0
            break
        for k in range(batch, stop):  # a loop of its own, so that its cache misses and square roots overlap
            visited[np.uint64(k)] = _find_touched_blocks(splats, item(members, k) * LANES, left, top) & open_blocks
        for k in range(batch, stop):
            prefetch(splats, item(members, min(k + _OPAQUE_CHECK_EVERY, len(members) - 1)) * LANES)
            row, blocks = item(members, k) * LANES, item(visited, k)
            whitening, peak = _load_whitening(splats, row, left, top), broadcast(item(splats, row + layout.PEAK))
            red, green, blue, z = _load_features(splats, row)
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - np.uint64(1)
                here = block * _FORWARD_STRIDE
                transmittance = load(pixels, here + _TRANSMITTANCE * LANES)
                weight = _compute_alpha(whitening, peak, block)[0] * transmittance
                store(pixels, here + _TRANSMITTANCE * LANES, transmittance - weight)
                add_to(pixels, here, weight * red)
                add_to(pixels, here + LANES, weight * green)
                add_to(pixels, here + 2 * LANES, weight * blue)
                if with_depth:
                    add_to(pixels, here + 3 * LANES, weight * z)
        open_blocks = np.uint64(0)
        for block in range(_BLOCKS):
            open_blocks |= np.uint64(
                any_less(layout.MIN_TRANSMITTANCE, get(pixels, block * spec.PLANES + _TRANSMITTANCE))
            ) << np.uint64(block)


@kernel
def composite_srgb8(
    part: int,
    parts: int,
    splats: Float32[np.ndarray, "n 16"],
    starts: np.ndarray,
    members: np.ndarray,
    coverage_floor: float,
    visited: UInt64[np.ndarray, " pair"],
    image: UInt8[np.ndarray, "row col 3"],
) -> None:
    """Composite colour alone, for playback. It is packed as red + 256 green + 65536 blue, which a float32 holds."""
    height, width, _ = image.shape
    flat, line = image.reshape(-1), np.empty(layout.TILE, np.int32)
    across, pixels = (width + layout.TILE - 1) // layout.TILE, aligned_zeros(_BLOCKS * _FORWARD_STRIDE)
    for tile in range(part, len(starts) - 1, parts):
        left, top = tile % across * layout.TILE, tile // across * layout.TILE
        _blend_tile(splats, starts, members, tile, np.float32(left), np.float32(top), False, visited, pixels)
        for here in range(0, _BLOCKS * spec.PLANES, spec.PLANES):
            gain, packed = 255.0 / maximum(1.0 - get(pixels, here + _TRANSMITTANCE), coverage_floor), broadcast(0.0)
            for plane in range(spec.DEPTH - 1, -1, -1):
                packed = packed * 256.0 + floor(minimum(get(pixels, here + plane) * gain + 0.5, 255.0))
            put(pixels, here, packed)
        for y in range(min(layout.TILE, height - top)):
            row, first = flat[3 * ((top + y) * width + left) :], (y >> 2) * 8 * _FORWARD_STRIDE + (y & 3) * 4
            for x in range(layout.TILE):
                line[x] = np.int32(item(pixels, first + (x >> 2) * _FORWARD_STRIDE + (x & 3)))
            for x in range(min(layout.TILE, width - left)):
                row[3 * x], row[3 * x + 1], row[3 * x + 2] = line[x], line[x] >> 8, line[x] >> 16


@kernel
def composite(
    part: int,
    parts: int,
    splats: Float32[np.ndarray, "n 16"],
    starts: np.ndarray,
    members: np.ndarray,
    coverage_floor: float,
    visited: UInt64[np.ndarray, " pair"],
    image: Float32[np.ndarray, "5 row col"],
) -> None:
    """Composite each tile front to back into the image's planes of RGB, depth and coverage."""
    across = (image.shape[2] + layout.TILE - 1) // layout.TILE
    pixels = aligned_zeros(_BLOCKS * _FORWARD_STRIDE)
    for tile in range(part, len(starts) - 1, parts):
        left, top = np.float32(tile % across * layout.TILE), np.float32(tile // across * layout.TILE)
        _blend_tile(splats, starts, members, tile, left, top, True, visited, pixels)
        for here in range(0, _BLOCKS * spec.PLANES, spec.PLANES):
            coverage = 1.0 - get(pixels, here + _TRANSMITTANCE)
            gain = 1.0 / maximum(coverage, coverage_floor)
            for plane in range(spec.DEPTH):
                put(pixels, here + plane, get(pixels, here + plane) * gain)
            put(pixels, here + spec.DEPTH, get(pixels, here + spec.DEPTH) / maximum(coverage, spec.MIN_COVERAGE))
            put(pixels, here + spec.COVERAGE, coverage)
        _copy_tile(image, pixels, _FORWARD_STRIDE, int(left), int(top), True)


@inline
def _undo_division(pixels: np.ndarray, here: int, rendered: np.ndarray, there: int, coverage_floor: float) -> None:
    """Convert a block's gradient from the final image to the weighted sums before their division by coverage."""
    coverage = get(rendered, there + spec.COVERAGE)
    d_coverage, behind = get(pixels, here + spec.COVERAGE), broadcast(0.0)
    for plane in range(spec.COVERAGE):
        min_divisor = spec.MIN_COVERAGE if plane == spec.DEPTH else coverage_floor
        upstream, value = get(pixels, here + plane), get(rendered, there + plane)
        d_sum = upstream / maximum(coverage, min_divisor)
        put(pixels, here + plane, d_sum)
        d_coverage -= if_less(min_divisor, coverage, d_sum * value, 0.0)
        behind += upstream * value
    put(pixels, here + spec.COVERAGE, d_coverage)
    put(pixels, here + _BEHIND, behind + d_coverage * coverage)
    put(pixels, here + _TRANSMITTANCE_BACKWARD, broadcast(1.0))
    put(pixels, here + _GAIN, if_less(0.0, coverage, 1.0 / maximum(coverage, coverage_floor), 0.0))


@kernel
def composite_backward(
    part: int,
    parts: int,
    splats: Float32[np.ndarray, "n 16"],
    starts: np.ndarray,
    members: np.ndarray,
    pairs: np.ndarray,
    coverage_floor: float,
    visited: UInt64[np.ndarray, " pair"],
    image: Float32[np.ndarray, "5 row col"],
    upstream: Float32[np.ndarray, "5 row col"],
    pair_moments: Float32[np.ndarray, "pair 16"],
) -> None:
    """Write each (splat, tile) pair's part of the gradient, as moments that `project_backward` sums."""
    across = (image.shape[2] + layout.TILE - 1) // layout.TILE
    pixels, rendered = aligned_zeros(_BLOCKS * _BACKWARD_STRIDE), aligned_zeros(_BLOCKS * _FORWARD_STRIDE)
    for tile in range(part, len(starts) - 1, parts):
        left, top = np.float32(tile % across * layout.TILE), np.float32(tile // across * layout.TILE)
        if left + layout.TILE > image.shape[2] or top + layout.TILE > image.shape[1]:
            pixels[:], rendered[:] = 0, 0  # pixels outside the image pass nothing back
        _copy_tile(upstream, pixels, _BACKWARD_STRIDE, int(left), int(top), False)
        _copy_tile(image, rendered, _FORWARD_STRIDE, int(left), int(top), False)
        for block in range(_BLOCKS):
            _undo_division(pixels, block * (_BACKWARD_STRIDE // LANES), rendered, block * spec.PLANES, coverage_floor)

        for k in range(starts[tile], starts[tile + 1]):
            upcoming = min(k + 4, len(members) - 1)
            prefetch(splats, item(members, upcoming) * LANES)
            prefetch(pair_moments, item(pairs, upcoming) * LANES)
            row, blocks = item(members, k) * LANES, item(visited, k)
            whitening, peak = _load_whitening(splats, row, left, top), broadcast(item(splats, row + layout.PEAK))
            red, green, blue, z = _load_features(splats, row)
            shear = broadcast(item(splats, row + layout.SHEAR))
            aspect = broadcast(item(splats, row + layout.KV) * item(splats, row + layout.U_TO_PIXELS))
            s = su = sv = suu = suv = svv = d_red = d_green = d_blue = d_z = abs_x = abs_y = area = broadcast(0.0)
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - np.uint64(1)
                here = block * _BACKWARD_STRIDE
                alpha, log2_alpha, u, v = _compute_alpha(whitening, peak, block)
                odds = alpha / (1.0 - alpha)
                up_red, up_green = load(pixels, here), load(pixels, here + LANES)
                up_blue, up_z = load(pixels, here + 2 * LANES), load(pixels, here + 3 * LANES)
                transmittance = load(pixels, here + _TRANSMITTANCE_BACKWARD * LANES)
                weight = alpha * transmittance
                d_weight = load(pixels, here + 4 * LANES) + up_red * red + up_green * green + up_blue * blue + up_z * z
                contribution = weight * d_weight
                behind = load(pixels, here + _BEHIND * LANES) - contribution
                store(pixels, here + _BEHIND * LANES, behind)
                store(pixels, here + _TRANSMITTANCE_BACKWARD * LANES, transmittance - weight)
                d_red, d_green = d_red + weight * up_red, d_green + weight * up_green
                d_blue, d_z = d_blue + weight * up_blue, d_z + weight * up_z
                area += weight * load(pixels, here + _GAIN * LANES)
                d_log_alpha = if_less(log2_alpha, layout.LOG2_MAX_ALPHA, contribution - behind * odds, 0.0)
                du, dv = d_log_alpha * u, d_log_alpha * v
                s, su, sv, suu, suv, svv = s + d_log_alpha, su + du, sv + dv, suu + du * u, suv + du * v, svv + dv * v
                abs_x, abs_y = abs_x + absolute(du), abs_y + absolute(dv * aspect - du * shear)
            moments = sum_each_vector((s, su, sv, suu, suv, svv, d_red, d_green, d_blue, d_z, abs_x, abs_y, area))
            put(pair_moments, item(pairs, k), moments)
