"""Elementary functions on 16-lane vectors, and helpers that move rows of 16 floats in and out of them."""

import numpy as np

from endo4d.backends.cpu.simd.memory import load, store, transpose
from endo4d.backends.cpu.simd.vector import LANES, Vec, add_exponent, broadcast, exponent, maximum, minimum
from endo4d.compiling import inline

LN2, LOG2E = 0.6931471805599453, 1.4426950408889634
_ROUND = 1.5 * 2.0**23  # adding this leaves the nearest whole number in the low bits


@inline
def clamp(x: Vec, low: Vec, high: Vec) -> Vec:
    """Clamp `x` to [low, high]. NaN gives `low`."""
    return minimum(maximum(x, low), high)


@inline
def exp2(x: Vec) -> Vec:
    """Return 2**x, to a relative 3e-6 for |x| < 126. Outside that range the result is undefined."""
    shifted = x + _ROUND
    f = x - (shifted - _ROUND)
    return add_exponent((((f * 0.00958285 + 0.05590642) * f + 0.24024099) * f + 0.69312419) * f + 1.0, shifted)


@inline
def exp(x: Vec) -> Vec:
    """Return e**x, clamped so that it stays a finite, normal float."""
    return exp2(clamp(x * LOG2E, -100.0, 100.0))


@inline
def log2(x: Vec) -> Vec:
    """Return the base-2 logarithm of a finite x > 0."""
    whole = exponent(x * 1.41421356)
    mantissa = add_exponent(x, _ROUND - whole)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return whole + s * (((s2 * (1 / 7) + 0.2) * s2 + 1 / 3) * s2 + 1.0) * (2 * LOG2E)


@inline
def read_columns(square: np.ndarray, rows: np.ndarray, first: int) -> None:
    """Put column c of rows first..first+15 into vector c of `square`. Rows past the end count as zero."""
    for row in range(LANES):
        store(square, row * LANES, load(rows, (first + row) * LANES) if first + row < len(rows) else broadcast(0.0))
    transpose(square)


@inline
def write_columns(rows: np.ndarray, first: int, square: np.ndarray) -> None:
    """Write `square` back to the rows from `first` on, reversing `read_columns`. This overwrites `square`."""
    transpose(square)
    for row in range(min(LANES, len(rows) - first)):
        store(rows, (first + row) * LANES, load(square, row * LANES))


@inline
def get(array: np.ndarray, index: int) -> Vec:
    """Load vector number `index` of an array: the 16 floats from 16 * index on."""
    return load(array, index * LANES)


@inline
def put(array: np.ndarray, index: int, value: Vec) -> None:
    """Store `value` as vector number `index` of an array."""
    store(array, index * LANES, value)


@inline
def add_to(array: np.ndarray, index: int, value: Vec) -> None:
    """Add to the 16 floats from `index` on."""
    store(array, index, load(array, index) + value)
