"""The Triton renderer's last stage: alpha-composite each tile's splats front to back, and differentiate that.

Blocks have the axes [tile, splat, pixel]. On a GPU a block is one tile and one warp. Its lanes are pixels, so the
products along the splats stay within a lane. A tile's splats are `members[starts[tile]:starts[tile + 1]]`. A splat's
alpha is 2 ** (PEAK - u**2 - v**2), where u and v are a pixel's whitened offset from its centre.
"""

import triton
import triton.language as tl

from endo4d.backends.triton.constants import (
    KU,
    KV,
    LOG2_MAX_ALPHA,
    LOG2_MIN_ALPHA,
    MIN_COVERAGE,
    MIN_TRANSMITTANCE,
    PEAK,
    RED,
    ROW_LENGTH,
    SHEAR,
    TILE,
    U_TO_PIXELS,
    X,
    Y,
)
from endo4d.backends.triton.launch import kernel


@triton.jit
def _locate_pixels(width: tl.tensor, height: tl.tensor, TILES: tl.constexpr) -> tuple:
    """Return this program's tiles, whether each exists, their pixels' x and y, and whether each is in the image."""
    across = (width + (TILE - 1)) // TILE
    tile = tl.program_id(0) * TILES + tl.arange(0, TILES)[:, None, None]
    pixel = tl.arange(0, TILE * TILE)[None, None, :]
    x, y = tile % across * TILE + pixel % TILE, tile // across * TILE + pixel // TILE
    return tile, tile // across * TILE < height, x, y, (x < width) & (y < height)


@triton.jit
def _load_chunk(members: tl.tensor, first: tl.tensor, stop: tl.tensor, CHUNK: tl.constexpr) -> tuple:
    """Return the offsets of the next splats, and which are valid. Past the end the last repeats, to save load masks."""
    entry = first + tl.arange(0, CHUNK)[None, :, None]
    return tl.load(members + tl.minimum(entry, tl.maximum(stop - 1, 0))) * ROW_LENGTH, entry < stop


@triton.jit
def _compute_alpha(splat: tl.tensor, valid: tl.tensor, x: tl.tensor, y: tl.tensor) -> tuple:
    """Return the splats' alpha at the pixels, its uncapped base-2 logarithm, u and v."""
    dx, dy = x - tl.load(splat + X), y - tl.load(splat + Y)
    u = (dx - tl.load(splat + SHEAR) * dy) * tl.load(splat + KU)
    v = dy * tl.load(splat + KV)
    log2_alpha = tl.where(valid, tl.load(splat + PEAK), -99.0) - v * v - u * u
    return tl.where(log2_alpha > LOG2_MIN_ALPHA, tl.exp2(tl.minimum(log2_alpha, LOG2_MAX_ALPHA)), 0.0), log2_alpha, u, v


@triton.jit
def _load_feature(splat: tl.tensor, plane: tl.constexpr) -> tl.tensor:
    """Load a colour channel or depth. Colour is stored unclamped, so `project_backward` can tell where it clamps."""
    return tl.maximum(tl.load(splat + RED + plane), 0.0)


@kernel
def composite(
    splats: tl.tensor,
    starts: tl.tensor,
    members: tl.tensor,
    stops: tl.tensor,
    image: tl.tensor,
    coverage_floor: float,
    width: int,
    height: int,
    TILES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Fill the image's five planes, and `stops` with the entry at which each tile became opaque, or else its end."""
    tile, is_tile, x, y, inside = _locate_pixels(width, height, TILES)
    first, stop = tl.load(starts + tile, is_tile, 0), tl.load(starts + tile + 1, is_tile, 0)
    transmittance = tl.where(inside, 1.0, 0.0)
    red, green, blue, z, coverage = (
        transmittance * 0.0,
        transmittance * 0.0,
        transmittance * 0.0,
        transmittance * 0.0,
        transmittance * 0.0,
    )
    while tl.max(stop - first) > 0:
        row, valid = _load_chunk(members, first, stop, CHUNK)
        splat = splats + row
        alpha, _, _, _ = _compute_alpha(splat, valid, x.to(tl.float32), y.to(tl.float32))
        transmittance_after = transmittance * tl.cumprod(1.0 - alpha, 1)
        weight = transmittance_after * (alpha / (1.0 - alpha))
        red += tl.sum(weight * _load_feature(splat, 0), 1, keep_dims=True)
        green += tl.sum(weight * _load_feature(splat, 1), 1, keep_dims=True)
        blue += tl.sum(weight * _load_feature(splat, 2), 1, keep_dims=True)
        z += tl.sum(weight * _load_feature(splat, 3), 1, keep_dims=True)
        coverage += tl.sum(weight, 1, keep_dims=True)  # 1 - transmittance would round off a faint splat's depth
        transmittance = tl.min(transmittance_after, 1, keep_dims=True)
        first += CHUNK
        stop = tl.where(tl.max(transmittance, 2, keep_dims=True) > MIN_TRANSMITTANCE, stop, tl.minimum(first, stop))
    tl.store(stops + tile, stop, is_tile)
    here, plane, coverage = image + y * width + x, width * height, tl.minimum(coverage, 1.0)
    gain = 1.0 / tl.maximum(coverage, coverage_floor)
    tl.store(here, red * gain, inside)
    tl.store(here + plane, green * gain, inside)
    tl.store(here + 2 * plane, blue * gain, inside)
    tl.store(here + 3 * plane, z / tl.maximum(coverage, MIN_COVERAGE), inside)
    tl.store(here + 4 * plane, coverage, inside)


@kernel
def composite_backward(
    splats: tl.tensor,
    starts: tl.tensor,
    members: tl.tensor,
    stops: tl.tensor,
    image: tl.tensor,
    upstream: tl.tensor,
    moments: tl.tensor,
    coverage_floor: float,
    width: int,
    height: int,
    TILES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Add each splat's gradient to its row of `moments`, as `splat_layout` orders it. This walks front to back too."""
    tile, is_tile, x, y, inside = _locate_pixels(width, height, TILES)
    first, stop = tl.load(starts + tile, is_tile, 0), tl.load(stops + tile, is_tile, 0)
    here, plane = y * width + x, width * height

    # Convert the gradient from the final image to the weighted sums before their division by coverage.
    coverage = tl.load(image + 4 * plane + here, inside, 0.0)
    d_coverage, behind = tl.load(upstream + 4 * plane + here, inside, 0.0), tl.zeros_like(coverage)
    d_sums: "tuple" = ()
    for k in tl.static_range(4):
        min_divisor = tl.zeros_like(coverage) + (MIN_COVERAGE if k == 3 else coverage_floor)
        d_value, value = (
            tl.load(upstream + k * plane + here, inside, 0.0),
            tl.load(image + k * plane + here, inside, 0.0),
        )
        d_sums += (d_value / tl.maximum(coverage, min_divisor),)
        d_coverage -= tl.where(coverage > min_divisor, d_sums[k] * value, 0.0)
        behind += d_value * value
    behind += d_coverage * coverage
    transmittance, gain = tl.where(inside, 1.0, 0.0), 1.0 / tl.maximum(coverage, coverage_floor)

    column = tl.arange(0, TILE * TILE)[None, None, :]
    while tl.max(stop - first) > 0:
        row, valid = _load_chunk(members, first, stop, CHUNK)
        splat = splats + row
        alpha, log2_alpha, u, v = _compute_alpha(splat, valid, x.to(tl.float32), y.to(tl.float32))
        odds, transmittance_after = alpha / (1.0 - alpha), transmittance * tl.cumprod(1.0 - alpha, 1)
        weight, d_weight = transmittance_after * odds, d_coverage + tl.zeros_like(transmittance_after)
        for k in tl.static_range(4):
            d_weight += d_sums[k] * _load_feature(splat, k)
        contribution = weight * d_weight
        d_log_alpha = tl.where(
            log2_alpha < LOG2_MAX_ALPHA, contribution - (behind - tl.cumsum(contribution, 1)) * odds, 0.0
        )
        du, dv = d_log_alpha * u, d_log_alpha * v
        aspect = tl.load(splat + KV) * tl.load(splat + U_TO_PIXELS)
        terms: "tuple" = (d_log_alpha, du, dv, du * u, du * v, dv * v)
        terms += (weight * d_sums[0], weight * d_sums[1], weight * d_sums[2], weight * d_sums[3])
        terms += (tl.abs(du), tl.abs(dv * aspect - du * tl.load(splat + SHEAR)), weight * gain)
        sums = tl.zeros_like(d_log_alpha)  # side by side, so that a splat's row is added in one piece
        for k in tl.static_range(13):
            sums = tl.where(column == k, tl.sum(terms[k], 2, keep_dims=True), sums)
        tl.atomic_add(moments + row + column, sums, valid & (column < 13), sem="relaxed")
        behind -= tl.sum(contribution, 1, keep_dims=True)
        transmittance = tl.min(transmittance_after, 1, keep_dims=True)
        first += CHUNK
