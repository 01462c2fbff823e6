"""Arrays as short text, which `player/decoding.js` reads with what every browser has."""

from base64 import b64encode
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from endo4d.runs.series import Series, byte_planes

Coded = dict[str, Any]
"""Plain data, for JSON."""


def coded_integers(values: Int[np.ndarray, "*n"]) -> Coded:
    """See `byte_planes`."""
    signed = bool(values.min(initial=0) < 0)
    planes = [b64encode(plane).decode() for plane in byte_planes(values.ravel(), signed)]
    return {"length": values.size, "signed": signed, "planes": planes}


def coded_bits(bits: Bool[np.ndarray, "time item"]) -> Coded:
    """As their changes from one time to the next."""
    changes = np.packbits(np.diff(bits, axis=0, prepend=False), axis=1)
    return {"stride": changes.shape[1], "changes": coded_integers(changes)}


class PageSeries(Series):
    def coded(self, coarseness: float = 1.0) -> Coded:
        sparse, (factors, starts) = self.sparse(coarseness), np.unique(self.fineness, return_index=True)
        return {
            "items": sparse.items,
            "finer": list(zip(starts.tolist(), factors.tolist(), strict=True)),
            "unmix": sparse.unmix.tolist(),
            "counts": sparse.counts.tolist(),
        } | {name: coded_integers(getattr(sparse, name)) for name in ("basis", "skips", "levels")}
