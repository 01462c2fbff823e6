"""Front-to-back compositing, forward and backward, on blocks of [tile, splat, pixel].

On a GPU a block is one tile and one warp. Its lanes are pixels, so the products along the splats stay within a lane.
"""

import triton
import triton.language as tl

from endo4d.backends.triton.columns import (
    KU,
    KV,
    LOG2_MAX_ALPHA,
    LOG2_MIN_ALPHA,
    MIN_COVERAGE,
    OPAQUE,
    PEAK,
    RED,
    ROW,
    SLOPE,
    TILE,
    U_TO_PIXELS,
    X,
    Y,
)
from endo4d.backends.triton.launch import kernel


@triton.jit
def _pixels(width: tl.tensor, height: tl.tensor, TILES: tl.constexpr) -> tuple:
    across = (width + (TILE - 1)) // TILE
    tile = tl.program_id(0) * TILES + tl.arange(0, TILES)[:, None, None]
    pixel = tl.arange(0, TILE * TILE)[None, None, :]
    x, y = tile % across * TILE + pixel % TILE, tile // across * TILE + pixel // TILE
    return tile, tile // across * TILE < height, x, y, (x < width) & (y < height)


@triton.jit
def _chunk(members: tl.tensor, first: tl.tensor, stop: tl.tensor, CHUNK: tl.constexpr) -> tuple:
    """Past the tile's end a real splat is repeated, which saves a mask on every load."""
    at = first + tl.arange(0, CHUNK)[None, :, None]
    return tl.load(members + tl.minimum(at, tl.maximum(stop - 1, 0))) * ROW, at < stop


@triton.jit
def _alpha(splat: tl.tensor, live: tl.tensor, x: tl.tensor, y: tl.tensor) -> tuple:
    """Alpha, its uncapped logarithm, u and v."""
    dx, dy = x - tl.load(splat + X), y - tl.load(splat + Y)
    u = (dx - tl.load(splat + SLOPE) * dy) * tl.load(splat + KU)
    v = dy * tl.load(splat + KV)
    power = tl.where(live, tl.load(splat + PEAK), -99.0) - v * v - u * u
    return tl.where(power > LOG2_MIN_ALPHA, tl.exp2(tl.minimum(power, LOG2_MAX_ALPHA)), 0.0), power, u, v


@triton.jit
def _feature(splat: tl.tensor, plane: tl.constexpr) -> tl.tensor:
    """Colour is stored unclamped, so that `project_backward` can tell where it was clamped."""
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
    """`stops` gets where each tile turned opaque, or else its end."""
    tile, real, x, y, inside = _pixels(width, height, TILES)
    first, stop = tl.load(starts + tile, real, 0), tl.load(starts + tile + 1, real, 0)
    light = tl.where(inside, 1.0, 0.0)
    red, green, blue, z, coverage = light * 0.0, light * 0.0, light * 0.0, light * 0.0, light * 0.0
    while tl.max(stop - first) > 0:
        row, live = _chunk(members, first, stop, CHUNK)
        splat = splats + row
        alpha, _, _, _ = _alpha(splat, live, x.to(tl.float32), y.to(tl.float32))
        left = light * tl.cumprod(1.0 - alpha, 1)
        weight = left * (alpha / (1.0 - alpha))
        red += tl.sum(weight * _feature(splat, 0), 1, keep_dims=True)
        green += tl.sum(weight * _feature(splat, 1), 1, keep_dims=True)
        blue += tl.sum(weight * _feature(splat, 2), 1, keep_dims=True)
        z += tl.sum(weight * _feature(splat, 3), 1, keep_dims=True)
        coverage += tl.sum(weight, 1, keep_dims=True)  # 1 - light would round off a faint splat's depth
        light = tl.min(left, 1, keep_dims=True)
        first += CHUNK
        stop = tl.where(tl.max(light, 2, keep_dims=True) > OPAQUE, stop, tl.minimum(first, stop))
    tl.store(stops + tile, stop, real)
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
    """Adds to each splat's row of `moments`, in the order of `layout`. It walks front to back too."""
    tile, real, x, y, inside = _pixels(width, height, TILES)
    first, stop = tl.load(starts + tile, real, 0), tl.load(stops + tile, real, 0)
    here, plane = y * width + x, width * height

    # From the gradient by the image to that by the sums, before they were divided by coverage.
    coverage = tl.load(image + 4 * plane + here, inside, 0.0)
    d_coverage, behind = tl.load(upstream + 4 * plane + here, inside, 0.0), tl.zeros_like(coverage)
    d_sums: "tuple" = ()
    for k in tl.static_range(4):
        least = tl.zeros_like(coverage) + (MIN_COVERAGE if k == 3 else coverage_floor)
        up, value = tl.load(upstream + k * plane + here, inside, 0.0), tl.load(image + k * plane + here, inside, 0.0)
        d_sums += (up / tl.maximum(coverage, least),)
        d_coverage -= tl.where(coverage > least, d_sums[k] * value, 0.0)
        behind += up * value
    behind += d_coverage * coverage
    light, gain = tl.where(inside, 1.0, 0.0), 1.0 / tl.maximum(coverage, coverage_floor)

    column = tl.arange(0, TILE * TILE)[None, None, :]
    while tl.max(stop - first) > 0:
        row, live = _chunk(members, first, stop, CHUNK)
        splat = splats + row
        alpha, power, u, v = _alpha(splat, live, x.to(tl.float32), y.to(tl.float32))
        odds, left = alpha / (1.0 - alpha), light * tl.cumprod(1.0 - alpha, 1)
        weight, worth = left * odds, d_coverage + tl.zeros_like(left)
        for k in tl.static_range(4):
            worth += d_sums[k] * _feature(splat, k)
        own = weight * worth
        d = tl.where(power < LOG2_MAX_ALPHA, own - (behind - tl.cumsum(own, 1)) * odds, 0.0)
        du, dv = d * u, d * v
        aspect = tl.load(splat + KV) * tl.load(splat + U_TO_PIXELS)
        terms: "tuple" = (d, du, dv, du * u, du * v, dv * v)
        terms += (weight * d_sums[0], weight * d_sums[1], weight * d_sums[2], weight * d_sums[3])
        terms += (tl.abs(du), tl.abs(dv * aspect - du * tl.load(splat + SLOPE)), weight * gain)
        sums = tl.zeros_like(d)  # side by side, so that a splat's row is added in one piece
        for k in tl.static_range(13):
            sums = tl.where(column == k, tl.sum(terms[k], 2, keep_dims=True), sums)
        tl.atomic_add(moments + row + column, sums, live & (column < 13), sem="relaxed")
        behind -= tl.sum(own, 1, keep_dims=True)
        light = tl.min(left, 1, keep_dims=True)
        first += CHUNK
