"""Arrays as short text, which `player/decoding.js` reads with what every browser has."""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Float32, Int
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

Coded = dict[str, Any]
"""Plain data, for JSON."""

_BASIS_STEPS = 4096
_ROUNDS_UP_FROM = 0.62  # of a step; zeros are far cheaper than ones
_GRAM_SAMPLES = 60_000
_HALF = np.float32(0.5**0.5)


def coded_integers(values: Int[np.ndarray, "*n"]) -> Coded:
    """Each byte of the numbers is deflated apart, since the high ones are mostly zero."""
    flat = values.ravel().astype(np.int32)
    lowest = int(flat.min(initial=0))
    folded = ((flat << 1) ^ (flat >> 31) if lowest < 0 else flat).view(np.uint32)
    planes = [(folded >> shift).astype(np.uint8) for shift in range(0, int(folded.max(initial=0)).bit_length(), 8)]
    return {"length": len(flat), "signed": lowest < 0, "planes": [_deflated(plane) for plane in planes]}


def coded_bits(bits: Bool[np.ndarray, "time item"]) -> Coded:
    """As their changes from one time to the next."""
    changes = np.packbits(np.diff(bits, axis=0, prepend=False), axis=1)
    return {"stride": changes.shape[1], "changes": coded_integers(changes)}


class Series:
    """Values over time, of items that are listed with their neighbours.

    It is turned onto the principal axes of its times and of its channels, and onto Haar wavelets along its items.
    Most coefficients then round to zero. All three turns keep lengths, so a step means the same before and after.
    """

    def __init__(
        self,
        values: Float[np.ndarray, "time item channel"],
        steps: ArrayLike,
        fineness: Float32[np.ndarray, " item"] | None = None,
    ) -> None:
        """`steps` are each channel's. `fineness` divides them for each item; it has a few values, and rises."""
        times, self._items, channels = values.shape
        self._fineness = np.ones(self._items, np.float32) if fineness is None else fineness
        values = values if fineness is None else values * fineness[:, None]
        steps = np.broadcast_to(np.asarray(steps, np.float32), channels)
        some = values[:, :: self._items * channels // _GRAM_SAMPLES + 1] / steps.astype(float)
        mix = _axes(some.reshape(times * some.shape[1], channels).T)
        self._basis = np.rint(_axes(some.reshape(times, -1)) * _BASIS_STEPS).astype(np.int32)
        self._unmix = mix.T * steps
        mixed = (mix.T / steps).astype(np.float32) @ values.astype(np.float32, copy=False).mT
        over_time = np.linalg.inv(self._basis / _BASIS_STEPS).astype(np.float32) @ mixed.reshape(times, -1)
        self._coefficients = over_time.reshape(times, channels, self._items)
        for component in self._coefficients:
            _to_wavelets(component)

    def decoded(self, times: list[int], coarseness: float = 1.0) -> Float32[np.ndarray, "time item channel"]:
        """What the page gets at these indices, with every step made `coarseness` times as large."""
        weights = (self._basis[times] * coarseness / _BASIS_STEPS).astype(np.float32)
        values = np.tensordot(weights, self._levels(coarseness), 1)
        _from_wavelets(values)
        return (values / self._fineness).mT @ self._unmix.astype(np.float32)

    def coded(self, coarseness: float = 1.0) -> Coded:
        levels = self._levels(coarseness).reshape(len(self._basis), -1)
        used = levels.any(1)
        places = [np.flatnonzero(component) for component in levels[used]]
        values = np.concatenate([levels[0, :0], *(row[at] for row, at in zip(levels[used], places, strict=True))])
        skips = np.concatenate([np.empty(0, int), *(np.diff(at, prepend=-1) - 1 for at in places)])
        return {
            "items": self._items,
            "finer": [
                [int(start), float(factor)]
                for factor, start in zip(*np.unique(self._fineness, return_index=True), strict=True)
            ],
            "unmix": (self._unmix * coarseness / _BASIS_STEPS).tolist(),
            "basis": coded_integers(self._basis[:, used]),
            "counts": [len(at) for at in places],
            "skips": coded_integers(skips),
            "levels": coded_integers(values),
        }

    def _levels(self, coarseness: float) -> Float32[np.ndarray, "component channel item"]:
        levels = np.empty_like(self._coefficients)
        for level, component in zip(levels, self._coefficients, strict=True):  # one at a time stays in the cache
            np.copysign(np.floor(np.abs(component) / float(coarseness) + (1 - _ROUNDS_UP_FROM)), component, out=level)
        return levels


def in_neighbourly_order(points: Float[np.ndarray, "n 3"]) -> Int[np.ndarray, " n"]:
    """As the leaves of a k-d tree, which is what makes a `Series` short."""
    # Split at the median, a lattice's many equal coordinates can recurse without end.
    return KDTree(np.nan_to_num(points), leafsize=1, balanced_tree=False).indices if len(points) else np.empty(0, int)


def _axes(values: Float[np.ndarray, "variable sample"]) -> Float[np.ndarray, "variable axis"]:
    return np.linalg.eigh(values @ values.T)[1][:, ::-1]


def _halvings(count: int) -> list[int]:
    return [count, *_halvings(-(-count // 2))] if count > 1 else []


def _to_wavelets(values: Float32[np.ndarray, "*n item"]) -> None:
    """In place: the sums of pairs go first, then an odd one out, then the pairs' differences."""
    for count in _halvings(values.shape[-1]):
        pairs = count // 2
        one, other, odd = values[..., 0 : 2 * pairs : 2], values[..., 1:count:2], values[..., 2 * pairs : count]
        values[..., :count] = np.concatenate([(one + other) * _HALF, odd, (one - other) * _HALF], -1)


def _from_wavelets(values: Float32[np.ndarray, "*n item"]) -> None:
    for count in reversed(_halvings(values.shape[-1])):
        pairs = count // 2
        sums, odd, differences = np.split(values[..., :count].copy(), [pairs, count - pairs], -1)
        values[..., 0 : 2 * pairs : 2], values[..., 1:count:2] = (
            (sums + differences) * _HALF,
            (sums - differences) * _HALF,
        )
        values[..., 2 * pairs : count] = odd


def _deflated(plane: np.ndarray) -> str:
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # longer matches in noise cost more than they save
    return b64encode(deflate.compress(plane.data) + deflate.flush()).decode()
