"""How many pairs of a splat and a tile an image may have."""

from math import ceil

import torch
from jaxtyping import Int
from torch import Tensor

from endo4d.backends.splat_layout import check_pairs

_HEADROOM = 1.5


class PairBuffer:
    """A fixed number of pairs, which lets a GPU draw image after image without telling the host their counts."""

    def __init__(self, device: torch.device) -> None:
        self.size = 0
        """0 until the first image has been counted."""
        self._most = torch.zeros(1, dtype=torch.int64, device=device)

    def for_pairs(self, needed: Int[Tensor, " 1"]) -> int:
        torch.maximum(self._most, needed, out=self._most)
        if not self.size:
            self.adjust()
        return self.size

    def adjust(self) -> bool:
        """Grow if the images so far came close to the size. Returns whether one of them did not fit."""
        most, before = check_pairs(int(self._most)), self.size
        if most * _HEADROOM**0.5 >= before:
            self.size = ceil(most * _HEADROOM) + 1
        return most > before
