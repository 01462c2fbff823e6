"""Encodes arrays as compact JSON, which `player/decoding.js` reads with only what every browser has."""

from base64 import b64encode
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from endo4d.runs.series import Series, to_byte_planes

Coded = dict[str, Any]
"""Plain data, for JSON."""


def encode_integers(values: Int[np.ndarray, "*n"]) -> Coded:
    """Return the integers as deflated byte planes, in base64."""
    signed = bool(values.min(initial=0) < 0)
    planes = [b64encode(plane).decode() for plane in to_byte_planes(values.ravel(), signed)]
    return {"length": values.size, "signed": signed, "planes": planes}


def encode_bits(bits: Bool[np.ndarray, "time item"]) -> Coded:
    """Return the bits as their changes from one time to the next, packed into bytes."""
    changes = np.packbits(np.diff(bits, axis=0, prepend=False), axis=1)
    return {"stride": changes.shape[1], "changes": encode_integers(changes)}


class PageSeries(Series):
    """Lossily coded values over time (PCA and Haar wavelets, as in `Series`) that can be written into the page."""

    def encode(self, coarseness: float = 1.0) -> Coded:
        """Return the non-zero coefficients, with all quantisation steps multiplied by `coarseness`."""
        sparse, (factors, starts) = self.sparse(coarseness), np.unique(self.fineness, return_index=True)
        return {
            "items": sparse.items,
            "finer": list(zip(starts.tolist(), factors.tolist(), strict=True)),
            "unmix": sparse.unmix.tolist(),
            "counts": sparse.counts.tolist(),
        } | {name: encode_integers(getattr(sparse, name)) for name in ("basis", "skips", "levels")}
