"""Check the shape and type of a tensor before a kernel reads it."""

import torch


def require(tensor: torch.Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Return the tensor contiguous, or raise if its shape or type differs. Kernels do not check, so wrappers must."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"expected {dtype} {shape}, got {tensor.dtype} {tuple(tensor.shape)}")
    return tensor.contiguous()
