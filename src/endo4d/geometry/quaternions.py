"""Quaternions as tensors, in w, x, y, z order."""

import torch
from jaxtyping import Float
from torch import Tensor


def to_rotation_matrices(wxyz: Float[Tensor, "n 4"]) -> Float[Tensor, "n 3 3"]:
    """Return the rotation matrix of each quaternion, which need not have unit length."""
    w, x, y, z = (wxyz / wxyz.norm(dim=1, keepdim=True)).unbind(1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, 1).reshape(-1, 3, 3)
