"""Masked SSIM and its gradient, for the Triton image loss.

Each program takes one channel of a square of pixels, and the squares overlap by the window's radius on each side. A
blur is two products with a banded matrix.
"""

import triton
import triton.language as tl
from jaxtyping import Float, UInt8
from torch import Tensor

from endo4d.backends.gaussians import ImagePlanes
from endo4d.backends.reference.ssim import C1, C2, RADIUS, WINDOW
from endo4d.backends.replay import get_device_constant
from endo4d.backends.triton.launch import kernel, launch

_SIDE, _RADIUS, _C1, _C2 = map(tl.constexpr, (32, RADIUS, C1, C2))
_INNER = tl.constexpr(_SIDE.value - 2 * RADIUS)


def add_ssim_gradient(
    image: ImagePlanes, planes: UInt8[Tensor, "5 row col"], weight: Float[Tensor, " 1"], gradient: ImagePlanes
) -> Float[Tensor, ""]:
    """Return the sum of SSIM over tissue pixels and channels, and add `weight` times its gradient to `gradient`."""
    _, height, width = image.shape
    squares = 3 * -(-height // _INNER.value) * -(-width // _INNER.value)
    gradients, sums = image.new_empty(3, 3, height, width), image.new_empty(squares)
    inputs = image, planes, get_device_constant(tuple(WINDOW.tolist()), image.device), gradients
    launch(_forward, squares, 1, *inputs, sums, width, height, num_warps=8)
    launch(_backward, squares, 1, *inputs, weight, gradient, width, height, num_warps=8)
    return sums.sum()


@triton.jit
def _locate_square(width: tl.tensor, height: tl.tensor) -> tuple:
    """Return this program's channel, its pixels, which are in the image, and which have their whole window here."""
    across, square = (width + (_INNER - 1)) // _INNER, tl.program_id(0) // 3
    i, j = tl.arange(0, _SIDE)[:, None] - _RADIUS, tl.arange(0, _SIDE)[None, :] - _RADIUS
    y, x = square // across * _INNER + i, square % across * _INNER + j
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return tl.program_id(0) % 3, y * width + x, inside, inside & (i >= 0) & (i < _INNER) & (j >= 0) & (j < _INNER)


@triton.jit
def _load_band_matrix(window: tl.tensor) -> tl.tensor:
    distance = tl.arange(0, _SIDE)[:, None] - tl.arange(0, _SIDE)[None, :]
    return tl.load(window + distance + _RADIUS, tl.abs(distance) <= _RADIUS, 0.0)


@triton.jit
def _blur(band: tl.tensor, image: tl.tensor) -> tl.tensor:
    """Blur a square along both axes, in full float32: TF32 would lose the variances, which are small differences."""
    return tl.dot(band, tl.dot(image, band, input_precision="ieee"), input_precision="ieee")


@triton.jit
def _load_masked(
    image: tl.tensor, planes: tl.tensor, index: tl.tensor, tissue_index: tl.tensor, inside: tl.tensor
) -> tuple:
    """Return the rendering and the target, both zeroed off the tissue, and the tissue mask."""
    tissue = tl.load(planes + tissue_index, inside, 0).to(tl.float32)
    target = tl.load(planes + index, inside, 0).to(tl.float32) * (tissue * (1 / 255))
    return tl.load(image + index, inside, 0.0) * tissue, target, tissue


@kernel
def _forward(
    image: tl.tensor,
    planes: tl.tensor,
    window: tl.tensor,
    gradients: tl.tensor,
    sums: tl.tensor,
    width: int,
    height: int,
    _: tl.constexpr,
) -> None:
    """Write each square's sum of SSIM, and SSIM's derivatives by the blurred mean, squares and product."""
    channel, pixel, inside, owned = _locate_square(width, height)
    size, band = width * height, _load_band_matrix(window)
    index = channel * size + pixel
    x, y, tissue = _load_masked(image, planes, index, 3 * size + pixel, inside)
    mean_x, mean_y = _blur(band, x), _blur(band, y)
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    a, b = product * 2.0 + _C1, (_blur(band, x * y) - product) * 2.0 + _C2
    c, d = squares + _C1, _blur(band, x * x + y * y) - squares + _C2
    inverse = 1.0 / (c * d)
    masked_inverse = tl.where(owned, inverse * tissue, 0.0)
    ssim = a * b * masked_inverse
    tl.store(sums + tl.program_id(0), tl.sum(ssim))
    tl.store(gradients + index, (mean_y * (b - a) * masked_inverse - mean_x * (d - c) * ssim * inverse) * 2.0, owned)
    tl.store(gradients + 3 * size + index, -ssim * c * inverse, owned)
    tl.store(gradients + 6 * size + index, a * masked_inverse * 2.0, owned)


@kernel
def _backward(
    image: tl.tensor,
    planes: tl.tensor,
    window: tl.tensor,
    gradients: tl.tensor,
    weight: tl.tensor,
    gradient: tl.tensor,
    width: int,
    height: int,
    _: tl.constexpr,
) -> None:
    """Blur the derivatives that `_forward` wrote, and add the result, times `weight`, to the image's `gradient`."""
    channel, pixel, inside, owned = _locate_square(width, height)
    size, band = width * height, _load_band_matrix(window)
    index = channel * size + pixel
    x, y, tissue = _load_masked(image, planes, index, 3 * size + pixel, owned)
    d_x = _blur(band, tl.load(gradients + index, inside, 0.0))
    d_x += _blur(band, tl.load(gradients + 3 * size + index, inside, 0.0)) * x * 2.0
    d_x += _blur(band, tl.load(gradients + 6 * size + index, inside, 0.0)) * y
    tl.store(gradient + index, tl.load(gradient + index, owned, 0.0) + d_x * tissue * tl.load(weight), owned)
