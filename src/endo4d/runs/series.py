"""Lossy coding of values that are alike in time and among neighbours: saved models, and the web page's."""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int, Int32, UInt8
from numpy.typing import ArrayLike

BASIS_STEPS = 4096
_ROUNDS_UP_FROM = 0.62  # of a step; zeros are far cheaper than ones
_GRAM_SAMPLES = 60_000
_HALF = np.float32(0.5**0.5)


class SparseSeries(NamedTuple):
    """The coefficients of a `Series` that are not 0."""

    items: int
    unmix: Float[np.ndarray, "channel channel"]
    basis: Int32[np.ndarray, "time component"]
    counts: Int[np.ndarray, " component"]
    skips: Int32[np.ndarray, " coefficient"]
    """The zeros before each, within its component."""
    levels: Int32[np.ndarray, " coefficient"]

    def values(self) -> Float32[np.ndarray, "time item channel"]:
        """Of a series without `fineness`."""
        channels, ends = len(self.unmix), np.cumsum(self.counts)
        components = np.empty((len(ends), self.items, self.unmix.shape[1]), np.float32)
        for component, start, end in zip(components, ends - self.counts, ends, strict=True):
            mixed = np.zeros((channels, self.items), np.float32)
            mixed.ravel()[np.cumsum(self.skips[start:end] + 1) - 1] = self.levels[start:end]
            _from_wavelets(mixed)
            np.matmul(mixed.T, self.unmix.astype(np.float32), out=component)
        return np.tensordot(self.basis.astype(np.float32), components, 1)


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
        self.fineness = np.ones(self._items, np.float32) if fineness is None else fineness
        values = values if fineness is None else values * fineness[:, None]
        steps = np.broadcast_to(np.asarray(steps, np.float32), channels)
        some = values[:, :: self._items * channels // _GRAM_SAMPLES + 1] / steps.astype(float)
        mix = _axes(some.reshape(times * some.shape[1], channels).T)
        self._basis = np.rint(_axes(some.reshape(times, -1)) * BASIS_STEPS).astype(np.int32)
        self._unmix = mix.T * steps
        mixed = (mix.T / steps).astype(np.float32) @ values.astype(np.float32, copy=False).mT
        over_time = np.linalg.inv(self._basis / BASIS_STEPS).astype(np.float32) @ mixed.reshape(times, -1)
        self._coefficients = over_time.reshape(times, channels, self._items)
        for component in self._coefficients:
            _to_wavelets(component)

    def decoded(self, times: list[int], coarseness: float = 1.0) -> Float32[np.ndarray, "time item channel"]:
        """What a reader gets at these indices, with every step made `coarseness` times as large."""
        weights = (self._basis[times] * coarseness / BASIS_STEPS).astype(np.float32)
        values = np.tensordot(weights, np.stack([_rounded(each, coarseness) for each in self._coefficients]), 1)
        _from_wavelets(values)
        return (values / self.fineness).mT @ self._unmix.astype(np.float32)

    def sparse(self, coarseness: float = 1.0) -> SparseSeries:
        skips, levels, used = [np.empty(0, np.int32)], [np.empty(0, np.int32)], []
        for index, component in enumerate(self._coefficients.reshape(len(self._basis), -1)):
            if len(places := np.flatnonzero(np.abs(component) >= _ROUNDS_UP_FROM * coarseness)):
                skips.append((np.diff(places, prepend=-1) - 1).astype(np.int32))
                levels.append(_rounded(component[places], coarseness).astype(np.int32))
                used.append(index)
        counts, unmix = np.array([len(each) for each in skips[1:]], int), self._unmix * coarseness / BASIS_STEPS
        return SparseSeries(
            self._items, unmix, self._basis[:, used], counts, np.concatenate(skips), np.concatenate(levels)
        )


def _rounded(coefficients: Float32[np.ndarray, "*n"], coarseness: float) -> Float32[np.ndarray, "*n"]:
    return np.copysign(np.floor(np.abs(coefficients) / float(coarseness) + (1 - _ROUNDS_UP_FROM)), coefficients)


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


def byte_planes(values: Int[np.ndarray, " n"], signed: bool) -> list[bytes]:
    """Each byte of the numbers, deflated apart, since the high ones are mostly zero. A sign goes in the lowest bit."""
    flat = values.astype(np.int32, copy=False)
    folded = ((flat << 1) ^ (flat >> 31) if signed else flat).view(np.uint32)
    planes = []
    for shift in range(0, int(folded.max(initial=0)).bit_length(), 8):
        deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # longer matches in noise cost more than they save
        planes.append(deflate.compress((folded >> shift).astype(np.uint8).data) + deflate.flush())
    return planes


def from_byte_planes(joined: UInt8[np.ndarray, " byte"], count: int, signed: bool) -> Int32[np.ndarray, " n"]:
    """The reverse, from the planes laid end to end."""
    folded, left = np.zeros(count, np.uint32), joined.tobytes()
    for shift in range(0, 32, 8):
        if left:
            plane = (inflate := zlib.decompressobj()).decompress(left, count + 1)
            folded |= np.frombuffer(plane, np.uint8).reshape(count).astype(np.uint32) << shift
            left = inflate.unused_data
    return ((folded >> 1) ^ -(folded & 1) if signed else folded).view(np.int32)
