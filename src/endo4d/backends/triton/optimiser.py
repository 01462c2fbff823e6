"""The optimisers on PyTorch's fused Adam and a Triton kernel."""

import torch
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor
from torch.optim.adam import adam as torch_adam

from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.reference.optimiser import BETAS, EPSILON, LEAST_AREA
from endo4d.backends.shapes import require
from endo4d.backends.triton.launch import block, kernel, launch

_ROW, _APPEARANCE, _LEAST_AREA = map(tl.constexpr, (COLUMNS, APPEARANCE, LEAST_AREA))


@torch.no_grad()
def adam(
    values: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rates: Float[Tensor, "tensor 16"],
    steps_before: Float[Tensor, " tensor"],
) -> None:
    """Fused Adam takes one rate, so it moves zeros at a rate of 1, and each column then takes its share."""
    used = [index for index, tensor in enumerate(values) if tensor.numel()]
    moves = [torch.zeros_like(values[index]) for index in used]
    torch_adam(
        moves,
        [gradients[index].contiguous() for index in used],
        [moments[index][0] for index in used],
        [moments[index][1] for index in used],
        [],
        [steps_before[index] for index in used],
        fused=True,
        capturable=True,
        amsgrad=False,
        beta1=BETAS[0],
        beta2=BETAS[1],
        lr=1.0,
        weight_decay=0.0,
        eps=EPSILON,
        maximize=False,
    )
    for index, move in zip(used, moves, strict=True):
        values[index].addcmul_(move, rates[index] if move.shape[-1] == COLUMNS else rates[index, 0])


def step_knots(
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " live"],
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
    rates: Float[Tensor, " 4"],
) -> None:
    count = knots.shape[1]
    tensors = knots.view(-1), first, weights, require(gradient, count, COLUMNS), require(areas, count), rates
    launch(_step_knots, count, block(256, 4096), *tensors, count, LIVE=len(weights))


@kernel
def _step_knots(
    knots: tl.tensor,
    first: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    areas: tl.tensor,
    rates: tl.tensor,
    count: int,
    BLOCK: tl.constexpr,
    LIVE: tl.constexpr,
) -> None:
    index, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, _APPEARANCE)[None, :]
    real = index < count
    step = tl.load(gradient + index * _ROW + column, real, 0.0) * tl.load(rates + column)
    step /= tl.load(areas + index, real, 0.0) + _LEAST_AREA
    for k in tl.static_range(LIVE):
        at = knots + ((tl.load(first) + k) * count + index) * _APPEARANCE + column
        tl.store(at, tl.load(at, real, 0.0) - step * tl.load(weights + k), real)
