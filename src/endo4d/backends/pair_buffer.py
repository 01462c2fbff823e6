"""The capacity of the GPU renderer's list of (splat, tile) pairs, which is kept from one image to the next."""

from math import ceil

import torch
from jaxtyping import Int
from torch import Tensor

from endo4d.backends.options import BACKEND
from endo4d.backends.splat_layout import check_pairs


class PairBuffer:
    """A fixed capacity in pairs, which lets a GPU draw image after image without the host waiting for their counts."""

    def __init__(self, device: torch.device) -> None:
        self.size = 0
        """The capacity in pairs; 0 until the first image has been counted."""
        self._max_needed = torch.zeros(1, dtype=torch.int64, device=device)

    def reserve(self, needed: Int[Tensor, " 1"]) -> int:
        """Record how many pairs an image needs, and return the capacity. Only the first call waits for the device."""
        torch.maximum(self._max_needed, needed, out=self._max_needed)
        if not self.size:
            self.adjust()
        return self.size

    def adjust(self) -> bool:
        """Grow the capacity if any image so far came close to it, and return whether one did not fit."""
        max_needed, old_size = check_pairs(int(self._max_needed)), self.size
        if max_needed * BACKEND.pair_buffer_headroom**0.5 >= old_size:
            self.size = ceil(max_needed * BACKEND.pair_buffer_headroom) + 1
        return max_needed > old_size
