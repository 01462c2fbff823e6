"""Lossy transform coding of values that are correlated in time and between neighbouring items.

Saved models and the web page both use it, for the Gaussians' parameters, their curves and the nodes' motion.
"""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int, Int32, UInt8
from numpy.typing import ArrayLike

from endo4d.compiling import kernel
from endo4d.runs.options import RUNS

BASIS_STEPS = 4096
"""The basis in time is stored as integers, in units of 1 over this."""
_SQRT_HALF = np.float32(0.5**0.5)


class SparseSeries(NamedTuple):
    """The non-zero quantised coefficients of a `Series`, run-length coded. Files use these fields' names."""

    items: int
    unmix: Float[np.ndarray, "channel channel"]
    """The matrix that takes quantised principal components back to channels."""
    basis: Int32[np.ndarray, "time component"]
    """The principal axes in time that have any non-zero coefficient."""
    counts: Int[np.ndarray, " component"]
    """The number of non-zero coefficients on each of those axes."""
    skips: Int32[np.ndarray, " coefficient"]
    """The number of zeros before each coefficient, within its component."""
    levels: Int32[np.ndarray, " coefficient"]
    """The coefficients, in quantisation steps."""

    def values(self) -> Float32[np.ndarray, "time item channel"]:
        """Decode the series. If it was coded with a `fineness`, the values are still multiplied by that."""
        channels, ends = len(self.unmix), np.cumsum(self.counts)
        components = np.empty((len(ends), self.items, self.unmix.shape[1]), np.float32)
        for component, start, end in zip(components, ends - self.counts, ends, strict=True):
            mixed = np.zeros((channels, self.items), np.float32)
            mixed.ravel()[np.cumsum(self.skips[start:end] + 1) - 1] = self.levels[start:end]
            _from_wavelets(mixed)
            np.matmul(mixed.T, self.unmix.astype(np.float32), out=component)
        return np.tensordot(self.basis.astype(np.float32), components, 1)


class Series:
    """The transform coefficients of values over time, for items that are listed next to their neighbours.

    The transforms are PCA over time, PCA over the channels, and Haar wavelets along the items. Most coefficients then
    round to zero. All three are orthonormal, so a quantisation step means the same before and after.
    """

    def __init__(
        self,
        values: Float[np.ndarray, "time item channel"],
        steps: ArrayLike,
        fineness: Float32[np.ndarray, " item"] | None = None,
    ) -> None:
        """Transform the values. `steps` are each channel's quantisation steps.

        `fineness` divides the steps for each item. It should take only a few values, in rising order.
        """
        times, self._items, channels = values.shape
        self.fineness = np.ones(self._items, np.float32) if fineness is None else fineness
        values = values if fineness is None else values * fineness[:, None]
        steps = np.broadcast_to(np.asarray(steps, np.float32), channels)
        sampled = values[:, :: self._items * channels // RUNS.quantisation.pca_samples + 1] / steps.astype(float)
        mix = _principal_axes(sampled.reshape(times * sampled.shape[1], channels).T)
        self._basis = np.rint(_principal_axes(sampled.reshape(times, -1)) * BASIS_STEPS).astype(np.int32)
        self._unmix = mix.T * steps
        mixed = (mix.T / steps).astype(np.float32) @ values.astype(np.float32, copy=False).mT
        over_time = np.linalg.inv(self._basis / BASIS_STEPS).astype(np.float32) @ mixed.reshape(times, -1)
        self._coefficients = over_time.reshape(times, channels, self._items)
        _to_wavelets(over_time.reshape(times * channels, self._items))

    def decoded(self, times: list[int], coarseness: float = 1.0) -> Float32[np.ndarray, "time item channel"]:
        """Return what a reader would decode at these time indices, with every step `coarseness` times as large."""
        weights = (self._basis[times] * coarseness / BASIS_STEPS).astype(np.float32)
        values = np.tensordot(weights, np.stack([_quantise(each, coarseness) for each in self._coefficients]), 1)
        _from_wavelets(values.reshape(len(times) * len(self._unmix), self._items))
        return (values / self.fineness).mT @ self._unmix.astype(np.float32)

    def sparse(self, coarseness: float = 1.0) -> SparseSeries:
        """Quantise the coefficients, with every step `coarseness` times as large, and return those that are not 0."""
        skips, levels, used = [np.empty(0, np.int32)], [np.empty(0, np.int32)], []
        for index, component in enumerate(self._coefficients.reshape(len(self._basis), -1)):
            if len(nonzero := np.flatnonzero(np.abs(component) >= RUNS.quantisation.dead_zone_steps * coarseness)):
                skips.append((np.diff(nonzero, prepend=-1) - 1).astype(np.int32))
                levels.append(_quantise(component[nonzero], coarseness).astype(np.int32))
                used.append(index)
        counts, unmix = np.array([len(each) for each in skips[1:]], int), self._unmix * coarseness / BASIS_STEPS
        return SparseSeries(
            self._items, unmix, self._basis[:, used], counts, np.concatenate(skips), np.concatenate(levels)
        )


def _quantise(coefficients: Float32[np.ndarray, "*n"], coarseness: float) -> Float32[np.ndarray, "*n"]:
    return np.copysign(
        np.floor(np.abs(coefficients) / float(coarseness) + (1 - RUNS.quantisation.dead_zone_steps)), coefficients
    )


def _principal_axes(values: Float[np.ndarray, "variable sample"]) -> Float[np.ndarray, "variable axis"]:
    return np.linalg.eigh(values @ values.T)[1][:, ::-1]


@kernel
def _to_wavelets(values: Float32[np.ndarray, "n item"]) -> None:
    """Apply the Haar transform in place. Each level puts the pairs' sums first, then any odd item, then differences."""
    for row in values:
        count = len(row)
        while count > 1:
            pairs, given = count // 2, row[:count].copy()
            row[pairs], differences = given[count - 1], row[count - pairs :]
            for i in range(pairs):
                row[i] = (given[2 * i] + given[2 * i + 1]) * _SQRT_HALF
                differences[i] = (given[2 * i] - given[2 * i + 1]) * _SQRT_HALF
            count -= pairs


@kernel
def _from_wavelets(values: Float32[np.ndarray, "n item"]) -> None:
    """Undo `_to_wavelets` in place."""
    items, levels = values.shape[1], 0
    while 1 << levels < items:
        levels += 1
    for row in values:
        for level in range(levels - 1, -1, -1):
            count = ((items - 1) >> level) + 1
            pairs, given = count // 2, row[:count].copy()
            row[count - 1], differences = given[pairs], given[count - pairs :]
            for i in range(pairs):
                row[2 * i] = (given[i] + differences[i]) * _SQRT_HALF
                row[2 * i + 1] = (given[i] - differences[i]) * _SQRT_HALF


def to_byte_planes(values: Int[np.ndarray, " n"], signed: bool) -> list[bytes]:
    """Deflate each byte of the integers separately, since high bytes are mostly 0. Signed ones are zigzag-coded."""
    flat = values.astype(np.int32, copy=False)
    zigzag = ((flat << 1) ^ (flat >> 31) if signed else flat).view(np.uint32)
    planes = []
    for shift in range(0, int(zigzag.max(initial=0)).bit_length(), 8):
        deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # longer matches in noise cost more than they save
        planes.append(deflate.compress((zigzag >> shift).astype(np.uint8).data) + deflate.flush())
    return planes


def from_byte_planes(joined: UInt8[np.ndarray, " byte"], count: int, signed: bool) -> Int32[np.ndarray, " n"]:
    """Decode `count` integers from the concatenated output of `to_byte_planes`."""
    zigzag, remaining = np.zeros(count, np.uint32), joined.tobytes()
    for shift in range(0, 32, 8):
        if remaining:
            plane = (inflate := zlib.decompressobj()).decompress(remaining, count + 1)
            zigzag |= np.frombuffer(plane, np.uint8).reshape(count).astype(np.uint32) << shift
            remaining = inflate.unused_data
    return ((zigzag >> 1) ^ -(zigzag & 1) if signed else zigzag).view(np.int32)
