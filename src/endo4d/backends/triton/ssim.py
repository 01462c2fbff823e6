"""Masked D-SSIM and its gradient. A blur is two products with a banded matrix, on squares that overlap."""

import triton
import triton.language as tl
from jaxtyping import Float, UInt8
from torch import Tensor

from endo4d.backends.gaussians import ImagePlanes
from endo4d.backends.reference.ssim import C1, C2, RADIUS, WINDOW
from endo4d.backends.replay import constant
from endo4d.backends.triton.launch import kernel, launch

_SIDE, _RADIUS, _C1, _C2 = map(tl.constexpr, (32, RADIUS, C1, C2))
_INNER = tl.constexpr(_SIDE.value - 2 * RADIUS)


def add_ssim_gradient(
    image: ImagePlanes, planes: UInt8[Tensor, "5 row col"], weight: Float[Tensor, " 1"], gradient: ImagePlanes
) -> Float[Tensor, ""]:
    """Returns the sum of SSIM over tissue pixels and channels, and adds `weight` times its gradient."""
    _, height, width = image.shape
    squares = 3 * -(-height // _INNER.value) * -(-width // _INNER.value)
    slopes, sums = image.new_empty(3, 3, height, width), image.new_empty(squares)
    inputs = image, planes, constant(tuple(WINDOW.tolist()), image.device), slopes
    launch(_forward, squares, 1, *inputs, sums, width, height, num_warps=8)
    launch(_backward, squares, 1, *inputs, weight, gradient, width, height, num_warps=8)
    return sums.sum()


@triton.jit
def _square(width: tl.tensor, height: tl.tensor) -> tuple:
    """Its channel, its pixels, those inside the image, and those whose whole window it holds."""
    across, square = (width + (_INNER - 1)) // _INNER, tl.program_id(0) // 3
    i, j = tl.arange(0, _SIDE)[:, None] - _RADIUS, tl.arange(0, _SIDE)[None, :] - _RADIUS
    y, x = square // across * _INNER + i, square % across * _INNER + j
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return tl.program_id(0) % 3, y * width + x, inside, inside & (i >= 0) & (i < _INNER) & (j >= 0) & (j < _INNER)


@triton.jit
def _band(window: tl.tensor) -> tl.tensor:
    apart = tl.arange(0, _SIDE)[:, None] - tl.arange(0, _SIDE)[None, :]
    return tl.load(window + apart + _RADIUS, tl.abs(apart) <= _RADIUS, 0.0)


@triton.jit
def _blur(band: tl.tensor, image: tl.tensor) -> tl.tensor:
    """TF32 would lose the variances, which are small differences."""
    return tl.dot(band, tl.dot(image, band, input_precision="ieee"), input_precision="ieee")


@triton.jit
def _masked(image: tl.tensor, planes: tl.tensor, at: tl.tensor, tissue_at: tl.tensor, inside: tl.tensor) -> tuple:
    tissue = tl.load(planes + tissue_at, inside, 0).to(tl.float32)
    wanted = tl.load(planes + at, inside, 0).to(tl.float32) * (tissue * (1 / 255))
    return tl.load(image + at, inside, 0.0) * tissue, wanted, tissue


@kernel
def _forward(
    image: tl.tensor,
    planes: tl.tensor,
    window: tl.tensor,
    slopes: tl.tensor,
    sums: tl.tensor,
    width: int,
    height: int,
    _: tl.constexpr,
) -> None:
    """`slopes` gets SSIM's derivatives by the blurred mean, squares and product."""
    channel, pixel, inside, owned = _square(width, height)
    size, band = width * height, _band(window)
    at = channel * size + pixel
    x, y, tissue = _masked(image, planes, at, 3 * size + pixel, inside)
    mean_x, mean_y = _blur(band, x), _blur(band, y)
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    a, b = product * 2.0 + _C1, (_blur(band, x * y) - product) * 2.0 + _C2
    c, d = squares + _C1, _blur(band, x * x + y * y) - squares + _C2
    inverse = 1.0 / (c * d)
    counted = tl.where(owned, inverse * tissue, 0.0)
    ssim = a * b * counted
    tl.store(sums + tl.program_id(0), tl.sum(ssim))
    tl.store(slopes + at, (mean_y * (b - a) * counted - mean_x * (d - c) * ssim * inverse) * 2.0, owned)
    tl.store(slopes + 3 * size + at, -ssim * c * inverse, owned)
    tl.store(slopes + 6 * size + at, a * counted * 2.0, owned)


@kernel
def _backward(
    image: tl.tensor,
    planes: tl.tensor,
    window: tl.tensor,
    slopes: tl.tensor,
    weight: tl.tensor,
    gradient: tl.tensor,
    width: int,
    height: int,
    _: tl.constexpr,
) -> None:
    channel, pixel, inside, owned = _square(width, height)
    size, band = width * height, _band(window)
    at = channel * size + pixel
    x, y, tissue = _masked(image, planes, at, 3 * size + pixel, owned)
    d_x = _blur(band, tl.load(slopes + at, inside, 0.0))
    d_x += _blur(band, tl.load(slopes + 3 * size + at, inside, 0.0)) * x * 2.0
    d_x += _blur(band, tl.load(slopes + 6 * size + at, inside, 0.0)) * y
    tl.store(gradient + at, tl.load(gradient + at, owned, 0.0) + d_x * tissue * tl.load(weight), owned)
