"""Checking tensors before a kernel reads them."""

import torch


def require(tensor: torch.Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """The tensor, contiguous. Kernels trust shapes, so every wrapper passes its input through here."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"expected {dtype} {shape}, got {tensor.dtype} {tuple(tensor.shape)}")
    return tensor.contiguous()
