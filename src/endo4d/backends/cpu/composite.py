"""Front-to-back compositing of one tile at a time, forward and backward.

A splat visits only the 4x4 blocks that its outline reaches and that are not yet opaque. The forward pass records
those blocks. The backward pass walks front to back too, so it needs nothing else but the image.
"""

import numpy as np
from jaxtyping import Float32, UInt32, UInt64

from endo4d.backends import gaussians as spec
from endo4d.backends import splat_layout as at
from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import add_to, clamp, exp2, get, put
from endo4d.backends.cpu.simd.launch import scratch
from endo4d.backends.cpu.simd.memory import copy_quad, item, load, prefetch, store
from endo4d.backends.cpu.simd.vector import (
    LANES,
    Vec,
    absolute,
    any_less,
    floor,
    if_less,
    lowest_bit,
    maximum,
    minimum,
    span_bits,
    spread,
    sqrt,
    totals,
)

_OPAQUE_CHECK_EVERY = 64
_BLOCKS = 64
_LIGHT = spec.COVERAGE  # while compositing, this plane holds the light left: 1 - coverage
_BEHIND, _LIGHT_BACKWARD, _GAIN = 5, 6, 7
_FORWARD_STRIDE, _BACKWARD_STRIDE = 5 * LANES, 8 * LANES

_lane = np.arange(LANES)
_COLUMN_X = (np.arange(8)[:, None] * 4 + _lane % 4).astype(np.float32)
_ROW_Y = (np.arange(8)[:, None] * 4 + _lane // 4).astype(np.float32)
_STRIP_TOP = (_lane % 8 * 4).astype(np.float32)
_SIDE = np.where(_lane < 8, 1, -1).astype(np.float32)
_SIDE_ROUNDING = np.where(_lane < 8, 4, 0.999).astype(np.float32)


@inline
def _blocks_reached(splats: np.ndarray, row: int, left: np.float32, top: np.float32) -> int:
    """Lanes 0-7 find the outline's right end in each strip of four pixel rows, and lanes 8-15 its left end."""
    side, strip_top = load(_SIDE, 0), load(_STRIP_TOP, 0) + (top - item(splats, row + at.Y))
    dy = clamp(side * item(splats, row + at.WIDEST_AT), strip_top, strip_top + 3.0)
    v = dy * item(splats, row + at.KV)
    spare = item(splats, row + at.REACH) - v * v
    half_width = sqrt(maximum(spare, 0.0)) * item(splats, row + at.U_TO_PIXELS) + 0.002  # against rounding
    end = dy * item(splats, row + at.SLOPE) + (item(splats, row + at.X) - left) + side * half_width
    block = clamp(floor((end + load(_SIDE_ROUNDING, 0)) * 0.25), spread(0.0), spread(8.0))
    return span_bits(if_less(spare, -1e-4, 0.0, block))


@inline
def _whitening(splats: np.ndarray, row: int, left: np.float32, top: np.float32) -> tuple:
    """u and v as affine functions of the position in the tile."""
    ku, kv = item(splats, row + at.KU), item(splats, row + at.KV)
    x, y, lean = item(splats, row + at.X) - left, item(splats, row + at.Y) - top, -ku * item(splats, row + at.SLOPE)
    return spread(ku), spread(lean), spread(-ku * x - lean * y), spread(kv), spread(-kv * y)


@inline
def _alpha(whitening: tuple, peak: Vec, block: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Alpha, its uncapped logarithm, u and v."""
    ku, lean, u0, kv, v0 = whitening
    y = get(_ROW_Y, block >> 3)
    u, v = get(_COLUMN_X, block & 7) * ku + (y * lean + u0), y * kv + v0
    power = peak - v * v - u * u
    return if_less(at.LOG2_MIN_ALPHA, power, exp2(minimum(power, at.LOG2_MAX_ALPHA)), 0.0), power, u, v


@inline
def _features(splats: np.ndarray, row: int) -> tuple[Vec, Vec, Vec, Vec]:
    return (
        spread(item(splats, row + at.RED)),
        spread(item(splats, row + at.GREEN)),
        spread(item(splats, row + at.BLUE)),
        spread(item(splats, row + at.Z)),
    )


@inline
def _exchange(image: np.ndarray, pixels: np.ndarray, stride: int, left: int, top: int, to_image: bool) -> None:
    """Copy five planes between an image and a tile, which keeps each block's planes together."""
    _, height, width = image.shape
    flat, columns = image.reshape(-1), min(at.TILE, width - left)
    for plane in range(spec.PLANES):
        for y in range(min(at.TILE, height - top)):
            there, here = (plane * height + top + y) * width + left, (y >> 2) * 8 * stride + plane * LANES + (y & 3) * 4
            for quad in range(columns >> 2):
                if to_image:
                    copy_quad(flat, there + quad * 4, pixels, here + quad * stride)
                else:
                    copy_quad(pixels, here + quad * stride, flat, there + quad * 4)
            for x in range(columns & ~3, columns):
                if to_image:
                    flat[there + x] = pixels[here + (x >> 2) * stride + (x & 3)]
                else:
                    pixels[here + (x >> 2) * stride + (x & 3)] = flat[there + x]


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
    """Fill `pixels` with the tile's weighted sums and the light left."""
    for block in range(_BLOCKS):
        for plane in range(spec.PLANES):
            put(pixels, block * spec.PLANES + plane, spread(plane == _LIGHT))
    clear = ~np.uint64(0)
    for batch in range(starts[tile], starts[tile + 1], _OPAQUE_CHECK_EVERY):
        stop = min(batch + _OPAQUE_CHECK_EVERY, starts[tile + 1])
        if not clear:
            visited[batch : starts[tile + 1]] = 0
            break
        for k in range(batch, stop):  # a loop of its own, so that its cache misses and square roots overlap
            visited[np.uint64(k)] = _blocks_reached(splats, item(members, k) * LANES, left, top) & clear
        for k in range(batch, stop):
            prefetch(splats, item(members, min(k + _OPAQUE_CHECK_EVERY, len(members) - 1)) * LANES)
            row, blocks = item(members, k) * LANES, item(visited, k)
            whitening, peak = _whitening(splats, row, left, top), spread(item(splats, row + at.PEAK))
            red, green, blue, z = _features(splats, row)
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - np.uint64(1)
                here = block * _FORWARD_STRIDE
                light = load(pixels, here + _LIGHT * LANES)
                weight = _alpha(whitening, peak, block)[0] * light
                store(pixels, here + _LIGHT * LANES, light - weight)
                add_to(pixels, here, weight * red)
                add_to(pixels, here + LANES, weight * green)
                add_to(pixels, here + 2 * LANES, weight * blue)
                if with_depth:
                    add_to(pixels, here + 3 * LANES, weight * z)
        clear = np.uint64(0)
        for block in range(_BLOCKS):
            clear |= np.uint64(any_less(at.OPAQUE, get(pixels, block * spec.PLANES + _LIGHT))) << np.uint64(block)


@kernel
def composite_srgb8(
    part: int,
    parts: int,
    splats: Float32[np.ndarray, "n 16"],
    starts: np.ndarray,
    members: np.ndarray,
    coverage_floor: float,
    visited: UInt64[np.ndarray, " pair"],
    image: UInt32[np.ndarray, "row col"],
) -> None:
    """For playback: colour alone, as whole numbers red + 256 green + 65536 blue, which a float32 holds exactly."""
    height, width = image.shape
    across, pixels = (width + at.TILE - 1) // at.TILE, scratch(_BLOCKS * _FORWARD_STRIDE)
    for tile in range(part, len(starts) - 1, parts):
        left, top = tile % across * at.TILE, tile // across * at.TILE
        _blend_tile(splats, starts, members, tile, np.float32(left), np.float32(top), False, visited, pixels)
        for here in range(0, _BLOCKS * spec.PLANES, spec.PLANES):
            gain, packed = 255.0 / maximum(1.0 - get(pixels, here + _LIGHT), coverage_floor), spread(0.0)
            for plane in range(spec.DEPTH - 1, -1, -1):
                packed = packed * 256.0 + floor(minimum(get(pixels, here + plane) * gain + 0.5, 255.0))
            put(pixels, here, packed)
        for y in range(min(at.TILE, height - top)):
            row, first = image[top + y, left:], (y >> 2) * 8 * _FORWARD_STRIDE + (y & 3) * 4
            for x in range(min(at.TILE, width - left)):
                row[np.uint64(x)] = np.int32(item(pixels, first + (x >> 2) * _FORWARD_STRIDE + (x & 3)))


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
    """Front to back, tile by tile, into the five planes."""
    across = (image.shape[2] + at.TILE - 1) // at.TILE
    pixels = scratch(_BLOCKS * _FORWARD_STRIDE)
    for tile in range(part, len(starts) - 1, parts):
        left, top = np.float32(tile % across * at.TILE), np.float32(tile // across * at.TILE)
        _blend_tile(splats, starts, members, tile, left, top, True, visited, pixels)
        for here in range(0, _BLOCKS * spec.PLANES, spec.PLANES):
            coverage = 1.0 - get(pixels, here + _LIGHT)
            gain = 1.0 / maximum(coverage, coverage_floor)
            for plane in range(spec.DEPTH):
                put(pixels, here + plane, get(pixels, here + plane) * gain)
            put(pixels, here + spec.DEPTH, get(pixels, here + spec.DEPTH) / maximum(coverage, spec.MIN_COVERAGE))
            put(pixels, here + spec.COVERAGE, coverage)
        _exchange(image, pixels, _FORWARD_STRIDE, int(left), int(top), True)


@inline
def _undo_division(pixels: np.ndarray, here: int, drawn: np.ndarray, there: int, coverage_floor: float) -> None:
    """Turn a block's gradient by the image into one by the sums before they were divided by coverage."""
    coverage = get(drawn, there + spec.COVERAGE)
    d_coverage, behind = get(pixels, here + spec.COVERAGE), spread(0.0)
    for plane in range(spec.COVERAGE):
        least = spec.MIN_COVERAGE if plane == spec.DEPTH else coverage_floor
        upstream, value = get(pixels, here + plane), get(drawn, there + plane)
        d_sum = upstream / maximum(coverage, least)
        put(pixels, here + plane, d_sum)
        d_coverage -= if_less(least, coverage, d_sum * value, 0.0)
        behind += upstream * value
    put(pixels, here + spec.COVERAGE, d_coverage)
    put(pixels, here + _BEHIND, behind + d_coverage * coverage)
    put(pixels, here + _LIGHT_BACKWARD, spread(1.0))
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
    """Each pair's share of the gradient, as moments that `project_backward` sums."""
    across = (image.shape[2] + at.TILE - 1) // at.TILE
    pixels, drawn = scratch(_BLOCKS * _BACKWARD_STRIDE), scratch(_BLOCKS * _FORWARD_STRIDE)
    for tile in range(part, len(starts) - 1, parts):
        left, top = np.float32(tile % across * at.TILE), np.float32(tile // across * at.TILE)
        if left + at.TILE > image.shape[2] or top + at.TILE > image.shape[1]:
            pixels[:], drawn[:] = 0, 0  # pixels outside the image pass nothing back
        _exchange(upstream, pixels, _BACKWARD_STRIDE, int(left), int(top), False)
        _exchange(image, drawn, _FORWARD_STRIDE, int(left), int(top), False)
        for block in range(_BLOCKS):
            _undo_division(pixels, block * (_BACKWARD_STRIDE // LANES), drawn, block * spec.PLANES, coverage_floor)

        for k in range(starts[tile], starts[tile + 1]):
            soon = min(k + 4, len(members) - 1)
            prefetch(splats, item(members, soon) * LANES)
            prefetch(pair_moments, item(pairs, soon) * LANES)
            row, blocks = item(members, k) * LANES, item(visited, k)
            whitening, peak = _whitening(splats, row, left, top), spread(item(splats, row + at.PEAK))
            red, green, blue, z = _features(splats, row)
            slope = spread(item(splats, row + at.SLOPE))
            aspect = spread(item(splats, row + at.KV) * item(splats, row + at.U_TO_PIXELS))
            s = su = sv = suu = suv = svv = d_red = d_green = d_blue = d_z = abs_x = abs_y = area = spread(0.0)
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - np.uint64(1)
                here = block * _BACKWARD_STRIDE
                alpha, power, u, v = _alpha(whitening, peak, block)
                odds = alpha / (1.0 - alpha)
                up_red, up_green = load(pixels, here), load(pixels, here + LANES)
                up_blue, up_z = load(pixels, here + 2 * LANES), load(pixels, here + 3 * LANES)
                light = load(pixels, here + _LIGHT_BACKWARD * LANES)
                weight = alpha * light
                worth = load(pixels, here + 4 * LANES) + up_red * red + up_green * green + up_blue * blue + up_z * z
                own = weight * worth
                behind = load(pixels, here + _BEHIND * LANES) - own
                store(pixels, here + _BEHIND * LANES, behind)
                store(pixels, here + _LIGHT_BACKWARD * LANES, light - weight)
                d_red, d_green = d_red + weight * up_red, d_green + weight * up_green
                d_blue, d_z = d_blue + weight * up_blue, d_z + weight * up_z
                area += weight * load(pixels, here + _GAIN * LANES)
                d = if_less(power, at.LOG2_MAX_ALPHA, own - behind * odds, 0.0)
                du, dv = d * u, d * v
                s, su, sv, suu, suv, svv = s + d, su + du, sv + dv, suu + du * u, suv + du * v, svv + dv * v
                abs_x, abs_y = abs_x + absolute(du), abs_y + absolute(dv * aspect - du * slope)
            moments = totals((s, su, sv, suu, suv, svv, d_red, d_green, d_blue, d_z, abs_x, abs_y, area))
            put(pair_moments, item(pairs, k), moments)
