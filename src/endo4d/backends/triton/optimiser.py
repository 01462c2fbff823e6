"""The optimisers on a GPU: PyTorch's fused Adam, and a Triton kernel for the splines of opacity and colour."""

import torch
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor
from torch.optim.adam import adam as torch_adam

from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.reference.optimiser import AREA_DAMPING, BETAS, EPSILON
from endo4d.backends.shapes import require
from endo4d.backends.triton.launch import kernel, launch, pick_block_size

_ROW_LENGTH, _APPEARANCE, _AREA_DAMPING = map(tl.constexpr, (COLUMNS, APPEARANCE, AREA_DAMPING))


@torch.no_grad()
def adam(
    values: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rates: Float[Tensor, "tensor 16"],
    steps_before: Float[Tensor, " tensor"],
) -> None:
    """Take one Adam step in place. Fused Adam has one rate, so it steps zeros at rate 1, and each column is scaled."""
    used = [index for index, tensor in enumerate(values) if tensor.numel()]
    updates = [torch.zeros_like(values[index]) for index in used]
    torch_adam(
        updates,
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
    for index, update in zip(used, updates, strict=True):
        values[index].addcmul_(update, rates[index] if update.shape[-1] == COLUMNS else rates[index, 0])


def step_knots(
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " active"],
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
    rates: Float[Tensor, " 4"],
) -> None:
    """Move the knots from `first` on, in place, by -rate * weight * gradient / the area that the Gaussian colours."""
    count = knots.shape[1]
    tensors = knots.view(-1), first, weights, require(gradient, count, COLUMNS), require(areas, count), rates
    launch(_step_knots, count, pick_block_size(256, 4096), *tensors, count, ACTIVE_KNOTS=len(weights))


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
    ACTIVE_KNOTS: tl.constexpr,
) -> None:
    index, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, _APPEARANCE)[None, :]
    valid = index < count
    step = tl.load(gradient + index * _ROW_LENGTH + column, valid, 0.0) * tl.load(rates + column)
    step /= tl.load(areas + index, valid, 0.0) + _AREA_DAMPING
    for k in tl.static_range(ACTIVE_KNOTS):
        address = knots + ((tl.load(first) + k) * count + index) * _APPEARANCE + column
        tl.store(address, tl.load(address, valid, 0.0) - step * tl.load(weights + k), valid)
